"""The instruction table, held against NumPy and Python's own integers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from one_instruction import evaluate

INTEGERS = {f"{sign}{8 * size}": np.dtype(f"{code}{size}") for sign, code in ("si", "uu") for size in (2, 4, 8)}
FLOATS = {"f16": np.dtype("f2"), "f32": np.dtype("f4"), "f64": np.dtype("f8")}
few = settings(max_examples=8)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def draw(data, dtype, count):
    drawn = np.uint16 if dtype == np.float16 else dtype
    return [data.draw(arrays(drawn, 16, fill=st.nothing())).view(dtype) for _ in range(count)]


def exactly(function, dtype, *operands):
    """`function` on unbounded integers, wrapped to the type."""
    values = [function(*row) % 2 ** (8 * dtype.itemsize) for row in zip(*(a.tolist() for a in operands), strict=True)]
    return np.array(values, f"u{dtype.itemsize}").view(dtype)


def towards_zero(a, b):
    return math.trunc(Fraction(a, b))


INTEGER_OPERATIONS = {
    "add": lambda bits, a, b: a + b,
    "sub": lambda bits, a, b: a - b,
    "mul.lo": lambda bits, a, b: a * b,
    "mul.hi": lambda bits, a, b: a * b >> bits,
    "min": lambda bits, a, b: min(a, b),
    "max": lambda bits, a, b: max(a, b),
    "div": lambda bits, a, b: towards_zero(a, b) if b else -1,
    "rem": lambda bits, a, b: a - b * towards_zero(a, b) if b else -1,
    "mad.lo": lambda bits, a, b, c: a * b + c,
    "mad.hi": lambda bits, a, b, c: (a * b >> bits) + c,
    "sad": lambda bits, a, b, c: abs(a - b) + c,
}


def statement(name, count):
    return f"{name} {', '.join(f'%{number}' for number in range(count + 1))}"


@pytest.mark.parametrize("kind", INTEGERS)
@pytest.mark.parametrize("name", INTEGER_OPERATIONS)
@few
@given(data=st.data())
def test_integer_arithmetic(name, kind, data):
    function, dtype = INTEGER_OPERATIONS[name], INTEGERS[kind]
    operands = draw(data, dtype, function.__code__.co_argcount - 1)
    wanted = exactly(lambda *row: function(8 * dtype.itemsize, *row), dtype, *operands)
    np.testing.assert_array_equal(evaluate(statement(f"{name}.{kind}", len(operands)), dtype, *operands), wanted)


def test_the_divisions_that_would_kill_the_host():
    a, b = np.int32([-(2**31), 7]), np.int32([-1, 0])
    assert evaluate("div.s32 %0, %1, %2", np.int32, a, b).tolist() == [-(2**31), -1]


BIT_OPERATIONS = {
    "and.b32 %0, %1, %2": lambda a, b: a & b,
    "or.b32 %0, %1, %2": lambda a, b: a | b,
    "xor.b32 %0, %1, %2": lambda a, b: a ^ b,
    "not.b32 %0, %1": lambda a: ~a,
    "cnot.b32 %0, %1": lambda a: a == 0,
    "popc.b32 %0, %1": lambda a: a.bit_count(),
    "clz.b32 %0, %1": lambda a: 32 - a.bit_length(),
    "brev.b32 %0, %1": lambda a: int(f"{a:032b}"[::-1], 2),
    "bfind.u32 %0, %1": lambda a: a.bit_length() - 1,
    "shl.b32 %0, %1, %2": lambda a, b: a << min(b, 32),
    "shr.u32 %0, %1, %2": lambda a, b: a >> b,
    "shr.s32 %0, %1, %2": lambda a, b: (a - (a >> 31 << 32)) >> b,
    "shf.l.wrap.b32 %0, %1, %2, %3": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
    "shf.r.clamp.b32 %0, %1, %2, %3": lambda a, b, c: (b << 32 | a) >> min(c, 32),
    "bfe.u32 %0, %1, %2, %3": lambda a, b, c: (a >> b % 256) % 2 ** (c % 256),
    "bfi.b32 %0, %1, %2, 8, 4": lambda a, b: b & ~0xF00 | (a & 15) << 8,
    "lop3.b32 %0, %1, %2, %3, 0xE8": lambda a, b, c: a & b | a & c | b & c,
    "prmt.b32 %0, %1, %2, 0x0167": lambda a, b: b >> 24 | b >> 8 & 0xFF00 | a << 8 & 0xFF0000 | a << 24,
    "mul24.lo.u32 %0, %1, %2": lambda a, b: a % 2**24 * (b % 2**24),
    "dp4a.u32.u32 %0, %1, %2, %3": lambda a, b, c: c + sum((a >> s & 255) * (b >> s & 255) for s in (0, 8, 16, 24)),
    "vabsdiff4.u32.u32.u32.add %0, %1, %2, %3": lambda a, b, c: (
        c + sum(abs((a >> s & 255) - (b >> s & 255)) for s in (0, 8, 16, 24))
    ),
    "add.cc.u32 %t, %1, %2; addc.u32 %0, 0, 0": lambda a, b: a + b >> 32,
    "sub.cc.u32 %t, %1, %2; subc.u32 %0, 0, 0": lambda a, b: -(a < b),
    "sub.cc.u32 %t, %1, %2; addc.u32 %0, 0, 0": lambda a, b: a >= b,
}


@pytest.mark.parametrize("text", BIT_OPERATIONS)
@few
@given(data=st.data())
def test_bit_operations(text, data):
    function, dtype = BIT_OPERATIONS[text], INTEGERS["u32"]
    operands = draw(data, dtype, function.__code__.co_argcount)
    np.testing.assert_array_equal(evaluate(text, dtype, *operands), exactly(function, dtype, *operands))


FLOAT_OPERATIONS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.fmin, "max": np.fmax},
    **{"abs": np.abs, "neg": np.negative, "div.rn": np.divide, "sqrt.rn": np.sqrt, "rcp.rn": np.reciprocal},
}


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name in FLOAT_OPERATIONS for kind in FLOATS if kind != "f16" or "." not in name]
)
@few
@given(data=st.data())
def test_float_arithmetic(name, kind, data):
    function, dtype = FLOAT_OPERATIONS[name], FLOATS[kind]
    operands = [a + dtype.type(0) for a in draw(data, dtype, function.nin)]  # adding quiets a signalling NaN
    result = evaluate(statement(f"{name}.{kind}", function.nin), dtype, *operands)
    np.testing.assert_array_equal(result, function(*operands))


@pytest.mark.parametrize(
    ("name", "function"),
    [("sin", np.sin), ("cos", np.cos), ("lg2", np.log2), ("ex2", np.exp2), ("tanh", np.tanh)],
)
def test_approximate_functions(name, function):
    a = np.linspace(0.1, 3, 64, dtype=np.float32)
    np.testing.assert_allclose(evaluate(f"{name}.approx.f32 %0, %1", np.float32, a), function(a), rtol=1e-6)


@pytest.mark.parametrize("name", ["add", "mul", "div"])
@few
@given(arrays(np.float32, (2, 16), elements=st.floats(2**-20, 2**20, width=32), fill=st.nothing()))
def test_rounding_down_and_up_bracket_the_exact_result(name, operands):
    function = {"add": Fraction.__add__, "mul": Fraction.__mul__, "div": Fraction.__truediv__}[name]
    down, up = (evaluate(f"{name}.{mode}.f32 %0, %1, %2", np.float32, *operands) for mode in ("rm", "rp"))
    for a, b, low, high in zip(*operands.tolist(), down, up, strict=True):
        exact = function(Fraction(a), Fraction(b))
        assert float(low) <= exact <= float(high)
        assert high == (low if exact == float(low) else np.nextafter(low, np.float32("inf")))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_doubles_round_to_the_nearest_small_float_and_ties_to_the_even_one(kind, sign):
    infinity = {"f16": 0x7C00, "bf16": 0x7F80}[kind]
    below = np.r_[0:300, 0x3BF0:0x3C90, infinity - 200 : infinity].astype(np.uint16)
    pairs = np.stack([below, below ^ 1])
    low, partner = np.float64(pairs.view("f2") if kind == "f16" else (np.uint32(pairs) << 16).view("f4"))
    tie = low + abs(partner - low) / 2
    wanted = [
        (low, below),
        (np.nextafter(tie, 0), below),
        (tie, below + below % 2),
        (np.nextafter(tie, np.inf), below + 1),
    ]
    wanted.append((np.array([1e39, 1e308, np.inf]), infinity))
    for values, bits in wanted:
        result = evaluate(f"cvt.rn.{kind}.f64 %0, %1", np.uint16, sign * values)
        np.testing.assert_array_equal(result, bits | (0x8000 if sign < 0 else 0))
    not_numbers = np.int64([-1, 2**63 - 1, 0x7FF0_0000_0000_0001]).view(np.float64)
    assert evaluate(f"cvt.rn.{kind}.f64 %0, %1", np.uint16, not_numbers).tolist() == [0x7FFF] * 3


def test_fma_rounds_once():
    a = np.float32([1 + 2**-12])
    assert evaluate("fma.rn.f32 %0, %1, %1, %2", np.float32, a, -(a * a))[0] == 2**-24
    # The product is halfway between two bfloat16s, and the addend is 2^-189 of it.
    assert evaluate("fma.rn.bf16 %0, %1, %2, %3", np.uint16, *np.uint16([[0xFA2A], [0x4020], [0x9BEC]]))[0] == 0xFAD5


@pytest.mark.parametrize("kind", ["s32", "u64", "f32", "f64"])
@pytest.mark.parametrize("relation", ["eq", "lt", "le", "gt", "ge"])
@few
@given(data=st.data())
def test_comparisons(relation, kind, data):
    a, b = draw(data, (INTEGERS | FLOATS)[kind], 2)
    result = evaluate(f"setp.{relation}.{kind} p, %1, %2; selp.u32 %0, 1, 0, p", np.uint32, a, b)
    np.testing.assert_array_equal(result, getattr(a, f"__{relation}__")(b))


@pytest.mark.parametrize("source", ["s16", "u16", "s32", "u64", "f32", "f64"])
@pytest.mark.parametrize("target", FLOATS)
@few
@given(data=st.data())
def test_conversions_to_floats(target, source, data):
    (a,) = draw(data, (INTEGERS | FLOATS)[source], 1)
    rounding = ".rn" * (source in INTEGERS or FLOATS[target].itemsize < a.itemsize)
    result = evaluate(f"cvt{rounding}.{target}.{source} %0, %1", FLOATS[target], a)
    np.testing.assert_array_equal(result, a.astype(FLOATS[target]))


@pytest.mark.parametrize("target", ["s16", "u32", "s64"])
@pytest.mark.parametrize(("mode", "rounded"), [("rni", round), ("rzi", int), ("rmi", math.floor), ("rpi", math.ceil)])
@few
@given(arrays(np.float32, 16, elements=st.floats(allow_nan=False, allow_infinity=False, width=32), fill=st.nothing()))
def test_floats_become_integers_within_their_range(mode, rounded, target, a):
    limits = np.iinfo(INTEGERS[target])
    wanted = [min(max(rounded(value), limits.min), limits.max) for value in a.tolist()]
    assert evaluate(f"cvt.{mode}.{target}.f32 %0, %1", INTEGERS[target], a).tolist() == wanted


@pytest.mark.parametrize("source", ["s16", "u32", "s64"])
@pytest.mark.parametrize("target", ["u16", "s32", "u64"])
@few
@given(data=st.data())
def test_conversions_between_integers_wrap_or_saturate(target, source, data):
    (a,), dtype = draw(data, INTEGERS[source], 1), INTEGERS[target]
    np.testing.assert_array_equal(evaluate(f"cvt.{target}.{source} %0, %1", dtype, a), a.astype(dtype))
    clipped = [min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max) for value in a.tolist()]
    assert evaluate(f"cvt.sat.{target}.{source} %0, %1", dtype, a).tolist() == clipped


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("shfl.sync.bfly.b32 %0, %1, 1, 31, -1", lambda a: a[np.arange(32) ^ 1]),
        ("shfl.sync.down.b32 %0, %1, 4, 31, -1", lambda a: np.r_[a[4:], a[28:]]),
        ("shfl.sync.up.b32 %0, %1, 4, 0, -1", lambda a: np.r_[a[:4], a[:28]]),
        ("shfl.sync.idx.b32 %0, %1, 3, 0x181F, -1", lambda a: a[3::8].repeat(8)),
        ("redux.sync.add.u32 %0, %1, -1", lambda a: a.sum(dtype=np.uint32)),
        ("redux.sync.max.u32 %0, %1, -1", np.max),
        ("redux.sync.xor.b32 %0, %1, -1", np.bitwise_xor.reduce),
        ("match.any.sync.b32 %0, %1, -1", lambda a: (a[:, None] == a) @ (1 << np.arange(32))),
        ("setp.gt.u32 p, %1, 9; vote.sync.ballot.b32 %0, p, -1", lambda a: (a > 9) @ (1 << np.arange(32))),
        ("setp.gt.u32 p, %1, 9; bar.red.popc.u32 %0, 0, p", lambda a: (a > 9).sum()),
    ],
)
@few
@given(arrays(np.uint32, 32))
def test_warp_operations(text, wanted, a):
    np.testing.assert_array_equal(evaluate(text, np.uint32, a), wanted(a))


@pytest.mark.parametrize(
    ("operation", "wanted"),
    [
        ("add.u32", lambda old, b: old + b),
        ("min.u32", min),
        ("xor.b32", lambda old, b: old ^ b),
        ("exch.b32", lambda old, b: b),
        ("inc.u32", lambda old, b: 0 if old >= b else old + 1),
        ("dec.u32", lambda old, b: b if old == 0 or old > b else old - 1),
    ],
)
@few
@given(data=st.data())
def test_atomics_update_memory_and_give_what_it_held(operation, wanted, data):
    memory, operand = draw(data, INTEGERS["u32"], 2)
    before = memory.copy()
    # %a still points at the last operand.
    old = evaluate(f"atom.global.{operation} %0, [%a], %1", np.uint32, operand, memory)
    np.testing.assert_array_equal(old, before)
    np.testing.assert_array_equal(memory, exactly(wanted, memory.dtype, before, operand))
