"""Folds what the checks find into a bounded table with exact counts."""

from kitlib.running.engine.native.intrinsics import native, words
from kitlib.running.engine.state.shadow import THREAD_BITS
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import detection_at
from kitlib.running.engine.state.violations import MAX_DETECTIONS, TOLD_BY_THREAD
from kitlib.running.engine.state.worker import Stop, Worker

_INDEX_MASK = 2 * MAX_DETECTIONS - 1


@native
def stop(worker: Worker, status: int) -> None:
    """Ends the launch when the running thread next yields."""
    worker.status = status
    worker.budget = -1


@native
def scramble(key: int) -> int:
    return (key * 0x2545F4914F6CDD1D) >> 32


@native
def _count_in_row(
    worker: Worker, thread: Thread, violation: int, site: int, slot: int, address: int, other: int, folded: bool
) -> bool:
    """In the thread's own row or, if `folded`, in the site's. False if that row is new, and the table is full."""
    site_bits = (1 << worker.launch.time_shift) - (1 << worker.launch.site_shift)
    who = 0 if folded else worker.launch.block_bits | THREAD_BITS
    mine = thread.epoch & who
    theirs = other & (who | site_bits)
    index = words(worker.detection_index)
    position = scramble(scramble(scramble(mine + violation) + theirs + slot) + site)
    while index[position & _INDEX_MASK]:
        row = detection_at(worker.detections, index[position & _INDEX_MASK] - 1)
        is_same = row.violation == violation and row.site == site and row.slot == slot and row.folded == folded
        if is_same and row.epoch & who == mine and row.other & (who | site_bits) == theirs:
            row.occurrences += 1
            return True
        position += 1
    if worker.detection_count >= (MAX_DETECTIONS if folded else worker.launch.detailed_detections):
        return False
    row = detection_at(worker.detections, worker.detection_count)
    row.violation = violation
    row.site = site
    row.slot = slot
    row.address = address
    row.epoch = thread.epoch
    row.other = other
    row.origin = thread.origin
    row.occurrences = 1
    row.folded = folded
    worker.detection_count += 1
    index[position & _INDEX_MASK] = worker.detection_count
    return True


@native
def report(worker: Worker, thread: Thread, violation: int, site: int, slot: int, address: int, other: int) -> None:
    """Counts a violation in its thread's own row while such rows last, and then in one row for the instruction."""
    if TOLD_BY_THREAD >> violation & 1 and _count_in_row(worker, thread, violation, site, slot, address, other, False):
        return
    if not _count_in_row(worker, thread, violation, site, slot, address, other, True):
        stop(worker, Stop.OUT_OF_MEMORY)
