"""Launches of kernels and of graphs as work for a stream, and what a kernel's fault does to its context."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from kitlib.case.reasons import Reason
from kitlib.errors import NotCheckedError
from kitlib.running.cuda import arguments, limits
from kitlib.running.cuda.errors import Error, QuietCallError, invalid_value
from kitlib.running.cuda.launch import Dimensions, Launch
from kitlib.running.cuda.memory import allocations
from kitlib.running.cuda.modules import functions
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.results import Result
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.graphs import Executable
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.work import NodeType, Work
from kitlib.running.findings.facts import Fact, Finding, StackOverflow, WaitsForOthers

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_STICKY = {"device_assert": Error.cudaErrorAssert, "hardware_exception": Error.cudaErrorLaunchFailure}


class Configuration(NamedTuple):
    """What stands between `<<<` and `>>>`, but for the stream."""

    grid: Dimensions
    block: Dimensions
    shared: int
    is_cooperative: bool = False
    cluster: Dimensions | None = None
    is_dependent: bool = False


def kernel_work(context: "Context", kernel: Kernel, configuration: Configuration, values: Sequence[bytes]) -> Work:
    """For a C call. `values` are the bytes of the kernel's parameters."""
    parameters, buffers = arguments.pack(context.device.memory, kernel, values)
    if not any(parameter.name for parameter in kernel.parameters):
        # It is a library's kernel, so the line that allocated a buffer says more than a parameter's number.
        buffers = {buffer: buffer.description for buffer in buffers}
    grid, block, shared, is_cooperative, cluster, is_dependent = configuration
    launch = context.prepare(
        kernel,
        grid,
        block,
        parameters,
        buffers,
        shared=shared - 2**64 if shared >= 2**63 else shared,
        is_cooperative=is_cooperative,
        cluster=cluster,
        largest_cluster=functions.largest_cluster(context, kernel),
        is_dependent=is_dependent,
        shared_limit=kernel.static_shared_bytes + functions.dynamic_shared_limit(context, kernel),
        stack_limit=context.settings.stack_bytes,
        host_range=context.host.range_at,
        runtime_call=context.call_name,
    )
    return work_of(context, launch)


def work_of(context: "Context", launch: Launch) -> Work:
    """It fails as the call would, if the GPU refuses the launch."""

    def check() -> None:
        if refusal := limits.refusal(launch, context.gpu, context.backend.registers(launch.kernel, context.gpu)):
            context.report(refusal)
            raise _failure(refusal)

    def run(stream: Stream) -> None:
        # A graph's own memory is a new buffer each time.
        memory = context.device.memory
        buffers = {memory.buffers[old.slot] if old.is_of_graph else old: name for old, name in launch.buffers.items()}
        result = context.start(replace(launch, buffers=buffers), stream).result
        if not result.has_started:
            raise _failure(result.findings[0])

    return Work(NodeType.KERNEL, run, check)


def _failure(refusal: Fact) -> QuietCallError:
    assert isinstance(refusal, Finding)
    return QuietCallError(Error(refusal.columns["error_code"]))


def launch_graph(context: "Context", executable: Executable, stream: Stream) -> None:
    capture.refuse_in(context, stream, "a graph's launch cannot be captured; add it as a child node")
    for address in executable.addresses(NodeType.ALLOCATION):
        _free_last_allocation(context, executable, address, stream)
    executable.run(context, stream)


def _free_last_allocation(context: "Context", executable: Executable, address: int, stream: Stream) -> None:
    buffer = context.buffer_at(address)
    if buffer and not buffer.freed:
        if not executable.frees_on_launch:
            raise invalid_value(f"{buffer.description}, which the graph's last launch allocated, has not been freed")
        executable.follow_last_launch(context, stream)
        allocations.free_in(context, buffer, stream)


def note_faults(context: "Context", launch: Launch, result: Result) -> None:
    """A skipped access leaves no error, so that one run finds several bugs."""
    for finding in result.findings:
        if error := _sticky_error(finding):
            context.sticky_error = QuietCallError(error)
        if finding.kind == "device_assert":
            context.host.print_assertion(finding, launch)
        if isinstance(finding, WaitsForOthers) and finding.is_for_host:
            # The program would go on to wait for the kernel's answer, for ever.
            context.last_refusal = NotCheckedError("A kernel waits for the host")
            raise context.last_refusal


def _sticky_error(finding: Fact) -> Error | None:
    if finding.reason in (Reason.STEP_LIMIT, Reason.ENGINE_LIMIT):
        # As a GPU's watchdog would. Later launches would only stumble over the missing results.
        return Error.cudaErrorLaunchTimeout
    return Error.cudaErrorIllegalAddress if isinstance(finding, StackOverflow) else _STICKY.get(finding.kind)
