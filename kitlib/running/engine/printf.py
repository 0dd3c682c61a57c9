"""C's `printf`, for the format and the packed arguments that a kernel hands over."""

import re
import struct
from collections.abc import Callable
from typing import Any

from kitlib.running.ptx.syntax import round_up

_WIDEST = 999
# CUDA takes a width from the arguments, but not a precision.
_CONVERSION = re.compile(r"%([-+ #0]{0,5})(\*|\d{0,3})(?:\.(\d{0,3}))?(h{0,2}|l{0,2}|[zjt])([diouxXcspeEfFgGaA%])")
_BITS = {"hh": 8, "h": 16, "": 32}
_DIGITS = {"d": "d", "i": "d", "u": "d", "o": "o", "x": "x", "X": "X"}


def c_string(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def format_c(template: bytes, arguments: bytes, read: Callable[[int], bytes]) -> tuple[str, int]:
    """The text, and how many arguments it took. `read` gives the bytes at the address of a string."""
    position = 0
    taken = 0

    def take(code: str) -> Any:
        nonlocal position, taken
        size = struct.calcsize(code)
        position = round_up(position, size) + size
        if position > len(arguments):
            return None
        taken += 1
        return struct.unpack_from(code, arguments, position - size)[0]

    def convert(match: re.Match[str]) -> str:
        flags, written_width, precision, length, conversion = match.groups()
        if conversion == "%":
            return "%"
        width = (take("i") or 0) if written_width == "*" else int(written_width or 0)
        if width < 0:
            flags += "-"
        width = min(abs(width), _WIDEST)
        is_long = conversion in "sp" or length not in _BITS
        if (value := take("d" if conversion in "eEfFgGaA" else "Q" if is_long else "I")) is None:
            return match[0]
        if conversion in _DIGITS:
            least_digits = None if precision is None else int(precision or 0)
            return _integer(value, _BITS.get(length, 64), conversion, flags, width, least_digits)
        if conversion in "paA":
            return _padded(hex(value) if conversion == "p" else value.hex(), flags, width)
        if conversion == "c":
            return _padded(chr(value & 255), flags, width)
        if conversion == "s":
            value = c_string(read(value)) if value else "(null)"
        return f"%{flags}{width or ''}{'' if precision is None else f'.{precision}'}{conversion}" % value

    return _CONVERSION.sub(convert, c_string(template)), taken


def _integer(value: int, bits: int, conversion: str, flags: str, width: int, least_digits: int | None) -> str:
    """Python's own formatting differs from C's in `#`, in signs of unsigned values, and in precisions."""
    value %= 1 << bits
    prefix = ""
    if conversion in "di":
        value -= (value >> (bits - 1)) << bits
        prefix = "-" if value < 0 else next((flag for flag in "+ " if flag in flags), "")
    elif conversion in "xX" and "#" in flags and value:
        prefix = f"0{conversion}"
    digits = "" if least_digits == 0 and not value else format(abs(value), _DIGITS[conversion])
    digits = digits.zfill(least_digits or 0)
    if conversion == "o" and "#" in flags and not digits.startswith("0"):
        digits = f"0{digits}"
    if "0" in flags and "-" not in flags and least_digits is None:
        digits = digits.zfill(width - len(prefix))
    return _padded(prefix + digits, flags, width)


def _padded(text: str, flags: str, width: int) -> str:
    return text.ljust(width) if "-" in flags else text.rjust(width)
