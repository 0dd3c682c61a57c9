"""What the registers of a kernel hold in each thread of a block of one dimension, as far as the PTX alone tells."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kitlib.running.ptx.analysis.def_use import inputs_of, results_of
from kitlib.running.ptx.syntax import TYPES, Instruction, Negated, Special, Variable, leaves

LANE_BITS = 31
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "mov": lambda a: a,
    "cvt": lambda a: a,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mad": lambda a, b, c: a * b + c,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "div": lambda a, b: a // np.maximum(b, 1),
    "rem": lambda a, b: a % np.maximum(b, 1),
    "bfe": lambda a, start, length: a >> start & (1 << length) - 1,
    "selp": lambda a, b, chosen: np.where(chosen, a, b),
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_PLAIN_MODIFIERS = {"lo", "wide", *(name for name, kind in TYPES.items() if kind.kind != "f" and kind.lanes == 1)}
_ACROSS_THREADS = {"mma", "wmma", "wgmma", "ldmatrix", "movmatrix", "atom", "vote", "match", "redux", "elect", "call"}


class ThreadStep(NamedTuple):
    """An instruction, with the registers that it writes and reads."""

    instruction: Instruction
    results: list[Variable]
    sources: list[Any]
    """Registers and special registers. The guard is one of them."""

    @classmethod
    def of(cls, instruction: Instruction) -> "ThreadStep":
        read = leaves([inputs_of(instruction), instruction.guard])
        return cls(
            instruction, results_of(instruction), [leaf for leaf in read if isinstance(leaf, Variable | Special)]
        )

    @property
    def is_across_threads(self) -> bool:
        """Whether its result may come from other threads' registers. Shuffles are followed lane by lane instead."""
        return self.instruction.opcode in _ACROSS_THREADS


class ThreadValues:
    """Values that follow from the thread's index alone are worked out. Of others, only the bits that they turn on."""

    def __init__(self, steps: list[ThreadStep], threads: int) -> None:
        self.indices = np.arange(threads)
        self.all_bits = threads - 1
        self._known: dict[Any, np.ndarray] = {Special("%tid.x"): self.indices, Special("%laneid"): self.indices % 32}
        self._bits: dict[Any, int] = {name: self._bits_that_change(value) for name, value in self._known.items()}
        writes = Counter(register for step in steps for register in step.results)
        self._only_writer = {
            step.results[0]: step.instruction
            for step in steps
            if len(step.results) == 1 and writes[step.results[0]] == 1 and step.instruction.guard is None
        }
        for register, instruction in self._only_writer.items():
            if (value := self._evaluate(instruction)) is not None:
                self._known[register] = value
                self._bits[register] = self._bits_that_change(value)
        unknown = [step for step in steps if step.results and step.results[0] not in self._known]
        has_grown = True
        while has_grown:
            has_grown = False
            for step in unknown:
                has_grown |= self._spread(step)

    def value_of(self, operand: Any) -> np.ndarray | None:
        """For each thread."""
        if isinstance(operand, int):
            return np.full_like(self.indices, operand)
        return self._known.get(operand) if isinstance(operand, Variable | Special) else None

    def bits_of(self, sources: list[Any]) -> int:
        """Two threads whose indices differ in none of these bits have the same values in the registers."""
        bits = 0
        for source in sources:
            bits |= self._bits.get(source, 0)
        return bits

    def may_be(self, operand: Any, truth: bool) -> np.ndarray:
        """For each thread, whether a predicate may be true, or false; or whether a number may be nonzero, or zero."""
        if isinstance(operand, Negated):
            return self.may_be(operand.predicate, not truth)
        if (value := self.value_of(operand)) is not None:
            return np.asarray((value != 0) == truth)
        writer = self._only_writer.get(operand) if isinstance(operand, Variable) else None
        match writer and (writer.opcode, writer.modifiers[:1], writer.operands[1:], truth):
            case ("and", _, [left, right], True) | ("or", _, [left, right], False):
                return np.asarray(self.may_be(left, truth) & self.may_be(right, truth))
            case "setp", ["eq" | "ne" as comparison], [number, 0], _:
                return self.may_be(number, truth == (comparison == "ne"))
        return np.ones(len(self.indices), bool)

    def _evaluate(self, instruction: Instruction) -> np.ndarray | None:
        """Only numbers from 0 to 2³¹ are followed, for which widths and signs do not matter."""
        values: list[Any] = [self.value_of(operand) for operand in instruction.operands[1:]]
        if any(value is None for value in values):
            return None
        if instruction.opcode == "shfl":
            return None if self._bits_that_change(values[0]) & LANE_BITS else values[0]
        function = _ARITHMETIC.get(instruction.opcode)
        modifiers = instruction.modifiers
        if instruction.opcode == "setp" and len(values) == 2:
            function = _COMPARISONS.get(modifiers[0])
            modifiers = modifiers[1:]
        if not function or not _PLAIN_MODIFIERS.issuperset(modifiers):
            return None
        result = np.asarray(function(*values), np.int64)
        if "pred" in modifiers:
            return result & 1
        width = min(32, *(TYPES[word].bits for word in modifiers if word in TYPES))
        return result if result.min() >= 0 and result.max() < 2 ** (width - 1) else None

    def _bits_that_change(self, value: np.ndarray) -> int:
        bits = (1 << position for position in range(self.all_bits.bit_length()))
        return sum(bit for bit in bits if (value != value[self.indices ^ bit]).any())

    def _spread(self, step: ThreadStep) -> bool:
        """Passes the sources' bits on to the results, and says whether any was new."""
        bits = self.all_bits if step.is_across_threads else self.bits_of(step.sources)
        if step.instruction.opcode == "shfl" and bits & LANE_BITS and "bfly" not in step.instruction.modifiers:
            bits |= LANE_BITS
        grown = [register for register in step.results if bits & ~self._bits.get(register, 0)]
        for register in grown:
            self._bits[register] = self._bits.get(register, 0) | bits
        return bool(grown)
