"""A program's launch, from its arguments to the error that a card would give."""

import contextlib
from typing import NamedTuple

from kitlib.case.reasons import Reason
from kitlib.running.abi.parameters import Dim3, Pointer
from kitlib.running.abi.pointers import describe_host_address
from kitlib.running.abi.process import Process
from kitlib.running.abi.properties import gpu_limits
from kitlib.running.abi.queues import NodeType, Work
from kitlib.running.cuda import arguments, limits
from kitlib.running.cuda.errors import CallError, Error, QuietCallError
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.results import Result
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.findings.facts import Finding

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
        result = context.launch(
            kernel,
            tuple(shape.grid),
            tuple(shape.block),
            parameters,
            buffers,
            shared=shape.shared - 2**64 if shape.shared >= 2**63 else shape.shared,
            stream=stream,
            shared_limit=kernel.static_shared_bytes + dynamic_shared_limit(process, kernel),
            is_cooperative=shape.is_cooperative,
        ).result
    if not result.has_started:
        raise _refusal(process, result.findings[0])
    if result.findings:
        process.host_code.refresh()
    for finding in result.findings:
        _mark_host_pointer(process, finding)
        _mark_dynamic_shared(shape, finding)
        _add_filled_bytes(process, finding)
        if kernel.uses_grid_barrier and not shape.is_cooperative:
            _explain_grid_barriers_trap(finding)
    _note_sticky_error(process, result)


def _refusal(process: Process, finding: Finding) -> CallError:
    error = Error(finding.columns["error_code"])
    if error == Error.cudaErrorInvalidConfiguration:
        # CUDA 13 returns this where earlier versions told of an invalid configuration.
        error = Error.cudaErrorInvalidValue
    finding.columns |= {"error_code": int(error), "error_name": error.name, "api": process.call_name}
    return QuietCallError(error)


def _mark_host_pointer(process: Process, finding: Finding) -> None:
    access = finding.access
    if finding.kind != "invalid_access" or not access or access.target or not access.offset:
        return
    if access.space in ("global", "generic") and process.host_code.was_mapped(access.offset):
        finding.reason = Reason.HOST_POINTER
        clause = describe_host_address(process, access.offset)
        finding.message = f"Invalid {access.kind} at an address that no kernel can reach: {clause}"


def _mark_dynamic_shared(shape: Chevrons, finding: Finding) -> None:
    access = finding.access
    if finding.kind != "invalid_access" or not access or access.space != "shared":
        return
    if access.target and access.target.size == shape.shared:
        finding.reason = finding.reason or Reason.DYNAMIC_SHARED


def _add_filled_bytes(process: Process, finding: Finding) -> None:
    target = finding.access and finding.access.target
    if finding.kind == "uninitialized_read" and target and target.buffer in process.allocations.filled_bytes:
        finding.columns["filled_bytes"] = process.allocations.filled_bytes[target.buffer]


def _explain_grid_barriers_trap(finding: Finding) -> None:
    is_in_library = any("cooperative_groups" in frame.file for frame in finding.trace.device)
    if finding.kind == "hardware_exception" and is_in_library:
        finding.message += ": a grid barrier needs a launch by cudaLaunchCooperativeKernel"


def _note_sticky_error(process: Process, result: Result) -> None:
    for finding in result.findings:
        if finding.reason in (Reason.STEP_LIMIT, Reason.ENGINE_LIMIT):
            # As a card's watchdog would. Later launches would only stumble over the missing results.
            process.context_error = QuietCallError(Error.cudaErrorLaunchTimeout)
        if finding.kind in _STICKY:
            process.context_error = QuietCallError(_STICKY[finding.kind])
        if finding.kind == "device_assert" and (place := finding.trace.place):
            block, thread = (",".join(map(str, index or ())) for index in (finding.block, finding.thread))
            where = f"{place.file}:{place.line}: {place.function}: block: [{block}], thread: [{thread}]"
            process.complain(f"{where} {finding.message}\n")
