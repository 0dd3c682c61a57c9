"""Asynchronous copies. Their bytes move at once, but their epochs stay unsettled until the thread waits for them."""

from kitlib.running.engine.native.intrinsics import address_of, native, words
from kitlib.running.engine.races.happens_before import time_of
from kitlib.running.engine.races.histories import free_prior, head_of, new_prior
from kitlib.running.engine.races.shadow_words import shadow_word_at
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.shadow import IS_HISTORY, UNSETTLED, Copy
from kitlib.running.engine.state.sites import AccessKind
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import copy_at, history_at, prior_at, region_of, shadow_of, site_of
from kitlib.running.engine.state.worker import Worker


@native
def start_copy(worker: Worker, thread: Thread, address: int, epoch: int) -> None:
    copy = copy_at(new_prior(worker), 0)
    copy.next = thread.copies
    copy.epoch = epoch
    copy.address = address
    copy.group = thread.copy_groups
    thread.copies = address_of(copy)


@native
def _settle(worker: Worker, thread: Thread, copy: Copy) -> None:
    """The copy becomes a plain write that the thread has just made."""
    untimed = copy.epoch - time_of(worker, copy.epoch)
    settled = untimed - UNSETTLED + time_of(worker, thread.epoch)
    slot = slot_of(worker, copy.address)
    shadow = shadow_of(worker, slot)
    offset = copy.address - region_of(worker, slot).base
    size = site_of(worker, untimed >> worker.launch.site_shift).size
    for index in range(size >> shadow.granule):
        word = words(shadow_word_at(shadow, offset) + 8 * index)
        if word[0] == copy.epoch:
            word[0] = settled
        elif word[0] & IS_HISTORY:
            address = head_of(history_at(word[0] - IS_HISTORY, 0), AccessKind.WRITE)
            while address:
                prior = prior_at(address, 0)
                if prior.epoch == copy.epoch:
                    prior.epoch = settled
                address = prior.next


@native
def finish_copies(worker: Worker, thread: Thread, groups: int) -> None:
    """Those of the thread's first `groups` groups."""
    newer = 0
    address = thread.copies
    while address and copy_at(address, 0).group >= groups:
        newer = address
        address = copy_at(address, 0).next
    if newer:
        copy_at(newer, 0).next = 0
    else:
        thread.copies = 0
    while address:
        _settle(worker, thread, copy_at(address, 0))
        address = free_prior(worker, address)
