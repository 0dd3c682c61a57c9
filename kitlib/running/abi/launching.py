"""A program's launch, from its arguments to the error that a card would give."""

import contextlib
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from kitlib.case.reasons import Reason
from kitlib.running.abi.parameters import Dim3, Pointer
from kitlib.running.abi.pointers import host_range
from kitlib.running.abi.process import Process
from kitlib.running.abi.properties import gpu_limits
from kitlib.running.abi.queues import NodeType, Work
from kitlib.running.cuda import arguments, limits
from kitlib.running.cuda.errors import Error, QuietCallError
from kitlib.running.cuda.launch import HostRange, Launch
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.results import Result
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.findings.facts import Finding
from kitlib.running.findings.wording import message_of

_STICKY = {"device_assert": Error.cudaErrorAssert, "hardware_exception": Error.cudaErrorLaunchFailure}


class Chevrons(NamedTuple):
    grid: Dim3
    block: Dim3
    shared: int
    is_cooperative: bool = False


def dynamic_shared_limit(process: Process, kernel: Kernel) -> int:
    default = min(limits.DEFAULT_SHARED_BYTES, gpu_limits(process.context.gpu).shared_bytes)
    return process.device_code.shared_limits.get(kernel, max(default - kernel.static_shared_bytes, 0))


def launching(process: Process, function: int, shape: Chevrons, addresses: Pointer) -> Work:
    """`addresses` has one for each argument, whose size only the PTX tells."""
    kernel = process.device_code.kernel(function)
    parameters = kernel.entry.parameters
    values = [
        Pointer(process, address, parameter.size).read()
        for parameter, address in zip(parameters, addresses.numbers(len(parameters)), strict=True)
    ]
    return Work(NodeType.cudaGraphNodeTypeKernel, lambda stream: _launch(process, kernel, shape, values, stream))


def _launch(process: Process, kernel: Kernel, shape: Chevrons, values: list[bytes], stream: Stream) -> None:
    context = process.context
    parameters, buffers = arguments.pack(context.device.memory, kernel, values)
    if not any(parameter.name for parameter in kernel.parameters):
        # It is a library's kernel, so the line that allocated a buffer says more than a parameter's number.
        buffers = {buffer: buffer.description for buffer in buffers}
    with contextlib.ExitStack() as stack:
        for buffer in process.host_memory.registered:
            stack.enter_context(process.host_memory.mirrored(buffer))
        launch, result = context.launch(
            kernel,
            tuple(shape.grid),
            tuple(shape.block),
            parameters,
            buffers,
            shared=shape.shared - 2**64 if shape.shared >= 2**63 else shape.shared,
            stream=stream,
            shared_limit=kernel.static_shared_bytes + dynamic_shared_limit(process, kernel),
            is_cooperative=shape.is_cooperative,
            host_range=_host_ranges(process),
            runtime_call=process.call_name,
        )
    if not result.has_started:
        (refusal,) = result.findings
        assert isinstance(refusal, Finding)
        raise QuietCallError(Error(refusal.columns["error_code"]))
    _note_sticky_error(process, launch, result)


def _host_ranges(process: Process) -> Callable[[int], HostRange | None]:
    """The program's mappings are read only if a launch faults, and then once."""
    refresh = cache(process.host_code.refresh)
    return lambda address: host_range(process, address) if refresh() else None


def _note_sticky_error(process: Process, launch: Launch, result: Result) -> None:
    for finding in result.findings:
        if finding.reason in (Reason.STEP_LIMIT, Reason.ENGINE_LIMIT):
            # As a card's watchdog would. Later launches would only stumble over the missing results.
            process.context_error = QuietCallError(Error.cudaErrorLaunchTimeout)
        if finding.kind in _STICKY:
            process.context_error = QuietCallError(_STICKY[finding.kind])
        if finding.kind == "device_assert" and (place := finding.trace.place):
            block, thread = (",".join(map(str, index or ())) for index in (finding.block, finding.thread))
            where = f"{place.file}:{place.line}: {place.function}: block: [{block}], thread: [{thread}]"
            process.complain(f"{where} {message_of(finding, launch)}\n")
