"""Allocating, freeing and copying CUDA arrays."""

from cuda.bindings import runtime

from kitlib.case.reasons import Reason
from kitlib.running.abi.call_table import runtime_call
from kitlib.running.abi.cuda_arrays import (
    CudaArray,
    Position,
    array_geometry,
    channel_format,
    copying_2d,
    copying_run,
    texel_format,
)
from kitlib.running.abi.parameters import Extent, Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.queues import Queue, refuse_during_capture
from kitlib.running.abi.runtime.allocation_calls import allocate_on_device, free
from kitlib.running.cuda.errors import CallError
from kitlib.running.cuda.memory.textures import Image


@runtime_call
def cudaMallocArray(process: Process, result: Pointer, channels: Pointer, width: int, height: int, flags: int) -> None:
    cudaMalloc3DArray(process, result, channels, Extent(width, height, 0), flags)


@runtime_call
def cudaMalloc3DArray(process: Process, result: Pointer, channels: Pointer, extent: Extent, flags: int) -> None:
    refuse_during_capture(process)
    result.set(0)
    format = texel_format(process, channels.struct(runtime.cudaChannelFormatDesc))
    image = Image.for_array(array_geometry(process, extent, flags), format, *extent)
    buffer = allocate_on_device(process, image.size)
    result.set(process.add_handle(CudaArray(buffer, image._replace(address=buffer.address), extent, flags)))


@runtime_call
def cudaFreeArray(process: Process, number: int) -> None:
    if not number:
        return
    refuse_during_capture(process)
    try:
        array = CudaArray.find(process, number)
    except CallError as failure:
        failure.kind = "invalid_free"
        failure.reason = failure.reason or Reason.NOT_ALLOCATED
        raise
    free(process, array.buffer)


@runtime_call
def cudaGetChannelDesc(process: Process, result: Pointer, array: CudaArray) -> None:
    result.set(channel_format(array.image.format))


@runtime_call
def cudaArrayGetInfo(process: Process, channels: Pointer, extent: Pointer, flags: Pointer, array: CudaArray) -> None:
    channels.set_if_given(channel_format(array.image.format))
    extent.set_if_given(runtime.make_cudaExtent(*array.extent))
    flags.set_if_given(array.flags)


# Rectangles. Each x and each width is in bytes.


@runtime_call
def cudaMemcpy2DToArray(
    process: Process, array: CudaArray, x: int, y: int, source: int, pitch: int, width: int, height: int, kind: int
) -> None:
    work = copying_2d(process, (array, Position(x, y)), source, pitch, Extent(width, height), kind, waits=True)
    Queue.default(process).put(process, work)


@runtime_call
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
    queue: Queue,
) -> None:
    work = copying_2d(process, (array, Position(x, y)), source, pitch, Extent(width, height), kind, waits=False)
    queue.put(process, work)


@runtime_call
def cudaMemcpy2DFromArray(
    process: Process, target: int, pitch: int, array: CudaArray, x: int, y: int, width: int, height: int, kind: int
) -> None:
    work = copying_2d(process, target, (array, Position(x, y)), pitch, Extent(width, height), kind, waits=True)
    Queue.default(process).put(process, work)


@runtime_call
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
    queue: Queue,
) -> None:
    work = copying_2d(process, target, (array, Position(x, y)), pitch, Extent(width, height), kind, waits=False)
    queue.put(process, work)


@runtime_call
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
    Queue.default(process).put(process, copying_2d(process, *ends, 0, Extent(width, height), kind, waits=True))


# Runs of bytes. CUDA has deprecated these, but programs still use them.


@runtime_call
def cudaMemcpyToArray(process: Process, array: CudaArray, x: int, y: int, source: int, size: int, kind: int) -> None:
    Queue.default(process).put(process, copying_run(process, (array, Position(x, y)), source, size, kind, waits=True))


@runtime_call
def cudaMemcpyToArrayAsync(
    process: Process, array: CudaArray, x: int, y: int, source: int, size: int, kind: int, queue: Queue
) -> None:
    queue.put(process, copying_run(process, (array, Position(x, y)), source, size, kind, waits=False))


@runtime_call
def cudaMemcpyFromArray(process: Process, target: int, array: CudaArray, x: int, y: int, size: int, kind: int) -> None:
    Queue.default(process).put(process, copying_run(process, target, (array, Position(x, y)), size, kind, waits=True))


@runtime_call
def cudaMemcpyFromArrayAsync(
    process: Process, target: int, array: CudaArray, x: int, y: int, size: int, kind: int, queue: Queue
) -> None:
    queue.put(process, copying_run(process, target, (array, Position(x, y)), size, kind, waits=False))


@runtime_call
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
    Queue.default(process).put(process, copying_run(process, *ends, size, kind, waits=True))
