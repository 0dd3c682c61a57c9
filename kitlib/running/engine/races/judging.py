"""Judges an access against a granule's History, by the rules of docs/reference/races.md, and adds it to that."""

from kitlib.running.cuda.regions import SHARED_SLOTS, Space
from kitlib.running.engine.native.intrinsics import address_of, inlined, native, words
from kitlib.running.engine.races.actors import is_past_proxy_fence, knows_completion_of
from kitlib.running.engine.races.fills import note_fill
from kitlib.running.engine.races.happens_before import (
    block_of,
    cluster_of,
    happens_before,
    is_before_barrier,
    is_same_block,
    is_same_thread,
    kind_of,
    knows_release_of,
    lane_of,
    site_number,
    time_of,
)
from kitlib.running.engine.races.histories import (
    add_lane,
    forget,
    head_of,
    push,
    reads_own_write,
    remember,
    try_to_pack,
    unpack,
    with_lane,
)
from kitlib.running.engine.races.signals import drop_releases, may_release
from kitlib.running.engine.state.shadow import (
    KIND_BITS,
    KIND_SHIFT,
    THREAD_BITS,
    THREAD_SHIFT,
    UNSETTLED,
    History,
    Level,
    Shadow,
)
from kitlib.running.engine.state.sites import ATOMICS, KINDS, STORES, STRONG_WRITES, AccessKind, SiteRecord, Trait
from kitlib.running.engine.state.threads import UNKNOWN_SIGNAL, Thread
from kitlib.running.engine.state.views import block_at, cache_of, prior_at, site_of, thread_at
from kitlib.running.engine.state.violations import HARMFUL_RACES, UNORDERED_RACES, Violation
from kitlib.running.engine.state.worker import Worker
from kitlib.running.records import bit_set

_OBSERVATIONS = bit_set(AccessKind.OBSERVATION)
_REPLACED_BY_VOLATILE_WRITE = bit_set(AccessKind.VOLATILE_WRITE, AccessKind.ATOMIC, AccessKind.OVERWRITTEN)
_RECENT = 64  # how far back a thread looks for its own write among racing ones


@native
def _is_observed(worker: Worker, thread: Thread, history: History, version: int) -> bool:
    """Whether the thread comes after one that compared a value which the strong writes of that version went into."""
    address = head_of(history, AccessKind.OBSERVATION)
    while address and prior_at(address, 0).version >= version:
        prior = prior_at(address, 0)
        worker.budget -= 1
        for lane in range(32):
            if prior.lanes >> lane & 1 and happens_before(worker, thread, with_lane(prior.epoch, lane), False):
                return True
        address = prior.next
    return False


@inlined
def _has_signalled_since(worker: Worker, thread: Thread, earlier: int) -> bool:
    """Whether a flag or an atomic was written after the access, by its thread or, from afar, by its block."""
    if not is_same_block(worker, earlier, thread.epoch):
        return earlier < words(worker.detector.last_signals)[block_of(worker, earlier)]
    sender = thread_at(block_at(worker.block, 0).threads, (earlier & THREAD_BITS) >> THREAD_SHIFT)
    return earlier < sender.signalled


@inlined
def _follows_signal(worker: Worker, thread: Thread, earlier: int, awaited: int) -> bool:
    """Whether the access came after the write that the thread waited for, in its thread or, from afar, its block."""
    if awaited == UNKNOWN_SIGNAL or time_of(worker, earlier) <= time_of(worker, awaited):
        return False
    if is_same_block(worker, earlier, thread.epoch):
        return is_same_thread(worker, earlier, awaited)
    return is_same_block(worker, earlier, awaited)


@inlined
def _lacks_proxy_fence(worker: Worker, thread: Thread, site: SiteRecord, earlier: int) -> bool:
    if site.kind != AccessKind.ASYNC_READ:
        return False
    space = Space.SHARED if cache_of(worker, site.number).slot < SHARED_SLOTS else Space.GLOBAL
    return not is_past_proxy_fence(worker, thread, earlier, space)


@inlined
def _is_in_both_scopes(worker: Worker, thread: Thread, site: SiteRecord, earlier: int) -> bool:
    """Of two strong accesses, one of which has a narrower scope than the device."""
    if is_same_block(worker, earlier, thread.epoch):
        return True
    if worker.launch.cluster_size == 1:
        return False
    traits = site.flags | site_of(worker, site_number(worker, earlier)).flags
    return not traits & Trait.BLOCK_SCOPE and cluster_of(worker, earlier) == cluster_of(worker, thread.epoch)


@native
def _violation_with(worker: Worker, thread: Thread, site: SiteRecord, earlier: int, changes: bool) -> int:
    """Between the thread's access and an earlier one of a rival kind."""
    kind = kind_of(earlier)
    if site.kind == AccessKind.READ_ONLY:
        return Violation.READ_ONLY_WRITTEN
    if kind == AccessKind.READ_ONLY:  # a thread that updates in place has its value before it writes
        return Violation.NONE if is_same_thread(worker, earlier, thread.epoch) else Violation.READ_ONLY_WRITTEN
    is_same_value = not changes and STORES >> kind & STORES >> site.kind & 1 != 0
    if earlier & UNSETTLED:
        if knows_completion_of(worker, thread, earlier):
            return Violation.NONE
        return Violation.SAME_VALUE if is_same_value else Violation.IN_FLIGHT
    if happens_before(worker, thread, earlier, site.flags & Trait.BYPASSES_CACHE != 0):
        return Violation.NO_PROXY_FENCE if _lacks_proxy_fence(worker, thread, site, earlier) else Violation.NONE
    if is_same_value:
        return Violation.SAME_VALUE
    both = 1 << kind | 1 << site.kind
    if both >> AccessKind.PEEK & 1 and both & ATOMICS:
        return Violation.PEEK
    if kind != AccessKind.OVERWRITTEN and not site.rivals_in_block >> kind & 1:
        return Violation.NARROW_SCOPE
    if knows_release_of(worker, thread, Level.COUNTED, earlier):
        return Violation.LAST_BLOCK
    if knows_release_of(worker, thread, Level.SEEN, earlier):
        return Violation.NO_ACQUIRE
    awaited = max(thread.awaited, block_at(worker.block, 0).awaited)
    if awaited and not both & ATOMICS:
        if _follows_signal(worker, thread, earlier, awaited):
            return Violation.AFTER_RELEASE
        if _has_signalled_since(worker, thread, earlier):
            return Violation.NO_RELEASE
    return Violation.RACE


@native
def _judge(worker: Worker, thread: Thread, site: SiteRecord, history: History, kind: int, changes: bool) -> int:
    """Against the priors of one kind. Gives the worst Violation, and leaves the access's worst in the worker."""
    worst = 0
    only_across_blocks = kind != AccessKind.OVERWRITTEN and not site.rivals_in_block >> kind & 1
    may_be_observed = STRONG_WRITES >> kind & 1 and site.kind != AccessKind.READ_ONLY
    address = head_of(history, kind)
    while address:
        prior = prior_at(address, 0)
        address = prior.next
        worker.budget -= 1
        if only_across_blocks and _is_in_both_scopes(worker, thread, site, prior.epoch):
            continue
        if not (prior.epoch | site.tag) & UNSETTLED and is_before_barrier(worker, thread, prior.epoch):
            continue
        lanes = prior.lanes
        lane = lane_of(prior.epoch) if lanes == 1 << lane_of(prior.epoch) else 0
        while lanes >> lane:
            earlier = with_lane(prior.epoch, lane)
            violation = _violation_with(worker, thread, site, earlier, changes) if lanes >> lane & 1 else 0
            lane += 1
            if not violation:
                continue
            if may_be_observed and not only_across_blocks and _is_observed(worker, thread, history, prior.version):
                return worst  # the older priors went into the same value
            worst = violation
            if (earlier | site.tag) & UNSETTLED and UNORDERED_RACES >> violation & 1:
                note_fill(worker, thread, site, history, earlier)
            if not worker.detector.race or (
                HARMFUL_RACES >> violation & 1 and not HARMFUL_RACES >> worker.detector.race & 1
            ):
                worker.detector.race = violation
                worker.detector.rival = earlier
            if violation != Violation.LAST_BLOCK:  # which says nothing of the other priors
                return worst
    return worst


@native
def _has_just_written(worker: Worker, history: History, epoch: int) -> bool:
    for kind in range(KINDS):
        address = head_of(history, kind) if STORES >> kind & 1 else 0
        for _ in range(_RECENT):
            if not address:
                break
            prior = prior_at(address, 0)
            lane = lane_of(epoch)
            if prior.lanes >> lane & 1 and reads_own_write(worker, epoch, with_lane(prior.epoch, lane)):
                return True
            address = prior.next
    return False


@native
def _overwrite(worker: Worker, history: History, kinds: int, changes: bool) -> None:
    """Forgets these kinds, but for two priors that a later write of the same value must come after."""
    kept = kinds & history.kinds & ~_OBSERVATIONS
    if not changes:
        kept &= ~STORES
    first = 0
    second = 0
    for kind in range(KINDS):
        address = head_of(history, kind) if kept >> kind & 1 else 0
        if address:
            second = first
            first = prior_at(address, 0).epoch
    forget(worker, history, kinds)
    for epoch in (second, first):
        if epoch:
            push(worker, history, epoch & ~(KIND_BITS | UNSETTLED))
    if not history.kinds & STRONG_WRITES:
        forget(worker, history, _OBSERVATIONS)


@native
def _observe(worker: Worker, thread: Thread, history: History) -> None:
    """The thread compares the word's value. Only its first look in each version counts, since that orders most."""
    state = history.identity << 32 ^ history.version
    if thread.observed == state:
        return
    thread.observed = state
    history.is_observed = 1
    epoch = thread.epoch | AccessKind.OBSERVATION << KIND_SHIFT
    if not add_lane(history, epoch):
        push(worker, history, epoch)


@native
def _latest_signal(worker: Worker, thread: Thread, history: History) -> int:
    """The epoch of the latest strong write, of those kinds whose latest is another thread's; or 0."""
    latest = 0
    for kind in range(KINDS):
        address = head_of(history, kind) if STRONG_WRITES >> kind & 1 else 0
        if address and not is_same_thread(worker, prior_at(address, 0).epoch, thread.epoch):
            latest = max(latest, prior_at(address, 0).epoch)
    plain = head_of(history, AccessKind.WRITE)
    return UNKNOWN_SIGNAL if latest and plain and prior_at(plain, 0).epoch > latest else latest


@native
def _record(worker: Worker, thread: Thread, site: SiteRecord, shadow: Shadow, history: History) -> None:
    observes = site.flags & Trait.IS_COMPARED != 0 and history.kinds & STRONG_WRITES != 0
    signal = _latest_signal(worker, thread, history) if observes else 0
    if signal:
        thread.awaited = UNKNOWN_SIGNAL if site.flags & Trait.COUNTS else signal
    # Whatever comes after a compared atomic comes after the strong writes before it, so it stands for them all.
    scope_may_matter = worker.launch.has_block_scope and shadow.space != Space.SHARED
    if observes and site.flags & Trait.MODIFIES and not scope_may_matter:
        forget(worker, history, STRONG_WRITES | _OBSERVATIONS)
        observes = False
    if STRONG_WRITES >> site.kind & 1 and history.is_observed:
        history.version += 1
        history.is_observed = 0
    remember(worker, thread, shadow, history, thread.epoch | site.tag, site.flags & Trait.BYPASSES_CACHE != 0)
    if observes:
        _observe(worker, thread, history)


@native
def check_granule(worker: Worker, thread: Thread, site: SiteRecord, shadow: Shadow, word: int, changes: bool) -> int:
    """`changes` is whether a store alters memory. Gives the granule's History if it carries releases, or 0."""
    history = unpack(worker, shadow, word)
    if site.kind == AccessKind.READ and _has_just_written(worker, history, thread.epoch | site.tag):
        try_to_pack(worker, shadow, word, history)
        return 0
    is_same_value = False
    for kind in range(KINDS):
        if (history.kinds & site.rivals) >> kind & 1:
            is_same_value |= _judge(worker, thread, site, history, kind, changes) == Violation.SAME_VALUE
    if is_same_value:
        _judge(worker, thread, site, history, AccessKind.OVERWRITTEN, changes)
    elif site.kind == AccessKind.WRITE:
        _overwrite(worker, history, -1, changes or site.actor != 0)
    elif site.kind == AccessKind.VOLATILE_WRITE:
        _overwrite(worker, history, _REPLACED_BY_VOLATILE_WRITE, changes)
    if site.kind == AccessKind.WRITE:
        drop_releases(history)
    _record(worker, thread, site, shadow, history)
    if history.has_releases or may_release(worker, thread, site):
        return address_of(history)
    try_to_pack(worker, shadow, word, history)
    return 0
