"""`index`, an instruction of kitlib's own, which puts an array's axes back into PTX.

    index %result, %is_unusual, %address, %origin, {indices}, {lengths}, {kinds}, {name};

It stands where code has computed the `%address` of an element or a view of the array that starts at `%origin`.
`%is_unusual` is 0 if every index is plainly in range. Each of the first three lists has an entry for each axis, and
`name` has the array's name as UTF-8.

If an index is past its axis, the backend keeps a `Subscript` for the thread, and the result is a marked pointer.
The fault comes only with an access through that pointer, so a row that is taken before its guard is no fault.
Otherwise the result is `%address`; and if an index was unusual, the backend notes that a negative one was wrapped.
With an `%origin` that is marked already it does nothing, so the first bad index of `a[i][j]` is the one told.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from kitlib.errors import CompileError
from kitlib.running.ptx.marked_pointers import MAX_CHECKS
from kitlib.running.ptx.syntax import Instruction

OPCODE = "index"
BLANK_OPCODE = "blank"
"""`blank %result;` gives a zero that leaves local memory unwritten when it is stored there."""
MAX_RANK = 32


FAR_BELOW_ZERO = -(2**28)
"""An index below this that fits its axis once 2³² is added has overflowed: nobody counts so far from the end."""


class AxisKind(IntEnum):
    """How an axis is indexed."""

    WHOLE = 0
    """By a slice, or not at all."""
    SIGNED = 1
    UNSIGNED = 2
    CONSTANT = 3
    """By a constant, which is negative only on purpose."""


class Axis(NamedTuple):
    position: Any
    """The operand that holds the index."""
    length: Any
    kind: AxisKind


class IndexCheck(NamedTuple):
    """The operands of an `index`."""

    result: Any
    is_unusual: Any
    address: Any
    origin: Any
    axes: list[Axis]
    array: str

    @classmethod
    def of(cls, instruction: Instruction) -> "IndexCheck":
        try:
            result, is_unusual, address, origin, indices, lengths, kinds, name = instruction.operands
            lists = zip(indices, lengths, map(AxisKind, kinds), strict=True)
            axes = [Axis(*entries) for entries in lists]
            if not 0 < len(axes) <= MAX_RANK or not isinstance(name, list):
                raise ValueError
            return cls(result, is_unusual, address, origin, axes, bytes(name).decode())
        except (TypeError, ValueError):
            raise CompileError(f"PTX line {instruction.line}: {OPCODE} has the wrong operands") from None


class IndexChecks:
    """A kernel's checks, numbered. A subscript takes `words` words: address, origin, then each index and length."""

    def __init__(self, instructions: Iterable[Instruction]) -> None:
        self.instructions = [instruction for instruction in instructions if instruction.opcode == OPCODE]
        if len(self.instructions) > MAX_CHECKS:
            raise CompileError(f"The kernel has more than {MAX_CHECKS:,} index checks")
        self.numbers = {instruction: number for number, instruction in enumerate(self.instructions)}
        self.checks = [IndexCheck.of(instruction) for instruction in self.instructions]
        self.words = 2 + 2 * max((len(check.axes) for check in self.checks), default=0)

    def __len__(self) -> int:
        return len(self.checks)

    def subscript(self, number: int, words: Sequence[int]) -> "Subscript":
        """From the words that a backend kept for the check of this number."""
        check = self.checks[number]
        indices: list[int | None] = []
        for axis, index in zip(check.axes, words[2::2], strict=False):
            if axis.kind is AxisKind.WHOLE:
                indices.append(None)
            else:
                indices.append(index % 2**64 if axis.kind is AxisKind.UNSIGNED else index)
        return Subscript(check, indices, tuple(words[3::2][: len(indices)]))


class Subscript(NamedTuple):
    """What one thread asked of an array. An axis that is taken whole has the index None."""

    check: IndexCheck
    indices: list[int | None]
    shape: tuple[int, ...]

    def faulty_axis(self) -> int | None:
        """The first whose index is outside it."""
        outside = (axis for axis, index in self._indexed() if not -self.shape[axis] <= index < self.shape[axis])
        overflowed = (axis for axis, _ in self._indexed() if self.has_overflowed(axis))
        return min([*outside, *overflowed], default=None)

    def wrapped_axis(self) -> int | None:
        """The first whose computed index counts from the end."""
        negative = (axis for axis, index in self._indexed() if index < 0)
        return next((axis for axis in negative if self.check.axes[axis].kind is AxisKind.SIGNED), None)

    def has_overflowed(self, axis: int) -> bool:
        index = self.indices[axis] or 0
        return -(2**31) <= index < FAR_BELOW_ZERO and index + 2**32 < self.shape[axis]

    def _indexed(self) -> list[tuple[int, int]]:
        return [(axis, index) for axis, index in enumerate(self.indices) if index is not None]


def spell(check: IndexCheck) -> str:
    """The instruction's text, from operands that are text."""
    result, is_unusual, address, origin, axes, array = check
    lists = [
        [axis.position for axis in axes],
        [axis.length for axis in axes],
        [int(axis.kind) for axis in axes],
        list(array.encode()),
    ]
    braced = ("{" + ", ".join(map(str, entries)) + "}" for entries in lists)
    return f"{OPCODE} {result}, {is_unusual}, {address}, {origin}, {', '.join(braced)};"
