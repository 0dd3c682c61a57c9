// Crashes on memory that is mapped with cuMemMap, as a growing cache is, and their twins on memory that was freed.
#include <cstdio>
#include <cuda.h>
#include <string>
#include <vector>

__global__ void look_up(const float* table, const int* rows, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = table[rows[i]];
}

__global__ void columns(const float* table, size_t pitch, float* out) {
    out[blockIdx.x * blockDim.x + threadIdx.x] = table[blockIdx.x * pitch + threadIdx.x];
}

// The addresses are next to `neighbour`'s, and more of them are reserved than mapped.
template <typename T> T* mapped(const void* neighbour) {
    const size_t size = 2 << 20, reserved = 1 << 30;
    CUmemAllocationProp kind = {};
    kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    static size_t below = 0;
    below += 64 * reserved;
    cuMemAddressReserve(&address, reserved, 0, (CUdeviceptr)neighbour / reserved * reserved - below, 0);
    cuMemCreate(&handle, size, &kind, 0);
    cuMemMap(address, size, 0, handle, 0);
    cuMemSetAccess(address, size, &access, 1);
    return (T*)address;
}

int main(int, char** argv) {
    std::string mode = argv[1];
    const int n = 1024;
    float *table, *out;
    int* rows;
    cudaMalloc(&out, n * sizeof(float));
    cudaMalloc(&rows, n * sizeof(int));
    std::vector<int> picks(n);
    for (int i = 0; i < n; i++) picks[i] = i * 7;
    cudaFuncAttributes loaded;
    cudaFuncGetAttributes(&loaded, look_up);
    cudaFuncGetAttributes(&loaded, columns);
    if (mode == "freed" || mode == "freed_far") {
        cudaMalloc(&table, 256 << 20);
        cudaFree(table);
        if (mode == "freed_far") for (int& pick : picks) pick = pick * 1000 + (8 << 20);
    } else {
        table = mapped<float>(out);
        picks[700] = 50000000;
        if (mode == "mapped_both") rows = mapped<int>(out);
    }
    cudaMemcpy(rows, picks.data(), n * sizeof(int), cudaMemcpyHostToDevice);
    printf("table %p rows %p out %p\n", table, rows, out);
    fflush(stdout);
    if (mode == "mapped_pitch") columns<<<4, 256>>>(table, 200000, out);
    else look_up<<<4, 256>>>(table, rows, out);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
