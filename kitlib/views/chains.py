"""The values that led to a fault, in words."""

from kitlib.analysis.frame_rows import RowValues, matching, records
from kitlib.case import Case
from kitlib.views.words import one_line

_MOST_VALUES = 6


def values_behind(case: Case, finding: RowValues) -> str:
    """The thread's variables and the elements that it loaded, as "i = 37, ids[37] = 900, row = 1800"."""
    steps = [step for step in _chain(case, finding) if step.event in ("assign", "load") and step.name]
    latest = {_subject(step): step for step in steps}
    return ", ".join(f"{name} = {_value(step, 60)}" for name, step in list(latest.items())[-_MOST_VALUES:])


def chain_lines(case: Case, finding: RowValues) -> list[str]:
    lines = []
    for step in _chain(case, finding):
        where = "" if step.line is None else f"line {step.line}"
        value = "" if step.event == "fault" else f" = {_value(step, 120)}"
        lines.append(f"{where:<10} {step.event:<9}{_subject(step)}{value}")
    return lines


def _chain(case: Case, finding: RowValues) -> list[RowValues]:
    return records(matching(case.chains, finding_id=finding.finding_id)) if len(case.chains) else []


def _subject(step: RowValues) -> str:
    return one_line(step.name, 60) + ("" if step.element is None else f"[{step.element}]")


def _value(step: RowValues, width: int) -> str:
    return "unknown" if step.value is None else one_line(step.value, width)
