"""Finds the operations that nothing orders and that touch the same bytes."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from kitlib.reference.ownership import is_own_code
from kitlib.running.cuda.memory.buffers import Buffer, reserve
from kitlib.running.cuda.streams.footprints import Footprint, Overlap
from kitlib.running.cuda.streams.order import Operation, Stream, StreamOrder, VectorClock, joined
from kitlib.running.findings.facts import Access, Hazard, Side, StreamRace, Target
from kitlib.running.places import Trace, own_place

ALLOCATION = "the allocation"
"""The operation that a stream-ordered allocation is. The host may free its memory without waiting for it."""
_COMPARED_ONE_BY_ONE = 8


class _Touch(NamedTuple):
    operation: Operation
    footprint: Footprint


class _Series:
    """What one call in one stream has done to one buffer, each time that it was made.

    A new footprint is first held against all their bytes at once, so a loop that does not race takes linear time.
    """

    def __init__(self) -> None:
        self.touches: deque[_Touch] = deque()
        self._unmerged = 0
        self._bits: np.ndarray | None = None

    def add(self, touch: _Touch) -> None:
        self.touches.append(touch)
        self._unmerged += 1

    def last_conflict(self, footprint: Footprint, after: int) -> tuple[_Touch, Overlap] | None:
        """Among the operations after the one of that number."""
        if footprint.commutes_with(self.touches[-1].footprint):
            return None
        unordered = takewhile(lambda touch: touch.operation.number > after, reversed(self.touches))
        for count, touch in enumerate(unordered):
            if count == _COMPARED_ONE_BY_ONE and not self._may_overlap(footprint):
                break
            if overlap := touch.footprint.conflict(footprint):
                return touch, overlap
        return None

    def _may_overlap(self, footprint: Footprint) -> bool:
        if self._bits is None:
            self._bits = reserve(footprint.buffer.size // 8 + 1)
        for touch in islice(reversed(self.touches), self._unmerged):
            part, bits = touch.footprint.bits()
            self._bits[part] |= bits
        self._unmerged = 0
        part, bits = footprint.bits()
        return bool((self._bits[part] & bits).any())


class StreamRaces:
    def __init__(self) -> None:
        self.order = StreamOrder()
        self._series: dict[Buffer, dict[Hashable, _Series]] = defaultdict(dict)
        self._last_sorted = 0
        """The number of the last operation that is in a series. That is put off until one is unordered."""

    def add(self, later: Operation, awaited: VectorClock | None = None) -> Iterator[StreamRace]:
        """Puts it in its stream's order. Of a call that was repeated, it races with the last repeat that it can.

        It also follows what is `awaited`, though its stream does not.
        """
        if self._series and not any(self.order.pending({})):
            self._series.clear()
        clock = self.order.add(later)
        if awaited:
            clock = joined([clock, awaited])
        if not any(self.order.pending(clock)):
            return
        self._sort_in()
        raced = set()
        for footprint in later.footprints:
            for earlier, overlap in self._conflicts(footprint, clock):
                is_harmless = later.stream is None and earlier.operation.name == ALLOCATION
                # An update that both reads and writes is still one race.
                if not is_harmless and (earlier.operation, footprint.buffer) not in raced:
                    raced.add((earlier.operation, footprint.buffer))
                    yield self._race(earlier, _Touch(later, footprint), overlap)

    def may_race(self, buffer: Buffer, stream: Stream | None) -> bool:
        """Whether pending work that the stream, or host code, has not waited for has touched the buffer."""
        clock = self.order.ahead_of(stream)
        if not any(self.order.pending(clock)):
            return False
        self._sort_in()
        return any(self._unordered(buffer, clock))

    def _sort_in(self) -> None:
        fresh = sorted(self.order.pending({}, self._last_sorted), key=lambda operation: operation.number)
        self._last_sorted = self.order.last_number
        for operation in fresh:
            for footprint in operation.footprints:
                call = operation.stream, operation.name, operation.stack, footprint.access
                by_call = self._series[footprint.buffer]
                if call not in by_call:
                    by_call[call] = _Series()
                by_call[call].add(_Touch(operation, footprint))

    def _unordered(self, buffer: Buffer, clock: VectorClock) -> Iterator[tuple[_Series, int]]:
        """Each series that goes on past the clock, with the number of the last operation that the clock knows."""
        by_call = self._series.get(buffer, {})
        for call, series in list(by_call.items()):
            while series.touches and not self.order.is_pending(series.touches[0].operation):
                series.touches.popleft()
            if not series.touches:
                del by_call[call]
                continue
            last = series.touches[-1].operation
            assert last.stream
            if last.number > (done := clock.get(last.stream, 0)):
                yield series, done

    def _conflicts(self, footprint: Footprint, clock: VectorClock) -> Iterator[tuple[_Touch, Overlap]]:
        for series, done in self._unordered(footprint.buffer, clock):
            if conflict := series.last_conflict(footprint, done):
                yield conflict

    def _race(self, earlier: _Touch, later: _Touch, overlap: Overlap) -> StreamRace:
        first = self._side(*earlier, overlap.offset)
        second = self._side(*later, overlap.offset)
        target = Target.of(later.footprint.buffer, second.launch or first.launch)
        where = Access(second.access, overlap.size, "global", target, overlap.offset)
        device = (second.place,) if second.launch and second.place else ()
        trace = Trace(second.place, device, later.operation.stack)
        hazard = Hazard.in_order(first, second, where)
        return StreamRace(hazards=(hazard,), access=where, trace=trace, block=second.block)

    def _side(self, operation: Operation, footprint: Footprint, offset: int) -> Side:
        place, block = footprint.origin(offset) or (None, None)
        launch = operation.launch
        # A library's kernel is told by the user's call of that library.
        own_files = launch.kernel.listing if launch else {}
        if not place or (place.file not in own_files and not is_own_code(place.file)):
            place = own_place(operation.stack) or place
        stream = self.order.name_of(operation.stream)
        return Side(footprint.access, place, block=block, stream=stream, operation=operation.name, launch=launch)
