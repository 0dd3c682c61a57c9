"""What a check or an operation of the host can find. A fact is frozen, and has no words until `wording.py` gives them.

To state one, make it and give it to the log. A `Finding` is for what reads the same in every language, and has only
one place that states it.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from kitlib.case.reasons import Reason
from kitlib.running.places import Place, Trace

if TYPE_CHECKING:
    from kitlib.running.compilers.diagnostics import Diagnostic
    from kitlib.running.cuda.launch import Dimensions, HostRange, Launch
    from kitlib.running.cuda.memory.buffers import Buffer
    from kitlib.running.cuda.memory.descriptors import Geometry
    from kitlib.running.cuda.tensors import Layout
    from kitlib.running.ptx.index_checks import Subscript

InstructionId = tuple[str, int]
"""Its function's symbol, and its line of PTX."""

_NOWHERE = Trace()


class Target(NamedTuple):
    """The memory that an access was meant for: a buffer in global memory, or an array in another space."""

    name: str
    size: int
    buffer: Buffer | None = None
    address: int = 0
    """If it is no buffer: where a shared array lies in its block's memory, or a host's block in the host's."""
    is_dynamic: bool = False
    """Whether it is the shared memory whose size the launch gave."""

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

    @property
    def buffer(self) -> Buffer | None:
        return self.target.buffer if self.target else None

    def why_invalid(self) -> Reason | None:
        """Of one that a kernel could not make, where that is more than an overrun of a buffer."""
        if self.target is None:
            return None
        if self.buffer and self.buffer.freed:
            return Reason.FREED
        if self.target.is_dynamic:
            return Reason.DYNAMIC_SHARED
        is_inside = 0 <= (self.offset or 0) <= self.target.size - (self.size or 0)
        return Reason.READ_ONLY if is_inside and self.space == "constant" else None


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


class Hazard(NamedTuple):
    first: Side
    second: Side
    where: Access
    occurrences: int
    order: str | None
    """RAW, WAR or WAW, if it is known which side came first."""

    @classmethod
    def in_order(cls, first: Side, second: Side, where: Access, occurrences: int = 1) -> Hazard:
        earlier = "R" if first.access == "read" else "W"
        later = "R" if second.access == "read" else "W"
        return cls(first, second, where, occurrences, f"{later}A{earlier}")


@dataclass(frozen=True, kw_only=True)
class Fact:
    """What all have in common. The fields are those of `case.findings`."""

    kind: str
    severity: str = "error"
    reason: Reason | None = None
    trace: Trace = _NOWHERE
    thread: Dimensions | None = None
    block: Dimensions | None = None
    access: Access | None = None
    hazards: tuple[Hazard, ...] = ()
    occurrences: int = 1
    related: Place | None = None
    """A second line that it names: where an unwritten value came to matter, or a fence that is too narrow."""
    is_in_library: bool = False
    """Whether no line of the user's takes part."""
    tool: str | None = None
    """By default, the tool of compute-sanitizer that looks for this kind."""

    def identity(self) -> Hashable:
        """A log counts the facts of the host that have one identity as one, and keeps the first one's details."""
        buffer = self.access and self.access.buffer
        return type(self).__name__, self.kind, self.severity, self.reason, self.trace, buffer and origin_of(buffer)

    def with_repeat(self, repeat: Self) -> Self:
        return replace(self, occurrences=self.occurrences + repeat.occurrences)


def origin_of(buffer: Buffer) -> Hashable:
    """The buffers that a loop allocates on one line are one to the reader."""
    return buffer.allocated_by or buffer


@dataclass(frozen=True)
class Finding(Fact):
    """A fact that brings its own sentence."""

    kind: str
    message: str
    columns: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """Any others of `case.findings`, such as `error_code`, by name."""

    def identity(self) -> Hashable:
        """An access or a call that fails in a loop may have other figures each time."""
        return super().identity(), self.columns.get("error_code") or bool(self.access) or self.message


@dataclass(frozen=True)
class SanitizerReport(Finding):
    """In the words of compute-sanitizer, which knows neither the user's buffers nor their lines."""


@dataclass(frozen=True, kw_only=True)
class CompilerWarning(Fact):
    variable: str
    kind: str = "other"
    severity: str = "warning"
    tool: str | None = "app"

    @classmethod
    def of(cls, diagnostic: Diagnostic, trace: Trace) -> Self:
        return cls(variable=diagnostic.variable, reason=diagnostic.reason, trace=trace)

    def identity(self) -> Hashable:
        return super().identity(), self.variable


# Memory


@dataclass(frozen=True, kw_only=True)
class InvalidAccess(Fact):
    """A kernel's."""

    kind: str = "invalid_access"
    subscript: Subscript | None = None
    """If the pointer came from an index that is outside its axis."""
    host_range: HostRange | None = None
    """If the address is the host's."""

    @classmethod
    def through(cls, subscript: Subscript, **common: Any) -> Self:
        axis = subscript.faulty_axis()
        has_overflowed = axis is not None and subscript.has_overflowed(axis)
        return cls(subscript=subscript, reason=Reason.INDEX_OVERFLOW if has_overflowed else Reason.PAST_AXIS, **common)


@dataclass(frozen=True, kw_only=True)
class OutsideView(Fact):
    """A store to a tensor's storage, where no argument's view has an element. `access` has the first."""

    kind: str = "invalid_access"
    severity: str = "warning"
    reason: Reason | None = Reason.OUTSIDE_VIEW


@dataclass(frozen=True, kw_only=True)
class HostOverrun(Fact):
    """Host code wrote past the end of pinned or managed memory, at some time before the call that found it."""

    kind: str = "invalid_access"
    reason: Reason | None = Reason.HOST_OVERRUN


@dataclass(frozen=True, kw_only=True)
class MisalignedAccess(Fact):
    kind: str = "misaligned_access"


@dataclass(frozen=True, kw_only=True)
class LocalAtomic(Fact):
    kind: str = "invalid_access"
    reason: Reason | None = Reason.LOCAL_ATOMIC


@dataclass(frozen=True, kw_only=True)
class NegativeIndex(Fact):
    """It was computed, and wrapped to count from the end."""

    subscript: Subscript
    kind: str = "other"
    severity: str = "info"
    reason: Reason | None = Reason.NEGATIVE_INDEX


@dataclass(frozen=True, kw_only=True)
class UndefinedValue(Fact):
    """A thread gets one. Once it has been followed, `reason` and `related` say what became of it."""

    instruction: InstructionId


@dataclass(frozen=True, kw_only=True)
class AbsentLane(UndefinedValue):
    """A shuffle reads it."""

    lane: int
    has_left: bool
    """Whether it is in the mask, and has returned."""
    kind: str = "barrier"
    severity: str = "warning"


@dataclass(frozen=True, kw_only=True)
class UnwrittenRead(UndefinedValue):
    kind: str = "uninitialized_read"
    filled_bytes: int = 0
    """How far into the buffer the host's copies and memsets had reached."""


@dataclass(frozen=True, kw_only=True)
class UnwrittenCopy(Fact):
    """The host, or a framework's operation, reads elements that nothing has written. `access` has the first."""

    count: int
    element_bytes: int = 1
    api: str | None = None
    """The call, if it is a copy to the host."""
    operation: str | None = None
    """Otherwise, what reads them."""
    layout: Layout | None = None
    """Of a tensor."""
    kind: str = "uninitialized_read"


@dataclass(frozen=True, kw_only=True)
class BadDeviceFree(Fact):
    kind: str = "invalid_free"


@dataclass(frozen=True, kw_only=True)
class BadTexture(Fact):
    """A texture or surface object that does not exist, or that is used in a way that does not fit it."""

    is_surface: bool
    handle: int
    is_known: bool
    is_destroyed: bool = False
    geometry: Geometry | None = None
    """Of its memory, if it is of the right one of the two sorts."""
    kind: str = "invalid_access"
    reason: Reason | None = Reason.BAD_TEXTURE


@dataclass(frozen=True, kw_only=True)
class OutsideSurface(Fact):
    axis: str
    """x, y, z or layer."""
    coordinate: int
    extent: int
    kind: str = "invalid_access"
    reason: Reason | None = Reason.OUTSIDE_SURFACE


@dataclass(frozen=True, kw_only=True)
class UnusedGridAxis(Fact):
    axis: str
    target: Target
    written_bytes: int
    """At most."""
    kind: str = "other"
    severity: str = "info"
    reason: Reason | None = Reason.UNUSED_GRID_AXIS


# Races


@dataclass(frozen=True, kw_only=True)
class Race(Fact):
    """Inside a launch, between two lines. It has a hazard for each pair of threads."""

    is_reversed: bool = False
    """Whether it shows only if the last block and warp go first."""
    kind: str = "race"


@dataclass(frozen=True, kw_only=True)
class StreamRace(Fact):
    """Between two operations. It has a hazard for each pair of streams."""

    kind: str = "race"
    reason: Reason | None = Reason.UNORDERED_STREAMS

    def identity(self) -> Hashable:
        first, second, where, *_ = self.hazards[0]
        return where.buffer and origin_of(where.buffer), frozenset([first.place, second.place])

    def with_repeat(self, repeat: Self) -> Self:
        by_streams: dict[tuple[str | None, str | None], Hazard] = {}
        for hazard in self.hazards + repeat.hazards:
            streams = hazard.first.stream, hazard.second.stream
            known = by_streams.get(streams, hazard._replace(occurrences=0))
            by_streams[streams] = known._replace(occurrences=known.occurrences + hazard.occurrences)
        return replace(super().with_repeat(repeat), hazards=tuple(by_streams.values()))


# Barriers, warps and loops


@dataclass(frozen=True, kw_only=True)
class BarrierFault(Fact):
    kind: str = "barrier"


@dataclass(frozen=True)
class SplitBarrier(BarrierFault):
    """Threads wait at different barriers."""

    other_line: int
    is_within_warp: bool
    reason: Reason | None = field(default=Reason.SPLIT_BARRIER, kw_only=True)


@dataclass(frozen=True)
class MissedBarrier(BarrierFault):
    next_line: int | None
    """Where the threads went on with the others' code; None if they returned."""


@dataclass(frozen=True, kw_only=True)
class InvalidBarrier(BarrierFault):
    reason: Reason | None = Reason.INVALID_BARRIER


@dataclass(frozen=True)
class BadBarrierNumber(InvalidBarrier):
    number: int


@dataclass(frozen=True)
class BadBarrierCount(InvalidBarrier):
    count: int


@dataclass(frozen=True)
class UnequalBarrierCounts(InvalidBarrier):
    count: int


@dataclass(frozen=True)
class OutsideMask(BarrierFault):
    mask: int


@dataclass(frozen=True)
class PartialWarp(BarrierFault):
    lanes: int


@dataclass(frozen=True, kw_only=True)
class Deadlock(BarrierFault):
    mask: int = 0
    """Of the lanes that are awaited; 0 for all threads."""
    unit: str = "block"
    """Whose threads are awaited: the block's, the warpgroup's, the cluster's or the grid's."""
    reason: Reason | None = Reason.DEADLOCK


@dataclass(frozen=True, kw_only=True)
class EndlessLoop(Fact):
    polled: Target | None
    kind: str = "hang"


# Clusters and bulk copies


@dataclass(frozen=True, kw_only=True)
class AbsentBlock(Fact):
    """An access to the shared memory of a block that need not have started, or may have left."""

    kind: str = "invalid_access"


@dataclass(frozen=True, kw_only=True)
class RankPastCluster(Fact):
    rank: int | None
    """None if it is far too high, or negative."""
    cluster_size: int
    kind: str = "invalid_access"
    reason: Reason | None = Reason.RANK_PAST_CLUSTER


@dataclass(frozen=True, kw_only=True)
class StalledTransaction(Fact):
    barrier: Target | None
    expected_bytes: int
    sent_bytes: int
    kind: str = "hang"
    reason: Reason | None = Reason.STALLED_TRANSACTION


# What ends a thread


@dataclass(frozen=True, kw_only=True)
class FailedAssertion(Fact):
    condition: str
    kind: str = "device_assert"


@dataclass(frozen=True, kw_only=True)
class RaisedException(Fact):
    """By a kernel that is written in Python."""

    code: int
    text: str | None
    kind: str = "device_assert"


@dataclass(frozen=True, kw_only=True)
class Trap(Fact):
    lacks_cooperative_launch: bool = False
    """Whether it is a grid barrier's."""
    kind: str = "hardware_exception"


@dataclass(frozen=True, kw_only=True)
class StackOverflow(Fact):
    kind: str = "hardware_exception"


@dataclass(frozen=True, kw_only=True)
class BadCall(Fact):
    kind: str = "hardware_exception"


# What was not checked


@dataclass(frozen=True, kw_only=True)
class NotChecked(Fact):
    kind: str = "tool_error"


@dataclass(frozen=True, kw_only=True)
class StepLimit(NotChecked):
    max_steps: int
    reason: Reason | None = Reason.STEP_LIMIT


@dataclass(frozen=True, kw_only=True)
class EngineLimit(NotChecked):
    reason: Reason | None = Reason.ENGINE_LIMIT


class StoppedThreads(NamedTuple):
    threads: int
    line: int
    are_waiting: bool


@dataclass(frozen=True, kw_only=True)
class Interrupted(NotChecked):
    """The launch was stopped from outside."""

    finished_blocks: int
    threads: tuple[StoppedThreads, ...]
    reason: Reason | None = Reason.INTERRUPTED


@dataclass(frozen=True, kw_only=True)
class WaitsForOthers(NotChecked):
    """A loop waits for memory that only what the engine does not run meanwhile could change."""

    is_for_host: bool = False
    """Whether the word is in pinned or managed memory."""
    reason: Reason | None = Reason.UNSUPPORTED


@dataclass(frozen=True, kw_only=True)
class UnforeseenWrite(NotChecked):
    """To a buffer that the launch was taken to leave alone."""
