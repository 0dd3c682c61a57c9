"""What a check or an operation of the host can find."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from kitlib.case.reasons import Reason
from kitlib.running.places import Place, Trace

if TYPE_CHECKING:
    from kitlib.running.cuda.launch import Dimensions, Launch
    from kitlib.running.cuda.memory.buffers import Buffer


class Target(NamedTuple):
    """The memory that an access was meant for: a buffer in global memory, or an array in another space."""

    name: str
    size: int
    buffer: Buffer | None = None
    address: int = 0
    """If it is no buffer: where a shared array lies in its block's memory, or a host's block in the host's."""

    @classmethod
    def of(cls, buffer: Buffer, launch: Launch | None = None) -> Target:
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
    def in_order(cls, first: Side, second: Side, where: Access, occurrences: int) -> Hazard:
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
