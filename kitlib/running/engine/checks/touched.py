"""The bytes that a launch touched, which its race cells still say when it has ended."""

from kitlib.running.cuda.regions import Region
from kitlib.running.engine.checks.clocks import kind_of
from kitlib.running.engine.checks.initialisation import mark_written
from kitlib.running.engine.checks.race_cells import cell_at, first_witness, last_write, second_witness
from kitlib.running.engine.checks.tables import IS_HISTORY
from kitlib.running.engine.scheduler.native import history_at, native


@native
def mark_touched(region: Region, kinds: int, bitmap: int) -> None:
    """Sets the bit of each byte that has a witness of one of these kinds. A write may hide the reads before it."""
    last = min(region.highest + 31, region.size - 1)  # an access has at most 32 bytes
    for index in range(max(region.lowest, 0) >> region.granule, (last >> region.granule) + 1):
        offset = index << region.granule
        cell = cell_at(region, offset)
        write = last_write(region, cell)
        if write & IS_HISTORY:
            found = history_at(write - IS_HISTORY, 0).kinds
        else:
            first = first_witness(region, cell)
            found = 1 << kind_of(write) | 1 << kind_of(first) | 1 << kind_of(second_witness(region, cell, first))
        if found & kinds:
            mark_written(bitmap, offset, 1 << region.granule)
