"""The one CUDA context that every frontend stands on. The calls of memory/, streams/ and modules/ work on it."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from kitlib.case.reasons import Reason
from kitlib.errors import NotCheckedError
from kitlib.reference.gpus import Gpu
from kitlib.running.compilers.flags import NEWEST_TARGET
from kitlib.running.cuda import exceptions, grid_axes, launching, limits, properties, tensor_faults
from kitlib.running.cuda.compiler_warnings import warnings_of
from kitlib.running.cuda.dependent_launches import previous_accesses
from kitlib.running.cuda.device import Device
from kitlib.running.cuda.errors import CallError, Error, QuietCallError, is_runtime_call
from kitlib.running.cuda.host import Host
from kitlib.running.cuda.launch import Launch, TakeSnapshot, block_numbers, dimensions, no_snapshot
from kitlib.running.cuda.memory.allocations import Allocations
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.memory.scattered_writes import mark_scattered
from kitlib.running.cuda.modules.module import Kernel, Module
from kitlib.running.cuda.modules.sources import Source
from kitlib.running.cuda.results import Result
from kitlib.running.cuda.run_log import Allocated, Exhausted, Found, Freed, Launched, Log
from kitlib.running.cuda.settings import DeviceSettings
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.capture import Capture, CaptureMode
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.handshakes import Handshakes
from kitlib.running.cuda.streams.order import DEFAULT_STREAM, Event, Operation, Stream
from kitlib.running.cuda.streams.races import StreamRaces
from kitlib.running.cuda.streams.synchronization import Query
from kitlib.running.cuda.streams.work import Work
from kitlib.running.findings.facts import Fact, Finding, HostOverrun, WaitsForOthers
from kitlib.running.places import Stack, Trace
from kitlib.running.ptx.analysis.host_roles import HostRole
from kitlib.units import plural


class Backend(Protocol):
    def registers(self, kernel: Kernel, gpu: Gpu | None) -> int | None:
        """How many a thread takes, if that can be known before the launch."""

    def run(self, launch: Launch, take_snapshot: TakeSnapshot) -> Result:
        """Runs a launch that is within the GPU's limits. It takes the result's `snapshot` before it changes memory."""


class RecordsLaunches(Protocol):
    def before(self, launch: Launch) -> Any:
        """As a `TakeSnapshot`."""

    def after(self, launch: Launch, result: Result, gpu: Gpu | None) -> None:
        """Puts the launch's inputs in its result, with what a second run of it shows."""


@dataclass
class HostThread:
    """What CUDA keeps for each thread of the host."""

    last_error: Error = Error.cudaSuccess
    stream: Stream = field(default_factory=lambda: Stream("a thread's default stream"))
    capture_mode: CaptureMode = CaptureMode.GLOBAL
    callback_stream: Stream | None = None
    """Whose callback it is running."""


@dataclass(eq=False)
class Context:
    """Does each piece of work at once, and writes what happened in its log."""

    device: Device
    backend: Backend
    log: Log
    gpu: Gpu | None = None
    """Whose limits apply."""
    recorder: RecordsLaunches | None = None
    host: Host = field(default_factory=Host)
    newest_target: int = NEWEST_TARGET
    """That the backend can run."""
    raises: bool = False
    """Whether a kernel's exception is raised on the host, as its framework would. Otherwise it is a finding."""
    blocks: Any = None
    """The only blocks of each launch to run, by number or as (x, y, z)."""
    tries_all_configurations: bool = True
    """Whether an autotuner's are all checked, or only the first that can launch."""
    capacity: limits.Capacity = field(default_factory=limits.Capacity)
    allocations: Allocations = field(default_factory=Allocations)
    races: StreamRaces = field(default_factory=StreamRaces)
    handshakes: Handshakes = field(default_factory=Handshakes)
    queries: dict[Stream | Event, Query] = field(default_factory=dict)
    captures: list[Capture] = field(default_factory=list)
    settings: DeviceSettings = field(default_factory=DeviceSettings)
    threads: dict[int, HostThread] = field(default_factory=lambda: defaultdict(HostThread))
    sticky_error: CallError | None = None
    """What every call that uses the device now fails with."""
    last_refusal: NotCheckedError | None = None
    """The last such error that it logged."""
    last_launch_error: Exception | None = None
    """What a framework last raised for a launch that is a finding. It ends a block, and goes no further."""
    call_name: str = ""
    _stack: Stack | None = None

    def __post_init__(self) -> None:
        self.order = self.races.order

    # The call at hand

    @contextmanager
    def call(self, name: str) -> Iterator[None]:
        """Around each call of CUDA's, by the name that the user would look up. Its failure becomes a finding, and
        is raised on for the frontend to return or raise in its own way."""
        with self.device.lock:
            outer = self.call_name, self._stack
            self.call_name, self._stack = name, None
            try:
                yield
            except CallError as failure:
                self._fail(failure)
                raise
            finally:
                self.call_name, self._stack = outer

    def check_usable(self) -> None:
        """For a call that uses the device."""
        if self.thread.callback_stream:
            raise CallError(Error.cudaErrorNotPermitted, "a host callback may not call CUDA")
        if self.sticky_error:
            # No work goes on in a context that has failed.
            self.finish()
            raise self.sticky_error.with_traceback(None)

    def _fail(self, failure: CallError) -> None:
        if failure.error != Error.cudaErrorNotReady and is_runtime_call(self.call_name):
            self.thread.last_error = failure.error
        if not isinstance(failure, QuietCallError):
            columns = failure.error.columns(self.call_name) | failure.columns
            message = f"{self.call_name} fails with {columns['error_name']}: {failure.why}"
            self.report_on_host(failure.kind, message, reason=failure.reason, access=failure.access, columns=columns)

    @property
    def thread(self) -> HostThread:
        return self.threads[self.host.thread]

    def host_stack(self) -> Stack:
        return self.host.stack() if self._stack is None else self._stack

    @contextmanager
    def on_behalf_of(self, stack: Stack) -> Iterator[None]:
        """Puts findings on the line of an earlier call."""
        outer, self._stack = self._stack, stack
        try:
            yield
        finally:
            self._stack = outer

    # Memory

    def buffer_at(self, address: int) -> Buffer | None:
        """The buffer, live or freed, that a pointer came from. None for the host's pageable memory."""
        return self.host.buffer_at(self.device.memory, address)

    def allocate(self, size: int) -> Buffer:
        return self.admit(self.device.memory.allocate(size))

    def admit(self, buffer: Buffer) -> Buffer:
        """Counts a buffer against the GPU. One that does not fit is a finding, but exists, so the rest is checked."""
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

    def note_free(self, buffer: Buffer) -> None:
        """For `Memory.on_free`, since the garbage collector frees buffers too."""
        if self.capacity.remove(buffer):
            self.log.add(Freed(buffer))

    def check_ends(self, buffers: Iterable[Buffer]) -> None:
        """Reports those of pinned or managed memory that host code has overrun."""
        for access in filter(None, map(self.device.host_writes.overrun_of, buffers)):
            self.report(HostOverrun(access=access, trace=Trace.on_host(self.host_stack())))

    def memory_info(self) -> tuple[int, int]:
        """The GPU's free and total bytes."""
        return self.capacity.free_bytes(self.gpu), limits.figures_of(self.gpu).total_bytes

    # Kernels

    @property
    def target(self) -> int:
        """The architecture to compile for."""
        return min(properties.architecture(self.gpu), self.newest_target)

    def _note_target(self, launch: Launch) -> None:
        """Where the code that runs is not the code that the GPU would."""
        if not self.gpu or self.log.origin != "cpu":
            return
        own = f"{self.gpu.name} has compute capability {self.gpu.compute_capability}"
        if properties.own_architecture(self.gpu) != self.target:
            nearest = f"kitlib reports {self.target / 10} and compiles for that, the nearest that it can"
            self.note_once(Reason.NEAREST_TARGET, f"{own}. {nearest}, so code for other capabilities was not checked")
        elif launch.runtime_call and not launch.architecture and launch.kernel.module.target > self.target:
            built = f"the program was built for {launch.kernel.module.target / 10}"
            self.note_once(Reason.NEAREST_TARGET, f"{own}, and {built}. Give -arch to check the code for that GPU")

    def load(self, ptx: Sequence[str], source: Source) -> Module:
        """The texts are linked into one module, with variables of its own."""
        return Module(ptx, source, self.device)

    def launch(self, *arguments: Any, stream: Stream = DEFAULT_STREAM, **options: Any) -> Launched:
        """Takes what `prepare` does. A launch that is captured has an empty result."""
        launch = self.prepare(*arguments, **options)
        with self.device.lock:
            if self.captures and capture.takes(self, stream, launching.work_of(self, launch)):
                return Launched(launch, Result())
            return self.start(launch, stream)

    def prepare(
        self,
        kernel: Kernel,
        grid: Any,
        block: Any,
        parameters: bytes,
        buffers: Mapping[Buffer, str],
        *,
        shared: int = 0,
        is_cooperative: bool | None = None,
        **origin: Any,
    ) -> Launch:
        """`parameters` and `buffers` are as `arguments.pack` gives them. By default a launch is cooperative if its
        kernel has a grid barrier. `origin` has what else a frontend knows of `Launch`'s fields."""
        sizes = dimensions("grid", grid), dimensions("block", block)
        launch = Launch(kernel, *sizes, operator.index(shared), parameters, dict(buffers), self.host_stack(), **origin)
        launch.is_cooperative = kernel.uses_grid_barrier if is_cooperative is None else is_cooperative
        launch.architecture = launch.architecture or kernel.module.source.architecture
        launch.write_output = self.host.write_output
        if self.blocks is not None:
            launch.chosen_blocks = block_numbers(self.blocks, launch.grid)
        return launch

    def start(self, launch: Launch, stream: Stream) -> Launched:
        for buffer, name in launch.buffers.items():
            buffer.name = buffer.name or name or None
            self.admit(buffer)
        self.device.host_writes.catch_up()
        self.check_ends(launch.buffers)
        self._note_target(launch)
        if launch.is_dependent:
            launch.previous_accesses = list(previous_accesses(self.order.pending_in(stream)))
        launch.memory_version = self.host.memory_version
        launch.may_overlap |= self._may_overlap(stream)
        launch.needs_footprints = launch.may_overlap or self.host.may_add_streams or bool(launch.tensors)
        with self.host.around_launch():
            result = launch.review(launch, self._run(launch))
            if self.recorder:
                self.recorder.after(launch, result, self.gpu)
        for buffer in result.presumed_written:
            self.device.memory.mark_all_written(buffer)
        self.log.add(launched := Launched(launch, result))
        if result.has_started:
            self.settings.launched.add(launch.kernel)
            self.device.clock.run(launch.blocks_to_run * launch.thread_count)
            mark_scattered(launch, result.counts)
            self._add_launch(launched, stream)
        if result.interruption:
            raise result.interruption
        if self.host.has_sticky_errors:
            launching.note_faults(self, launch, result)
        return launched

    def _add_launch(self, launched: Launched, stream: Stream) -> None:
        launch, result = launched
        has_flags = result.counts and any(group.host_role is HostRole.FLAG for group in result.counts.groups)
        before = self.order.ahead_of(stream) if has_flags else {}
        # What a launch that waits for others would touch, and when, is not known.
        waits = any(isinstance(finding, WaitsForOthers) for finding in result.findings)
        self._add(Operation(launch.kernel.name, stream, launch.stack, [] if waits else launched.footprints, launch))
        if result.counts and has_flags:
            self.handshakes.add(result.counts, before)

    def _run(self, launch: Launch) -> Result:
        registers = self.backend.registers(launch.kernel, self.gpu)
        take_snapshot = self.recorder.before if self.recorder else no_snapshot
        if refusal := limits.refusal(launch, self.gpu, registers):
            return Result([refusal], registers=registers, has_started=False, snapshot=take_snapshot(launch))
        try:
            result = self.backend.run(launch, take_snapshot)
        except BaseException as error:
            # The caller may swallow the error, so the log must hold it too.
            findings = [self._refusal(error, launch.stack)] if isinstance(error, NotCheckedError) else []
            self.log.add(Launched(launch, Result(findings, is_complete=False)))
            raise
        result.registers = result.registers or registers
        if launch.kernel.module.source.diagnostics and self.log.is_news(launch.kernel):
            result.findings += warnings_of(launch)
        result.findings = tensor_faults.reviewed(launch, result) + grid_axes.notes(launch, result)
        result.raised = exceptions.raised_by(launch, result.raised)
        if result.raised and not launch.raises:
            result.findings.append(result.raised)
        if launch.blocks_to_run < launch.block_count:
            message = f"Only {launch.blocks_to_run:,} of the launch's {plural(launch.block_count, 'block')} ran"
            trace = Trace.on_host(launch.stack)
            reason = Reason.SAMPLED if launch.is_sampled else Reason.CHOSEN_BLOCKS
            result.findings.append(Finding("tool_error", message, trace=trace, reason=reason))
            result.is_complete = False
        return result

    def _may_overlap(self, stream: Stream) -> bool:
        return stream is not DEFAULT_STREAM or not self.order.is_alone(stream) or bool(self.device.memory.host_buffers)

    # Streams

    def stream_of(self, handle: Any) -> Stream:
        """From CUDA's handle, or from a framework's object that has `__cuda_stream__`."""
        if hasattr(handle, "__cuda_stream__"):
            handle = handle.__cuda_stream__()[1]
        return Stream.find(self, int(handle or 0))

    def submit(self, stream: Stream, work: Work) -> None:
        """Does the work, or makes a node of it if the stream is being captured."""
        if not (self.captures and capture.takes(self, stream, work)):
            work.run(stream)

    def enqueue(self, name: str, stream: Stream | None, footprints: list[Footprint], waits: bool = False) -> None:
        """Adds work that has been done, other than a launch, to the stream's order, and reports what it races with.
        With `waits`, the host then waits for the stream."""
        with self.device.lock:
            if stream:
                self.device.clock.tick(sum(footprint.stop - footprint.start for footprint in footprints))
            # If it is alone and awaited, it races with nothing earlier, and is over before anything later starts.
            if not (waits and stream and self.order.is_alone(stream)):
                self._add(Operation(name, stream, self.host_stack(), footprints))
            if waits:
                self.finish(stream)

    def finish(self, awaited: Stream | Event | None = None) -> None:
        """The host has waited for a stream, an event or the whole device."""
        with self.device.lock:
            if awaited is None or (isinstance(awaited, Stream) and self.order.is_alone(awaited)):
                self.order.finish_all()
            else:
                self.order.finish(self.order.awaited_with(awaited))
        self.host.after_wait()

    def finish_ahead_of(self, stream: Stream) -> None:
        """The host has waited for all that the stream's next operation would."""
        self.order.follow(stream, {})
        self.finish(stream)

    def in_use(self, after: int = 0) -> list[Footprint]:
        """The pinned and managed memory that the device may be using while the host's code, or a callback, runs.
        With `after`, only by the operations after the one of that number."""
        with self.device.lock:
            operations = self.order.pending(self.order.ahead_of(self.thread.callback_stream), after)
            parts = [part for operation in operations for part in operation.footprints]
        return [part for part in parts if part.buffer.is_on_host and not part.buffer.freed]

    def is_using(self, buffer: Buffer) -> bool:
        """Whether `in_use` would have any of this buffer."""
        with self.device.lock:
            return self.races.may_race(buffer, self.thread.callback_stream)

    def touch_from_host(self, footprint: Footprint) -> None:
        """Host code, or a callback, has accessed pinned or managed memory."""
        self.hear(footprint)
        if not self.handshakes.allows(footprint):
            stream = self.thread.callback_stream
            self.enqueue("the callback" if stream else "host code", stream, [footprint])

    def hear(self, touch: Footprint) -> None:
        """If the host touches a kernel's flag, it learns how far the device has come."""
        if (done := self.handshakes.hear(touch)) is not None:
            self.order.finish(done)

    def _add(self, operation: Operation) -> None:
        if self.handshakes and operation.stream:
            self.handshakes.end(operation.footprints)
        for race in self.races.add(operation):
            self.report(race, operation.launch)

    # Findings

    def report(self, finding: Fact, launch: Launch | None = None) -> None:
        self.log.add(Found(finding, launch))

    def report_on_host(self, kind: str, message: str, **details: Any) -> None:
        self.report(Finding(kind, message, trace=Trace.on_host(self.host_stack()), **details))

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

    def refuse_feature(self, what: str) -> NotCheckedError:
        """For a call that kitlib has, but not in this form."""
        return self.refuse(
            f"The program gives {self.call_name} {what}, which kitlib cannot stand in for. "
            "Check it on a GPU with `kitlib run --gpu`."
        )

    def _refusal(self, error: NotCheckedError, stack: Stack) -> Fact:
        self.last_refusal = error
        return Finding("tool_error", str(error), trace=Trace.on_host(stack), reason=Reason.UNSUPPORTED)
