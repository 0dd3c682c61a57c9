"""Floating point as a GPU does it: rounding modes, flushing, saturation, small formats and conversions."""

from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Value, join, spell, unsigned
from kitlib.running.engine.native import host_cpu
from kitlib.running.ptx.syntax import F32, F64, S64, U32, U64, Type

FORMATS = {"f16": (5, 10), "bf16": (8, 7), "tf32": (8, 10), "e4m3": (4, 3), "e5m2": (5, 2)}
"""Bits of exponent and of fraction. e4m3 has no infinity: only its all-ones pattern is not a number."""
ROUNDINGS = ("rn", "rz", "rm", "rp", "rna")
_LLVM_ROUNDINGS = {"rz": 0, "rp": 2, "rm": 3}
_TO_INTEGRAL = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_SMALLEST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126, "": 2.0**-126}


def rounded(form: Form, operator: str, *operands: Value, result: Type | None = None) -> Value:
    """An LLVM operation, rounded as the instruction says."""
    first = operands[0]
    code = operands[0].code
    kind = result or operands[0].type
    mode = _LLVM_ROUNDINGS.get(form.has("rn", *_LLVM_ROUNDINGS))
    if mode is None:
        if result:
            return first.cast(operator, result)
        return (
            first.intrinsic(operator, *operands[1:])
            if operator in ("fma", "sqrt")
            else first.operate(operator, operands[1])
        )
    # A function of its own keeps the optimiser from moving the operation past the change of mode.
    types = [spell(operand.type) for operand in operands]
    overloads = [f"f{kind.bits}"] + ([f"{'f' if first.is_float else 'i'}{first.type.bits}"] if result else [])
    intrinsic = f"{spell(kind)} @llvm.experimental.constrained.{operator}.{'.'.join(overloads)}"
    name = f"{spell(kind)} @{operator}.{mode}.{'.'.join(overloads)}"
    parameters = ", ".join(f"{spelling} %p{index}" for index, spelling in enumerate(types))
    code.preamble["declare void @llvm.set.rounding(i32)"] = None
    code.preamble[f"declare {intrinsic}({', '.join(types)}, metadata, metadata)"] = None
    code.preamble[
        f"""define internal {name}({parameters}) noinline strictfp {{
        call void @llvm.set.rounding(i32 {mode}) strictfp
        %r = call {intrinsic}({parameters}, metadata !"round.dynamic", metadata !"fpexcept.strict") strictfp
        %kept = alloca {spell(kind)}
        store volatile {spell(kind)} %r, ptr %kept
        call void @llvm.set.rounding(i32 1) strictfp
        ret {spell(kind)} %r }}"""
    ] = None
    return code.emit(kind, f"call {name}({', '.join(map(str, operands))})")


def flush(value: Value, kind: Type) -> Value:
    """Zero, with its sign, in place of what is subnormal as the type `kind`."""
    is_tiny = value.intrinsic("fabs") < _SMALLEST_NORMAL.get(kind.format, 0)
    return is_tiny.pick(value.like(0).intrinsic("copysign", value), value)


def _flushed(form: Form, value: Value, kind: Type) -> Value:
    """In a conversion, `.ftz` applies to the side that is f32 and to no other."""
    is_exempt = kind.bits == 64 or (form.opcode == "cvt" and kind.format)
    return flush(value, kind) if form.has("ftz") and not is_exempt else value


def _widened(form: Form, bits: Value, kind: Type) -> Value:
    """A small float as a double, or as a float where that rounds to the same result."""
    code = bits.code
    if kind.format == "bf16":
        return (bits.to(U32) << 16).view(F32).cast("fpext", F64)
    if kind.format == "f16" and host_cpu.HAS_HALVES:
        half = code.emit(kind, f"bitcast {bits} to half")
        single = code.emit(F32, f"fpext half {half.name} to float")
        return single if form.opcode in ("add", "sub", "mul") else single.cast("fpext", F64)
    spare = kind.bits - 1 - sum(FORMATS[kind.format])
    return code.call_runtime("widen", bits.to(U64) >> spare, *FORMATS[kind.format], kind=F64)


def _nearest_half(value: Value) -> Value:
    if value.type == F64:  # The CPU converts only from a float, so what that would lose is kept in its last bit.
        bits = value.view(U64)
        lost = (1 << (52 - 23)) - 1
        value = ((bits | ((bits & lost) + lost)) & ~lost).view(F64).cast("fptrunc", F32)
    half = value.code.emit(unsigned(16), f"fptrunc {value} to half")
    bits = value.code.emit(unsigned(16), f"bitcast half {half.name} to i16")
    # With a select in place of this branch, LLVM puts off a whole sum until after the checks of all its terms.
    return value.code.except_rarely(bits, value.is_nan(), lambda: bits.like(0x7FFF))


def _nearest_bfloat(value: Value, kind: Type) -> Value:
    """From a double. Where the result is normal, to round it is to round the double's bits as an integer."""
    lost_bits = 52 - FORMATS["bf16"][1]
    lost = (1 << lost_bits) - 1
    bits = value.view(U64)
    is_odd = bits >> lost_bits & 1
    nearest = ((bits + lost // 2 + is_odd) & ~lost).view(F64)
    usual = (nearest.cast("fptrunc", F32).view(U32) >> 16).to(unsigned(16))
    size = value.intrinsic("fabs")
    is_subnormal_or_nan = size.compare("ult", _SMALLEST_NORMAL["bf16"]) & size.compare("une", 0)
    return value.code.except_rarely(usual, is_subnormal_or_nan, lambda: _narrowed(value, kind, "rn", False))


def _narrowed(value: Value, kind: Type, rounding: str, saturates: bool) -> Value:
    """From a double, to any small format."""
    bits = value.code.call_runtime("narrow", value, *FORMATS[kind.format], ROUNDINGS.index(rounding), saturates)
    return (bits << kind.bits - 1 - sum(FORMATS[kind.format])).to(unsigned(kind.bits))


def unpack(form: Form, value: Value) -> list[Value]:
    """The lanes of an operand, ready to compute with: small floats become doubles."""
    kind = value.type._replace(lanes=1)
    lanes = value.split(kind, value.type.lanes) if value.type.lanes > 1 else [value]
    if kind.format:
        lanes = [_widened(form, lane, kind) for lane in lanes]
    return [_flushed(form, lane, kind) if lane.is_float else lane for lane in lanes]


def pack(form: Form, lanes: list[Value], kind: Type) -> Value:
    """The reverse of `unpack`, with the modifiers that apply to a result."""
    kind = kind._replace(lanes=1)
    parts = [_finished(form, lane, kind) if lane.is_float else lane for lane in lanes]
    return parts[0] if len(parts) == 1 else join([part.view(kind) for part in parts])


def _finished(form: Form, value: Value, kind: Type) -> Value:
    value = _flushed(form, value, kind)
    if form.has("sat"):
        value = value.maximum(0).minimum(1)
    if form.has("relu"):
        value = (value <= 0).pick(0, value)
    if not kind.format:
        return value
    rounding = form.has(*ROUNDINGS) or "rn"
    saturates = bool(form.has("satfinite"))
    is_to_nearest = rounding == "rn" and not saturates
    if kind.format == "f16" and host_cpu.HAS_HALVES and is_to_nearest:
        return _nearest_half(value)
    value = value if value.type == F64 else value.cast("fpext", F64)
    if kind.format == "bf16" and is_to_nearest:
        return _nearest_bfloat(value, kind)
    return _narrowed(value, kind, rounding, saturates)


def clamped(value: Value, kind: Type) -> Value:
    """An integer, held within the range of `kind`."""
    wide = value.to(Type("s", 128 if max(value.type.bits, kind.bits) == 64 else 64))
    high = (1 << kind.bits - (kind.kind == "s")) - 1
    return wide.minimum(high).maximum(-high - 1 if kind.kind == "s" else 0).to(kind)


def convert(form: Form, value: Value, kind: Type) -> Value:
    """One lane of `cvt`. A small float is left as a wider one, for `pack` to round."""
    target = F64 if kind.format else kind._replace(lanes=1)
    if not value.is_float:
        if kind.kind == "f":
            value = value.to(S64) if value.type.bits < 64 else value
            return rounded(form, "sitofp" if value.is_signed else "uitofp", value, result=target)
        return clamped(value, kind) if form.has("sat") else value.to(kind)
    if to_integral := form.has(*_TO_INTEGRAL):
        value = value.intrinsic(_TO_INTEGRAL[to_integral])
    if kind.kind != "f":
        form.ignore("sat")
        name = f"llvm.fpto{'s' if kind.kind == 's' else 'u'}i.sat.i{kind.bits}.f{value.type.bits}"
        # The manual's rule: NaN gives 0, or just the top bit if either side has 64 bits.
        top_bit = 1 << kind.bits - 1 if 64 in (kind.bits, form.types[-1].bits) else 0
        return value.is_nan().pick(top_bit, value.code.call(kind, name, value))
    if target.bits < value.type.bits:
        return rounded(form, "fptrunc", value, result=target)
    form.ignore(*ROUNDINGS)
    return value if target.bits == value.type.bits else value.cast("fpext", target)
