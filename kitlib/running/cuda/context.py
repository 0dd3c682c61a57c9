"""What a CUDA driver does, checked. It knows no framework: each frontend is an adapter onto it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.errors import NotCheckedError
from kitlib.reference.gpus import Gpu
from kitlib.running.cuda import exceptions, grid_axes, limits
from kitlib.running.cuda.device import Device
from kitlib.running.cuda.launch import Launch, block_numbers, dimensions, print_output
from kitlib.running.cuda.memory import unwritten
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.modules.module import Kernel, Module
from kitlib.running.cuda.modules.sources import Source
from kitlib.running.cuda.results import Result
from kitlib.running.cuda.run_log import Allocated, Exhausted, Found, Freed, Launched, Log
from kitlib.running.cuda.streams.footprints import Footprint, footprints_of
from kitlib.running.cuda.streams.order import DEFAULT_STREAM, Event, Operation, Stream
from kitlib.running.cuda.streams.races import StreamRaces
from kitlib.running.cuda.tensors import TensorArgument
from kitlib.running.findings.facts import Fact, Finding
from kitlib.running.places import Stack, Trace, python_stack
from kitlib.units import plural

CopyEnd = int | np.ndarray
"""An end of a copy: an address in a buffer, or the bytes of the host's pageable memory."""


class Backend(Protocol):
    def registers(self, kernel: Kernel, gpu: Gpu | None) -> int | None:
        """How many a thread takes, if that can be known before the launch."""

    def run(self, launch: Launch) -> Result:
        """Runs a launch that is within the card's limits."""


class RecordsLaunches(Protocol):
    def before(self, launch: Launch) -> Any:
        """Takes down the memory that a launch can reach."""

    def after(self, launch: Launch, result: Result, memory: Any, gpu: Gpu | None) -> None:
        """Puts a recording in the result, if the launch has faulted."""


@dataclass(eq=False)
class Context:
    """Does each piece of work at once, and writes what happened in its log."""

    device: Device
    backend: Backend
    log: Log
    gpu: Gpu | None = None
    """Whose limits apply."""
    recorder: RecordsLaunches | None = None
    capacity: limits.Capacity = field(default_factory=limits.Capacity)
    races: StreamRaces = field(default_factory=StreamRaces)
    host_stack: Callable[[], Stack] = python_stack
    """Gives the host code that is calling."""
    write_output: Callable[[str], object] = print_output
    """Takes what kernels print."""
    raises: bool = False
    """Whether a kernel's exception is raised on the host, as its framework would. Otherwise it is a finding."""
    blocks: Any = None
    """The only blocks of each launch to run, by number or as (x, y, z)."""
    last_refusal: NotCheckedError | None = None
    """The last such error that it logged."""

    def __post_init__(self) -> None:
        self.order = self.races.order

    # Memory

    def allocate(self, size: int, stream: Stream | None = None, *, is_written: bool = False) -> Buffer:
        """Device memory. With a `stream`, only work that follows that stream's may use it."""
        buffer = self.admit(self.device.memory.allocate(size, is_written=is_written))
        if stream:
            self.queue("the allocation", stream, [Footprint(buffer, "write", 0, size)])
        return buffer

    def map(self, host: np.ndarray, kind: Kind, address: int | None = None) -> Buffer:
        """Pinned or managed memory, which is these very bytes. A kernel finds them at `address`, if that is given."""
        return self.admit(self.device.memory.map(host, kind, address))

    def admit(self, buffer: Buffer) -> Buffer:
        """Counts a buffer against the card. One that does not fit is a finding, but exists, so the rest is checked."""
        if buffer.freed or buffer in self.capacity:
            return buffer
        stack = self.host_stack()
        buffer.allocated_by = buffer.allocated_by or stack
        if self.gpu and not buffer.is_on_host and not self.capacity.has_room(buffer.size, self.gpu):
            free_bytes = self.capacity.free_bytes(self.gpu)
            self.report(limits.out_of_memory(buffer.size, free_bytes, self.gpu, stack))
            self.log.add(Exhausted(buffer.size, free_bytes, stack))
        self.capacity.add(buffer)
        self.log.add(Allocated(buffer))
        return buffer

    def free(self, buffer: Buffer, stream: Stream | None = None) -> None:
        """With a `stream`, in that stream's order. With none, once all the device's work is done, as cudaFree does."""
        if stream:
            self.queue("the free", stream, [Footprint(buffer, "write", 0, buffer.size)])
        else:
            self.synchronize()
        buffer.freed_by = self.host_stack()
        self.device.memory.free(buffer)

    def note_free(self, buffer: Buffer) -> None:
        """For `Memory.on_free`, since the garbage collector frees buffers too."""
        if self.capacity.remove(buffer):
            self.log.add(Freed(buffer))

    def copy(
        self, target: CopyEnd, source: CopyEnd, size: int, stream: Stream = DEFAULT_STREAM, *, waits: bool = True
    ) -> None:
        """Without `waits` it is an Async copy."""
        if not size:
            return
        memory = self.device.memory
        with self.device.lock:
            read = self._footprint(source, size, "read")
            written = self._footprint(target, size, "write")
            if read and written:
                memory.copy(written.buffer, written.start, read.buffer, read.start, size)
            elif written:
                memory.write(written.buffer, written.start, np.asarray(source)[:size].data)
            else:
                np.asarray(target)[:size] = read.bytes if read else np.asarray(source)[:size]
            self.queue_copy(written, read, stream, waits)

    def queue_copy(self, written: Footprint | None, read: Footprint | None, stream: Stream, waits: bool) -> None:
        """For a copy whose bytes have been moved. An end in pageable memory is None: the driver is done with it when
        the call returns. As on a card, the host always waits for a copy into pageable memory, and never for one
        within device memory."""
        if read and written:
            waits = waits and (read.buffer.is_on_host or written.buffer.is_on_host)
            self.queue("the copy", stream, [read, written], waits)
        elif written:
            self.queue("the copy", stream, [written], waits)
        else:
            self.queue("the copy", stream, [read] if read else [], waits=True)

    def fill(self, address: int, byte: int, size: int, stream: Stream = DEFAULT_STREAM, *, waits: bool = True) -> None:
        """A memset."""
        if not size:
            return
        with self.device.lock:
            buffer, start = self.device.memory.find(address, size)
            self.device.memory.fill(buffer, start, start + size, bytes([byte & 255]))
            self.queue_fill(Footprint(buffer, "write", start, start + size), stream, waits)

    def queue_fill(self, written: Footprint, stream: Stream, waits: bool) -> None:
        """For a memset whose bytes have been set. The host waits only for one of pinned memory."""
        self.queue("the memset", stream, [written], waits and written.buffer.kind is Kind.PINNED)

    def check_written(self, address: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype) -> None:
        """Reports the elements that nothing has written, of an array that is copied to the host."""
        buffer, start = self.device.memory.find(address, 0)
        if finding := unwritten.check_copy(buffer, start, shape, strides, dtype, self.host_stack()):
            self.report(finding)

    def _footprint(self, end: CopyEnd, size: int, access: str) -> Footprint | None:
        if isinstance(end, np.ndarray):
            return None
        buffer, start = self.device.memory.find(end, size)
        return Footprint(buffer, access, start, start + size)

    # Kernels

    def load(self, ptx: Sequence[str], source: Source) -> Module:
        """The texts are linked into one module, with variables of its own."""
        return Module(ptx, source, self.device)

    def launch(
        self,
        kernel: Kernel,
        grid: Any,
        block: Any,
        parameters: bytes,
        buffers: Mapping[Buffer, str],
        *,
        shared: int = 0,
        stream: Stream = DEFAULT_STREAM,
        shared_limit: int | None = None,
        is_cooperative: bool | None = None,
        tensors: Sequence[TensorArgument] = (),
        **origin: Any,
    ) -> Launched:
        """`parameters` and `buffers` are as `arguments.pack` gives them. `shared_limit` is the shared memory that
        the kernel has opted in to, by default all that the card allows. By default a launch is cooperative if its
        kernel has a grid barrier. `origin` has what else a frontend knows of `Launch`'s fields."""
        sizes = dimensions("grid", grid), dimensions("block", block)
        launch = Launch(kernel, *sizes, operator.index(shared), parameters, dict(buffers), self.host_stack(), **origin)
        launch.is_cooperative = kernel.uses_grid_barrier if is_cooperative is None else is_cooperative
        launch.shared_limit = shared_limit
        launch.write_output = self.write_output
        launch.tensors = list(tensors)
        if self.blocks is not None:
            launch.chosen_blocks = block_numbers(self.blocks, launch.grid)
        with self.device.lock:
            for buffer, name in buffers.items():
                buffer.name = buffer.name or name or None
                self.admit(buffer)
            launch.needs_footprints = self._may_overlap(stream)
            memory = self.recorder.before(launch) if self.recorder else None
            launched = Launched(launch, self._run(launch))
            if self.recorder:
                self.recorder.after(launch, launched.result, memory, self.gpu)
            self.log.add(launched)
            self._add(Operation(kernel.name, stream, launch.stack, lambda: footprints_of(*launched), launch))
        if launched.result.interruption:
            raise launched.result.interruption
        return launched

    def _run(self, launch: Launch) -> Result:
        registers = self.backend.registers(launch.kernel, self.gpu)
        if refusal := limits.refusal(launch, self.gpu, registers):
            return Result([refusal], registers=registers, has_started=False)
        try:
            result = self.backend.run(launch)
        except BaseException as error:
            # The caller may swallow the error, so the log must hold it too.
            findings = [self._refusal(error, launch.stack)] if isinstance(error, NotCheckedError) else []
            self.log.add(Launched(launch, Result(findings, is_complete=False)))
            raise
        result.registers = result.registers or registers
        result.findings += grid_axes.notes(launch, result)
        result.raised = exceptions.raised_by(launch, result.raised)
        if result.raised and not launch.raises:
            result.findings.append(result.raised)
        if launch.blocks_to_run < launch.block_count:
            message = f"Only {launch.blocks_to_run:,} of the launch's {plural(launch.block_count, 'block')} ran"
            trace = Trace.on_host(launch.stack)
            result.findings.append(Finding("tool_error", message, trace=trace, reason=Reason.CHOSEN_BLOCKS))
            result.is_complete = False
        return result

    def _may_overlap(self, stream: Stream) -> bool:
        return stream is not DEFAULT_STREAM or not self.order.is_alone(stream) or bool(self.device.memory.host_buffers)

    # Streams and events

    def create_stream(self, *, is_blocking: bool = True, noun: str = "stream") -> Stream:
        """Findings call it by the `noun` and a number."""
        stream = self.device.create_stream(is_blocking)
        self.order.name_of(stream, noun)
        return stream

    def stream_of(self, handle: Any) -> Stream:
        """From CUDA's handle, or from a framework's object that has `__cuda_stream__`."""
        if hasattr(handle, "__cuda_stream__"):
            handle = handle.__cuda_stream__()[1]
        return self.device.stream(int(handle or 0))

    def has_finished(self, work: Stream | Event) -> bool:
        """Whether the host has waited for a stream's work, or for what an event last recorded."""
        with self.device.lock:
            return self.order.has_finished(self.order.clock_of(work) if isinstance(work, Stream) else work.clock)

    def record(self, event: Event, stream: Stream = DEFAULT_STREAM) -> None:
        with self.device.lock:
            self.order.record(event, stream)

    def wait(self, stream: Stream, event: Event) -> None:
        """The stream's later work follows what the event last recorded."""
        with self.device.lock:
            self.order.wait(stream, event)

    def synchronize(self, awaited: Stream | Event | None = None) -> None:
        """The host waits for a stream, an event or the whole device. A query that succeeds does as much."""
        with self.device.lock:
            if isinstance(awaited, Event):
                self.order.finish(awaited.clock)
            elif awaited is None or self.order.is_alone(awaited):
                self.order.finish_all()
            else:
                self.order.finish(self.order.clock_of(awaited))

    def in_use(self, stream: Stream | None = None, after: int = 0) -> list[Footprint]:
        """The pinned and managed memory that the device may be using while host code, or a stream's callback, runs."""
        with self.device.lock:
            if not self.device.memory.host_buffers:
                return []
            operations = self.order.pending(self.order.clock_of(stream) if stream else None, after)
            parts = [part for operation in operations for part in operation.footprints]
        return [part for part in parts if part.buffer.is_on_host and not part.buffer.freed]

    def touch_from_host(self, footprint: Footprint, stream: Stream | None = None) -> None:
        """Host code, or a callback of the `stream`, has accessed pinned or managed memory."""
        self.queue("the callback" if stream else "host code", stream, [footprint])

    def queue(self, name: str, stream: Stream | None, footprints: list[Footprint], waits: bool = False) -> None:
        """Adds work other than a launch to the stream's order, and reports what it races with. With `waits`, the host
        then waits for the stream."""
        with self.device.lock:
            if waits and stream and self.order.is_alone(stream):
                # It races with nothing earlier, and is over before anything later starts.
                self.order.finish_all()
                return
            self._add(Operation(name, stream, self.host_stack(), footprints))
            if waits:
                self.synchronize(stream)

    def _add(self, operation: Operation) -> None:
        if unordered := self.order.add(operation):
            for finding in self.races.check(operation, unordered):
                self.report(finding, operation.launch)

    # Findings

    def report(self, finding: Fact, launch: Launch | None = None) -> None:
        self.log.add(Found(finding, launch))

    def end_early(self, message: str) -> None:
        """Notes that some of the checked code failed or got away, so that its work was not checked."""
        self.report(Finding("tool_error", message, tool="app", reason=Reason.ENDED_EARLY))
        self.log.mark_incomplete()

    def note_once(self, reason: Reason, message: str) -> None:
        """A note on the whole run, which leaves its status clean."""
        if self.log.is_news(reason):
            self.report(Finding("other", message, tool="app", severity="info", reason=reason))

    def refuse(self, message: str) -> NotCheckedError:
        """The error for something that kitlib cannot do. It is in the log even if the caller swallows it."""
        error = NotCheckedError(message)
        self.report(self._refusal(error, self.host_stack()))
        self.log.mark_incomplete()
        return error

    def _refusal(self, error: NotCheckedError, stack: Stack) -> Fact:
        self.last_refusal = error
        return Finding("tool_error", str(error), trace=Trace.on_host(stack), reason=Reason.UNSUPPORTED)
