"""Streams and events, and the order that they give to the device's work.

Work is done at once, in the order asked for. It still counts as pending until the host has waited for it, and
two pieces of pending work race if nothing orders them and they touch the same byte.
"""

import itertools
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kitlib.case.schema import DEFAULT_STREAM_NAME, HOST_STREAM
from kitlib.running.cuda.handles import Resource
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.places import Stack

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context
    from kitlib.running.cuda.streams.capture import Capture
    from kitlib.running.cuda.streams.graphs import Node

# CUDA's own handles for its default streams.
_NULL_STREAM = 0
_LEGACY_STREAM = 1
_PER_THREAD_STREAM = 2


@dataclass(eq=False)
class Stream(Resource):
    noun = "stream"

    name: str
    is_blocking: bool = True
    """Whether it waits for the default stream, and that for it."""
    priority: int = 0
    attributes: dict[int, bytes] = field(default_factory=dict)
    """They are all hints for speed."""

    @classmethod
    def find(cls, context: "Context", handle: int = _NULL_STREAM) -> "Stream":
        if handle == _PER_THREAD_STREAM or (handle == _NULL_STREAM and context.host.has_per_thread_default):
            return context.thread.stream
        return DEFAULT_STREAM if handle in (_NULL_STREAM, _LEGACY_STREAM) else super().find(context, handle)


DEFAULT_STREAM = Stream(DEFAULT_STREAM_NAME)

VectorClock = dict[Stream, int]
"""For each stream, the number of its last operation that is known to be done."""


@dataclass(eq=False)
class Event(Resource):
    noun = "event"

    is_timed: bool = True
    clock: VectorClock = field(default_factory=dict)
    nanoseconds: int | None = None
    """When it was last recorded."""
    capture: "Capture | None" = None
    """The one in which it was last recorded, where it stands for these `nodes`."""
    nodes: list["Node"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Operation:
    """A launch, a copy or the like, or host code."""

    name: str
    stream: Stream | None
    """None for what the host does by itself."""
    stack: Stack
    touches: list[Footprint] | Callable[[], list[Footprint]]
    """A launch's take time to work out, so that is left until other work may overlap it."""
    launch: Launch | None = None
    number: int = field(default_factory=itertools.count(1).__next__)
    """It rises across runs, since an event may outlive the run that recorded it."""

    @property
    def footprints(self) -> list[Footprint]:
        if callable(self.touches):
            self.touches = self.touches()
        return self.touches


class StreamOrder:
    """The pending operations, and what each stream has waited for."""

    def __init__(self) -> None:
        self._pending: dict[Stream, list[Operation]] = {}
        self._clocks: dict[Stream, VectorClock] = {}
        self._names: dict[Stream, str] = {}
        self._name_counts: Counter[str] = Counter()
        self._told: VectorClock = {}
        """What callbacks have followed. They can tell host code so, in ways that kitlib cannot see."""
        self.last_number = 0
        """That of the operation that was added last."""
        self.wait_count = 0
        """How often the host has learnt that work is done. While it stays the same, operations are only added."""

    def name_of(self, stream: Stream | None) -> str:
        """Streams of one name are numbered as the run meets them, so that the same run gives the same names."""
        if stream is None:
            return HOST_STREAM
        if stream not in self._names:
            self._name_counts[stream.name] += 1
            count = self._name_counts[stream.name]
            self._names[stream] = stream.name if count == 1 else f"{stream.name} #{count}"
        return self._names[stream]

    def is_alone(self, stream: Stream) -> bool:
        """Whether no other stream has pending work."""
        return not self._pending or (len(self._pending) == 1 and stream in self._pending)

    def pending_in(self, stream: Stream) -> Sequence[Operation]:
        return self._pending.get(stream, ())

    def add(self, operation: Operation) -> VectorClock:
        """Puts it in its stream, and gives what it follows."""
        stream = operation.stream
        if stream is None:
            return self._told
        self.last_number = operation.number
        clock = self._advance(stream)
        clock[stream] = operation.number
        self._pending.setdefault(stream, []).append(operation)
        return clock

    def pending(self, beyond: VectorClock, after: int = 0) -> Iterator[Operation]:
        """The operations that the host has not waited for, nor the owner of the clock.

        With `after`, only those that were added after the operation of that number.
        """
        for stream, operations in self._pending.items():
            done = max(beyond.get(stream, 0), after)
            for operation in reversed(operations):
                if operation.number <= done:
                    break
                yield operation

    def is_pending(self, operation: Operation) -> bool:
        operations = operation.stream and self._pending.get(operation.stream)
        return bool(operations and operation.number >= operations[0].number)

    def ahead_of(self, stream: Stream | None) -> VectorClock:
        """What the stream's next operation would follow; with None, what host code does."""
        if stream is None:
            return self._told
        clock = dict(self._clocks.get(stream, {}))
        self._add_implicit_waits(clock, stream)
        return clock

    def awaited_with(self, work: Stream | Event) -> VectorClock:
        """What is done once the host has waited for it. A blocking stream waits for the default one only when it is
        given work, so to wait for an idle one is to wait for nothing."""
        if isinstance(work, Event):
            return work.clock
        return self.ahead_of(work) if work is DEFAULT_STREAM else dict(self._clocks.get(work, {}))

    def mark(self, stream: Stream) -> VectorClock:
        """All that comes before this point of the stream."""
        return dict(self._advance(stream))

    def follow(self, stream: Stream, clock: VectorClock) -> None:
        _merge(self._advance(stream), clock)

    def tell_host(self, stream: Stream) -> None:
        _merge(self._told, self._advance(stream))
        self.wait_count += 1

    def finish_all(self) -> None:
        """The host has waited for everything."""
        self._pending.clear()
        self._clocks.clear()
        self._told.clear()
        self.wait_count += 1

    def finish(self, clock: VectorClock) -> None:
        """The host has waited for what the clock knows of."""
        for stream, operations in list(self._pending.items()):
            del operations[: bisect_right(operations, clock.get(stream, 0), key=lambda operation: operation.number)]
            if not operations:
                del self._pending[stream]
        self.wait_count += 1
        for stream, known in list(self._clocks.items()):
            if not known.keys() & self._pending.keys():
                del self._clocks[stream]

    def has_finished(self, clock: VectorClock) -> bool:
        """Whether the host has waited for all that the clock knows of."""
        return all(operations[0].number > clock.get(stream, 0) for stream, operations in self._pending.items())

    def _advance(self, stream: Stream) -> VectorClock:
        clock = self._clocks.setdefault(stream, {})
        if len(self._clocks) > 1:
            self._add_implicit_waits(clock, stream)
        return clock

    def _add_implicit_waits(self, clock: VectorClock, stream: Stream) -> None:
        """The default stream and the blocking ones wait for each other."""
        if stream is DEFAULT_STREAM:
            for other, known in self._clocks.items():
                if other.is_blocking and other is not stream:
                    _merge(clock, known)
        elif stream.is_blocking:
            _merge(clock, self._clocks.get(DEFAULT_STREAM, {}))


def joined(clocks: Iterable[VectorClock]) -> VectorClock:
    clock: VectorClock = {}
    for other in clocks:
        _merge(clock, other)
    return clock


def _merge(clock: VectorClock, other: VectorClock) -> None:
    for stream, number in other.items():
        clock[stream] = max(clock.get(stream, 0), number)
