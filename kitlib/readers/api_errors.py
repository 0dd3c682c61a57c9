"""What every reader does with a failed CUDA call: name it, and tell an echo from a cause."""

import re
from bisect import bisect
from typing import NamedTuple

import pandas as pd

from kitlib.readers.values import Fields
from kitlib.reference.error_codes import is_sticky, name_for_code, name_for_message, runtime_name

_FATAL_KINDS = ["invalid_access", "misaligned_access", "invalid_free", "barrier", "device_assert", "hardware_exception"]
_NO_MEMORY = ("_ALLOC_FAILED", "_DEVICE_ALLOCATION_FAILED", "_STATUS_ALLOCATION_FAILED")
_UNKNOWN = ["cudaErrorUnknown", "CUDA_ERROR_UNKNOWN"]

ECHO_REACH = 100
"""A program's own message repeats an error only within this many lines, as a thread does not mark its runs."""


class _Fatal(NamedTuple):
    source_id: int
    finding_id: int
    tool: str
    kind: str
    error_name: str | None
    process_rank: int | None
    device: int | None
    log_line: int | None


def complete(finding: Fields) -> None:
    """Take the error's name from its `wording` or its number if none is printed, and its kind from the name."""
    wording = finding.pop("wording", "")
    if finding["kind"] != "api_error":
        return
    name = finding.get("error_name") or name_for_message(wording) or name_for_message(wording, "driver")
    if not name and finding.get("error_code") is not None:
        api = "driver" if re.match("cu[A-Z]", finding.get("api") or "") else "runtime"
        # cuda-memcheck printed a bare number only up to toolkit 5.5.
        old_name = finding["tool"] == "memcheck" and name_for_code(finding["error_code"], api, "5.5")
        name = old_name or name_for_code(finding["error_code"], api)
    finding["error_name"] = name
    if name and (runtime_name(name) == "cudaErrorMemoryAllocation" or name.endswith(_NO_MEMORY)):
        finding["kind"] = "out_of_memory"


def link_echoes(findings: pd.DataFrame, restarts: list[list[int]]) -> None:
    """Point `caused_by` of each sticky error at the first fatal finding of the same process and run.

    `restarts` has, for each source, the lines at which a run began.
    """
    names, kinds, tools = (findings[column].array for column in ("error_name", "kind", "tool"))
    # Under old drivers, the calls after a fault fail with an unknown error.
    repeatable = (tools == "memcheck") & (names.isin(_UNKNOWN) | (kinds == "device_assert"))
    repeatable |= names.isin([name for name in names.dropna().unique() if is_sticky(name)])
    if not repeatable.any():
        return
    is_fatal = repeatable | kinds.isin(_FATAL_KINDS)
    columns = (findings[column].array[is_fatal].to_numpy(object, na_value=None) for column in _Fatal._fields)
    restarts = list(map(sorted, restarts))
    chains: dict[tuple[object, ...], tuple[_Fatal, _Fatal]] = {}
    echoes = {}
    for finding in map(_Fatal, *columns):
        run = bisect(restarts[finding.source_id], finding.log_line or 0)
        context = (finding.source_id, finding.process_rank, finding.device, run)
        cause, latest = chains.get(context, (finding, finding))
        if not _goes_on(cause, latest, finding):
            cause = finding
        elif finding is not cause and (finding.error_name or _is_same_assertion(cause, finding)):
            echoes[finding.finding_id] = cause.finding_id
        chains[context] = cause, finding
    findings["caused_by"] = pd.Series(echoes, dtype="Int64").reindex(findings.index)


def _is_same_assertion(cause: _Fatal, finding: _Fatal) -> bool:
    """The program prints a failed assertion, and then the sanitizer reports its trap."""
    return cause.kind == finding.kind == "device_assert" and (cause.tool, finding.tool) == ("app", "memcheck")


def _goes_on(cause: _Fatal, latest: _Fatal, finding: _Fatal) -> bool:
    """Whether the finding belongs to the failure that began with `cause` and was last seen in `latest`."""
    if cause.tool == finding.tool == "app" and (finding.log_line or 0) > (latest.log_line or 0) + ECHO_REACH:
        return False
    if not latest.error_name:
        return True
    # Once a call has failed, a new fault or another error can only be from another run.
    return runtime_name(latest.error_name) == runtime_name(finding.error_name or "")
