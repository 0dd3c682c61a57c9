"""`note`, an instruction of kitlib's own, which puts the source's variables back into PTX.

    note %result, %value, %index, {description};

It copies `%value` to `%result`, which may be `_`, and says that a variable has just been given that value. The
description is a `Note` as JSON. Only a build with names has any, and only the debugger runs that.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from kitlib.errors import CompileError
from kitlib.running.ptx.syntax import Instruction

OPCODE = "note"
DYNAMIC_SHARED = "dynamicsmem"
"""A directive of such a kernel: the bytes of dynamic shared memory that it needs in place of the launch's."""
MAX_ELEMENTS = 1 << 20

Count = Annotated[int, Meta(ge=0, le=MAX_ELEMENTS)]
Code = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "pointer",
    "e4m3", "e5m2", "bfloat16", "float16", "float32", "float64",
]  # fmt: skip
"""The type of a single value."""
SIZES: dict[Code, int] = {
    **dict.fromkeys(("bool", "int8", "uint8", "e4m3", "e5m2"), 1),
    **dict.fromkeys(("int16", "uint16", "bfloat16", "float16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64", "pointer"), 8),
}


class Aggregate(Struct, frozen=True):
    """A struct or an array."""

    size: Count
    members: "tuple[tuple[str, Count, Code | Aggregate], ...]"
    """The name, offset and type of each. An array has one, for its first element."""
    length: Count | None = None
    """Of an array."""


def size_of(kind: Code | Aggregate) -> int:
    return kind.size if isinstance(kind, Aggregate) else SIZES[kind]


class Note(Struct, frozen=True, omit_defaults=True):
    name: str
    type: Code | Aggregate
    form: Literal["scalar", "tuple", "complex", "tile", "memory", "pointee"] = "scalar"
    """A tuple, a complex number or a tile comes in parts, and `%index` says which. A tile's follow a note of the
    index -1, which alone has the description.

    For `memory`, the value is the address in brackets at which the variable lives from now on. `pointee` assigns
    nothing: it gives the struct that a kernel's parameter points to.
    """
    shape: tuple[Count, ...] = ()
    """Of one that comes in parts."""
    lines: tuple[int, int] | None = None
    """The first and the last in which a device function's variable exists. None for the kernel's own."""
    block: tuple[int, int] | None = None
    """Likewise, of the C++ block that declares it."""

    @classmethod
    def of(cls, instruction: Instruction) -> "Note":
        try:
            _, _, _, description = instruction.operands
            if not isinstance(description, list):
                raise TypeError
            return msgspec.json.decode(bytes(description), type=cls)
        except (TypeError, ValueError, RecursionError):
            raise CompileError(f"PTX line {instruction.line}: {OPCODE} has the wrong operands") from None

    def spell(self, result: str, value: str, index: str | int = 0) -> str:
        """The instruction's text."""
        return f"{OPCODE} {result}, {value}, {index}, {{{','.join(map(str, msgspec.json.encode(self)))}}};"
