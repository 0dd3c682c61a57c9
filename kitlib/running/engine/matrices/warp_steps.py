"""The native steps that a warp takes at once: a product of matrices, and a rearrangement of bytes among its lanes.

The scheduler calls each with its plan, the warp's first Thread, and the lanes that came.
Only build_library.py imports this.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kitlib.running.engine.matrices.fragments import LANES
from kitlib.running.engine.matrices.plan_records import (
    RESULT_OFFSET,
    SCRATCH_BYTES,
    TERMS,
    TO_NEAREST,
    TRAY_BYTES,
    Arithmetic,
    Operand,
    Product,
    Rearrangement,
)
from kitlib.running.engine.native.intrinsics import (
    Doubles,
    Words,
    address_of,
    clear,
    exported,
    halfwords,
    inlined,
    native,
    octets,
    record_view,
    words,
)
from kitlib.running.engine.native.small_floats import NEAREST, narrow, widen
from kitlib.running.engine.state.views import thread_at

_MOST_ELEMENTS = 16 * 256  # single bits, in m16n8k256
# An H100 aligns the terms of a sum with the largest, keeps 25 bits of each after the point, and adds those exactly.
_UNITS = 2.0**25
_LEAST_ALIGNMENT = 2.0**-133
_BEYOND_FLOATS = 2.0**300
_EXPONENT_BITS = 0x7FF << 52

operand_at = record_view(Operand)


def _scratch(item: Any, count: int) -> Any:
    """`scratch()` is an array on the caller's stack."""

    @intrinsic
    def scratch(_: Any) -> Any:
        def generate(context: Any, builder: Any, *_: Any) -> Any:
            return cgutils.alloca_once(builder, context.get_value_type(item), size=count)

        return types.CPointer(item)(), generate

    return scratch


_new_words = _scratch(types.int64, _MOST_ELEMENTS)
_new_doubles = _scratch(types.float64, _MOST_ELEMENTS)


@intrinsic
def _set_rounding(_: Any, mode: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(32)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.set.rounding")
        builder.call(function, [builder.trunc(arguments[0], ir.IntType(32))])
        return context.get_dummy_value()

    return types.none(types.int64), generate


@intrinsic
def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return types.float64(*[types.float64] * 3), lambda _, builder, __, arguments: builder.fma(*arguments)


@inlined
def _find_trays(threads: int, members: int, trays: Words) -> None:
    """Lists the address of each lane's tray. An absent lane, and the one after the last, get a spare tray of zeros."""
    spare = address_of(trays) + 8 * (LANES + 1)
    clear(spare, SCRATCH_BYTES)
    for lane in range(LANES + 1):
        trays[lane] = thread_at(threads, lane).value if members >> lane & 1 else spare


@inlined
def _address(trays: Words, byte: int) -> int:
    return trays[byte // TRAY_BYTES] + byte % TRAY_BYTES


@inlined
def _read_elements(operand: Operand, trays: Words, elements: Words) -> None:
    places = halfwords(operand.places)
    spare_bits = 64 - operand.bits
    mask = -1 if operand.is_signed or not spare_bits else (1 << operand.bits) - 1
    for index in range(operand.count):
        place = places[index]
        at_top = words(_address(trays, place >> 3))[0] << (spare_bits - (place & 7))
        elements[index] = at_top >> spare_bits & mask


@inlined
def _write_elements(operand: Operand, trays: Words, elements: Words) -> None:
    places = halfwords(operand.places)
    size = operand.bits // 8
    for index in range(operand.count):
        address = _address(trays, places[index] >> 3)
        if size == 4:
            halfwords(address)[0] = elements[index]
        else:
            for byte in range(size):
                octets(address)[byte] = elements[index] >> 8 * byte


@inlined
def _larger(one: float, other: float) -> float:
    return one if one > other else other


@inlined
def _magnitude(value: float, least: float) -> float:
    """The power of two of the leading bit, or `least` for a subnormal number, but 0 for zero. Always finite."""
    power = float(np.int64(np.float64(value).view(np.int64) & _EXPONENT_BITS).view(np.float64))
    return _larger(power if power < _BEYOND_FLOATS else _BEYOND_FLOATS, least) if value else 0.0


@inlined
def _smallest_normal(exponent_bits: int) -> float:
    return widen(1, exponent_bits, 0)


@inlined
def _read_floats(operand: Operand, elements: Words, values: Doubles, magnitudes: Doubles) -> None:
    exponent_bits = operand.exponent_bits
    fraction_bits = operand.fraction_bits
    least = _smallest_normal(exponent_bits)
    for index in range(operand.count):
        values[index] = widen(elements[index], exponent_bits, fraction_bits)
        magnitudes[index] = _magnitude(values[index], least)


@inlined
def _cut_to_single(value: float) -> float:
    """Rounds towards zero, as tensor cores do, though they still overflow to infinity."""
    last_place = _larger(_magnitude(value, 0.0), 2.0**-126) * 2.0**-23
    return np.trunc(value / last_place) * last_place


@inlined
def _write_floats(operand: Operand, values: Doubles, elements: Words, sums_halves: bool) -> None:
    """A sum is never a negative zero, though one in singles may become that as a half."""
    if operand.bits == 32:
        for index in range(operand.count):
            value = values[index] + 0.0
            elements[index] = 0x7FFFFFFF if math.isnan(value) else np.float32(value).view(np.uint32)
    else:
        for index in range(operand.count):
            half = narrow(values[index] + 0.0, 5, 10, NEAREST, False)
            elements[index] = 0 if sums_halves and half == 0x8000 else half


@native
def _multiply_small_floats(product: Product, a_bits: Words, b_bits: Words, sums: Words) -> None:
    c = operand_at(product.operands, 2)
    d = operand_at(product.operands, 3)
    a, a_magnitudes = _new_doubles(), _new_doubles()
    b, b_magnitudes = _new_doubles(), _new_doubles()
    totals, alignments = _new_doubles(), _new_doubles()
    _read_floats(operand_at(product.operands, 0), a_bits, a, a_magnitudes)
    _read_floats(operand_at(product.operands, 1), b_bits, b, b_magnitudes)
    _read_floats(c, sums, totals, alignments)
    sums_halves = c.bits == 16 and d.bits == 16
    least = _smallest_normal(5 if sums_halves else 8)
    m, n, k = product.m, product.n, product.k
    for number in range(product.batch):
        for row in range(number * m, (number + 1) * m):
            for group in range(k // TERMS):
                left = row * k + group * TERMS
                right = (number * k + group * TERMS) * n
                # LLVM unrolls the loops over terms, and then takes several columns at a time.
                for column in range(n):
                    largest = _larger(_magnitude(totals[row * n + column], least), _LEAST_ALIGNMENT)
                    for term in range(TERMS):
                        largest = _larger(a_magnitudes[left + term] * b_magnitudes[right + term * n + column], largest)
                    alignments[column] = largest
                for column in range(n):
                    scale = _UNITS / alignments[column]
                    units = np.trunc(totals[row * n + column] * scale)
                    for term in range(TERMS):
                        units += np.trunc(a[left + term] * b[right + term * n + column] * scale)
                    total = units * (alignments[column] / _UNITS)
                    totals[row * n + column] = total if sums_halves else _cut_to_single(total)
    _write_floats(d, totals, sums, sums_halves)


@native
def _multiply_doubles(product: Product, a: Words, b: Words, sums: Words) -> None:
    n, k = product.n, product.k
    _set_rounding(product.rounding)
    for row in range(product.m):
        for column in range(n):
            total = np.int64(sums[row * n + column]).view(np.float64)
            for term in range(k):
                left = np.int64(a[row * k + term]).view(np.float64)
                right = np.int64(b[term * n + column]).view(np.float64)
                total = _fma(left, right, total)
            sums[row * n + column] = np.float64(total).view(np.int64)
    _set_rounding(TO_NEAREST)


@native
def _multiply_integers(product: Product, a: Words, b: Words, sums: Words) -> None:
    counts_differences = product.arithmetic == Arithmetic.DIFFERING_BITS
    n, k = product.n, product.k
    for row in range(product.m):
        for column in range(n):
            total = sums[row * n + column]
            if counts_differences:
                for term in range(k):
                    total += a[row * k + term] ^ b[term * n + column]
            else:
                for term in range(k):
                    total += a[row * k + term] * b[term * n + column]
            sums[row * n + column] = total
    if product.saturates:
        for index in range(product.m * n):
            sums[index] = min(max(sums[index], -(2**31)), 2**31 - 1)


@exported
def multiply(product: Product, threads: int, members: int, _: int) -> int:
    trays = _new_words()
    _find_trays(threads, members, trays)
    a, b, sums = _new_words(), _new_words(), _new_words()
    _read_elements(operand_at(product.operands, 0), trays, a)
    _read_elements(operand_at(product.operands, 1), trays, b)
    _read_elements(operand_at(product.operands, 2), trays, sums)
    if product.arithmetic == Arithmetic.SMALL_FLOATS:
        _multiply_small_floats(product, a, b, sums)
    elif product.arithmetic == Arithmetic.DOUBLES:
        _multiply_doubles(product, a, b, sums)
    else:
        _multiply_integers(product, a, b, sums)
    _write_elements(operand_at(product.operands, 3), trays, sums)
    return 0


@exported
def rearrange(plan: Rearrangement, threads: int, members: int, _: int) -> int:
    """Moves four bytes for each run. If runs are shorter, the next one overwrites what was too much."""
    trays = _new_words()
    _find_trays(threads, members, trays)
    sources = halfwords(plan.sources)
    runs, run_bytes = plan.runs, plan.run_bytes
    for lane in range(LANES):
        result = trays[lane] + RESULT_OFFSET
        for run in range(runs):
            halfwords(result + run * run_bytes)[0] = halfwords(_address(trays, sources[lane * runs + run]))[0]
    return 0
