"""Finds the launch that can never end: no memory changes, and every thread comes back to a state that it had before."""

from kitlib.running.engine.native.intrinsics import address_of, inlined, native, words
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.threads import POLLS, State, Thread
from kitlib.running.engine.state.views import resident_block, thread_at
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker

_FIRST_SNAPSHOT = 2  # rounds without progress


@native
def poll(worker: Worker, thread: Thread, across_blocks: bool) -> None:
    """The thread looked at memory, or fenced, and changed nothing. If it keeps on, others must get to run."""
    thread.polls += 1
    worker.poller = address_of(thread)
    if thread.polls % POLLS == 0:
        worker.needs_more_blocks |= across_blocks
        worker.steps -= worker.budget + 1  # the budget given up was not spent
        worker.budget = -1


@inlined
def _mix(digest: int, word: int) -> int:
    digest = (digest ^ word) * 0x2545F4914F6CDD1D
    return digest ^ (digest >> 29 & 0x7FFFFFFFF)


@native
def _fingerprint(thread: Thread) -> int:
    """Of all that decides what the thread does next. Its registers are on its stack."""
    digest = _mix(_mix(_mix(_mix(1, thread.state), thread.result), thread.members), thread.value)
    for word in range(thread.stack_used >> 3):
        digest = _mix(digest, words(thread.stack)[word])
    return digest


@native
def _matches_snapshot(worker: Worker, renews: bool) -> bool:
    """If it `renews`, the present becomes the snapshot."""
    matches = True
    for place in range(worker.resident):
        block = resident_block(worker, place)
        for index in range(worker.launch.thread_count):
            thread = thread_at(block.threads, index)
            if thread.state == State.EXITED:
                continue
            fingerprint = _fingerprint(thread)
            matches &= fingerprint == thread.fingerprint
            if renews:
                thread.fingerprint = fingerprint
            elif not matches:
                return False
    return matches


@native
def is_going_in_circles(worker: Worker) -> bool:
    """Between rounds. Snapshots are taken ever further apart, so a circle of any length is found, and cheaply."""
    if worker.has_progressed:
        worker.has_progressed = 0
        worker.quiet_rounds = 0
        return False
    worker.quiet_rounds += 1
    if worker.quiet_rounds < _FIRST_SNAPSHOT:
        return False
    renews = not worker.quiet_rounds & (worker.quiet_rounds - 1)
    if _matches_snapshot(worker, renews) and worker.quiet_rounds > _FIRST_SNAPSHOT:
        return True
    if renews:
        worker.has_read_global = 0
        worker.block = 0  # so the sites forget their buffers, and the next accesses take the path that notes them
    return False


@native
def _report_stalled_transactions(worker: Worker) -> bool:
    """Says whether there were any. The threads' values hold the bytes expected and sent."""
    count = worker.detection_count
    for place in range(worker.resident if worker.launch.has_vector_clocks else 0):
        for index in range(worker.launch.thread_count):
            thread = thread_at(resident_block(worker, place).threads, index)
            if thread.stalled_wait and thread.state in (State.READY, State.POLLING):
                site = thread.stalled_wait - 1
                slot = slot_of(worker, thread.polled)
                report(worker, thread, Violation.STALLED_TRANSACTION, site, slot, thread.value, 0)
    return worker.detection_count > count


@native
def report_endless_loops(worker: Worker) -> None:
    """Threads that only wait at a barrier for the others are left out, unless they all do."""
    if _report_stalled_transactions(worker):
        return
    for at_barriers in range(2):
        count = worker.detection_count
        for place in range(worker.resident):
            block = resident_block(worker, place)
            for index in range(worker.launch.thread_count):
                thread = thread_at(block.threads, index)
                if thread.state in (State.READY, State.POLLING) or (at_barriers and thread.state != State.EXITED):
                    report(worker, thread, Violation.ENDLESS_LOOP, thread.site, 0, thread.polled, 0)
        if worker.detection_count > count:
            return
