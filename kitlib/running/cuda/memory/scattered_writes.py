"""Notices the buffers that a kernel writes where an atomic or its data says, as a compaction does.

Nobody expects such a buffer to be filled, so a copy of the whole of it is no fault.
"""

from typing import Any

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.results import Counts
from kitlib.running.ptx.accesses import declared_space, memory_operands
from kitlib.running.ptx.analysis.def_use import DefUse
from kitlib.running.ptx.syntax import Instruction, Variable

_SCALE = ("mul", "mad", "shl")


class ScatteringLines:
    """Those of a kernel with a write whose address follows from an index that was loaded."""

    def __init__(self, kernel: Kernel) -> None:
        def_use = DefUse(kernel.reach.functions)
        formals = {formal for function in kernel.reach.functions for formal in function.parameters}
        indices = _loaded_indices(def_use, formals)
        self.lines = {
            kernel.module.source.line_of(step)
            for step in def_use.function_of
            for operand in memory_operands(step)
            if operand.kind != "read" and operand.address.base in indices and declared_space(step) != "shared"
        }


def scattering_lines(kernel: Kernel) -> set[tuple[str, int]]:
    if ScatteringLines not in kernel.compiled:
        kernel.compiled[ScatteringLines] = ScatteringLines(kernel)
    return set(kernel.compiled[ScatteringLines].lines)


def mark_scattered(launch: Launch, counts: Counts | None) -> None:
    """A buffer that such a launch did not touch counts too, since a compaction may keep nothing."""
    groups, touched = (counts.groups, counts.buffers) if counts else ([], ())
    if all(buffer.written is None for buffer in [*touched, *launch.buffers]):
        return
    if not (lines := scattering_lines(launch.kernel)):
        return
    written = {group.target for group in groups if group.access != "read" and (group.file, group.line) in lines}
    for buffer in [target.buffer for target in written if target] + list(launch.buffers.keys() - touched):
        if buffer:
            buffer.is_scattered = True


def _loaded_indices(def_use: DefUse, formals: set[Variable]) -> set[Any]:
    """The registers computed from data. A loaded word of 64 bits is taken for a pointer, until it is scaled."""
    loads = [step for step in def_use.function_of if _loads_data(step, formals)]
    from_shared = [each for step in loads if declared_space(step) == "shared" for each in def_use.results[step]]
    pending = [(register, register.size < 8) for step in loads for register in def_use.results[step]]
    seen = set(pending)
    for register, is_index in pending:
        for reader in def_use.readers[register]:
            is_scaled = reader.opcode in _SCALE and register in reader.operands[1:3]
            results = [] if memory_operands(reader) else def_use.results[reader]
            # Triton hands addresses from one thread to another through shared memory.
            if is_index and register.size == 8 and _stores_in_shared(reader, register):
                results = from_shared
            for result in results:
                if result.size > 1 and (state := (result, is_index or is_scaled or result.size < 8)) not in seen:
                    seen.add(state)
                    pending.append(state)
    return {register for register, is_index in seen if is_index}


def _stores_in_shared(step: Instruction, register: Any) -> bool:
    is_store = step.opcode == "st" and declared_space(step) == "shared"
    return is_store and memory_operands(step)[0].address.base is not register


def _loads_data(step: Instruction, formals: set[Variable]) -> bool:
    """What a function returns counts, since in a debug build each atomic is one."""
    operands = memory_operands(step)
    return bool(operands) and declared_space(step) != "const" and operands[0].address.base not in formals
