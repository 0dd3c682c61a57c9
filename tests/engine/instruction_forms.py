"""Forms of the instructions that compute, with operands on which the engine and a GPU must give the same bits."""

import itertools
import re
import zlib
from typing import NamedTuple

import numpy as np

# Each is a name with its choices in braces, then the types of its result and operands; `=` is the name's last word.
FORMS = """
{add,sub,mul.lo,mul.hi,min,max,div,rem}.{s16,u16,s32,u32,s64,u64} = = =
{mad.lo,mad.hi,sad}.{s16,u32,s32,u64,s64} = = = =
{abs,neg}.{s16,s32,s64,f16,bf16,f32,f64} = =
{add.sat,sub.sat,mul24.lo,mul24.hi}.s32 = = =
{mad24.lo,mad24.hi,mad24.hi.sat,mad.hi.sat}.s32 = = = =
mul.wide.{s32,u32} u64 = =
{popc,clz}.{b32,b64} u32 =
brev.{b32,b64} = =
{bfind,bfind.shiftamt}.{s32,u32,s64,u64} u32 =
{shl.b16,shl.b32,shl.b64,shr.s16,shr.u16,shr.s32,shr.u32,shr.s64,shr.u64} = = count
bfe.{s32,u32,s64,u64} = = count count
bfi.{b32,b64} = = = count count
shf.{l,r}.{wrap,clamp}.b32 = = = count
szext.{wrap,clamp}.{s32,u32} = = count
bmsk.{wrap,clamp}.b32 = count count
prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16} u32 u32 u32 u32
{dp4a,dp2a.lo,dp2a.hi}.{s32,u32}.{s32,u32} = = = =
{vadd,vsub,vavrg,vabsdiff,vmin,vmax}{2,4}.{u32.u32.u32,s32.s32.s32}{,.sat,.add} u32 u32 u32 u32
{add,sub,mul,div}.{rn,rz,rm,rp}.{f32,f64} = = =
{add,mul}.{ftz,sat}.f32 = = =
fma.{rn,rz,rm,rp}.{f32,f64} = = = =
{sqrt,rcp}.{rn,rz,rm,rp}.{f32,f64} = =
{min,max}.{f16,bf16,f32,f64,NaN.f32,ftz.f32,xorsign.abs.f32} = = =
{add,sub,mul}.{f16,bf16} = = =
{fma.rn,fma.rn.relu}.{f16,bf16} = = = =
copysign.{f32,f64} = = =
set.{eq,ne,lt,ge,equ,neu,ltu,num,nan}.u32.{f32,f64} u32 = =
slct.u32.{s32,f32} u32 u32 u32 =
cvt.{rni,rzi,rmi,rpi}.{s16,u16,s32,u32,s64,u64}.{f16,f32,f64} < =
cvt.{rn,rz,rm,rp}.{f16,f32,f64}.{s32,u32,s64,u64} < =
cvt.{rn,rz,rm,rp}.{f16.f32,f16.f64,f32.f64} < =
cvt.{rn,rz,rn.relu}.bf16.f32 < =
cvt.{rni,rzi,rmi,rpi,sat}.{f32.f32,f64.f64} < =
cvt.{f32.f16,f64.f16,f64.f32,f32.bf16} < =
cvt{,.sat}.{s16,u16,u32}.{s32,s64} < =
cvt.{rn.ftz.f16.f32,rz.ftz.f16.f32,ftz.f32.f16,ftz.f32.bf16,rn.ftz.f32.f64,ftz.f64.f32,rpi.ftz.s32.f32} < =
{add,mul}.ftz.f16 = = =
cvt.rna.tf32.f32 = =
cvt.rn.satfinite.{e4m3x2,e5m2x2}.f32 u16 = =
{add,min,max}.{s16x2,u16x2} u32 u32 u32
{min,max}.relu.{s16x2,s32} u32 u32 u32
cvt.{rn,rz,rm,rp}.bf16.{s32,u64,f64,f16} < =
cvt.{rni,rzi}.{s32,u64,bf16}.bf16 < =
cvt.{f64,f16}.bf16 < =
cvt.{rn,rz,rn.relu}.tf32.f32 = =
set.{eq,ltu}.{u32,bf16}.bf16 < = =
"""
# Statements of several instructions, on two floats.
STATEMENTS = {
    "red.global.add.f32": "ld.param.u64 %a, [p0]; mad.lo.u64 %a, %i, 4, %a; st.global.b32 [%a], %1;"
    "red.global.add.f32 [%a], %2; ld.volatile.global.b32 %0, [%a]",
    "red.shared.add.f32": ".shared .b32 s[1024]; mov.u32 %n, s; mad.lo.u32 %n, %t, 4, %n; st.shared.b32 [%n], %1;"
    "red.shared.add.f32 [%n], %2; ld.volatile.shared.b32 %0, [%n]",
    "lop3.or": "setp.lt.u32 q, %1, %2; lop3.or.b32 %n|p, %1, %2, %1, 0x40, q; selp.b32 %t, 1, 0, p; xor.b32 %0, %n, %t",
    "lop3.and": "setp.lt.u32 q, %1, %2; lop3.and.b32 _|p, %1, %2, %1, 0x3c, q; selp.b32 %0, 1, 0, p",
    "div.approx.f32 by a huge divisor": "or.b32 %n, %2, 0x7f000000; div.approx.f32 %0, %1, %n",
    "div.approx.ftz.f32 by a huge divisor": "or.b32 %n, %2, 0x7f000000; div.approx.ftz.f32 %0, %1, %n",
}
EDGES = [0, -0.0, 0.5, 1, -1, 1.5, 2.5, -2.5, 65504, 2**31, -(2**31), 2**32, 2**63, 1e-7, 1e-40, 3e38, np.inf, np.nan]


def operands(kind, random):
    """Edge cases, and random bits."""
    if kind == "count":
        return random.integers(0, 70, 1024, np.uint32)
    size = int(kind[-2:]) // 8
    values = random.integers(0, 256, 1024 * size, np.uint8).view(f"u{size}")
    if kind == "bf16":
        edges = np.float32(EDGES).view(np.uint16)[1::2]
    elif kind[0] == "f":
        with np.errstate(over="ignore"):
            edges = np.array(EDGES, f"f{size}").view(values.dtype)
    else:
        edges = np.array([0, 1, 2, 7, 256**size // 2, 256**size // 2 - 1, 256**size - 1], values.dtype)
    return np.where(random.random(1024) < 0.5, random.choice(edges, 1024), values)


def is_nan(bits, kind):
    """Which NaN comes out is the hardware's own affair."""
    if kind == "bf16":
        return bits & 0x7FFF > 0x7F80
    return np.isnan(bits.view(f"f{bits.itemsize}")) if kind[0] == "f" else np.zeros(len(bits), bool)


class Form(NamedTuple):
    name: str
    statement: str
    result: str
    kinds: list[str]

    @property
    def result_type(self):
        return f"u{int(self.result[-2:]) // 8}"

    def operands(self):
        random = np.random.default_rng(1)
        return [operands(kind, random) for kind in self.kinds]

    def digest(self, results):
        return f"{zlib.crc32(np.where(is_nan(results, self.result), ~results.dtype.type(0), results)):08x}"


def forms():
    for line in FORMS.strip().splitlines():
        pattern, *kinds = line.split()
        for parts in itertools.product(*(part.split(",") for part in re.split("[{}]", pattern))):
            words = (name := "".join(parts)).split(".")
            result, *sources = ({"=": words[-1], "<": words[-2]}.get(kind, kind) for kind in kinds)
            yield Form(name, f"{name} {', '.join(f'%{number}' for number in range(len(kinds)))}", result, sources)
    for name, statement in STATEMENTS.items():
        yield Form(name, statement, "f32", ["f32", "f32"])
