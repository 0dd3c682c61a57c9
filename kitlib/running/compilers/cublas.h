/* kitlib's declarations of cuBLAS, for a machine without it. cublas.py fills in what stands between two @. */
#ifndef KITLIB_CUBLAS_H
#define KITLIB_CUBLAS_H
#pragma GCC system_header
/* Programs test these to see whether cuBLAS is included. */
#define CUBLAS_API_H_
#define CUBLAS_V2_H_

#include <stdint.h>

#include <cuComplex.h>
#include <driver_types.h>
#include <library_types.h>

#ifdef __cplusplus
#ifdef KITLIB_STAND_IN
struct __half;
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif
#define KITLIB_ANY_PARAMETERS ...
#define KITLIB_IN_CPP(...) __VA_ARGS__
extern "C" {
#else
#define KITLIB_ANY_PARAMETERS
#define KITLIB_IN_CPP(...)
#endif

#define CUBLAS_VERSION @VERSION@
#define CUBLAS_VER_MAJOR (CUBLAS_VERSION / 10000)
#define CUBLAS_VER_MINOR (CUBLAS_VERSION / 100 % 100)
#define CUBLAS_VER_PATCH (CUBLAS_VERSION % 100)
@NAMES@

typedef struct cublasContext *cublasHandle_t;
typedef cudaDataType cublasDataType_t;
typedef enum {
    CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13, CUBLAS_STATUS_INTERNAL_ERROR, CUBLAS_STATUS_NOT_SUPPORTED,
    CUBLAS_STATUS_LICENSE_ERROR
} cublasStatus_t;
typedef enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C, CUBLAS_OP_CONJG, CUBLAS_OP_HERMITAN = 2 } cublasOperation_t;
typedef enum { CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER, CUBLAS_FILL_MODE_FULL } cublasFillMode_t;
typedef enum { CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT } cublasDiagType_t;
typedef enum { CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT } cublasSideMode_t;
typedef enum { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE } cublasPointerMode_t;
typedef enum { CUBLAS_ATOMICS_NOT_ALLOWED, CUBLAS_ATOMICS_ALLOWED } cublasAtomicsMode_t;
typedef enum {
    CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH,
    CUBLAS_FP32_EMULATED_BF16X9_MATH, CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH = 8,
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
} cublasMath_t;
typedef enum {
    CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_16F_PEDANTIC, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_PEDANTIC,
    CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC, CUBLAS_COMPUTE_32I, CUBLAS_COMPUTE_32I_PEDANTIC,
    CUBLAS_COMPUTE_32F_FAST_16F, CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
    CUBLAS_COMPUTE_32F_EMULATED_16BFX9, CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT
} cublasComputeType_t;
typedef enum {
@ALGORITHMS@
    CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
    CUBLAS_GEMM_DFALT_TENSOR_OP = 99, CUBLAS_GEMM_AUTOTUNE = 999
} cublasGemmAlgo_t;

cublasStatus_t cublasCreate(cublasHandle_t *);
cublasStatus_t cublasDestroy(cublasHandle_t);
cublasStatus_t cublasGetVersion(cublasHandle_t, int *);
cublasStatus_t cublasGetProperty(libraryPropertyType, int *);
const char *cublasGetStatusName(cublasStatus_t);
const char *cublasGetStatusString(cublasStatus_t);
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void *, size_t);

#define KITLIB_SETTING(name, Type) \
    cublasStatus_t cublasSet##name(cublasHandle_t, Type); \
    cublasStatus_t cublasGet##name(cublasHandle_t, Type *);
KITLIB_SETTING(Stream, cudaStream_t)
KITLIB_SETTING(PointerMode, cublasPointerMode_t)
KITLIB_SETTING(MathMode, cublasMath_t)
KITLIB_SETTING(AtomicsMode, cublasAtomicsMode_t)
KITLIB_SETTING(SmCountTarget, int)

#define KITLIB_COPIES(name, ...) \
    cublasStatus_t name(__VA_ARGS__, const void *, int, void *, int); \
    cublasStatus_t name##Async(__VA_ARGS__, const void *, int, void *, int, cudaStream_t);
KITLIB_COPIES(cublasSetVector, int, int)
KITLIB_COPIES(cublasGetVector, int, int)
KITLIB_COPIES(cublasSetMatrix, int, int, int)
KITLIB_COPIES(cublasGetMatrix, int, int, int)

@ROUTINES@

/* Enough of cuBLASLt for a program to build, and to run up to its first product. */

typedef struct cublasLtContext *cublasLtHandle_t;
typedef struct cublasLtMatmulDescOpaque_t *cublasLtMatmulDesc_t;
typedef struct cublasLtMatrixLayoutOpaque_t *cublasLtMatrixLayout_t;
typedef struct cublasLtMatmulPreferenceOpaque_t *cublasLtMatmulPreference_t;
typedef struct { uint64_t data[8]; } cublasLtMatmulAlgo_t;
typedef struct {
    cublasLtMatmulAlgo_t algo;
    size_t workspaceSize;
    cublasStatus_t state;
    float wavesCount;
    int reserved[4];
} cublasLtMatmulHeuristicResult_t;
typedef enum { CUBLASLT_POINTER_MODE_HOST, CUBLASLT_POINTER_MODE_DEVICE } cublasLtPointerMode_t;
typedef enum { CUBLASLT_ORDER_COL, CUBLASLT_ORDER_ROW } cublasLtOrder_t;
typedef enum { CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1 } cublasLtMatmulPreferenceAttributes_t;
typedef enum {
    CUBLASLT_MATRIX_LAYOUT_TYPE, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_MATRIX_LAYOUT_ROWS, CUBLASLT_MATRIX_LAYOUT_COLS,
    CUBLASLT_MATRIX_LAYOUT_LD, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
} cublasLtMatrixLayoutAttribute_t;
typedef enum {
    CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUBLASLT_MATMUL_DESC_POINTER_MODE,
    CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB, CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
    CUBLASLT_MATMUL_DESC_BIAS_POINTER, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER = 11,
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER = 17,
    CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
    CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, CUBLASLT_MATMUL_DESC_FAST_ACCUM = 25, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE
} cublasLtMatmulDescAttributes_t;
typedef enum {
    CUBLASLT_EPILOGUE_DEFAULT = 1, CUBLASLT_EPILOGUE_RELU = 2, CUBLASLT_EPILOGUE_BIAS = 4,
    CUBLASLT_EPILOGUE_RELU_BIAS = 6, CUBLASLT_EPILOGUE_GELU = 32, CUBLASLT_EPILOGUE_GELU_BIAS = 36,
    CUBLASLT_EPILOGUE_GELU_AUX = 160, CUBLASLT_EPILOGUE_GELU_AUX_BIAS = 164, CUBLASLT_EPILOGUE_DGELU = 192,
    CUBLASLT_EPILOGUE_DGELU_BGRAD = 208, CUBLASLT_EPILOGUE_BGRADA = 256, CUBLASLT_EPILOGUE_BGRADB = 512
} cublasLtEpilogue_t;

cublasStatus_t cublasLtCreate(cublasLtHandle_t *);
cublasStatus_t cublasLtDestroy(cublasLtHandle_t);

#ifdef __cplusplus
}
#endif

#if defined(__cplusplus) && !defined(KITLIB_STAND_IN)
/* Older programs give these a data type for the type of the computation. */
static inline cublasComputeType_t kitlibComputeType(cudaDataType type) {
    if (type == CUDA_R_16F) return CUBLAS_COMPUTE_16F;
    if (type == CUDA_R_32I) return CUBLAS_COMPUTE_32I;
    return type == CUDA_R_64F || type == CUDA_C_64F ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
}

#define KITLIB_PRODUCT cublasHandle_t h, cublasOperation_t s, cublasOperation_t t, int m, int n, int k, const void *alpha
static inline cublasStatus_t cublasGemmEx(
    KITLIB_PRODUCT, const void *a, cudaDataType at, int lda, const void *b, cudaDataType bt, int ldb, const void *beta,
    void *c, cudaDataType ct, int ldc, cudaDataType type, cublasGemmAlgo_t algo) {
    return cublasGemmEx(h, s, t, m, n, k, alpha, a, at, lda, b, bt, ldb, beta, c, ct, ldc, kitlibComputeType(type), algo);
}

static inline cublasStatus_t cublasGemmBatchedEx(
    KITLIB_PRODUCT, const void *const *a, cudaDataType at, int lda, const void *const *b, cudaDataType bt, int ldb,
    const void *beta, void *const *c, cudaDataType ct, int ldc, int count, cudaDataType type, cublasGemmAlgo_t algo) {
    return cublasGemmBatchedEx(
        h, s, t, m, n, k, alpha, a, at, lda, b, bt, ldb, beta, c, ct, ldc, count, kitlibComputeType(type), algo);
}

static inline cublasStatus_t cublasGemmStridedBatchedEx(
    KITLIB_PRODUCT, const void *a, cudaDataType at, int lda, long long as, const void *b, cudaDataType bt, int ldb,
    long long bs, const void *beta, void *c, cudaDataType ct, int ldc, long long cs, int count, cudaDataType type,
    cublasGemmAlgo_t algo) {
    return cublasGemmStridedBatchedEx(
        h, s, t, m, n, k, alpha, a, at, lda, as, b, bt, ldb, bs, beta, c, ct, ldc, cs, count, kitlibComputeType(type), algo);
}
#endif
#endif
