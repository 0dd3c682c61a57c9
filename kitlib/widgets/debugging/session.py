"""Where the debugger stands, and what each click and key does to that. An action called `x` is the method `on_x`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from kitlib.analysis import analyse
from kitlib.analysis.frame_rows import RowValues
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError
from kitlib.running.debugger import api
from kitlib.running.debugger.traces import Trace
from kitlib.widgets.debugging.data_views import BufferView
from kitlib.widgets.debugging.labels import Labels
from kitlib.widgets.debugging.maps import Window
from kitlib.widgets.debugging.pane import Pane
from kitlib.widgets.debugging.timeline import Timeline, rows_of


def traceable_findings(case: Case, launch_ids: Collection[int]) -> list[RowValues]:
    """The first finding of each problem that a thread of these launches has. Of notes, only a NaN's counts."""
    return [
        finding
        for finding in analyse(case).first_findings
        if finding.launch_id in launch_ids
        and finding.block_x is not None
        and (finding.severity != "info" or finding.reason == Reason.MADE_NAN)
    ]


def traces_of(case: Case, finding: RowValues | None) -> list[Trace]:
    """The thread of a finding, or the two of a race."""
    if finding is None:
        return [api.trace(case)]
    if finding.reason == Reason.MADE_NAN and (origin := api.first_nan(case)):
        return [origin]
    hazards = case.hazards.reset_index(drop=True).dropna(subset=["first_thread_x", "second_thread_x"])
    if len(own := hazards.index[hazards.finding_id == finding.finding_id]):
        return list(api.race_traces(case, own[0]))
    return [api.trace_of_finding(case, finding.finding_id)]


class Visit(NamedTuple):
    panes: list[Pane]
    buffer: BufferView | None


class Session:
    def __init__(self, case: Case, traces: Sequence[Trace]) -> None:
        self.case = case
        self.labels = Labels(case)
        self.findings = traceable_findings(case, set(api.traceable_launches(case)))
        self.panes: list[Pane] = []
        """One, or the two of a race."""
        self.buffer: BufferView | None = None
        self.variable = ""
        """The one that is shown across the block's threads."""
        self.trail: list[Visit] = []
        """Where each jump came from."""
        self._timeline_of = lru_cache(8)(lambda trace: Timeline(case, trace))
        self.show(traces)

    @property
    def trace(self) -> Trace:
        return self.panes[0].timeline.trace

    # Stepping, which needs no run.

    def on_move(self, number: int, by: int) -> None:
        pane = self._pane(number)
        self._step_to(pane, pane.timeline.moved(pane.step, by))

    def on_move_line(self, number: int, by: int) -> None:
        pane = self._pane(number)
        self._step_to(pane, pane.timeline.moved_by_lines(pane.step, by))

    def on_seek(self, number: int, step: str) -> None:
        pane = self._pane(number)
        self._step_to(pane, min(int(step), len(pane.timeline) - 1))

    def on_run_to(self, number: int, line: int) -> None:
        pane = self._pane(number)
        self._step_to(pane, pane.timeline.next_on(pane.step, pane.file or "", line))

    def _pane(self, number: int) -> Pane:
        return self.panes[min(number, len(self.panes) - 1)]

    def _step_to(self, pane: Pane, step: int, depth: str = "cheap") -> None:
        self.panes[pane.number] = Pane(self.labels, pane.timeline, step, pane.number, depth=depth)

    # Following a value back. Each jump can be undone.

    def on_to_origin(self, number: int, step: int) -> None:
        pane = self._pane(number)
        if not self._go_to_store(pane.timeline.trace, step):
            self._remember()
            self._step_to(pane, step, "direct")

    def on_to_origin_of(self, launch: int, block: Sequence[int], thread: Sequence[int], step: int) -> None:
        if not self._go_to_store(self._trace_of(launch, tuple(block), tuple(thread)), step):
            self.on_go(launch, block, thread, step)

    def _go_to_store(self, trace: Trace, step: int) -> bool:
        """A loaded value's origin is the store that wrote it, if a kernel did."""
        inputs = rows_of(trace.inputs(step)) if trace.steps.event.iloc[step] == "load" else []
        stores = [row for row in inputs if row.event in ("store", "atomic")]
        if stores:
            self.on_go(stores[-1].launch_id, stores[-1].block, stores[-1].thread, stores[-1].step)
        return bool(stores)

    def on_go(
        self,
        launch: int,
        block: Sequence[int],
        thread: Sequence[int],
        step: int | None,
        line: int | None = None,
        element: int | None = None,
    ) -> None:
        """To a step by its number or else, if it has none, by its line and element."""
        trace = self._trace_of(launch, tuple(block), tuple(thread))
        if step is None:
            there = trace.steps.query("line == @line and element == @element") if line else trace.steps
            step = int(there.step.iloc[-1]) if len(there) else trace.step
        self.show([trace])
        self._step_to(self.panes[0], step, "direct")

    def _trace_of(self, launch: int, block: tuple[int, ...], thread: tuple[int, ...]) -> Trace:
        for pane in self.panes:
            trace = pane.timeline.trace
            if (trace.launch_id, trace.block) == (launch, block) and (pane.timeline.is_tiled or trace.thread == thread):
                return trace
        return api.trace(self.case, launch, block, thread)

    def on_follow(self, number: int, depth: str) -> None:
        self.panes[number] = replace(self.panes[number], depth=depth)

    def on_tile(self, number: int, window: list[int] | None, element: int | None) -> None:
        """One element of a tile is followed back; a cell of several is zoomed into."""
        pane = self.panes[number]
        if element is None:
            self.panes[number] = replace(pane, tile_window=Window(*window) if window else None)
        else:
            self.panes[number] = replace(pane, element=element, depth="all")

    def on_problem(self, number: int) -> None:
        self.show(traces_of(self.case, self.findings[number]))

    def on_launch(self, launch: str) -> None:
        self.show([api.trace(self.case, int(launch))])

    def on_index(self, part: str, axis: int, typed: str) -> None:
        """Another block or thread, on the same line if it gets there."""
        pane = self.panes[0]
        where = {"block": list(self.trace.block), "thread": list(self.trace.thread)}
        if not typed.isdecimal():
            raise KitlibError(f"A {part}'s index is a whole number from 0, not {typed!r}")
        where[part][axis] = int(typed)
        self.show([api.trace(self.case, self.trace.launch_id, tuple(where["block"]), tuple(where["thread"]))])
        other = self.panes[0]
        if pane.row.line and (step := other.timeline.like(pane.timeline, pane.step)) is not None:
            self._step_to(other, step)

    def on_back(self, visits: int = 1) -> None:
        if 0 < visits <= len(self.trail):
            self.panes, self.buffer = self.trail[-visits]
            del self.trail[-visits:]

    def _remember(self) -> None:
        if self.panes:
            self.trail.append(Visit(self.panes.copy(), self.buffer))

    def show(self, traces: Sequence[Trace]) -> None:
        if any(trace.steps.empty for trace in traces):
            raise KitlibError("The thread has no steps: it takes no arguments, and touches no variable or memory")
        self._remember()
        self.panes = [
            Pane(self.labels, self._timeline_of(trace), trace.step, number, depth="direct")
            for number, trace in enumerate(traces)
        ]
        if self.buffer is None or self.buffer.launch_id != self.trace.launch_id:
            self.buffer = self._first_buffer()

    # The maps.

    def _first_buffer(self) -> BufferView | None:
        """The one that the thread wrote last or, if it wrote none, touched last."""
        names = api.buffer_names(self.case, self.trace.launch_id)
        steps = self.trace.steps
        touched = steps[steps.event.isin(["load", "fault", "store", "atomic"]) & steps.name.isin(names)]
        written = touched.name[touched.event.isin(["store", "atomic"])]
        return BufferView(self.trace.launch_id, [*names, *touched.name, *written][-1]) if names else None

    def on_buffer(self, name: str) -> None:
        self.buffer = BufferView(self.trace.launch_id, name, self.buffer.colouring if self.buffer else "value")

    def on_colour(self, colouring: str) -> None:
        self.buffer = self.buffer and replace(self.buffer, colouring=colouring)

    def on_cell(self, window: list[int] | None, element: int | None) -> None:
        """An element's history is opened; a cell of several is zoomed into."""
        change: dict[str, Any] = {"window": window and Window(*window)} if element is None else {"element": element}
        self.buffer = self.buffer and replace(self.buffer, **change)

    def on_show_accesses(self, number: int, step: int) -> None:
        """Marks in their buffer the elements that a line has accessed."""
        pane = self._pane(number)
        rows = pane.timeline.steps.iloc[list(pane.timeline.latest(step))[-1]]
        self._remember()
        self._step_to(pane, step)
        if (name := rows.name.iloc[0]) in api.buffer_names(self.case, self.trace.launch_id):
            self.buffer = BufferView(self.trace.launch_id, name, marked=tuple(rows.element.dropna()))

    def on_variable(self, name: str) -> None:
        self.variable = name
