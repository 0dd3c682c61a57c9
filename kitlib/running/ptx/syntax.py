"""A PTX module as a tree, with every name resolved to what it stands for."""

import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Type(NamedTuple):
    """`kind` is s, u or b for integers and f for floats; `format` names a float that the host has no type for."""

    kind: str
    bits: int
    lanes: int = 1
    format: str = ""

    @property
    def size(self) -> int:
        return max(1, self.bits * self.lanes // 8)


TYPES = {
    **{f"{kind}{bits}": Type(kind, bits) for kind in "sub" for bits in (8, 16, 32, 64)},
    **{name: Type("f", 16, 1, name) for name in ("f16", "bf16")},
    **{f"{name}x2": Type("f", 16, 2, name) for name in ("f16", "bf16")},
    **{f"{name}x2": Type("f", 8, 2, name) for name in ("e4m3", "e5m2")},
    **{f"{kind}16x2": Type(kind, 16, 2) for kind in "su"},
    "b128": Type("b", 128),
    "pred": Type("b", 1),
    "tf32": Type("f", 32, 1, "tf32"),
    "f32": Type("f", 32),
    "f32x2": Type("f", 32, 2),
    "f64": Type("f", 64),
}
PRED, S32, U32, S64, U64, F32, F64 = (TYPES[name] for name in ("pred", "s32", "u32", "s64", "u64", "f32", "f64"))


class Location(NamedTuple):
    """A line of source, and the line that it was inlined at."""

    file: str
    line: int
    caller: "Location | None" = None

    def chain(self) -> list["Location"]:
        """From the innermost out."""
        places = [self]
        while caller := places[-1].caller:
            places.append(caller)
        return places


@dataclass(eq=False)
class Variable:
    """A register, a parameter or an array in some memory space."""

    name: str
    space: str
    type: Type
    size: int
    align: int = 1
    extern: bool = False
    is_array: bool = False
    values: list[Any] = field(default_factory=list)


@dataclass(eq=False)
class Label:
    """A place before the instruction numbered `position`, or a table of such places."""

    position: int
    targets: list[Any] = field(default_factory=list)


class Special(NamedTuple):
    """A special register such as `%tid.x`, or the sink `_`."""

    name: str


class Float(NamedTuple):
    """A literal, by its bits, which keeps the payload of a NaN."""

    bits: int
    width: int


class Offset(NamedTuple):
    """`base + offset`; in brackets, an address. In an initialiser, `byte` picks one byte of the sum."""

    base: Any
    offset: int
    byte: int | None = None


class Negated(NamedTuple):
    predicate: Any


class Pair(NamedTuple):
    """`first|second`: two destinations."""

    first: Any
    second: Any


class Span(NamedTuple):
    """Where an instruction stands: which of the module's texts, and offsets into it."""

    text: int
    start: int
    """Of its guard, if it has one."""
    opcode: int
    stop: int
    """Just past its semicolon."""


@dataclass(eq=False)
class Instruction:
    """An operand is one of the types above, an int, a Function, or a list of operands."""

    opcode: str
    modifiers: list[str]
    operands: list[Any]
    guard: Any
    line: int
    location: Location
    span: Span
    has_lost_line: bool = False
    """Whether `location` is only a guess."""

    @property
    def name(self) -> str:
        return ".".join([self.opcode, *self.modifiers])


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool
    results: list[Variable] = field(default_factory=list)
    parameters: list[Variable] = field(default_factory=list)
    body: list[Instruction] | None = None
    bounds: dict[str, list[int]] = field(default_factory=dict)
    """Its directives, such as `maxntid`, `reqntid` and `explicitcluster`, with their numbers."""


SymbolTable = dict[str, Function | Variable]
"""A module's functions and variables, by name."""


def leaves(operand: Any) -> list[Any]:
    """Everything that an operand mentions."""
    if isinstance(operand, list | Offset | Negated | Pair):
        return [leaf for part in operand for leaf in leaves(part)]
    return [operand]


def pack(variables: list[Variable], start: int = 0) -> tuple[dict[Variable, int], int]:
    """Where each variable lies if they are laid out in order from `start`, and where the last one ends."""
    positions = {}
    for variable in variables:
        positions[variable] = start = round_up(start, variable.align)
        start += variable.size
    return positions, start


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def literal_bits(literal: Float | int, kind: Type) -> int:
    """A literal as a float of the type `kind`, or, for any other type, as it is."""
    if kind.kind != "f" or kind.lanes > 1 or kind.format or (isinstance(literal, Float) and literal.width == kind.bits):
        return literal.bits if isinstance(literal, Float) else literal
    number: Any = literal
    if isinstance(literal, Float):
        (number,) = struct.unpack(">f" if literal.width == 32 else ">d", literal.bits.to_bytes(literal.width // 8))
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(float(number), f">f{kind.size}").tobytes())
