"""Reasons why a report with no findings does not mean a program with no faults."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from kitlib.analysis.coverage import SANITIZER_TOOLS
from kitlib.analysis.frame_rows import distinct_values, first, is_among, matching, where
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import reported
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.reference.short_names import base_name
from kitlib.units import plural

_HOW_TO_ATTACH = " Check that the program gets as far as CUDA; if a child process does, add --target-processes all."


class _Stop(NamedTuple):
    summary: str
    """With a place for the names of the sources."""
    advice: str


# The checker worked, and these ended its work early.
STOPS = {
    Reason.STEP_LIMIT: _Stop(
        "A kernel in {} was stopped at max_steps, so the rest of it was not checked.",
        "If the kernel does end, raise max_steps or give it less work. If not, look at the loop's condition.",
    ),
    Reason.ENGINE_LIMIT: _Stop(
        "A launch in {} is too large for the CPU engine, so the rest of it was not checked.",
        "Use a smaller input, or check some of its blocks with sample=64 or --sample 64.",
    ),
    Reason.TIME_LIMIT: _Stop(
        "The check of {} was stopped at its time limit, so there may be more errors.",
        "Raise the timeout, or use a smaller input. On the CPU, sample=64 or --sample 64 runs only 64 blocks a launch.",
    ),
    Reason.CHOSEN_BLOCKS: _Stop(
        "Only some blocks of {} were run, so the others were not checked.",
        "Run it again without blocks= to check them all.",
    ),
    Reason.SAMPLED: _Stop(
        "Only a sample of the blocks of {} was run. What the others would write is missing but counts as written, so "
        "later findings and wrong results may follow from that.",
        "To be sure of those, or that it is clean, run it without sample on a smaller input.",
    ),
    Reason.ENDED_EARLY: _Stop(
        "The program failed before its end in {}, so the rest of it was not checked.",
        "Fix what stopped it, and run it again.",
    ),
    Reason.INTERRUPTED: _Stop(
        "The check of {} was interrupted, so the rest of it was not checked.",
        "If it should have ended by then, look at the condition of the loop that was running. If not, let it run.",
    ),
    Reason.REPLAY_DIFFERS: _Stop(
        "The replay of {} does not show the dump's fault, which is no sign that the kernel is right.",
        "A dump has neither the sizes of buffers nor the memory before the launch. Run the program itself, checked.",
    ),
    Reason.DUMP_LACKS_MEMORY: _Stop(
        "The dump lacks memory that {} needs, so it could not be replayed.",
        "Make another with memory from cudaMalloc: in PyTorch, with PYTORCH_CUDA_ALLOC_CONF unset.",
    ),
    Reason.RECORDING_LIMIT: _Stop(
        "The checker stopped recording in {}, so there may be more errors.",
        "Fix the errors that it did record, or use a smaller input, and run it again.",
    ),
}
# By a source's format: the summary, evidence and advice for one that is not complete.
_CUT_SHORT = {
    "log": (
        "The report in {} stops before its end, so there may be more errors.",
        "It has no closing summary.",
        "Get the whole log. If that is all of it, the tool was stopped or crashed.",
    ),
    "run": (
        "The run of {} did not reach its end, so there may be more errors.",
        "It was stopped by an exception or a limit.",
        "Fix what stopped it, and run it again.",
    ),
    "unreadable": (
        "Nothing could be read from {}.",
        "It is damaged, too large, or of no format that kitlib reads.",
        "Load it alone to see why.",
    ),
}


def checker_did_not_run(case: Case) -> Iterator[Diagnosis]:
    """The tool failed, did not attach, cannot run the code, or was given no kernel."""
    failures = reported(case, "tool_error")
    if len(unsupported := matching(failures, reason=Reason.UNSUPPORTED)):
        yield Diagnosis(
            "high",
            f"The code in {_names(case, unsupported)} uses something that kitlib cannot run, so it was not checked.",
            _quote(unsupported),
            "Check it on a GPU, under compute-sanitizer.",
            {"findings": unsupported},
        )
    if len(failed := where(failures, ~is_among(failures["reason"], [*STOPS, Reason.UNSUPPORTED]))):
        never_attached = failed["reason"].isin([Reason.NEVER_ATTACHED]).any()
        yield Diagnosis(
            "high",
            f"The checker failed in {_names(case, failed)}, so the program was not checked, or not all of it.",
            _quote(failed),
            "Fix that and run it again." + (_HOW_TO_ATTACH if never_attached else ""),
            {"findings": failed},
        )
    sources = case.sources
    is_fault = ~is_among(case.findings["severity"], ["info"])
    signs_of_work = where(case.findings, is_fault | is_among(case.findings["reason"], [Reason.ONLY_CUBLAS]))
    busy = distinct_values(case.launches["source_id"]) + distinct_values(signs_of_work["source_id"])
    idle = where(sources, is_among(sources["format"], ["run"]) & ~is_among(sources["source_id"], busy))
    # A run that was stopped may not have got as far as its first launch.
    if len(idle) and not is_among(failures["reason"], [Reason.TIME_LIMIT, Reason.INTERRUPTED]).any():
        yield Diagnosis(
            "high",
            f"No kernel was launched in {_names(case, idle)}, so nothing was checked.",
            "The run has no launches.",
            "Launch the kernel inside the checked block or script.",
            {"sources": idle},
        )


def report_incomplete(case: Case) -> Iterator[Diagnosis]:
    """The log has no end or shows fewer errors than it counts, or the check was stopped."""
    yield from _not_all_shown(case)
    failures = reported(case, "tool_error")
    stopped = where(failures, is_among(failures["reason"], STOPS))
    unfinished = matching(case.sources, complete=False)
    if stopped.empty and unfinished.empty:
        return
    # A run that says why it stopped needs no second, vaguer caveat.
    is_explained = unfinished["format"].isin(["run"]) & unfinished["source_id"].isin(stopped["source_id"])
    unfinished = unfinished[~is_explained]
    for kind, cut in unfinished.groupby(unfinished["format"].where(unfinished["format"].isin(_CUT_SHORT), "log")):
        summary, evidence, advice = _CUT_SHORT[str(kind)]
        yield Diagnosis("high", summary.format(_names(case, cut)), evidence, advice, {"sources": cut})
    reasons = stopped["reason"]
    if is_among(reasons, [Reason.TIME_LIMIT]).any():  # then that is what interrupted a launch
        reasons = reasons.mask(is_among(reasons, [Reason.INTERRUPTED]), Reason.TIME_LIMIT)
    for reason, same in stopped.groupby(reasons):
        stop = STOPS[Reason(str(reason))]
        yield Diagnosis("high", stop.summary.format(_names(case, same)), _quote(same), stop.advice, {"findings": same})


def _not_all_shown(case: Case) -> Iterator[Diagnosis]:
    sources = case.sources
    if sources["declared_errors"].isna().all():
        return
    printed = case.findings["occurrences"].where(is_among(case.findings["tool"], SANITIZER_TOOLS), 0)
    shown = _total_by_source(case, case.findings, printed)
    # Some releases count the launches that --dump-kernel-launches lists as errors.
    listed = _total_by_source(case, case.launches, case.launches["kernel"].notna().astype(int))
    is_short = (sources["declared_errors"] > shown) & (sources["declared_errors"] != shown + listed)
    if len(short := where(sources, is_short)):
        declared = int(short["declared_errors"].sum())
        seen = int(shown[sources.index.isin(short.index)].sum())
        yield Diagnosis(
            "high",
            f"Only {seen:,} of {plural(declared, 'error')} are shown in {_names(case, short)}.",
            f"The summary counts {declared:,}; {declared:,} − {seen:,} = {declared - seen:,} are not in the text. "
            "Counts and charts cover only those shown, which are not a fair sample.",
            "Run the tool again with --print-limit 0, and keep the whole log.",
            {"sources": short},
        )
    # Racecheck's warnings are not among the declared errors.
    is_warned = (shown + listed == 0) & sources["declared_errors"].eq(0) & (sources["declared_hazards"] > 0)
    if len(warned := where(sources, is_warned)):
        yield Diagnosis(
            "high",
            f"The hazards that the summary counts are not shown in {_names(case, warned)}.",
            "It counts some warnings, and the text has none.",
            "Get the whole log.",
            {"sources": warned},
        )


def _total_by_source(case: Case, rows: pd.DataFrame, counts: pd.Series) -> np.ndarray:
    """For each of the case's sources, the sum of the counts of its rows."""
    totals = counts.groupby(rows["source_id"]).sum().to_dict() if len(rows) else {}
    return np.array([totals.get(source_id, 0) for source_id in case.sources["source_id"]])


def _quote(failures: pd.DataFrame) -> str:
    return " / ".join(failures["message"].dropna().unique()[:3])


def _names(case: Case, rows: pd.DataFrame) -> str:
    sources = where(case.sources, case.sources["source_id"].isin(rows["source_id"]))
    return base_name(first(sources).name or "the input") if len(sources) == 1 else plural(len(sources), "source")
