"""`cp.async` and `mbarrier`, which `cuda::memcpy_async` and `cuda::barrier` compile to."""

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Value, unsigned
from kitlib.running.engine.codegen.memory_instructions import HINTS, generic_address, locate, put, space_of, store_value
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.state.sites import AccessKind, Trait
from kitlib.running.ptx.syntax import U32, U64, Variable

# From the low bits, an mbarrier's word holds the arrivals still awaited, the arrivals in each phase, and the phase.
_COUNT_BITS = 20
_COUNT = (1 << _COUNT_BITS) - 1
_PHASE_SHIFT = 2 * _COUNT_BITS


def mbarrier(emitter: Emitter, form: Form) -> None:
    form.type("b64")
    form.ignore("release", "acquire", "relaxed", "cta", "noComplete")
    space = space_of(form)
    action = form.one_of("init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait")
    if action == "init":
        location, count = form.operands(2)
        word = (emitter.read(count, U32).to(U64) & _COUNT) * (1 + (1 << _COUNT_BITS))
        store_value(emitter, generic_address(emitter, location, space), word, AccessKind.WRITE)
    elif action.startswith("arrive"):
        target, location, count = [*form.operands(2, 3), 1][:3]
        address = generic_address(emitter, location, space)
        emitter.write(target, _arrive(emitter, address, emitter.read(count, U32).to(U64), action == "arrive_drop"))
    elif action.endswith("wait"):
        target, location, state = form.operands(3, 4)[:3]
        address = generic_address(emitter, location, space)
        awaited = emitter.read(state, U64)
        pointer, _ = locate(emitter, address, "read", 8, AccessKind.STRONG_READ, needed=255, flags=Trait.BYPASSES_CACHE)
        phase = awaited if form.has("parity") else awaited >> _PHASE_SHIFT
        is_complete = ((pointer.load(U64) >> _PHASE_SHIFT ^ phase) & 1).equals(1)
        emitter.call_runtime("after_mbarrier_wait", is_complete.to(U64))
        emitter.write(target, is_complete)


def _arrive(emitter: Emitter, address: Value, count: Value, drops: bool = False) -> Value:
    """Gives the word as it was."""
    traits = Trait.RELEASES | Trait.MODIFIES | Trait.BYPASSES_CACHE
    pointer, _ = locate(emitter, address, "atomic", 8, AccessKind.ATOMIC, needed=255, flags=traits)
    before = pointer.load(U64)
    after = before - count - (count << _COUNT_BITS if drops else 0)
    next_phase = after + (1 << _PHASE_SHIFT) + (after >> _COUNT_BITS & _COUNT)
    completes = (after & _COUNT).equals(0)
    put(emitter, pointer, completes.pick(next_phase, after))
    emitter.call_runtime("after_mbarrier_arrival", completes.to(U64))
    return before


def _wait_for_copies(emitter: Emitter, pending_groups: Value | int) -> None:
    """For all but the newest groups; -1 takes in the copies that are in no group yet."""
    emitter.call_runtime("wait_for_copies", emitter.thread["copy_groups"] - pending_groups)


def copy_async(emitter: Emitter, form: Form) -> None:
    """The bytes move at once, but to touch them before the wait is a race."""
    form.one_of("async")
    if action := form.has("commit_group", "wait_group", "wait_all"):
        if action != "wait_group":
            emitter.thread["copy_groups"] += 1
        if action != "commit_group":
            _wait_for_copies(emitter, emitter.read(form.operands(1)[0], U64) if action == "wait_group" else 0)
        return
    if form.has("mbarrier"):
        form.ignore("arrive", "shared")
        address = generic_address(emitter, form.operands(1)[0], space_of(form))
        _wait_for_copies(emitter, -1)
        _arrive(emitter, address, address.like(bool(form.has("noinc"))))
        return
    form.ignore("shared", "global", *HINTS)
    form.finish()
    target, source, size, *rest = form.operands(3, 5)
    if size not in (4, 8, 16):
        raise form.invalid("copies 4, 8 or 16 bytes")
    given = rest[0] if len(rest) > ("L2::cache_hint" in form.instruction.modifiers) else size
    length = emitter.read(given, U32)
    if isinstance(given, Variable) and given.type.bits == 1:
        length = length.equals(0).pick(length.like(size), 0)
    address = generic_address(emitter, source, "global")
    staged = emitter.worker["staged"]
    kind = unsigned(8 * size)
    staged.store(emitter.code.constant(kind, 0))
    # C++ may copy a struct with its padding. A tile has only elements.
    needed = (1 << size) - 1 if emitter.symbols.module.source.works_on_tiles else 0
    with emitter.code.when(length >= size):
        staged.store(locate(emitter, address, "read", size, AccessKind.READ, needed=needed)[0].load(kind))
    for byte in range(0 if given == size else size - 1):
        with emitter.code.when((length < size) & (length > byte)):
            staged.store(locate(emitter, address + byte, "read", 1, AccessKind.READ)[0].load(unsigned(8)), byte)
    store_value(
        emitter, generic_address(emitter, target, "shared"), staged.load(kind), AccessKind.WRITE, Trait.IS_ASYNCHRONOUS
    )


INSTRUCTIONS = {
    "mbarrier": Semantics(mbarrier),
    "cp": Semantics(copy_async),
}
