// It uses names that CUDA 13 removed or changed. It is correct.
#include <cstdio>
#include <cuda.h>

__global__ void number(int *values) { values[threadIdx.x] = threadIdx.x; }

int main() {
    struct cudaDeviceProp properties = {};
    cudaGetDeviceProperties(&properties, 0);
    int clockRate, *values;
    cudaDeviceGetAttribute(&clockRate, cudaDevAttrClockRate, 0);
    cudaMallocManaged(&values, 16 * sizeof(int));
    cudaMemAdvise(values, 16 * sizeof(int), cudaMemAdviseSetPreferredLocation, 0);
    cudaMemPrefetchAsync(values, 16 * sizeof(int), 0);
    number<<<1, 16>>>(values);
    cudaMemPrefetchAsync(values, 16 * sizeof(int), cudaCpuDeviceId, NULL);
    cudaThreadSynchronize();
    printf("%d %d %d\n", clockRate && properties.clockRate == clockRate, properties.deviceOverlap, values[15]);
    cudaFree(values);
    cudaThreadExit();
}
