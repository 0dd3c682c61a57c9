"""The bytes that a worker touched, which its shadow still says when the launch has ended."""

from kitlib.running.engine.native.intrinsics import Words, inlined, native, words
from kitlib.running.engine.races.happens_before import kind_of
from kitlib.running.engine.races.shadow_words import first_prior, last_write, second_prior, shadow_word_at
from kitlib.running.engine.state.bitmaps import is_written, mark_written
from kitlib.running.engine.state.shadow import IS_HISTORY, Shadow
from kitlib.running.engine.state.sites import READS, WRITES
from kitlib.running.engine.state.views import history_at, shadow_at

_STRIDE = 256  # bytes that are first looked at as one


@inlined
def kinds_at(shadow: Shadow, offset: int) -> int:
    """A write may hide the reads before it."""
    word = shadow_word_at(shadow, offset)
    write = last_write(shadow, word)
    if write & IS_HISTORY:
        return history_at(write - IS_HISTORY, 0).kinds
    first = first_prior(shadow, word)
    return 1 << kind_of(write) | 1 << kind_of(first) | 1 << kind_of(second_prior(shadow, word, first))


@native
def measure_touched(shadow: Shadow, kinds: int, extent: Words) -> int:
    """How many bytes of an extent had an access of these kinds. It is narrowed to where they start and stop."""
    size = 1 << shadow.granule
    total = 0
    for offset in range(extent[0] & -size, extent[1], size):
        if kinds_at(shadow, offset) & kinds:
            if not total:
                extent[0] = offset
            extent[1] = offset + size
            total += size
    return total


@native
def mark_touched(shadow: Shadow, kinds: int, start: int, stop: int, step: int, origin: int, bitmap: int) -> int:
    """Sets a bit for each such byte, `step` at a time, counting from `origin`. Gives how many were not set yet."""
    total = 0
    for offset in range(start, stop, step):
        if kinds_at(shadow, offset) & kinds and not is_written(bitmap, offset - origin, step):
            mark_written(bitmap, offset - origin, step)
            total += step
    return total


@inlined
def _is_blank(shadow: Shadow, start: int, stop: int) -> bool:
    """The processor does many words of this at once."""
    first = shadow_word_at(shadow, start)
    count = (shadow_word_at(shadow, stop - 1) - first >> 3) + 1
    bits = 0
    for index in range(count if shadow.has_writes else 0):
        bits |= words(first)[index]
    for index in range(count if shadow.has_priors else 0):
        bits |= words(first + shadow.plane)[index]
    return not bits


@inlined
def _is_contested(shadows: Words, count: int, offset: int, commuting: int) -> bool:
    everyones = 0
    workers = 0
    for number in range(count):
        kinds = kinds_at(shadow_at(shadows[number], 0), offset) & (READS | WRITES)
        everyones |= kinds
        workers += kinds != 0
    return workers > 1 and everyones & WRITES != 0 and everyones != commuting


@native
def any_contested(shadows: Words, count: int, start: int, stop: int, commuting: int) -> bool:
    """Whether a byte in the range was written by one of several workers and touched by another.

    `shadows` has the address of each one's Shadow. Accesses that are all of the kind `commuting` do not count.
    """
    step = _STRIDE
    for number in range(count):
        step = min(step, 1 << shadow_at(shadows[number], 0).granule)
    for first in range(start & -step, stop, _STRIDE):
        last = min(first + _STRIDE, stop)
        workers = 0
        for number in range(count):
            workers += not _is_blank(shadow_at(shadows[number], 0), first, last)
        for offset in range(first, last if workers > 1 else first, step):
            if _is_contested(shadows, count, offset, commuting):
                return True
    return False
