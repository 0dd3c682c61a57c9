"""The memory in which the scheduler and the checks keep their tables for one launch.

There is room for the most that a launch could need, and it pays only for the pages that it touches. To touch a page for
the first time costs more than a small launch does, so what can be cleared cheaply is handed on to the next launch.
"""

from typing import Any

import numpy as np
import pandas as pd

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory import Memory, reserve
from kitlib.running.cuda.regions import Space
from kitlib.running.engine.checks import tables
from kitlib.running.engine.host_calls import HEAP_TURNOVER
from kitlib.running.engine.scheduler.sites import KINDS
from kitlib.running.engine.scheduler.state import NAMED_BARRIERS, Block, NamedBarrier, Thread
from kitlib.running.ptx.syntax import round_up
from kitlib.units import MIB

# As many as an H100 holds at once.
MAX_RESIDENT_BLOCKS = 132 * 32
MAX_RESIDENT_THREADS = 132 * 2048
_WORD = np.dtype(np.int64)
_SPARE = 2  # a thread that fills one of these tables goes on until it yields
_MOST_SUBSCRIPT_WORDS = 1 << 30
_MOST_KEPT_ROWS = 1 << 17
_MOST_KEPT_CELL_BYTES = 512 * MIB
_MOST_BUFFERS_CLEARED = 64
_FIXED_SHAPES = {
    "tallies": (tables.Tally.dtype, tables.MAX_TALLIES),
    "reports": (tables.Report.dtype, tables.MAX_REPORTS),
    "report_index": (_WORD, 2 * tables.MAX_REPORTS),
    "lanes": (_WORD, 32 * MAX_RESIDENT_THREADS),
    "nodes": (tables.Node.dtype, tables.MAX_NODES),
    "histories": (_WORD, _SPARE * tables.MAX_HISTORIES * (tables.History.dtype.itemsize // 8 + KINDS)),
    "witnesses": (tables.Witness.dtype, _SPARE * tables.MAX_WITNESSES),
    "sweep_entries": (tables.SweepEntry.dtype, tables.SWEEP_ENTRIES),
    "block_releases": (tables.BlockRelease.dtype, tables.MAX_BLOCK_RELEASES),
}


class _Tables:
    """Zeroed arrays in one piece of memory. A shape is a type and a count."""

    def __init__(self, shapes: dict[str, tuple[np.dtype, int]]) -> None:
        self.shapes = shapes
        self._offsets = {}
        size = 0
        for name, (kind, count) in shapes.items():
            self._offsets[name] = size
            size += round_up(kind.itemsize * count, 64)
        self._bytes = reserve(size)
        start = self._bytes.ctypes.data
        self.addresses = {name: start + offset for name, offset in self._offsets.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        kind, count = self.shapes[name]
        return np.ndarray(count, kind, self._bytes, self._offsets[name])


_spare_tables: list[_Tables] = []
_spare_arenas: list[np.ndarray] = []


def _take(spares: list[Any]) -> Any:
    """None if there is none. Launches on other devices may ask at the same moment."""
    try:
        return spares.pop()
    except IndexError:
        return None


class Room:
    def __init__(self, machine: dict[str, int], launch: Launch, memory: Memory) -> None:
        """`machine` has the fields of the Machine that say how large the launch is."""
        self._memory = memory
        seats = machine["max_resident"]
        threads = seats * machine["thread_count"]
        seat_words = machine["check_count"] * machine["subscript_words"]
        subscript_seats = min(threads, _MOST_SUBSCRIPT_WORDS // max(seat_words, 1))
        contents: dict[str, Any] = {
            "seats": np.arange(seats),
            "chosen_blocks": launch.chosen_blocks or [],
            "host_slots": [buffer.slot for buffer in memory.at_host_addresses],
            "host_sizes": [buffer.size for buffer in memory.at_host_addresses],
        }
        self._sized = _Tables(
            {
                **dict.fromkeys(["staged", "sink", "scratch"], (_WORD, 32)),
                **{name: (_WORD, len(values)) for name, values in contents.items()},
                "searches": (tables.Search.dtype, len(tables.Level)),
                "blocks": (Block.dtype, seats),
                "tally_heads": (_WORD, seats * machine["site_count"]),
                "named": (NamedBarrier.dtype, seats * NAMED_BARRIERS),
                "threads": (Thread.dtype, threads),
                "stacks": (_WORD, threads * machine["stack_bytes"] // 8),
                "shared": (_WORD, seats * machine["shared_bytes"] * tables.SHARED_FOOTPRINT // 8),
                "last_releases": (_WORD, launch.block_count),
                "last_signals": (_WORD, launch.block_count),
            }
        )
        for name, values in contents.items():
            if len(values):
                self._sized[name][:] = values
        self._subscripts = _Tables(
            {
                "subscripts": (_WORD, subscript_seats * seat_words),
                "reported_subscripts": (_WORD, tables.MAX_REPORTS * (1 + machine["subscript_words"])),
            }
        )
        self._fixed = _take(_spare_tables) or _Tables(_FIXED_SHAPES)
        self._fixed["tallies"]["slot"][0] = 2**62  # ends every list of tallies, and matches no buffer
        self._arena_is_kept = tables.CELL_BYTES * memory.live_bytes <= _MOST_KEPT_CELL_BYTES
        self._arena = self._reserve_arena(machine["block_count"] * machine["thread_count"])

        self.fields = self._sized.addresses | self._subscripts.addresses | self._fixed.addresses
        """Those of the Machine that lead here."""
        self.fields["arena"] = self._arena.ctypes.data
        self.fields["host_slot_count"] = len(contents["host_slots"])
        self.fields["subscript_seats"] = subscript_seats
        if not launch.chosen_blocks:
            self.fields["chosen_blocks"] = 0

    def _reserve_arena(self, threads: int) -> np.ndarray:
        """For the race cells of global memory."""
        heap_bytes = tables.CELL_BYTES * HEAP_TURNOVER
        if not self._arena_is_kept:
            live_bytes = self._memory.live_bytes
            return reserve(tables.CELL_BYTES * live_bytes + heap_bytes, dense=live_bytes <= 64 * threads)
        spare = _take(_spare_arenas)
        return reserve(_MOST_KEPT_CELL_BYTES + heap_bytes, dense=True) if spare is None else spare

    def table(self, name: str) -> np.ndarray:
        return next(part for part in (self._sized, self._fixed, self._subscripts) if name in part.shapes)[name]

    def hand_on(self, machine: Any) -> None:
        """For when the launch has ended, and its tallies have been copied."""
        if self._arena_is_kept and self._clear_cells(machine):
            _spare_arenas.append(self._arena)
        # The other tables are written before they are read.
        needs_clearing = any(machine[name] for name in ("report_count", "node_count", "sweeps", "block_release_count"))
        is_large = any(machine[name] > _MOST_KEPT_ROWS for name in ("tally_count", "witness_count"))
        if not needs_clearing and not is_large:
            _spare_tables.append(self._fixed)

    def _clear_cells(self, machine: Any) -> bool:
        """False if that would not pay."""
        start = self._arena.ctypes.data
        used = int(machine["arena"]) - start
        if used <= MIB:
            self._arena[:used] = 0
            return True
        slots = pd.unique(self._fixed["tallies"]["slot"][1 : machine["tally_count"] + 1])
        if used > _MOST_KEPT_CELL_BYTES or len(slots) > _MOST_BUFFERS_CLEARED or machine["status"]:
            return False
        for region in self._memory.regions[slots]:
            if region["launch"] != machine["launch"] or region["space"] != Space.GLOBAL:
                continue
            first = 8 * (max(region["lowest"], 0) >> region["granule"])
            stop = min(8 * ((region["highest"] + 31 >> region["granule"]) + 1), region["plane"])
            for plane, flag in enumerate(("has_writes", "has_witnesses", "has_second_witnesses")):
                if region[flag]:
                    origin = region["cells"] - start + plane * region["plane"]
                    self._arena[origin + first : origin + stop] = 0
        return True
