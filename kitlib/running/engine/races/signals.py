"""Fences, and the flags and atomics that carry a release from one thread to another.

A fence releases what came before it, and its thread's later strong writes leave that at their words. A strong read
sees what lies at its word, and its thread's next fence acquires it. An access marked release or acquire does both
steps at once, for its own word only. All four need a scope that takes in both threads.
"""

from kitlib.running.cuda.regions import Space
from kitlib.running.engine.native.intrinsics import inlined, native, words
from kitlib.running.engine.races.happens_before import (
    cluster_of,
    is_same_thread,
    join,
    publish,
    set_time,
    tick,
    time_of,
)
from kitlib.running.engine.state.reporting import scramble, stop
from kitlib.running.engine.state.shadow import MAX_BLOCK_RELEASES, BlockRelease, History
from kitlib.running.engine.state.sites import NARROW_SCOPES, STRONG_WRITES, SiteRecord, Trait
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import block_at, block_release_at, cache_of, history_at, region_of
from kitlib.running.engine.state.worker import Stop, Worker

_RESIDENT_BITS = 16
_SPARE_TIMES = 2**62  # a time past this is left for barriers and fences


@native
def fence(worker: Worker, thread: Thread, traits: int) -> None:
    block = block_at(worker.block, 0)
    if traits & Trait.ACQUIRES:
        if traits & Trait.BLOCK_SCOPE:
            seen = thread.seen_in_block
        elif traits & Trait.CLUSTER_SCOPE:
            seen = join(worker, thread.seen_in_cluster, block.seen_in_cluster)
        else:
            seen = join(worker, thread.seen, block.seen)
        thread.acquired = join(worker, thread.acquired, seen)
    if traits & Trait.RELEASES:
        thread.released_in_block = publish(worker, block, thread)
        if not traits & Trait.BLOCK_SCOPE:
            thread.released_in_cluster = thread.released_in_block
        if not traits & NARROW_SCOPES:
            thread.released = thread.released_in_block


@inlined
def may_release(worker: Worker, thread: Thread, site: SiteRecord) -> bool:
    has_fenced = thread.released_in_block != 0 or block_at(worker.block, 0).released_in_cluster != 0
    return STRONG_WRITES >> site.kind & 1 != 0 and (has_fenced or site.flags & Trait.RELEASES != 0)


@inlined
def drop_releases(history: History) -> None:
    history.has_releases = 0
    history.released = 0
    history.releaser = 0
    history.completed = 0
    history.has_copies = 0
    history.transactions = 0
    history.expected_bytes = 0
    history.generation += 1


@native
def _block_release(worker: Worker, history: History, is_clusters: bool, claims: bool) -> BlockRelease:
    """The running block's entry for the word, or its cluster's. Its node is 0 if nothing valid lies there."""
    block = block_at(worker.block, 0)
    owner = cluster_of(worker, worker.block_epoch) if is_clusters else block.number
    key = (
        -(history.identity << 32 | owner) if is_clusters else history.identity << _RESIDENT_BITS | block.resident_index
    )
    position = scramble(key)
    entry = block_release_at(worker.detector.block_releases, position % MAX_BLOCK_RELEASES)
    while entry.key not in (0, key):
        position += 1
        entry = block_release_at(worker.detector.block_releases, position % MAX_BLOCK_RELEASES)
    if claims and not entry.key:
        if 4 * worker.detector.block_release_count > 3 * MAX_BLOCK_RELEASES:
            stop(worker, Stop.OUT_OF_MEMORY)
        else:
            entry.key = key
            worker.detector.block_release_count += 1
    if entry.key and (entry.block != owner or entry.generation != history.generation):
        entry.block = owner
        entry.generation = history.generation
        entry.node = 0
    return entry


@inlined
def _is_the_blocks_alone(worker: Worker, site: SiteRecord) -> bool:
    is_shared = region_of(worker, cache_of(worker, site.number).slot).space == Space.SHARED
    return is_shared and not worker.launch.remote_access


@inlined
def _has_cluster_releases(worker: Worker, site: SiteRecord) -> bool:
    return worker.launch.has_block_scope != 0 and worker.launch.cluster_size > 1 and not site.flags & Trait.BLOCK_SCOPE


@native
def _see(worker: Worker, thread: Thread, site: SiteRecord, history: History, changed: bool) -> None:
    in_block = 0
    in_cluster = 0
    if _is_the_blocks_alone(worker, site):
        in_block = history.released
    elif worker.launch.has_block_scope:
        in_block = _block_release(worker, history, False, False).node
        in_cluster = _block_release(worker, history, True, False).node if _has_cluster_releases(worker, site) else 0
    from_afar = 0 if site.flags & NARROW_SCOPES else history.released
    # A loop that polls sees the same again and again.
    novelty = (in_block + in_cluster + from_afar) << 17 | site.flags
    if novelty == thread.last_seen and not changed:
        return
    thread.last_seen = novelty
    in_cluster = join(worker, in_block, in_cluster)
    seen = join(worker, in_cluster, from_afar)
    thread.seen = join(worker, thread.seen, seen)
    thread.seen_in_cluster = join(worker, thread.seen_in_cluster, in_cluster) if worker.launch.has_block_scope else 0
    thread.seen_in_block = join(worker, thread.seen_in_block, in_block)
    if site.flags & Trait.ACQUIRES:
        thread.acquired = join(worker, thread.acquired, seen)
    if site.flags & Trait.COUNTS and changed:
        thread.counted = join(worker, thread.counted, seen)


@native
def _leave_releases(worker: Worker, thread: Thread, site: SiteRecord, history: History) -> None:
    block = block_at(worker.block, 0)
    # A store replaces the value, and with it what the value carried, unless that was the thread's own release.
    is_own = history.releaser != 0 and is_same_thread(worker, history.releaser, thread.epoch)
    if not site.flags & Trait.MODIFIES and not is_own:
        drop_releases(history)
    in_block = thread.released_in_block
    in_cluster = 0
    if worker.launch.has_block_scope:
        in_cluster = join(worker, thread.released_in_cluster, block.released_in_cluster)
    from_afar = join(worker, thread.released, block.released)
    if site.flags & Trait.RELEASES:
        in_block = in_cluster = from_afar = publish(worker, block, thread)
        history.releaser = 0 if site.flags & Trait.MODIFIES else thread.epoch
    history.has_releases |= in_block | in_cluster | from_afar
    if _is_the_blocks_alone(worker, site):
        history.released = join(worker, history.released, in_block)
        return
    if not site.flags & NARROW_SCOPES:
        history.released = join(worker, history.released, from_afar)
    if worker.launch.has_block_scope and in_block:
        entry = _block_release(worker, history, False, True)
        entry.node = join(worker, entry.node, in_block)
    if _has_cluster_releases(worker, site) and in_cluster:
        entry = _block_release(worker, history, True, True)
        entry.node = join(worker, entry.node, in_cluster)


@native
def signal(worker: Worker, thread: Thread, site: SiteRecord, wrote: bool, changed: bool) -> None:
    """After a strong access. A compare-and-swap that failed has not `wrote`."""
    if worker.detector.history:
        history = history_at(worker.detector.history, 0)
        if site.flags & Trait.IS_USED and history.has_releases:
            _see(worker, thread, site, history, changed)
        if wrote:
            _leave_releases(worker, thread, site, history)
    # Only to name a race's cause: what came before this write is what it may have been meant to announce.
    if changed and worker.launch.has_waits and time_of(worker, thread.epoch) < _SPARE_TIMES:
        block = block_at(worker.block, 0)
        thread.signalled = tick(worker, block, thread.epoch)
        set_time(worker, thread, thread.signalled)
        words(worker.detector.last_signals)[block.number] = thread.signalled
