"""Native code for a cluster: its blocks' coming and going, its barrier, and their reach into each other's memory."""

from kitlib.running.cuda.regions import CLUSTER_WINDOW, FIRST_REMOTE
from kitlib.running.engine.hopper.records import MAX_CLUSTER, Cluster, Membership, Visit
from kitlib.running.engine.native.intrinsics import Words, address_of, call, clear, inlined, native, record_view, words
from kitlib.running.engine.races.actors import knows_completion_of
from kitlib.running.engine.races.happens_before import join, knows_release_of, learn, publish, site_number
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.shadow import UNSETTLED, Level
from kitlib.running.engine.state.shared_arrays import point_to_shared
from kitlib.running.engine.state.threads import Block, State, Thread
from kitlib.running.engine.state.views import block_at, cache_of, region_of, resident_block, site_of, thread_at
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker

_MEMBERSHIP_BYTES = Membership.dtype.itemsize
_MEMBERS_OFFSET = Cluster.dtype.itemsize - 8 * MAX_CLUSTER
_VISIT_BYTES = Visit.dtype.itemsize
_FOR_EVER = 2**62  # the steps of a thread that has left, and so counts as arrived in every phase

cluster_at = record_view(Cluster)
membership_at = record_view(Membership)
visit_at = record_view(Visit)


@inlined
def _members(cluster: Cluster) -> Words:
    return words(address_of(cluster) + _MEMBERS_OFFSET)


@inlined
def _cluster_threads(worker: Worker) -> int:
    return worker.launch.cluster_size * worker.launch.thread_count


@inlined
def _thread_of(worker: Worker, cluster: Cluster, number: int) -> Thread:
    """By its number in the cluster."""
    block = block_at(_members(cluster)[number // worker.launch.thread_count], 0)
    return thread_at(block.threads, number % worker.launch.thread_count)


@native
def join_cluster(worker: Worker, block: Block) -> None:
    """The blocks of a cluster start one after another."""
    launch = worker.launch
    visits = _cluster_threads(worker) if launch.remote_access else 0
    clear(block.membership, _MEMBERSHIP_BYTES + visits * _VISIT_BYTES)
    first = resident_block(worker, worker.resident - worker.admitted % launch.cluster_size)
    cluster = membership_at(first.membership, 0).cluster
    plane = block.y % launch.cluster_y + launch.cluster_y * (block.z % launch.cluster_z)
    block.rank = block.x % launch.cluster_x + launch.cluster_x * plane
    block.cluster = address_of(cluster)
    _members(cluster)[block.rank] = address_of(block)
    cluster.live += 1


@native
def _check_visits(worker: Worker, block: Block) -> None:
    """A block's memory goes with its last thread, so one of its threads must come after each access from outside."""
    heir = thread_at(block.threads, 0)
    for index in range(1, worker.launch.thread_count):
        learn(worker, address_of(heir), address_of(thread_at(block.threads, index)))
    for number in range(_cluster_threads(worker)):
        visit = visit_at(block.membership + _MEMBERSHIP_BYTES, number)
        if visit.epoch & UNSETTLED:
            is_before = knows_completion_of(worker, heir, visit.epoch)
        else:
            is_before = not visit.epoch or knows_release_of(worker, heir, Level.ACQUIRED, visit.epoch)
            is_before = is_before or knows_release_of(worker, heir, Level.SEEN, visit.epoch)
        if not is_before:
            visitor = _thread_of(worker, cluster_at(block.cluster, 0), number)
            site, slot = site_number(worker, visit.epoch), slot_of(worker, visit.address)
            report(worker, visitor, Violation.AFTER_BLOCK_LEAVES, site, slot, visit.address, 0)


@native
def leave_cluster(worker: Worker, block: Block) -> None:
    """The engine keeps the block's memory until the whole cluster is done."""
    membership = membership_at(block.membership, 0)
    if membership.has_left:
        return
    membership.has_left = 1
    if worker.launch.remote_access and worker.block == address_of(block) and not worker.trapped:
        _check_visits(worker, block)
    cluster = cluster_at(block.cluster, 0)
    cluster.live -= 1
    for rank in range(0 if cluster.live else worker.launch.cluster_size):
        block_at(_members(cluster)[rank], 0).cluster = 0


@native
def remote_access(worker: Worker, thread: Thread, address: int, number: int) -> int:
    """As an access by the owner, with the slot standing for the owner's array meanwhile."""
    block = block_at(worker.block, 0)
    cluster = cluster_at(block.cluster, 0)
    slot = slot_of(worker, address)
    region = region_of(worker, slot)
    rank = (address - region.base + region.position - FIRST_REMOTE) // CLUSTER_WINDOW
    address -= (rank + 1) * CLUSTER_WINDOW
    if rank >= worker.launch.cluster_size:
        report(worker, thread, Violation.BAD_RANK, number, slot, rank, 0)
        clear(worker.sink, 32)
        return worker.sink
    owner = block_at(_members(cluster)[rank], 0)
    if rank != block.rank:
        if not cluster.phase:
            report(worker, thread, Violation.BEFORE_BLOCK_STARTS, number, slot, address, 0)
        elif not owner.live and not worker.trapped:
            report(worker, thread, Violation.AFTER_BLOCK_LEAVES, number, slot, address, 0)
        visit = visit_at(owner.membership + _MEMBERSHIP_BYTES, block.rank * worker.launch.thread_count + thread.index)
        visit.epoch = thread.epoch | site_of(worker, number).tag
        visit.address = address
    point_to_shared(worker, owner, slot)
    pointer = call(worker.launch.access, address_of(worker), address_of(thread), address, number)
    point_to_shared(worker, block, slot)
    cache = cache_of(worker, number)
    cache.granule_count = 0
    cache.saturable_granules = 0
    return pointer


@native
def arrive(worker: Worker, thread: Thread, releases: bool, is_whole_block: bool) -> None:
    """If it `is_whole_block`, all have just passed a barrier, so the first one's release covers the rest."""
    block = block_at(worker.block, 0)
    cluster = cluster_at(block.cluster, 0)
    membership = membership_at(block.membership, 0)
    thread.cluster_steps |= 1
    worker.has_progressed = 1
    if not releases:  # it carries only what an earlier fence has released
        fenced = join(worker, thread.released_in_cluster, block.released_in_cluster)
        cluster.released = join(worker, cluster.released, fenced)
    elif not is_whole_block or membership.published <= cluster.phase:
        cluster.released = join(worker, cluster.released, publish(worker, block, thread))
        membership.published = cluster.phase + 1


@native
def try_wait(worker: Worker, thread: Thread) -> bool:
    cluster = cluster_at(block_at(worker.block, 0).cluster, 0)
    while cluster.phase <= thread.cluster_steps >> 1:
        other = _thread_of(worker, cluster, cluster.arrived)
        if other.cluster_steps <= 2 * cluster.phase:
            if other.state != State.EXITED:
                return False
            owner = block_at(_members(cluster)[cluster.arrived // worker.launch.thread_count], 0)
            cluster.released = join(worker, cluster.released, publish(worker, owner, other))
            other.cluster_steps = _FOR_EVER
        cluster.arrived += 1
        if cluster.arrived == _cluster_threads(worker):
            cluster.arrived = 0
            cluster.phase += 1
            cluster.completed = cluster.released
    thread.cluster_steps += 1
    thread.acquired = join(worker, thread.acquired, cluster.completed)
    worker.has_progressed = 1
    return True
