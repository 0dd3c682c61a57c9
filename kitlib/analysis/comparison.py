"""Which problems two cases share: a report and its repro, or a run before and after a fix."""

import pandas as pd

from kitlib.analysis.analysed import Analysis, analyse
from kitlib.analysis.coverage import SANITIZER_TOOLS
from kitlib.analysis.frame_rows import RowValues, records
from kitlib.analysis.grouping import first_positions
from kitlib.analysis.strides import AXES
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.reference.short_names import base_name, identifier, short_name

_DESCRIPTION = ["kind", "kernel", "file", "line", "message"]
_DETAILS = ["error_name", "xid", "tool", "space", "reason", "source_id", "launch_id"]
_FATAL = ["invalid_access", "misaligned_access", "device_assert", "hardware_exception"]
_NOTES_ON_THE_RUN = [Reason.RAN_ON_HOST, Reason.ONLY_CUBLAS, Reason.REMOVED_FEATURE, Reason.REPLAY_AGREES]
"""These say how kitlib ran the code, and no change to the code fixes them."""
_NOT_REPLAYED = [Reason.UNORDERED_STREAMS, Reason.WRONG_ELEMENT_TYPE]
"""Findings about a launch that come of the host code around it."""
_PAIRINGS = [["function", "base_name", "line"], ["function"], ["base_name", "line"]]
"""What two problems of one kind may have in common, best first. Editing a file moves its lines."""


def compare(before: CaseLike, after: CaseLike) -> pd.DataFrame:
    """Which problems are fixed, remaining and new: between a report and its repro, or before and after a change.

    Parameters
    ----------
    before, after
        Each a Case, the object from `with kitlib.sanitize() as run`, or a path to load.

    Returns
    -------
    DataFrame
        One row for each problem of either case. Its `outcome` is `remaining`, `new`, `fixed`, or `not checked` if
        `after` could not have shown it: it is incomplete, did not run that kernel, or lacks that check. `before` and
        `after` count its occurrences. `reproduced` is the share of its faults in `before` that `after` has too, in the
        same thread and block and at the same offset.

    Examples
    --------
    >>> kitlib.compare("data/torch_leak.pickle", "data/torch_healthy.pickle")["outcome"].tolist()
    ['fixed']
    """
    earlier = analyse(as_case(before))
    later = analyse(as_case(after))
    old = _keyed(earlier)
    new = _keyed(later)
    partner = _pair(old, new)
    remaining = new.loc[partner].set_axis(partner.index)
    gone = old.drop(partner.index)
    added = new.drop(partner.unique())
    outcomes = ["fixed" if _would_show(problem, earlier.case, later) else "not checked" for problem in records(gone)]
    parts = [
        remaining.assign(
            outcome="remaining",
            before=old["occurrences"].loc[partner.index],
            after=remaining["occurrences"],
            reproduced=_reproduced(earlier.findings, later.findings, partner).reindex(partner.index),
        ),
        gone.assign(outcome=outcomes, before=gone["occurrences"], after=0),
        added.assign(outcome="new", before=0, after=added["occurrences"]),
    ]
    table = pd.concat(parts, ignore_index=True)[["outcome", "before", "after", "reproduced", *_DESCRIPTION]]
    return table.astype({"outcome": "string", "before": "Int64", "after": "Int64", "reproduced": "Float64"})


def _keyed(analysis: Analysis) -> pd.DataFrame:
    """The problems with their names as any tool would print them."""
    table = analysis.problems.set_index("problem_id")
    findings = analysis.findings.take(first_positions(analysis.findings))
    table = table.assign(
        function=table["kernel"].fillna("").map(_function).astype("string"),
        base_name=table["file"].map(base_name, na_action="ignore").astype("string"),
        **{column: findings[column].array for column in _DETAILS},
    )
    return table[~table["reason"].isin(_NOTES_ON_THE_RUN)]


def _function(kernel: str) -> str:
    """A kernel's name as `scaffold` would give it, less the underscore that keeps it from a Python keyword."""
    return identifier(short_name(kernel)).removesuffix("_")


def _would_show(problem: RowValues, before: Case, after: Analysis) -> bool:
    """Whether `after` would have the problem if it were still there."""
    if not after.is_fully_checked:
        return False
    case = after.case
    runs = case.sources[case.sources["format"] == "run"]
    source = before.sources[before.sources["source_id"] == problem.source_id]
    is_from_a_run = bool(source["format"].eq("run").any())
    if problem.kind == "xid":
        return bool(case.findings["kind"].eq("xid").any())
    if case.sources["replayed"].fillna(False).all() and not _is_replayed(problem, before, is_from_a_run):
        return False
    if problem.kind == "out_of_memory":
        # The CPU engine has no limit of memory unless a GPU is named.
        return len(runs) < len(case.sources) or bool(len(case.devices))
    if problem.kernel is None and problem.tool not in SANITIZER_TOOLS:
        # A log's error that names no kernel may be of any code, or of the machine, so no run can clear it.
        return is_from_a_run or len(runs) < len(case.sources)
    if problem.tool in SANITIZER_TOOLS and not _has_check_for(problem, case):
        return False
    if problem.kernel is None or problem.function in map(_function, case.launches["kernel"].dropna().unique()):
        return True
    # A log does not list its launches. It is taken to be of the same program, unless that died on the way.
    return len(runs) < len(case.sources) and not case.findings["kind"].isin(_FATAL).any()


def _is_replayed(problem: RowValues, before: Case, is_from_a_run: bool) -> bool:
    """A replay runs no host code, and only the launches that were recorded. A core dump counts as a recording."""
    if problem.launch_id is None or problem.reason in _NOT_REPLAYED:
        return False
    return problem.launch_id in before.recordings if before.recordings else is_from_a_run


def _has_check_for(problem: RowValues, case: Case) -> bool:
    checked = case.sources[case.sources["complete"].fillna(False)]
    if checked["origin"].isin(["cpu"]).any():
        return True
    if problem.kind == "race" and problem.space == "global" and problem.reason != Reason.UNORDERED_STREAMS:
        return False
    if problem.tool == "racecheck" and checked["declared_hazards"].notna().any():
        return True
    # A log that does not name its tool is of any but racecheck, whose summary differs.
    return any(problem.tool in checks.split() for checks in checked["checks"].fillna("memcheck initcheck synccheck"))


def _pair(old: pd.DataFrame, new: pd.DataFrame) -> pd.Series:
    """The id in `new` of each problem in `old` that has a counterpart.

    A log and its repro show one bug at two places, so the problems of each source get their own turn.
    """
    partner: dict[int, int] = {}
    for _, problems in old[old["kind"].isin(new["kind"])].groupby("source_id", dropna=False):
        partner |= _pair_one_to_one(problems, new)
    return pd.Series(partner, dtype="int64").sort_index()


def _pair_one_to_one(old: pd.DataFrame, new: pd.DataFrame) -> dict[int, int]:
    partner: dict[int, int] = {}
    for columns in _PAIRINGS:
        keys = ["kind", "error_name", "xid", *columns]
        sides = [old.drop(list(partner)), new.drop(list(partner.values()))]
        left, right = (side[keys].assign(turn=side.groupby(keys, dropna=False).cumcount()) for side in sides)
        pairs = left.reset_index().merge(right.reset_index(), on=[*keys, "turn"])
        partner |= zip(pairs["problem_id_x"], pairs["problem_id_y"], strict=True)
    return partner


def _reproduced(before: pd.DataFrame, after: pd.DataFrame, partner: pd.Series) -> pd.Series:
    old = _faults(before)
    new = _faults(after).rename(columns={"problem_id": "partner"})
    old["partner"] = old["problem_id"].map(partner).astype("Int64")
    thread = ["partner", *AXES]
    # Where either side names no buffer there is no offset, and the threads alone are compared.
    found = _among(old, new, [*thread, "offset"]) | _among(old, new[new["offset"].isna()], thread)
    found |= _among(old[old["offset"].isna()], new, thread).reindex(old.index, fill_value=False)
    return found.groupby(old["problem_id"]).mean()


def _faults(findings: pd.DataFrame) -> pd.DataFrame:
    """Races are left out: which of a race's threads gets the blame is the tool's choice."""
    faults = findings.loc[findings["thread_x"].notna() & (findings["kind"] != "race"), ["problem_id", *AXES, "offset"]]
    return faults.fillna(dict.fromkeys(AXES, 0))


def _among(rows: pd.DataFrame, others: pd.DataFrame, columns: list[str]) -> pd.Series:
    joined = rows[columns].merge(others[columns].drop_duplicates(), how="left", indicator=True)
    return joined["_merge"].eq("both").set_axis(rows.index)
