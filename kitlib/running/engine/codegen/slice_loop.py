"""The loop that gives threads their time slices. The kernel is inside it, since most slices cost less than a call."""

from kitlib.running.engine.codegen.ir import Code, RecordView, Value
from kitlib.running.engine.state.threads import State, Thread
from kitlib.running.engine.state.worker import TIME_SLICE, Worker
from kitlib.running.ptx.syntax import U64


def emit_slice_loop(code: Code) -> None:
    """`@run_slices` runs each thread that can run, from the address `first` up to `end`, and then returns `end`.

    It returns a thread's address instead if that one has spent its budget, asks for Python or has stopped the launch.
    """
    # A tree of comparisons finds where a thread resumes sooner than a jump through a table does.
    attributes = 'nounwind "no-jump-tables"="true"'
    code.add(f"define i64 @run_slices(i64 %worker, i64 %first, i64 %end, i64 %unused) {attributes} {{")
    worker = RecordView(Value(code, U64, "%worker"), Worker)
    code.start("before")
    initial = worker["states"]
    code.fall_into("slice")
    thread = RecordView(code.emit(U64, "phi i64 [%first, %before], [%next, %after]"), Thread)
    states = code.emit(U64, f"phi i64 [{initial.name}, %before], [%states, %after]")
    state = thread["state"]
    with code.usually(state.equals(State.READY) | state.equals(State.POLLING)):
        new_state = _run_slice(code, worker, thread, states)
        code.fall_into("ran")
        code.leave("br label %after")
    code.fall_into("skipped")
    code.fall_into("after")
    reached = code.emit(U64, f"phi i64 [{new_state.name}, %ran], [{state.name}, %skipped]")
    code.add(f"%states = or {states}, {reached.like(1).operate('shl', reached).name}")
    code.add(f"%next = add {thread.address}, {Thread.dtype.itemsize}")
    is_last = Value(code, U64, "%next").equals(Value(code, U64, "%end"))
    code.add(f"br {is_last}, label %done, label %slice\ndone:")
    worker["states"] = Value(code, U64, "%states")
    code.add("ret i64 %end\n}")


def _run_slice(code: Code, worker: RecordView, thread: RecordView, states: Value) -> Value:
    """Gives the thread's new state. `states` is `worker.states`, which is kept in a register meanwhile."""

    def break_off_if(condition: Value) -> None:
        with code.when(condition, is_rare=True):
            worker["states"] = states
            code.leave(f"ret {thread.address}")

    state = code.emit(U64, f"call i64 @f0({worker.address}, {thread.address}, {thread['stack']})")
    thread["state"] = state
    budget = worker["budget"]
    with code.when(~budget.equals(TIME_SLICE), is_rare=True):
        worker["steps"] += budget.like(TIME_SLICE) - budget
        worker["budget"] = TIME_SLICE
        # To stop the launch is to take the thread's budget too.
        break_off_if(state.equals(State.READY) | ~worker["status"].equals(0))
    break_off_if(state.equals(State.AT_HOST))
    return state
