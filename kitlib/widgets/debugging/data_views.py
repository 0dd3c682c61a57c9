"""The two maps under the source: a buffer's elements, and one variable across a block's threads."""

from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kitlib.case import Case
from kitlib.running.cuda.launch import unravel
from kitlib.running.debugger import api
from kitlib.views.charts.grid_indices import linear, name_index, rank_of, xyz
from kitlib.views.words import one_line
from kitlib.widgets.debugging import maps
from kitlib.widgets.debugging.labels import Entry, Labels, sizes_of
from kitlib.widgets.debugging.pane import Pane

_MOST_ACCESSES = 100
_KEY = ["file", "line", "name"]


@dataclass(frozen=True)
class BufferView:
    """A buffer as its launch left it."""

    launch_id: int
    name: str
    colouring: str = "value"
    """Or `block` or `thread`, for the last to write each element."""
    window: maps.Window | None = None
    element: int | None = None
    """The one whose history is open."""
    marked: tuple[int, ...] = ()
    """Those that one step has accessed."""


class History(NamedTuple):
    subject: str
    entries: list[Entry]
    """Its last accesses."""
    earlier: int
    """How many came before them."""


class Buffers:
    def __init__(self, case: Case, labels: Labels) -> None:
        self._case = case
        self._labels = labels
        self._contents = lru_cache(4)(lambda launch_id, name: api.buffer_map(case, launch_id, name))

    def draw(self, view: BufferView) -> maps.Map:
        contents = self._contents(view.launch_id, view.name)
        elements = maps.Elements(
            one_line(view.name, 40),
            contents.values,
            contents.is_written,
            "unwritten",
            members=self._labels.members(view.launch_id, view.name),
        )
        if view.colouring != "value":
            launch = self._labels.launch(view.launch_id)
            sizes = sizes_of(launch, "grid" if view.colouring == "block" else "block")
            noun = "program" if launch.language == "triton" else view.colouring
            owners = contents.writer_block if view.colouring == "block" else contents.writer_thread
            elements = replace(
                elements, owners=owners, name_owner=lambda owner: f"{noun} {name_index(unravel(owner, sizes), sizes)}"
            )
        return maps.draw(elements, view.window, view.marked if view.element is None else [view.element])

    def history(self, view: BufferView) -> History:
        assert view.element is not None
        accesses = api.history(self._case, view.name, view.element, launch=view.launch_id)
        earlier = max(len(accesses) - _MOST_ACCESSES, 0)
        entries = [self._labels.entry(accesses.iloc[[at]]) for at in range(earlier, len(accesses))]
        return History(self._labels.element(view.launch_id, view.name, view.element), entries, earlier)


class Across:
    """One block's threads, each at the assignment that matches one of the thread on show."""

    def __init__(self, case: Case, launch_id: int, block: tuple[int, ...]) -> None:
        steps = api.block_steps(case, launch_id, block)
        self.place = launch_id, block
        self._traced = steps.drop_duplicates([f"thread_{axis}" for axis in "xyz"])
        steps = steps[steps.event.isin(["argument", "assign"])]
        self._steps = steps.assign(nth=_nth(steps, [f"thread_{axis}" for axis in "xyz"]))

    def matching(self, pane: Pane, step: int) -> pd.DataFrame:
        """For each thread that got so far, the same assignment on the same line in the same round of any loop."""
        own = pane.timeline.steps.iloc[: step + 1]
        wanted = own[_KEY].tail(1).assign(nth=_nth(own[own.event.isin(["argument", "assign"])], []).iloc[-1])
        return self._steps.merge(wanted)

    def draw(self, pane: Pane, step: int) -> tuple[maps.Map, dict[int, list[Any]]]:
        """With the action that goes to each thread, by its number."""
        sizes = sizes_of(pane.timeline.launch, "block")
        shape = sizes[: rank_of(sizes)][::-1]
        rows = self.matching(pane, step)
        rows = rows[[isinstance(value, Real) for value in rows.value]]
        threads = linear(xyz(rows, "thread"), sizes)
        values = np.zeros(np.prod(sizes), np.array(rows.value.tolist()).dtype)
        values[threads] = rows.value.tolist()
        is_known = np.isin(np.arange(len(values)), threads)
        unknown = "not assigned here" if len(self._traced) == len(values) else "not assigned here, or not traced"
        elements = maps.Elements("thread", values.reshape(shape), is_known.reshape(shape), unknown, is_x_first=True)
        steps = dict(zip(threads.tolist(), rows.step.tolist(), strict=True))
        actions = {
            thread: ["go", *self.place, unravel(thread, sizes), steps.get(thread)] for thread in range(len(values))
        }
        return maps.draw(elements, None, linear(np.array([pane.timeline.trace.thread]), sizes)), actions


def _nth(steps: pd.DataFrame, by: list[str]) -> pd.Series:
    return steps.groupby([*by, *_KEY], dropna=False).cumcount()
