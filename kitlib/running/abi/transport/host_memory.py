"""Memory that both the program's host code and its kernels use, at one address."""

import mmap
import os
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kitlib.errors import NotCheckedError
from kitlib.running.abi.transport.channel import Directive
from kitlib.running.cuda.memory.buffers import MAX_BUFFER_BYTES, Buffer, Kind, Memory, OutOfMemoryError
from kitlib.running.cuda.regions import HOST_REACH
from kitlib.running.ptx.syntax import round_up
from kitlib.units import GIB, KIB, format_bytes

if TYPE_CHECKING:
    from kitlib.running.abi.process import Process

OPEN = mmap.PROT_READ | mmap.PROT_WRITE
CLOSED = 0
_ARENA_BYTES = 2048 * GIB
"""Of addresses only. None is used twice, so that a stale pointer is always caught."""
_WIDE_GAP_BYTES = 2 * HOST_REACH
_NARROW_GAP_BYTES = 64 * KIB
"""Between buffers, once a program has made so many that half of the addresses are gone."""


class _Arena(NamedTuple):
    """A sparse file that both processes have mapped."""

    address: int
    """In the program."""
    pages: mmap.mmap


class HostMemory:
    def __init__(self, process: "Process") -> None:
        self._process = process
        self._used_bytes = 0
        self.registered: dict[Buffer, bool] = {}
        """The program's own memory that it has pinned. That cannot be shared, so these are copies. With each,
        whether it starts a block of the heap."""
        self.pads_blocks = False
        """Whether the stand-in gives the heap's blocks pages of their own."""
        self._on_stacks: set[Buffer] = set()

    def allocate(self, memory: Memory, size: int, kind: Kind) -> Buffer:
        offset = self._used_bytes + (_WIDE_GAP_BYTES if self._used_bytes < _ARENA_BYTES // 2 else _NARROW_GAP_BYTES)
        if size > MAX_BUFFER_BYTES or offset + size > _ARENA_BYTES:
            raise OutOfMemoryError(f"kitlib has no room for {format_bytes(size)} of pinned or managed memory")
        address = self._arena.address + offset
        self._process.channel.protect(address, size, OPEN)
        self._used_bytes = round_up(offset + size, mmap.PAGESIZE)
        return memory.map(np.frombuffer(self._arena.pages, np.uint8, size, offset), kind, address)

    def slack_of(self, buffer: Buffer) -> np.ndarray:
        """The rest of its last page."""
        end = buffer.address + buffer.size - self._arena.address
        return np.frombuffer(self._arena.pages, np.uint8, -end % mmap.PAGESIZE, end)

    def register(self, memory: Memory, address: int, size: int) -> Buffer:
        buffer = memory.map(np.zeros(size, np.uint8), Kind.PINNED, address)
        self.registered[buffer] = bool(self._process.block_size(address))
        if not self.registered[buffer] and self._process.host_code.is_on_a_stack(address):
            self._on_stacks.add(buffer)
        return buffer

    def can_guard_ends(self, buffer: Buffer) -> bool:
        """The system fails a call that needs a protected page, where the program's own code would fault. So the
        partial pages of a registered range must hold no stack, no file's buffer and no lock that a thread waits on."""
        if buffer not in self.registered or not (buffer.address % mmap.PAGESIZE or buffer.size % mmap.PAGESIZE):
            return True
        if not self.pads_blocks or buffer in self._on_stacks:
            return False
        return self.registered[buffer] or self._process.host_code.thread_count() == 1

    def release(self, buffer: Buffer) -> None:
        """Of a buffer that has been freed."""
        if buffer in self.registered:
            del self.registered[buffer]
            return
        self._process.channel.protect(buffer.address, buffer.size, CLOSED)
        self._arena.pages.madvise(mmap.MADV_REMOVE, buffer.address - self._arena.address, buffer.size)

    def unmap(self) -> None:
        """Once every buffer is freed. This process has the addresses for only some sixty arenas."""
        vars(self).pop("_arena", None)

    def is_in_arena(self, address: int) -> bool:
        return bool(self._used_bytes) and 0 <= address - self._arena.address < _ARENA_BYTES

    def fetch(self, buffer: Buffer) -> np.ndarray:
        """Before a launch, which may read or write any bytes of a registered buffer. Gives a copy of them."""
        self._process.read_into(buffer.address, buffer.writable().data)
        return buffer.data.copy()

    def send_changes(self, buffer: Buffer, before: np.ndarray) -> None:
        data = buffer.data
        is_changed = data != before
        if is_changed.any():
            # Other threads may have written the bytes in between meanwhile.
            self._process.read_into(buffer.address, before.data)
            first = int(is_changed.argmax())
            last = len(data) - int(is_changed[::-1].argmax())
            self._process.write(buffer.address + first, np.where(is_changed, data, before)[first:last].data)

    @cached_property
    def _arena(self) -> _Arena:
        process = self._process
        address = process.direct(Directive.MAP, _ARENA_BYTES, process.scratch_address)
        if address == 2**64 - 1:
            raise OutOfMemoryError("The program's limits leave no address space for pinned or managed memory")
        number = int.from_bytes(process.channel.read(process.scratch_address, 4), "little")
        file = os.open(f"/proc/{process.channel.pid}/fd/{number}", os.O_RDWR)
        try:
            return _Arena(address, mmap.mmap(file, _ARENA_BYTES))
        except OSError as error:
            raise NotCheckedError(f"kitlib cannot map the program's pinned and managed memory: {error}") from error
        finally:
            os.close(file)
