// Pinned and managed memory, flags between host and kernel, and copies of unwritten bytes.
// With a second argument, each scenario is its own correct twin.
#include "scenarios.h"
#define IS_FIXED (arguments[0] != nullptr)

__global__ void total(const int *in, int *sum) {
    atomicAdd(sum, in[threadIdx.x]); // FINDS(accumulator_not_zeroed, uninitialized_read)
}
__global__ void twice(const int *in, int *out) {
    out[threadIdx.x] = 2 * in[threadIdx.x]; // FINDS(half_filled_by_host, uninitialized_read) FINDS(pinned_never_filled, uninitialized_read)
}
__global__ void paint(int *out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) out[y * width + x] = 1;
}
__global__ void unguarded(float *out) {
    out[threadIdx.x] = 1; // FINDS(bytes_or_guard, invalid_access)
}
__global__ void staged(int *out) {
    extern __shared__ int stage[];
    stage[threadIdx.x] = 1; __syncthreads(); out[threadIdx.x] = stage[31 - threadIdx.x]; // FINDS(no_shared_size, invalid_access)
}
__global__ void scatter(const int *places, int *out, bool by_data) {
    if (by_data)
        out[places[threadIdx.x]] = 1;
    else
        atomicExch(out + threadIdx.x, places[0]);
}
struct Padded { char tag; double value; };
__global__ void label(Padded *out, int n) { if (threadIdx.x < n) out[threadIdx.x].tag = 1, out[threadIdx.x].value = 2; }
struct Mailbox { int early, full, late; };
__global__ void post(Mailbox *box, bool fences) { box->early = 1; if (fences) __threadfence_system(); *(volatile int *)&box->full = 1; }
__global__ void post_too_soon(Mailbox *box) { box->early = 1; __threadfence_system(); *(volatile int *)&box->full = 1; box->late = 2; }
__global__ void post_plainly(Mailbox *box) { box->full = 1; }
__global__ void answer(volatile Mailbox *box) { while (!box->full) {} box->late = 1; }

template <class T> T *managed(size_t bytes) { T *p; OK(cudaMallocManaged(&p, bytes)); return p; }
template <class T> T *on_device(size_t bytes) { T *p; OK(cudaMalloc(&p, bytes)); return p; }
Mailbox *mailbox() { Mailbox *box; OK(cudaHostAlloc(&box, sizeof *box, cudaHostAllocMapped)); *box = {}; return box; }
static int host[1024];

SCENARIO(accumulator_not_zeroed, read_before_write) {
    int *in = managed<int>(128), *sum = managed<int>(4);
    for (int i = 0; i < 32; i++) in[i] = i;
    if (IS_FIXED) *sum = 0;
    total<<<1, 32>>>(in, sum);
    OK(cudaDeviceSynchronize());
    EXPECT(!IS_FIXED || *sum == 496);
}

SCENARIO(half_filled_by_host, read_before_write) {
    int *in = managed<int>(128);
    for (int i = 0; i < (IS_FIXED ? 32 : 17); i++) in[i] = 0;
    twice<<<1, 32>>>(in, on_device<int>(128));
}

SCENARIO(pinned_never_filled, read_before_write) {
    int *staging, *in = on_device<int>(128);
    OK(cudaMallocHost(&staging, 128));
    for (int i = 0; i < 32 * IS_FIXED; i++) staging[i] = 0;
    OK(cudaMemcpy(in, staging, 128, cudaMemcpyHostToDevice));
    twice<<<1, 32>>>(in, on_device<int>(128));
}

SCENARIO(host_overruns_by_one, missing_bounds_guard) {
    int *in = managed<int>(128);
    for (int i = 0; i < 33 - IS_FIXED; i++) in[i] = 0;
    twice<<<1, 32>>>(in, on_device<int>(128)); // FINDS(host_overruns_by_one, invalid_access)
}

SCENARIO(host_overruns_a_count, elements_for_bytes) {
    int *in = managed<int>(IS_FIXED ? 1000 : 250);
    for (int i = 0; i < 250; i++) in[i] = i;
    twice<<<1, 32>>>(in, on_device<int>(128)); // FINDS(host_overruns_a_count, invalid_access)
}

SCENARIO(image_rounded_down, grid_too_small) {
    int *image = on_device<int>(4 * 30 * 20), more = IS_FIXED;
    paint<<<dim3(30 / 8 + more, 20 / 8 + more), dim3(8, 8)>>>(image, 30, 20);
    OK(cudaMemcpy(host, image, 4 * 30 * 20, cudaMemcpyDeviceToHost)); // FINDS(image_rounded_down, uninitialized_read)
}

SCENARIO(last_element_left_out, read_before_write) {
    int *row = on_device<int>(4 * 40);
    paint<<<1, 64>>>(row, 39 + IS_FIXED, 1);
    OK(cudaMemcpy(host, row, 4 * 40, cudaMemcpyDeviceToHost)); // FINDS(last_element_left_out, uninitialized_read)
}

SCENARIO(gap_is_not_of_a_scatter, read_before_write) {
    int *places = managed<int>(32), *out = on_device<int>(400);
    for (int i = 0; i < 8; i++) places[i] = i * i;
    scatter<<<1, 8>>>(places, out, IS_FIXED);
    OK(cudaMemcpy(host, out, 400, cudaMemcpyDeviceToHost)); // FINDS(gap_is_not_of_a_scatter, uninitialized_read)
}

SCENARIO(gap_is_more_than_padding, read_before_write) {
    Padded *out = on_device<Padded>(8 * sizeof(Padded));
    label<<<1, 32>>>(out, 7 + IS_FIXED);
    OK(cudaMemcpy(host, out, 8 * sizeof(Padded), cudaMemcpyDeviceToHost)); // FINDS(gap_is_more_than_padding, uninitialized_read)
}

SCENARIO(bytes_or_guard, elements_for_bytes) { unguarded<<<1, IS_FIXED ? 64 : 256>>>(on_device<float>(64 * sizeof(float))); }

SCENARIO(no_shared_size, missing_shared_size) { staged<<<1, 32, IS_FIXED ? 128 : 0>>>(on_device<int>(128)); }

SCENARIO(flag_with_no_release, stream_race) {
    volatile Mailbox *box = mailbox();
    if (IS_FIXED) post<<<1, 1>>>((Mailbox *)box, true); else post_plainly<<<1, 1>>>((Mailbox *)box);
    while (!box->full) {} // FINDS(flag_with_no_release, race)
    EXPECT(box->early == IS_FIXED);
}

SCENARIO(data_before_its_flag, stream_race) {
    volatile Mailbox *box = mailbox();
    post<<<1, 1>>>((Mailbox *)box, true);
    while (IS_FIXED && !box->full) {}
    EXPECT(box->early == 1); // FINDS(data_before_its_flag, race)
}

SCENARIO(data_after_the_release, stream_race) {
    volatile Mailbox *box = mailbox();
    post_too_soon<<<1, 1>>>((Mailbox *)box);
    while (!box->full) {}
    EXPECT(IS_FIXED ? box->early : box->late); // FINDS(data_after_the_release, race)
}

SCENARIO(_kernel_waits_for_host) {
    volatile Mailbox *box = mailbox();
    answer<<<1, 1>>>(box);
    box->full = 1;
    while (!box->late) {}
}
