"""Allocating, freeing and copying CUDA arrays."""

import ctypes
import struct
from typing import Any

from cuda.bindings import runtime

from kitlib.running.abi.call_table import call
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.cuda.memory import cuda_arrays
from kitlib.running.cuda.memory.cuda_arrays import CudaArray, Position, copy_2d, copy_run
from kitlib.running.cuda.memory.textures import TexelFormat
from kitlib.running.cuda.memory.transfers import Extent
from kitlib.running.cuda.streams.order import Stream


def texel_format(process: Process, channels: Any) -> TexelFormat:
    """From a cudaChannelFormatDesc, whose binding raises for a kind that is not in its enum."""
    *bits, kind = (ctypes.c_int * 5).from_address(channels.getPtr())
    return cuda_arrays.texel_format(process.context, kind, bits)


def _channels(format: TexelFormat) -> bytes:
    bits = [8 * format.channel_bytes * (channel < format.channels) for channel in range(4)]
    return struct.pack("5i", *bits, format.number)


@call
def cudaMallocArray(process: Process, result: Pointer, channels: Pointer, width: int, height: int, flags: int) -> None:
    cudaMalloc3DArray(process, result, channels, Extent(width, height, 0), flags)


@call
def cudaMalloc3DArray(process: Process, result: Pointer, channels: Pointer, extent: Extent, flags: int) -> None:
    result.set(0)
    format = texel_format(process, channels.struct(runtime.cudaChannelFormatDesc))
    result.set(cuda_arrays.allocate(process.context, format, extent, flags).handle)


@call
def cudaFreeArray(process: Process, handle: int) -> None:
    cuda_arrays.free(process.context, handle)


@call
def cudaGetChannelDesc(process: Process, result: Pointer, array: CudaArray) -> None:
    result.set(_channels(array.image.format))


@call
def cudaArrayGetInfo(process: Process, channels: Pointer, extent: Pointer, flags: Pointer, array: CudaArray) -> None:
    channels.set_if_given(_channels(array.image.format))
    extent.set_if_given(runtime.make_cudaExtent(*array.extent))
    flags.set_if_given(array.flags)


# Rectangles. Each x and each width is in bytes.


@call
def cudaMemcpy2DToArray(
    process: Process, array: CudaArray, x: int, y: int, source: int, pitch: int, width: int, height: int, kind: int
) -> None:
    work = copy_2d(process.context, (array, Position(x, y)), source, pitch, Extent(width, height), kind, waits=True)
    process.submit(work)


@call
def cudaMemcpy2DToArrayAsync(
    process: Process,
    array: CudaArray,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
) -> None:
    work = copy_2d(process.context, (array, Position(x, y)), source, pitch, Extent(width, height), kind, waits=False)
    process.context.submit(stream, work)


@call
def cudaMemcpy2DFromArray(
    process: Process, target: int, pitch: int, array: CudaArray, x: int, y: int, width: int, height: int, kind: int
) -> None:
    work = copy_2d(process.context, target, (array, Position(x, y)), pitch, Extent(width, height), kind, waits=True)
    process.submit(work)


@call
def cudaMemcpy2DFromArrayAsync(
    process: Process,
    target: int,
    pitch: int,
    array: CudaArray,
    x: int,
    y: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
) -> None:
    work = copy_2d(process.context, target, (array, Position(x, y)), pitch, Extent(width, height), kind, waits=False)
    process.context.submit(stream, work)


@call
def cudaMemcpy2DArrayToArray(
    process: Process,
    target: CudaArray,
    to_x: int,
    to_y: int,
    source: CudaArray,
    from_x: int,
    from_y: int,
    width: int,
    height: int,
    kind: int,
) -> None:
    ends = (target, Position(to_x, to_y)), (source, Position(from_x, from_y))
    process.submit(copy_2d(process.context, *ends, 0, Extent(width, height), kind, waits=True))


# Runs of bytes. CUDA has deprecated these, but programs still use them.


@call
def cudaMemcpyToArray(process: Process, array: CudaArray, x: int, y: int, source: int, size: int, kind: int) -> None:
    process.submit(copy_run(process.context, (array, Position(x, y)), source, size, kind, waits=True))


@call
def cudaMemcpyToArrayAsync(
    process: Process, array: CudaArray, x: int, y: int, source: int, size: int, kind: int, stream: Stream
) -> None:
    process.context.submit(stream, copy_run(process.context, (array, Position(x, y)), source, size, kind, waits=False))


@call
def cudaMemcpyFromArray(process: Process, target: int, array: CudaArray, x: int, y: int, size: int, kind: int) -> None:
    process.submit(copy_run(process.context, target, (array, Position(x, y)), size, kind, waits=True))


@call
def cudaMemcpyFromArrayAsync(
    process: Process, target: int, array: CudaArray, x: int, y: int, size: int, kind: int, stream: Stream
) -> None:
    process.context.submit(stream, copy_run(process.context, target, (array, Position(x, y)), size, kind, waits=False))


@call
def cudaMemcpyArrayToArray(
    process: Process,
    target: CudaArray,
    to_x: int,
    to_y: int,
    source: CudaArray,
    from_x: int,
    from_y: int,
    size: int,
    kind: int,
) -> None:
    ends = (target, Position(to_x, to_y)), (source, Position(from_x, from_y))
    process.submit(copy_run(process.context, *ends, size, kind, waits=True))
