"""One build of a launch's kernel, which is run again whenever a log of it is wanted."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from kitlib.reference.gpus import WARP_SIZE
from kitlib.running.cuda.launch import Dimensions, dimensions
from kitlib.running.cuda.memory.buffers import reserve
from kitlib.running.debugger.arrays import Arrays
from kitlib.running.debugger.builds import Build
from kitlib.running.debugger.logs import Log, Thread
from kitlib.running.debugger.tracer import Entry, Filter, Tracer
from kitlib.running.engine.hopper.cluster_layout import clusters_of, split_remote
from kitlib.running.engine.launcher import Outcome
from kitlib.running.engine.state.violations import Violation
from kitlib.running.replay.recording import Recording
from kitlib.running.replay.sandbox import restored

MAX_LOG_ENTRIES = 1 << 22
_MOST_THREADS_A_LOG = 1 << 13
_FAULTS = (Violation.OUT_OF_BOUNDS, Violation.MISALIGNED, Violation.PAST_AXIS, Violation.ASSERTION, Violation.TRAP)


class _LogIsFullError(Exception):
    pass


class Execution:
    def __init__(
        self, recording: Recording, texts: Sequence[str] | None = None, patch: tuple[int, bytes] | None = None
    ) -> None:
        """`texts` are the PTX of a build with names; without them it is the launch's own. `patch` is an address in the
        inputs, and the bytes that are to be there instead."""
        self.recording = recording
        self.has_names = texts is not None
        self.thread_count = math.prod(recording.block)
        self._patch = patch
        self.unwritten_sites: set[int] = set()
        """Those that have read unwritten memory."""
        self.makes_up_values = False
        """Whether a read has faulted, or met unwritten memory."""
        self.received_unknowns: dict[int, Any] = {}
        """For unknowns.py, by block."""
        self._texts = texts
        with restored(recording, texts) as again:
            compiled = again.launch.kernel.compiled
            if Build not in compiled:
                program, tracer = again.program(Tracer)
                compiled[Build] = Build(program.symbols, tracer)
        self.build: Build = compiled[Build]
        self.symbols = self.build.symbols
        self.arrays = Arrays(recording, self.symbols)
        self.blocks_interact = recording.has_races or self.build.reads_other_blocks
        """Whether what a block does can depend on the others. If not, it is run alone."""
        self._logs: dict[tuple[int, int], Log] = {}
        """By block and warp."""
        self._threads: dict[int, Thread] = {}
        self._entries_a_thread = 0
        self.accesses = cache(self._log_accesses)
        self.writes_in_launch = cache(self._log_writes)

    def thread(self, number: int) -> Thread:
        """By its number in the whole grid."""
        if number not in self._threads:
            block, index = divmod(number, self.thread_count)
            if (block, index // WARP_SIZE) not in self._logs:
                self._log_around(block, index // WARP_SIZE)
            self._threads[number] = Thread(self._logs[block, index // WARP_SIZE], number)
        return self._threads[number]

    @cached_property
    def _cluster(self) -> Dimensions:
        required = self.build.symbols.entry.bounds.get("reqnctapercluster", 1)
        return self.recording.cluster or dimensions("cluster", required)

    def owner_of(self, address: Any, thread: Any) -> tuple[Any, Any]:
        """The block whose memory a thread's address lies in, if it is shared, and the address as that one has it."""
        block = thread // self.thread_count
        if self._cluster == (1, 1, 1):
            return block, address
        rank, local = split_remote(address)
        members = clusters_of(block, self.recording.grid, self._cluster)
        is_remote = (address < self.build.end_of_shared) & (rank >= 0) & (rank < members.shape[-1])
        owner = np.take_along_axis(members, np.asarray(rank * is_remote)[..., None], -1)[..., 0]
        return np.where(is_remote, owner, block), np.where(is_remote, local, address)

    def _log_around(self, block: int, warp: int) -> None:
        """First what one trace needs: a warp, or Triton's whole program. Then as many threads as are likely to fit."""
        count = self.thread_count
        if self._logs:
            fitting = min(MAX_LOG_ENTRIES // (2 * self._entries_a_thread), _MOST_THREADS_A_LOG)
        else:
            fitting = count if self.recording.code.language == "triton" else 0
        blocks = max(fitting // count, 1) if self.blocks_interact else 1
        first_block = block // blocks * blocks
        size = blocks * count
        log = self._log_threads(first_block * count, size) if fitting >= count else None
        if log and not log.is_full:
            covered = ((first_block + some, part) for some in range(blocks) for part in range(-(-count // WARP_SIZE)))
            self._logs = dict.fromkeys(covered, log) | self._logs
        else:
            size = min(WARP_SIZE, count - warp * WARP_SIZE)
            log = self._logs[block, warp] = self._log_threads(block * count + warp * WARP_SIZE, size)
        self._entries_a_thread = max(self._entries_a_thread, len(log.entries) // size, 1)

    def log_of_block(self, block: int) -> Log:
        return self._log_threads(block * self.thread_count, self.thread_count)

    def _log_threads(self, first: int, count: int) -> Log:
        """All that they do, and all the writes of their blocks' clusters."""
        block = first // self.thread_count
        low, high = block, (first + count - 1) // self.thread_count + 1
        if self._cluster != (1, 1, 1):
            blocks = clusters_of([low, high - 1], self.recording.grid, self._cluster)
            low, high = int(blocks.min()), int(blocks.max()) + 1
        watched = {"first_watched": low * self.thread_count, "watched_count": (high - low) * self.thread_count}
        wanted = {"first_thread": first, "thread_count": count, **watched, "span": -1}
        return self._run(wanted, None if self.blocks_interact else [block])[0]

    def _log_accesses(self, address: int, size: int, with_reads: bool) -> Log:
        """Those of all threads, to a range of global memory."""
        return self._run({"watched_count": -1, "low": address, "span": size, "with_reads": with_reads}, None)[0]

    def _log_writes(self, block: int) -> Log:
        """Of a block that is otherwise run alone, with those before it."""
        earlier = [each for each in self.recording.chosen_blocks or range(block + 1) if each <= block]
        watched = {"first_watched": block * self.thread_count, "watched_count": self.thread_count}
        return self._run(watched | {"low": self.build.end_of_shared, "span": -self.build.end_of_shared}, earlier)[0]

    @cached_property
    def first_faulting_thread(self) -> int | None:
        _, outcome = self._run({}, None)
        if outcome is None:
            return None
        epochs = outcome.detections["epoch"][np.isin(outcome.detections["violation"], _FAULTS)]
        if not (threads := [outcome.decode(epoch) for epoch in epochs.tolist()]):
            return None
        # Another warp than a core dump's may fault only because the launch had overwritten its input.
        warps = {(fault.block, fault.warp) for fault in self.recording.dump.faults} if self.recording.dump else set()
        blamed = (
            each for each in threads if (each.block, self.number_of((0, 0, 0), each.thread) // WARP_SIZE) in warps
        )
        who = next(blamed, threads[0])
        return self.number_of(who.block, who.thread)

    def number_of(self, block: Sequence[int], thread: Sequence[int]) -> int:
        recording = self.recording
        return int(np.ravel_multi_index((*thread, *block), (*recording.block, *recording.grid), order="F"))

    def contents(self, address: int, size: int, *, after: bool) -> tuple[np.ndarray, np.ndarray]:
        """Some bytes of a buffer before or after the launch, and a flag for each that is written."""
        with restored(self.recording, self._texts) as again:
            if after:
                program, tracer = again.program(Tracer)
                tracer.filter[...] = 0
                again.run(program)
            buffer, start = again.launch.kernel.module.device.memory.find(address, size)
            return buffer.data[start : start + size].copy(), buffer.written_flags(start, start + size).astype(bool)

    def _note_bad_reads(self, detections: np.ndarray) -> None:
        for site, violation in detections[["site", "violation"]].tolist():
            if violation == Violation.UNWRITTEN:
                self.unwritten_sites.add(site)
            is_bad = violation == Violation.UNWRITTEN or violation in _FAULTS
            self.makes_up_values |= is_bad and self.symbols.sites[site].access in ("read", "atomic")

    def _run(self, wanted: dict[str, int], blocks: list[int] | None) -> tuple[Log, Outcome | None]:
        entries = reserve((MAX_LOG_ENTRIES + 1) * Entry.dtype.itemsize).view(Entry.dtype)
        start, last = entries.ctypes.data, entries[-1:].ctypes.data
        outcome = None
        with restored(self.recording, self._texts) as again, again.patched(self._patch), suppress(_LogIsFullError):
            # The kernel may have been compiled anew meanwhile, to the same points.
            program, tracer = again.program(Tracer)
            tracer.filter[...] = Filter.filled(wanted | {"cursor": start, "last": last})

            def stop_if_full(_: int) -> None:
                if tracer.filter["cursor"] == last:
                    raise _LogIsFullError

            outcome = again.run(program, blocks, stop_if_full)
            self._note_bad_reads(outcome.detections)
        count = (int(tracer.filter["cursor"]) - start) // Entry.dtype.itemsize
        return Log(self, entries[:count], count == MAX_LOG_ENTRIES), outcome
