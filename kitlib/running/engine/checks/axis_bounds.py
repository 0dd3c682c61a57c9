"""Indices that are past their axis, or negative. ptx/index_checks.py describes marked pointers and subscripts."""

from kitlib.running.cuda.regions import FRAME_SHIFT
from kitlib.running.engine.checks.bounds import frame_of, slot_of
from kitlib.running.engine.checks.counts import count_in
from kitlib.running.engine.checks.tables import Problem
from kitlib.running.engine.scheduler.native import (
    address_of,
    clear,
    inlined,
    native,
    region_at,
    site_at,
    tally_at,
    words,
)
from kitlib.running.engine.scheduler.reporting import report
from kitlib.running.engine.scheduler.state import Machine, Thread
from kitlib.running.ptx.index_checks import CHECK_SHIFT, MARK

_THREAD_BYTES = Thread.dtype.itemsize


@inlined
def _check_of(address: int) -> int:
    return (address - MARK + (1 << (CHECK_SHIFT - 1))) >> CHECK_SHIFT


@inlined
def is_marked(machine: Machine, address: int) -> bool:
    return 0 <= _check_of(address) < machine.check_count


@native
def subscript_of(machine: Machine, thread: Thread, check: int) -> int:
    """Where the thread keeps its last unusual subscript at this check."""
    seat = (address_of(thread) - machine.threads) // _THREAD_BYTES % machine.subscript_seats
    return machine.subscripts + 8 * machine.subscript_words * (seat * machine.check_count + check)


@native
def _report(machine: Machine, thread: Thread, problem: int, site: int, slot: int, address: int, check: int) -> None:
    """A new report has the check's number and the subscript in the same row of `reported_subscripts`."""
    row = machine.report_count
    report(machine, thread, problem, site, slot, address, 0)
    if machine.report_count > row:
        kept = words(machine.reported_subscripts + 8 * row * (1 + machine.subscript_words))
        subscript = words(subscript_of(machine, thread, check))
        kept[0] = check
        for word in range(machine.subscript_words):
            kept[1 + word] = subscript[word]


@native
def unusual_index(machine: Machine, thread: Thread, site: int, check: int, is_past: int) -> int:
    """Gives the pointer for the subscript that the thread has just stored."""
    subscript = words(subscript_of(machine, thread, check))
    address = subscript[0]
    origin = subscript[1]
    if is_marked(machine, origin):
        return address
    if is_past:
        return MARK + (check << CHECK_SHIFT)
    _report(machine, thread, Problem.NEGATIVE_INDEX, site, 0, 0, check)
    return address


@native
def skip_marked_access(machine: Machine, thread: Thread, marked: int, number: int) -> int:
    """Counts it as a fault at the address that it would have had, and gives a sink that reads as zero."""
    check = _check_of(marked)
    subscript = words(subscript_of(machine, thread, check))
    address = subscript[0] + marked - MARK - (check << CHECK_SHIFT)
    origin = subscript[1]
    slot = slot_of(machine, origin)
    region = region_at(machine.regions, slot)
    offset = address - region.base - (frame_of(region, origin) << FRAME_SHIFT)
    site = site_at(machine.sites, number)
    count_in(machine, site, slot, offset)
    tally_at(site.tally, 0).faults += 1
    _report(machine, thread, Problem.PAST_AXIS, number, slot, region.base + offset, check)
    machine.history = 0
    clear(machine.sink, 32)
    return machine.sink
