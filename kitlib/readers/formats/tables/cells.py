"""The headings and cells of tables, as tools write them and as spreadsheets save them again."""

import csv
import re
from collections.abc import Mapping

from kitlib.readers import values
from kitlib.readers.collector import Collector
from kitlib.readers.values import Fields

_UNIT = re.compile(r"[\[(]([\w ]{1,6})[\])]")
_NO_VALUE = re.compile(r"|:?-+:?|n/?a|nan|null|none|\[[a-z /]+\]", re.IGNORECASE)
_THOUSANDS = re.compile(r"\d{1,3}(?:[,' ]\d{3})+")
_EXPONENT = re.compile(r"\d(?:\.\d{1,18})?E\+\d\d?", re.IGNORECASE)
_DEVICE_INDEX = re.compile(r"(?:^|\(|cuda:|GPU ?)(\d{1,9})(?:\)|\.0)?$")


def by_heading(headings: Mapping[str, str]) -> dict[str, str]:
    """From each field's headings, in lower case and with letters only, to each heading's field."""
    return {heading: field for field, names in headings.items() for heading in names.split()}


def field(heading: str, fields: Mapping[str, str]) -> str | None:
    return fields.get(re.sub("[^a-z]", "", _UNIT.sub("", heading).lower()))


def unit(heading: str) -> str:
    return found[1].replace(" ", "") if (found := _UNIT.search(heading)) else ""


def split(text: str, delimiter: str) -> list[str]:
    """The cells of a line. One that stands for no value is empty."""
    try:
        parts = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [text]
    groups: list[list[str]] = []
    depth = 0
    for part in parts:
        # An unquoted "(8, 4, 1)" or "fill(int, float)" is one cell.
        if depth > 0:
            groups[-1].append(part)
        else:
            groups.append([part])
        depth += part.count("(") - part.count(")")
    cells = (", ".join(group).strip() for group in groups)
    return ["" if _NO_VALUE.fullmatch(cell) else cell for cell in cells]


def convert(texts: Mapping[str, str]) -> tuple[Fields, dict[str, str]]:
    """The row, and the texts that could not be read."""
    row: Fields = {}
    unread = {}
    for name, text in texts.items():
        if fields := values.convert({name: _plain(name, text)}):
            row |= fields
        elif text and name != "device":
            unread[name] = text
    return row, unread


def _plain(name: str, text: str) -> str:
    if name == "device":
        return index[1] if (index := _DEVICE_INDEX.search(text)) else ""
    if _THOUSANDS.fullmatch(text):
        # A grid of "128,128" may have two axes or one, but no axis starts with 0.
        is_ambiguous = name.endswith("_dim") and not re.search("[, ]0|'", text)
        return "" if is_ambiguous else re.sub("[,' ]", "", text)
    return f"{float(text):f}".rstrip("0") + "0" if _EXPONENT.fullmatch(text) else text


def warn(unread: Mapping[str, str], number: int, collector: Collector) -> None:
    for name, text in unread.items():
        collector.warn(number, f"{name} {text[:50]!r} is unreadable or ambiguous, and was left out")
