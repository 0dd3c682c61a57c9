"""What each instruction reads and writes, and the index of that which every walk over values uses."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from kitlib.running.ptx.syntax import Function, Instruction, Offset, Special, Variable, leaves

_NO_RESULT = {"bra", "brx", "nanosleep", "pmevent", "stackrestore", "sust"}
"""Those that read their first operand, though it is no plain address."""


def has_result(instruction: Instruction) -> bool:
    """Whether its first operand is written. All others are read."""
    if not instruction.operands or instruction.opcode in _NO_RESULT:
        return False
    first = instruction.operands[0]
    match instruction.opcode:
        case "bar" | "barrier":
            return "red" in instruction.modifiers
        case "call":
            return isinstance(first, list)
        case "cp":
            return False
    return not isinstance(first, Offset)


def inputs_of(instruction: Instruction) -> list[Any]:
    """The operands that it reads, without its guard."""
    adds_to_result = instruction.opcode == "wgmma"
    return instruction.operands[has_result(instruction) and not adds_to_result :]


def results_of(instruction: Instruction) -> list[Variable]:
    """The registers that it writes."""
    written = leaves(instruction.operands[: has_result(instruction)])
    return [leaf for leaf in written if isinstance(leaf, Variable) and leaf.space == "reg"]


def sources_of(instruction: Instruction) -> list[Variable]:
    """The registers that it reads, its guard too, and the other variables that it names."""
    named = [leaf for leaf in leaves(instruction.operands[: has_result(instruction)]) if _is_in_memory(leaf)]
    return [leaf for leaf in leaves([instruction.guard, inputs_of(instruction)]) if isinstance(leaf, Variable)] + named


def _is_in_memory(leaf: Any) -> bool:
    return isinstance(leaf, Variable) and leaf.space != "reg"


class DefUse:
    """Takes no regard of order: a register's writers are all those in its function."""

    def __init__(self, functions: Iterable[Function]) -> None:
        self.function_of = {step: function for function in functions for step in function.body or []}
        self.results = {step: results_of(step) for step in self.function_of}
        self.sources = {step: sources_of(step) for step in self.function_of}
        self.readers: dict[Variable, list[Instruction]] = defaultdict(list)
        self.writers: dict[Variable, list[Instruction]] = defaultdict(list)
        for step in self.function_of:
            for variable in self.sources[step]:
                self.readers[variable].append(step)
            for variable in self.results[step]:
                self.writers[variable].append(step)

    def readers_of(self, operand: Any) -> list[Instruction]:
        return [step for leaf in leaves(operand) if isinstance(leaf, Variable) for step in self.readers[leaf]]

    def behind(self, operand: Any, follow: Callable[[Instruction], Any] = inputs_of) -> list[Any]:
        """The operand's leaves, and all that they are computed from, the nearest first.

        `follow` gives the operands of a writer through which to go on.
        """
        found = list(dict.fromkeys(leaves(operand)))
        seen = set(found)
        for leaf in found:
            for writer in self.writers.get(leaf, ()):
                new = [source for source in dict.fromkeys(leaves(follow(writer))) if source not in seen]
                seen.update(new)
                found += new
        return found

    def specials_behind(self, operand: Any, follow: Callable[[Instruction], Any] = inputs_of) -> set[str]:
        """The special registers that it is computed from."""
        return {leaf.name for leaf in self.behind(operand, follow) if isinstance(leaf, Special)}
