"""A fault that a value in memory has caused, and not the kernel's own arithmetic."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, having, matching, records
from kitlib.analysis.phrases import line_of
from kitlib.analysis.rule import Diagnosis
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural


def bad_index_in_data(case: Case) -> Iterator[Diagnosis]:
    """The run has blamed the value, by tracing the faulting thread with it and without."""
    findings, chains = case.findings, case.chains
    blamed = having(chains, "shift", "element", "value", "line")
    blamed = blamed[blamed["finding_id"].isin(having(findings, "line")["finding_id"])]
    for _, loads in blamed.groupby(["launch_id", "name"], sort=False):
        load = first(loads)
        rows = matching(chains, finding_id=load.finding_id)
        finding = first(matching(findings, finding_id=load.finding_id))
        array = records(rows)[-1].name or finding.alloc_name or "the array"
        datum = f"{load.name}[{load.element}]"
        is_race = finding.kind == "race"
        loaded, used = (
            f"on line {each.line}" if load.file == finding.file else f"at {line_of(each.file, each.line)}"
            for each in (load, finding)
        )
        test = (
            "It counts from the end, and so reaches an element that another thread uses."
            if is_race
            else f"With 0 in its place, the access {used} is in bounds."
        )
        yield Diagnosis(
            "medium" if is_race or _may_be_stride(case, load, finding) else "high",
            f"{datum} is {load.value}, which is no valid index into {array}",
            f"{datum} is {load.value}, loaded {loaded}; {_room(array, load, finding)}. {test}",
            f"Fix what fills {load.name}. If such a value is meant, as padding is, have the kernel skip it. If it is "
            f"right, check the size of {array} and what the value is multiplied by.",
            {"findings": _explained(findings, loads, load, finding), "chains": rows},
        )


def _is_in_row(load: RowValues, finding: RowValues) -> bool:
    """Whether `length` is that of one of a flat array's rows."""
    row_bytes = (load.length or 0) * (finding.element_bytes or finding.bytes or 0)
    is_flat = finding.kind != "race" and finding.reason != Reason.PAST_AXIS
    return is_flat and load.shift > 0 and 0 < 2 * row_bytes <= (finding.alloc_bytes or 0)


def _explained(findings: pd.DataFrame, loads: pd.DataFrame, load: RowValues, finding: RowValues) -> pd.DataFrame:
    """An index that leaves its row may also land in another thread's, and race there."""
    blamed = findings[findings["finding_id"].isin(loads["finding_id"])]
    if _is_in_row(load, finding):
        where = {name: finding[name] for name in ("launch_id", "line", "alloc_name")}
        blamed = pd.concat([blamed, matching(findings, kind="race", **where)])
    return findings[findings["problem_id"].isin(blamed["problem_id"])]


def _may_be_stride(case: Case, load: RowValues, finding: RowValues) -> bool:
    """Whether the value is in range until it is multiplied, and most of its line's accesses fault."""
    value = pd.to_numeric(load.value, errors="coerce")
    line = matching(case.accesses, launch_id=finding.launch_id, line=finding.line, buffer=finding.alloc_name)
    is_small = load.length is not None and 0 <= value < load.length
    return bool(is_small and 2 * line["faults"].sum() > line["occurrences"].sum())


def _room(array: str, load: RowValues, finding: RowValues) -> str:
    moved = f"it moves the access by {plural(load.shift, 'element')}"
    if load.length is None:
        return f"{moved}, out of the GPU's memory"
    is_axis = finding.reason == Reason.PAST_AXIS and "," in (finding.indices or "")
    part = f"axis {finding.axis} of " if is_axis else "a row of " if _is_in_row(load, finding) else ""
    room = f"{part}{array} has {plural(load.length, 'element')}"
    return room if str(load.shift) == load.value else f"{room}, and {moved}"
