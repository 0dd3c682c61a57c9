"""What can be put in a stream, or be a node of a graph."""

from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import NamedTuple

from kitlib.running.cuda.streams.order import Stream


class NodeType(IntEnum):
    """The values are those of cudaGraphNodeType."""

    KERNEL = 0
    COPY = 1
    MEMSET = 2
    HOST = 3
    GRAPH = 4
    EMPTY = 5
    WAIT = 6
    RECORD = 7
    ALLOCATION = 10
    FREE = 11


class Work(NamedTuple):
    """A launch, a copy or the like, with its arguments as they were when it was asked for."""

    type: NodeType
    run: Callable[[Stream], object]
    check: Callable[[], object] = lambda: None
    """Fails as `run` would, but does nothing. It is called when the work becomes a node."""
    fixed: Hashable = None
    """What of it an update of an instantiated graph cannot change."""


NO_WORK = Work(NodeType.EMPTY, lambda stream: None)
