// Prints what cuBLAS answers and computes. blas_calls.txt has what it printed on an H200.
#include <cstdio>
#include <vector>

#include <cublas_v2.h>

#define SHOW(...) printf("%s: %s\n", #__VA_ARGS__, cublasGetStatusName(__VA_ARGS__))
#define VALUE(...) printf("%s = %.4g\n", #__VA_ARGS__, (double)(__VA_ARGS__) + 0.0)

template <typename T> T from(int real, int) { return T(real); }
template <> cuComplex from(int real, int imaginary) { return make_cuComplex(real, imaginary); }
template <> cuDoubleComplex from(int real, int imaginary) { return make_cuDoubleComplex(real, imaginary); }
template <typename T> void print(T value) { printf(" %.4g", (float)value + 0.0); }
void print(cuComplex value) { printf(" %.4g%+.4gi", value.x + 0.0, value.y + 0.0); }
void print(cuDoubleComplex value) { printf(" %.4g%+.4gi", value.x + 0.0, value.y + 0.0); }

// Small whole numbers on the device, whose sums are exact in any order.
template <typename T> struct Numbers {
    T *device;
    Numbers(int seed) {
        T host[24];
        for (int i = 0; i < 24; ++i) host[i] = from<T>((i * seed + 1) % 7 - 3, (i + seed) % 3 - 1);
        cudaMalloc(&device, sizeof host);
        cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
    }
    ~Numbers() { cudaFree(device); }
    operator T *() { return device; }
    void show(int count = 12) {
        std::vector<T> host(count);
        cudaMemcpy(host.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost);
        for (T value : host) print(value);
        puts("");
    }
};

template <typename T> T **on_device(std::vector<T *> pointers) {
    T **array;
    cudaMalloc(&array, pointers.size() * sizeof(T *));
    cudaMemcpy(array, pointers.data(), pointers.size() * sizeof(T *), cudaMemcpyHostToDevice);
    return array;
}

__global__ void slow() { for (int i = 0; i < 100; ++i) __nanosleep(1000000); }

cublasHandle_t h;
const auto N = CUBLAS_OP_N, T = CUBLAS_OP_T, C = CUBLAS_OP_C;
const auto F32 = CUDA_R_32F, F16 = CUDA_R_16F, BF16 = CUDA_R_16BF;
const auto ANY = CUBLAS_GEMM_DEFAULT;
float two = 2, one = 1, zero = 0, result;
int index_found;

void level_1() {
    Numbers<float> x(2), y(3);
    SHOW(cublasIsamax(h, 5, x, 2, &index_found)), VALUE(index_found);
    SHOW(cublasIsamin(h, 8, x, 1, &index_found)), VALUE(index_found);
    SHOW(cublasIsamax(h, 5, x, -1, &index_found)), VALUE(index_found);
    SHOW(cublasSasum(h, 8, x, 1, &result)), VALUE(result);
    SHOW(cublasSasum(h, 8, x, 0, &result)), VALUE(result);
    SHOW(cublasSnrm2(h, 8, x, 3, &result)), VALUE(result);
    SHOW(cublasSnrm2(h, 8, x, -1, &result)), VALUE(result);
    SHOW(cublasSdot(h, 6, x, 1, y, -2, &result)), VALUE(result);
    SHOW(cublasSdot(h, 6, x, 0, y, 1, &result)), VALUE(result);
    SHOW(cublasSdot(h, -1, x, 1, y, 1, &result)), VALUE(result);
    SHOW(cublasSaxpy(h, 5, &two, x, 1, y, 2)), y.show();
    SHOW(cublasSaxpy(h, -1, &two, x, 1, y, 1));
    SHOW(cublasSscal(h, 4, &two, x, 3)), x.show();
    SHOW(cublasSscal(h, 4, &two, x, -1)), x.show();
    SHOW(cublasScopy(h, 3, x, -1, y, 1)), y.show();
    SHOW(cublasScopy(h, 3, x, 0, y, 2)), y.show();
    SHOW(cublasSswap(h, 3, x, 2, y, 1)), x.show(), y.show();
    SHOW(cublasSrot(h, 4, x, 1, y, 1, &two, &one)), x.show(), y.show();
    for (float flag : {-2, -1, 0, 1}) {
        float parameters[] = {flag, 2, 1, -1, 3};
        SHOW(cublasSrotm(h, 2, x, 1, y, 1, parameters)), x.show(2), y.show(2);
    }
    for (float first : {3, -8, 0}) {
        float a = first, b = 4, c, s;
        SHOW(cublasSrotg(h, &a, &b, &c, &s)), print(a), print(b), print(c), print(s), puts("");
    }
    for (float first : {4.0f, 0.25f, 1e-9f, -1.0f}) {
        float d1 = first, d2 = 2, x1 = 3, y1 = first == 1e-9f ? 1e-6f : 2, parameters[5] = {};
        SHOW(cublasSrotmg(h, &d1, &d2, &x1, &y1, parameters)), print(d1), print(d2), print(x1);
        for (float each : parameters) print(each);
        puts("");
    }
    int64_t wide;
    SHOW(cublasIsamax_64(h, 8, x, 1, &wide)), VALUE(wide);

    Numbers<cuComplex> u(2), v(3);
    cuComplex product, i = {0, 1};
    SHOW(cublasCdotu(h, 5, u, 1, v, 1, &product)), print(product), puts("");
    SHOW(cublasCdotc(h, 5, u, 1, v, 1, &product)), print(product), puts("");
    SHOW(cublasScasum(h, 5, u, 1, &result)), VALUE(result);
    SHOW(cublasScnrm2(h, 5, u, 1, &result)), VALUE(result);
    SHOW(cublasIcamax(h, 5, u, 1, &index_found)), VALUE(index_found);
    SHOW(cublasCsscal(h, 2, &two, u, 1)), u.show(4);
    SHOW(cublasCrot(h, 2, u, 1, v, 1, &two, &i)), u.show(4), v.show(4);
    cuComplex a = {3, 4}, b = {0, 12}, s;
    SHOW(cublasCrotg(h, &a, &b, &result, &s)), print(a), print(b), print(result), print(s), puts("");

    Numbers<__half> p(2), q(3);
    __half small;
    SHOW(cublasAxpyEx(h, 4, &two, F32, p, F16, 1, q, F16, 1, F32)), q.show(6);
    SHOW(cublasDotEx(h, 4, p, F16, 1, q, F16, 1, &small, F16, F32)), VALUE((float)small);
    SHOW(cublasScalEx(h, 4, &two, F32, p, F16, 1, F32)), p.show(6);
    SHOW(cublasNrm2Ex(h, 4, p, F16, 1, &small, F16, F32)), VALUE((float)small);
}

void products() {
    Numbers<float> a(2), b(3), c(5);
    SHOW(cublasSgemv(h, N, 3, 2, &two, a, 4, b, 2, &one, c, 1)), c.show();
    SHOW(cublasSgemv(h, T, 3, 2, &one, a, 3, b, 1, &zero, c, -1)), c.show();
    SHOW(cublasSgemvStridedBatched(h, N, 2, 2, &one, a, 2, 4, b, 1, 2, &zero, c, 1, 3, 3)), c.show();
    SHOW(cublasSgemm(h, N, N, 2, 3, 4, &two, a, 3, b, 5, &one, c, 4)), c.show();
    SHOW(cublasSgemm(h, T, T, 2, 3, 4, &one, a, 4, b, 3, &zero, c, 2)), c.show();
    SHOW(cublasSgemm(h, N, N, 2, 2, 0, &one, a, 2, b, 1, &two, c, 2)), c.show();
    SHOW(cublasSgemm(h, N, N, 2, 2, 2, &zero, nullptr, 2, nullptr, 2, &two, c, 2)), c.show();
    SHOW(cublasSgemmStridedBatched(h, N, T, 2, 2, 3, &one, a, 2, 6, b, 2, 0, &zero, c, 2, 4, 3)), c.show();
    SHOW(cublasSgeam(h, T, N, 2, 3, &one, a, 3, &two, b, 2, c, 2)), c.show();
    float **as = on_device<float>({a + 4, a}), **bs = on_device<float>({b, b + 8}), **cs = on_device<float>({c + 4, c});
    SHOW(cublasSgemmBatched(h, N, N, 2, 2, 2, &one, as, 2, bs, 2, &zero, cs, 2, 2)), c.show();
    SHOW(cublasSgemvBatched(h, T, 2, 2, &one, as, 2, bs, 1, &one, cs, 1, 2)), c.show();
    SHOW(cublasGemmBatchedEx(h, T, N, 2, 2, 2, &two, (void **)as, F32, 2, (void **)bs, F32, 2, &zero, (void **)cs, F32, 2, 2, CUBLAS_COMPUTE_32F, ANY)), c.show();
    cudaFree(as), cudaFree(bs), cudaFree(cs);

    Numbers<cuDoubleComplex> u(2), v(3), w(5);
    cuDoubleComplex i = {0, 1}, unit = {1, 0};
    SHOW(cublasZgemm(h, C, T, 2, 2, 3, &i, u, 3, v, 2, &unit, w, 2)), w.show(4);
    Numbers<__half> p(2), q(3), r(5);
    __half half_two = 2, half_one = 1;
    SHOW(cublasHgemm(h, N, N, 2, 2, 4, &half_two, p, 2, q, 4, &half_one, r, 2)), r.show(4);
    SHOW(cublasGemmEx(h, N, N, 2, 2, 4, &half_one, p, F16, 2, q, F16, 4, &half_one, r, F16, 2, CUBLAS_COMPUTE_16F, ANY)), r.show(4);
    SHOW(cublasGemmEx(h, N, T, 2, 2, 4, &two, p, F16, 2, q, F16, 2, &zero, c, F32, 2, F32, CUBLAS_GEMM_DEFAULT_TENSOR_OP)), c.show(4);
    SHOW(cublasSgemmEx(h, N, N, 2, 2, 4, &one, p, F16, 2, q, F16, 4, &zero, c, F32, 2)), c.show(4);
    Numbers<__nv_bfloat16> e(2), f(3), g(5);
    SHOW(cublasGemmStridedBatchedEx(h, T, N, 2, 2, 4, &one, e, BF16, 4, 8, f, BF16, 4, 8, &one, g, BF16, 2, 4, 2, CUBLAS_COMPUTE_32F, ANY)), g.show(8);
    Numbers<int8_t> k(2), l(3);
    Numbers<int> m(5);
    int whole_one = 1;
    SHOW(cublasGemmEx(h, T, N, 4, 2, 4, &whole_one, k, CUDA_R_8I, 4, l, CUDA_R_8I, 4, &whole_one, m, CUDA_R_32I, 4, CUBLAS_COMPUTE_32I, ANY)), m.show(8);

    SHOW(cublasSgemm(h, N, N, 4, 2, 2, &one, a, 3, b, 2, &zero, c, 4));
    SHOW(cublasSgemm(h, N, T, 2, 4, 2, &one, a, 2, b, 2, &zero, c, 2));
    SHOW(cublasSgemm(h, N, N, 4, 2, 2, &one, a, 4, b, 2, &zero, c, 2));
    SHOW(cublasSgemm(h, N, N, -1, 2, 2, &one, a, 4, b, 2, &zero, c, 2));
    SHOW(cublasSgemm(h, N, N, 0, 2, 2, &one, a, 0, b, 2, &zero, c, 1));
    SHOW(cublasSgemm(h, (cublasOperation_t)7, N, 2, 2, 2, &one, a, 2, b, 2, &zero, c, 2));
    SHOW(cublasSgemm(h, N, N, 2, 2, 2, nullptr, a, 2, b, 2, &zero, c, 2));
    SHOW(cublasSgemm(nullptr, N, N, 2, 2, 2, &one, a, 2, b, 2, &zero, c, 2));
    SHOW(cublasSgemv(h, N, 3, 2, &one, a, 3, b, 0, &zero, c, 1));
    SHOW(cublasSgemv(h, T, 3, 2, &one, a, 2, b, 1, &zero, c, 1));
    SHOW(cublasSgemmStridedBatched(h, N, N, 2, 2, 2, &one, a, 2, 4, b, 2, 4, &zero, c, 2, 4, -1));
    SHOW(cublasGemmEx(h, N, N, 2, 2, 2, &one, p, F16, 2, b, F32, 2, &zero, c, F32, 2, CUBLAS_COMPUTE_32F, ANY));
    SHOW(cublasGemmEx(h, N, N, 2, 2, 2, &one, a, F32, 2, b, F32, 2, &zero, c, F32, 2, CUBLAS_COMPUTE_16F, ANY));
}

void copies() {
    Numbers<float> x(2);
    float host[8] = {10, 11, 12, 13, 14, 15, 16, 17};
    SHOW(cublasSetVector(3, 4, host, 2, x, 3)), x.show();
    SHOW(cublasSetMatrix(2, 2, 4, host, 4, x, 3)), x.show();
    SHOW(cublasGetMatrix(1, 3, 4, x, 3, host, 2)), print(host[2]), print(host[4]), puts("");
    SHOW(cublasGetVector(2, 4, x, 1, host, 1)), print(host[1]), puts("");
    SHOW(cublasSetVector(3, 4, host, 0, x, 1));
    SHOW(cublasSetMatrix(4, 2, 4, host, 2, x, 4));
    SHOW(cublasSetVector(1 << 22, 4, std::vector<float>(1 << 22).data(), 1, x, 1));
}

void streams_and_modes() {
    Numbers<float> x(2), y(3), scalars(5), workspace(1);
    cudaStream_t stream, given;
    cublasPointerMode_t pointers;
    cublasMath_t math;
    cudaStreamCreate(&stream);
    SHOW(cublasSetStream(h, stream));
    SHOW(cublasGetStream(h, &given)), VALUE(given == stream);
    SHOW(cublasSetMathMode(h, CUBLAS_TF32_TENSOR_OP_MATH));
    SHOW(cublasGetMathMode(h, &math)), VALUE(math);
    SHOW(cublasSetMathMode(h, (cublasMath_t)99));
    SHOW(cublasSetPointerMode(h, (cublasPointerMode_t)2));
    SHOW(cublasSetWorkspace(h, workspace + 1, 64));
    SHOW(cublasSetWorkspace(h, workspace, 96));
    SHOW(cublasSetStream(h, stream));

    slow<<<1, 1, 0, stream>>>();
    SHOW(cublasSdot(h, 4, x, 1, y, 1, &result)), VALUE(cudaStreamQuery(stream));
    SHOW(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE));
    SHOW(cublasGetPointerMode(h, &pointers)), VALUE(pointers);
    slow<<<1, 1, 0, stream>>>();
    SHOW(cublasSdot(h, 4, x, 1, y, 1, scalars)), VALUE(cudaStreamQuery(stream));

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    SHOW(cublasSaxpy(h, 4, scalars, x, 1, y, 1));
    VALUE(cudaStreamEndCapture(stream, &graph));
    cudaGraphInstantiate(&executable, graph);
    for (int launch = 0; launch < 2; ++launch) cudaGraphLaunch(executable, stream), y.show(4);

    SHOW(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_HOST));
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    SHOW(cublasSdot(h, 4, x, 1, y, 1, &result));
    VALUE(cudaStreamEndCapture(stream, &graph));
    slow<<<1, 1, 0, stream>>>();
    SHOW(cublasDestroy(h)), VALUE(cudaStreamQuery(stream));
}

int main() {
    SHOW(cublasCreate(&h));
    puts(cublasGetStatusString(CUBLAS_STATUS_INVALID_VALUE));
    level_1();
    products();
    copies();
    streams_and_modes();
}
