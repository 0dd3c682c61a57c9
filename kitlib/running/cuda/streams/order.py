"""Streams and events, and the order that they give to the device's work.

Work is done at once, in the order asked for. It still counts as pending until the host has waited for it, and
two pieces of pending work race if nothing orders them and they touch the same byte.
"""

import itertools
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kitlib.case.schema import HOST_STREAM
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.places import Stack


@dataclass(eq=False)
class Stream:
    handle: int
    is_blocking: bool = True
    """Whether it waits for the default stream, and that for it."""


DEFAULT_STREAM = Stream(0)

Clock = dict[Stream, int]
"""For each stream, the number of its last operation that is known to be done."""


@dataclass(eq=False)
class Event:
    clock: Clock = field(default_factory=dict)
    seconds: float | None = None
    """When it was last recorded."""


@dataclass(eq=False, slots=True)
class Operation:
    """A launch, a copy or the like, or host code."""

    name: str
    stream: Stream | None
    """None for host code that no stream called."""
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


class Order:
    """The pending operations, and what each stream has waited for."""

    def __init__(self) -> None:
        self._pending: dict[Stream, list[Operation]] = {}
        self._clocks: dict[Stream, Clock] = {}
        self._names = {DEFAULT_STREAM: "the default stream"}
        self._name_counts: Counter[str] = Counter()
        self.last_number = 0
        """That of the operation that was queued last."""
        self.wait_count = 0
        """How often the host has waited. While it stays the same, operations are only added."""

    def name_of(self, stream: Stream | None, noun: str = "stream") -> str:
        """Streams are numbered as the run meets them, so that the same run gives the same names."""
        if stream is None:
            return HOST_STREAM
        if stream not in self._names:
            self._name_counts[noun] += 1
            self._names[stream] = f"{noun} {self._name_counts[noun]}"
        return self._names[stream]

    def is_alone(self, stream: Stream) -> bool:
        """Whether no other stream has pending work."""
        return not self._pending or (len(self._pending) == 1 and stream in self._pending)

    def add(self, operation: Operation) -> list[Operation]:
        """Queues it on its stream, and gives the pending operations that it does not wait for."""
        stream = operation.stream
        if stream is None:
            return list(self.pending())
        self.last_number = operation.number
        clock = self._advance(stream)
        clock[stream] = operation.number
        self._pending.setdefault(stream, []).append(operation)
        return list(self.pending(clock)) if len(self._pending) > 1 else []

    def pending(self, beyond: Clock | None = None, after: int = 0) -> Iterator[Operation]:
        """The operations that the host has not waited for, nor the owner of the clock `beyond`.

        With `after`, only those that were queued after the operation of that number.
        """
        for stream, operations in self._pending.items():
            done = max((beyond or {}).get(stream, 0), after)
            for operation in reversed(operations):
                if operation.number <= done:
                    break
                yield operation

    def clock_of(self, stream: Stream) -> Clock:
        """What the stream's next operation would wait for."""
        clock = dict(self._clocks.get(stream, {}))
        self._add_implicit_waits(clock, stream)
        return clock

    def record(self, event: Event, stream: Stream) -> None:
        event.clock = dict(self._advance(stream))
        event.seconds = time.perf_counter()

    def wait(self, stream: Stream, event: Event) -> None:
        _merge(self._advance(stream), event.clock)

    def finish_all(self) -> None:
        """The host has waited for everything."""
        self._pending.clear()
        self._clocks.clear()
        self.wait_count += 1

    def finish(self, clock: Clock) -> None:
        """The host has waited for what the clock knows of."""
        for stream, operations in list(self._pending.items()):
            del operations[: bisect_right(operations, clock.get(stream, 0), key=lambda operation: operation.number)]
            if not operations:
                del self._pending[stream]
        self.wait_count += 1
        for stream, known in list(self._clocks.items()):
            if not known.keys() & self._pending.keys():
                del self._clocks[stream]

    def has_finished(self, clock: Clock) -> bool:
        """Whether the host has waited for all that the clock knows of."""
        return all(operations[0].number > clock.get(stream, 0) for stream, operations in self._pending.items())

    def _advance(self, stream: Stream) -> Clock:
        clock = self._clocks.setdefault(stream, {})
        if len(self._clocks) > 1:
            self._add_implicit_waits(clock, stream)
        return clock

    def _add_implicit_waits(self, clock: Clock, stream: Stream) -> None:
        """The default stream and the blocking ones wait for each other."""
        if stream is DEFAULT_STREAM:
            for other, known in self._clocks.items():
                if other.is_blocking and other is not stream:
                    _merge(clock, known)
        elif stream.is_blocking:
            _merge(clock, self._clocks.get(DEFAULT_STREAM, {}))


def _merge(clock: Clock, other: Clock) -> None:
    for stream, number in other.items():
        clock[stream] = max(clock.get(stream, 0), number)
