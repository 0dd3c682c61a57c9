"""Any load, store or atomic may come here for its host address, and passes through each check on the way."""

from kitlib.running.cuda.regions import FRAME_SHIFT, Region, Space
from kitlib.running.engine.access.quick_paths import differs
from kitlib.running.engine.checks.axis_bounds import is_marked, skip_marked_access
from kitlib.running.engine.checks.bounds import check_bounds
from kitlib.running.engine.checks.initialisation import reads_unwritten
from kitlib.running.engine.native.intrinsics import clear, inlined, native
from kitlib.running.engine.races.async_copies import start_copy
from kitlib.running.engine.races.granules import lend_shadow, refine
from kitlib.running.engine.races.judging import check_granule
from kitlib.running.engine.races.reading_phases import try_to_read_as_input
from kitlib.running.engine.races.shadow_words import last_write, needs_no_priors, shadow_word_at, try_prior, try_write
from kitlib.running.engine.races.signals import may_release
from kitlib.running.engine.state.addresses import frame_of, slot_of
from kitlib.running.engine.state.bitmaps import is_written, mark_written
from kitlib.running.engine.state.counts import count_in
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.shadow import IS_HISTORY
from kitlib.running.engine.state.sites import STORES, WRITES, AccessKind, SiteRecord, Trait
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import region_at, site_at, tally_at
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker


@inlined
def _is_simple_atomic(worker: Worker, thread: Thread, site: SiteRecord) -> bool:
    """To the race detector, such an atomic is like a read: it meets others of its kind, and carries no order."""
    is_compared = site.flags & Trait.IS_COMPARED
    return site.kind == AccessKind.ATOMIC and not is_compared and not may_release(worker, thread, site)


@native
def _check_races(worker: Worker, thread: Thread, number: int, slot: int, offset: int, changes: bool) -> None:
    site = site_at(worker.sites, number)
    region = region_at(worker.regions, slot)
    epoch = thread.epoch | site.tag
    is_read_only = site.kind == AccessKind.READ_ONLY
    is_prior = site.kind == AccessKind.READ or is_read_only or _is_simple_atomic(worker, thread, site)
    worker.race = Violation.NONE
    where = offset
    for index in range(site.size >> region.granule):
        cell = shadow_word_at(region, offset) + 8 * index
        write = last_write(region, cell)
        if not write & IS_HISTORY:
            if is_prior and try_prior(worker, thread, region, cell, write, epoch, is_read_only, False):
                continue
            if site.kind == AccessKind.WRITE and try_write(worker, thread, region, cell, write, epoch, changes):
                continue
        before = worker.race
        history = check_granule(worker, thread, site, region, cell, changes)
        if index == 0:
            worker.history = history
        if worker.race != before:
            where = offset + (index << region.granule)
    if worker.race:
        report(worker, thread, worker.race, number, slot, region.base + where, worker.rival)


@inlined
def _local_access(worker: Worker, thread: Thread, number: int, slot: int, frame: int, offset: int) -> int:
    """No other thread can reach it. `region.written` is where its bitmap lies in the stack frame."""
    site = site_at(worker.sites, number)
    region = region_at(worker.regions, slot)
    start = thread.stack + 16 * frame
    bitmap = start + region.written if region.written else 0
    if reads_unwritten(site, bitmap, region.position + offset) and not site.flags & Trait.MAY_MOVE_JUNK:
        report(worker, thread, Violation.UNWRITTEN, number, slot, region.base + offset, 0)
    if WRITES >> site.kind & 1:
        mark_written(bitmap, region.position + offset, site.size)
    return start + region.position + offset


@inlined
def _prepare_shadow(worker: Worker, region: Region, size: int) -> None:
    if region.launch != worker.launch:
        lend_shadow(worker, region)
    if size < 1 << region.granule:
        refine(worker, region, size)


@inlined
def _allow_quick_checks(site: SiteRecord, region: Region) -> None:
    """For a buffer whose cells are the size of the site's accesses, or that uses none."""
    site.writes = region.cells
    site.first_priors = region.cells + region.plane
    site.second_priors = region.cells + 2 * region.plane
    site.granule_count = region.size // site.size
    if needs_no_priors(region):
        site.check = site.input_check
    elif region.space == Space.SHARED and site.check == site.first_check:
        site.check = site.shared_check


@native
def access(worker: Worker, thread: Thread, address: int, number: int) -> int:
    """Any access by the site `number`. A store's value is in `worker.staged`."""
    if is_marked(worker, address):
        return skip_marked_access(worker, thread, address, number)
    site = site_at(worker.sites, number)
    size = site.size
    slot = slot_of(worker, address)
    region = region_at(worker.regions, slot)
    frame = frame_of(region, address)
    offset = address - region.base - (frame << FRAME_SHIFT)
    violation = check_bounds(worker, site, region, slot, frame, offset)
    if not violation and region.space in (Space.GLOBAL, Space.SHARED):
        _prepare_shadow(worker, region, size)
    count_in(worker, site, slot, offset)
    worker.history = 0
    if violation:  # the access is skipped: it goes to a sink that reads as zero
        tally_at(site.tally, 0).faults += 1
        report(worker, thread, violation, number, slot, region.base + offset, 0)
        clear(worker.sink, 32)
        return worker.sink
    if region.space == Space.LOCAL:
        return _local_access(worker, thread, number, slot, frame, offset)
    if region.space == Space.CONSTANT:
        return region.data + offset
    worker.has_read_global |= region.space == Space.GLOBAL

    site.base = region.base
    site.data = region.data
    if region.watched:
        report(worker, thread, Violation.WATCHED, number, slot, address, 0)
    elif needs_no_priors(region) and WRITES >> site.kind & 1:
        report(worker, thread, Violation.UNFORESEEN_WRITE, number, slot, address, 0)
    elif needs_no_priors(region) or size == 1 << region.granule:
        _allow_quick_checks(site, region)
    is_plain_shared_read = region.space == Space.SHARED and site.kind == AccessKind.READ
    if is_plain_shared_read and try_to_read_as_input(worker, site, offset // size, size):
        return region.data + offset
    if reads_unwritten(site, region.written, offset):
        report(worker, thread, Violation.UNWRITTEN, number, slot, address, 0)
    changes = False
    if STORES >> site.kind & 1:
        changes = not is_written(region.written, offset, size) or differs(worker.staged, region.data + offset, size)
        worker.has_progressed |= changes
    if WRITES >> site.kind & 1:
        mark_written(region.written, offset, size)
    if not needs_no_priors(region):
        _check_races(worker, thread, number, slot, offset, changes)
    if site.flags & Trait.IS_ASYNCHRONOUS:
        start_copy(worker, thread, address, thread.epoch | site.tag)
    return region.data + offset
