"""The race detector's shadow memory, and its quick check of the common cases.

A granule is as many bytes of a buffer as the smallest access to it so far. Each has three shadow words, in separate
planes so that a buffer pays only for those it uses. They hold epochs: of the last plain write, and of two other prior
accesses ("priors"). Two are enough while any write that races with a third must race with one of them. If a granule
needs more, its first word holds the address of a History instead. `word` is always the address of a first word.
"""

from kitlib.running.engine.native.intrinsics import inlined, words
from kitlib.running.engine.races.happens_before import (
    is_before_barrier,
    is_same_block,
    is_same_thread,
    kind_of,
    ordered_in_block,
    time_of,
)
from kitlib.running.engine.state.shadow import IS_HISTORY, KIND_BITS, RELEASABLE, SATURATED, UNSETTLED, Shadow
from kitlib.running.engine.state.sites import AccessKind
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.worker import Worker

_SIGN_BIT = -(2**63)


@inlined
def needs_no_priors(shadow: Shadow) -> bool:
    return shadow.only_read_in == shadow.launch


@inlined
def shadow_word_at(shadow: Shadow, offset: int) -> int:
    return shadow.words + 8 * (offset >> shadow.granule)


@inlined
def last_write(shadow: Shadow, word: int) -> int:
    return words(word)[0] if shadow.has_writes else 0


@inlined
def first_prior(shadow: Shadow, word: int) -> int:
    return words(word + shadow.plane)[0] if shadow.has_priors else 0


@inlined
def second_prior(shadow: Shadow, word: int, first: int) -> int:
    """It is filled only after the first, which spares its plane when each granule has one reader."""
    return words(word + 2 * shadow.plane)[0] & ~SATURATED if first and shadow.has_second_priors else 0


@inlined
def set_last_write(shadow: Shadow, word: int, epoch: int) -> None:
    shadow.has_writes = 1
    words(word)[0] = epoch


@inlined
def set_first_prior(shadow: Shadow, word: int, epoch: int) -> None:
    shadow.has_priors = 1
    words(word + shadow.plane)[0] = epoch


@inlined
def set_second_prior(shadow: Shadow, word: int, epoch: int) -> None:
    shadow.has_second_priors = 1
    words(word + 2 * shadow.plane)[0] = epoch


@inlined
def is_saturated(worker: Worker, second_prior: int) -> bool:
    """Most reads of a tile or a table find their granule so."""
    return not (second_prior - worker.saturation_mark) & worker.saturation_bits


@inlined
def set_barrier(worker: Worker, time: int) -> None:
    """Of the running block. An earlier epoch less the mark is negative, so one test covers flag, block and time."""
    worker.barrier = time
    worker.saturation_mark = time | worker.block_epoch | SATURATED
    worker.saturation_bits = _SIGN_BIT | worker.launch.block_bits | SATURATED


@inlined
def desaturate(shadow: Shadow, word: int) -> None:
    if shadow.has_second_priors:
        words(word + 2 * shadow.plane)[0] &= ~SATURATED


@inlined
def stand_for(worker: Worker, one: int, other: int, third: int) -> bool:
    """Whether whatever races with `third` must race with `one` or `other`, which are of its kind.

    It must if no thread can come after both of them without also coming after the third.
    """
    if not is_same_block(worker, one, other):
        return not worker.launch.releases_across_blocks and min(one, other) >= worker.grid_barrier
    if (one | other) & RELEASABLE or is_same_thread(worker, one, other):
        return False
    is_running_block = is_same_block(worker, one, third) and is_same_block(worker, one, worker.block_epoch)
    return is_running_block and min(one, other) >= worker.barrier


@inlined
def _is_settled(worker: Worker, thread: Thread, epoch: int) -> bool:
    return not epoch & (IS_HISTORY | UNSETTLED) and ordered_in_block(worker, thread, epoch)


@inlined
def _is_alike(prior: int, epoch: int) -> bool:
    return not (prior ^ epoch) & KIND_BITS or kind_of(prior) == AccessKind.OVERWRITTEN


@inlined
def _is_replaceable(worker: Worker, thread: Thread, prior: int, read_only: bool) -> bool:
    if kind_of(prior) == AccessKind.OVERWRITTEN or is_same_thread(worker, prior, thread.epoch):
        return True
    return not read_only and is_before_barrier(worker, thread, prior)


@inlined
def try_prior(
    worker: Worker,
    thread: Thread,
    shadow: Shadow,
    word: int,
    write: int,
    epoch: int,
    read_only: bool,
    saturates: bool,
) -> bool:
    """Records a read or an atomic that meets only its own kind, after a write that a block's barrier orders.

    If it is not that, nothing is changed, and races.py must decide. It `saturates` if it is a plain read of written
    bytes, so that the like of it can be let through unseen once the priors stand for them.
    """
    if write and (read_only or not _is_settled(worker, thread, write)):
        return False
    first = first_prior(shadow, word)
    if not first:
        set_first_prior(shadow, word, epoch)
        return True
    second = second_prior(shadow, word, first)
    if not _is_alike(first, epoch) or not _is_alike(second, epoch):
        return False
    if _is_replaceable(worker, thread, first, read_only):
        words(word + shadow.plane)[0] = epoch
        return True
    if _is_replaceable(worker, thread, second, read_only):
        second = epoch
    elif read_only:
        return True  # any write races with one of two threads
    elif not stand_for(worker, first, second, epoch):
        if not stand_for(worker, first, epoch, second):
            return False
        second = epoch
    is_enough = is_same_block(worker, second, epoch) and stand_for(worker, first, second, epoch)
    if saturates and is_enough and is_before_barrier(worker, thread, write):
        second |= SATURATED
    set_second_prior(shadow, word, second)
    return True


@inlined
def try_write(worker: Worker, thread: Thread, shadow: Shadow, word: int, write: int, epoch: int, changes: bool) -> bool:
    """As `try_prior`, for a plain write. `changes` is whether it alters what memory holds.

    The priors stay, and so does a write of another value: a thread that later writes this same value is harmless
    only if it comes after those.
    """
    if write and not _is_settled(worker, thread, write):
        return False
    first = first_prior(shadow, word)
    if first:
        second = second_prior(shadow, word, first)
        if not _is_settled(worker, thread, first) or not _is_settled(worker, thread, second):
            return False
    if epoch & UNSETTLED and write and not first:
        # A sign for fills.py that the granule held data. The flag keeps it from being 0.
        set_first_prior(shadow, word, write & ~KIND_BITS | RELEASABLE)
    elif changes and first < time_of(worker, write):
        set_first_prior(shadow, word, write & ~KIND_BITS)
    set_last_write(shadow, word, epoch)
    return True
