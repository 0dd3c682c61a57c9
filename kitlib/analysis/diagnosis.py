"""Running the rules, and making a table of what they yield."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from kitlib.analysis import rules
from kitlib.analysis.frame_rows import distinct_values, records
from kitlib.analysis.phrases import first_few
from kitlib.analysis.rule import Diagnosis
from kitlib.case import Case
from kitlib.reference.error_codes import runtime_name

_TEXT_COLUMNS = ["rule", "confidence", "summary", "evidence", "advice", "cites"]
_ROWS_CITED = 100
_LINES_CITED = 4
_SOURCES_CITED = 3


def with_runtime_names(findings: pd.DataFrame) -> pd.DataFrame:
    """So that a rule need know each error under one name only."""
    names = findings["error_name"]
    renamed = {name: runtime_name(name) for name in distinct_values(names) if runtime_name(name) != name}
    return findings.assign(error_name=names.replace(renamed)) if renamed else findings


def causes(case: Case) -> pd.DataFrame:
    """One cause seen in many runs or logs is told once, with the first one's numbers."""
    alike: dict[tuple[str, object], list[Diagnosis]] = {}
    for rule, diagnosis in _causes(case):
        subject = tuple(_problem_ids([diagnosis])) or diagnosis.summary
        alike.setdefault((rule, subject), []).append(diagnosis)
    return _table(_row(case, rule, diagnoses) for (rule, _), diagnoses in alike.items())


def caveats(case: Case) -> pd.DataFrame:
    return _table(_row(case, rule.__name__, [diagnosis]) for rule in rules.CAVEATS for diagnosis in rule(case))


def _causes(case: Case) -> Iterator[tuple[str, Diagnosis]]:
    findings = case.findings
    frames = {name for name, frame in case.frames.items() if len(frame)}
    is_explained = np.zeros(len(findings), bool)
    open_kinds = set(distinct_values(findings["kind"]))
    for rule, needs in rules.CAUSES.items():
        if (frames | open_kinds).isdisjoint(needs.split()):
            continue
        for diagnosis in rule(case):
            cited = diagnosis.rows.get("findings")
            if cited is not None and len(cited):
                positions = findings.index.get_indexer_for(cited.index)
                if is_explained[positions].all():
                    continue
                is_explained[positions] = True
                open_kinds = set(distinct_values(findings["kind"][~is_explained]))
            yield rule.__name__, diagnosis


def _table(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    rows = list(rows)
    texts = {column: pd.array([row[column] for row in rows], "string") for column in _TEXT_COLUMNS}
    lists = {column: pd.Series([row[column] for row in rows], dtype=object) for column in ("problem_ids", "rows")}
    return pd.DataFrame({**texts, **lists}, copy=False)


def _problem_ids(diagnoses: list[Diagnosis]) -> list[int]:
    cited = (diagnosis.rows["findings"] for diagnosis in diagnoses if "findings" in diagnosis.rows)
    return sorted({problem for findings in cited for problem in distinct_values(findings["problem_id"])})


def _row(case: Case, rule: str, diagnoses: list[Diagnosis]) -> dict[str, Any]:
    rows: dict[str, list[int]] = {}
    for diagnosis in diagnoses:
        for name, frame in diagnosis.rows.items():
            if len(frame):
                rows[name] = sorted({*rows.get(name, []), *frame.index[:_ROWS_CITED].tolist()})[:_ROWS_CITED]
    texts = {column: getattr(diagnoses[0], column) for column in ("confidence", "summary", "evidence", "advice")}
    texts["evidence"] += _recurrence(diagnoses)
    return {"rule": rule, **texts, "cites": _cites(case, rows), "problem_ids": _problem_ids(diagnoses), "rows": rows}


def _recurrence(diagnoses: list[Diagnosis]) -> str:
    """So that the figures of one launch or request are not taken for those of all."""
    if len(diagnoses) == 1 or "findings" not in diagnoses[0].rows:
        return ""
    return " It recurs, and these figures are those of the first time."


def _cites(case: Case, rows: dict[str, list[int]]) -> str:
    """As "a.log, lines 3, 9; b.pickle"."""
    lines_by_source: dict[int, set[int | None]] = {}
    for name, labels in rows.items():
        frame = case.frames[name]
        positions = frame.index.get_indexer_for(pd.Index(labels))
        cited = (frame[column].array[positions].to_numpy(object, na_value=None) for column in ("source_id", "log_line"))
        for source_id, line in zip(*cited, strict=True):
            if source_id is not None:
                lines_by_source.setdefault(source_id, set()).add(line)
    names = {source.source_id: source.name for source in records(case.sources)}
    parts = []
    for source_id in sorted(lines_by_source):
        name = names.get(source_id) or f"source {source_id}"
        lines = sorted(line for line in lines_by_source[source_id] if line is not None)
        noun = "line" if len(lines) == 1 else "lines"
        parts.append(f"{name}, {noun} {first_few(lines, _LINES_CITED)}" if lines else name)
    return first_few(parts, _SOURCES_CITED, "; ")
