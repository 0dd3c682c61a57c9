"""Indices that are past their axis, or negative. ptx/index_checks.py describes marked pointers and subscripts."""

from kitlib.running.cuda.regions import FRAME_SHIFT
from kitlib.running.engine.native.intrinsics import address_of, clear, inlined, native, words
from kitlib.running.engine.state.addresses import frame_of, slot_of
from kitlib.running.engine.state.counts import count_in
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import region_at, site_at, tally_at
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker
from kitlib.running.ptx.marked_pointers import CHECK_SHIFT, MARK

_THREAD_BYTES = Thread.dtype.itemsize


@inlined
def _check_of(address: int) -> int:
    return (address - MARK + (1 << (CHECK_SHIFT - 1))) >> CHECK_SHIFT


@inlined
def is_marked(worker: Worker, address: int) -> bool:
    return 0 <= _check_of(address) < worker.check_count


@native
def subscript_of(worker: Worker, thread: Thread, check: int) -> int:
    """Where the thread keeps its last unusual subscript at this check."""
    resident_index = (address_of(thread) - worker.threads) // _THREAD_BYTES % worker.subscript_seats
    return worker.subscripts + 8 * worker.subscript_words * (resident_index * worker.check_count + check)


@native
def _report(worker: Worker, thread: Thread, violation: int, site: int, slot: int, address: int, check: int) -> None:
    """A new report has the check's number and the subscript in the same row of `detected_subscripts`."""
    row = worker.detection_count
    report(worker, thread, violation, site, slot, address, 0)
    if worker.detection_count > row:
        kept = words(worker.detected_subscripts + 8 * row * (1 + worker.subscript_words))
        subscript = words(subscript_of(worker, thread, check))
        kept[0] = check
        for word in range(worker.subscript_words):
            kept[1 + word] = subscript[word]


@native
def unusual_index(worker: Worker, thread: Thread, site: int, check: int, is_past: int) -> int:
    """Gives the pointer for the subscript that the thread has just stored."""
    subscript = words(subscript_of(worker, thread, check))
    address = subscript[0]
    origin = subscript[1]
    if is_marked(worker, origin):
        return address
    if is_past:
        return MARK + (check << CHECK_SHIFT)
    _report(worker, thread, Violation.NEGATIVE_INDEX, site, 0, 0, check)
    return address


@native
def skip_marked_access(worker: Worker, thread: Thread, marked: int, number: int) -> int:
    """Counts it as a fault at the address that it would have had, and gives a sink that reads as zero."""
    check = _check_of(marked)
    subscript = words(subscript_of(worker, thread, check))
    address = subscript[0] + marked - MARK - (check << CHECK_SHIFT)
    origin = subscript[1]
    slot = slot_of(worker, origin)
    region = region_at(worker.regions, slot)
    offset = address - region.base - (frame_of(region, origin) << FRAME_SHIFT)
    site = site_at(worker.sites, number)
    count_in(worker, site, slot, offset)
    tally_at(site.tally, 0).faults += 1
    _report(worker, thread, Violation.PAST_AXIS, number, slot, region.base + offset, check)
    worker.history = 0
    clear(worker.sink, 32)
    return worker.sink
