"""Finds how a table's cells are parted: by commas, semicolons, tabs or bars, or in columns under a row of dashes."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from kitlib.readers.formats.tables import cells, launch_rows
from kitlib.readers.formats.tables.kinds import KINDS
from kitlib.readers.formats.tables.table import Table, table_of
from kitlib.readers.line_patterns import LineReader
from kitlib.readers.paste import Line
from kitlib.readers.values import Fields

_DELIMITERS = ",;\t|"
_COMMENT = re.compile(r"^ *(?://+|#+|\*)")
_RULE = re.compile(r"[- ]+")


def read_header(reader: LineReader, fields: Fields) -> None:
    """If the line is a table's header, have the lines that follow it read as its rows."""
    if follow_delimited(reader, KINDS):
        return
    if (aligned := _Aligned(reader)).table:
        reader.follower = aligned.take
        return
    named = {cells.field(heading, launch_rows.FIELDS) for heading in re.split(f"[{_DELIMITERS}]", reader.line.text)}
    if len(missing := {"kernel", "grid_dim", "block_dim"} - named) == 1:
        reader.collector.warn(reader.line.number, f"a table of launches needs a {missing.pop().split('_')[0]} column")


def follow_delimited(reader: LineReader, kinds: Sequence[type[Table]]) -> bool:
    """Whether the line is the header of one of these kinds, whose rows are then read."""
    for delimiter in _DELIMITERS:
        split = partial(split_at, delimiter)
        if table := table_of(reader, kinds, split(reader.line), split):
            reader.follower = table.take
            return True
    return False


def split_at(delimiter: str, line: Line) -> list[str]:
    return cells.split(line.text, delimiter)


class _Aligned:
    """A table as `nsys stats` prints it. Headings and cells hold spaces, so the runs of dashes give the columns."""

    def __init__(self, reader: LineReader) -> None:
        self._reader = reader
        self._headings = re.split(r" {2,}", _COMMENT.sub("", reader.line.text).strip())
        self._spans: list[tuple[int, int]] = []
        self.table: Table | None = table_of(reader, KINDS, self._headings, self._split)

    def take(self, line: Line) -> bool:
        text = _uncommented(line)
        if not self._spans and _RULE.fullmatch(text):
            self._spans = [run.span() for run in re.finditer("-+", text)]
            return True
        is_row = len(self._spans) == len(self._headings) and not any(
            text[end:start].strip() for (_, end), (start, _) in pairwise(self._spans)
        )
        if not is_row:
            self._reader.follower = None
        return is_row and self.table is not None and self.table.take(line)

    def _split(self, line: Line) -> list[str]:
        text = _uncommented(line)
        starts = [0, *(start for start, _ in self._spans[1:]), len(text)]
        return [text[start:end].strip() for start, end in pairwise(starts)]


def _uncommented(line: Line) -> str:
    return _COMMENT.sub(lambda mark: " " * len(mark[0]), line.padded)
