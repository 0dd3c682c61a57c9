"""Streams, events and graphs as the program sees them. Work that is put in a stream is done at once, or captured."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, NamedTuple, Self

from cuda.bindings.runtime import cudaGraphNodeType as NodeType
from cuda.bindings.runtime import cudaStreamCaptureMode as CaptureMode

from kitlib.running.abi.parameters import Handle
from kitlib.running.cuda.errors import CallError, Error, QuietCallError
from kitlib.running.cuda.streams.order import Event, Stream

if TYPE_CHECKING:
    from kitlib.running.abi.process import Process

_NULL_STREAM = 0
LEGACY_STREAM = 1
_PER_THREAD_STREAM = 2


class Work(NamedTuple):
    """A launch, a copy or the like, with its arguments as they were when it was asked for."""

    type: NodeType
    run: Callable[[Stream], None]


NO_WORK = Work(NodeType.cudaGraphNodeTypeEmpty, lambda stream: None)


@dataclass(eq=False)
class GraphNode(Handle):
    noun = "node of a graph"
    wrong_number = Error.cudaErrorInvalidValue

    work: Work
    dependencies: list["GraphNode"]
    return_addresses: tuple[int, ...]
    """Of the call that made it, where its findings belong."""
    is_enabled: bool = True


@dataclass(eq=False)
class Graph(Handle):
    noun = "graph"
    wrong_number = Error.cudaErrorInvalidValue

    nodes: list[GraphNode] = field(default_factory=list)
    copies: dict[GraphNode, GraphNode] = field(default_factory=dict)
    """If it was copied from another graph, its own node for each of the other's."""
    branches: dict[int, Stream] = field(default_factory=dict)

    @classmethod
    def copy_of(cls, original: "Graph") -> Self:
        """With its nodes in an order in which they can run."""
        copies = {node: replace(node) for node in original.nodes}
        for copy in copies.values():
            copy.dependencies = [copies[node] for node in copy.dependencies if node in copies]
        try:
            nodes = list(TopologicalSorter({node: node.dependencies for node in copies.values()}).static_order())
        except CycleError:
            raise CallError(Error.cudaErrorInvalidValue, "the graph's dependencies form a cycle") from None
        return cls(nodes, copies)

    def add(self, process: "Process", work: Work, dependencies: Iterable[GraphNode]) -> GraphNode:
        node = GraphNode(work, list(dependencies), process.return_addresses)
        self.nodes.append(node)
        process.add_handle(node)
        return node

    def run(self, process: "Process", stream: Stream) -> None:
        """Each branch gets a stream of its own, so that nodes with no path between them can race."""
        context = process.context
        started = Event()
        context.record(started, stream)
        finished: dict[GraphNode | None, Event] = {None: started}
        branch_ends: dict[GraphNode | None, Stream] = {None: stream}
        for node in self.nodes:
            awaited: list[GraphNode | None] = [*node.dependencies] or [None]
            # Where branches join, the program's own stream goes on, so that findings can name it.
            open_ends = (end for end in awaited if end in branch_ends)
            continued = sorted(open_ends, key=lambda end: branch_ends[end] is not stream)
            branch = branch_ends.pop(continued[0]) if continued else self._branch(process, len(branch_ends))
            for earlier in awaited:
                context.wait(branch, finished[earlier])
            if node.is_enabled and not process.context_error:
                with process.on_behalf_of(node.return_addresses):
                    node.work.run(branch)
            finished[node] = Event()
            context.record(finished[node], branch)
            branch_ends[node] = branch
        for end in branch_ends:
            context.wait(stream, finished[end])

    def _branch(self, process: "Process", number: int) -> Stream:
        if number not in self.branches:
            self.branches[number] = process.context.create_stream(is_blocking=False, noun="graph branch")
        return self.branches[number]


class Executable(Graph):
    noun = "instantiated graph"


@dataclass(eq=False)
class Capture:
    """From cudaStreamBeginCapture to cudaStreamEndCapture."""

    graph: Graph
    mode: CaptureMode
    thread: int
    queues: list["Queue"]
    """The one that began it, then those that have joined it by waiting for an event."""
    is_invalidated: bool = False

    def invalidate(self, error: Error, why: str) -> CallError:
        self.is_invalidated = True
        return CallError(error, why)


@dataclass(eq=False)
class Queue(Handle):
    """A cudaStream_t."""

    noun = "stream"

    stream: Stream
    priority: int = 0
    attributes: dict[int, bytes] = field(default_factory=dict)
    capture: Capture | None = None
    last_nodes: list[GraphNode] = field(default_factory=list)
    """While it is captured, what its next node will depend on."""

    @classmethod
    def find(cls, process: "Process", number: int) -> "Queue":
        if number == _PER_THREAD_STREAM or (
            number == _NULL_STREAM and process.request.signature.has_per_thread_default
        ):
            thread = process.thread
            thread.queue = thread.queue or Queue(process.context.create_stream())
            return thread.queue
        return super().find(process, number or LEGACY_STREAM)

    @classmethod
    def default(cls, process: "Process") -> "Queue":
        """For a call that takes no stream."""
        return cls.find(process, _NULL_STREAM)

    def put(self, process: "Process", work: Work) -> None:
        if not self.capture:
            if process.captures and self.number == LEGACY_STREAM:
                _refuse_to_wait_for_captures(process.captures)
            work.run(self.stream)
        elif self.capture.is_invalidated:
            raise QuietCallError(Error.cudaErrorStreamCaptureInvalidated)
        else:
            self.last_nodes = [self.capture.graph.add(process, work, self.last_nodes)]


def _refuse_to_wait_for_captures(captures: list[Capture]) -> None:
    """For work in the default stream."""
    for capture in captures:
        if any(queue.stream.is_blocking for queue in capture.queues):
            why = "the default stream would wait for a stream that is being captured"
            raise capture.invalidate(Error.cudaErrorStreamCaptureImplicit, why)


@dataclass(eq=False)
class Marker(Handle):
    """A cudaEvent_t."""

    noun = "event"

    is_timed: bool
    event: Event = field(default_factory=Event)
    capture: Capture | None = None
    """The one in which it was last recorded."""
    last_nodes: list[GraphNode] = field(default_factory=list)


def refuse_during_capture(process: "Process") -> None:
    """For a call that allocates or waits, which a graph could not repeat."""
    for capture in process.captures:
        mode = process.thread.capture_mode
        is_own = capture.thread == process.request.thread
        is_strict = CaptureMode.cudaStreamCaptureModeRelaxed not in (mode, capture.mode)
        is_global = mode == capture.mode == CaptureMode.cudaStreamCaptureModeGlobal
        if is_global or (is_own and is_strict):
            why = "it is not allowed while a stream is being captured"
            raise capture.invalidate(Error.cudaErrorStreamCaptureUnsupported, why)
