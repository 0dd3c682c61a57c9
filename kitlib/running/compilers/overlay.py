"""NVIDIA's wheels, laid out as the toolkit that build files expect, in a folder of links in kitlib's cache.

The wheels have no lib64 and no unversioned libraries, so not even nvcc 13.0 can link from them as they are.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from kitlib.running.compilers import cache

HOST_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")

_NVCC = "bin/plain-nvcc"
"""nvcc itself. It takes the folder of the link that started it for its toolkit."""
_REMOVED_NAMES = Path(__file__).with_name("removed_names.h")
_RUNTIME_HEADERS = ("cuda_runtime.h", "cuda_runtime_api.h")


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


def driver_names(toolkit: Path) -> set[str]:
    """The functions of the driver API."""
    return set(re.findall(r"\bcu[A-Z]\w+", (toolkit / "include" / "cuda.h").read_text(errors="replace")))


def _texts(toolkit: Path, folder: Path) -> dict[str, str]:
    texts = {
        "bin/nvcc": _shim(folder, "nvcc"),
        # The variable is empty in a wheel, and the doubled slash would hide that a header is the toolkit's.
        "bin/nvcc.profile": (toolkit / "bin/nvcc.profile").read_text().replace("/$(_TARGET_DIR_)", ""),
        f"include/{_REMOVED_NAMES.name}": _REMOVED_NAMES.read_text(),
    }
    for name in _RUNTIME_HEADERS:
        texts[f"include/{name}"] = f'#include "{toolkit}/include/{name}"\n#include "{_REMOVED_NAMES.name}"\n'
    return texts


def _links(toolkit: Path) -> dict[str, Path]:
    links = {f"{part}/{path.name}": path for part in ("bin", "include") for path in (toolkit / part).iterdir()}
    for library in sorted(toolkit.glob("lib*/lib*")):
        links[f"lib64/{library.name}"] = library
        links.setdefault("lib64/" + re.sub(r"(?<=\.so)\..*", "", library.name), library)
    return links | {
        _NVCC: toolkit / "bin/nvcc",
        "nvvm": toolkit / "nvvm",
        "lib": Path("lib64"),
        # The linker goes by a file's content, so whoever asks for the static runtime gets the shared one.
        "lib64/libcudart_static.a": Path("libcudart.so"),
        "lib64/stubs/libcuda.so": _driver_stub(toolkit),
    }


def _driver_stub(toolkit: Path) -> Path:
    """For `-lcuda` on a machine with no driver. Only its names are ever used."""

    def build(output: Path) -> list[Path]:
        source = "".join(f"void {name}(void) {{}}\n" for name in driver_names(toolkit))
        command = ["g++", "-shared", "-Wl,-soname,libcuda.so.1", "-x", "c", "-", "-o", str(output)]
        subprocess.run(command, input=source, text=True, check=True)
        return [toolkit / "include" / "cuda.h"]

    return cache.cached("libcuda.so", str(toolkit), build).path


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
