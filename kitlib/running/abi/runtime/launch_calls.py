"""Registering kernels and variables, launching, and asking about kernels."""

import math
import struct

from cuda.bindings import runtime
from cuda.bindings.runtime import cudaLaunchAttributeID as LaunchAttribute

from kitlib.running.abi.call_table import call, call_without_device
from kitlib.running.abi.device_code import Symbol
from kitlib.running.abi.parameters import Dim3, Pointer
from kitlib.running.abi.process import Process
from kitlib.running.cuda import launching
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.launching import Configuration
from kitlib.running.cuda.modules import functions
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.work import Work

_WRAPPER = struct.Struct("iiQQ")  # __fatBinC_Wrapper_t, of fatbinary_section.h
_LINKED_VERSION = 2
_LAUNCH_CONFIGURATION = struct.Struct("3I3IQQQI")  # cudaLaunchConfig_t
_LAUNCH_ATTRIBUTE = struct.Struct("I4x3I52x")  # cudaLaunchAttribute, with the first words of its value
_HINTS = {
    LaunchAttribute.cudaLaunchAttributeIgnore,
    LaunchAttribute.cudaLaunchAttributeAccessPolicyWindow,
    LaunchAttribute.cudaLaunchAttributeSynchronizationPolicy,
    LaunchAttribute.cudaLaunchAttributeClusterSchedulingPolicyPreference,
    LaunchAttribute.cudaLaunchAttributePriority,
    LaunchAttribute.cudaLaunchAttributeMemSyncDomainMap,
    LaunchAttribute.cudaLaunchAttributeMemSyncDomain,
    LaunchAttribute.cudaLaunchAttributePreferredSharedMemoryCarveout,
}
"""The launch attributes that a GPU is free to ignore."""

# What nvcc's code calls before main(). A fat binary's handle is its wrapper's address, and a kernel's its own.


@call_without_device
def __cudaRegisterFatBinary(process: Process, wrapper: Pointer) -> int:
    _, version, data, linked = _WRAPPER.unpack(wrapper.read(_WRAPPER.size))
    parts = [data]
    if version == _LINKED_VERSION:
        parts = []
        while part := Pointer(process, linked + 8 * len(parts), 8).number():
            parts.append(part)
    process.device_code.registry.binaries[wrapper.address] = parts
    process.device_code.read_notes_at(wrapper.address)
    # A library that was closed may have had this address.
    process.device_code.modules.pop(wrapper.address, None)
    return wrapper.address


@call_without_device
def __cudaRegisterFatBinaryEnd(process: Process, binary: int) -> None:
    """A module is loaded only when it is needed."""


@call_without_device
def __cudaUnregisterFatBinary(process: Process, binary: int) -> None:
    """The module stays, for the destructors that are yet to run."""


@call_without_device
def __cudaRegisterFunction(process: Process, binary: int, address: int, symbol: int, name: Pointer) -> None:
    process.device_code.registry.kernels[address] = Symbol(binary, name.string())


@call_without_device
def __cudaRegisterVar(process: Process, binary: int, address: int, symbol: int, name: Pointer) -> None:
    process.device_code.registry.variables[address] = Symbol(binary, name.string())


@call_without_device
def __cudaRegisterManagedVar(process: Process, binary: int, pointer: int, symbol: int, name: Pointer) -> None:
    process.device_code.registry.managed_pointers[pointer] = Symbol(binary, name.string())


@call_without_device
def __cudaInitModule(process: Process, binary: int) -> int:
    """Called before host code first uses a `__managed__` variable."""
    process.device_code.module(binary)
    return 1


# Launches


def kernel_work(process: Process, function: int, configuration: Configuration, addresses: Pointer) -> Work:
    """`addresses` has one for each argument, whose size only the PTX tells."""
    kernel = process.device_code.kernel(function)
    parameters = kernel.entry.parameters
    values = [
        Pointer(process, address, parameter.size).read()
        for parameter, address in zip(parameters, addresses.numbers(len(parameters)), strict=True)
    ]
    return launching.kernel_work(process.context, kernel, configuration, values)


@call_without_device
def __cudaPushCallConfiguration(process: Process, grid: bytes, block: bytes, shared: int, stream: int) -> None:
    process.configurations[process.thread].append((grid, block, shared, stream, process.return_addresses))


@call_without_device
def __cudaPopCallConfiguration(
    process: Process, grid: Pointer, block: Pointer, shared: Pointer, stream: Pointer
) -> None:
    if not process.configurations[process.thread]:
        raise CallError(Error.cudaErrorMissingConfiguration, "a kernel was called without <<<grid, block>>>")
    *values, process.launch_lines[process.thread] = process.configurations[process.thread].pop()
    for result, value in zip((grid, block, shared, stream), values, strict=True):
        result.set(value)


@call_without_device
def __cudaGetKernel(process: Process, result: Pointer, function: int) -> None:
    result.set(function)


@call
def __cudaLaunchKernel(
    process: Process, function: int, grid: Dim3, block: Dim3, arguments: Pointer, shared: int, stream: int
) -> None:
    """nvcc calls it from a stub that claims the kernel's own first line, so the `<<<` gives the stack."""
    process.return_addresses = process.launch_lines.get(process.thread, process.return_addresses)
    cudaLaunchKernel(process, function, grid, block, arguments, shared, Stream.find(process.context, stream))


@call
def cudaLaunchKernel(
    process: Process, function: int, grid: Dim3, block: Dim3, arguments: Pointer, shared: int, stream: Stream
) -> None:
    process.context.submit(stream, kernel_work(process, function, Configuration(grid, block, shared), arguments))


@call
def cudaLaunchCooperativeKernel(
    process: Process, function: int, grid: Dim3, block: Dim3, arguments: Pointer, shared: int, stream: Stream
) -> None:
    process.context.submit(
        stream, kernel_work(process, function, Configuration(grid, block, shared, is_cooperative=True), arguments)
    )


def _read_configuration(process: Process, configuration: Pointer) -> tuple[Configuration, int]:
    """With the handle of its stream."""
    *sizes, shared, stream, address, count = _LAUNCH_CONFIGURATION.unpack_from(configuration.read())
    return with_attributes(process, Configuration(Dim3(*sizes[:3]), Dim3(*sizes[3:]), shared), address, count), stream


def with_attributes(process: Process, shape: Configuration, address: int, count: int) -> Configuration:
    attributes = Pointer(process, address, count * _LAUNCH_ATTRIBUTE.size).read()
    for attribute, *words in _LAUNCH_ATTRIBUTE.iter_unpack(attributes):
        if attribute == LaunchAttribute.cudaLaunchAttributeCooperative:
            shape = shape._replace(is_cooperative=bool(words[0]))
        elif attribute == LaunchAttribute.cudaLaunchAttributeClusterDimension:
            shape = shape._replace(cluster=(words[0], words[1], words[2]) if any(words) else None)
        elif attribute == LaunchAttribute.cudaLaunchAttributeProgrammaticStreamSerialization:
            shape = shape._replace(is_dependent=bool(words[0]))
        elif attribute not in _HINTS:
            name = next((known.name for known in LaunchAttribute if known == attribute), attribute)
            raise process.context.refuse_feature(f"the launch attribute {name}")
    return shape


@call
def cudaLaunchKernelExC(process: Process, configuration: Pointer, function: int, arguments: Pointer) -> None:
    shape, stream = _read_configuration(process, configuration)
    process.context.submit(Stream.find(process.context, stream), kernel_work(process, function, shape, arguments))


# Kernels' attributes and occupancy


@call
def cudaGetKernel(process: Process, result: Pointer, function: int) -> None:
    process.device_code.kernel(function)
    result.set(function)


@call
def cudaGetFuncBySymbol(process: Process, result: Pointer, function: int) -> None:
    cudaGetKernel(process, result, function)


@call
def cudaFuncGetName(process: Process, result: Pointer, function: int) -> None:
    result.set(process.constant(process.device_code.kernel(function).entry.name))


@call
def cudaFuncGetAttributes(process: Process, result: Pointer, function: int) -> None:
    attributes = runtime.cudaFuncAttributes()
    for name, value in functions.attributes(process.context, process.device_code.kernel(function))._asdict().items():
        setattr(attributes, name, value)
    result.set(attributes)


@call
def cudaFuncSetAttribute(process: Process, function: int, attribute: int, value: int) -> None:
    functions.set_attribute(process.context, process.device_code.kernel(function), attribute, value)


@call
def cudaKernelSetAttributeForDevice(process: Process, function: int, attribute: int, value: int, device: int) -> None:
    cudaFuncSetAttribute(process, function, attribute, value)


@call
def cudaFuncSetCacheConfig(process: Process, function: int, preference: int) -> None:
    """It is only a preference."""
    process.device_code.kernel(function)


@call
def cudaFuncSetSharedMemConfig(process: Process, function: int, preference: int) -> None:
    """It is only a preference."""
    process.device_code.kernel(function)


@call
def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    process: Process, result: Pointer, function: int, threads: int, shared: int
) -> None:
    result.set(functions.resident_blocks(process.context, process.device_code.kernel(function), threads, shared))


@call
def cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    process: Process, result: Pointer, function: int, threads: int, shared: int, flags: int
) -> None:
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(process, result, function, threads, shared)


@call
def cudaOccupancyAvailableDynamicSMemPerBlock(
    process: Process, result: Pointer, function: int, blocks: int, threads: int
) -> None:
    result.set(functions.available_shared(process.context, process.device_code.kernel(function), blocks, threads))


@call
def cudaOccupancyMaxPotentialClusterSize(process: Process, result: Pointer, function: int, configuration: int) -> None:
    result.set(functions.largest_cluster(process.context, process.device_code.kernel(function)))


@call
def cudaOccupancyMaxActiveClusters(process: Process, result: Pointer, function: int, configuration: Pointer) -> None:
    kernel = process.device_code.kernel(function)
    shape, _ = _read_configuration(process, configuration)
    required = kernel.entry.bounds.get("reqnctapercluster", [])
    size = max(math.prod(shape.cluster or required), 1)
    result.set(functions.resident_clusters(process.context, kernel, math.prod(shape.block), shape.shared, size))
