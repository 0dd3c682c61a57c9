"""Ways for a rule to pick rows that belong together."""

import re
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import (
    RowValues,
    distinct_values,
    first,
    firsts_of_groups,
    group_numbers,
    is_among,
    matching,
    where,
)
from kitlib.case import Case
from kitlib.case.schema import conform

MOST_GROUPS = 100
MOST_PER_PROBLEM = 10
"""How many separate runs of faults, or failed allocations, one rule looks at: in all, and for one problem."""


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def once_per_case(
    function: Callable[Concatenate[Case, _Arguments], _Result],
) -> Callable[Concatenate[Case, _Arguments], _Result]:
    """For what several rules ask. Only for an analysis's own Case, whose frames never change."""
    results: WeakKeyDictionary[Case, dict[Any, _Result]] = WeakKeyDictionary()

    @wraps(function)
    def remembering(case: Case, /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        known = results.setdefault(case, {})
        key = (arguments, tuple(keywords.items()))
        if key not in known:
            known[key] = function(case, *arguments, **keywords)
        return known[key]

    return remembering


@once_per_case
def reported(case: Case, *kinds: str, errors: tuple[str, ...] = (), reasons: tuple[str, ...] = ()) -> pd.DataFrame:
    """The findings that have one of the kinds, error names or reasons, bar echoes and notes."""
    findings = case.findings
    matches = [
        is_among(findings[column], wanted)
        for column, wanted in {"kind": kinds, "error_name": errors, "reason": reasons}.items()
        if wanted and not _values_in(case, column).isdisjoint(wanted)
    ]
    if not matches:
        return _no_findings(case)
    is_note = is_among(findings["severity"], ["info"])
    return where(findings, np.logical_or.reduce(matches) & findings["caused_by"].array.isna() & ~is_note)


@once_per_case
def _values_in(case: Case, column: str) -> set[str]:
    return set(distinct_values(case.findings[column]))


@once_per_case
def _no_findings(case: Case) -> pd.DataFrame:
    return case.findings.iloc[:0]


def groups(findings: pd.DataFrame, *columns: str) -> Iterator[pd.DataFrame]:
    """The findings of each problem, split further by `columns`. Every problem gets a turn before any gets two."""
    if findings.empty:
        return
    numbers = group_numbers(findings, ["problem_id", *columns])
    if not numbers.any():
        yield findings
        return
    problems = pd.Series(findings["problem_id"].array[firsts_of_groups(numbers)])
    turns = problems.groupby(problems).cumcount()
    for chosen in turns[turns < MOST_PER_PROBLEM].sort_values(kind="stable").index[:MOST_GROUPS]:
        yield where(findings, numbers == chosen)


def split_by(rows: pd.DataFrame, *columns: str) -> Iterator[pd.DataFrame]:
    """The rows that are alike in these columns, in order of appearance, and whatever their problem."""
    numbers = group_numbers(rows, columns)
    for chosen in range(min(numbers.max(initial=-1) + 1, MOST_GROUPS)):
        yield where(rows, numbers == chosen)


def hazards_of(case: Case, races: pd.DataFrame) -> pd.DataFrame:
    return where(case.hazards, case.hazards["finding_id"].isin(races["finding_id"]))


def spans_blocks(hazards: pd.DataFrame) -> np.ndarray:
    """For each hazard, whether its two threads are known to be of different blocks."""
    differs = [hazards[f"first_block_{axis}"] != hazards[f"second_block_{axis}"] for axis in "xyz"]
    return np.logical_or.reduce([each.to_numpy(bool, na_value=False) for each in differs])


def source_of(case: Case, finding: RowValues) -> RowValues:
    """The row of `sources` that a finding came from; all None if the case lacks it."""
    sources = matching(case.sources, source_id=finding.source_id)
    return first(sources if len(sources) else conform("sources", {"source_id": [None]}))


def numbers_in(text: str) -> list[int]:
    """Of a `shape` or `strides`."""
    return [index for index in indices_in(text) if index is not None]


def indices_in(text: str) -> list[int | None]:
    """Of `indices`, which has None for an axis that is sliced."""
    return [None if word == "None" else int(word) for word in re.findall(r"-?\d{1,20}|None", text)]


def is_on(source: RowValues, setting: str) -> bool:
    """Whether a source shows that a setting, such as `expandable_segments`, is on."""
    return setting in (source.settings or "").split()


def count(findings: pd.DataFrame) -> int:
    return int(findings["occurrences"].to_numpy("int64", na_value=1).sum())
