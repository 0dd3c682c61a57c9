// Correct uses of the runtime. Each scenario checks its own results, and launches at least one kernel.
#include <algorithm>
#include <csignal>
#include <cstring>
#include <cuda_profiler_api.h>
#include <numeric>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#include "scenarios.h"

constexpr int N = 64;
constexpr size_t BYTES = N * sizeof(int);
struct Padded { char tag; double value; };
__constant__ int step = 3;
__device__ int table[N];
__managed__ int managed_total = 5;

__global__ void add(int *values, int amount) { values[threadIdx.x] += amount; }
__global__ void number(int *out) { out[threadIdx.x] = threadIdx.x * step; }
__global__ void tag(Padded *out) { out[threadIdx.x].tag = 1, out[threadIdx.x].value = 2; }
__global__ void reverse(int4 *out, const int4 *in) { out[threadIdx.x] = in[blockDim.x - 1 - threadIdx.x]; }
__global__ void sum_table() { atomicAdd(&managed_total, table[threadIdx.x]); }
__global__ void try_malloc(size_t size, int *has_room) { void *p = malloc(size); *has_room = p != nullptr; free(p); }
__global__ void greet(int number) { printf("device %d\n", number); }

struct Values {
    int *device;
    Values() { OK(cudaMalloc(&device, BYTES)); OK(cudaMemset(device, 0, BYTES)); }
    ~Values() { OK(cudaFree(device)); }
    int operator[](int i) const {
        int value;
        OK(cudaMemcpy(&value, device + i, sizeof value, cudaMemcpyDefault));
        return value;
    }
};

SCENARIO(properties) {
    cudaDeviceProp p;
    size_t free, total, less;
    int value, grid, block;
    OK(cudaGetDeviceProperties(&p, 0));
    OK(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 0));
    EXPECT(value == p.multiProcessorCount && p.warpSize == 32 && p.maxThreadsDim[2] == 64 && p.managedMemory);
    OK(cudaMemGetInfo(&free, &total));
    Values values;
    OK(cudaMemGetInfo(&less, nullptr));
    EXPECT(total == p.totalGlobalMem && less == free - BYTES);
    OK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, add));
    EXPECT(block * grid == p.maxThreadsPerMultiProcessor * p.multiProcessorCount);
    OK(cudaProfilerStart());
    add<<<1, N>>>(values.device, 1);
    printf("%s %d.%d %d %zu %zu\n", p.name, p.major, p.minor, value, total >> 30, p.sharedMemPerBlockOptin >> 10);
}

SCENARIO(three_dimensions) {
    int in[2][3][4], out[2][2][2] = {};
    std::iota(&in[0][0][0], &in[0][0][0] + 24, 0);
    cudaExtent whole = make_cudaExtent(sizeof in[0][0], 3, 2);
    cudaMemcpy3DParms up = {}, down = {};
    OK(cudaMalloc3D(&up.dstPtr, whole));
    OK(cudaMemset3D(up.dstPtr, 0xff, whole));
    up.srcPtr = make_cudaPitchedPtr(in, sizeof in[0][0], 4, 3);
    up.extent = make_cudaExtent(3 * sizeof(int), 3, 2);
    up.kind = cudaMemcpyHostToDevice;
    OK(cudaMemcpy3D(&up));
    add<<<1, 1>>>((int *)((char *)up.dstPtr.ptr + up.dstPtr.pitch) + 2, 100);
    down.srcPtr = up.dstPtr;
    down.srcPos = make_cudaPos(2 * sizeof(int), 1, 0);
    down.dstPtr = make_cudaPitchedPtr(out, sizeof out[0][0], 2, 2);
    down.extent = make_cudaExtent(sizeof out[0][0], 2, 2);
    down.kind = cudaMemcpyDeviceToHost;
    OK(cudaMemcpy3DAsync(&down));
    EXPECT(out[0][0][0] == 106 && out[1][1][0] == 22 && out[1][1][1] == -1);
    OK(cudaFree(up.dstPtr.ptr));
}

SCENARIO(symbols) {
    int *address, two = 2;
    size_t size;
    OK(cudaMemcpyToSymbolAsync(step, &two, sizeof two));
    OK(cudaGetSymbolAddress((void **)&address, table));
    OK(cudaGetSymbolSize(&size, table));
    number<<<1, N>>>(address);
    sum_table<<<1, 3>>>();
    OK(cudaDeviceSynchronize());
    EXPECT(size == BYTES && managed_total == 5 + 0 + 2 + 4);
    OK(cudaDeviceReset());
    OK(cudaMemcpyFromSymbol(&two, step, sizeof two));
    EXPECT(two == 3 && managed_total == 5);
}

SCENARIO(registered_memory) {
    std::vector<int> values(N, 1);
    int *mapped;
    OK(cudaHostRegister(values.data(), BYTES, cudaHostRegisterMapped));
    OK(cudaHostGetDevicePointer(&mapped, values.data(), 0));
    values[3] = 10;
    add<<<1, N>>>(mapped, 2);
    OK(cudaMemcpy(mapped, mapped + 3, 4, cudaMemcpyDefault));
    EXPECT(values[0] == 12 && values[3] == 12 && values[N - 1] == 3);
    OK(cudaHostUnregister(values.data()));
}

SCENARIO(vectors_in_registered_memory_that_starts_between_two) {
    std::vector<int> in(4 + N), out(4 + N);
    std::iota(in.begin(), in.end(), -4);
    OK(cudaHostRegister(&in[1], BYTES + 12, cudaHostRegisterMapped));
    OK(cudaHostRegister(&out[3], BYTES + 4, cudaHostRegisterMapped));
    reverse<<<1, N / 4>>>((int4 *)&out[4], (int4 *)&in[4]);
    OK(cudaDeviceSynchronize());
    EXPECT(out[3] == 0 && out[4] == N - 4 && out[3 + N] == 3);
    OK(cudaHostUnregister(&in[1]));
    OK(cudaHostUnregister(&out[3]));
}

SCENARIO(pointers_kept_in_managed_memory) {
    int **holder;
    OK(cudaMallocManaged(&holder, sizeof *holder));
    OK(cudaMallocManaged(holder, BYTES));
    OK(cudaMemset(*holder, 0, BYTES));
    OK(cudaMemPrefetchAsync(*holder, BYTES, {cudaMemLocationTypeDevice, 0}, 0));
    add<<<1, N>>>(*holder, 4);
    OK(cudaDeviceSynchronize());
    EXPECT((*holder)[N - 1] == 4);
    OK(cudaFree(*holder));
    OK(cudaFree(holder));
}

SCENARIO(pools) {
    cudaMemPool_t pool;
    uint64_t threshold = -1, used;
    int *pooled;
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    OK(cudaMallocAsync(&pooled, BYTES, cudaStreamPerThread));
    number<<<1, N, 0, cudaStreamPerThread>>>(pooled);
    OK(cudaFreeAsync(pooled, cudaStreamPerThread));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &used));
    EXPECT(used == BYTES);
}

SCENARIO(partly_written_copies) {
    Padded *padded, few[4];
    OK(cudaMalloc(&padded, sizeof few));
    tag<<<1, 4>>>(padded);
    OK(cudaMemcpy(few, padded, sizeof few, cudaMemcpyDeviceToHost));  // NOTES(partly_written_copies, uninitialized_read)
    OK(cudaFree(padded));
}

SCENARIO(frees_nothing) {
    int *out;
    OK(cudaMalloc(&out, BYTES));  // NOTES(frees_nothing, leak)
    number<<<1, N>>>(out);
}

SCENARIO(heap_limit) {
    Values has_room;
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
    try_malloc<<<1, 1>>>(12 << 20, has_room.device);
    EXPECT(has_room[0]);
    try_malloc<<<1, 1>>>(48 << 20, has_room.device);
    EXPECT(!has_room[0]);
}

SCENARIO(launch_with_attributes) {
    Values values;
    cudaLaunchAttribute cooperative = {cudaLaunchAttributeCooperative};
    cooperative.val.cooperative = 1;
    cudaLaunchConfig_t configuration = {1, N, 0, nullptr, &cooperative, 1};
    OK(cudaLaunchKernelEx(&configuration, add, values.device, 9));
    EXPECT(values[N - 1] == 9);
}

SCENARIO(timing_and_callbacks) {
    Values values;
    cudaStream_t stream;
    cudaEvent_t start, stop;
    int least, greatest, priority;
    float milliseconds;
    OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    OK(cudaStreamCreateWithPriority(&stream, cudaStreamDefault, greatest));
    OK(cudaStreamGetPriority(stream, &priority));
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&stop));
    OK(cudaEventRecord(start, stream));
    add<<<1, N, 0, stream>>>(values.device, 1);
    cudaStream_t called_with = nullptr;
    OK(cudaStreamAddCallback(stream, [](cudaStream_t s, cudaError_t, void *out) { *(cudaStream_t *)out = s; }, &called_with, 0));
    OK(cudaEventRecord(stop, stream));
    while (cudaEventQuery(stop) == cudaErrorNotReady) {}
    OK(cudaGetLastError());
    OK(cudaEventElapsedTime(&milliseconds, start, stop));
    EXPECT(milliseconds > 0 && called_with == stream && priority == greatest);
}

SCENARIO(graph_built_by_hand) {
    Values values;
    int amount = 1, result[N], calls = 0;
    void *parameters[] = {&values.device, &amount};
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaGraphNode_t set, launch, copy, host;
    cudaMemsetParams memset = {values.device, 0, 1000, sizeof(int), N, 1};
    cudaKernelNodeParams kernel = {(void *)add, 1, N, 0, parameters};
    cudaHostNodeParams callback = {[](void *calls) { ++*(int *)calls; }, &calls};
    size_t count;
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddKernelNode(&launch, graph, nullptr, 0, &kernel));
    OK(cudaGraphAddMemsetNode(&set, graph, nullptr, 0, &memset));
    OK(cudaGraphAddDependencies(graph, &set, &launch, nullptr, 1));
    OK(cudaGraphAddMemcpyNode1D(&copy, graph, &launch, 1, result, values.device, BYTES, cudaMemcpyDeviceToHost));
    OK(cudaGraphAddHostNode(&host, graph, &copy, 1, &callback));
    OK(cudaGraphGetNodes(graph, nullptr, &count));
    OK(cudaGraphInstantiate(&executable, graph));
    for (amount = 1; amount < 3; ++amount) {
        OK(cudaGraphExecKernelNodeSetParams(executable, launch, &kernel));
        OK(cudaGraphLaunch(executable, 0));
        OK(cudaStreamSynchronize(0));
        EXPECT(result[N - 1] == 1000 + amount && calls == amount && count == 4);
    }
}

SCENARIO(graph_captured_and_updated) {
    Values values;
    cudaStream_t stream;
    cudaGraphExec_t executable = nullptr;
    OK(cudaStreamCreate(&stream));
    for (int amount : {1, 10}) {
        cudaGraph_t graph;
        cudaGraphExecUpdateResultInfo outcome;
        int *scratch;
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        OK(cudaMallocAsync(&scratch, BYTES, stream));
        number<<<1, N, 0, stream>>>(scratch);
        OK(cudaFreeAsync(scratch, stream));
        add<<<1, N, 0, stream>>>(values.device, amount);
        OK(cudaStreamEndCapture(stream, &graph));
        OK(executable ? cudaGraphExecUpdate(executable, graph, &outcome) : cudaGraphInstantiate(&executable, graph));
        OK(cudaGraphDestroy(graph));
        OK(cudaGraphLaunch(executable, stream));
        OK(cudaGraphLaunch(executable, stream));
    }
    EXPECT(values[0] == 22);
}

SCENARIO(threads) {
    std::vector<std::thread> threads;
    for (int t = 0; t < 4; ++t)
        threads.emplace_back([t] {
            Values values;
            for (int round = 0; round < 5; ++round) add<<<1, N, 0, cudaStreamPerThread>>>(values.device, t);
            EXPECT(values[1] == 5 * t);
        });
    for (auto &thread : threads) thread.join();
}

SCENARIO(own_fault_handler) {
    int *managed;
    OK(cudaMallocManaged(&managed, BYTES));
    signal(SIGSEGV, [](int) { _exit(9); });
    number<<<1, 1>>>(managed);
    managed[1] = 1;
    OK(cudaFree(managed));
}

// The rest are for tests of their own.

SCENARIO(_output) {
    char line[64];
    printf("%s: %s", arguments[0], fgets(line, sizeof line, stdin) ?: "no input\n");
    greet<<<1, 1>>>(1);
    puts("host");
    cudaDeviceSynchronize();
    fputs("warning\n", stderr);
    greet<<<1, 1>>>(2);
}

SCENARIO(_ends) {
    number<<<1, 1>>>(nullptr);
    puts("before");
    std::string how = arguments[0];
    if (how == "crash") *(volatile int *)8 = 0;  // CRASH
    if (how == "abort") abort();
    if (how == "exit") exit(3);
    if (how == "refused") cudaIpcCloseMemHandle(nullptr);
    if (how == "flood") for (int i = 0; i < 40000; ++i) printf("%099d\n", i);
    if (how == "hang") {
        if (!fork()) pause();
        printf("%d\n", getpid());
        pause();
    }
}

SCENARIO(host_blocks_that_grow_or_are_reused) {
    Values values;
    int *block = (int *)realloc(malloc(4), N * sizeof(int));
    OK(cudaMemcpy(block, values.device, N * sizeof(int), cudaMemcpyDeviceToHost));
    free(block);
    // The larger block may start where a smaller one did, and is given by a call that kitlib does not watch.
    free(malloc(4000));
    block = (int *)aligned_alloc(16, 8000);
    OK(cudaMemcpy(block, block + 1000, 4000, cudaMemcpyHostToHost));
    std::string other(8000, 'x');
    OK(cudaMemcpy(block, other.data(), 8000, cudaMemcpyHostToHost));
    free(block);
    add<<<1, N>>>(values.device, 1);
}

SCENARIO(_forks) {
    for (int child = 0; child < 2; ++child)
        if (!fork()) {
            Values values;
            add<<<1, N + child>>>(values.device, 1);
            return;
        }
    while (wait(nullptr) > 0) {}
}

__global__ void spin(volatile int *flag) { for (int i = 0; !*flag; ++i) flag[1] = i; }

SCENARIO(_spins) {
    Values values;
    puts("spinning");
    spin<<<1, 1>>>(values.device);
}
