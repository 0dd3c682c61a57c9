"""Which of a kernel's parameters a pointer must have come from, for an index so wild that its address cannot tell."""

from typing import Any

from kitlib.running.engine.codegen.symbols import Symbols
from kitlib.running.ptx.accesses import memory_operands
from kitlib.running.ptx.syntax import Instruction, Variable, leaves

UNKNOWN = -1
_CARRIED = {"mov": [1], "cvta": [1], "add": [1, 2], "sub": [1], "mad": [3], "selp": [1, 2], "index": [2]}
"""The operands that may be a pointer, to which the result is an offset."""


def pointer_positions(symbols: Symbols) -> list[int]:
    """For each site, where that pointer lies among the parameters, or UNKNOWN."""
    origins = _origins(symbols)
    accesses = (memory_operands(site.instruction) if site.access else [] for site in symbols.sites)
    return [origins.get(found[0].address.base, UNKNOWN) if len(found) == 1 else UNKNOWN for found in accesses]


def _origins(symbols: Symbols) -> dict[Any, int]:
    """Of each register that may hold a pointer."""
    def_use = symbols.def_use
    pending = [
        (register, origin)
        for step, results in def_use.results.items()
        for index, register in enumerate(results)
        if register.size == 8 and (origin := _origin_of(symbols, step, index)) is not None
    ]
    origins: dict[Any, int] = {}
    for register, origin in pending:
        merged = origin if origins.get(register, origin) == origin else UNKNOWN
        if origins.get(register) != merged:
            origins[register] = merged
            carriers = (step for step in def_use.readers[register] if register in _carried(step))
            pending += [(result, merged) for step in carriers for result in def_use.results[step]]
    return origins


def _carried(step: Instruction) -> list[Any]:
    return leaves([step.operands[index] for index in _CARRIED.get(step.opcode, ())])


def _origin_of(symbols: Symbols, step: Instruction, index: int) -> int | None:
    """Of a pointer that the instruction makes its result number `index`; None if it makes none of its own."""
    if loads := memory_operands(step):
        position = symbols.parameter_positions.get(loads[0].address.base)
        return UNKNOWN if position is None else position + loads[0].address.offset + 8 * index
    return UNKNOWN if any(isinstance(leaf, Variable) and leaf.space != "reg" for leaf in _carried(step)) else None
