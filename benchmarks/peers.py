"""kitlib beside two peers, on the same work in one run, in CPU seconds. Needs oclgrind and cmake.

python benchmarks/peers.py
"""

import os
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numba import cuda, float32
from readers import MB, access, write_log

import kitlib

THREADS, SIDE = 1 << 20, 128
OPENCL = """
kernel void add(global float* a, global float* b, global float* out) {
    size_t i = get_global_id(0);
    out[i] = a[i] + b[i];
}
kernel void reduce(global float* a, global float* out) {
    local float part[256];
    size_t t = get_local_id(0);
    part[t] = a[get_global_id(0)];
    for (size_t half_way = 128; half_way; half_way /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (t < half_way) part[t] += part[t + half_way];
    }
    if (!t) out[get_group_id(0)] = part[0];
}
kernel void multiply(global float* a, global float* b, global float* out) {
    local float left[16][16], right[16][16];
    size_t x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < SIDE; start += 16) {
        left[y][x] = a[row * SIDE + start + x];
        right[y][x] = b[(start + y) * SIDE + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[row * SIDE + column] = sum;
}"""
# CTest runs this script in compute-sanitizer's place, and then parses the log that it leaves.
PROJECT = {
    "sanitizer": '#!/bin/sh\nuntil [ "$1" = --log-file ]; do shift; done\nln -sf "$(dirname "$0")/big.log" "$2"\n',
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.19)
        project(logs NONE)
        set(MEMORYCHECK_TYPE CudaSanitizer)
        set(MEMORYCHECK_COMMAND ${CMAKE_SOURCE_DIR}/sanitizer CACHE FILEPATH "")
        include(CTest)
        add_test(nothing true)
    """,
}


@cuda.jit
def add(a, b, out):
    i = cuda.grid(1)
    out[i] = a[i] + b[i]


@cuda.jit
def reduce(a, out):
    part = cuda.shared.array(256, float32)
    t = cuda.threadIdx.x
    part[t] = a[cuda.grid(1)]
    half_way = 128
    while half_way:
        cuda.syncthreads()
        if t < half_way:
            part[t] += part[t + half_way]
        half_way //= 2
    if not t:
        out[cuda.blockIdx.x] = part[0]


@cuda.jit
def multiply(a, b, out):
    left, right = cuda.shared.array((16, 16), float32), cuda.shared.array((16, 16), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    total = float32(0)
    for start in range(0, SIDE, 16):
        left[y, x] = a[row, start + x]
        right[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(16):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    out[row, column] = total


def seconds(work: Callable[[], object], repeat: int = 1) -> float:
    """The least, child processes included."""
    return min(timeit.repeat(work, timer=lambda: time.process_time() + sum(os.times()[2:4]), number=1, repeat=repeat))


def against_oclgrind(folder: Path, kernel, threads: tuple[int, int], block: tuple[int, int], shapes: list) -> float:
    arrays, name = [np.ones(shape, np.float32) for shape in shapes], kernel.py_func.__name__
    launch = ["kernels.cl", name, *(f"{x} {y} 1" for x, y in (threads, block))]
    (folder / "kernels.cl").write_text(OPENCL.replace("SIDE", str(SIDE)))
    (folder / "launch.sim").write_text("\n".join(launch + [f"<size={a.nbytes} fill=1>" for a in arrays]) + "\n")
    command = ["oclgrind-kernel", "--num-threads", "1", "--data-races", "--uninitialized", "launch.sim"]
    theirs = seconds(partial(subprocess.run, command, cwd=folder, check=True))
    run = partial(kitlib.run, kernel, (threads[0] // block[0], threads[1] // block[1]), block, *arrays, workers=1)
    assert run().findings.empty
    ours = seconds(lambda: run().frames, 5)  # they are made when they are first read
    print(f"{name}: Oclgrind {theirs:.1f} s, kitlib {ours:.3f} s, {theirs / ours:.0f}×", flush=True)
    return theirs / ours


def against_ctest(folder: Path) -> None:
    log = write_log(folder / "big.log", access, 50 * MB)
    for name, text in PROJECT.items():
        (folder / name).write_text(text)
    (folder / "sanitizer").chmod(0o755)
    subprocess.run(["cmake", "."], cwd=folder, capture_output=True, check=True)
    said = []
    theirs = seconds(lambda: said.append(subprocess.check_output(["ctest", "-T", "memcheck"], cwd=folder, text=True)))
    assert str(len(kitlib.load(log).findings)) in said[0]
    ours = seconds(lambda: kitlib.load(log))
    print(f"A 50 MB log: CTest {50 / theirs:.0f} MB/s, kitlib {50 / ours:.0f} MB/s, {theirs / ours:.1f}×")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        ratios = [
            against_oclgrind(Path(scratch), add, (THREADS, 1), (256, 1), [THREADS] * 3),
            against_oclgrind(Path(scratch), reduce, (THREADS, 1), (256, 1), [THREADS, THREADS // 256]),
            against_oclgrind(Path(scratch), multiply, (SIDE, SIDE), (16, 16), [(SIDE, SIDE)] * 3),
        ]
        print(f"Geometric mean: {statistics.geometric_mean(ratios):.0f}×")
        against_ctest(Path(scratch))
