"""A kernel's functions -> LLVM IR, each a function that can yield and resume."""

from contextlib import AbstractContextManager, nullcontext

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.instructions import INSTRUCTIONS
from kitlib.running.engine.codegen.ir import Code
from kitlib.running.engine.codegen.semantics import look_up
from kitlib.running.engine.codegen.slice_loop import emit_slice_loop
from kitlib.running.engine.codegen.symbols import Symbols
from kitlib.running.ptx.syntax import PRED, Function, Instruction


def translate(symbols: Symbols) -> str:
    """The kernel is `@f0`, and the scheduler calls it through `@run_slices`."""
    code = Code()
    for function in symbols.frames:
        _function(code, symbols, function)
    emit_slice_loop(code)
    return "\n".join([*code.preamble, *code.lines])


def _function(code: Code, symbols: Symbols, function: Function) -> None:
    name = f"@f{symbols.numbers[function]}"
    attributes = "nounwind alwaysinline" if function.is_entry else "nounwind"
    code.add(f"define internal i64 {name}(i64 %worker, i64 %thread, i64 %frame) {attributes} {{")
    emitter = Emitter(code, symbols, function)
    for probe in emitter.probes:
        probe.enter(emitter)
    code.add("br label %dispatch\nstart:")
    if emitter.frame.bitmap_bytes:
        (emitter.base + emitter.frame.bitmap).clear(emitter.frame.bitmap_bytes)
    body = emitter.frame.body
    for emitter.position in range(len(body) + 1):
        if emitter.position in emitter.frame.targets:
            code.fall_into(f"at{emitter.position}")
        if emitter.position < len(body):
            _instruction(emitter, body[emitter.position])
    code.add(f"ret i64 {emitter.state_on_return}\ndispatch:")
    cases = " ".join(f"i64 {number}, label %{label}" for number, label in enumerate(["start", *emitter.resume_labels]))
    # A pointer into a dead frame can overwrite where a device function resumes, but not where the kernel does.
    default = "impossible" if function.is_entry else "start"
    code.add(f"switch {emitter.base.load(emitter.base.type)}, label %{default} [{cases}]\nimpossible:\nunreachable\n}}")


def _instruction(emitter: Emitter, instruction: Instruction) -> None:
    form = Form(instruction, lambda: emitter.symbols.own_line(instruction, emitter.function))
    emitter.form = form
    if not (semantics := look_up(INSTRUCTIONS, instruction)):
        raise form.unsupported()
    emitter.semantics = semantics
    condition: AbstractContextManager[None] = nullcontext()
    if instruction.guard is not None:
        holds = emitter.read(instruction.guard, PRED)
        for probe in emitter.probes:
            probe.guarded(emitter, holds)
        condition = emitter.code.when(holds)
    with condition:
        for probe in emitter.probes:
            probe.before(emitter)
        semantics.translate(emitter, form)
        for probe in emitter.probes:
            probe.after(emitter)
    form.finish()
