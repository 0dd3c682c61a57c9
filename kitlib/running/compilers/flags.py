"""nvcc's options, changed so that the CPU engine can check what it builds: PTX, line numbers and the shared runtime."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kitlib.errors import ReadError

VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
"""nvcc would add these to its options. `with_variables` does that, so nvcc must then be run without them."""
STRIPPING = ("-s", "-g0", "--strip-all", "--strip-debug", "-Wl,-s", "-Wl,-S", "-Wl,--strip-all", "-Wl,--strip-debug")
"""The host compiler's and the linker's options that take line numbers away."""
HOST_LINES = ("-gdwarf-4", "-g1")
"""Lines and functions, which is all that a backtrace needs, in far less time than -g.

From DWARF 5, binutils 2.40's addr2line may give nvcc's temporary file in place of the user's."""

OLDEST_TARGET = 75
"""CUDA 13's: compute capability 7.5."""
NEWEST_TARGET = 90
"""The newest whose instructions the CPU engine runs, and the default."""
DEFAULT_TARGET_MARK = "--suppress-stack-size-warning"
"""A fat binary keeps ptxas's options. This harmless one says that `kitlib build` chose the target, and not the user."""
_ARCHITECTURE = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")
_CODE = ("-code", "--gpu-code")
_RUNTIME = ("-cudart", "--cudart")
_OPTIONS_FILE = ("-optf", "--options-file")
_FOR_THE_HOST = ("-Xcompiler", "--compiler-options", "-Xlinker", "--linker-options")
_LANGUAGE = ("-x", "--x")
_DIALECT = ("-std", "--std")
_OUTPUT = ("-o", "--output-file")
_RELOCATABLE = ("-dc", "--device-c")
_COMPILING = ("-c", "--compile", "-dw", "--device-w", *_RELOCATABLE)
_PREREQUISITES = ("-MF", "--dependency-output", "-MT", "--dependency-target-name")
_HEADERS = ("-I", "--include-path", "-isystem", "--system-include", "-include", "--pre-include")
_TAKING_A_VALUE = (
    *_DIALECT, *_ARCHITECTURE, *_CODE, *_RUNTIME, *_OPTIONS_FILE, *_FOR_THE_HOST, *_LANGUAGE, *_OUTPUT, *_PREREQUISITES,
    *_HEADERS,
)  # fmt: skip
_NOT_FOR_PTX = (
    *_ARCHITECTURE, *_CODE, *_LANGUAGE, *_OUTPUT, *_COMPILING, *_PREREQUISITES, "-MD", "-MMD", "-MP", "-lineinfo",
    "--generate-line-info", "-shared", "--shared", "-lib", "--lib",
)  # fmt: skip
_INPUT_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c", ".o", ".a", ".so")
_LINK_TIME_OPTIMISATION = ("-dlto", "--dlink-time-opt", "-lto", "--lto", "-gen-opt-lto", "--gen-opt-lto")
# The driver loads a fat binary wherever it loads a cubin, and only the former holds PTX.
_REPLACED = {"-cubin": "-fatbin", "--cubin": "-fatbin"}


class Checkable(NamedTuple):
    options: list[str]
    dropped: list[str]
    """The architectures that were asked for and that CUDA 13 lacks, such as "sm_60"."""


class _Option(NamedTuple):
    name: str
    value: str
    words: list[str]


def checkable(options: Sequence[str], target: int = NEWEST_TARGET) -> Checkable:
    """Each architecture gets PTX and no machine code, which the engine has no use for. `target` is the default one."""
    given = list(_parsed(options))
    asked = architectures(options)
    dropped = [name for name in asked if name.isdigit() and int(name) < OLDEST_TARGET]
    targets = dict.fromkeys(str(OLDEST_TARGET) if name in dropped else name for name in asked) or [str(target)]
    added = [f"-gencode=arch=compute_{name},code=compute_{name}" for name in targets]
    # A project that says "none" names the runtime among its libraries.
    names_runtime = any(each.name in _RUNTIME and each.value == "none" for each in given)
    added.append("-cudart=none" if names_runtime else "-cudart=shared")
    kept = [_REPLACED.get(word, word) for each in given if _is_kept(each) for word in each.words]
    return Checkable([*added, *_line_numbers(given), *kept], [f"sm_{name}" for name in dropped])


def architectures(options: Sequence[str]) -> list[str]:
    """The virtual ones that the options name, such as "90a"."""
    choices = " ".join(each.value for each in _parsed(options) if each.name in _ARCHITECTURE)
    return list(dict.fromkeys(re.findall(r"(?<!\S)(?:arch=)?[a-z]+_(\d+[a-z]?)", choices)))


def oldest_architecture(options: Sequence[str]) -> int | None:
    """Of those that the options name, as 90 for sm_90a."""
    return min((int(name.rstrip("af")) for name in architectures(options)), default=None)


def for_gpu(options: Sequence[str], capability: str) -> list[str]:
    """With line numbers, and for a GPU of that compute capability unless the options choose an architecture."""
    given = list(_parsed(options))
    target = [] if any(each.name in _ARCHITECTURE for each in given) else [f"-arch=sm_{capability.replace('.', '')}"]
    return [*target, *_line_numbers(given), *(word for each in given for word in each.words)]


def with_variables(options: Sequence[str]) -> list[str]:
    before, after = (shlex.split(os.environ.get(name, "")) for name in VARIABLES)
    return [*before, *options, *after]


def raised(dropped: Iterable[str]) -> str:
    """What to tell the user of architectures that CUDA 13 lacks."""
    return f"CUDA 13 dropped {', '.join(sorted(set(dropped)))}, so kitlib built for sm_{OLDEST_TARGET} instead."


def with_newer_dialect(command: Sequence[str], complaint: str) -> list[str] | None:
    """The command again for C++17, if it failed since CUDA 13's headers need that. Other code keeps its dialect,
    because C++17 breaks some."""
    given = list(_parsed(command))
    is_older = any(each.name in _DIALECT and re.search(r"\+\+(98|0.|1[14y])$", each.value) for each in given)
    if not is_older or not re.search(r"requires at least C\+\+ ?17", complaint):
        return None
    return [*(word for each in given if each.name not in _DIALECT for word in each.words), "-std=c++17"]


def for_linking(options: Sequence[str]) -> list[str]:
    """Without `-x cu`, which would have the objects read as source."""
    return [word for each in _parsed(options) if each.name not in _LANGUAGE for word in each.words]


def outputs(options: Sequence[str]) -> list[Path]:
    """The objects or the program that nvcc writes, if it writes any."""
    given = list(_parsed(options))
    if named := [Path(each.value) for each in given if each.name in _OUTPUT]:
        return named
    if any(each.name in _COMPILING for each in given):
        return [Path(f"{Path(each.name).stem}.o") for each in given if each.name.endswith(".cu")]
    return [Path("a.out")]


def for_compiling_again(options: Sequence[str]) -> dict[str, list[str]]:
    """By each CUDA source that the options name, those that shape its device code, to be used from any folder."""
    kept: list[str] = []
    inputs = []
    for each in _parsed(options):
        if each.name in _HEADERS or each.name.startswith("-I"):
            name, value = (each.name, each.value) if each.name in _HEADERS else ("-I", each.words[0][2:])
            paths = (os.path.realpath(path) if Path(path).exists() else path for path in value.split(","))
            kept += [name, ",".join(paths)]
        elif each.name in _RELOCATABLE:
            kept.append("-rdc=true")
        elif each.name.endswith(_INPUT_SUFFIXES) and not each.name.startswith("-"):
            inputs.append(os.path.realpath(each.name))
        elif each.name not in _NOT_FOR_PTX:
            kept += each.words
    return {path: kept for path in inputs if path.endswith(".cu")}


def _line_numbers(given: list[_Option]) -> list[str]:
    """-G gives them for kernels too, and nvcc warns if it gets both."""
    is_debug = any(each.name in ("-G", "--device-debug") for each in given)
    return [f"-Xcompiler={','.join(HOST_LINES)}", *([] if is_debug else ["-lineinfo"])]


def _is_kept(option: _Option) -> bool:
    if option.name in _FOR_THE_HOST:
        return option.value not in STRIPPING
    return option.name not in (*_ARCHITECTURE, *_CODE, *_RUNTIME, *_LINK_TIME_OPTIMISATION, *STRIPPING)


def _parsed(options: Iterable[str]) -> Iterator[_Option]:
    """With the content of each file of options in its place."""
    words = iter(options)
    for word in words:
        name, equals, value = word.partition("=")
        following = [next(words, "")] if name in _TAKING_A_VALUE and not equals else []
        option = _Option(name, "".join([value, *following]), [word, *following])
        if name in _OPTIONS_FILE:
            for file in option.value.split(","):
                yield from _parsed(_options_in(Path(file)))
        else:
            yield option


def _options_in(file: Path) -> list[str]:
    try:
        return shlex.split(file.read_text())
    except (OSError, ValueError) as error:
        raise ReadError(f"cannot read nvcc's options from {file}: {error}") from error
