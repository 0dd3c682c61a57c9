"""Errors, and the device as a whole."""

from collections.abc import Callable

from cuda.bindings import runtime
from cuda.bindings.runtime import cudaLimit as Limit

from kitlib.running.abi import properties
from kitlib.running.abi.call_table import call_without_context, runtime_call
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.queues import refuse_during_capture
from kitlib.running.cuda import limits
from kitlib.running.cuda.errors import CallError, Error, QuietCallError
from kitlib.running.cuda.memory.buffers import DEFAULT_HEAP_BYTES
from kitlib.units import KIB, MIB

_VERSION = 13_000
_DEFAULT_LIMITS = {
    Limit.cudaLimitStackSize: KIB,
    Limit.cudaLimitPrintfFifoSize: MIB,
    Limit.cudaLimitMallocHeapSize: DEFAULT_HEAP_BYTES,
    Limit.cudaLimitDevRuntimePendingLaunchCount: 2048,
    Limit.cudaLimitMaxL2FetchGranularity: 64,
    Limit.cudaLimitPersistingL2CacheSize: 0,
}
_BUS_ID = b"0000:00:00.0"
_FOUR_BYTE_BANKS = 1


def check_device(device: int) -> None:
    if device != 0:
        raise CallError(Error.cudaErrorInvalidDevice, f"there is no device {device}; kitlib stands in for one card")


# Errors


@call_without_context
def cudaGetLastError(process: Process) -> int:
    error = process.thread.last_error
    process.thread.last_error = Error.cudaSuccess
    return error


@call_without_context
def cudaPeekAtLastError(process: Process) -> int:
    return process.thread.last_error


@call_without_context
def cudaGetErrorName(process: Process, code: int) -> int:
    return process.constant(_describe(runtime.cudaGetErrorName, code))


@call_without_context
def cudaGetErrorString(process: Process, code: int) -> int:
    return process.constant(_describe(runtime.cudaGetErrorString, code))


def _describe(ask: Callable[[Error], tuple[Error, bytes]], code: int) -> str:
    known = {int(error): error for error in Error}
    return ask(known[code])[1].decode() if code in known else "unrecognized error code"


# Choosing a device, and asking about it


@call_without_context
def cudaDriverGetVersion(process: Process, version: Pointer) -> None:
    version.set(_VERSION)


@call_without_context
def cudaRuntimeGetVersion(process: Process, version: Pointer) -> None:
    version.set(_VERSION)


@call_without_context
def cudaGetDeviceCount(process: Process, count: Pointer) -> None:
    count.set(1)


@call_without_context
def cudaGetDevice(process: Process, device: Pointer) -> None:
    device.set(0)


@call_without_context
def cudaSetDevice(process: Process, device: int) -> None:
    check_device(device)


@call_without_context
def cudaInitDevice(process: Process, device: int, device_flags: int, flags: int) -> None:
    check_device(device)


@call_without_context
def cudaChooseDevice(process: Process, device: Pointer, wanted: Pointer) -> None:
    device.set(0)


@call_without_context
def cudaGetDeviceProperties(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(properties.device_properties(process.context.gpu))


@call_without_context
def cudaDeviceGetAttribute(process: Process, value: Pointer, attribute: int, device: int) -> None:
    check_device(device)
    try:
        name = runtime.cudaDeviceAttr(attribute).name.removeprefix("cudaDevAttr")
    except ValueError:
        raise CallError(Error.cudaErrorInvalidValue, f"there is no attribute {attribute}") from None
    value.set(properties.attributes(process.context.gpu).get(name, 0))


@call_without_context
def cudaDeviceGetPCIBusId(process: Process, text: Pointer, length: int, device: int) -> None:
    check_device(device)
    text.set(_BUS_ID[: max(length - 1, 0)] + b"\0")


@call_without_context
def cudaDeviceCanAccessPeer(process: Process, answer: Pointer, device: int, peer: int) -> None:
    check_device(device)
    check_device(peer)
    answer.set(0)


@runtime_call
def cudaDeviceEnablePeerAccess(process: Process, peer: int, flags: int) -> None:
    check_device(peer)
    raise CallError(Error.cudaErrorPeerAccessUnsupported, "a device cannot be its own peer")


@runtime_call
def cudaMemGetInfo(process: Process, free: Pointer, total: Pointer) -> None:
    free.set_if_given(process.context.capacity.free_bytes(process.context.gpu))
    total.set_if_given(limits.figures_of(process.context.gpu).total_bytes)


# Settings. Except for the heap's size, they change only how fast a card is.


@call_without_context
def cudaSetDeviceFlags(process: Process, flags: int) -> None:
    process.settings["flags"] = flags


@call_without_context
def cudaGetDeviceFlags(process: Process, flags: Pointer) -> None:
    flags.set(process.settings.get("flags", 0) | runtime.cudaDeviceMapHost)


@runtime_call
def cudaDeviceSetLimit(process: Process, limit: int, value: int) -> None:
    process.settings[_known_limit(limit)] = value
    if limit == Limit.cudaLimitMallocHeapSize:
        process.context.device.memory.heap_limit = value


@runtime_call
def cudaDeviceGetLimit(process: Process, value: Pointer, limit: int) -> None:
    value.set(process.settings.get(_known_limit(limit), _DEFAULT_LIMITS[Limit(limit)]))


def _known_limit(limit: int) -> Limit:
    if limit not in _DEFAULT_LIMITS:
        raise CallError(Error.cudaErrorUnsupportedLimit, f"the device has no limit number {limit}")
    return Limit(limit)


@runtime_call
def cudaDeviceSetCacheConfig(process: Process, preference: int) -> None:
    process.settings["cache"] = preference


@runtime_call
def cudaDeviceGetCacheConfig(process: Process, preference: Pointer) -> None:
    preference.set(process.settings.get("cache", 0))


@runtime_call
def cudaDeviceSetSharedMemConfig(process: Process, preference: int) -> None:
    """As on every card since Maxwell, the banks stay as they are."""


@runtime_call
def cudaDeviceGetSharedMemConfig(process: Process, size: Pointer) -> None:
    size.set(_FOUR_BYTE_BANKS)


@runtime_call
def cudaCtxResetPersistingL2Cache(process: Process) -> None:
    """There is no cache to reset."""


@runtime_call
def cudaProfilerStart(process: Process) -> None:
    """As on a card with no profiler attached, nothing happens."""


@runtime_call
def cudaProfilerStop(process: Process) -> None:
    """As on a card with no profiler attached, nothing happens."""


# Waiting and resetting


@runtime_call
def cudaDeviceSynchronize(process: Process) -> None:
    refuse_during_capture(process)
    process.synchronize()


@call_without_context
def cudaDeviceReset(process: Process) -> None:
    """What it has to free still counts as leaked, as it does for compute-sanitizer."""
    process.synchronize()
    process.guards.update()
    for buffer in [*process.allocations.flags, *process.host_memory.registered]:
        process.context.free(buffer)
        if buffer.is_on_host:
            process.host_memory.release(buffer)
    process.allocations.left_to_reset += process.allocations.flags
    process.allocations.flags.clear()
    process.device_code.modules.clear()
    process.context.device.memory.heap_limit = DEFAULT_HEAP_BYTES
    process.captures.clear()
    process.settings.clear()
    process.forget_handles()
    if process.context_error:
        process.context_error = QuietCallError(Error.cudaErrorDevicesUnavailable)
