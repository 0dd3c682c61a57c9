"""Counts the accesses of each block, line and buffer. A site counts on its own while its buffer stays the same."""

from kitlib.running.engine.native.intrinsics import address_of, inlined, native, usually, words
from kitlib.running.engine.state.growth import append
from kitlib.running.engine.state.sites import SiteCache, SiteRecord
from kitlib.running.engine.state.views import block_at, cache_of, shadow_at, shadow_of, site_of, tally_at
from kitlib.running.engine.state.worker import Tally, Worker

_HIGHEST = 2**63 - 1
_LOWEST = -(2**63)
_TALLY_BYTES = Tally.dtype.itemsize


@inlined
def count(cache: SiteCache, offset: int) -> None:
    cache.occurrences += 1
    cache.max_offset = max(cache.max_offset, offset)
    if not usually(offset >= cache.min_offset):
        cache.min_offset = offset


@native
def _hand_in(worker: Worker, cache: SiteCache) -> None:
    """Adds the site's count to its tally, and makes it forget its buffer."""
    site = site_of(worker, cache.number)
    tally = tally_at(worker.tallies.start, cache.tally)
    tally.occurrences += cache.occurrences
    tally.bytes += cache.occurrences * site.size
    tally.min_offset = min(tally.min_offset, cache.min_offset)
    tally.max_offset = max(tally.max_offset, cache.max_offset)
    shadow = shadow_at(cache.shadow, 0)
    shadow.lowest = min(shadow.lowest, cache.min_offset)
    shadow.highest = max(shadow.highest, cache.max_offset)
    cache.tally = 0
    cache.granule_count = 0
    cache.check = site.first_check
    cache.saturable_granules = 0
    cache.input_granules = 0


@native
def hand_in_all(worker: Worker) -> None:
    for number in range(worker.launch.site_count):
        if cache_of(worker, number).tally:
            _hand_in(worker, cache_of(worker, number))


@native
def _find_tally(worker: Worker, site: SiteRecord, slot: int) -> int:
    """The running block's row for this site's line and buffer. The block has a list of rows for each group."""
    block = block_at(worker.block, 0)
    heads = words(block.tallies)
    index = heads[site.group]
    while index:
        if tally_at(worker.tallies.start, index).slot == slot:
            return index
        index = tally_at(worker.tallies.start, index).next
        worker.budget -= 1
    last = worker.tallies.last
    index = append(worker, worker.tallies, _TALLY_BYTES)
    if index > last:
        tally = tally_at(worker.tallies.start, index)
        tally.slot = slot
        tally.block = block.number
        tally.group = site.group
        tally.min_offset = _HIGHEST
        tally.max_offset = _LOWEST
        tally.next = heads[site.group]
        heads[site.group] = index
    return index


@inlined
def count_in(worker: Worker, site: SiteRecord, slot: int, offset: int) -> None:
    """As `count`, for a buffer that may not be the site's last."""
    cache = cache_of(worker, site.number)
    if cache.tally and cache.slot != slot:
        _hand_in(worker, cache)
    if not cache.tally:
        cache.tally = _find_tally(worker, site, slot)
        cache.slot = slot
        cache.shadow = address_of(shadow_of(worker, slot))
        cache.occurrences = 0
        cache.min_offset = offset
        cache.max_offset = offset
    count(cache, offset)


@native
def count_fault(worker: Worker, site: SiteRecord, slot: int, offset: int) -> None:
    count_in(worker, site, slot, offset)
    tally_at(worker.tallies.start, cache_of(worker, site.number).tally).faults += 1
