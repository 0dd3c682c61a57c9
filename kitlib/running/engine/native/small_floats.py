"""Floats narrower than the host's (half, bfloat16, tf32 and the 8-bit ones), by way of doubles."""

import math

import numpy as np

from kitlib.running.engine.native.intrinsics import inlined

# A format is given by its bits of exponent and of fraction. The one with 4 of exponent, e4m3, has no infinity:
# only its all-ones pattern is not a number.
NEAREST, TO_ZERO, DOWN, UP, NEAREST_AWAY = range(5)  # as in ROUNDINGS of codegen/floats.py
_FRACTION_BITS = 52  # of a double
_BIAS = 1023


@inlined
def power_of_two(exponent: int) -> float:
    """For an exponent in a double's normal range."""
    return float(np.int64(exponent + _BIAS << _FRACTION_BITS).view(np.float64))


@inlined
def exponent_of(value: float) -> int:
    """The power of two of the leading bit: -1023 for zero, and 1024 for what is not finite."""
    return int(np.float64(value).view(np.int64) >> _FRACTION_BITS & 2047) - _BIAS


@inlined
def widen(bits: int, exponent_bits: int, fraction_bits: int) -> float:
    top = (1 << exponent_bits) - 1
    unit = 1 << fraction_bits
    exponent = bits >> fraction_bits & top
    fraction = bits & (unit - 1)
    units = np.int32(fraction + unit if exponent else fraction)
    size = units * power_of_two(max(exponent, 1) - (top >> 1) - fraction_bits)
    if bits >> (exponent_bits + fraction_bits) & 1:
        size = -size
    if exponent == top and (exponent_bits != 4 or fraction == unit - 1):
        return math.nan if fraction else size * math.inf
    return float(size)


@inlined
def narrow(value: float, exponent_bits: int, fraction_bits: int, rounding: int, saturates: int) -> int:
    sign_bit = 1 << (exponent_bits + fraction_bits)
    if math.isnan(value):
        return sign_bit - 1
    sign = sign_bit if math.copysign(1.0, value) < 0 else 0
    infinity = sign_bit - 1 if exponent_bits == 4 else sign_bit - (1 << fraction_bits)
    if math.isinf(value):
        return sign + (infinity - 1 if saturates else infinity)
    lowest = 2 - (1 << (exponent_bits - 1))
    exponent = max(exponent_of(value), lowest)
    units = abs(value) * power_of_two(fraction_bits - exponent)
    whole = int(units)
    rest = units - whole
    is_nearest = rounding in (NEAREST, NEAREST_AWAY)
    is_outwards = rounding == (DOWN if sign else UP)
    if is_nearest:
        goes_up = rest > 0.5 or (rest == 0.5 and (rounding == NEAREST_AWAY or whole & 1 == 1))
    else:
        goes_up = is_outwards and rest > 0
    bits = ((exponent - lowest) << fraction_bits) + (whole + 1 if goes_up else whole)
    overflows = (is_nearest or is_outwards) and not saturates
    return sign + min(bits, infinity if overflows else infinity - 1)
