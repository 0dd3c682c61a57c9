"""Exactly which bytes a launch touched, for races with other streams and with the host."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer, reserve
from kitlib.running.cuda.results import Touched
from kitlib.running.engine.codegen.program import Program
from kitlib.running.engine.native.library import library
from kitlib.running.engine.state.shadow import Shadow
from kitlib.running.engine.state.sites import ACCESS_SIZES, ATOMICS, READS, STORES
from kitlib.running.engine.stretches import Extent, Stretch
from kitlib.units import MIB

_WIDE_GAP = MIB


class _Part(NamedTuple):
    """What one stretch of blocks touched."""

    start: int
    stop: int
    has_gaps: bool
    shadow: int


def touched_bytes(program: Program, stretches: list[Stretch]) -> dict[tuple[Buffer, str], Touched]:
    """For each buffer and kind of access. What was read and then written may count as written only."""
    sites = program.symbols.sites
    kinds = {"read": READS, "atomic": ATOMICS, "write": STORES}
    if any(site.access == "write" and ATOMICS >> site.kind & 1 for site in sites):
        kinds["write"] |= ATOMICS  # the shadow does not tell a strong store from an atomic
    extents: dict[int, list[Extent]] = defaultdict(list)
    pairs = set()
    for stretch in stretches:
        tallies = stretch.tallies
        pairs.update(np.unique(tallies["slot"] * len(sites) + tallies["group"]).tolist())
        for extent in stretch.extents:
            extents[extent.slot] += _without_wide_gaps(extent, tallies)
    touched = {}
    for pair in sorted(pairs):
        slot, number = divmod(pair, len(sites))
        buffer = program.symbols.memory.buffers.get(slot)
        access = sites[number].access or "read"
        if buffer and slot in extents and (buffer, access) not in touched:
            touched[buffer, access] = _from_shadows(extents[slot], kinds[access])
    return touched


def _without_wide_gaps(extent: Extent, tallies: np.ndarray) -> list[Extent]:
    """To search a shadow takes seconds a GiB, though each block may have touched only a few bytes of its own row."""
    if extent.stop - extent.start <= _WIDE_GAP:
        return [extent]
    own = np.flatnonzero(tallies["slot"] == extent.slot)
    own = own[tallies["min_offset"][own].argsort(kind="stable")]
    starts = tallies["min_offset"][own].clip(extent.start, extent.stop)
    stops = np.maximum.accumulate(tallies["max_offset"][own] + max(ACCESS_SIZES)).clip(extent.start, extent.stop)
    cuts = np.flatnonzero(starts[1:] - stops[:-1] > _WIDE_GAP) + 1
    edges = pairwise([0, *cuts, len(own)])
    return [extent._replace(start=int(starts[first]), stop=int(stops[after - 1])) for first, after in edges]


def _from_shadows(extents: list[Extent], kinds: int) -> Touched:
    parts = sorted(filter(None, (_measure(extent, kinds) for extent in extents)), key=lambda part: part.start)
    if not parts:
        return Touched(0, 0)
    start, stop = parts[0].start, max(part.stop for part in parts)
    if not any(part.has_gaps for part in parts) and all(one.stop >= other.start for one, other in pairwise(parts)):
        return Touched(start, stop)
    bitmap = reserve((stop - start) // 8 + 8)
    step = 1 << min(int(Shadow.array_at(part.shadow)["granule"][0]) for part in parts)
    mark = library("checks").function("mark_touched", 7)
    total = sum(mark(part.shadow, kinds, part.start, part.stop, step, start, bitmap.ctypes.data) for part in parts)
    return Touched(start, stop) if total == stop - start else Touched.of(start, stop, bitmap)


def _measure(extent: Extent, kinds: int) -> _Part | None:
    ends = np.array([extent.start, extent.stop], np.int64)
    total = library("checks").function("measure_touched", 3)(extent.shadow, kinds, ends.ctypes.data)
    start, stop = ends.tolist()
    return _Part(start, stop, total < stop - start, extent.shadow) if total else None
