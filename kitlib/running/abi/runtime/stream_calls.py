"""Streams, events and host callbacks."""

import struct
import time

from cuda.bindings import runtime

from kitlib.running.abi.call_table import runtime_call
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.queues import LEGACY_STREAM, Marker, NodeType, Queue, Work, refuse_during_capture
from kitlib.running.abi.transport.channel import ChannelAction
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.streams.order import Event, Stream

_LEAST_PRIORITY = 0
_GREATEST_PRIORITY = -5
_PATIENCE_SECONDS = 0.1
"""A host that has made no call for this long is taken to have slept until the device was done."""

# Streams


@runtime_call
def cudaStreamCreate(process: Process, result: Pointer) -> None:
    cudaStreamCreateWithPriority(process, result, 0, 0)


@runtime_call
def cudaStreamCreateWithFlags(process: Process, result: Pointer, flags: int) -> None:
    cudaStreamCreateWithPriority(process, result, flags, 0)


@runtime_call
def cudaStreamCreateWithPriority(process: Process, result: Pointer, flags: int, priority: int) -> None:
    if flags not in (runtime.cudaStreamDefault, runtime.cudaStreamNonBlocking):
        raise CallError(Error.cudaErrorInvalidValue, f"its flags are {flags}")
    stream = process.context.create_stream(is_blocking=flags == runtime.cudaStreamDefault)
    result.set(process.add_handle(Queue(stream, max(_GREATEST_PRIORITY, min(priority, _LEAST_PRIORITY)))))


@runtime_call
def cudaStreamDestroy(process: Process, queue: Queue) -> None:
    """Its work stays pending."""
    if queue.number <= LEGACY_STREAM:
        raise CallError(Error.cudaErrorInvalidResourceHandle, "a default stream cannot be destroyed")
    del process.handles[queue.number]


@runtime_call
def cudaStreamSynchronize(process: Process, queue: Queue) -> None:
    _refuse_to_wait_for_capture(process, queue)
    process.synchronize(queue.stream)


@runtime_call
def cudaStreamQuery(process: Process, queue: Queue) -> int:
    _refuse_to_wait_for_capture(process, queue)
    return _query(process, queue.stream)


@runtime_call
def cudaDeviceGetStreamPriorityRange(process: Process, least: Pointer, greatest: Pointer) -> None:
    least.set_if_given(_LEAST_PRIORITY)
    greatest.set_if_given(_GREATEST_PRIORITY)


@runtime_call
def cudaStreamGetPriority(process: Process, queue: Queue, result: Pointer) -> None:
    result.set(queue.priority)


@runtime_call
def cudaStreamGetFlags(process: Process, queue: Queue, result: Pointer) -> None:
    result.set(runtime.cudaStreamDefault if queue.stream.is_blocking else runtime.cudaStreamNonBlocking)


@runtime_call
def cudaStreamGetId(process: Process, queue: Queue, result: Pointer) -> None:
    result.set(queue.number or process.request.thread)


@runtime_call
def cudaStreamGetDevice(process: Process, queue: Queue, result: Pointer) -> None:
    result.set(0)


@runtime_call
def cudaStreamSetAttribute(process: Process, queue: Queue, attribute: int, value: Pointer) -> None:
    """All of a stream's attributes are hints for speed."""
    queue.attributes[attribute] = value.read()


@runtime_call
def cudaStreamGetAttribute(process: Process, queue: Queue, attribute: int, value: Pointer) -> None:
    value.set(queue.attributes.get(attribute, 0))


def _refuse_to_wait_for_capture(process: Process, queue: Queue) -> None:
    if queue.capture:
        why = "the stream is being captured, so its work has not been started"
        raise queue.capture.invalidate(Error.cudaErrorStreamCaptureUnsupported, why)
    refuse_during_capture(process)


def _is_ready(process: Process, awaited: Stream | Event) -> bool:
    return time.monotonic() - process.last_answered > _PATIENCE_SECONDS or process.context.has_finished(awaited)


def _query(process: Process, awaited: Stream | Event) -> int:
    """Pending work is not ready when first asked about, so a program that ignores the answer has not waited."""
    if not _is_ready(process, awaited) and awaited not in process.queried:
        process.queried.add(awaited)
        return Error.cudaErrorNotReady
    process.queried.discard(awaited)
    process.synchronize(awaited)
    return Error.cudaSuccess


# Events


@runtime_call
def cudaEventCreate(process: Process, result: Pointer) -> None:
    cudaEventCreateWithFlags(process, result, 0)


@runtime_call
def cudaEventCreateWithFlags(process: Process, result: Pointer, flags: int) -> None:
    result.set(process.add_handle(Marker(is_timed=not flags & runtime.cudaEventDisableTiming)))


@runtime_call
def cudaEventDestroy(process: Process, marker: Marker) -> None:
    del process.handles[marker.number]


@runtime_call
def cudaEventRecord(process: Process, marker: Marker, queue: Queue) -> None:
    cudaEventRecordWithFlags(process, marker, queue, 0)


@runtime_call
def cudaEventRecordWithFlags(process: Process, marker: Marker, queue: Queue, flags: int) -> None:
    if queue.capture and not flags & runtime.cudaEventRecordExternal:
        marker.capture = queue.capture
        marker.last_nodes = queue.last_nodes
    else:
        marker.capture = None
        queue.put(process, recording(process, marker))


@runtime_call
def cudaStreamWaitEvent(process: Process, queue: Queue, marker: Marker, flags: int) -> None:
    capture = marker.capture if marker.capture in process.captures else None
    if capture and queue.capture in (None, capture):
        if queue.number == LEGACY_STREAM:
            raise capture.invalidate(Error.cudaErrorStreamCaptureImplicit, "the default stream cannot join a capture")
        if not queue.capture:
            queue.capture = capture
            capture.queues.append(queue)
        queue.last_nodes = list(dict.fromkeys(queue.last_nodes + marker.last_nodes))
    elif queue.capture and not flags & runtime.cudaEventWaitExternal:
        if marker.event.seconds is not None or capture:
            why = "a captured stream cannot wait for an event that was recorded outside its capture"
            raise queue.capture.invalidate(Error.cudaErrorStreamCaptureIsolation, why)
    else:
        queue.put(process, waiting(process, marker))


@runtime_call
def cudaEventSynchronize(process: Process, marker: Marker) -> None:
    process.synchronize(_outside_capture(marker))


@runtime_call
def cudaEventQuery(process: Process, marker: Marker) -> int:
    return _query(process, _outside_capture(marker))


@runtime_call
def cudaEventElapsedTime(process: Process, result: Pointer, start: Marker, stop: Marker) -> None:
    """The time is what the work took on the CPU engine."""
    if not (start.is_timed and stop.is_timed):
        raise CallError(Error.cudaErrorInvalidResourceHandle, "one of the events was made with cudaEventDisableTiming")
    if start.event.seconds is None or stop.event.seconds is None:
        raise CallError(Error.cudaErrorInvalidResourceHandle, "one of the events has never been recorded")
    if not _is_ready(process, stop.event):
        raise CallError(Error.cudaErrorNotReady, "nothing has waited for the second event")
    result.set(struct.pack("f", 1000 * (stop.event.seconds - start.event.seconds)))


def recording(process: Process, marker: Marker) -> Work:
    return Work(NodeType.cudaGraphNodeTypeEventRecord, lambda stream: process.context.record(marker.event, stream))


def waiting(process: Process, marker: Marker) -> Work:
    return Work(NodeType.cudaGraphNodeTypeWaitEvent, lambda stream: process.context.wait(stream, marker.event))


def _outside_capture(marker: Marker) -> Event:
    if marker.capture:
        raise marker.capture.invalidate(Error.cudaErrorCapturedEvent, "the event was last recorded during a capture")
    return marker.event


# Host callbacks


@runtime_call
def cudaLaunchHostFunc(process: Process, queue: Queue, function: int, data: int) -> None:
    queue.put(process, calling_back(process, function, data))


@runtime_call
def cudaLaunchHostFunc_v2(process: Process, queue: Queue, function: int, data: int, way_of_waiting: int) -> None:
    cudaLaunchHostFunc(process, queue, function, data)


@runtime_call
def cudaStreamAddCallback(process: Process, queue: Queue, function: int, data: int, flags: int) -> None:
    if queue.capture:
        why = "it cannot be captured, but cudaLaunchHostFunc can"
        raise queue.capture.invalidate(Error.cudaErrorStreamCaptureUnsupported, why)
    handle = process.request.arguments[0]
    queue.put(process, calling_back(process, function, handle, Error.cudaSuccess, data))


def calling_back(process: Process, function: int, *arguments: int) -> Work:
    """The function runs on the thread that is calling the runtime."""
    if not function:
        raise CallError(Error.cudaErrorInvalidValue, "its function is null")

    def run(stream: Stream) -> None:
        process.flush_kernel_output()
        with process.guards.during_callback(stream):
            process.is_in_callback = True
            process.order(ChannelAction.CALL_BACK, function, *arguments)
            process.is_in_callback = False

    return Work(NodeType.cudaGraphNodeTypeHost, run)
