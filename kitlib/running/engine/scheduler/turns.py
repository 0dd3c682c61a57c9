"""Gives each thread of a block a turn: it runs until it waits, leaves or has spent its fuel."""

from kitlib.running.engine.scheduler.native import address_of, call, inlined, native, thread_at
from kitlib.running.engine.scheduler.state import FUEL, Block, Machine, State, Stop, Thread


@inlined
def _end_long_turn(machine: Machine, thread: Thread) -> None:
    """For a turn after which codegen/turn_loop.py does not go on by itself."""
    if thread.state == State.AT_HOST:
        machine.status = machine.status or Stop.HOST_CALL
        machine.has_progressed = 1
    elif thread.state == State.READY and machine.poller == address_of(thread):
        thread.state = State.POLLING
    if machine.steps > machine.pause_at:
        machine.status = machine.status or Stop.PAUSED
    machine.states |= 1 << thread.state
    machine.thread = address_of(thread)
    machine.next_thread = thread.index + 1


@inlined
def _count_live(machine: Machine, block: Block) -> int:
    if machine.states == 1 << State.EXITED:
        return 0
    if not machine.states & 1 << State.EXITED:
        return machine.thread_count
    live = 0
    for index in range(machine.thread_count):
        if thread_at(block.threads, index).state != State.EXITED:
            live += 1
    return live


@native
def _busy_thread(machine: Machine, block: Block) -> int:
    """The first that is still running; or, if all the live ones wait, the last of those."""
    found = block.threads
    for index in range(machine.thread_count):
        thread = thread_at(block.threads, index)
        if thread.state in (State.READY, State.POLLING):
            return address_of(thread)
        if thread.state != State.EXITED:
            found = address_of(thread)
    return found


@inlined
def _end_round(machine: Machine, block: Block) -> None:
    machine.next_thread = 0
    exits = block.live - _count_live(machine, block)
    if exits:
        block.live -= exits
        machine.steps += exits * machine.kernel_length
        machine.last_exit = machine.steps
        machine.has_progressed = 1
    elif machine.steps - machine.last_exit > machine.max_steps:
        machine.status = Stop.OUT_OF_STEPS
        machine.thread = _busy_thread(machine, block)


@native
def run_threads(machine: Machine, block: Block) -> bool:
    """One turn for each thread that can run, from `machine.next_thread` on. False if it had to break off."""
    if not machine.next_thread:
        machine.steps += machine.thread_count
        machine.poller = 0
    machine.fuel = FUEL
    end = address_of(thread_at(block.threads, machine.thread_count))
    while machine.next_thread < machine.thread_count:
        first = address_of(thread_at(block.threads, machine.next_thread))
        stopped_at = call(machine.turns, address_of(machine), first, end, 0)
        if stopped_at == end:
            break
        _end_long_turn(machine, thread_at(stopped_at, 0))
        if machine.status:
            return False
    _end_round(machine, block)
    return not machine.status
