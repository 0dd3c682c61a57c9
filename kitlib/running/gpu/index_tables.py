"""The tables of indices.cu: set up in a worker before the launch, and read after it as findings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kitlib.running.cuda.launch import Launch, unravel
from kitlib.running.findings.facts import Access, Fact, InvalidAccess, NegativeIndex
from kitlib.running.gpu import transfer
from kitlib.running.gpu.build import Build
from kitlib.running.gpu.counting import Located
from kitlib.running.gpu.workers import Worker
from kitlib.running.ptx.accesses import memory_operands
from kitlib.units import MIB

_DETAILS = 4096
_SUBSCRIPT_BYTES = 128 * MIB
"""Past this, threads that are far apart in the grid share their room for subscripts."""
_FIELDS = ("occurrences", "instruction", "check", "thread", "region", "offset")


class IndexTables:
    def __init__(self, worker: Worker, build: Build, launch: Launch) -> None:
        self._worker = worker
        self._ptx = build.ptx
        self._launch = launch
        checks = build.counters.index_checks
        self._checks = checks
        self._event = np.dtype([*((name, "i8") for name in _FIELDS), ("words", "i8", checks.words)])
        instructions = len(build.ptx.instructions)
        self._size = (instructions + _DETAILS) * self._event.itemsize
        self._events = worker.call("allocate", self._size)
        worker.call("clear", self._events, self._size)
        row_bytes = 8 * checks.words * len(checks)
        rows = min(launch.block_count * launch.thread_count, _SUBSCRIPT_BYTES // row_bytes)
        subscripts = worker.call("allocate", rows * row_bytes)
        state = [subscripts, rows, len(checks), checks.words, self._events, instructions, _DETAILS, 0]
        transfer.write(worker, worker.call("variable", build.counted, "kitlib_indices"), np.array(state, "i8"))

    def read(self, extents: Sequence[Located]) -> list[Fact]:
        """A finding for each thread and instruction; then, where those ran out, one for the instruction."""
        events = transfer.read(self._worker, self._events, self._size).view(self._event)
        folded, single = np.split(events, [len(self._ptx.instructions)])
        by_thread: dict[tuple[int, int], Fact] = {}
        for event in single[single["occurrences"] > 0]:
            key = int(event["thread"]), int(event["instruction"])
            finding = self._finding(event, extents)
            by_thread[key] = by_thread[key].with_repeat(finding) if key in by_thread else finding
        findings = [by_thread[key] for key in sorted(by_thread)]
        return findings + [self._finding(event, extents) for event in folded[folded["occurrences"] > 0]]

    def _finding(self, event: Any, extents: Sequence[Located]) -> Fact:
        instruction = self._ptx.instructions[event["instruction"]]
        subscript = self._checks.subscript(int(event["check"]), event["words"].tolist())
        block, thread = divmod(int(event["thread"]), self._launch.thread_count)
        common: dict[str, Any] = {
            "thread": unravel(thread, self._launch.block),
            "block": unravel(block, self._launch.grid),
            "occurrences": int(event["occurrences"]),
            "trace": self._launch.trace([(self._ptx.function_of[instruction], instruction)]),
        }
        if not (operands := memory_operands(instruction)):
            return NegativeIndex(subscript=subscript, **common)
        _, _, kind, size = operands[0]
        target, space = extents[event["region"]][:2] if event["region"] >= 0 else (None, "generic")
        return InvalidAccess.through(
            subscript, access=Access(kind, size, space, target, int(event["offset"])), **common
        )
