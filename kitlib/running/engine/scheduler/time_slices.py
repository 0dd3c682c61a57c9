"""Gives each thread of a block a time slice: it runs until it waits, leaves or has spent its budget."""

from kitlib.running.engine.native.intrinsics import address_of, call, inlined, native
from kitlib.running.engine.state.threads import Block, State, Thread
from kitlib.running.engine.state.views import thread_at
from kitlib.running.engine.state.worker import TIME_SLICE, Stop, Worker


@inlined
def _turn_of(worker: Worker, index: int) -> int:
    """A thread's place in the round, from its index; and the reverse. Lanes keep their order."""
    last_warp = worker.launch.thread_count - 1 & -32
    return last_warp - (index & -32) | index & 31 if worker.launch.is_reversed else index


@inlined
def _end_long_slice(worker: Worker, thread: Thread) -> None:
    """For a time slice after which codegen/slice_loop.py does not go on by itself."""
    if thread.state == State.AT_HOST:
        worker.status = worker.status or Stop.HOST_CALL
        worker.has_progressed = 1
    elif thread.state == State.READY and worker.poller == address_of(thread):
        thread.state = State.POLLING
    if worker.steps > worker.pause_at:
        worker.status = worker.status or Stop.PAUSED
    worker.states |= 1 << thread.state
    worker.thread = address_of(thread)
    worker.next_thread = _turn_of(worker, thread.index) + 1


@inlined
def _count_live(worker: Worker, block: Block) -> int:
    if worker.states == 1 << State.EXITED:
        return 0
    if not worker.states & 1 << State.EXITED:
        return worker.launch.thread_count
    live = 0
    for index in range(worker.launch.thread_count):
        if thread_at(block.threads, index).state != State.EXITED:
            live += 1
    return live


@native
def _busy_thread(worker: Worker, block: Block) -> int:
    """The first that is still running; or, if all the live ones wait, the last of those."""
    found = block.threads
    for index in range(worker.launch.thread_count):
        thread = thread_at(block.threads, index)
        if thread.state in (State.READY, State.POLLING):
            return address_of(thread)
        if thread.state != State.EXITED:
            found = address_of(thread)
    return found


@inlined
def _end_round(worker: Worker, block: Block) -> None:
    worker.next_thread = 0
    exits = block.live - _count_live(worker, block)
    if exits:
        block.live -= exits
        worker.steps += exits * worker.launch.kernel_length
        worker.last_exit = worker.steps
        worker.has_progressed = 1
    elif worker.steps - worker.last_exit > worker.launch.max_steps:
        worker.status = Stop.OUT_OF_STEPS
        worker.thread = _busy_thread(worker, block)


@native
def run_threads(worker: Worker, block: Block) -> bool:
    """One time slice for each thread that can run, from `worker.next_thread` on. False if it had to break off."""
    if not worker.next_thread:
        worker.steps += worker.launch.thread_count
        worker.poller = 0
    worker.budget = TIME_SLICE
    count = worker.launch.thread_count
    while worker.next_thread < (count + 31 & -32 if worker.launch.is_reversed else count):
        first = _turn_of(worker, worker.next_thread)
        stop = min((first | 31) + 1, count) if worker.launch.is_reversed else count
        end = address_of(thread_at(block.threads, stop))
        stopped_at = end
        if first < stop:
            start = address_of(thread_at(block.threads, first))
            stopped_at = call(worker.launch.run_slices, address_of(worker), start, end, 0)
        if stopped_at == end:
            worker.next_thread = (worker.next_thread | 31) + 1 if worker.launch.is_reversed else count
            continue
        _end_long_slice(worker, thread_at(stopped_at, 0))
        if worker.status:
            return False
    _end_round(worker, block)
    return not worker.status
