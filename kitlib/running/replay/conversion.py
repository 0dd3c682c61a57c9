"""A recorded launch's arguments, as the parameters of the kernel that takes its kernel's place."""

import re
from typing import NamedTuple

import numpy as np

from kitlib.errors import KitlibError
from kitlib.running.compilers.signatures import Parameter, parameters_of
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.ptx.syntax import Function, Variable, pack
from kitlib.running.replay.recording import Recording

_UNSIGNED = re.compile(r"\b(?:unsigned|bool|size_t|uint\d+_t)\b")
_HALVES = ("__half", "half")


class _Slot(NamedTuple):
    """One parameter, as its source and its PTX declare it."""

    declared: Parameter
    variable: Variable

    @property
    def dtype(self) -> np.dtype | None:
        """None for a struct. PTX calls every integer unsigned, so one whose source is unknown is taken for signed."""
        if self.declared.type in _HALVES:
            return np.dtype("<f2")
        if self.variable.is_array or self.variable.size > 8:
            return None
        is_float = self.variable.type.kind == "f" or self.declared.type in ("float", "double")
        kind = "f" if is_float else "u" if _UNSIGNED.search(self.declared.type) else "i"
        return np.dtype(f"<{kind}{self.variable.size}")

    @property
    def type_name(self) -> str:
        return self.declared.type or str(self.dtype or f"struct of {self.variable.size} bytes")


def converted(recording: Recording, recorded: Function, fixed: Kernel) -> bytes:
    """Each number is converted as a C++ call would convert it. What would be garbled or lost is refused."""
    source = "\n".join(line for lines in recording.code.listing.values() for line in lines.values())
    old, new = _slots(parameters_of(recorded, source), recorded), _slots(fixed.parameters, fixed.entry)
    if len(old) != len(new):
        raise KitlibError(f"The recorded launch has {len(old)} arguments, and the fixed kernel takes {len(new)}")
    _check_order(old, new)
    starts = pack(recorded.parameters)[0]
    positions, size = pack(fixed.entry.parameters)
    result = bytearray(size)
    for number, (before, after) in enumerate(zip(old, new, strict=True)):
        data = recording.parameters[starts[before.variable] :][: before.variable.size]
        if (value := _value(data, before, after)) is None:
            name = after.declared.name or f"argument {number}"
            is_number = before.dtype is not None and "*" not in before.declared.type
            was = f"{before.type_name} {_number(data, before)}" if is_number else before.type_name
            raise KitlibError(f"The fixed kernel's {after.type_name} {name} cannot take the recorded {was}")
        result[positions[after.variable] : positions[after.variable] + len(value)] = value
    return bytes(result)


def _slots(declared: list[Parameter], entry: Function) -> list[_Slot]:
    return [_Slot(*pair) for pair in zip(declared, entry.parameters, strict=True)]


def _check_order(old: list[_Slot], new: list[_Slot]) -> None:
    """Parameters may be renamed, but one that has moved would get another's value."""
    names = [slot.declared.name for slot in old]
    for name, slot in zip(names, new, strict=True):
        if name and slot.declared.name and slot.declared.name != name and slot.declared.name in names:
            raise KitlibError(f"The fixed kernel must take {', '.join(names)} in that order, as the recorded one did")


def _value(data: bytes, before: _Slot, after: _Slot) -> bytes | None:
    types = before.declared.type, after.declared.type
    if all(types) and ("*" in types[0]) != ("*" in types[1]):
        return None
    elements = before.declared.element, after.declared.element
    if all(elements) and elements[0] != elements[1]:
        return None
    if before.dtype is None or after.dtype is None:
        is_alike = before.dtype is after.dtype is None and (not all(types) or types[0] == types[1])
        return data if is_alike and len(data) == after.variable.size else None
    if before.dtype.kind != "f" != after.dtype.kind and len(data) == after.variable.size:
        return data
    number = _number(data, before)
    with np.errstate(all="ignore"):
        value = np.asarray(number).astype(after.dtype)
    # A float may round. An integer must keep the value, but for the sign that C++ drops in an unsigned one.
    if after.dtype.kind == "f":
        fits = np.isfinite(value) == np.isfinite(number)
    else:
        fits = value.item() == number.item() or (number.dtype.kind == "i" and value.itemsize > number.itemsize)
    return value.tobytes() if fits else None


def _number(data: bytes, slot: _Slot) -> np.generic:
    return np.frombuffer(data, slot.dtype)[0]
