"""Gives a buffer its shadow, makes that finer when a smaller access comes, and clears it for the next block."""

from kitlib.running.cuda.regions import SHARED_SLOTS, Region, Space
from kitlib.running.engine.native.intrinsics import address_of, clear, inlined, native, words
from kitlib.running.engine.races.histories import copy_of, free_history
from kitlib.running.engine.state.counts import hand_in_all
from kitlib.running.engine.state.shadow import COARSEST_GRANULE, IS_HISTORY, SHADOW_BYTES, Shadow
from kitlib.running.engine.state.shared_arrays import shared_shadow_words
from kitlib.running.engine.state.threads import Block
from kitlib.running.engine.state.views import history_at, region_of, resident_block, shadow_of
from kitlib.running.engine.state.worker import Worker


@native
def lend_shadow(worker: Worker, region: Region, shadow: Shadow) -> None:
    """When a launch first touches a global buffer. The arena has shadow words for every byte of every buffer."""
    shadow.launch = worker.launch.number
    shadow.size = region.size
    shadow.space = Space.GLOBAL
    shadow.data = region.data
    shadow.written = region.written
    shadow.written_prefix = 0
    shadow.words = shadow.own_words or worker.detector.free_words
    shadow.plane = 8 * region.size
    shadow.granule = COARSEST_GRANULE
    while region.base & (1 << shadow.granule) - 1:  # so that an aligned access covers whole granules
        shadow.granule -= 1
    shadow.lowest = region.size
    shadow.highest = -1
    shadow.has_writes = 0
    shadow.has_priors = 0
    shadow.has_second_priors = 0
    if not shadow.own_words:
        worker.detector.free_words += SHADOW_BYTES * region.size
    shadow.own_words = 0


@native
def start_shared_shadows(worker: Worker) -> None:
    """Sets what is the same for the arrays of all blocks."""
    for slot in range(1, worker.launch.shared_slots + 1):
        shadow = shadow_of(worker, slot)
        shadow.launch = worker.launch.number
        shadow.size = region_of(worker, slot).size
        # What several blocks can reach is no longer ordered by one block's barriers alone.
        shadow.space = Space.GLOBAL if worker.launch.remote_access else Space.SHARED
        shadow.plane = 8 * worker.launch.shared_bytes
        shadow.granule = COARSEST_GRANULE
        shadow.has_writes = 1
        shadow.has_priors = 1
        shadow.has_second_priors = 1


@inlined
def _granule_count(shadow: Shadow) -> int:
    return ((shadow.size - 1) >> shadow.granule) + 1


@native
def clear_shared_shadow(worker: Worker, block: Block) -> None:
    for slot in range(1, worker.launch.shared_slots + 1):
        shadow = shadow_of(worker, slot)
        plane_words = shared_shadow_words(worker, block, slot)
        for index in range(_granule_count(shadow) if worker.detector.identities else 0):
            if words(plane_words)[index] & IS_HISTORY:
                free_history(worker, history_at(words(plane_words)[index] - IS_HISTORY, 0))
        for plane in range(3):
            clear(plane_words + plane * shadow.plane, 8 * _granule_count(shadow))


@native
def _split(worker: Worker, shadow: Shadow, plane: int, lowest: int, highest: int, granule: int) -> None:
    """Makes each word of a plane into several, in place. It goes downwards, to read each before it is overwritten."""
    plane_words = words(plane)
    shift = shadow.granule - granule
    for index in range(highest >> shadow.granule, (lowest >> shadow.granule) - 1, -1):
        epoch = plane_words[index]
        if not epoch:
            continue
        plane_words[index] = 0
        plane_words[index << shift] = epoch
        last = min((index + 1 << shift) - 1, (shadow.size - 1) >> granule)
        for part in range((index << shift) + 1, last + 1):
            if not epoch & IS_HISTORY:
                plane_words[part] = epoch
            elif not worker.status:
                plane_words[part] = address_of(copy_of(worker, history_at(epoch - IS_HISTORY, 0))) + IS_HISTORY


@native
def refine(worker: Worker, slot: int, size: int) -> None:
    """Makes the granules fit an access of this size."""
    shadow = shadow_of(worker, slot)
    granule = 0
    while 1 << granule < size:
        granule += 1
    hand_in_all(worker)  # which brings `lowest` and `highest` up to date, and ends the sites' quick checks
    if slot < SHARED_SLOTS:
        for place in range(worker.resident):
            plane_words = shared_shadow_words(worker, resident_block(worker, place), slot)
            for plane in range(3):
                _split(worker, shadow, plane_words + plane * shadow.plane, 0, shadow.size - 1, granule)
    elif shadow.has_writes or shadow.has_priors:
        lowest = max(shadow.lowest, 0)
        highest = min(shadow.highest + 31, shadow.size - 1)  # an access has at most 32 bytes
        for plane in range(3):
            _split(worker, shadow, shadow.words + plane * shadow.plane, lowest, highest, granule)
    shadow.granule = granule
