"""Assertions that failed in device code, by what they check."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, where
from kitlib.analysis.phrases import place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, groups, is_on, reported, source_of
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural


def index_out_of_range(case: Case) -> Iterator[Diagnosis]:
    """An assertion that checks an index has failed."""
    checks = reported(case, reasons=(Reason.INDEX_CHECK, Reason.LABEL_CHECK))
    # A core dump lacks the condition, which the program's own output has.
    kernels = checks["kernel"].str.split("::").str[-1]
    is_told_better = checks["subject"].isna() & kernels.isin(kernels[checks["subject"].notna()].dropna())
    for run in groups(where(checks, ~is_told_better)):
        failure = first(run)
        if failure.reason == Reason.LABEL_CHECK:
            summary = f"{place(failure)} was given a label that is out of range."
            advice = "Compare the lowest and highest label in the input with the number of classes."
        else:
            summary = f"{place(failure)} was given an index that is out of range."
            advice = "Compare the lowest and highest index in the input with the length."
        yield Diagnosis("high", summary, _tally(run), advice + _late_traceback(case, failure), {"findings": run})


def bad_values(case: Case) -> Iterator[Diagnosis]:
    """An assertion that checks for NaN, infinity or a probability has failed."""
    for run in groups(reported(case, reasons=(Reason.VALUE_CHECK, Reason.PROBABILITY_CHECK))):
        failure = first(run)
        if failure.reason == Reason.PROBABILITY_CHECK:
            summary = f"{place(failure)} was given a value that is NaN or no probability."
            advice = "Look for a missing sigmoid or softmax, and for NaN from an earlier step."
        else:
            summary = f"{place(failure)} was given a bad value, such as NaN or infinity."
            advice = (
                "The value comes from an earlier step: find the first result that is not finite. The usual sources are "
                "float16 overflow (try bfloat16 or float32), a division by zero, and damaged weights."
            )
        yield Diagnosis("high", summary, _tally(run), advice + _late_traceback(case, failure), {"findings": run})


def _tally(run: pd.DataFrame) -> str:
    # The condition is shown as code, which a backtick in it would end.
    condition = (first(run).subject or "").replace("`", "'")
    check = f"The check `{condition}`" if condition else "The check"
    return f"{check} failed {plural(count(run), 'time')}."


def _late_traceback(case: Case, failure: RowValues) -> str:
    source = source_of(case, failure)
    if source.origin in ("cpu", "gpu") or is_on(source, "CUDA_LAUNCH_BLOCKING"):
        return ""
    return " A Python traceback points at a later call, unless CUDA_LAUNCH_BLOCKING=1 is set."
