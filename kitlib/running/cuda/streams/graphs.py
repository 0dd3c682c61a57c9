"""Graphs, and the instantiated graphs that can be launched."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, Self

from kitlib.running.cuda.errors import CallError, Error, check_flags, invalid_value
from kitlib.running.cuda.handles import Resource
from kitlib.running.cuda.streams.order import Stream, VectorClock
from kitlib.running.cuda.streams.work import NodeType, Work
from kitlib.running.places import Stack

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_AUTO_FREE = 1
_INSTANTIATION_FLAGS = 0b1111


@dataclass(eq=False)
class Node(Resource):
    noun = "node of a graph"
    wrong_handle = Error.cudaErrorInvalidValue

    graph: "Graph"
    work: Work
    stack: Stack
    """Of the call that made it, where its findings belong."""
    dependencies: list["Node"] = field(default_factory=list)
    is_enabled: bool = True

    def set_work(self, work: Work) -> None:
        if work.type != self.work.type:
            raise invalid_value("the node is of another type")
        work.check()
        self.work = work


@dataclass(eq=False)
class Graph(Resource):
    noun = "graph"
    wrong_handle = Error.cudaErrorInvalidValue

    nodes: list[Node] = field(default_factory=list)
    copies: dict[Node, Node] = field(default_factory=dict)
    """If it was copied from another graph, its own node for each of the other's."""
    _branches: list[Stream] = field(default_factory=list)

    @classmethod
    def copy_of(cls, original: "Graph") -> Self:
        """With its nodes in an order in which they can run."""
        graph = cls()
        graph.copies = {node: replace(node, graph=graph) for node in original.nodes}
        for copy in graph.copies.values():
            copy.dependencies = [graph.copies[node] for node in copy.dependencies]
        sorter = TopologicalSorter({node: node.dependencies for node in graph.copies.values()})
        try:
            graph.nodes = list(sorter.static_order())
        except CycleError:
            raise invalid_value("the graph's dependencies form a cycle") from None
        return graph

    @property
    def has_memory_nodes(self) -> bool:
        return bool(self.addresses(NodeType.ALLOCATION) or self.addresses(NodeType.FREE))

    def addresses(self, type: NodeType) -> list[Any]:
        """Those that it allocates, or those that it frees."""
        return [node.work.fixed for node in self.nodes if node.work.type == type]

    def add(self, context: "Context", work: Work, dependencies: Sequence[Node]) -> Node:
        work.check()
        if work.type == NodeType.FREE and work.fixed in self.addresses(NodeType.FREE):
            raise invalid_value("the graph already frees that memory")
        node = Node(self, work, context.host_stack())
        for dependency in dependencies:
            self.add_dependency(dependency, node)
        self.nodes.append(node)
        return context.device.resources.add(node)

    def add_dependency(self, earlier: Node, later: Node) -> None:
        if not earlier.graph is later.graph is self:
            raise invalid_value("a node is of another graph")
        if earlier is later or earlier in later.dependencies:
            raise invalid_value("a node would depend on itself, or twice on one node")
        later.dependencies.append(earlier)

    def clone(self, context: "Context") -> "Graph":
        clone = self._duplicate()
        for node in clone.nodes:
            context.device.resources.add(node)
        return context.device.resources.add(clone)

    def as_child(self, context: "Context") -> Work:
        child = self._duplicate()
        return Work(NodeType.GRAPH, lambda stream: child.run(context, stream))

    def destroy(self, context: "Context") -> None:
        for resource in (self, *self.nodes):
            context.device.resources.destroy(resource)

    def run(self, context: "Context", stream: Stream) -> None:
        """Each branch gets a stream of its own, so that nodes with no path between them can race."""
        order = context.order
        finished: dict[Node | None, VectorClock] = {None: order.mark(stream)}
        branch_ends: dict[Node | None, Stream] = {None: stream}
        for node in self.nodes:
            awaited: list[Node | None] = [*node.dependencies] or [None]
            # Where branches join, the program's own stream goes on, so that findings can name it.
            open_ends = (end for end in awaited if end in branch_ends)
            continued = sorted(open_ends, key=lambda end: branch_ends[end] is not stream)
            branch = branch_ends.pop(continued[0]) if continued else self._branch(len(branch_ends))
            for earlier in awaited:
                order.follow(branch, finished[earlier])
            if node.is_enabled and not context.sticky_error:
                with context.on_behalf_of(node.stack):
                    node.work.run(branch)
            finished[node] = order.mark(branch)
            branch_ends[node] = branch
        for end in branch_ends:
            order.follow(stream, finished[end])

    def _branch(self, number: int) -> Stream:
        while len(self._branches) < number:
            self._branches.append(Stream(f"graph branch {len(self._branches) + 1}", is_blocking=False))
        return self._branches[number - 1]

    def _duplicate(self) -> "Graph":
        if self.has_memory_nodes:
            raise CallError(Error.cudaErrorNotSupported, "a graph that allocates or frees memory cannot be copied")
        return Graph.copy_of(self)


class Update(IntEnum):
    """The values are those of cudaGraphExecUpdateResult."""

    SUCCESS = 0
    TOPOLOGY_CHANGED = 2
    NODE_TYPE_CHANGED = 3
    PARAMETERS_CHANGED = 5


@dataclass(eq=False)
class Executable(Graph):
    noun = "instantiated graph"

    original: Graph | None = None
    frees_on_launch: bool = False
    """Whether a launch first frees what the last one left allocated."""
    _last_launch: VectorClock = field(default_factory=dict)

    @classmethod
    def of(cls, context: "Context", graph: Graph, flags: int = 0) -> "Executable":
        check_flags(flags, _INSTANTIATION_FLAGS)
        resources = context.device.resources
        others = (each for each in resources.values() if isinstance(each, Executable))
        if graph.has_memory_nodes and any(other.original is graph for other in others):
            why = "a graph that allocates or frees memory can have only one instance at a time"
            raise CallError(Error.cudaErrorNotSupported, why)
        executable = cls.copy_of(graph)
        executable.original = graph
        executable.frees_on_launch = bool(flags & _AUTO_FREE)
        return resources.add(executable)

    def instance_of(self, node: Node) -> Node:
        if node not in self.copies:
            raise invalid_value("the node is not of the graph that was instantiated")
        return self.copies[node]

    def follow_last_launch(self, context: "Context", stream: Stream) -> None:
        """Its launches never overlap, in whatever streams they are."""
        context.order.follow(stream, self._last_launch)

    def run(self, context: "Context", stream: Stream) -> None:
        self.follow_last_launch(context, stream)
        super().run(context, stream)
        self._last_launch = context.order.mark(stream)

    def update(self, graph: Graph) -> Update:
        updated = Graph.copy_of(graph)
        if _edges(updated) != _edges(self):
            return Update.TOPOLOGY_CHANGED
        pairs = list(zip(self.nodes, updated.nodes, strict=True))
        if any(node.work.type != new.work.type for node, new in pairs):
            return Update.NODE_TYPE_CHANGED
        if any(node.work.type == NodeType.MEMSET and node.work.fixed != new.work.fixed for node, new in pairs):
            return Update.PARAMETERS_CHANGED
        for node, new in pairs:
            node.work = new.work
            node.stack = new.stack
        return Update.SUCCESS


def _edges(graph: Graph) -> list[list[int]]:
    positions = {node: position for position, node in enumerate(graph.nodes)}
    return [[positions[earlier] for earlier in node.dependencies] for node in graph.nodes]
