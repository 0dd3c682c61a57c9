"""Keeps the lanes of a warp in step, as they are on a GPU, where Triton's code takes no branch lane by lane.

The engine runs one thread at a time. A barrier of the warp between two statements that may touch the same memory gives
them the GPU's order, and so both its values and its verdict. Lanes still race within one statement, as warps do.
"""

from itertools import groupby
from typing import Any, NamedTuple

from kitlib.running.frontends.triton import repairs
from kitlib.running.ptx.accesses import declared_space, memory_operands
from kitlib.running.ptx.analysis.def_use import DefUse, inputs_of
from kitlib.running.ptx.parser import parse
from kitlib.running.ptx.syntax import Function, Instruction, Location, Variable, leaves

# Of the active lanes, since library code does branch, as an atomic that loops on compare-and-swap does.
_BARRIER = "{ .reg .b32 %lanes; activemask.b32 %lanes; bar.warp.sync %lanes; }"


class _Statement(NamedTuple):
    """What the instructions of one `tl.load`, `tl.store` or atomic have in common."""

    location: Location
    access: str
    parameters: frozenset[Variable] | None
    """Those that its addresses come from; None if they may lead anywhere."""

    def conflicts_with(self, other: "_Statement") -> bool:
        if self.access == other.access != "write":
            return False
        # An atomic may hand any data over to another program.
        if "atomic" in (self.access, other.access) or self.parameters is None or other.parameters is None:
            return True
        return bool(self.parameters & other.parameters)


def in_step(ptx: str, *, has_aliases: bool = True) -> str:
    """`has_aliases` is whether two parameters may point into one buffer. The text keeps its line numbers."""
    functions = [symbol for symbol in parse([ptx]).values() if isinstance(symbol, Function) and symbol.body]
    waiting = [step for function in functions for step in _needing_barriers(function, has_aliases)]
    return repairs.edited(ptx, [(step, f"{_BARRIER} {ptx[step.span.start : step.span.stop]}") for step in waiting])


def _needing_barriers(function: Function, has_aliases: bool) -> list[Instruction]:
    """The first instruction of each statement that may come after one with which it conflicts."""
    def_use = DefUse([function])

    def statement_of(step: Instruction) -> _Statement | None:
        if step.opcode == "bra":
            return None
        (operand, *_) = memory_operands(step)
        is_traced = function.is_entry and not has_aliases
        return _Statement(step.location, operand.kind, _parameters(def_use, operand.address) if is_traced else None)

    steps = [step for step in function.body or [] if step.opcode == "bra" or _is_global_access(step)]
    runs = [(statement, next(alike)) for statement, alike in groupby(steps, statement_of)]
    statements = [(statement, first) for statement, first in runs if statement]
    may_loop = len(statements) < len(runs) or not function.is_entry
    earlier = {statement for statement, _ in statements if may_loop}
    waiting = []
    for statement, first in statements:
        if any(map(statement.conflicts_with, earlier)):
            waiting.append(first)
        earlier.add(statement)
    return waiting


def _is_global_access(step: Instruction) -> bool:
    return step.opcode in ("ld", "st", "atom", "red") and declared_space(step) == "global"


def _parameters(def_use: DefUse, address: Any) -> frozenset[Variable] | None:
    """None if it may come from a pointer in memory."""
    writers = (writer for leaf in def_use.behind(address, _wide_inputs) for writer in def_use.writers.get(leaf, ()))
    sources = {operand.address.base for writer in writers for operand in memory_operands(writer)}
    are_parameters = all(isinstance(source, Variable) and source.space == "param" for source in sources)
    return frozenset(sources) if sources and are_parameters else None


def _wide_inputs(step: Instruction) -> list[Variable]:
    """Only those of 64 bits can be pointers."""
    inputs = [] if memory_operands(step) else leaves(inputs_of(step))
    return [leaf for leaf in inputs if isinstance(leaf, Variable) and leaf.size == 8]
