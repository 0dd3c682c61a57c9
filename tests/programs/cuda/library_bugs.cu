// Mistakes with cuBLAS and with the driver API.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>

#include "scenarios.h"

const auto N = CUBLAS_OP_N;
float one = 1, zero = 0, host[64];

__global__ void fill(float *values) { values[threadIdx.x] = 1; }

// Row-major, with A of 6 × 10 and B of 10 × 4.
struct Product {
    cublasHandle_t handle;
    float *a = made(60), *b = made(40), *c;

    static float *made(int count) {
        float *values;
        cudaMalloc(&values, count * sizeof(float));
        fill<<<1, count>>>(values);
        return values;
    }
    Product() {
        cudaMalloc(&c, 24 * sizeof(float));
        cublasCreate(&handle);
    }
    ~Product() {
        cudaDeviceSynchronize();
        if (is_computed) cudaMemcpy(host, c, 24 * sizeof(float), cudaMemcpyDeviceToHost);
        cublasDestroy(handle);
        for (float *values : {a, b, c}) cudaFree(values);
    }
    bool is_computed = false;
};

SCENARIO(_right) {
    Product p;
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaDeviceSynchronize();
    cublasSetStream(p.handle, stream);
    // Each stream has two of C's four rows, which lie between those of the other.
    EXPECT(!cublasSgemm(p.handle, N, N, 2, 6, 10, &one, p.b, 4, p.a, 10, &zero, p.c, 4));
    cublasSetStream(p.handle, 0);
    EXPECT(!cublasSgemm(p.handle, N, N, 2, 6, 10, &one, p.b + 2, 4, p.a, 10, &zero, p.c + 2, 4));
    float *managed;
    cudaMallocManaged(&managed, 8);
    managed[0] = 3, managed[1] = 4;
    EXPECT(!cublasSnrm2(p.handle, 2, managed, 1, host) && host[0] == 5);
    cudaFree(managed);
    cublasLtHandle_t light;
    EXPECT(!cublasLtCreate(&light) && !cublasLtDestroy(light));
    if (arguments[0]) cublasStrsm(p.handle, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, N, CUBLAS_DIAG_UNIT, 4, 6, &one, p.b, 4, p.c, 4);
    p.is_computed = true;
}

SCENARIO(leading_dimension_too_large, wrong_leading_dimension) {
    Product p;
    cublasSgemm(p.handle, N, N, 6, 4, 10, &one, p.a, 10, p.b, 10, &zero, p.c, 6);  // FINDS(leading_dimension_too_large, invalid_access)
    p.is_computed = true;
}

SCENARIO(leading_dimension_too_small, wrong_leading_dimension) {
    Product p;
    cublasSgemm(p.handle, N, N, 4, 6, 10, &one, p.b, 4, p.a, 6, &zero, p.c, 4);  // FINDS(leading_dimension_too_small, api_error)
}

SCENARIO(output_too_small, copy_past_end) {
    Product p;
    cublasSgemm(p.handle, N, N, 6, 5, 8, &one, p.a, 6, p.b, 8, &zero, p.c, 6);  // FINDS(output_too_small, invalid_access)
    p.is_computed = true;
}

SCENARIO(bytes_for_a_count, elements_for_bytes) {
    Product p;
    cublasSscal(p.handle, 60 * sizeof(float), &one, p.a, 1);  // FINDS(bytes_for_a_count, invalid_access)
}

SCENARIO(added_to_unwritten_memory, read_before_write) {
    Product p;
    cublasSgemm(p.handle, N, N, 4, 6, 10, &one, p.b, 4, p.a, 10, &one, p.c, 4);  // FINDS(added_to_unwritten_memory, uninitialized_read)
}

SCENARIO(vector_on_the_host, wrong_side_pointer) {
    Product p;
    cublasSaxpy(p.handle, 8, &one, host, 1, p.a, 1);  // FINDS(vector_on_the_host, invalid_access)
}

SCENARIO(result_on_the_device, wrong_side_pointer) {
    Product p;
    cublasSasum(p.handle, 8, p.a, 1, p.c);  // FINDS(result_on_the_device, api_error)
}

SCENARIO(product_in_place, overlapping_copy) {
    Product p;
    cublasSgemm(p.handle, N, N, 4, 4, 4, &one, p.a, 4, p.b, 4, &zero, p.a, 4);  // FINDS(product_in_place, api_error)
}

SCENARIO(handle_left_on_the_default_stream, stream_race) {
    Product p;
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaDeviceSynchronize();
    fill<<<1, 60, 0, stream>>>(p.a);
    cublasSgemm(p.handle, N, N, 4, 6, 10, &one, p.b, 4, p.a, 10, &zero, p.c, 4);  // FINDS(handle_left_on_the_default_stream, race)
}

SCENARIO(freed_matrix_of_a_batch, use_after_free) {
    Product p;
    float *freed = p.made(4), *pointers[] = {p.a, freed, p.c, p.c + 4}, **array;
    cudaFree(freed);
    cudaMalloc(&array, sizeof pointers);
    cudaMemcpy(array, pointers, sizeof pointers, cudaMemcpyHostToDevice);
    cublasSgemmBatched(p.handle, N, N, 2, 2, 2, &one, array, 2, array, 2, &zero, array + 2, 2, 2);  // FINDS(freed_matrix_of_a_batch, invalid_access)
    cudaFree(array);
}

SCENARIO(driver_and_runtime_streams, stream_race) {
    Product p;
    CUstream stream;
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cuMemsetD32Async((CUdeviceptr)p.a, 0, 4, stream);  // FINDS(driver_and_runtime_streams, race)
}

SCENARIO(_no_kernel) {
    cublasHandle_t handle;
    float *values;
    cublasCreate(&handle);
    cudaMalloc(&values, sizeof host);
    cublasSetVector(64, sizeof(float), host, 1, values, 1);
    if (arguments[0]) cublasSscal(handle, atoi(arguments[0]), &one, values, 1);
    cudaFree(values);
    cublasDestroy(handle);
}

SCENARIO(_module) {
    CUcontext context;
    CUmodule module;
    CUfunction function;
    CUdeviceptr values;
    cuInit(0);
    cuCtxCreate(&context, 0, 0);
    EXPECT(!cuModuleLoad(&module, arguments[0]));
    if (cuModuleGetFunction(&function, module, arguments[1])) return;
    cuMemAlloc(&values, 31 * sizeof(int));
    void *parameters[] = {&values};
    cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, nullptr, parameters, nullptr);
    cuMemFree(values);
    cuCtxDestroy(context);
}
