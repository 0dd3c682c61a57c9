"""Exactly which bytes a launch touched, for races with other streams and with the host."""

import ctypes

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer, reserve
from kitlib.running.cuda.results import Touched
from kitlib.running.engine.arena import Arena
from kitlib.running.engine.codegen.program import Program
from kitlib.running.engine.native.library import library
from kitlib.running.engine.state.sites import ATOMICS, STORES, WRITES, AccessKind
from kitlib.running.records import bit_set

_READS = ~WRITES & ~bit_set(AccessKind.OVERWRITTEN, AccessKind.OBSERVATION)


def touched_bytes(program: Program, arena: Arena) -> dict[tuple[Buffer, str], Touched]:
    """For each buffer and kind of access. What was read and then written may count as written only."""
    sites = program.symbols.sites
    kinds = {"read": _READS, "atomic": ATOMICS, "write": STORES}
    if any(site.access == "write" and ATOMICS >> site.kind & 1 for site in sites):
        kinds["write"] |= ATOMICS  # the shadow does not tell a strong store from an atomic
    tallies = arena.tallies()
    touched = {}
    for pair in np.unique(tallies["slot"] * len(sites) + tallies["group"]).tolist():
        slot, number = divmod(pair, len(sites))
        buffer = program.symbols.memory.buffers.get(slot)
        access = sites[number].access or "read"
        has_shadow = arena.shadows["launch"][slot] == arena.worker["launch"]["number"]
        if buffer and has_shadow and (buffer, access) not in touched:
            touched[buffer, access] = _from_shadow(arena.shadows[slot:].ctypes.data, kinds[access])
    return touched


def _from_shadow(shadow: int, kinds: int) -> Touched:
    extent = (ctypes.c_int64 * 2)()
    total = library("checks").function("measure_touched", 3)(shadow, kinds, ctypes.addressof(extent))
    start, stop = extent
    if total == stop - start:
        return Touched(start, stop)
    bitmap = reserve((stop - start) // 8 + 8)
    library("checks").function("mark_touched", 5)(shadow, kinds, start, stop, bitmap.ctypes.data)
    return Touched.of(start, stop, bitmap)
