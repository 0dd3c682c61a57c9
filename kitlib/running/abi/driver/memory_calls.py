"""Allocating, copying and setting memory, and asking about pointers."""

import struct
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver
from cuda.bindings.driver import CUmemorytype as MemoryType
from cuda.bindings.driver import CUpointer_attribute as PointerAttribute

from kitlib.running.abi.call_table import Needs, add_call, call, call_needing
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.runtime import allocation_calls
from kitlib.running.cuda.errors import CallError, Error, QuietCallError, invalid_value
from kitlib.running.cuda.memory import transfers
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.memory.cuda_arrays import End3D, Position, copy_3d
from kitlib.running.cuda.memory.pointers import live_buffer_at
from kitlib.running.cuda.memory.transfers import Direction, Extent, Pitched
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.work import Work


@call_needing(Needs.CONTEXT)
def cuMemAlloc(process: Process, result: Pointer, size: int) -> None:
    if not size:
        raise invalid_value("its size is 0")
    allocation_calls.cudaMalloc(process, result, size)


@call_needing(Needs.CONTEXT)
def cuMemAllocPitch(process: Process, result: Pointer, pitch: Pointer, width: int, height: int, element: int) -> None:
    if element not in (4, 8, 16):
        raise invalid_value(f"an element has 4, 8 or 16 bytes, not {element}")
    allocation_calls.cudaMallocPitch(process, result, pitch, width, height)


# Copies and memsets


def _add_both_forms(name: str, types: list[Any], make_work: Callable[..., Work]) -> None:
    """The one that waits, and the Async one, which takes a stream too."""

    def waiting(process: Process, *arguments: Any) -> None:
        process.submit(make_work(process, *arguments, waits=True))

    def in_stream(process: Process, *arguments: Any) -> None:
        process.context.submit(arguments[-1], make_work(process, *arguments[:-1], waits=False))

    add_call(name, waiting, types, Needs.CONTEXT)
    add_call(f"{name}Async", in_stream, [*types, Stream])


def _add_copy(name: str, direction: Direction) -> None:
    def work(process: Process, target: int, source: int, size: int, *, waits: bool) -> Work:
        return transfers.copy_bytes(process.context, target, source, size, direction, waits=waits)

    _add_both_forms(name, [int] * 3, work)


def _add_memsets(element_bytes: int) -> None:
    def rows(process: Process, address: int, pitch: int, value: int, width: int, height: int, *, waits: bool) -> Work:
        extent = Extent(width * element_bytes, height)
        pattern = value.to_bytes(element_bytes, "little")
        return transfers.fill(process.context, Pitched(address, pitch), extent, pattern, waits=waits)

    def run(process: Process, address: int, value: int, count: int, *, waits: bool) -> Work:
        return rows(process, address, 0, value, count, 1, waits=waits)

    _add_both_forms(f"cuMemsetD{8 * element_bytes}", [int] * 3, run)
    _add_both_forms(f"cuMemsetD2D{8 * element_bytes}", [int] * 5, rows)


def _copy_2d(process: Process, parameters: Pointer, *, waits: bool) -> Work:
    return _copy_described(process, parameters.struct(driver.CUDA_MEMCPY2D), waits)


def _copy_3d(process: Process, parameters: Pointer, *, waits: bool) -> Work:
    return _copy_described(process, parameters.struct(driver.CUDA_MEMCPY3D), waits)


def _copy_described(process: Process, copy: Any, waits: bool) -> Work:
    extent = Extent(copy.WidthInBytes, copy.Height, getattr(copy, "Depth", 1))
    ends = _end(process, copy, "dst"), _end(process, copy, "src")
    return copy_3d(process.context, *ends, extent, Direction.cudaMemcpyDefault, waits=waits)


def _end(process: Process, copy: Any, side: str) -> End3D:
    def member(name: str) -> int:
        try:
            return int(getattr(copy, side + name, 0))
        except ValueError:  # the binding raises for a number that is not in its enum
            raise invalid_value(f"its {side}{name} is none of CUDA's") from None

    if member("MemoryType") == MemoryType.CU_MEMORYTYPE_ARRAY:
        raise process.context.refuse_feature("a CUDA array")
    address = member("Host" if member("MemoryType") == MemoryType.CU_MEMORYTYPE_HOST else "Device")
    return End3D(None, address, member("Pitch"), member("Height"), Position(*map(member, ("XInBytes", "Y", "Z"))))


_add_copy("cuMemcpy", Direction.cudaMemcpyDefault)
_add_copy("cuMemcpyHtoD", Direction.cudaMemcpyHostToDevice)
_add_copy("cuMemcpyDtoH", Direction.cudaMemcpyDeviceToHost)
_add_copy("cuMemcpyDtoD", Direction.cudaMemcpyDeviceToDevice)
_add_both_forms("cuMemcpy2D", [Pointer], _copy_2d)
_add_both_forms("cuMemcpy3D", [Pointer], _copy_3d)
for _bytes in (1, 2, 4):
    _add_memsets(_bytes)


@call_needing(Needs.CONTEXT)
def cuMemcpy2DUnaligned(process: Process, parameters: Pointer) -> None:
    process.submit(_copy_2d(process, parameters, waits=True))


# Pointers


@call_needing(Needs.CONTEXT)
def cuMemGetAddressRange(process: Process, start: Pointer, size: Pointer, address: int) -> None:
    buffer = live_buffer_at(process.context, address)
    if buffer is None:
        raise CallError(Error.cudaErrorSymbolNotFound, f"{address:#x} is in no allocation")
    start.set_if_given(buffer.address)
    size.set_if_given(buffer.size)


@call
def cuPointerGetAttribute(process: Process, result: Pointer, attribute: int, address: int) -> None:
    """Programs tell the host's pointers from the device's by its failure, which is so no finding."""
    buffer = live_buffer_at(process.context, address)
    if buffer is None:
        raise QuietCallError(Error.cudaErrorInvalidValue)
    answers = _pointer_attributes(process, buffer, address)
    if attribute not in answers:
        raise process.context.refuse_feature(f"the attribute number {attribute}")
    if attribute == PointerAttribute.CU_POINTER_ATTRIBUTE_HOST_POINTER and not buffer.is_on_host:
        raise QuietCallError(Error.cudaErrorInvalidValue)
    result.set(struct.pack(*answers[attribute]))


def _pointer_attributes(process: Process, buffer: Buffer, address: int) -> dict[int, tuple[str, int]]:
    """Each with its type, as `struct` spells it."""
    is_pinned = buffer.kind is Kind.PINNED
    memory_type = MemoryType.CU_MEMORYTYPE_HOST if is_pinned else MemoryType.CU_MEMORYTYPE_DEVICE
    return {
        PointerAttribute.CU_POINTER_ATTRIBUTE_CONTEXT: ("Q", process.contexts.current(process.thread)),
        PointerAttribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE: ("I", memory_type),
        PointerAttribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER: ("Q", address),
        PointerAttribute.CU_POINTER_ATTRIBUTE_HOST_POINTER: ("Q", address),
        PointerAttribute.CU_POINTER_ATTRIBUTE_IS_MANAGED: ("I", buffer.kind is Kind.MANAGED),
        PointerAttribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: ("i", 0),
        PointerAttribute.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: ("Q", buffer.address),
        PointerAttribute.CU_POINTER_ATTRIBUTE_RANGE_SIZE: ("Q", buffer.size),
    }
