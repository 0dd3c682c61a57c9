"""Names a dump's buffers by the parameters that point to them. PTX only numbers those, so names need the source."""

import ast
import math
import re
from collections.abc import Iterator
from contextlib import suppress

import pandas as pd

from kitlib.reference.short_names import base_name
from kitlib.running.compilers.signatures import Parameter, overloads_of
from kitlib.running.ptx.parser import parse
from kitlib.running.ptx.syntax import Function, pack
from kitlib.running.replay.dumps.dumped_memory import ALIGNMENT, words_of
from kitlib.running.replay.recording import Recording

_NUMBA_ARRAY = re.compile(r"5ArrayI\w+?Li(\d{1,2})E1[ACF]")
_NUMBA_HEADER = 5
"""The parameters of an array before its shape and strides: two nulls, its size, its element's, and its pointer."""
_TRITON_SCRATCH = 2
"""The most null pointers that Triton adds after a kernel's own parameters."""


def with_source(recording: Recording, listings: pd.DataFrame) -> Recording:
    """A dump's gets the files that were loaded beside it, which it names by the reporter's paths."""
    if not recording.dump:
        return recording
    texts = listings.dropna(subset=["line", "text"]).groupby("file")
    for file in recording.code.own_files:
        matches = [rows for name, rows in texts if base_name(str(name)) == base_name(file)]
        if len(matches) == 1:
            recording.code.listing[file] = dict(zip(matches[0]["line"].tolist(), matches[0]["text"], strict=True))
    if recording.code.listing and isinstance(entry := parse(recording.code.texts).get(recording.code.symbol), Function):
        name_buffers(recording, entry)
    return recording


def name_buffers(recording: Recording, entry: Function) -> None:
    positions = pack(entry.parameters)[0]
    words = words_of(recording.parameters)
    names = _names(recording, entry, [words.get(start) for start in positions.values()])
    if len(set(names)) == len(names):
        recording.code.parameters = list(map(Parameter, names))
    pointers: dict[int, str] = {}
    for name, (parameter, start) in zip(names, positions.items(), strict=True):
        for offset in range(0, parameter.size - 7, 8):
            pointers.setdefault(words.get(start + offset, 0), f"{name}.byte_{offset}" if offset else name)
    for argument in recording.dump.absent_arguments if recording.dump else []:
        argument.parameter = pointers.get(argument.address, "a loaded pointer")
    for buffer in recording.buffers:
        if buffer.kind == "DUMPED":
            skew = next((skew for skew in range(ALIGNMENT) if buffer.address + skew in pointers), None)
            if skew is not None:
                name = pointers[buffer.address + skew]
                buffer.parameter = f"({name} - {skew} bytes)" if skew else name
            buffer.name = buffer.parameter or f"the memory at {buffer.address:#x}"


def _names(recording: Recording, entry: Function, values: list[int | None]) -> list[str]:
    """One for each parameter of the PTX."""
    files = {file: "\n".join(lines.values()) for file, lines in recording.code.listing.items()}
    numbers = list(_argument_numbers(entry.name, values))
    if python := [text for file, text in files.items() if file.endswith(".py")]:
        declared = next((names for text in python if (names := _python_parameters(text, recording.code.name))), [])
        if recording.code.language == "triton":
            # It also drops an argument that is 1 or None, and then the count shows that the names would be wrong.
            declared += [""] * sum(value == 0 for value in values[-_TRITON_SCRATCH:])
    else:
        overloads = overloads_of(recording.code.name, len(values), "\n".join(files.values()))
        declared = [parameter.name for parameter in overloads[0]] if len(overloads) == 1 else []
    if len(declared) != len(set(numbers)):
        declared = [""] * len(numbers)
    return [declared[number] or f"param_{number}" for number in numbers]


def _argument_numbers(symbol: str, values: list[int | None]) -> Iterator[int]:
    """Numba spreads an array over several parameters."""
    ranks = [int(rank) for rank in _NUMBA_ARRAY.findall(symbol)]
    number = 0
    while values:
        count = 1
        if ranks and values[:2] == [0, 0]:
            shape = [length or 0 for length in values[_NUMBA_HEADER : _NUMBA_HEADER + ranks[0]]]
            if values[2:3] == [math.prod(shape)]:
                count = _NUMBA_HEADER + 2 * ranks.pop(0)
        yield from [number] * len(values[:count])
        values = values[count:]
        number += 1


def _python_parameters(text: str, kernel: str) -> list[str]:
    """Bar those that Triton compiles in."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef) and node.name == kernel:
                parameters = node.args.args
                return [each.arg for each in parameters if "constexpr" not in ast.dump(each.annotation or ast.Pass())]
    return []
