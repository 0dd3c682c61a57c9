"""A Python process that a checked run has started. It is checked from when it joins to its very end."""

import atexit
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kitlib.case import Case, casefile
from kitlib.running import frontends, session
from kitlib.running.cuda import current
from kitlib.running.cuda.run_log import Entry, Log
from kitlib.running.findings.rows import case_of
from kitlib.running.processes import parent
from kitlib.running.replay.recorder import handed_over


class _SharedLog(Log):
    """Tells the parent at once that there is a log, and of its first error, in case this process is killed."""

    marker: Path
    has_told_an_error = False

    def add(self, entry: Entry) -> None:
        if not self.entries:
            with suppress(FileNotFoundError):
                self.marker.touch()
        super().add(entry)
        if not self.has_told_an_error and self.is_fault(entry):
            self.has_told_an_error = True
            self.save(is_complete=False)

    def save(self, is_complete: bool) -> Case:
        log = Log(
            self.origin, self.devices, self.checks, policy=self.policy, entries=self.entries, is_complete=is_complete
        )
        case = case_of(log)
        partial = self.marker.with_suffix(".partial")
        # The parent takes the folder away when its run ends.
        with suppress(FileNotFoundError):
            partial.write_bytes(casefile.pack(case))
            partial.replace(self.marker.with_suffix(".kitcase"))
        return case


class _Membership:
    def __init__(self) -> None:
        self.pid = 0
        self.log: _SharedLog | None = None
        self.exits = ExitStack()
        """Never closed: kernels may be launched until the process is gone."""
        self.is_forked = False


_MEMBER = _Membership()
_exit_at_once = os._exit
_exit = sys.exit


def join() -> None:
    """Does nothing if no run has started this process, or if it has joined already."""
    if _MEMBER.pid == os.getpid() or parent.VARIABLE not in os.environ:
        return
    folder = Path(os.environ[parent.VARIABLE])
    try:
        # The folder is the parent's own, and only this user can write to it.
        owner, settings = pickle.loads((folder / parent.SETTINGS_FILE).read_bytes())
    except FileNotFoundError:
        return
    if owner == os.getpid():
        return
    _MEMBER.pid = os.getpid()
    context = session.new_context(settings)
    _MEMBER.log = _SharedLog(context.log.origin, context.log.devices, context.log.checks, policy=context.log.policy)
    _MEMBER.log.marker = folder / f"{os.getpid()}.started"
    _MEMBER.exits.enter_context(current.entered(replace(context, log=_MEMBER.log), is_block=True))
    _MEMBER.exits.enter_context(frontends.installed())
    _catch_endings()


def hand_in() -> None:
    """Leaves the Case for the parent."""
    if _MEMBER.log and _MEMBER.log.entries and _MEMBER.pid == os.getpid():
        inputs = {str(os.getpid()): handed_over(_MEMBER.log.save(_MEMBER.log.is_complete))}
        with suppress(OSError), _MEMBER.log.marker.with_name(parent.INPUTS_LINK).open("ab", buffering=0) as memory:
            memory.write(pickle.dumps(inputs))


def _catch_endings() -> None:
    """The ways to end that skip the exit handlers, or that nobody else would call a failure."""
    os._exit = _hand_in_and_exit  # type: ignore[assignment]
    sys.exit = _note_and_exit  # type: ignore[assignment]
    # A pool of processes ends its workers with this signal.
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _hand_in_and_terminate)


def _note_status(status: Any) -> None:
    """A script's own status is seen by the run that started it, but a worker's is often ignored."""
    if status and (_MEMBER.is_forked or multiprocessing.parent_process()) and (context := current.find_context()):
        context.end_early(f"A child process exited with status {status}, so the rest of its work was not checked")


def _hand_in_and_exit(status: int) -> None:
    try:
        _note_status(status)
        hand_in()
    finally:
        _exit_at_once(status)


def _note_and_exit(status: Any = None) -> None:
    _note_status(status)
    _exit(status)


def _hand_in_and_terminate(number: int, _: object) -> None:
    if _MEMBER.log and (context := current.find_context()) and context.device.memory.is_launching:
        _MEMBER.log.mark_incomplete()
        if context.device.memory.lock.acquire(blocking=False):
            # The launch is this thread's own. On its way out it logs what it has found, and where its threads were.
            context.device.memory.lock.release()
            raise SystemExit(128 + number)
    hand_in()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _join_after_fork() -> None:
    if current.find_context():
        _MEMBER.is_forked = True
        atexit.register(hand_in)
        join()


os.register_at_fork(after_in_child=_join_after_fork)
