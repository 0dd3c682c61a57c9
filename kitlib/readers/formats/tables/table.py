"""A kind of table knows its headings and keeps its rows, however their cells are parted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from kitlib.readers.formats.tables import cells
from kitlib.readers.line_patterns import LineReader
from kitlib.readers.paste import Line

Split = Callable[[Line], list[str]]


class Table(ABC):
    """Takes the lines after a header that have its shape. A program's output may come between them."""

    FIELDS: Mapping[str, str]

    def __init__(self, reader: LineReader, headings: list[str], split: Split) -> None:
        self._reader = reader
        self._headings = headings
        self._split = split
        named = [(cells.field(heading, self.FIELDS), index) for index, heading in enumerate(headings)]
        self.columns = {field: index for field, index in reversed(named) if field}
        self._units = list(map(cells.unit, headings))
        self._last_cell = ""

    @abstractmethod
    def format_name(self) -> str | None:
        """Whose table it is, or None if the header is not of this kind."""

    @abstractmethod
    def _add(self, texts: dict[str, str]) -> bool:
        """Keep a row, given its cells by field, and say whether it was one of this table's."""

    def take(self, line: Line) -> bool:
        row = self._split(line)
        if row == self._headings or not any(row) or row[0].lower() == "total":
            return True
        if len(row) <= max(self.columns.values()):
            return False
        if line.text.count('"') % 2 and not line.cut:
            self._reader.collector.warn(line.number, "a row with an unclosed quotation mark was left out")
            return False
        if line.cut and row[-1][-1:].isdigit() and self._last_cell[-1:].isalpha():
            row[-1] = ""  # "76" is all that is left of "76244 MiB".
        if self._is_units(row):
            self._units[: len(row)] = row
            return True
        self._last_cell = row[-1]
        return self._add({field: self._text(field, index, row[index]) for field, index in self.columns.items()})

    def _is_units(self, row: list[str]) -> bool:
        return "kernel" in self.columns and not row[self.columns["kernel"]] and not any(map(_is_number, row))

    def _text(self, field: str, index: int, cell: str) -> str:
        return f"{cell} {self._unit(index)}".strip() if field.endswith("bytes") and cell[-1:].isdigit() else cell

    def _unit(self, index: int) -> str:
        return self._units[index]


def _is_number(cell: str) -> bool:
    return cell[:1].isdigit()


def table_of(reader: LineReader, kinds: Sequence[type[Table]], headings: list[str], split: Split) -> Table | None:
    """Of the first kind that has these headings, if any has."""
    for kind in kinds:
        table = kind(reader, headings, split)
        if format_name := table.format_name():
            reader.format_name = format_name
            return table
    return None
