// Each scenario races, unless its second argument is "ordered".
#include <atomic>
#include <cstring>
#include <thread>
#include <unistd.h>

#include "scenarios.h"

#define WHEN_ORDERED(...) if (arguments[0]) { __VA_ARGS__; }

constexpr int N = 2048;
constexpr size_t BYTES = N * sizeof(int);
__managed__ int total;
volatile int sink;

__global__ void produce(int *out, int stride = 1) { out[stride * (blockIdx.x * blockDim.x + threadIdx.x)] = 7; }
__global__ void consume(const int *in) {
    if (in[threadIdx.x] < 0) total = 1;  // FINDS(graph_branches, race) FINDS(per_thread_streams, race)
}
__global__ void count() { atomicAdd(&total, 1); }

struct Setting {
    int *device, *pinned, *managed;
    cudaStream_t first, second;
    cudaEvent_t event;

    Setting() {
        cudaMalloc(&device, BYTES);
        cudaMemset(device, 0, BYTES);
        cudaMallocHost(&pinned, BYTES);
        cudaMallocManaged(&managed, BYTES);
        cudaStreamCreate(&first);
        cudaStreamCreate(&second);
        cudaEventCreate(&event);
        cudaDeviceSynchronize();
    }
    ~Setting() {
        cudaFree(device);
        cudaFreeHost(pinned);
        cudaFree(managed);
    }
};

SCENARIO(managed_read, stream_race) {
    Setting s;
    produce<<<N / 256, 256>>>(s.managed);
    WHEN_ORDERED(cudaDeviceSynchronize());
    for (int i = 0; i < N; ++i) sink = s.managed[i];  // FINDS(managed_read, race)
}

SCENARIO(managed_variable, stream_race) {
    total = 0;
    count<<<1, 32>>>();
    WHEN_ORDERED(cudaStreamSynchronize(0));
    sink = total;  // FINDS(managed_variable, race)
}

SCENARIO(other_bytes_of_the_page, stream_race) {
    Setting s;
    produce<<<1, 64>>>(s.managed, 2);
    for (int i = 1; i < 128; i += 2) s.managed[i] = i;
    WHEN_ORDERED(cudaDeviceSynchronize());
    s.managed[126] = 0;  // FINDS(other_bytes_of_the_page, race)
}

SCENARIO(loop_runs_into_the_other_half, stream_race) {
    Setting s;
    cudaMemcpyAsync(s.pinned, s.device, 1600, cudaMemcpyDeviceToHost, s.first);
    cudaMemcpyAsync(s.pinned + 400, s.device, 1600, cudaMemcpyDeviceToHost, s.second);
    cudaStreamSynchronize(s.first);
    for (int i = 0; i < (arguments[0] ? 400 : 401); ++i) sink = s.pinned[i];  // FINDS(loop_runs_into_the_other_half, race)
}

SCENARIO(source_reused, stream_race) {
    Setting s;
    cudaMemcpyAsync(s.device, s.pinned, BYTES, cudaMemcpyHostToDevice, s.first);
    cudaEventRecord(s.event, s.first);
    for (int i = 0; i < N; ++i) sink = s.pinned[i];
    WHEN_ORDERED(cudaEventSynchronize(s.event));
    memset(s.pinned, 1, BYTES);  // FINDS(source_reused, race)
}

SCENARIO(wrong_stream_awaited, stream_race) {
    Setting s;
    cudaMemcpyAsync(s.pinned, s.device, BYTES, cudaMemcpyDeviceToHost, s.first);
    cudaStreamSynchronize(s.second);
    WHEN_ORDERED(cudaStreamSynchronize(s.first));
    sink = s.pinned[N - 1];  // FINDS(wrong_stream_awaited, race)
}

SCENARIO(query_ignored, stream_race) {
    Setting s;
    cudaMemcpyAsync(s.pinned, s.device, BYTES, cudaMemcpyDeviceToHost, s.first);
    WHEN_ORDERED(while (cudaStreamQuery(s.first) == cudaErrorNotReady) {});
    cudaStreamQuery(s.first);
    sink = s.pinned[0];  // FINDS(query_ignored, race)
}

SCENARIO(written_to_a_file, stream_race) {
    Setting s;
    FILE *file = tmpfile();
    cudaMemcpyAsync(s.pinned, s.device, 100, cudaMemcpyDeviceToHost, s.first);
    EXPECT(write(fileno(file), s.pinned + 25, 100) == 100);
    WHEN_ORDERED(cudaStreamSynchronize(s.first));
    EXPECT(fwrite(s.pinned, 1, BYTES, file) == BYTES);  // FINDS(written_to_a_file, race)
}

SCENARIO(registered, stream_race) {
    Setting s;
    int *own = (int *)aligned_alloc(4096, BYTES);
    OK(cudaHostRegister(own, BYTES, 0));
    cudaMemcpyAsync(own, s.device, BYTES, cudaMemcpyDeviceToHost, s.first);
    WHEN_ORDERED(cudaStreamSynchronize(s.first));
    sink = own[9];  // FINDS(registered, race)
    OK(cudaHostUnregister(own));
    own[9] = 0;
}

SCENARIO(callback_on_another_stream, stream_race) {
    Setting s;
    cudaMemcpyAsync(s.pinned, s.device, BYTES, cudaMemcpyDeviceToHost, s.first);
    cudaLaunchHostFunc(arguments[0] ? s.first : s.second, [](void *pinned) {
        sink = *(int *)pinned;  // FINDS(callback_on_another_stream, race)
    }, s.pinned);
}

SCENARIO(told_by_a_callback, stream_race) {
    Setting s;
    std::atomic<bool> is_done{false};
    auto tell = [](void *flag) { *(std::atomic<bool> *)flag = true; };
    cudaLaunchHostFunc(s.first, tell, &is_done);
    cudaMemcpyAsync(s.pinned, s.device, BYTES, cudaMemcpyDeviceToHost, s.first);
    WHEN_ORDERED(is_done = false, cudaLaunchHostFunc(s.first, tell, &is_done));
    while (!is_done) {}
    sink = s.pinned[0];  // FINDS(told_by_a_callback, race)
}

SCENARIO(another_thread, stream_race) {
    Setting s;
    produce<<<1, 32, 0, s.first>>>(s.managed);
    std::thread([&] {
        WHEN_ORDERED(cudaStreamSynchronize(s.first));
        sink = s.managed[0];  // FINDS(another_thread, race)
    }).join();
}

SCENARIO(per_thread_streams, stream_race) {
    Setting s;
    std::thread([&] {
        produce<<<1, 32, 0, cudaStreamPerThread>>>(s.device);
        WHEN_ORDERED(cudaStreamSynchronize(cudaStreamPerThread));
    }).join();
    consume<<<1, 32, 0, cudaStreamPerThread>>>(s.device);
}

SCENARIO(freed_on_another_stream, stream_race) {
    Setting s;
    int *pooled;
    cudaMallocAsync(&pooled, BYTES, s.first);
    produce<<<1, 32, 0, s.first>>>(pooled);
    WHEN_ORDERED(cudaEventRecord(s.event, s.first), cudaStreamWaitEvent(s.second, s.event));
    cudaFreeAsync(pooled, s.second);  // FINDS(freed_on_another_stream, race)
}

SCENARIO(graph_branches, stream_race) {
    Setting s;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(s.first, cudaStreamCaptureModeGlobal);
    cudaEventRecord(s.event, s.first);
    produce<<<1, 32, 0, s.first>>>(s.device);
    WHEN_ORDERED(cudaEventRecord(s.event, s.first));
    cudaStreamWaitEvent(s.second, s.event);
    consume<<<1, 32, 0, s.second>>>(s.device);
    cudaEventRecord(s.event, s.second);
    cudaStreamWaitEvent(s.first, s.event);
    OK(cudaStreamEndCapture(s.first, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, s.first));
    WHEN_ORDERED(OK(cudaGraphLaunch(executable, s.first)));
}

SCENARIO(pageable_copy_has_not_arrived, stream_race) {
    Setting s;
    cudaStream_t side;
    static int host[N];
    cudaStreamCreateWithFlags(&side, arguments[0] ? cudaStreamDefault : cudaStreamNonBlocking);
    cudaMemcpy(s.device, host, BYTES, cudaMemcpyHostToDevice);
    cudaMemsetAsync(s.device, 0, 4, side);  // FINDS(pageable_copy_has_not_arrived, race)
}

SCENARIO(pool_memory_given_to_cudaFree, stream_race) {
    Setting s;
    int *pooled, *unused;
    cudaMallocAsync(&pooled, BYTES, s.first);
    produce<<<1, 32, 0, s.first>>>(pooled);
    WHEN_ORDERED(cudaStreamSynchronize(s.first));
    cudaFree(pooled);  // FINDS(pool_memory_given_to_cudaFree, race)
    cudaMallocAsync(&unused, BYTES, s.first);
    cudaFree(unused);
}

SCENARIO(idle_stream_awaited, stream_race) {
    Setting s;
    produce<<<1, 32>>>(s.managed);
    cudaStreamSynchronize(arguments[0] ? 0 : s.first);
    sink = s.managed[0];  // FINDS(idle_stream_awaited, race)
}

SCENARIO(queries_ignored_after_a_sleep, stream_race) {
    Setting s;
    for (int i = 0; i < 4; ++i) {
        produce<<<1, 32, 0, s.first>>>(s.managed);
        usleep(i ? 0 : 150000);
        cudaStreamQuery(s.first);
    }
    WHEN_ORDERED(while (cudaStreamQuery(s.first)) produce<<<1, 32, 0, s.first>>>(s.managed));
    sink = s.managed[0];  // FINDS(queries_ignored_after_a_sleep, race)
}

__global__ void alternate(int *out, int first) {
    for (int i = 2 * threadIdx.x + first; i < N; i += 2 * blockDim.x) out[i] = i;
}

SCENARIO(stream_made_after_the_launch, stream_race) {
    int *device;
    cudaStream_t side;
    cudaMalloc(&device, BYTES);
    alternate<<<1, 32>>>(device, 0);
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaMemsetAsync(device + (arguments[0] ? 1001 : 1000), 0, 4, side);  // FINDS(stream_made_after_the_launch, race)
    cudaFree(device);
}

SCENARIO(ends_of_a_registered_block, stream_race) {
    Setting s;
    int *own = (int *)malloc(400), *neighbour = (int *)malloc(400);
    OK(cudaHostRegister(own, 400, 0));
    cudaMemcpyAsync(own, s.device, 396, cudaMemcpyDeviceToHost, s.first);
    FILE *file = tmpfile();
    *neighbour = own[99] = 1;
    EXPECT(fprintf(file, "%d", *neighbour) == 1 && !fflush(file));
    WHEN_ORDERED(cudaStreamSynchronize(s.first));
    sink = own[98];  // FINDS(ends_of_a_registered_block, race)
    OK(cudaHostUnregister(own));
}

SCENARIO(registered_ranges_share_a_page, stream_race) {
    Setting s;
    alignas(64) static int rows[3][4];
    OK(cudaHostRegister(rows[0], 16, 0));
    OK(cudaHostRegister(rows[2], 16, 0));
    cudaMemcpyAsync(rows[0], s.device, 16, cudaMemcpyDeviceToHost, s.first);
    cudaMemcpyAsync(rows[2], s.device, 16, cudaMemcpyDeviceToHost, s.second);
    cudaStreamSynchronize(s.second);
    rows[1][0] = *(volatile int *)rows[2];
    WHEN_ORDERED(cudaStreamSynchronize(s.first));
    sink = *(volatile int *)rows[0];  // FINDS(registered_ranges_share_a_page, race)
}

SCENARIO(columns_of_one_matrix, stream_race) {
    Setting s;
    for (int column = 0; column < 32; ++column)
        cudaMemset2DAsync(s.device + column, 256, 0, 4, 32, column % 2 ? s.first : s.second);
    cudaMemsetAsync(s.device + 640 + (arguments[0] ? 33 : 1), 0, 4, s.second);  // FINDS(columns_of_one_matrix, race)
}
