"""kitlib's end of the connection to one checked process. stand_in.cpp declares the same records."""

import os
import socket
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from kitlib.errors import NotCheckedError

_NAME_BYTES = 64
_MOST_FRAMES = 64
_HEADER = struct.Struct(f"{_NAME_BYTES}xii")
_FRAMES = [struct.Struct(f"{depth}Q") for depth in range(_MOST_FRAMES + 1)]
_FIRST_ARGUMENT = _HEADER.size + _FRAMES[_MOST_FRAMES].size
_ARGUMENT = struct.Struct("HHI32xQ")
_BEFORE_VALUE_BYTES = 8
_REQUEST_BYTES = _FIRST_ARGUMENT + 24 * _ARGUMENT.size
_SIGNED_FORMATS = {1: "b", 2: "h", 4: "i", 8: "q"}
_DIRECTIVES = [struct.Struct(f"3QQ{count}Q{8 * (4 - count)}x") for count in range(5)]
_NO_PROTECTION = (0, 0, 0)
_HOST_ADDRESSES = 1 << 47


class Directive(IntEnum):
    """What the program can be told to do."""

    RETURN = 0
    DISMISS = 1
    MAP = 2
    PROTECT = 3
    PRINT = 4
    CALL_BACK = 5
    ALLOCATE = 6
    LOOK_UP = 7


class ProcessEndedError(Exception):
    """The other end has gone."""


class Signature(NamedTuple):
    """What all the calls of one function have in common."""

    name: str
    documented_name: str
    """As the user would look it up."""
    has_per_thread_default: bool
    """Whether the program was built with `--default-stream per-thread`."""
    arguments: struct.Struct
    """Reads them from a request: a number for each of up to 8 bytes, and the bytes of each larger one."""
    pointee_sizes: list[int]
    """0 for an argument that does not point to a type of known size."""

    @classmethod
    def read(cls, packet: bytes) -> "Signature":
        symbol = packet[:_NAME_BYTES].rstrip(b"\0").decode(errors="replace")
        name = without_stream_suffix(symbol)
        layout = f"={_FIRST_ARGUMENT}x"
        pointee_sizes = []
        for size, is_signed, pointee_size, _ in _ARGUMENT.iter_unpack(packet[_FIRST_ARGUMENT:]):
            if size:
                after = _ARGUMENT.size - _BEFORE_VALUE_BYTES - size
                layout += f"{_BEFORE_VALUE_BYTES}x{_format_of(size, is_signed)}{after}x"
                pointee_sizes.append(pointee_size)
        return cls(
            name, name.removeprefix("__").removesuffix("_v2"), name != symbol, struct.Struct(layout), pointee_sizes
        )


def without_stream_suffix(name: str) -> str:
    """With `--default-stream per-thread`, the headers add a suffix to each call that has a stream."""
    return name.removesuffix("_ptsz").removesuffix("_ptds")


def _format_of(size: int, is_signed: bool) -> str:
    if size not in _SIGNED_FORMATS:
        return f"{size}s"
    return _SIGNED_FORMATS[size] if is_signed else _SIGNED_FORMATS[size].upper()


class Request:
    """A call that the program has made, and now waits in. The innermost of its return addresses is the first."""

    __slots__ = ("_packet", "arguments", "return_addresses", "signature", "thread")

    def __init__(self, signature: Signature, packet: bytes) -> None:
        self.signature = signature
        self.thread, depth = _HEADER.unpack_from(packet)
        self.return_addresses: tuple[int, ...] = _FRAMES[depth].unpack_from(packet, _HEADER.size)
        self.arguments: tuple[Any, ...] = signature.arguments.unpack_from(packet)
        self._packet = packet

    def block_size(self, address: int) -> int:
        """Of the block of the host's heap that starts at this argument; 0 if none is known to."""
        if address not in self.arguments:
            return 0
        return _ARGUMENT.unpack_from(self._packet, _FIRST_ARGUMENT + self.arguments.index(address) * _ARGUMENT.size)[-1]


class Channel:
    """`wait` returns once the socket has something to read."""

    TEXT_BYTES = 1024
    """The most that one directive carries."""

    def __init__(self, connection: socket.socket, wait: Callable[[socket.socket], None]) -> None:
        self.socket = connection
        self._wait = wait
        self._signatures: dict[bytes, Signature] = {}
        self._protection = _NO_PROTECTION
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        self.pid: int = struct.unpack("3i", credentials)[0]
        try:
            self._memory = os.open(f"/proc/{self.pid}/mem", os.O_RDWR)
        except PermissionError as error:
            raise NotCheckedError(
                f"kitlib may not read the program's memory ({error}). It needs the right that a debugger has: "
                "kernel.yama.ptrace_scope must be 0 or 1."
            ) from error
        except OSError as error:
            raise ProcessEndedError from error

    def close(self) -> None:
        self.socket.close()
        os.close(self._memory)

    def receive(self) -> Request:
        try:
            packet = self.socket.recv(_REQUEST_BYTES)
        except ConnectionError as error:
            raise ProcessEndedError from error
        if len(packet) != _REQUEST_BYTES:
            raise ProcessEndedError
        name = packet[:_NAME_BYTES]
        if name not in self._signatures:
            self._signatures[name] = Signature.read(packet)
        return Request(self._signatures[name], packet)

    def protect(self, address: int, size: int, flags: int) -> None:
        """The change travels with the next directive, which saves waking the program twice."""
        if self._protection != _NO_PROTECTION:
            self.send(Directive.PROTECT)
        self._protection = address, size, flags

    def send(self, directive: Directive, *values: int, text: bytes = b"") -> None:
        """`values` are up to four words."""
        packet = _DIRECTIVES[len(values)].pack(*self._protection, directive, *values)
        self._protection = _NO_PROTECTION
        try:
            self.socket.send(packet + text)
        except ConnectionError as error:
            raise ProcessEndedError from error

    def direct(self, directive: Directive, *values: int, text: bytes = b"", serve: Callable[[Request], None]) -> int:
        """Has the program do something, and gives the result. `serve` answers the calls that it makes meanwhile."""
        self.send(directive, *values, text=text)
        while True:
            self._wait(self.socket)
            request = self.receive()
            if request.signature.name == "done":
                return request.arguments[0]
            serve(request)

    def read_into(self, address: int, data: memoryview) -> int:
        """Fills `data` from the program's memory, guarded or not, and gives how many bytes were there to read."""
        return self._transfer(os.preadv, address, data)

    def write(self, address: int, data: memoryview | bytes) -> int:
        """Gives how many bytes the program's memory had room for."""
        return self._transfer(os.pwritev, address, data)

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes, if the program's memory ends before."""
        data = memoryview(bytearray(size))
        return bytes(data[: self.read_into(address, data)])

    def _transfer(self, move: Callable[..., int], address: int, data: memoryview | bytes) -> int:
        done = 0
        size = len(data)
        while done < size and address + done < _HOST_ADDRESSES:
            try:
                moved = move(self._memory, [data[done:]], address + done)
            except OSError:
                break
            if not moved:
                raise ProcessEndedError
            done += moved
        return done
