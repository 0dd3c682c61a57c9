"""One checked process: the answering of its calls, and what its context asks of it as a host."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError
from kitlib.running.abi import refusals, stream_names
from kitlib.running.abi.call_table import CALLS, Needs
from kitlib.running.abi.device_code import DeviceCode
from kitlib.running.abi.transport.channel import Channel, Directive, ProcessEndedError, Request
from kitlib.running.abi.transport.guards import Guards
from kitlib.running.abi.transport.host_code import HostCode
from kitlib.running.abi.transport.host_memory import HostMemory
from kitlib.running.cuda import settings
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.driver_contexts import DriverContexts
from kitlib.running.cuda.errors import CallError, Error, invalid_value, is_driver_call
from kitlib.running.cuda.host import Host
from kitlib.running.cuda.launch import HostRange, Launch
from kitlib.running.cuda.memory.buffers import Buffer, Kind, Memory
from kitlib.running.cuda.streams import synchronization
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.work import Work
from kitlib.running.findings.facts import Fact
from kitlib.running.findings.wording import message_of
from kitlib.running.places import Stack

_STDOUT = 1
_STDERR = 2
_ONLY_CUBLAS = "The program launched no kernel of its own. Its calls of cuBLAS were checked, and computed by kitlib."
_WRITE_ONLY_BY_KERNELS = {
    *("cudaPushCallConfiguration", "cudaPopCallConfiguration", "cudaGetKernel"),
    *("cudaLaunchKernel", "cudaLaunchKernelExC", "cuLaunchKernel", "cudaGetLastError", "cudaPeekAtLastError"),
    *("cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaEventSynchronize", "cuCtxSynchronize"),
    *("cudaEventRecord", "cudaEventElapsedTime"),
}
"""The calls of a timing loop. Any other is taken to have changed device memory."""


class Fault(NamedTuple):
    signal: int
    stack: Stack


class Process(Host):
    has_sticky_errors = True
    request: Request
    """The call that is being answered."""

    def __init__(self, channel: Channel, context: Context, code: HostCode, others: Mapping[int, "Process"]) -> None:
        self.channel = channel
        self.context = context
        context.host = self
        context.log.name = code.program_name()
        self.arguments = code.arguments()
        self.resources = context.device.resources
        self.contexts = DriverContexts()
        self.host_code = code
        self.others = others
        """Every process of the run, by its number."""
        self.number = len(others) + 1
        self.return_addresses: tuple[int, ...] = ()
        self.scratch_address = 0
        self.has_called_routine = False
        """One of cuBLAS's."""
        self.device_code = DeviceCode(self)
        self.host_memory = HostMemory(self)
        self.guards = Guards(self)
        self.configurations: dict[int, list[Any]] = defaultdict(list)
        """By thread, what stands between `<<<` and `>>>`, for the launches whose arguments it is working out."""
        self.launch_lines: dict[int, tuple[int, ...]] = {}
        """By thread, the return addresses at the `<<<` of the launch that it is about to make."""
        self.fault: Fault | None = None
        """The last signal that would end the process, unless it has a handler of its own."""
        self.was_dismissed = False
        self.has_used_device = False
        self.exit_status: int | None = None
        self._kernel_output = ""
        """What kernels have printed, which a GPU holds back until the host waits for it."""
        self._stream_names = stream_names.StreamNames(code)
        self._constants: dict[bytes, int] = {}
        self._mapped_at: Request | None = None
        self._memory_version = 0
        self._writing_calls = 0
        """Those under way that may write device memory. A graph's launch may do so between two of its kernels."""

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
            self.after_wait()
            self.channel.send(Directive.DISMISS)
            raise ProcessEndedError from error
        self.channel.send(Directive.RETURN, result, self.guards.is_any_up)

    def end(self) -> None:
        """Gives its memory back at once: a test suite starts many processes, and its findings keep each one alive."""
        self.channel.close()
        if self.has_called_routine and not self.context.log.launch_count():
            self.context.note_once(Reason.ONLY_CUBLAS, _ONLY_CUBLAS)
        memory = self.context.device.memory
        memory.on_free.clear()  # these frees are not the program's
        memory.free_all(memory.buffers.values())
        self.context.device.host_writes.clear()
        self.host_memory.unmap()

    def _answer(self, request: Request) -> int:
        context = self.context
        signature = request.signature
        call = CALLS[signature.name]
        if (is_driver_call(signature.name) or signature.name == "kitlibMissing") and self._is_called_by_compiler():
            return Error.cudaErrorInitializationError
        arguments = list(request.arguments)
        may_write = signature.documented_name not in _WRITE_ONLY_BY_KERNELS
        self._writing_calls += may_write
        try:
            with context.call(signature.documented_name):
                self._check_needs(signature.documented_name, call.needs)
                for position, convert in call.converters:
                    arguments[position] = convert(self, arguments[position], signature.pointee_sizes[position])
                result = call.function(self, *arguments) or 0
        except CallError as failure:
            result = failure.error.as_returned_by(signature.name)[0]
        finally:
            self._writing_calls -= may_write
            self._memory_version += may_write
        if call.needs in (Needs.DEVICE, Needs.CONTEXT) and context.device.memory.host_buffers:
            self.guards.update()
        return result

    def _is_called_by_compiler(self) -> bool:
        """NVRTC looks for a driver, and does without. Any other of NVIDIA's libraries needs a real one."""
        callers = self.host_code.files(self.return_addresses)
        if library := refusals.closed_library(callers):
            raise self.context.refuse(
                refusals.closed_call(self.host_code.entry_into(library, self.return_addresses), library)
            )
        return refusals.is_compiler(callers)

    def _check_needs(self, name: str, needs: Needs) -> None:
        uses_device = needs in (Needs.DEVICE, Needs.CONTEXT)
        if is_driver_call(name):
            if needs is not Needs.NOTHING:
                self.contexts.check_initialized()
            if needs is Needs.CONTEXT:
                self.contexts.check_current(self.thread)
        elif uses_device:
            self.contexts.bind_for_runtime(self.thread)
        self.contexts.is_initialized |= uses_device or needs is Needs.DRIVER
        if uses_device:
            self.context.check_usable()
            self.has_used_device = True

    def reset(self) -> None:
        settings.reset(self.context)
        self.device_code.modules.clear()
        self.guards.update()

    # The call at hand

    @property
    def thread(self) -> int:
        return self.request.thread

    @property
    def has_per_thread_default(self) -> bool:
        return self.request.signature.has_per_thread_default

    @property
    def memory_version(self) -> int | None:
        return None if self._writing_calls else self._memory_version

    def stack(self) -> Stack:
        return self.host_code.stack(self.return_addresses)

    def stream_variable(self) -> str | None:
        return self._stream_names.variable_at(self.return_addresses)

    # Its memory

    def range_at(self, address: int) -> HostRange | None:
        if symbol := self.device_code.registry.variables.get(address):
            return HostRange(address, address + 1, symbol.name)
        if self._mapped_at is not self.request:
            self._mapped_at = self.request
            self.host_code.refresh()
        mapping = self.host_code.was_mapped(address)
        return HostRange(mapping.start, mapping.stop) if mapping else None

    def block_size(self, address: int) -> int:
        return self.request.block_size(address)

    def read_into(self, address: int, data: memoryview) -> int:
        return self.channel.read_into(address, data)

    def write(self, address: int, data: memoryview | bytes) -> int:
        return self.channel.write(address, data)

    def buffer_at(self, memory: Memory, address: int) -> Buffer | None:
        buffer = memory.owner(address)
        if buffer is None or not buffer.is_on_host or self.host_memory.is_in_arena(address):
            return buffer
        return buffer if not buffer.freed and 0 <= address - buffer.address < buffer.size else None

    def allocate(self, memory: Memory, size: int, kind: Kind) -> Buffer:
        return self.host_memory.allocate(memory, size, kind)

    def slack_of(self, buffer: Buffer) -> np.ndarray:
        return self.host_memory.slack_of(buffer)

    def register(self, memory: Memory, address: int, size: int) -> Buffer:
        return self.host_memory.register(memory, address, size)

    def release(self, buffer: Buffer) -> None:
        self.guards.forget(buffer)
        self.host_memory.release(buffer)

    def before_read(self, footprint: Footprint) -> None:
        if footprint.buffer in self.host_memory.registered:
            self.read_into(footprint.buffer.address + footprint.start, footprint.writable())

    def after_write(self, footprint: Footprint) -> None:
        if footprint.buffer in self.host_memory.registered:
            self.write(footprint.buffer.address + footprint.start, footprint.bytes)

    @contextmanager
    def around_launch(self) -> Iterator[None]:
        before = {buffer: self.host_memory.fetch(buffer) for buffer in self.host_memory.registered}
        yield
        for buffer, data in before.items():
            self.host_memory.send_changes(buffer, data)

    def set_result(self, address: int, data: bytes) -> bool:
        """Of the call. Says whether the host can reach that address."""
        if self.host_memory.is_in_arena(address) and (buffer := self.context.buffer_at(address)):
            start = address - buffer.address
            if not 0 <= start <= len(buffer.data) - len(data):
                return False
            buffer.writable().data[start : start + len(data)] = data
            return True
        return self.write(address, data) == len(data)

    def constant(self, value: str | bytes) -> int:
        """The address of a C string, or of bytes, that last as long as the program."""
        data = value.encode() + b"\0" if isinstance(value, str) else value
        if data not in self._constants:
            self._constants[data] = self.direct(Directive.ALLOCATE, len(data))
            self.write(self._constants[data], data)
        return self._constants[data]

    # Acting in the program

    def direct(self, directive: Directive, *values: int, text: bytes = b"") -> int:
        call = self.request, self.return_addresses
        result = self.channel.direct(directive, *values, text=text, serve=self.serve)
        self.request, self.return_addresses = call
        return result

    def submit(self, work: Work) -> None:
        """For a call that takes no stream."""
        self.context.submit(Stream.find(self.context), work)

    def callback_work(self, function: int, *arguments: int) -> Work:
        if not function:
            raise invalid_value("its function is null")

        def call() -> None:
            self.guards.update()
            self.direct(Directive.CALL_BACK, function, *arguments)

        return synchronization.call_back(self.context, call)

    def write_output(self, text: str) -> None:
        self._kernel_output += text

    def print_assertion(self, failure: Fact, launch: Launch) -> None:
        if place := failure.trace.place:
            block, thread = (",".join(map(str, index or ())) for index in (failure.block, failure.thread))
            where = f"{place.file}:{place.line}: {place.function}: block: [{block}], thread: [{thread}]"
            self._print(_STDERR, f"{where} {message_of(failure, launch)}\n")

    def after_wait(self) -> None:
        if text := self._kernel_output:
            self._kernel_output = ""
            self._print(_STDOUT, text)

    def _print(self, file: int, text: str) -> None:
        """Through the program's own stream, so that the text keeps its place among the program's output."""
        data = text.encode(errors="replace")
        for start in range(0, len(data), Channel.TEXT_BYTES):
            part = data[start : start + Channel.TEXT_BYTES]
            self.direct(Directive.PRINT, file, len(part), text=part)
