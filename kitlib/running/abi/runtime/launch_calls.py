"""Registering kernels and variables, launching, and asking about kernels."""

import math
import struct

from cuda.bindings import runtime
from cuda.bindings.runtime import cudaFuncAttribute as FunctionAttribute
from cuda.bindings.runtime import cudaLaunchAttributeID as LaunchAttribute

from kitlib.reference import gpus
from kitlib.running.abi.call_table import call_without_context, runtime_call
from kitlib.running.abi.device_code import Symbol, target_of
from kitlib.running.abi.launching import Chevrons, dynamic_shared_limit, launching
from kitlib.running.abi.parameters import Dim3, Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.properties import gpu_limits
from kitlib.running.abi.queues import Queue
from kitlib.running.cuda import limits
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.ptx.syntax import pack
from kitlib.units import format_bytes

_WRAPPER = struct.Struct("iiQQ")  # __fatBinC_Wrapper_t, of fatbinary_section.h
_LINKED_VERSION = 2
_LAUNCH_CONFIGURATION = struct.Struct("3I3IQQQI")  # cudaLaunchConfig_t
_LAUNCH_ATTRIBUTE = struct.Struct("I4x3I52x")  # cudaLaunchAttribute, with the first words of its value
_HINTS = {
    LaunchAttribute.cudaLaunchAttributeIgnore,
    LaunchAttribute.cudaLaunchAttributeAccessPolicyWindow,
    LaunchAttribute.cudaLaunchAttributeSynchronizationPolicy,
    LaunchAttribute.cudaLaunchAttributeClusterSchedulingPolicyPreference,
    LaunchAttribute.cudaLaunchAttributeProgrammaticStreamSerialization,
    LaunchAttribute.cudaLaunchAttributePriority,
    LaunchAttribute.cudaLaunchAttributeMemSyncDomainMap,
    LaunchAttribute.cudaLaunchAttributeMemSyncDomain,
    LaunchAttribute.cudaLaunchAttributePreferredSharedMemoryCarveout,
}
"""The launch attributes that a card is free to ignore."""
_USUAL_REGISTERS = 32
"""A thread's, where no card is named to count them for."""

# What nvcc's code calls before main(). A fat binary's handle is its wrapper's address, and a kernel's its own.


@call_without_context
def __cudaRegisterFatBinary(process: Process, wrapper: Pointer) -> int:
    _, version, data, linked = _WRAPPER.unpack(wrapper.read(_WRAPPER.size))
    parts = [data]
    if version == _LINKED_VERSION:
        parts = []
        while part := Pointer(process, linked + 8 * len(parts), 8).number():
            parts.append(part)
    process.device_code.registry.binaries[wrapper.address] = parts
    # A library that was closed may have had this address.
    process.device_code.modules.pop(wrapper.address, None)
    return wrapper.address


@call_without_context
def __cudaRegisterFatBinaryEnd(process: Process, binary: int) -> None:
    """A module is loaded only when it is needed."""


@call_without_context
def __cudaUnregisterFatBinary(process: Process, binary: int) -> None:
    """The module stays, for the destructors that are yet to run."""


@call_without_context
def __cudaRegisterFunction(process: Process, binary: int, address: int, symbol: int, name: Pointer) -> None:
    process.device_code.registry.kernels[address] = Symbol(binary, name.string())


@call_without_context
def __cudaRegisterVar(process: Process, binary: int, address: int, symbol: int, name: Pointer) -> None:
    process.device_code.registry.variables[address] = Symbol(binary, name.string())


@call_without_context
def __cudaRegisterManagedVar(process: Process, binary: int, pointer: int, symbol: int, name: Pointer) -> None:
    process.device_code.registry.managed_pointers[pointer] = Symbol(binary, name.string())


@call_without_context
def __cudaInitModule(process: Process, binary: int) -> int:
    """Called before host code first uses a `__managed__` variable."""
    process.device_code.module(binary)
    return 1


# Launches


@call_without_context
def __cudaPushCallConfiguration(process: Process, grid: bytes, block: bytes, shared: int, stream: int) -> None:
    process.thread.configurations.append((grid, block, shared, stream, process.return_addresses))


@call_without_context
def __cudaPopCallConfiguration(
    process: Process, grid: Pointer, block: Pointer, shared: Pointer, stream: Pointer
) -> None:
    if not process.thread.configurations:
        raise CallError(Error.cudaErrorMissingConfiguration, "a kernel was called without <<<grid, block>>>")
    *values, process.thread.launch_line = process.thread.configurations.pop()
    for result, value in zip((grid, block, shared, stream), values, strict=True):
        result.set(value)


@call_without_context
def __cudaGetKernel(process: Process, result: Pointer, function: int) -> None:
    result.set(function)


@runtime_call
def __cudaLaunchKernel(
    process: Process, function: int, grid: Dim3, block: Dim3, arguments: Pointer, shared: int, stream: int
) -> None:
    """nvcc calls it from a stub that claims the kernel's own first line, so the `<<<` gives the stack."""
    process.return_addresses = process.thread.launch_line or process.return_addresses
    cudaLaunchKernel(process, function, grid, block, arguments, shared, Queue.find(process, stream))


@runtime_call
def cudaLaunchKernel(
    process: Process, function: int, grid: Dim3, block: Dim3, arguments: Pointer, shared: int, queue: Queue
) -> None:
    queue.put(process, launching(process, function, Chevrons(grid, block, shared), arguments))


@runtime_call
def cudaLaunchCooperativeKernel(
    process: Process, function: int, grid: Dim3, block: Dim3, arguments: Pointer, shared: int, queue: Queue
) -> None:
    queue.put(process, launching(process, function, Chevrons(grid, block, shared, is_cooperative=True), arguments))


@runtime_call
def cudaLaunchKernelExC(process: Process, configuration: Pointer, function: int, arguments: Pointer) -> None:
    *sizes, shared, stream, address, count = _LAUNCH_CONFIGURATION.unpack_from(configuration.read())
    shape = Chevrons(Dim3(*sizes[:3]), Dim3(*sizes[3:]), shared)
    attributes = Pointer(process, address, count * _LAUNCH_ATTRIBUTE.size).read()
    for attribute, *words in _LAUNCH_ATTRIBUTE.iter_unpack(attributes):
        is_lone_block = attribute == LaunchAttribute.cudaLaunchAttributeClusterDimension and math.prod(words) <= 1
        if attribute == LaunchAttribute.cudaLaunchAttributeCooperative:
            shape = shape._replace(is_cooperative=bool(words[0]))
        elif attribute not in _HINTS and not is_lone_block:
            name = next((known.name for known in LaunchAttribute if known == attribute), attribute)
            raise process.refuse_feature(f"the launch attribute {name}")
    Queue.find(process, stream).put(process, launching(process, function, shape, arguments))


# Kernels' attributes and occupancy


@runtime_call
def cudaGetKernel(process: Process, result: Pointer, function: int) -> None:
    process.device_code.kernel(function)
    result.set(function)


@runtime_call
def cudaFuncGetName(process: Process, result: Pointer, function: int) -> None:
    result.set(process.constant(process.device_code.kernel(function).entry.name))


@runtime_call
def cudaFuncGetAttributes(process: Process, result: Pointer, function: int) -> None:
    kernel = process.device_code.kernel(function)
    registers = _registers(process, kernel)
    bounds = kernel.entry.bounds.get("maxntid") or kernel.entry.bounds.get("reqntid")
    largest_block = gpus.largest_block(gpu_limits(process.context.gpu), registers)
    attributes = runtime.cudaFuncAttributes()
    attributes.numRegs = registers
    attributes.maxThreadsPerBlock = min(largest_block, math.prod(bounds or [largest_block]))
    attributes.sharedSizeBytes = kernel.static_shared_bytes
    attributes.constSizeBytes = pack([each for each in kernel.reach.variables if each.space == "const"])[1]
    attributes.maxDynamicSharedSizeBytes = dynamic_shared_limit(process, kernel)
    attributes.preferredShmemCarveout = process.settings.get((kernel, "carveout"), -1)
    attributes.ptxVersion = target_of(kernel.module.texts[0])
    attributes.binaryVersion = int(limits.figures_of(process.context.gpu).compute_capability.replace(".", ""))
    result.set(attributes)


@runtime_call
def cudaFuncSetAttribute(process: Process, function: int, attribute: int, value: int) -> None:
    kernel = process.device_code.kernel(function)
    if attribute == FunctionAttribute.cudaFuncAttributeMaxDynamicSharedMemorySize:
        room = gpu_limits(process.context.gpu).shared_bytes - kernel.static_shared_bytes
        if not 0 <= value <= room:
            why = f"{value:,} bytes of dynamic shared memory were asked for, and a block can have {format_bytes(room)}"
            raise CallError(Error.cudaErrorInvalidValue, why)
        process.device_code.shared_limits[kernel] = value
    elif attribute == FunctionAttribute.cudaFuncAttributePreferredSharedMemoryCarveout:
        process.settings[kernel, "carveout"] = value
    else:
        raise process.refuse_feature(f"the function attribute number {attribute}")


@runtime_call
def cudaKernelSetAttributeForDevice(process: Process, function: int, attribute: int, value: int, device: int) -> None:
    cudaFuncSetAttribute(process, function, attribute, value)


@runtime_call
def cudaFuncSetCacheConfig(process: Process, function: int, preference: int) -> None:
    """It is only a preference."""
    process.device_code.kernel(function)


@runtime_call
def cudaFuncSetSharedMemConfig(process: Process, function: int, preference: int) -> None:
    """It is only a preference."""
    process.device_code.kernel(function)


@runtime_call
def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    process: Process, result: Pointer, function: int, threads: int, shared: int
) -> None:
    if threads <= 0:
        raise CallError(Error.cudaErrorInvalidValue, f"a block cannot have {threads} threads")
    result.set(_resident_blocks(process, process.device_code.kernel(function), threads, shared))


@runtime_call
def cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    process: Process, result: Pointer, function: int, threads: int, shared: int, flags: int
) -> None:
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(process, result, function, threads, shared)


@runtime_call
def cudaOccupancyAvailableDynamicSMemPerBlock(
    process: Process, result: Pointer, function: int, blocks: int, threads: int
) -> None:
    kernel = process.device_code.kernel(function)
    sizes = range(dynamic_shared_limit(process, kernel), -1, -gpu_limits(process.context.gpu).shared_granularity)
    result.set(next((size for size in sizes if _resident_blocks(process, kernel, threads, size) >= blocks), 0))


def _resident_blocks(process: Process, kernel: Kernel, threads: int, shared: int) -> int:
    if shared > dynamic_shared_limit(process, kernel):
        return 0
    most = gpu_limits(process.context.gpu)
    return gpus.resident_blocks(most, threads, kernel.static_shared_bytes + shared, _registers(process, kernel))


def _registers(process: Process, kernel: Kernel) -> int:
    return process.context.backend.registers(kernel, process.context.gpu) or _USUAL_REGISTERS
