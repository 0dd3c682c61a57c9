"""CUDA C++ as it is, with host code and host headers -> PTX, through nvcc and the system's g++."""

import codecs
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from kitlib import progress
from kitlib.errors import CompileError, KitlibError, KitlibWarning, NotCheckedError, ReadError, needing_numba_cuda
from kitlib.running.compilers import build_notes, cache, flags, overlay, removed_names
from kitlib.running.compilers.cache import Built
from kitlib.running.processes.groups import ProcessGroup

_SYSTEM_FOLDERS = ("/usr/include/", "/usr/lib/", "/usr/local/include/")
_COMPILERS_VARIABLES = re.compile(r"NVCC|GCC|_C?FLAGS|INCLUDE|LIBRARIES|^(?:C|LIBRARY_|COMPILER_|LD_RUN_)PATH$")
_DEEPEST_HEADER = 4
"""The most parts of a name in an #include that a new file is seen to hide."""


class Ptx(NamedTuple):
    """What `compile_ptx` gives."""

    text: str
    file: str
    """The source's name in the `.file` directives."""
    sources: list[Path]
    """The user's own files that went in, the source first."""
    messages: str


def compile_ptx(
    source: str | Path, options: Sequence[str] = (), name: str = "kernel.cu", target: int = flags.NEWEST_TARGET
) -> Ptx:
    """Compiles a file, or source text that errors then call `name`. Text finds its headers in the working folder."""
    if isinstance(source, str):
        source = cache.as_file(name, source)
        options = [*options, *searching(Path.cwd())]
    built = compile_file(source, ["-x", "cu", "-ptx", *for_cpu(options, target)], ".ptx")
    return Ptx(
        built.path.read_text(errors="replace"),
        str(source.resolve()),
        own_files(built.inputs),
        cache.messages_of(built.path),
    )


def for_cpu(options: Sequence[str], target: int = flags.NEWEST_TARGET) -> list[str]:
    """The user's options, changed so that the CPU engine can check the result."""
    options, dropped = flags.checkable(with_defaults(options), target)
    if dropped:
        warnings.warn(flags.raised(dropped), KitlibWarning, stacklevel=1)
    return options


def with_defaults(options: Sequence[str]) -> list[str]:
    """The user's options, with those in nvcc's variables, after those of ours that they do not replace."""
    if isinstance(options, str):
        raise KitlibError(f'options is a list, as in ["-DN=4", "-Iinclude"], not the text {options!r}')
    options = flags.with_variables(options)
    defaults = ["--extended-lambda"]
    if not any(option.startswith(("-std", "--std")) for option in options):
        defaults.append("-std=c++17")
    return [*defaults, *options]


def compile_file(source: Path, options: Sequence[str], suffix: str, compiler: str | None = None) -> Built:
    """nvcc's output for one source, from the cache if neither the source nor a header has changed."""
    if not source.is_file():
        raise ReadError(f"{source}: there is no such file")
    if source.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ReadError(f"{source} is saved as UTF-16, which nvcc cannot read. Save it as UTF-8.")
    command = [*command_of(compiler), *options, *searching(source.resolve().parent), shell_safe(source)]

    def build(output: Path) -> list[Path]:
        rule = output.with_suffix(".d")
        said = run([*command, "-o", str(output), "-MD", "-MF", str(rule)], f"Compiling {source.name}")
        cache.messages_file(output).write_text(said, errors="replace")
        build_notes.add(output, said, {})
        inputs = [source.resolve(), *_prerequisites(rule.read_text(errors="surrogateescape"))]
        return [*inputs, *_hiding_headers(command, inputs), *compilers(compiler)]

    return cache.cached(f"output{suffix}", (recipe(command), build_notes.SECTION), build)


def command_of(compiler: str | None) -> list[str]:
    """How to start that nvcc or, given none, kitlib's own."""
    return [compiler] if compiler else overlay.nvcc_command(laid_out())


def recipe(command: Sequence[str]) -> object:
    """The command and its environment, with the working folder if either may name a path from there."""
    is_relative = any(not path.is_absolute() for path in named_paths(command))
    return list(command), _variables(), host_compiler(), str(Path.cwd()) if is_relative else None


def named_paths(command: Sequence[str]) -> list[Path]:
    """The files and folders that the command or its environment names, with whichever option."""
    words = (part for word in [*command, *_variables().values()] for part in (word, *word.split()))
    values = (re.sub(r"^(?:-[\w-]+=)?(?:-[IL]|-i(?:system|quote|dirafter))?", "", word) for word in words)
    parts = (part.strip('"') for value in values for part in (value, *re.split("[,:]", value)))
    return [Path(part) for part in dict.fromkeys(parts) if os.path.exists(part)]  # noqa: PTH110 - any text is safe


def own_files(inputs: Sequence[Path]) -> list[Path]:
    """Those that are neither the toolkit's nor the system's."""
    others = (*_SYSTEM_FOLDERS, f"{toolkit()}/", f"{laid_out()}/")
    programs = compilers()
    files = dict.fromkeys(file.resolve() for file in inputs if file not in programs)
    return [file for file in files if not str(file).startswith(others)]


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


def laid_out() -> Path:
    """The toolkit as builds use it: see `overlay`."""
    host_compiler()
    return overlay.of(toolkit())


def host_compiler() -> str:
    if path := shutil.which("g++"):
        return path
    raise NotCheckedError(
        "g++ was not found, and nvcc needs it for host code and host headers. Install it with your system's "
        "package manager, as in `sudo apt install g++`."
    )


def compilers(nvcc: str | None = None) -> list[Path]:
    """The files whose change outdates every build."""
    return [Path(host_compiler()), Path(nvcc or tool("nvcc"))]


def run(command: Sequence[str], title: str = "Building") -> str:
    """What a compiler prints. If it fails, that is the error's message."""
    environment = {name: value for name, value in os.environ.items() if name not in flags.VARIABLES}
    # An interrupted nvcc leaves its stages running, and their files behind.
    with tempfile.TemporaryDirectory(prefix="kitlib-") as scratch:
        streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, "text": True, "errors": "replace"}
        group = ProcessGroup(command, env=environment | {"TMPDIR": scratch}, **streams)
        with group.process as compiler:
            try:
                output, complaint = progress.wait_for(compiler, title)
            finally:
                group.kill()
    if compiler.returncode and (newer := flags.with_newer_dialect(command, complaint)):
        return run(newer, title)
    if compiler.returncode:
        # Beside a complaint, the output is only what was asked for, such as the linker's list of libraries.
        said = complaint.strip() or output.strip() or f"{Path(command[0]).name} ended with status {compiler.returncode}"
        raise CompileError("\n".join([cache.without_folders(said), *removed_names.fixes(said, toolkit())]))
    return output + complaint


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


def _variables() -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if _COMPILERS_VARIABLES.search(name)}


def _hiding_headers(command: Sequence[str], inputs: Sequence[Path]) -> list[Path]:
    """Where a new header would be found ahead of one that was read, or by a `__has_include` that found none.

    The compiler does not say by what name a header was included, so any end of its path may be that.
    """
    own = set(own_files(inputs))
    folders = [file.parent for file in inputs if file.resolve() in own]
    folders += [path for path in named_paths(command) if path.is_dir()]
    names = {Path(*file.parts[1:][-count:]) for file in inputs for count in range(1, _DEEPEST_HEADER + 1)}
    for file in own:
        names.update(map(Path, re.findall(r'__has_include\s*\(\s*["<]([^">]+)', file.read_text(errors="replace"))))
    return cache.absent(folders, names)


def _prerequisites(rule: str) -> list[Path]:
    """The files after the colon of a Makefile rule, which nvcc writes one to a line."""
    lines = [line.removesuffix("\\").strip() for line in rule.partition(" : ")[2].splitlines()]
    return [Path(line.replace("\\ ", " ")).absolute() for line in lines if line]
