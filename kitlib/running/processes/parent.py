"""The threads and Python processes that checked code starts. What they launch is in its Case, or it is not clean.

A child process finds the run's folder through its environment. It leaves `PID.started` there when it first uses the
device, and `PID.kitcase` when it ends.
"""

import os
import pickle
import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import thread as thread_pools
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from kitlib.case import casefile
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.run_log import Included
from kitlib.running.session import Settings

VARIABLE = "KITLIB_RUN"
SETTINGS_FILE = "settings.pickle"
INPUTS_LINK = "inputs"
"""It leads to memory of the parent's, so that the inputs of a child's launches reach no disk."""
_STARTUP = str(Path(__file__).with_name("startup"))
_SEARCH_PATH = "PYTHONPATH"

_lock = threading.RLock()
_folders: list[Path] = []
"""Of the runs that are open in this process, the latest last."""
_environment_before: dict[str, str | None] = {}


def environment(folder: Path) -> dict[str, str]:
    """What a Python process needs to join the run."""
    others = [part for part in os.environ.get(_SEARCH_PATH, "").split(os.pathsep) if part not in ("", _STARTUP)]
    return {VARIABLE: str(folder), _SEARCH_PATH: os.pathsep.join([_STARTUP, *others])}


@contextmanager
def collecting(context: Context, settings: Settings) -> Iterator[Path]:
    """Gives a folder for children, and afterwards adds what they left there to the log."""
    owner = os.getpid()
    folder = Path(tempfile.mkdtemp(prefix="kitlib-"))
    (folder / SETTINGS_FILE).write_bytes(pickle.dumps((owner, settings)))
    with os.fdopen(os.memfd_create(INPUTS_LINK), "rb") as inputs:
        (folder / INPUTS_LINK).symlink_to(f"/proc/{owner}/fd/{inputs.fileno()}")
        try:
            yield folder
        finally:
            # A forked child may come through here too, on its way out.
            if os.getpid() == owner:
                _collect(context, folder, _read_inputs(inputs))


@contextmanager
def watching(context: Context, settings: Settings) -> Iterator[None]:
    """Around a block of code in this process."""
    threads_before = set(threading.enumerate())
    with collecting(context, settings) as folder, _advertised(folder):
        yield
    # An idle worker of a pool outlives the work that it was given.
    late = set(threading.enumerate()) - threads_before - set(thread_pools._threads_queues)
    for thread in late:
        if not thread.daemon and thread.is_alive():
            context.end_early(f"The thread {thread.name} outlived the block, so the rest of its work was not checked")


def _read_inputs(memory: BinaryIO) -> dict[str, dict[int, bytes]]:
    """By process and launch. One that was killed may have left only a part."""
    inputs: dict[str, dict[int, bytes]] = {}
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            inputs |= pickle.load(memory)
    return inputs


def _collect(context: Context, folder: Path, inputs: dict[str, dict[int, bytes]]) -> None:
    markers = sorted(folder.glob("*.started"), key=lambda marker: marker.stat().st_mtime_ns)
    for marker in markers:
        saved = marker.with_suffix(".kitcase")
        if saved.exists():
            case = casefile.read(saved.read_bytes(), "A child process's case")
            context.log.add(Included(replace(case, inputs=inputs.get(marker.stem, {}))))
        else:
            context.end_early("A process that used the device was killed, is still running or lacks kitlib")
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _advertised(folder: Path) -> Iterator[None]:
    """Blocks in several threads need not end in the order in which they began."""
    with _lock:
        if not _folders:
            _environment_before.update({name: os.environ.get(name) for name in (VARIABLE, _SEARCH_PATH)})
        _folders.append(folder)
        os.environ.update(environment(folder))
    try:
        yield
    finally:
        with _lock:
            _folders.remove(folder)
            wanted = environment(_folders[-1]) if _folders else _environment_before
            for name, value in wanted.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
