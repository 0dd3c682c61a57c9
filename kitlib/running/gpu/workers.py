"""The notebook's end of the workers, which live from one launch to the next."""

import mmap
import os
import pickle
import socket
import sys
import tempfile
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from kitlib.errors import NotCheckedError
from kitlib.running.gpu import sanitizer
from kitlib.running.processes.groups import ProcessGroup
from kitlib.units import MIB

SCRIPT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("worker.py"))]
STAGING_BYTES = 16 * MIB
_LIVING = ["--destroy-on-device-error", "kernel", "--show-backtrace", "device", "--report-api-errors", "no"]
_PATIENCE = 120
"""Seconds for any call but the user's launch."""
_OR_USE_THE_CPU = 'backend="cpu" needs no GPU.'
_FIXES = {
    "CUDA_ERROR_NO_DEVICE": "No NVIDIA GPU is visible. See that nvidia-smi lists one, that CUDA_VISIBLE_DEVICES does "
    f"not hide it, and that a container was started with --gpus all. {_OR_USE_THE_CPU}",
    "CUDA_ERROR_STUB_LIBRARY": "libcuda.so.1 is the toolkit's stub. Take its stubs folder off LD_LIBRARY_PATH.",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "The NVIDIA driver's library and kernel module differ in version. Reboot.",
}


class WorkerError(NotCheckedError):
    """A call gave no result."""


class DriverError(WorkerError):
    def __init__(self, api: str, name: str, code: int) -> None:
        super().__init__(f"{api} failed with {name} (error {code})")
        self.api = api
        self.name = name
        self.code = code


class TimeLimitError(WorkerError):
    """A call did not return in time."""


class Worker:
    """A process that holds a `worker.Driver`: under one of compute-sanitizer's tools or, with none, on its own."""

    def __init__(self, tool: str | None = None) -> None:
        self.tool = tool
        self.driver_version = 0
        self._is_open = False
        owned = ExitStack()
        weakref.finalize(self, owned.close)
        owned.enter_context(suppress(OSError))  # closing flushes, and the other end may be gone
        folder = owned.enter_context(tempfile.TemporaryDirectory(prefix="kitlib-"))
        self._staging_file = os.memfd_create("kitlib")
        owned.callback(os.close, self._staging_file)
        os.ftruncate(self._staging_file, STAGING_BYTES)
        self.staging = np.frombuffer(mmap.mmap(self._staging_file, STAGING_BYTES), np.uint8)
        """Memory that both processes map, so that arrays need not go through the socket."""
        self._files = {name: Path(folder, name) for name in ("log", "stdout", "stderr")}
        self._taken = dict.fromkeys(self._files, 0)
        self._files["log"].touch()
        checker = [*sanitizer.command(tool, self._files["log"]), *_LIVING] if tool else []
        self._socket, theirs = socket.socketpair()
        self._stream = owned.enter_context(owned.enter_context(self._socket).makefile("rwb"))
        with theirs, self._files["stdout"].open("wb") as stdout, self._files["stderr"].open("wb") as stderr:
            self._group = ProcessGroup([*checker, *SCRIPT], stdin=theirs, stdout=stdout, stderr=stderr)

    @property
    def is_alive(self) -> bool:
        return self._group.process.poll() is None

    def call(self, method: str, *args: Any, timeout: float = _PATIENCE) -> Any:
        """A call that does not come to its end costs the worker, since its reply would answer the next one."""
        try:
            self._socket.settimeout(timeout)
            pickle.dump((method, args), self._stream, protocol=5)
            self._stream.flush()
            failure, result = pickle.load(self._stream)
        except BaseException as error:
            self.kill()
            if isinstance(error, TimeoutError):
                raise TimeLimitError(f"the worker was stopped at the time limit of {timeout:g} s") from None
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise WorkerError(f"the worker died ({self.take('stderr')[-500:].strip() or 'silently'})") from None
            raise
        if failure:
            raise DriverError(*failure)
        return result

    def start(self) -> None:
        """Loads the driver, or says what is missing."""
        try:
            self.driver_version = self.driver_version or self.call("start")
        except WorkerError as error:
            fix = _FIXES.get(error.name) if isinstance(error, DriverError) else None
            raise self._refusal(fix, error) from None
        if not self.driver_version:
            raise self._refusal(
                "No NVIDIA driver is installed: libcuda.so.1 was not found. Install the driver, or start the "
                f"container with --gpus all. {_OR_USE_THE_CPU}"
            )

    def open(self) -> None:
        """Makes the context, and sees that the tool is watching it."""
        if self._is_open:
            return
        self.start()
        try:
            self.call("open")
            self.call("share", f"/proc/{os.getpid()}/fd/{self._staging_file}", not self.tool)
            is_watched = not self.tool or (self.call("is_sanitized") and "Error" not in self._files["log"].read_text())
        except WorkerError as error:
            raise self._refusal(None, error) from None
        if not is_watched:
            raise self._refusal(None, "it did not attach")
        self._is_open = True
        self.take("log")

    def _refusal(self, message: str | None, cause: object = None) -> NotCheckedError:
        self.kill()
        if not message and self.tool:
            said = self.take("log").replace("=========", "").replace("COMPUTE-SANITIZER", "").split()
            message = (
                f"compute-sanitizer's {self.tool} cannot check this GPU: {cause}. {' '.join(said)[:500]}\n"
                "It must be as new as the GPU and the driver, and does not work under a debugger or in some sandboxes."
            )
        return NotCheckedError(message or f"CUDA cannot start: {cause}. See what nvidia-smi says.")

    def take(self, name: str) -> str:
        """What is new in its `log`, `stdout` or `stderr`."""
        with self._files[name].open("rb") as file:
            file.seek(self._taken[name])
            data = file.read()
        self._taken[name] += len(data)
        return data.decode(errors="replace")

    def kill(self) -> None:
        """Any thread may call this; a call under way in another then fails."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._group.kill()


POOL: dict[str | None, Worker] = {}


def living(tool: str | None = None) -> Worker:
    """The tool's worker, started anew if the last one is gone."""
    if tool not in POOL or not POOL[tool].is_alive:
        POOL[tool] = Worker(tool)
    return POOL[tool]


def gpus() -> list[dict[str, Any]]:
    """Rows of `devices` for the GPUs that CUDA sees, from a worker that need not make a context for it."""
    worker = living()
    worker.start()
    return [{"device": number, "numbering": "cuda", **gpu} for number, gpu in enumerate(worker.call("gpus"))]
