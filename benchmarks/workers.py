"""How much sooner a large launch ends on all cores than on one, by the wall's clock. Run it on an idle machine."""

import os
import time

import numpy as np

import kitlib

COUNT, SIDE = 1 << 24, 512
SOURCE = """
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void add(const float* in, float* out, int n) { out[INDEX] = in[INDEX] + 1; }
__global__ void stride(const float* in, float* out, int n) {
    for (int i = INDEX; i < n; i += gridDim.x * blockDim.x) out[i] += in[i];
}
__global__ void product(const float* in, float* out, int n) {
    float sum = 0;
    for (int k = 0; k < n; k++) sum += in[blockIdx.x * n + k] * in[k * n + threadIdx.x];
    out[INDEX] = sum;
}
__global__ void histogram(const float* in, float* out, int n) {
    __shared__ int bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = INDEX; i < n; i += gridDim.x * blockDim.x) atomicAdd(&bins[(int)(in[i] * 255)], 1);
    __syncthreads();
    atomicAdd((int*)out + threadIdx.x, bins[threadIdx.x]);
}
__global__ void total(const float* in, float* out, int n) { atomicAdd(out, in[INDEX]); }
"""
LAUNCHES = {
    "An element for each thread": ("add", COUNT // 256, 256, COUNT),
    "A grid-stride loop, in place": ("stride", 1024, 256, COUNT),
    "A matrix product": ("product", SIDE, SIDE, SIDE),
    "A histogram, with integer atomics": ("histogram", 1024, 256, COUNT // 2),
    "A sum with float atomics, which runs in order": ("total", COUNT // 1024, 256, 0),
}


def main() -> None:
    module = kitlib.Module.from_cuda(SOURCE)
    values = np.random.default_rng(0).random(COUNT, np.float32)
    cores = len(os.sched_getaffinity(0))
    for title, (name, grid, block, size) in LAUNCHES.items():
        times: dict[int, list[float]] = {1: [], cores: []}
        for workers in (1, cores) * 3:
            out = np.ones(COUNT, np.float32)
            start = time.perf_counter()
            kitlib.run(module[name], grid, block, values, out, size, workers=workers)
            times[workers].append(time.perf_counter() - start)
        alone, together = min(times[1]), min(times[cores])
        print(f"{title}: {alone:.2f} s on one core, {alone / together:.2f} times as fast on {cores}")


if __name__ == "__main__":
    main()
