"""The native steps that a warp or a warpgroup takes at once: a product of matrices, and a rearrangement of bytes.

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
    TRAY_STRIDE,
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
from kitlib.running.engine.native.small_floats import NEAREST, narrow, power_of_two, widen
from kitlib.running.engine.state.views import thread_at

_MOST_ELEMENTS = 64 * 256  # of a warpgroup's largest result
# An H100 aligns the terms of a sum with the largest, cuts each off, and adds what is left exactly.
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
def _find_trays(threads: int, lanes: int, members: int, trays: Words) -> None:
    """Lists the address of each lane's tray. An absent lane, and the one after the last, get a spare tray of zeros."""
    spare = address_of(trays) + 8 * (lanes + 1)
    clear(spare, SCRATCH_BYTES)
    for lane in range(lanes):
        trays[lane] = thread_at(threads, lane).value if members >> lane % LANES & 1 else spare
    trays[lanes] = spare


@inlined
def _address(trays: Words, byte: int) -> int:
    return trays[byte // TRAY_STRIDE] + byte % TRAY_STRIDE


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
    sign = -1.0 if operand.is_negated else 1.0
    for index in range(operand.count):
        values[index] = sign * widen(elements[index], exponent_bits, fraction_bits)
        magnitudes[index] = _magnitude(values[index], least)


@inlined
def _cut_to_single(value: float, last_bit: float) -> float:
    """Rounds towards zero, as tensor cores do, though they still overflow to infinity."""
    last_place = _larger(_magnitude(value, 0.0), 2.0**-126) * last_bit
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
    last_aligned, last_summed = power_of_two(-product.aligned_bits), power_of_two(-product.summed_bits)
    units = _new_doubles()
    for number in range(product.batch):
        for row in range(number * m, (number + 1) * m):
            for first in range(0, k, product.groups * TERMS):
                for column in range(n):
                    alignments[column] = _larger(_magnitude(totals[row * n + column], least), _LEAST_ALIGNMENT)
                # LLVM unrolls the loops over terms, and then takes several columns at a time.
                for start in range(first, first + product.groups * TERMS, TERMS):
                    left, right = row * k + start, (number * k + start) * n
                    for column in range(n):
                        largest = alignments[column]
                        for term in range(TERMS):
                            magnitude = a_magnitudes[left + term] * b_magnitudes[right + term * n + column]
                            largest = _larger(magnitude, largest)
                        alignments[column] = largest
                for column in range(n):
                    alignments[column] = 1.0 / (alignments[column] * last_aligned)
                    units[column] = np.trunc(totals[row * n + column] * alignments[column])
                for start in range(first, first + product.groups * TERMS, TERMS):
                    left, right = row * k + start, (number * k + start) * n
                    for column in range(n):
                        count, scale = units[column], alignments[column]
                        for term in range(TERMS):
                            count += np.trunc(a[left + term] * b[right + term * n + column] * scale)
                        units[column] = count
                for column in range(n):
                    total = units[column] / alignments[column]
                    totals[row * n + column] = total if sums_halves else _cut_to_single(total, last_summed)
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
    _find_trays(threads, product.lanes, members, trays)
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
    _find_trays(threads, LANES, members, trays)
    sources = halfwords(plan.sources)
    runs, run_bytes = plan.runs, plan.run_bytes
    for lane in range(LANES):
        result = trays[lane] + RESULT_OFFSET
        for run in range(runs):
            halfwords(result + run * run_bytes)[0] = halfwords(_address(trays, sources[lane * runs + run]))[0]
    return 0
