"""Copies, memsets and symbols."""

import struct

from cuda.bindings import runtime

from kitlib.case.reasons import Reason
from kitlib.running.abi.call_table import runtime_call
from kitlib.running.abi.cuda_arrays import copying_3d_with_array
from kitlib.running.abi.parameters import Extent, Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.queues import Queue, Work
from kitlib.running.abi.runtime.device_calls import check_device
from kitlib.running.abi.transfers import Direction, Pitched, copying, copying_bytes, filling, filling_bytes
from kitlib.running.cuda.errors import CallError, Error

# Copies


@runtime_call
def cudaMemcpy(process: Process, target: int, source: int, size: int, kind: int) -> None:
    Queue.default(process).put(process, copying_bytes(process, target, source, size, kind, waits=True))


@runtime_call
def cudaMemcpyAsync(process: Process, target: int, source: int, size: int, kind: int, queue: Queue) -> None:
    queue.put(process, copying_bytes(process, target, source, size, kind, waits=False))


@runtime_call
def cudaMemcpyPeer(process: Process, target: int, to_device: int, source: int, from_device: int, size: int) -> None:
    check_device(to_device or from_device)
    cudaMemcpy(process, target, source, size, Direction.cudaMemcpyDeviceToDevice)


@runtime_call
def cudaMemcpyPeerAsync(
    process: Process, target: int, to_device: int, source: int, from_device: int, size: int, queue: Queue
) -> None:
    check_device(to_device or from_device)
    cudaMemcpyAsync(process, target, source, size, Direction.cudaMemcpyDeviceToDevice, queue)


@runtime_call
def cudaMemcpyBatchAsync(
    process: Process,
    targets: Pointer,
    sources: Pointer,
    sizes: Pointer,
    count: int,
    hints: int,
    hint_indices: int,
    hint_count: int,
    queue: Queue,
) -> None:
    for target, source, size in zip(targets.numbers(count), sources.numbers(count), sizes.numbers(count), strict=True):
        cudaMemcpyAsync(process, target, source, size, Direction.cudaMemcpyDefault, queue)


@runtime_call
def cudaMemcpy2D(
    process: Process, target: int, target_pitch: int, source: int, source_pitch: int, width: int, height: int, kind: int
) -> None:
    ends = Pitched(target, target_pitch), Pitched(source, source_pitch)
    Queue.default(process).put(process, copying(process, *ends, Extent(width, height), kind, waits=True))


@runtime_call
def cudaMemcpy2DAsync(
    process: Process,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    kind: int,
    queue: Queue,
) -> None:
    ends = Pitched(target, target_pitch), Pitched(source, source_pitch)
    queue.put(process, copying(process, *ends, Extent(width, height), kind, waits=False))


@runtime_call
def cudaMemcpy3D(process: Process, parameters: Pointer) -> None:
    Queue.default(process).put(process, copying_3d(process, parameters, waits=True))


@runtime_call
def cudaMemcpy3DAsync(process: Process, parameters: Pointer, queue: Queue) -> None:
    queue.put(process, copying_3d(process, parameters, waits=False))


def copying_3d(process: Process, parameters: Pointer, *, waits: bool) -> Work:
    copy = parameters.struct(runtime.cudaMemcpy3DParms)
    if int(copy.srcArray) or int(copy.dstArray):
        return copying_3d_with_array(process, copy, waits=waits)
    extent = Extent(copy.extent.width, copy.extent.height, copy.extent.depth)
    ends = Pitched.at(copy.dstPtr, copy.dstPos), Pitched.at(copy.srcPtr, copy.srcPos)
    return copying(process, *ends, extent, copy.kind, waits=waits)


# Memsets


@runtime_call
def cudaMemset(process: Process, address: int, value: int, size: int) -> None:
    Queue.default(process).put(process, filling_bytes(process, address, size, _low_byte(value), waits=True))


@runtime_call
def cudaMemsetAsync(process: Process, address: int, value: int, size: int, queue: Queue) -> None:
    queue.put(process, filling_bytes(process, address, size, _low_byte(value), waits=False))


@runtime_call
def cudaMemset2D(process: Process, address: int, pitch: int, value: int, width: int, height: int) -> None:
    work = filling(process, Pitched(address, pitch), Extent(width, height), _low_byte(value), waits=True)
    Queue.default(process).put(process, work)


@runtime_call
def cudaMemset2DAsync(
    process: Process, address: int, pitch: int, value: int, width: int, height: int, queue: Queue
) -> None:
    queue.put(process, filling(process, Pitched(address, pitch), Extent(width, height), _low_byte(value), waits=False))


@runtime_call
def cudaMemset3D(process: Process, pitched: bytes, value: int, extent: Extent) -> None:
    Queue.default(process).put(process, filling(process, _rows_of(pitched), extent, _low_byte(value), waits=True))


@runtime_call
def cudaMemset3DAsync(process: Process, pitched: bytes, value: int, extent: Extent, queue: Queue) -> None:
    queue.put(process, filling(process, _rows_of(pitched), extent, _low_byte(value), waits=False))


def _rows_of(pitched: bytes) -> Pitched:
    address, pitch, _, height = struct.unpack("4Q", pitched)
    return Pitched(address, pitch, pitch * height)


def _low_byte(value: int) -> bytes:
    return bytes([value & 0xFF])


# Symbols


@runtime_call
def cudaGetSymbolAddress(process: Process, result: Pointer, symbol: int) -> None:
    result.set(process.device_code.variable(symbol).address)


@runtime_call
def cudaGetSymbolSize(process: Process, result: Pointer, symbol: int) -> None:
    result.set(process.device_code.variable(symbol).size)


@runtime_call
def cudaMemcpyToSymbol(process: Process, symbol: int, source: int, size: int, offset: int, kind: int) -> None:
    cudaMemcpy(process, _in_symbol(process, symbol, offset, kind, Direction.cudaMemcpyHostToDevice), source, size, kind)


@runtime_call
def cudaMemcpyToSymbolAsync(
    process: Process, symbol: int, source: int, size: int, offset: int, kind: int, queue: Queue
) -> None:
    target = _in_symbol(process, symbol, offset, kind, Direction.cudaMemcpyHostToDevice)
    cudaMemcpyAsync(process, target, source, size, kind, queue)


@runtime_call
def cudaMemcpyFromSymbol(process: Process, target: int, symbol: int, size: int, offset: int, kind: int) -> None:
    cudaMemcpy(process, target, _in_symbol(process, symbol, offset, kind, Direction.cudaMemcpyDeviceToHost), size, kind)


@runtime_call
def cudaMemcpyFromSymbolAsync(
    process: Process, target: int, symbol: int, size: int, offset: int, kind: int, queue: Queue
) -> None:
    source = _in_symbol(process, symbol, offset, kind, Direction.cudaMemcpyDeviceToHost)
    cudaMemcpyAsync(process, target, source, size, kind, queue)


def _in_symbol(process: Process, symbol: int, offset: int, kind: int, usual: Direction) -> int:
    buffer = process.device_code.variable(symbol)
    if kind not in (usual, Direction.cudaMemcpyDeviceToDevice, Direction.cudaMemcpyDefault):
        why = f"its kind must be {usual.name}, or one that lets both ends be on the device"
        raise CallError(Error.cudaErrorInvalidMemcpyDirection, why, reason=Reason.WRONG_DIRECTION)
    return buffer.address + offset
