"""Case files of the first release have no reasons, figures or settings. They get them here when they are opened."""

import re
from dataclasses import replace

import pandas as pd

from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.readers import environment, interpretation
from kitlib.readers.values import Fields, integer

# The words that the first release's own runs gave their findings. Runs now give a reason.
_RELEASED_REASONS: dict[str, dict[Reason, str]] = {
    "invalid_access": {Reason.FREED: r", which was freed$", Reason.READ_ONLY: r", which is read-only$"},
    "tool_error": {
        Reason.STEP_LIMIT: r"^Stopped in this loop after",
        Reason.ENGINE_LIMIT: r"^The launch outgrew",
        Reason.TIME_LIMIT: r"time limit",
        Reason.ENDED_EARLY: r"^The program exited with status",
    },
}
_POOL_LIMIT = re.compile(r"Limit: +(\d+)")
"""That release added this line of the BFC allocator's to its failure's message."""


def migrate(case: Case) -> Case:
    """A case of the first release, with the columns that reading its messages and texts would fill today."""
    findings = case.findings
    reports = findings[["kind", "message"]].dropna().drop_duplicates()
    meanings = [_meaning(kind, message) for kind, message in reports.itertuples(index=False)]
    texts = [{"source_id": source_id, **environment.of_text(text)} for source_id, text in case.texts.items()]
    return replace(
        case,
        findings=_filled(findings, meanings, ["kind", "message"]),
        sources=_filled(case.sources, texts, ["source_id"]),
    )


def _meaning(kind: str, message: str) -> Fields:
    own = interpretation.first_reason(_RELEASED_REASONS.get(kind, {}), message)
    if kind == "out_of_memory" and (limit := _POOL_LIMIT.search(message)):
        own["limit_bytes"] = integer(limit[1])
    return {"kind": kind, "message": message, **interpretation.of_message(kind, message), **own}


def _filled(frame: pd.DataFrame, rows: list[Fields], keys: list[str]) -> pd.DataFrame:
    """The frame with the other columns of the rows that match it on `keys`."""
    if not rows:
        return frame
    known = pd.DataFrame(rows, dtype=object)
    known = known.astype({column: frame[column].dtype for column in known})
    matched = frame[keys].merge(known, on=keys, how="left").set_axis(frame.index)
    return frame.assign(**{column: matched[column] for column in known.columns.drop(keys)})
