"""A fault that a value in memory has caused, and not the kernel's own arithmetic."""

from collections.abc import Iterator
from typing import Any

from kitlib.analysis.frame_rows import records
from kitlib.analysis.rule import Diagnosis
from kitlib.case import Case
from kitlib.units import plural


def bad_index_in_data(case: Case) -> Iterator[Diagnosis]:
    findings, chains = case.findings, case.chains
    for load in records(chains[chains["shift"].notna()]):
        rows = chains[chains["finding_id"] == load.finding_id]
        finding = next(iter(records(findings[findings["finding_id"] == load.finding_id])), None)
        if finding is None:
            continue
        array = list(records(rows))[-1].name or finding.alloc_name or "the array"
        datum = f"{load.name}[{load.element}]"
        is_alike = (findings["problem_id"] == finding.problem_id).fillna(False)
        yield Diagnosis(
            "high",
            f"{datum} is {load.value}, which is no valid index into {array}",
            f"{datum} is {load.value}, loaded on line {load.line}; {_room(array, load, finding)}. With 0 in its place, "
            f"the access on line {finding.line} is in bounds.",
            f"Fix what fills {load.name}, or the size of {array} if the value is right. If such a value is meant, as "
            "padding is, have the kernel skip it.",
            {"findings": findings[is_alike], "chains": rows},
        )


def _room(array: str, load: Any, finding: Any) -> str:
    moved = f"it moves the access by {plural(load.shift, 'element')}"
    if load.length is None:
        return f"{moved}, out of the GPU's memory"
    is_axis = finding.axis is not None and finding.shape and "," in finding.shape.rstrip(",)")
    room = f"{f'axis {finding.axis} of ' if is_axis else ''}{array} has {plural(load.length, 'element')}"
    return room if str(load.shift) == load.value else f"{room}, and {moved}"
