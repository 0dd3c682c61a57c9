"""Gives a buffer its race cells, makes them finer when a smaller access comes, and clears them for the next block."""

from kitlib.running.cuda.regions import Region, Space
from kitlib.running.engine.checks.counts import hand_in_all
from kitlib.running.engine.checks.histories import copy_of, free_history
from kitlib.running.engine.checks.tables import CELL_BYTES, COARSEST_GRANULE, IS_HISTORY
from kitlib.running.engine.scheduler.native import (
    address_of,
    block_at,
    clear,
    history_at,
    inlined,
    native,
    region_at,
    words,
)
from kitlib.running.engine.scheduler.state import Block, Machine


@native
def lend_cells(machine: Machine, region: Region) -> None:
    """When a launch first touches a buffer. The arena has room for a cell for every byte of every buffer."""
    region.launch = machine.launch
    region.cells = machine.arena
    region.plane = 8 * region.size
    region.granule = COARSEST_GRANULE
    region.written_prefix = 0
    region.lowest = region.size
    region.highest = -1
    region.has_writes = 0
    region.has_witnesses = 0
    region.has_second_witnesses = 0
    machine.arena += CELL_BYTES * region.size


@inlined
def shared_cells(machine: Machine, block: Block, region: Region) -> int:
    return block.shared + 2 * machine.shared_bytes + 8 * region.position


@inlined
def _cell_count(region: Region) -> int:
    return ((region.size - 1) >> region.granule) + 1


@native
def clear_shared_cells(machine: Machine, block: Block) -> None:
    for slot in range(1, machine.shared_slots + 1):
        region = region_at(machine.regions, slot)
        cells = shared_cells(machine, block, region)
        for index in range(_cell_count(region) if machine.history_count else 0):
            if words(cells)[index] & IS_HISTORY:
                free_history(machine, history_at(words(cells)[index] - IS_HISTORY, 0))
        for plane in range(3):
            clear(cells + plane * region.plane, 8 * _cell_count(region))


@native
def _split(machine: Machine, region: Region, plane: int, lowest: int, highest: int, granule: int) -> None:
    """Makes each cell of a plane into several, in place. It goes downwards, so none is overwritten before its turn."""
    cells = words(plane)
    shift = region.granule - granule
    for index in range(highest >> region.granule, (lowest >> region.granule) - 1, -1):
        stamp = cells[index]
        if not stamp:
            continue
        cells[index] = 0
        cells[index << shift] = stamp
        last = min((index + 1 << shift) - 1, (region.size - 1) >> granule)
        for part in range((index << shift) + 1, last + 1):
            if not stamp & IS_HISTORY:
                cells[part] = stamp
            elif not machine.status:
                cells[part] = address_of(copy_of(machine, history_at(stamp - IS_HISTORY, 0))) + IS_HISTORY


@native
def refine(machine: Machine, region: Region, size: int) -> None:
    """Makes the cells fit an access of this size."""
    granule = 0
    while 1 << granule < size:
        granule += 1
    hand_in_all(machine)  # which brings `lowest` and `highest` up to date, and ends the sites' quick checks
    if region.space == Space.SHARED:
        for turn in range(machine.resident):
            cells = shared_cells(machine, block_at(machine.blocks, words(machine.seats)[turn]), region)
            for plane in range(3):
                _split(machine, region, cells + plane * region.plane, 0, region.size - 1, granule)
    elif region.has_writes or region.has_witnesses:
        lowest = max(region.lowest, 0)
        highest = min(region.highest + 31, region.size - 1)  # an access has at most 32 bytes
        for plane in range(3):
            _split(machine, region, region.cells + plane * region.plane, lowest, highest, granule)
    region.granule = granule
