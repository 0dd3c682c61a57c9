"""The instructions at which threads meet: barriers, shuffles, votes and reductions."""

from typing import Any

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Value
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.state.sites import Trait
from kitlib.running.engine.state.threads import CONVERGED, NAMED_BARRIERS, State, Wait
from kitlib.running.engine.state.violations import Violation
from kitlib.running.ptx.syntax import PRED, S32, U32, U64

_REDUCTIONS = {
    "add": Wait.SUM,
    "min": Wait.MINIMUM,
    "max": Wait.MAXIMUM,
    "and": Wait.AND,
    "or": Wait.OR,
    "xor": Wait.XOR,
}


def _operands_and_mask(emitter: Emitter, form: Form, count: int) -> tuple[list[Any], Value | int]:
    """Before PTX 6.0 these instructions had no mask, and took whichever lanes ran together."""
    if not form.has("sync"):
        return form.operands(count), CONVERGED
    *operands, mask = form.operands(count + 1)
    return operands, emitter.read(mask, U32)


def _check_barrier(emitter: Emitter, number: Value, count: Value, needs_count: bool) -> None:
    with emitter.code.when(number >= NAMED_BARRIERS):
        emitter.abort(Violation.BAD_BARRIER_NUMBER, number.to(U64))
    is_invalid = ~(count & 31).equals(0)
    with emitter.code.when(is_invalid | count.equals(0) if needs_count else is_invalid):
        emitter.abort(Violation.BAD_BARRIER_COUNT, count.to(U64))


def barrier(emitter: Emitter, form: Form) -> None:
    if form.has("warp"):
        emitter.wait(State.AT_WARP, Wait.SYNCWARP, mask=_operands_and_mask(emitter, form, 0)[1])
        return
    form.ignore("cta")
    action = form.one_of("sync", "arrive", "red")
    is_aligned = form.has("aligned") or form.opcode == "bar"
    reduction = form.one_of("popc", "and", "or") if action == "red" else ""
    form.finish()
    target, *operands, vote = form.operands(3, 4) if reduction else [None, *form.operands(1, 2), 0]
    number, count = [*operands, 0][:2]
    is_plain = operands == [0] and action == "sync"
    if not is_plain:
        _check_barrier(emitter, emitter.read(number, U32), emitter.read(count, U32), needs_count=action == "arrive")
    votes, voters = emitter.wait(
        State.AT_BARRIER,
        Wait.ARRIVE if action == "arrive" else Wait.ALIGNED_SYNC if is_aligned else Wait.SYNC,
        Trait.IS_PLAIN_BARRIER if is_plain else 0,
        argument=emitter.read(number, U32),
        mask=emitter.read(count, U32),
        value=emitter.read(vote, PRED),
    )
    if reduction:
        emitter.write(target, {"popc": votes, "and": votes.equals(voters), "or": votes > 0}[reduction])


def shuffle(emitter: Emitter, form: Form) -> None:
    form.type("b32")
    (target, value, step, bounds), mask = _operands_and_mask(emitter, form, 4)
    lane = emitter.thread["index"].to(S32) & 31
    step = emitter.read(step, S32) & 31
    bounds = emitter.read(bounds, S32)
    segment = (bounds >> 8) & 31
    first = lane & segment
    edge = (lane & segment) | (bounds & 31 & ~segment)
    sources = {"up": lane - step, "down": lane + step, "bfly": lane ^ step, "idx": first | (step & ~segment)}
    source = sources[mode := form.one_of(*sources)]
    is_inside = source >= edge if mode == "up" else source <= edge
    # Bit 5 carries the predicate across the wait.
    argument = is_inside.pick(source | 32, lane)
    result, _ = emitter.wait(State.AT_WARP, Wait.SHUFFLE, mask=mask, value=emitter.read(value, U32), argument=argument)
    emitter.write_pair(target, result.to(U32), emitter.thread["argument"] >= 32)


def vote(emitter: Emitter, form: Form) -> None:
    (target, value), mask = _operands_and_mask(emitter, form, 2)
    ballot, members = emitter.wait(State.AT_WARP, Wait.BALLOT, mask=mask, value=emitter.read(value, PRED))
    everyone = ballot.equals(members)
    results = {"ballot": ballot, "all": everyone, "any": ballot > 0, "uni": everyone | ballot.equals(0)}
    emitter.write(target, results[form.one_of(*results)])


def match(emitter: Emitter, form: Form) -> None:
    (target, value), mask = _operands_and_mask(emitter, form, 2)
    value = emitter.read(value, form.type("b32 b64")).to(U64)
    alike, members = emitter.wait(State.AT_WARP, Wait.MATCH, mask=mask, value=value)
    everyone = alike.equals(members)
    emitter.write_pair(target, alike if form.one_of("any", "all") == "any" else everyone.pick(members, 0), everyone)


def reduce(emitter: Emitter, form: Form) -> None:
    (target, value), mask = _operands_and_mask(emitter, form, 2)
    value = emitter.read(value, form.type("s32 u32 b32"))
    emitter.write(
        target, emitter.wait(State.AT_WARP, _REDUCTIONS[form.one_of(*_REDUCTIONS)], mask=mask, value=value)[0]
    )


def active_mask(emitter: Emitter, form: Form) -> None:
    (target,), mask = _operands_and_mask(emitter, form, 1)
    emitter.write(target, emitter.wait(State.AT_WARP, Wait.BALLOT, mask=mask, value=0)[1])


def elect(emitter: Emitter, form: Form) -> None:
    (target,), mask = _operands_and_mask(emitter, form, 1)
    _, members = emitter.wait(State.AT_WARP, Wait.BALLOT, mask=mask, value=0)
    leader = members.intrinsic("cttz", emitter.code.constant(PRED, 0))
    emitter.write_pair(target, leader, leader.equals(emitter.thread["index"] & 31))


INSTRUCTIONS = {
    "bar": Semantics(barrier, yields=True),
    "barrier": Semantics(barrier, yields=True),
    "shfl": Semantics(shuffle, yields=True),
    "vote": Semantics(vote, yields=True),
    "match": Semantics(match, yields=True),
    "redux": Semantics(reduce, yields=True),
    "activemask": Semantics(active_mask, yields=True),
    "elect": Semantics(elect, yields=True),
}
