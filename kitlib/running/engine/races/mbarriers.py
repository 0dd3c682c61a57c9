"""The phases of an mbarrier, and what they order. Each function follows an access to it, at the host address `word`.

A copy completes as late as it can: once the barrier has all its arrivals, and someone needs the phase to end. So a wait
for the wrong phase passes before the copy, as it does on a GPU.
"""

from kitlib.running.engine.native.intrinsics import address_of, native, words
from kitlib.running.engine.races.happens_before import is_reached, join, publish
from kitlib.running.engine.races.histories import free_prior, new_prior
from kitlib.running.engine.state.mbarriers import BYTES_SHIFT, COUNT, COUNT_BITS, PHASE_SHIFT
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.shadow import History, Level
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import block_at, history_at, transaction_at
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker


@native
def _count(worker: Worker, history: History, word: int, arrivals: int, awaited_bytes: int) -> None:
    state = words(word)[0]
    pending = state - arrivals & COUNT
    state = (state & ~COUNT) + (awaited_bytes << BYTES_SHIFT)
    if not pending and not state >> BYTES_SHIFT:
        state ^= 1 << PHASE_SHIFT
        pending = state >> COUNT_BITS & COUNT
        history.completed = history.released
        history.expected_bytes = 0
    words(word)[0] = state | pending
    worker.has_progressed = 1


@native
def _complete_copies(worker: Worker, history: History, word: int) -> None:
    while history.transactions and not words(word)[0] & COUNT:
        transaction = transaction_at(history.transactions, 0)
        history.released = join(worker, history.released, transaction.node)
        _count(worker, history, word, 0, -transaction.bytes)
        history.transactions = free_prior(worker, history.transactions)


@native
def arrive(worker: Worker, thread: Thread, word: int, arrivals: int, drops: bool, expected_bytes: int) -> int:
    """Gives the word as it was."""
    if not worker.detector.history:  # the access was invalid
        return 0
    history = history_at(worker.detector.history, 0)
    _complete_copies(worker, history, word)
    before = words(word)[0]
    history.has_releases = 1
    history.released = join(worker, history.released, publish(worker, block_at(worker.block, 0), thread))
    history.expected_bytes += max(expected_bytes, 0)
    if drops:
        words(word)[0] -= arrivals << COUNT_BITS
    _count(worker, history, word, arrivals, expected_bytes)
    return before


@native
def send(worker: Worker, node: int, size: int) -> None:
    """A copy of `size` bytes is to complete on it."""
    if not worker.detector.history:
        return
    history = history_at(worker.detector.history, 0)
    history.has_releases = 1
    history.has_copies = 1
    transaction = transaction_at(new_prior(worker), 0)
    transaction.next = 0
    transaction.node = node
    transaction.bytes = size
    last = history.transactions
    while last and transaction_at(last, 0).next:
        last = transaction_at(last, 0).next
    if last:
        transaction_at(last, 0).next = address_of(transaction)
    else:
        history.transactions = address_of(transaction)
    worker.has_progressed = 1


@native
def try_wait(worker: Worker, thread: Thread, word: int, phase: int, site: int) -> bool:
    """If the phase is over, the thread acquires its arrivals and copies, and none of the next one's."""
    thread.stalled_wait = 0
    if not worker.detector.history:  # nothing has come to it yet
        return (words(word)[0] >> PHASE_SHIFT ^ phase) & 1 != 0
    history = history_at(worker.detector.history, 0)
    if not (words(word)[0] >> PHASE_SHIFT ^ phase) & 1:
        _complete_copies(worker, history, word)
    state = words(word)[0]
    if (state >> PHASE_SHIFT ^ phase) & 1:
        blocks = block_at(worker.block, 0).acquired
        if history.has_copies and is_reached(worker, Level.ACQUIRED, thread.acquired, blocks, history.completed):
            report(worker, thread, Violation.EARLY_READ, site, 0, 0, 0)
        thread.acquired = join(worker, thread.acquired, history.completed)
        return True
    if not state & COUNT:
        thread.stalled_wait = site + 1
        thread.value = history.expected_bytes << 32 | history.expected_bytes - (state >> BYTES_SHIFT)
    return False
