"""The bytes that a launch touched, which its race cells still say when it has ended."""

from kitlib.running.cuda.regions import Region
from kitlib.running.engine.native.intrinsics import native
from kitlib.running.engine.races.happens_before import kind_of
from kitlib.running.engine.races.shadow_words import first_prior, last_write, second_prior, shadow_word_at
from kitlib.running.engine.state.bitmaps import mark_written
from kitlib.running.engine.state.shadow import IS_HISTORY
from kitlib.running.engine.state.views import history_at


@native
def mark_touched(region: Region, kinds: int, bitmap: int) -> None:
    """Sets the bit of each byte that has a prior of one of these kinds. A write may hide the reads before it."""
    last = min(region.highest + 31, region.size - 1)  # an access has at most 32 bytes
    for index in range(max(region.lowest, 0) >> region.granule, (last >> region.granule) + 1):
        offset = index << region.granule
        cell = shadow_word_at(region, offset)
        write = last_write(region, cell)
        if write & IS_HISTORY:
            found = history_at(write - IS_HISTORY, 0).kinds
        else:
            first = first_prior(region, cell)
            found = 1 << kind_of(write) | 1 << kind_of(first) | 1 << kind_of(second_prior(region, cell, first))
        if found & kinds:
            mark_written(bitmap, offset, 1 << region.granule)
