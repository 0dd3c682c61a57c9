"""Which lane of a warp holds which element of a matrix.

A layout is an array with a row for each lane. The row lists the elements that the lane holds, in the order of its
registers, each by its number in the matrix's row-major order. The layouts of `mma` are those of the PTX manual. Those
of `wmma` are unspecified, yet programs depend on them, so they are the ones that an H100 has.
"""

import re
from typing import NamedTuple

import numpy as np

LANES = 32
_TYPES_BY_BITS = {1: "b1", 4: "s4 u4", 8: "s8 u8 e4m3 e5m2", 16: "f16 bf16", 32: "tf32 f32 s32", 64: "f64"}
BITS = {name: bits for bits, names in _TYPES_BY_BITS.items() for name in names.split()}
"""The room that an element of each type takes."""


class Shape(NamedTuple):
    """A product of an m × k matrix A and a k × n matrix B, added to an m × n matrix C to give D."""

    m: int
    n: int
    k: int

    @classmethod
    def named(cls, name: str) -> "Shape":
        """From a modifier such as m16n8k16."""
        return cls(*map(int, re.findall(r"\d+", name)))

    def of(self, matrix: str) -> tuple[int, int]:
        """The rows and columns of the matrix a, b, c or d."""
        return {"a": (self.m, self.k), "b": (self.k, self.n)}.get(matrix, (self.m, self.n))


def numbered(rows: int, columns: int) -> np.ndarray:
    return np.arange(rows * columns).reshape(rows, columns)


def deal(matrix: np.ndarray, run: int, band: int = 8) -> np.ndarray:
    """Deals a matrix out to the lanes in tiles of eight rows, of which each lane gets `run` neighbours in one row.

    Four lanes share a row. The tiles go down a band of rows, then along it, and then on to the next band.
    """
    rows, columns = matrix.shape
    band = min(band, rows)
    parts = matrix.reshape(rows // band, band // 8, 8, columns // (4 * run), 4, run)
    return np.einsum("bdralt->rlbadt", parts).reshape(LANES, -1)  # band, down, row, along, lane, element


def fragment_layout(matrix: str, shape: Shape, bits: int) -> np.ndarray:
    """The layout of the matrix a, b, c or d, whose elements have that many bits."""
    elements = numbered(*shape.of(matrix))
    run = max(1, 32 // bits) if matrix in "ab" else 2
    # A GPU computes a wide product as the transpose of a tall one, in which A and B change places.
    is_wide = shape.n > shape.m
    if matrix == "a":
        return deal(elements, run, band=8 if is_wide else 16)
    if matrix == "b":
        return deal(elements.T, run, band=16 if is_wide else 8)
    return deal(elements.T if is_wide else elements, run, band=16)


def quad_pair_layout(matrix: str, order: str, bits: int) -> np.ndarray:
    """The layouts of `mma.m8n8k4` on halves, in which each eight lanes compute a product of their own.

    The four products' matrices are numbered one after another. `order` is row or col, for a and b.
    """
    lane = np.arange(LANES)[:, None]
    product = lane // 4 % 4
    place = lane % 4
    half = lane // 16 * 4
    if matrix in "ab":
        element = np.arange(4)
        is_along_k = (matrix, order) in (("a", "row"), ("b", "col"))
        outer = half + (place if is_along_k else element)
        k = element if is_along_k else place
        return 32 * product + (4 * outer + k if matrix == "a" else 8 * k + outer)
    element = np.arange(8)
    if bits == 16:
        return 64 * product + 8 * (half + place) + element
    row = half + (lane & 1) + (element & 2)
    column = (element & 4) + (lane & 2) + (element & 1)
    return 64 * product + 8 * row + column
