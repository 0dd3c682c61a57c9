"""Streams, events and host callbacks."""

import struct

from kitlib.running.abi.call_table import call
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.cuda.errors import Error
from kitlib.running.cuda.streams import capture, synchronization
from kitlib.running.cuda.streams.order import Event, Stream

# Streams


@call
def cudaStreamCreate(process: Process, result: Pointer) -> None:
    cudaStreamCreateWithPriority(process, result, 0, 0)


@call
def cudaStreamCreateWithFlags(process: Process, result: Pointer, flags: int) -> None:
    cudaStreamCreateWithPriority(process, result, flags, 0)


@call
def cudaStreamCreateWithPriority(process: Process, result: Pointer, flags: int, priority: int) -> None:
    result.set(synchronization.create_stream(process.context, flags, priority).handle)


@call
def cudaStreamDestroy(process: Process, stream: Stream) -> None:
    synchronization.destroy_stream(process.context, stream)


@call
def cudaStreamSynchronize(process: Process, stream: Stream) -> None:
    synchronization.synchronize(process.context, stream)


@call
def cudaStreamQuery(process: Process, stream: Stream) -> int:
    return Error.cudaSuccess if synchronization.query(process.context, stream) else Error.cudaErrorNotReady


@call
def cudaDeviceGetStreamPriorityRange(process: Process, least: Pointer, greatest: Pointer) -> None:
    least.set_if_given(synchronization.LEAST_PRIORITY)
    greatest.set_if_given(synchronization.GREATEST_PRIORITY)


@call
def cudaStreamGetPriority(process: Process, stream: Stream, result: Pointer) -> None:
    result.set(stream.priority)


@call
def cudaStreamGetFlags(process: Process, stream: Stream, result: Pointer) -> None:
    result.set(0 if stream.is_blocking else synchronization.NON_BLOCKING)


@call
def cudaStreamGetId(process: Process, stream: Stream, result: Pointer) -> None:
    result.set(stream.handle or (process.thread if stream is process.context.thread.stream else 1))


@call
def cudaStreamGetDevice(process: Process, stream: Stream, result: Pointer) -> None:
    result.set(0)


@call
def cudaStreamSetAttribute(process: Process, stream: Stream, attribute: int, value: Pointer) -> None:
    stream.attributes[attribute] = value.read()


@call
def cudaStreamGetAttribute(process: Process, stream: Stream, attribute: int, value: Pointer) -> None:
    value.set(stream.attributes.get(attribute, 0))


# Events


@call
def cudaEventCreate(process: Process, result: Pointer) -> None:
    cudaEventCreateWithFlags(process, result, 0)


@call
def cudaEventCreateWithFlags(process: Process, result: Pointer, flags: int) -> None:
    result.set(synchronization.create_event(process.context, flags).handle)


@call
def cudaEventDestroy(process: Process, event: Event) -> None:
    process.resources.destroy(event)


@call
def cudaEventRecord(process: Process, event: Event, stream: Stream) -> None:
    cudaEventRecordWithFlags(process, event, stream, 0)


@call
def cudaEventRecordWithFlags(process: Process, event: Event, stream: Stream, flags: int) -> None:
    synchronization.record(process.context, event, stream, flags)


@call
def cudaStreamWaitEvent(process: Process, stream: Stream, event: Event, flags: int) -> None:
    synchronization.wait(process.context, stream, event, flags)


@call
def cudaEventSynchronize(process: Process, event: Event) -> None:
    synchronization.synchronize(process.context, event)


@call
def cudaEventQuery(process: Process, event: Event) -> int:
    return Error.cudaSuccess if synchronization.query(process.context, event) else Error.cudaErrorNotReady


@call
def cudaEventElapsedTime(process: Process, result: Pointer, start: Event, stop: Event) -> None:
    result.set(struct.pack("f", synchronization.elapsed_milliseconds(process.context, start, stop)))


# Host callbacks


@call
def cudaLaunchHostFunc(process: Process, stream: Stream, function: int, data: int) -> None:
    process.context.submit(stream, process.callback_work(function, data))


@call
def cudaLaunchHostFunc_v2(process: Process, stream: Stream, function: int, data: int, way_of_waiting: int) -> None:
    cudaLaunchHostFunc(process, stream, function, data)


@call
def cudaStreamAddCallback(process: Process, stream: Stream, function: int, data: int, flags: int) -> None:
    capture.refuse_in(process.context, stream, "it cannot be captured, but cudaLaunchHostFunc can")
    handle = process.request.arguments[0]
    process.context.submit(stream, process.callback_work(function, handle, Error.cudaSuccess, data))
