// Questions to the runtime. runtime_answers.txt has what an H200 answered, built with -std=c++17 -arch=sm_90.
// One line per question. Each runs in a child of its own, with a 60 s alarm, so one fault spoils no other.
// "waited=1" means that the slow kernel (0.2 s) was over when the call returned.
// The two questions named fault_* may end their own context with an ordinary kernel fault; they come last.
#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

__global__ void slow(int *p, int v) { for (int i = 0; i < 200; ++i) __nanosleep(1000000); *p = v; }
__global__ void put(int *p, int v) { *p = v; }
__global__ void get(const int *p, int *out) { *out = *p; }
__global__ void slow_add(int *p) { int v = *(volatile int *)p; for (int i = 0; i < 100; ++i) __nanosleep(1000000); *p = v + 1; }
__global__ void heap(int *p, size_t n) { void *q = malloc(n); *p = q != nullptr; free(q); }
__global__ void talk(int *p) { if (*p == 12345) printf("x"); }
__device__ __noinline__ int deep(int n, volatile int *above) { volatile int a[16]; a[n & 15] = above[0] + n; a[0] = n; return n ? deep(n - 1, a) + a[n & 15] : 0; }
__global__ void recurse(int *p, int n) { *p = deep(n, p); }

#define E(label, ...) printf(" %s=%s", label, cudaGetErrorName(__VA_ARGS__) + 4)
#define Q(name) void name(); int name##_ = (questions.push_back({#name, name}), 0); void name()
struct Question { const char *name; void (*run)(); };
std::vector<Question> questions;
int *d, *pin, host[4];
cudaStream_t s, t, nb, nb2;  // two blocking, two non-blocking
cudaEvent_t e, f;
cudaGraph_t g, g2;
cudaGraphExec_t x, x2;
const auto GLOBAL = cudaStreamCaptureModeGlobal, RELAXED = cudaStreamCaptureModeRelaxed;
void waited(cudaStream_t on) { printf(" waited=%d", cudaStreamQuery(on) == cudaSuccess); }
void value(int *p) { cudaDeviceSynchronize(); cudaMemcpy(host, p, 4, cudaMemcpyDeviceToHost); printf(" value=%d", host[0]); }
void end(cudaStream_t on) { E("end", cudaStreamEndCapture(on, &g)); }
int *graph_with_allocation(bool frees, unsigned long long flags = 0) {
    int *p;
    cudaStreamBeginCapture(s, GLOBAL); cudaMallocAsync(&p, 4, s); put<<<1, 1, 0, s>>>(p, 7);
    if (frees) cudaFreeAsync(p, s);
    cudaStreamEndCapture(s, &g); cudaGraphInstantiate(&x, g, flags);
    return p;
}

// ---- Who waits
Q(wait_free_of_plain) { int *p; cudaMalloc(&p, 4); slow<<<1, 1, 0, nb>>>(d, 1); cudaFree(p); waited(nb); }
Q(wait_free_of_pool_memory) { int *p; cudaMallocAsync(&p, 4, nb); cudaStreamSynchronize(nb); slow<<<1, 1, 0, nb>>>(d, 1); cudaFree(p); waited(nb); }
Q(wait_free_host) { int *p; cudaMallocHost(&p, 4); slow<<<1, 1, 0, nb>>>(d, 1); cudaFreeHost(p); waited(nb); }
Q(wait_host_unregister) { void *p = aligned_alloc(4096, 4096); cudaHostRegister(p, 4096, 0); slow<<<1, 1, 0, nb>>>(d, 1); cudaHostUnregister(p); waited(nb); }
Q(wait_free_array) { cudaArray_t a; auto c = cudaCreateChannelDesc<int>(); cudaMallocArray(&a, &c, 8, 8); slow<<<1, 1, 0, nb>>>(d, 1); cudaFreeArray(a); waited(nb); }
Q(wait_async_pinned_to_pinned) { slow<<<1, 1, 0, nb>>>(d, 1); cudaMemcpyAsync(pin, pin + 1, 4, cudaMemcpyHostToHost, nb); waited(nb); }
Q(wait_async_pageable_to_pinned) { slow<<<1, 1, 0, nb>>>(d, 1); cudaMemcpyAsync(pin, host, 4, cudaMemcpyHostToHost, nb); waited(nb); }
Q(wait_async_device_to_pageable) { slow<<<1, 1, 0, nb>>>(d, 1); cudaMemcpyAsync(host, d, 4, cudaMemcpyDeviceToHost, nb); waited(nb); }
Q(wait_copy_pageable_to_device) { slow<<<1, 1, 0, s>>>(d, 1); cudaMemcpy(d + 1, host, 4, cudaMemcpyHostToDevice); waited(s); }
Q(wait_copy_device_to_managed) { int *m; cudaMallocManaged(&m, 8); slow<<<1, 1, 0, s>>>(d, 1); cudaMemcpy(m, d, 4, cudaMemcpyDeviceToDevice); waited(s); }
Q(wait_copy_managed_to_managed) { int *m; cudaMallocManaged(&m, 8); m[1] = 0; slow<<<1, 1, 0, s>>>(d, 1); cudaMemcpy(m, m + 1, 4, cudaMemcpyDefault); waited(s); }
Q(wait_memset_managed) { int *m; cudaMallocManaged(&m, 8); slow<<<1, 1, 0, s>>>(d, 1); cudaMemset(m, 0, 4); waited(s); }
Q(wait_graph_copy_to_pageable) {
    cudaStreamBeginCapture(nb, GLOBAL); slow<<<1, 1, 0, nb>>>(d, 1); cudaMemcpyAsync(host, d, 4, cudaMemcpyDeviceToHost, nb); end(nb);
    cudaGraphInstantiate(&x, g); cudaGraphLaunch(x, nb); waited(nb);
}
void done() { printf(" waited=%d", cudaEventQuery(e) == cudaSuccess); }
Q(wait_idle_blocking_stream_for_legacy) { slow<<<1, 1>>>(d, 1); cudaEventRecord(e, 0); cudaStreamSynchronize(s); done(); }
Q(wait_idle_per_thread_stream_for_legacy) { slow<<<1, 1>>>(d, 1); cudaEventRecord(e, 0); cudaStreamSynchronize(cudaStreamPerThread); done(); }
Q(wait_idle_legacy_stream_for_blocking) { slow<<<1, 1, 0, s>>>(d, 1); cudaEventRecord(e, s); cudaStreamSynchronize(0); done(); }
Q(wait_event_in_blocking_stream_for_legacy) { slow<<<1, 1>>>(d, 1); cudaEventRecord(e, 0); cudaEventRecord(f, s); cudaEventSynchronize(f); done(); }
Q(wait_empty_copy) { slow<<<1, 1>>>(d, 1); cudaEventRecord(e, 0); cudaMemcpy(host, d, 0, cudaMemcpyDeviceToHost); done(); }
// ---- Order
Q(order_pageable_copy_then_nonblocking_kernel) {  // How often the kernel reads the word that the copy replaces
    for (size_t n : {size_t(1) << 12, size_t(1) << 14, size_t(1) << 18}) {
        int *p, stale = 0; std::vector<int> h(n); cudaMalloc(&p, 4 * n);
        for (int i = 1; i <= 200; ++i) {
            h[n - 1] = i; cudaMemcpy(p, h.data(), 4 * n, cudaMemcpyHostToDevice);
            get<<<1, 1, 0, nb>>>(p + n - 1, pin); cudaDeviceSynchronize(); stale += *pin != i;
        }
        printf(" stale_of_200_at_%zuKiB=%d", n / 256, stale);
    }
}
Q(order_one_graph_in_two_streams) {
    cudaStreamBeginCapture(nb, GLOBAL); slow_add<<<1, 1, 0, nb>>>(d); end(nb); cudaGraphInstantiate(&x, g);
    cudaGraphLaunch(x, nb); cudaGraphLaunch(x, nb2); value(d);
}
Q(order_memcpy_peer_after_nonblocking) { slow<<<1, 1, 0, nb>>>(d, 5); E("copy", cudaMemcpyPeer(d + 1, 0, d, 0, 4)); value(d + 1); }
Q(order_overlapping_copy) {
    int *p, n = 1 << 22, wrong = 0; std::vector<int> h(n); for (int i = 0; i < n; ++i) h[i] = i;
    cudaMalloc(&p, 4 * n); cudaMemcpy(p, h.data(), 4 * n, cudaMemcpyHostToDevice);
    E("copy", cudaMemcpy(p + 1, p, 4 * (n - 1), cudaMemcpyDeviceToDevice)); cudaMemcpy(h.data(), p, 4 * n, cudaMemcpyDeviceToHost);
    for (int i = 1; i < n; ++i) wrong += h[i] != i - 1;
    printf(" unlike_memmove=%d", wrong);
}
// ---- Capture
Q(capture_event_query) { cudaEventRecord(e, t); cudaDeviceSynchronize(); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaEventQuery(e)); end(nb); }
Q(capture_event_synchronize) { cudaEventRecord(e, t); cudaDeviceSynchronize(); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaEventSynchronize(e)); end(nb); }
Q(capture_relaxed_device_synchronize) { cudaStreamBeginCapture(s, RELAXED); E("call", cudaDeviceSynchronize()); end(s); }
Q(capture_relaxed_legacy_synchronize) { cudaStreamBeginCapture(s, RELAXED); E("call", cudaStreamSynchronize(0)); end(s); }
Q(capture_other_thread_device_synchronize) { cudaStreamBeginCapture(s, cudaStreamCaptureModeThreadLocal); std::thread([] { E("call", cudaDeviceSynchronize()); }).join(); end(s); }
Q(capture_ended_by_other_thread) { cudaStreamBeginCapture(s, GLOBAL); std::thread([] { end(s); }).join(); }
Q(capture_is_legacy_capturing) { cudaStreamCaptureStatus c; cudaStreamBeginCapture(s, GLOBAL); E("call", cudaStreamIsCapturing(0, &c)); end(s); }
Q(capture_nonblocking_memcpy) { cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaMemcpy(host, d, 4, cudaMemcpyDeviceToHost)); end(nb); }
Q(capture_free_null) { cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaFree(0)); end(nb); }
Q(capture_host_register) { void *p = aligned_alloc(4096, 4096); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaHostRegister(p, 4096, 0)); end(nb); }
Q(capture_malloc_array) { cudaArray_t a; auto c = cudaCreateChannelDesc<int>(); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaMallocArray(&a, &c, 8, 8)); end(nb); }
Q(capture_bad_launch) { cudaStreamBeginCapture(nb, GLOBAL); put<<<1, 2048, 0, nb>>>(d, 1); E("launch", cudaGetLastError()); end(nb); }
Q(capture_free_of_plain_memory) { int *p; cudaMalloc(&p, 4); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaFreeAsync(p, nb)); end(nb); }
Q(capture_free_of_pool_memory) { int *p; cudaMallocAsync(&p, 4, nb); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaFreeAsync(p, nb)); end(nb); }
Q(capture_graph_launch) { cudaStreamBeginCapture(nb, GLOBAL); put<<<1, 1, 0, nb>>>(d, 1); cudaStreamEndCapture(nb, &g); cudaGraphInstantiate(&x, g); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaGraphLaunch(x, nb)); end(nb); }
Q(capture_prefetch) { int *m; cudaMallocManaged(&m, 8); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaMemPrefetchAsync(m, 8, {cudaMemLocationTypeDevice, 0}, 0, nb)); end(nb); }
Q(capture_merge) { cudaStreamBeginCapture(nb, GLOBAL); cudaStreamBeginCapture(nb2, GLOBAL); cudaEventRecord(e, nb); E("call", cudaStreamWaitEvent(nb2, e)); end(nb2); end(nb); }
Q(capture_event_used_afterwards) {
    float ms; cudaStreamBeginCapture(nb, GLOBAL); cudaEventRecord(e, nb); put<<<1, 1, 0, nb>>>(d, 1); cudaEventRecord(f, nb); end(nb);
    cudaGraphInstantiate(&x, g); cudaGraphLaunch(x, nb); cudaStreamSynchronize(nb);
    E("wait", cudaStreamWaitEvent(nb2, f)); E("synchronize", cudaEventSynchronize(f)); E("elapsed", cudaEventElapsedTime(&ms, e, f));
}
// ---- Graphs
Q(graph_relaunch_with_unfreed_memory) { graph_with_allocation(false); E("first", cudaGraphLaunch(x, s)); E("second", cudaGraphLaunch(x, s)); }
Q(graph_relaunch_after_free) { int *p = graph_with_allocation(false); for (int i = 0; i < 2; ++i) { E("launch", cudaGraphLaunch(x, s)); E("free", cudaFreeAsync(p, s)); } E("sync", cudaDeviceSynchronize()); }
Q(graph_with_memory_twice) { graph_with_allocation(true); E("instantiate", cudaGraphInstantiate(&x2, g)); E("clone", cudaGraphClone(&g2, g)); }
Q(graph_edges) {
    cudaGraphNode_t a, b, c; cudaGraphCreate(&g, 0); cudaGraphCreate(&g2, 0);
    cudaGraphAddEmptyNode(&a, g, nullptr, 0); cudaGraphAddEmptyNode(&b, g, &a, 1);
    E("repeated", cudaGraphAddDependencies(g, &a, &b, nullptr, 1)); E("foreign", cudaGraphAddEmptyNode(&c, g2, &a, 1));
}
Q(graph_update_2d_memset_size) {
    cudaGraphExecUpdateResultInfo r{}; int *p; cudaMalloc(&p, 1 << 16);
    cudaStreamBeginCapture(s, GLOBAL); cudaMemset2DAsync(p, 512, 0, 16, 2, s); cudaStreamEndCapture(s, &g); cudaGraphInstantiate(&x, g);
    cudaStreamBeginCapture(s, GLOBAL); cudaMemset2DAsync(p, 512, 0, 32, 4, s); cudaStreamEndCapture(s, &g2);
    E("call", cudaGraphExecUpdate(x, g2, &r)); printf(" result=%d", r.result);
}
// ---- Limits, flags and arguments
Q(limit_heap_after_use) { heap<<<1, 1>>>(d, 16); cudaDeviceSynchronize(); E("call", cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20)); heap<<<1, 1>>>(d, 32 << 20); value(d); }
Q(limit_printf_after_use) { talk<<<1, 1>>>(d); cudaDeviceSynchronize(); E("call", cudaDeviceSetLimit(cudaLimitPrintfFifoSize, 16 << 20)); }
Q(limit_defaults) { for (int i = 0; i < 7; ++i) { size_t v = 0; int r = cudaDeviceGetLimit(&v, (cudaLimit)i); printf(" %d=%zu/%d", i, v, r); } }
Q(limit_huge_stack) { E("call", cudaDeviceSetLimit(cudaLimitStackSize, 1 << 20)); }
Q(pool_max_size) {
    cudaMemPoolProps p{}; p.allocType = cudaMemAllocationTypePinned; p.location = {cudaMemLocationTypeDevice, 0}; p.maxSize = 32 << 20;
    cudaMemPool_t pool; void *q; E("create", cudaMemPoolCreate(&pool, &p)); E("allocate_128MiB", cudaMallocFromPoolAsync(&q, 128 << 20, pool, s));
}
Q(bad_flags) { void *p; E("event", cudaEventCreateWithFlags(&e, 64)); E("interprocess", cudaEventCreateWithFlags(&e, cudaEventInterprocess)); E("host_alloc", cudaHostAlloc(&p, 4, 64)); E("device", cudaSetDeviceFlags(1 << 12)); }
Q(prefetch_to_missing_device) { int *m; cudaMallocManaged(&m, 8); E("prefetch", cudaMemPrefetchAsync(m, 8, {cudaMemLocationTypeDevice, 63}, 0, s)); E("advise", cudaMemAdvise(m, 8, cudaMemAdviseSetPreferredLocation, {cudaMemLocationTypeDevice, 63})); }
Q(batch_in_legacy_stream) {
    void *to = d; const void *from = d + 1; size_t n = 4, first = 0; cudaMemcpyAttributes a{}; a.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    E("legacy", cudaMemcpyBatchAsync(&to, &from, &n, 1, &a, &first, 1, 0)); a = {}; E("no_order", cudaMemcpyBatchAsync(&to, &from, &n, 1, &a, &first, 1, s));
}
Q(one_row_with_small_pitch) { E("call", cudaMemcpy2D(d, 4, host, 4, 16, 1, cudaMemcpyHostToDevice)); }
Q(elapsed_not_ready_is_last_error) { float ms; cudaEventRecord(e, s); slow<<<1, 1, 0, s>>>(d, 1); cudaEventRecord(f, s); E("call", cudaEventElapsedTime(&ms, e, f)); E("last", cudaGetLastError()); }
Q(versions) { int r, v; cudaRuntimeGetVersion(&r); cudaDriverGetVersion(&v); printf(" runtime_equals_header=%d driver_at_least_header=%d", r == CUDART_VERSION, v >= CUDART_VERSION); }
Q(attributes) { for (int i = 1; i < 148; ++i) { int v = 0; if (!cudaDeviceGetAttribute(&v, (cudaDeviceAttr)i, 0) && v) printf(" %d=%d", i, v); } }
// ---- More of each
Q(wait_graph_copy_within_the_host) {
    cudaStreamBeginCapture(nb, GLOBAL); slow<<<1, 1, 0, nb>>>(d, 1); cudaMemcpyAsync(pin, pin + 1, 4, cudaMemcpyHostToHost, nb); end(nb);
    cudaGraphInstantiate(&x, g); cudaGraphLaunch(x, nb); waited(nb);
}
Q(wait_async_pageable_to_device) { slow<<<1, 1, 0, nb>>>(d, 1); cudaMemcpyAsync(d + 1, host, 4, cudaMemcpyHostToDevice, nb); waited(nb); }
Q(wait_async_managed_to_pinned) { int *m; cudaMallocManaged(&m, 8); *m = 0; slow<<<1, 1, 0, nb>>>(d, 1); cudaMemcpyAsync(pin, m, 4, cudaMemcpyDefault, nb); waited(nb); }
Q(wait_async_managed_to_pageable) { int *m; cudaMallocManaged(&m, 8); *m = 0; slow<<<1, 1, 0, nb>>>(d, 1); cudaMemcpyAsync(host, m, 4, cudaMemcpyDefault, nb); waited(nb); }
Q(wait_async_pinned_to_pinned_as_device) { slow<<<1, 1, 0, nb>>>(d, 1); cudaMemcpyAsync(pin, pin + 1, 4, cudaMemcpyDeviceToDevice, nb); waited(nb); }
Q(wait_free_of_graph_memory) { int *p = graph_with_allocation(false); cudaGraphLaunch(x, s); cudaStreamSynchronize(s); slow<<<1, 1, 0, nb>>>(d, 1); cudaFree(p); waited(nb); }
Q(wait_free_of_managed) { int *m; cudaMallocManaged(&m, 8); slow<<<1, 1, 0, nb>>>(d, 1); cudaFree(m); waited(nb); }
Q(wait_free_null) { slow<<<1, 1, 0, nb>>>(d, 1); cudaFree(0); waited(nb); }
Q(wait_stream_destroy) { slow<<<1, 1, 0, nb>>>(d, 1); cudaEventRecord(e, nb); cudaStreamDestroy(nb); done(); }
Q(wait_set_stack_limit) { slow<<<1, 1, 0, nb>>>(d, 1); cudaDeviceSetLimit(cudaLimitStackSize, 8192); waited(nb); }
Q(wait_stream_with_old_work_for_legacy) { put<<<1, 1, 0, s>>>(d + 1, 1); slow<<<1, 1>>>(d, 1); cudaEventRecord(e, 0); cudaStreamSynchronize(s); done(); }
Q(capture_after_wrong_thread) { cudaStreamCaptureStatus c; cudaStreamBeginCapture(s, GLOBAL); std::thread([] { end(s); }).join(); cudaStreamIsCapturing(s, &c); printf(" status=%d", c); end(s); }
Q(capture_relaxed_ended_by_other_thread) { cudaStreamBeginCapture(s, RELAXED); std::thread([] { end(s); }).join(); }
Q(capture_bad_copy) { cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaMemcpyAsync(d, pin, 4096, cudaMemcpyHostToDevice, nb)); end(nb); }
Q(capture_nonblocking_relaxed_device_synchronize) { cudaStreamBeginCapture(nb, RELAXED); E("call", cudaDeviceSynchronize()); end(nb); }
Q(capture_global_legacy_synchronize) { cudaStreamBeginCapture(s, GLOBAL); E("call", cudaStreamSynchronize(0)); end(s); }
Q(capture_other_stream_query) { cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaStreamQuery(nb2)); end(nb); }
Q(capture_unrecorded_event_query) { cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaEventQuery(e)); end(nb); }
Q(capture_elapsed_time) { float ms; cudaEventRecord(e, t); cudaEventRecord(f, t); cudaDeviceSynchronize(); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaEventElapsedTime(&ms, e, f)); end(nb); }
Q(capture_pool_memory_in_other_stream) { int *p; cudaStreamBeginCapture(nb, GLOBAL); E("allocate", cudaMallocAsync(&p, 4, nb2)); E("free", cudaFreeAsync(p, nb2)); end(nb); }
Q(capture_host_unregister) { void *p = aligned_alloc(4096, 4096); cudaHostRegister(p, 4096, 0); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaHostUnregister(p)); end(nb); }
Q(capture_free_host_null) { cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaFreeHost(0)); end(nb); }
Q(capture_memory_info) { size_t a, b; cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaMemGetInfo(&a, &b)); end(nb); }
Q(capture_set_limit) { cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaDeviceSetLimit(cudaLimitStackSize, 8192)); end(nb); }
Q(capture_advise) { int *m; cudaMallocManaged(&m, 8); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaMemAdvise(m, 8, cudaMemAdviseSetReadMostly, {cudaMemLocationTypeDevice, 0})); end(nb); }
Q(capture_attach) { int *m; cudaMallocManaged(&m, 8); cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaStreamAttachMemAsync(nb, m)); end(nb); }
Q(capture_destroy_stream) { cudaStreamBeginCapture(nb, GLOBAL); E("call", cudaStreamDestroy(nb)); E("sync", cudaDeviceSynchronize()); }
Q(capture_double_free) { int *p; cudaStreamBeginCapture(nb, GLOBAL); cudaMallocAsync(&p, 4, nb); E("first", cudaFreeAsync(p, nb)); E("second", cudaFreeAsync(p, nb)); end(nb); }
Q(graph_relaunch_with_auto_free) { int *p = graph_with_allocation(false, cudaGraphInstantiateFlagAutoFreeOnLaunch); E("first", cudaGraphLaunch(x, s)); E("second", cudaGraphLaunch(x, s)); value(p); E("free", cudaFree(p)); }
Q(graph_frees_twice) {
    int *p = graph_with_allocation(false); cudaStreamBeginCapture(s, GLOBAL); E("capture", cudaFreeAsync(p, s)); cudaStreamEndCapture(s, &g2); cudaGraphInstantiate(&x2, g2);
    cudaGraphLaunch(x, s); E("first", cudaGraphLaunch(x2, s)); E("second", cudaGraphLaunch(x2, s));
}
Q(graph_with_memory_as_child) { cudaGraphNode_t a; graph_with_allocation(true); cudaGraphCreate(&g2, 0); E("call", cudaGraphAddChildGraphNode(&a, g2, nullptr, 0, g)); }
Q(graph_update_type) {
    cudaGraphExecUpdateResultInfo r{};
    cudaStreamBeginCapture(s, GLOBAL); cudaMemsetAsync(d, 0, 4, s); cudaStreamEndCapture(s, &g); cudaGraphInstantiate(&x, g);
    cudaStreamBeginCapture(s, GLOBAL); put<<<1, 1, 0, s>>>(d, 1); cudaStreamEndCapture(s, &g2);
    E("call", cudaGraphExecUpdate(x, g2, &r)); printf(" result=%d", r.result);
}
Q(graph_general_nodes) {
    cudaGraphNode_t made, set, used, copied, freed; cudaGraphCreate(&g, 0);
    cudaGraphNodeParams a = {cudaGraphNodeTypeMemAlloc}, b = {cudaGraphNodeTypeMemset}, c = {cudaGraphNodeTypeKernel}, m = {cudaGraphNodeTypeMemcpy}, z = {cudaGraphNodeTypeMemFree};
    a.alloc.poolProps.allocType = cudaMemAllocationTypePinned; a.alloc.poolProps.location = {cudaMemLocationTypeDevice, 0}; a.alloc.bytesize = 8;
    E("allocation", cudaGraphAddNode(&made, g, nullptr, nullptr, 0, &a)); int *p = (int *)a.alloc.dptr, *q = p + 1;
    b.memset.dst = p; b.memset.value = 41; b.memset.elementSize = 4; b.memset.width = b.memset.height = 1;
    E("memset", cudaGraphAddNode(&set, g, &made, nullptr, 1, &b)); void *arguments[] = {&p, &q};
    c.kernel.func = (void *)get; c.kernel.gridDim = c.kernel.blockDim = dim3(1); c.kernel.kernelParams = arguments;
    E("kernel", cudaGraphAddNode(&used, g, &set, nullptr, 1, &c));
    m.memcpy.copyParams.srcPtr = make_cudaPitchedPtr(q, 4, 4, 1); m.memcpy.copyParams.dstPtr = make_cudaPitchedPtr(d, 4, 4, 1); m.memcpy.copyParams.extent = make_cudaExtent(4, 1, 1); m.memcpy.copyParams.kind = cudaMemcpyDefault;
    E("copy", cudaGraphAddNode(&copied, g, &used, nullptr, 1, &m)); z.free.dptr = p; E("free", cudaGraphAddNode(&freed, g, &copied, nullptr, 1, &z));
    cudaGraphInstantiate(&x, g); for (int i = 0; i < 2; ++i) E("launch", cudaGraphLaunch(x, s)); value(d);
}
Q(one_row_in_other_calls) {
    E("no_pitch", cudaMemcpy2D(d, 0, host, 0, 16, 1, cudaMemcpyHostToDevice)); E("memset", cudaMemset2D(d, 4, 0, 16, 1));
    cudaMemcpy3DParms c{}; c.srcPtr = make_cudaPitchedPtr(host, 4, 4, 1); c.dstPtr = make_cudaPitchedPtr(d, 4, 4, 1); c.extent = make_cudaExtent(16, 1, 1); c.kind = cudaMemcpyDefault; E("3d", cudaMemcpy3D(&c));
}
Q(more_bad_flags) {
    void *p = aligned_alloc(4096, 4096), *q; E("register", cudaHostRegister(p, 4096, 64)); E("device_pointer", cudaHostGetDevicePointer(&q, pin, 1));
    E("record", cudaEventRecordWithFlags(e, s, 8)); E("external_record", cudaEventRecordWithFlags(e, s, cudaEventRecordExternal)); E("wait", cudaStreamWaitEvent(s, e, 8)); E("external_wait", cudaStreamWaitEvent(s, e, cudaEventWaitExternal));
    E("graph", cudaGraphCreate(&g, 1)); cudaGraphCreate(&g, 0); E("instantiate", cudaGraphInstantiate(&x, g, 1 << 10)); E("schedule", cudaSetDeviceFlags(3)); E("cache", cudaDeviceSetCacheConfig((cudaFuncCache)9));
    E("carveout", cudaFuncSetAttribute(put, cudaFuncAttributePreferredSharedMemoryCarveout, 101));
}
Q(limit_heap_set_twice) { heap<<<1, 1>>>(d, 16); cudaDeviceSynchronize(); E("same", cudaDeviceSetLimit(cudaLimitMallocHeapSize, 8 << 20)); }
Q(recursion_200_deep_with_64KiB) { cudaDeviceSetLimit(cudaLimitStackSize, 64 << 10); recurse<<<1, 1>>>(d, 200); E("sync", cudaDeviceSynchronize()); }
Q(fault_recursion_200_deep_by_default) { recurse<<<1, 1>>>(d, 200); E("sync", cudaDeviceSynchronize()); }
Q(fault_graph_memory_after_its_free) { int *p = graph_with_allocation(true); cudaGraphLaunch(x, s); cudaStreamSynchronize(s); E("copy", cudaMemcpy(host, p, 4, cudaMemcpyDeviceToHost)); get<<<1, 1, 0, s>>>(p, d); E("kernel", cudaDeviceSynchronize()); }

int main(int count, char **names) {
    for (auto &q : questions) {
        bool is_wanted = count == 1;
        for (int i = 1; i < count; ++i) is_wanted |= !strcmp(names[i], q.name);
        if (!is_wanted) continue;
        printf("%s:", q.name); fflush(stdout);
        if (!fork()) {
            alarm(60);
            setenv("CUDA_MODULE_LOADING", "EAGER", 1);  // a lazy load would wait for the device
            cudaMalloc(&d, 64); cudaMemset(d, 0, 64); cudaMallocHost(&pin, 64); memset(pin, 0, 64);
            cudaStreamCreate(&s); cudaStreamCreate(&t); cudaEventCreate(&e); cudaEventCreate(&f);
            cudaStreamCreateWithFlags(&nb, cudaStreamNonBlocking); cudaStreamCreateWithFlags(&nb2, cudaStreamNonBlocking);
            put<<<1, 1>>>(d, 0); cudaDeviceSynchronize();
            q.run(); fflush(stdout); cudaDeviceSynchronize(); exit(0);
        }
        int status; wait(&status);
        status ? printf(" (child status %d)\n", status) : printf("\n");
    }
}
