"""The instructions that compute, move and convert values in registers."""

from kitlib.running.engine.codegen import floats
from kitlib.running.engine.codegen.arithmetic import BITS, FLOATS, INTEGERS, OPERATIONS, WORDS, doubled, with_carry
from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import join
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.codegen.stack_frame import CARRY
from kitlib.running.ptx import notes
from kitlib.running.ptx.syntax import PRED, S32, TYPES, U32, Variable

_CONVERTIBLE = f"s8 u8 {INTEGERS} {FLOATS} tf32 e4m3x2 e5m2x2"


def _compute(emitter: Emitter, form: Form) -> None:
    if "cc" in form.instruction.modifiers:
        return _carry(emitter, form)
    if form.opcode == "lop3" and (combination := form.has("or", "and")):
        return _truth_table_with_predicate(emitter, form, combination)
    if array := emitter.frame.local_arrays.get(form.instruction):
        address = emitter.address_of(array.variable, array.start, array.start + array.size)
        return emitter.write(form.operands(3)[0], address)
    operation = OPERATIONS[form.opcode]
    kind = form.type(*operation.types.split(" . "))
    words = operation.sources.split()
    target, *sources = form.operands(len(words) + 1 - operation.sources.count("?"), len(words) + 1)
    types = TYPES | {
        "=": kind,
        "<": form.types[0],
        "+": doubled(kind) if "wide" in form.instruction.modifiers else kind,
    }
    columns = [floats.unpack(form, emitter.read(s, types[w.rstrip("?")])) for s, w in zip(sources, words, strict=False)]
    results = [
        operation.compute(form, *(column[lane % len(column)] for column in columns)) for lane in range(kind.lanes)
    ]
    if form.opcode == "setp":
        return emitter.write_pair(target, *(results[0] if kind.lanes == 1 else [holds for holds, _ in results]))
    lane = form.types[0] if form.types[0].kind == "f" else results[0].type
    return emitter.write(target, floats.pack(form, results, lane))


def _truth_table_with_predicate(emitter: Emitter, form: Form, combination: str) -> None:
    form.type("b32")
    target, *sources, other = form.operands(6)
    result = OPERATIONS["lop3"].compute(form, *(emitter.read(source, U32) for source in sources))
    emitter.write_pair(target, result, (~result.equals(0)).operate(combination, emitter.read(other, PRED)))


def _carry(emitter: Emitter, form: Form) -> None:
    if not form.opcode.startswith(("add", "sub", "mad")) or "wide" in form.instruction.modifiers:
        raise form.unsupported()
    kind = form.type(WORDS)
    target, *sources = form.operands(4 if form.opcode.startswith("mad") else 3)
    carry = emitter.read(CARRY if form.opcode.endswith("c") else int(form.opcode == "sub"), PRED)
    result, carry = with_carry(form, carry, *(emitter.read(source, kind) for source in sources))
    emitter.write(target, result)
    if form.has("cc"):
        emitter.write(CARRY, carry)


def _move(emitter: Emitter, form: Form) -> None:
    kind = form.type(f"pred b128 {INTEGERS} {BITS} {FLOATS}")
    target, source = form.operands(2)
    if vector := form.has("v2", "v4"):
        if not all(isinstance(side, list) and len(side) == int(vector[1]) for side in (target, source)):
            raise form.invalid("has a vector operand of the wrong length")
        for part, value in zip(target, [emitter.read(part, kind) for part in source], strict=True):
            emitter.write(part, value)
    else:
        emitter.write(target, emitter.read(source, kind))


def _convert(emitter: Emitter, form: Form) -> None:
    if form.has("pack"):
        return _pack_integers(emitter, form)
    source_type = form.type(_CONVERTIBLE, _CONVERTIBLE)
    kind = form.types[0]
    if kind.lanes < source_type.lanes:
        raise form.unsupported()
    target, *sources = form.operands(1 + kind.lanes // source_type.lanes)
    lanes = [lane for source in reversed(sources) for lane in floats.unpack(form, emitter.read(source, source_type))]
    return emitter.write(target, floats.pack(form, [floats.convert(form, lane, kind) for lane in lanes], kind))


def _pack_integers(emitter: Emitter, form: Form) -> None:
    form.one_of("sat")
    if form.type_names not in (["u16", "s32"], ["s16", "s32"], ["u8", "s32", "b32"], ["s8", "s32", "b32"]):
        raise form.unsupported()
    target, high, low, *rest = form.operands(len(form.types) + 1)
    packed = join([floats.clamped(emitter.read(source, S32), form.types[0]) for source in (low, high)]).to(U32)
    emitter.write(target, packed | emitter.read(rest[0], U32) << 16 if rest else packed)


def _note(emitter: Emitter, form: Form) -> None:
    """ptx/notes.py describes it. The tracer does the rest."""
    target, source, *_ = form.operands(4)
    if isinstance(target, Variable):
        emitter.write(target, emitter.read(source, target.type))


def _hint(_: Emitter, form: Form) -> None:
    form.ignore(*(modifier.split("::")[0] for modifier in form.instruction.modifiers))


INSTRUCTIONS = {
    **dict.fromkeys(OPERATIONS, Semantics(_compute)),
    **dict.fromkeys(["addc", "subc", "madc"], Semantics(_carry)),
    **dict.fromkeys(["nanosleep", "prefetch", "prefetchu", "applypriority"], Semantics(_hint)),
    notes.OPCODE: Semantics(_note),
    **dict.fromkeys(["createpolicy", "pmevent", "setmaxnreg"], Semantics(_hint)),
    "mov": Semantics(_move),
    "cvt": Semantics(_convert),
}
