"""Modules and libraries from PTX or a fat binary, their kernels, and launching those."""

import struct
from pathlib import Path

from kitlib.running.abi.call_table import Needs, call, call_needing
from kitlib.running.abi.parameters import Dim3, Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.runtime.launch_calls import kernel_work, with_attributes
from kitlib.running.cuda import launching, limits
from kitlib.running.cuda.errors import CallError, Error, invalid_value
from kitlib.running.cuda.launching import Configuration
from kitlib.running.cuda.modules import functions
from kitlib.running.cuda.modules.loaded import LoadedModule
from kitlib.running.cuda.streams.order import DEFAULT_STREAM, Stream
from kitlib.running.ptx.syntax import pack

_LAUNCH_CONFIGURATION = struct.Struct("7IQQI")  # CUlaunchConfig
_END, _BUFFER, _BUFFER_SIZE = range(3)
"""The keys of a launch's `extra`."""
_LAZY_LOADING = 2


@call_needing(Needs.CONTEXT)
def cuModuleLoadData(process: Process, result: Pointer, image: Pointer) -> None:
    result.set(process.device_code.load_image_at(image).handle)


@call_needing(Needs.CONTEXT)
def cuModuleLoadDataEx(
    process: Process, result: Pointer, image: Pointer, count: int, options: int, values: int
) -> None:
    """The options are for a compiler, which the engine has no need of."""
    cuModuleLoadData(process, result, image)


@call_needing(Needs.CONTEXT)
def cuModuleLoadFatBinary(process: Process, result: Pointer, image: Pointer) -> None:
    cuModuleLoadData(process, result, image)


@call_needing(Needs.CONTEXT)
def cuModuleLoad(process: Process, result: Pointer, name: Pointer) -> None:
    path = Path(f"/proc/{process.channel.pid}/cwd", name.string())
    if not path.is_file():
        raise CallError(Error.cudaErrorFileNotFound, f"there is no file {name.string()}")
    result.set(process.device_code.load_image(path.read_bytes(), path.name).handle)


@call
def cuModuleUnload(process: Process, module: LoadedModule) -> None:
    module.unload(process.context)


@call
def cuModuleGetFunction(process: Process, result: Pointer, module: LoadedModule, name: Pointer) -> None:
    result.set(module.function(process.context, name.string()).handle)


@call
def cuModuleGetGlobal(process: Process, address: Pointer, size: Pointer, module: LoadedModule, name: Pointer) -> None:
    buffer = module.variable(name.string())
    address.set_if_given(buffer.address)
    size.set_if_given(buffer.size)


@call_needing(Needs.DRIVER)
def cuModuleGetLoadingMode(process: Process, result: Pointer) -> None:
    result.set(_LAZY_LOADING)


# A library is a module that belongs to no context, and its kernels are its functions.


@call
def cuLibraryLoadData(
    process: Process,
    result: Pointer,
    image: Pointer,
    jit: int,
    jit_values: int,
    jits: int,
    own: int,
    values: int,
    n: int,
) -> None:
    cuModuleLoadData(process, result, image)


@call
def cuLibraryLoadFromFile(
    process: Process,
    result: Pointer,
    name: Pointer,
    jit: int,
    jit_values: int,
    jits: int,
    own: int,
    values: int,
    n: int,
) -> None:
    cuModuleLoad(process, result, name)


@call
def cuLibraryUnload(process: Process, library: LoadedModule) -> None:
    cuModuleUnload(process, library)


@call
def cuLibraryGetKernel(process: Process, result: Pointer, library: LoadedModule, name: Pointer) -> None:
    cuModuleGetFunction(process, result, library, name)


@call
def cuLibraryGetGlobal(process: Process, address: Pointer, size: Pointer, library: LoadedModule, name: Pointer) -> None:
    cuModuleGetGlobal(process, address, size, library, name)


@call
def cuLibraryGetModule(process: Process, result: Pointer, library: LoadedModule) -> None:
    result.set(library.handle)


@call
def cuKernelGetFunction(process: Process, result: Pointer, kernel: int) -> None:
    process.device_code.kernel(kernel)
    result.set(kernel)


# Kernels


@call
def cuFuncGetAttribute(process: Process, result: Pointer, attribute: int, function: int) -> None:
    attributes = functions.attributes(process.context, process.device_code.kernel(function))
    if attribute not in range(len(attributes)):
        raise process.context.refuse_feature(f"the function attribute number {attribute}")
    result.set(attributes[attribute])


@call
def cuOccupancyMaxPotentialBlockSize(
    process: Process, blocks: Pointer, threads: Pointer, function: int, shared_for: int, shared: int, limit: int
) -> None:
    if shared_for:
        raise process.context.refuse_feature("a function for the shared memory of a block")
    size, resident = functions.best_block(process.context, process.device_code.kernel(function), shared, limit)
    threads.set(size)
    blocks.set(resident * limits.figures_of(process.context.gpu).sm_count)


@call
def cuLaunchKernel(
    process: Process,
    function: int,
    grid_x: int,
    grid_y: int,
    grid_z: int,
    block_x: int,
    block_y: int,
    block_z: int,
    shared: int,
    stream: Stream,
    arguments: Pointer,
    extra: Pointer,
) -> None:
    configuration = Configuration(Dim3(grid_x, grid_y, grid_z), Dim3(block_x, block_y, block_z), shared)
    _launch(process, function, configuration, stream, arguments, extra)


@call
def cuLaunchCooperativeKernel(
    process: Process,
    function: int,
    grid_x: int,
    grid_y: int,
    grid_z: int,
    block_x: int,
    block_y: int,
    block_z: int,
    shared: int,
    stream: Stream,
    arguments: Pointer,
) -> None:
    grid, block = Dim3(grid_x, grid_y, grid_z), Dim3(block_x, block_y, block_z)
    _launch(process, function, Configuration(grid, block, shared, is_cooperative=True), stream, arguments, None)


@call
def cuLaunchKernelEx(process: Process, given: Pointer, function: int, arguments: Pointer, extra: Pointer) -> None:
    *sizes, shared, stream, address, count = _LAUNCH_CONFIGURATION.unpack_from(given.read())
    configuration = with_attributes(process, Configuration(Dim3(*sizes[:3]), Dim3(*sizes[3:]), shared), address, count)
    _launch(process, function, configuration, Stream.find(process.context, stream), arguments, extra)


def _launch(
    process: Process, function: int, shape: Configuration, stream: Stream, arguments: Pointer, extra: Pointer | None
) -> None:
    if stream is DEFAULT_STREAM:
        process.contexts.check_current(process.thread)
    if not extra:
        process.context.submit(stream, kernel_work(process, function, shape, arguments))
        return
    if arguments:
        raise invalid_value("it is given both kernelParams and extra")
    kernel = process.device_code.kernel(function)
    positions, size = pack(kernel.entry.parameters)
    data = _packed_arguments(process, extra)
    if len(data) < size:
        raise invalid_value(f"{kernel.name} takes {size} bytes of parameters, and the buffer has {len(data)}")
    values = [data[start : start + parameter.size] for parameter, start in positions.items()]
    process.context.submit(stream, launching.kernel_work(process.context, kernel, shape, values))


def _packed_arguments(process: Process, extra: Pointer) -> bytes:
    given: dict[int, int] = {}
    while (key := extra.at(16 * len(given), 8).number()) != _END:
        if key not in (_BUFFER, _BUFFER_SIZE) or key in given:
            raise invalid_value("its `extra` does not end in CU_LAUNCH_PARAM_END after a buffer and its size")
        given[key] = extra.at(16 * len(given) + 8, 8).number()
    return Pointer(process, given.get(_BUFFER, 0), Pointer(process, given.get(_BUFFER_SIZE, 0), 8).number()).read()
