"""The memory of a module's `__device__` and `__constant__` variables."""

import weakref
from typing import Any

import numpy as np

from kitlib.errors import CompileError
from kitlib.running.cuda.memory.buffers import Buffer, Kind, Memory
from kitlib.running.cuda.modules.sources import Source
from kitlib.running.cuda.regions import Space
from kitlib.running.ptx.syntax import Float, Function, Offset, Variable, literal_bits
from kitlib.units import GIB

SPACES = {"global": Space.GLOBAL, "const": Space.CONSTANT}
_FIRST_FUNCTION = 0x1000
_LARGEST = 4 * GIB


class Variables:
    """Each gets its buffer when it is first used. Functions have addresses too, since a variable may hold one."""

    def __init__(self, memory: Memory, source: Source) -> None:
        self._memory = memory
        self._source = source
        self.buffers: dict[Variable, Buffer] = {}
        self.function_addresses: dict[Function, int] = {}
        weakref.finalize(self, memory.free_all, self.buffers.values()).atexit = False

    def buffer(self, variable: Variable) -> Buffer:
        with self._memory.lock:
            if variable not in self.buffers:
                self.bind(variable, self._allocate(variable))
            return self.buffers[variable]

    def bind(self, variable: Variable, buffer: Buffer) -> None:
        """Puts a variable that has not been used yet in a given buffer, as a `__managed__` one needs."""
        buffer.name = self._source.variable_name(variable.name)
        self.buffers[variable] = buffer
        initial = self.initial_bytes(variable)
        buffer.writable()[: len(initial)] = initial

    def address(self, symbol: Function | Variable) -> int:
        if isinstance(symbol, Variable):
            return self.buffer(symbol).address
        if symbol not in self.function_addresses:
            self.function_addresses[symbol] = max(self.function_addresses.values(), default=_FIRST_FUNCTION) + 16
        return self.function_addresses[symbol]

    def initial_bytes(self, variable: Variable) -> np.ndarray:
        """They may be fewer than the variable has; the rest are zero."""
        return np.frombuffer(b"".join(self._encode(value, variable) for value in variable.values), np.uint8)

    def has_changed(self, variable: Variable) -> bool:
        if variable not in self.buffers:
            return False
        data = self.buffers[variable].data
        initial = self.initial_bytes(variable)
        return not np.array_equal(data[: len(initial)], initial) or bool(data[len(initial) :].any())

    def _allocate(self, variable: Variable) -> Buffer:
        if variable.space not in SPACES:
            raise CompileError(f"{variable.name} is in {variable.space} memory, and has no address outside a launch")
        if variable.size > _LARGEST:
            raise CompileError(f"No GPU has room for the variable {variable.name}")
        return self._memory.allocate(variable.size, Kind.VARIABLE, space=SPACES[variable.space], is_written=True)

    def _encode(self, value: Any, variable: Variable) -> bytes:
        base, offset, byte = value if isinstance(value, Offset) else Offset(value, 0)
        if isinstance(base, Function | Variable):
            number = self.address(base)
        elif isinstance(base, Float | int):
            number = literal_bits(base, variable.type)
        else:
            raise CompileError(f"{variable.name} has an initial value that is neither a number nor an address")
        number = (number + offset) >> 8 * max(byte or 0, 0)
        size = variable.type.size
        return (number % (1 << 8 * size)).to_bytes(size, "little")
