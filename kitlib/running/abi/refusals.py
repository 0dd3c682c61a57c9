"""Why a program cannot be checked without a GPU, and what to do about it."""

import mmap
import re
from functools import cache
from pathlib import Path

from kitlib.running.cuda.errors import is_driver_call

_LIBRARIES = ["cuBLAS", "cuDNN", "cuFFT", "cuRAND", "cuSOLVER", "cuSPARSE", "cuTENSOR", "NCCL", "NPP", "nvJPEG"]
_HEADER_PACKAGES = {"curand_kernel.h": "nvidia-curand", "nvtx3/": "nvidia-nvtx"}
"""Libraries that are all in their headers, and so can be checked."""
_USE_A_GPU = "Check it on a GPU with `kitlib run --gpu`"
_REBUILD = "Build it afresh with `kitlib build -- COMMAND`, as in `kitlib build -- make -B`."
NO_CALLS = (
    "The command never called the CUDA runtime, so nothing was checked. A CUDA program must be linked to the shared "
    f"runtime, and must inherit LD_PRELOAD. {_REBUILD}"
)


def python_command(program: str) -> str | None:
    """For a command that never called the runtime, if it is Python, whose frameworks are checked in other ways."""
    if not re.fullmatch(r"python[\d.]*|pytest", Path(program).name):
        return None
    return (
        "The command never called the CUDA runtime, so nothing was checked. To check Numba or Triton code, use "
        "`kitlib run SCRIPT.py`, with no `python` before the script, or `pytest --kitlib`."
    )


def missing_library(name: str) -> str | None:
    """`name` is of a header or a library that a build did not find."""
    for start, package in _HEADER_PACKAGES.items():
        if name.startswith(start):
            return f"The program needs {name}. Install it with `pip install {package}`."
    if name == "cublas.h":
        return "The program uses cuBLAS's legacy interface, and kitlib stands in for that of cublas_v2.h."
    library = _library_named(name)
    return library and _cannot_run(f"uses {library}")


def missing_call(name: str, callers: list[str]) -> str:
    """`callers` are the executables and libraries on the stack, the innermost first."""
    lacked = f"The program calls {name}, which kitlib cannot stand in for. {_USE_A_GPU}, or leave that call out."
    return (is_driver_call(name) and static_runtime(callers)) or lacked


def static_runtime(callers: list[str]) -> str | None:
    """For a call of the driver's, if it comes from a runtime that was linked in."""
    if callers and _holds_the_runtime(Path(callers[0])):
        return f"{Path(callers[0]).name} is linked to the static CUDA runtime, which kitlib cannot replace. {_REBUILD}"
    return None


def closed_library(callers: list[str]) -> str | None:
    """The outermost of them that is one of NVIDIA's libraries of kernels."""
    return next((file for file in reversed(callers) if _library_named(Path(file).name.removeprefix("lib"))), None)


def closed_call(function: str | None, file: str) -> str:
    library = _library_named(Path(file).name.removeprefix("lib"))
    return _cannot_run(f"calls {function} of {library}" if function else f"uses {library}")


def is_compiler(callers: list[str]) -> bool:
    return bool(callers) and Path(callers[0]).name.startswith(("libnvrtc", "libnvJitLink"))


def missing_ptx(file: str) -> str:
    return f"{Path(file).name} holds machine code but no PTX, which is what kitlib runs. {_REBUILD}"


def other_runtime(file: str) -> str:
    return f"The program is linked to {Path(file).name}, and kitlib stands in for CUDA 13's runtime. {_REBUILD}"


def _library_named(file_name: str) -> str | None:
    return next((library for library in _LIBRARIES if file_name.lower().startswith(library.lower())), None)


def _cannot_run(what: str) -> str:
    remedy = f"{_USE_A_GPU}, or replace the library's calls with plain kernels."
    return f"The program {what}, whose kernels kitlib cannot run. {remedy}"


@cache
def _holds_the_runtime(file: Path) -> bool:
    """The runtime's table of error names gives it away, even in a stripped file."""
    try:
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(b"cudaErrorInsufficientDriver") >= 0
    except OSError:
        return False
