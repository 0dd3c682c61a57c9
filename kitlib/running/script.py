"""A whole Python script, checked in a process of its own."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.errors import ReadError
from kitlib.running import session
from kitlib.running.engine.native import library
from kitlib.running.findings.facts import Finding
from kitlib.running.findings.rows import case_of
from kitlib.running.gpu import sanitizer
from kitlib.running.processes import commands, parent
from kitlib.running.session import Settings

_HAND_IN_SECONDS = 15
"""How long a script that is stopped may take to hand in what was found."""


def run_script(path: str | os.PathLike[str], args: Sequence[str], settings: Settings) -> Case:
    """Runs it as `python path args` would. If it fails or is stopped, the Case is incomplete."""
    if not Path(path).is_file():
        raise ReadError(f"{path}: there is no such script")
    # On a GPU the limit is each launch's, and the backend keeps it.
    timeout = settings.timeout if settings.backend == "cpu" else None
    if timeout is not None:
        sanitizer.seconds(timeout)
        settings = replace(settings, timeout=None)
        # The engine's first compile must not use up the script's time.
        library.library("checks")
    context = session.new_context(settings)
    context.log.name = Path(path).name
    with session.entered(context), parent.collecting(context, settings) as folder:
        environment = os.environ | parent.environment(folder)
        with commands.started([sys.executable, os.fspath(path), *args], environment) as command:
            stop = _run_to_end(command, timeout)
            if command.process.poll() is None:
                command.ask_to_end(_HAND_IN_SECONDS)
    if stop:
        context.report(stop)
        context.log.mark_incomplete()
    return case_of(context.log)


def _run_to_end(command: commands.Command, timeout: float | None) -> Finding | None:
    """Gives what stopped the script, if anything did."""
    try:
        status = command.wait(timeout)
    except KeyboardInterrupt:
        return _stop("was interrupted", Reason.INTERRUPTED)
    if status is None:
        return _stop(f"was stopped at the time limit of {timeout:g} s", Reason.TIME_LIMIT)
    return _stop(commands.ending(status), Reason.ENDED_EARLY) if status else None


def _stop(ending: str, reason: Reason) -> Finding:
    return Finding("tool_error", f"The script {ending}, so the rest of it was not checked", tool="app", reason=reason)
