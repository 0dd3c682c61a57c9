"""The native functions that translated kernels and the launcher call. Only build_library.py imports this."""

from collections.abc import Callable

import numpy as np

from kitlib.running.cuda.regions import Region, Space
from kitlib.running.engine.checks import (
    access_path,
    async_copies,
    axis_bounds,
    counts,
    hangs,
    quick_access,
    signals,
    touched,
)
from kitlib.running.engine.scheduler import reporting, scheduler, small_floats
from kitlib.running.engine.scheduler.native import (
    address_of,
    call,
    exact_quotient,
    export_for_each_size,
    exported,
    inlined,
    region_at,
    site_at,
    usually,
)
from kitlib.running.engine.scheduler.sites import SiteRecord, Trait
from kitlib.running.engine.scheduler.state import Machine, Thread


@exported
def schedule(machine: Machine) -> int:
    return scheduler.schedule(machine)


@exported
def access(machine: Machine, thread: Thread, address: int, site: int) -> int:
    return access_path.access(machine, thread, address, site)


@inlined
def _check_in_full(machine: Machine, thread: Thread, address: int, site: SiteRecord) -> int:
    """The quick checks go on to slower ones by their addresses, so that they stay small and save few registers."""
    return call(machine.access, address_of(machine), address_of(thread), address, site.number)


@inlined
def _check_as_later(machine: Machine, thread: Thread, address: int, site: SiteRecord) -> int:
    site.check = site.later_check
    return call(site.later_check, address_of(machine), address_of(thread), address, address_of(site))


def _export_quick_check(name: str, attempt: Callable[..., bool], slower_check: Callable[..., int]) -> None:
    def check(machine: Machine, thread: Thread, address: int, site: SiteRecord, size: int) -> int:
        offset = address - site.base
        index = exact_quotient(offset, size)
        if not usually(np.uint64(index) < np.uint64(site.cell_count)):
            return _check_in_full(machine, thread, address, site)
        if not usually(attempt(machine, thread, site, index, size)):
            return slower_check(machine, thread, address, site)
        counts.count(site, offset)
        return site.data + offset

    export_for_each_size(name, check)


_export_quick_check("input_read", quick_access.try_input_read, _check_in_full)
_export_quick_check("first_read", quick_access.try_first_read, _check_as_later)
_export_quick_check("first_write", quick_access.try_first_write, _check_as_later)
_export_quick_check("shared_read", quick_access.try_shared_read, _check_as_later)
_export_quick_check("shared_write", quick_access.try_shared_write, _check_as_later)
_export_quick_check("later_read", quick_access.try_later_read, _check_in_full)
_export_quick_check("later_read_only", quick_access.try_later_read_only, _check_in_full)
_export_quick_check("later_write", quick_access.try_later_write, _check_in_full)


@exported
def after_strong_access(machine: Machine, thread: Thread, address: int, site: int, wrote: int, changed: int) -> int:
    signals.signal(machine, thread, site_at(machine.sites, site), wrote != 0, changed != 0)
    if changed:
        machine.has_progressed = 1
    else:
        thread.polled = address
        space = region_at(site_at(machine.sites, site).region, 0).space
        hangs.poll(machine, thread, space == Space.GLOBAL)
    return 0


@exported
def fence(machine: Machine, thread: Thread, traits: int) -> int:
    signals.fence(machine, thread, traits)
    hangs.poll(machine, thread, not traits & Trait.BLOCK_SCOPE)
    return 0


@exported
def after_mbarrier_arrival(machine: Machine, thread: Thread, completes: int) -> int:
    signals.arrive_at_mbarrier(machine, thread, completes != 0)
    machine.has_progressed = 1
    return 0


@exported
def after_mbarrier_wait(machine: Machine, thread: Thread, is_complete: int) -> int:
    if is_complete:
        signals.pass_mbarrier(machine, thread)
    else:
        hangs.poll(machine, thread, False)
    return 0


@exported
def wait_for_copies(machine: Machine, thread: Thread, groups: int) -> int:
    async_copies.finish_copies(machine, thread, groups)
    return 0


@exported
def subscript_of(machine: Machine, thread: Thread, check: int) -> int:
    return axis_bounds.subscript_of(machine, thread, check)


@exported
def unusual_index(machine: Machine, thread: Thread, site: int, check: int, is_past: int) -> int:
    return axis_bounds.unusual_index(machine, thread, site, check, is_past)


@exported
def mark_touched(region: Region, kinds: int, bitmap: int) -> int:
    touched.mark_touched(region, kinds, bitmap)
    return 0


@exported
def report(machine: Machine, thread: Thread, problem: int, site: int, slot: int, address: int) -> int:
    reporting.report(machine, thread, problem, site, slot, address, 0)
    return 0


@exported
def widen(bits: int, exponent_bits: int, fraction_bits: int) -> float:
    return small_floats.widen(bits, exponent_bits, fraction_bits)


@exported
def narrow(value: float, exponent_bits: int, fraction_bits: int, rounding: int, saturates: int) -> int:
    return small_floats.narrow(value, exponent_bits, fraction_bits, rounding, saturates)
