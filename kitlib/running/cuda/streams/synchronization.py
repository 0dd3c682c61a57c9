"""Making streams and events, and every way of waiting for them or asking about them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from kitlib.reference.short_names import base_name
from kitlib.running.cuda.errors import CallError, Error, check_flags, invalid_value
from kitlib.running.cuda.streams import capture as captures
from kitlib.running.cuda.streams.order import Event, Stream, VectorClock
from kitlib.running.cuda.streams.work import NodeType, Work
from kitlib.running.places import own_place

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

LEAST_PRIORITY = 0
GREATEST_PRIORITY = -5
NON_BLOCKING = 1
"""A stream's only flag."""
_BLOCKING_SYNC, DISABLE_TIMING, _INTERPROCESS = 1, 2, 4
EXTERNAL = 1
_MOST_REFUSED_QUERIES = 100
"""In a row, after which the device catches up with a loop that adds work between its queries."""


class Query(NamedTuple):
    """One that was answered "not ready"."""

    clock: VectorClock
    in_a_row: int


# Streams


def create_stream(context: "Context", flags: int = 0, priority: int = 0) -> Stream:
    check_flags(flags, NON_BLOCKING)
    stream = Stream(_stream_name(context), not flags, max(GREATEST_PRIORITY, min(priority, LEAST_PRIORITY)))
    context.order.name_of(stream)
    context.host.may_add_streams |= not stream.is_blocking
    return context.device.resources.add(stream)


def _stream_name(context: "Context") -> str:
    if variable := context.host.stream_variable():
        return variable if "stream" in variable.lower() else f"stream {variable}"
    place = own_place(context.host_stack())
    return f"the stream made at {base_name(place.file)}:{place.line}" if place and place.line else "a stream"


def destroy_stream(context: "Context", stream: Stream) -> None:
    """Its work stays pending."""
    if not stream.handle:
        raise CallError(Error.cudaErrorInvalidResourceHandle, "a default stream cannot be destroyed")
    captures.abandon(context, stream)
    context.device.resources.destroy(stream)


def call_back(context: "Context", function: Callable[[], object]) -> Work:
    """The function runs at once, on the thread that is calling. It may touch what the work before it has used."""

    def run(stream: Stream) -> None:
        context.host.after_wait()
        context.order.tell_host(stream)
        context.thread.callback_stream = stream
        try:
            function()
        finally:
            context.thread.callback_stream = None
            context.order.tell_host(stream)

    return Work(NodeType.HOST, run)


# Events


def create_event(context: "Context", flags: int = 0) -> Event:
    check_flags(flags, _BLOCKING_SYNC | DISABLE_TIMING | _INTERPROCESS)
    if flags & _INTERPROCESS and not flags & DISABLE_TIMING:
        raise invalid_value("an event that processes share must be made with timing disabled")
    return context.device.resources.add(Event(is_timed=not flags & DISABLE_TIMING))


def _is_external(context: "Context", stream: Stream, flags: int) -> bool:
    """Whether a record or a wait is to be a node of its own."""
    check_flags(flags, EXTERNAL)
    return bool(flags and captures.ongoing(context, stream))


def record(context: "Context", event: Event, stream: Stream, flags: int = 0) -> None:
    """In a capture it only marks a place, unless it is external."""
    if not _is_external(context, stream, flags) and (capture := captures.capture_of(context, stream)):
        event.capture = capture
        event.nodes = capture.last_nodes[stream]
    else:
        context.submit(stream, record_work(context, event))
        event.capture = None


def record_work(context: "Context", event: Event) -> Work:
    def run(stream: Stream) -> None:
        event.clock = context.order.mark(stream)
        event.nanoseconds = context.device.clock.tick()
        event.capture = None

    return Work(NodeType.RECORD, run)


def wait(context: "Context", stream: Stream, event: Event, flags: int = 0) -> None:
    """The stream's later work follows what the event last recorded."""
    is_external = _is_external(context, stream, flags)
    own = captures.capture_of(context, stream)
    if event.capture and event.capture in context.captures:
        if own not in (None, event.capture):
            event.capture.is_invalidated = True
            raise own.invalidate(Error.cudaErrorStreamCaptureMerge, "the event is of another capture")
        event.capture.join(stream, event)
        return
    captures.refuse_captured_event(context, event)
    if not own or is_external:
        context.submit(stream, wait_work(context, event))
    elif event.nanoseconds is not None:
        why = "a captured stream cannot wait for an event that was recorded outside its capture"
        raise own.invalidate(Error.cudaErrorStreamCaptureIsolation, why)


def wait_work(context: "Context", event: Event) -> Work:
    return Work(NodeType.WAIT, lambda stream: context.order.follow(stream, event.clock))


def elapsed_milliseconds(context: "Context", start: Event, stop: Event) -> float:
    for event in (start, stop):
        captures.refuse_captured_event(context, event)
    if not (start.is_timed and stop.is_timed):
        raise CallError(Error.cudaErrorInvalidResourceHandle, "one of the events was made with timing disabled")
    if start.nanoseconds is None or stop.nanoseconds is None:
        raise CallError(Error.cudaErrorInvalidResourceHandle, "one of the events has never been recorded")
    if not context.order.has_finished(stop.clock):
        raise CallError(Error.cudaErrorNotReady, "nothing has waited for the second event")
    if not context.order.has_finished(start.clock):
        raise CallError(Error.cudaErrorNotReady, "nothing has waited for the first event")
    return context.device.clock.milliseconds(start.nanoseconds, stop.nanoseconds)


# The host's waits


def synchronize(context: "Context", awaited: Stream | Event | None = None) -> None:
    """The program waits for a stream, an event or the whole device."""
    _refuse_during_capture(context, awaited)
    context.finish(awaited)


def query(context: "Context", awaited: Stream | Event) -> bool:
    """Pending work is not ready when first asked about, so a program that ignores the answer has not waited.
    Asked again about the same work, the device is done, and that counts as a wait."""
    _refuse_during_capture(context, awaited)
    clock = context.order.awaited_with(awaited)
    last = context.queries.pop(awaited, None)
    count = last.in_a_row + 1 if last and not context.order.has_finished(last.clock) else 1
    is_repeat = last and all(number <= last.clock.get(stream, 0) for stream, number in clock.items())
    if context.order.has_finished(clock) or is_repeat or count > _MOST_REFUSED_QUERIES:
        context.finish(awaited)
        return True
    context.queries[awaited] = Query(clock, count)
    return False


def _refuse_during_capture(context: "Context", awaited: Stream | Event | None) -> None:
    if awaited is None:
        captures.refuse_device_wait(context)
    elif isinstance(awaited, Event):
        captures.refuse_captured_event(context, awaited)
    else:
        captures.refuse_in(context, awaited, "the stream is being captured, so its work has not been started")
    captures.refuse_unsafe_call(context)
