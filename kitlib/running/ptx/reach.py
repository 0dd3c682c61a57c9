"""What a kernel can come to use of its module."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kitlib.running.ptx.syntax import Function, Instruction, Location, Special, Variable, leaves


class Reach(NamedTuple):
    functions: list[Function]
    """The kernel comes first."""
    variables: list[Variable]
    """Without the registers."""
    indirect: list[Function]
    """The functions that a call through a pointer may lead to."""

    def instructions(self) -> Iterator[Instruction]:
        return (instruction for function in self.functions for instruction in function.body or [])

    def locations(self) -> set[Location]:
        innermost = {instruction.location for instruction in self.instructions()}
        return {place for location in innermost for place in location.chain()}

    def uses_grid_barrier(self) -> bool:
        """Numba calls the device runtime for one; cooperative groups find theirs through `%envreg`."""
        is_called = any(function.name == "cudaCGSynchronize" for function in self.functions)
        return is_called or bool(self.specials() & {"%envreg1", "%envreg2"})

    def uses_heap(self) -> bool:
        """The engine gives each `alloca` a buffer of its own too."""
        has_alloca = any(step.opcode == "alloca" for step in self.instructions())
        return has_alloca or any(function.name in ("malloc", "free") for function in self.functions)

    def uses_textures(self) -> bool:
        return any(step.opcode in ("tex", "tld4", "txq", "suld", "sust", "suq") for step in self.instructions())

    def recursive_functions(self) -> set[Function]:
        """Those that can come to call themselves."""
        callees = {function: _callees(function, self.indirect) for function in self.functions}
        found = set()
        for function, reached in callees.items():
            fresh = reached
            while fresh := set().union(*map(callees.__getitem__, fresh)) - reached:
                reached = reached | fresh
            if function in reached:
                found.add(function)
        return found

    def literals(self) -> np.ndarray:
        """The bytes of all its integers, as 64-bit words, among which may be a buffer's address."""
        operands = [instruction.operands for instruction in self.instructions()]
        values = leaves([operands, [variable.values for variable in self.variables]])
        return np.array([value % 2**64 for value in values if isinstance(value, int)], np.uint64).view(np.uint8)

    def specials(self) -> set[str]:
        """The special registers that it reads."""
        operands = (operand for instruction in self.instructions() for operand in instruction.operands)
        return {operand.name for operand in operands if isinstance(operand, Special)}


def address_taken(symbols: Iterable[Function | Variable]) -> list[Function]:
    """The functions that a pointer may lead to. Another kernel may have stored it, as one does a virtual table."""
    mentioned = (leaf for symbol in symbols for leaf in _mentions(symbol, with_callees=False))
    return list(dict.fromkeys(leaf for leaf in mentioned if isinstance(leaf, Function) and not leaf.is_entry))


def reach_of(entry: Function, indirect: list[Function]) -> Reach:
    """`indirect` are the module's functions whose address is taken."""
    found: list[Function | Variable] = [entry]
    seen = set(found)
    for symbol in found:
        used = list(_mentions(symbol, with_callees=True))
        if _calls_through_pointer(symbol):
            used += indirect
        for leaf in used:
            is_symbol = isinstance(leaf, Function) or (isinstance(leaf, Variable) and leaf.space != "reg")
            if is_symbol and leaf not in seen:
                seen.add(leaf)
                found.append(leaf)
    functions = [symbol for symbol in found if isinstance(symbol, Function)]
    variables = [symbol for symbol in found if isinstance(symbol, Variable)]
    return Reach(functions, variables, [function for function in indirect if function in seen])


def _callees(function: Function, indirect: list[Function]) -> set[Function]:
    calls = (instruction for instruction in function.body or [] if instruction.opcode == "call")
    named = {operand for call in calls for operand in call.operands if isinstance(operand, Function)}
    return named.union(indirect if _calls_through_pointer(function) else ())


def _mentions(symbol: Function | Variable, with_callees: bool) -> Iterator[Any]:
    if isinstance(symbol, Variable):
        yield from leaves(symbol.values)
        return
    for instruction in symbol.body or []:
        if with_callees or instruction.opcode != "call":
            yield from leaves(instruction.operands)


def _calls_through_pointer(symbol: Function | Variable) -> bool:
    body = symbol.body or [] if isinstance(symbol, Function) else []
    calls = (instruction for instruction in body if instruction.opcode == "call")
    return any(not any(isinstance(operand, Function) for operand in call.operands) for call in calls)
