"""The workbench: filters, problems, charts and frames, linked."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ipywidgets
import pandas as pd

import kitlib
from kitlib import analysis
from kitlib.analysis.frame_rows import records
from kitlib.case import Case
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.sharing.saving import save
from kitlib.units import plural
from kitlib.views.caveats import Excerpt
from kitlib.views.charts import CHARTS, fitting_charts
from kitlib.views.charts.grid_indices import drawn_grid, name_index
from kitlib.views.detail import detail_of, label, seen_in
from kitlib.views.memory_browser import packed_history
from kitlib.views.reports import report
from kitlib.views.templating import render
from kitlib.views.verdict import MOST_CAUSES, verdict_on
from kitlib.views.words import base_name, kernel_name, spoken
from kitlib.widgets import narrowing
from kitlib.widgets.additions import add_uploads
from kitlib.widgets.intake import Intake, Upload
from kitlib.widgets.parts import Chart, Download, MemoryBrowser, Notice, PageSetup, dropdown, row
from kitlib.widgets.table import Table

_MOST_OPTIONS = 500
_DEBUG = "debug"
_ALL = object()
"""The value of the option "all". To ipywidgets, None is no option at all, which shows as a blank."""


def workbench(case: CaseLike | None = None) -> "Workbench":
    """Linked widgets for looking through evidence: filters, problems, charts and frames.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load. More evidence can be pasted or
        uploaded, so it may be left out.

    Returns
    -------
    Workbench
        A widget. Its `case` is all the evidence, and its `selection` is the table's rows as a DataFrame.

    Examples
    --------
    >>> bench = kitlib.workbench("data/memcheck_wrapped.log")
    >>> len(bench.selection)
    100
    """
    return Workbench(Case.from_rows() if case is None else as_case(case))


class Workbench(ipywidgets.VBox):
    """`case` is all the evidence, uploads included; `selection` is the table's rows."""

    def __init__(self, case: Case) -> None:
        self._updating = True
        self._block: tuple[int, ...] | None = None
        self._intake = ipywidgets.Accordion([Intake(self._take)], titles=["Add evidence"])
        self._intake.selected_index = None if len(case.sources) else 0
        self._intake_notice = Notice()
        self._filters = {name: dropdown(name, "190px") for name in ("Source", "Kernel", "Launch", "Kind")}
        self._remove = ipywidgets.Button(description="Remove source", tooltip="Take out the source that is picked")
        self._replay = ipywidgets.Button(
            icon="play", tooltip="Run them again on the CPU, and add the result", layout={"width": "auto"}
        )
        self._notice = Notice()
        self._problem = ipywidgets.Select(layout={"width": "auto"})
        self._detail = ipywidgets.HTML()
        self._chart_name = ipywidgets.ToggleButtons(options=list(CHARTS), style={"button_width": "90px"})
        self._chart = Chart(on_block=lambda block: self._update(self._pick_block, block))
        self._memory = MemoryBrowser()
        self._debugger = ipywidgets.VBox()
        self._all_blocks = ipywidgets.Button(
            icon="times", tooltip="Show every block's rows", layout={"width": "fit-content", "max_width": "99%"}
        )
        self._table = Table()
        controls = row(*self._filters.values(), self._remove, self._replay)
        above = [self._intake, self._intake_notice, controls, self._notice]
        middle = [self._problem, self._detail, self._chart_name, self._chart, self._memory, self._debugger]
        below = [self._all_blocks, self._table, *self._build_downloads()]
        super().__init__([*above, *middle, *below, PageSetup()])
        self.add_class("kitlib-widget")

        for control in self._filters.values():
            control.observe(lambda _: self._update(self._filter), "value")
        self._remove.on_click(lambda _: self._update(self._remove_source))
        self._replay.on_click(lambda _: self._update(self._add_replay))
        self._problem.observe(lambda _: self._update(self._pick_problem), "value")
        self._chart_name.observe(lambda _: self._update(self._draw), "value")
        self._all_blocks.on_click(lambda _: self._update(self._pick_block, None))
        self._open(case)
        self._updating = False

    @property
    def selection(self) -> pd.DataFrame:
        """The frame in the table, on all its pages, as the filters, the problem and the block have narrowed it."""
        return self._table.rows.copy()

    def __repr__(self) -> str:
        return "The workbench: run this cell in JupyterLab to open it."

    def _update(self, step: Callable[..., None], *arguments: Any) -> None:
        """Run `step` for the user. The controls that it sets in passing start no update of their own."""
        if not self._updating:
            self._updating = True
            try:
                with self._notice.watching():
                    step(*arguments)
            finally:
                self._updating = False

    def _take(self, uploads: list[Upload]) -> bool:
        """Add what is new evidence, and say whether all of it was."""
        with self._intake_notice.watching() as complaints:
            case, refusals = add_uploads(self.case, uploads)
            complaints += refusals
            if len(case.sources) > len(self.case.sources):
                self._update(self._open, case)
        if not complaints:
            self._intake.selected_index = None
        return not complaints

    def _remove_source(self) -> None:
        self._intake_notice.value = ""
        self._open(narrowing.only_sources(self.case, set(self.case.sources.source_id) - {self._picked("Source")}))

    def _add_replay(self) -> None:
        self._open(self.case + kitlib.replay(self.case))
        self._filters["Source"].value = self.case.sources.source_id.iloc[-1]
        self._filter()

    def _picked(self, name: str) -> Any:
        """The value of a filter, or of "Problem"; None is "all"."""
        value = self._problem.value if name == "Problem" else self._filters[name].value
        return None if value is _ALL else value

    def _is_within_source(self) -> bool:
        """Whether a filter leaves out some of a source's findings."""
        return any(self._picked(name) is not None for name in ("Kernel", "Launch", "Kind"))

    # Each of the next steps narrows the result of the one before it, and calls the one after it.

    def _open(self, case: Case) -> None:
        self.case = case
        sources = case.sources.head(_MOST_OPTIONS)[["source_id", "name"]].to_numpy()
        launches = case.launches.head(_MOST_OPTIONS)[["launch_id", "kernel"]].to_numpy()
        kernels = pd.concat([case.findings.kernel, case.launches.kernel]).dropna().unique()[:_MOST_OPTIONS]
        options: dict[str, list[tuple[str, Any]]] = {
            "Source": [(f"{number}: {base_name(name)}", number) for number, name in sources],
            "Kernel": [(name, name) for name in sorted(set(map(kernel_name, kernels)))],
            "Launch": [(f"{number}: {kernel_name(name)}", number) for number, name in launches],
            "Kind": [(spoken(kind), kind) for kind in case.findings.kind.dropna().unique()],
        }
        for name, control in self._filters.items():
            control.options = [("all", _ALL), *options[name]]
            control.index = 0
        self._chart_name.options = [*CHARTS, _DEBUG] if case.inputs or case.recordings else list(CHARTS)
        self._replay.description = f"Replay {plural(len(case.recordings), 'recorded launch')}"
        self._replay.layout.display = None if case.recordings else "none"
        self._filter()

    def _filter(self) -> None:
        """What the filters leave is analysed afresh, since a problem of the whole may span sources and launches."""
        source = self._picked("Source")
        self._remove.disabled = source is None
        whole = self.case if source is None else narrowing.by_sources(self.case, [source])
        part: Case = Excerpt(**whole.frames, texts=whole.texts, recordings={}, inputs={}, whole=whole)
        if self._picked("Launch") is not None:
            part = narrowing.by_launch(part, self._picked("Launch"))
        if self._picked("Kernel") is not None:
            part = narrowing.by_kernel(part, self._picked("Kernel"))
        self._analysed = whole if len(part.findings) == len(whole.findings) else part
        self._owners = analysis.analyse(self._analysed).findings[["finding_id", "problem_id", "source_id"]]
        # A kind only picks among the problems: a finding of one kind may be explained by one of another.
        if self._picked("Kind") is not None:
            part = narrowing.by_findings(part, part.findings.finding_id[part.findings.kind == self._picked("Kind")])
        self._filtered = part

        left = self._owners.problem_id[self._owners.finding_id.isin(part.findings.finding_id)]
        problems = analysis.problems(self._analysed)
        self._problems = problems[problems.problem_id.isin(left)]
        self._overview = self._describe(whole)
        analysed = analysis.analyse(self._analysed)
        options = [
            (" · ".join(filter(None, [label(problem), seen_in(analysed, problem.problem_id)])), problem.problem_id)
            for problem in records(self._problems, _MOST_OPTIONS)
        ]
        self._problem.options = [(f"All problems ({len(self._problems):,})", _ALL), *options]
        self._problem.index = 0
        self._problem.rows = min(len(options) + 2, 6)
        self._pick_problem()

    def _describe(self, whole: Case) -> str:
        """The verdict above the chart, with the causes of the listed problems. The list stands for its table."""
        verdict = replace(verdict_on(whole), problems=[], notes=[], left_out=[])
        if self._is_within_source():
            listed = set(self._problems.problem_id)
            causes = records(analysis.analyse(self._analysed).causes)
            verdict = replace(
                verdict,
                headline=f"{verdict.headline}; the filters leave {plural(len(listed), 'problem')}",
                causes=[cause for cause in causes if listed.intersection(cause.problem_ids)][:MOST_CAUSES],
            )
        return render("verdict.html", verdict=verdict)

    def _pick_problem(self) -> None:
        problem_id = self._picked("Problem")
        if problem_id is None:
            self._source_ids = None if self._picked("Source") is None else [self._picked("Source")]
            self._shown = self._filtered
            self._detail.value = self._overview
        else:
            findings = self._owners[self._owners.problem_id == problem_id]
            self._source_ids = findings.source_id.unique().tolist()
            context = narrowing.by_sources(self.case, self._source_ids).sources.source_id
            sources = narrowing.to_rows_of_sources(self._filtered, set(context))
            self._shown = narrowing.by_findings(sources, findings.finding_id)
            self._detail.value = render("problem.html", detail=detail_of(self._analysed, problem_id))
        if self._chart_name.value != _DEBUG:
            self._chart_name.value = fitting_charts(self._shown)[0]
        self._pick_block(None)

    def _pick_block(self, block: tuple[int, ...] | None) -> None:
        self._block = block
        rows = self._shown
        if block is not None:
            rows = narrowing.by_block(rows, block)
            self._all_blocks.description = self._name_block(block)
        self._all_blocks.layout.display = "none" if block is None else None
        # The charts need other sources' context and the stacks of allocations; the table shows only what was picked.
        if self._source_ids is not None:
            rows = narrowing.to_rows_of_sources(rows, self._source_ids)
        if self._is_within_source() or self._picked("Problem") is not None or block is not None:
            rows = narrowing.to_stacks_of_findings(rows)
        self._table.show(rows.frames)
        self._draw()

    def _name_block(self, block: tuple[int, ...]) -> str:
        """A block belongs to the launch that the chart shows, so picking one narrows the table to that launch too."""
        focus = analysis.analyse(self._shown).focus
        if focus is None:
            return f"Only block {block}"
        launches = pd.concat([focus.findings.launch_id, focus.accesses.launch_id]).dropna()
        names = self.case.sources.name[self.case.sources.source_id.isin(focus.source_ids)]
        which = f"launch {launches.iloc[0]}" if len(launches) else f"in {base_name(names.iloc[0])}"
        return f"Only block {name_index(block, drawn_grid(focus))} of {kernel_name(focus.kernel)}, {which}"

    def _draw(self) -> None:
        name = self._chart_name.value
        history = packed_history(self._shown) if name == "timeline" else None
        self._memory.show(history)
        self._chart.layout.display = "none" if history or name == _DEBUG else None
        for debugger in self._debugger.children:
            debugger.close()
        self._debugger.children = []
        if name == _DEBUG:
            # It brings in the engine, which a workbench of logs does without.
            from kitlib.widgets.debugging.debugger import debug_part

            self._debugger.children = [debug_part(self.case, self._shown)]
        elif not history:
            self._chart.show(CHARTS[name](self._shown, **({"block": self._block} if name == "blocks" else {})))

    def _build_downloads(self) -> list[ipywidgets.Widget]:
        private = ipywidgets.Checkbox(description="without personal details", indent=False, layout={"width": "auto"})
        notice = Notice()

        def button(text: str, name: str, write: Callable[..., object]) -> Download:
            return Download(text, name, lambda path: write(self.case, path, redact=private.value), notice)

        buttons = [button("Download report", "report.html", report), button("Download case file", "case.kitcase", save)]
        return [row(*buttons, private), notice]
