"""The loop that gives threads their time slices. The kernel is inside it, since most slices cost less than a call."""

from kitlib.running.engine.codegen.ir import Code, RecordView, Value
from kitlib.running.engine.state.threads import State, Thread
from kitlib.running.engine.state.worker import TIME_SLICE, Worker
from kitlib.running.ptx.syntax import U64


def emit_slice_loop(code: Code) -> None:
    """`@run_slices` runs each thread that can run, from the address `first` up to `end`, and then returns `end`.

    It returns a thread's address instead if that one has spent its budget, asks for Python or has stopped the launch.
    """
    code.add("define i64 @run_slices(i64 %worker, i64 %first, i64 %end, i64 %unused) nounwind {")
    worker = RecordView(Value(code, U64, "%worker"), Worker)
    code.start("before")
    code.fall_into("slice")
    thread = RecordView(code.emit(U64, "phi i64 [%first, %before], [%next, %after]"), Thread)
    state = thread["state"]
    with code.usually(state.equals(State.READY) | state.equals(State.POLLING)):
        _note_state(worker, _run_slice(code, worker, thread))
        code.leave("br label %after")
    _note_state(worker, state)
    code.fall_into("after")
    code.add(f"%next = add {thread.address}, {Thread.dtype.itemsize}")
    is_last = Value(code, U64, "%next").equals(Value(code, U64, "%end"))
    code.add(f"br {is_last}, label %done, label %slice\ndone:\nret i64 %end\n}}")


def _note_state(worker: RecordView, state: Value) -> None:
    worker["states"] |= state.like(1).operate("shl", state)


def _run_slice(code: Code, worker: RecordView, thread: RecordView) -> Value:
    """Gives the thread's new state."""
    state = code.emit(U64, f"call i64 @f0({worker.address}, {thread.address}, {thread['stack']})")
    thread["state"] = state
    budget = worker["budget"]
    with code.when(~budget.equals(TIME_SLICE), is_rare=True):
        worker["steps"] += budget.like(TIME_SLICE) - budget
        worker["budget"] = TIME_SLICE
        # To stop the launch is to take the thread's budget too.
        with code.when(state.equals(State.READY) | ~worker["status"].equals(0), is_rare=True):
            code.leave(f"ret {thread.address}")
    with code.when(state.equals(State.AT_HOST), is_rare=True):
        code.leave(f"ret {thread.address}")
    return state
