"""The parts of sentences that rules share."""

from collections.abc import Sequence

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first
from kitlib.reference.short_names import base_name

_LONGEST_QUOTE = 300


def quoted(findings: pd.DataFrame) -> str:
    """The first one's own words, as a sentence."""
    message = (first(findings).message or first(findings).error_name or "").replace("`", "'")
    if len(message) > _LONGEST_QUOTE:
        message = f"…{message[-_LONGEST_QUOTE:]}"
    return f"The report says `{message}`."


def first_few(items: Sequence[object], most: int, separator: str = ", ") -> str:
    """As "3, 9, …"."""
    shown = [*items[:most], "…"] if len(items) > most else items
    return separator.join(map(str, shown))


def line_of(file: str | None, line: int | None) -> str:
    return "" if file is None or line is None else f"{base_name(file)}:{line}"


def place(finding: RowValues) -> str:
    """As the subject of a sentence: "fill (faults.cu:18)"."""
    return _with_line(finding.kernel or "A kernel", finding)


def api_call(finding: RowValues) -> str:
    """Likewise: "cudaMemcpy (main.cu:40)"."""
    return _with_line(finding.api or "A call", finding)


def _with_line(name: str, finding: RowValues) -> str:
    line = line_of(finding.file, finding.line)
    return f"{name} ({line})" if line else name


def thread_of(row: RowValues, units: dict[str, str], prefix: str = "") -> str:
    """As "thread (5,0,0) of block (1,0,0)", or as much of that as is known. `units` are a Vocabulary's."""
    parts = []
    for unit, noun in units.items():
        index = [row[f"{prefix}{unit}_{axis}"] for axis in "xyz"]
        if index[0] is not None:
            parts.append(f"{noun} ({','.join(str(part or 0) for part in index)})")
    return " of ".join(parts)
