"""Watches Numba lower assignments, so that a build with names can put a `note` at each.

Each number that is assigned passes through a cast to its own type, which is all that other builds see of it.
"""

import re
import weakref
from functools import partial
from typing import Any, get_args

from llvmlite import ir as llvm
from msgspec.structs import replace
from numba.cuda import lowering, types
from numba.cuda.core import ir

from kitlib.reference.ownership import is_own_code
from kitlib.running.frontends.numba.local_blanks import CONSTRAINTS
from kitlib.running.frontends.numba.subscripts import current_instruction
from kitlib.running.ptx.notes import Code, Note

_store_variable = lowering.CUDALower.storevar
_CAST = re.compile(r'(%"assigned\.(\d+)") = bitcast (\w+) +(\S+) to \w+(, !dbg \S+)?')

_ASSIGNED: weakref.WeakKeyDictionary[Any, list[tuple[Note, int, bool]]] = weakref.WeakKeyDictionary()
"""For each LLVM module, by the numbers of its casts: the note, which part it is, and whether it is of an argument."""


def store_variable(lower: Any, value: Any, name: str, *args: Any, **options: Any) -> Any:
    statement = current_instruction()
    if _is_users_assignment(statement, name) and is_own_code(statement.loc.filename):
        kind = lower.typeof(name)
        parts = _parts(kind)
        form = (
            "complex" if isinstance(kind, types.Complex) else "tuple" if isinstance(kind, types.BaseTuple) else "scalar"
        )
        for number, (path, code) in enumerate(parts):
            note = Note(statement.target.unversioned_name, code, form, (len(parts),), _lines_of(lower))  # type: ignore[arg-type]
            value = _marked(lower, value, path, (note, number, isinstance(statement.value, ir.arg_types)))
    return _store_variable(lower, value, name, *args, **options)


def _is_users_assignment(statement: Any, name: str) -> bool:
    """Not so for a temporary, or for a copy between two versions of a variable where paths meet."""
    if not isinstance(statement, ir.assign_types) or statement.target.name != name:
        return False
    variable, value = statement.target.unversioned_name, statement.value
    is_copy = isinstance(value, ir.var_types) and value.unversioned_name == variable
    is_undefined = isinstance(value, ir.expr_types) and value.op in ("null", "undef")
    return variable.isidentifier() and not (is_copy or is_undefined)


def _parts(kind: Any) -> list[tuple[tuple[int, ...], Code]]:
    """Where each number lies in a value of this type, and its own type. There are none unless all are numbers."""
    kind = types.unliteral(kind)
    if isinstance(kind, types.Complex):
        kind = types.UniTuple(kind.underlying_float, 2)
    if not isinstance(kind, types.BaseTuple):
        return [((), kind.name)] if kind.name in get_args(Code) else []
    members = [_parts(member) for member in kind]
    return [((at, *path), code) for at, parts in enumerate(members) for path, code in parts] if all(members) else []


def _lines_of(lower: Any) -> tuple[int, int]:
    code = lower.func_ir.func_id.code
    return code.co_firstlineno, max(line or 0 for _, _, line in code.co_lines())


def _marked(lower: Any, value: Any, path: tuple[int, ...], entry: tuple[Note, int, bool]) -> Any:
    builder = lower.builder
    part = builder.extract_value(value, list(path)) if path else value
    assigned = _ASSIGNED.setdefault(lower.module, [])
    # The builder's own `bitcast` leaves out one that changes nothing.
    cast = llvm.CastInstr(builder.block, "bitcast", part, part.type, f"assigned.{len(assigned)}")
    builder._insert(cast)
    assigned.append(entry)
    return builder.insert_value(value, cast, list(path)) if path else cast


def with_notes(text: str, module: Any, is_kernel: bool) -> str:
    """The module's text, with a `note` in place of each of those casts."""
    return _CAST.sub(partial(_as_note, _ASSIGNED.get(module, []), is_kernel), text)


def _as_note(assigned: list[tuple[Note, int, bool]], is_kernel: bool, cast: re.Match[str]) -> str:
    result, number, kind, value, location = cast.groups("")
    note, part, is_argument = assigned[int(number)]
    if (is_kernel and is_argument) or kind not in (*CONSTRAINTS, "i1", "i8"):
        return cast[0]
    instruction = (replace(note, lines=None) if is_kernel else note).spell("$0", "$1", part)
    if kind in CONSTRAINTS:
        return f"{result} = {_call(instruction, kind, value)}{location}"
    # PTX has no registers of 8 bits.
    wide, noted = f"%assigned{number}.wide", f"%assigned{number}.noted"
    call = _call(instruction, "i16", wide)
    return f"{wide} = zext {kind} {value} to i16\n{noted} = {call}{location}\n{result} = trunc i16 {noted} to {kind}"


def _call(instruction: str, kind: str, value: str) -> str:
    constraint = CONSTRAINTS[kind]
    return f'call {kind} asm sideeffect "{instruction}", "={constraint},{constraint}"({kind} {value}) nounwind'
