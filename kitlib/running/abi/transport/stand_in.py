"""Builds the library that stands in for the CUDA runtime, the driver and cuBLAS inside a checked program."""

import platform
import re
from pathlib import Path

from kitlib.errors import NotCheckedError
from kitlib.running.abi import blas, driver, runtime  # noqa: F401  (they add their calls)
from kitlib.running.abi.call_table import CALLS
from kitlib.running.abi.transport.channel import without_stream_suffix
from kitlib.running.compilers import cache, cublas, nvcc, overlay

RUNTIME = "libcudart.so.13"
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-w", "-fno-exceptions", "-fno-threadsafe-statics", "-U_FORTIFY_SOURCE"]
# With the driver's name, the library also hears of a static runtime or a cuFFT, which load the driver by that name.
_LINKER_FLAGS = ["-Wl,-soname,libcuda.so.1", "-Wl,--as-needed", "-ldl", "-pthread"]
_NEEDING_NO_DEVICE = {"cudaCreateChannelDesc"}
"""Left to the real runtime."""


def library() -> Path:
    """It is compiled on first use, so that kitlib itself is pure Python."""
    if platform.machine() != "x86_64":
        raise NotCheckedError(f"Whole CUDA programs run without a GPU on x86-64 only, not on {platform.machine()}.")
    fixed_part = Path(__file__).with_suffix(".cpp").read_text()
    counts = {name: call.parameter_count for name, call in CALLS.items()}
    command = [nvcc.host_compiler(), *_FLAGS, "-DKITLIB_STAND_IN", f"-I{nvcc.toolkit() / 'include'}"]

    def build(output: Path) -> list[Path]:
        source = output.with_suffix(".cpp")
        output.with_name("cublas.h").write_text(cublas.header())
        source.write_text("\n".join([fixed_part, *(_definition(*each, counts) for each in _exports().items())]))
        nvcc.run([*command, str(source), "-o", str(output), *_LINKER_FLAGS])
        return [real_runtime(), *nvcc.compilers()]

    return cache.cached("libkitlib.so", (command, _LINKER_FLAGS, fixed_part, counts, cublas.header()), build).path


def real_runtime() -> Path:
    """Programs are linked to it as usual, though the stand-in answers for it."""
    for folder in ("lib", "lib64"):
        if (path := nvcc.toolkit() / folder / RUNTIME).exists():
            return path
    raise NotCheckedError(f"{RUNTIME} is not beside nvcc. Install both with `pip install 'nvidia-cuda-nvcc==13.*'`.")


def _exports() -> dict[str, str | None]:
    """Every symbol, so that no call can reach a real library unseen, with the name of its call if it has one today."""
    symbols = nvcc.run(["nm", "--dynamic", "--defined-only", str(real_runtime())])
    of_runtime = {symbol: without_stream_suffix(symbol) for symbol in re.findall(r" T (\w+)", symbols)}
    exports = of_runtime | overlay.driver_symbols(nvcc.toolkit()) | cublas.symbols()
    return {symbol: name for symbol, name in exports.items() if symbol not in _NEEDING_NO_DEVICE}


def _definition(symbol: str, name: str | None, counts: dict[str, int]) -> str:
    """Under a name of its own, since the headers make macros of many."""
    if name not in counts:
        return f"REFUSED({symbol})"
    numbers = range(counts[name])
    head = f"RESULT({name}) defined_{symbol}({', '.join(f'PARAMETER({name}, {each}) a{each}' for each in numbers)})"
    suffix = symbol.removeprefix(without_stream_suffix(symbol))
    arguments = "".join(f", a{number}" for number in numbers)
    return f'{head} __asm__("{symbol}"); {head} {{ return (RESULT({name}))call("{name}{suffix}"{arguments}); }}'
