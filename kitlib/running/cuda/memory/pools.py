"""Stream-ordered memory: that of pools, and that of graphs."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING

from kitlib.running.cuda.errors import CallError, Error, invalid_value
from kitlib.running.cuda.handles import Resource
from kitlib.running.cuda.memory.allocations import check_room, free_in, to_be_freed
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.races import ALLOCATION
from kitlib.running.cuda.streams.work import NodeType, Work
from kitlib.running.ptx.syntax import round_up
from kitlib.units import MIB, format_bytes

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_CHUNK_BYTES = 32 * MIB


class PoolAttribute(IntEnum):
    """The values are those of cudaMemPoolAttr."""

    FOLLOWS_EVENTS = 1
    IS_OPPORTUNISTIC = 2
    ADDS_DEPENDENCIES = 3
    RELEASE_THRESHOLD = 4
    RESERVED = 5
    MOST_RESERVED = 6
    USED = 7
    MOST_USED = 8


@dataclass(eq=False)
class Pool(Resource):
    """It keeps nothing back, since an address that is never used again shows a stale pointer."""

    noun = "memory pool"
    wrong_handle = Error.cudaErrorInvalidValue

    max_bytes: int = 0
    """0 for no limit."""
    used_bytes: int = 0
    attributes: dict[int, int] = field(default_factory=lambda: dict.fromkeys(range(1, 4), 1))

    def attribute(self, attribute: int) -> int:
        if attribute in (PoolAttribute.RESERVED, PoolAttribute.USED):
            return self.used_bytes
        return self.attributes.get(attribute, 0)

    def take(self, size: int) -> None:
        if self.max_bytes and self.used_bytes + size > round_up(self.max_bytes, _CHUNK_BYTES):
            room = f"{format_bytes(self.used_bytes)} of the pool's {format_bytes(self.max_bytes)} is in use"
            why = f"{format_bytes(size)} was asked for, and {room}"
            raise CallError(Error.cudaErrorMemoryAllocation, why)
        self.used_bytes += size
        for highest in (PoolAttribute.MOST_RESERVED, PoolAttribute.MOST_USED):
            self.attributes[highest] = max(self.attribute(highest), self.used_bytes)


def default_pool(context: "Context") -> Pool:
    settings = context.settings
    settings.default_pool = settings.default_pool or context.device.resources.add(Pool())
    return settings.default_pool


def current_pool(context: "Context") -> Pool:
    return context.settings.current_pool or default_pool(context)


def destroy_pool(context: "Context", pool: Pool) -> None:
    if pool is default_pool(context):
        raise invalid_value("the default pool cannot be destroyed")
    if pool is context.settings.current_pool:
        context.settings.current_pool = None
    context.device.resources.destroy(pool)


def allocate(context: "Context", size: int, pool: Pool, stream: Stream) -> Buffer | None:
    """Only work that follows the stream's may use it. In a capture it is the graph's, and not yet allocated."""
    if not size:
        return None
    if capture.capture_of(context, stream):
        buffer, work = allocation_work(context, size)
        context.submit(stream, work)
        return buffer
    _refuse_during_capture(context, stream)
    check_room(context, size)
    pool.take(size)
    buffer = _hand_over(context, context.allocate(size), stream)
    context.allocations.pools[buffer] = pool
    return buffer


def free(context: "Context", address: int, stream: Stream) -> None:
    is_captured = capture.capture_of(context, stream)
    if not is_captured:
        _refuse_during_capture(context, stream)
    if address and is_captured:
        context.submit(stream, free_work(context, address))
    elif address:
        free_in(context, to_be_freed(context, address), stream)


def _refuse_during_capture(context: "Context", stream: Stream) -> None:
    capture.refuse_implicit_wait(context, stream)
    capture.refuse_unsafe_call(context)


def _hand_over(context: "Context", buffer: Buffer, stream: Stream) -> Buffer:
    context.allocations.flags[buffer] = 0
    context.enqueue(ALLOCATION, stream, [Footprint(buffer, "write", 0, buffer.size)])
    return buffer


# A graph's memory keeps its address, and is a new buffer at each launch.


def allocation_work(context: "Context", size: int) -> tuple[Buffer, Work]:
    """With the buffer that holds the address meanwhile."""
    memory = context.device.memory
    check_room(context, size)
    placeholder = memory.reserve_for_graph(size)
    placeholder.allocated_by = context.host_stack()

    def run(stream: Stream) -> None:
        check_room(context, size)
        _hand_over(context, context.admit(memory.allocate_again(placeholder)), stream)

    return placeholder, Work(NodeType.ALLOCATION, run, fixed=placeholder.address)


def free_work(context: "Context", address: int) -> Work:
    buffer = context.buffer_at(address)
    if not buffer or not buffer.is_of_graph or buffer.address != address:
        raise invalid_value("a graph can free only what a graph has allocated")
    return Work(NodeType.FREE, lambda stream: free_in(context, to_be_freed(context, address), stream), fixed=address)
