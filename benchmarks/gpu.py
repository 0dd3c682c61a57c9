"""The GPU backend against the four tools run by hand, and against the CPU engine. Needs a GPU and compute-sanitizer.

python benchmarks/gpu.py
"""

import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

import kitlib
from kitlib.running import session
from kitlib.running.gpu import sanitizer

SCRIPT = """
import numpy as np
from numba import cuda

@cuda.jit(lineinfo=True)
def fill(out):
    out[cuda.grid(1)] = 1

out = cuda.to_device(np.zeros(1000, np.float32))
fill[4, 256](out)
out.copy_to_host()
"""
THREADS, CPU_THREADS, BLOCK = 100_000_000, 10_240_000, 256
HISTOGRAM = """__global__ void k(const float* weights, float* bins) {
    unsigned hash = (blockIdx.x * blockDim.x + threadIdx.x) * 2654435761u;
    atomicAdd(bins + (hash >> 16), weights[hash & 0xffff]);
}"""
STENCIL = """__global__ void k(const float* signal, float* sums) {
    __shared__ float tile[256];
    tile[threadIdx.x] = signal[(blockIdx.x * blockDim.x + threadIdx.x) & 0xffff];
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < 8; i++) sum += tile[(threadIdx.x + i) & 255];
    atomicAdd(sums + threadIdx.x, sum);
}"""
VECTOR_ADD = """__global__ void k(const float* a, const float* b, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = a[i] + b[i];
}"""


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median, on the wall's clock."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def warm_repeat() -> None:
    """Each repeat compiles the kernel anew, as running a cell again does."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "fill.py")
        script.write_text(SCRIPT)
        commands = [[sanitizer.find(), "--tool", tool, sys.executable, script] for tool in sanitizer.TOOLS]
        by_hand = seconds(lambda: [subprocess.run(command, capture_output=True) for command in commands])

        def check() -> None:
            with kitlib.sanitize(backend="gpu") as run:
                runpy.run_path(str(script))
            assert set(run.case.findings["kind"]) == {"invalid_access"}

        cold, warm = seconds(check), seconds(check, 9)
    print(f"four tools: by hand {by_hand:.2f} s, first run {cold:.2f} s, repeat {warm:.3f} s, {by_hand / warm:.0f}×")


def counting(name: str, source: str, accesses: int, lengths: Callable[[int], list[int]]) -> None:
    """Whole calls to `kitlib.run`, from NumPy arrays to the Case. Each thread makes so many `accesses`."""
    kernel = kitlib.Kernel.from_cuda(source)

    def rate(threads: int, **options: object) -> float:
        arrays = [np.ones(length, np.float32) for length in lengths(threads)]
        kitlib.run(kernel, 1, BLOCK, *(array[: 1 << 16] for array in arrays), **options)

        def count() -> None:
            case = kitlib.run(kernel, threads // BLOCK, BLOCK, *arrays, **options)
            assert case.accesses["occurrences"].sum() == threads * accesses

        return threads / seconds(count, 3) / 1e6

    cpu, gpu = rate(CPU_THREADS), rate(THREADS, backend="gpu", tools=[])
    print(f"counting {name}: CPU engine {cpu:.1f}, GPU {gpu:.0f} million threads a second, {gpu / cpu:.0f}×")


def keeping(threads: int) -> None:
    """A vector add under all four tools, with its inputs kept and the watch for NaN, against one with neither."""
    kernel = kitlib.Kernel.from_cuda(VECTOR_ADD)

    def launch() -> float:
        arrays = [np.random.default_rng().random(threads, np.float32) for _ in range(3)]
        with kitlib.sanitize(backend="gpu"):
            return seconds(lambda: kernel[threads // BLOCK, BLOCK](*arrays))

    def launch_without() -> float:
        with mock.patch.object(session, "new_recorder", return_value=None):
            return launch()

    launch()
    pairs = [(launch(), launch_without()) for _ in range(11 if threads > 1 << 20 else 101)]
    ratio, plain = (
        statistics.median(kept / plain for kept, plain in pairs),
        statistics.median(each[1] for each in pairs),
    )
    print(f"keeping the inputs of a vector add of {12 * threads / 1e6:.3g} MB, which takes {plain:.3f} s: {ratio:.2f}×")


if __name__ == "__main__":
    print(kitlib.snapshot().devices["name"][0])
    warm_repeat()
    for threads in (BLOCK, 1 << 20, 1 << 24):
        keeping(threads)
    counting("histogram", HISTOGRAM, 2, lambda threads: [1 << 16] * 2)
    counting("stencil", STENCIL, 11, lambda threads: [1 << 16] * 2)
    counting("vector add", VECTOR_ADD, 3, lambda threads: [threads] * 3)
