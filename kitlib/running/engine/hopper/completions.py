"""Native code for the work of the asynchronous units: its issue, its groups, and the waits for them."""

from kitlib.running.cuda.regions import Space
from kitlib.running.engine.hopper.records import PRODUCT_GROUP, WARPGROUP
from kitlib.running.engine.native.intrinsics import address_of, call, inlined, native, words
from kitlib.running.engine.races.actors import new_completion, record_proxy_fence
from kitlib.running.engine.races.happens_before import join, set_time, tick
from kitlib.running.engine.state.sites import Actor
from kitlib.running.engine.state.threads import WHOLE_WARP, Block, State, Thread
from kitlib.running.engine.state.views import block_at, node_at, thread_at
from kitlib.running.engine.state.worker import Worker


@inlined
def _advance_time(worker: Worker, thread: Thread) -> None:
    set_time(worker, thread, tick(worker, block_at(worker.block, 0), thread.epoch))


@native
def start_load(worker: Worker, thread: Thread) -> int:
    """Gives the node of its completion."""
    _advance_time(worker, thread)
    return new_completion(worker, thread, Actor.BULK_LOAD, 0, 0)


@native
def start_store(worker: Worker, thread: Thread) -> None:
    """The node for its writes has that for its reads on its right. Each has the previous store's on its left."""
    _advance_time(worker, thread)
    earlier_reads = node_at(worker.detector.nodes.start, thread.last_bulk_write).right
    reads = new_completion(worker, thread, Actor.BULK_STORE_READ, earlier_reads, 0)
    thread.last_bulk_write = new_completion(worker, thread, Actor.BULK_STORE_WRITE, thread.last_bulk_write, reads)
    node_at(worker.detector.nodes.start, thread.last_bulk_write).group = thread.groups % PRODUCT_GROUP


@inlined
def _newest_before(worker: Worker, newest: int, group: int) -> int:
    while newest and node_at(worker.detector.nodes.start, newest).group >= group:
        newest = min(node_at(worker.detector.nodes.start, newest).left, newest - 1)  # less only if the table is full
    return newest


@native
def wait_for_stores(worker: Worker, thread: Thread, pending_groups: int, only_reads: bool) -> None:
    done = _newest_before(worker, thread.last_bulk_write, thread.groups % PRODUCT_GROUP - pending_groups)
    if only_reads:
        done = node_at(worker.detector.nodes.start, done).right
    thread.acquired = join(worker, thread.acquired, done)


@native
def wait_for_products(worker: Worker, thread: Thread, pending_groups: int) -> None:
    done = _newest_before(worker, thread.last_product, thread.groups // PRODUCT_GROUP - pending_groups)
    thread.acquired = join(worker, thread.acquired, done)


@native
def fence_proxy(worker: Worker, thread: Thread, spaces: int) -> None:
    """`spaces` has a bit for each Space that it covers."""
    block = block_at(worker.block, 0)
    _advance_time(worker, thread)
    record_proxy_fence(worker, thread, spaces)
    if spaces >> Space.SHARED & 1:
        thread.proxy_fence = block.time
        block.fenced_barrier = block.barrier


@native
def _start_product(worker: Worker, block: Block, first: int) -> None:
    """It is one piece of work for the whole warpgroup, so any of its threads can wait for all of it."""
    leader = thread_at(block.threads, first)
    time = tick(worker, block, block.time)
    for index in range(first, first + WARPGROUP):
        set_time(worker, thread_at(block.threads, index), time)
    node = new_completion(worker, leader, Actor.PRODUCT, leader.last_product, 0)
    node_at(worker.detector.nodes.start, node).group = leader.groups // PRODUCT_GROUP
    for index in range(first, first + WARPGROUP):
        thread_at(block.threads, index).last_product = node


@native
def release_warpgroups(worker: Worker, block: Block) -> bool:
    """Carries out the plan of each warpgroup whose threads all wait with the same one; says whether there were any."""
    released = False
    for first in range(0, worker.launch.thread_count - WARPGROUP + 1, WARPGROUP):
        leader = thread_at(block.threads, first)
        has_come = True
        for index in range(first, first + WARPGROUP):
            thread = thread_at(block.threads, index)
            has_come &= thread.state == State.AT_WARPGROUP and thread.argument == leader.argument
        if not has_come:
            continue
        call(words(leader.argument)[0], leader.argument, address_of(leader), WHOLE_WARP, 0)
        for index in range(first, first + WARPGROUP):
            thread_at(block.threads, index).state = State.READY
        if worker.launch.has_vector_clocks:
            _start_product(worker, block, first)
        released = True
    return released
