"""Lets the threads that wait at a block's barriers go on, once those that they wait for have come."""

from kitlib.running.engine.checks.barriers import check_divergence, report_absent
from kitlib.running.engine.checks.clocks import join, learn, publish, tick
from kitlib.running.engine.checks.race_cells import set_barrier
from kitlib.running.engine.checks.reading_phases import end_reading_phase, start_reading_phase
from kitlib.running.engine.checks.tables import BLOCK_SHIFT, THREAD_SHIFT, Problem
from kitlib.running.engine.scheduler.native import address_of, clear, named_barrier_at, native, site_at, thread_at
from kitlib.running.engine.scheduler.reporting import report
from kitlib.running.engine.scheduler.sites import Trait
from kitlib.running.engine.scheduler.state import Block, Knowledge, Machine, NamedBarrier, State, Wait
from kitlib.running.engine.scheduler.warps import existing_lanes, lanes_in, resume, synchronise_lanes

_KNOWLEDGE_BYTES = Knowledge.dtype.itemsize
_NAMED_BARRIER_BYTES = NamedBarrier.dtype.itemsize


@native
def pass_barrier(machine: Machine, block: Block, clock: int) -> None:
    block.barrier = clock
    block.clock = clock
    set_barrier(machine, clock)
    end_reading_phase(machine)
    # What one thread knew, all now know. So any thread's atomic carries the fences of all.
    for index in range(machine.thread_count if machine.has_knowledge else 0):
        learn(machine, address_of(block), address_of(thread_at(block.threads, index)))
        clear(address_of(thread_at(block.threads, index)), _KNOWLEDGE_BYTES)
    threads = block.threads
    stamp = clock | block.number << BLOCK_SHIFT
    for index in range(machine.thread_count):
        thread = thread_at(threads, index)
        thread.state = min(thread.state, State.READY.value)  # one that has left stays so
        thread.stamp = stamp + (index << THREAD_SHIFT)


@native
def _hold_vote(machine: Machine, block: Block, number: int) -> bool:
    """Gives the waiting threads the sum of their votes. False if one waits at another barrier, or with a count."""
    votes = 0
    for index in range(machine.thread_count):
        thread = thread_at(block.threads, index)
        if thread.state == State.AT_BARRIER:
            if thread.argument != number or thread.mask:
                return False
            votes += thread.value
    for index in range(machine.thread_count):
        thread_at(block.threads, index).result = votes
        thread_at(block.threads, index).members = block.live
    return True


@native
def _are_any_elsewhere(machine: Machine, block: Block, site: int) -> bool:
    """Whether a thread waits at another barrier than this. The first loop, with no branch, rules that out quickly."""
    differences = 0
    for index in range(machine.thread_count):
        differences |= thread_at(block.threads, index).site ^ site
    for index in range(machine.thread_count if differences else 0):
        thread = thread_at(block.threads, index)
        if thread.site != site and thread.state == State.AT_BARRIER:
            return True
    return False


@native
def release_whole_block(machine: Machine, block: Block) -> bool:
    """For when every live thread is at some barrier: completes it, if it is one that they all share."""
    threads = block.threads
    first = 0
    while thread_at(threads, first).state != State.AT_BARRIER:
        first += 1
    site = thread_at(threads, first).site
    other_sites = _are_any_elsewhere(machine, block, site)
    is_plain = not other_sites and site_at(machine.sites, site).flags & Trait.IS_PLAIN_BARRIER
    if not is_plain and not _hold_vote(machine, block, thread_at(threads, first).argument):
        return False
    if other_sites:
        check_divergence(machine, block)
    if block.live < machine.thread_count and not machine.trapped:
        report_absent(machine, block, site)
    pass_barrier(machine, block, tick(machine, block, block.clock))
    if is_plain and site_at(machine.sites, site).flags & Trait.STARTS_READING:
        start_reading_phase(machine)
    return True


@native
def _complete(machine: Machine, block: Block, barrier: NamedBarrier) -> None:
    for index in range(machine.thread_count):
        thread = thread_at(block.threads, index)
        if barrier.waiting >> (index >> 5) & 1 and thread.state == State.AT_BARRIER:
            resume(thread, barrier.votes, barrier.voters)
            learn(machine, address_of(thread), address_of(barrier))
    clear(address_of(barrier), _NAMED_BARRIER_BYTES)


@native
def _arrive(machine: Machine, block: Block, first: int, lanes: int) -> bool:
    """All of a warp's live lanes wait at a barrier. Says whether any thread can go on."""
    leader = first
    while not lanes >> (leader - first) & 1:
        leader += 1
    thread = thread_at(block.threads, leader)
    barrier = named_barrier_at(block.named, thread.argument)
    if not thread.mask or barrier.waiting >> (first >> 5) & 1:
        return False
    if barrier.warps and barrier.threads != thread.mask:
        report(machine, thread, Problem.UNEQUAL_BARRIER_COUNTS, thread.site, 0, thread.mask, 0)
    machine.has_progressed = 1
    synchronise_lanes(machine, block, first, lanes)
    learn(machine, address_of(barrier), address_of(thread))
    barrier.acquired = join(machine, barrier.acquired, publish(machine, block, thread))
    barrier.threads = thread.mask
    barrier.warps += 1
    only_arrives = site_at(machine.sites, thread.site).operation == Wait.ARRIVE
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
    _complete(machine, block, barrier)
    return True


@native
def release_named_barriers(machine: Machine, block: Block) -> bool:
    """Barriers with a thread count, which whole warps arrive at; says whether any thread can go on."""
    released = False
    for first in range(0, machine.thread_count, 32):
        lanes = lanes_in(machine, block, first, State.AT_BARRIER)
        if lanes and lanes | lanes_in(machine, block, first, State.EXITED) == existing_lanes(machine, first):
            released |= _arrive(machine, block, first, lanes)
    return released
