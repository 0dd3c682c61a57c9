"""Compiled code on a device: a Module owns the variables, and a Kernel is a handle on one of its entries."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kitlib.errors import CompileError, KitlibError, KitlibWarning
from kitlib.reference.short_names import short_name
from kitlib.running.compilers import flags, nvcc, nvrtc
from kitlib.running.compilers.signatures import instance_name
from kitlib.running.cuda import arguments
from kitlib.running.cuda.arguments import signature
from kitlib.running.cuda.current import current_context, find_context
from kitlib.running.cuda.device import Device, default_device
from kitlib.running.cuda.exceptions import Exceptions
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.modules.sources import PTX_FILE, CudaSource, Listing, Source, TextSource, target_of
from kitlib.running.cuda.modules.variables import SPACES, Variables
from kitlib.running.ptx.parser import parse
from kitlib.running.ptx.reach import address_taken, reach_of
from kitlib.running.ptx.syntax import Function, Variable, pack
from kitlib.units import KIB, format_bytes

CUDA_FILE = "kernel.cu"
"""The name of CUDA C++ that was given as text."""
_MAX_PARAMETER_BYTES = 32 * KIB


class Module:
    """Kernels that were compiled together, and share their `__device__` and `__constant__` variables.

    Make one with `from_cuda` or `from_ptx`. `module["name"]` gives a `Kernel`, and iterating gives them all.

    Examples
    --------
    >>> module = kitlib.Module.from_cuda("__device__ int total; __global__ void count() { atomicAdd(&total, 1); }")
    >>> case = kitlib.run(module["count"], 2, 32)
    >>> module.read("total", np.int32).tolist()
    [64]
    """

    def __init__(self, texts: Sequence[str], source: Source, device: Device) -> None:
        self.texts = list(texts)
        """The PTX, a text for each compiled file."""
        self.source = source
        self.device = device
        self.symbols = parse(self.texts, PTX_FILE)
        source.compile_named = source.compile_named or cache(partial(_named_build, self.texts, source))
        self.address_taken = address_taken(self.symbols.values())
        self.variables = Variables(device.memory, source)
        self._kernels: dict[Function, Kernel] = {}
        self._build: Callable[[int], tuple[str, Source]] | None = None
        self._twins: dict[int, Module] = {}

    @classmethod
    def from_cuda(cls, source: str | os.PathLike[str], *, options: Sequence[str] = ()) -> "Module":
        """Compiles CUDA C++ as it is, host code and host headers included. It needs g++, and never runs host code.

        Parameters
        ----------
        source
            The text, or a `Path`. A file keeps its name in findings, and finds the headers beside it.
        options
            For nvcc, such as `["-DTILE=32", "-Iinclude"]`.

        Returns
        -------
        The module. A template's kernels are the instances that the source launches or instantiates.

        Examples
        --------
        >>> kitlib.Module.from_cuda("#include <vector>\\n__global__ void k(int* p) {}\\nint main() {}")
        <Module k(p)>
        """
        code = source if isinstance(source, str) else Path(source).expanduser()
        return cls._compiled(partial(_with_nvcc, code, options), options)

    @classmethod
    def _compiled(cls, build: Callable[[int], tuple[str, Source]], options: Sequence[str]) -> "Module":
        """`build` gives the PTX for a target, with its source."""
        context = find_context()
        ptx, source = build(context.target if context else flags.NEWEST_TARGET)
        source.architecture = flags.oldest_architecture(options)
        module = cls([ptx], source, default_device())
        if not source.architecture:
            module._build = build
        return module

    def _for_target(self, target: int) -> "Module":
        """The same source as it is compiled for another architecture, with the same variables."""
        if not self._build or target == self.target:
            return self
        if target not in self._twins:
            ptx, source = self._build(target)
            self._twins[target] = twin = Module([ptx], source, self.device)
            own = {(each.name, each.size): each for each in self._variables()}
            for variable in twin._variables():
                # The compiler's own constants, whose names start with $, are numbered anew in each build.
                if (same := own.get((variable.name, variable.size))) and not variable.name.startswith("$"):
                    twin.variables.buffers[variable] = self.variables.buffer(same)
        return self._twins[target]

    @classmethod
    def from_ptx(cls, text: str) -> "Module":
        """Reads PTX, of version 1.4 or later.

        Parameters
        ----------
        text
            The PTX. The files that it names are never opened.

        Returns
        -------
        The module.

        Examples
        --------
        >>> kitlib.Module.from_ptx(".version 8.0 .target sm_80 .visible .entry idle() { ret; }")
        <Module idle()>
        """
        if text.rstrip().endswith("\0"):
            warnings.warn("The PTX ends in a NUL byte, which was left out.", KitlibWarning, stacklevel=2)
        text = text.lstrip("\ufeff").rstrip("\0 \t\r\n")
        return cls([text], TextSource({PTX_FILE: text}), default_device())

    @property
    def target(self) -> int:
        """80 if it was compiled for compute capability 8.0."""
        return target_of(self.texts[0])

    def write(self, name: str, values: ArrayLike) -> None:
        """Sets a `__device__` or `__constant__` variable, or the start of one.

        Parameters
        ----------
        name
            The variable's, with or without its namespace.
        values
            A NumPy array or scalar of the variable's own type. Python's ints and floats are taken as C's.

        Examples
        --------
        >>> module = kitlib.Module.from_cuda("__constant__ int taps[3];")
        >>> module.write("taps", np.array([1, 2, 3], np.int32))
        """
        array = np.asarray(values)
        if not isinstance(values, np.ndarray | np.generic) and array.dtype.kind in "if":
            array = np.asarray(values, f"{array.dtype.kind}4")
        buffer = self._buffer(name)
        if array.nbytes > buffer.size or array.dtype.hasobject:
            raise KitlibError(f"{name} has {buffer.size:,} bytes, so it cannot take {array.size:,} of {array.dtype}")
        with self.device.lock:
            self.device.memory.write(buffer, 0, array.tobytes())

    def read(self, name: str, dtype: DTypeLike) -> np.ndarray:
        """Gives a `__device__` or `__constant__` variable's present value.

        Parameters
        ----------
        name
            The variable's, with or without its namespace.
        dtype
            The type of its elements.

        Returns
        -------
        A copy of it, as an array of one dimension.

        Examples
        --------
        >>> kitlib.Module.from_cuda("__device__ float scale = 2;").read("scale", np.float32).tolist()
        [2.0]
        """
        buffer = self._buffer(name)
        element = np.dtype(dtype)
        if element.hasobject or not element.itemsize or buffer.size % element.itemsize:
            raise KitlibError(f"{name} has {buffer.size:,} bytes, which is no whole number of {element}")
        with self.device.lock:
            return buffer.data.view(element).copy()

    def __getitem__(self, name: str | None) -> "Kernel":
        """By its name, its template's instance or its symbol; with None, the only one."""
        entry = _find_entry(entries_of(self), name)
        if entry not in self._kernels:
            self._kernels[entry] = Kernel(self, entry)
        return self._kernels[entry]

    def __iter__(self) -> Iterator["Kernel"]:
        return (self[entry.name] for entry in entries_of(self))

    def __repr__(self) -> str:
        return f"<Module {', '.join(signature(kernel) for kernel in self) or 'with no kernel'}>"

    def _variables(self) -> list[Variable]:
        return [each for each in self.symbols.values() if isinstance(each, Variable) and each.space in SPACES]

    def _buffer(self, name: str) -> Buffer:
        variables = self._variables()
        spellings: list[Callable[[str], str]] = [lambda symbol: symbol, short_name, self.source.variable_name]
        matches = _first_matches(variables, name, spellings)
        if len(matches) != 1:
            known = sorted(short_name(each.name) for each in matches or variables if not each.name.startswith("$"))
            raise KitlibError(f"{name!r} is not one of the module's variables: {', '.join(known) or 'it has none'}")
        return self.variables.buffer(matches[0])


class Kernel:
    """A kernel for `kitlib.run`. Make one with `from_cuda` or `from_ptx`, or take one from a `Module`.

    Inside a `sanitize` block, `kernel[grid, block](*arguments)` launches it, and `kernel[grid, block, 0, shared]`
    gives it dynamic shared memory, as in Numba.

    Examples
    --------
    >>> fill = kitlib.Kernel.from_cuda("__global__ void fill(int* out) { out[threadIdx.x] = 7; }")
    >>> out = np.zeros(2, np.int32)
    >>> with kitlib.sanitize():
    ...     fill[1, 2](out)
    >>> out.tolist()
    [7, 7]
    """

    def __init__(self, module: Module, entry: Function) -> None:
        self.module = module
        self.entry = entry
        self.name = short_name(entry.name)
        if (size := pack(entry.parameters)[1]) > _MAX_PARAMETER_BYTES:
            raise CompileError(f"{self.name} has {format_bytes(size)} of parameters, and no GPU takes over 32 KiB")
        self.parameters = module.source.parameters(entry)
        self.reach = reach_of(entry, module.address_taken)
        self.static_shared_bytes = pack([each for each in self.reach.variables if each.space == "shared"])[1]
        self.device_variables = [each for each in self.reach.variables if each.space in SPACES]
        self.uses_grid_barrier = self.reach.uses_grid_barrier()
        self.uses_heap = self.reach.uses_heap()
        self.uses_textures = self.reach.uses_textures()
        self.listing: Listing = module.source.listing(self.reach.locations())
        self.exceptions: Exceptions | None = None
        self.recipe: dict[str, Any] = {}
        """Plain data from which its frontend can compile another function for the same arguments."""
        self.compiled: dict[type, Any] = {}
        """What each backend has made of it, by the type of that."""

    @classmethod
    def from_cuda(cls, source: str, name: str | None = None, *, options: Sequence[str] = ()) -> "Kernel":
        """Compiles CUDA C++ device code. It needs no g++; for a file with host code, use `Module.from_cuda`.

        Parameters
        ----------
        source
            The text, which findings call `kernel.cu`.
        name
            The kernel, or a template's instance such as `"scale<float>"`. It may be left out if there is one kernel.
        options
            For NVRTC, such as `["-DTILE=32"]`.

        Returns
        -------
        The kernel, in a module of its own.

        Examples
        --------
        >>> kitlib.Kernel.from_cuda("template <class T> __global__ void clear(T* p) { *p = 0; }", "clear<float>")
        <Kernel clear<float>(p)>
        """
        symbols = []

        def build(target: int) -> tuple[str, Source]:
            ptx, symbol, messages = nvrtc.compile_cuda(source, CUDA_FILE, name, options, target)
            symbols.append(symbol)
            # NVRTC puts the working directory before the source's name.
            text = CudaSource({CUDA_FILE: source}, {f"/{CUDA_FILE}": CUDA_FILE})
            text.keep_diagnostics(messages)
            text.compile_unoptimised = lambda: [
                nvrtc.compile_cuda(source, CUDA_FILE, name, [*options, "-G"], target)[0]
            ]
            return ptx, text

        kernel = Module._compiled(build, options)[symbols[0]]
        kernel.name = name or kernel.name
        return kernel

    @classmethod
    def from_ptx(cls, text: str, name: str | None = None) -> "Kernel":
        """Reads PTX, of version 1.4 or later.

        Parameters
        ----------
        text
            The PTX. The files that it names are never opened.
        name
            The kernel, mangled or not. It may be left out if there is one kernel.

        Returns
        -------
        The kernel, in a module of its own.

        Examples
        --------
        >>> kitlib.Kernel.from_ptx(".version 8.0 .target sm_80 .visible .entry idle() { ret; }")
        <Kernel idle()>
        """
        return Module.from_ptx(text)[name]

    @property
    def ptx(self) -> str:
        """The PTX of the kernel's module."""
        return "\n".join(self.module.texts)

    def _for_target(self, target: int) -> "Kernel":
        """As it is compiled for another architecture, if kitlib chose the one that it has."""
        if (module := self.module._for_target(target)) is self.module:
            return self
        kernel = module[self.entry.name]
        kernel.name = self.name
        return kernel

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        if not isinstance(configuration, tuple) or len(configuration) not in (2, 3, 4):
            raise KitlibError(f"A launch is written {self.name}[grid, block] or {self.name}[grid, block, 0, shared]")
        grid, block, stream, shared = [*configuration, 0, 0][:4]

        def launch(*values: Any) -> None:
            context = current_context()
            arguments.launch(context, self, grid, block, values, shared=shared, stream=context.stream_of(stream))

        return launch

    def __repr__(self) -> str:
        return f"<Kernel {signature(self)}>"


def _named_build(texts: list[str], source: Source) -> list[str]:
    from kitlib.running.ptx.debug_notes import named_build  # which loads pyelftools

    return named_build(texts, source.compile_unoptimised, source.is_own)


def _with_nvcc(code: str | Path, options: Sequence[str], target: int) -> tuple[str, Source]:
    ptx = nvcc.compile_ptx(code, options, CUDA_FILE, target)
    names = {str(file): str(file) for file in ptx.sources}
    names[ptx.file] = CUDA_FILE if isinstance(code, str) else str(code)
    text = CudaSource({name: Path(file).read_text(errors="replace") for file, name in names.items()}, names)
    text.keep_diagnostics(ptx.messages)
    text.compile_unoptimised = lambda: [nvcc.compile_ptx(code, [*options, "-G"], CUDA_FILE, target).text]
    return ptx.text, text


def entries_of(module: Module) -> list[Function]:
    functions = (symbol for symbol in module.symbols.values() if isinstance(symbol, Function))
    return [function for function in functions if function.is_entry and function.body is not None]


def _find_entry(entries: list[Function], name: str | None) -> Function:
    if not entries:
        raise CompileError("The source defines no kernel. For a template, name an instance, as in 'scale<float>'.")
    spellings: list[Callable[[str], str]] = [
        lambda symbol: symbol,
        short_name,
        lambda symbol: short_name(symbol).rpartition("::")[2],
        lambda symbol: instance_name(symbol).replace(" ", ""),
    ]
    matches = entries if name is None else _first_matches(entries, name.replace(" ", ""), spellings)
    if len(matches) == 1:
        return matches[0]
    names = [instance_name(entry.name) for entry in matches or entries]
    if len(set(names)) < len(names):  # Only their symbols tell overloads apart.
        names = [entry.name for entry in matches or entries]
    raise CompileError(f"Name one of the source's kernels: {', '.join(names)}")


def _first_matches(symbols: list[Any], name: str, spellings: Sequence[Callable[[str], str]]) -> list[Any]:
    """The symbols that have this name, in the first spelling in which any has."""
    for spell in spellings:
        if matches := [symbol for symbol in symbols if spell(symbol.name) == name]:
            return matches
    return []
