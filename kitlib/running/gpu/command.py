"""Any program under compute-sanitizer."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from kitlib.analysis import status
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.case.schema import conform
from kitlib.errors import KitlibError
from kitlib.readers.inputs import loads
from kitlib.running.gpu import sanitizer, workers
from kitlib.running.processes.groups import ProcessGroup

# A pool hides an overrun that stays inside one of its segments.
_ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}


def run_sanitized(words: list[str], tools: Sequence[str] | None, timeout: float | None, input: str | None) -> Case:
    """Runs a program once under each of compute-sanitizer's `tools`, by default all four, and reads the reports.

    `timeout` is each run's limit in seconds. What the program prints in the first run is shown, and read too.
    """
    if not (chosen := sanitizer.choose(tools)):
        raise KitlibError("tools names none of compute-sanitizer's tools")
    gpus = workers.gpus()
    if not (program := shutil.which(words[0])):
        raise KitlibError(f"{words[0]}: there is no such program")
    cases = []
    for tool in chosen:
        cases.append(_run([program, *words[1:]], tool, timeout, input, tool == chosen[0]))
        if cases[-1].findings["reason"].eq(Reason.INTERRUPTED).any():
            break
    runs = Case.concat(cases)
    if runs.devices.empty:
        return replace(runs, devices=conform("devices", [{"source_id": 0, **gpu} for gpu in gpus]))
    return runs


def _run(command: list[str], tool: str, timeout: float | None, input: str | None, is_first: bool) -> Case:
    with tempfile.TemporaryDirectory(prefix="kitlib-") as folder:
        log = Path(folder, "log")
        output = Path(folder, "output")
        log.touch()
        Path(folder, "input").write_text(input or "", encoding="utf-8")
        with output.open("wb") as file, Path(folder, "input").open("rb") as given:
            group = ProcessGroup(
                [*sanitizer.command(tool, log), "--target-processes", "all", *command],
                env=os.environ | _ENVIRONMENT,
                stdin=given,
                stdout=file,
                stderr=file,
            )
        stop = None
        try:
            ending = group.process.wait(timeout)
        except subprocess.TimeoutExpired:
            stop = Reason.TIME_LIMIT, f"The program was stopped at the time limit of {timeout:g} s"
        except KeyboardInterrupt:
            stop = Reason.INTERRUPTED, "The program was interrupted"
        finally:
            group.kill()
        report = log.read_text(errors="replace")
        printed = output.read_text(errors="replace") if is_first else ""
    sys.stdout.write(printed)
    # The banner stands in for the log of a tool that never began, which is then read as having no end.
    case = loads((report or "========= COMPUTE-SANITIZER\n") + printed, f"{Path(command[0]).name} under {tool}")
    case = replace(case, sources=conform("sources", case.sources.assign(origin="gpu", checks=tool)))
    if stop:
        return _with_failure(case, tool, *stop)
    # A program that dies before its first launch can still get "0 errors".
    if ending and status(case) == "clean":
        return _with_failure(case, tool, Reason.ENDED_EARLY, f"The program exited with status {ending}")
    return case


def _with_failure(case: Case, tool: str, reason: Reason, message: str) -> Case:
    row = {"source_id": 0, "finding_id": len(case.findings), "tool": tool, "kind": "tool_error", "message": message}
    failure = conform("findings", [row | {"severity": "error", "occurrences": 1, "reason": reason.value}])
    return replace(case, findings=pd.concat([case.findings, failure], ignore_index=True))
