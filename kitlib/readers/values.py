"""Printed values -> the values of columns. A field's name decides its conversion."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

from kitlib.case.schema import FRAMES

Fields = dict[str, Any]
"""Values by the name of their column: a row, or part of one."""

# Pieces of patterns.
HEX = r"0x[0-9a-fA-F]+"
COUNT = r"\d+(?:,\d{3})*"
SIZE = rf"{COUNT}(?:[.,]\d+)? ?(?:(?:[KMGTkmgt]i?)?(?:[Bb]ytes?|B)|[KMGT]i?b?\b)"
DIMENSIONS = r"\d+(?:, ?\d+){0,2}"
BUS_ID = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}"
CTIME = r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d \d{4}"

_SIZE = re.compile(rf"({COUNT}(?:\.\d+)?) ?(?:([kmgt])i?)?(b|bytes?)?(?:/block)?", re.IGNORECASE)
_UNIT = re.compile(r"[A-Za-z]{1,6}$")
_MORE_MIB_THAN_ANY_GPU = 1 << 20
_DECIMAL_COMMA = re.compile(r"(?<=^0),|,(?=(?:\d\d?|\d{4,})(?!\d))")
_DIMENSIONS = re.compile(r"(?:dim3)?[(\[{]? ?(\d+)(?:\.0)?(?:[ ,;x×*]+(\d+))?(?:[ ,;x×*]+(\d+))?[ ,]*[)\]}]?")


def integer(text: str) -> int | None:
    try:
        value = int(text.replace(",", "").removesuffix(".00").removesuffix(".0"), 16 if text.startswith("0x") else 10)
    except ValueError:
        return None
    return value if 0 <= value < 1 << 63 else None


def address(text: str) -> int | None:
    try:
        value = int(text, 16)
    except ValueError:
        return None
    return value if 0 <= value < 1 << 64 else None


def size(text: str) -> int | None:
    """Bytes. GPU tools mean 1,024 by KB; only Nsight Compute's "Kbyte" is 1,000."""
    if len(text) > 50 or not (found := _SIZE.fullmatch(_DECIMAL_COMMA.sub(".", text))):
        return None
    number, prefix, unit = found.groups()
    if not prefix:
        return integer(number)
    scale = (1000 if unit == "byte" else 1024) ** ("kmgt".index(prefix.lower()) + 1)
    return integer(str(round(float(number.replace(",", "")) * scale)))


def with_memory_unit(figures: Mapping[str, str]) -> dict[str, str]:
    """Figures of one GPU's memory, each with a unit. Tools print bytes or MiB, and the largest figure tells which."""
    bare = {name: text for name, text in figures.items() if text[-1:].isdigit()}
    units = [found[0] for text in figures.values() if (found := _UNIT.search(text))]
    largest = max((integer(text) or 0 for text in bare.values()), default=0)
    unit = "B" if largest >= _MORE_MIB_THAN_ANY_GPU else next(iter(units), "MiB")
    return dict(figures) | {name: f"{text} {unit}" for name, text in bare.items()}


def dimensions(text: str) -> list[int | None]:
    """The numbers of `(8, 4, 1)`, `8x4` or `8`; none if the text is something else."""
    found = _DIMENSIONS.fullmatch(text)
    return [integer(number) for number in found.groups() if number] if found else []


def bus_id(text: str) -> str | None:
    found = re.match(BUS_ID, text)
    return found[0][-10:].lower() if found else None


def time(text: str) -> datetime | None:
    """A time with the year first, or as C's `ctime` prints it. Other orders are ambiguous."""
    with suppress(ValueError, OverflowError):
        if text[:1].isalpha():
            moment = datetime.strptime(text, "%a %b %d %H:%M:%S %Y")
        else:
            moment = datetime.fromisoformat(text.replace("/", "-"))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _choice(choices: list[str]) -> Callable[[str], str | None]:
    by_lower_case = {choice.lower(): choice for choice in choices}
    return lambda text: by_lower_case.get(text.strip("_").lower())


def _converter(column: str, dtype: Any) -> Callable[[str], Any]:
    if column.endswith("bytes"):
        return size
    if dtype == "category":
        return _choice(list(dtype.categories))
    return {"Int64": integer, "UInt64": address}.get(str(dtype), str)


_CONVERTERS = {
    column: _converter(column, dtype) for frame in FRAMES.values() for column, (dtype, _) in frame.columns.items()
} | {"pci_bus_id": bus_id, "time": time}

# Fields that stand for three columns, and the value of an axis that is not printed.
_TRIPLES = {"thread": 0, "block": 0, "grid_dim": 1, "block_dim": 1}


def convert(fields: Mapping[str, str | None]) -> Fields:
    """A row of the fields that have a value. `thread` becomes `thread_x`, `thread_y` and `thread_z`."""
    row: Fields = {}
    for name, text in fields.items():
        if not text:
            continue
        if name in _TRIPLES:
            if numbers := dimensions(text):
                for axis, number in zip_longest("xyz", numbers, fillvalue=_TRIPLES[name]):
                    row[f"{name}_{axis}"] = number
        elif (value := _CONVERTERS.get(name, size if name.endswith("bytes") else str)(text)) is not None:
            row[name] = value
    return row
