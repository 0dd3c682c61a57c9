"""Steps as rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from kitlib.case.schema import FRAMES, column_array, frame_of_arrays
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


def sorted_steps(found: dict[Step, Story]) -> list[tuple[Step, Story]]:
    """By launch, thread and step."""
    return sorted(found.items(), key=lambda pair: (pair[1].rerun.launch_id, pair[1].thread, pair[1].numbers[pair[0]]))


def frame_of_steps(found: dict[Step, Story]) -> pd.DataFrame:
    return frame_of(row_of(story.rerun, step, story.numbers[step]) for step, story in sorted_steps(found))
