"""A short cut through long logs, which are nearly all one record with other threads and addresses.

The first record of each shape is read line by line. Its repeats give only their numbers, converted in bulk.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from kitlib.readers.collector import Collector, as_table
from kitlib.readers.paste import Passage
from kitlib.readers.values import Fields

SHORTEST = 50_000
"""Below this many characters, the short cut costs more than it saves."""


def _index(name: str) -> str:
    return ",".join(rf"(?P<{name}_{axis}>\d{{1,10}})" for axis in "xyz")


_ADDRESS = "0x[0-9a-f]{1,16}"
_DETAIL = "=========     "
_REST = rf"((?:{_DETAIL}.*\n)*)========= ?\n"

# A sign of the record -> the record. Named groups are the numbers that vary, and the other groups are its shape.
_RECORDS = {
    "by thread (": (
        rf"(========= (?:Invalid|Uninitialized|Barrier) .*\n{_DETAIL}at .*\n)"
        rf"{_DETAIL}by thread \({_index('thread')}\) in block \({_index('block')}\)\n"
        rf"(?:{_DETAIL}A(?:ddress|ccess at|ccess to) (?P<address>{_ADDRESS})( is .*|)\n"
        rf"(?:{_DETAIL}and is (?:inside|[^b\n]+ bytes? \w+) the nearest allocation at (?P<alloc_address>{_ADDRESS})"
        rf"( of .*)\n)?)?{_REST}"
    ),
    "hazard detected": (
        rf"(========= .{{0,50}}Potential \w+ hazard detected at __shared__ )(?P<address>{_ADDRESS})"
        rf" in block \({_index('block')}\) :\n"
        rf"{_DETAIL}(\w+) Thread \({_index('thread')}\)( at .*\n)"
        rf"{_DETAIL}(\w+) Thread \({_index('second_thread')}\)( at .*\n)"
        rf"{_DETAIL}Current Value.*\n{_REST}"
    ),
    "] Assertion `": (
        rf"(.{{0,4000}}: block: )\[{_index('block')}\], thread: \[{_index('thread')}\]( Assertion `.*\n)"
    ),
}
_COMPILED = {sign: re.compile(f"^{record}", re.ASCII | re.MULTILINE) for sign, record in _RECORDS.items()}

Read = Callable[[Passage], None]


def read(passage: Passage, collector: Collector, read_lines: Read, close_record: Callable[[], None]) -> None:
    """Add the passage's repeats to the collector, and pass all else to `read_lines`."""
    text, numbers = passage
    record = next((record for sign, record in _COMPILED.items() if len(text) >= SHORTEST and sign in text), None)
    if record is None:
        read_lines(passage)
        return
    number_groups = tuple(record.groupindex.values())
    shape_groups = tuple(group for group in range(1, record.groups + 1) if group not in number_groups)
    known: dict[tuple[str, ...], tuple[int, int]] = {}
    firsts: list[dict[str, Fields]] = []
    repeats: list[int] = []
    printed: list[str | None] = []
    line = 0
    position = 0
    for found in record.finditer(text):
        start, end = found.span()
        if start > position:
            gap = text[position:start]
            line += _read_part(gap, numbers, line, read_lines)
            if "SUMMARY" in gap:
                known.clear()  # The line reader must see that another run has begun.
        shape = found.group(*shape_groups)
        if first_and_height := known.get(shape):
            first, height = first_and_height
            repeats += numbers[line], first
            printed += found.group(*number_groups)
        else:
            close_record()
            with collector.watching() as added:
                height = _read_part(found[0], numbers, line, read_lines)
                close_record()
            if [frame for frame, _ in added if frame != "backtraces"] in (["findings"], ["findings", "hazards"]):
                known[shape] = len(firsts), height
                firsts.append(dict(added))
        line += height
        position = end
    _read_part(text[position:], numbers, line, read_lines)
    if repeats:
        lines, first_of = np.array(repeats).reshape(-1, 2).T
        _add_copies(firsts, first_of, _columns(printed, list(record.groupindex)) | {"log_line": lines}, collector)


def _columns(printed: list[str | None], names: list[str]) -> Fields:
    """`printed` has one record's numbers after another's, each in the order of `names`."""
    values = pa.array(printed, pa.string()).cast("uint64")
    return {name: values.take(np.arange(index, len(values), len(names))) for index, name in enumerate(names)}


def _read_part(text: str, numbers: Sequence[int], start: int, read_lines: Read) -> int:
    """Read the lines from the passage's line `start`, and count them."""
    count = text.count("\n")
    read_lines(Passage(text, numbers[start : start + count + 1]))
    return count


def _add_copies(firsts: list[dict[str, Fields]], first_of: np.ndarray, varying: Fields, collector: Collector) -> None:
    for frame in ("findings", "hazards"):
        if all(frame in first for first in firsts):
            copies = as_table(frame, [first[frame] for first in firsts]).take(first_of)
            columns = {}
            for name in copies.column_names:
                # A hazard's two sides share the finding's block, and its first thread is the finding's.
                source = name if name in varying else name.removeprefix("first_").removeprefix("second_")
                columns[name] = varying.get(source, copies[name])
            varying["finding_id"] = collector.add_many(frame, columns)["finding_id"]
