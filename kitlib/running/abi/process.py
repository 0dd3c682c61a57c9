"""One checked process: the state that the runtime keeps for it, and the answering of its calls."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cuda.bindings.runtime import cudaStreamCaptureMode as CaptureMode

from kitlib.errors import KitlibError, NotCheckedError
from kitlib.running.abi import refusals
from kitlib.running.abi.call_table import CALLS
from kitlib.running.abi.device_code import DeviceCode
from kitlib.running.abi.parameters import Handle
from kitlib.running.abi.queues import LEGACY_STREAM, Capture, Queue
from kitlib.running.abi.transport.channel import Channel, ChannelAction, ProcessEndedError, Request
from kitlib.running.abi.transport.guards import Guards
from kitlib.running.abi.transport.host_code import HostCode
from kitlib.running.abi.transport.host_memory import HostMemory
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.errors import CallError, Error, QuietCallError
from kitlib.running.cuda.memory.allocations import Allocations
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.streams.order import DEFAULT_STREAM, Event, Stream
from kitlib.running.findings.facts import Finding
from kitlib.running.places import Stack, Trace

_FIRST_HANDLE = 0x1000
_STDOUT = 1
_STDERR = 2


class Fault(NamedTuple):
    signal: int
    stack: Stack


@dataclass
class HostThread:
    last_error: Error = Error.cudaSuccess
    queue: Queue | None = None
    """Its own default stream, once it has used that."""
    capture_mode: CaptureMode = CaptureMode.cudaStreamCaptureModeGlobal
    configurations: list[Any] = field(default_factory=list)
    """What stands between `<<<` and `>>>`, for the launches whose arguments it is working out."""
    launch_line: tuple[int, ...] = ()
    """The return addresses at the `<<<` of the launch that it is about to make."""


class Process:
    request: Request
    """The call that is being answered."""

    def __init__(
        self, channel: Channel, context: Context, host_code: HostCode, others: Mapping[int, "Process"]
    ) -> None:
        self.channel = channel
        self.context = context
        context.host_stack = self.stack
        context.log.name = host_code.program_name()
        self.host_code = host_code
        self.others = others
        """Every process of the run, by its number."""
        self.number = len(others) + 1
        self.return_addresses: tuple[int, ...] = ()
        self.scratch_address = 0
        self.device_code = DeviceCode(self)
        self.host_memory = HostMemory(self)
        self.guards = Guards(self)
        self.allocations = Allocations()
        self.handles: dict[int, Handle] = {}
        self.captures: list[Capture] = []
        self.settings: dict[Any, int] = {}
        """What the program has set, such as limits and flags, for the calls that ask for it."""
        self.queried: set[Stream | Event] = set()
        """Those that the host has been told are not ready."""
        self.context_error: CallError | None = None
        """What every call that uses the device now fails with."""
        self.fault: Fault | None = None
        """The last signal that would end the process, unless it has a handler of its own."""
        self.was_dismissed = False
        self.has_context = False
        self.is_in_callback = False
        self.exit_status: int | None = None
        self.last_answered = time.monotonic()
        self.kernel_output: list[str] = []
        context.write_output = self.kernel_output.append
        """What kernels have printed, which a card holds back until the host waits for it."""
        self._threads: dict[int, HostThread] = defaultdict(HostThread)
        self._handle_numbers = itertools.count(_FIRST_HANDLE, 16)
        self._constants: dict[bytes, int] = {}
        self.forget_handles()

    # Answering

    def serve(self, request: Request) -> None:
        self.request = request
        self.return_addresses = request.return_addresses
        try:
            result = self._answer(request)
        except KitlibError as error:
            if error is not self.context.last_refusal:
                self.context.refuse(str(error))
            self.was_dismissed = True
            self.flush_kernel_output()
            self.channel.send(ChannelAction.DISMISS)
            raise ProcessEndedError from error
        self.channel.send(ChannelAction.RETURN, result, self.guards.is_any_up)
        self.last_answered = time.monotonic()

    def end(self) -> None:
        """Gives its memory back at once: a test suite starts many processes, and its findings keep each one alive."""
        self.channel.close()
        memory = self.context.device.memory
        memory.on_free.clear()  # these frees are not the program's
        memory.free_all(memory.buffers.values())
        self.host_memory.unmap()

    def _answer(self, request: Request) -> int:
        signature = request.signature
        call = CALLS.get(signature.name)
        if call is None:
            raise self.context.refuse(
                refusals.missing_call(signature.name, self.host_code.files(self.return_addresses))
            )
        arguments = list(request.arguments)
        try:
            if call.needs_context:
                self._use_context()
            for position, convert in call.converters:
                arguments[position] = convert(self, arguments[position], signature.pointee_sizes[position])
            result = call.function(self, *arguments) or 0
        except CallError as failure:
            result = self._fail(failure)
        if call.needs_context and self.context.device.memory.host_buffers:
            self.guards.update()
        return result

    def _use_context(self) -> None:
        if self.is_in_callback:
            raise CallError(Error.cudaErrorNotPermitted, "a host callback may not call the runtime")
        if self.context_error:
            # No work goes on in a context that has failed.
            self.synchronize()
            raise self.context_error.with_traceback(None)
        self.has_context = True

    def _fail(self, failure: CallError) -> int:
        self.thread.last_error = error = failure.error
        if not isinstance(failure, QuietCallError):
            message = f"{self.call_name} fails with {error.name}: {failure.why}"
            columns = {"error_code": int(error), "error_name": error.name, "api": self.call_name, **failure.columns}
            details = {"reason": failure.reason, "access": failure.access, "columns": columns}
            self.report(failure.kind, message, **details)
        return int(error)

    # The call at hand

    @property
    def thread(self) -> HostThread:
        return self._threads[self.request.thread]

    @property
    def call_name(self) -> str:
        """As the user would look it up."""
        return self.request.signature.name.removeprefix("__")

    def stack(self) -> Stack:
        return self.host_code.stack(self.return_addresses)

    @contextmanager
    def on_behalf_of(self, return_addresses: tuple[int, ...]) -> Iterator[None]:
        """Puts findings on the line of an earlier call."""
        before = self.return_addresses
        self.return_addresses = return_addresses
        try:
            yield
        finally:
            self.return_addresses = before

    def report(self, kind: str, message: str, **details: Any) -> None:
        """A finding on the host's line."""
        self.context.report(Finding(kind, message, trace=Trace.on_host(self.stack()), **details))

    def refuse_feature(self, what: str) -> NotCheckedError:
        """For a call that kitlib has, but not in this form."""
        return self.context.refuse(refusals.missing_feature(self.call_name, what))

    # The runtime's state

    def add_handle(self, handle: Handle) -> int:
        handle.number = next(self._handle_numbers)
        self.handles[handle.number] = handle
        return handle.number

    def forget_handles(self) -> None:
        legacy = Queue(DEFAULT_STREAM)
        legacy.number = LEGACY_STREAM
        self.handles = {LEGACY_STREAM: legacy}

    def buffer_at(self, address: int) -> Buffer | None:
        """The buffer, live or freed, that a pointer came from. None for the host's pageable memory."""
        buffer = self.context.device.memory.owner(address)
        if buffer is None or not buffer.is_on_host or self.host_memory.is_in_arena(address):
            return buffer
        is_registered = buffer in self.host_memory.registered and 0 <= address - buffer.address < buffer.size
        return buffer if is_registered else None

    def synchronize(self, awaited: Stream | Event | None = None) -> None:
        self.context.synchronize(awaited)
        self.flush_kernel_output()

    # Acting in the program

    def order(self, action: ChannelAction, *values: int, text: bytes = b"") -> int:
        request = self.request
        with self.on_behalf_of(self.return_addresses):
            result = self.channel.order(action, *values, text=text, serve=self.serve)
        self.request = request
        return result

    def protect(self, address: int, size: int, protection: int) -> None:
        """The program does it before it goes on, and answers only if it fails."""
        self.channel.protect(address, size, protection)

    def write(self, address: int, data: bytes) -> bool:
        """Sets a result of the call. Says whether the host can reach that address."""
        if self.host_memory.is_in_arena(address) and (buffer := self.buffer_at(address)):
            start = address - buffer.address
            if not 0 <= start <= len(buffer.view) - len(data):
                return False
            buffer.view[start : start + len(data)] = data
            return True
        return self.channel.write(address, data) == len(data)

    def constant(self, value: str | bytes) -> int:
        """The address of a C string, or of bytes, that last as long as the program."""
        data = value.encode() + b"\0" if isinstance(value, str) else value
        if data not in self._constants:
            self._constants[data] = self.order(ChannelAction.ALLOCATE, len(data))
            self.channel.write(self._constants[data], data)
        return self._constants[data]

    def flush_kernel_output(self) -> None:
        if text := "".join(self.kernel_output):
            self.kernel_output.clear()
            self._print(_STDOUT, text)

    def complain(self, text: str) -> None:
        self._print(_STDERR, text)

    def _print(self, file: int, text: str) -> None:
        """Through the program's own stream, so that the text keeps its place among the program's output."""
        data = text.encode(errors="replace")
        for start in range(0, len(data), Channel.TEXT_BYTES):
            part = data[start : start + Channel.TEXT_BYTES]
            self.order(ChannelAction.PRINT, file, len(part), text=part)
