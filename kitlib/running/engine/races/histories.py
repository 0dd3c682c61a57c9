"""A granule's History: for each kind, a list of the prior accesses that a later access could still race with."""

from kitlib.running.cuda.regions import Space
from kitlib.running.engine.native.intrinsics import Words, address_of, inlined, native, words
from kitlib.running.engine.races.happens_before import (
    happens_before,
    is_before_barrier,
    is_same_block,
    is_same_thread,
    kind_of,
    lane_of,
    time_of,
)
from kitlib.running.engine.races.shadow_words import (
    desaturate,
    first_prior,
    last_write,
    second_prior,
    set_first_prior,
    set_second_prior,
    stand_for,
)
from kitlib.running.engine.state.growth import take
from kitlib.running.engine.state.shadow import (
    IS_HISTORY,
    LANE_BITS,
    SWEEP_ENTRIES,
    THREAD_SHIFT,
    UNSETTLED,
    WARP_BITS,
    History,
    PriorAccess,
    Shadow,
)
from kitlib.running.engine.state.sites import KINDS, STRONG, AccessKind
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import history_at, prior_at, sweep_entry_at
from kitlib.running.engine.state.worker import Worker

_HEADER_BYTES = History.dtype.itemsize
_HISTORY_BYTES = _HEADER_BYTES + 8 * KINDS
_PRIOR_BYTES = PriorAccess.dtype.itemsize
_UNSWEPT = 32  # priors that a list may have before it is first swept


@inlined
def heads_of(history: History) -> Words:
    """The newest prior of each kind. One whose bit is not in `history.kinds` holds nothing valid."""
    return words(address_of(history) + _HEADER_BYTES)


@inlined
def head_of(history: History, kind: int) -> int:
    return heads_of(history)[kind] if history.kinds >> kind & 1 else 0


@inlined
def _set_head(history: History, kind: int, prior: int) -> None:
    heads_of(history)[kind] = prior
    if prior:
        history.kinds |= 1 << kind
    else:
        history.kinds &= ~(1 << kind)


@inlined
def with_lane(epoch: int, lane: int) -> int:
    return epoch & ~LANE_BITS | lane << THREAD_SHIFT


@inlined
def _is_single(prior: PriorAccess) -> bool:
    return prior.lanes == 1 << lane_of(prior.epoch)


@native
def new_prior(worker: Worker) -> int:
    address = worker.detector.free_priors
    if not address:
        return take(worker, _PRIOR_BYTES)
    worker.detector.free_priors = prior_at(address, 0).next
    return address


@inlined
def free_prior(worker: Worker, address: int) -> int:
    """Gives the one that came after it."""
    prior = prior_at(address, 0)
    following = prior.next
    prior.next = worker.detector.free_priors
    worker.detector.free_priors = address
    return following


@native
def push(worker: Worker, history: History, epoch: int) -> None:
    kind = kind_of(epoch)
    prior = prior_at(new_prior(worker), 0)
    prior.next = head_of(history, kind)
    prior.epoch = epoch
    prior.lanes = 1 << lane_of(epoch)
    prior.version = history.version
    prior.allowance = prior_at(prior.next, 0).allowance - 1 if prior.next else _UNSWEPT
    _set_head(history, kind, address_of(prior))


@native
def forget(worker: Worker, history: History, kinds: int) -> None:
    for kind in range(KINDS):
        if (history.kinds & kinds) >> kind & 1:
            address = heads_of(history)[kind]
            while address:
                address = free_prior(worker, address)
    history.kinds &= ~kinds


@native
def _new_history(worker: Worker) -> History:
    address = worker.detector.free_histories
    if address:
        worker.detector.free_histories = history_at(address, 0).kinds
    else:
        address = take(worker, _HISTORY_BYTES)
    for word in range(_HEADER_BYTES // 8):
        words(address)[word] = 0
    worker.detector.identities += 1
    history = history_at(address, 0)
    history.identity = worker.detector.identities
    return history


@native
def free_history(worker: Worker, history: History) -> None:
    forget(worker, history, -1)
    history.kinds = worker.detector.free_histories
    worker.detector.free_histories = address_of(history)


@native
def copy_of(worker: Worker, original: History) -> History:
    history = _new_history(worker)
    for word in range(_HEADER_BYTES // 8):
        words(address_of(history))[word] = words(address_of(original))[word]
    for kind in range(KINDS):
        link = address_of(history) + _HEADER_BYTES + 8 * kind
        address = head_of(original, kind)
        while address and not worker.status:
            prior = prior_at(address, 0)
            copy = prior_at(new_prior(worker), 0)
            copy.epoch = prior.epoch
            copy.lanes = prior.lanes
            copy.version = prior.version
            copy.allowance = prior.allowance
            words(link)[0] = address_of(copy)
            link = address_of(copy)  # `next` is its first field
            address = prior.next
        words(link)[0] = 0
    return history


@inlined
def is_dead(worker: Worker, shadow: Shadow, epoch: int) -> bool:
    """Whether it is ordered before every access that is still to come."""
    if shadow.space == Space.SHARED:
        return epoch < worker.barrier and not epoch & UNSETTLED
    return not epoch or (epoch < worker.grid_barrier and not epoch & UNSETTLED and not worker.launch.needs_footprints)


@inlined
def reads_own_write(worker: Worker, read: int, write: int) -> bool:
    """Whatever races with such a read also races with the write, so the read needs no prior."""
    is_plain_read = kind_of(read) == AccessKind.READ
    is_same_moment = is_same_thread(worker, read, write) and time_of(worker, read) == time_of(worker, write)
    return is_plain_read and is_same_moment and not write & UNSETTLED


@native
def unpack(worker: Worker, shadow: Shadow, word: int) -> History:
    """The granule's History, which is made from its three epochs if it has none."""
    write = last_write(shadow, word)
    if write & IS_HISTORY:
        return history_at(write - IS_HISTORY, 0)
    history = _new_history(worker)
    desaturate(shadow, word)
    first = first_prior(shadow, word)
    second = second_prior(shadow, word, first)
    if write:
        push(worker, history, write)
    for epoch in (first, second):
        # What an asynchronous write has replaced tells fills.py why it races.
        is_kept = not is_dead(worker, shadow, epoch) or (epoch != 0 and write & UNSETTLED != 0)
        if is_kept and not reads_own_write(worker, epoch, write):
            push(worker, history, epoch)
    shadow.has_writes = 1
    words(word)[0] = address_of(history) + IS_HISTORY
    return history


@native
def try_to_pack(worker: Worker, shadow: Shadow, word: int, history: History) -> None:
    """Puts the History back into the granule's three epochs, if they can hold it."""
    if history.has_releases or history.kinds >> AccessKind.OBSERVATION & 1:
        return
    write = 0
    first = 0
    second = 0
    for kind in range(KINDS):
        address = head_of(history, kind)
        while address:
            prior = prior_at(address, 0)
            if not _is_single(prior) or (write if kind == AccessKind.WRITE else second):
                return
            if kind == AccessKind.WRITE:
                write = prior.epoch
            else:
                second = first
                first = prior.epoch
            address = prior.next
    free_history(worker, history)
    words(word)[0] = write
    if first or shadow.has_priors:
        set_first_prior(shadow, word, first)
    if second or shadow.has_second_priors:
        set_second_prior(shadow, word, second)


@native
def _sweep(worker: Worker, shadow: Shadow, head: PriorAccess) -> None:
    """Drops each thread's older priors. A list is swept whenever it has doubled, at a constant cost for each."""
    worker.detector.sweeps += 1
    kept = head
    length = 0
    address = address_of(head)
    while address:
        prior = prior_at(address, 0)
        warp = prior.epoch & (worker.launch.block_bits | WARP_BITS)
        entry = sweep_entry_at(worker.detector.sweep_entries, (warp >> (THREAD_SHIFT + 5)) % (SWEEP_ENTRIES - 1))
        if entry.mark != worker.detector.sweeps or entry.warp != warp:
            entry.mark = worker.detector.sweeps
            entry.warp = warp
            entry.lanes = 0
        prior.lanes &= ~entry.lanes
        entry.lanes |= prior.lanes
        if address == address_of(head) or (prior.lanes and not is_dead(worker, shadow, prior.epoch)):
            kept = prior
            length += 1
        else:
            kept.next = free_prior(worker, address)
        address = kept.next
    # Each prior's allowance is set, so that to drop the newest does not bring the next sweep forward.
    address = address_of(head)
    while address:
        prior_at(address, 0).allowance = length + _UNSWEPT
        address = prior_at(address, 0).next


@native
def _is_superseded(worker: Worker, thread: Thread, prior: PriorAccess, bypasses_cache: bool) -> bool:
    """Whether the thread's new access of the same kind will race with all that the prior would."""
    earlier = prior.epoch
    if earlier & UNSETTLED:  # a copy of the same bytes stays, for fills.py
        is_copy = kind_of(earlier) == AccessKind.WRITE
        return not is_copy and is_same_thread(worker, earlier, thread.epoch) and _is_single(prior)
    # An access whose scope is the thread's block would conflict with the prior, and not with the new one.
    is_strong = STRONG >> kind_of(earlier) & 1
    if is_strong and worker.launch.has_block_scope and not is_same_block(worker, earlier, thread.epoch):
        return False
    if is_before_barrier(worker, thread, earlier):
        return True
    return _is_single(prior) and happens_before(worker, thread, earlier, bypasses_cache)


@native
def add_lane(history: History, epoch: int) -> bool:
    """To the newest prior of its kind, if that differs in nothing else."""
    address = head_of(history, kind_of(epoch))
    if not address or epoch & UNSETTLED:
        return False
    head = prior_at(address, 0)
    if (head.epoch ^ epoch) & ~LANE_BITS or head.version != history.version:
        return False
    head.lanes |= 1 << lane_of(epoch)
    return True


@native
def remember(
    worker: Worker, thread: Thread, shadow: Shadow, history: History, epoch: int, bypasses_cache: bool
) -> None:
    """Makes the access the newest prior of its kind, and drops recent ones that are no longer needed."""
    kind = kind_of(epoch)
    address = head_of(history, kind)
    while address and _is_superseded(worker, thread, prior_at(address, 0), bypasses_cache):
        address = free_prior(worker, address)
    _set_head(history, kind, address)
    if address and prior_at(address, 0).next:
        head = prior_at(address, 0)
        second = prior_at(head.next, 0)
        may_drop = second.version == history.version and not (head.epoch | second.epoch) & UNSETTLED
        if kind == AccessKind.READ_ONLY or (may_drop and stand_for(worker, epoch, second.epoch, head.epoch)):
            _set_head(history, kind, free_prior(worker, address))
        elif may_drop and stand_for(worker, epoch, head.epoch, second.epoch):
            head.next = free_prior(worker, head.next)
        elif add_lane(history, epoch):
            return
    push(worker, history, epoch)
    head = prior_at(heads_of(history)[kind], 0)
    if head.allowance < 0:
        _sweep(worker, shadow, head)
