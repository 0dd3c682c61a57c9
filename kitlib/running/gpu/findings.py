"""What the runs of one launch left, as one result."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.running.cuda.launch import Launch, unravel
from kitlib.running.cuda.results import TALLIES, Counts, Group, Result
from kitlib.running.findings.facts import Access, Fact, Finding, InvalidAccess, MisalignedAccess
from kitlib.running.gpu.attempt import Attempt
from kitlib.running.gpu.counting import Tallies
from kitlib.running.gpu.editing import EditablePtx
from kitlib.running.gpu.tool_logs import BAD_ADDRESSES, ToolLogs
from kitlib.running.gpu.workers import DriverError, TimeLimitError, WorkerError
from kitlib.running.places import Trace

_FATAL = {*BAD_ADDRESSES, "device_assert", "hardware_exception", "invalid_free", "barrier"}
_OUT_OF_MEMORY = 2


def result_of(launch: Launch, ptx: EditablePtx, attempts: list[Attempt], tallies: Tallies) -> Result:
    """The last of the `attempts` is the one that made the `tallies`."""
    checks = attempts[:-1]
    logs = ToolLogs(launch, ptx, tallies.columns)
    output = next((attempt.stderr for attempt in attempts[::-1] if "Assertion" in attempt.stderr), None)
    found: list[Fact] = list(logs.assertions(output)) if output else []
    has_assertions = any(finding.kind == "device_assert" for finding in found)
    for attempt in checks:
        if attempt.log.strip():
            found += (each for each in logs.findings(attempt) if each.kind != "device_assert" or not has_assertions)
    found = _with_index_findings(found, tallies.index_findings)
    found += list(_unreported_faults(launch, logs, tallies, found))
    failures = _failures(attempts, found)
    all_failed = all(attempt.error for attempt in attempts)
    found += list(_failure_findings(launch, failures, all_failed, found))
    return Result(
        found,
        _counts(tallies),
        registers=checks[0].registers if checks else None,
        is_complete=bool(checks) and not failures and all(finding.kind != "tool_error" for finding in found),
    )


def _with_index_findings(logged: list[Fact], counted: list[Fact]) -> list[Fact]:
    """They stand in for memcheck's on the same line and buffer, which name no index and stop at the first fault."""

    def identity(finding: Fact) -> tuple[object, ...]:
        place = finding.trace.place
        return finding.kind, place and (place.file, place.line), finding.access and finding.access.target

    told = {identity(finding) for finding in counted}
    # Where memcheck cannot tell the buffer, the line is enough.
    told |= {(kind, line, None) for kind, line, _ in told if kind == "invalid_access"}
    return counted + [finding for finding in logged if identity(finding) not in told]


def _unreported_faults(launch: Launch, logs: ToolLogs, tallies: Tallies, found: list[Fact]) -> Iterator[Fact]:
    """memcheck stops a kernel at a fault, and misses one that lands in other valid memory."""
    places = [each.trace.place for each in found if each.kind in BAD_ADDRESSES]
    reported = {(place.file, place.line) for place in places if place}
    for number, (file, line, kind, extent, has_faults) in enumerate(tallies.columns):
        if not has_faults or (file, line) in reported:
            continue
        faults = tallies.tables["faults"][number]
        block = int(np.flatnonzero(faults)[0])
        first = {name: int(table[number, block]) for name, table in tallies.tables.items()}
        size = first["bytes"] // first["occurrences"]
        offset = first["min_offset"] if first["min_offset"] < 0 else first["max_offset"]
        access = Access(kind, size, extent.space, extent.target, offset)
        is_inside = 0 <= offset <= extent.size - size
        yield (MisalignedAccess if is_inside else InvalidAccess)(
            reason=None if is_inside else access.why_invalid(),
            trace=logs.trace_of_line(file, line),
            occurrences=int(faults.sum()),
            block=unravel(block, launch.grid),
            access=access,
        )


def _failures(attempts: list[Attempt], found: list[Fact]) -> dict[str | None, WorkerError]:
    """By tool, why its run did not finish. One that only met a fault which is a finding already does not count."""
    is_explained = any(finding.kind in _FATAL and finding.severity == "error" for finding in found)

    def only_met_fault(error: WorkerError) -> bool:
        return is_explained and isinstance(error, DriverError) and error.api == "cuCtxSynchronize"

    return {each.worker.tool: each.error for each in attempts if each.error and not only_met_fault(each.error)}


def _failure_findings(
    launch: Launch, failures: dict[str | None, WorkerError], all_failed: bool, found: list[Fact]
) -> Iterator[Fact]:
    """The driver's error is the launch's own, and not a tool's, only if no run escaped one."""
    trace = Trace.on_host(launch.stack)
    codes = {finding.columns.get("error_code") for finding in found if isinstance(finding, Finding)}
    tools_by_error = defaultdict(list)
    for tool, error in failures.items():
        if not (isinstance(error, DriverError) and all_failed):
            tools_by_error[str(error)].append(tool)
        elif error.code not in codes:
            codes.add(error.code)
            kind = "out_of_memory" if error.code == _OUT_OF_MEMORY else "api_error"
            columns = {"api": error.api, "error_name": error.name, "error_code": error.code}
            yield Finding(kind, str(error), trace=trace, columns=columns)
    for words, tools in tools_by_error.items():
        message = f"The launch did not end under {', '.join(tool or 'the counters' for tool in tools)}: {words}."
        if None in tools:
            message += " Its results were not brought back."
        reason = Reason.TIME_LIMIT if isinstance(failures[tools[0]], TimeLimitError) else None
        yield Finding("tool_error", message, trace=trace, tool=tools[0], reason=reason)


def _counts(tallies: Tallies) -> Counts | None:
    if not tallies.columns:
        return None
    groups = [Group(file, line, kind, extent.space, extent.target) for file, line, kind, extent, _ in tallies.columns]
    is_busy = tallies.tables["occurrences"] > 0
    group, block = np.nonzero(is_busy)
    rows = slice(None) if is_busy.all() else is_busy.ravel()  # A slice copies nothing.
    columns = (tallies.tables[name].ravel()[rows] for name in TALLIES)
    return Counts(groups, np.array([group, block, *columns], np.int64))
