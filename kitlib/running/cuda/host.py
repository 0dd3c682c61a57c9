"""The program that calls CUDA, as the context needs to know it."""

import ctypes
import threading
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from kitlib.running.cuda.launch import HostRange, Launch, print_output
from kitlib.running.cuda.memory.buffers import Buffer, Kind, Memory, reserve
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.findings.facts import Fact
from kitlib.running.places import Stack, assigned_variable, python_stack


def host_bytes(address: int, size: int) -> np.ndarray:
    """A view of this process's own memory."""
    return np.asarray((ctypes.c_uint8 * size).from_address(address))


class Host:
    """This one is the Python process that kitlib runs in. A subclass in abi/ is a checked program's process."""

    cuda_version = 13_000
    has_sticky_errors = False
    """Whether a trap or a failed assertion fails every later call. A notebook could never recover from that."""
    may_add_streams = False
    """Whether it could come to make a non-blocking stream, which nothing orders after the default stream's work."""

    # The call at hand

    @property
    def thread(self) -> int:
        return threading.get_native_id()

    @property
    def has_per_thread_default(self) -> bool:
        """Whether it takes the null stream for its thread's own."""
        return False

    @property
    def memory_version(self) -> int | None:
        """While it stays the same, only kernels have written device memory. None where that cannot be known: in this
        process, NumPy and PyTorch have the very bytes."""
        return None

    def stack(self) -> Stack:
        return python_stack()

    def stream_variable(self) -> str | None:
        """Which gets the stream that is being made."""
        return assigned_variable()

    # Pageable memory

    def range_at(self, address: int) -> HostRange | None:
        """The pageable memory that holds this address, if it is known to."""
        return None

    def block_size(self, address: int) -> int:
        """Of the block of the heap that starts at this argument of the call; 0 if none is known to."""
        return 0

    def read_into(self, address: int, data: memoryview) -> int:
        """Gives how many bytes were there to read."""
        data[:] = host_bytes(address, len(data)).data
        return len(data)

    def write(self, address: int, data: memoryview | bytes) -> int:
        """Gives how many bytes there was room for."""
        host_bytes(address, len(data)).data[:] = data
        return len(data)

    # Pinned and managed memory

    def buffer_at(self, memory: Memory, address: int) -> Buffer | None:
        """The buffer, live or freed, that a pointer came from. None for pageable memory."""
        return memory.owner(address)

    def allocate(self, memory: Memory, size: int, kind: Kind) -> Buffer:
        return memory.map(reserve(size), kind)

    def slack_of(self, buffer: Buffer) -> np.ndarray | None:
        """The bytes after a buffer from `allocate` that host code could write with no fault."""
        return None

    def register(self, memory: Memory, address: int, size: int) -> Buffer:
        return memory.map(host_bytes(address, size), Kind.PINNED)

    def release(self, buffer: Buffer) -> None:
        """Of one of the two above, which has been freed."""

    def before_read(self, footprint: Footprint) -> None:
        """These three are for a host of whose registered memory a buffer holds only a copy."""

    def after_write(self, footprint: Footprint) -> None:
        pass

    def around_launch(self) -> AbstractContextManager[object]:
        return nullcontext()

    # Output

    def write_output(self, text: str) -> None:
        """What a kernel prints."""
        print_output(text)

    def print_assertion(self, failure: Fact, launch: Launch) -> None:
        """As a GPU does. Here the finding says it all."""

    def after_wait(self) -> None:
        """The host has waited for the device."""


def address_of(memory: Memory, pointer: int, size: int) -> int:
    """For a range of this process's memory. If it is pinned or managed, the device knows it by another address."""
    for buffer in sorted(memory.host_buffers, key=lambda buffer: -buffer.slot):
        offset = pointer - buffer.data.ctypes.data
        if 0 <= offset <= buffer.size - size and (offset < buffer.size or not offset):
            return buffer.address + offset
    return pointer
