"""Makes the tables that a warp follows at each kind of matrix instruction. They are kept for the process's life."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from kitlib.running.engine.codegen.floats import FORMATS
from kitlib.running.engine.codegen.probes import Route
from kitlib.running.engine.matrices.fragments import (
    BITS,
    LANES,
    Shape,
    deal,
    fragment_layout,
    numbered,
    quad_pair_layout,
)
from kitlib.running.engine.matrices.plan_records import (
    OPERAND_BYTES,
    TERMS,
    TO_NEAREST,
    TRAY_STRIDE,
    Arithmetic,
    Operand,
    Product,
    Rearrangement,
)
from kitlib.running.engine.native.library import library
from kitlib.running.records import Record

ROUNDINGS = {"rz": 0, "rn": TO_NEAREST, "rp": 2, "rm": 3}
_FLOATS = FORMATS | {"f32": (8, 23)}  # bits of exponent and of fraction
_WIDEST_PIECE = 16
_REPEATED_BYTES = 32


class Plan(NamedTuple):
    """A record of plan_records.py, and the arrays that it points to."""

    record: np.ndarray
    tables: list[np.ndarray]
    route: Route | None = None

    @property
    def address(self) -> int:
        return self.record.ctypes.data


def _record(kind: type[Record], **fields: int) -> np.ndarray:
    return kind.filled(fields).reshape(1)


class Precision(NamedTuple):
    """Of a sum of small floats. The fields are the Product's."""

    groups: int = 1
    aligned_bits: int = 25
    summed_bits: int = 23


USUAL_PRECISION = Precision()


@dataclass(frozen=True)
class Multiplication:
    """An `mma` or a `wmma.mma`."""

    opcode: str
    shape: Shape
    types: tuple[str, str, str, str]  # of A, B, C and D
    orders: tuple[str, ...]  # row or col, for A and B
    saturates: bool
    rounding: str = ""
    counts_differences: bool = False
    negated: str = ""  # those of a and b that are
    precision: Precision = USUAL_PRECISION
    lanes: int = LANES

    def start_in_tray(self, matrix: str) -> int:
        return "abcd".index(matrix) * OPERAND_BYTES

    def type_of(self, matrix: str) -> str:
        return self.types["abcd".index(matrix)]

    @property
    def is_by_quad_pairs(self) -> bool:
        return self.shape == (8, 8, 4) and self.type_of("a") == "f16"

    @property
    def depth(self) -> int:
        """How many products of small floats a GPU sums before it rounds."""
        return 4 if self.opcode == "wmma" and self.type_of("a") == "tf32" else min(self.shape.k, TERMS)

    def layout(self, matrix: str) -> np.ndarray:
        bits = BITS[self.type_of(matrix)]
        if self.is_by_quad_pairs:
            return quad_pair_layout(matrix, self.orders[0 if matrix == "a" else 1], bits)
        return fragment_layout(matrix, self.shape, bits)

    def fragment_bytes(self, matrix: str) -> int:
        if self.opcode == "wmma" and _is_repeated(matrix, self.type_of(matrix)):
            return _REPEATED_BYTES
        return self.layout(matrix).shape[1] * BITS[self.type_of(matrix)] // 8


def _is_repeated(matrix: str, kind: str) -> bool:
    """wmma gives each lane 16 halves of a factor. Those that it does not need are copies, which products ignore."""
    return matrix in "ab" and kind == "f16"


@cache
def product(multiplication: Multiplication) -> Plan:
    m, n, k = multiplication.shape
    factor = multiplication.type_of("a")
    if factor in _FLOATS:
        arithmetic = Arithmetic.SMALL_FLOATS
    elif factor == "f64":
        arithmetic = Arithmetic.DOUBLES
    else:
        arithmetic = Arithmetic.DIFFERING_BITS if multiplication.counts_differences else Arithmetic.INTEGERS
    described = [_operand(multiplication, matrix) for matrix in "abcd"]
    operands = np.concatenate([plan.record for plan in described])
    record = _record(
        Product,
        step=library("matrices").address("multiply"),
        operands=operands.ctypes.data,
        arithmetic=arithmetic,
        lanes=multiplication.lanes,
        batch=4 if multiplication.is_by_quad_pairs else 1,
        m=m,
        n=n,
        k=k // multiplication.depth * TERMS if factor in _FLOATS else k,
        saturates=multiplication.saturates,
        rounding=ROUNDINGS[multiplication.rounding or "rn"],
        **multiplication.precision._asdict(),
    )
    return Plan(record, [operands, *(table for plan in described for table in plan.tables)], _terms(multiplication))


def _terms(multiplication: Multiplication) -> Route:
    """An element of D is made of a row of A, a column of B and one element of C."""
    m, n, k = multiplication.shape
    layouts = {matrix: multiplication.layout(matrix) for matrix in "abcd"}
    starts = dict(zip("abc", accumulate(map(multiplication.fragment_bytes, "ab"), initial=0), strict=True))

    def route(lane: int, byte: int) -> Iterator[tuple[int, int]]:
        element = layouts["d"][lane, 8 * byte // BITS[multiplication.type_of("d")]]
        row, column = divmod(element, n)
        terms = np.arange(k)
        for matrix, wanted in {"a": row * k + terms, "b": (row // m * k + terms) * n + column, "c": element}.items():
            bits = BITS[multiplication.type_of(matrix)]
            for holder, place in np.argwhere(np.isin(layouts[matrix], wanted)).tolist():
                first = starts[matrix] + place * bits // 8
                yield from ((holder, first + part) for part in range(max(bits // 8, 1)))

    return route


def _operand(multiplication: Multiplication, matrix: str) -> Plan:
    kind = multiplication.type_of(matrix)
    layout = multiplication.layout(matrix)
    exponent_bits, fraction_bits = _FLOATS.get(kind, (0, 0))
    bits = 1 + exponent_bits + fraction_bits if kind in _FLOATS else BITS[kind]
    lane, element = np.indices(layout.shape)
    ignored_bits = BITS[kind] - bits  # the low ones of a tf32
    places = np.zeros(layout.max() + 1, np.uint32)
    fragment_start = lane * TRAY_STRIDE + multiplication.start_in_tray(matrix)
    is_held = layout >= 0
    places[layout[is_held]] = np.extract(is_held, 8 * fragment_start + element * BITS[kind] + ignored_bits)
    if matrix in "ab" and kind in _FLOATS:
        groups = places.reshape(-1, multiplication.depth, 1 if matrix == "a" else multiplication.shape.n)
        padding = [(0, 0), (0, TERMS - multiplication.depth), (0, 0)]
        in_spare_tray = 8 * multiplication.lanes * TRAY_STRIDE
        places = np.pad(groups, padding, constant_values=in_spare_tray).ravel()
    record = _record(
        Operand,
        places=places.ctypes.data,
        count=places.size,
        bits=bits,
        is_signed=kind.startswith("s"),
        exponent_bits=exponent_bits,
        fraction_bits=fraction_bits,
        is_negated=matrix in multiplication.negated,
    )
    return Plan(record, [places])


@dataclass(frozen=True, eq=False)
class Transfer:
    """A matrix on its way between memory and a warp's registers.

    In memory it has lines, which are its rows or its columns. The lanes take turns to read or write their pieces.
    """

    held: np.ndarray
    """For each lane and byte of its fragment, which byte of the lines it is."""
    line_bytes: int

    @property
    def fragment_bytes(self) -> int:
        return self.held.shape[1]

    @property
    def piece_bytes(self) -> int:
        return min(self.line_bytes, _WIDEST_PIECE)

    @property
    def piece_count(self) -> int:
        return (int(self.held.max()) + 1) // self.piece_bytes

    @property
    def turns(self) -> int:
        return -(-self.piece_count // LANES)

    @property
    def pieces(self) -> np.ndarray:
        """As `held`, for the pieces that each lane accesses."""
        by_turn = np.arange(self.turns * LANES * self.piece_bytes).reshape(self.turns, LANES, -1)
        return by_turn.transpose(1, 0, 2).reshape(LANES, -1)


def _in_bytes(layout: np.ndarray, bits: int) -> np.ndarray:
    if bits < 8:
        return layout[:, :: 8 // bits] * bits // 8
    return (layout[:, :, None] * (bits // 8) + np.arange(bits // 8)).reshape(LANES, -1)


@cache
def wmma_transfer(matrix: str, shape: Shape, kind: str, order: str) -> Transfer:
    rows, columns = shape.of(matrix)
    layout = fragment_layout(matrix, shape, BITS[kind])
    if order == "col":
        layout = layout % columns * rows + layout // columns
    held = _in_bytes(layout, BITS[kind])
    if _is_repeated(matrix, kind):
        held = np.tile(held, _REPEATED_BYTES // held.shape[1])
    return Transfer(held, (columns if order == "row" else rows) * BITS[kind] // 8)


@cache
def tile_transfer(count: int, is_transposed: bool) -> Transfer:
    tiles = numbered(8 * count, 8).reshape(count, 8, 8)
    layout = np.hstack([deal(tile.T if is_transposed else tile, run=2) for tile in tiles])
    return Transfer(_in_bytes(layout, 16), line_bytes=16)


def _rearrangement(before: np.ndarray, after: np.ndarray) -> Plan:
    """From one layout of bytes to another."""
    lane, byte = np.indices(before.shape)
    place_of = np.zeros(max(before.max(), after.max()) + 1, np.uint32)
    place_of[before] = lane * TRAY_STRIDE + byte
    places = place_of[after]
    run_bytes = next(size for size in (4, 2, 1) if (np.diff(places.reshape(-1, size)) == 1).all())
    sources = places[:, ::run_bytes].copy()
    step = library("matrices").address("rearrange")
    record = _record(Rearrangement, step=step, sources=sources.ctypes.data, runs=sources.shape[1], run_bytes=run_bytes)
    return Plan(record, [sources], lambda lane, byte: [divmod(int(places[lane, byte]), TRAY_STRIDE)])


@cache
def after_load(transfer: Transfer) -> Plan:
    return _rearrangement(transfer.pieces, transfer.held)


@cache
def before_store(transfer: Transfer) -> Plan:
    return _rearrangement(transfer.held, transfer.pieces)


@cache
def transposition() -> Plan:
    return _rearrangement(tile_transfer(1, False).held, tile_transfer(1, True).held)
