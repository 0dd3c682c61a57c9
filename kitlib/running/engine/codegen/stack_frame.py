"""Where a function's registers and variables live while its thread is set aside."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.ptx.flow import branch_targets
from kitlib.running.ptx.local_arrays import local_arrays
from kitlib.running.ptx.syntax import PRED, U64, Function, Instruction, Variable, leaves, pack, round_up

CARRY = Variable("the carry flag", "reg", PRED, 1)
_UNKNOWN = Semantics(lambda *_: None)  # the translator refuses the instruction when it comes to it
_HEADER = 8  # where to resume; 0 at the start


class StackFrame:
    """A register stays an SSA value if one straight run of code holds its whole life. The others have a place here,
    so a thread can yield at any label or barrier with nothing to save."""

    def __init__(self, function: Function, instructions: Mapping[str, Semantics]) -> None:
        self.body = body = function.body or []
        self.targets = {label.position for instruction in body for label in branch_targets(instruction)}
        self.local_arrays = local_arrays(function)
        self.has_barrier = any(instruction.opcode in ("bar", "barrier") for instruction in body)
        self.readers: dict[Variable, list[Instruction]] = defaultdict(list)
        self.writers: dict[Variable, list[Instruction]] = defaultdict(list)
        born_in: dict[Variable, int] = {}
        kept = {CARRY: None}
        run = 0
        scratch_bytes = 0
        for position, instruction in enumerate(body):
            if position in self.targets:
                run += 1
            semantics = instructions.get(instruction.opcode, _UNKNOWN)
            scratch_bytes = max(scratch_bytes, semantics.scratch_bytes)
            results, sources = results_and_sources(instruction, semantics)
            for variable in sources:
                self.readers[variable].append(instruction)
                if born_in.get(variable) != run:
                    kept[variable] = None
            for variable in results:
                self.writers[variable].append(instruction)
                if semantics.yields or instruction.guard is not None or born_in.setdefault(variable, run) != run:
                    kept[variable] = None
            if semantics.yields:
                run += 1
        formals = function.results + function.parameters
        others = [v for v in kept if v.space in ("reg", "param", "local") and v not in formals]
        others.sort(key=lambda variable: variable.space == "local")
        self.scratch = Variable("the scratch space", "reg", U64, scratch_bytes, align=16)
        if scratch_bytes:
            others.insert(0, self.scratch)
        self.positions, end = pack(others if function.is_entry else formals + others, _HEADER)
        # After the local arrays comes a bit for each of their bytes, which says whether it was written.
        first_local = min((at for v, at in self.positions.items() if v.space == "local"), default=end) // 32 * 32
        has_locals = any(variable.space == "local" for variable in self.positions)
        self.bitmap = round_up(end, 4)
        self.bitmap_bytes = round_up(end - first_local, 32) // 8 if has_locals else 0
        self.bitmap_origin = self.bitmap - first_local // 8
        """Where the bitmap would start if it covered the whole frame."""
        end = self.bitmap + self.bitmap_bytes
        # Padding a called function's frame to its registers makes the thread's stack a bound on the host's.
        self.size = round_up(end if function.is_entry else max(end, 8 * len(self.writers), 64), 16)


def results_and_sources(instruction: Instruction, semantics: Semantics) -> tuple[list[Variable], list[Variable]]:
    """The registers that the instruction writes, and the other variables that it mentions."""
    result_count = 1 if semantics.has_result(instruction) else 0
    results = _variables(instruction.operands[:result_count])
    sources = _variables([instruction.guard, instruction.operands[result_count:]])
    return [v for v in results if v.space == "reg"], sources + [v for v in results if v.space != "reg"]


def _variables(operands: list[Any]) -> list[Variable]:
    return [leaf for leaf in leaves(operands) if isinstance(leaf, Variable)]
