"""Builds the library that stands in for the CUDA runtime inside a checked program."""

import platform
import re
from pathlib import Path

from kitlib.errors import NotCheckedError
from kitlib.running.abi.runtime import CALLS
from kitlib.running.abi.transport.channel import without_stream_suffix
from kitlib.running.compilers import cache, nvcc, overlay

RUNTIME = "libcudart.so.13"
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-w", "-fno-exceptions", "-fno-threadsafe-statics", "-U_FORTIFY_SOURCE"]
# With the driver's name, the library also hears of a static runtime or a cuBLAS, which load the driver by that name.
_LINKER_FLAGS = ["-Wl,-soname,libcuda.so.1", "-Wl,--as-needed", "-ldl", "-pthread"]
_NEEDING_NO_DEVICE = {"cudaCreateChannelDesc"}
"""Left to the real runtime."""


def library() -> Path:
    """It is compiled on first use, so that kitlib itself is pure Python."""
    if platform.machine() != "x86_64":
        raise NotCheckedError(f"Whole CUDA programs run without a GPU on x86-64 only, not on {platform.machine()}.")
    fixed_part = Path(__file__).with_suffix(".cpp").read_text()
    counts = {name: call.parameter_count for name, call in CALLS.items()}
    command = [nvcc.host_compiler(), *_FLAGS, f"-I{nvcc.toolkit() / 'include'}"]

    def build(output: Path) -> list[Path]:
        source = output.with_suffix(".cpp")
        source.write_text("\n".join([fixed_part, *(_definition(name, counts) for name in _exported_names())]))
        nvcc.run([*command, str(source), "-o", str(output), *_LINKER_FLAGS])
        return [real_runtime(), *nvcc.compilers()]

    return cache.cached("libkitlib.so", (command, _LINKER_FLAGS, fixed_part, counts), build).path


def real_runtime() -> Path:
    """Programs are linked to it as usual, though the stand-in answers for it."""
    for folder in ("lib", "lib64"):
        if (path := nvcc.toolkit() / folder / RUNTIME).exists():
            return path
    raise NotCheckedError(f"{RUNTIME} is not beside nvcc. Install both with `pip install 'nvidia-cuda-nvcc==13.*'`.")


def _exported_names() -> list[str]:
    """All of the runtime's and the driver's, so that no call can reach the real ones unseen."""
    symbols = nvcc.run(["nm", "--dynamic", "--defined-only", str(real_runtime())])
    of_runtime = re.findall(r" T (\w+)", symbols)
    return sorted({*of_runtime, *overlay.driver_names(nvcc.toolkit())} - _NEEDING_NO_DEVICE)


def _definition(name: str, counts: dict[str, int]) -> str:
    plain = without_stream_suffix(name)
    if plain not in counts:
        return f"REFUSED({name})"
    numbers = range(counts[plain])
    parameters = ", ".join(f"PARAMETER({plain}, {number}) a{number}" for number in numbers)
    arguments = "".join(f", a{number}" for number in numbers)
    return f'extern "C" RESULT({plain}) {name}({parameters}) {{ return (RESULT({plain}))call("{name}"{arguments}); }}'
