"""The native functions that translated kernels and the launcher call. Only build_library.py imports this."""

from collections.abc import Callable

import numpy as np

from kitlib.running.cuda.regions import Space
from kitlib.running.cuda.saved_pages import PAGE_SHIFT
from kitlib.running.engine.access import full_path, page_saving, quick_paths
from kitlib.running.engine.checks import axis_bounds, hangs, tag_memory
from kitlib.running.engine.native import small_floats
from kitlib.running.engine.native.intrinsics import (
    Words,
    address_of,
    call,
    exact_quotient,
    export_for_each_size,
    exported,
    inlined,
    usually,
)
from kitlib.running.engine.races import async_copies, mbarriers, signals, touched
from kitlib.running.engine.scheduler import scheduler
from kitlib.running.engine.state import counts, reporting
from kitlib.running.engine.state.shadow import Shadow
from kitlib.running.engine.state.sites import ACCESS_SIZES, SiteCache, Trait
from kitlib.running.engine.state.tags import Tags
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import (
    cache_of,
    region_of,
    site_of,
)
from kitlib.running.engine.state.worker import Worker


@exported
def schedule(worker: Worker) -> int:
    return scheduler.schedule(worker)


@exported
def access(worker: Worker, thread: Thread, address: int, site: int) -> int:
    return full_path.access(worker, thread, address, site)


@inlined
def _check_in_full(worker: Worker, thread: Thread, address: int, cache: SiteCache) -> int:
    """The quick checks go on to slower ones by their addresses, so that they stay small and save few registers."""
    return call(worker.launch.access, address_of(worker), address_of(thread), address, cache.number)


@inlined
def _check_as_later(worker: Worker, thread: Thread, address: int, cache: SiteCache) -> int:
    cache.check = site_of(worker, cache.number).later_check
    return call(cache.check, address_of(worker), address_of(thread), address, address_of(cache))


def _export_quick_check(name: str, attempt: Callable[..., bool], slower_check: Callable[..., int]) -> None:
    def check(worker: Worker, thread: Thread, address: int, cache: SiteCache, size: int) -> int:
        offset = address - cache.base
        index = exact_quotient(offset, size)
        if not usually(np.uint64(index) < np.uint64(cache.granule_count)):
            return _check_in_full(worker, thread, address, cache)
        if not usually(attempt(worker, thread, cache, index, size)):
            return slower_check(worker, thread, address, cache)
        counts.count(cache, offset)
        return cache.data + offset

    export_for_each_size(name, check, ACCESS_SIZES)


_export_quick_check("input_read", quick_paths.try_input_read, _check_in_full)
_export_quick_check("first_read", quick_paths.try_first_read, _check_as_later)
_export_quick_check("first_write", quick_paths.try_first_write, _check_as_later)
_export_quick_check("shared_read", quick_paths.try_shared_read, _check_as_later)
_export_quick_check("shared_write", quick_paths.try_shared_write, _check_as_later)
_export_quick_check("later_read", quick_paths.try_later_read, _check_in_full)
_export_quick_check("later_read_only", quick_paths.try_later_read_only, _check_in_full)
_export_quick_check("later_write", quick_paths.try_later_write, _check_in_full)


@exported
def after_strong_access(worker: Worker, thread: Thread, address: int, site: int, wrote: int, changed: int) -> int:
    signals.signal(worker, thread, site_of(worker, site), wrote != 0, changed != 0)
    if changed:
        worker.has_progressed = 1
    else:
        thread.polled = address
        space = region_of(worker, cache_of(worker, site).slot).space
        hangs.poll(worker, thread, space == Space.GLOBAL)
    return 0


@exported
def fence(worker: Worker, thread: Thread, traits: int) -> int:
    signals.fence(worker, thread, traits)
    hangs.poll(worker, thread, not traits & Trait.BLOCK_SCOPE)
    return 0


@exported
def arrive_at_mbarrier(worker: Worker, thread: Thread, word: int, arrivals: int, drops: int, expected: int) -> int:
    return mbarriers.arrive(worker, thread, word, arrivals, drops != 0, expected)


@exported
def send_to_mbarrier(worker: Worker, _: Thread, node: int, size: int) -> int:
    mbarriers.send(worker, node, size)
    return 0


@exported
def try_mbarrier(worker: Worker, thread: Thread, address: int, word: int, phase: int, site: int) -> int:
    if mbarriers.try_wait(worker, thread, word, phase, site):
        return 1
    thread.polled = address
    hangs.poll(worker, thread, False)
    return 0


@exported
def wait_for_copies(worker: Worker, thread: Thread, groups: int) -> int:
    async_copies.finish_copies(worker, thread, groups)
    return 0


@exported
def subscript_of(worker: Worker, thread: Thread, check: int) -> int:
    return axis_bounds.subscript_of(worker, thread, check)


@exported
def unusual_index(worker: Worker, thread: Thread, site: int, check: int, is_past: int) -> int:
    return axis_bounds.unusual_index(worker, thread, site, check, is_past)


@exported
def measure_touched(shadow: Shadow, kinds: int, extent: Words) -> int:
    return touched.measure_touched(shadow, kinds, extent)


@exported
def mark_touched(shadow: Shadow, kinds: int, start: int, stop: int, step: int, origin: int, bitmap: int) -> int:
    return touched.mark_touched(shadow, kinds, start, stop, step, origin, bitmap)


@exported
def any_contested(shadows: Words, count: int, start: int, stop: int, commuting: int) -> int:
    return touched.any_contested(shadows, count, start, stop, commuting)


@exported
def save_page(worker: Worker, thread: Thread, address: int, size: int) -> int:
    """Gives the number of the device's page for which it need not be called again, or 0."""
    if page_saving.save_page(worker, address):
        return address >> PAGE_SHIFT
    page_saving.save_page(worker, address + size - 1)  # in a buffer at a host address, that may be on the next page
    return 0


@exported
def undo_writes(worker: Worker) -> int:
    page_saving.undo_writes(worker)
    return 0


@exported
def report(worker: Worker, thread: Thread, violation: int, site: int, slot: int, address: int) -> int:
    reporting.report(worker, thread, violation, site, slot, address, 0)
    return 0


@exported
def load_tags(tags: Tags, pointer: int, size: int, unwritten: int, origin: int) -> int:
    tag_memory.load_tags(tags, pointer, size, unwritten, origin)
    return 0


@exported
def store_tags(tags: Tags, pointer: int, size: int) -> int:
    tag_memory.store_tags(tags, pointer, size)
    return 0


@exported
def store_or_use_tags(worker: Worker, tags: Tags, address: int, pointer: int, size: int, use: int) -> int:
    tag_memory.store_or_use_tags(worker, tags, address, pointer, size, use)
    return 0


@exported
def copy_tags(tags: Tags, target: int, source: int, size: int) -> int:
    tag_memory.copy_tags(tags, target, source, size)
    return 0


@exported
def note_use(tags: Tags, tag: int, use: int) -> int:
    tag_memory.note_use(tags, tag, use)
    return 0


@exported
def widen(bits: int, exponent_bits: int, fraction_bits: int) -> float:
    return small_floats.widen(bits, exponent_bits, fraction_bits)


@exported
def narrow(value: float, exponent_bits: int, fraction_bits: int, rounding: int, saturates: int) -> int:
    return small_floats.narrow(value, exponent_bits, fraction_bits, rounding, saturates)
