"""`cp.async` and `mbarrier`, which `cuda::memcpy_async` and `cuda::barrier` compile to."""

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Value, unsigned
from kitlib.running.engine.codegen.memory_instructions import HINTS, generic_address, locate, put, space_of, store_value
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.state.mbarriers import COUNT, COUNT_BITS, PHASE_SHIFT
from kitlib.running.engine.state.sites import AccessKind, Trait
from kitlib.running.ptx.syntax import U32, U64, Variable

_ACTIONS = (
    "init",
    "inval",
    "arrive",
    "arrive_drop",
    "expect_tx",
    "complete_tx",
    "test_wait",
    "try_wait",
    "pending_count",
)


def mbarrier(emitter: Emitter, form: Form) -> None:
    form.type("b64")
    form.ignore("release", "acquire", "relaxed", "cta", "cluster", "noComplete")
    space = space_of(form)
    action = form.one_of(*_ACTIONS)
    if action == "init":
        location, count = form.operands(2)
        word = (emitter.read(count, U32).to(U64) & COUNT) * (1 + (1 << COUNT_BITS))
        store_value(emitter, generic_address(emitter, location, space), word, AccessKind.WRITE, space="mbarrier")
    elif action.startswith("arrive"):
        target, location, given = [*form.operands(2, 3), 1][:3]
        number = emitter.read(given, U32).to(U64) & COUNT
        count, expected = (1, number) if form.has("expect_tx") else (number, 0)
        address = generic_address(emitter, location, space)
        emitter.write(target, _arrive(emitter, address, count, action == "arrive_drop", expected))
    elif action.endswith("_tx"):
        location, given = form.operands(2)
        size = emitter.read(given, U32).to(U64) & COUNT
        _arrive(
            emitter, generic_address(emitter, location, space), 0, expected=size if action == "expect_tx" else -size
        )
    elif action.endswith("wait"):
        target, location, state = form.operands(3, 4)[:3]
        phase = emitter.read(state, U64) >> (0 if form.has("parity") else PHASE_SHIFT)
        emitter.write(target, _try_wait(emitter, generic_address(emitter, location, space), phase))
    elif action == "pending_count":
        target, state = form.operands(2)
        emitter.write(target, emitter.read(state, U64) & COUNT)


def locate_mbarrier(emitter: Emitter, address: Value, actor: int = 0) -> Value:
    """For an update."""
    traits = Trait.RELEASES | Trait.MODIFIES | Trait.BYPASSES_CACHE
    return locate(emitter, address, "atomic", 8, AccessKind.ATOMIC, "mbarrier", needed=255, flags=traits, actor=actor)[
        0
    ]


def _arrive(
    emitter: Emitter, address: Value, count: Value | int, drops: bool = False, expected: Value | int = 0
) -> Value:
    """Gives the word as it was. `expected` is in bytes."""
    pointer = locate_mbarrier(emitter, address)
    before = emitter.call_runtime("arrive_at_mbarrier", pointer, count, drops, expected)
    put(emitter, pointer, pointer.load(U64))  # for the probes
    return before


def _try_wait(emitter: Emitter, address: Value, phase: Value) -> Value:
    kind = AccessKind.STRONG_READ
    pointer, site = locate(emitter, address, "read", 8, kind, "mbarrier", needed=255, flags=Trait.BYPASSES_CACHE)
    return emitter.call_runtime("try_mbarrier", address, pointer, phase, site).equals(1)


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
        _arrive(emitter, address, bool(form.has("noinc")))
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
        staged.store(locate(emitter, address, "read", size, AccessKind.READ, "global", needed=needed)[0].load(kind))
    for byte in range(0 if given == size else size - 1):
        with emitter.code.when((length < size) & (length > byte)):
            staged.store(
                locate(emitter, address + byte, "read", 1, AccessKind.READ, "global")[0].load(unsigned(8)), byte
            )
    store_value(
        emitter, generic_address(emitter, target, "shared"), staged.load(kind), AccessKind.WRITE, Trait.IS_ASYNCHRONOUS
    )


INSTRUCTIONS = {
    "mbarrier": Semantics(mbarrier),
    "cp": Semantics(copy_async),
}
