// Prints what the driver API answers. driver_calls.txt has what it printed on an H200.
#include <cstdio>
#include <cstring>
#include <thread>

#include <cuda.h>

const char *name_of(CUresult result) {
    const char *name = "?";
    cuGetErrorName(result, &name);
    return name;
}

#define SHOW(...) printf("%s: %s\n", #__VA_ARGS__, name_of(__VA_ARGS__))
#define VALUE(...) printf("%s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))

const char *PTX = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .u32 step = 3;
.visible .entry add(.param .u64 out, .param .u32 base) {
    .reg .b32 %r<4>;
    .reg .b64 %rd<4>;
    ld.param.u64 %rd1, [out];
    ld.param.u32 %r1, [base];
    ld.global.u32 %r2, [step];
    mov.u32 %r3, %tid.x;
    mad.lo.u32 %r1, %r3, %r2, %r1;
    mul.wide.u32 %rd2, %r3, 4;
    add.u64 %rd3, %rd1, %rd2;
    st.u32 [%rd3], %r1;
    ret;
})";

__global__ void negate(int *values) { values[threadIdx.x] *= -1; }

CUdevice device;
CUcontext context, other;
CUdeviceptr values, pointer;
CUstream stream;
CUmodule module;
CUfunction add;
int number, host[16];
unsigned flags;
size_t size;

void devices_and_contexts() {
    SHOW(cuDeviceGetCount(&number));
    SHOW(cuMemAlloc(&values, 64));
    SHOW(cuDriverGetVersion(&number));
    SHOW(cuInit(1));
    SHOW(cuInit(0));
    SHOW(cuDeviceGet(&device, 9));
    SHOW(cuDeviceGet(&device, 0));
    SHOW(cuDeviceGetAttribute(&number, CU_DEVICE_ATTRIBUTE_WARP_SIZE, device));
    VALUE(number);
    SHOW(cuDeviceGetAttribute(&number, (CUdevice_attribute)999, device));
    SHOW(cuDeviceTotalMem(&size, 9));
    SHOW(cuCtxGetCurrent(&context));
    VALUE(context == nullptr);
    SHOW(cuMemAlloc(&values, 64));
    SHOW(cuCtxSynchronize());
    SHOW(cuCtxPopCurrent(&other));
    SHOW(cuDevicePrimaryCtxRelease(device));
    SHOW(cuCtxCreate(&other, nullptr, 0, device));
    SHOW(cuMemAlloc(&values, 64));
    SHOW(cuMemFree(values));
    SHOW(cuCtxDestroy(other));
    SHOW(cuMemAlloc(&values, 64));
    SHOW(cuDevicePrimaryCtxGetState(device, &flags, &number));
    VALUE(number);
    SHOW(cuDevicePrimaryCtxRetain(&context, device));
    SHOW(cuMemAlloc(&values, 64));
    SHOW(cuCtxPushCurrent(context));
    SHOW(cuCtxGetDevice(&device));
    std::thread([] { SHOW(cuMemAlloc(&values, 64)); }).join();
    std::thread([] { cudaFree(0); SHOW(cuCtxGetCurrent(&other)); VALUE(other == context); }).join();
    std::thread([] { cudaSetDevice(0); SHOW(cuCtxGetCurrent(&other)); VALUE(other == context); }).join();
    SHOW(cuCtxGetLimit(&size, CU_LIMIT_STACK_SIZE));
    VALUE(size);
    const char *text;
    SHOW(cuGetErrorString((CUresult)12345, &text));
    SHOW(cuGetErrorString(CUDA_ERROR_INVALID_CONTEXT, &text));
    puts(text);
}

void memory() {
    SHOW(cuMemAlloc(&values, 0));
    SHOW(cuMemAlloc(&values, size_t(1) << 50));
    SHOW(cuMemAlloc(&values, 64));
    SHOW(cuMemsetD32(values, 0x01020304, 16));
    SHOW(cuMemsetD16(values + 4, 7, 2));
    SHOW(cuMemsetD32(values + 2, 0, 1));
    SHOW(cuMemsetD8(values, 0, 1 << 22));
    SHOW(cuMemsetD2D32(values + 32, 16, 9, 1, 2));
    SHOW(cuMemcpyDtoH(host, values, 64));
    printf("%x %x %x %x %x\n", host[0], host[1], host[8], host[9], host[12]);
    SHOW(cuMemcpyHtoD(values, host, 68));
    SHOW(cuMemcpyHtoD((CUdeviceptr)host, host + 8, 4));
    SHOW(cuMemcpyDtoD(values, values + 32, 4));
    SHOW(cuMemcpy((CUdeviceptr)host, values, 4));
    VALUE(host[0]);
    CUDA_MEMCPY2D rows = {};
    rows.srcMemoryType = CU_MEMORYTYPE_DEVICE, rows.srcDevice = values, rows.srcPitch = 16, rows.srcY = 2;
    rows.dstMemoryType = CU_MEMORYTYPE_HOST, rows.dstHost = host, rows.dstPitch = 8, rows.dstXInBytes = 4;
    rows.WidthInBytes = 4, rows.Height = 2;
    SHOW(cuMemcpy2D(&rows));
    printf("%x %x\n", host[1], host[3]);
    SHOW(cuMemGetAddressRange(&pointer, &size, values + 8));
    VALUE(pointer == values && size == 64);
    SHOW(cuMemGetAddressRange(&pointer, &size, (CUdeviceptr)host));
    SHOW(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, values));
    VALUE(flags);
    SHOW(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)host));
    SHOW(cuMemFree(values + 4));
    SHOW(cuMemFree(0));
    SHOW(cuMemAllocPitch(&pointer, &size, 100, 2, 3));
    SHOW(cuMemAllocPitch(&pointer, &size, 100, 2, 4));
    VALUE(size);
    SHOW(cuMemFree(pointer));
    void *pinned;
    SHOW(cuMemAllocHost(&pinned, 64));
    SHOW(cuMemHostGetDevicePointer(&pointer, pinned, 0));
    VALUE(pointer == (CUdeviceptr)pinned);
    SHOW(cuMemFreeHost(pinned));
    SHOW(cuMemAllocManaged(&pointer, 64, CU_MEM_ATTACH_GLOBAL));
    SHOW(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer));
    VALUE(flags);
    SHOW(cuMemFree(pointer));
}

void modules() {
    SHOW(cuModuleLoadData(&module, ".version 7.0\n.target sm_75\nnonsense;"));
    SHOW(cuModuleLoadData(&module, "nonsense"));
    SHOW(cuModuleLoad(&module, "no such file.ptx"));
    SHOW(cuModuleLoadDataEx(&module, PTX, 0, nullptr, nullptr));
    SHOW(cuModuleGetFunction(&add, module, "subtract"));
    SHOW(cuModuleGetFunction(&add, module, "add"));
    SHOW(cuModuleGetGlobal(&pointer, &size, module, "stride"));
    SHOW(cuModuleGetGlobal(&pointer, &size, module, "step"));
    VALUE(size);
    SHOW(cuMemsetD32(pointer, 5, 1));
    SHOW(cuFuncGetAttribute(&number, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, add));
    VALUE(number);
    SHOW(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1 << 20));
    SHOW(cuOccupancyMaxActiveBlocksPerMultiprocessor(&number, add, 256, 0));
    VALUE(number);
    int blocks;
    SHOW(cuOccupancyMaxPotentialBlockSize(&blocks, &number, add, nullptr, 0, 0));
    VALUE(number);
}

void launches() {
    int base = 100;
    void *arguments[] = {&values, &base};
    SHOW(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    SHOW(cuCtxSynchronize());
    SHOW(cuLaunchKernel(add, 1, 1, 1, 2048, 1, 1, 0, stream, arguments, nullptr));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 16, 1, 1, 1 << 20, stream, arguments, nullptr));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 16, 1, 1, 0, stream, nullptr, nullptr));
    SHOW(cuLaunchKernel(nullptr, 1, 1, 1, 16, 1, 1, 0, stream, arguments, nullptr));
    VALUE(cudaGetLastError());
    CUevent start, stop;
    SHOW(cuEventCreate(&start, 0));
    SHOW(cuEventCreate(&stop, 0));
    SHOW(cuEventRecord(start, stream));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 16, 1, 1, 0, stream, arguments, nullptr));
    struct { CUdeviceptr out; int base; } packed = {values, 200};
    size = 12;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    SHOW(cuLaunchKernel(add, 1, 1, 1, 8, 1, 1, 0, stream, arguments, extra));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 8, 1, 1, 0, stream, nullptr, extra));
    CUlaunchConfig configuration = {1, 1, 1, 4, 1, 1, 0, stream};
    base = 300;
    SHOW(cuLaunchKernelEx(&configuration, add, arguments, nullptr));
    cudaFunction_t of_runtime;
    cudaGetFuncBySymbol(&of_runtime, (const void *)negate);
    SHOW(cuLaunchKernel(of_runtime, 1, 1, 1, 2, 1, 1, 0, stream, arguments, nullptr));
    SHOW(cuEventRecord(stop, stream));
    SHOW(cuMemcpyDtoHAsync(host, values, 64, stream));
    SHOW(cuStreamSynchronize(stream));
    printf("%d %d %d %d\n", host[1], host[3], host[7], host[15]);
    float milliseconds;
    SHOW(cuEventElapsedTime(&milliseconds, start, stop));
    VALUE(milliseconds > 0);

    CUlibrary library;
    CUkernel kernel;
    CUgraph graph;
    CUgraphExec executable;
    SHOW(cuLibraryLoadData(&library, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0));
    SHOW(cuLibraryGetKernel(&kernel, library, "add"));
    SHOW(cuKernelGetFunction(&add, kernel));
    SHOW(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 16, 1, 1, 0, stream, arguments, nullptr));
    SHOW(cuStreamEndCapture(stream, &graph));
    SHOW(cuGraphInstantiate(&executable, graph, 0));
    SHOW(cuGraphLaunch(executable, stream));
    SHOW(cuMemcpyDtoHAsync(host, values, 64, stream));
    SHOW(cuStreamSynchronize(stream));
    VALUE(host[15]);
}

void entry_points() {
    CUresult (*fill)(CUdeviceptr, unsigned, size_t);
    cudaDriverEntryPointQueryResult found;
    VALUE(cudaGetDriverEntryPointByVersion("cuMemsetD32", (void **)&fill, 12000, cudaEnableDefault, &found));
    VALUE(found);
    SHOW(fill(values, 77, 1));
    SHOW(cuMemcpyDtoH(host, values, 4));
    VALUE(host[0]);
    VALUE(cudaGetDriverEntryPointByVersion("cuNothing", (void **)&fill, 12000, cudaEnableDefault, &found));
    VALUE(found);
    VALUE(fill == nullptr);
    CUdriverProcAddressQueryResult status;
    SHOW(cuGetProcAddress("cuNothing", (void **)&fill, 12000, 0, &status));
    VALUE(status);
    SHOW(cuGetProcAddress("cuMemsetD32", (void **)&fill, 99000, 0, &status));
    SHOW(cuGetProcAddress("cuMemsetD32", (void **)&fill, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, &status));
    SHOW(fill(values, 78, 1));
}

int main() {
    devices_and_contexts();
    memory();
    modules();
    launches();
    entry_points();
    SHOW(cuMemFree(values));
    SHOW(cuModuleUnload(module));
    SHOW(cuStreamDestroy(stream));
    SHOW(cuCtxDestroy(context));
    SHOW(cuCtxPopCurrent(&other));
    SHOW(cuDevicePrimaryCtxRelease(device));
}
