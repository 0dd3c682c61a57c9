"""What a backend says of a launch."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.overwritten import Overwritten
from kitlib.running.findings.facts import Fact, Target
from kitlib.running.ptx.analysis.host_roles import HostRole


class Group(NamedTuple):
    """One line's accesses of one kind to one target."""

    file: str
    line: int
    access: str
    space: str
    target: Target | None
    host_role: HostRole = HostRole.DATA

    @property
    def buffer(self) -> Buffer | None:
        return self.target.buffer if self.target else None


TALLIES = ("occurrences", "bytes", "faults", "min_offset", "max_offset")
"""The arrays of `Counts` that become columns of `case.accesses` as they are."""


def _row(number: int) -> Any:
    return property(lambda counts: counts.table[number])


class Counts:
    """A launch's accesses. Each array has an entry for each group in each block that made such an access."""

    __slots__ = ("buffers", "groups", "table")

    def __init__(self, groups: list[Group], table: np.ndarray) -> None:
        self.groups = groups
        self.buffers = tuple({group.target.buffer: None for group in groups if group.target and group.target.buffer})
        self.table = table
        """The arrays are its rows, since seven arrays of their own would outweigh all else of a small launch."""

    group = _row(0)
    """An index into `groups`."""
    block = _row(1)
    """The block's number."""
    occurrences, bytes, faults, min_offset, max_offset = map(_row, range(2, 2 + len(TALLIES)))

    @property
    def total(self) -> int:
        """Of all accesses. NumPy takes as long to start as Python does to add a hundred numbers."""
        occurrences = self.occurrences
        return sum(occurrences.tolist()) if len(occurrences) < 100 else int(occurrences.sum())

    def rows_of(self, is_wanted: Callable[[Group], object]) -> np.ndarray:
        """For each entry, whether its group is wanted."""
        return np.array([bool(is_wanted(group)) for group in self.groups])[self.group]


class Touched(NamedTuple):
    """Some bytes of a buffer."""

    start: int
    stop: int
    packed: bytes | None = None
    """A compressed bitmap with a bit for each byte from `start` on; None if it is all of them."""

    @classmethod
    def of(cls, start: int, stop: int, bitmap: np.ndarray) -> "Touched":
        """A run keeps one for each launch, and a column of a matrix is nearly all gaps."""
        return cls(start, stop, zlib.compress(bitmap.data, level=1))

    def flags(self, start: int, stop: int) -> np.ndarray:
        """For each byte of a part of its range."""
        if self.packed is None:
            return np.ones(stop - start, bool)
        first, last = start - self.start, stop - self.start
        bits = np.unpackbits(_bitmap(self.packed)[first // 8 : (last + 7) // 8], bitorder="little")
        return bits[first % 8 :][: stop - start].view(bool)


@lru_cache(maxsize=16)
def _bitmap(packed: bytes) -> np.ndarray:
    return np.frombuffer(zlib.decompress(packed), np.uint8)


@dataclass(slots=True)
class Result:
    findings: list[Fact] = field(default_factory=list)
    counts: Counts | None = None
    registers: int | None = None
    """Of a thread."""
    has_started: bool = True
    """False for a launch that a GPU would refuse."""
    is_complete: bool = True
    """Whether all of the launch was checked."""
    interruption: BaseException | None = None
    """What stopped the launch from outside. It is raised again once the findings so far are in the log."""
    raised: Fact | None = None
    """A Python kernel's exception. A backend that sees it raised says who and where, and `exceptions.py` says what."""
    overwritten: Overwritten | None = None
    snapshot: Any = None
    """The memory before the launch, if the recorder has asked for it. The recorder takes it out again."""
    workers: int = 1
    """How many cores ran it, and so may help with what follows."""
    inputs: Any = None
    """What the recorder keeps in memory of the launch."""
    chains: Sequence[tuple[Fact, list[dict[str, Any]]]] = ()
    """For some of its faults, the rows of `case.chains`."""
    twin: "Result | None" = None
    """That of an earlier launch from the same line, on the same buffers and bytes, if this one was not run."""
    presumed_written: Sequence[Buffer] = ()
    """What the blocks that a sample left out might have written."""
    recording: bytes | None = None
    """What `replay` needs to run the launch again."""
    touched: dict[tuple[Buffer, str], Touched] = field(default_factory=dict)
    """If the launch `needs_footprints`: by buffer and kind of access, exactly which bytes."""

    @property
    def detailed_rows(self) -> int:
        return sum(1 + len(finding.hazards) for finding in self.findings)
