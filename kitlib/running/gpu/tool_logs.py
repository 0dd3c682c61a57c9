"""What compute-sanitizer logged of a worker, in terms of the user's lines and buffers."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import PurePath
from typing import Any

import pandas as pd
import pyarrow as pa

from kitlib.readers.inputs import loads
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.findings.facts import Access, Hazard, SanitizerReport, Side, Target
from kitlib.running.gpu.attempt import Attempt
from kitlib.running.gpu.build import NUMBERED_FILE
from kitlib.running.gpu.counting import NULL_REACH, SHARED_WINDOW, CountedLine, Located
from kitlib.running.gpu.editing import EditablePtx
from kitlib.running.places import Place, Trace

BAD_ADDRESSES = {"invalid_access", "misaligned_access"}
Logged = dict[str, Any]
"""A row of a log's Case, without what is unknown."""

_REPLACED = {
    *("source_id", "finding_id", "launch_id", "stack_id", "caused_by", "log_line", "tool", "message"),
    *("kernel", "function", "file", "line", "address", "alloc_name", "alloc_address", "alloc_bytes", "offset"),
}
"""The columns that mean something only in the worker's own log."""


class ToolLogs:
    """`columns` are those that the counters filled in the same launch."""

    def __init__(self, launch: Launch, ptx: EditablePtx, columns: list[CountedLine]) -> None:
        self._launch = launch
        self._ptx = ptx
        self._columns = columns
        self._trace = cache(self._find_trace)
        self._touched = cache(self._extents_touched)

    def assertions(self, output: str) -> Iterator[SanitizerReport]:
        """From the program's own messages, which alone have an assertion's line."""
        kernel = self._launch.kernel
        for row in _rows(loads(output).findings):
            trace = self.trace_of_line(kernel.module.source.file_name(row["file"]), row["line"])
            yield _finding(row, trace=trace)

    def trace_of_line(self, file: str, line: int) -> Trace:
        place = Place(self._launch.kernel.name, file, line)
        return Trace(place, (place,), self._launch.stack)

    def findings(self, attempt: Attempt) -> Iterator[SanitizerReport]:
        log = loads(attempt.log)
        callers = defaultdict(list)
        for frame in _rows(log.backtraces):
            callers[frame["stack_id"]].append(_instruction_number(frame))
        hazards = defaultdict(list)
        for row in _rows(log.hazards):
            hazards[row["finding_id"]].append(self._hazard(row))
        for row in _rows(log.findings):
            trace = self._trace((_instruction_number(row), *callers[row.get("stack_id")]))
            access = self._access(row, trace, attempt.addresses)
            pairs = tuple(hazards[row["finding_id"]])
            yield _finding(row, trace=trace, tool=attempt.worker.tool or "memcheck", access=access, hazards=pairs)

    def _hazard(self, row: Logged) -> Hazard:
        def side(prefix: str) -> Side:
            place = self._trace((_instruction_number(row, prefix),)).place
            threads = _xyz(row, f"{prefix}thread"), _xyz(row, f"{prefix}block")
            return Side(row.get(f"{prefix}access"), place, *threads, row.get(f"{prefix}pc"))

        where = Access(None, None, row.get("space"), None, row.get("address"))
        return Hazard(side("first_"), side("second_"), where, row.get("occurrences", 1), row.get("hazard"))

    def _find_trace(self, numbers: tuple[int | None, ...]) -> Trace:
        """Of an instruction, which is followed by the calls that led to it."""
        instructions = [self._ptx.instructions[number] for number in dict.fromkeys(numbers) if number is not None]
        if not instructions:
            return Trace.on_host(self._launch.stack)
        return self._launch.trace([(self._ptx.function_of[step], step) for step in instructions])

    def _access(self, row: Logged, trace: Trace, addresses: dict[Buffer, int]) -> Access:
        """What can be said of the memory in a finding by a worker that had its buffers at these addresses."""
        address = row.get("address")
        space = row.get("space", "global")
        access = Access(row.get("access"), row.get("bytes"), row.get("space"), None, address)
        is_bad = row["kind"] in BAD_ADDRESSES
        touched = self._touched(trace.place, space, is_bad)
        if address is None:
            is_certain = len(touched) == 1 and not self._ptx.uses_reserved_shared
            return access._replace(target=touched[0].target) if is_certain else access
        if space == "shared":
            extents = [extent._replace(base=extent.base % SHARED_WINDOW) for extent in touched]
        elif space == "global" and NULL_REACH <= address < 2**64 - NULL_REACH:
            extents = self._buffers_meant(row, touched if is_bad else [], addresses)
        else:
            return access
        nearest = min(extents, key=lambda extent: extent.distance_to(address), default=None)
        return access._replace(target=nearest.target, offset=address - nearest.base) if nearest else access

    def _buffers_meant(self, row: Logged, faulted: list[Located], addresses: dict[Buffer, int]) -> list[Located]:
        """The counters know which buffer a far-flung address came from; the tool knows only the nearest."""
        extents = [
            Located(Target.of(each, self._launch), "global", base, each.size) for each, base in addresses.items()
        ]
        targets = {extent.target for extent in faulted}
        return [extent for extent in extents if extent.target in targets] or [
            extent
            for extent in extents
            if extent.base == row.get("alloc_address") or extent.distance_to(row["address"]) <= 0
        ]

    def _extents_touched(self, place: Place | None, space: str, by_faults: bool) -> list[Located]:
        line = place and (place.file, place.line)
        columns = [each for each in self._columns if (each.file, each.line) == line and each.extent.space == space]
        return list(dict.fromkeys(column.extent for column in columns if column.has_faults or not by_faults))


def _finding(row: Logged, **common: Any) -> SanitizerReport:
    columns = {name: value for name, value in row.items() if name not in _REPLACED}
    return SanitizerReport(row["kind"], row["message"], severity=row["severity"], columns=columns, **common)


def _instruction_number(row: Logged, prefix: str = "") -> int | None:
    """Of the instruction that a tool's file and line stand for."""
    is_numbered = PurePath(row.get(f"{prefix}file", "")).name == NUMBERED_FILE
    return row[f"{prefix}line"] - 1 if is_numbered and row.get(f"{prefix}line") else None


def _xyz(row: Logged, name: str) -> Any:
    return tuple(row.get(f"{name}_{axis}") for axis in "xyz")


def _rows(frame: pd.DataFrame) -> list[Logged]:
    rows = pa.Table.from_pandas(frame.dropna(axis="columns", how="all"), preserve_index=False).to_pylist()
    return [{name: value for name, value in row.items() if value is not None} for row in rows]
