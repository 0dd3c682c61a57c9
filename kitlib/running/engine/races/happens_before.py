"""Whether one access happens before another.

Barriers are settled by comparing times. Fences and atomics build a graph instead, at a constant cost each:
a release node covers what its thread had done and acquired, a join node merges two others, and what a thread knows
is one node. The graph is searched only for a conflict that no barrier explains.
"""

from kitlib.running.engine.native.intrinsics import address_of, inlined, native, words
from kitlib.running.engine.state.growth import append
from kitlib.running.engine.state.reporting import stop
from kitlib.running.engine.state.shadow import (
    BLOCK_SHIFT,
    KIND_BITS,
    KIND_SHIFT,
    THREAD_BITS,
    THREAD_SHIFT,
    WARP_BITS,
    Level,
    Node,
)
from kitlib.running.engine.state.tables import MAX_ROWS
from kitlib.running.engine.state.threads import WHOLE_WARP, Block, Thread
from kitlib.running.engine.state.views import block_at, node_at, search_at, vector_clocks_at
from kitlib.running.engine.state.worker import Stop, Worker

_NODE_BYTES = Node.dtype.itemsize


@inlined
def kind_of(epoch: int) -> int:
    return (epoch & KIND_BITS) >> KIND_SHIFT


@inlined
def lane_of(epoch: int) -> int:
    return (epoch >> THREAD_SHIFT) & 31


@inlined
def block_of(worker: Worker, epoch: int) -> int:
    return (epoch & worker.launch.block_bits) >> BLOCK_SHIFT


@inlined
def time_of(worker: Worker, epoch: int) -> int:
    return epoch & worker.launch.time_bits


@inlined
def is_same_block(worker: Worker, one: int, other: int) -> bool:
    return not (one ^ other) & worker.launch.block_bits


@native
def cluster_of(worker: Worker, epoch: int) -> int:
    """The number of its cluster's first block."""
    launch = worker.launch
    number = block_of(worker, epoch)
    row, x = divmod(number, launch.grid_x)
    z, y = divmod(row, launch.grid_y)
    return (
        number - x % launch.cluster_x - launch.grid_x * (y % launch.cluster_y + launch.grid_y * (z % launch.cluster_z))
    )


@inlined
def site_number(worker: Worker, epoch: int) -> int:
    return (epoch & ~worker.launch.time_bits) >> worker.launch.site_shift


@inlined
def is_same_thread(worker: Worker, one: int, other: int) -> bool:
    return not (one ^ other) & (worker.launch.block_bits | THREAD_BITS)


@native
def tick(worker: Worker, block: Block, latest: int) -> int:
    """A time later than the epoch `latest`, and no earlier than any in the block."""
    time = time_of(worker, latest)
    if time == time_of(worker, 2**63 - 1):
        stop(worker, Stop.OUT_OF_MEMORY)
    else:
        block.time = max(block.time, time + (1 << worker.launch.time_shift))
    return block.time


@inlined
def set_time(worker: Worker, thread: Thread, time: int) -> None:
    thread.epoch += time - time_of(worker, thread.epoch)


@inlined
def is_before_barrier(worker: Worker, thread: Thread, earlier: int) -> bool:
    """Of the thread's block, or of the grid. An empty epoch, 0, is before everything."""
    if is_same_block(worker, earlier, thread.epoch):
        return earlier < worker.barrier
    return earlier < worker.grid_barrier


@inlined
def ordered_in_block(worker: Worker, thread: Thread, earlier: int) -> bool:
    """By a barrier of the block or the grid, or as the thread's own."""
    return is_before_barrier(worker, thread, earlier) or is_same_thread(worker, earlier, thread.epoch)


@inlined
def _last_met(block: Block, thread: Thread, lane: int) -> int:
    """The time before which that lane's accesses are ordered before the thread's, by barriers of the warp."""
    if not block.has_lanes:
        return thread.warp_time
    return max(thread.warp_time, words(block.lanes)[32 * thread.index + lane])


@native
def new_node(worker: Worker, left: int, right: int) -> int:
    number = append(worker, worker.detector.nodes, _NODE_BYTES)
    node = node_at(worker.detector.nodes.start, number)
    node.left = left
    node.right = right
    return number


@native
def join(worker: Worker, one: int, other: int) -> int:
    older = min(one, other)
    newer = max(one, other)
    node = node_at(worker.detector.nodes.start, newer)
    if older in (0, newer, node.left, node.right):
        return newer
    return new_node(worker, older, newer)


@native
def learn(worker: Worker, learner: int, teacher: int) -> None:
    """Adds one VectorClocks to another, by their addresses, as a barrier does."""
    into = vector_clocks_at(learner, 0)
    known = vector_clocks_at(teacher, 0)
    into.acquired = join(worker, into.acquired, known.acquired)
    into.seen = join(worker, into.seen, known.seen)
    into.seen_in_cluster = join(worker, into.seen_in_cluster, known.seen_in_cluster)
    into.seen_in_block = join(worker, into.seen_in_block, known.seen_in_block)
    into.counted = join(worker, into.counted, known.counted)
    into.released = join(worker, into.released, known.released)
    into.released_in_cluster = join(worker, into.released_in_cluster, known.released_in_cluster)
    into.released_in_block = join(worker, into.released_in_block, known.released_in_block)
    into.awaited = max(into.awaited, known.awaited)


@native
def _release_node(worker: Worker, block: Block, thread: Thread, left: int, lanes: int, lanes_time: int) -> int:
    number = new_node(worker, left, block.acquired)
    node = node_at(worker.detector.nodes.start, number)
    node.epoch = thread.epoch
    node.barrier = block.barrier
    node.lanes = lanes
    node.lanes_time = lanes_time
    node.previous = words(worker.detector.last_releases)[block.number]
    words(worker.detector.last_releases)[block.number] = number
    return number


@native
def publish(worker: Worker, block: Block, thread: Thread) -> int:
    """A node that covers all that is ordered before the thread now. Its later accesses get a later time."""
    set_time(worker, thread, tick(worker, block, thread.epoch))
    number = _release_node(worker, block, thread, thread.acquired, WHOLE_WARP, thread.warp_time)
    # Lanes that it met apart from the whole warp need a node for each time.
    covered = 0
    for lane in range(32 if block.has_lanes else 0):
        met = _last_met(block, thread, lane)
        if met > max(block.barrier, thread.warp_time) and not covered >> lane & 1:
            lanes = 0
            for other in range(lane, 32):
                if _last_met(block, thread, other) == met:
                    lanes |= 1 << other
            covered |= lanes
            number = _release_node(worker, block, thread, number, lanes, met)
    return number


@inlined
def _covers(worker: Worker, node: Node, earlier: int) -> bool:
    """For a release of the same block as `earlier`, at a later time."""
    if earlier < node.barrier or is_same_thread(worker, node.epoch, earlier):
        return True
    is_same_warp = not (node.epoch ^ earlier) & WARP_BITS
    return is_same_warp and node.lanes >> lane_of(earlier) & 1 != 0 and earlier < node.lanes_time


@inlined
def _marks(worker: Worker, number: int) -> int:
    return address_of(node_at(worker.detector.nodes.start, number))


@native
def is_reached(worker: Worker, level: int, own: int, blocks: int, number: int) -> bool:
    """Whether the node `number` is included in the node `own` or the node `blocks`."""
    if number > max(own, blocks):
        return False
    search = search_at(worker.detector.searches, level)
    # Marks stay valid while the roots are the same, so a thread that reads many results searches once.
    if search.roots != own * MAX_ROWS + blocks:
        search.roots = own * MAX_ROWS + blocks
        search.mark += 1
        search.at = max(own, blocks)
        words(_marks(worker, own))[level] = search.mark
        words(_marks(worker, blocks))[level] = search.mark
    # A node's parents are older than it, so one sweep downwards visits all that the roots reach.
    while search.at > number and words(_marks(worker, number))[level] != search.mark:
        node = node_at(worker.detector.nodes.start, search.at)
        if words(address_of(node))[level] == search.mark:
            words(_marks(worker, node.left))[level] = search.mark
            words(_marks(worker, node.right))[level] = search.mark
        search.at -= 1
        worker.budget -= 1
    return words(_marks(worker, number))[level] == search.mark


@native
def knows_release_of(worker: Worker, thread: Thread, level: int, earlier: int) -> bool:
    """Whether the thread knows, at this Level, of a release that covers `earlier`."""
    block = block_at(worker.block, 0)
    if level == Level.ACQUIRED:
        own = thread.acquired
        blocks = block.acquired
    elif level == Level.SEEN:
        own = thread.seen
        blocks = block.seen
    else:
        own = thread.counted
        blocks = block.counted
    if not own and not blocks:
        return False
    number = words(worker.detector.last_releases)[block_of(worker, earlier)]
    while number and earlier < time_of(worker, node_at(worker.detector.nodes.start, number).epoch):
        node = node_at(worker.detector.nodes.start, number)
        worker.budget -= 1
        may_be_known = number <= max(own, blocks)
        if may_be_known and _covers(worker, node, earlier) and is_reached(worker, level, own, blocks, number):
            return True
        number = node.previous
    return False


@native
def happens_before(worker: Worker, thread: Thread, earlier: int, bypasses_cache: bool) -> bool:
    """Whether the access `earlier` is ordered before the thread's next. One that `bypasses_cache` needs no acquire."""
    if ordered_in_block(worker, thread, earlier):
        return True
    is_same_warp = not (earlier ^ thread.epoch) & (worker.launch.block_bits | WARP_BITS)
    if is_same_warp and earlier < _last_met(block_at(worker.block, 0), thread, lane_of(earlier)):
        return True
    if not worker.detector.nodes.last:
        return False
    if knows_release_of(worker, thread, Level.ACQUIRED, earlier):
        return True
    return bypasses_cache and knows_release_of(worker, thread, Level.SEEN, earlier)
