"""The memory in which one worker keeps its tables for one launch.

What a launch may need little or much of is allocated as it goes: resident blocks here, and the rest by state/growth.py.
To touch a page for the first time costs more than a small launch does, so what can be cleared cheaply is kept for the
next launch.
"""

import ctypes
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from kitlib.running.cuda.memory.buffers import Buffer, Memory, reserve
from kitlib.running.cuda.regions import SHARED_SLOTS, SLOTS
from kitlib.running.engine.hopper.records import membership_words
from kitlib.running.engine.native.library import library
from kitlib.running.engine.shadow_memory import ShadowMemory
from kitlib.running.engine.state.shadow import (
    MAX_BLOCK_RELEASES,
    SHADOW_BYTES,
    SHARED_FOOTPRINT,
    SWEEP_ENTRIES,
    BlockRelease,
    Level,
    Node,
    Search,
    Shadow,
    SweepEntry,
)
from kitlib.running.engine.state.sites import ACCESS_SIZES, SiteCache
from kitlib.running.engine.state.tables import SPARE_BYTES
from kitlib.running.engine.state.threads import NAMED_BARRIERS, Block, NamedBarrier, Thread
from kitlib.running.engine.state.violations import MAX_DETECTIONS, Detection
from kitlib.running.engine.state.worker import Stop, Tally, Worker
from kitlib.running.ptx.syntax import round_up
from kitlib.running.records import Record
from kitlib.units import MIB

_WORD = np.dtype(np.int64)
_CACHE_LINE = 64
_FIRST_ROWS = 64
_MOST_BUFFERS_CLEARED = 64
_FIXED_SHAPES = {
    "shadows": (Shadow.dtype, SLOTS),
    "detections": (Detection.dtype, MAX_DETECTIONS),
    "detection_index": (_WORD, 2 * MAX_DETECTIONS),
    "sweep_entries": (SweepEntry.dtype, SWEEP_ENTRIES),
    "block_releases": (BlockRelease.dtype, MAX_BLOCK_RELEASES),
    "spare": (_WORD, SPARE_BYTES // 8),
}
_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_int64
_libc.free.argtypes = [ctypes.c_int64]


class _Arrays:
    """Zeroed arrays in one piece of memory, which share no cache line. A shape is a type and a count."""

    def __init__(self, shapes: dict[str, tuple[np.dtype, int]]) -> None:
        self._shapes = shapes
        sizes = (round_up(kind.itemsize * count, _CACHE_LINE) for kind, count in shapes.values())
        *offsets, size = itertools.accumulate(sizes, initial=0)
        self._offsets = dict(zip(shapes, offsets, strict=True))
        unaligned = reserve(size + _CACHE_LINE)
        self._bytes = unaligned[-unaligned.ctypes.data % _CACHE_LINE :]
        start = self._bytes.ctypes.data
        self.addresses = {name: start + offset for name, offset in self._offsets.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        kind, count = self._shapes[name]
        return np.ndarray(count, kind, self._bytes, self._offsets[name])


_kept_arrays: list[_Arrays] = []


def _fixed_arrays() -> _Arrays:
    """Launches on other devices may ask at the same moment."""
    try:
        return _kept_arrays.pop()
    except IndexError:
        return _Arrays(_FIXED_SHAPES)


def _new_table(row: type[Record]) -> dict[str, int]:
    return {"start": _libc.calloc(_FIRST_ROWS, row.dtype.itemsize), "capacity": _FIRST_ROWS}


class Arena:
    def __init__(
        self,
        constants: dict[str, int],
        sites: np.ndarray,
        memory: Memory,
        page_log: int,
        *,
        is_in_team: bool,
        is_dense: bool,
    ) -> None:
        """`is_dense` says that the worker is expected to use most of each huge page of its shadow."""
        self._constants = constants
        grid_size = constants["grid_x"] * constants["grid_y"] * constants["grid_z"]
        self._sized = _Arrays(
            {
                **dict.fromkeys(["staged", "sink", "scratch"], (_WORD, 32)),
                "worker": (Worker.dtype, 1),
                "site_caches": (SiteCache.dtype, len(sites)),
                "searches": (Search.dtype, len(Level)),
                "resident_order": (_WORD, constants["max_resident"]),
                "blocks": (Block.dtype, constants["max_resident"]),
                "last_releases": (_WORD, grid_size),
                "last_signals": (_WORD, grid_size),
                "last_completions": (_WORD, grid_size),
            }
        )
        caches = self._sized["site_caches"]
        caches["number"], caches["tag"], caches["check"] = sites["number"], sites["tag"], sites["first_check"]
        self._fixed = _fixed_arrays()
        self.shadows = self._fixed["shadows"]
        self._shadow_memory = ShadowMemory.take(SHADOW_BYTES * memory.live_bytes, is_dense, is_in_team)
        self._is_in_team = is_in_team
        self._heap_shadows: dict[int, np.ndarray] = {}
        self._block_memory: list[_Arrays] = []
        self.detected_subscripts = np.empty((MAX_DETECTIONS, 1 + constants["subscript_words"]), _WORD)

        addresses = self._sized.addresses | self._fixed.addresses
        detector = {"free_words": self._shadow_memory.address, "nodes": _new_table(Node), "pool": addresses}
        self.worker: Any = self._sized["worker"].reshape(())
        self._sized["worker"].view(_WORD)[:] = Worker.as_words(
            {
                **addresses,
                "detected_subscripts": self.detected_subscripts.ctypes.data,
                "grid_barrier": 1 << constants["time_shift"],
                "page_log": page_log,
                "is_in_team": is_in_team,
                "last_place": constants["block_count"],
                "tallies": _new_table(Tally),
                "detector": addresses | detector,
                "launch": constants,
            }
        )
        self._address = addresses["worker"]

    def run(self, steps: int) -> int:
        """Lets the worker go on for about so many steps. Gives a Stop."""
        schedule = library("checks").function("schedule", 1)
        self.worker["pause_at"] = self.worker["steps"] + steps
        while (status := schedule(self._address)) == Stop.NEEDS_BLOCKS:
            self._add_blocks()
        return status

    @property
    def finished_blocks(self) -> int:
        """In a team, those before the worker's stretch count too."""
        return int(self.worker["admitted"] - self.worker["resident"])

    def _add_blocks(self) -> None:
        """Doubles the number of blocks that can be resident."""
        constants = self._constants
        first = int(self.worker["usable_blocks"])
        stop = min(max(2 * first, 1), constants["max_resident"])
        threads = constants["thread_count"]
        shapes = {
            "threads": (Thread.dtype, threads),
            "stacks": (_WORD, threads * constants["stack_bytes"] // 8),
            "subscripts": (_WORD, threads * constants["check_count"] * constants["subscript_words"]),
            "shared": (_WORD, constants["shared_bytes"] * SHARED_FOOTPRINT // 8),
            "tallies": (_WORD, constants["site_count"]),
            "lanes": (_WORD, 32 * threads),
            "membership": (_WORD, membership_words(constants)),
            "named": (NamedBarrier.dtype, NAMED_BARRIERS),
        }
        for index in range(first, stop):
            self._block_memory.append(arrays := _Arrays(shapes))
            self._sized["blocks"][index : index + 1].view(_WORD)[:] = Block.as_words(
                arrays.addresses | {"resident_index": index}
            )
            self._sized["resident_order"][index] = index
        self.worker["usable_blocks"] = stop

    def add_heap_shadow(self, buffer: Buffer) -> None:
        """For what a kernel has allocated. Its slot may have been another buffer's earlier in the launch."""
        self._heap_shadows[buffer.slot] = words = reserve(SHADOW_BYTES * buffer.size)
        self.shadows[buffer.slot] = Shadow.filled({"own_words": words.ctypes.data})

    def threads(self) -> np.ndarray:
        """A copy of those of all resident blocks."""
        return np.concatenate([arrays["threads"] for arrays in self._block_memory], dtype=Thread.dtype)

    def detections(self) -> np.ndarray:
        return self._fixed["detections"][: self.worker["detection_count"]]

    def tallies(self) -> np.ndarray:
        """They last only as long as the arena is in use."""
        table = self.worker["tallies"]
        return Tally.array_at(table["start"], table["last"] + 1)[1:]

    @contextmanager
    def in_use(self) -> Iterator["Arena"]:
        """Afterwards, frees what native code has allocated."""
        try:
            self._add_blocks()
            yield self
            self._keep_for_next_launch()
        finally:
            detector = self.worker["detector"]
            _libc.free(int(self.worker["tallies"]["start"]))
            _libc.free(int(detector["nodes"]["start"]))
            chunk = int(detector["pool"]["newest_chunk"])
            while chunk:
                older = ctypes.c_int64.from_address(chunk).value
                _libc.free(chunk)
                chunk = older

    def _keep_for_next_launch(self) -> None:
        worker = self.worker
        if not self._is_in_team:
            self.give_back_shadows()
        detector = worker["detector"]
        if not (
            worker["detection_count"] or detector["sweeps"] or detector["block_release_count"] or self._heap_shadows
        ):
            _kept_arrays.append(self._fixed)

    def give_back_shadows(self, extents: list[tuple[int, int, int]] | None = None) -> None:
        """For a later launch, if that pays. An extent is the slot, start and end of a range that it has touched."""
        memory = self._shadow_memory
        lent = int(self.worker["detector"]["free_words"]) - memory.address
        if memory.is_dense and lent <= MIB:
            memory.give_back([(0, lent)])
        elif memory.is_dense and not self._heap_shadows and not self.worker["status"]:
            extents = self._extents() if extents is None else extents
            if len({slot for slot, *_ in extents}) <= _MOST_BUFFERS_CLEARED:
                memory.give_back([part for extent in extents for part in self._words_of(*extent)])

    def _words_of(self, slot: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Where in the shadows' memory those of an extent are, in each plane that is in use."""
        shadow = self.shadows[slot]
        granule, plane_bytes = int(shadow["granule"]), int(shadow["plane"])
        first, last = 8 * (start >> granule), min(8 * ((stop - 1 >> granule) + 1), plane_bytes)
        for plane, flag in enumerate(("has_writes", "has_priors", "has_second_priors")):
            if shadow[flag] and first < last:
                origin = int(shadow["words"]) - self._shadow_memory.address + plane * plane_bytes
                yield origin + first, origin + last

    def _extents(self) -> list[tuple[int, int, int]]:
        slots = pd.unique(self.tallies()["slot"])
        slots = slots[(slots >= SHARED_SLOTS) & (self.shadows["launch"][slots] == self._constants["number"])]
        ends = zip(slots.tolist(), self.shadows[["lowest", "highest"]][slots].tolist(), strict=True)
        return [(slot, max(lowest, 0), highest + max(ACCESS_SIZES)) for slot, (lowest, highest) in ends]
