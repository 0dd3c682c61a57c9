"""Lets the threads that wait at a block's barriers go on, once those that they wait for have come."""

from kitlib.running.engine.checks.barriers import check_divergence, report_absent
from kitlib.running.engine.native.intrinsics import address_of, clear, native
from kitlib.running.engine.races.happens_before import join, learn, publish, tick
from kitlib.running.engine.races.reading_phases import end_reading_phase, start_reading_phase
from kitlib.running.engine.races.shadow_words import set_barrier
from kitlib.running.engine.scheduler.warps import existing_lanes, lanes_in, resume, synchronise_lanes
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.shadow import BLOCK_SHIFT, THREAD_SHIFT
from kitlib.running.engine.state.sites import Trait
from kitlib.running.engine.state.threads import Block, NamedBarrier, State, VectorClocks, Wait
from kitlib.running.engine.state.views import named_barrier_at, site_of, thread_at
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker

_VECTOR_CLOCKS_BYTES = VectorClocks.dtype.itemsize
_NAMED_BARRIER_BYTES = NamedBarrier.dtype.itemsize


@native
def pass_barrier(worker: Worker, block: Block, time: int) -> None:
    block.barrier = time
    block.time = time
    set_barrier(worker, time)
    end_reading_phase(worker)
    # What one thread knew, all now know. So any thread's atomic carries the fences of all.
    for index in range(worker.launch.thread_count if worker.launch.has_vector_clocks else 0):
        learn(worker, address_of(block), address_of(thread_at(block.threads, index)))
        clear(address_of(thread_at(block.threads, index)), _VECTOR_CLOCKS_BYTES)
    threads = block.threads
    epoch = time | block.number << BLOCK_SHIFT
    for index in range(worker.launch.thread_count):
        thread = thread_at(threads, index)
        thread.state = min(thread.state, State.READY.value)  # one that has left stays so
        thread.epoch = epoch + (index << THREAD_SHIFT)


@native
def _hold_vote(worker: Worker, block: Block, number: int) -> bool:
    """Gives the waiting threads the sum of their votes. False if one waits at another barrier, or with a count."""
    votes = 0
    for index in range(worker.launch.thread_count):
        thread = thread_at(block.threads, index)
        if thread.state == State.AT_BARRIER:
            if thread.argument != number or thread.mask:
                return False
            votes += thread.value
    for index in range(worker.launch.thread_count):
        thread_at(block.threads, index).result = votes
        thread_at(block.threads, index).members = block.live
    return True


@native
def _are_any_elsewhere(worker: Worker, block: Block, site: int) -> bool:
    """Whether a thread waits at another barrier than this. The first loop, with no branch, rules that out quickly."""
    differences = 0
    for index in range(worker.launch.thread_count):
        differences |= thread_at(block.threads, index).site ^ site
    for index in range(worker.launch.thread_count if differences else 0):
        thread = thread_at(block.threads, index)
        if thread.site != site and thread.state == State.AT_BARRIER:
            return True
    return False


@native
def release_whole_block(worker: Worker, block: Block) -> bool:
    """For when every live thread is at some barrier: completes it, if it is one that they all share."""
    threads = block.threads
    first = 0
    while thread_at(threads, first).state != State.AT_BARRIER:
        first += 1
    site = thread_at(threads, first).site
    other_sites = _are_any_elsewhere(worker, block, site)
    is_plain = not other_sites and site_of(worker, site).flags & Trait.IS_PLAIN_BARRIER
    if not is_plain and not _hold_vote(worker, block, thread_at(threads, first).argument):
        return False
    if other_sites:
        check_divergence(worker, block)
    if block.live < worker.launch.thread_count and not worker.trapped:
        report_absent(worker, block, site)
    pass_barrier(worker, block, tick(worker, block, block.time))
    if is_plain and site_of(worker, site).flags & Trait.STARTS_READING:
        start_reading_phase(worker)
    return True


@native
def _complete(worker: Worker, block: Block, barrier: NamedBarrier) -> None:
    for index in range(worker.launch.thread_count):
        thread = thread_at(block.threads, index)
        if barrier.waiting >> (index >> 5) & 1 and thread.state == State.AT_BARRIER:
            resume(thread, barrier.votes, barrier.voters)
            learn(worker, address_of(thread), address_of(barrier))
    clear(address_of(barrier), _NAMED_BARRIER_BYTES)


@native
def _arrive(worker: Worker, block: Block, first: int, lanes: int) -> bool:
    """All of a warp's live lanes wait at a barrier. Says whether any thread can go on."""
    leader = first
    while not lanes >> (leader - first) & 1:
        leader += 1
    thread = thread_at(block.threads, leader)
    barrier = named_barrier_at(block.named, thread.argument)
    if not thread.mask or barrier.waiting >> (first >> 5) & 1:
        return False
    if barrier.warps and barrier.threads != thread.mask:
        report(worker, thread, Violation.UNEQUAL_BARRIER_COUNTS, thread.site, 0, thread.mask, 0)
    worker.has_progressed = 1
    synchronise_lanes(worker, block, first, lanes)
    learn(worker, address_of(barrier), address_of(thread))
    barrier.acquired = join(worker, barrier.acquired, publish(worker, block, thread))
    barrier.threads = thread.mask
    barrier.warps += 1
    only_arrives = site_of(worker, thread.site).operation == Wait.ARRIVE
    for lane in range(32):
        if lanes >> lane & 1:
            barrier.votes += thread_at(block.threads, first + lane).value
            barrier.voters += 1
            if only_arrives:
                resume(thread_at(block.threads, first + lane), 0, 0)
    if not only_arrives:
        barrier.waiting |= 1 << (first >> 5)
    if 32 * barrier.warps < barrier.threads:
        return only_arrives
    _complete(worker, block, barrier)
    return True


@native
def release_named_barriers(worker: Worker, block: Block) -> bool:
    """Barriers with a thread count, which whole warps arrive at; says whether any thread can go on."""
    released = False
    for first in range(0, worker.launch.thread_count, 32):
        lanes = lanes_in(worker, block, first, State.AT_BARRIER)
        if lanes and lanes | lanes_in(worker, block, first, State.EXITED) == existing_lanes(worker, first):
            released |= _arrive(worker, block, first, lanes)
    return released
