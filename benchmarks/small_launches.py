"""What a run keeps of each of many small launches: the growth of its peak resident memory, verdict and frames included.

python benchmarks/small_launches.py [COUNT]
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from numba import cuda

import kitlib

WANTED_BYTES = 2500
PROGRAM = """
#include <cstdlib>
__global__ void add(float *total, const float *step, int i) { total[threadIdx.x] += i * step[threadIdx.x]; }
int main(int, char **argv) {
    float *arrays[2];
    for (auto &array : arrays) cudaMalloc(&array, 1024), cudaMemset(array, 0, 1024);
    for (int i = 0; i < atoi(argv[1]); ++i) add<<<1, 256>>>(arrays[0], arrays[1], i);
    for (auto array : arrays) cudaFree(array);
}
"""


@cuda.jit
def add(total, step, i):
    total[cuda.grid(1)] += i * step[cuda.grid(1)]


def in_numba(count: int) -> kitlib.Case:
    with kitlib.sanitize() as run:
        arrays = [cuda.to_device(np.zeros(256, np.float32)) for _ in range(2)]
        for i in range(count):
            add[1, 256](*arrays, i)
    return run.case


def in_cpp(count: int) -> kitlib.Case:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "loop.cu").write_text(PROGRAM)
        return kitlib.run_file(Path(folder, "loop.cu"), args=[count])


def cost(run: Callable[[int], kitlib.Case], count: int) -> tuple[float, float]:
    """The bytes and the CPU seconds of one launch."""
    kitlib.status(run(10))
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    case = run(count)
    assert kitlib.status(case) == "clean" and len(case.frames["launches"]) == count
    grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    return grown / count, (time.process_time() - start) / count


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    print(f"{count:,} launches of one block. Wanted: at most {WANTED_BYTES:,} bytes each")
    for name, run in {"Numba": in_numba, "C++": in_cpp}.items():
        with ProcessPoolExecutor(1) as fresh:
            size, seconds = fresh.submit(cost, run, count).result()
        print(f"{name:<6} {size:,.0f} bytes and {seconds * 1e3:.2f} ms a launch", flush=True)


if __name__ == "__main__":
    main()
