"""Asynchronous copies. Their bytes move at once, but their cells stay unsettled until the thread waits for them."""

from kitlib.running.engine.checks.bounds import slot_of
from kitlib.running.engine.checks.clocks import clock_of
from kitlib.running.engine.checks.histories import free_witness, head_of, new_witness
from kitlib.running.engine.checks.race_cells import cell_at
from kitlib.running.engine.checks.tables import IS_HISTORY, UNSETTLED, Copy
from kitlib.running.engine.scheduler.native import (
    address_of,
    copy_at,
    history_at,
    native,
    region_at,
    site_at,
    witness_at,
    words,
)
from kitlib.running.engine.scheduler.sites import AccessKind
from kitlib.running.engine.scheduler.state import Machine, Thread


@native
def start_copy(machine: Machine, thread: Thread, address: int, stamp: int) -> None:
    copy = copy_at(new_witness(machine), 0)
    copy.next = thread.copies
    copy.stamp = stamp
    copy.address = address
    copy.group = thread.copy_groups
    thread.copies = address_of(copy)


@native
def _settle(machine: Machine, thread: Thread, copy: Copy) -> None:
    """The copy becomes a plain write that the thread has just made."""
    unclocked = copy.stamp - clock_of(machine, copy.stamp)
    settled = unclocked - UNSETTLED + clock_of(machine, thread.stamp)
    region = region_at(machine.regions, slot_of(machine, copy.address))
    offset = copy.address - region.base
    size = site_at(machine.sites, unclocked >> machine.site_shift).size
    for index in range(size >> region.granule):
        cell = words(cell_at(region, offset) + 8 * index)
        if cell[0] == copy.stamp:
            cell[0] = settled
        elif cell[0] & IS_HISTORY:
            address = head_of(history_at(cell[0] - IS_HISTORY, 0), AccessKind.WRITE)
            while address:
                witness = witness_at(address, 0)
                if witness.stamp == copy.stamp:
                    witness.stamp = settled
                address = witness.next


@native
def finish_copies(machine: Machine, thread: Thread, groups: int) -> None:
    """Those of the thread's first `groups` groups."""
    newer = 0
    address = thread.copies
    while address and copy_at(address, 0).group >= groups:
        newer = address
        address = copy_at(address, 0).next
    if newer:
        copy_at(newer, 0).next = 0
    else:
        thread.copies = 0
    while address:
        _settle(machine, thread, copy_at(address, 0))
        address = free_witness(machine, address)
