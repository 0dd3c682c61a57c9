"""Tells a thread that went round a barrier from one that returned before it."""

from functools import lru_cache

from kitlib.errors import KitlibError
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.modules.sources import PTX_FILE, Source
from kitlib.running.engine.codegen.symbols import Site
from kitlib.running.ptx.analysis import control_flow
from kitlib.running.ptx.analysis.def_use import DefUse
from kitlib.running.ptx.parser import parse
from kitlib.running.ptx.syntax import Function, Instruction, Variable

_MAY_BE_BARRIERS = ("bar", "barrier", "call")


@lru_cache(maxsize=16)
def _unoptimised(source: Source) -> list[Function]:
    """Empty if there is no such build."""
    try:
        symbols = parse(source.compile_unoptimised(), PTX_FILE) if source.compile_unoptimised else {}
    except KitlibError:
        return []
    return [symbol for symbol in symbols.values() if isinstance(symbol, Function)]


def went_round(kernel: Kernel, barrier: Site, last: Site) -> bool:
    """Whether a thread that missed the barrier, and last wrote at the site `last`, went on with the others' code.

    An optimiser may merge the store of an early return with a later one, which looks just the same. So the paths of
    an unoptimised build have the last word. Without one, a store whose value came by two paths is taken as merged.
    """
    if not last.access or last.function is not barrier.function:
        return False
    if not control_flow.comes_only_after(barrier.function, last.instruction, barrier.instruction):
        return False
    source = kernel.module.source
    lines = {(place.file, place.line) for place in barrier.instruction.location.chain() if source.is_own(place.file)}
    lines = {(source.file_name(file), line) for file, line in lines}
    twins = [
        (function, instruction)
        for function in _unoptimised(source)
        for instruction in function.body or []
        if instruction.opcode in _MAY_BE_BARRIERS and source.line_of(instruction) in lines
    ]
    if twins:
        return any(control_flow.can_go_round(function, instruction) for function, instruction in twins)
    return not _stores_a_merged_value(barrier.function, last.instruction)


def _stores_a_merged_value(function: Function, store: Instruction) -> bool:
    value = store.operands[-1]
    return isinstance(value, Variable) and len(DefUse([function]).writers[value]) > 1
