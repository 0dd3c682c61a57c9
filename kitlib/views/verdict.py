"""What a Case says when it is shown: causes first, then grouped problems."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from kitlib.analysis import Analysis, analyse
from kitlib.analysis.frame_rows import RowValues, records
from kitlib.analysis.languages import kernel_vocabulary
from kitlib.analysis.phrases import thread_of
from kitlib.analysis.rules.caveats import STOPS
from kitlib.analysis.steps import Step
from kitlib.case import Case
from kitlib.units import plural
from kitlib.views.chains import values_behind
from kitlib.views.detail import meaning, seen_in
from kitlib.views.hints import ON_A_PAGE, Hints, in_python
from kitlib.views.listing import listing
from kitlib.views.templating import render
from kitlib.views.words import base_name, one_line

MOST_CAUSES = 8
_MOST_CAVEATS = 4
_MOST_NOTES = 5
_MOST_SOURCES = 4


class ProblemSummary(NamedTuple):
    """A row of `kitlib.problems`, with what the verdict says about it."""

    problem_id: int
    kind: str
    severity: str
    kernel: str | None
    file: str | None
    line: int | None
    occurrences: int
    echoes: int
    message: str | None
    code: str
    """The text of its line."""
    sources: str
    """Which show it, if the case has several."""
    first_thread: str
    values: str
    """Those of that thread that led to it."""
    chart: str
    """The call that draws its other threads, where the reader can make it."""
    figures: str
    meaning: str
    """What its error or Xid stands for. Like `figures`, it is empty where a cause says more."""


@dataclass(frozen=True)
class Verdict:
    status: str
    headline: str
    coverage: str
    """For a clean case: what was checked, and what the check could not see."""
    causes: list[RowValues]
    caveats: list[RowValues]
    endings: list[str]
    """The errors that logs end in, where no finding stands for them."""
    problems: list[ProblemSummary]
    notes: list[ProblemSummary]
    """The problems of severity `info`."""
    steps: list[Step]
    problems_left_out: int
    left_out: list[str]
    evidence: str
    frames: str
    """Which frames have rows. It is only for someone who has the Case at hand."""


def as_text(case: Case, hints: Hints | None = None) -> str:
    return render("verdict.txt", verdict=verdict_on(case, hints or in_python(case)))


def as_html(case: Case, hints: Hints | None = None) -> str:
    return render("verdict.html", verdict=verdict_on(case, hints or in_python(case)))


def verdict_on(case: Case, hints: Hints = ON_A_PAGE, most_problems: int = 10) -> Verdict:
    analysis = analyse(case)
    rows = records(analysis.problems)
    problems = [row for row in rows if row.severity != "info"]
    notes = [row for row in rows if row.severity == "info" and not row.suppressed]
    hidden = [
        (len(analysis.causes) - MOST_CAUSES, "more cause", "diagnose"),
        (len(analysis.caveats) - _MOST_CAVEATS, "more caveat", "diagnose"),
        (len(problems) - most_problems, "more problem", "problems"),
        (len(notes) - _MOST_NOTES, "more note", "problems"),
        (len(rows) - len(problems) - len(notes), "suppressed problem", "problems"),
    ]
    return Verdict(
        status=analysis.status,
        headline=_headline(analysis, problems),
        coverage=_coverage(analysis),
        causes=records(_advised(analysis.causes.head(MOST_CAUSES), hints)),
        caveats=records(analysis.caveats, _MOST_CAVEATS),
        endings=analysis.endings[:_MOST_CAVEATS],
        problems=_summaries(analysis, problems[:most_problems], hints),
        notes=_summaries(analysis, notes[:_MOST_NOTES], hints),
        steps=[hints.step(step) for step in analysis.next_steps],
        problems_left_out=max(len(problems) - most_problems, 0),
        left_out=[
            _left_out(count, noun, hints.call(f"kitlib.{name}(case)")) for count, noun, name in hidden if count > 0
        ],
        evidence=" ".join(filter(None, [_evidence(case), _recorded(case, hints), _debuggable(case, hints)])),
        frames=_frames(case) if hints.in_python else "",
    )


def _advised(causes: pd.DataFrame, hints: Hints) -> pd.DataFrame:
    return causes.assign(advice=[*map(hints.renamed, causes.advice)]) if hints.variable else causes


def _left_out(count: int, noun: str, call: str) -> str:
    return f"{plural(count, noun)} in {call}." if call else f"Not shown: {plural(count, noun)}."


def _recorded(case: Case, hints: Hints) -> str:
    if not case.recordings:
        return ""
    call = "kitlib replay" if hints.files else hints.call("kitlib.replay(case)")
    return f"Holds {plural(len(case.recordings), 'recorded launch')}{call and f', for {call}'}."


def _debuggable(case: Case, hints: Hints) -> str:
    call = hints.call("kitlib.debug(case)")
    is_kept = case.findings.launch_id[case.findings.block_x.notna()].isin([*case.inputs, *case.recordings]).any()
    return f"{call} steps through the kernels." if call and is_kept else ""


def _summaries(analysis: Analysis, problems: list[RowValues], hints: Hints) -> list[ProblemSummary]:
    case = analysis.case
    summaries: list[ProblemSummary] = []
    for problem in problems:
        finding = analysis.first_findings[problem.problem_id]
        explanation = "" if problem.problem_id in analysis.explained else meaning(finding)
        # Several problems with one error need its meaning once.
        is_told = any(earlier.meaning == explanation for earlier in summaries)
        summary = ProblemSummary(
            problem_id=problem.problem_id,
            # A check that met a limit did not fail.
            kind="stopped_check" if finding.reason in STOPS else problem.kind or "other",
            severity=problem.severity or "error",
            kernel=problem.kernel,
            file=problem.file,
            line=problem.line,
            occurrences=problem.occurrences,
            echoes=problem.echoes,
            message=problem.message,
            code=one_line(listing(case, problem.file, finding.source_id).get(problem.line, "").strip(), 120),
            sources=seen_in(analysis, problem.problem_id),
            first_thread=thread_of(finding, kernel_vocabulary(case, finding).units),
            values=values_behind(case, finding),
            chart=hints.call(_chart_of(case, finding)),
            figures=analysis.figures_of(problem.problem_id),
            meaning="" if is_told else explanation,
        )
        summaries.append(summary)
    return summaries


def _chart_of(case: Case, finding: RowValues) -> str:
    if finding.kind == "race":
        return "kitlib.plot.races(case)"
    is_one_of_several = len(case.launches) > 1 and finding.launch_id is not None
    return f"kitlib.plot.blocks(case, launch={finding.launch_id})" if is_one_of_several else "kitlib.plot.blocks(case)"


def _headline(analysis: Analysis, problems: list[RowValues]) -> str:
    case = analysis.case
    if analysis.status == "findings":
        times = sum(problem.occurrences for problem in problems)
        if not times:
            return "No error is reported, but the numbers show a fault"
        seen = f", seen {times:,} times" if times > len(problems) else ""
        return plural(len(problems), "problem") + seen
    if case.sources.empty:
        return "Not checked: there is no evidence"
    if (case.sources.format == "unknown").all():
        return "Not checked: nothing was recognised"
    if (case.sources.format == "source").all():
        return "Not checked: source code alone is no evidence; run it, or load its log"
    if analysis.endings and analysis.caveats.empty:
        return "Not checked: the program failed, and the log does not show that CUDA is why"
    if analysis.status == "not checked":
        return "Not checked: the evidence is incomplete"
    return "Clean: no problem found" if analysis.coverage else "No problem shows, but no kernel was checked"


def _coverage(analysis: Analysis) -> str:
    if analysis.status != "clean" or analysis.coverage is None:
        return ""
    return f"Checked for {_listed(analysis.coverage.checked)}. Not seen: {'; '.join(analysis.coverage.unseen)}."


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _evidence(case: Case) -> str:
    sources = [
        f"{base_name(source.name)} ({one_line(source.format if source.origin in (None, 'file') else source.origin)})"
        for source in records(case.sources, _MOST_SOURCES)
    ]
    if len(case.sources) > _MOST_SOURCES:
        sources.append(f"{len(case.sources) - _MOST_SOURCES:,} more")
    sentences = [f"From {', '.join(sources)}."] if sources else []
    if len(case.accesses):
        accesses = plural(case.accesses.occurrences.sum(), "access")
        sentences.append(f"Counted {accesses} in {plural(case.accesses.launch_id.nunique(), 'launch')}.")
    return " ".join(sentences)


def _frames(case: Case) -> str:
    frames = [name for name, frame in case.frames.items() if len(frame) and name != "sources"]
    return f"Frames with rows: {', '.join(frames)}." if frames else ""
