#include <cassert>
#include <cooperative_groups.h>
#include <cstring>
#include <vector>

#include "scenarios.h"

constexpr int N = 96;
constexpr size_t BYTES = N * sizeof(int);
struct Point { float x, y, z; };
struct View { int *data; };
__device__ int table[N];
int host[N];

__global__ void fill(int *out) {
    out[threadIdx.x] = 1;  // FINDS(allocated_by_count, invalid_access) FINDS(one_too_many, invalid_access) FINDS(host_pointer, invalid_access) FINDS(symbol_as_argument, invalid_access) FINDS(several_bugs, invalid_access) FINDS(managed_overrun, invalid_access)
}
__global__ void clear(int *out) {
    out[blockIdx.x * blockDim.x + threadIdx.x] = 0;  // FINDS(managed_by_count, invalid_access)
}
__global__ void stage() {
    extern __shared__ volatile float tile[];
    tile[threadIdx.x] = 0;  // FINDS(shared_by_count, invalid_access)
}
__global__ void place(Point *points) {
    points[threadIdx.x].y = 1;  // FINDS(structs_allocated_by_count, invalid_access)
}
__global__ void sum_vectors(const int *values, int *out) {
    int sum = 0;
    for (int start = 3; start < 5 + blockIdx.x; start++) {
        int4 four = *(const int4 *)(values + start);  // FINDS(registered_off_alignment, misaligned_access)
        sum += four.x + four.y + four.z + four.w;
    }
    *out = sum;
}
__global__ void tally(int *bins) {
    atomicAdd(&bins[threadIdx.x], 1);  // FINDS(cleared_by_count, uninitialized_read) FINDS(half_cleared, uninitialized_read)
}
__global__ void follow(View view) {
    view.data[0] = 1;  // FINDS(host_pointer_in_struct, invalid_access) FINDS(overrun_through_a_struct, invalid_access)
}
__global__ void insist(int value) {
    assert(value > 0);  // FINDS(sticky_assertion, device_assert) FINDS(managed_after_sticky_error, device_assert)
}
__global__ void meet() {
    cooperative_groups::this_grid().sync();  // FINDS(grid_barrier_in_plain_launch, hardware_exception)
}

template <typename T = int> T *allocate(size_t bytes = BYTES) {
    T *pointer;
    OK(cudaMalloc(&pointer, bytes));
    return pointer;
}

SCENARIO(allocated_by_count, elements_for_bytes) {
    int *out = allocate(N);
    fill<<<1, N>>>(out);
    cudaMemcpy(host, out, BYTES, cudaMemcpyDeviceToHost);  // FINDS(allocated_by_count, api_error)
    cudaFree(out);
}

SCENARIO(structs_allocated_by_count, elements_for_bytes) {
    Point *points = allocate<Point>(N);
    place<<<1, N>>>(points);
    cudaFree(points);
}

SCENARIO(shared_by_count, elements_for_bytes) { stage<<<1, N, N>>>(); }

SCENARIO(one_too_many, missing_bounds_guard) {
    int *out = allocate();
    fill<<<1, N + 1>>>(out);
    cudaFree(out);
}

SCENARIO(cleared_by_count, elements_for_bytes) {
    int *bins = allocate();
    cudaMemset(bins, 0, N);
    tally<<<1, N>>>(bins);
    cudaFree(bins);
}

SCENARIO(half_cleared, read_before_write) {
    int *bins = allocate();
    cudaMemset(bins, 0, BYTES / 2);
    tally<<<1, N>>>(bins);
    cudaFree(bins);
}

SCENARIO(copy_one_too_many, copy_past_end) {
    int *in = allocate(BYTES - 4);
    cudaMemcpy(in, host, BYTES, cudaMemcpyHostToDevice);  // FINDS(copy_one_too_many, api_error)
    cudaFree(in);
}

SCENARIO(host_block_by_count, elements_for_bytes) {
    int *result = (int *)malloc(N), *out = allocate();
    fill<<<1, N>>>(out);
    cudaMemcpy(result, out, BYTES, cudaMemcpyDeviceToHost);  // FINDS(host_block_by_count, api_error)
    cudaFree(out);
}

SCENARIO(vector_one_too_short, copy_past_end) {
    std::vector<int> values(N - 1);
    int *in = allocate();
    OK(cudaMemcpy(in, values.data(), BYTES - 4, cudaMemcpyHostToDevice));
    cudaMemcpy(in, values.data(), BYTES, cudaMemcpyHostToDevice);  // FINDS(vector_one_too_short, api_error)
    cudaFree(in);
}

SCENARIO(rows_allocated_into_the_device, wrong_side_pointer) {
    int **rows = allocate<int *>();
    cudaMalloc(&rows[1], BYTES);  // FINDS(rows_allocated_into_the_device, api_error)
    cudaFree(rows);
}

SCENARIO(overrun_through_a_struct, missing_bounds_guard) {
    follow<<<1, 1>>>({allocate() + N});
}

SCENARIO(copy_of_unwritten_memory, read_before_write) {
    int *out = allocate();
    cudaMemcpy(host, out, BYTES, cudaMemcpyDeviceToHost);  // FINDS(copy_of_unwritten_memory, uninitialized_read)
    cudaFree(out);
}

SCENARIO(copy_of_freed_memory, use_after_free) {
    int *out = allocate();
    cudaFree(out);
    cudaMemcpy(host, out, BYTES, cudaMemcpyDeviceToHost);  // FINDS(copy_of_freed_memory, api_error)
}

SCENARIO(swapped_copy, wrong_side_pointer) {
    int *in = allocate();
    cudaMemcpy(host, in, BYTES, cudaMemcpyHostToDevice);  // FINDS(swapped_copy, api_error)
    cudaFree(in);
}

SCENARIO(wrong_kind_that_a_gpu_forgives, wrong_side_pointer) {
    int *pinned, *out = allocate();
    cudaMallocHost(&pinned, BYTES);
    fill<<<1, N>>>(out);
    OK(cudaMemcpy(pinned, out, BYTES, cudaMemcpyHostToDevice));  // FINDS(wrong_kind_that_a_gpu_forgives, api_error)
}

SCENARIO(managed_by_count, elements_for_bytes) {
    int *managed;
    cudaMallocManaged(&managed, 2048);
    for (int i = 0; i < 2048; ++i) managed[i] = 0;  // FINDS(managed_by_count, invalid_access)
    clear<<<8, 256>>>(managed);
}

SCENARIO(host_pointer, wrong_side_pointer) {
    int on_stack[N];
    fill<<<1, N>>>(on_stack);
}

SCENARIO(host_pointer_in_struct, wrong_side_pointer) {
    std::vector<int> values(N);
    follow<<<1, 1>>>({values.data()});
}

SCENARIO(symbol_as_argument, wrong_side_pointer) { fill<<<1, N>>>(table); }

SCENARIO(device_pointer_written, wrong_side_pointer) {
    int *in = allocate();
    in[5] = 1;  // FINDS(device_pointer_written, invalid_access) FINDS(device_pointer_written, tool_error)
}

SCENARIO(device_pointer_in_memcpy, wrong_side_pointer) {
    volatile size_t size = BYTES;
    memcpy(host, allocate(), size);  // FINDS(device_pointer_in_memcpy, invalid_access) FINDS(device_pointer_in_memcpy, tool_error)
}

SCENARIO(pinned_after_free, use_after_free) {
    int *pinned;
    cudaMallocHost(&pinned, BYTES);
    cudaFreeHost(pinned);
    host[0] = pinned[1];  // FINDS(pinned_after_free, invalid_access) FINDS(pinned_after_free, tool_error)
}

SCENARIO(registered_off_alignment, misaligned_pointer) {
    std::vector<int> values(N);
    int *out;
    cudaMalloc(&out, sizeof(int));
    cudaHostRegister(&values[1], BYTES - sizeof(int), cudaHostRegisterMapped);
    sum_vectors<<<1, 1>>>(&values[1], out);
    cudaDeviceSynchronize();
    cudaHostUnregister(&values[1]);
    cudaFree(out);
}

SCENARIO(managed_overrun, missing_bounds_guard) {
    int *managed;
    cudaMallocManaged(&managed, BYTES);
    fill<<<1, N + 2>>>(managed);
    cudaFree(managed);
}

SCENARIO(inner_free, bad_free) {
    cudaFree(allocate());
    cudaFree(allocate() + 1);  // FINDS(inner_free, invalid_free)
}

SCENARIO(pinned_given_to_cudaFree, bad_free) {
    int *pinned;
    cudaMallocHost(&pinned, BYTES);
    cudaFree(pinned);  // FINDS(pinned_given_to_cudaFree, invalid_free)
}

SCENARIO(leak_before_reset, leak) {
    int *pinned;
    cudaMallocHost(&pinned, BYTES);  // FINDS(leak_before_reset, leak)
    cudaFree(allocate());
    cudaDeviceReset();
}

SCENARIO(several_bugs, launch_exceeds_limit, bad_free, missing_bounds_guard, leak) {
    int *kept, *out = allocate();
    cudaMalloc(&kept, BYTES);  // FINDS(several_bugs, leak)
    fill<<<1, N + 1>>>(out);
    OK(cudaDeviceSynchronize());
    fill<<<1, 2048>>>(out);  // FINDS(several_bugs, api_error)
    OK(cudaFree(out));
    cudaFree(out);  // FINDS(several_bugs, invalid_free)
}

SCENARIO(sticky_assertion) {
    insist<<<1, 1>>>(0);
    OK(cudaGetLastError());
    EXPECT(cudaDeviceSynchronize() == cudaErrorAssert);
    fill<<<1, N>>>(nullptr);
    EXPECT(cudaGetLastError() == cudaErrorAssert);
}

SCENARIO(managed_after_sticky_error) {
    int *managed;
    cudaMallocManaged(&managed, BYTES);
    fill<<<1, N>>>(managed);
    insist<<<1, 1>>>(0);
    EXPECT(cudaDeviceSynchronize() == cudaErrorAssert);
    managed[0] = 2;
}

SCENARIO(grid_barrier_in_plain_launch) {
    meet<<<2, 32>>>();
    EXPECT(cudaDeviceSynchronize() == cudaErrorLaunchFailure);
}

SCENARIO(time_asked_too_early) {
    cudaEvent_t start, stop;
    float milliseconds;
    cudaEventCreate(&start);
    cudaEventCreate(&stop);
    cudaEventRecord(start);
    insist<<<1, 1>>>(1);
    cudaEventRecord(stop);
    cudaEventElapsedTime(&milliseconds, start, stop);  // FINDS(time_asked_too_early, api_error)
}
