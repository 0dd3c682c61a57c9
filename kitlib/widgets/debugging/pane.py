"""One thread at one step: its source with values beside the lines, its variables, and where its value came from."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from kitlib.running.debugger import api
from kitlib.views.words import one_line
from kitlib.widgets.debugging import maps
from kitlib.widgets.debugging.labels import Chip, Entry, Labels, marks_of, value_text, who
from kitlib.widgets.debugging.timeline import ACCESSES, Row, Timeline, rows_of

_CONTEXT = (1, 2, 3)
_LONGEST_GAP = 10
_MOST_LINES = 300
_MOST_CHIPS = 4


class Line(NamedTuple):
    number: int | None
    """None for the mark that stands for lines left out."""
    code: Markup
    state: str
    """Of a line on the thread's path: past, current or future."""
    chips: list[Chip]


@dataclass(frozen=True)
class Pane:
    labels: Labels
    timeline: Timeline
    step: int
    number: int = 0
    """Its place among the panes."""
    element: int | None = None
    """Of a tile, the one that is followed back."""
    tile_window: maps.Window | None = None
    depth: str = "cheap"
    """How far its value is followed back: `cheap` if that needs no run, `direct` for one step, or `all`."""

    @cached_property
    def row(self) -> Row:
        return self.timeline[self.step]

    @property
    def who(self) -> str:
        return who(self.timeline.launch, self.timeline.trace.block, self.timeline.trace.thread)

    @property
    def caption(self) -> str:
        if self.element is None:
            return self.labels.text(self.row)
        index = maps.subscript(self.element, self.row.value.shape)
        return f"{one_line(self.row.name, 40)}[{index}] = {value_text(self.row.value.ravel().tolist()[self.element])}"

    @cached_property
    def file(self) -> str | None:
        """An argument has none, and is shown with the first line's."""
        return self.row.file or next(iter(self.timeline.steps.file.dropna()), None)

    def lines(self) -> Iterator[Line]:
        text = self.labels.listing(self.timeline.trace.launch_id, self.file)
        own = self.timeline.steps[self.timeline.steps.file.isin([self.file])]
        firsts = {int(line): int(step) for line, step in own.drop_duplicates("line")[["line", "step"]].to_numpy()}
        path = {line for file, line in self.timeline.trace.path if file == self.file} | set(firsts)
        chips = self._chips()
        indent = min((len(code) - len(code.lstrip()) for code in text.values() if code.strip()), default=0)
        is_python = self.timeline.launch.language in ("numba", "triton")
        previous = None
        for number in _lines_to_show(path, set(text), self.row.line or min(path, default=0)):
            if previous is not None and number > previous + 1:
                yield Line(None, Markup(), "", [])
            previous = number
            code = _highlighted(one_line(text.get(number, "")[indent:].expandtabs(4), 300).rstrip(), is_python)
            yield Line(number, code, self._state(number, path, firsts), chips[number])

    def _state(self, line: int, path: set[int], firsts: dict[int, int]) -> str:
        if line == self.row.line:
            return "current fault" if self.row.event == "fault" else "current"
        if line not in path:
            return ""
        # A line that only decides, as an `if` does, has no step. It has run once a line below it has.
        first = firsts.get(line, min((step for other, step in firsts.items() if other > line), default=None))
        return "past" if self.step >= (len(self.timeline) - 1 if first is None else first) else "future"

    def _chips(self) -> dict[int | None, list[Chip]]:
        chips = defaultdict(list)
        for steps in self.timeline.latest(self.step):
            last = self.timeline[steps[-1]]
            if last.file != self.file or last.event == "barrier":
                continue
            rows = rows_of(self.timeline.steps.iloc[steps])
            if last.step == self.step != self.timeline.moved(self.step, 0):  # one element of a tile's access
                rows = [last]
            if len(rows) > _MOST_CHIPS and last.event in ACCESSES:
                action = ["show_accesses", self.number, last.step]
                chips[last.line].append(self.labels.summary(rows, action, last.step == self.step))
            else:
                for row in rows[-_MOST_CHIPS:]:
                    action = ["to_origin", self.number, row.step]
                    chips[last.line].append(self.labels.chip(row, action, row.step == self.step))
        return chips

    def variables(self) -> Iterator[Chip]:
        for name, value in self.timeline.trace.variables(self.step).items():
            step = self.timeline.assignment(name, value, self.step)
            action = ["to_origin", self.number, self.step if step is None else step]
            yield Chip(f"{one_line(name, 40)} = {value_text(value)}", action, marks_of(value), "Go to its assignment")

    @cached_property
    def tile(self) -> maps.Map | None:
        if not isinstance(tile := self.row.value, np.ndarray):
            return None
        elements = maps.Elements(one_line(self.row.name, 40), np.ma.getdata(tile), ~np.ma.getmaskarray(tile), "unknown")
        return maps.draw(elements, self.tile_window, [] if self.element is None else [self.element])

    @cached_property
    def origins(self) -> list[Entry] | None:
        """By line, the latest first. None if they have not been asked for, and might take a run to find."""
        trace = self.timeline.trace
        if self.depth == "cheap" and (self.timeline.is_tiled or self.row.event in ("load", "atomic")):
            return None
        if self.element is not None:
            trace = api.trace_of_element(trace, self.step, self.element)
        steps = trace.why(self.step) if self.depth == "all" else trace.inputs(self.step)
        lines = [rows for _, rows in steps.groupby(["launch_id", "file", "line"], dropna=False, sort=False)]
        lines.sort(key=lambda rows: (rows.launch_id.iloc[0], rows.step.max()), reverse=True)
        return [self.labels.entry(rows, self.row) for rows in lines]

    @property
    def remark(self) -> str:
        """Why the trail ends here, if it does."""
        if self.origins is None or self.row.event == "barrier":
            return ""
        if self.row.event == "load" and not any(entry.has_store for entry in self.origins):
            return "No kernel is known to have stored this value, so only the origins of its address are listed."
        if self.origins:
            return ""
        is_given = self.row.event == "argument"
        return "The launch gave it this value." if is_given else "No variable, argument or load went into it."


def _lines_to_show(path: set[int], known: set[int], current: int) -> list[int]:
    """The path with the lines around it, and those that it skips if they are few."""
    shown = set(path)
    for line, direction in itertools.product(path, (-1, 1)):
        # A Python file is listed by function, so a line that is not known ends one.
        shown.update(itertools.takewhile(known.__contains__, (line + direction * step for step in _CONTEXT)))
    for before, after in itertools.pairwise(sorted(shown)):
        shown.update(range(before, after) if after - before <= _LONGEST_GAP else ())
    return sorted(sorted(shown & known | path, key=lambda line: abs(line - current))[:_MOST_LINES])


@lru_cache(maxsize=2048)
def _highlighted(code: str, is_python: bool) -> Markup:
    lexer = get_lexer_by_name("python" if is_python else "cuda")
    return Markup(pygments.highlight(code, lexer, HtmlFormatter(nowrap=True)).rstrip("\n"))
