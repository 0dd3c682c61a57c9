"""The kernels and variables that a program registers, and their PTX."""

import re
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kitlib.errors import CompileError
from kitlib.reference.ownership import is_own_code
from kitlib.running.abi import refusals
from kitlib.running.abi.parameters import Pointer
from kitlib.running.compilers import build_notes, cache, flags, nvcc
from kitlib.running.compilers.build_notes import BuildNotes
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.modules.loaded import LoadedKernel, LoadedModule
from kitlib.running.cuda.modules.module import Kernel, Module
from kitlib.running.cuda.modules.sources import PTX_FILE, CudaSource, target_of
from kitlib.running.ptx.syntax import Variable
from kitlib.units import MIB

if TYPE_CHECKING:
    from kitlib.running.abi.process import Process

_SOURCE_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp", ".hh", ".hxx", ".inl", ".tpp")
_LARGEST_SOURCE_BYTES = 4 * MIB
_LARGEST_IMAGE_BYTES = 1024 * MIB
_MOST_UNITS_COMPILED_AGAIN = 8
_FAT_MAGIC, _WRAPPER_MAGIC, _ELF_MAGIC = b"\x50\xed\x55\xba", b"\xb1\x43\x62\x46", b"\x7fELF"
_DEVICE_RUNTIME = re.compile(r"^\.visible \.func [^;{]*\bcudaCGGetIntrinsicHandle\b[^;{]*\{", re.MULTILINE)
"""nvcc links this library into separately compiled code. The engine has its own versions of its functions."""


class Symbol(NamedTuple):
    binary: int
    name: str


class FatBinary(NamedTuple):
    texts: list[str]
    """Its PTX, for each target."""
    oldest_architecture: int
    """Of its machine code too. It is 0 if `kitlib build` may have chosen it, since no GPU refuses that."""

    @classmethod
    def read(cls, data: bytes) -> "FatBinary":
        with tempfile.NamedTemporaryFile(suffix=".fatbin") as file:
            file.write(data)
            file.flush()
            # It fails at whatever follows the fat binary, having printed all that came before.
            dump = subprocess.run([nvcc.tool("cuobjdump"), "-ptx", file.name], capture_output=True, check=False)
        listing = dump.stdout.decode(errors="replace")
        parts = re.split(r"^Fatbin \w+ code:$", listing, flags=re.MULTILINE)
        texts = [part[start.start() :] for part in parts if (start := re.search(r"^\.version ", part, re.MULTILINE))]
        oldest = min(map(int, re.findall(r"^arch = sm_(\d+)", listing, re.MULTILINE)), default=0)
        return cls(texts, 0 if flags.DEFAULT_TARGET_MARK in listing else oldest)

    def best_text(self, target: int) -> str:
        return min(self.texts, key=lambda text: _distance_from(target, text))


@dataclass
class Registry:
    """What a program has told the runtime before main(). Kernels and variables go by their host addresses."""

    binaries: dict[int, list[int]] = field(default_factory=dict)
    """By handle, the addresses of the fat binaries that are linked into one module."""
    kernels: dict[int, Symbol] = field(default_factory=dict)
    variables: dict[int, Symbol] = field(default_factory=dict)
    managed_pointers: dict[int, Symbol] = field(default_factory=dict)
    """By the address of the pointer through which host code reaches a `__managed__` variable."""


class DeviceCode:
    """Loads each module when it is first needed."""

    def __init__(self, process: "Process") -> None:
        self._process = process
        self.registry = Registry()
        self.build_options: Sequence[str] | None = None
        """If kitlib built the program, and so can build its kernels again without optimising them."""
        self.modules: dict[int, Module] = {}
        self.notes: dict[str, BuildNotes] = {}
        """Of the program, and of each library that has registered device code."""

    def read_notes_at(self, address: int) -> None:
        for file in set(self._process.host_code.files((address,))) - self.notes.keys():
            self.notes[file] = build_notes.read(file)

    def kernel(self, address: int) -> Kernel:
        """By its address in the program, or by the handle that the driver gave for it."""
        if isinstance(loaded := self._process.resources.get(address), LoadedKernel):
            return loaded.kernel
        if address not in self.registry.kernels:
            raise CallError(Error.cudaErrorInvalidResourceHandle, f"{address:#x} is not the address of a kernel")
        binary, name = self.registry.kernels[address]
        return self.module(binary)[name]

    def variable(self, address: int) -> Buffer:
        if address in self.registry.variables:
            binary, name = self.registry.variables[address]
            return self.module(binary).variables.buffer(self._declaration(self.module(binary), name))
        managed = self._process.context.buffer_at(address)
        if managed and managed.kind is Kind.MANAGED and managed not in self._process.context.allocations:
            return managed
        raise CallError(
            Error.cudaErrorInvalidSymbol,
            "its symbol is not a __device__ or __constant__ variable. Pass the variable itself, and neither its "
            "name in quotes, its address, nor a pointer that it holds",
        )

    def module(self, binary: int) -> Module:
        if binary not in self.modules:
            parts = [self._fat_binary_at(address) for address in self.registry.binaries[binary]]
            module = self.load(parts, self.build_options)
            if units := self._units_of(module):
                module.source.compile_unoptimised = lambda: [
                    nvcc.compile_ptx(unit, [*own, "-G"], target=module.target).text for unit, own in units.items()
                ]
            self._bind_managed_variables(binary, module)
            self.modules[binary] = module
        return self.modules[binary]

    def load(self, parts: list[FatBinary], options: Sequence[str] | None = None) -> Module:
        """`options` are those that kitlib built it with, if it did."""
        texts = [
            text for part in parts if not _DEVICE_RUNTIME.search(text := part.best_text(self._process.context.target))
        ]
        source = _source_of(texts)
        if options is not None:
            source.architecture = flags.oldest_architecture(flags.with_variables(options))
        else:
            source.architecture = max(part.oldest_architecture for part in parts) or None
        return self._process.context.load(texts, source)

    def _units_of(self, module: Module) -> dict[Path, Sequence[str]]:
        """The files that a module was compiled from, with their options; none if there are too many to wait for."""
        named = sorted(_files_named_in(module.texts))
        # If all its kernels are in headers, only the call that launches one shows the file.
        callers = (self._process.host_code.path_of(place.file) for place in self._process.stack())
        paths = list(filter(_is_unit, named)) or list(filter(_is_unit, callers))[:1]
        if self.build_options is not None:
            return dict.fromkeys(map(Path, paths), self.build_options)
        noted = {Path(path): words for notes in self.notes.values() for path, words in notes.options.items()}
        units = [unit for path in paths if (unit := Path(path).resolve()) in noted]
        return {unit: noted[unit] for unit in units} if len(units) <= _MOST_UNITS_COMPILED_AGAIN else {}

    def load_image_at(self, image: Pointer) -> LoadedModule:
        """An image's size is not given. PTX ends in a NUL, and a fat binary says its own."""
        start = image.read(4)
        if start == _WRAPPER_MAGIC:
            return self.load_image_at(Pointer(self._process, image.at(8, 8).number(), 0))
        if start == _FAT_MAGIC:
            header_bytes, body_bytes = struct.unpack("6xHQ", image.read(16))
            data = self._process.channel.read(image.address, min(header_bytes + body_bytes, _LARGEST_IMAGE_BYTES))
        else:
            data = start if start == _ELF_MAGIC else image.string().encode()
        return self.load_image(data, "The module that the program loads")

    def load_image(self, data: bytes, name: str) -> LoadedModule:
        if data.startswith((_FAT_MAGIC, _ELF_MAGIC)):
            binary = FatBinary.read(data)
            if not binary.texts:
                raise self._process.context.refuse(refusals.missing_ptx(name))
        else:
            text = data.partition(b"\0")[0].decode(errors="replace")
            if ".version" not in text:
                raise CallError(Error.cudaErrorInvalidKernelImage, "the image is neither PTX nor a fat binary")
            # Plain PTX does not say who chose its target.
            is_default = re.search(rf"^\.target sm_{flags.NEWEST_TARGET}\b", text, re.MULTILINE)
            binary = FatBinary([text], 0 if is_default else target_of(text))
        try:
            return self._process.resources.add(LoadedModule(self.load([binary])))
        except CompileError as error:
            raise CallError(Error.cudaErrorInvalidPtx, str(error)) from error

    def _bind_managed_variables(self, binary: int, module: Module) -> None:
        context = self._process.context
        for pointer, symbol in self.registry.managed_pointers.items():
            if symbol.binary == binary:
                variable = self._declaration(module, symbol.name)
                buffer = context.admit(self._process.allocate(context.device.memory, variable.size, Kind.MANAGED))
                module.variables.bind(variable, buffer)
                self._process.set_result(pointer, buffer.address.to_bytes(8, "little"))

    def _declaration(self, module: Module, name: str) -> Variable:
        variable = module.symbols.get(name)
        if not isinstance(variable, Variable):
            raise CallError(Error.cudaErrorInvalidSymbol, f"the program's device code has no variable {name}")
        return variable

    def _fat_binary_at(self, address: int) -> FatBinary:
        """A fat binary's own layout is not documented. It ends no later than the next one, or than its mapping."""
        mapping = self._process.host_code.mapping_at(address)
        assert mapping
        starts = [start for parts in self.registry.binaries.values() for start in parts]
        stop = min([mapping.stop, *(start for start in starts if start > address)])
        binary = FatBinary.read(self._process.channel.read(address, stop - address))
        if not binary.texts:
            raise self._process.context.refuse(refusals.missing_ptx(mapping.file))
        return binary


def source_text(path: str) -> str | None:
    """Of a file that the program's line tables name, if it is the user's own and is still there."""
    file = Path(path)
    try:
        is_source = is_own_code(path) and file.suffix in _SOURCE_SUFFIXES and file.is_file()
        return file.read_text(errors="replace") if is_source and file.stat().st_size < _LARGEST_SOURCE_BYTES else None
    except OSError:
        return None


def _is_unit(path: str) -> bool:
    return path.endswith(".cu") and source_text(path) is not None


def _files_named_in(ptx: list[str]) -> set[str]:
    return {path for text in ptx for path in re.findall(r'^\s*\.file\s+\d+\s+"([^"]+)"', text, re.MULTILINE)}


def _source_of(ptx: list[str]) -> CudaSource:
    paths = _files_named_in(ptx)
    texts = {path: text for path in paths if (text := source_text(path)) is not None}
    names = {path: cache.without_folders(path) for path in texts}
    source = CudaSource({names[path]: text for path, text in sorted(texts.items())}, names)
    source.texts |= {} if paths else {PTX_FILE: "\n".join(ptx)}
    return source


def _distance_from(target: int, ptx: str) -> tuple[bool, int, bool]:
    """As the driver chooses: the newest that is no newer than the GPU, and sm_90a before sm_90."""
    number = target_of(ptx)
    return number > target, abs(number - target), not re.search(r"^\.target sm_\d+a", ptx, re.MULTILINE)
