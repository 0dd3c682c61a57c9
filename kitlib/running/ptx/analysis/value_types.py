"""What type a value has. Compilers load, store and move many as plain bits, so that shows only where they compute."""

from kitlib.running.ptx.analysis.def_use import DefUse, inputs_of
from kitlib.running.ptx.notes import Code
from kitlib.running.ptx.syntax import PRED, TYPES, Instruction, Offset, Type, Variable, leaves

_MOVES = ("mov", "selp", "shfl", "prmt", "note")
_ADDRESS_ARITHMETIC = ("mov", "cvt", "add", "mad", "selp", "index")
_FLOATS: dict[str | int, Code] = {"f16": "float16", "bf16": "bfloat16", "e4m3": "e4m3", "e5m2": "e5m2"}
_FLOATS |= {"tf32": "float32", 32: "float32", 64: "float64"}
_INTEGERS: dict[int, Code] = {8: "int8", 16: "int16", 32: "int32", 64: "int64"}


def code_of(kind: Type) -> Code:
    """Of one lane. Compilers call most integers unsigned, whatever their source said, so all are taken as signed."""
    if kind == PRED:
        return "bool"
    return _FLOATS[kind.format or kind.bits] if kind.kind == "f" else _INTEGERS[min(kind.bits, 64)]


def types_of(instruction: Instruction) -> list[Type]:
    return [TYPES[word] for word in instruction.modifiers if word in TYPES]


def result_type(instruction: Instruction) -> Type | None:
    if instruction.opcode in ("setp", "testp"):
        return PRED
    return next(iter(types_of(instruction)), None)


def is_product(instruction: Instruction) -> bool:
    """Of matrices."""
    return not {"mma", "mma_async"}.isdisjoint([instruction.opcode, *instruction.modifiers])


def source_type(instruction: Instruction) -> Type | None:
    """None for a product of matrices, whose sources differ."""
    return None if is_product(instruction) else next(reversed(types_of(instruction)), None)


def matrix_type(product: Instruction, register: Variable | None) -> Code:
    """Of the elements in one of the source registers of a product of matrices, or with None, in what it loads."""
    words = [word for word in product.modifiers if word in TYPES or word in _FLOATS]
    is_factor = register in [None, *leaves(product.operands[1:3])] and register not in leaves(product.operands[3:])
    # wmma leaves out the type of factors that are halves.
    word = (words[1] if len(words) > 2 else "f16") if is_factor else words[0]
    return _FLOATS.get(word) or code_of(TYPES[word])


def moved_type(def_use: DefUse, access: Instruction) -> Type | None:
    """Of what an instruction loads or stores. None if it is only ever moved about as bits."""
    own = result_type(access)
    if own and own.kind in "fs":
        return own
    if results := def_use.results[access]:
        kinds = [source_type(reader) for reader in _users(def_use, results)]
    else:
        stored = [operand for operand in access.operands if not isinstance(operand, Offset)]
        parts = def_use.behind(stored, lambda step: inputs_of(step)[:2] if step.opcode in _MOVES else [])
        kinds = [result_type(writer) for part in parts for writer in def_use.writers.get(part, ())]
    typed = [kind for kind in kinds if kind and kind.kind != "b"]
    floats = (kind for kind in typed if kind.kind == "f" and own and kind.bits <= own.bits)
    return next(floats, own if typed else None)


def pointers(def_use: DefUse) -> set[Variable]:
    """The registers that hold an address which the code has converted, or taken of a variable."""
    takes = (step for step in def_use.function_of if step.opcode in ("mov", "cvta"))
    pending = [
        step for step in takes if step.opcode == "cvta" or any(each.space != "reg" for each in def_use.sources[step])
    ]
    found: set[Variable] = set()
    for step in pending:
        new = [register for register in def_use.results[step] if register not in found]
        found.update(new)
        pending += [reader for reader in def_use.readers_of(new) if reader.opcode in _ADDRESS_ARITHMETIC]
    return found


def _users(def_use: DefUse, registers: list[Variable]) -> list[Instruction]:
    """The instructions that read them, or a copy of them."""
    found = dict.fromkeys(def_use.readers_of(registers))
    pending = list(found)
    for reader in pending:
        if reader.opcode in _MOVES:
            pending += [step for step in def_use.readers_of(def_use.results[reader]) if step not in found]
            found |= dict.fromkeys(pending[len(found) :])
    return pending
