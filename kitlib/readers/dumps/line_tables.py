"""A cubin's DWARF line programs, which say what line each address came from.

pyelftools reads their headers. It skips NVIDIA's opcode for an inlined call, so the programs themselves are run here.
"""

import bisect
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from elftools.dwarf.structs import DWARFStructs

_STRUCTS = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONSTANT_ADVANCE_PC = 8
_FIXED_ADVANCE_PC = 9
_END_SEQUENCE = 1
_SET_ADDRESS = 2
_INLINED_CALL = 0x90
_DEEPEST_INLINING = 64


class Line(NamedTuple):
    file: str
    number: int


Lines = tuple[Line, ...]
"""A line, and then the calls that it was inlined from."""


class LineTable:
    """The rows of one section of code."""

    def __init__(self, programs: bytes, start: int) -> None:
        """Only the sequence that begins at the address `start` is run: a library's cubin has thousands."""
        self.rows: list[tuple[int, Lines]] = []
        position = programs.find(bytes([_EXTENDED, 9, _SET_ADDRESS]) + start.to_bytes(8, "little"))
        if position >= 0:
            self.rows = list(_run(_header_before(programs, position), iter(memoryview(programs)[position:])))

    def at(self, address: int) -> Lines:
        following = bisect.bisect(self.rows, address, key=lambda row: row[0])
        return self.rows[following - 1][1] if following else ()


def _header_before(programs: bytes, position: int) -> Any:
    start = 0
    while (end := start + 4 + int.from_bytes(programs[start : start + 4], "little")) <= position:
        start = end
    return _STRUCTS.Dwarf_lineprog_header.parse_stream(io.BytesIO(programs[start:position]))


def _run(header: Any, code: Iterator[int]) -> Iterator[tuple[int, Lines]]:
    files = ["", *(_path(header, entry) for entry in header["file_entry"])]
    rows: list[Lines] = [()]
    address, file, line, caller = 0, 1, 1, 0
    for opcode in code:
        step, line_step = divmod(opcode - header["opcode_base"], header["line_range"])
        if step >= 0:
            address += step * header["minimum_instruction_length"]
            line += line_step + header["line_base"]
        elif opcode == _EXTENDED:
            operation, *operands = islice(code, _number(code))
            if operation == _END_SEQUENCE:
                return
            if operation == _SET_ADDRESS:
                address = int.from_bytes(operands, "little")
            elif operation == _INLINED_CALL:
                caller = _number(iter(operands))
        elif opcode == _ADVANCE_PC:
            address += _number(code) * header["minimum_instruction_length"]
        elif opcode == _CONSTANT_ADVANCE_PC:
            address += (255 - header["opcode_base"]) // header["line_range"] * header["minimum_instruction_length"]
        elif opcode == _FIXED_ADVANCE_PC:
            address += int.from_bytes(islice(code, 2), "little")
        elif opcode == _ADVANCE_LINE:
            line += _number(code, is_signed=True)
        elif opcode == _SET_FILE:
            file = _number(code)
        else:
            for _ in range(header["standard_opcode_lengths"][opcode - 1]):
                _number(code)
        if step >= 0 or opcode == _COPY:
            # Line 0 marks code that the compiler made up; the row before it is the best guide.
            rows.append((Line(files[file], line), *rows[caller][:_DEEPEST_INLINING]) if line > 0 else rows[-1])
            yield address, rows[-1]


def _path(header: Any, entry: Any) -> str:
    name = entry["name"].decode(errors="replace")
    folder = [b"", *header["include_directory"]][entry["dir_index"]].decode(errors="replace")
    return name if not folder or PureWindowsPath(name).root else f"{folder}/{name}"


def _number(code: Iterator[int], is_signed: bool = False) -> int:
    """LEB128."""
    value = 0
    for shift, byte in zip(range(0, 70, 7), code, strict=False):
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value - (1 << shift + 7) if is_signed and byte & 0x40 else value
    raise ValueError("a number in a line table has no end")
