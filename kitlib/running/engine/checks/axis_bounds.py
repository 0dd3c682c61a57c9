"""Indices that are past their axis, or negative. ptx/index_checks.py describes marked pointers and subscripts."""

from kitlib.running.cuda.regions import FRAME_SHIFT
from kitlib.running.engine.native.intrinsics import Words, clear, inlined, native, words
from kitlib.running.engine.state.addresses import frame_of, slot_of
from kitlib.running.engine.state.counts import count_fault
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import block_at, region_of, site_of
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker
from kitlib.running.ptx.marked_pointers import CHECK_SHIFT, MARK


@inlined
def _check_of(address: int) -> int:
    return (address - MARK + (1 << (CHECK_SHIFT - 1))) >> CHECK_SHIFT


@inlined
def is_marked(worker: Worker, address: int) -> bool:
    return 0 <= _check_of(address) < worker.launch.check_count


@native
def subscript_of(worker: Worker, thread: Thread, check: int) -> int:
    """Where the thread keeps its last unusual subscript at this check."""
    row = thread.index * worker.launch.check_count + check
    return block_at(worker.block, 0).subscripts + 8 * worker.launch.subscript_words * row


@inlined
def _unusual_axis(worker: Worker, subscript: Words, violation: int) -> int:
    """The first whose index is past it or, for a NEGATIVE_INDEX, below zero."""
    for word in range(2, worker.launch.subscript_words, 2):
        lowest = 0 if violation == Violation.NEGATIVE_INDEX else -subscript[word + 1]
        if not lowest <= subscript[word] < subscript[word + 1]:
            return word // 2 - 1
    return 0


@native
def _report(worker: Worker, thread: Thread, violation: int, site: int, slot: int, address: int, check: int) -> None:
    """A new Detection has the check's number and the subscript in the same row of `detected_subscripts`."""
    row = worker.detection_count
    subscript = words(subscript_of(worker, thread, check))
    # In place of another site, so that only those of one axis are folded together.
    axis = _unusual_axis(worker, subscript, violation) << worker.launch.site_shift
    report(worker, thread, violation, site, slot, address, axis)
    if worker.detection_count > row:
        kept = words(worker.detected_subscripts + 8 * row * (1 + worker.launch.subscript_words))
        kept[0] = check
        for word in range(worker.launch.subscript_words):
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
    region = region_of(worker, slot)
    offset = address - region.base - (frame_of(region, origin) << FRAME_SHIFT)
    count_fault(worker, site_of(worker, number), slot, offset)
    _report(worker, thread, Violation.PAST_AXIS, number, slot, region.base + offset, check)
    clear(worker.sink, 32)
    return worker.sink
