"""Runs a grid's threads in turn, in the same order every time.

One block is resident at a time. Others join it only while its threads poll memory or wait at a grid barrier.
"""

from kitlib.running.engine.checks.barriers import end_deadlocked
from kitlib.running.engine.checks.clocks import tick
from kitlib.running.engine.checks.counts import hand_in_all
from kitlib.running.engine.checks.granules import clear_shared_cells, shared_cells
from kitlib.running.engine.checks.hangs import is_going_in_circles, report_endless_loops
from kitlib.running.engine.checks.race_cells import set_barrier
from kitlib.running.engine.checks.reading_phases import end_reading_phase
from kitlib.running.engine.checks.tables import BLOCK_SHIFT, SHARED_FOOTPRINT, THREAD_SHIFT
from kitlib.running.engine.scheduler.block_barriers import pass_barrier, release_named_barriers, release_whole_block
from kitlib.running.engine.scheduler.native import (
    address_of,
    block_at,
    clear,
    inlined,
    named_barrier_at,
    native,
    region_at,
    thread_at,
    words,
)
from kitlib.running.engine.scheduler.state import NAMED_BARRIERS, Block, Knowledge, Machine, State, Stop, Thread
from kitlib.running.engine.scheduler.turns import run_threads
from kitlib.running.engine.scheduler.warps import release_partial_warps, release_warp
from kitlib.running.records import bit_set

_CAN_RUN = bit_set(State.READY, State.POLLING, State.AT_HOST)
_KNOWLEDGE_BYTES = Knowledge.dtype.itemsize
_THREADS_KNOWLEDGE_BYTES = Thread.offset_of("fingerprint")
_FIRST_ZEROED = Thread.offset_of("warp_clock")
_ZEROED_BYTES = Thread.offset_of("state") - _FIRST_ZEROED


@inlined
def _resident(machine: Machine, turn: int) -> Block:
    return block_at(machine.blocks, words(machine.seats)[turn])


@native
def _init_seat(machine: Machine, block: Block, seat: int) -> None:
    """Sets what stays the same for every block that takes this seat."""
    first = seat * machine.thread_count
    block.seat = seat
    block.threads = address_of(thread_at(machine.threads, first))
    block.named = address_of(named_barrier_at(machine.named, seat * NAMED_BARRIERS))
    block.shared = machine.shared + seat * SHARED_FOOTPRINT * machine.shared_bytes
    block.tallies = machine.tally_heads + 8 * seat * machine.site_count
    block.lanes = machine.lanes + 8 * 32 * first
    for index in range(machine.thread_count):
        thread = thread_at(block.threads, index)
        thread.index = index
        thread.stack = machine.stacks + (first + index) * machine.stack_bytes
        thread.stack_used = machine.frame_bytes
        thread.x = index % machine.block_x
        thread.y = index // machine.block_x % machine.block_y
        thread.z = index // machine.block_x // machine.block_y


@inlined
def _start_threads(machine: Machine, block: Block) -> None:
    threads = block.threads
    for index in range(machine.thread_count if machine.has_knowledge else 0):
        clear(address_of(thread_at(threads, index)), _THREADS_KNOWLEDGE_BYTES)
    stamp = block.clock | block.number << BLOCK_SHIFT
    for index in range(machine.thread_count):
        thread = thread_at(threads, index)
        clear(address_of(thread) + _FIRST_ZEROED, _ZEROED_BYTES)
        thread.state = State.READY
        thread.stamp = stamp | index << THREAD_SHIFT
        thread.site = -1
        thread.mask = 0
        words(thread.stack)[0] = 0  # where it resumes


@native
def _admit(machine: Machine) -> None:
    """Starts the next block, in the first free seat."""
    block = _resident(machine, machine.resident)
    if not block.threads:
        _init_seat(machine, block, words(machine.seats)[machine.resident])
    clear(block.shared, machine.shared_bytes + machine.shared_bytes // 4)  # its bytes, and past their written bits
    clear_shared_cells(machine, block)
    clear(block.named, address_of(named_barrier_at(0, NAMED_BARRIERS)))
    clear(address_of(block), _KNOWLEDGE_BYTES)
    for head in range(machine.site_count):
        words(block.tallies)[head] = machine.tallies
    block.number = words(machine.chosen_blocks)[machine.admitted] if machine.chosen_blocks else machine.admitted
    block.x = block.number % machine.grid_x
    block.y = block.number // machine.grid_x % machine.grid_y
    block.z = block.number // machine.grid_x // machine.grid_y
    block.live = machine.thread_count
    block.has_lanes = 0
    block.barrier = machine.grid_barrier
    block.clock = machine.grid_barrier
    _start_threads(machine, block)
    machine.steps += machine.shared_bytes // 8
    machine.admitted += 1
    machine.resident += 1
    machine.has_progressed = 1
    machine.block = 0


@native
def _switch_to(machine: Machine, block: Block) -> None:
    end_reading_phase(machine)
    hand_in_all(machine)
    machine.block = address_of(block)
    machine.block_stamp = block.number << BLOCK_SHIFT
    set_barrier(machine, block.barrier)
    for slot in range(1, machine.shared_slots + 1):
        region = region_at(machine.regions, slot)
        region.data = block.shared + region.position
        if region.written:
            region.written = block.shared + machine.shared_bytes + region.position // 8
        region.written_prefix = 0
        region.cells = shared_cells(machine, block, region)


@native
def _release_waiters(machine: Machine, block: Block) -> None:
    """After a round of the block's threads, lets those go on that can."""
    states = machine.states & ~(1 << State.EXITED)
    machine.states = 0
    if not states or (states == 1 << State.AT_BARRIER and release_whole_block(machine, block)):
        return
    can_run = states & _CAN_RUN != 0
    if states & 1 << State.AT_WARP:
        for first in range(0, machine.thread_count, 32):
            can_run |= release_warp(machine, block, first)
    if states & 1 << State.AT_BARRIER:
        can_run |= release_named_barriers(machine, block)
    if states == 1 << State.AT_GRID:
        block.at_grid = 1
        machine.blocks_at_grid += 1
    elif not can_run and not release_partial_warps(machine, block):
        end_deadlocked(machine, block)


@native
def _pass_grid_barrier(machine: Machine) -> None:
    """Every resident thread waits at it, and no more blocks can come."""
    clock = 0
    for turn in range(machine.resident):
        block = _resident(machine, turn)
        clock = max(clock, tick(machine, block, block.clock))
    for turn in range(machine.resident):
        block = _resident(machine, turn)
        # Unlike a block's barrier, this one waits for those that have left.
        if machine.resident < machine.block_count:
            end_deadlocked(machine, block)
        else:
            pass_barrier(machine, block, clock)
            machine.grid_barrier = clock
        block.at_grid = 0
    machine.blocks_at_grid = 0


@native
def _start_round(machine: Machine) -> None:
    room = min(machine.block_count - machine.admitted, machine.max_resident - machine.resident)
    if machine.resident and is_going_in_circles(machine):
        # Only through global memory could a block that is yet to start break the circle.
        if room and machine.has_read_global:
            machine.needs_more_blocks = 1
        else:
            report_endless_loops(machine)
            machine.status = Stop.ENDLESS
    all_wait_for_grid = machine.blocks_at_grid == machine.resident
    if room and (all_wait_for_grid or machine.needs_more_blocks):
        for _ in range(min(room, max(1, machine.resident))):
            _admit(machine)
    elif all_wait_for_grid:
        _pass_grid_barrier(machine)
    machine.turn = 0
    machine.needs_more_blocks = 0


@native
def _retire(machine: Machine) -> None:
    """Frees the seat of the block whose turn it is."""
    machine.resident -= 1
    seats = words(machine.seats)
    freed = seats[machine.turn]
    seats[machine.turn] = seats[machine.resident]
    seats[machine.resident] = freed


@native
def schedule(machine: Machine) -> int:
    """Runs until the launch ends or Python is needed, and says which; the next call goes on from there."""
    machine.status = Stop.FINISHED
    while not machine.status and (machine.resident or machine.admitted < machine.block_count):
        if machine.turn == machine.resident:
            _start_round(machine)
            continue
        block = _resident(machine, machine.turn)
        if not block.at_grid:
            if machine.block != address_of(block):
                _switch_to(machine, block)
            if not run_threads(machine, block):
                break
            _release_waiters(machine, block)
        if block.live:
            machine.turn += 1
        else:
            _retire(machine)
        if not machine.status and machine.steps > machine.pause_at:
            machine.status = Stop.PAUSED
    hand_in_all(machine)  # Python reads the tallies, and may free a buffer that a site remembers
    return machine.status
