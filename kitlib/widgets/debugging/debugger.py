"""`debug`: the widget, which draws a Session after each action."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import anywidget
import ipywidgets
import traitlets

from kitlib.analysis import analyse
from kitlib.analysis.frame_rows import RowValues, records, row_at
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.running.debugger import api
from kitlib.running.debugger.traces import Trace
from kitlib.views.detail import label
from kitlib.views.templating import render
from kitlib.views.words import kernel_name
from kitlib.widgets.debugging.data_views import Across, Buffers, BufferView
from kitlib.widgets.debugging.labels import sizes_of
from kitlib.widgets.debugging.session import Session, traceable_findings, traces_of
from kitlib.widgets.parts import Notice, PageSetup, asset

_MOST_PROBLEMS = 6
_MOST_LAUNCHES = 500
_TRAIL_SHOWN = 6


def debug(
    case: CaseLike,
    launch: int | None = None,
    block: int | Sequence[int] | None = None,
    thread: int | Sequence[int] | None = None,
    element: tuple[str, int | Sequence[int]] | None = None,
) -> "Debugger":
    """A debugger that steps any thread forwards and back, and follows a value to where it came from.

    By default it opens at the first problem: a fault, the two threads of a race, or where a NaN was made.

    Parameters
    ----------
    case
        That of a run in this process, or one that has recordings.
    launch, block, thread, element
        Where to open instead, as for `kitlib.trace`.

    Returns
    -------
    Debugger
        A widget. Its `trace` is of the thread on show, and its `step` is the step.

    Examples
    --------
    >>> kernel = kitlib.Kernel.from_cuda("__global__ void k(int* a) { a[threadIdx.x] = 2 * a[threadIdx.x]; }")
    >>> kitlib.debug(kitlib.run(kernel, 1, 8, np.arange(8, dtype=np.int32)), element=("a", 5)).trace.thread
    (5, 0, 0)
    """
    case = as_case(case)
    if any(given is not None for given in (launch, block, thread, element)):
        return Debugger(case, [api.trace(case, launch, block, thread, element)])
    return debug_part(case, case)


def debug_part(case: Case, part: Case) -> "Debugger":
    """Opens at the first problem among some of the Case's rows, or else at the last of their launches."""
    launch_ids = set(part.launches.launch_id).intersection(api.traceable_launches(case))
    if findings := traceable_findings(part, launch_ids):
        return Debugger(case, traces_of(case, findings[0]))
    if not launch_ids and part is not case:
        raise KitlibError("No launch of what is picked can be debugged, since the case does not hold its inputs.")
    return Debugger(case, [api.trace(case, max(launch_ids, default=None))])


class _Screen(anywidget.AnyWidget):
    """The two parts are sent apart, so that a step does not send a buffer's map again."""

    _esm = asset("debugging/debugger.js")
    _css = asset("debugging/debugger.css")
    threads = traitlets.Unicode().tag(sync=True)
    maps = traitlets.Unicode().tag(sync=True)


class Debugger(ipywidgets.VBox):
    """`trace` is of the thread on show, or of the first of a race's two, and `step` is where it stands."""

    def __init__(self, case: Case, traces: Sequence[Trace]) -> None:
        self.case = case
        self._session = Session(case, traces)
        self._buffers = Buffers(case, self._session.labels)
        self._drawn_buffer: BufferView | None = None
        self._across: Across | None = None
        self._notice = Notice()
        self._screen = _Screen()
        super().__init__([self._notice, self._screen, PageSetup()])
        self.add_class("kitlib-widget")
        self._screen.on_msg(lambda _widget, action, _buffers: self._act(*action))
        with self._notice.watching():
            self._draw()

    @property
    def trace(self) -> Trace:
        """That of the thread on show."""
        return self._session.trace

    @property
    def step(self) -> int:
        """The row of `trace.steps` at which it stands."""
        return self._session.panes[0].step

    def close(self) -> None:
        """Closes its parts too, so that its traces can be freed."""
        for part in self.children:
            part.close()
        super().close()

    def __repr__(self) -> str:
        return "The debugger: run this cell in JupyterLab to open it."

    def _act(self, name: str, *arguments: Any) -> None:
        try:
            with self._notice.watching(is_quiet=True):
                getattr(self._session, f"on_{name}")(*arguments)
                self._draw()
        finally:
            self._screen.send("done")

    def _draw(self) -> None:
        session = self._session
        launch = session.panes[0].timeline.launch
        launch_ids = [*api.traceable_launches(self.case)[-_MOST_LAUNCHES:], launch.launch_id]
        launches = records(self.case.launches[self.case.launches.launch_id.isin(launch_ids)])
        self._screen.threads = render(
            "debugger/threads.html",
            panes=session.panes,
            launches=[(each.launch_id, f"{each.launch_id}: {kernel_name(each.kernel)}") for each in launches],
            grid=sizes_of(launch, "grid"),
            block=sizes_of(launch, "block"),
            problems=[self._name_problem(finding) for finding in session.findings[:_MOST_PROBLEMS]],
            trail=[visit.panes[0] for visit in session.trail[-_TRAIL_SHOWN:]],
            across=self._draw_across(),
        )
        if session.buffer != self._drawn_buffer:
            self._screen.maps = self._draw_buffer(session.buffer) if session.buffer else ""
            self._drawn_buffer = session.buffer

    def _name_problem(self, finding: RowValues) -> str:
        is_nan = finding.reason == Reason.MADE_NAN
        return "First NaN" if is_nan else label(row_at(analyse(self.case).problems, finding.problem_id))

    def _draw_across(self) -> dict[str, Any] | None:
        """A Triton program's tiles are across its threads already, and a race needs the room."""
        pane, *others = self._session.panes
        if pane.timeline.is_tiled or others:
            return None
        chosen = self._session.variable
        variables = self.trace.variables(pane.step)
        names = [name for name, value in variables.items() if isinstance(value, Real)]
        options = [(name, name) for name in dict.fromkeys([*names, chosen]) if name]
        step = pane.timeline.assignment(chosen, variables.get(chosen), pane.step)
        if step is None:
            return {"variable": chosen, "options": options, "map": None}
        if self._across is None or self._across.place != (self.trace.launch_id, self.trace.block):
            self._across = Across(self.case, self.trace.launch_id, self.trace.block)
        drawn, actions = self._across.draw(pane, step)
        line = pane.timeline[step].line
        return {"variable": chosen, "options": options, "map": drawn, "actions": actions, "line": line}

    def _draw_buffer(self, view: BufferView) -> str:
        drawn = refusal = None
        try:
            drawn = self._buffers.draw(view)
        except KitlibError as error:  # The choice of another buffer must stay on show.
            refusal = str(error)
        return render(
            "debugger/buffer.html",
            view=view,
            names=[(name, name) for name in api.buffer_names(self.case, view.launch_id)],
            is_tiled=self._session.panes[0].timeline.is_tiled,
            map=drawn,
            refusal=refusal,
            history=None if view.element is None else self._buffers.history(view),
        )
