"""Starting the driver, its errors, its devices and its contexts."""

from kitlib.reference import error_codes
from kitlib.running.abi.call_table import Needs, call_needing
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.runtime.device_calls import cudaGetErrorString
from kitlib.running.cuda import limits, properties
from kitlib.running.cuda.device import check_device
from kitlib.running.cuda.errors import Error, QuietCallError, check_flags

_API_VERSION = 3020
"""Of every context since CUDA 3.2."""


@call_needing(Needs.NOTHING)
def cuInit(process: Process, flags: int) -> None:
    check_flags(flags, 0)
    process.contexts.is_initialized = True


@call_needing(Needs.NOTHING)
def cuGetErrorName(process: Process, code: int, result: Pointer) -> None:
    name = error_codes.name_for_code(code, "driver")
    result.set(process.constant(name) if name else 0)
    if not name:
        raise QuietCallError(Error.cudaErrorInvalidValue)


@call_needing(Needs.NOTHING)
def cuGetErrorString(process: Process, code: int, result: Pointer) -> None:
    cuGetErrorName(process, code, result)
    result.set(cudaGetErrorString(process, code))


# Devices


@call_needing(Needs.DRIVER)
def cuDeviceGet(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(device)


@call_needing(Needs.DRIVER)
def cuDeviceGetName(process: Process, text: Pointer, length: int, device: int) -> None:
    check_device(device)
    text.set_text(limits.figures_of(process.context.gpu).name, length)


@call_needing(Needs.DRIVER)
def cuDeviceGetUuid(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(0)


@call_needing(Needs.DRIVER)
def cuDeviceTotalMem(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(process.context.memory_info()[1])


@call_needing(Needs.DRIVER)
def cuDeviceComputeCapability(process: Process, major: Pointer, minor: Pointer, device: int) -> None:
    check_device(device)
    for result, number in zip((major, minor), properties.compute_capability(process.context.gpu), strict=True):
        result.set(number)


# Contexts


@call_needing(Needs.DRIVER)
def cuDevicePrimaryCtxRetain(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(process.contexts.retain_primary())


@call_needing(Needs.DRIVER)
def cuDevicePrimaryCtxRelease(process: Process, device: int) -> None:
    check_device(device)
    process.contexts.release_primary()
    _reset_if_unused(process)


@call_needing(Needs.DRIVER)
def cuDevicePrimaryCtxReset(process: Process, device: int) -> None:
    check_device(device)
    process.reset()


@call_needing(Needs.DRIVER)
def cuDevicePrimaryCtxSetFlags(process: Process, device: int, flags: int) -> None:
    check_device(device)
    process.context.settings.set_flags(flags)


@call_needing(Needs.DRIVER)
def cuDevicePrimaryCtxGetState(process: Process, device: int, flags: Pointer, is_active: Pointer) -> None:
    check_device(device)
    flags.set(process.context.settings.flags)
    is_active.set(process.contexts.is_primary_active)


@call_needing(Needs.DRIVER)
def cuCtxCreate(process: Process, result: Pointer, parameters: Pointer, flags: int, device: int) -> None:
    check_device(device)
    if parameters and any(parameters.read()[:12]):
        raise process.context.refuse_feature("an execution affinity")
    process.context.settings.set_flags(flags)
    result.set(process.contexts.create(process.thread))


@call_needing(Needs.DRIVER)
def cuCtxDestroy(process: Process, handle: int) -> None:
    process.contexts.destroy(process.thread, handle)
    _reset_if_unused(process)


def _reset_if_unused(process: Process) -> None:
    if not process.contexts.is_any_alive:
        process.reset()


@call_needing(Needs.DRIVER)
def cuCtxPushCurrent(process: Process, handle: int) -> None:
    process.contexts.push(process.thread, handle)


@call_needing(Needs.DRIVER)
def cuCtxPopCurrent(process: Process, result: Pointer) -> None:
    result.set_if_given(process.contexts.pop(process.thread))


@call_needing(Needs.DRIVER)
def cuCtxSetCurrent(process: Process, handle: int) -> None:
    process.contexts.set_current(process.thread, handle)


@call_needing(Needs.DRIVER)
def cuCtxGetCurrent(process: Process, result: Pointer) -> None:
    result.set(process.contexts.current(process.thread))


@call_needing(Needs.DRIVER)
def cuCtxGetApiVersion(process: Process, handle: int, result: Pointer) -> None:
    result.set(_API_VERSION)
