"""Watches Numba lower `a[i, j]`, and notes which values hold the indices and the shape. It changes no code."""

import weakref
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numba.cuda import cgutils, lowering, types
from numba.cuda.core import ir
from numba.cuda.np import arrayobj

from kitlib.running.ptx.index_checks import Axis, AxisKind

_lower_inst = lowering.CUDALower.lower_inst
_fix_integer_index = arrayobj.fix_integer_index
_get_item_pointer = cgutils.get_item_pointer2
_UNNAMED = "array"


class LoweredSubscript(NamedTuple):
    """Its values are spelt as in the LLVM IR. A position is `i32 %i`, with its type; a length is an i64."""

    pointer_type: str
    origin: str
    """The array's data pointer, with its type."""
    axes: list[Axis]
    array: str
    location: str
    """The instruction's `!dbg` attachment, if it has one."""


NOTED: weakref.WeakKeyDictionary[Any, dict[tuple[str, str], LoweredSubscript]] = weakref.WeakKeyDictionary()
"""For each LLVM module that was lowered under watch, its subscripts by function and by the pointer that each gives."""


@dataclass
class _Statement:
    """The instruction of Numba's IR that is being lowered."""

    lower: Any
    instruction: Any
    unwrapped: dict[int, tuple[Any, AxisKind]] = field(default_factory=dict)
    """Each index as it was written, by the id of the value that Numba made of it."""


_statement: ContextVar[_Statement | None] = ContextVar("statement", default=None)


def lower_inst(lower: Any, instruction: Any) -> Any:
    NOTED.setdefault(lower.module, {})
    token = _statement.set(_Statement(lower, instruction))
    try:
        return _lower_inst(lower, instruction)
    finally:
        _statement.reset(token)


def current_instruction() -> Any:
    """Of Numba's IR, while it is being lowered."""
    statement = _statement.get()
    return statement and statement.instruction


def fix_integer_index(context: Any, builder: Any, kind: Any, index: Any, length: Any) -> Any:
    """Subscripts pass each integer through this. Numba's own loops over an array do not."""
    wrapped = _fix_integer_index(context, builder, kind, index, length)
    if statement := _statement.get():
        statement.unwrapped[id(wrapped)] = index, AxisKind.SIGNED if kind.signed else AxisKind.UNSIGNED
    return wrapped


def get_item_pointer(
    context: Any, builder: Any, data: Any, shape: Any, strides: Any, layout: str, inds: Any, *args: Any, **options: Any
) -> Any:
    """Atomics and loads with cache hints leave the wrapping to this function."""
    pointer = _get_item_pointer(context, builder, data, shape, strides, layout, inds, *args, **options)
    statement = _statement.get()
    if statement is None or statement.lower.module is not builder.module:
        return pointer
    if options.get("wraparound"):
        written = {axis: (index, AxisKind.SIGNED) for axis, index in enumerate(inds)}
    else:
        known = statement.unwrapped
        written = {axis: known[id(index)] for axis, index in enumerate(inds) if id(index) in known}
    if written:
        key = builder.function.get_reference(), pointer.get_reference()
        NOTED[builder.module][key] = _describe(statement, pointer, data, shape, written)
    return pointer


def _describe(
    statement: _Statement, pointer: Any, data: Any, shape: Any, written: dict[int, tuple[Any, AxisKind]]
) -> LoweredSubscript:
    lower = statement.lower
    array, index = _array_and_index(statement.instruction)
    are_constant = _constant_items(lower, index)
    if len(are_constant) != len(written):
        are_constant = [all(are_constant)] * len(written)
    axes = [Axis("i64 0", length.get_reference(), AxisKind.WHOLE) for length in shape]
    for (axis, (value, kind)), is_constant in zip(written.items(), are_constant, strict=True):
        if is_constant and kind is AxisKind.SIGNED:
            kind = AxisKind.CONSTANT
        axes[axis] = Axis(_typed(value), axes[axis].length, kind)
    location = pointer.metadata.get("dbg")
    attachment = f", !dbg {location.get_reference()}" if location else ""
    return LoweredSubscript(str(pointer.type), _typed(data), axes, _spelling(lower, array) or _UNNAMED, attachment)


def _typed(value: Any) -> str:
    return f"{value.type} {value.get_reference()}"


def _array_and_index(instruction: Any) -> tuple[Any, Any]:
    """As variables of Numba's IR; None where the statement does not show one."""
    if isinstance(instruction, ir.setitem_types):
        return instruction.target, instruction.index
    if isinstance(instruction, ir.staticsetitem_types):
        return instruction.target, instruction.index_var
    value: Any = getattr(instruction, "value", None)
    match _operation(value):
        case "getitem":
            return value.value, value.index
        case "static_getitem":
            return value.value, value.index_var
        case "call" if len(value.args) >= 2:
            return value.args[0], value.args[1]
    return None, None


def _operation(value: Any) -> str | None:
    return value.op if isinstance(value, ir.expr_types) else None


def _definition(lower: Any, variable: Any) -> Any:
    """What the variable was set to, if that happens in just one place."""
    try:
        return lower.func_ir.get_definition(variable) if variable is not None else None
    except KeyError:
        return None


def _constant_items(lower: Any, index: Any) -> list[bool]:
    """Whether each integer of the index is a constant; or one answer for all of them."""
    definition = _definition(lower, index)
    if _operation(definition) != "build_tuple":
        return [_is_constant(lower, index)]
    integers = [item for item in definition.items if isinstance(lower.typeof(item.name), types.Integer)]
    return [_is_constant(lower, item) for item in integers]


def _is_constant(lower: Any, variable: Any, depth: int = 8) -> bool:
    definition = _definition(lower, variable)
    if _operation(definition) in ("unary", "binop", "getattr") and depth:
        operands = definition.list_vars()
        is_special = _operation(definition) == "getattr" and not _is_literal(lower, variable)
        return not is_special and all(_is_constant(lower, operand, depth - 1) for operand in operands)
    return isinstance(definition, (*ir.const_types, *ir.global_types, *ir.freevar_types))


def _is_literal(lower: Any, variable: Any) -> bool:
    """`settings.LAST` is, and `cuda.threadIdx.x` is not, though both are attributes of a global."""
    return isinstance(lower.typeof(variable.name), types.Literal)


def _spelling(lower: Any, variable: Any) -> str | None:
    """The expression that a variable stands for, as far as it is made of names, attributes and subscripts."""
    if variable is None:
        return None
    if variable.unversioned_name.isidentifier():
        return str(variable.unversioned_name)
    definitions = lower.func_ir._definitions[variable.name]
    value: Any = definitions[0] if len(definitions) == 1 else None
    if isinstance(value, ir.var_types):
        return _spelling(lower, value)
    if isinstance(value, ir.global_types + ir.freevar_types):
        return str(value.name)
    operation = _operation(value)
    if operation not in ("getattr", "getitem", "static_getitem") or not (owner := _spelling(lower, value.value)):
        return None
    if operation == "getattr":
        return f"{owner}.{value.attr}"
    if operation == "getitem":
        return f"{owner}[{_spelling(lower, value.index) or '…'}]"
    return f"{owner}[{value.index!r}]" if isinstance(value.index, int | str) else f"{owner}[…]"
