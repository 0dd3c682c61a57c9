"""Puts a call to counters.cu before each access in a kernel's PTX."""

from kitlib.running.gpu.editing import EditablePtx
from kitlib.running.ptx.accesses import memory_operands
from kitlib.running.ptx.analysis.def_use import results_of
from kitlib.running.ptx.index_checks import BLANK_OPCODE, IndexChecks
from kitlib.running.ptx.local_arrays import Array, local_arrays
from kitlib.running.ptx.syntax import Instruction, Negated, Offset, Variable, leaves

SPACES = ["global", "shared", "local", "const", "generic"]
"""In the order of counters.cu."""
_DECLARATIONS = """
.extern .func kitlib_place(.param .b64 a, .param .b32 b);
.extern .func (.param .b32 r) kitlib_access(.param .b64 a, .param .b32 b, .param .b32 c, .param .b32 d, .param .b32 e);
"""
_INDEX_DECLARATIONS = """
.extern .func (.param .b32 r) kitlib_axis(
    .param .b32 a, .param .b32 b, .param .b32 c, .param .b64 d, .param .b64 e, .param .b32 f);
.extern .func (.param .b64 r) kitlib_index(.param .b32 a, .param .b32 b, .param .b32 c, .param .b64 d, .param .b64 e);
.extern .func (.param .b32 r) kitlib_indexed_access(
    .param .b64 a, .param .b32 b, .param .b32 c, .param .b32 d, .param .b32 e, .param .b32 f);
"""
_REGISTERS = ".reg .b64 %kitlib_address; .reg .b32 %kitlib_word; .reg .pred %kitlib_allowed;"


class Counters:
    """`groups` are the file, line and kind of access that instructions are counted under."""

    def __init__(self, ptx: EditablePtx) -> None:
        self._ptx = ptx
        self.groups: dict[tuple[str, int, str], int] = {}
        self._local_arrays = {at: array for function in ptx.functions for at, array in local_arrays(function).items()}
        # The blocks of a cluster see one shared array at different addresses, and a region has only one.
        spaces = set(SPACES) - ({"shared"} if ptx.has_clusters else set())
        variables = [variable for variable in ptx.kernel.reach.variables if variable.space in spaces]
        dynamic = [variable for variable in variables if variable.space == "shared" and not variable.size]
        self._arrays_of = {v: Array(dynamic[0] if v in dynamic else v, 0, v.size) for v in variables}
        self._pointees = {v: [leaf for leaf in leaves(v.values) if isinstance(leaf, Variable)] for v in variables}
        self.arrays = list(dict.fromkeys([*self._local_arrays.values(), *self._arrays_of.values()]))
        self.misses_writes = any(map(_writes_in_bulk, ptx.instructions))
        self.index_checks = IndexChecks(ptx.instructions)
        self.declarations = _DECLARATIONS + (_INDEX_DECLARATIONS if self.index_checks else "")
        self.sources = ("counters.cu", "indices.cu") if self.index_checks else ("counters.cu",)

    def edit(self, number: int, guard_text: str, text: str) -> str:
        """A faulting access is skipped, and reads as zero, so that every bad thread is counted."""
        instruction = self._ptx.instructions[number]
        if instruction in self.index_checks.numbers:
            return self._index_check(number, instruction)
        if instruction.opcode == BLANK_OPCODE:
            (result,) = instruction.operands
            return f"mov.b{8 * result.size} {result.name}, 0;"
        lines = self._placings(instruction)
        accesses = [operand for operand in memory_operands(instruction) if operand.space in SPACES]
        if not accesses:
            placings = ["{", _REGISTERS, *lines, "}"] if lines else []
            return "\n".join([*placings, guard_text + text])
        line = self._ptx.kernel.module.source.line_of(instruction)
        if (guard := instruction.guard) is not None:
            skip = guard.predicate.name if isinstance(guard, Negated) else f"!{guard.name}"
            lines.append(f"@{skip} bra $kitlib_done{number};")
        for order, (address, space, kind, size) in enumerate(accesses):
            group = self.groups.setdefault((*line, kind), len(self.groups))
            details = f"{SPACES.index(space)}, {group}, {size}, {int(kind != 'read')}"
            lines += _generic_address(address, space)
            if self.index_checks:
                lines.append(f"call (%kitlib_word), kitlib_indexed_access, (%kitlib_address, {details}, {number});")
            else:
                lines.append(f"call (%kitlib_word), kitlib_access, (%kitlib_address, {details});")
            if order:
                lines.append("setp.ne.and.b32 %kitlib_allowed, %kitlib_word, 0, %kitlib_allowed;")
            else:
                lines.append("setp.ne.b32 %kitlib_allowed, %kitlib_word, 0;")
        lines.append(f"@%kitlib_allowed {text}")
        lines += [
            f"@!%kitlib_allowed mov.b{8 * result.size} {result.name}, 0;"
            for result in results_of(instruction)
            if result.size in (2, 4, 8)
        ]
        label = "" if guard is None else f"$kitlib_done{number}:"
        return "\n".join(["{", _REGISTERS, *lines, "}", label])

    def _index_check(self, number: int, instruction: Instruction) -> str:
        """What takes the place of an `index`, which no GPU knows."""
        check_number = self.index_checks.numbers[instruction]
        result, is_unusual, address, origin, axes, _ = self.index_checks.checks[check_number]
        lines = [
            f"mov.b64 {result.name}, {address.name};",
            f"setp.eq.b32 %kitlib_allowed, {is_unusual.name}, 0;",
            f"@%kitlib_allowed bra $kitlib_done{number};",
            "mov.b32 %kitlib_word, 0;",
        ]
        for axis, (index, length, kind) in enumerate(axes):
            details = f"{check_number}, {axis}, {index.name}, {length.name}, {int(kind)}"
            lines.append(f"call (%kitlib_word), kitlib_axis, (%kitlib_word, {details});")
        details = f"{check_number}, {number}, {address.name}, {origin.name}"
        lines.append(f"call ({result.name}), kitlib_index, (%kitlib_word, {details});")
        return "\n".join(["{", _REGISTERS, *lines, "}", f"$kitlib_done{number}:"])

    def _placings(self, instruction: Instruction) -> list[str]:
        """Tells the counters where the arrays are that the instruction names, and those that they point to."""
        named = [leaf for leaf in leaves(instruction.operands) if isinstance(leaf, Variable)]
        # The list grows as it is walked, so chains of pointers are followed to their end.
        for variable in named:
            named += (leaf for leaf in self._pointees.get(variable, []) if leaf not in named)
        places = [(self._arrays_of[v], Offset(v, 0), v.space) for v in named if v in self._arrays_of]
        if array := self._local_arrays.get(instruction):
            pointer = instruction.operands[1]
            places.append((array, Offset(pointer, array.start), "local" if pointer.name == "%SPL" else "generic"))
        lines = []
        for array, address, space in places:
            lines += _generic_address(address, space)
            lines.append(f"call kitlib_place, (%kitlib_address, {self.arrays.index(array)});")
        return lines


def _writes_in_bulk(instruction: Instruction) -> bool:
    return instruction.opcode == "multimem" or bool({"store", "bulk"} & set(instruction.modifiers))


def _generic_address(address: Offset, space: str) -> list[str]:
    base, offset, _ = address
    if not isinstance(base, Variable):
        lines = [f"mov.u64 %kitlib_address, {base + offset};"]
    elif base.space != "reg":
        lines = [f"mov.u64 %kitlib_address, {base.name};", f"add.s64 %kitlib_address, %kitlib_address, {offset};"]
    elif base.size == 8:
        lines = [f"add.u64 %kitlib_address, {base.name}, {offset};"]
    else:
        lines = [f"add.s32 %kitlib_word, {base.name}, {offset};", "cvt.u64.u32 %kitlib_address, %kitlib_word;"]
    if space != "generic":
        lines.append(f"cvta.{space}.u64 %kitlib_address, %kitlib_address;")
    return lines
