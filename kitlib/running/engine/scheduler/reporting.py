"""Folds what the checks find into a bounded table with exact counts."""

from kitlib.running.engine.checks.tables import MAX_REPORTS, THREAD_BITS, TOLD_BY_THREAD
from kitlib.running.engine.scheduler.native import native, report_at, words
from kitlib.running.engine.scheduler.state import Machine, Stop, Thread

_INDEX_MASK = 2 * MAX_REPORTS - 1


@native
def stop(machine: Machine, status: int) -> None:
    """Ends the launch when the running thread next yields."""
    machine.status = status
    machine.fuel = -1


@native
def scramble(key: int) -> int:
    return (key * 0x2545F4914F6CDD1D) >> 32


@native
def _count_in_row(
    machine: Machine, thread: Thread, problem: int, site: int, slot: int, address: int, other: int, folded: bool
) -> bool:
    """In the thread's own row or, if `folded`, in the site's. False if that row is new, and there is no room."""
    site_bits = (1 << machine.clock_shift) - (1 << machine.site_shift)
    who = 0 if folded else machine.block_bits | THREAD_BITS
    mine = thread.stamp & who
    theirs = other & (who | site_bits)
    index = words(machine.report_index)
    position = scramble(scramble(scramble(mine + problem) + theirs + slot) + site)
    while index[position & _INDEX_MASK]:
        row = report_at(machine.reports, index[position & _INDEX_MASK] - 1)
        is_same_problem = row.problem == problem and row.site == site and row.slot == slot and row.folded == folded
        if is_same_problem and row.stamp & who == mine and row.other & (who | site_bits) == theirs:
            row.occurrences += 1
            return True
        position += 1
    if machine.report_count >= (MAX_REPORTS if folded else machine.detailed_reports):
        return False
    row = report_at(machine.reports, machine.report_count)
    row.problem = problem
    row.site = site
    row.slot = slot
    row.address = address
    row.stamp = thread.stamp
    row.other = other
    row.origin = thread.origin
    row.occurrences = 1
    row.folded = folded
    machine.report_count += 1
    index[position & _INDEX_MASK] = machine.report_count
    return True


@native
def report(machine: Machine, thread: Thread, problem: int, site: int, slot: int, address: int, other: int) -> None:
    """Counts a problem in its thread's own row while such rows last, and then in one row for the instruction."""
    if TOLD_BY_THREAD >> problem & 1 and _count_in_row(machine, thread, problem, site, slot, address, other, False):
        return
    if not _count_in_row(machine, thread, problem, site, slot, address, other, True):
        stop(machine, Stop.OUT_OF_ROOM)
