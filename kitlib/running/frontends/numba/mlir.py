"""Launches a kernel of numba-cuda-mlir."""

import inspect
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.numba_cuda.cudadrv import devices
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof
from numba_cuda_mlir.runtime_errors import ErrorCode

from kitlib.errors import KitlibError
from kitlib.running.cuda import arguments, exceptions
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.memory.arrays import DeviceArray
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.modules.sources import PythonSource
from kitlib.running.frontends.numba.kernels import array_names
from kitlib.running.frontends.patching import patched

_ERROR_VARIABLE = "__numba_cuda_mlir_error_code"
_kernels: weakref.WeakKeyDictionary[Any, dict[tuple[Any, ...], Kernel]] = weakref.WeakKeyDictionary()


def launch(context: Context, dispatcher: Any, grid: Any, block: Any, shared: int, args: Sequence[Any]) -> None:
    declared = list(inspect.signature(dispatcher.py_func).parameters)
    if len(args) != len(declared):
        raise KitlibError(f"{dispatcher.py_func.__name__} takes {len(declared)} arguments, not {len(args)}")
    named = [(name, value) for name, arg in zip(declared, args, strict=True) for value in _flatten(context, name, arg)]
    signature = tuple(
        typeof(arg.view).copy(readonly=False) if isinstance(arg, DeviceArray) else typeof(arg) for arg in args
    )
    overloads = _kernels.setdefault(dispatcher, {})
    key = context.target, signature
    if key not in overloads:
        overloads[key] = _compile(context, dispatcher, signature)
    kernel = overloads[key]
    packed = arguments.pack(context.device.memory, kernel, [value for _, value in named], [name for name, _ in named])
    context.launch(kernel, grid, block, *packed, shared=shared)


def _compile(context: Context, dispatcher: Any, signature: tuple[Any, ...]) -> Kernel:
    function = dispatcher.py_func
    options = {name: dispatcher.targetoptions.get(name) for name in ("debug", "fastmath", "opt", "launch_bounds")}
    capability = divmod(context.target, 10)
    stand_in = SimpleNamespace(device=SimpleNamespace(id=0, compute_capability=capability))
    with patched({devices._runtime: {"get_or_create_context": lambda devnum: stand_in}}):
        ptx, _ = cuda.compile_ptx(function, signature, cc=capability, lineinfo=not options["debug"], **options)
    source = PythonSource()
    kernel = context.load([ptx], source)[None]
    kernel.name = function.__name__
    symbols = sorted((variable.name for variable in kernel.reach.variables), key=lambda name: (len(name), name))
    source.variable_names = array_names(function, symbols)
    messages = {
        int(code): f"The kernel raised an exception: {code.name.lower().replace('_', ' ')}" for code in ErrorCode
    }
    exceptions.watch(kernel, exceptions.Exceptions(_ERROR_VARIABLE, messages))
    return kernel


def _flatten(context: Context, name: str, argument: Any) -> list[Any]:
    """An array is an MLIR memref: two pointers, an offset, then its shape and strides in elements."""
    if isinstance(argument, tuple):
        return [value for part in argument for value in _flatten(context, name, part)]
    if isinstance(argument, DeviceArray) and not argument.dtype.fields:
        view = argument.view
        address = argument.buffer.address
        return [address, address, 0, *view.shape, *(stride // view.itemsize for stride in view.strides)]
    if isinstance(argument, complex | np.complexfloating):
        return [np.asarray(argument).tobytes()]
    if isinstance(argument, int | float | np.number | np.bool_):
        return [argument]
    raise context.refuse(f"{name}: a numba-cuda-mlir kernel can be given numbers, tuples and plain NumPy arrays only")
