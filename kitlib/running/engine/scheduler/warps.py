"""Completes the operations at which the lanes of a warp meet, once all of those in the mask have come."""

from kitlib.running.engine.native.intrinsics import address_of, call, clear, inlined, native, words
from kitlib.running.engine.races.happens_before import learn, set_time, tick
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.threads import CONVERGED, WHOLE_WARP, Block, State, Thread, Wait
from kitlib.running.engine.state.views import site_of, thread_at
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker
from kitlib.running.records import bit_set

_REDUCTIONS = bit_set(Wait.BALLOT, Wait.SUM, Wait.MINIMUM, Wait.MAXIMUM, Wait.AND, Wait.OR, Wait.XOR)


@inlined
def existing_lanes(worker: Worker, first: int) -> int:
    """Of the warp that starts at thread `first`. A block's last warp may be short."""
    return (1 << min(32, worker.launch.thread_count - first)) - 1


@native
def lanes_in(worker: Worker, block: Block, first: int, state: int) -> int:
    lanes = 0
    for lane in range(min(32, worker.launch.thread_count - first)):
        if thread_at(block.threads, first + lane).state == state:
            lanes |= 1 << lane
    return lanes


@native
def _note_meeting(worker: Worker, block: Block, first: int, members: int, time: int) -> None:
    """For a part of a warp: each member has now met the others, and all that any of them had met."""
    if not block.has_lanes:
        clear(block.lanes, 8 * 32 * worker.launch.thread_count)
        block.has_lanes = 1
    met = words(worker.scratch)
    for lane in range(32):
        met[lane] = time if members >> lane & 1 else 0
    for member in range(32):
        for lane in range(32 if members >> member & 1 else 0):
            met[lane] = max(met[lane], words(block.lanes)[32 * (first + member) + lane])
    for member in range(32):
        for lane in range(32 if members >> member & 1 else 0):
            words(block.lanes)[32 * (first + member) + lane] = met[lane]


@native
def synchronise_lanes(worker: Worker, block: Block, first: int, members: int) -> None:
    """Orders the members' past before their future."""
    latest = 0
    leader = 0
    for lane in range(32):
        if members >> lane & 1:
            thread = thread_at(block.threads, first + lane)
            latest = max(latest, thread.epoch)
            leader = leader or address_of(thread)
            if worker.launch.has_vector_clocks:
                learn(worker, leader, address_of(thread))
    time = tick(worker, block, latest)
    is_whole_warp = members == existing_lanes(worker, first)
    if not is_whole_warp:
        _note_meeting(worker, block, first, members, time)
    for lane in range(32):
        if members >> lane & 1:
            thread = thread_at(block.threads, first + lane)
            set_time(worker, thread, time)
            if is_whole_warp:
                thread.warp_time = time
            if worker.launch.has_vector_clocks:
                learn(worker, address_of(thread), leader)


@inlined
def _combine(operation: int, one: int, other: int) -> int:
    if operation == Wait.SUM:
        return one + other
    if operation == Wait.MINIMUM:
        return min(one, other)
    if operation == Wait.MAXIMUM:
        return max(one, other)
    if operation == Wait.AND:
        return one & other
    return one ^ other if operation == Wait.XOR else one | other


@native
def _reduce(block: Block, first: int, members: int, operation: int) -> int:
    total = 0
    for lane in range(32):
        if members >> lane & 1:
            value = thread_at(block.threads, first + lane).value
            if operation == Wait.BALLOT:
                value <<= lane
            is_first = not members & ((1 << lane) - 1)
            total = value if is_first else _combine(operation, total, value)
    return total


@native
def _lanes_with_value(block: Block, first: int, members: int, value: int) -> int:
    lanes = 0
    for lane in range(32):
        if members >> lane & 1 and thread_at(block.threads, first + lane).value == value:
            lanes |= 1 << lane
    return lanes


@inlined
def resume(thread: Thread, result: int, members: int) -> None:
    thread.state = State.READY
    thread.result = result
    thread.members = members


@native
def _take_matrix_step(worker: Worker, block: Block, first: int, members: int) -> None:
    """A plan's first word is the native function that carries it out."""
    plan = 0
    for lane in range(32):
        if members >> lane & 1:
            thread = thread_at(block.threads, first + lane)
            thread.state = State.READY
            plan = thread.argument
            if members != WHOLE_WARP and not worker.trapped:
                report(worker, thread, Violation.PARTIAL_WARP, thread.site, 0, members, 0)
    call(words(plan)[0], plan, address_of(thread_at(block.threads, first)), members, 0)


@native
def release_partial_warps(worker: Worker, block: Block) -> bool:
    """For when no thread can go on. Lanes that wait at a matrix instruction take it without the rest of their warp.

    Those furthest behind go first, as on a GPU, and so may rejoin the others. Says whether there were any.
    """
    released = False
    for first in range(0, worker.launch.thread_count, 32):
        waiting = lanes_in(worker, block, first, State.AT_WARP)
        earliest_site = worker.launch.site_count
        members = 0
        for lane in range(32):
            if waiting >> lane & 1:
                site = thread_at(block.threads, first + lane).site
                if site_of(worker, site).operation == Wait.MATRIX and site <= earliest_site:
                    members = (members if site == earliest_site else 0) | 1 << lane
                    earliest_site = site
        if members:
            _take_matrix_step(worker, block, first, members)
            released = True
    return released


@native
def _exchange(worker: Worker, block: Block, first: int, members: int, operation: int) -> None:
    if operation == Wait.MATRIX:
        _take_matrix_step(worker, block, first, members)
        return
    total = _reduce(block, first, members, operation) if _REDUCTIONS >> operation & 1 else 0
    if operation == Wait.SYNCWARP:
        synchronise_lanes(worker, block, first, members)
    for lane in range(32):
        if not members >> lane & 1:
            continue
        thread = thread_at(block.threads, first + lane)
        resume(thread, total, members)
        source = thread.argument & 31
        if operation == Wait.SHUFFLE and members >> source & 1:
            thread.result = thread_at(block.threads, first + source).value
        elif operation == Wait.SHUFFLE:
            has_left = lanes_in(worker, block, first, State.EXITED) >> source & thread.mask >> source & 1
            if not (has_left and worker.trapped):
                report(worker, thread, Violation.ABSENT_LANE, thread.site, 0, source + 32 * has_left, 0)
        elif operation == Wait.MATCH:
            thread.result = _lanes_with_value(block, first, members, thread.value)


@native
def _partners(worker: Worker, block: Block, first: int, waiting: int, thread: Thread) -> int:
    """Those of the waiting lanes that are at the same operation as the thread, with the same mask."""
    operation = site_of(worker, thread.site).operation
    meets_other_sites = thread.mask != CONVERGED and operation != Wait.MATRIX
    members = 0
    for lane in range(32):
        if (waiting & thread.mask) >> lane & 1:
            peer = thread_at(block.threads, first + lane)
            is_alike = meets_other_sites and site_of(worker, peer.site).operation == operation
            if peer.mask == thread.mask and (peer.site == thread.site or is_alike):
                members |= 1 << lane
    return members


@native
def release_warp(worker: Worker, block: Block, first: int) -> bool:
    """Completes the warp operations whose lanes have all come; says whether there were any."""
    waiting = lanes_in(worker, block, first, State.AT_WARP)
    if not waiting:
        return False
    live = existing_lanes(worker, first)
    if waiting != live:
        live &= ~lanes_in(worker, block, first, State.EXITED)
    released = False
    earliest_site = worker.launch.site_count
    earliest_members = 0
    for lane in range(32):
        if not waiting >> lane & 1:
            continue
        thread = thread_at(block.threads, first + lane)
        if not thread.mask >> lane & 1:
            report(worker, thread, Violation.OUTSIDE_MASK, thread.site, 0, thread.mask, 0)
            resume(thread, 0, 1 << lane)
            waiting &= ~(1 << lane)
            released = True
            continue
        members = _partners(worker, block, first, waiting, thread)
        waiting &= ~members
        if thread.mask == CONVERGED:
            if thread.site < earliest_site:
                earliest_site = thread.site
                earliest_members = members
        elif members == thread.mask & live:
            _exchange(worker, block, first, members, site_of(worker, thread.site).operation)
            released = True
    # With no mask, the lanes furthest behind go first, as on a GPU, where they rejoin the others at the branch's end.
    if earliest_members and not released and not lanes_in(worker, block, first, State.READY):
        _exchange(worker, block, first, earliest_members, site_of(worker, earliest_site).operation)
        return True
    return released
