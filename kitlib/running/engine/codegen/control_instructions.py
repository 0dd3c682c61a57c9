"""Branches and calls, also of the functions that CUDA's runtime would supply."""

from typing import Any

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Value, unsigned
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.codegen.stack_frame import GPU_DEPTH
from kitlib.running.engine.state.threads import State, Wait
from kitlib.running.engine.state.violations import Violation
from kitlib.running.ptx.analysis.control_flow import branch_targets
from kitlib.running.ptx.syntax import U32, U64, Function, Label, Variable

ON_STACK = 1
"""As the second argument of a MALLOC."""
_HOST_CALLS = {"vprintf": Wait.PRINTF, "malloc": Wait.MALLOC, "free": Wait.FREE}


def _jump(emitter: Emitter, label: Label) -> None:
    if label.position <= emitter.position:
        emitter.spend(emitter.position - label.position + 1, f"at{label.position}")
    emitter.code.leave(f"br label %at{label.position}")


def branch(emitter: Emitter, form: Form) -> None:
    form.ignore("uni")
    form.operands(1)
    if len(targets := branch_targets(form.instruction)) != 1:
        raise form.invalid("needs a label")
    _jump(emitter, targets[0])


def branch_by_index(emitter: Emitter, form: Form) -> None:
    form.ignore("uni", "idx")
    index = emitter.read(form.operands(2)[0], U32)
    for number, label in enumerate(branch_targets(form.instruction)):
        with emitter.code.when(index.equals(number)):
            _jump(emitter, label)
    emitter.abort(Violation.BAD_CALL)


def leave(emitter: Emitter, form: Form) -> None:
    form.ignore("uni")
    emitter.code.leave(f"ret i64 {emitter.state_on_return if form.opcode == 'ret' else State.EXITED}")


def call(emitter: Emitter, form: Form) -> None:
    form.ignore("uni")
    operands = form.operands(1, 4)
    results, *operands = operands if len(operands) > 1 and isinstance(operands[0], list) else [[], *operands]
    callee = operands[0]
    arguments = next((operand for operand in operands[1:] if isinstance(operand, list)), [])
    if emitter.symbols.sites[site := emitter.site()].is_users:
        emitter.thread["origin"] = site + 1
    if isinstance(callee, Function):
        if not _fits(callee, results, arguments):
            raise form.invalid(f"does not match the declaration of {callee.name}")
        _call(emitter, callee, results, arguments)
        return
    pointer = emitter.read(callee, U64)
    done = emitter.code.new_label()
    for function in emitter.symbols.indirect:
        if _fits(function, results, arguments):
            with emitter.code.when(pointer.equals(emitter.address_of(function))):
                _call(emitter, function, results, arguments)
                emitter.code.leave(f"br label %{done}")
    emitter.abort(Violation.BAD_CALL)
    emitter.code.fall_into(done)


def _fits(function: Function, results: list[Any], arguments: list[Any]) -> bool:
    # Numba expects a result even from a C function that it was told is void.
    results_match = not results or len(function.results) in (0, len(results))
    return results_match and len(arguments) == len(function.parameters) and not function.is_entry


def _call(emitter: Emitter, callee: Function, results: list[Any], arguments: list[Any]) -> None:
    if callee.body is None:
        result = _call_builtin(emitter, callee, [_argument(emitter, argument) for argument in arguments])
        for target in results:
            emitter.worker["staged"].store(result)
            _receive(emitter, target, emitter.worker["staged"], 8)
        return
    code = emitter.code
    frame = emitter.symbols.frames[callee]
    size = emitter.frame.size
    depth = emitter.base - emitter.thread["stack"] + (size + frame.size)
    with code.when(depth > emitter.launch["stack_bytes"], is_rare=True):
        emitter.abort(Violation.STACK_OVERFLOW)
    emitter.thread["stack_used"] = depth.maximum(emitter.thread["stack_used"])
    emitter.base.store(code.constant(U64, 0), size)
    if emitter.symbols.recursive:
        _hold_to_stack_limit(emitter, callee)
    for formal, argument in zip(callee.parameters, arguments, strict=True):
        place = emitter.base + (size + frame.positions[formal])
        if _in_frame(emitter, argument):
            _copy(emitter, place, emitter.base + emitter.frame.positions[argument], min(formal.size, argument.size))
        elif not formal.is_array and formal.size == formal.type.size:
            place.store(emitter.read(argument, formal.type))
        else:
            raise emitter.form.invalid(f"needs a .param variable for {formal.name}")
    # A callee that yields is resumed by calling it again.
    emitter.spend(len(frame.body), again := code.new_label())
    code.fall_into(again)
    number = emitter.symbols.numbers[callee]
    state = code.emit(U64, f"call i64 @f{number}(i64 %worker, i64 %thread, {emitter.base + size})")
    with code.when(~state.equals(State.RETURNED)):
        emitter.yield_to(again, state)
    for formal, target in zip(callee.results, results, strict=False):
        _receive(emitter, target, emitter.base + (size + frame.positions[formal]), formal.size)


def _hold_to_stack_limit(emitter: Emitter, callee: Function) -> None:
    """The driver makes room for the frames that it can count, so only those of recursion count against the limit."""
    symbols = emitter.symbols
    is_entry = emitter.frame is symbols.frames[symbols.entry]
    depth = emitter.code.constant(U64, 0) if is_entry else emitter.base.load(U64, GPU_DEPTH)
    depth += symbols.frames[callee].gpu_bytes if callee in symbols.recursive else 0
    with emitter.code.when(depth > emitter.launch["stack_limit"], is_rare=True):
        emitter.abort(Violation.STACK_OVERFLOW)
    emitter.base.store(depth, emitter.frame.size + GPU_DEPTH)


def _in_frame(emitter: Emitter, operand: Any) -> bool:
    return isinstance(operand, Variable) and operand.space == "param" and operand in emitter.frame.positions


def _argument(emitter: Emitter, operand: Any) -> Value:
    if _in_frame(emitter, operand) and operand.size in (4, 8):
        return emitter.base.load(unsigned(8 * operand.size), emitter.frame.positions[operand]).to(U64)
    return emitter.read(operand, U64)


def _receive(emitter: Emitter, target: Any, source: Value, size: int) -> None:
    if _in_frame(emitter, target):
        _copy(emitter, emitter.base + emitter.frame.positions[target], source, min(size, target.size))
    elif size:
        emitter.write(target, source.load(unsigned(8 * min(size, 16))))


def _copy(emitter: Emitter, target: Value, source: Value, size: int) -> None:
    target.code.preamble["declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)"] = None
    target.code.add(
        f"call void @llvm.memmove.p0.p0.i64(ptr {target.pointer()}, ptr {source.pointer()}, i64 {size}, i1 0)"
    )
    for probe in emitter.probes:
        probe.copied(emitter, target, source, size)


def _call_builtin(emitter: Emitter, callee: Function, arguments: list[Value]) -> Value:
    first, second, *_ = [*arguments, 0, 0]
    if callee.name in _HOST_CALLS:
        return emitter.wait(State.AT_HOST, _HOST_CALLS[callee.name], value=first, argument=second)[0]
    if callee.name == "__assertfail":
        emitter.abort(Violation.ASSERTION, first)
    elif callee.name == "cudaCGSynchronize":
        emitter.wait(State.AT_GRID)
    elif callee.name != "cudaCGGetIntrinsicHandle":
        raise emitter.form.unsupported(f"the external function {callee.name}")
    return emitter.code.constant(U64, 0)


def allocate_on_stack(emitter: Emitter, form: Form) -> None:
    """Each gets a buffer of its own, for its bounds, which lasts as long as the launch."""
    form.type("u64")
    target, size, *_ = form.operands(2, 3)
    address, _ = emitter.wait(State.AT_HOST, Wait.MALLOC, value=emitter.read(size, U64), argument=ON_STACK)
    emitter.write(target, address)


def mark_stack(emitter: Emitter, form: Form) -> None:
    """`stacksave` and `stackrestore`, which have nothing to give back."""
    form.type("u64")
    if form.opcode == "stacksave":
        emitter.write(form.operands(1)[0], emitter.code.constant(U64, 0))


def trap(emitter: Emitter, _: Form) -> None:
    emitter.abort(Violation.TRAP)


INSTRUCTIONS = {
    "bra": Semantics(branch),
    "brx": Semantics(branch_by_index),
    "call": Semantics(call, yields=True),
    "ret": Semantics(leave),
    "exit": Semantics(leave),
    "alloca": Semantics(allocate_on_stack, yields=True),
    "stacksave": Semantics(mark_stack),
    "stackrestore": Semantics(mark_stack),
    "trap": Semantics(trap),
    "brkpt": Semantics(trap),
}
