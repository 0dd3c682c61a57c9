"""Runs a grid's threads in turn, in the same order every time.

One block, or one cluster, is resident at a time. Others join it only while its threads poll memory or wait at a grid
barrier.
"""

from kitlib.running.engine.checks.barriers import end_deadlocked
from kitlib.running.engine.checks.hangs import is_going_in_circles, report_endless_loops
from kitlib.running.engine.native.intrinsics import address_of, call, clear, inlined, native, words
from kitlib.running.engine.races.granules import clear_shared_shadow, start_shared_shadows
from kitlib.running.engine.races.happens_before import tick
from kitlib.running.engine.races.reading_phases import end_reading_phase
from kitlib.running.engine.races.shadow_words import set_barrier
from kitlib.running.engine.scheduler.block_barriers import pass_barrier, release_named_barriers, release_whole_block
from kitlib.running.engine.scheduler.time_slices import run_threads
from kitlib.running.engine.scheduler.warps import release_partial_warps, release_warp
from kitlib.running.engine.state.counts import hand_in_all
from kitlib.running.engine.state.shadow import BLOCK_SHIFT, THREAD_SHIFT
from kitlib.running.engine.state.shared_arrays import point_to_shared
from kitlib.running.engine.state.threads import NAMED_BARRIERS, Block, State, Thread, VectorClocks
from kitlib.running.engine.state.views import named_barrier_at, resident_block, thread_at
from kitlib.running.engine.state.worker import Stop, Worker
from kitlib.running.records import bit_set

_CAN_RUN = bit_set(State.READY, State.POLLING, State.AT_HOST)
_VECTOR_CLOCKS_BYTES = VectorClocks.dtype.itemsize
_THREADS_VECTOR_CLOCKS_BYTES = Thread.offset_of("fingerprint")
_FIRST_OF_HOPPER = Thread.offset_of("proxy_fence")
_BYTES_OF_HOPPER = Thread.dtype.itemsize - _FIRST_OF_HOPPER
_FIRST_ZEROED = Thread.offset_of("warp_time")
_ZEROED_BYTES = Thread.offset_of("state") - _FIRST_ZEROED


@native
def _set_up_threads(worker: Worker, block: Block) -> None:
    """Sets what stays the same for every block that this record comes to hold."""
    for index in range(worker.launch.thread_count):
        thread = thread_at(block.threads, index)
        thread.index = index
        thread.stack = block.stacks + index * worker.launch.stack_bytes
        thread.stack_used = worker.launch.frame_bytes
        thread.x = index % worker.launch.block_x
        thread.y = index // worker.launch.block_x % worker.launch.block_y
        thread.z = index // worker.launch.block_x // worker.launch.block_y


@inlined
def _start_threads(worker: Worker, block: Block) -> None:
    threads = block.threads
    for index in range(worker.launch.thread_count if worker.launch.has_vector_clocks else 0):
        clear(address_of(thread_at(threads, index)), _THREADS_VECTOR_CLOCKS_BYTES)
        clear(address_of(thread_at(threads, index)) + _FIRST_OF_HOPPER, _BYTES_OF_HOPPER)
    epoch = block.time | block.number << BLOCK_SHIFT
    for index in range(worker.launch.thread_count):
        thread = thread_at(threads, index)
        clear(address_of(thread) + _FIRST_ZEROED, _ZEROED_BYTES)
        thread.state = State.READY
        thread.epoch = epoch | index << THREAD_SHIFT
        thread.site = -1
        thread.mask = 0
        words(thread.stack)[0] = 0  # where it resumes


@native
def _admit(worker: Worker) -> None:
    """Starts the next block, in the first free record."""
    if worker.resident == worker.usable_blocks:
        worker.status = Stop.NEEDS_BLOCKS
        return
    block = resident_block(worker, worker.resident)
    if not thread_at(block.threads, 0).stack:
        _set_up_threads(worker, block)
    clear(block.shared, worker.launch.shared_bytes * 5 // 4)  # its bytes, and past their written bits
    clear_shared_shadow(worker, block)
    clear(block.named, address_of(named_barrier_at(0, NAMED_BARRIERS)))
    clear(address_of(block), _VECTOR_CLOCKS_BYTES)
    clear(block.tallies, 8 * worker.launch.site_count)
    place = worker.launch.block_count - 1 - worker.admitted if worker.launch.is_reversed else worker.admitted
    block.number = words(worker.launch.chosen_blocks)[place] if worker.launch.chosen_blocks else place
    block.x = block.number % worker.launch.grid_x
    block.y = block.number // worker.launch.grid_x % worker.launch.grid_y
    block.z = block.number // worker.launch.grid_x // worker.launch.grid_y
    block.live = worker.launch.thread_count
    block.has_lanes = 0
    block.barrier = worker.grid_barrier
    block.time = worker.grid_barrier
    block.fenced_barrier = 0
    _start_threads(worker, block)
    if worker.launch.join_cluster:
        call(worker.launch.join_cluster, address_of(worker), address_of(block), 0, 0)
    if not worker.resident and not worker.launch.workspace:  # a grid's barrier waits for those that have left too
        worker.trapped = 0
    worker.steps += worker.launch.shared_bytes // 8
    worker.to_admit -= 1
    worker.admitted += 1
    worker.resident += 1
    worker.has_progressed = 1
    worker.block = 0


@native
def _switch_to(worker: Worker, block: Block) -> None:
    end_reading_phase(worker)
    hand_in_all(worker)
    worker.block = address_of(block)
    worker.shared = block.shared
    worker.block_epoch = block.number << BLOCK_SHIFT
    set_barrier(worker, block.barrier)
    for slot in range(1, worker.launch.shared_slots + 1):
        point_to_shared(worker, block, slot)


@native
def _release_waiters(worker: Worker, block: Block) -> None:
    """After a round of the block's threads, lets those go on that can."""
    states = worker.states & ~(1 << State.EXITED)
    worker.states = 0
    if not states or (states == 1 << State.AT_BARRIER and release_whole_block(worker, block)):
        return
    can_run = states & _CAN_RUN != 0
    if states & 1 << State.AT_WARP:
        for first in range(0, worker.launch.thread_count, 32):
            can_run |= release_warp(worker, block, first)
    if states & 1 << State.AT_WARPGROUP:
        can_run |= call(worker.launch.release_warpgroups, address_of(worker), address_of(block), 0, 0) != 0
    if states & 1 << State.AT_BARRIER:
        can_run |= release_named_barriers(worker, block)
    if states == 1 << State.AT_GRID:
        block.at_grid = 1
        worker.blocks_at_grid += 1
    elif not can_run and not release_partial_warps(worker, block):
        end_deadlocked(worker, block)


@native
def _pass_grid_barrier(worker: Worker) -> None:
    """Every resident thread waits at it, and no more blocks can come."""
    time = 0
    for place in range(worker.resident):
        block = resident_block(worker, place)
        time = max(time, tick(worker, block, block.time))
    for place in range(worker.resident):
        block = resident_block(worker, place)
        # Unlike a block's barrier, this one waits for those that have left.
        if worker.resident < worker.launch.block_count:
            end_deadlocked(worker, block)
        else:
            pass_barrier(worker, block, time)
            worker.grid_barrier = time
        block.at_grid = 0
    worker.blocks_at_grid = 0


@native
def _start_round(worker: Worker) -> None:
    vacancies = min(worker.launch.block_count - worker.admitted, worker.launch.max_resident - worker.resident)
    size = worker.launch.cluster_size
    vacancies -= vacancies % size
    if worker.resident and is_going_in_circles(worker):
        # Only through global memory could a block that is yet to start break the circle.
        if vacancies and worker.has_read_global:
            worker.needs_more_blocks = 1
        else:
            report_endless_loops(worker)
            worker.status = Stop.ENDLESS
    all_wait_for_grid = worker.blocks_at_grid == worker.resident
    if vacancies and (all_wait_for_grid or worker.needs_more_blocks):
        if worker.is_in_team and worker.resident:
            worker.status = Stop.NEEDS_OTHERS
        worker.to_admit = min(vacancies, worker.resident - worker.resident % size or size)
    elif all_wait_for_grid:
        _pass_grid_barrier(worker)
    worker.running = 0
    worker.needs_more_blocks = 0


@native
def _retire(worker: Worker) -> None:
    """Frees the running block's record."""
    worker.resident -= 1
    resident_order = words(worker.resident_order)
    freed = resident_order[worker.running]
    resident_order[worker.running] = resident_order[worker.resident]
    resident_order[worker.resident] = freed


@native
def schedule(worker: Worker) -> int:
    """Runs until the launch ends or Python is needed, and says which; the next call goes on from there."""
    worker.status = Stop.FINISHED
    if not worker.steps:
        start_shared_shadows(worker)
    while not worker.status and (worker.resident or worker.admitted < worker.last_place):
        if worker.to_admit:
            _admit(worker)
            continue
        if worker.running == worker.resident:
            _start_round(worker)
            continue
        block = resident_block(worker, worker.running)
        if block.live and not block.at_grid:
            if worker.block != address_of(block):
                _switch_to(worker, block)
            if not run_threads(worker, block):
                break
            _release_waiters(worker, block)
        if block.cluster and not block.live:
            call(worker.launch.leave_cluster, address_of(worker), address_of(block), 0, 0)
        if block.live or block.cluster:
            worker.running += 1
        else:
            _retire(worker)
        if not worker.status and worker.steps > worker.pause_at:
            worker.status = Stop.PAUSED
    hand_in_all(worker)  # Python reads the tallies, and may free a buffer that a site remembers
    return worker.status
