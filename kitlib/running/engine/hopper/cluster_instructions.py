"""A cluster's barrier and its distributed shared memory, and `griddepcontrol`."""

from itertools import pairwise

from kitlib.running.cuda.regions import CLUSTER_WINDOW, FIRST_REMOTE, SLOT_SHIFT
from kitlib.running.engine.codegen.emitter import Emitter, generic_to_shared, shared_to_generic, slot_of
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import RecordView, Value
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.hopper.records import HIGHEST_RANK
from kitlib.running.engine.state.threads import NAMED_BARRIERS, Block, State, Wait
from kitlib.running.ptx.syntax import U32, U64, Instruction


def _is_step(instruction: Instruction, step: str) -> bool:
    return instruction.opcode == "barrier" and instruction.modifiers[:2] == ["cluster", step]


def _always_waits_at_once(emitter: Emitter) -> bool:
    """Whether the barrier is used only as `cluster.sync()` uses it. Then it is a barrier of each block too."""
    pairs = (pair for frame in emitter.symbols.frames.values() for pair in pairwise(frame.body))
    return all(
        _is_step(following, "wait") and following.guard == step.guard and "relaxed" not in step.modifiers
        for step, following in pairs
        if _is_step(step, "arrive")
    )


def cluster_barrier(emitter: Emitter, form: Form) -> None:
    form.ignore("cluster", "aligned", "release", "acquire")
    form.operands(0)
    emitter.symbols.hooks.add("join_cluster")
    if form.one_of("arrive", "wait") == "arrive":
        if is_whole_block := _always_waits_at_once(emitter):
            emitter.wait(State.AT_BARRIER, Wait.SYNC, argument=NAMED_BARRIERS, mask=0, value=0)
        emitter.call_runtime("arrive_at_cluster", not form.has("relaxed"), is_whole_block, unit="hopper")
        return
    emitter.code.fall_into(again := emitter.code.new_label())
    with emitter.code.when(emitter.call_runtime("try_cluster_wait", unit="hopper").equals(0)):
        emitter.thread["site"] = emitter.site()
        emitter.yield_to(again, State.READY)


def _own_rank(emitter: Emitter) -> Value:
    return RecordView(emitter.worker["block"], Block)["rank"].to(U64)


def _window(address: Value) -> Value:
    """0 for the thread's own block, and else one more than the rank."""
    offset = address - (slot_of(address) << SLOT_SHIFT)
    return (offset + (CLUSTER_WINDOW - FIRST_REMOTE)).operate("sdiv", CLUSTER_WINDOW)


def in_block(emitter: Emitter, address: Value, rank: Value) -> Value:
    """The generic address of the same place in the shared memory of the block of that rank."""
    emitter.symbols.hooks.add("remote_access")
    window = rank.equals(_own_rank(emitter)).pick(0, rank.minimum(HIGHEST_RANK) + 1)
    return address + (window - _window(address)) * CLUSTER_WINDOW


def _shared_operand(emitter: Emitter, form: Form, operand: object) -> Value:
    form.type("u32 u64")
    address = emitter.read(operand, U64)
    return shared_to_generic(address) if form.has("shared::cluster") else address


def map_address(emitter: Emitter, form: Form) -> None:
    target, source, rank = form.operands(3)
    address = in_block(emitter, _shared_operand(emitter, form, source), emitter.read(rank, U32).to(U64))
    emitter.write(target, generic_to_shared(address) if form.has("shared::cluster") else address)


def rank_of_address(emitter: Emitter, form: Form) -> None:
    target, source = form.operands(2)
    window = _window(_shared_operand(emitter, form, source))
    emitter.write(target, window.equals(0).pick(_own_rank(emitter), window - 1))


def control_dependency(emitter: Emitter, form: Form) -> None:
    """The previous kernel has ended in any case. To wait for it only orders the thread after it."""
    if form.one_of("wait", "launch_dependents") == "wait":
        with emitter.code.when(~emitter.launch["wait_for_previous"].equals(0)):
            emitter.code.emit(
                U64, f"call i64 {emitter.launch['wait_for_previous'].pointer()}(i64 %worker, i64 %thread)"
            )


INSTRUCTIONS = {
    "barrier.cluster": Semantics(cluster_barrier, yields=True),
    "mapa": Semantics(map_address),
    "getctarank": Semantics(rank_of_address),
    "griddepcontrol": Semantics(control_dependency),
}
