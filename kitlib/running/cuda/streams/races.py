"""Findings for operations that nothing orders and that touch the same bytes."""

from collections.abc import Iterator

from kitlib.analysis.ownership import is_own_code
from kitlib.running.cuda.streams.footprints import Footprint, Overlap
from kitlib.running.cuda.streams.order import Operation, Order
from kitlib.running.findings.facts import Access, Hazard, Side, StreamRace, Target
from kitlib.running.places import Trace, own_place


class StreamRaces:
    def __init__(self) -> None:
        self.order = Order()

    def check(self, later: Operation, unordered: list[Operation]) -> Iterator[StreamRace]:
        for earlier in unordered:
            for conflict in _conflicts(earlier.footprints, later.footprints):
                yield self._race(earlier, later, *conflict)

    def _race(
        self, earlier: Operation, later: Operation, one: Footprint, other: Footprint, overlap: Overlap
    ) -> StreamRace:
        first = _side(self.order, earlier, one, overlap.offset)
        second = _side(self.order, later, other, overlap.offset)
        target = Target.of(one.buffer, later.launch or earlier.launch)
        where = Access(other.access, overlap.size, "global", target, overlap.offset)
        device = (second.place,) if later.launch and second.place else ()
        trace = Trace(second.place, device, later.stack)
        hazard = Hazard.in_order(first, second, where)
        return StreamRace(hazards=(hazard,), access=where, trace=trace, block=second.block)


def _conflicts(earlier: list[Footprint], later: list[Footprint]) -> Iterator[tuple[Footprint, Footprint, Overlap]]:
    """One for each buffer, since an update that both reads and writes is still one race."""
    raced = set()
    for one in earlier:
        for other in later:
            if one.buffer is other.buffer and one.buffer not in raced and (overlap := one.conflict(other)):
                raced.add(one.buffer)
                yield one, other, overlap


def _side(order: Order, operation: Operation, footprint: Footprint, offset: int) -> Side:
    place, block = footprint.origin(offset) or (None, None)
    # A library's kernel is told by the user's call of that library.
    own_files = operation.launch.kernel.listing if operation.launch else {}
    if not place or (place.file not in own_files and not is_own_code(place.file)):
        place = own_place(operation.stack) or place
    stream = order.name_of(operation.stream)
    return Side(footprint.access, place, block=block, stream=stream, operation=operation.name, launch=operation.launch)
