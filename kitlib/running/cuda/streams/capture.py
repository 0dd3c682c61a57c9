"""Capturing the work of streams into a graph, and the calls that break a capture."""

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

from kitlib.running.cuda.errors import CallError, Error, QuietCallError, invalid_value
from kitlib.running.cuda.streams.graphs import Graph, Node
from kitlib.running.cuda.streams.order import DEFAULT_STREAM, Event, Stream
from kitlib.running.cuda.streams.work import NodeType, Work

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context


class CaptureMode(IntEnum):
    """Whose unsafe calls break a capture: any thread's, its own thread's, or none."""

    GLOBAL = 0
    THREAD_LOCAL = 1
    RELAXED = 2

    @classmethod
    def of(cls, number: int) -> "CaptureMode":
        if number not in list(cls):
            raise invalid_value(f"{number} is not a mode of capture")
        return cls(number)


class CaptureStatus(IntEnum):
    NONE = 0
    ACTIVE = 1
    INVALIDATED = 2


@dataclass(eq=False)
class Capture:
    graph: Graph
    mode: CaptureMode
    thread: int
    origin: Stream
    last_nodes: dict[Stream, list[Node]]
    """For its origin, and each stream that has joined by waiting for an event: what the next node will depend on."""
    is_invalidated: bool = False

    def invalidate(self, error: Error, why: str) -> CallError:
        self.is_invalidated = True
        return CallError(error, why)

    def add(self, context: "Context", stream: Stream, work: Work) -> Node:
        if self.is_invalidated:
            raise QuietCallError(Error.cudaErrorStreamCaptureInvalidated)
        try:
            node = self.graph.add(context, work, self.last_nodes[stream])
        except CallError:
            self.is_invalidated |= work.type == NodeType.KERNEL
            raise
        self.last_nodes[stream] = [node]
        return node

    def join(self, stream: Stream, event: Event) -> None:
        """The stream waits for an event of this capture."""
        if stream is DEFAULT_STREAM:
            raise self.invalidate(Error.cudaErrorStreamCaptureImplicit, "the default stream cannot join a capture")
        self.last_nodes[stream] = list(dict.fromkeys([*self.last_nodes.get(stream, ()), *event.nodes]))


def capture_of(context: "Context", stream: Stream) -> Capture | None:
    return next((capture for capture in context.captures if stream in capture.last_nodes), None)


def ongoing(context: "Context", stream: Stream) -> Capture:
    if capture := capture_of(context, stream):
        return capture
    raise CallError(Error.cudaErrorIllegalState, "the stream is not being captured")


def takes(context: "Context", stream: Stream, work: Work) -> bool:
    """Makes a node of the work, if its stream is being captured."""
    if capture := capture_of(context, stream):
        capture.add(context, stream, work)
        return True
    refuse_implicit_wait(context, stream)
    return False


def begin(context: "Context", stream: Stream, mode: CaptureMode = CaptureMode.GLOBAL) -> None:
    if stream is DEFAULT_STREAM:
        raise CallError(Error.cudaErrorStreamCaptureUnsupported, "the default stream cannot be captured")
    if capture_of(context, stream):
        raise CallError(Error.cudaErrorIllegalState, "the stream is already being captured")
    graph = context.device.resources.add(Graph())
    context.captures.append(Capture(graph, mode, context.host.thread, stream, {stream: []}))


def end(context: "Context", stream: Stream) -> Graph:
    capture = ongoing(context, stream)
    if stream is not capture.origin:
        raise capture.invalidate(Error.cudaErrorStreamCaptureUnmatched, "the capture began in another stream")
    context.captures.remove(capture)
    if capture.thread != context.host.thread and capture.mode != CaptureMode.RELAXED:
        raise CallError(Error.cudaErrorStreamCaptureWrongThread, "another thread began the capture")
    if capture.is_invalidated:
        raise QuietCallError(Error.cudaErrorStreamCaptureInvalidated)
    awaited = {node for later in capture.graph.nodes for node in later.dependencies} | set(capture.last_nodes[stream])
    if not awaited.issuperset(capture.graph.nodes):
        why = "this stream has not waited for the work of another stream that joined the capture"
        raise CallError(Error.cudaErrorStreamCaptureUnjoined, why)
    return capture.graph


def abandon(context: "Context", stream: Stream) -> None:
    """For a stream that is destroyed."""
    context.captures[:] = [capture for capture in context.captures if capture.origin is not stream]


def status(context: "Context", stream: Stream) -> CaptureStatus:
    if stream is DEFAULT_STREAM and _of_blocking_streams(context):
        why = "the default stream cannot be used while a blocking stream is being captured"
        raise CallError(Error.cudaErrorStreamCaptureImplicit, why)
    if capture := capture_of(context, stream):
        return CaptureStatus.INVALIDATED if capture.is_invalidated else CaptureStatus.ACTIVE
    return CaptureStatus.NONE


# What breaks a capture


def refuse_unsafe_call(context: "Context") -> None:
    """For a call that allocates, frees or waits, which a graph could not repeat."""
    for capture in context.captures:
        mode = context.thread.capture_mode
        is_own = capture.thread == context.host.thread
        is_strict = CaptureMode.RELAXED not in (mode, capture.mode)
        if mode == capture.mode == CaptureMode.GLOBAL or (is_own and is_strict):
            raise _unsupported(capture)


def refuse_device_wait(context: "Context") -> None:
    """That would wait for the captured streams too, whatever the mode."""
    for capture in context.captures:
        raise _unsupported(capture)


def refuse_in(context: "Context", stream: Stream, why: str) -> None:
    """For a call on a stream that cannot be captured."""
    if capture := capture_of(context, stream):
        raise capture.invalidate(Error.cudaErrorStreamCaptureUnsupported, why)
    refuse_implicit_wait(context, stream)


def refuse_implicit_wait(context: "Context", stream: Stream) -> None:
    if stream is DEFAULT_STREAM:
        for capture in _of_blocking_streams(context):
            why = "the default stream would wait for a stream that is being captured"
            raise capture.invalidate(Error.cudaErrorStreamCaptureImplicit, why)


def refuse_captured_event(context: "Context", event: Event) -> None:
    if event.capture in context.captures:
        raise event.capture.invalidate(Error.cudaErrorCapturedEvent, "the event was last recorded during a capture")
    if event.capture:
        raise invalid_value("the event was last recorded during a capture, and a graph's launch does not record it")


def _unsupported(capture: Capture) -> CallError:
    why = "it is not allowed while a stream is being captured"
    return capture.invalidate(Error.cudaErrorStreamCaptureUnsupported, why)


def _of_blocking_streams(context: "Context") -> list[Capture]:
    return [capture for capture in context.captures if any(stream.is_blocking for stream in capture.last_nodes)]
