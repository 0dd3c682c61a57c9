"""What a timing loop costs: 300 repeats of a large launch against one. Times are CPU seconds, of a whole run.

python benchmarks/repeats.py
"""

import tempfile
from pathlib import Path

from programs import cpu_seconds

import kitlib

REPEATS = 300
PROGRAM = """
#include <cstdlib>

__global__ void product(float *c, const float *a, const float *b, int n) {
    int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

__global__ void add(float *c, const float *a, const float *b) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    c[i] = a[i] + b[i];
}

int main(int, char **argv) {
    const int side = 512, count = 1 << 22;
    float *arrays[3];
    for (auto &array : arrays) cudaMalloc(&array, count * sizeof(float));
    for (int i = 1; i < 3; ++i) cudaMemset(arrays[i], 0x3f, count * sizeof(float));
    for (int i = 0; i < atoi(argv[2]); ++i) {
        if (argv[1][0] == 'p')
            product<<<dim3(side / 16, side / 16), dim3(16, 16)>>>(arrays[0], arrays[1], arrays[2], side);
        else
            add<<<count / 1024, 1024>>>(arrays[0], arrays[1], arrays[2]);
    }
    for (auto array : arrays) cudaFree(array);
}
"""


def run_seconds(program: Path, kernel: str, count: int) -> float:
    return cpu_seconds(lambda: kitlib.status(kitlib.run_file(program, args=[kernel, count])))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "loop.cu")
        program.write_text(PROGRAM)
        for kernel in ("product", "add"):
            one, many = (run_seconds(program, kernel, count) for count in (1, REPEATS))
            print(f"{kernel}: one launch {one:.2f} s, {REPEATS} launches {many:.2f} s, {many / one:.1f} times as long")


if __name__ == "__main__":
    main()
