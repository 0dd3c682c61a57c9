"""Memory that both the program's host code and its kernels use, at one address."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kitlib.errors import NotCheckedError
from kitlib.running.abi.transport.channel import ChannelAction
from kitlib.running.cuda.memory.buffers import MAX_BUFFER_BYTES, Buffer, Kind, OutOfMemoryError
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
        self.registered: set[Buffer] = set()
        """Those that cudaHostRegister made of the program's own memory. They cannot be shared, so they are copies."""

    def allocate(self, size: int, kind: Kind) -> Buffer:
        offset = self._used_bytes + (_WIDE_GAP_BYTES if self._used_bytes < _ARENA_BYTES // 2 else _NARROW_GAP_BYTES)
        if size > MAX_BUFFER_BYTES or offset + size > _ARENA_BYTES:
            raise OutOfMemoryError(f"kitlib has no room for {format_bytes(size)} of pinned or managed memory")
        address = self._arena.address + offset
        self._process.protect(address, size, OPEN)
        self._used_bytes = round_up(offset + size, mmap.PAGESIZE)
        return self._process.context.map(np.frombuffer(self._arena.pages, np.uint8, size, offset), kind, address)

    def register(self, address: int, size: int) -> Buffer:
        buffer = self._process.context.map(np.zeros(size, np.uint8), Kind.PINNED, address)
        self.registered.add(buffer)
        return buffer

    def release(self, buffer: Buffer) -> None:
        """Of a buffer that the driver has freed."""
        self._process.guards.forget(buffer)
        if buffer in self.registered:
            self.registered.remove(buffer)
            return
        self._process.protect(buffer.address, buffer.size, CLOSED)
        self._arena.pages.madvise(mmap.MADV_REMOVE, buffer.address - self._arena.address, buffer.size)

    def unmap(self) -> None:
        """Once every buffer is freed. This process has the addresses for only some sixty arenas."""
        vars(self).pop("_arena", None)

    def is_in_arena(self, address: int) -> bool:
        return bool(self._used_bytes) and 0 <= address - self._arena.address < _ARENA_BYTES

    @contextmanager
    def mirrored(self, buffer: Buffer) -> Iterator[None]:
        """Around a launch, which may read or write any bytes of a registered buffer."""
        channel = self._process.channel
        data = buffer.data
        channel.read_into(buffer.address, buffer.view)
        before = data.copy()
        yield
        is_changed = data != before
        if is_changed.any():
            # Other threads may have written the bytes in between meanwhile.
            channel.read_into(buffer.address, before.data)
            first = int(is_changed.argmax())
            last = len(data) - int(is_changed[::-1].argmax())
            channel.write(buffer.address + first, np.where(is_changed, data, before)[first:last].data)

    @cached_property
    def _arena(self) -> _Arena:
        process = self._process
        address = process.order(ChannelAction.MAP, _ARENA_BYTES, process.scratch_address)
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
