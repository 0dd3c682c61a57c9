"""From addresses to the elements of the arrays that a kernel names, and from its parameters to their values."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from kitlib.running.compilers.signatures import Parameter
from kitlib.running.cuda.regions import FRAME_SHIFT, HALF_SLOT, HOST_REACH, SHARED_SLOTS, SLOT_SHIFT, Space
from kitlib.running.debugger import values
from kitlib.running.debugger.values import Pointer
from kitlib.running.engine.codegen.symbols import Symbols
from kitlib.running.engine.hopper.cluster_layout import split_remote
from kitlib.running.ptx.accesses import memory_operands
from kitlib.running.ptx.analysis.value_types import code_of, moved_type, result_type
from kitlib.running.ptx.notes import SIZES, Code
from kitlib.running.ptx.syntax import TYPES, Instruction, Variable
from kitlib.running.replay.recording import RecordedBuffer, Recording


@dataclass(frozen=True, eq=False)
class Array:
    """A buffer, from where a parameter points into it; or an array in another space."""

    name: str
    address: int
    size: int
    """In bytes, to the buffer's end."""
    space: Space
    code: Code | None = None
    width: int = 1
    """How many numbers make an element, as two make a complex one."""
    shape: tuple[int, ...] | None = None
    """If it is known, and the elements lie densely by rows."""
    buffer: RecordedBuffer | None = None
    is_distributed: bool = False
    """Whether a pointer to it may lead to another block of the cluster."""

    def offset_of(self, address: int) -> int:
        offset = (int(split_remote(address)[1]) if self.is_distributed else address) - self.address
        if self.space == Space.LOCAL:  # whose pointers also name a stack frame
            half = 1 << FRAME_SHIFT - 1
            return (offset + half) % (2 * half) - half
        return offset

    def element_bytes(self, code: Code) -> int:
        """`code` is the type of an access, which stands in for one that is not known."""
        return SIZES[self.code or code] * self.width

    def length(self, code: Code) -> int:
        return math.prod(self.shape) if self.shape else self.size // self.element_bytes(code)


class Argument(NamedTuple):
    name: str
    value: Any
    start: int
    """Among the bytes of the parameters."""
    size: int
    is_declared: bool
    """Whether its name and its type are the source's."""


class Arrays:
    def __init__(self, recording: Recording, symbols: Symbols) -> None:
        self._recording = recording
        self._symbols = symbols
        self._by_slot = {_slot_of(each.address): each for each in recording.buffers}
        self._on_host = sorted(
            (each for each in recording.buffers if _slot_of(each.address) < SHARED_SLOTS), key=lambda each: each.address
        )
        self._views: dict[int, list[Array]] = defaultdict(list)
        """By their buffers' addresses, in order."""
        declared = recording.code.parameters
        count = len(symbols.entry.parameters)
        declared = declared if len(declared) == count else [Parameter(f"param_{number}") for number in range(count)]
        self._parameters = dict(zip(symbols.entry.parameters, declared, strict=True))
        self._add_views()
        self._other_array = cache(self._find_other_array)
        self.type_of = cache(self._find_type)

    @cached_property
    def arguments(self) -> list[Argument]:
        return [each for variable in self._parameters for each in self._arguments_in(variable)]

    def all(self) -> list[Array]:
        """Those in global and constant memory."""
        return [view for views in self._views.values() for view in views]

    def at(self, address: int) -> Array | None:
        """The one that a pointer came from, however far it has strayed."""
        if buffer := self._buffer_at(address):
            views = self._views[buffer.address]
            return views[max(bisect_right(views, address, key=lambda view: view.address) - 1, 0)]
        return self._other_array(_slot_of(address))

    def pointer(self, address: int) -> Pointer:
        pointer = Pointer(address)
        if array := self.at(address):
            offset = array.offset_of(address)
            element, rest = divmod(offset, array.element_bytes("int8"))
            is_element = array.code and not rest
            pointer.label = f"&{array.name}[{element}]" if is_element else f"{array.name} + {offset} bytes"
            pointer.label = pointer.label if offset else f"&{array.name}[0]"
        return pointer

    def scalar(self, bits: int, code: Code) -> Any:
        value = values.number(bits, code)
        return self.pointer(value) if code == "pointer" else value

    def elements_of(self, array: Array | None, access: Instruction, size: int) -> tuple[Code, int]:
        """The type of the numbers in so many bytes of an access, and the size of the array's elements."""
        code = self.type_of(array, access)
        return code if SIZES[code] <= size else self.type_of(None, access), array.element_bytes(code) if array else 1

    def _find_type(self, array: Array | None, access: Instruction) -> Code:
        """Of the numbers that an instruction moves: the array's own, or else what the code shows."""
        if array and array.code:
            return array.code
        if kind := moved_type(self._symbols.def_use, access):
            return code_of(kind)
        size = min((result_type(access) or TYPES["b32"]).size, 8)
        # An array that is only copied to and from is most likely of the type of the others.
        alike = {view.code for view in self.all() if view.code and SIZES[view.code] == size}
        return alike.pop() if len(alike) == 1 else code_of(TYPES[f"s{8 * size}"])

    def _buffer_at(self, address: int) -> RecordedBuffer | None:
        if (slot := _slot_of(address)) >= SHARED_SLOTS:
            return self._by_slot.get(slot)
        following = bisect_right(self._on_host, address, key=lambda each: each.address)
        near = self._on_host[max(following - 1, 0) : following + 1]
        distances = [max(each.address - address, address + 1 - each.address - each.size) for each in near]
        return near[distances.index(min(distances))] if near and min(distances) <= HOST_REACH else None

    def _find_other_array(self, slot: int) -> Array | None:
        symbols = self._symbols
        if 0 < slot <= len(symbols.shared):
            symbol, _, size, position = symbols.shared[slot - 1]
            name = symbols.module.source.variable_name(symbol)
            return Array(
                name,
                (slot << SLOT_SHIFT) + position,
                size or self._recording.dynamic_shared,
                Space.SHARED,
                is_distributed="remote_access" in symbols.hooks,
            )
        buffer = symbols.memory.buffers.get(slot)
        return Array(buffer.description, buffer.address, buffer.size, buffer.space) if buffer else None

    def _add_views(self) -> None:
        shapes = self._shapes()
        for variable, parameter in self._parameters.items():
            address = self._bits(variable)
            buffer = self._buffer_at(address) if parameter.type.endswith("*") else None
            if buffer and 0 <= address - buffer.address <= buffer.size:
                code, width = values.element_type(parameter.type.removesuffix("*"))
                size = buffer.address + buffer.size - address
                name = parameter.name or _name_of(buffer)
                view = Array(name, address, size, _space_of(buffer), code, width, shapes.get(name), buffer)
                self._views[buffer.address].append(view)
        for buffer in self._recording.buffers:
            views = self._views[buffer.address]
            # Of two that start together, `at` gives the first.
            views.reverse()
            views.sort(key=lambda view: view.address)
            if not views:
                views.append(Array(_name_of(buffer), buffer.address, buffer.size, _space_of(buffer), buffer=buffer))

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Triton's tensors say theirs. Numba passes an array's lengths and strides, as `a.shape[0]` and so on."""
        shapes = {each.name: each.layout.shape for each in self._recording.tensors if each.layout.is_contiguous}
        given = {parameter.name: self._bits(variable) for variable, parameter in self._parameters.items()}
        for name, rank in Counter(name.rpartition(".shape[")[0] for name in given if ".shape[" in name).items():
            shape = tuple(given.get(f"{name}.shape[{axis}]", 0) for axis in range(rank))
            strides = [given.get(f"{name}.strides[{axis}]") for axis in range(rank)]
            dense = [given.get(f"{name}.itemsize", 0) * math.prod(shape[axis + 1 :]) for axis in range(rank)]
            if strides == dense:
                shapes[name] = shape
        return shapes

    def _bits(self, variable: Variable, offset: int = 0) -> int:
        start = self._symbols.parameter_positions[variable] + offset
        return int.from_bytes(self._recording.parameters[start : start + min(variable.size - offset, 8)], "little")

    def _arguments_in(self, variable: Variable) -> list[Argument]:
        """One, if its type is known. Otherwise one for each part that the kernel loads, as of a struct."""
        parameter = self._parameters[variable]
        start = self._symbols.parameter_positions[variable]
        loads = [(step, access) for step in self._symbols.def_use.readers[variable] for access in memory_operands(step)]
        code, width = values.element_type(parameter.type)
        if code and width == 1 and SIZES[code] <= variable.size:
            is_wanted = parameter.name.isidentifier() or (parameter.name and loads)
            value = self.scalar(self._bits(variable), code)
            return [Argument(parameter.name, value, start, variable.size, True)] if is_wanted else []
        parts = {}
        for step, access in loads:
            code = self.type_of(None, step)
            for offset in range(access.address.offset, access.address.offset + access.size, SIZES[code]):
                bits = self._bits(variable, offset)
                is_pointer = SIZES[code] == 8 and self._buffer_at(bits)
                name = f"{parameter.name} + {offset}" if variable.size > SIZES[code] else parameter.name
                value = self.scalar(bits, "pointer" if is_pointer else code)
                parts[offset] = Argument(name, value, start + offset, SIZES[code], False)
        return [parts[offset] for offset in sorted(parts)]


def _slot_of(address: int) -> int:
    return (address + HALF_SLOT) >> SLOT_SHIFT


def _name_of(buffer: RecordedBuffer) -> str:
    return buffer.parameter or buffer.name or "an unnamed buffer"


def _space_of(buffer: RecordedBuffer) -> Space:
    return Space.CONSTANT if buffer.is_constant else Space.GLOBAL
