"""What a kernel asks of Python: `printf`, `malloc`, `free` and `alloca`."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from kitlib.errors import NotCheckedError
from kitlib.running.cuda.memory.buffers import Buffer, Kind, Memory
from kitlib.running.cuda.regions import FRAME_SHIFT, HALF_SLOT, SLOT_SHIFT, Space
from kitlib.running.engine.arena import Arena
from kitlib.running.engine.codegen.control_instructions import ON_STACK
from kitlib.running.engine.native.library import library
from kitlib.running.engine.printf import c_string, format_c
from kitlib.running.engine.state.threads import State, Wait
from kitlib.running.engine.state.violations import Violation
from kitlib.units import GIB, KIB

_HEAP_TURNOVER = GIB  # what one launch may allocate in all, since each buffer takes a shadow
_MOST_ALLOCAS = 1 << 17
_STEPS_A_CALL = 10_000


class Host:
    def __init__(self, arena: Arena, memory: Memory, write_output: Callable[[str], object]) -> None:
        self.arena = arena
        self.worker = arena.worker
        self.memory = memory
        self.write_output = write_output
        self.turnover = 0
        self.stack_buffers: list[Buffer] = []
        """For the caller to free."""

    def serve(self, thread: Any, operation: int) -> None:
        first = int(thread["value"])
        second = int(thread["argument"])
        if operation == Wait.PRINTF:
            read = partial(self._read, thread)
            text, thread["result"] = format_c(read(first), read(second), read)
            self.write_output(text)
        elif operation == Wait.MALLOC and second == ON_STACK:
            thread["result"] = self._allocate_on_stack(first)
        elif operation == Wait.MALLOC:
            thread["result"] = self._allocate(first)
        elif first:
            self._free(thread, first)
        thread["state"] = State.READY
        self.worker["steps"] += _STEPS_A_CALL

    def _read(self, thread: Any, address: int) -> bytes:
        """From the address to the end of its buffer, in any space; nothing for a bad one."""
        buffer = self.memory.owner(address)
        slot = buffer.slot if buffer else (address + HALF_SLOT) >> SLOT_SHIFT
        if not buffer and not 0 < slot <= self.worker["launch"]["shared_slots"]:
            return b""
        region = self.memory.regions[slot]
        offset = address - int(region["base"])
        start = int(region["data"])
        size = int(region["size"])
        if region["space"] == Space.SHARED:
            start = int(self.arena.shadows["data"][slot])
        elif region["space"] == Space.LOCAL:
            frame, offset = divmod(offset, 1 << FRAME_SHIFT) if region["in_frame"] else (0, offset)
            position = 16 * frame + int(region["position"])
            if not 0 <= position <= int(self.worker["launch"]["stack_bytes"]) - size:
                return b""
            start = int(thread["stack"]) + position
        return ctypes.string_at(start + offset, min(size - offset, 64 * KIB)) if 0 <= offset < size else b""

    def _allocate(self, size: int) -> int:
        if not 0 < size <= min(self.memory.heap_limit - self.memory.heap_bytes, _HEAP_TURNOVER - self.turnover):
            return 0
        self.turnover += size
        buffer = self.memory.allocate(size, Kind.HEAP, name="the device heap")
        self.arena.add_heap_shadow(buffer)
        return buffer.address

    def _allocate_on_stack(self, size: int) -> int:
        self.turnover += size
        if size < 0 or self.turnover > _HEAP_TURNOVER or len(self.stack_buffers) == _MOST_ALLOCAS:
            self.memory.free_all(self.stack_buffers)
            raise NotCheckedError("The launch's calls of alloca are too many or too large for the CPU engine.")
        self.stack_buffers.append(buffer := self.memory.allocate(size, Kind.INTERNAL, name="the memory from alloca"))
        self.arena.add_heap_shadow(buffer)
        return buffer.address

    def _free(self, thread: Any, address: int) -> None:
        buffer = self.memory.owner(address)
        if buffer and buffer.kind is Kind.HEAP and buffer.address == address and not buffer.freed:
            self.memory.free(buffer)
        else:
            here = self.worker.ctypes.data, int(self.worker["thread"])
            library("checks").function("report", 6)(
                *here, Violation.BAD_FREE, thread["site"], buffer.slot if buffer else 0, address
            )


def string_in(buffer: Buffer | None, address: int) -> str:
    return c_string(buffer.data[max(address - buffer.address, 0) :][: 4 * KIB].tobytes()) if buffer else ""
