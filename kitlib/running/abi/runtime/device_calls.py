"""Errors, and the device as a whole."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import runtime

from kitlib.reference.gpus import Gpu
from kitlib.running.abi.call_table import Needs, call, call_needing, call_without_device
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.cuda import limits, properties, settings
from kitlib.running.cuda.device import check_device
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.streams import synchronization

_FOUR_BYTE_BANKS = 1
# The properties that are not named as their attributes are.
_RENAMED = {
    "major": "ComputeCapabilityMajor",
    "minor": "ComputeCapabilityMinor",
    "maxSurface1D": "MaxSurface1DWidth",
    "maxTexture1D": "MaxTexture1DWidth",
    "accessPolicyMaxWindowSize": "MaxAccessPolicyWindowSize",
    "persistingL2CacheMaxSize": "MaxPersistingL2CacheSize",
    "maxSurfaceCubemap": "MaxSurfaceCubemapWidth",
    "maxTextureCubemap": "MaxTextureCubemapWidth",
    "maxTexture1DMipmap": "MaxTexture1DMipmappedWidth",
    "memPitch": "MaxPitch",
    "memoryBusWidth": "GlobalMemoryBusWidth",
    "regsPerBlock": "MaxRegistersPerBlock",
    "regsPerMultiprocessor": "MaxRegistersPerMultiprocessor",
    "reservedSharedMemPerBlock": "ReservedSharedMemoryPerBlock",
    "sharedMemPerBlock": "MaxSharedMemoryPerBlock",
    "sharedMemPerBlockOptin": "MaxSharedMemoryPerBlockOptin",
    "sharedMemPerMultiprocessor": "MaxSharedMemoryPerMultiprocessor",
    "totalConstMem": "TotalConstantMemory",
}


# Errors


@call_without_device
def cudaGetLastError(process: Process) -> int:
    error = process.context.thread.last_error
    process.context.thread.last_error = Error.cudaSuccess
    return error


@call_without_device
def cudaPeekAtLastError(process: Process) -> int:
    return process.context.thread.last_error


@call_without_device
def cudaGetErrorName(process: Process, code: int) -> int:
    return process.constant(_describe(runtime.cudaGetErrorName, code))


@call_without_device
def cudaGetErrorString(process: Process, code: int) -> int:
    return process.constant(_describe(runtime.cudaGetErrorString, code))


def _describe(ask: Callable[[Any], tuple[Any, bytes]], code: int) -> str:
    known = {int(error): error for error in runtime.cudaError_t}
    return ask(known[code])[1].decode() if code in known else "unrecognized error code"


# Choosing a device, and asking about it


@call_without_device
def cudaDriverGetVersion(process: Process, version: Pointer) -> None:
    version.set(process.cuda_version)


@call_without_device
def cudaRuntimeGetVersion(process: Process, version: Pointer) -> None:
    version.set(process.cuda_version)


@call_needing(Needs.DRIVER)
def cudaGetDeviceCount(process: Process, count: Pointer) -> None:
    count.set(1)


@call_needing(Needs.DRIVER)
def cudaGetDevice(process: Process, device: Pointer) -> None:
    device.set(0)


@call_needing(Needs.DRIVER)
def cudaSetDevice(process: Process, device: int) -> None:
    check_device(device)
    process.contexts.bind_for_runtime(process.thread)


@call_needing(Needs.DRIVER)
def cudaInitDevice(process: Process, device: int, device_flags: int, flags: int) -> None:
    check_device(device)


@call_needing(Needs.DRIVER)
def cudaChooseDevice(process: Process, device: Pointer, wanted: Pointer) -> None:
    device.set(0)


@call_needing(Needs.DRIVER)
def cudaGetDeviceProperties(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(_device_properties(process.context.gpu))


def _device_properties(gpu: Gpu | None) -> Any:
    figures = limits.figures_of(gpu)
    by_name = {name.lower(): value for name, value in properties.attributes(gpu).items()}
    result = runtime.cudaDeviceProp()
    for name in dir(result):
        if (attribute := _RENAMED.get(name, name).lower()) in by_name:
            setattr(result, name, by_name[attribute])
    for name, (_, _, sizes) in properties.EXTENTS.items():
        setattr(result, name, list(sizes))
    result.name = figures.name.encode()[:255].ljust(256, b"\0")
    result.totalGlobalMem = figures.total_bytes
    result.maxThreadsDim = list(properties.gpu_limits(gpu).block_dim)
    result.maxGridSize = list(properties.gpu_limits(gpu).grid_dim)
    return result


@call_needing(Needs.DRIVER)
def cudaDeviceGetAttribute(process: Process, value: Pointer, attribute: int, device: int) -> None:
    check_device(device)
    value.set(properties.attribute(process.context.gpu, attribute))


@call_needing(Needs.DRIVER)
def cudaDeviceGetPCIBusId(process: Process, text: Pointer, length: int, device: int) -> None:
    check_device(device)
    text.set_text(properties.BUS_ID, length)


@call_needing(Needs.DRIVER)
def cudaDeviceCanAccessPeer(process: Process, answer: Pointer, device: int, peer: int) -> None:
    check_device(device)
    check_device(peer)
    answer.set(0)


@call
def cudaDeviceEnablePeerAccess(process: Process, peer: int, flags: int) -> None:
    check_device(peer)
    raise CallError(Error.cudaErrorPeerAccessUnsupported, "a device cannot be its own peer")


@call
def cudaMemGetInfo(process: Process, free: Pointer, total: Pointer) -> None:
    for result, size in zip((free, total), process.context.memory_info(), strict=True):
        result.set_if_given(size)


# Settings


@call_needing(Needs.DRIVER)
def cudaSetDeviceFlags(process: Process, flags: int) -> None:
    process.context.settings.set_flags(flags)


@call_needing(Needs.DRIVER)
def cudaGetDeviceFlags(process: Process, flags: Pointer) -> None:
    flags.set(process.context.settings.flags)


@call
def cudaDeviceSetLimit(process: Process, limit: int, value: int) -> None:
    settings.set_limit(process.context, limit, value)


@call
def cudaDeviceGetLimit(process: Process, value: Pointer, limit: int) -> None:
    value.set(settings.get_limit(process.context, limit))


@call
def cudaDeviceSetCacheConfig(process: Process, preference: int) -> None:
    process.context.settings.set_cache_preference(preference)


@call
def cudaDeviceGetCacheConfig(process: Process, preference: Pointer) -> None:
    preference.set(process.context.settings.cache_preference)


@call
def cudaDeviceSetSharedMemConfig(process: Process, preference: int) -> None:
    """As on every GPU since Maxwell, the banks stay as they are."""


@call
def cudaDeviceGetSharedMemConfig(process: Process, size: Pointer) -> None:
    size.set(_FOUR_BYTE_BANKS)


@call
def cudaCtxResetPersistingL2Cache(process: Process) -> None:
    """There is no cache to reset."""


@call
def cudaProfilerStart(process: Process) -> None:
    """As on a GPU with no profiler attached, nothing happens."""


@call
def cudaProfilerStop(process: Process) -> None:
    """As on a GPU with no profiler attached, nothing happens."""


# Waiting and resetting


@call
def cudaDeviceSynchronize(process: Process) -> None:
    synchronization.synchronize(process.context)


@call_without_device
def cudaDeviceReset(process: Process) -> None:
    process.reset()
