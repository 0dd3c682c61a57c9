"""NVIDIA's wheels, laid out as the toolkit that build files expect, in a folder of links in kitlib's cache.

The wheels have no lib64 and no unversioned libraries, so not even nvcc 13.0 can link from them as they are.
"""

import functools
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kitlib.running.compilers import cache, cublas

HOST_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")

_NVCC = "bin/plain-nvcc"
"""nvcc itself. It takes the folder of the link that started it for its toolkit."""
_REMOVED_NAMES = Path(__file__).with_name("removed_names.h")
_RUNTIME_HEADERS = ("cuda_runtime.h", "cuda_runtime_api.h")
_BLAS_HEADERS = ("include/cublas_v2.h", "include/cublas_api.h", "include/cublasLt.h")
_OLDER_CONTEXT_CREATION = """
#if defined(__cplusplus) && !defined(KITLIB_OLDER_CONTEXT_CREATION)
#define KITLIB_OLDER_CONTEXT_CREATION
extern "C++" inline CUresult cuCtxCreate(CUcontext *made, unsigned flags, CUdevice device) {
    return cuCtxCreate(made, 0, flags, device);
}
#endif
"""
"""With the parameters that it had up to CUDA 12."""


def of(toolkit: Path) -> Path:
    """Its path stays the same when packages are added or upgraded, since CMake remembers it."""
    folder = cache.entry_folder(cache.TOOLKIT, (str(toolkit), sys.executable)) / cache.TOOLKIT
    for name in ("bin", "include", "lib64/stubs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    texts = _texts(toolkit, folder)
    for name, text in texts.items():
        _write(folder / name, text)
    for name, target in _links(toolkit).items():
        if name not in texts:
            _link(folder / name, target)
    return folder


def host_shims(folder: Path, names: list[str]) -> Path:
    """A folder for the PATH, in which each of these host compilers gives line numbers and finds the toolkit."""
    (folder / "host").mkdir(exist_ok=True)
    for name in names:
        _write(folder / "host" / name, _shim(folder, name))
    return folder / "host"


def library_folder(folder: Path) -> Path:
    """Where a built program finds the libraries: in the wheels, which outlast the cache."""
    return (folder / "lib64" / "libcudart.so").resolve().parent


def nvcc_command(folder: Path) -> list[str]:
    """nvcc, with these libraries ahead of any other toolkit's that later options name."""
    return [str(folder / _NVCC), f"-L{folder / 'lib64'}", f'-Xlinker=-rpath="{library_folder(folder)}"']


@functools.cache
def driver_symbols(toolkit: Path) -> dict[str, str | None]:
    """The functions of the driver API, each with the name by which cuda.h calls it. An older form has none."""
    header = (toolkit / "include" / "cuda.h").read_text(errors="replace")
    symbols: dict[str, str | None] = {name: name for name in re.findall(r"\bcu[A-Z]\w+", header)}
    renamed = re.findall(r"^ *#define +(cu[A-Z]\w+) +(?:__CUDA_API_(PT\w\w)\()?(cu\w+)", header, re.MULTILINE)
    symbols |= {name: None for name, _, _ in renamed}
    for name, per_thread, symbol in renamed:
        symbols |= dict.fromkeys([symbol, f"{symbol}_{per_thread.lower()}" if per_thread else symbol], name)
    return symbols


def blas_stubs(toolkit: Path) -> dict[str, Path]:
    """For a toolkit that lacks cuBLAS, by the name of each library."""
    if (toolkit / "include" / "cublas_v2.h").exists():
        return {}
    return {name: _stub(f"{name}.so.{cublas.MAJOR}", cublas.symbols()) for name in cublas.LIBRARIES}


def _texts(toolkit: Path, folder: Path) -> dict[str, str]:
    texts = {
        "bin/nvcc": _shim(folder, "nvcc"),
        # The variable is empty in a wheel, and the doubled slash would hide that a header is the toolkit's.
        "bin/nvcc.profile": (toolkit / "bin/nvcc.profile").read_text().replace("/$(_TARGET_DIR_)", ""),
        f"include/{_REMOVED_NAMES.name}": _REMOVED_NAMES.read_text(),
    }
    for name in _RUNTIME_HEADERS:
        texts[f"include/{name}"] = f'#include "{toolkit}/include/{name}"\n#include "{_REMOVED_NAMES.name}"\n'
    texts["include/cuda.h"] = f'#include "{toolkit}/include/cuda.h"\n{_OLDER_CONTEXT_CREATION}'
    return texts | dict.fromkeys(_BLAS_HEADERS if blas_stubs(toolkit) else (), cublas.header())


def _links(toolkit: Path) -> dict[str, Path]:
    links = {f"{part}/{path.name}": path for part in ("bin", "include") for path in (toolkit / part).iterdir()}
    for library in sorted(toolkit.glob("lib*/lib*")):
        links[f"lib64/{library.name}"] = library
        links.setdefault("lib64/" + re.sub(r"(?<=\.so)\..*", "", library.name), library)
    links |= {f"lib64/{name}.so": stub for name, stub in blas_stubs(toolkit).items()}
    return links | {
        _NVCC: toolkit / "bin/nvcc",
        "nvvm": toolkit / "nvvm",
        "lib": Path("lib64"),
        # The linker goes by a file's content, so whoever asks for the static runtime gets the shared one.
        "lib64/libcudart_static.a": Path("libcudart.so"),
        "lib64/stubs/libcuda.so": _stub("libcuda.so.1", driver_symbols(toolkit)),
    }


def _stub(library: str, symbols: Iterable[str]) -> Path:
    """For the linker and the loader on a machine without that library. Only its names are ever used."""
    source = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in sorted(symbols))
    # A program that was linked to the real cuBLAS asks for symbols of a version with the library's name.
    versions = ["-Wl,--default-symver"] if library.startswith(cublas.LIBRARIES) else []

    def build(output: Path) -> list[Path]:
        command = ["g++", "-shared", f"-Wl,-soname,{library}", *versions, "-x", "c", "-", "-o", str(output)]
        subprocess.run(command, input=source, text=True, check=True)
        return []

    return cache.cached(library, source, build).path


def _shim(folder: Path, name: str) -> str:
    command = [sys.executable, "-P", "-m", "kitlib.running.compilers.shim", str(folder), name]
    return f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'


def _write(path: Path, text: str) -> None:
    """Only if it differs, since a newer file outdates builds; and in one step, since another build may be reading."""
    with suppress(OSError):
        if path.read_text() == text:
            return
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(text)
        os.fchmod(file.fileno(), 0o755 if text.startswith("#!") else 0o644)
    Path(file.name).replace(path)


def _link(path: Path, target: Path) -> None:
    if path.is_symlink() and path.readlink() != target:
        path.unlink(missing_ok=True)
    with suppress(FileExistsError):
        path.symlink_to(target)
