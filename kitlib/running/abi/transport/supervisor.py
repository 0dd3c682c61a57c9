"""Runs a command with the stand-in preloaded, and hands each of its processes' calls to whatever answers them."""

import os
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from kitlib.running.abi.transport import stand_in
from kitlib.running.abi.transport.channel import Channel, ProcessEndedError, Request
from kitlib.running.compilers import cublas, nvcc, overlay
from kitlib.running.processes import commands
from kitlib.running.processes.commands import Command


class ProgramTimeoutError(TimeoutError):
    """The command has run for as long as it may."""


class Client(Protocol):
    """Stands for one of the command's processes."""

    channel: Channel

    def serve(self, request: Request) -> None: ...

    def end(self) -> None: ...


class Supervisor:
    def __init__(self, command: Command, listener: socket.socket, timeout: float | None) -> None:
        self.command = command
        self._listener = listener
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._clients: dict[socket.socket, Client] = {}
        self._watch = command.watch(listener)

    def serve(self, welcome: Callable[[Channel], Client]) -> int:
        """Answers calls until the command and every process that has called have ended. Gives the exit status."""
        while self._clients or self.command.process.poll() is None or self._watch.ready(0):
            self.check_time()
            for source in self._watch.ready():
                if source is self._listener:
                    self._accept(welcome)
                    continue
                client = self._clients[source]
                try:
                    client.serve(client.channel.receive())
                except ProcessEndedError:
                    self._drop(client)
        return self.command.process.returncode

    def check_time(self) -> None:
        if self._deadline is not None and time.monotonic() > self._deadline:
            raise ProgramTimeoutError

    def close(self) -> None:
        for client in self._clients.values():
            client.end()

    def _accept(self, welcome: Callable[[Channel], Client]) -> None:
        connection = self._listener.accept()[0]
        try:
            channel = Channel(connection, self._wait_for)
        except ProcessEndedError:
            connection.close()
            return
        self._clients[connection] = welcome(channel)
        self._watch = self.command.watch(self._listener, *self._clients)

    def _drop(self, client: Client) -> None:
        del self._clients[client.channel.socket]
        client.end()
        self._watch = self.command.watch(self._listener, *self._clients)

    def _wait_for(self, source: socket.socket) -> None:
        watch = self.command.watch(source)
        while not watch.ready():
            self.check_time()


@contextmanager
def supervised(words: Sequence[str], input: str | None, timeout: float | None) -> Iterator[Supervisor]:
    """Starts the command. On leaving, it and all that it has started are killed."""
    library = stand_in.library()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kitlib-")))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(str(folder / "socket"))
        listener.listen()
        # LD_PRELOAD cannot hold a path with a space, as the cache's may be.
        (folder / library.name).symlink_to(library)
        for name, stub in overlay.blas_stubs(nvcc.toolkit()).items():
            (folder / f"{name}.so.{cublas.MAJOR}").symlink_to(stub)
        # The connections are closed after the kill, or the program would complain of losing them.
        connections = stack.enter_context(ExitStack())
        command = stack.enter_context(commands.started(words, _environment(folder, library.name), input))
        supervisor = Supervisor(command, listener, timeout)
        connections.callback(supervisor.close)
        yield supervisor


def _environment(folder: Path, library: str) -> dict[str, str]:
    def appended(name: str, path: Path | str) -> str:
        return f"{os.environ[name]}:{path}" if os.environ.get(name) else str(path)

    return {
        **os.environ,
        "LD_PRELOAD": appended("LD_PRELOAD", folder / library),
        "LD_LIBRARY_PATH": appended("LD_LIBRARY_PATH", f"{stand_in.real_runtime().parent}:{folder}"),
        "KITLIB_SOCKET": str(folder / "socket"),
    }
