"""One problem up close: its causes, its source lines, its backtrace and its place in the log."""

import itertools
import re
from dataclasses import dataclass

from kitlib.analysis import Analysis, analyse
from kitlib.analysis.frame_rows import RowValues, distinct_values, first, matching, records, row_at
from kitlib.analysis.phrases import first_few
from kitlib.analysis.selection import source_of
from kitlib.analysis.sites import telling_frames
from kitlib.case import Case
from kitlib.errors import KitlibError
from kitlib.reference.lookup import explain
from kitlib.reference.short_names import short_name
from kitlib.views.chains import chain_lines
from kitlib.views.listing import listing
from kitlib.views.words import base_name, counted, one_line, place

_CONTEXT = 2
_MOST_FRAMES = 30
_LOG_LINES = 6


@dataclass(frozen=True)
class Detail:
    label: str
    message: str
    causes: list[RowValues]
    meaning: str
    """What its error or Xid stands for, where no cause says more."""
    code: list[tuple[int, str, bool]]
    """Each line's number and text, and whether it is the problem's own."""
    chain: list[str]
    """The steps that led to its fault."""
    backtrace: list[str]
    log: list[str]


def label(problem: RowValues) -> str:
    """A row of `kitlib.problems` in a few words."""
    location = [one_line(problem.kernel, 60), place(problem.file, problem.line)]
    kind = "note" if problem.severity == "info" else problem.kind or "other"
    return " · ".join(filter(None, [counted(problem.occurrences, kind), *location]))


def seen_in(analysis: Analysis, problem_id: int) -> str:
    """Which of several sources show a problem."""
    names = analysis.sources_of(problem_id)
    return first_few([base_name(name) for name in names], 3) if names else ""


def detail_of(case: Case, problem_id: int) -> Detail:
    analysis = analyse(case)
    problem = row_at(analysis.problems, problem_id)
    finding = analysis.first_findings[problem_id]
    causes = [cause for cause in records(analysis.causes) if problem_id in cause.problem_ids]
    beside = [cause for cause in records(analysis.causes) if _is_loose_in(case, cause, finding.source_id)]
    return Detail(
        label=label(problem),
        message=one_line(problem.message, 1000),
        causes=causes + beside,
        meaning="" if causes else meaning(finding),
        code=_code(case, finding),
        chain=chain_lines(case, finding),
        backtrace=_backtrace(case, finding),
        log=_log(case, finding),
    )


def _is_loose_in(case: Case, cause: RowValues, source_id: int) -> bool:
    """Whether it rests on that source's launches, GPUs or memory, and on no finding, so it may be any problem's."""
    cited = (case.frames[name].source_id[labels] for name, labels in cause.rows.items())
    return not cause.problem_ids and any((sources == source_id).any() for sources in cited)


def meaning(finding: RowValues) -> str:
    """The reference's words on a finding's Xid or error, if it has any."""
    if finding.xid is None and finding.error_name is None:
        return ""
    try:
        meanings = explain(finding.error_name) if finding.xid is None else explain(xid=finding.xid)
    except KitlibError:
        return ""
    return first(meanings).description


def _code(case: Case, finding: RowValues) -> list[tuple[int, str, bool]]:
    hazards = matching(case.hazards, finding_id=finding.finding_id)
    marked = set() if finding.line is None else {finding.line}
    for side in ("first", "second"):
        marked.update(distinct_values(matching(hazards, **{f"{side}_file": finding.file})[f"{side}_line"]))
    near = {line + step for line in marked for step in range(-_CONTEXT, _CONTEXT + 1)}
    lines = listing(case, finding.file, finding.source_id)
    return [(line, one_line(lines[line].expandtabs(4), 200), line in marked) for line in sorted(near) if line in lines]


def _backtrace(case: Case, finding: RowValues) -> list[str]:
    frames = matching(case.backtraces, stack_id=finding.stack_id)
    if source_of(case, finding).format == "torch-snapshot":
        frames = telling_frames(frames, is_python=True)
    frames = frames.sort_values(["side", "depth"], ascending=[False, True])
    lines = [
        f"{one_line(frame.side):<7}{one_line(short_name(one_line(frame.function)), 80) or '?'}  "
        + (place(frame.file, frame.line or None) or place(frame.module, None))
        for frame in records(frames, _MOST_FRAMES)
    ]
    return [*lines, f"… and {len(frames) - len(lines):,} more"] if len(frames) > len(lines) else lines


def _log(case: Case, finding: RowValues) -> list[str]:
    if finding.log_line is None:
        return []
    lines = enumerate(re.finditer(r".*\n|.+", case.texts.get(finding.source_id, "")), 1)
    start = max(0, finding.log_line - 1)
    excerpt = itertools.islice(lines, start, start + _LOG_LINES)
    return [f"{number:>4}  {one_line(line[0], 160).rstrip()}" for number, line in excerpt]
