"""Counts the accesses of each block, line and buffer. A site counts on its own while its buffer stays the same."""

from kitlib.running.engine.native.intrinsics import address_of, inlined, native, usually, words
from kitlib.running.engine.state.reporting import stop
from kitlib.running.engine.state.sites import SiteRecord
from kitlib.running.engine.state.tallies import MAX_TALLIES, Tally
from kitlib.running.engine.state.views import block_at, region_at, site_at, tally_at
from kitlib.running.engine.state.worker import Stop, Worker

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
    site.granule_count = 0
    site.check = site.first_check
    site.saturable_granules = 0
    site.input_granules = 0


@native
def hand_in_all(worker: Worker) -> None:
    for number in range(worker.site_count):
        if site_at(worker.sites, number).tally:
            _hand_in(site_at(worker.sites, number))


@native
def _find_tally(worker: Worker, site: SiteRecord, slot: int) -> Tally:
    """The running block's row for this site's line and buffer. The block has a list of rows for each group."""
    block = block_at(worker.block, 0)
    heads = words(block.tallies)
    tally = tally_at(heads[site.group], 0)
    while tally.next and tally.slot != slot:
        tally = tally_at(tally.next, 0)
        worker.budget -= 1
    if tally.slot == slot:
        return tally
    if worker.tally_count + 1 == MAX_TALLIES:
        stop(worker, Stop.OUT_OF_MEMORY)
        return tally
    worker.tally_count += 1
    tally = tally_at(worker.tallies, worker.tally_count)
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
def count_in(worker: Worker, site: SiteRecord, slot: int, offset: int) -> None:
    """As `count`, for a buffer that may not be the site's last."""
    region = address_of(region_at(worker.regions, slot))
    if site.tally and site.region != region:
        _hand_in(site)
    if not site.tally:
        site.tally = address_of(_find_tally(worker, site, slot))
        site.region = region
        site.occurrences = 0
        site.min_offset = offset
        site.max_offset = offset
    count(site, offset)
