"""What running each of an autotuner's configurations has shown."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import first, having
from kitlib.analysis.phrases import place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import groups, reported
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural


def configurations_disagree(case: Case) -> Iterator[Diagnosis]:
    """From the same inputs, two configurations leave different values, or write different elements."""
    for run in _by_problem(case, Reason.CONFIGURATIONS_DISAGREE):
        finding = first(run)
        yield Diagnosis(
            "high",
            f"What {place(finding)} leaves in {finding.subject} depends on which configuration the autotuner picks.",
            f"{finding.message}. They differ in {plural(finding.occurrences or 1, 'element')}.",
            "Make the grid a function of the configuration, as in lambda meta: (triton.cdiv(n, meta['BLOCK']),). If "
            "the kernel needs a block to hold a whole row, drop the smaller ones with prune_configs_by=.",
            {"findings": run},
        )


def tuning_accumulates(case: Case) -> Iterator[Diagnosis]:
    """A kernel updates a tensor that the autotuner neither clears nor restores between its launches."""
    for run in _by_problem(case, Reason.TUNING_ACCUMULATES):
        finding = first(run)
        yield Diagnosis(
            "high",
            f"{place(finding)} updates {finding.subject} again in each launch that the autotuner times.",
            f"{finding.message}. On a GPU it times many, so the first call with each key gives a wrong result.",
            f'Give triton.autotune reset_to_zero=["{finding.subject}"] if it starts from zero, or else '
            f'restore_value=["{finding.subject}"].',
            {"findings": run},
        )


def _by_problem(case: Case, reason: Reason) -> Iterator[pd.DataFrame]:
    return groups(having(reported(case, reasons=(reason,)), "subject", "message"))
