"""Runs the faulting blocks on the dump itself, to learn which of its pages they touch.

The engine counts a lowest and a highest offset for each buffer. So it is given the memory in many parts, and then what
those counts cover in smaller ones.
"""

import bisect
import math
import mmap
from collections.abc import Iterator, Mapping

from kitlib.errors import NotCheckedError
from kitlib.readers.dumps.gpu_state import linear
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.device import Device
from kitlib.running.cuda.memory.buffers import Buffer, Kind, map_privately
from kitlib.running.cuda.results import Result
from kitlib.running.cuda.run_log import Log
from kitlib.running.cuda.streams.order import DEFAULT_STREAM
from kitlib.running.engine.cpu_backend import CpuBackend
from kitlib.running.findings import facts
from kitlib.running.ptx.syntax import round_up
from kitlib.running.replay.dumps.agreement import STOPS_A_GPU, AccessRange, address_of, ranges_of
from kitlib.running.replay.dumps.dumped_memory import DumpedMemory, Span, merged, words_of
from kitlib.running.replay.recording import MOST_DUMPED_BLOCKS, PAGE, AbsentArgument, Recording
from kitlib.running.replay.restoring import restore_kernel, restore_launch
from kitlib.units import MIB

_PART_COUNTS = (1 << 10, 1 << 14)
"""The engine slows down with the count, so the second is for when the first narrows nothing."""
_MOST_THREADS_SEARCHED = 1 << 26
_LEAST_POINTER = 4 * MIB
_GPU_PAGE = 2 * MIB


class Survey:
    """The kernel is compiled once, and each run starts from the dump's own bytes."""

    def __init__(self, recording: Recording, memory: DumpedMemory, variables: Mapping[str, Span]) -> None:
        """`recording` has no buffers yet, and its lines are those of the PTX."""
        self._recording = recording
        self._dumped = memory
        self._device = Device()
        self._pages, self._bytes = map_privately(memory.file.fileno())
        self._kernel = restore_kernel(self._device, recording.code, {})
        owned = set(variables.values())
        self._spans = [span for span in memory.spans(owned) if span not in owned]
        self._parts: list[Buffer] = []
        self._bad_addresses: set[int] = set()
        module = self._kernel.module
        for symbol, span in variables.items():
            module.variables.buffers[module.symbols[symbol]] = self._map(span)  # type: ignore[index]
        self.blocks = recording.chosen_blocks
        self.blocks = self.blocks or self._search_for_blocks()

    def touched(self) -> list[Span]:
        wanted = self._spans
        for count in _PART_COUNTS:
            is_narrowing = True
            while is_narrowing:
                size = _size(wanted)
                step = max(PAGE, 1 << (size // count).bit_length())
                touched = merged(_inside(ranges_of(self._run(wanted, step))))
                if step == PAGE:
                    return touched
                wanted = merged(filter(None, map(self._pages_round, touched)))
                is_narrowing = 2 * _size(wanted) <= size
        return touched

    def absent_arguments(self, ptx_lines: set[int], has_first_block_left: bool) -> Iterator[AbsentArgument]:
        """The GPU faulted on `ptx_lines`. A word that lies just below a bad address may be no pointer, or not the one
        that was used. Given a buffer of its own, it shows which accesses follow it there."""
        parameters = bytearray(self._recording.parameters)
        words = words_of(self._recording.parameters)
        moved = {self._device.memory.allocate(0): word for word in set(filter(self._is_suspect, words.values()))}
        for own, word in moved.items():
            for position in (position for position in words if words[position] == word):
                parameters[position : position + 8] = own.address.to_bytes(8, "little")

        def followed(blocks: list[int] | None) -> list[AccessRange]:
            ranges = ranges_of(self._launch(bytes(parameters), blocks)) if moved else ()
            return [each for each in ranges if each.buffer in moved]

        ranges = followed(self.blocks)
        at_fault = [each for each in ranges if each.line in ptx_lines]
        # What an earlier load gave on the GPU is not known, and the faulting address may rest on it.
        if any(each.access != "write" and each.line < min(ptx_lines, default=0) for each in ranges):
            at_fault = []
        # Memory that the driver leaves out has at least the page that its pointer is in.
        is_dangling = any(_is_in_its_page(moved[each.buffer], each) for each in at_fault)
        if at_fault and not is_dangling and any(map(self._dumped.piece_at, words.values())):
            # So the job does use memory that a dump holds. But no block could end after a load from freed memory.
            is_dangling = not (has_first_block_left and any(each.access != "write" for each in followed([0])))
        for own, word in moved.items():
            if used := [each for each in ranges if each.buffer is own]:
                offsets = min(each.start for each in used), max(each.stop for each in used)
                yield AbsentArgument(word, *offsets, is_left_out=self._dumped.may_lack(word) or not is_dangling)
        if not any(map(self._dumped.may_lack, moved.values())) and (
            lacked := set(filter(self._dumped.may_lack, self._bad_addresses))
        ):
            yield AbsentArgument(min(lacked), 0, 1, is_left_out=True)

    def _is_suspect(self, word: int) -> bool:
        if word < _LEAST_POINTER or self._dumped.piece_at(word):
            return False
        return any(word <= bad and not self._dumped.has_any_between(word, bad) for bad in self._bad_addresses)

    def _search_for_blocks(self) -> list[int]:
        """For a dump whose faulting warps had left. If none faults here, any block will show that."""
        if math.prod(self._recording.grid + self._recording.block) > _MOST_THREADS_SEARCHED:
            raise NotCheckedError("the grid is too large to search for the block that faulted")
        found = self._run(self._spans, self._dumped.pieces[-1].stop).findings
        blocks = {linear(fact.block, self._recording.grid) for fact in found if fact.kind in STOPS_A_GPU and fact.block}
        return sorted(blocks)[:MOST_DUMPED_BLOCKS] or [0]

    def _pages_round(self, span: Span) -> Span | None:
        """None for a part of a variable, which has a buffer of its own."""
        holder = self._spans[bisect.bisect(self._spans, span.start, key=lambda each: each.start) - 1]
        if not holder.start <= span.start < holder.stop:
            return None
        return Span(max(span.start // PAGE * PAGE, holder.start), min(round_up(span.stop, PAGE), holder.stop))

    def _run(self, spans: list[Span], step: int) -> Result:
        self._device.memory.free_all(self._parts)
        parts = (Span(start, min(start + step, span.stop)) for span in spans for start in range(*span, step))
        self._parts = list(map(self._map, parts))
        result = self._launch(self._recording.parameters, self.blocks)
        is_stopped = any(isinstance(fact, facts.StepLimit | facts.EngineLimit) for fact in result.findings)
        if is_stopped and not any(fact.kind in STOPS_A_GPU for fact in result.findings):
            raise NotCheckedError("the run was stopped before any fault")
        self._bad_addresses = {address_of(fact) for fact in result.findings if fact.kind == "invalid_access"}
        return result

    def _map(self, span: Span) -> Buffer:
        offset = self._dumped.offset_of(span.start)
        return self._device.memory.map(self._bytes[offset : offset + span.size], Kind.DUMPED, span.start)

    def _launch(self, parameters: bytes, blocks: list[int] | None) -> Result:
        self._pages.madvise(mmap.MADV_DONTNEED)  # which undoes the last run's writes
        changes = {"parameters": parameters, "chosen_blocks": blocks, "write_output": lambda text: None}
        launch = restore_launch(self._recording, self._kernel, [], **changes)
        return Context(self._device, CpuBackend(None), Log("cpu")).start(launch, DEFAULT_STREAM).result


def _is_in_its_page(pointer: int, accesses: AccessRange) -> bool:
    return (pointer + accesses.start) // _GPU_PAGE == pointer // _GPU_PAGE == (pointer + accesses.stop - 1) // _GPU_PAGE


def _inside(ranges: Iterator[AccessRange]) -> Iterator[Span]:
    for buffer, _, _, start, stop in ranges:
        if buffer.kind is Kind.DUMPED and not buffer.freed and start < buffer.size and stop > 0:
            yield Span(buffer.address + max(start, 0), buffer.address + min(stop, buffer.size))


def _size(spans: list[Span]) -> int:
    return sum(span.size for span in spans)
