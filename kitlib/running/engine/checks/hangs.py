"""Finds the launch that can never end: no memory changes, and every thread comes back to a state that it had before."""

from kitlib.running.engine.checks.tables import Problem
from kitlib.running.engine.scheduler.native import address_of, block_at, inlined, native, thread_at, words
from kitlib.running.engine.scheduler.reporting import report
from kitlib.running.engine.scheduler.state import POLLS, Machine, State, Thread

_FIRST_SNAPSHOT = 2  # rounds without progress


@native
def poll(machine: Machine, thread: Thread, across_blocks: bool) -> None:
    """The thread looked at memory, or fenced, and changed nothing. If it keeps on, others must get to run."""
    thread.polls += 1
    machine.poller = address_of(thread)
    if thread.polls % POLLS == 0:
        machine.needs_more_blocks |= across_blocks
        machine.steps -= machine.fuel + 1  # the fuel given up was not spent
        machine.fuel = -1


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
def _matches_snapshot(machine: Machine, renews: bool) -> bool:
    """If it `renews`, the present becomes the snapshot."""
    matches = True
    for turn in range(machine.resident):
        block = block_at(machine.blocks, words(machine.seats)[turn])
        for index in range(machine.thread_count):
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
def is_going_in_circles(machine: Machine) -> bool:
    """Between rounds. Snapshots are taken ever further apart, so a circle of any length is found, and cheaply."""
    if machine.has_progressed:
        machine.has_progressed = 0
        machine.quiet_rounds = 0
        return False
    machine.quiet_rounds += 1
    if machine.quiet_rounds < _FIRST_SNAPSHOT:
        return False
    renews = not machine.quiet_rounds & (machine.quiet_rounds - 1)
    if _matches_snapshot(machine, renews) and machine.quiet_rounds > _FIRST_SNAPSHOT:
        return True
    if renews:
        machine.has_read_global = 0
        machine.block = 0  # so the sites forget their buffers, and the next accesses take the path that notes them
    return False


@native
def report_endless_loops(machine: Machine) -> None:
    """Threads that only wait at a barrier for the others are left out, unless they all do."""
    for at_barriers in range(2):
        count = machine.report_count
        for turn in range(machine.resident):
            block = block_at(machine.blocks, words(machine.seats)[turn])
            for index in range(machine.thread_count):
                thread = thread_at(block.threads, index)
                if thread.state in (State.READY, State.POLLING) or (at_barriers and thread.state != State.EXITED):
                    report(machine, thread, Problem.ENDLESS_LOOP, thread.site, 0, thread.polled, 0)
        if machine.report_count > count:
            return
