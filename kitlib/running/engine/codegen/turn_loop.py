"""The loop that gives threads their turns. The kernel is put inside it, since most turns cost less than a call."""

from kitlib.running.engine.codegen.ir import Code, RecordView, Value
from kitlib.running.engine.scheduler.state import FUEL, Machine, State, Thread
from kitlib.running.ptx.syntax import U64


def emit_turn_loop(code: Code) -> None:
    """`@turns` runs each thread that can run, from the address `first` up to `end`, and then returns `end`.

    It returns a thread's address instead if that one has spent its fuel, asks for Python or has stopped the launch.
    """
    code.add("define i64 @turns(i64 %machine, i64 %first, i64 %end, i64 %unused) nounwind {")
    machine = RecordView(Value(code, U64, "%machine"), Machine)
    code.start("before")
    code.fall_into("turn")
    thread = RecordView(code.emit(U64, "phi i64 [%first, %before], [%next, %after]"), Thread)
    state = thread["state"]
    with code.usually(state.equals(State.READY) | state.equals(State.POLLING)):
        _note_state(machine, _take_turn(code, machine, thread))
        code.leave("br label %after")
    _note_state(machine, state)
    code.fall_into("after")
    code.add(f"%next = add {thread.address}, {Thread.dtype.itemsize}")
    is_last = Value(code, U64, "%next").equals(Value(code, U64, "%end"))
    code.add(f"br {is_last}, label %done, label %turn\ndone:\nret i64 %end\n}}")


def _note_state(machine: RecordView, state: Value) -> None:
    machine["states"] |= state.like(1).operate("shl", state)


def _take_turn(code: Code, machine: RecordView, thread: RecordView) -> Value:
    """Gives the thread's new state."""
    state = code.emit(U64, f"call i64 @f0({machine.address}, {thread.address}, {thread['stack']})")
    thread["state"] = state
    fuel = machine["fuel"]
    with code.when(~fuel.equals(FUEL), is_rare=True):
        machine["steps"] += fuel.like(FUEL) - fuel
        machine["fuel"] = FUEL
        # To stop the launch is to take the thread's fuel too.
        with code.when(state.equals(State.READY) | ~machine["status"].equals(0), is_rare=True):
            code.leave(f"ret {thread.address}")
    with code.when(state.equals(State.AT_HOST), is_rare=True):
        code.leave(f"ret {thread.address}")
    return state
