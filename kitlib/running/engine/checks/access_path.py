"""Any load, store or atomic may come here for its host address, and passes through each check on the way."""

from kitlib.running.cuda.regions import FRAME_SHIFT, Region, Space
from kitlib.running.engine.checks.async_copies import start_copy
from kitlib.running.engine.checks.axis_bounds import is_marked, skip_marked_access
from kitlib.running.engine.checks.bounds import check_bounds, frame_of, slot_of
from kitlib.running.engine.checks.counts import count_in
from kitlib.running.engine.checks.granules import lend_cells, refine
from kitlib.running.engine.checks.initialisation import is_written, mark_written, reads_unwritten
from kitlib.running.engine.checks.quick_access import differs
from kitlib.running.engine.checks.race_cells import cell_at, last_write, needs_no_witnesses, try_witness, try_write
from kitlib.running.engine.checks.races import check_cell
from kitlib.running.engine.checks.reading_phases import try_to_read_as_input
from kitlib.running.engine.checks.signals import may_release
from kitlib.running.engine.checks.tables import IS_HISTORY, Problem
from kitlib.running.engine.scheduler.native import clear, inlined, native, region_at, site_at, tally_at
from kitlib.running.engine.scheduler.reporting import report
from kitlib.running.engine.scheduler.sites import STORES, WRITES, AccessKind, SiteRecord, Trait
from kitlib.running.engine.scheduler.state import Machine, Thread


@inlined
def _is_simple_atomic(machine: Machine, thread: Thread, site: SiteRecord) -> bool:
    """To the race detector, such an atomic is like a read: it meets others of its kind, and carries no order."""
    is_compared = site.flags & Trait.IS_COMPARED
    return site.kind == AccessKind.ATOMIC and not is_compared and not may_release(machine, thread, site)


@native
def _check_races(machine: Machine, thread: Thread, number: int, slot: int, offset: int, changes: bool) -> None:
    site = site_at(machine.sites, number)
    region = region_at(machine.regions, slot)
    stamp = thread.stamp | site.tag
    is_read_only = site.kind == AccessKind.READ_ONLY
    is_witness = site.kind == AccessKind.READ or is_read_only or _is_simple_atomic(machine, thread, site)
    machine.race = Problem.NONE
    where = offset
    for index in range(site.size >> region.granule):
        cell = cell_at(region, offset) + 8 * index
        write = last_write(region, cell)
        if not write & IS_HISTORY:
            if is_witness and try_witness(machine, thread, region, cell, write, stamp, is_read_only, False):
                continue
            if site.kind == AccessKind.WRITE and try_write(machine, thread, region, cell, write, stamp, changes):
                continue
        before = machine.race
        history = check_cell(machine, thread, site, region, cell, changes)
        if index == 0:
            machine.history = history
        if machine.race != before:
            where = offset + (index << region.granule)
    if machine.race:
        report(machine, thread, machine.race, number, slot, region.base + where, machine.rival)


@inlined
def _local_access(machine: Machine, thread: Thread, number: int, slot: int, frame: int, offset: int) -> int:
    """No other thread can reach it. `region.written` is where its bitmap lies in the stack frame."""
    site = site_at(machine.sites, number)
    region = region_at(machine.regions, slot)
    start = thread.stack + 16 * frame
    bitmap = start + region.written if region.written else 0
    if reads_unwritten(site, bitmap, region.position + offset) and not site.flags & Trait.MAY_MOVE_JUNK:
        report(machine, thread, Problem.UNWRITTEN, number, slot, region.base + offset, 0)
    if WRITES >> site.kind & 1:
        mark_written(bitmap, region.position + offset, site.size)
    return start + region.position + offset


@inlined
def _prepare_cells(machine: Machine, region: Region, size: int) -> None:
    if region.launch != machine.launch:
        lend_cells(machine, region)
    if size < 1 << region.granule:
        refine(machine, region, size)


@inlined
def _allow_quick_checks(site: SiteRecord, region: Region) -> None:
    """For a buffer whose cells are the size of the site's accesses, or that uses none."""
    site.writes = region.cells
    site.first_witnesses = region.cells + region.plane
    site.second_witnesses = region.cells + 2 * region.plane
    site.cell_count = region.size // site.size
    if needs_no_witnesses(region):
        site.check = site.input_check
    elif region.space == Space.SHARED and site.check == site.first_check:
        site.check = site.shared_check


@native
def access(machine: Machine, thread: Thread, address: int, number: int) -> int:
    """Any access by the site `number`. A store's value is in `machine.staged`."""
    if is_marked(machine, address):
        return skip_marked_access(machine, thread, address, number)
    site = site_at(machine.sites, number)
    size = site.size
    slot = slot_of(machine, address)
    region = region_at(machine.regions, slot)
    frame = frame_of(region, address)
    offset = address - region.base - (frame << FRAME_SHIFT)
    problem = check_bounds(machine, site, region, slot, frame, offset)
    if not problem and region.space in (Space.GLOBAL, Space.SHARED):
        _prepare_cells(machine, region, size)
    count_in(machine, site, slot, offset)
    machine.history = 0
    if problem:  # the access is skipped: it goes to a sink that reads as zero
        tally_at(site.tally, 0).faults += 1
        report(machine, thread, problem, number, slot, region.base + offset, 0)
        clear(machine.sink, 32)
        return machine.sink
    if region.space == Space.LOCAL:
        return _local_access(machine, thread, number, slot, frame, offset)
    if region.space == Space.CONSTANT:
        return region.data + offset
    machine.has_read_global |= region.space == Space.GLOBAL

    site.base = region.base
    site.data = region.data
    if region.watched:
        report(machine, thread, Problem.WATCHED, number, slot, address, 0)
    elif needs_no_witnesses(region) and WRITES >> site.kind & 1:
        report(machine, thread, Problem.UNFORESEEN_WRITE, number, slot, address, 0)
    elif needs_no_witnesses(region) or size == 1 << region.granule:
        _allow_quick_checks(site, region)
    is_plain_shared_read = region.space == Space.SHARED and site.kind == AccessKind.READ
    if is_plain_shared_read and try_to_read_as_input(machine, site, offset // size, size):
        return region.data + offset
    if reads_unwritten(site, region.written, offset):
        report(machine, thread, Problem.UNWRITTEN, number, slot, address, 0)
    changes = False
    if STORES >> site.kind & 1:
        changes = not is_written(region.written, offset, size) or differs(machine.staged, region.data + offset, size)
        machine.has_progressed |= changes
    if WRITES >> site.kind & 1:
        mark_written(region.written, offset, size)
    if not needs_no_witnesses(region):
        _check_races(machine, thread, number, slot, offset, changes)
    if site.flags & Trait.IS_ASYNCHRONOUS:
        start_copy(machine, thread, address, thread.stamp | site.tag)
    return region.data + offset
