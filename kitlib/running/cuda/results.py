"""What a backend says of a launch."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.findings.facts import Fact, Target


class Group(NamedTuple):
    """One line's accesses of one kind to one target."""

    file: str
    line: int
    access: str
    space: str
    target: Target | None


class Counts(NamedTuple):
    """A launch's accesses. Each array has an entry for each group in each block that made such an access."""

    groups: list[Group]
    group: np.ndarray
    """An index into `groups`."""
    block: np.ndarray
    """The block's number."""
    occurrences: np.ndarray
    bytes: np.ndarray
    faults: np.ndarray
    min_offset: np.ndarray
    max_offset: np.ndarray


TALLIES = ("occurrences", "bytes", "faults", "min_offset", "max_offset")
"""The arrays of `Counts` that become columns of `case.accesses` as they are."""


class Touched(NamedTuple):
    """Some bytes of a buffer."""

    start: int
    stop: int
    bitmap: np.ndarray | None
    """A bit for each byte from `start` on; None if it is all of them."""


@dataclass
class Result:
    findings: list[Fact] = field(default_factory=list)
    counts: Counts | None = None
    registers: int | None = None
    """Of a thread."""
    has_started: bool = True
    """False for a launch that a card would refuse."""
    is_complete: bool = True
    """Whether all of the launch was checked."""
    interruption: BaseException | None = None
    """What stopped the launch from outside. It is raised again once the findings so far are in the log."""
    raised: Fact | None = None
    """A Python kernel's exception. A backend that sees it raised says who and where, and `exceptions.py` says what."""
    recording: bytes | None = None
    """What `replay` needs to run the launch again."""
    touched: dict[tuple[Buffer, str], Touched] = field(default_factory=dict)
    """If the launch `needs_footprints`: by buffer and kind of access, exactly which bytes."""
