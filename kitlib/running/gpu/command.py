"""Any program under compute-sanitizer."""

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError, KitlibWarning
from kitlib.readers.assembly import assemble
from kitlib.readers.collector import Collector, Reading, as_table
from kitlib.readers.content import read_text
from kitlib.running.gpu import sanitizer, workers
from kitlib.running.processes.groups import ProcessGroup

# A pool hides an overrun that stays inside one of its segments.
_ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}


class _Failure(NamedTuple):
    reason: Reason
    message: str


def run_sanitized(words: list[str], tools: Sequence[str] | None, timeout: float | None, input: str | None) -> Case:
    """Runs a program once under each of compute-sanitizer's `tools`, by default all four, and reads the reports.

    `timeout` is each run's limit in seconds. What the program prints in the first run is shown, and read too.
    """
    if not (chosen := sanitizer.choose(tools)):
        raise KitlibError("tools names none of compute-sanitizer's tools")
    gpus = workers.gpus()
    if not (program := shutil.which(words[0])):
        raise KitlibError(f"{words[0]}: there is no such program")
    readings = []
    for tool in chosen:
        text, failure = _run([program, *words[1:]], tool, timeout, input, tool == chosen[0])
        readings.append(_read(text, failure, tool, f"{Path(program).name} under {tool}"))
        if failure and failure.reason == Reason.INTERRUPTED:
            break
    if gpus:  # unless the program has listed them itself
        readings[0].tables.setdefault("devices", [as_table("devices", gpus)])
    return assemble(readings)


def _run(
    command: list[str], tool: str, timeout: float | None, input: str | None, is_first: bool
) -> tuple[str, _Failure | None]:
    """Gives the tool's log, and after it what the program printed."""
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
        try:
            status = group.process.wait(timeout)
            failure = _Failure(Reason.ENDED_EARLY, f"The program exited with status {status}") if status else None
        except subprocess.TimeoutExpired:
            failure = _Failure(Reason.TIME_LIMIT, f"The program was stopped at the time limit of {timeout:g} s")
        except KeyboardInterrupt:
            failure = _Failure(Reason.INTERRUPTED, "The program was interrupted")
        finally:
            group.kill()
        report = log.read_text(errors="replace")
        printed = output.read_text(errors="replace") if is_first else ""
    sys.stdout.write(printed)
    # The banner stands in for the log of a tool that never began, which is then read as having no end.
    return (report or "========= COMPUTE-SANITIZER\n") + printed, failure


def _read(text: str, failure: _Failure | None, tool: str, name: str) -> Reading:
    collector = Collector()
    text = read_text(text, name, collector)
    collector.source |= {"origin": "gpu", "checks": tool}
    # A program that dies before its first launch can still get "0 errors". After an error, its status is no news.
    if failure and not (failure.reason == Reason.ENDED_EARLY and collector.has_errors):
        collector.add("findings", {"tool": tool, "kind": "tool_error", **failure._asdict()})
    for warning in collector.warnings:
        warnings.warn(f"{name}: {warning}", KitlibWarning, stacklevel=5)
    return collector.finish(name, None, text)
