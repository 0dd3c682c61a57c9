"""The instructions of a Numba kernel's checked build, which ptx/index_checks.py describes."""

from typing import Any

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Value
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.ptx.analysis.def_use import inputs_of
from kitlib.running.ptx.index_checks import BLANK_OPCODE, FAR_BELOW_ZERO, OPCODE, AxisKind, IndexCheck
from kitlib.running.ptx.syntax import PRED, S64, U32, U64

_PACKING = {"mov", "cvt", "and", "or", "shl", "prmt", "bfi"}


def index(emitter: Emitter, form: Form) -> None:
    """Most subscripts are plainly in range, and cost one branch."""
    number = emitter.symbols.index_checks.numbers[form.instruction]
    check = emitter.symbols.index_checks.checks[number]
    address = emitter.read(check.address, U64)
    is_unusual = ~emitter.read(check.is_unusual, U32).equals(0)
    judged = emitter.code.except_rarely(address, is_unusual, lambda: _judge(emitter, check, number, address))
    emitter.write(check.result, judged)


def _judge(emitter: Emitter, check: IndexCheck, number: int, address: Value) -> Value:
    words = [address, emitter.read(check.origin, U64)]
    is_past = emitter.code.constant(PRED, 0)
    for axis in check.axes:
        position = emitter.read(axis.position, S64)
        length = emitter.read(axis.length, S64)
        words += [position, length]
        if axis.kind is not AxisKind.WHOLE:
            lowest = length.like(0) if axis.kind is AxisKind.UNSIGNED else -length
            has_overflowed = (position >= -(2**31)) & (position < FAR_BELOW_ZERO) & (position + 2**32 < length)
            is_past |= (position < lowest) | (position >= length) | has_overflowed
    subscript = emitter.call_runtime("subscript_of", number)
    for offset, word in enumerate(words):
        subscript.store(word, 8 * offset)
    return emitter.call_runtime("unusual_index", emitter.site(), number, is_past.to(U64))


def blank(emitter: Emitter, form: Form) -> None:
    emitter.write(form.operands(1)[0], emitter.code.constant(U64, 0))


def is_blank(emitter: Emitter, operand: Any) -> bool:
    """Whether a register holds nothing but the result of `blank`. NVVM packs bytes into words before it stores them."""
    def_use = emitter.symbols.def_use
    parts = def_use.behind(operand, lambda step: inputs_of(step) if step.opcode in _PACKING else [])
    writers = [def_use.writers.get(part, []) for part in parts if not isinstance(part, int)]
    opcodes = {steps[0].opcode if len(steps) == 1 else None for steps in writers}
    return opcodes - _PACKING == {BLANK_OPCODE}


INSTRUCTIONS = {OPCODE: Semantics(index), BLANK_OPCODE: Semantics(blank)}
