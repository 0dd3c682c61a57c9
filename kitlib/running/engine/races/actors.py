"""Asynchronous units are actors of their own. Their bytes move at once, but no verdict depends on that.

Each piece of an Actor's work gets a node for its completion in the graph of happens_before.py. Its accesses come before
those of a thread only if that thread has acquired the node, by a wait of its own or through others.
"""

from kitlib.running.cuda.regions import Space
from kitlib.running.engine.native.intrinsics import inlined, native, words
from kitlib.running.engine.races.happens_before import (
    block_of,
    is_reached,
    is_same_block,
    is_same_thread,
    new_node,
    site_number,
    time_of,
)
from kitlib.running.engine.state.shadow import THREAD_BITS, THREAD_SHIFT, Level, Node
from kitlib.running.engine.state.sites import Actor
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import block_at, node_at, site_of, thread_at
from kitlib.running.engine.state.worker import Worker

_WARPGROUP_BITS = 7 << THREAD_SHIFT + 7


@inlined
def _add_to_blocks_list(worker: Worker, thread: Thread, heads: int, number: int) -> None:
    """Makes the thread's node the newest of its block's. `heads` is the address of each block's newest."""
    node = node_at(worker.detector.nodes.start, number)
    block = block_of(worker, thread.epoch)
    node.epoch = thread.epoch
    node.previous = min(words(heads)[block], number - 1)  # less only if the table is full
    words(heads)[block] = number


@native
def new_completion(worker: Worker, thread: Thread, actor: int, left: int, right: int) -> int:
    """Of what the thread has just issued. Whoever comes after it also comes after the nodes `left` and `right`."""
    number = new_node(worker, left, right)
    node_at(worker.detector.nodes.start, number).actor = actor
    _add_to_blocks_list(worker, thread, worker.detector.last_completions, number)
    return number


@inlined
def _completes(worker: Worker, node: Node, earlier: int) -> bool:
    """A copy has a time of its own. A product is its whole warpgroup's, and their times advance after it."""
    if node.actor == Actor.PRODUCT:
        return not (node.epoch ^ earlier) & _WARPGROUP_BITS and earlier < time_of(worker, node.epoch)
    return is_same_thread(worker, node.epoch, earlier) and time_of(worker, node.epoch) == time_of(worker, earlier)


@native
def knows_completion_of(worker: Worker, thread: Thread, earlier: int) -> bool:
    """False for an access that is no Actor's."""
    actor = site_of(worker, site_number(worker, earlier)).actor
    own = thread.acquired
    blocks = block_at(worker.block, 0).acquired
    number = words(worker.detector.last_completions)[block_of(worker, earlier)] if actor else 0
    while number and time_of(worker, earlier) <= node_at(worker.detector.nodes.start, number).epoch:
        node = node_at(worker.detector.nodes.start, number)
        worker.budget -= 1
        is_its = number <= max(own, blocks) and node.actor == actor and _completes(worker, node, earlier)
        if is_its and is_reached(worker, Level.ACQUIRED, own, blocks, number):
            return True
        number = node.previous
    return False


@native
def record_proxy_fence(worker: Worker, thread: Thread, spaces: int) -> None:
    """Among its block's releases, though no thread acquires it."""
    number = new_node(worker, 0, 0)
    node_at(worker.detector.nodes.start, number).group = spaces
    _add_to_blocks_list(worker, thread, worker.detector.last_releases, number)


@native
def _has_any_proxy_fence(worker: Worker, thread: Thread, write: int, space: int) -> bool:
    """In the writer's block after the write, or in the thread's own after the write was first released."""
    first_release = 0
    number = words(worker.detector.last_releases)[block_of(worker, write)]
    while number and write < time_of(worker, node_at(worker.detector.nodes.start, number).epoch):
        node = node_at(worker.detector.nodes.start, number)
        if node.group >> space & 1:
            return True
        first_release = first_release if node.group else number
        number = node.previous
    if is_same_block(worker, write, thread.epoch):
        return False
    number = words(worker.detector.last_releases)[block_of(worker, thread.epoch)]
    while number > first_release:
        if node_at(worker.detector.nodes.start, number).group >> space & 1:
            return True
        number = node_at(worker.detector.nodes.start, number).previous
    return False


@native
def is_past_proxy_fence(worker: Worker, thread: Thread, write: int, space: int) -> bool:
    """Whether a fence lies between a write and the Actor's read that the thread issues after it.

    In a block's own memory it may be the writer's, any thread's after a barrier, or the issuer's after some other wait.
    """
    block = block_at(worker.block, 0)
    if space == Space.GLOBAL or not is_same_block(worker, write, thread.epoch):
        return _has_any_proxy_fence(worker, thread, write, space)
    writer = thread_at(block.threads, (write & THREAD_BITS) >> THREAD_SHIFT)
    return write < max(block.fenced_barrier, writer.proxy_fence) or block.barrier <= write < thread.proxy_fence
