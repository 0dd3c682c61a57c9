"""Whether one access happens before another.

Barriers are settled by comparing clocks. Fences and atomics build a graph instead, at a constant cost each:
a release node covers what its thread had done and acquired, a join node merges two others, and what a thread knows
is one node. The graph is searched only for a conflict that no barrier explains.
"""

from kitlib.running.engine.checks.tables import (
    BLOCK_SHIFT,
    KIND_BITS,
    KIND_SHIFT,
    MAX_NODES,
    THREAD_BITS,
    THREAD_SHIFT,
    WARP_BITS,
    Level,
    Node,
)
from kitlib.running.engine.scheduler.native import (
    address_of,
    block_at,
    inlined,
    knowledge_at,
    native,
    node_at,
    search_at,
    words,
)
from kitlib.running.engine.scheduler.reporting import stop
from kitlib.running.engine.scheduler.state import WHOLE_WARP, Block, Machine, Stop, Thread


@inlined
def kind_of(stamp: int) -> int:
    return (stamp & KIND_BITS) >> KIND_SHIFT


@inlined
def lane_of(stamp: int) -> int:
    return (stamp >> THREAD_SHIFT) & 31


@inlined
def block_of(machine: Machine, stamp: int) -> int:
    return (stamp & machine.block_bits) >> BLOCK_SHIFT


@inlined
def clock_of(machine: Machine, stamp: int) -> int:
    return stamp & machine.clock_bits


@inlined
def is_same_block(machine: Machine, one: int, other: int) -> bool:
    return not (one ^ other) & machine.block_bits


@inlined
def is_same_thread(machine: Machine, one: int, other: int) -> bool:
    return not (one ^ other) & (machine.block_bits | THREAD_BITS)


@native
def tick(machine: Machine, block: Block, latest: int) -> int:
    """A clock later than the stamp `latest`, and no earlier than any in the block."""
    clock = clock_of(machine, latest)
    if clock == clock_of(machine, 2**63 - 1):
        stop(machine, Stop.OUT_OF_ROOM)
    else:
        block.clock = max(block.clock, clock + (1 << machine.clock_shift))
    return block.clock


@inlined
def set_clock(machine: Machine, thread: Thread, clock: int) -> None:
    thread.stamp += clock - clock_of(machine, thread.stamp)


@inlined
def is_before_barrier(machine: Machine, thread: Thread, earlier: int) -> bool:
    """Of the thread's block, or of the grid. An empty stamp, 0, is before everything."""
    if is_same_block(machine, earlier, thread.stamp):
        return earlier < machine.barrier
    return earlier < machine.grid_barrier


@inlined
def ordered_in_block(machine: Machine, thread: Thread, earlier: int) -> bool:
    """By a barrier of the block or the grid, or as the thread's own."""
    return is_before_barrier(machine, thread, earlier) or is_same_thread(machine, earlier, thread.stamp)


@inlined
def _last_met(block: Block, thread: Thread, lane: int) -> int:
    """The clock before which that lane's accesses are ordered before the thread's, by barriers of the warp."""
    if not block.has_lanes:
        return thread.warp_clock
    return max(thread.warp_clock, words(block.lanes)[32 * thread.index + lane])


@native
def _new_node(machine: Machine, left: int, right: int) -> int:
    if machine.node_count + 1 == MAX_NODES:
        stop(machine, Stop.OUT_OF_ROOM)
    else:
        machine.node_count += 1
    node = node_at(machine.nodes, machine.node_count)
    node.left = left
    node.right = right
    return machine.node_count


@native
def join(machine: Machine, one: int, other: int) -> int:
    older = min(one, other)
    newer = max(one, other)
    node = node_at(machine.nodes, newer)
    if older in (0, newer, node.left, node.right):
        return newer
    return _new_node(machine, older, newer)


@native
def learn(machine: Machine, learner: int, teacher: int) -> None:
    """Adds one Knowledge to another, by their addresses, as a barrier does."""
    into = knowledge_at(learner, 0)
    known = knowledge_at(teacher, 0)
    into.acquired = join(machine, into.acquired, known.acquired)
    into.seen = join(machine, into.seen, known.seen)
    into.seen_in_block = join(machine, into.seen_in_block, known.seen_in_block)
    into.counted = join(machine, into.counted, known.counted)
    into.released = join(machine, into.released, known.released)
    into.released_in_block = join(machine, into.released_in_block, known.released_in_block)
    into.has_waited |= known.has_waited


@native
def _release_node(machine: Machine, block: Block, thread: Thread, left: int, lanes: int, lanes_clock: int) -> int:
    number = _new_node(machine, left, block.acquired)
    node = node_at(machine.nodes, number)
    node.stamp = thread.stamp
    node.barrier = block.barrier
    node.lanes = lanes
    node.lanes_clock = lanes_clock
    node.previous = words(machine.last_releases)[block.number]
    words(machine.last_releases)[block.number] = number
    return number


@native
def publish(machine: Machine, block: Block, thread: Thread) -> int:
    """A node that covers all that is ordered before the thread now. Its later accesses get a later clock."""
    set_clock(machine, thread, tick(machine, block, thread.stamp))
    number = _release_node(machine, block, thread, thread.acquired, WHOLE_WARP, thread.warp_clock)
    # Lanes that it met apart from the whole warp need a node for each clock.
    covered = 0
    for lane in range(32 if block.has_lanes else 0):
        met = _last_met(block, thread, lane)
        if met > max(block.barrier, thread.warp_clock) and not covered >> lane & 1:
            lanes = 0
            for other in range(lane, 32):
                if _last_met(block, thread, other) == met:
                    lanes |= 1 << other
            covered |= lanes
            number = _release_node(machine, block, thread, number, lanes, met)
    return number


@inlined
def _covers(machine: Machine, node: Node, earlier: int) -> bool:
    """For a release of the same block as `earlier`, at a later clock."""
    if earlier < node.barrier or is_same_thread(machine, node.stamp, earlier):
        return True
    is_same_warp = not (node.stamp ^ earlier) & WARP_BITS
    return is_same_warp and node.lanes >> lane_of(earlier) & 1 != 0 and earlier < node.lanes_clock


@inlined
def _marks(machine: Machine, number: int) -> int:
    return address_of(node_at(machine.nodes, number))


@native
def _is_reached(machine: Machine, level: int, own: int, blocks: int, number: int) -> bool:
    """Whether the node `number` is included in the node `own` or the node `blocks`."""
    search = search_at(machine.searches, level)
    # Marks stay valid while the roots are the same, so a thread that reads many results searches once.
    if search.roots != own * MAX_NODES + blocks:
        search.roots = own * MAX_NODES + blocks
        search.mark += 1
        search.at = max(own, blocks)
        words(_marks(machine, own))[level] = search.mark
        words(_marks(machine, blocks))[level] = search.mark
    # A node's parents are older than it, so one sweep downwards visits all that the roots reach.
    while search.at > number and words(_marks(machine, number))[level] != search.mark:
        node = node_at(machine.nodes, search.at)
        if words(address_of(node))[level] == search.mark:
            words(_marks(machine, node.left))[level] = search.mark
            words(_marks(machine, node.right))[level] = search.mark
        search.at -= 1
        machine.fuel -= 1
    return words(_marks(machine, number))[level] == search.mark


@native
def knows_release_of(machine: Machine, thread: Thread, level: int, earlier: int) -> bool:
    """Whether the thread knows, at this Level, of a release that covers `earlier`."""
    block = block_at(machine.block, 0)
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
    number = words(machine.last_releases)[block_of(machine, earlier)]
    while number and earlier < clock_of(machine, node_at(machine.nodes, number).stamp):
        node = node_at(machine.nodes, number)
        machine.fuel -= 1
        may_be_known = number <= max(own, blocks)
        if may_be_known and _covers(machine, node, earlier) and _is_reached(machine, level, own, blocks, number):
            return True
        number = node.previous
    return False


@native
def happens_before(machine: Machine, thread: Thread, earlier: int, bypasses_cache: bool) -> bool:
    """Whether the access `earlier` is ordered before the thread's next. One that `bypasses_cache` needs no acquire."""
    if ordered_in_block(machine, thread, earlier):
        return True
    is_same_warp = not (earlier ^ thread.stamp) & (machine.block_bits | WARP_BITS)
    if is_same_warp and earlier < _last_met(block_at(machine.block, 0), thread, lane_of(earlier)):
        return True
    if not machine.node_count:
        return False
    if knows_release_of(machine, thread, Level.ACQUIRED, earlier):
        return True
    return bypasses_cache and knows_release_of(machine, thread, Level.SEEN, earlier)
