"""Where a function's registers and variables live while its thread is set aside."""

from collections.abc import Mapping
from dataclasses import replace

from kitlib.running.engine.codegen.semantics import Semantics, look_up
from kitlib.running.ptx.analysis.control_flow import branch_targets
from kitlib.running.ptx.analysis.def_use import DefUse
from kitlib.running.ptx.local_arrays import local_arrays
from kitlib.running.ptx.syntax import PRED, U64, Function, Type, Variable, pack, round_up

CARRY = Variable("the carry flag", "reg", PRED, 1)
_UNKNOWN = Semantics(lambda *_: None)  # the translator refuses the instruction when it comes to it
_HEADER = 8  # where to resume; 0 at the start
GPU_DEPTH = _HEADER
"""In a called function's frame: how much of a GPU's stack the recursion that led to it takes."""
_LEAST_SAVED_BYTES = 16  # a return address and registers; an H200's smallest recursive frames had 24 bytes


class StackFrame:
    """A register stays an SSA value if one straight run of code holds its whole life. The others have a place here,
    so a thread can yield at any label or barrier with nothing to save."""

    def __init__(
        self, function: Function, instructions: Mapping[str, Semantics], def_use: DefUse, has_shadows: bool
    ) -> None:
        self.body = body = function.body or []
        self.targets = {label.position for instruction in body for label in branch_targets(instruction)}
        self.local_arrays = local_arrays(function)
        self.has_barrier = any(instruction.opcode in ("bar", "barrier") for instruction in body)
        born_in: dict[Variable, int] = {}
        kept = {CARRY: None}
        run = 0
        scratch_bytes = 0
        for position, instruction in enumerate(body):
            if position in self.targets:
                run += 1
            semantics = look_up(instructions, instruction) or _UNKNOWN
            scratch_bytes = max(scratch_bytes, semantics.scratch_bytes)
            for variable in def_use.sources[instruction]:
                if born_in.get(variable) != run:
                    kept[variable] = None
            for variable in def_use.results[instruction]:
                if semantics.yields or instruction.guard is not None or born_in.setdefault(variable, run) != run:
                    kept[variable] = None
            if semantics.yields:
                run += 1
        formals = function.results + function.parameters
        others = [v for v in kept if v.space in ("reg", "param", "local") and v not in formals]
        written = {register for instruction in body for register in def_use.results[instruction]}
        registers = [v for v in (*formals, *kept, *born_in) if v.space == "reg"] if has_shadows else []
        self.shadows = {register: replace(register, type=Type("u", 8 * register.size)) for register in registers}
        """For a probe that asks: each register's twin, which lives as long."""
        others += [shadow for register, shadow in self.shadows.items() if register in kept or register in formals]
        others.sort(key=lambda variable: variable.space == "local")
        self.scratch = Variable("the scratch space", "reg", U64, scratch_bytes, align=16)
        if scratch_bytes:
            others.insert(0, self.scratch)
        self.positions, end = pack(others, _HEADER) if function.is_entry else pack(formals + others, GPU_DEPTH + 8)
        # After the local arrays comes a bit for each of their bytes, which says whether it was written.
        first_local = min((at for v, at in self.positions.items() if v.space == "local"), default=end) // 32 * 32
        has_locals = any(variable.space == "local" for variable in self.positions)
        self.gpu_bytes = _LEAST_SAVED_BYTES + sum(v.size for v in self.positions if v.space == "local")
        """The least that a call of it takes of a GPU's stack."""
        self.bitmap = round_up(end, 4)
        self.bitmap_bytes = round_up(end - first_local, 32) // 8 if has_locals else 0
        self.bitmap_origin = self.bitmap - first_local // 8
        """Where the bitmap would start if it covered the whole frame."""
        end = self.bitmap + self.bitmap_bytes
        # Padding a called function's frame to its registers makes the thread's stack a bound on the host's.
        self.size = round_up(end if function.is_entry else max(end, 8 * len(written), 64), 16)
