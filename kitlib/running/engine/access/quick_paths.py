"""The checks of an ordinary load or store in the buffer that its site used last, which is most of what kernels do.

Each `try_` function records the access to granule `index` if it is plainly valid. If not, it changes nothing, and
a slower check decides. A site starts with the `input` check in a buffer that the launch cannot write, a `shared` one in
shared memory, and otherwise a `first` one. Once either of the last two has failed it uses the `later` one, until it
comes to another buffer or block. After these comes full_path.py.
"""

from kitlib.running.engine.native.intrinsics import halfwords, inlined, octets, usually, words
from kitlib.running.engine.races.happens_before import kind_of
from kitlib.running.engine.races.reading_phases import try_to_read_as_input
from kitlib.running.engine.races.shadow_words import is_saturated, last_write, try_prior, try_write
from kitlib.running.engine.state.bitmaps import extend_written_prefix, is_written, mark_written, mark_written_by
from kitlib.running.engine.state.shadow import IS_HISTORY, RELEASABLE, SATURATED, THREAD_BITS, UNSETTLED
from kitlib.running.engine.state.sites import AccessKind, SiteCache
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import shadow_at
from kitlib.running.engine.state.worker import Worker

_PREFIX_STEP = 512  # bytes; a launch that reads little of a large buffer must not pay for all of it


@inlined
def differs(staged: int, data: int, size: int) -> bool:
    difference = 0
    for byte in range(size & 3):
        difference |= octets(staged)[byte] ^ octets(data)[byte]
    for index in range(size >> 2):
        difference |= halfwords(staged)[index] ^ halfwords(data)[index]
    return difference != 0


@inlined
def _skip_if_saturated(worker: Worker, cache: SiteCache, second_prior: int) -> bool:
    if not is_saturated(worker, second_prior):
        return False
    cache.saturable_granules = cache.granule_count  # from now on the kernel looks for such granules by itself
    return True


@inlined
def try_input_read(worker: Worker, thread: Thread, cache: SiteCache, index: int, size: int) -> bool:
    """In a buffer that the launch cannot write. The kernel then passes reads of its written prefix by itself."""
    shadow = shadow_at(cache.shadow, 0)
    extend_written_prefix(shadow, _PREFIX_STEP)
    cache.input_granules = shadow.written_prefix // size
    return is_written(shadow.written, index * size, size)


@inlined
def try_first_read(worker: Worker, thread: Thread, cache: SiteCache, index: int, size: int) -> bool:
    """Of a granule that nobody has read, in a buffer that was filled before the launch and is not written in it."""
    shadow = shadow_at(cache.shadow, 0)
    priors = words(cache.first_priors)
    if usually(not shadow.has_writes | shadow.written) and usually(not priors[index]):
        shadow.has_priors = 1
        priors[index] = thread.epoch | cache.tag
        return True
    return False


@inlined
def try_first_write(worker: Worker, thread: Thread, cache: SiteCache, index: int, size: int) -> bool:
    """Of a granule that nobody has written, in a buffer that the launch has not read."""
    shadow = shadow_at(cache.shadow, 0)
    writes = words(cache.writes)
    if usually(not shadow.has_priors) and usually(not writes[index]):
        shadow.has_writes = 1
        writes[index] = thread.epoch | cache.tag
        mark_written_by(worker, shadow.written, index * size, size)
        worker.has_progressed = 1
        return True
    return False


@inlined
def try_shared_read(worker: Worker, thread: Thread, cache: SiteCache, index: int, size: int) -> bool:
    """Of a granule that was written before the block's last barrier. In shared memory that orders all before it."""
    if try_to_read_as_input(worker, cache, index, size):
        return True
    write = words(cache.writes)[index]
    first = words(cache.first_priors)[index]
    second = words(cache.second_priors)[index]
    if not usually(0 < write < worker.barrier) or (write | first | second) & (IS_HISTORY | UNSETTLED):
        return False
    if second >= worker.barrier:
        return _skip_if_saturated(worker, cache, second)
    epoch = thread.epoch | cache.tag
    if first < worker.barrier:
        words(cache.first_priors)[index] = epoch
        return True
    if kind_of(first) != AccessKind.READ:
        return False
    if not (first ^ epoch) & THREAD_BITS:
        words(cache.first_priors)[index] = epoch
    else:
        words(cache.second_priors)[index] = epoch if (first | epoch) & RELEASABLE else epoch | SATURATED
    return True


@inlined
def try_shared_write(worker: Worker, thread: Thread, cache: SiteCache, index: int, size: int) -> bool:
    """Of a granule that, since the block's last barrier, nobody has written and only this thread has read."""
    write = words(cache.writes)[index]
    first = words(cache.first_priors)[index]
    second = words(cache.second_priors)[index]
    if max(write, second) >= worker.barrier or (write | first | second) & (IS_HISTORY | UNSETTLED):
        return False
    if first >= worker.barrier and (first ^ thread.epoch) & THREAD_BITS:
        return False
    words(cache.writes)[index] = thread.epoch | cache.tag
    if not write:
        mark_written(shadow_at(cache.shadow, 0).written, index * size, size)
    worker.has_progressed |= not write or differs(worker.staged, cache.data + index * size, size)
    return True


@inlined
def try_later_read(worker: Worker, thread: Thread, cache: SiteCache, index: int, size: int) -> bool:
    shadow = shadow_at(cache.shadow, 0)
    word = cache.writes + 8 * index
    write = last_write(shadow, word)
    if not write and not is_written(shadow.written, index * size, size):
        return False
    if shadow.has_second_priors and _skip_if_saturated(worker, cache, words(cache.second_priors)[index]):
        return True
    return try_prior(worker, thread, shadow, word, write, thread.epoch | cache.tag, False, True)


@inlined
def try_later_read_only(worker: Worker, thread: Thread, cache: SiteCache, index: int, size: int) -> bool:
    shadow = shadow_at(cache.shadow, 0)
    word = cache.writes + 8 * index
    if last_write(shadow, word) or not is_written(shadow.written, index * size, size):
        return False
    return try_prior(worker, thread, shadow, word, 0, thread.epoch | cache.tag, True, False)


@inlined
def try_later_write(worker: Worker, thread: Thread, cache: SiteCache, index: int, size: int) -> bool:
    shadow = shadow_at(cache.shadow, 0)
    word = cache.writes + 8 * index
    write = last_write(shadow, word)
    changes = not write or differs(worker.staged, cache.data + index * size, size)
    if not try_write(worker, thread, shadow, word, write, thread.epoch | cache.tag, changes):
        return False
    if not write:
        mark_written_by(worker, shadow.written, index * size, size)
    worker.has_progressed |= changes
    return True
