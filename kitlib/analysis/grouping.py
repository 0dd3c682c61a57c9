"""Thousands of findings folded into a few problems, by kind and by the user's own line."""

from typing import Any

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import firsts_of_groups, group_numbers, records
from kitlib.analysis.sites import own_frames
from kitlib.case import Case
from kitlib.reference.ownership import is_own_code
from kitlib.reference.short_names import base_name, short_name

_PLACE = ["kernel", "file", "line"]
_NATURE = ["kind", "error_name", "api", "xid", "pci_bus_id", "reason", "subject", "suppressed"]
"""With its place, what makes a problem the same one."""


def fold(findings: pd.DataFrame) -> pd.DataFrame:
    """The problems of findings that `assign` has placed."""
    problem_ids = findings["problem_id"].to_numpy("int64", na_value=-1)
    is_echo = ~findings["caused_by"].array.isna()
    own = np.flatnonzero(~is_echo)
    echoes = np.flatnonzero(is_echo & (problem_ids >= 0))
    leaders = first_positions(findings)
    worst = _first_of_each(own[findings["severity"].array[own].argsort(kind="stable")], problem_ids)
    counts = findings["occurrences"].to_numpy("int64", na_value=1)

    def of_leaders(*columns: str) -> dict[str, object]:
        return {column: findings[column].array[leaders] for column in columns}

    def total(positions: np.ndarray) -> object:
        totals = np.zeros(len(leaders), np.int64)
        np.add.at(totals, problem_ids[positions], counts[positions])
        return pd.array(totals, "Int64")

    return pd.DataFrame(
        {
            **of_leaders("problem_id", "kind"),
            "severity": findings["severity"].array[worst],
            **of_leaders(*_PLACE),
            "occurrences": total(own),
            "echoes": total(echoes),
            **of_leaders("message", "finding_id", "suppressed"),
        }
    )


def first_positions(findings: pd.DataFrame) -> np.ndarray:
    """For each problem in turn, where its first finding is among those that `assign` has placed."""
    own = np.flatnonzero(findings["caused_by"].array.isna())
    return _first_of_each(own, findings["problem_id"].to_numpy("int64", na_value=-1))


def _first_of_each(positions: np.ndarray, problem_ids: np.ndarray) -> np.ndarray:
    """For each problem in turn, the first of the positions that is one of its findings."""
    numbers, problems = pd.factorize(problem_ids[positions])
    return positions[firsts_of_groups(numbers)][problems.argsort()]


def assign(case: Case) -> pd.DataFrame:
    """The findings with the user's own kernel, file and line, and a `problem_id`. An echo gets that of its cause."""
    findings = case.findings
    if findings.empty:
        return findings.assign(problem_id=findings["finding_id"])
    # Names and stacks are looked at once for each distinct report, not once for each finding.
    report = group_numbers(findings, [*_NATURE, *_PLACE, "stack_id", "severity", "caused_by"])
    leaders = firsts_of_groups(report)
    reports = findings if len(leaders) == len(findings) else findings.take(leaders)
    places = _own_places(case, reports)
    problem_ids = _problem_ids(reports, places)
    own = {}
    for column in _PLACE:
        dtype: Any = findings[column].dtype
        own[column] = pd.array([place[column] for place in places], dtype).take(report)
    findings = findings.assign(**own, problem_id=pd.array(problem_ids, "Int64").take(report))
    echoes = findings["caused_by"].dropna()
    if len(echoes):
        problem_of = findings["problem_id"].set_axis(findings["finding_id"])
        findings.loc[echoes.index, "problem_id"] = echoes.map(problem_of)
    return findings


def _own_places(case: Case, reports: pd.DataFrame) -> list[dict[str, Any]]:
    """The kernel's short name, and the report's line or, if that is a library's, the user's line in its backtrace."""
    frames = {frame.label: frame for frame in records(own_frames(case))} if len(case.backtraces) else {}
    places = []
    for report in records(reports):
        located = report if is_own_code(report.file or "") else frames.get(report.stack_id, report)
        kernel = report.kernel and short_name(report.kernel)
        places.append({"kernel": kernel, "file": located.file, "line": located.line})
    return places


def _problem_ids(reports: pd.DataFrame, places: list[dict[str, Any]]) -> list[int | None]:
    """Numbered worst first, and then in order of appearance. An echo alone makes no problem."""
    natures = group_numbers(reports, _NATURE).tolist()
    identities = [
        (nature, place["kernel"], place["file"] and base_name(place["file"]), place["line"])
        for nature, place in zip(natures, places, strict=True)
    ]
    is_echo = ~reports["caused_by"].array.isna()
    ids: dict[object, int] = {}
    for position in reports["severity"].array.argsort(kind="stable"):
        if not is_echo[position]:
            ids.setdefault(identities[position], len(ids))
    return [ids.get(identity) for identity in identities]
