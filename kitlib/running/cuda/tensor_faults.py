"""What the shapes of a launch's tensors say of its accesses, beyond the bounds of their storages."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.results import Counts, Result
from kitlib.running.cuda.streams.footprints import Footprint, footprints_of, strided
from kitlib.running.cuda.tensors import Layout
from kitlib.running.findings.facts import Access, Fact, InvalidAccess, OutsideView, Target
from kitlib.running.places import Trace


def reviewed(launch: Launch, result: Result) -> list[Fact]:
    """The launch's findings, with the overruns that a missing column mask explains, and the stores that left a view."""
    if not launch.tensors or not result.counts:
        return result.findings
    overruns = {site: None for site in map(_site_of, result.findings) if site}
    past_columns = {site for site in overruns if _overruns_every_row(launch, result.counts, *site)}
    found = [
        replace(fact, reason=Reason.PAST_LAST_COLUMN) if _site_of(fact) in past_columns else fact
        for fact in result.findings
    ]
    # A store that runs on past the storage is one fault.
    return found + [fact for fact in _stores_outside_views(launch, result) if _site_of(fact) not in overruns]


def _site_of(fact: Fact) -> tuple[Buffer, str | None, int | None] | None:
    """The buffer, the kind of access and the line of an overrun."""
    is_overrun = isinstance(fact, OutsideView) or (isinstance(fact, InvalidAccess) and fact.reason is None)
    if not is_overrun or not fact.access or not fact.access.buffer or not fact.trace.place:
        return None
    return fact.access.buffer, fact.access.kind, fact.trace.place.line


def _layouts_in(launch: Launch, buffer: Buffer) -> list[Layout]:
    layouts = (tensor.layout for tensor in launch.tensors if tensor.buffer_address == buffer.address)
    return [layout for layout in dict.fromkeys(layouts) if all(layout.shape)]


def _overruns_every_row(launch: Launch, counts: Counts, buffer: Buffer, access: str | None, line: int | None) -> bool:
    """Only the last row's excess leaves the storage, so the count of accesses tells.

    If each row is overrun by as much as the last, they come to a multiple of the rows times that width. If instead
    there are too many rows, or the tensor is taken as flat, they come to a multiple of the range that they span.
    """
    layouts = _layouts_in(launch, buffer)
    if len(layouts) != 1 or not (layout := layouts[0]).is_contiguous or layout.stop != buffer.size:
        return False
    own = counts.rows_of(lambda group: (group.buffer, group.access, group.line) == (buffer, access, line))
    if not own.any() or counts.min_offset[own].min() != layout.start:
        return False
    total = int(counts.bytes[own].sum())
    end = int((counts.max_offset[own] + counts.bytes[own] // counts.occurrences[own]).max())
    widened = layout.stop - layout.start + math.prod(layout.shape[:-1]) * (end - layout.stop)
    return end > layout.stop and total % widened == 0 and total % (end - layout.start) != 0


@dataclass(eq=False)
class _Gaps(Footprint):
    """The bytes of a buffer that none of some views holds."""

    views: list[Footprint]

    def flags(self, start: int, stop: int) -> np.ndarray:
        flags = np.ones(stop - start, bool)
        for view in self.views:
            first, last = max(start, view.start), min(stop, view.stop)
            if first < last:
                flags[first - start : last - start] &= ~view.flags(first, last)
        return flags


def _stores_outside_views(launch: Launch, result: Result) -> Iterator[Fact]:
    partial = {buffer: layouts for buffer in launch.buffers if (layouts := _partial_views(launch, buffer))}
    for written in footprints_of(launch, result) if partial else ():
        buffer = written.buffer
        if written.access == "read" or buffer not in partial:
            continue
        gaps = _Gaps(buffer, "write", 0, buffer.size, [_footprint(buffer, layout) for layout in partial[buffer]])
        if (stray := written.conflict(gaps)) and (origin := written.origin(stray.offset)):
            place, block = origin
            size = partial[buffer][0].element_bytes
            access = Access(written.access, size, "global", Target.of(buffer, launch), stray.offset)
            trace = Trace(place, (place,), launch.stack)
            yield OutsideView(trace=trace, block=block, access=access, occurrences=math.ceil(stray.size / size))


def _partial_views(launch: Launch, buffer: Buffer) -> list[Layout]:
    """None of them, if one plainly holds all of the buffer."""
    layouts = _layouts_in(launch, buffer)
    is_whole = any(layout.is_contiguous and (layout.start, layout.stop) == (0, buffer.size) for layout in layouts)
    return [] if is_whole else layouts


def _footprint(buffer: Buffer, layout: Layout) -> Footprint:
    size = layout.element_bytes
    return strided(buffer, "write", layout.start, layout.shape, [stride * size for stride in layout.strides], size)
