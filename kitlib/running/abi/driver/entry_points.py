"""Looking up the driver's calls by name, from the driver or from the runtime."""

from kitlib.running.abi import refusals
from kitlib.running.abi.call_table import call_without_device
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.transport.channel import Directive
from kitlib.running.compilers import nvcc, overlay
from kitlib.running.cuda.errors import invalid_value

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_NOT_FOUND = 1
_CHANGED_IN = {
    "cuGetProcAddress": 12_000,
    "cuGraphAddKernelNode": 12_000,
    "cuGraphExecUpdate": 12_000,
    "cuGraphInstantiate": 12_000,
    "cuMemAdvise": 12_020,
    "cuMemPrefetchAsync": 12_020,
    "cuGraphAddDependencies": 12_030,
    "cuStreamGetCaptureInfo": 12_030,
    "cuStreamUpdateCaptureDependencies": 12_030,
    "cuCtxCreate": 12_050,
}
"""The version of CUDA from which a call has taken today's parameters. Its older form stops the run if it is called."""


@call_without_device
def cuGetProcAddress(
    process: Process, name: Pointer, result: Pointer, version: int, flags: int, status: Pointer
) -> None:
    if why := refusals.static_runtime(process.host_code.files(process.return_addresses)):
        raise process.context.refuse(why)
    if version > process.cuda_version:
        raise invalid_value(f"it asks for CUDA version {version}, and the driver's is {process.cuda_version}")
    is_per_thread = flags == _PER_THREAD_STREAM or (flags != _LEGACY_STREAM and process.has_per_thread_default)
    symbol = _symbol(name.string(), version, is_per_thread)
    address = process.direct(Directive.LOOK_UP, process.constant(symbol)) if symbol else 0
    result.set(address)
    status.set_if_given(0 if address else _NOT_FOUND)


def _symbol(name: str, version: int, is_per_thread: bool) -> str | None:
    calls = overlay.driver_symbols(nvcc.toolkit())
    symbols = sorted(symbol for symbol, call in calls.items() if call == name)
    if not symbols or version < _CHANGED_IN.get(name, 0):
        return name if name in calls else None
    return symbols[-1 if is_per_thread else 0]


@call_without_device
def cudaGetDriverEntryPointByVersion(
    process: Process, name: Pointer, result: Pointer, version: int, flags: int, status: Pointer
) -> None:
    cuGetProcAddress(process, name, result, version, flags, status)


@call_without_device
def cudaGetDriverEntryPoint(process: Process, name: Pointer, result: Pointer, flags: int, status: Pointer) -> None:
    cuGetProcAddress(process, name, result, process.cuda_version, flags, status)
