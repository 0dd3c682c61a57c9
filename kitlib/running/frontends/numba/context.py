"""The device and the context that numba-cuda sees."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet

import numpy as np
from numba.cuda.cudadrv import driver as numba_driver

from kitlib.running.compilers.flags import NEWEST_TARGET
from kitlib.running.cuda import limits, properties
from kitlib.running.cuda.current import current_context, find_context
from kitlib.running.cuda.host import host_bytes
from kitlib.running.cuda.memory import allocations
from kitlib.running.cuda.memory.buffers import Buffer, Kind, Memory, reserve
from kitlib.running.cuda.streams import synchronization
from kitlib.running.frontends.numba import calls, host_arrays


def nothing(*_: object) -> None:
    """For a call that has no effect here."""


def _map(host: np.ndarray, kind: Kind) -> Buffer:
    context = current_context()
    return context.admit(context.device.memory.map(host, kind))


class StandInDevice(numba_driver.Device):
    id = 0
    uuid = properties.UUID

    def __init__(self) -> None:
        """Numba's own would ask the driver."""

    def __getattr__(self, attribute: str) -> Any:
        context = find_context()
        gpu = context.gpu if context else None
        if attribute == "name":
            return limits.figures_of(gpu).name
        if attribute == "compute_capability":
            return properties.compute_capability(gpu)
        if number := getattr(numba_driver.binding.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{attribute}", None):
            return properties.attribute(gpu, number)
        raise AttributeError(f"A CUDA device has no attribute {attribute}")

    def reset(self) -> None:
        CONTEXT.reset()

    __enter__ = nothing
    __exit__ = nothing


class TargetDevice(StandInDevice):
    """The one that Numba types and lowers for, once. The PTX is then made for the GPU of each run."""

    compute_capability = divmod(NEWEST_TARGET, 10)


class StandInContext(numba_driver.Context):
    def __init__(self) -> None:
        self.device = StandInDevice()
        self.handle = 0
        self.deallocations = numba_driver._PendingDeallocs()
        self._garbage: list[tuple[Memory, Buffer]] = []
        self._allocated: WeakSet[Buffer] = WeakSet()
        self.memory_manager = SimpleNamespace(
            deallocations=self.deallocations,
            get_ipc_handle=partial(calls.refuse, "Sharing memory between processes"),
        )

    def memalloc(self, bytesize: int) -> Any:
        buffer = current_context().allocate(bytesize)
        self._allocated.add(buffer)
        pointer = numba_driver.binding.CUdeviceptr(buffer.address)
        return numba_driver.MemoryPointer(self, pointer, bytesize, finalizer=self._finalizer(buffer))

    def memallocmanaged(self, bytesize: int, attach_global: bool = True) -> Any:
        buffer = _map(reserve(bytesize), Kind.MANAGED)
        current_context().device.host_writes.watch(buffer)
        return self._mapped(buffer, None)

    def memhostalloc(self, bytesize: int, mapped: bool = False, portable: bool = False, wc: bool = False) -> Any:
        host = np.zeros(bytesize, np.uint8)
        buffer = _map(host, Kind.PINNED)
        current_context().device.host_writes.watch(buffer)
        return self._pinned(buffer, host, mapped)

    def mempin(self, owner: object, pointer: int, size: int, mapped: bool = False) -> Any:
        return self._pinned(_map(host_bytes(int(pointer), size), Kind.PINNED), owner, mapped)

    def _pinned(self, buffer: Buffer, owner: object, mapped: bool) -> Any:
        if mapped:
            return self._mapped(buffer, owner)
        host_arrays.UNMAPPED.add(buffer)
        # Its bytes go when their owner does, so this cannot be deferred.
        free = partial(current_context().device.memory.free, buffer)
        return numba_driver.PinnedMemory(self, buffer.data.ctypes.data, buffer.size, owner=owner, finalizer=free)

    def _mapped(self, buffer: Buffer, owner: object) -> Any:
        pointer = buffer.data.ctypes.data
        free = partial(current_context().device.memory.free, buffer)
        memory = numba_driver.MappedMemory(self, pointer, buffer.size, (owner, buffer.data), free)
        return numba_driver.MappedOwnedPointer(memory)

    def _finalizer(self, buffer: Buffer) -> Any:
        return partial(self._free, current_context().device.memory, buffer)

    def _free(self, memory: Memory, buffer: Buffer) -> None:
        """At once, unless `defer_cleanup` holds it back."""
        self._garbage.append((memory, buffer))
        self._clean_up()

    def _clean_up(self) -> None:
        # As Python exits it runs every finalizer, and an exit handler may still use the arrays.
        is_exiting = not threading.main_thread().is_alive()
        while self._garbage and not self.deallocations.is_disabled and not is_exiting:
            memory, buffer = self._garbage.pop()
            memory.free(buffer)

    @contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        try:
            with self.deallocations.disable():
                yield
        finally:
            self._clean_up()

    def get_memory_info(self) -> Any:
        return numba_driver.MemoryInfo(*current_context().memory_info())

    def create_stream(self) -> Any:
        with calls.calling("cuStreamCreate") as context:
            stream = synchronization.create_stream(context)
        destroy = partial(context.device.resources.destroy, stream)
        return numba_driver.Stream(numba_driver.binding.CUstream(stream.handle), finalizer=destroy)

    def create_event(self, timing: bool = True) -> Any:
        with calls.calling("cuEventCreate") as context:
            event = synchronization.create_event(context, 0 if timing else synchronization.DISABLE_TIMING)
        return numba_driver.Event(event.handle, partial(context.device.resources.destroy, event))

    def create_module_image(self, *_: object) -> None:
        calls.refuse("Loading machine code")

    def reset(self) -> None:
        """Frees Numba's device arrays. Those in the host's memory stay, since NumPy still points at their bytes."""
        context = current_context()
        for buffer in sorted(self._allocated, key=lambda buffer: buffer.slot):
            if not buffer.freed:
                allocations.wait_and_free(context, buffer)
        self._allocated.clear()

    push = nothing
    pop = nothing
    prepare_for_use = nothing


CONTEXT = StandInContext()


def get_context(number: int | None) -> StandInContext:
    """There is one GPU, and Numba's own list of them raises this for any other."""
    if number is not None and int(number) not in (0, -1):
        raise IndexError("list index out of range")
    return CONTEXT


def close() -> None:
    """`cuda.close`. In any other thread than the main one, Numba only leaves the context."""
    if threading.current_thread() is threading.main_thread():
        CONTEXT.reset()
