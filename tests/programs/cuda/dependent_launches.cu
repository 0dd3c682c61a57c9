// Kernels that may start before the previous one has ended.
#include "scenarios.h"

enum Use { READ_RESULT, READ_GAP, OVERWRITE_INPUT };

template <bool lets_start> __global__ void produce(const int *in, int *made)
{
    if (lets_start) cudaTriggerProgrammaticLaunchCompletion();
    made[2 * threadIdx.x] = in[threadIdx.x];
}

__global__ void consume(int *in, const int *made, int *out, Use use, int waiters)
{
    if (threadIdx.x < waiters) cudaGridDependencySynchronize();
    __syncthreads();
    if (use == OVERWRITE_INPUT) in[threadIdx.x] = 1;  // FINDS(overwrites_early, race)
    else out[threadIdx.x] = made[2 * threadIdx.x + use];  // FINDS(reads_early, race) FINDS(overtakes_two, race)
}

template <bool waits_first> __global__ void between()
{
    if (waits_first) cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
    if (!waits_first) cudaGridDependencySynchronize();
}

void chain(Use use, int waiters, bool lets_start = true, bool waits_on_host = false, void (*middle)() = nullptr)
{
    int *in;
    cudaMalloc(&in, 1024);
    cudaMemset(in, 0, 1024);
    (lets_start ? produce<true> : produce<false>)<<<1, 64>>>(in, in + 64);
    if (waits_on_host) cudaDeviceSynchronize();
    cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t configuration = {1, 64, 0, 0, &attribute, 1};
    if (middle) OK(cudaLaunchKernelEx(&configuration, middle));
    OK(cudaLaunchKernelEx(&configuration, consume, in, in + 64, in + 192, use, waiters));
    cudaFree(in);
}

SCENARIO(reads_early, missing_dependency_wait) { chain(READ_RESULT, 0); }
SCENARIO(overwrites_early, missing_dependency_wait) { chain(OVERWRITE_INPUT, 0); }
SCENARIO(all_wait) { chain(READ_RESULT, 64); }
SCENARIO(one_waits_for_all) { chain(READ_RESULT, 1); }
SCENARIO(reads_other_bytes) { chain(READ_GAP, 0); }
SCENARIO(overwrites_after_the_threads_have_ended) { chain(OVERWRITE_INPUT, 0, false); }
SCENARIO(the_host_has_waited) { chain(READ_RESULT, 0, true, true); }
SCENARIO(overtakes_two, missing_dependency_wait) { chain(READ_RESULT, 0, true, false, between<false>); }
SCENARIO(the_middle_one_has_waited) { chain(READ_RESULT, 0, true, false, between<true>); }
SCENARIO(waits_for_two) { chain(READ_RESULT, 64, true, false, between<false>); }
