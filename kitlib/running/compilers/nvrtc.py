"""CUDA C++ -> PTX, through NVRTC, which needs no driver."""

from collections.abc import Sequence
from typing import Any

from kitlib.errors import CompileError, needing_numba_cuda
from kitlib.running.compilers.flags import NEWEST_TARGET

_INTEGER_TYPES = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64, "ptr")]
_STDINT = "#include <cuda/std/cstdint>\n" + "".join(f"using cuda::std::{name};\n" for name in _INTEGER_TYPES)
# NVRTC has no host headers, but has built in most of what kernels include them for.
_HOST_HEADERS = {"limits": "#include <cuda/std/climits>", "float": "#include <cuda/std/cfloat>"}
_HOST_HEADERS |= dict.fromkeys(["stdint", "inttypes"], _STDINT)
_HOST_HEADERS |= dict.fromkeys(["stdio", "stdlib", "stddef", "stdbool", "string", "assert", "time"], "")
_HOST_HEADERS["math"] = "#define INFINITY __int_as_float(0x7f800000)\n#define NAN __int_as_float(0x7fffffff)\n"
_HEADERS = {file: text for name, text in _HOST_HEADERS.items() for file in (f"{name}.h", f"c{name}")}
_HEADERS |= dict.fromkeys(["cuda.h", "iostream", "vector", "string", "chrono"], "")


def compile_cuda(
    source: str, file: str, name: str | None = None, options: Sequence[str] = (), target: int = NEWEST_TARGET
) -> tuple[str, str | None, str]:
    """The PTX; the symbol in it for `name`, which may be a template's instance; and the compiler's warnings."""
    with needing_numba_cuda("Compiling CUDA C++"):
        from cuda import pathfinder
        from cuda.bindings import nvrtc

    def text(size_of: Any, fetch: Any) -> str:
        data = bytes(size_of(program)[1])
        fetch(program, data)
        return data.rstrip(b"\0").decode(errors="replace")

    folders = filter(None, map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl", "curand")))
    defaults = ["-lineinfo", "--device-int128", *(f"-I{folder}" for folder in folders)]
    if not any(option.startswith(("-arch", "--gpu-architecture")) for option in options):
        defaults.append(f"-arch=compute_{target}")
    flags = [flag.encode() for flag in [*defaults, *options]]
    headers = [header.encode() for header in _HEADERS.values()], [header.encode() for header in _HEADERS]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), file.encode(), len(_HEADERS), *headers)
    try:
        if name:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).strip()
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            if "host functions are not allowed" in log:
                log += "\nLeave out main() and other host code: kitlib.run launches the kernel."
            raise CompileError(log or status.name)
        symbol = nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() if name else None
        return text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), symbol, log
    finally:
        nvrtc.nvrtcDestroyProgram(program)
