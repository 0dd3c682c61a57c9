"""Steps as rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from kitlib.case.schema import FRAMES, column_array, frame_of_arrays
from kitlib.running.debugger.elements import Elements
from kitlib.running.debugger.step_lists import Steps
from kitlib.running.debugger.steps import Step
from kitlib.running.debugger.stories import Rerun, Story

COLUMNS = [name for name in FRAMES["chains"].columns if name not in ("source_id", "finding_id", "launch_id")]
COLUMNS = ["step", "launch_id", *COLUMNS[1 : COLUMNS.index("value") + 1]]
_NAMES = pd.Index(COLUMNS)


def row_of(rerun: Rerun, step: Step, number: int | None) -> tuple[Any, ...]:
    file, line = step.line or (None, None)
    block, thread = rerun.where(step.thread)
    place = rerun.file_names.get(file or "", file), line
    return number, rerun.launch_id, *block, *thread, *place, step.event, step.name, step.element, step.value


def frame_of(rows: Iterable[tuple[Any, ...]]) -> pd.DataFrame:
    columns = dict(zip(COLUMNS, list(zip(*rows, strict=True)) or [()] * len(COLUMNS), strict=True))
    values = np.fromiter(columns.pop("value"), object, len(columns["step"]))
    arrays = [column_array("chains", name, list(column)) for name, column in columns.items()]
    return frame_of_arrays([*arrays, values], _NAMES, len(values))


def frame_of_story(story: Story) -> pd.DataFrame:
    steps = story.steps
    frame = frame_of(row_of(story.rerun, step, number) for number, step in steps.whole.items())
    if not steps.elements:
        return frame
    order = np.concatenate([frame["step"].to_numpy(int), steps.element_numbers]).argsort(kind="stable")
    frame = pd.concat([frame, _frame_of_elements(story.rerun, steps, steps.elements)])
    return frame.take(order).reset_index(drop=True)


def _frame_of_elements(rerun: Rerun, steps: Steps, elements: Elements) -> pd.DataFrame:
    form, line, thread, *_ = elements.columns
    block, index = rerun.where(thread)
    files = [rerun.file_names.get(file, file) for file, _ in elements.lines]
    columns = [
        steps.element_numbers,
        np.full(len(elements), rerun.launch_id),
        *block,
        *index,
        column_array("chains", "file", files).take(line),
        np.array([number for _, number in elements.lines])[line],
        column_array("chains", "event", [each.event for each in elements.forms]).take(form),
        column_array("chains", "name", [each.name for each in elements.forms]).take(form),
        elements.indices(),
    ]
    values = elements.values()
    for number, step in steps.made.items():  # an atomic's has been corrected
        values[steps.element_numbers.searchsorted(number)] = step.value
    arrays = [column_array("chains", name, column) for name, column in zip(COLUMNS, columns, strict=False)]
    return frame_of_arrays([*arrays, values], _NAMES, len(values))


def sorted_steps(found: dict[Step, Story]) -> list[tuple[Step, Story]]:
    """By launch, thread and step."""
    return sorted(
        found.items(), key=lambda pair: (pair[1].rerun.launch_id, pair[1].thread, pair[1].steps.number_of(pair[0]))
    )


def frame_of_steps(found: dict[Step, Story]) -> pd.DataFrame:
    return frame_of(row_of(story.rerun, step, story.steps.number_of(step)) for step, story in sorted_steps(found))
