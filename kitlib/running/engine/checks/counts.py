"""Counts the accesses of each block, line and buffer. A site counts on its own while its buffer stays the same."""

from kitlib.running.engine.checks.tables import MAX_TALLIES, Tally
from kitlib.running.engine.scheduler.native import (
    address_of,
    block_at,
    inlined,
    native,
    region_at,
    site_at,
    tally_at,
    usually,
    words,
)
from kitlib.running.engine.scheduler.reporting import stop
from kitlib.running.engine.scheduler.sites import SiteRecord
from kitlib.running.engine.scheduler.state import Machine, Stop

_HIGHEST = 2**63 - 1
_LOWEST = -(2**63)


@inlined
def count(site: SiteRecord, offset: int) -> None:
    site.occurrences += 1
    site.max_offset = max(site.max_offset, offset)
    if not usually(offset >= site.min_offset):
        site.min_offset = offset


@native
def _hand_in(site: SiteRecord) -> None:
    """Adds the site's count to its tally, and makes it forget its buffer."""
    tally = tally_at(site.tally, 0)
    tally.occurrences += site.occurrences
    tally.bytes += site.occurrences * site.size
    tally.min_offset = min(tally.min_offset, site.min_offset)
    tally.max_offset = max(tally.max_offset, site.max_offset)
    region = region_at(site.region, 0)
    region.lowest = min(region.lowest, site.min_offset)
    region.highest = max(region.highest, site.max_offset)
    site.tally = 0
    site.cell_count = 0
    site.check = site.first_check
    site.saturable_cells = 0
    site.input_cells = 0


@native
def hand_in_all(machine: Machine) -> None:
    for number in range(machine.site_count):
        if site_at(machine.sites, number).tally:
            _hand_in(site_at(machine.sites, number))


@native
def _find_tally(machine: Machine, site: SiteRecord, slot: int) -> Tally:
    """The running block's row for this site's line and buffer. The block has a list of rows for each group."""
    block = block_at(machine.block, 0)
    heads = words(block.tallies)
    tally = tally_at(heads[site.group], 0)
    while tally.next and tally.slot != slot:
        tally = tally_at(tally.next, 0)
        machine.fuel -= 1
    if tally.slot == slot:
        return tally
    if machine.tally_count + 1 == MAX_TALLIES:
        stop(machine, Stop.OUT_OF_ROOM)
        return tally
    machine.tally_count += 1
    tally = tally_at(machine.tallies, machine.tally_count)
    tally.slot = slot
    tally.block = block.number
    tally.group = site.group
    tally.occurrences = 0
    tally.bytes = 0
    tally.faults = 0
    tally.min_offset = _HIGHEST
    tally.max_offset = _LOWEST
    tally.next = heads[site.group]
    heads[site.group] = address_of(tally)
    return tally


@inlined
def count_in(machine: Machine, site: SiteRecord, slot: int, offset: int) -> None:
    """As `count`, for a buffer that may not be the site's last."""
    region = address_of(region_at(machine.regions, slot))
    if site.tally and site.region != region:
        _hand_in(site)
    if not site.tally:
        site.tally = address_of(_find_tally(machine, site, slot))
        site.region = region
        site.occurrences = 0
        site.min_offset = offset
        site.max_offset = offset
    count(site, offset)
