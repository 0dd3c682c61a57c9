"""cuBLAS's interface, from which come kitlib's headers for it, its stub and the stand-in's table.

The real library is a wheel of 400 MB. Names, numbers and parameters are the same, so a program that is built with
these headers also runs with it.
"""

import itertools
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

VERSION = 130_100
LIBRARIES = ("libcublas", "libcublasLt")
MAJOR = VERSION // 10_000

_ELEMENTS = {"S": "float", "D": "double", "C": "cuComplex", "Z": "cuDoubleComplex", "H": "__half"}
_REALS = {"S": "float", "D": "double", "C": "float", "Z": "double", "H": "__half"}
_SHORT_TYPES = {"Op": "cublasOperation_t", "Type": "cudaDataType", "Stride": "long long"}
# A routine whose name ends in one of these has a symbol with _v2, unless it takes halves.
_V2 = "amax amin asum axpy copy dot dotu dotc nrm2 rot rotg rotm rotmg scal swap gemv gemm"
_OF_SCALARS = ("rotg", "rotmg")

_X = "const T* x, I incx"
_X_AND_Y = "T* x, I incx, T* y, I incy"
_PRODUCT = "Op transa, Op transb, I m, I n, I k"
_GEMV = "Op trans, I m, I n, const T* alpha"
_EX_X = "const void* x, Type xType, I incx"
_EX_X_AND_Y = "void* x, Type xType, I incx, void* y, Type yType, I incy"
_EX_DOT = f"I n, {_EX_X}, const void* y, Type yType, I incy, void* result, Type resultType, Type execution"
_EX_NORM = f"I n, {_EX_X}, void* result, Type resultType, Type execution"
_EX_A_AND_B = "const void* A, Type AType, I lda, const void* B, Type BType, I ldb"
_EX_END = "cublasComputeType_t computeType, cublasGemmAlgo_t algo"
_GEMM = f"{_PRODUCT}, const T* alpha, const T* A, I lda, const T* B, I ldb, const T* beta, T* C, I ldc"
_GEMM_BATCHED = (
    f"{_PRODUCT}, const T* alpha, const T* const* A, I lda, const T* const* B, I ldb, const T* beta, "
    "T* const* C, I ldc, I count"
)
_GEMM_STRIDED = (
    f"{_PRODUCT}, const T* alpha, const T* A, I lda, Stride strideA, const T* B, I ldb, Stride strideB, "
    "const T* beta, T* C, I ldc, Stride strideC, I count"
)
_GEMM_OF_TYPES = f"{_PRODUCT}, const T* alpha, {_EX_A_AND_B}, const T* beta, void* C, Type CType, I ldc"

# The operation, its names with the letter of each one's element type, and its parameters after the handle.
# T is the element, R its real part, and I an int or, in the 64-bit form, an int64_t.
_FAMILIES = [
    ("amax", "Isamax:S Idamax:D Icamax:C Izamax:Z", f"I n, {_X}, I* result"),
    ("amin", "Isamin:S Idamin:D Icamin:C Izamin:Z", f"I n, {_X}, I* result"),
    ("asum", "Sasum Dasum Scasum:C Dzasum:Z", f"I n, {_X}, R* result"),
    ("nrm2", "Snrm2 Dnrm2 Scnrm2:C Dznrm2:Z", f"I n, {_X}, R* result"),
    ("dot", "Sdot Ddot Cdotu Zdotu", f"I n, {_X}, const T* y, I incy, T* result"),
    ("dotc", "Cdotc Zdotc", f"I n, {_X}, const T* y, I incy, T* result"),
    ("axpy", "Saxpy Daxpy Caxpy Zaxpy", f"I n, const T* alpha, {_X}, T* y, I incy"),
    ("copy", "Scopy Dcopy Ccopy Zcopy", f"I n, {_X}, T* y, I incy"),
    ("swap", "Sswap Dswap Cswap Zswap", f"I n, {_X_AND_Y}"),
    ("scal", "Sscal Dscal Cscal Zscal", "I n, const T* alpha, T* x, I incx"),
    ("scal", "Csscal Zdscal", "I n, const R* alpha, T* x, I incx"),
    ("rot", "Srot Drot Crot Zrot", f"I n, {_X_AND_Y}, const R* c, const T* s"),
    ("rot", "Csrot Zdrot", f"I n, {_X_AND_Y}, const R* c, const R* s"),
    ("rotm", "Srotm Drotm", f"I n, {_X_AND_Y}, const T* param"),
    ("rotg", "Srotg Drotg Crotg Zrotg", "T* a, T* b, R* c, T* s"),
    ("rotmg", "Srotmg Drotmg", "T* d1, T* d2, T* x1, const T* y1, T* param"),
    ("amax", "IamaxEx", f"I n, {_EX_X}, I* result"),
    ("amin", "IaminEx", f"I n, {_EX_X}, I* result"),
    ("asum", "AsumEx", _EX_NORM),
    ("nrm2", "Nrm2Ex", _EX_NORM),
    ("dot", "DotEx", _EX_DOT),
    ("dotc", "DotcEx", _EX_DOT),
    ("axpy", "AxpyEx", f"I n, const void* alpha, Type alphaType, {_EX_X}, void* y, Type yType, I incy, Type execution"),
    ("copy", "CopyEx", f"I n, {_EX_X}, void* y, Type yType, I incy"),
    ("swap", "SwapEx", f"I n, {_EX_X_AND_Y}"),
    ("scal", "ScalEx", "I n, const void* alpha, Type alphaType, void* x, Type xType, I incx, Type execution"),
    ("rot", "RotEx", f"I n, {_EX_X_AND_Y}, const void* c, const void* s, Type sType, Type execution"),
    ("rotm", "RotmEx", f"I n, {_EX_X_AND_Y}, const void* param, Type paramType, Type execution"),
    ("gemv", "Sgemv Dgemv Cgemv Zgemv", f"{_GEMV}, const T* A, I lda, {_X}, const T* beta, T* y, I incy"),
    (
        "gemv",
        "SgemvBatched DgemvBatched CgemvBatched ZgemvBatched",
        f"{_GEMV}, const T* const* A, I lda, const T* const* x, I incx, const T* beta, T* const* y, I incy, I count",
    ),
    (
        "gemv",
        "SgemvStridedBatched DgemvStridedBatched CgemvStridedBatched ZgemvStridedBatched",
        f"{_GEMV}, const T* A, I lda, Stride strideA, {_X}, Stride stridex, const T* beta, T* y, I incy, "
        "Stride stridey, I count",
    ),
    ("gemm", "Sgemm Dgemm Cgemm Zgemm Hgemm Cgemm3m Zgemm3m", _GEMM),
    ("gemm", "SgemmBatched DgemmBatched CgemmBatched ZgemmBatched HgemmBatched Cgemm3mBatched", _GEMM_BATCHED),
    (
        "gemm",
        " ".join(f"{start}StridedBatched" for start in ["Sgemm", "Dgemm", "Cgemm", "Zgemm", "Hgemm", "Cgemm3m"]),
        _GEMM_STRIDED,
    ),
    ("gemm", "SgemmEx CgemmEx Cgemm3mEx", _GEMM_OF_TYPES),
    ("gemm", "GemmEx", f"{_GEMM_OF_TYPES.replace('T*', 'void*')}, {_EX_END}"),
    (
        "gemm",
        "GemmBatchedEx",
        f"{_PRODUCT}, const void* alpha, const void* const* A, Type AType, I lda, const void* const* B, Type BType, "
        f"I ldb, const void* beta, void* const* C, Type CType, I ldc, I count, {_EX_END}",
    ),
    (
        "gemm",
        "GemmStridedBatchedEx",
        f"{_PRODUCT}, const void* alpha, const void* A, Type AType, I lda, Stride strideA, const void* B, Type BType, "
        f"I ldb, Stride strideB, const void* beta, void* C, Type CType, I ldc, Stride strideC, I count, {_EX_END}",
    ),
    (
        "geam",
        "Sgeam Dgeam Cgeam Zgeam",
        "Op transa, Op transb, I m, I n, const T* alpha, const T* A, I lda, const T* beta, const T* B, I ldb, "
        "T* C, I ldc",
    ),
]
# What kitlib does not compute, by the letters of its element types. A program that calls one of these builds, and
# is stopped at the call.
_OTHERS_V2 = {
    "SDCZ": "gbmv symv syr syr2 tbmv tbsv tpmv tpsv trmv trsv symm syrk syr2k trmm trsm",
    "SD": "ger sbmv spmv spr spr2",
    "CZ": "gerc geru hbmv hemv her her2 hpmv hpr hpr2 hemm herk her2k",
}
_OTHERS = {
    "SDCZ": "dgmm syrkx trsmBatched getrfBatched getriBatched getrsBatched geqrfBatched gelsBatched "
    "matinvBatched tpttr trttp",
    "SD": "gemmGroupedBatched",
    "CZ": "herkx",
    "C": "herkEx herk3mEx syrkEx syrk3mEx",
    ("HSH", "HSS", "TST", "TSS"): "gemvBatched gemvStridedBatched",
    ("",): "RotgEx RotmgEx GemmGroupedBatchedEx GetCudartVersion LoggerConfigure GetLoggerCallback SetLoggerCallback "
    "GetEmulationStrategy SetEmulationStrategy",
    ("Lt",): "Matmul MatmulAlgoGetHeuristic MatmulDescCreate MatmulDescDestroy MatmulDescSetAttribute "
    "MatmulDescGetAttribute MatmulPreferenceCreate MatmulPreferenceDestroy MatmulPreferenceSetAttribute "
    "MatrixLayoutCreate MatrixLayoutDestroy MatrixLayoutSetAttribute MatrixLayoutGetAttribute MatrixTransform",
}
_HEADER = Path(__file__).with_name("cublas.h")
_HELPERS_V2 = "Create Destroy GetVersion SetWorkspace SetStream GetStream SetPointerMode GetPointerMode"
_HELPERS = """
    GetProperty GetStatusName GetStatusString SetMathMode GetMathMode SetAtomicsMode GetAtomicsMode SetSmCountTarget
    GetSmCountTarget SetVector GetVector SetMatrix GetMatrix SetVectorAsync GetVectorAsync SetMatrixAsync
    GetMatrixAsync LtCreate LtDestroy
"""
"""These are declared in cublas.h."""


class Parameter(NamedTuple):
    type: str
    name: str


class Routine(NamedTuple):
    name: str
    symbol: str
    operation: str
    parameters: list[Parameter]
    """After the handle."""


def routines() -> Iterator[Routine]:
    """Those that kitlib computes."""
    for operation, names, parameters in _FAMILIES:
        for name, _, letter in (word.partition(":") for word in names.split()):
            letter = letter or name[0]
            v2 = "_v2" * name.endswith(tuple(_V2.split())) * (letter != "H")
            for wide in ("", "_64")[: 1 if operation in _OF_SCALARS else 2]:
                types = {"T": _ELEMENTS.get(letter), "R": _REALS.get(letter), "I": "int64_t" if wide else "int"}
                declared = [_parameter(text, _SHORT_TYPES | types) for text in parameters.split(", ")]
                yield Routine(f"cublas{name}{wide}", f"cublas{name}{v2}{wide}", operation, declared)


def _parameter(text: str, types: dict[str, str | None]) -> Parameter:
    *words, name = text.replace("*", " *").split()
    return Parameter(" ".join(types.get(word) or word for word in words), name)


@cache
def symbols() -> dict[str, str]:
    """The documented name of each of the library's symbols."""
    helpers = {f"cublas{name}_v2": f"cublas{name}" for name in _HELPERS_V2.split()}
    helpers |= {f"cublas{name}": f"cublas{name}" for name in _HELPERS.split()}
    return helpers | _others() | {routine.symbol: routine.name for routine in routines()}


def _others() -> dict[str, str]:
    others = {}
    for v2, table in (("_v2", _OTHERS_V2), ("", _OTHERS)):
        for starts, ends in table.items():
            for start, end, wide in itertools.product(starts, ends.split(), ("", "_64")):
                others[f"cublas{start}{end}{v2}{wide}"] = f"cublas{start}{end}{wide}"
    return others


@cache
def header() -> str:
    """It serves as cublas_v2.h and as cublasLt.h."""
    lines = [f"#define {name} {symbol}" for symbol, name in symbols().items() if symbol != name]
    declarations = [f"cublasStatus_t {symbol}(KITLIB_ANY_PARAMETERS);" for symbol in _others()]
    for routine in routines():
        parameters = "".join(f", {each.type} {each.name}" for each in routine.parameters)
        declaration = f"cublasStatus_t {routine.symbol}(cublasHandle_t handle{parameters});"
        declarations.append(f"KITLIB_IN_CPP({declaration})" if "__half" in parameters else declaration)
    algorithms = [f"CUBLAS_GEMM_ALGO{number} = {number}," for number in range(24)]
    algorithms += [f"CUBLAS_GEMM_ALGO{number}_TENSOR_OP = {100 + number}," for number in range(16)]
    parts = {"NAMES": lines, "ALGORITHMS": algorithms, "ROUTINES": declarations, "VERSION": [str(VERSION)]}
    text = _HEADER.read_text()
    for part, content in parts.items():
        text = text.replace(f"@{part}@", "\n".join(content))
    return text
