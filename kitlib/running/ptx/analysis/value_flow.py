"""Where the value that an instruction gives goes: into comparisons, addresses, memory, or the exit of a loop."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from kitlib.running.ptx.analysis import control_flow
from kitlib.running.ptx.analysis.def_use import DefUse, inputs_of
from kitlib.running.ptx.syntax import PRED, Function, Instruction, Offset, Special, Variable, leaves

_COMPARISONS = ("setp", "set", "slct", "testp")
_LOADS = ("ld", "ldu")
_ADDRESS_ARITHMETIC = ("mov", "cvta", "cvt", "add", "mad", "selp")


@dataclass
class Uses:
    """Of a value and of all that is computed from it, up to a comparison."""

    is_tested_for_equality: bool = False
    is_compared: bool = False
    is_address: bool = False
    is_data: bool = False
    """It is stored where other threads or the host can read it."""
    is_expected_by_swap: bool = False
    """A compare-and-swap checks it against memory."""
    outcomes: list[Variable] = field(default_factory=list)
    """The results of the comparisons."""
    calls: list[Instruction] = field(default_factory=list)
    """Those that return it, or an outcome."""

    @property
    def is_idle(self) -> bool:
        return not (self.is_compared or self.is_data or self.is_address)

    @property
    def only_decides(self) -> bool:
        return self.is_compared and not self.is_data and not self.is_address


class ValueFlow:
    """It follows registers, parameters, and variables in shared and local memory, without regard to order."""

    def __init__(self, def_use: DefUse) -> None:
        self.uses = cache(self._find_uses)
        self._def_use = def_use
        self._readers = def_use.readers
        self._writers = def_use.writers
        self._results = def_use.results
        self._function_of = def_use.function_of

    def _find_uses(self, instruction: Instruction) -> Uses:
        uses = Uses()
        for variable, reader in self._spread(self._results[instruction], uses, past_comparisons=False):
            if reader.opcode in _COMPARISONS:
                uses.is_compared = True
                uses.is_tested_for_equality |= bool({"eq", "ne"} & set(reader.modifiers))
                uses.outcomes += self._results[reader]
            elif variable.space == "reg" and variable in leaves(_address_in(reader)):
                uses.is_address = True
            elif reader.opcode == "atom" and "cas" in reader.modifiers and reader.operands[2:3] == [variable]:
                uses.is_expected_by_swap = True
            elif variable.space == "reg" and reader.opcode in ("st", "atom", "red"):
                uses.is_data |= (root := self._root(_address_in(reader))) is None or root.space == "shared"
            elif reader.opcode == "call":
                uses.is_data |= (callee := _callee(reader)) is None or callee.body is None
        return uses

    def is_retried(self, instruction: Instruction, uses: Uses) -> bool:
        """Whether a loop repeats the access, at the same address, until a comparison of its value ends that."""
        decided = {reader for _, reader in self._spread(uses.outcomes, uses, past_comparisons=True)}
        for step in {instruction, *uses.calls}:
            function = self._function_of[step]
            loop = control_flow.cycle_through(function, step, avoiding=self._moves_address(step))
            if decided & control_flow.exits_of(function, loop):
                return True
        return False

    def is_acted_on(self, instruction: Instruction) -> bool:
        """Whether a comparison of its value decides a branch or a value, and does not merely wrap or check an index."""
        uses = self.uses(instruction)
        return any(
            reader.opcode == "call"
            or variable in leaves([reader.guard])
            or (reader.opcode in ("st", "atom", "red") and variable not in leaves(_address_in(reader)))
            for variable, reader in self._spread(uses.outcomes, uses, past_comparisons=True)
        )

    def is_uniform(self, operand: Any) -> bool:
        """Whether it is made of constants and the kernel's parameters alone, and so is the same in every thread."""
        return not any(map(self._varies, self._def_use.behind(operand)))

    def _varies(self, leaf: Any) -> bool:
        writers = self._writers.get(leaf, []) if isinstance(leaf, Variable) else []
        is_loaded = any(_address_in(step) and "param" not in step.modifiers for step in writers)
        return isinstance(leaf, Special) or is_loaded or len(writers) > 1

    def same_word(self, instruction: Instruction) -> tuple[Any, int] | None:
        """Equal for two accesses that name one address in the same way, but for copies and casts."""
        if (address := _address_in(instruction)) is None:
            return None
        base = address.base
        seen = set()
        while isinstance(base, Variable) and base not in seen and len(self._writers[base]) == 1:
            seen.add(base)
            (writer,) = self._writers[base]
            if writer.opcode not in ("mov", "cvta") or not isinstance(writer.operands[-1], Variable):
                break
            base = writer.operands[-1]
        return base, address.offset

    def _spread(
        self, variables: list[Variable], uses: Uses, past_comparisons: bool
    ) -> Iterator[tuple[Variable, Instruction]]:
        """Each variable that the values reach, with each instruction that reads it."""
        pending = list(variables)
        seen = set(pending)
        for variable in pending:
            reached = []
            for call, result in self._returned_to.get(variable, []):
                uses.calls.append(call)
                reached.append(result)
            for reader in self._readers[variable]:
                yield variable, reader
                if past_comparisons or reader.opcode not in _COMPARISONS:
                    reached += self._passed_on(variable, reader)
            for other in reached:
                if other not in seen and (past_comparisons or other.type != PRED):
                    seen.add(other)
                    pending.append(other)

    def _passed_on(self, variable: Variable, reader: Instruction) -> list[Variable]:
        if reader.opcode == "call":
            callee = _callee(reader)
            pairs = zip(_arguments(reader), callee.parameters if callee else [], strict=False)
            return [formal for actual, formal in pairs if actual is variable]
        if (address := _address_in(reader)) is None:
            return self._results[reader]
        if variable.space == "param":
            return self._results[reader]
        if reader.opcode != "st" or variable in leaves(address) or (root := self._root(address)) is None:
            return []
        return [root] if root.space == "param" else self._loaded_from.get(self._cell(address, root), [])

    def _root(self, address: Offset | None) -> Variable | None:
        """The parameter, or the variable in shared or local memory, that the address lies in, if that is plain."""
        parts = self._def_use.behind(address, _address_inputs)
        root = next((part for part in parts if isinstance(part, Variable) and part.space != "reg"), None)
        return root if root and root.space in ("shared", "local", "param") else None

    def _cell(self, address: Offset, root: Variable) -> tuple[Variable, int]:
        """One variable holds all of a function's locals, so their offsets tell them apart."""
        return root, address.offset if root.space == "local" else 0

    @cached_property
    def _loaded_from(self) -> dict[tuple[Variable, int], list[Variable]]:
        loaded: dict[tuple[Variable, int], list[Variable]] = defaultdict(list)
        for step in self._function_of:
            if step.opcode in _LOADS and (address := _address_in(step)) and (root := self._root(address)):
                loaded[self._cell(address, root)] += self._results[step]
        return loaded

    @cached_property
    def _returned_to(self) -> dict[Variable, list[tuple[Instruction, Variable]]]:
        """For a function's result, each call of it, and the variable that takes it there."""
        returns = defaultdict(list)
        for step in self._function_of:
            if step.opcode == "call" and (callee := _callee(step)) and isinstance(step.operands[0], list):
                for formal, actual in zip(callee.results, step.operands[0], strict=False):
                    if isinstance(actual, Variable):
                        returns[formal].append((step, actual))
        return returns

    def _moves_address(self, instruction: Instruction) -> set[Instruction]:
        """The instructions that can give the access another address. Compilers write most registers only once."""
        writers = (self._writers.get(part, []) for part in self._def_use.behind(_address_in(instruction)))
        return {step for steps in writers for step in steps if len(steps) > 1 or step.opcode == "atom"} - {instruction}


def _address_inputs(instruction: Instruction) -> list[Any]:
    return inputs_of(instruction) if instruction.opcode in _ADDRESS_ARITHMETIC else []


def _address_in(instruction: Instruction) -> Offset | None:
    if instruction.opcode not in (*_LOADS, "st", "atom", "red"):
        return None
    return next((operand for operand in instruction.operands if isinstance(operand, Offset)), None)


def _callee(call: Instruction) -> Function | None:
    return next((operand for operand in call.operands if isinstance(operand, Function)), None)


def _arguments(call: Instruction) -> list[Any]:
    return next((operand for operand in call.operands[1:] if isinstance(operand, list)), [])
