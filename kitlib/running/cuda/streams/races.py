"""Findings for operations that nothing orders and that touch the same bytes."""

from collections.abc import Iterator
from typing import Any

from kitlib.analysis.ownership import is_own_code
from kitlib.case.reasons import Reason
from kitlib.case.schema import HOST_STREAM
from kitlib.running.cuda.streams.footprints import Footprint, Overlap
from kitlib.running.cuda.streams.order import Operation, Order
from kitlib.running.findings.facts import Access, Finding, Hazard, Side, Target
from kitlib.running.places import Trace, own_place


class StreamRaces:
    """Makes one finding for each buffer and pair of lines, and under it a hazard for each pair of streams."""

    def __init__(self) -> None:
        self.order = Order()
        self._findings: dict[Any, Finding] = {}

    def check(self, later: Operation, unordered: list[Operation]) -> Iterator[Finding]:
        """Gives the findings that are new, and counts the others again."""
        for earlier in unordered:
            for conflict in _conflicts(earlier.footprints, later.footprints):
                yield from self._add(earlier, later, *conflict)

    def _add(
        self, earlier: Operation, later: Operation, one: Footprint, other: Footprint, overlap: Overlap
    ) -> Iterator[Finding]:
        first = _side(self.order, earlier, one, overlap.offset)
        second = _side(self.order, later, other, overlap.offset)
        target = Target.of(one.buffer, later.launch or earlier.launch)
        where = Access(other.access, overlap.size, "global", target, overlap.offset)
        key = one.buffer.allocated_by or one.buffer, frozenset([first.place, second.place])
        if key not in self._findings:
            self._findings[key] = _finding(later, first, second, where)
            yield self._findings[key]
        finding = self._findings[key]
        finding.occurrences += 1
        for hazard in finding.hazards:
            if (hazard.first.stream, hazard.second.stream) == (first.stream, second.stream):
                hazard.occurrences += 1
                return
        finding.hazards.append(Hazard.in_order(first, second, where, 1))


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


def _finding(later: Operation, first: Side, second: Side, where: Access) -> Finding:
    def told(side: Side) -> str:
        stream = "" if side.stream == HOST_STREAM else f" in {side.stream}"
        line = f" on line {side.place.line}" if side.place else ""
        return f"the {side.access} by {side.operation}{line}{stream}"

    name = where.target and where.target.name
    device = (second.place,) if later.launch and second.place else ()
    return Finding(
        "race",
        f"Race on {name}: nothing orders {told(first)} and {told(second)}",
        Trace(second.place, device, later.stack),
        tool="racecheck",
        reason=Reason.UNORDERED_STREAMS,
        occurrences=0,
        block=second.block,
        access=where,
    )
