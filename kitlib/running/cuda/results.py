"""What a backend says of a launch. `running/rows.py` makes frames of it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.running.cuda.launch import Dimensions, Launch
from kitlib.running.cuda.memory import Buffer
from kitlib.running.cuda.places import Place, Trace


class Target(NamedTuple):
    """The memory that an access was meant for: a buffer in global memory, or an array in another space."""

    name: str
    size: int
    buffer: Buffer | None = None
    address: int = 0
    """If it is no buffer: where a shared array lies in its block's memory, or a host's block in the host's."""

    @classmethod
    def of(cls, buffer: Buffer, launch: Launch | None = None) -> "Target":
        return cls(launch.name_of(buffer) if launch else buffer.description, buffer.size, buffer)


class Access(NamedTuple):
    """What is not known is None."""

    kind: str | None
    """read, write or atomic."""
    size: int | None
    space: str | None
    target: Target | None = None
    offset: int | None = None
    """From the start of the target or, with no target, from address 0."""


class Side(NamedTuple):
    """One of the two accesses of a race."""

    access: str | None
    place: Place | None
    thread: Dimensions | None = None
    block: Dimensions | None = None
    pc: int | None = None
    stream: str | None = None
    """In a race between streams, this side's."""
    operation: str | None = None
    """In a race between streams, what was asked of it: a kernel's name, a copy, a free."""
    launch: Launch | None = None
    """The launch that made the access, if it is not the finding's own."""

    def __str__(self) -> str:
        return f"the {self.access} on line {self.place and self.place.line}"


@dataclass
class Hazard:
    first: Side
    second: Side
    where: Access
    occurrences: int
    order: str | None
    """RAW, WAR or WAW, if it is known which side came first."""

    @classmethod
    def in_order(cls, first: Side, second: Side, where: Access, occurrences: int) -> "Hazard":
        earlier = "R" if first.access == "read" else "W"
        later = "R" if second.access == "read" else "W"
        return cls(first, second, where, occurrences, f"{later}A{earlier}")


@dataclass
class Finding:
    """The fields are those of `case.findings`."""

    kind: str
    message: str
    trace: Trace = field(default_factory=Trace)
    tool: str = "memcheck"
    severity: str = "error"
    reason: Reason | None = None
    occurrences: int = 1
    thread: Dimensions | None = None
    block: Dimensions | None = None
    access: Access | None = None
    hazards: list[Hazard] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    """Any others, such as `error_code`, by name."""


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


@dataclass
class Result:
    findings: list[Finding] = field(default_factory=list)
    counts: Counts | None = None
    registers: int | None = None
    """Of a thread."""
    has_started: bool = True
    """False for a launch that a card would refuse."""
    is_complete: bool = True
    """Whether all of the launch was checked."""
    raised: Finding | None = None
    """A Python kernel's exception. A backend that sees it raised says who and where, and `exceptions.py` says what."""
    exception_code: int = 0
    recording: bytes | None = None
    """What `replay` needs to run the launch again."""
    touched: dict[tuple[Buffer, str], np.ndarray] = field(default_factory=dict)
    """If the launch `needs_footprints`: by buffer and kind of access, a bitmap of the bytes."""
