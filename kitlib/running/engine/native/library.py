"""The engine's native code, compiled once for each version of it and kept in the cache."""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from kitlib import progress
from kitlib.errors import NotCheckedError
from kitlib.running.compilers.cache import entry_folder
from kitlib.running.engine.native import host_cpu

PREFIX = "kitlib_"
"""Of each entry point's symbol."""
OBJECT_CODE = "checks.o"
_ROOT = Path(__file__).parents[4]
_BUILDER = "kitlib.running.engine.native.build_library"
_IMPORT = re.compile(r"^from (kitlib[\w.]*) import (\([^)]*|.*)", re.MULTILINE)  # to parse would slow every start


class Unit(NamedTuple):
    """Native code that is compiled together, when it is first needed."""

    title: str
    entry_points: str  # the module that exports them
    usual_seconds: int


UNITS = {
    "checks": Unit("the checks", "kitlib.running.engine.entry_points", 20),
    "matrices": Unit("the tensor cores", "kitlib.running.engine.matrices.warp_steps", 5),
    "hopper": Unit("Hopper's instructions", "kitlib.running.engine.hopper.entry_points", 10),
    "textures": Unit("the texture unit", "kitlib.running.engine.textures.sampling", 5),
}


class Library:
    """A unit's entry points, loaded into this process."""

    def __init__(self, object_code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_cpu.target_machine(0))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        if not (address := self._engine.get_function_address(PREFIX + name)):
            raise KeyError(name)
        return address

    @cache  # noqa: B019, as a library is never freed
    def function(self, name: str, argument_count: int) -> Callable[..., int]:
        """An entry point that takes words and gives one, for Python to call."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * argument_count)(self.address(name))


@cache
def library(unit: str) -> Library:
    """Compiles it first if the cache lacks it, or waits for the process that is doing so."""
    archive = _archive(unit)
    if (object_code := read_archive(archive)) is None:
        build = _start_build(unit, archive, subprocess.PIPE)
        title = f"Preparing {UNITS[unit].title}, which is slow only once"
        _, complaint = progress.wait_for(build, title, UNITS[unit].usual_seconds)
        if (object_code := read_archive(archive)) is None:
            raise NotCheckedError(f"The CPU engine could not compile {UNITS[unit].title}:\n{complaint}")
    return Library(object_code)


def prepare_in_background() -> None:
    """Starts the compile, if it is needed, so that the first launch need not wait for it. Returns at once."""
    try:
        archive = _archive("checks")
    except NotCheckedError:
        return  # the first launch says why
    if read_archive(archive) is None:
        _background.append(_start_build("checks", archive, subprocess.DEVNULL))


_background: list[subprocess.Popen[str]] = []  # Python warns of a running process that nothing refers to


def read_archive(archive: Path) -> bytes | None:
    """The object code; None if the file is missing, or damaged, which a zip file's checksum shows."""
    try:
        with zipfile.ZipFile(archive) as members:
            return members.read(OBJECT_CODE)
    except (OSError, EOFError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
        return None


def sources_of(unit: str) -> set[Path]:
    """The files that go into a unit: its entry points' module, all of kitlib that this imports, and the builder."""
    pending = [UNITS[unit].entry_points]
    found = set()
    for module in pending:
        path = _path_of(module)
        if path not in found and path.is_file():  # what is imported from a module may or may not be one itself
            found.add(path)
            for parent, names in _IMPORT.findall(path.read_text("utf-8")):
                pending += [parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names) if name.islower())]
    return found | {_path_of(_BUILDER), _path_of(host_cpu.__name__)}


def _path_of(module: str) -> Path:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py")


def _archive(unit: str) -> Path:
    digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(sources_of(unit))]
    recipe = digests, version("numba"), version("llvmlite"), host_cpu.NAME, host_cpu.FEATURES
    try:
        return entry_folder(unit, recipe) / f"{unit}.zip"
    except OSError as error:
        raise NotCheckedError(
            f"kitlib cannot use its cache: {error}. Set XDG_CACHE_HOME to a folder of yours."
        ) from None


def _start_build(unit: str, archive: Path, errors: int) -> subprocess.Popen[str]:
    """In a process of its own, which keeps Numba out of this one, and which Ctrl-C here does not undo."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["PYTHONPATH"] = os.pathsep.join([str(_ROOT), *filter(None, sys.path)])
    environment["NUMBA_OPT"] = "0"  # build_library.py optimises once, when all is linked
    return subprocess.Popen(
        [sys.executable, "-P", "-m", _BUILDER, unit, archive],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=errors,
        text=True,
        start_new_session=True,
    )
