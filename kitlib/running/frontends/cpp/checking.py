"""Checks a built program, and all that it starts, on the CPU engine."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.errors import NotCheckedError
from kitlib.reference.ownership import is_own_code
from kitlib.running import session
from kitlib.running.abi import refusals
from kitlib.running.abi.device_code import source_text
from kitlib.running.abi.process import Process
from kitlib.running.abi.transport import guards
from kitlib.running.abi.transport.channel import Channel
from kitlib.running.abi.transport.host_code import HostCode, LineTables
from kitlib.running.abi.transport.supervisor import ProgramTimeoutError, Supervisor, supervised
from kitlib.running.compilers import cache
from kitlib.running.compilers.diagnostics import Diagnostic, diagnostics_in
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.device import Device
from kitlib.running.cuda.run_log import Allocated, Found, Launched, Log
from kitlib.running.engine.cpu_backend import CpuBackend
from kitlib.running.engine.native import library
from kitlib.running.findings.facts import CompilerWarning, Finding
from kitlib.running.findings.rows import case_of
from kitlib.running.places import Place, Stack, Trace
from kitlib.running.processes.commands import ending

_FOLDERS = re.compile(r"(?<![^=])[.~]*/(?:[^/]*/)*")
# An option that names a secret, a URL, or a long mix of letters and digits. A source's name reaches every report.
_SECRET = re.compile(
    r"(?i)^-*[\w.-]*(?:token|key|secret|passw|auth|credential)[\w.-]*(?:=|$)|://|(?=[a-z]*\d)[a-z\d]{16}"
)


def check(
    command: Sequence[str], settings: session.Settings, input: str | None, build_options: Sequence[str] | None
) -> Case:
    """Each process that uses CUDA has a device of its own, and is a source of its own in the Case."""
    timeout = settings.timeout
    if timeout is not None:
        # The engine's first compile must not use up the program's time.
        library.library("checks")
    settings = replace(settings, timeout=None)
    commands_log = session.new_context(settings).log
    commands_log.name = Path(command[0]).name
    processes: dict[int, Process] = {}
    status = None
    stop = None
    with ExitStack() as stack:
        tables = LineTables(stack)
        supervisor = stack.enter_context(supervised(command, input, timeout))

        def welcome(channel: Channel) -> Process:
            process = Process(channel, _new_context(settings, supervisor), HostCode(channel.pid, tables), processes)
            process.device_code.build_options = build_options
            processes[process.number] = process
            return process

        try:
            status = supervisor.serve(welcome)
        except ProgramTimeoutError:
            stop = _stop(f"The program was stopped at the time limit of {timeout:g} s", Reason.TIME_LIMIT)
        except KeyboardInterrupt:
            stop = _stop("The program was interrupted", Reason.INTERRUPTED)
    if not processes and not stop and (why := refusals.python_command(command[0])):
        raise NotCheckedError(why)
    if not processes and status == 0:
        raise NotCheckedError(refusals.NO_CALLS)
    for process in processes.values():
        if process.channel.pid == supervisor.command.process.pid:
            commands_log = process.context.log
            process.exit_status = status
    for process in processes.values():
        _conclude(process, is_commands=process.context.log is commands_log, was_stopped=stop is not None)
    _add_compiler_warnings(processes.values())
    _tell_apart(processes.values())
    logs = [process.context.log for process in processes.values()]
    if status and commands_log not in logs and all(log.is_complete for log in logs):
        stop = _stop(f"The command {ending(status)}", Reason.ENDED_EARLY)
    if stop:
        commands_log.add(Found(stop))
        commands_log.mark_incomplete()
    return _case_of(list(dict.fromkeys([commands_log, *logs])), tables)


def _new_context(settings: session.Settings, supervisor: Supervisor) -> Context:
    backend = CpuBackend(settings.max_steps, settings.sample, settings.workers, between_slices=supervisor.check_time)
    context = replace(session.new_context(settings), device=Device(), backend=backend)
    context.device.memory.on_free.append(context.note_free)
    return context


def _conclude(process: Process, *, is_commands: bool, was_stopped: bool) -> None:
    """Only the command's own exit status is a failure in itself, since a test may be meant to exit with 1."""
    context = process.context
    status = process.exit_status
    for entry in context.log.entries:
        if isinstance(entry, Allocated):
            entry.buffer.name = entry.buffer.description
    if process.guards.permit_count > guards.MAX_PERMITS:
        message = "Host code touched other bytes of the pages in use so often that not every touch was checked"
        context.report(Finding("other", message, tool="racecheck", severity="info"))
    if process.guards.has_open_ends:
        message = "Host code's touches of the partial pages at the ends of a registered range were not checked"
        context.report(Finding("other", message, tool="racecheck", severity="info"))
    if was_stopped or process.was_dismissed:
        return
    has_exited = status is not None and status >= 0
    # After a sticky error no free can succeed.
    if has_exited and not context.sticky_error:
        for leak in context.allocations.leaks(has_succeeded=status == 0):
            context.report(leak)
    crash = None if has_exited else process.fault
    if crash and not is_commands:
        status = -crash.signal
    if status and (is_commands or crash):
        stack = crash.stack if crash else ()
        context.report(_stop(f"The program {ending(status)}", Reason.ENDED_EARLY, stack))
        context.log.mark_incomplete()


def _add_compiler_warnings(processes: Iterable[Process]) -> None:
    """Each once, though a test suite starts a program many times. A process that launched a kernel is preferred."""
    warnings: dict[Diagnostic, Log] = {}
    for process in sorted(processes, key=lambda each: not each.context.log.launch_count()):
        for warning in diagnostics_in("".join(notes.warnings for notes in process.device_code.notes.values())):
            warnings.setdefault(warning, process.context.log)
    for warning, log in warnings.items():
        if is_own_code(warning.file):
            place = Place(None, cache.without_folders(warning.file), warning.line)
            log.add(Found(CompilerWarning.of(warning, Trace.on_host((place,)))))


def _tell_apart(processes: Iterable[Process]) -> None:
    """A program that ran several times, as one does for each of its tests, is named with the arguments that differ."""
    runs = defaultdict(list)
    for process in processes:
        runs[process.context.log.name].append(process)
    for name, alike in runs.items():
        common = set.intersection(*(set(process.arguments) for process in alike))
        for process in alike:
            words = (_FOLDERS.sub("", word) for word in _harmless(process.arguments) if word not in common)
            # A source's name is shown as a file's, from its last slash on, and GoogleTest's names have slashes.
            process.context.log.name = " ".join([name or "", *words]).replace("/", ".")


def _harmless(arguments: Sequence[str]) -> list[str]:
    """Without those that may be secrets, or the value of an option that names one."""
    pairs = pairwise(["", *arguments])
    return [word for last, word in pairs if not _SECRET.search(word) and not (_SECRET.match(last) and "=" not in last)]


def _stop(message: str, reason: Reason, stack: Stack = ()) -> Finding:
    return Finding("tool_error", message, trace=Trace.on_host(stack), tool="app", reason=reason)


def _case_of(logs: list[Log], tables: LineTables) -> Case:
    """A process that launched nothing and did nothing wrong, as one that only lists its tests, is left out."""
    busy = [log for log in logs if any(isinstance(entry, Launched | Found) for entry in log.entries)]
    for log in logs:
        log.host_source = lambda file: source_text(tables.paths.get(file, file))
    first, *others = map(case_of, busy or logs[-1:])
    return Case.concat([first, *others]) if others else first
