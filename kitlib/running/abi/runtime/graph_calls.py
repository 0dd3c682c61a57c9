"""Graphs: captured from streams, or built node by node."""

import struct
from collections.abc import Callable
from typing import Any

from cuda.bindings import runtime
from cuda.bindings.runtime import cudaGraphExecUpdateResult as UpdateResult
from cuda.bindings.runtime import cudaStreamCaptureStatus as CaptureStatus

from kitlib.running.abi.call_table import add_call, call_without_context, parameter_types, runtime_call
from kitlib.running.abi.launching import Chevrons, launching
from kitlib.running.abi.parameters import Dim3, Extent, Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.queues import (
    LEGACY_STREAM,
    NO_WORK,
    Capture,
    CaptureMode,
    Executable,
    Graph,
    GraphNode,
    Marker,
    NodeType,
    Queue,
    Work,
)
from kitlib.running.abi.runtime.copy_calls import copying_3d
from kitlib.running.abi.runtime.stream_calls import calling_back, recording, waiting
from kitlib.running.abi.transfers import Pitched, copying_bytes, filling
from kitlib.running.cuda.errors import CallError, Error, QuietCallError

# Capture


@runtime_call
def cudaStreamBeginCapture(process: Process, queue: Queue, mode: int) -> None:
    if queue.number == LEGACY_STREAM:
        raise CallError(Error.cudaErrorStreamCaptureUnsupported, "the default stream cannot be captured")
    if queue.capture:
        raise CallError(Error.cudaErrorIllegalState, "the stream is already being captured")
    queue.capture = Capture(Graph(), _capture_mode(mode), process.request.thread, [queue])
    process.add_handle(queue.capture.graph)
    process.captures.append(queue.capture)


@runtime_call
def cudaStreamEndCapture(process: Process, queue: Queue, result: Pointer) -> None:
    capture = queue.capture
    if capture is None:
        raise CallError(Error.cudaErrorIllegalState, "the stream is not being captured")
    if queue is not capture.queues[0]:
        raise capture.invalidate(Error.cudaErrorStreamCaptureUnmatched, "the capture began in another stream")
    awaited = {node for later in capture.graph.nodes for node in later.dependencies} | set(queue.last_nodes)
    is_joined = awaited.issuperset(capture.graph.nodes)
    process.captures.remove(capture)
    for member in capture.queues:
        member.capture = None
        member.last_nodes = []
    result.set_if_given(capture.graph.number if is_joined and not capture.is_invalidated else 0)
    if capture.is_invalidated:
        raise QuietCallError(Error.cudaErrorStreamCaptureInvalidated)
    if not is_joined:
        why = "this stream has not waited for the work of another stream that joined the capture"
        raise CallError(Error.cudaErrorStreamCaptureUnjoined, why)


@runtime_call
def cudaStreamIsCapturing(process: Process, queue: Queue, status: Pointer) -> None:
    if not queue.capture:
        status.set(CaptureStatus.cudaStreamCaptureStatusNone)
    elif queue.capture.is_invalidated:
        status.set(CaptureStatus.cudaStreamCaptureStatusInvalidated)
    else:
        status.set(CaptureStatus.cudaStreamCaptureStatusActive)


@runtime_call
def cudaStreamGetCaptureInfo(
    process: Process,
    queue: Queue,
    status: Pointer,
    identifier: Pointer,
    graph: Pointer,
    dependencies: Pointer,
    edges: Pointer,
    count: Pointer,
) -> None:
    cudaStreamIsCapturing(process, queue, status)
    if queue.capture:
        identifier.set_if_given(queue.capture.graph.number)
        graph.set_if_given(queue.capture.graph.number)
        if dependencies:
            dependencies.set(process.constant(_handles(queue.last_nodes)))
        if edges:
            edges.set(process.constant(bytes(8 * len(queue.last_nodes))))
        count.set_if_given(len(queue.last_nodes))


@runtime_call
def cudaStreamUpdateCaptureDependencies(
    process: Process, queue: Queue, nodes: Pointer, edges: int, count: int, replaces: int
) -> None:
    if not queue.capture:
        raise CallError(Error.cudaErrorIllegalState, "the stream is not being captured")
    queue.last_nodes = ([] if replaces else queue.last_nodes) + _nodes(process, nodes, count)


@call_without_context
def cudaThreadExchangeStreamCaptureMode(process: Process, mode: Pointer) -> None:
    before = process.thread.capture_mode
    process.thread.capture_mode = _capture_mode(mode.number())
    mode.set(before)


def _capture_mode(number: int) -> CaptureMode:
    if number not in list(CaptureMode):
        raise CallError(Error.cudaErrorInvalidValue, f"{number} is not a mode of capture")
    return CaptureMode(number)


# Building


@runtime_call
def cudaGraphCreate(process: Process, result: Pointer, flags: int) -> None:
    result.set(process.add_handle(Graph()))


@runtime_call
def cudaGraphClone(process: Process, result: Pointer, graph: Graph) -> None:
    clone = Graph.copy_of(graph)
    for node in clone.nodes:
        process.add_handle(node)
    result.set(process.add_handle(clone))


@runtime_call
def cudaGraphDestroy(process: Process, graph: Graph) -> None:
    for handle in [graph, *graph.nodes]:
        process.handles.pop(handle.number, None)


def _node_call(make_work: Callable[..., Work]) -> None:
    """Adds a call whose first four parameters say where a node goes. `make_work` takes the others."""

    def add_node(process: Process, result: Pointer, graph: Graph, after: Pointer, count: int, *others: Any) -> None:
        node = graph.add(process, make_work(process, *others), _nodes(process, after, count))
        result.set(node.number)

    add_call(make_work.__name__, add_node, [Pointer, Graph, Pointer, int, *parameter_types(make_work)])


@_node_call
def cudaGraphAddEmptyNode(process: Process) -> Work:
    return NO_WORK


@_node_call
def cudaGraphAddKernelNode(process: Process, parameters: Pointer) -> Work:
    return _kernel_work(process, parameters)


@_node_call
def cudaGraphAddMemcpyNode(process: Process, parameters: Pointer) -> Work:
    return copying_3d(process, parameters, waits=False)


@_node_call
def cudaGraphAddMemcpyNode1D(process: Process, target: int, source: int, size: int, kind: int) -> Work:
    return copying_bytes(process, target, source, size, kind, waits=False)


@_node_call
def cudaGraphAddMemsetNode(process: Process, parameters: Pointer) -> Work:
    memset = parameters.struct(runtime.cudaMemsetParams)
    if memset.elementSize not in (1, 2, 4):
        raise CallError(Error.cudaErrorInvalidValue, f"an element cannot have {memset.elementSize} bytes")
    extent = Extent(memset.width * memset.elementSize, memset.height)
    pattern = memset.value.to_bytes(4, "little")[: memset.elementSize]
    return filling(process, Pitched(memset.dst, memset.pitch), extent, pattern, waits=False)


@_node_call
def cudaGraphAddHostNode(process: Process, parameters: Pointer) -> Work:
    function, data = parameters.numbers(2)
    return calling_back(process, function, data)


@_node_call
def cudaGraphAddChildGraphNode(process: Process, child: Graph) -> Work:
    return _graph_work(process, Graph.copy_of(child))


@_node_call
def cudaGraphAddEventRecordNode(process: Process, marker: Marker) -> Work:
    return recording(process, marker)


@_node_call
def cudaGraphAddEventWaitNode(process: Process, marker: Marker) -> Work:
    return waiting(process, marker)


@runtime_call
def cudaGraphAddDependencies(
    process: Process, graph: Graph, earlier: Pointer, later: Pointer, edges: int, count: int
) -> None:
    for dependency, node in zip(_nodes(process, earlier, count), _nodes(process, later, count), strict=True):
        node.dependencies.append(dependency)


@runtime_call
def cudaGraphKernelNodeSetParams(process: Process, node: GraphNode, parameters: Pointer) -> None:
    node.work = _kernel_work(process, parameters)


@runtime_call
def cudaGraphGetNodes(process: Process, graph: Graph, result: Pointer, count: Pointer) -> None:
    _list_nodes(graph.nodes, result, count)


@runtime_call
def cudaGraphGetRootNodes(process: Process, graph: Graph, result: Pointer, count: Pointer) -> None:
    _list_nodes([node for node in graph.nodes if not node.dependencies], result, count)


@runtime_call
def cudaGraphNodeGetType(process: Process, node: GraphNode, result: Pointer) -> None:
    result.set(node.work.type)


def _nodes(process: Process, handles: Pointer, count: int) -> list[GraphNode]:
    return [GraphNode.find(process, number) for number in handles.numbers(count)]


def _handles(nodes: list[GraphNode]) -> bytes:
    return struct.pack(f"{len(nodes)}Q", *(node.number for node in nodes))


def _list_nodes(nodes: list[GraphNode], result: Pointer, count: Pointer) -> None:
    """With no array to fill, the call only counts."""
    if result:
        room = count.number()
        nodes = nodes[:room]
        result.set(_handles(nodes).ljust(8 * room, b"\0"))
    count.set(len(nodes))


def _kernel_work(process: Process, parameters: Pointer) -> Work:
    function, *sizes, shared, arguments, extra = struct.unpack_from("Q3I3IIQQ", parameters.read())
    if extra:
        raise process.refuse_feature("a kernel node's `extra` arguments")
    shape = Chevrons(Dim3(*sizes[:3]), Dim3(*sizes[3:]), shared)
    return launching(process, function, shape, Pointer(process, arguments, 8))


def _graph_work(process: Process, graph: Graph) -> Work:
    return Work(NodeType.cudaGraphNodeTypeGraph, lambda stream: graph.run(process, stream))


# Running


@runtime_call
def cudaGraphInstantiate(process: Process, result: Pointer, graph: Graph, flags: int) -> None:
    result.set(process.add_handle(Executable.copy_of(graph)))


@runtime_call
def cudaGraphInstantiateWithFlags(process: Process, result: Pointer, graph: Graph, flags: int) -> None:
    cudaGraphInstantiate(process, result, graph, flags)


@runtime_call
def cudaGraphUpload(process: Process, executable: Executable, queue: Queue) -> None:
    """It only makes a card's first launch faster."""


@runtime_call
def cudaGraphLaunch(process: Process, executable: Executable, queue: Queue) -> None:
    queue.put(process, _graph_work(process, executable))


@runtime_call
def cudaGraphExecDestroy(process: Process, executable: Executable) -> None:
    del process.handles[executable.number]


@runtime_call
def cudaGraphExecKernelNodeSetParams(
    process: Process, executable: Executable, node: GraphNode, parameters: Pointer
) -> None:
    _instance(executable, node).work = _kernel_work(process, parameters)


@runtime_call
def cudaGraphNodeSetEnabled(process: Process, executable: Executable, node: GraphNode, is_enabled: int) -> None:
    _instance(executable, node).is_enabled = bool(is_enabled)


@runtime_call
def cudaGraphExecUpdate(process: Process, executable: Executable, graph: Graph, result: Pointer) -> None:
    """Programs try it and fall back on instantiating, so a graph of another shape is no finding."""
    updated = Graph.copy_of(graph)
    outcome = runtime.cudaGraphExecUpdateResultInfo()
    if _outline(updated) != _outline(executable):
        outcome.result = UpdateResult.cudaGraphExecUpdateErrorTopologyChanged
        result.set_if_given(outcome)
        raise QuietCallError(Error.cudaErrorGraphExecUpdateFailure)
    for node, new in zip(executable.nodes, updated.nodes, strict=True):
        node.work = new.work
        node.return_addresses = new.return_addresses
    result.set_if_given(outcome)


def _instance(executable: Executable, node: GraphNode) -> GraphNode:
    if node not in executable.copies:
        raise CallError(Error.cudaErrorInvalidValue, "the node is not of the graph that was instantiated")
    return executable.copies[node]


def _outline(graph: Graph) -> list[tuple[NodeType, list[int]]]:
    positions = {node: position for position, node in enumerate(graph.nodes)}
    return [(node.work.type, [positions[earlier] for earlier in node.dependencies]) for node in graph.nodes]
