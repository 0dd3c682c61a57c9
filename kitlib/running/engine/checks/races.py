"""Judges an access against a cell's History, by the rules of docs/races.md, and adds it to that History."""

from kitlib.running.cuda.regions import Region, Space
from kitlib.running.engine.checks.clocks import (
    block_of,
    happens_before,
    is_before_barrier,
    is_same_block,
    is_same_thread,
    kind_of,
    knows_release_of,
    lane_of,
)
from kitlib.running.engine.checks.histories import (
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
from kitlib.running.engine.checks.signals import drop_releases, may_release
from kitlib.running.engine.checks.tables import (
    HARMFUL_RACES,
    KIND_BITS,
    KIND_SHIFT,
    THREAD_BITS,
    THREAD_SHIFT,
    UNSETTLED,
    History,
    Level,
    Problem,
)
from kitlib.running.engine.scheduler.native import address_of, block_at, inlined, native, thread_at, witness_at, words
from kitlib.running.engine.scheduler.sites import ATOMICS, KINDS, STORES, STRONG_WRITES, AccessKind, SiteRecord, Trait
from kitlib.running.engine.scheduler.state import Machine, Thread
from kitlib.running.records import bit_set

_OBSERVATIONS = bit_set(AccessKind.OBSERVATION)
_REPLACED_BY_VOLATILE_WRITE = bit_set(AccessKind.VOLATILE_WRITE, AccessKind.ATOMIC, AccessKind.OVERWRITTEN)
_RECENT = 64  # how far back a thread looks for its own write among racing ones


@native
def _is_observed(machine: Machine, thread: Thread, history: History, epoch: int) -> bool:
    """Whether the thread comes after one that compared a value which the strong writes of that epoch went into."""
    address = head_of(history, AccessKind.OBSERVATION)
    while address and witness_at(address, 0).epoch >= epoch:
        witness = witness_at(address, 0)
        machine.fuel -= 1
        for lane in range(32):
            if witness.lanes >> lane & 1 and happens_before(machine, thread, with_lane(witness.stamp, lane), False):
                return True
        address = witness.next
    return False


@inlined
def _has_signalled_since(machine: Machine, thread: Thread, earlier: int) -> bool:
    """Whether a flag or an atomic was written after the access, by its thread or, from afar, by its block."""
    if not is_same_block(machine, earlier, thread.stamp):
        return earlier < words(machine.last_signals)[block_of(machine, earlier)]
    sender = thread_at(block_at(machine.block, 0).threads, (earlier & THREAD_BITS) >> THREAD_SHIFT)
    return earlier < sender.signalled


@native
def _problem_with(machine: Machine, thread: Thread, site: SiteRecord, earlier: int, changes: bool) -> int:
    """Between the thread's access and an earlier one of a rival kind."""
    kind = kind_of(earlier)
    if site.kind == AccessKind.READ_ONLY:
        return Problem.READ_ONLY_WRITTEN
    if kind == AccessKind.READ_ONLY:  # a thread that updates in place has its value before it writes
        return Problem.NONE if is_same_thread(machine, earlier, thread.stamp) else Problem.READ_ONLY_WRITTEN
    is_same_value = not changes and STORES >> kind & STORES >> site.kind & 1 != 0
    if earlier & UNSETTLED:
        return Problem.SAME_VALUE if is_same_value else Problem.IN_FLIGHT
    if happens_before(machine, thread, earlier, site.flags & Trait.BYPASSES_CACHE != 0):
        return Problem.NONE
    if is_same_value:
        return Problem.SAME_VALUE
    both = 1 << kind | 1 << site.kind
    if both >> AccessKind.PEEK & 1 and both & ATOMICS:
        return Problem.PEEK
    if kind != AccessKind.OVERWRITTEN and not site.rivals_in_block >> kind & 1:
        return Problem.NARROW_SCOPE
    if knows_release_of(machine, thread, Level.COUNTED, earlier):
        return Problem.LAST_BLOCK
    if knows_release_of(machine, thread, Level.SEEN, earlier):
        return Problem.NO_ACQUIRE
    has_waited = thread.has_waited or block_at(machine.block, 0).has_waited
    if has_waited and not both & ATOMICS and _has_signalled_since(machine, thread, earlier):
        return Problem.NO_RELEASE
    return Problem.RACE


@native
def _judge(machine: Machine, thread: Thread, site: SiteRecord, history: History, kind: int, changes: bool) -> int:
    """Against the witnesses of one kind. Gives the worst Problem, and leaves the access's worst in the machine."""
    worst = 0
    only_across_blocks = kind != AccessKind.OVERWRITTEN and not site.rivals_in_block >> kind & 1
    may_be_observed = STRONG_WRITES >> kind & 1 and site.kind != AccessKind.READ_ONLY
    address = head_of(history, kind)
    while address:
        witness = witness_at(address, 0)
        address = witness.next
        machine.fuel -= 1
        if only_across_blocks and is_same_block(machine, witness.stamp, thread.stamp):
            continue
        if not (witness.stamp | site.tag) & UNSETTLED and is_before_barrier(machine, thread, witness.stamp):
            continue
        lanes = witness.lanes
        lane = lane_of(witness.stamp) if lanes == 1 << lane_of(witness.stamp) else 0
        while lanes >> lane:
            earlier = with_lane(witness.stamp, lane)
            problem = _problem_with(machine, thread, site, earlier, changes) if lanes >> lane & 1 else 0
            lane += 1
            if not problem:
                continue
            if may_be_observed and not only_across_blocks and _is_observed(machine, thread, history, witness.epoch):
                return worst  # the older witnesses went into the same value
            worst = problem
            if not machine.race or (HARMFUL_RACES >> problem & 1 and not HARMFUL_RACES >> machine.race & 1):
                machine.race = problem
                machine.rival = earlier
            if problem != Problem.LAST_BLOCK:  # which says nothing of the other witnesses
                return worst
    return worst


@native
def _has_just_written(machine: Machine, history: History, stamp: int) -> bool:
    for kind in range(KINDS):
        address = head_of(history, kind) if STORES >> kind & 1 else 0
        for _ in range(_RECENT):
            if not address:
                break
            witness = witness_at(address, 0)
            lane = lane_of(stamp)
            if witness.lanes >> lane & 1 and reads_own_write(machine, stamp, with_lane(witness.stamp, lane)):
                return True
            address = witness.next
    return False


@native
def _overwrite(machine: Machine, history: History, kinds: int, changes: bool) -> None:
    """Forgets these kinds, but for two witnesses that a later write of the same value must come after."""
    kept = kinds & history.kinds & ~_OBSERVATIONS
    if not changes:
        kept &= ~STORES
    first = 0
    second = 0
    for kind in range(KINDS):
        address = head_of(history, kind) if kept >> kind & 1 else 0
        if address:
            second = first
            first = witness_at(address, 0).stamp
    forget(machine, history, kinds)
    for stamp in (second, first):
        if stamp:
            push(machine, history, stamp & ~(KIND_BITS | UNSETTLED))
    if not history.kinds & STRONG_WRITES:
        forget(machine, history, _OBSERVATIONS)


@native
def _observe(machine: Machine, thread: Thread, history: History) -> None:
    """The thread compares the word's value. Only its first look in each epoch counts, since that orders most."""
    if thread.observed_history == history.identity and thread.observed_epoch == history.epoch:
        return
    thread.observed_history = history.identity
    thread.observed_epoch = history.epoch
    history.is_observed = 1
    stamp = thread.stamp | AccessKind.OBSERVATION << KIND_SHIFT
    if not add_lane(history, stamp):
        push(machine, history, stamp)


@native
def _was_signalled(machine: Machine, thread: Thread, history: History) -> bool:
    """Whether another thread made one of the latest strong writes."""
    for kind in range(KINDS):
        address = head_of(history, kind) if STRONG_WRITES >> kind & 1 else 0
        if address and not is_same_thread(machine, witness_at(address, 0).stamp, thread.stamp):
            return True
    return False


@native
def _record(machine: Machine, thread: Thread, site: SiteRecord, region: Region, history: History) -> None:
    observes = site.flags & Trait.IS_COMPARED != 0 and history.kinds & STRONG_WRITES != 0
    if observes and _was_signalled(machine, thread, history):
        thread.has_waited = 1
    # Whatever comes after a compared atomic comes after the strong writes before it, so it stands for them all.
    scope_may_matter = machine.has_block_scope and region.space != Space.SHARED
    if observes and site.flags & Trait.MODIFIES and not scope_may_matter:
        forget(machine, history, STRONG_WRITES | _OBSERVATIONS)
        observes = False
    if STRONG_WRITES >> site.kind & 1 and history.is_observed:
        history.epoch += 1
        history.is_observed = 0
    remember(machine, thread, region, history, thread.stamp | site.tag, site.flags & Trait.BYPASSES_CACHE != 0)
    if observes:
        _observe(machine, thread, history)


@native
def check_cell(machine: Machine, thread: Thread, site: SiteRecord, region: Region, cell: int, changes: bool) -> int:
    """`changes` is whether a store alters what memory holds. Gives the cell's History if it carries releases, or 0."""
    history = unpack(machine, region, cell)
    if site.kind == AccessKind.READ and _has_just_written(machine, history, thread.stamp | site.tag):
        try_to_pack(machine, region, cell, history)
        return 0
    is_same_value = False
    for kind in range(KINDS):
        if (history.kinds & site.rivals) >> kind & 1:
            is_same_value |= _judge(machine, thread, site, history, kind, changes) == Problem.SAME_VALUE
    if is_same_value:
        _judge(machine, thread, site, history, AccessKind.OVERWRITTEN, changes)
    elif site.kind == AccessKind.WRITE:
        _overwrite(machine, history, -1, changes)
    elif site.kind == AccessKind.VOLATILE_WRITE:
        _overwrite(machine, history, _REPLACED_BY_VOLATILE_WRITE, changes)
    if site.kind == AccessKind.WRITE:
        drop_releases(history)
    _record(machine, thread, site, region, history)
    if history.has_releases or may_release(machine, thread, site):
        return address_of(history)
    try_to_pack(machine, region, cell, history)
    return 0
