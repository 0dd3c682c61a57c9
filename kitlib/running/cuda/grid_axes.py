"""Notices a kernel that is written for two or three axes of the grid, and launched with fewer."""

from collections import defaultdict
from functools import cache, partial
from typing import Any

import numpy as np

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.results import Counts, Result
from kitlib.running.findings.facts import Target, UnusedGridAxis
from kitlib.running.ptx import index_checks
from kitlib.running.ptx.accesses import memory_operands
from kitlib.running.ptx.analysis.def_use import DefUse, inputs_of
from kitlib.running.ptx.syntax import Function, Instruction


class GridAxes:
    """`writes` are, for y and for z, a kernel's stores whose address follows from the thread's place along it.

    Only a kernel with index checks has any. C++ libraries read all three axes to number a block's threads.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.writes: dict[str, list[tuple[Function, Instruction]]] = defaultdict(list)
        if not any(instruction.opcode == index_checks.OPCODE for instruction in kernel.reach.instructions()):
            return
        def_use = DefUse(kernel.reach.functions)
        follow = cache(partial(_axis_inputs, def_use))
        for instruction, function in def_use.function_of.items():
            for operand in memory_operands(instruction):
                names = set() if operand.kind == "read" else def_use.specials_behind(operand.address, follow)
                for axis in "yz":
                    if names & {f"%tid.{axis}", f"%ctaid.{axis}"}:
                        self.writes[axis].append((function, instruction))


def notes(launch: Launch, result: Result) -> list[UnusedGridAxis]:
    """An axis of length two or more that no thread steps along leaves at least half of its array unwritten."""
    kernel = launch.kernel
    if GridAxes not in kernel.compiled:
        kernel.compiled[GridAxes] = GridAxes(kernel)
    counts = result.counts
    if counts is None or launch.chosen_blocks or not result.is_complete:
        return []
    found = []
    for axis, writes in kernel.compiled[GridAxes].writes.items():
        number = "xyz".index(axis)
        if launch.grid[number] == launch.block[number] == 1:
            found += _unwritten_outputs(launch, counts, axis, writes)[:1]
    return found


def _unwritten_outputs(
    launch: Launch, counts: Counts, axis: str, writes: list[tuple[Function, Instruction]]
) -> list[UnusedGridAxis]:
    by_line = {launch.kernel.module.source.line_of(write[1]): write for write in writes}
    found = []
    for group in counts.groups:
        write = by_line.get((group.file, group.line))
        if write is None or group.access == "read" or not group.target or not group.target.buffer:
            continue
        written = _most_bytes_written(counts, group.target)
        if 2 * written <= group.target.size:
            trace = launch.trace([write])
            found.append(UnusedGridAxis(axis=axis, target=group.target, written_bytes=written, trace=trace))
    return found


def _most_bytes_written(counts: Counts, target: Target) -> int:
    """In each block, no more than it stored, nor than lies between its first store and its last."""
    rows = counts.rows_of(lambda group: group.target == target and group.access != "read")
    stored = counts.bytes[rows]
    stops = counts.max_offset[rows] + stored // counts.occurrences[rows]
    starts = counts.min_offset[rows]
    return int(min(np.minimum(stored, stops - starts).sum(), stops.max() - starts.min()))


def _axis_inputs(def_use: DefUse, step: Instruction) -> list[Any]:
    """`y * blockDim.x + x` numbers the threads, whatever the launch's shape, so such a product is not followed."""
    if step.opcode in ("mul", "mad"):
        factors = (def_use.specials_behind(factor) for factor in step.operands[1:3])
        if any(names and names <= {"%ntid.x", "%nctaid.x"} for names in factors):
            return step.operands[3:]
    return inputs_of(step)
