"""The memory in which the scheduler and the checks keep their tables for one launch.

There is room for the most that a launch could need, and it pays only for the pages that it touches. To touch a page for
the first time costs more than a small launch does, so what can be cleared cheaply is handed on to the next launch.
"""

from typing import Any

import numpy as np
import pandas as pd

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Memory, reserve
from kitlib.running.cuda.regions import Space
from kitlib.running.engine.host_calls import HEAP_TURNOVER
from kitlib.running.engine.state.shadow import (
    MAX_BLOCK_RELEASES,
    MAX_HISTORIES,
    MAX_NODES,
    MAX_PRIORS,
    SHADOW_BYTES,
    SHARED_FOOTPRINT,
    SWEEP_ENTRIES,
    BlockRelease,
    History,
    Level,
    Node,
    PriorAccess,
    Search,
    SweepEntry,
)
from kitlib.running.engine.state.sites import KINDS
from kitlib.running.engine.state.tallies import MAX_TALLIES, Tally
from kitlib.running.engine.state.threads import NAMED_BARRIERS, Block, NamedBarrier, Thread
from kitlib.running.engine.state.violations import MAX_DETECTIONS, Detection
from kitlib.running.ptx.syntax import round_up
from kitlib.units import MIB

# As many as an H100 holds at once.
MAX_RESIDENT_BLOCKS = 132 * 32
MAX_RESIDENT_THREADS = 132 * 2048
_WORD = np.dtype(np.int64)
_SPARE = 2  # a thread that fills one of these tables goes on until it yields
_MOST_SUBSCRIPT_WORDS = 1 << 30
_MOST_KEPT_ROWS = 1 << 17
_MOST_KEPT_SHADOW_BYTES = 512 * MIB
_MOST_BUFFERS_CLEARED = 64
_FIXED_SHAPES = {
    "tallies": (Tally.dtype, MAX_TALLIES),
    "detections": (Detection.dtype, MAX_DETECTIONS),
    "detection_index": (_WORD, 2 * MAX_DETECTIONS),
    "lanes": (_WORD, 32 * MAX_RESIDENT_THREADS),
    "nodes": (Node.dtype, MAX_NODES),
    "histories": (_WORD, _SPARE * MAX_HISTORIES * (History.dtype.itemsize // 8 + KINDS)),
    "priors": (PriorAccess.dtype, _SPARE * MAX_PRIORS),
    "sweep_entries": (SweepEntry.dtype, SWEEP_ENTRIES),
    "block_releases": (BlockRelease.dtype, MAX_BLOCK_RELEASES),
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


class Arena:
    def __init__(self, worker: dict[str, int], launch: Launch, memory: Memory) -> None:
        """`worker` has the fields of the Worker that say how large the launch is."""
        self._memory = memory
        seats = worker["max_resident"]
        threads = seats * worker["thread_count"]
        seat_words = worker["check_count"] * worker["subscript_words"]
        subscript_seats = min(threads, _MOST_SUBSCRIPT_WORDS // max(seat_words, 1))
        contents: dict[str, Any] = {
            "resident_order": np.arange(seats),
            "chosen_blocks": launch.chosen_blocks or [],
            "host_slots": [buffer.slot for buffer in memory.at_host_addresses],
            "host_sizes": [buffer.size for buffer in memory.at_host_addresses],
        }
        self._sized = _Tables(
            {
                **dict.fromkeys(["staged", "sink", "scratch"], (_WORD, 32)),
                **{name: (_WORD, len(values)) for name, values in contents.items()},
                "searches": (Search.dtype, len(Level)),
                "blocks": (Block.dtype, seats),
                "tally_heads": (_WORD, seats * worker["site_count"]),
                "named": (NamedBarrier.dtype, seats * NAMED_BARRIERS),
                "threads": (Thread.dtype, threads),
                "stacks": (_WORD, threads * worker["stack_bytes"] // 8),
                "shared": (_WORD, seats * worker["shared_bytes"] * SHARED_FOOTPRINT // 8),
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
                "detected_subscripts": (_WORD, MAX_DETECTIONS * (1 + worker["subscript_words"])),
            }
        )
        self._fixed = _take(_spare_tables) or _Tables(_FIXED_SHAPES)
        self._fixed["tallies"]["slot"][0] = 2**62  # ends every list of tallies, and matches no buffer
        self._arena_is_kept = SHADOW_BYTES * memory.live_bytes <= _MOST_KEPT_SHADOW_BYTES
        self._arena = self._reserve_arena(worker["block_count"] * worker["thread_count"])

        self.fields = self._sized.addresses | self._subscripts.addresses | self._fixed.addresses
        """Those of the Worker that lead here."""
        self.fields["arena"] = self._arena.ctypes.data
        self.fields["host_slot_count"] = len(contents["host_slots"])
        self.fields["subscript_seats"] = subscript_seats
        if not launch.chosen_blocks:
            self.fields["chosen_blocks"] = 0

    def _reserve_arena(self, threads: int) -> np.ndarray:
        """For the race cells of global memory."""
        heap_bytes = SHADOW_BYTES * HEAP_TURNOVER
        if not self._arena_is_kept:
            live_bytes = self._memory.live_bytes
            return reserve(SHADOW_BYTES * live_bytes + heap_bytes, dense=live_bytes <= 64 * threads)
        spare = _take(_spare_arenas)
        return reserve(_MOST_KEPT_SHADOW_BYTES + heap_bytes, dense=True) if spare is None else spare

    def table(self, name: str) -> np.ndarray:
        return next(part for part in (self._sized, self._fixed, self._subscripts) if name in part.shapes)[name]

    def hand_on(self, worker: Any) -> None:
        """For when the launch has ended, and its tallies have been copied."""
        if self._arena_is_kept and self._clear_shadow(worker):
            _spare_arenas.append(self._arena)
        # The other tables are written before they are read.
        needs_clearing = any(
            worker[name] for name in ("detection_count", "node_count", "sweeps", "block_release_count")
        )
        is_large = any(worker[name] > _MOST_KEPT_ROWS for name in ("tally_count", "prior_count"))
        if not needs_clearing and not is_large:
            _spare_tables.append(self._fixed)

    def _clear_shadow(self, worker: Any) -> bool:
        """False if that would not pay."""
        start = self._arena.ctypes.data
        used = int(worker["arena"]) - start
        if used <= MIB:
            self._arena[:used] = 0
            return True
        slots = pd.unique(self._fixed["tallies"]["slot"][1 : worker["tally_count"] + 1])
        if used > _MOST_KEPT_SHADOW_BYTES or len(slots) > _MOST_BUFFERS_CLEARED or worker["status"]:
            return False
        for region in self._memory.regions[slots]:
            if region["launch"] != worker["launch"] or region["space"] != Space.GLOBAL:
                continue
            first = 8 * (max(region["lowest"], 0) >> region["granule"])
            stop = min(8 * ((region["highest"] + 31 >> region["granule"]) + 1), region["plane"])
            for plane, flag in enumerate(("has_writes", "has_priors", "has_second_priors")):
                if region[flag]:
                    origin = region["cells"] - start + plane * region["plane"]
                    self._arena[origin + first : origin + stop] = 0
        return True
