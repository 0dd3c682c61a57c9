"""The instructions that only compute, as a table."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from kitlib.running.engine.codegen.floats import clamped, rounded
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Value, join, unsigned
from kitlib.running.ptx.syntax import F32, F64, PRED, S32, S64, U32, U64, Type


class Computation(NamedTuple):
    """`types` lists those allowed, with a dot between the lists if the instruction names several.

    `sources` has a word for each operand: a type; `=` or `<` for the instruction's last or first type; `+` for the
    last, doubled by `.wide`. One that ends in `?` may be left out. `compute` sees one lane at a time.
    """

    types: str
    sources: str
    compute: Callable[..., Any]


WORDS = "s32 u32 s64 u64"
INTEGERS = f"s16 u16 {WORDS}"
BITS = "b16 b32 b64"
HALVES = "f16 f16x2 bf16 bf16x2"
FLOATS = f"f32 f64 f32x2 {HALVES}"
NUMBERS = f"{INTEGERS} s16x2 u16x2 {FLOATS}"

_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ORDERS = ("eq", "ne", "lt", "le", "gt", "ge")
_RELATIONS = {name: name for name in _ORDERS} | {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_FLOAT_RELATIONS = {name: name for name in _ORDERS} | {f"{name}u": f"u{name}" for name in _ORDERS}
_FLOAT_RELATIONS |= {"num": "ord", "nan": "uno"}


def doubled(kind: Type) -> Type:
    return kind._replace(bits=2 * kind.bits)


def _sum(combine: Callable[[Value, Value], Value], float_operator: str) -> Callable[..., Value]:
    def compute(form: Form, a: Value, b: Value) -> Value:
        if a.is_float:
            return rounded(form, float_operator, a, b)
        return clamped(combine(a.to(S64), b.to(S64)), a.type) if a.type == S32 and form.has("sat") else combine(a, b)

    return compute


def _multiply(form: Form, a: Value, b: Value) -> Value:
    if a.is_float:
        return rounded(form, "fmul", a, b)
    if (part := form.one_of("lo", "hi", "wide")) == "lo":
        return a * b
    product = a.to(doubled(a.type)) * b.to(doubled(a.type))
    return product if part == "wide" else (product >> a.type.bits).to(a.type)


def _multiply_24(form: Form, a: Value, b: Value) -> Value:
    a, b = (((x << 8) >> 8).to(doubled(x.type)) for x in (a, b))
    return ((a * b) >> (16 if form.one_of("lo", "hi") == "hi" else 0)).to(form.types[0])


def _multiply_add(multiply: Callable[..., Value]) -> Callable[..., Value]:
    add = _sum(operator.add, "fadd")
    return lambda form, a, b, c: rounded(form, "fma", a, b, c) if a.is_float else add(form, multiply(form, a, b), c)


def _fuse(form: Form, a: Value, b: Value, c: Value) -> Value:
    result = rounded(form, "fma", a, b, c)
    if not form.types[0].format:
        return result
    # A small float is rounded again, from this double. An addend too tiny to show in it must still break a tie.
    is_lost = result.equals(a * b) & c.compare("ne", 0) & (_absolute(result) < math.inf)
    return a.code.except_rarely(result, is_lost, lambda: result + (result * 2.0**-40).intrinsic("copysign", c))


def with_carry(form: Form, carry: Value, a: Value, b: Value, c: Value | None = None) -> tuple[Value, Value]:
    """`add`, `sub` and `mad` through the carry flag: the result, and the new flag.

    After `sub` the flag means "no borrow". The manual says otherwise, but NVIDIA's own 128-bit division counts on it.
    """
    if c is not None:
        a = _multiply(form, a, b)
        b = c
    wide = unsigned(2 * a.type.bits)
    a, b, carry = (x.to(_bits(x)).to(wide) for x in (a, ~b if form.opcode.startswith("sub") else b, carry))
    total = a + b + carry
    return total.to(form.types[0]), (total >> wide.bits // 2).to(PRED)


def _divide(form: Form, a: Value, b: Value) -> Value:
    if a.is_float:
        form.ignore("full")
        quotient = rounded(form, "fdiv", a, b)
        if not form.has("approx"):
            return quotient
        # The GPU multiplies by the divisor's reciprocal, which is flushed to zero if the divisor is huge.
        return (_absolute(b) > 2.0**126).pick(a * b.like(0).intrinsic("copysign", b), quotient)
    # Dividing by 0, or the lowest integer by -1, would kill the process. A GPU gives all ones, or wraps.
    by_minus_one = b.equals(-1) if a.is_signed else a.code.constant(PRED, 0)
    result = a.operate(("s" if a.is_signed else "u") + form.opcode, (b.equals(0) | by_minus_one).pick(1, b))
    return b.equals(0).pick(-1, by_minus_one.pick(-a if form.opcode == "div" else 0, result))


def extreme(form: Form, *values: Value) -> Value:
    """`min` and `max`, also as atomics."""
    is_min = form.opcode == "min" or form.has("min")
    if not values[0].is_float:
        result = reduce(Value.minimum if is_min else Value.maximum, values)
        return result.maximum(0) if form.has("relu") else result

    def of_two(a: Value, b: Value) -> Value:
        strict = a.intrinsic("minimum" if is_min else "maximum", b)
        return strict if form.has("NaN") else a.is_nan().pick(b, b.is_nan().pick(a, strict))

    result = reduce(of_two, [value.intrinsic("fabs") for value in values] if form.has("abs") else values)
    if form.has("xorsign"):
        return result.intrinsic(
            "copysign", (values[0].view(_bits(result)) ^ values[1].view(_bits(result))).view(result.type)
        )
    return result


def _bits(value: Value) -> Type:
    return unsigned(value.type.bits)


def _absolute(a: Value) -> Value:
    return a.intrinsic("fabs") if a.is_float else (a < 0).pick(-a, a)


def _compare(form: Form, a: Value, b: Value, c: Value | None = None) -> tuple[Value, Value]:
    relations = _FLOAT_RELATIONS if a.is_float else _RELATIONS
    holds = a.compare(relations[form.one_of(*relations)], b)
    if c is None:
        return holds, ~holds
    combine = _LOGIC[form.one_of(*_LOGIC)]
    return combine(holds, c), combine(~holds, c)


def _set(form: Form, a: Value, b: Value, c: Value | None = None) -> Value:
    kind = form.types[0]
    if kind.kind == "f":
        true = a.code.constant(F64 if kind.format else F32, 1)
    else:
        true = a.code.constant(kind._replace(bits=kind.bits // form.types[1].lanes), -1)
    return _compare(form, a, b, c)[0].pick(true, 0)


def _test(form: Form, a: Value) -> Value:
    size = a.intrinsic("fabs")
    smallest = 2.0 ** (-126 if a.type == F32 else -1022)
    classes = {
        "finite": lambda: size < math.inf,
        "infinite": lambda: size.equals(math.inf),
        "number": lambda: ~a.is_nan(),
        "notanumber": a.is_nan,
        "normal": lambda: (size < math.inf) & (size.equals(0) | (size >= smallest)),
        "subnormal": lambda: (size > 0) & (size < smallest),
    }
    return classes[form.one_of(*classes)]()


def _low_bits(like: Value, count: Value) -> Value:
    return ~(like.like(-1).to(_bits(like)) << count)


def _leading_zeros(a: Value) -> Value:
    return a.intrinsic("ctlz", a.code.constant(PRED, 0)).to(U32)


def _find_top_bit(form: Form, a: Value) -> Value:
    a = (a < 0).pick(~a, a)
    zeros = _leading_zeros(a)
    return a.equals(0).pick(-1, zeros if form.has("shiftamt") else zeros.like(a.type.bits - 1) - zeros)


def _find_nth_bit(_: Form, mask: Value, base: Value, offset: Value) -> Value:
    downwards = offset < 0
    rest = downwards.pick(mask.intrinsic("bitreverse") >> (base.like(31) - base), mask >> base)
    rest = offset.equals(0).pick(rest & 1, rest)
    wanted = _absolute(offset).to(U32)
    for skipped in range(1, 33):
        rest = (wanted > skipped).pick(rest & (rest - 1), rest)
    distance = rest.intrinsic("cttz", mask.code.constant(PRED, 0))
    return rest.equals(0).pick(-1, downwards.pick(base - distance, base + distance))


def _extend(a: Value, length: Value) -> Value:
    """The low `length` bits of `a`, extended by its sign."""
    spare = length.like(a.type.bits) - length.minimum(a.type.bits)
    return (a << spare) >> spare


def _insert_field(_: Form, field: Value, a: Value, start: Value, length: Value) -> Value:
    mask = _low_bits(a, length & 255) << (start & 255)
    return (a & ~mask) | ((field << (start & 255)) & mask)


def _amount(form: Form, count: Value) -> Value:
    return count & 31 if form.one_of("wrap", "clamp") == "wrap" else count.minimum(32)


def _funnel(form: Form, low: Value, high: Value, count: Value) -> Value:
    both = join([low, high])
    count = _amount(form, count)
    return ((both << count) >> 32 if form.one_of("l", "r") == "l" else both >> count).to(U32)


_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


def _permute(form: Form, a: Value, b: Value, selector: Value) -> Value:
    if mode := form.has(*_PERMUTATIONS):
        selector = (a.code.constant(U64, _PERMUTATIONS[mode]) >> ((selector & 3) << 4)).to(U32)
    source = join([a, b])
    picked = []
    for choice in (selector >> shift for shift in (0, 4, 8, 12)):
        byte = (source >> ((choice & 7) << 3)).to(Type("s", 8))
        picked.append((choice & 8).equals(0).pick(byte, byte >> 7))
    return join(picked)


def _truth_table(_: Form, a: Value, b: Value, c: Value, table: Value) -> Value:
    result = a.like(0)
    for row in range(8):
        term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result |= term & -((table >> row) & 1)
    return result


def _dot(form: Form, a: Value, b: Value, c: Value) -> Value:
    parts = int(form.opcode[2])
    first = 2 if parts == 2 and form.one_of("lo", "hi") == "hi" else 0
    left = a.split(a.type._replace(bits=32 // parts), parts)
    right = b.split(b.type._replace(bits=8), 4)[first:]
    return sum((x.to(U32) * y.to(U32) for x, y in zip(left, right, strict=False)), c)


_VIDEO: dict[str, Callable[[Value, Value], Value]] = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vavrg": lambda a, b: (a + b + (a + b >= 0).to(a.type)) >> 1,
    "vabsdiff": lambda a, b: _absolute(a - b),
    "vmin": Value.minimum,
    "vmax": Value.maximum,
}


def _video(form: Form, a: Value, b: Value, c: Value) -> Value:
    """Bytes or halves side by side, as `__vabsdiffu4` and its kin use them: with no lane selectors."""
    parts = int(form.opcode[-1])
    result, *kinds = (kind._replace(bits=32 // parts) for kind in form.types)
    pairs = zip(a.split(kinds[0], parts), b.split(kinds[1], parts), strict=True)
    lanes = [_VIDEO[form.opcode[:-1]](x.to(S32), y.to(S32)) for x, y in pairs]
    if form.has("add"):
        return sum(lanes, c)
    return join([clamped(lane, result) if form.has("sat") else lane.to(result) for lane in lanes])


def _approximate(function: Callable[[Value], Value]) -> Callable[[Form, Value], Value]:
    """Computed in doubles, so more exactly than the hardware would."""

    def compute(form: Form, a: Value) -> Value:
        form.one_of("approx")
        return function(a) if a.type == F64 else function(a.cast("fpext", F64)).cast("fptrunc", F32)

    return compute


def _inverse(form: Form, a: Value) -> Value:
    form.ignore("approx")
    return rounded(form, "fdiv", a.like(1), a)


def _root(form: Form, a: Value) -> Value:
    form.ignore("approx")
    return rounded(form, "sqrt", a)


OPERATIONS = {
    "add": Computation(NUMBERS, "= =", _sum(operator.add, "fadd")),
    "sub": Computation(NUMBERS, "= =", _sum(operator.sub, "fsub")),
    "mul": Computation(f"{INTEGERS} {FLOATS}", "= =", _multiply),
    "mad": Computation(f"{INTEGERS} f32 f64", "= = +", _multiply_add(_multiply)),
    "mul24": Computation("s32 u32", "= =", _multiply_24),
    "mad24": Computation("s32 u32", "= = =", _multiply_add(_multiply_24)),
    "fma": Computation(FLOATS, "= = =", _fuse),
    "div": Computation(f"{INTEGERS} f32 f64", "= =", _divide),
    "rem": Computation(INTEGERS, "= =", _divide),
    "sad": Computation(INTEGERS, "= = =", lambda _, a, b, c: c + (a < b).pick(b - a, a - b)),
    "abs": Computation(NUMBERS, "=", lambda _, a: _absolute(a)),
    "neg": Computation(NUMBERS, "=", lambda _, a: -a),
    "min": Computation(NUMBERS, "= = =?", extreme),
    "max": Computation(NUMBERS, "= = =?", extreme),
    "dp4a": Computation("s32 u32 . s32 u32", "< = u32", _dot),
    "dp2a": Computation("s32 u32 . s32 u32", "< = u32", _dot),
    **{
        f"{name}{parts}": Computation("s32 u32 . s32 u32 . s32 u32", "= = =", _video)
        for name in _VIDEO
        for parts in (2, 4)
    },
    "rcp": Computation("f32 f64", "=", _inverse),
    "sqrt": Computation("f32 f64", "=", _root),
    "rsqrt": Computation("f32 f64", "=", _approximate(lambda a: a.like(1).operate("fdiv", a.intrinsic("sqrt")))),
    "sin": Computation("f32", "=", _approximate(lambda a: a.intrinsic("sin"))),
    "cos": Computation("f32", "=", _approximate(lambda a: a.intrinsic("cos"))),
    "lg2": Computation("f32", "=", _approximate(lambda a: a.intrinsic("log2"))),
    "ex2": Computation(f"f32 {HALVES}", "=", _approximate(lambda a: a.intrinsic("exp2"))),
    "tanh": Computation(f"f32 {HALVES}", "=", _approximate(lambda a: a.code.call(F64, "tanh", a))),
    "copysign": Computation("f32 f64", "= =", lambda _, a, b: b.intrinsic("copysign", a)),
    "testp": Computation("f32 f64", "=", _test),
    "setp": Computation(f"{INTEGERS} {BITS} f32 f64 {HALVES}", "= = pred?", _compare),
    "set": Computation(f"s16 u16 s32 u32 f32 {HALVES} . {INTEGERS} {BITS} f32 f64 {HALVES}", "= = pred?", _set),
    "selp": Computation(f"{INTEGERS} {BITS} f32 f64", "= = pred", lambda _, a, b, c: c.pick(a, b)),
    "slct": Computation(f"{INTEGERS} {BITS} f32 f64 . s32 f32", "< < =", lambda _, a, b, c: (c >= 0).pick(a, b)),
    "and": Computation(f"pred {BITS}", "= =", lambda _, a, b: a & b),
    "or": Computation(f"pred {BITS}", "= =", lambda _, a, b: a | b),
    "xor": Computation(f"pred {BITS}", "= =", lambda _, a, b: a ^ b),
    "not": Computation(f"pred {BITS}", "=", lambda _, a: ~a),
    "cnot": Computation(BITS, "=", lambda _, a: a.equals(0).to(a.type)),
    "lop3": Computation("b32", "= = = =", _truth_table),
    "shl": Computation(BITS, "= u32", lambda _, a, b: a << b),
    "shr": Computation(f"{INTEGERS} {BITS}", "= u32", lambda _, a, b: a >> b),
    "shf": Computation("b32", "= = u32", _funnel),
    "prmt": Computation("b32", "= = =", _permute),
    "popc": Computation("b32 b64", "=", lambda _, a: a.intrinsic("ctpop").to(U32)),
    "clz": Computation("b32 b64", "=", lambda _, a: _leading_zeros(a)),
    "brev": Computation("b32 b64", "=", lambda _, a: a.intrinsic("bitreverse")),
    "bfind": Computation(WORDS, "=", _find_top_bit),
    "fns": Computation("b32", "= u32 s32", _find_nth_bit),
    "bfe": Computation(WORDS, "= u32 u32", lambda _, a, start, length: _extend(a >> (start & 255), length & 255)),
    "bfi": Computation("b32 b64", "= = u32 u32", _insert_field),
    "szext": Computation("s32 u32", "= u32", lambda form, a, length: _extend(a, _amount(form, length))),
    "bmsk": Computation("b32", "= =", lambda form, a, b: _low_bits(a, _amount(form, b)) << _amount(form, a)),
}
