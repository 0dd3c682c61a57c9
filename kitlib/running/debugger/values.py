"""From bits to numbers."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kitlib.running.ptx.notes import SIZES, Aggregate, Code, size_of

FLOATS = ("e4m3", "e5m2", "bfloat16", "float16", "float32", "float64")
_STORED_AS = {"pointer": "uint64", "bfloat16": "uint16", "e4m3": "uint8", "e5m2": "uint8"}
_C_NAMES: dict[Code, str] = {
    "int8": "char signed_char int8_t",
    "uint8": "unsigned_char uchar uint8_t",
    "int16": "short int16_t",
    "uint16": "unsigned_short ushort uint16_t",
    "int32": "int int32_t",
    "uint32": "unsigned unsigned_int uint uint32_t",
    "int64": "long long_long longlong int64_t",
    "uint64": "unsigned_long unsigned_long_long ulong ulonglong size_t uint64_t",
    "e4m3": "__nv_fp8_e4m3",
    "e5m2": "__nv_fp8_e5m2",
    "bfloat16": "__nv_bfloat16 nv_bfloat16",
    "float16": "__half half",
    "float32": "float",
    "float64": "double",
}
_CODES: dict[str, Code] = {name: code for code in SIZES for name in (code, *_C_NAMES.get(code, "").split())}
_COMPLEX: dict[str, Code] = {"complex64": "float32", "complex128": "float64"}


class Pointer(int):
    """An address, which is shown as the element that it points to."""

    label = ""

    def __repr__(self) -> str:
        return self.label or hex(self)

    __str__ = __repr__


def element_type(name: str) -> tuple[Code | None, int]:
    """For a type as C++ or NumPy spells it: that of its numbers, and how many make one element, as four in `float4`."""
    name = name.replace(" ", "_")
    if name.endswith("*"):
        return "pointer", 1
    if name in _COMPLEX:
        return _COMPLEX[name], 2
    if name not in _CODES and name[-1:] in ("2", "3", "4") and name[:-1] in _CODES:
        return _CODES[name[:-1]], int(name[-1])
    return _CODES.get(name), 1


def from_bytes(data: np.ndarray, code: Code) -> np.ndarray:
    """Small floats that NumPy lacks become singles."""
    values = data[: len(data) // SIZES[code] * SIZES[code]].view(_STORED_AS.get(code, code))
    match code:
        case "bfloat16":
            return (values.astype(np.uint32) << 16).view(np.float32)
        case "e5m2":
            return (values.astype(np.uint16) << 8).view(np.float16).astype(np.float32)
        case "e4m3":
            # As a half it is 256 times too small, and has no NaN.
            wide = values.astype(np.uint16)
            scaled = ((wide & 0x80) << 8 | (wide & 0x7F) << 7).view(np.float16).astype(np.float32) * 256
            return np.where(wide & 0x7F == 0x7F, np.float32("nan"), scaled)
    return values


def from_words(words: np.ndarray, code: Code) -> np.ndarray:
    """Each value is in the low bits of a word."""
    return from_bytes(words.astype(f"u{SIZES[code]}").view(np.uint8), code)


def number(bits: int, code: Code) -> Any:
    """The Python number in the low bits."""
    size = SIZES[code]
    data = (bits & (1 << 8 * size) - 1).to_bytes(size, "little")
    if code == "float32":
        return struct.unpack("<f", data)[0]
    if code in FLOATS:
        return from_bytes(np.frombuffer(data, np.uint8), code).item()
    value = int.from_bytes(data, "little", signed=code.startswith("int"))
    return bool(value) if code == "bool" else value


def unpack(data: Sequence[int | None], kind: Code | Aggregate, scalar: Callable[[int, Code], Any]) -> Any:
    """A struct is a dict, and an array a list. A byte that is not known is None, and so is a number that has one."""
    if not isinstance(kind, Aggregate):
        known = [byte for byte in data[: SIZES[kind]] if byte is not None]
        return scalar(int.from_bytes(bytes(known), "little"), kind) if len(known) == SIZES[kind] else None
    if kind.length is None:
        return {name: unpack(data[at : at + size_of(member)], member, scalar) for name, at, member in kind.members}
    starts = ((member, at) for _, _, member in kind.members[:1] for at in range(0, len(data), size_of(member) or 1))
    return [unpack(data[at : at + size_of(member)], member, scalar) for member, at in starts][: kind.length]


def is_finite(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(np.isfinite(np.ma.compressed(value)).all())
    return not isinstance(value, float) or math.isfinite(value)


def as_text(value: Any) -> str | None:
    """A float has the fewest digits that tell it from others of its type, and a long array only its ends."""
    if isinstance(value, np.ndarray):
        if np.ma.is_masked(value):  # NumPy prints a masked float as inf, and a masked flag as False. A list has None.
            value = np.array(value.tolist(), object)
        formatter: Any = {"object": lambda each: as_text(each) or "unknown"}
        return " ".join(np.array2string(value, threshold=8, edgeitems=2, separator=", ", formatter=formatter).split())
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {as_text(member) or 'unknown'}" for name, member in value.items()) + "}"
    if isinstance(value, list | tuple):
        members = ", ".join(as_text(member) or "unknown" for member in value)
        return f"[{members}]" if isinstance(value, list) else f"({members})"
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return str(np.float32(value)) if float(np.float32(value)) == value else repr(value)
    return None if value is None else str(value)
