"""Formats that are read a line at a time, each declared as a table of patterns.

The patterns are RE2's, whose time is linear in the line. Their named groups are columns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import re2

from kitlib.readers import paste, values
from kitlib.readers.collector import Collector
from kitlib.readers.values import Fields

_MOST_SPLITS = 4
_LONGEST_MESSAGE = 2000
"""A longer line is taken to be many that were joined, and a finding's message is only its own part."""


@dataclass
class LineReader:
    """What one format has seen so far in one process's lines."""

    collector: Collector
    format_name: str
    line: paste.Line
    rank: int | None
    matched: str = ""
    lines_read: int = 0
    """Counts only this process's lines, and not the empty ones, so that pasting does not change it."""
    latest: dict[str, Fields] = field(default_factory=dict)
    """The last row added to each frame."""
    memory: Fields = field(default_factory=dict)
    """Whatever the format keeps from one line to the next."""
    follower: Callable[[paste.Line], bool] | None = None
    """If set, it is offered each following line first, and says whether it took it."""

    def add(self, frame: str, row: Fields) -> Fields:
        defaults: Fields = {"log_line": self.line.number}
        if frame == "findings":
            message = self.line.text if len(self.line.text) <= _LONGEST_MESSAGE else self.matched
            defaults |= {"message": message, "process_rank": self.rank}
        self.collector.recognise(self.format_name)
        self.latest[frame] = self.collector.add(frame, defaults | row)
        return self.latest[frame]

    def extend(self, frame: str, fields: Fields, within: int) -> Fields | None:
        """Fill the gaps of the frame's last row, if that began within so many lines."""
        row = self.latest.get(frame)
        if row is None or self.line.number - row["log_line"] > within:
            return None
        row.update({name: value for name, value in fields.items() if row.get(name) is None})
        return row


Action = Callable[[LineReader, Fields], object]


class LinePattern(NamedTuple):
    regex: str
    action: Action
    claims: bool = True
    """Whether a match hides its text from later patterns. One that claims nothing sees every line, after the others."""


class Turn(IntEnum):
    """When a format is tried. Where two claim the same text, the lower number wins."""

    ONE_TOOL = 1
    ANY_PROGRAM = 2
    ANY_TABLE = 3


class Json(NamedTuple):
    """A JSON document that was found in a text."""

    value: Any
    line_number: int
    characters: int


class Format(NamedTuple):
    name: str
    patterns: Sequence[LinePattern] = ()
    """Where two match the same part of a line, the earlier wins."""
    read_json: Callable[[Json, Collector], bool] | None = None
    """Reads a document if it is of this format, and says whether it was."""
    turn: Turn = Turn.ONE_TOOL
    rejoin: Callable[[str], str] | None = None
    """Is given the text first, to join lines that are one to this format. It keeps the number of lines."""
    finish: Callable[[Sequence[LineReader]], None] | None = None
    """Is called after the last line, with the reader of each process in which a pattern matched."""
    read_bytes: Callable[[bytes, Collector], bool] | None = None
    """Reads a binary file if it is of this format, and says whether it was."""


def opens(frame: str, regex: str, **constants: Any) -> LinePattern:
    """A match is a new row."""
    return LinePattern(regex, lambda reader, fields: reader.add(frame, constants | fields))


def extends(frame: str, regex: str, within: int, **constants: Any) -> LinePattern:
    """A match says more about the last row."""
    return LinePattern(regex, lambda reader, fields: reader.extend(frame, constants | fields, within))


def remembers(regex: str) -> LinePattern:
    """A match holds fields for rows to come."""
    return LinePattern(regex, lambda reader, fields: reader.memory.update(fields))


def ignores(regex: str) -> LinePattern:
    """A match hides its part of the line from later patterns."""
    return LinePattern(regex, lambda reader, fields: None)


def watches(regex: str, action: Action) -> LinePattern:
    """A match is acted on whatever else the line holds."""
    return LinePattern(regex, action, claims=False)


class Regex:
    """RE2 on bytes, which its Python binding handles several times faster than text."""

    def __init__(self, regex: str) -> None:
        self._compiled = re2.compile(regex.encode())
        self._groups = {name.decode(): index for name, index in self._compiled.groupindex.items()}

    def search(self, text: str) -> Fields | None:
        found = self._compiled.search(text.encode())
        return self._fields(found) if found else None

    def find_all(self, data: bytes) -> Iterator[tuple[int, int, Fields]]:
        return ((found.start(), found.end(), self._fields(found)) for found in self._compiled.finditer(data))

    def splits(self, text: str) -> Iterator[tuple[str, Fields, str]]:
        """The first few matches, each with the text before and after it."""
        data = text.encode()
        for found in islice(self._compiled.finditer(data), _MOST_SPLITS):
            yield data[: found.start()].decode(), self._fields(found), data[found.end() :].decode()

    def _fields(self, found: Any) -> Fields:
        return values.convert({name: text.decode() for name, index in self._groups.items() if (text := found[index])})


class Matcher:
    """Tries all the formats' patterns on a line in one pass."""

    def __init__(self, formats: Sequence[Format]) -> None:
        patterns = [(known.name, pattern) for known in formats for pattern in known.patterns]
        self._entries = [(name, Regex(pattern.regex), pattern) for name, pattern in patterns]
        options = re2.Options()
        options.max_mem = 64 << 20
        self._any = re2.Set.SearchSet(options)
        for _, pattern in patterns:
            self._any.Add(pattern.regex)
        self._any.Compile()

    def matches(self, text: str) -> list[tuple[str, Action, Fields, str]]:
        """The format, action, fields and text of each match, from left to right."""
        data = text.encode()
        if not (candidates := self._any.Match(data)):
            return []
        taken = bytearray(len(data))
        found = []
        for index in sorted(candidates):
            format_name, regex, pattern = self._entries[index]
            for start, end, fields in regex.find_all(data):
                match = format_name, pattern.action, fields, data[start:end].decode()
                if not pattern.claims:
                    found.append((len(data), match))
                    break
                if taken.find(1, start, end) < 0:
                    taken[start:end] = b"\1" * (end - start)
                    found.append((start, match))
        return [match for _, match in sorted(found, key=itemgetter(0))]
