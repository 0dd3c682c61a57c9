"""Steps, values and threads in a few words, each with the action that a click on it asks for."""

from collections.abc import Sequence
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import RowValues, matching, row_at
from kitlib.case import Case
from kitlib.running.cuda.launch import Dimensions
from kitlib.running.debugger import api, values
from kitlib.units import plural
from kitlib.views.charts.grid_indices import name_index
from kitlib.views.listing import listing
from kitlib.views.words import kernel_name, one_line, place
from kitlib.widgets.debugging.maps import member_name, short_number, subscript
from kitlib.widgets.debugging.timeline import Row, rows_of

_MOST_CHARACTERS = 80
_MOST_CHIPS = 16
_VERBS = {"load": "loaded", "store": "stored", "atomic": "left by an atomic", "fault": "faulted"}
_SIGNS = {"store": "←", "atomic": "←"}


class Chip(NamedTuple):
    text: str
    action: list[Any]
    marks: str = ""
    """Classes of the style sheet."""
    tooltip: str = ""


class Entry(NamedTuple):
    """In a list of steps: those that one line made."""

    chips: list[Chip]
    more: int
    where: str
    code: str
    has_store: bool


def value_text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > 4:
        known = np.ma.compressed(value)
        finite = known[np.isfinite(known)]
        ends = " to ".join(dict.fromkeys(map(short_number, (finite.min(), finite.max())))) if finite.size else ""
        odd = f"{len(known) - len(finite):,} not finite" if len(finite) < len(known) else ""
        unknown = f"{value.size - len(known):,} unknown" if 0 < len(known) < value.size else ""
        said = ", ".join(filter(None, [ends, odd, unknown])) or "unknown"
        return f"[{'×'.join(map(str, value.shape))} values: {said}]"
    return one_line(values.as_text(value) or "unknown", _MOST_CHARACTERS)


def marks_of(*found: Any) -> str:
    return "" if all(map(values.is_finite, found)) else "not-finite"


def sizes_of(launch: RowValues, part: str) -> Dimensions:
    """Of the launch's "grid" or "block"."""
    x, y, z = (launch[f"{part}_dim_{axis}"] or 1 for axis in "xyz")
    return x, y, z


def who(launch: RowValues, block: Sequence[int], thread: Sequence[int]) -> str:
    block_name = name_index(block, sizes_of(launch, "grid"))
    if launch.language == "triton":
        return f"program {block_name}"
    return f"thread {name_index(thread, sizes_of(launch, 'block'))} of block {block_name}"


class Labels:
    """For the steps of one Case."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._listings: dict[tuple[int, str | None], dict[int, str]] = {}
        self.members = cache(
            lambda launch_id, name: [one_line(each, 40) for each in api.members_of(case, launch_id, name)]
        )

    def launch(self, launch_id: int) -> RowValues:
        return row_at(matching(self._case.launches, launch_id=launch_id), 0)

    def listing(self, launch_id: int, file: str | None) -> dict[int, str]:
        if (launch_id, file) not in self._listings:
            self._listings[launch_id, file] = listing(self._case, file, self.launch(launch_id).source_id)
        return self._listings[launch_id, file]

    def subject(self, row: Row) -> str:
        """As `table[2, 0]`."""
        return one_line(row.name, 40) if row.element is None else self.element(row.launch_id, row.name, row.element)

    def element(self, launch_id: int, buffer: str | None, index: int) -> str:
        name = one_line(buffer, 40)
        if members := self.members(launch_id, buffer or ""):
            return member_name(name, index, members)
        return f"{name}[{subscript(index, api.shape_of(self._case, launch_id, buffer or ''))}]"

    def text(self, row: Row) -> str:
        subject = self.subject(row)
        if row.event in ("barrier", "fault"):
            return f"{row.event} at {subject}" if subject else row.event
        return f"{subject} {_SIGNS.get(row.event, '=')} {value_text(row.value)}".lstrip()

    def chip(self, row: Row, action: list[Any], is_now: bool = False) -> Chip:
        marks = [marks_of(row.value), "fault" * (row.event == "fault"), "now" * is_now]
        return Chip(self.text(row), action, " ".join(filter(None, marks)), _VERBS.get(row.event, ""))

    def summary(self, rows: Sequence[Row], action: list[Any], is_now: bool) -> Chip:
        """For one line's many accesses to one buffer."""
        text = f"{one_line(rows[0].name, 40)}: {plural(len({row.element for row in rows}), rows[0].event)}"
        marks = [marks_of(*(row.value for row in rows)), "fault" * (rows[0].event == "fault"), "now" * is_now]
        return Chip(text, action, " ".join(filter(None, marks)), "Show them in the buffer")

    def entry(self, steps: pd.DataFrame, seen_from: Row | None = None) -> Entry:
        """For steps of one line. The thread and the launch are named where they are not those of `seen_from`."""
        rows = rows_of(steps.iloc[_most_telling(steps.value.tolist())])
        first = rows[0]
        launch = self.launch(first.launch_id)
        is_tiled = launch.language == "triton"
        owners = len(steps.drop_duplicates(steps.filter(regex="^block_" if is_tiled else "^(block|thread)_").columns))
        owner = (
            who(launch, first.block, first.thread)
            if owners == 1
            else plural(owners, "program" if is_tiled else "thread")
        )
        is_same_launch = seen_from is not None and seen_from.launch_id == first.launch_id
        where = [place(None, first.line) or first.event]
        if not (seen_from and is_same_launch and owner == who(launch, seen_from.block, seen_from.thread)):
            where.append(owner)
        if not is_same_launch and len(self._case.launches) > 1:
            where.append(f"launch {first.launch_id}, {kernel_name(launch.kernel)}")
        chips = [self.chip(row, _action(row, seen_from is not None)) for row in rows]
        if owners > 1 and not is_tiled:
            chips = [_with_owner(chip, row, launch) for chip, row in zip(chips, rows, strict=True)]
        return Entry(
            chips=chips,
            more=len(steps) - len(rows),
            where=" · ".join(where),
            code=one_line(self.listing(first.launch_id, first.file).get(first.line or 0, "").strip(), 120),
            has_store=bool(steps.event.isin(["store", "atomic"]).any()),
        )


def _with_owner(chip: Chip, row: Row, launch: RowValues) -> Chip:
    """Several threads' variables of one name would look alike."""
    thread = name_index(row.thread, sizes_of(launch, "block"))
    text = chip.text if row.element is not None else f"{chip.text} in thread {thread}"
    return chip._replace(text=text, tooltip=who(launch, row.block, row.thread).capitalize())


def _most_telling(found: list[Any]) -> list[int]:
    """The positions of a few values, in order: those that are not finite, then those furthest from the median."""
    middle = np.median([float(value) for value in found if isinstance(value, Real) and values.is_finite(value)] or [0])
    numbers = np.array([value if isinstance(value, Real) else middle for value in found], float)
    distances = np.nan_to_num(np.abs(numbers - middle), nan=np.inf)
    return sorted(np.argsort(-distances, kind="stable")[:_MOST_CHIPS].tolist())


def _action(row: Row, to_origin: bool) -> list[Any]:
    where = [row.launch_id, row.block, row.thread, row.step]
    # In a long history a row has no step's number, and is found by its access.
    return ["to_origin_of", *where] if to_origin else ["go", *where, row.line, row.element]
