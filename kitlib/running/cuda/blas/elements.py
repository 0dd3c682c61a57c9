"""The types of cuBLAS's elements."""

from typing import Any, NamedTuple

import numpy as np

from kitlib.running.cuda.errors import CallError, Error


class Element(NamedTuple):
    name: str
    stored: np.dtype
    computed: np.dtype

    def decode(self, stored: np.ndarray) -> np.ndarray:
        if self is BFLOAT16:
            return (stored.astype(np.uint32) << 16).view(np.float32)
        return stored.astype(self.computed)

    def encode(self, values: Any) -> np.ndarray:
        if self is not BFLOAT16:
            return np.asarray(values).astype(self.stored)
        floats = np.asarray(values, np.float32)
        bits = floats.view(np.uint32)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return np.where(np.isnan(floats), 0x7FFF, nearest_even).astype(self.stored)


def _element(name: str, stored: str, computed: str | None = None) -> Element:
    return Element(name, np.dtype(stored), np.dtype(computed or stored))


FLOAT = _element("CUDA_R_32F", "f4")
DOUBLE = _element("CUDA_R_64F", "f8")
HALF = _element("CUDA_R_16F", "f2", "f4")
BFLOAT16 = _element("CUDA_R_16BF", "u2", "f4")
COMPLEX = _element("CUDA_C_32F", "c8")
DOUBLE_COMPLEX = _element("CUDA_C_64F", "c16")
# NumPy multiplies matrices of doubles far faster than those of integers, and as exactly.
INT8 = _element("CUDA_R_8I", "i1", "f8")
INT32 = _element("CUDA_R_32I", "i4", "f8")
INT64 = _element("CUDA_R_64I", "i8")

_BY_NUMBER = {0: FLOAT, 1: DOUBLE, 2: HALF, 3: INT8, 4: COMPLEX, 5: DOUBLE_COMPLEX, 10: INT32, 14: BFLOAT16}
_OF_COMPUTE_TYPE = {64: HALF, 65: HALF, 70: DOUBLE, 71: DOUBLE, 79: DOUBLE, 72: INT32, 73: INT32}
_OF_COMPUTE_TYPE |= dict.fromkeys([68, 69, 74, 75, 77, 78], FLOAT)
_COMPLEX_OF = {FLOAT: COMPLEX, DOUBLE: DOUBLE_COMPLEX}
_PRODUCTS = {
    *((each, each, each) for each in (HALF, FLOAT, DOUBLE, COMPLEX, DOUBLE_COMPLEX)),
    *((FLOAT, each, each) for each in (HALF, BFLOAT16)),
    *((FLOAT, each, FLOAT) for each in (HALF, BFLOAT16, INT8)),
    (INT32, INT8, INT32),
}
"""The types of the scalars, of A and B, and of C."""


def of_number(data_type: int) -> Element:
    """From a cudaDataType."""
    if data_type not in _BY_NUMBER:
        raise CallError(Error.cudaErrorNotSupported, f"it does not take the data type {data_type}")
    return _BY_NUMBER[data_type]


def of_scalars(compute_type: int, result: Element) -> Element:
    """Of alpha and beta, from a cublasComputeType_t."""
    if compute_type not in _OF_COMPUTE_TYPE:
        raise CallError(Error.cudaErrorNotSupported, f"{compute_type} is not a cublasComputeType_t")
    real = _OF_COMPUTE_TYPE[compute_type]
    return _COMPLEX_OF.get(real, real) if result.stored.kind == "c" else real


def check_product(scalars: Element, a: Element, b: Element, c: Element) -> None:
    if a is not b or (scalars, a, c) not in _PRODUCTS:
        why = f"it cannot multiply {a.name} by {b.name} into {c.name}, computing in {scalars.name}"
        raise CallError(Error.cudaErrorNotSupported, why)
