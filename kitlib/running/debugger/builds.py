"""What is known of a kernel that was compiled with the tracer, whatever its launch."""

from functools import cache

import numpy as np

from kitlib.running.cuda.regions import HALF_SLOT, SLOT_SHIFT
from kitlib.running.debugger.tracer import Point, Tracer
from kitlib.running.engine.codegen.symbols import Symbols
from kitlib.running.ptx.accesses import declared_space
from kitlib.running.ptx.analysis.def_use import DefUse
from kitlib.running.ptx.notes import Note
from kitlib.running.ptx.parser import is_debug_build
from kitlib.running.ptx.syntax import Function, Instruction, Special, leaves

_STRONG = {"volatile", "relaxed", "acquire"}


class Build:
    """Its arrays are by the points' numbers, so that a whole log is looked up in them at once."""

    def __init__(self, symbols: Symbols, tracer: Tracer) -> None:
        self.symbols = symbols
        self.points = points = tracer.points
        self.routes = tracer.routes
        self.note = cache(Note.of)
        self.end_of_shared = (len(symbols.shared) << SLOT_SHIFT) + HALF_SLOT
        self.is_debug_build = is_debug_build(symbols.module.texts)
        def_use = symbols.def_use
        operands = leaves([step.operands for step in def_use.function_of])
        self.specials = sorted({leaf.name for leaf in operands if isinstance(leaf, Special)})
        self.reads_other_blocks = any(_may_read_other_blocks(def_use, step) for step in def_use.function_of)
        self.kinds = np.array([point.kind for point in points], np.int8)
        self.is_unguarded = np.array([point.instruction.guard is None for point in points], bool)
        self.register_numbers: dict[object, int] = {register: number for number, register in enumerate(def_use.writers)}
        self.registers = np.array([self.register_numbers.get(each.register, -1) for each in points], np.int64)
        own = [*map(cache(self._own_line), (point.instruction for point in points))]
        self.lines = list(dict.fromkeys(filter(None, own)))
        numbers = {line: number for number, line in enumerate(self.lines)}
        self.own_lines = np.array([numbers[line] if line else -1 for line in own], np.int64)
        """Indices into `lines`; -1 for a library's code."""

    def _own_line(self, instruction: Instruction) -> tuple[str, int] | None:
        is_own = not self.symbols.has_own_lines or self.symbols.module.source.own_location(instruction)
        return self.symbols.line_of(instruction) if is_own else None

    def line_of(self, point: Point) -> tuple[str, int]:
        """The user's, as far as the code alone tells."""
        return self.symbols.own_line(point.instruction, self.symbols.def_use.function_of[point.instruction])


def _may_read_other_blocks(def_use: DefUse, step: Instruction) -> bool:
    """Without a race, a block learns of others only through atomics, flags, wider barriers, or the heap."""
    is_strong = step.opcode == "atom" or (step.opcode == "ld" and not _STRONG.isdisjoint(step.modifiers))
    if is_strong and declared_space(step) in ("global", "generic") and def_use.readers_of(def_use.results[step]):
        return True
    callees = {each.name for each in step.operands if isinstance(each, Function)}
    is_of_cluster = step.opcode == "mapa" or any(word.endswith("cluster") for word in step.modifiers)
    return is_of_cluster or bool(callees & {"malloc", "cudaCGSynchronize"})
