// Kernels that stop a GPU, or never end. The first argument chooses one. The dumps beside this folder cite its lines.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

__device__ __forceinline__ void vote(int* bins, long bin) {
    atomicAdd(&bins[bin], 1);
}
template <class Label> __global__ void count_labels(const Label* labels, int* bins, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    vote(bins, labels[y * width + x]);
    __syncthreads();
    atomicAdd(bins, 1);
}

__constant__ long starts[64];
__device__ float* table;
__global__ void look_up(float* out) {
    out[threadIdx.x] = table[starts[threadIdx.x]];
}

struct Batch { int count; float** rows; };
__device__ __noinline__ float first_of(const float* row) {
    return row[0];
}
__global__ void heads(Batch batch, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < batch.count) out[i] = first_of(batch.rows[i]);
}

__global__ void stage(const int* slots, float* out) {
    __shared__ float scale[32];
    extern __shared__ float tile[];
    scale[threadIdx.x % 32] = 2;
    tile[threadIdx.x] = 1;
    __syncthreads();
    float value = tile[slots[threadIdx.x]];
    out[threadIdx.x] = value * scale[threadIdx.x % 32];
}

__global__ void scatter(const long* targets, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[targets[i]] = 1;
}

__global__ void follow(long* links, const long* next) {
    long link = links[threadIdx.x];
    if (threadIdx.x >= 32) __nanosleep(1000000);
    links[threadIdx.x] = next[link];
}

__global__ void consume(long* tickets, const float* data, float* out) {
    long ticket = atomicExch((unsigned long long*)&tickets[threadIdx.x], 0);
    __threadfence();
    out[threadIdx.x] = data[ticket];
}

__global__ void gather(const long* ids, const float* rows, float* out, const float* unused) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    long id = ids[i];
    float value = __ldg(rows + id * 16);
    out[i] = value;
}

__global__ void copy4(const float4* in, float4* out) {
    out[threadIdx.x] = in[threadIdx.x];
}

__global__ void check(const long* ids, long limit) {
    assert(ids[blockIdx.x * blockDim.x + threadIdx.x] < limit);
}

__global__ void give_up(const long* ids) {
    if (ids[threadIdx.x] == 7) __trap();
}

__device__ __noinline__ float read_near(const float* p, long i) { return p[i % 8]; }
__device__ __noinline__ float read_far(const float* p, long i) { return p[i]; }
__device__ float (*readers[2])(const float*, long) = {read_near, read_far};
__global__ void dispatch(const long* ids, const float* rows, float* out) {
    out[threadIdx.x] = readers[threadIdx.x % 2](rows, ids[threadIdx.x]);
}

__global__ void meet(volatile int* arrived, volatile int* ready) {
    long long start = clock64();
    if (blockIdx.x == 4 && threadIdx.x / 32 == 2)
        while (!*ready && clock64() - start < 30000000000) {}
    __syncthreads();
    if (threadIdx.x == 0) {
        atomicAdd((int*)arrived, 1);
        while (*arrived < gridDim.x && clock64() - start < 30000000000) {}
    }
    __syncthreads();
    ready[1] = 1;
}

__global__ void crowd(const long* ids, const float* rows, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (int k = 0; k < (blockIdx.x == 77 ? 1 : 200); k++) __nanosleep(1000000);
    out[i] = rows[ids[i]];
}

template <class T> T* upload(const std::vector<T>& host) {
    T* device;
    cudaMalloc(&device, host.size() * sizeof(T));
    cudaMemcpy(device, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice);
    return device;
}

float* freed() {
    float* device;
    cudaMalloc(&device, 64 << 20);
    cudaFree(device);
    return device;
}

int main(int, char** argv) {
    std::string mode = argv[1];
    const long far = 3000000019;
    std::vector<long> ids(mode == "exited" || mode == "crowd" ? 1 << 17 : 1024);
    for (size_t i = 0; i < ids.size(); i++) ids[i] = i % 50;
    float* out = upload(std::vector<float>(ids.size(), 1));
    float* rows = upload(std::vector<float>(50 * 16, 2));
    if (mode == "inlined") {
        ids[19 * 32 + 21] = far;
        count_labels<<<dim3(2, 4), dim3(16, 8)>>>(upload(ids), (int*)out, 32);
    }
    if (mode == "variables") {
        ids[37] = far;
        cudaMemcpyToSymbol(starts, ids.data(), sizeof starts);
        cudaMemcpyToSymbol(table, &rows, sizeof rows);
        look_up<<<1, 64>>>(out);
    }
    if (mode == "pointers") {
        std::vector<float*> all(100, upload(std::vector<float>(1 << 20, 3)));
        float** device = upload(all);
        all[70] = freed();
        cudaMemcpy(device, all.data(), 800, cudaMemcpyHostToDevice);
        heads<<<2, 64>>>(Batch{100, device}, out);
    }
    if (mode == "dynamic") {
        std::vector<int> slots(256, 255);
        slots[200] = 5000;
        stage<<<1, 256, 1024>>>(upload(slots), out);
    }
    if (mode == "exited") ids[5000] = far, scatter<<<1024, 128>>>(upload(ids), out);
    if (mode == "overwritten") ids[40] = far, follow<<<1, 64>>>(upload(ids), upload(std::vector<long>(50, 2 * far)));
    if (mode == "consumed") ids[9] = far, consume<<<1, 32>>>(upload(ids), rows, out);
    if (mode == "gather" || mode == "pinned" || mode == "managed" || mode == "pool" || mode == "beside") {
        ids[397] = far;
        long* device = upload(ids);
        cudaStream_t first, second;
        cudaStreamCreate(&first);
        cudaStreamCreate(&second);
        if (mode == "pinned") cudaMallocHost(&device, 8192);
        if (mode == "managed") cudaMallocManaged(&device, 8192);
        if (mode == "pool") cudaMallocAsync(&device, 8192, 0);
        cudaMemcpy(device, ids.data(), 8192, cudaMemcpyDefault);
        if (mode == "beside") {
            gather<<<1, 1>>>(device, rows, out, nullptr);
            int* flags = upload(std::vector<int>(4));
            meet<<<6, 128, 0, first>>>(flags, flags + 1);
        }
        gather<<<8, 128, 0, second>>>(device, rows, out, rows + (1l << 34));
    }
    if (mode == "freed") { long* device = upload(ids); gather<<<8, 128>>>(device, freed(), out, nullptr); }
    if (mode == "null") gather<<<8, 128>>>(upload(ids), nullptr, out, nullptr);
    if (mode == "host") gather<<<8, 128>>>(ids.data(), rows, out, nullptr);
    if (mode == "large") {
        cudaMalloc(&rows, 3l << 30);
        for (int i = 0; i < 1024; i++) ids[i] = i * 49000l, cudaMemset(rows + ids[i] * 16, 1 + i % 200, 64);
        ids[397] = far;
        gather<<<8, 128>>>(upload(ids), rows, out, nullptr);
    }
    if (mode == "misaligned") copy4<<<1, 8>>>((float4*)(rows + 1), (float4*)out);
    if (mode == "assert") ids[300] = 255, check<<<4, 256>>>(upload(ids), 50);
    if (mode == "trap") give_up<<<1, 32>>>(upload(ids));
    if (mode == "indirect") ids[21] = far, dispatch<<<1, 32>>>(upload(ids), rows, out);
    if (mode == "crowd") ids[77 * 512 + 100] = far, crowd<<<132, 512>>>(upload(ids), rows, out);
    if (mode == "hang") { int* flags = upload(std::vector<int>(4)); meet<<<6, 128>>>(flags, flags + 1); }
    if (mode == "idle") sleep(8);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
