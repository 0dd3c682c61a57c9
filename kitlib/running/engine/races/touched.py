"""The bytes that a launch touched, which its shadow still says when it has ended."""

from kitlib.running.engine.native.intrinsics import Words, inlined, native
from kitlib.running.engine.races.happens_before import kind_of
from kitlib.running.engine.races.shadow_words import first_prior, last_write, second_prior, shadow_word_at
from kitlib.running.engine.state.bitmaps import mark_written
from kitlib.running.engine.state.shadow import IS_HISTORY, Shadow
from kitlib.running.engine.state.views import history_at


@inlined
def _kinds_at(shadow: Shadow, offset: int) -> int:
    """A write may hide the reads before it."""
    word = shadow_word_at(shadow, offset)
    write = last_write(shadow, word)
    if write & IS_HISTORY:
        return history_at(write - IS_HISTORY, 0).kinds
    first = first_prior(shadow, word)
    return 1 << kind_of(write) | 1 << kind_of(first) | 1 << kind_of(second_prior(shadow, word, first))


@native
def measure_touched(shadow: Shadow, kinds: int, extent: Words) -> int:
    """How many bytes had an access of these kinds. `extent` gets where they start and stop."""
    size = 1 << shadow.granule
    stop = min(shadow.highest + 32, shadow.size)  # an access has at most 32 bytes
    total = 0
    for offset in range(max(shadow.lowest, 0) & -size, stop, size):
        if _kinds_at(shadow, offset) & kinds:
            if not total:
                extent[0] = offset
            extent[1] = offset + size
            total += size
    return total


@native
def mark_touched(shadow: Shadow, kinds: int, start: int, stop: int, bitmap: int) -> None:
    """Sets a bit for each such byte from `start` on, which is the start of a granule."""
    size = 1 << shadow.granule
    for offset in range(start, stop, size):
        if _kinds_at(shadow, offset) & kinds:
            mark_written(bitmap, offset - start, size)
