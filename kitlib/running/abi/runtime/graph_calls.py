"""Graphs: captured from streams, or built node by node."""

import struct
from collections.abc import Callable
from typing import Any

from cuda.bindings import runtime

from kitlib.running.abi.call_table import add_call, call, call_without_device, parameter_types
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.runtime.copy_calls import copy_3d_work
from kitlib.running.abi.runtime.launch_calls import kernel_work
from kitlib.running.cuda import launching
from kitlib.running.cuda.device import check_device
from kitlib.running.cuda.errors import Error, QuietCallError, check_flags, invalid_value
from kitlib.running.cuda.launching import Configuration
from kitlib.running.cuda.memory import pools, transfers
from kitlib.running.cuda.memory.transfers import Extent, Pitched
from kitlib.running.cuda.streams import capture, synchronization
from kitlib.running.cuda.streams.capture import CaptureMode
from kitlib.running.cuda.streams.graphs import Executable, Graph, Node, Update
from kitlib.running.cuda.streams.order import Event, Stream
from kitlib.running.cuda.streams.work import NO_WORK, NodeType, Work

_UNION_OFFSET = 16
"""In a cudaGraphNodeParams. Each member starts as the struct that its own call takes."""
_COPY_OFFSET = 16
"""Of the cudaMemcpy3DParms in a cudaMemcpyNodeParams."""
_ALLOCATION = struct.Struct("8xii72x16xQQ")  # cudaMemAllocNodeParams: its location, its size and its address
_COPY_BYTES = 160  # of a cudaMemcpy3DParms

# Capture


@call
def cudaStreamBeginCapture(process: Process, stream: Stream, mode: int) -> None:
    capture.begin(process.context, stream, CaptureMode.of(mode))


@call
def cudaStreamEndCapture(process: Process, stream: Stream, result: Pointer) -> None:
    result.set_if_given(0)
    result.set_if_given(capture.end(process.context, stream).handle)


@call
def cudaStreamIsCapturing(process: Process, stream: Stream, status: Pointer) -> None:
    status.set(capture.status(process.context, stream))


@call
def cudaStreamGetCaptureInfo(
    process: Process,
    stream: Stream,
    status: Pointer,
    identifier: Pointer,
    graph: Pointer,
    dependencies: Pointer,
    edges: Pointer,
    count: Pointer,
) -> None:
    cudaStreamIsCapturing(process, stream, status)
    if ongoing := capture.capture_of(process.context, stream):
        nodes = ongoing.last_nodes[stream]
        identifier.set_if_given(ongoing.graph.handle)
        graph.set_if_given(ongoing.graph.handle)
        if dependencies:
            dependencies.set(process.constant(_handles(nodes)))
        if edges:
            edges.set(process.constant(bytes(8 * len(nodes))))
        count.set_if_given(len(nodes))


@call
def cudaStreamUpdateCaptureDependencies(
    process: Process, stream: Stream, nodes: Pointer, edges: int, count: int, replaces: int
) -> None:
    last_nodes = capture.ongoing(process.context, stream).last_nodes
    last_nodes[stream] = list(dict.fromkeys(([] if replaces else last_nodes[stream]) + _nodes(process, nodes, count)))


@call_without_device
def cudaThreadExchangeStreamCaptureMode(process: Process, mode: Pointer) -> None:
    thread = process.context.thread
    before = thread.capture_mode
    thread.capture_mode = CaptureMode.of(mode.number())
    mode.set(before)


# Building


@call
def cudaGraphCreate(process: Process, result: Pointer, flags: int) -> None:
    check_flags(flags, 0)
    result.set(process.resources.add(Graph()).handle)


@call
def cudaGraphClone(process: Process, result: Pointer, graph: Graph) -> None:
    result.set(graph.clone(process.context).handle)


@call
def cudaGraphDestroy(process: Process, graph: Graph) -> None:
    graph.destroy(process.context)


def _node_call(make_work: Callable[..., Work]) -> Callable[..., Work]:
    """Adds a call whose first four parameters say where a node goes. `make_work` takes the others."""

    def add_node(process: Process, result: Pointer, graph: Graph, after: Pointer, count: int, *others: Any) -> None:
        result.set(graph.add(process.context, make_work(process, *others), _nodes(process, after, count)).handle)

    add_call(make_work.__name__, add_node, [Pointer, Graph, Pointer, int, *parameter_types(make_work)])
    return make_work


@_node_call
def cudaGraphAddEmptyNode(process: Process) -> Work:
    return NO_WORK


@_node_call
def cudaGraphAddKernelNode(process: Process, parameters: Pointer) -> Work:
    layout = struct.Struct("Q3I3IIQQ")
    function, *sizes, shared, arguments, extra = layout.unpack(parameters.read(layout.size))
    if extra:
        raise process.context.refuse_feature("a kernel node's `extra` arguments")
    configuration = Configuration(tuple(sizes[:3]), tuple(sizes[3:]), shared)
    return kernel_work(process, function, configuration, Pointer(process, arguments, 8))


@_node_call
def cudaGraphAddMemcpyNode(process: Process, parameters: Pointer) -> Work:
    return copy_3d_work(process, parameters, waits=False)


@_node_call
def cudaGraphAddMemcpyNode1D(process: Process, target: int, source: int, size: int, kind: int) -> Work:
    return transfers.copy_bytes(process.context, target, source, size, kind, waits=False)


@_node_call
def cudaGraphAddMemsetNode(process: Process, parameters: Pointer) -> Work:
    address, pitch, value, element_bytes, width, height = struct.unpack("QQ4sIQQ", parameters.read(40))
    if element_bytes not in (1, 2, 4):
        raise invalid_value(f"an element cannot have {element_bytes} bytes")
    extent = Extent(width * element_bytes, height)
    return transfers.fill(process.context, Pitched(address, pitch), extent, value[:element_bytes], waits=False)


@_node_call
def cudaGraphAddHostNode(process: Process, parameters: Pointer) -> Work:
    return process.callback_work(*parameters.numbers(2))


@_node_call
def cudaGraphAddChildGraphNode(process: Process, child: Graph) -> Work:
    return child.as_child(process.context)


@_node_call
def cudaGraphAddEventRecordNode(process: Process, event: Event) -> Work:
    return synchronization.record_work(process.context, event)


@_node_call
def cudaGraphAddEventWaitNode(process: Process, event: Event) -> Work:
    return synchronization.wait_work(process.context, event)


@_node_call
def cudaGraphAddMemAllocNode(process: Process, parameters: Pointer) -> Work:
    kind, device, size, _ = _ALLOCATION.unpack(parameters.read(_ALLOCATION.size))
    if kind != runtime.cudaMemLocationType.cudaMemLocationTypeDevice or not size:
        raise invalid_value("it needs a size, and a location on the device")
    check_device(device)
    buffer, work = pools.allocation_work(process.context, size)
    parameters.at(_ALLOCATION.size - 8, 8).set(buffer.address)
    return work


@_node_call
def cudaGraphAddMemFreeNode(process: Process, address: int) -> Work:
    return pools.free_work(process.context, address)


@call
def cudaGraphAddNode(
    process: Process, result: Pointer, graph: Graph, after: Pointer, edges: int, count: int, parameters: Pointer
) -> None:
    result.set(graph.add(process.context, _any_work(process, parameters), _nodes(process, after, count)).handle)


def _any_work(process: Process, parameters: Pointer) -> Work:
    """From a cudaGraphNodeParams."""
    context = process.context
    member = parameters.at(_UNION_OFFSET, 8)
    match parameters.at(0, 4).number():
        case NodeType.KERNEL:
            return cudaGraphAddKernelNode(process, member)
        case NodeType.COPY:
            return cudaGraphAddMemcpyNode(process, member.at(_COPY_OFFSET, _COPY_BYTES))
        case NodeType.MEMSET:
            return cudaGraphAddMemsetNode(process, member)
        case NodeType.HOST:
            return cudaGraphAddHostNode(process, member)
        case NodeType.GRAPH:
            return Graph.find(context, member.number()).as_child(context)
        case NodeType.EMPTY:
            return NO_WORK
        case NodeType.WAIT:
            return synchronization.wait_work(context, Event.find(context, member.number()))
        case NodeType.RECORD:
            return synchronization.record_work(context, Event.find(context, member.number()))
        case NodeType.ALLOCATION:
            return cudaGraphAddMemAllocNode(process, member)
        case NodeType.FREE:
            return pools.free_work(context, member.number())
        case other:
            raise context.refuse_feature(f"a node of type {other}")


@call
def cudaGraphAddDependencies(
    process: Process, graph: Graph, earlier: Pointer, later: Pointer, edges: int, count: int
) -> None:
    for dependency, node in zip(_nodes(process, earlier, count), _nodes(process, later, count), strict=True):
        graph.add_dependency(dependency, node)


@call
def cudaGraphKernelNodeSetParams(process: Process, node: Node, parameters: Pointer) -> None:
    node.set_work(cudaGraphAddKernelNode(process, parameters))


@call
def cudaGraphNodeSetParams(process: Process, node: Node, parameters: Pointer) -> None:
    node.set_work(_any_work(process, parameters))


@call
def cudaGraphGetNodes(process: Process, graph: Graph, result: Pointer, count: Pointer) -> None:
    _list_nodes(graph.nodes, result, count)


@call
def cudaGraphGetRootNodes(process: Process, graph: Graph, result: Pointer, count: Pointer) -> None:
    _list_nodes([node for node in graph.nodes if not node.dependencies], result, count)


@call
def cudaGraphNodeGetType(process: Process, node: Node, result: Pointer) -> None:
    result.set(node.work.type)


def _nodes(process: Process, handles: Pointer, count: int) -> list[Node]:
    return [Node.find(process.context, handle) for handle in handles.numbers(count)]


def _handles(nodes: list[Node]) -> bytes:
    return struct.pack(f"{len(nodes)}Q", *(node.handle for node in nodes))


def _list_nodes(nodes: list[Node], result: Pointer, count: Pointer) -> None:
    """With no array to fill, the call only counts."""
    if result:
        room = count.number()
        nodes = nodes[:room]
        result.set(_handles(nodes).ljust(8 * room, b"\0"))
    count.set(len(nodes))


# Running


@call
def cudaGraphInstantiate(process: Process, result: Pointer, graph: Graph, flags: int) -> None:
    result.set(Executable.of(process.context, graph, flags).handle)


@call
def cudaGraphInstantiateWithFlags(process: Process, result: Pointer, graph: Graph, flags: int) -> None:
    cudaGraphInstantiate(process, result, graph, flags)


@call
def cudaGraphUpload(process: Process, executable: Executable, stream: Stream) -> None:
    """It only makes a GPU's first launch faster."""


@call
def cudaGraphLaunch(process: Process, executable: Executable, stream: Stream) -> None:
    launching.launch_graph(process.context, executable, stream)


@call
def cudaGraphExecDestroy(process: Process, executable: Executable) -> None:
    process.resources.destroy(executable)


@call
def cudaGraphExecKernelNodeSetParams(process: Process, executable: Executable, node: Node, parameters: Pointer) -> None:
    cudaGraphKernelNodeSetParams(process, executable.instance_of(node), parameters)


@call
def cudaGraphExecNodeSetParams(process: Process, executable: Executable, node: Node, parameters: Pointer) -> None:
    cudaGraphNodeSetParams(process, executable.instance_of(node), parameters)


@call
def cudaGraphNodeSetEnabled(process: Process, executable: Executable, node: Node, is_enabled: int) -> None:
    executable.instance_of(node).is_enabled = bool(is_enabled)


@call
def cudaGraphExecUpdate(process: Process, executable: Executable, graph: Graph, result: Pointer) -> None:
    """Programs try it and fall back on instantiating, so its failure is no finding."""
    outcome = executable.update(graph)
    result.set_if_given(outcome)
    if outcome != Update.SUCCESS:
        raise QuietCallError(Error.cudaErrorGraphExecUpdateFailure)
