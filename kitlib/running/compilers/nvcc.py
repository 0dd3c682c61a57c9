"""CUDA C++ as it is, with host code and host headers -> PTX, through nvcc and the system's g++."""

import codecs
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from kitlib import progress
from kitlib.errors import CompileError, KitlibError, NotCheckedError, ReadError, needing_numba_cuda
from kitlib.running.compilers import cache
from kitlib.running.compilers.cache import Built
from kitlib.running.compilers.nvrtc import COMPUTE_CAPABILITY

VIRTUAL_ARCHITECTURE = "-arch=compute_{}{}".format(*COMPUTE_CAPABILITY)
_CHOOSES_ARCHITECTURE = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")
_SYSTEM_FOLDERS = ("/usr/include/", "/usr/lib/", "/usr/local/include/")


class Ptx(NamedTuple):
    """What `compile_ptx` gives."""

    text: str
    file: str
    """The source's name in the `.file` directives."""
    sources: list[Path]
    """The user's own files that went in, the source first."""


def compile_ptx(source: str | Path, options: Sequence[str] = (), name: str = "kernel.cu") -> Ptx:
    """Compiles a file, or source text that errors then call `name`. Text finds its headers in the working folder."""
    if isinstance(source, str):
        source = cache.as_file(name, source)
        options = [*options, *searching(Path.cwd())]
    built = compile_file(source, ["-x", "cu", "-ptx", *with_defaults(options)], ".ptx")
    return Ptx(built.path.read_text(errors="replace"), str(source.resolve()), own_files(built.inputs))


def with_defaults(options: Sequence[str], architecture: str = VIRTUAL_ARCHITECTURE) -> list[str]:
    """The user's options, after those of ours that they do not replace."""
    if isinstance(options, str):
        raise KitlibError(f'options is a list, as in ["-DN=4", "-Iinclude"], not the text {options!r}')
    defaults = ["--extended-lambda", "-lineinfo"]
    if not any(option.startswith(("-std", "--std")) for option in options):
        defaults.append("-std=c++17")
    if not any(option.startswith(_CHOOSES_ARCHITECTURE) for option in options):
        defaults.append(architecture)
    return [*defaults, *options]


def compile_file(source: Path, options: Sequence[str], suffix: str, compiler: str | None = None) -> Built:
    """nvcc's output for one source, from the cache if neither the source nor a header has changed."""
    if not source.is_file():
        raise ReadError(f"{source}: there is no such file")
    if source.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ReadError(f"{source} is saved as UTF-16, which nvcc cannot read. Save it as UTF-8.")
    command = [compiler or tool("nvcc"), *options, *searching(source.resolve().parent), shell_safe(source)]

    def build(output: Path) -> list[Path]:
        rule = output.with_suffix(".d")
        run([*command, "-o", str(output), "-MD", "-MF", str(rule)], f"Compiling {source.name}")
        return [source.resolve(), *_prerequisites(rule.read_text(errors="surrogateescape")), *compilers(compiler)]

    return cache.cached(f"output{suffix}", recipe(command), build)


def recipe(command: Sequence[str]) -> object:
    """The command, with the working folder if an option may name a path from there."""
    words = [re.sub(r"^(-[IL]|-[\w-]+=)", "", word) for word in command]
    is_relative = any(word and not Path(word).is_absolute() and _exists(word) for word in words)
    return list(command), host_compiler(), str(Path.cwd()) if is_relative else None


def own_files(inputs: Sequence[Path]) -> list[Path]:
    """Those that are neither the toolkit's nor the system's."""
    others = (*_SYSTEM_FOLDERS, f"{toolkit()}/")
    return [file for file in inputs if not str(file).startswith(others) and file not in compilers()]


def tool(name: str) -> str:
    """The path of one of the toolkit's programs."""
    with needing_numba_cuda("Compiling CUDA C++"):
        from cuda import pathfinder
    if path := pathfinder.find_nvidia_binary_utility(name):
        return path
    raise NotCheckedError(f"{name} was not found. Install it with `pip install nvidia-cuda-{name}`.")


def toolkit() -> Path:
    """The folder that holds nvcc's `bin`, `include` and `lib`."""
    return Path(tool("nvcc")).resolve().parents[1]


def host_compiler() -> str:
    if path := shutil.which("g++"):
        return path
    raise NotCheckedError(
        "g++ was not found, and nvcc needs it for host code and host headers. Install it with your system's "
        "package manager, as in `sudo apt install g++`."
    )


def compilers(nvcc: str | None = None) -> list[Path]:
    """The files whose change outdates every build."""
    return [Path(host_compiler()).resolve(), Path(nvcc or tool("nvcc")).resolve()]


def run(command: Sequence[str], title: str = "Building") -> str:
    """What a compiler prints. If it fails, that is the error's message."""
    with subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True, errors="replace") as compiler:
        try:
            output, complaint = progress.wait_for(compiler, title)
        finally:
            compiler.kill()  # if the wait was interrupted
    if compiler.returncode:
        # Beside a complaint, the output is only what was asked for, such as the linker's list of libraries.
        said = complaint.strip() or output.strip() or f"{Path(command[0]).name} ended with status {compiler.returncode}"
        raise CompileError(cache.without_folders(said))
    return output


def shell_safe(file: Path) -> str:
    """The file's full path. nvcc hands paths to a shell inside double quotes, where some characters run commands."""
    path = str(file.resolve())
    if special := re.search(r'[$`"\\\n]', path):
        raise KitlibError(f"nvcc cannot take a path with {special[0]!r} in it. Rename or move {path!r}.")
    return path


def searching(folder: Path) -> list[str]:
    """Has headers looked for there last, so that a program called `array` does not hide the standard's."""
    is_split_by_nvcc = "," in str(folder)
    return [] if is_split_by_nvcc else [f'-Xcompiler=-idirafter"{shell_safe(folder)}"']


def _exists(word: str) -> bool:
    return any(len(part) < 256 and Path(part).exists() for part in word.split(","))


def _prerequisites(rule: str) -> list[Path]:
    """The files after the colon of a Makefile rule, which nvcc writes one to a line."""
    lines = [line.removesuffix("\\").strip() for line in rule.partition(" : ")[2].splitlines()]
    return [Path(line.replace("\\ ", " ")).resolve() for line in lines if line]
