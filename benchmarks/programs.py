"""What it costs to run a whole CUDA C++ program without a GPU. Times are CPU seconds, of kitlib and the program.

python benchmarks/programs.py
"""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import kitlib

CALLS = {
    "cudaGetLastError": "cudaGetLastError()",
    "cudaDeviceSynchronize": "cudaDeviceSynchronize()",
    "cudaEventRecord": "cudaEventRecord(event)",
    "cudaMalloc or cudaFree": "i % 2 ? cudaFree(other) : cudaMalloc(&other, sizeof host)",
    "cudaMemset": "cudaMemset(device, 0, sizeof host)",
    "cudaMemcpy to the host": "cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost)",
    "cudaMemcpy to the device": "cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice)",
    "cudaMemsetAsync": "cudaMemsetAsync(device, 0, sizeof host, stream)",
    "cudaMemcpyAsync, pageable": "cudaMemcpyAsync(device, host, sizeof host, cudaMemcpyHostToDevice, stream)",
    "cudaMemcpyAsync, pinned": "cudaMemcpyAsync(pinned, device, sizeof host, cudaMemcpyDeviceToHost, stream)",
    "cudaMemcpyAsync, pinned, or the wait for it": (
        "i % 2 ? cudaStreamSynchronize(stream) "
        ": cudaMemcpyAsync(pinned, device, sizeof host, cudaMemcpyDeviceToHost, stream)"
    ),
}
LAUNCHES = {
    "launch": "fill<<<1, 256>>>(device)",
    "one stream": "fill<<<1, 128, 0, stream>>>(device + i % 2 * 128)",
    "two streams": "fill<<<1, 128, 0, i % 2 ? stream : second>>>(device + i % 2 * 128)",
}
PROGRAM = """
#include <cstdlib>
#include <string>

__global__ void fill(int *out) { out[threadIdx.x] = 1; }

int main(int argc, char **argv) {
    std::string call = argc > 1 ? argv[1] : "launch";
    int count = argc > 2 ? atoi(argv[2]) : 0;
    int *device, *other, *pinned = nullptr, host[256] = {};
    cudaEvent_t event;
    cudaEventCreate(&event);
    cudaStream_t stream, second;
    cudaStreamCreate(&stream);
    cudaStreamCreate(&second);
    cudaMalloc(&device, sizeof host);
    if (call.find("pinned") != call.npos) cudaMallocHost(&pinned, sizeof host);
    fill<<<1, 256>>>(device);
    LOOPS
    cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost);
    cudaFree(device);
    cudaFreeHost(pinned);
}
""".replace(
    "LOOPS",
    "\n".join(
        f'if (call == "{name}") for (int i = 0; i < count; ++i) {code};' for name, code in (CALLS | LAUNCHES).items()
    ),
)
SCRIPT = """
import numpy as np
from numba import cuda

@cuda.jit
def fill(out):
    out[cuda.threadIdx.x] = 1

out = cuda.device_array(256, np.int32)
fill[1, 256](out)
out.copy_to_host()
"""


def cpu_seconds(work: Callable[[], object]) -> float:
    """The least of three runs, after one that fills the caches."""
    work()
    return min(timeit.repeat(work, timer=lambda: sum(os.times()[:4]), number=1, repeat=3))


def command_seconds(file: Path) -> float:
    command = [Path(sys.executable).with_name("kitlib"), "run", file]
    return cpu_seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def call_seconds(program: Path, call: str, count: int) -> float:
    with_calls = cpu_seconds(lambda: kitlib.run_file(program, args=[call, count]))
    without = cpu_seconds(lambda: kitlib.run_file(program, args=[call, 0]))
    return (with_calls - without) / count


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "small.cu")
        program.write_text(PROGRAM)
        script = Path(folder, "small.py")
        script.write_text(SCRIPT)
        of_program = command_seconds(program)
        of_script = command_seconds(script)
        print(f"kitlib run small.cu, cached: {of_program:.2f} s, {of_program / of_script:.2f} times a Numba script's")
        launch = call_seconds(program, "launch", 500)
        print(f"A launch of 256 threads: {launch * 1e6:.0f} µs")
        on_two = call_seconds(program, "two streams", 3000) / call_seconds(program, "one stream", 3000)
        print(f"3,000 launches on two streams: {on_two:.1f} times as long as on one")
        for call in CALLS:
            seconds = call_seconds(program, call, 4000)
            print(f"{call}: {seconds * 1e6:.0f} µs a call, {seconds / launch:.3f} of a launch")


if __name__ == "__main__":
    main()
