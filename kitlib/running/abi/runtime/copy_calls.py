"""Copies, memsets and symbols."""

import struct

from cuda.bindings import runtime

from kitlib.case.reasons import Reason
from kitlib.running.abi.call_table import call
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.cuda.device import check_device
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.memory.cuda_arrays import CudaArray, End3D, Position, copy_3d
from kitlib.running.cuda.memory.transfers import Direction, Extent, Pitched, copy_batch, copy_bytes, copy_rows, fill
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.work import Work

# Copies


@call
def cudaMemcpy(process: Process, target: int, source: int, size: int, kind: int) -> None:
    process.submit(copy_bytes(process.context, target, source, size, kind, waits=True))


@call
def cudaMemcpyAsync(process: Process, target: int, source: int, size: int, kind: int, stream: Stream) -> None:
    process.context.submit(stream, copy_bytes(process.context, target, source, size, kind, waits=False))


@call
def cudaMemcpyPeer(process: Process, target: int, to_device: int, source: int, from_device: int, size: int) -> None:
    check_device(to_device or from_device)
    cudaMemcpy(process, target, source, size, Direction.cudaMemcpyDeviceToDevice)


@call
def cudaMemcpyPeerAsync(
    process: Process, target: int, to_device: int, source: int, from_device: int, size: int, stream: Stream
) -> None:
    check_device(to_device or from_device)
    cudaMemcpyAsync(process, target, source, size, Direction.cudaMemcpyDeviceToDevice, stream)


@call
def cudaMemcpyBatchAsync(
    process: Process,
    targets: Pointer,
    sources: Pointer,
    sizes: Pointer,
    count: int,
    hints: Pointer,
    hint_indices: int,
    hint_count: int,
    stream: Stream,
) -> None:
    orders = [hints.at(number * hints.size, 4).number() for number in range(hint_count)]
    copies = list(zip(targets.numbers(count), sources.numbers(count), sizes.numbers(count), strict=True))
    copy_batch(process.context, copies, orders, stream)


@call
def cudaMemcpy2D(
    process: Process, target: int, target_pitch: int, source: int, source_pitch: int, width: int, height: int, kind: int
) -> None:
    ends = Pitched(target, target_pitch), Pitched(source, source_pitch)
    process.submit(copy_rows(process.context, *ends, Extent(width, height), kind, waits=True))


@call
def cudaMemcpy2DAsync(
    process: Process,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
) -> None:
    ends = Pitched(target, target_pitch), Pitched(source, source_pitch)
    process.context.submit(stream, copy_rows(process.context, *ends, Extent(width, height), kind, waits=False))


@call
def cudaMemcpy3D(process: Process, parameters: Pointer) -> None:
    process.submit(copy_3d_work(process, parameters, waits=True))


@call
def cudaMemcpy3DAsync(process: Process, parameters: Pointer, stream: Stream) -> None:
    process.context.submit(stream, copy_3d_work(process, parameters, waits=False))


def copy_3d_work(process: Process, parameters: Pointer, *, waits: bool) -> Work:
    copy = parameters.struct(runtime.cudaMemcpy3DParms)
    target = _end(process, int(copy.dstArray), copy.dstPtr, copy.dstPos)
    source = _end(process, int(copy.srcArray), copy.srcPtr, copy.srcPos)
    extent = Extent(copy.extent.width, copy.extent.height, copy.extent.depth)
    return copy_3d(process.context, target, source, extent, copy.kind, waits=waits)


def _end(process: Process, handle: int, pitched: runtime.cudaPitchedPtr, at: runtime.cudaPos) -> End3D:
    array = CudaArray.find(process.context, handle) if handle else None
    return End3D(array, pitched.ptr, pitched.pitch, pitched.ysize, Position(at.x, at.y, at.z))


# Memsets


@call
def cudaMemset(process: Process, address: int, value: int, size: int) -> None:
    process.submit(fill(process.context, Pitched(address), Extent(size), _low_byte(value), waits=True))


@call
def cudaMemsetAsync(process: Process, address: int, value: int, size: int, stream: Stream) -> None:
    process.context.submit(stream, fill(process.context, Pitched(address), Extent(size), _low_byte(value), waits=False))


@call
def cudaMemset2D(process: Process, address: int, pitch: int, value: int, width: int, height: int) -> None:
    work = fill(process.context, Pitched(address, pitch), Extent(width, height), _low_byte(value), waits=True)
    process.submit(work)


@call
def cudaMemset2DAsync(
    process: Process, address: int, pitch: int, value: int, width: int, height: int, stream: Stream
) -> None:
    process.context.submit(
        stream, fill(process.context, Pitched(address, pitch), Extent(width, height), _low_byte(value), waits=False)
    )


@call
def cudaMemset3D(process: Process, pitched: bytes, value: int, extent: Extent) -> None:
    process.submit(fill(process.context, _rows_of(pitched), extent, _low_byte(value), waits=True))


@call
def cudaMemset3DAsync(process: Process, pitched: bytes, value: int, extent: Extent, stream: Stream) -> None:
    process.context.submit(stream, fill(process.context, _rows_of(pitched), extent, _low_byte(value), waits=False))


def _rows_of(pitched: bytes) -> Pitched:
    address, pitch, _, height = struct.unpack("4Q", pitched)
    return Pitched(address, pitch, pitch * height)


def _low_byte(value: int) -> bytes:
    return bytes([value & 0xFF])


# Symbols


@call
def cudaGetSymbolAddress(process: Process, result: Pointer, symbol: int) -> None:
    result.set(process.device_code.variable(symbol).address)


@call
def cudaGetSymbolSize(process: Process, result: Pointer, symbol: int) -> None:
    result.set(process.device_code.variable(symbol).size)


@call
def cudaMemcpyToSymbol(process: Process, symbol: int, source: int, size: int, offset: int, kind: int) -> None:
    cudaMemcpy(process, _in_symbol(process, symbol, offset, kind, Direction.cudaMemcpyHostToDevice), source, size, kind)


@call
def cudaMemcpyToSymbolAsync(
    process: Process, symbol: int, source: int, size: int, offset: int, kind: int, stream: Stream
) -> None:
    target = _in_symbol(process, symbol, offset, kind, Direction.cudaMemcpyHostToDevice)
    cudaMemcpyAsync(process, target, source, size, kind, stream)


@call
def cudaMemcpyFromSymbol(process: Process, target: int, symbol: int, size: int, offset: int, kind: int) -> None:
    cudaMemcpy(process, target, _in_symbol(process, symbol, offset, kind, Direction.cudaMemcpyDeviceToHost), size, kind)


@call
def cudaMemcpyFromSymbolAsync(
    process: Process, target: int, symbol: int, size: int, offset: int, kind: int, stream: Stream
) -> None:
    source = _in_symbol(process, symbol, offset, kind, Direction.cudaMemcpyDeviceToHost)
    cudaMemcpyAsync(process, target, source, size, kind, stream)


def _in_symbol(process: Process, symbol: int, offset: int, kind: int, usual: Direction) -> int:
    buffer = process.device_code.variable(symbol)
    if kind not in (usual, Direction.cudaMemcpyDeviceToDevice, Direction.cudaMemcpyDefault):
        why = f"its kind must be {usual.name}, or one that lets both ends be on the device"
        raise CallError(Error.cudaErrorInvalidMemcpyDirection, why, reason=Reason.WRONG_DIRECTION)
    return buffer.address + offset
