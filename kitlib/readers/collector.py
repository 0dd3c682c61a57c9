"""Collects the rows that readers find in one input, as Arrow tables."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kitlib.case.schema import FRAMES
from kitlib.errors import ReadError
from kitlib.readers import api_errors, environment, interpretation
from kitlib.readers.values import Fields

BATCH = 10_000
"""Rows are packed into Arrow tables this many at a time, since dicts take several times the memory."""

_MOST_WARNINGS = 10
_ID_COLUMNS = {"findings": "finding_id", "launches": "launch_id"}
# A long log repeats a few texts, so each is kept once until the rows are in order.
TEXT = pa.dictionary(pa.int32(), pa.string())
_TO_ARROW = {
    "Int64": pa.int64(),
    "UInt64": pa.uint64(),
    "string": TEXT,
    "category": pa.dictionary(pa.int8(), pa.string()),
    "datetime64[us, UTC]": pa.timestamp("us", "UTC"),
    "boolean": pa.bool_(),
}
_TYPES = {name: _TO_ARROW[str(column.dtype)] for frame in FRAMES.values() for name, column in frame.columns.items()}


class Call(NamedTuple):
    """One frame of a stack."""

    side: str
    function: str | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = None
    pc: int | None = None


class Reading(NamedTuple):
    """All that one input held. Its ids start at 0."""

    tables: dict[str, list[pa.Table]]
    id_counts: Counter[str]
    """How many ids it uses, by the frame that defines them."""
    text: str | None
    restarts: list[int]


def as_table(frame: str, rows: list[Fields]) -> pa.Table:
    # Only now are messages whole: some go on over several lines.
    if frame == "findings":
        for row in rows:
            interpretation.complete(row)
    row_type = pa.struct([(name, _TYPES[name]) for name in set().union(*rows)])
    try:
        return pa.Table.from_struct_array(pa.array(rows, row_type))
    except (TypeError, ValueError, OverflowError) as error:
        raise ReadError(f"a value does not fit its column in {frame} ({str(error)[:200]})") from error


class Collector:
    def __init__(self) -> None:
        self.source: Fields = {}
        self.formats: dict[str, None] = {}
        self.warnings: list[str] = []
        self.restarts: list[int] = []
        """The lines at which a program was seen to start."""
        self.bug_reports: list[range] = []
        """The lines of each nvidia-bug-report. Its commands' complaints and old logs are no program's ending."""
        self.has_errors = False
        self.failed_exit: str | None = None
        """A sanitizer's word that the program failed."""
        self.skipped: str | None = None
        """Why the first part that could not be read was left out."""
        self._rows: dict[str, list[Fields]] = defaultdict(list)
        self._tables: dict[str, list[pa.Table]] = defaultdict(list)
        self._counts: Counter[str] = Counter()
        self._stacks: dict[tuple[Call, ...], int] = {}
        self._watched: list[tuple[str, Fields]] | None = None

    def recognise(self, format_name: str) -> None:
        self.formats[format_name] = None

    def warn(self, number: int, problem: str) -> None:
        if len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(f"line {number}: {problem}")

    def skip(self, problem: str) -> None:
        """A part of the text cannot be read. That refuses the input only if nothing else is found in it."""
        self.skipped = self.skipped or problem
        if len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(f"{problem}; that part was left out")

    def is_in_a_bug_report(self, number: int) -> bool:
        begun = bisect(self.bug_reports, number, key=attrgetter("start"))
        return begun > 0 and number in self.bug_reports[begun - 1]

    def note_end(self, complete: bool) -> None:
        """The input is complete only if all the sanitizer output in it is."""
        self.source["complete"] = self.source.get("complete", True) and complete

    def add(self, frame: str, row: Fields) -> Fields:
        """Give the row its id and keep it. It can still be changed until a BATCH of others has followed."""
        if frame in _ID_COLUMNS:
            row[_ID_COLUMNS[frame]] = self._take_ids(frame, 1)
        if frame == "findings":
            row.setdefault("severity", "error")
            row["occurrences"] = 1
            self.has_errors |= row["severity"] == "error"
            api_errors.complete(row)
        if self._watched is not None:
            self._watched.append((frame, row))
        rows = self._rows[frame]
        rows.append(row)
        if len(rows) == 2 * BATCH:
            self._tables[frame].append(as_table(frame, rows[:BATCH]))
            del rows[:BATCH]
        return row

    def add_many(self, frame: str, columns: Mapping[str, Any]) -> pa.Table:
        """Keep whole columns, each a list or an array."""
        table = pa.table(dict(columns), pa.schema([(name, _TYPES[name]) for name in columns]))
        if id_column := _ID_COLUMNS.get(frame):
            ids = self._take_ids(frame, len(table)) + np.arange(len(table))
            table = table.drop_columns(id_column).append_column(id_column, [ids])
        self._tables[frame].append(table)
        return table

    @contextmanager
    def watching(self) -> Iterator[list[tuple[str, Fields]]]:
        """A list of the rows that are added meanwhile, each with its frame."""
        self._watched = []
        yield self._watched
        self._watched = None

    def stack_id(self, calls: Iterable[Call]) -> int | None:
        """The id of the stack, whose innermost call comes first. Equal stacks share one."""
        stack = tuple(calls)
        if stack and stack not in self._stacks:
            self._stacks[stack] = stack_id = len(self._stacks)
            depths: Counter[str] = Counter()
            for call in stack:
                self.add("backtraces", call._asdict() | {"stack_id": stack_id, "depth": depths[call.side]})
                depths[call.side] += 1
        return self._stacks.get(stack)

    def finish(self, name: str, sha256: str | None, text: str | None) -> Reading:
        """Add the input's own row, and hand over all that was found."""
        if self.failed_exit and not self.has_errors:
            self.source.setdefault("ending", self.failed_exit)
        formats = ", ".join(self.formats) or "unknown"
        source = {"name": name, "format": formats, "sha256": sha256, "origin": "file"}
        self.add("sources", source | environment.of_text(text or "") | self.source)
        for frame, rows in self._rows.items():
            self._tables[frame].append(as_table(frame, rows))
        id_counts = self._counts + Counter(backtraces=len(self._stacks))
        return Reading(dict(self._tables), id_counts, text, self.restarts)

    def _take_ids(self, frame: str, count: int) -> int:
        self._counts[frame] += count
        return self._counts[frame] - count
