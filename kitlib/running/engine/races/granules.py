"""Gives a buffer its race cells, makes them finer when a smaller access comes, and clears them for the next block."""

from kitlib.running.cuda.regions import Region, Space
from kitlib.running.engine.native.intrinsics import address_of, clear, inlined, native, words
from kitlib.running.engine.races.histories import copy_of, free_history
from kitlib.running.engine.state.counts import hand_in_all
from kitlib.running.engine.state.shadow import COARSEST_GRANULE, IS_HISTORY, SHADOW_BYTES
from kitlib.running.engine.state.threads import Block
from kitlib.running.engine.state.views import block_at, history_at, region_at
from kitlib.running.engine.state.worker import Worker


@native
def lend_shadow(worker: Worker, region: Region) -> None:
    """When a launch first touches a buffer. The arena has room for a cell for every byte of every buffer."""
    region.launch = worker.launch
    region.cells = worker.arena
    region.plane = 8 * region.size
    region.granule = COARSEST_GRANULE
    region.written_prefix = 0
    region.lowest = region.size
    region.highest = -1
    region.has_writes = 0
    region.has_priors = 0
    region.has_second_priors = 0
    worker.arena += SHADOW_BYTES * region.size


@inlined
def shared_shadow(worker: Worker, block: Block, region: Region) -> int:
    return block.shared + 2 * worker.shared_bytes + 8 * region.position


@inlined
def _granule_count(region: Region) -> int:
    return ((region.size - 1) >> region.granule) + 1


@native
def clear_shared_shadow(worker: Worker, block: Block) -> None:
    for slot in range(1, worker.shared_slots + 1):
        region = region_at(worker.regions, slot)
        cells = shared_shadow(worker, block, region)
        for index in range(_granule_count(region) if worker.history_count else 0):
            if words(cells)[index] & IS_HISTORY:
                free_history(worker, history_at(words(cells)[index] - IS_HISTORY, 0))
        for plane in range(3):
            clear(cells + plane * region.plane, 8 * _granule_count(region))


@native
def _split(worker: Worker, region: Region, plane: int, lowest: int, highest: int, granule: int) -> None:
    """Makes each cell of a plane into several, in place. It goes downwards, so none is overwritten before its turn."""
    cells = words(plane)
    shift = region.granule - granule
    for index in range(highest >> region.granule, (lowest >> region.granule) - 1, -1):
        epoch = cells[index]
        if not epoch:
            continue
        cells[index] = 0
        cells[index << shift] = epoch
        last = min((index + 1 << shift) - 1, (region.size - 1) >> granule)
        for part in range((index << shift) + 1, last + 1):
            if not epoch & IS_HISTORY:
                cells[part] = epoch
            elif not worker.status:
                cells[part] = address_of(copy_of(worker, history_at(epoch - IS_HISTORY, 0))) + IS_HISTORY


@native
def refine(worker: Worker, region: Region, size: int) -> None:
    """Makes the cells fit an access of this size."""
    granule = 0
    while 1 << granule < size:
        granule += 1
    hand_in_all(worker)  # which brings `lowest` and `highest` up to date, and ends the sites' quick checks
    if region.space == Space.SHARED:
        for turn in range(worker.resident):
            cells = shared_shadow(worker, block_at(worker.blocks, words(worker.resident_order)[turn]), region)
            for plane in range(3):
                _split(worker, region, cells + plane * region.plane, 0, region.size - 1, granule)
    elif region.has_writes or region.has_priors:
        lowest = max(region.lowest, 0)
        highest = min(region.highest + 31, region.size - 1)  # an access has at most 32 bytes
        for plane in range(3):
            _split(worker, region, region.cells + plane * region.plane, lowest, highest, granule)
    region.granule = granule
