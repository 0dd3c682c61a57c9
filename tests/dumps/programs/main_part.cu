// Linked with other_part.cu, under -rdc=true.
#include <cstdio>

__device__ float pick(const float* rows, long id);

__global__ void linked(const float* rows, float* out, long step) {
    out[threadIdx.x] = pick(rows, threadIdx.x == 5 ? step : 0);
}

int main() {
    float* rows;
    cudaMalloc(&rows, 1024);
    linked<<<1, 32>>>(rows, rows + 128, 3000000019);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
