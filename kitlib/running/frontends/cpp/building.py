"""Source files -> a program, with line numbers for both sides."""

import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kitlib.errors import CompileError, KitlibWarning, NotCheckedError, ReadError
from kitlib.running.abi import refusals
from kitlib.running.compilers import cache, flags, nvcc, overlay, shim
from kitlib.running.cuda import limits, properties
from kitlib.running.gpu import sanitizer, workers
from kitlib.running.processes import commands

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
_NAMING_THE_TOOLKIT = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_BIN_PATH", "CUDA_INSTALL_PATH", "CUDAToolkit_ROOT")
_NAMING_NVCC = ("CUDACXX", "NVCC")
_CLEAN_UP_SECONDS = 5


def build_for_cpu(files: Sequence[Path], options: Sequence[str], device: limits.GpuChoice = None) -> Path:
    """With PTX, and linked to the shared runtime."""
    with _naming_missing_libraries():
        return _build(None, files, nvcc.for_cpu(options, properties.architecture(limits.choose(device))))


def build_for_gpu(files: Sequence[Path], options: Sequence[str]) -> Path:
    """For this machine's GPU. A toolkit's own nvcc comes first, since it has cuBLAS and the rest beside it."""
    capability = workers.gpus()[0]["compute_capability"]
    compiler = shutil.which("nvcc") or shutil.which(Path(sanitizer.find()).with_name("nvcc"))
    return _build(compiler, files, flags.for_gpu(nvcc.with_defaults(options), capability))


def build_project(command: Sequence[str]) -> int:
    """Runs make, CMake or a script with a toolkit whose programs can be checked. Gives the exit status."""
    toolkit = nvcc.laid_out()
    shims = overlay.host_shims(toolkit, [name for name in overlay.HOST_COMPILERS if shutil.which(name)])
    environment = os.environ | dict.fromkeys(_NAMING_THE_TOOLKIT, str(toolkit))
    environment |= dict.fromkeys(_NAMING_NVCC, str(toolkit / "bin" / "nvcc"))
    environment["PATH"] = os.pathsep.join([str(toolkit / "bin"), str(shims), *os.get_exec_path()])
    with tempfile.NamedTemporaryFile("r", prefix="kitlib-") as listing:
        with commands.started(command, environment | {shim.DROPPED_FILE: listing.name}) as build:
            try:
                status = build.wait()
            except KeyboardInterrupt:
                # make then deletes what it has half written, which it would otherwise take for up to date.
                build.ask_to_end(_CLEAN_UP_SECONDS)
                raise
        if dropped := listing.read().split():
            warnings.warn(flags.raised(dropped), KitlibWarning, stacklevel=2)
    assert status is not None
    return status


def _build(compiler: str | None, files: Sequence[Path], options: list[str]) -> Path:
    """Each source is compiled, and cached, alone. Any other file, such as an object, goes to the linker."""
    if missing := [file for file in files if not file.is_file()]:
        raise ReadError(f"{missing[0]}: there is no such file")
    objects = [
        nvcc.compile_file(file, ["-c", *options], ".o", compiler).path if file.suffix in SOURCE_SUFFIXES else file
        for file in files
    ]
    command = [*nvcc.command_of(compiler), *map(nvcc.shell_safe, objects), *flags.for_linking(options)]

    def link(output: Path) -> list[Path]:
        # The trace lists the libraries that went in.
        trace = nvcc.run([*command, "-Xlinker=--trace", "-o", str(output)])
        linked = [Path(line) for line in trace.splitlines() if os.path.isfile(line)]  # noqa: PTH113 - any text is safe
        folders = [path for path in nvcc.named_paths(command) if path.is_dir()]
        names = [Path(file.name).with_suffix(suffix) for file in linked for suffix in (".so", ".a")]
        return [*objects, *linked, *cache.absent(folders, names)]

    return cache.cached(files[0].stem, nvcc.recipe(command), link).path


@contextmanager
def _naming_missing_libraries() -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        missing = re.search(r"fatal error: (\S+): No such file|cannot find -l(\w+)", str(error))
        if missing and (why := refusals.missing_library(missing[1] or missing[2])):
            raise NotCheckedError(why) from error
        raise
