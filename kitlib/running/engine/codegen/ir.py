"""LLVM IR as text, built through values that behave as PTX's types do. No operation here can trap or give poison."""

import struct
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np

from kitlib.running.engine.native.library import library
from kitlib.running.ptx.syntax import PRED, S64, U64, Type
from kitlib.running.records import Record

_RARELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'
_USUALLY = ', !prof !{!"branch_weights", i32 500, i32 1}'


def spell(kind: Type) -> str:
    """Small floats and packed lanes travel as integers."""
    if kind.kind == "f" and kind.lanes == 1 and not kind.format:
        return "float" if kind.bits == 32 else "double"
    return f"i{kind.bits * kind.lanes}"


def unsigned(bits: int) -> Type:
    return Type("u", bits)


class Code:
    """The text of a module. No name from the PTX ever enters it."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.preamble: dict[str, None] = {}
        self._numbers = count()

    def add(self, line: str) -> None:
        self.lines.append(line)

    def emit(self, kind: Type, expression: str) -> "Value":
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {expression}")
        return Value(self, kind, name)

    def constant(self, kind: Type, number: float) -> "Value":
        if spell(kind) in ("float", "double"):
            with np.errstate(over="ignore"):
                exact = float(np.float32(number)) if kind.bits == 32 else float(number)
            return Value(self, kind, "0x" + struct.pack(">d", exact).hex())
        return Value(self, kind, str(int(number) % (1 << kind.bits * kind.lanes)))

    def call(self, kind: Type, function: str, *arguments: "Value") -> "Value":
        """Calls an LLVM intrinsic, or a function of the C library."""
        self.preamble[f"declare {spell(kind)} @{function}({', '.join(spell(a.type) for a in arguments)})"] = None
        return self.emit(kind, f"call {spell(kind)} @{function}({', '.join(map(str, arguments))})")

    def call_runtime(self, function: str, *arguments: "Value | int", kind: Type = U64, unit: str = "checks") -> "Value":
        listed = ", ".join(str(a) if isinstance(a, Value) else f"i64 {int(a)}" for a in arguments)
        address = library(unit).address(function)
        return self.emit(kind, f"call {spell(kind)} inttoptr (i64 {address} to ptr)({listed})")

    def new_label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str | None = None) -> None:
        """Opens a block; the one before must have ended."""
        self.add(f"{label or self.new_label()}:")

    def fall_into(self, label: str) -> None:
        self.add(f"br label %{label}")
        self.start(label)

    def leave(self, terminator: str) -> None:
        self.add(terminator)
        self.start()

    def when(self, condition: "Value", is_rare: bool = False) -> AbstractContextManager[None]:
        """Code that `is_rare` is put out of the way of the rest."""
        return self._conditional(condition, _RARELY if is_rare else "")

    def usually(self, condition: "Value") -> AbstractContextManager[None]:
        """As `when`, for code that is to be reached with no jump."""
        return self._conditional(condition, _USUALLY)

    def except_rarely(self, usual: "Value", condition: "Value", compute: Callable[[], "Value"]) -> "Value":
        """The usual value, or one that is computed only under the condition."""
        before = self.new_label()
        computed = self.new_label()
        self.fall_into(before)
        with self.when(condition, is_rare=True):
            rare = compute()
            self.fall_into(computed)
        return self.emit(usual.type, f"phi {spell(usual.type)} [{usual.name}, %{before}], [{rare.name}, %{computed}]")

    @contextmanager
    def repeat(self, times: "Value") -> Iterator["Value"]:
        """A loop, with its counter. The thread must not yield inside it."""
        before, head, tail = (self.new_label() for _ in range(3))
        self.fall_into(before)
        self.fall_into(head)
        counter = self.emit(U64, f"phi i64 [0, %{before}], [%{head}.next, %{tail}]")
        with self.usually(counter < times.to(U64)):
            yield counter
            self.fall_into(tail)
            self.add(f"%{head}.next = add {counter}, 1")
            self.leave(f"br label %{head}")

    @contextmanager
    def _conditional(self, condition: "Value", weights: str) -> Iterator[None]:
        inside = self.new_label()
        after = self.new_label()
        self.add(f"br {condition}, label %{inside}, label %{after}{weights}")
        self.start(inside)
        yield
        self.fall_into(after)


@dataclass(frozen=True, eq=False)
class Value:
    code: Code
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{spell(self.type)} {self.name}"

    @property
    def is_float(self) -> bool:
        return self.type.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.type.kind == "s"

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def operate(self, operator: str, other: "Value | float") -> "Value":
        return self.code.emit(self.type, f"{operator} {self}, {self.like(other).name}")

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        suffix = f"f{self.type.bits}" if self.is_float else spell(self.type)
        return self.code.call(self.type, f"llvm.{name}.{suffix}", self, *map(self.like, others))

    def __add__(self, other: "Value | float") -> "Value":
        return self.operate("fadd" if self.is_float else "add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.operate("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.operate("fmul" if self.is_float else "mul", other)

    def __and__(self, other: "Value | int") -> "Value":
        return self.operate("and", other)

    def __or__(self, other: "Value | int") -> "Value":
        return self.operate("or", other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self.operate("xor", other)

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return self.code.emit(self.type, f"fneg {self}") if self.is_float else self.like(0) - self

    def __lshift__(self, amount: "Value | int") -> "Value":
        return self._shift("shl", amount)

    def __rshift__(self, amount: "Value | int") -> "Value":
        return self._shift("ashr" if self.is_signed else "lshr", amount)

    def _shift(self, operator: str, amount: "Value | int") -> "Value":
        """A shift by the whole width or more leaves only what was shifted in."""
        if isinstance(amount, int):
            return self.operate(operator, amount)
        shifted = self.operate(operator, amount.minimum(self.type.bits - 1).to(self.type))
        return shifted if operator == "ashr" else (amount < self.type.bits).pick(shifted, 0)

    def compare(self, relation: str, other: "Value | float") -> "Value":
        """`relation` is eq, ne, lt, le, gt or ge; for floats, one of LLVM's own, or one of these for the ordered."""
        if self.is_float:
            test = f"fcmp {relation if len(relation) == 3 else 'o' + relation}"
        else:
            test = f"icmp {'' if relation in ('eq', 'ne') else 's' if self.is_signed else 'u'}{relation}"
        return self.code.emit(PRED, f"{test} {self}, {self.like(other).name}")

    def equals(self, other: "Value | float") -> "Value":
        return self.compare("eq", other)

    def __lt__(self, other: "Value | float") -> "Value":
        return self.compare("lt", other)

    def __gt__(self, other: "Value | float") -> "Value":
        return self.compare("gt", other)

    def __le__(self, other: "Value | float") -> "Value":
        return self.compare("le", other)

    def __ge__(self, other: "Value | float") -> "Value":
        return self.compare("ge", other)

    def is_nan(self) -> "Value":
        return self.compare("uno", self)

    def minimum(self, other: "Value | float") -> "Value":
        return (self < other).pick(self, other)

    def maximum(self, other: "Value | float") -> "Value":
        return (self > other).pick(self, other)

    def pick(self, if_true: "Value | float", if_false: "Value | float") -> "Value":
        typed = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(typed, Value)
        return self.code.emit(typed.type, f"select {self}, {typed.like(if_true)}, {typed.like(if_false)}")

    def to(self, kind: Type) -> "Value":
        """An integer cut or extended to another's width, by its own sign."""
        have = self.type.bits * self.type.lanes
        want = kind.bits * kind.lanes
        if have == want:
            return Value(self.code, kind, self.name)
        return self.cast("trunc" if have > want else "sext" if self.is_signed else "zext", kind)

    def cast(self, operator: str, kind: Type) -> "Value":
        return self.code.emit(kind, f"{operator} {self} to {spell(kind)}")

    def view(self, kind: Type) -> "Value":
        """The same bits as another type, cut or extended if it has another width."""
        bits = self
        if spell(self.type) in ("float", "double"):
            bits = self.cast("bitcast", unsigned(self.type.bits))
        if spell(kind) in ("float", "double"):
            return bits.to(unsigned(kind.bits)).cast("bitcast", kind)
        return bits.to(kind)

    def split(self, part: Type, parts: int) -> list["Value"]:
        """Its pieces, from the low bits up."""
        bits = self.view(unsigned(8 * self.type.size))
        return [(bits >> 8 * part.size * index).view(part) for index in range(parts)]

    def load(self, kind: Type, offset: int = 0) -> "Value":
        """What lies at this host address."""
        return self.code.emit(kind, f"load {spell(kind)}, ptr {self.pointer(offset)}, align 1")

    def store(self, value: "Value", offset: int = 0) -> None:
        self.code.add(f"store {value}, ptr {self.pointer(offset)}, align 1")

    def add_atomically(self, value: "Value") -> "Value":
        """To the integer at this host address. Gives what that was before."""
        return self.code.emit(value.type, f"atomicrmw add ptr {self.pointer()}, {value} monotonic")

    def clear(self, size: int) -> None:
        self.code.preamble["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
        self.code.add(f"call void @llvm.memset.p0.i64(ptr {self.pointer()}, i8 0, i64 {size}, i1 0)")

    def prefetch(self) -> None:
        """Starts to bring the bytes at this host address into the cache. Any address will do."""
        self.code.preamble["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        self.code.add(f"call void @llvm.prefetch.p0(ptr {self.pointer()}, i32 0, i32 3, i32 1)")

    def pointer(self, offset: int = 0) -> str:
        return self.code.emit(U64, f"inttoptr {self + offset if offset else self} to ptr").name


def join(parts: list[Value]) -> Value:
    """The pieces as one integer, the first lowest."""
    width = 8 * parts[0].type.size
    whole = parts[0].view(unsigned(width)).to(unsigned(width * len(parts)))
    for index, part in enumerate(parts[1:], 1):
        whole |= part.view(unsigned(width)).to(whole.type) << width * index
    return whole


@dataclass(frozen=True)
class RecordView:
    """The fields of a Record at a host address."""

    address: Value
    record: type[Record]

    def __getitem__(self, name: str) -> Value:
        return self.address.load(S64, self.record.offset_of(name))

    def __setitem__(self, name: str, value: Value | int) -> None:
        self.address.store(self.address.like(value).to(S64), self.record.offset_of(name))

    def part(self, name: str) -> "RecordView":
        """A field that is a Record itself."""
        return RecordView(self.address + self.record.offset_of(name), self.record.field_types[name])
