"""Compiled extensions. The engine never sees their launches, so to give one the device's memory is refused."""

import ctypes
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from kitlib.running.cuda.context import Context
from kitlib.running.frontends.patching import patched
from kitlib.running.frontends.pytorch import storages
from kitlib.running.frontends.pytorch.builtin_functions import diverted
from kitlib.running.frontends.pytorch.foreign_code import EXTENSION

_UNGUARDED = {*sys.stdlib_module_names, "torch", "triton", "numba", "numba_cuda", "cuda", "numpy", "pandas", "pyarrow"}
"""Packages that kitlib stands in for, or uses itself."""
_GPU_LIBRARIES = ("libtorch", "libc10", "libcuda", "libcublas", "libcudnn", "libnvrtc", "libtvm_ffi")
_CTYPES_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]


@contextmanager
def guarded() -> Iterator[None]:
    def load_guarded(loader: ExtensionFileLoader, module: ModuleType) -> None:
        load(loader, module)
        _guard(module, undo)

    def open_guarded(library: ctypes.CDLL, *args: Any, **kwargs: Any) -> None:
        open_library(library, *args, **kwargs)
        _guard_ctypes(library._FuncPtr, undo)

    load = ExtensionFileLoader.exec_module
    open_library = ctypes.CDLL.__init__
    with ExitStack() as undo:
        undo.enter_context(patched({ExtensionFileLoader: {"exec_module": load_guarded}}))
        undo.enter_context(patched({ctypes.CDLL: {"__init__": open_guarded}}))
        for functions in _CTYPES_FUNCTION.__subclasses__():
            if functions.__qualname__.startswith("CDLL."):  # each library has a class of its own for them
                _guard_ctypes(functions, undo)
        for module in _loaded_extensions():
            _guard(module, undo)
        yield


def _loaded_extensions() -> list[ModuleType]:
    # What PyTorch builds on demand is not among `sys.modules`.
    candidates = gc.get_objects() if "torch.utils.cpp_extension" in sys.modules else list(sys.modules.values())
    modules = (each for each in candidates if type(each) is ModuleType)
    return [module for module in modules if isinstance(vars(module).get("__loader__"), ExtensionFileLoader)]


def _guard(module: ModuleType, undo: ExitStack) -> None:
    """pybind11 puts a function's signature in its docstring."""
    if module.__name__.partition(".")[0] in _UNGUARDED:
        return
    may_launch = _may_launch(vars(module).get("__file__"))
    for function in _functions_of(module, module.__name__):
        if not (may_launch or "torch.Tensor" in (function.__doc__ or "")):
            continue
        name = function.__name__
        call = partial(_call, name)
        if type(function) is BuiltinFunctionType:
            undo.enter_context(diverted(function, call))
            continue
        # Cython's and nanobind's are of types of their own.
        stand_in = partial(call, function)
        for holder in [each for each in list(sys.modules.values()) if type(each) is ModuleType]:
            if vars(holder).get(name) is function:
                undo.enter_context(patched({holder: {name: stand_in}}))


def _guard_ctypes(functions: type, undo: ExitStack) -> None:
    def call(function: Any, *args: Any) -> Any:
        return _call(getattr(function, "__name__", "of a library"), partial(_CTYPES_FUNCTION.__call__, function), *args)

    undo.enter_context(patched({functions: {"__call__": call}}))


@cache
def _may_launch(path: str | None) -> bool:
    """Whether the library holds kernels, or is linked to PyTorch or CUDA."""
    with suppress(OSError, ELFError), Path(path or "").open("rb") as file:
        library = ELFFile(file)
        dynamic: Any = library.get_section_by_name(".dynamic")
        needed = (tag.needed for tag in dynamic.iter_tags("DT_NEEDED"))
        return library.has_section(".nv_fatbin") or any(name.startswith(_GPU_LIBRARIES) for name in needed)
    return False


def _functions_of(owner: Any, module_name: str) -> set[Any]:
    """With the methods of a module's classes, and the functions of its submodules."""
    found = set()
    for held in list(vars(owner).values()):
        value = getattr(held, "__func__", held)
        if isinstance(value, ModuleType):
            if value.__name__.startswith(f"{owner.__name__}."):
                found |= _functions_of(value, value.__name__)
        elif callable(value) and getattr(value, "__module__", None) == module_name:
            if not isinstance(value, type):
                found |= {value} if hasattr(value, "__name__") else set()
            elif isinstance(owner, ModuleType):
                found |= _functions_of(value, module_name)
    return found


def _call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    values = [*args, *kwargs.values()]
    with torch._C.DisableTorchFunction():
        context = storages.engine_context()
        if context and (storages.is_on_device(values) or any(_is_pointer(context, value) for value in values)):
            raise context.refuse(EXTENSION.format(f"The function {name}"))
    return function(*args, **kwargs)


def _is_pointer(context: Context, value: Any) -> bool:
    """To the device's memory, as `data_ptr()` gives."""
    address = value.value if isinstance(value, ctypes.c_void_p) else value
    if not isinstance(address, int) or not (buffer := context.device.memory.owner(address)):
        return False
    return not buffer.is_on_host and 0 <= address - buffer.address < buffer.size
