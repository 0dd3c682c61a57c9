"""Any load, store or atomic may come here for its host address, and passes through each check on the way."""

from kitlib.running.cuda.regions import FIRST_REMOTE, FRAME_SHIFT, Space
from kitlib.running.engine.access.quick_paths import differs
from kitlib.running.engine.checks.axis_bounds import is_marked, skip_marked_access
from kitlib.running.engine.checks.bounds import check_bounds, slot_to_blame
from kitlib.running.engine.checks.initialisation import reads_unwritten
from kitlib.running.engine.native.intrinsics import address_of, call, clear, inlined, native
from kitlib.running.engine.races.async_copies import start_copy
from kitlib.running.engine.races.granules import lend_shadow, refine
from kitlib.running.engine.races.judging import check_granule
from kitlib.running.engine.races.reading_phases import try_to_read_as_input
from kitlib.running.engine.races.shadow_words import last_write, needs_no_priors, shadow_word_at, try_prior, try_write
from kitlib.running.engine.races.signals import may_release
from kitlib.running.engine.state.addresses import frame_of, slot_of
from kitlib.running.engine.state.bitmaps import is_written, mark_written, mark_written_by
from kitlib.running.engine.state.counts import count_fault, count_in
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.shadow import IS_HISTORY, Shadow
from kitlib.running.engine.state.sites import STORES, WRITES, AccessKind, SiteCache, SiteRecord, Trait
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import cache_of, region_of, shadow_of, site_of
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker


@inlined
def _is_simple_atomic(worker: Worker, thread: Thread, site: SiteRecord) -> bool:
    """To the race detector, such an atomic is like a read: it meets others of its kind, and carries no order."""
    is_compared = site.flags & Trait.IS_COMPARED
    return (
        site.kind == AccessKind.ATOMIC and not is_compared and not site.actor and not may_release(worker, thread, site)
    )


@native
def _check_races(worker: Worker, thread: Thread, site: SiteRecord, slot: int, offset: int, changes: bool) -> None:
    detector = worker.detector
    shadow = shadow_of(worker, slot)
    epoch = thread.epoch | site.tag
    is_read_only = site.kind == AccessKind.READ_ONLY
    is_like_read = site.kind == AccessKind.READ or is_read_only or _is_simple_atomic(worker, thread, site)
    detector.race = Violation.NONE
    where = offset
    for index in range(site.size >> shadow.granule):
        word = shadow_word_at(shadow, offset) + 8 * index
        write = last_write(shadow, word)
        if not write & IS_HISTORY:
            if is_like_read and try_prior(worker, thread, shadow, word, write, epoch, is_read_only, False):
                continue
            if site.kind == AccessKind.WRITE and try_write(worker, thread, shadow, word, write, epoch, changes):
                continue
        before = detector.race
        history = check_granule(worker, thread, site, shadow, word, changes)
        if index == 0:
            detector.history = history
        if detector.race != before:
            where = offset + (index << shadow.granule)
    if detector.race:
        report(worker, thread, detector.race, site.number, slot, region_of(worker, slot).base + where, detector.rival)


@inlined
def _local_access(worker: Worker, thread: Thread, site: SiteRecord, slot: int, frame: int, offset: int) -> int:
    """No other thread can reach it."""
    region = region_of(worker, slot)
    start = thread.stack + 16 * frame
    bitmap = start + region.bitmap_position if region.bitmap_position else 0
    if not site.flags & Trait.MAY_MOVE_JUNK and reads_unwritten(worker, site, bitmap, region.position + offset):
        report(worker, thread, Violation.UNWRITTEN, site.number, slot, region.base + offset, 0)
    if WRITES >> site.kind & 1:
        mark_written(bitmap, region.position + offset, site.size)
    return start + region.position + offset


@native
def _skip_invalid(worker: Worker, thread: Thread, site: SiteRecord, violation: int, slot: int, address: int) -> int:
    """The access goes to a sink that reads as zero."""
    if violation == Violation.OUT_OF_BOUNDS:
        slot = slot_to_blame(worker, site, slot, address)
    region = region_of(worker, slot)
    address -= frame_of(region, address) << FRAME_SHIFT
    count_fault(worker, site, slot, address - region.base)
    report(worker, thread, violation, site.number, slot, address, 0)
    clear(worker.sink, 32)
    return worker.sink


@inlined
def _allow_quick_checks(site: SiteRecord, cache: SiteCache, shadow: Shadow) -> None:
    """For a buffer whose granules are the size of the site's accesses, or that needs no shadow words."""
    cache.writes = shadow.words
    cache.first_priors = shadow.words + shadow.plane
    cache.second_priors = shadow.words + 2 * shadow.plane
    cache.granule_count = shadow.size // site.size
    if needs_no_priors(shadow):
        cache.check = site.input_check
    elif shadow.space == Space.SHARED and cache.check == site.first_check:
        cache.check = site.shared_check


@inlined
def _common_access(worker: Worker, thread: Thread, site: SiteRecord, slot: int, offset: int) -> int:
    """To global or shared memory."""
    size = site.size
    region = region_of(worker, slot)
    address = region.base + offset
    shadow = shadow_of(worker, slot)
    if shadow.launch != worker.launch.number:
        lend_shadow(worker, region, shadow)
    if size < 1 << shadow.granule:
        refine(worker, slot, size)
    count_in(worker, site, slot, offset)
    worker.has_read_global |= region.space == Space.GLOBAL

    cache = cache_of(worker, site.number)
    cache.base = region.base
    cache.data = shadow.data
    if region.watched:
        report(worker, thread, Violation.WATCHED, site.number, slot, address, 0)
    elif needs_no_priors(shadow) and WRITES >> site.kind & 1:
        report(worker, thread, Violation.UNFORESEEN_WRITE, site.number, slot, address, 0)
    elif worker.launch.check_dependency and region.space == Space.GLOBAL:
        call(worker.launch.check_dependency, address_of(worker), address_of(thread), address, site.number)
    elif size == 1 << shadow.granule or (needs_no_priors(shadow) and not offset & (size - 1)):
        _allow_quick_checks(site, cache, shadow)
    is_plain_shared_read = region.space == Space.SHARED and site.kind == AccessKind.READ
    if is_plain_shared_read and try_to_read_as_input(worker, cache, offset // size, size):
        return shadow.data + offset

    # A thread that a trap has ended leaves its part of shared memory unwritten, and a GPU would have stopped there.
    if reads_unwritten(worker, site, shadow.written, offset) and not (worker.trapped and region.space == Space.SHARED):
        report(worker, thread, Violation.UNWRITTEN, site.number, slot, address, 0)
    changes = False
    if STORES >> site.kind & 1:
        changes = not is_written(shadow.written, offset, size) or differs(worker.staged, shadow.data + offset, size)
        worker.has_progressed |= changes
    if WRITES >> site.kind & 1:
        mark_written_by(worker, shadow.written, offset, size)
    if not needs_no_priors(shadow):
        _check_races(worker, thread, site, slot, offset, changes)
    if site.flags & Trait.IS_ASYNCHRONOUS:
        start_copy(worker, thread, address, thread.epoch | site.tag)
    return shadow.data + offset


@native
def access(worker: Worker, thread: Thread, address: int, number: int) -> int:
    """Any access by the site `number`. A store's value is in `worker.staged`."""
    worker.detector.history = 0
    if is_marked(worker, address):
        return skip_marked_access(worker, thread, address, number)
    site = site_of(worker, number)
    slot = slot_of(worker, address)
    region = region_of(worker, slot)
    frame = frame_of(region, address)
    offset = address - region.base - (frame << FRAME_SHIFT)
    violation = check_bounds(worker, site, region, slot, frame, offset)
    if violation:
        if region.space == Space.SHARED and worker.launch.remote_access and offset + region.position >= FIRST_REMOTE:
            return call(worker.launch.remote_access, address_of(worker), address_of(thread), address, number)
        return _skip_invalid(worker, thread, site, violation, slot, address)
    if site.flags & Trait.IS_UNWATCHED:
        return shadow_of(worker, slot).data + offset
    if region.space in (Space.GLOBAL, Space.SHARED):
        return _common_access(worker, thread, site, slot, offset)
    count_in(worker, site, slot, offset)
    if region.space == Space.LOCAL:
        return _local_access(worker, thread, site, slot, frame, offset)
    return region.data + offset
