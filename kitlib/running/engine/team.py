"""Runs the rest of a launch's blocks on several cores, on the guess that they are independent.

Each worker has its own state and shadow. If afterwards the shadows show that no byte was written by one worker and
touched by another, each block has done just what it would have done in order. If not, or if a block needs Python or
waits for another, the team's writes are undone, and the launch's first worker goes on alone.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from kitlib.running.cuda.regions import SHARED_SLOTS
from kitlib.running.engine.arena import Arena
from kitlib.running.engine.codegen.program import Program
from kitlib.running.engine.native.library import library
from kitlib.running.engine.page_store import PageStore
from kitlib.running.engine.shadow_memory import ShadowMemory
from kitlib.running.engine.state.sites import ATOMICS
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Stop
from kitlib.running.engine.stretches import Extent, Stretch
from kitlib.units import MIB

T = TypeVar("T")
R = TypeVar("R")

SECONDS_A_WORKER = 0.05
"""With less work than this, a worker costs nearly as much as it saves."""
_STEPS_A_PAUSE = 1 << 23
_SECONDS_A_LOOK = 0.05
_BYTES_A_COMPARISON = 4 * MIB
_SHORTEST_PART = 32  # of a worker's share, since each stretch may waste a huge page of each shadow
_SPARSEST = 8  # bytes spanned for each that is accessed
_MOST_SPANNED_BYTES = 512 * MIB


class _Overlap(NamedTuple):
    """A range of a buffer that lies in the extents of several workers."""

    start: int
    stop: int
    shadows: np.ndarray
    """The address of each one's."""


class Team:
    def __init__(self, program: Program, first: Arena, arenas: list[Arena], pages: PageStore) -> None:
        """`first` has run the launch's first blocks to their end."""
        self.pages = pages
        self.stretches = [Stretch.whole(first)]
        self.arenas = arenas
        self.finished_blocks = 0
        self.stands = False
        self._program = program
        self._first = first
        self._size = len(arenas)
        self._next_place = int(first.worker["admitted"])
        self._lock = threading.Lock()
        self._is_stopped = False
        self._has_failed = False

    @staticmethod
    def size_for(first: Arena, seconds: float, most_workers: int) -> int:
        """Judged by the time that the blocks so far have taken."""
        worker, launch = first.worker, first.worker["launch"]
        if worker["usable_blocks"] >= 2 * launch["cluster_size"]:  # they have waited for each other
            return 1
        blocks = int(launch["block_count"] - worker["admitted"])
        seconds_left = seconds * blocks / int(worker["admitted"])
        return min(most_workers, int(seconds_left / SECONDS_A_WORKER), blocks // int(launch["cluster_size"]))

    @staticmethod
    def is_dense(first: Arena, size: int) -> bool:
        """Whether huge pages suit the workers' shadows. If blocks stride through a buffer, each shadow spans it all."""
        stretch = Stretch.whole(first)
        accessed = int(stretch.tallies["bytes"][stretch.tallies["slot"] >= SHARED_SLOTS].sum())
        spanned = sum(extent.stop - extent.start for extent in stretch.extents)
        if spanned <= _SPARSEST * accessed:
            return True
        in_all = accessed * int(first.worker["launch"]["block_count"]) // int(first.worker["admitted"])
        return spanned <= _SPARSEST * in_all and size * spanned <= _MOST_SPANNED_BYTES

    def run(self, look: Callable[[], None]) -> None:
        """Calls `look` now and then. If that raises, or at Ctrl-C, the workers stop where they are."""
        with ThreadPoolExecutor(self._size, "kitlib worker") as pool:
            try:
                if self._program.has_ordered_atomics:
                    # Most such launches fail the first stretch, and are slow if many cores fight over a word till then.
                    _wait(self._started(pool, partial(self._take, places=self._claim()), self.arenas[:1]), look)
                _wait(self._started(pool, self._work, self.arenas), look)
            finally:
                self._is_stopped = True

    def settle(self) -> None:
        """Decides whether the team's work `stands`, and undoes it if not."""
        self.stretches.sort(key=lambda stretch: stretch.place)
        self.stands = not self._has_failed and self._are_independent()
        for arena in [] if self.stands else self.arenas:
            library("checks").function("undo_writes", 1)(arena.worker.ctypes.data)

    def give_back_shadows(self) -> None:
        """Once its work stands."""
        for arena in self.arenas:
            own = (stretch for stretch in self.stretches if stretch.arena is arena)
            arena.give_back_shadows([extent[:3] for stretch in own for extent in stretch.extents])

    def _are_independent(self) -> bool:
        overlaps = list(_overlaps(self.stretches))
        if sum(overlap.stop - overlap.start for overlap in overlaps) < _BYTES_A_COMPARISON:
            return not any(map(self._is_contested, overlaps))
        with ThreadPoolExecutor(self._size, "kitlib worker") as pool:
            comparisons = self._started(pool, self._is_contested, overlaps)
            return not self._has_failed and not any(each.result() for each in comparisons)

    def _started(self, pool: ThreadPoolExecutor, job: Callable[[T], R], items: Iterable[T]) -> list[Future[R]]:
        try:
            return [pool.submit(job, item) for item in items]
        except RuntimeError:  # no thread can be had, as after a script's main thread has ended
            self._has_failed = self._is_stopped = True
            return []

    def _work(self, arena: Arena) -> None:
        ShadowMemory.free_one_of_last_team()
        while places := self._claim():
            self._take(arena, places)

    def _take(self, arena: Arena, places: range) -> None:
        if self._depends_on_order(self._run_stretch(arena, places)):
            self._has_failed = self._is_stopped = True

    def _claim(self) -> range:
        """Stretches get shorter, so that the workers end together. The first is short too, for an early warning."""
        launch = self._first.worker["launch"]
        cluster, blocks = int(launch["cluster_size"]), int(launch["block_count"])
        with self._lock:
            start = self._next_place
            is_first = start == self._first.worker["admitted"]
            share = max((blocks - start) // 2, blocks // _SHORTEST_PART) // self._size
            length = max(min(share, start) if is_first else share, cluster) // cluster * cluster
            self._next_place = start if self._is_stopped else min(start + length, blocks)
            return range(start, self._next_place)

    def _run_stretch(self, arena: Arena, places: range) -> Stretch:
        worker = arena.worker
        tallies, detections = len(arena.tallies()), len(arena.detections())
        worker["admitted"], worker["last_place"] = places.start, places.stop
        done = places.start
        while arena.run(_STEPS_A_PAUSE) == Stop.PAUSED and not self._is_stopped:
            done = self._note_progress(arena, done)
        self._note_progress(arena, done)
        rows = slice(tallies, len(arena.tallies())), slice(detections, len(arena.detections()))
        self.stretches.append(stretch := Stretch(places.start, arena, *rows))
        return stretch

    def _note_progress(self, arena: Arena, done: int) -> int:
        with self._lock:
            self.finished_blocks += arena.finished_blocks - done
        return arena.finished_blocks

    def _depends_on_order(self, stretch: Stretch) -> bool:
        """As far as that can be told before the others have finished."""
        if stretch.arena.worker["status"] not in (Stop.FINISHED, Stop.PAUSED):
            return True
        found = stretch.arena.detections()[stretch.detection_rows]
        # Of the atomics on an unwritten word, only the first finds it so.
        unwritten = self._program.sites["kind"][found["site"][found["violation"] == Violation.UNWRITTEN]]
        if (ATOMICS >> unwritten & 1).any() or (found["violation"] == Violation.UNFORESEEN_WRITE).any():
            return True
        is_first = stretch.place == self._first.worker["admitted"]
        return is_first and any(map(self._is_contested, _overlaps([self.stretches[0], stretch])))

    def _is_contested(self, overlap: _Overlap) -> bool:
        start, stop, shadows = overlap
        any_contested = library("checks").function("any_contested", 5)
        return bool(any_contested(shadows.ctypes.data, len(shadows), start, stop, self._program.commuting_kinds))


def _wait(workers: list[Future[None]], look: Callable[[], None]) -> None:
    while wait(workers, _SECONDS_A_LOOK).not_done:
        look()
    for worker in workers:
        worker.result()


def _overlaps(stretches: list[Stretch]) -> Iterator[_Overlap]:
    """In buffers that the launch can write."""
    by_slot: dict[int, list[Extent]] = defaultdict(list)
    for stretch in stretches:
        for extent in stretch.extents:
            if not extent.is_input:
                by_slot[extent.slot].append(extent)
    for extents in by_slot.values():
        ends = sorted({end for extent in extents for end in (extent.start, extent.stop)})
        for start, stop in pairwise(ends):
            shadows = {extent.shadow for extent in extents if extent.start <= start and stop <= extent.stop}
            for first in range(start, stop if len(shadows) > 1 else start, _BYTES_A_COMPARISON):
                yield _Overlap(first, min(first + _BYTES_A_COMPARISON, stop), np.array([*shadows]))
