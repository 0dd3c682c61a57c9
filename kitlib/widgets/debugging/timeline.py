"""One trace, indexed so that any of its steps can be shown at once."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import RowValues, matching, records, row_at
from kitlib.case import Case
from kitlib.running.debugger.traces import Trace

ACCESSES = ("load", "store", "atomic", "fault")
_SUBJECT = ["file", "line", "event", "name"]


class Row(NamedTuple):
    """Of a frame of steps. Unlike other frames' rows it keeps a NaN apart from a value that is not known."""

    step: int
    launch_id: int
    block: tuple[int, ...]
    thread: tuple[int, ...]
    file: str | None
    line: int | None
    event: str
    name: str | None
    element: int | None
    value: Any


def rows_of(steps: pd.DataFrame) -> list[Row]:
    def index(row: RowValues, part: str) -> tuple[int, ...]:
        return tuple(row[f"{part}_{axis}"] for axis in "xyz")

    return [
        Row(
            row.step,
            row.launch_id,
            index(row, "block"),
            index(row, "thread"),
            row.file,
            row.line,
            row.event,
            row.name,
            row.element,
            value,
        )
        for row, value in zip(records(steps), steps.value, strict=True)
    ]


class Timeline:
    def __init__(self, case: Case, trace: Trace) -> None:
        self.trace = trace
        self.steps = steps = trace.steps
        self.launch = row_at(matching(case.launches, launch_id=trace.launch_id), 0)
        self.is_tiled = self.launch.language == "triton"
        self._lines = _numbered(steps[["file", "line"]])
        self._subjects = _numbered(steps[_SUBJECT])
        self._visits = _runs(self._lines)
        """Counts how often the thread has gone to another line."""
        # Triton's access to a tile has a step for each element, and is one move.
        is_whole = ~steps.event.isin(ACCESSES).to_numpy() if self.is_tiled else np.ones(len(steps), bool)
        self._moves = np.cumsum(is_whole | (np.diff(self._subjects, prepend=-1) != 0))

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, step: int) -> Row:
        return rows_of(self.steps.iloc[step : step + 1])[0]

    def moved(self, step: int, by: int) -> int:
        return _shifted(self._moves, step, by)

    def moved_by_lines(self, step: int, by: int) -> int:
        return _shifted(self._visits, step, by)

    def next_on(self, step: int, file: str, line: int) -> int:
        """The end of the thread's next visit to the line or, after its last, of its first."""
        there = np.flatnonzero(self.steps.line.isin([line]) & self.steps.file.isin([file]))
        later = there[self._visits[there] > self._visits[step]]
        return _shifted(self._visits, (later if len(later) else there)[0], 0) if len(there) else step

    def like(self, other: "Timeline", step: int) -> int | None:
        """The step that does what the other's does, in the same round of any loop or else in its last."""
        alike = self.steps.merge(other.steps.loc[[step], _SUBJECT]).step
        rounds = int((other._subjects[:step] == other._subjects[step]).sum())
        return int(alike.iloc[min(rounds, len(alike) - 1)]) if len(alike) else None

    def latest(self, step: int) -> Iterator[np.ndarray]:
        """For each variable or buffer on each line, its steps in the thread's last visit there, up to this step."""
        subjects = self._subjects[: step + 1]
        last = np.zeros(subjects.max() + 1, int)
        last[subjects] = np.arange(len(subjects))
        for end in np.sort(last):
            start = np.searchsorted(self._visits, self._visits[end])
            yield start + np.flatnonzero(subjects[start : end + 1] == subjects[end])

    def assignment(self, name: str, value: Any, step: int) -> int | None:
        """The step that gave a variable the value that it has at this one."""
        earlier = [number for number in self._assignments.get(name, ()) if number <= step]
        same = (number for number in reversed(earlier) if self.steps.value.iat[number] is value)
        return next(same, earlier[-1] if earlier else None)

    @cached_property
    def _assignments(self) -> dict[Any, list[int]]:
        assigned = self.steps[self.steps.event.isin(["argument", "assign"])]
        return {name: rows.tolist() for name, rows in assigned.groupby("name").step}


def _numbered(columns: pd.DataFrame) -> np.ndarray:
    """The same number for rows that are alike, counted in the order in which they first come."""
    return columns.groupby(list(columns), dropna=False, sort=False).ngroup().to_numpy()


def _runs(numbers: np.ndarray) -> np.ndarray:
    return np.cumsum(np.diff(numbers, prepend=-1) != 0)


def _shifted(runs: np.ndarray, step: int, by: int) -> int:
    """The last step of the run that is so many from this step's."""
    wanted = np.clip(runs[step] + by, runs[0], runs[-1])
    return int(np.searchsorted(runs, wanted, side="right")) - 1
