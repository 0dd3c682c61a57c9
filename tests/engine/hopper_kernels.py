"""A kernel for every form of Hopper's copies and warpgroup products that the engine runs, with seeded inputs.

Each takes a tensor map, an input and an output.
"""

import math
import zlib
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from matrix_kernels import BITS, braces, numbers

TILE = 40 * 1024
DUMPED = 8 * 1024  # of the tile, after a copy
TENSOR = 64 * 1024
ELEMENTS = ["u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32.ftz", "tf32", "tf32.ftz"]
"""In the order of CUtensorMapDataType."""

TEMPLATE = """.version 8.7
.target sm_90a
.address_size 64
.visible .entry kernel(.param .u64 map, .param .u64 input, .param .u64 output) {{
.reg .b32 %t, %block, %tile, %bar, %s, %i, %a<4>, %d<128>;
.reg .f64 %fa<8>, %fb<4>, %fd<4>;
.reg .b64 %map, %in, %out, %g, %from, %left, %right;
.reg .pred %p, %first;
.shared .align 1024 .b8 tile[40960];
.shared .align 8 .b64 barrier;
ld.param.u64 %map, [map]; ld.param.u64 %in, [input]; ld.param.u64 %out, [output];
mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %tile, tile; mov.u32 %bar, barrier;
setp.eq.u32 %first, %t, 0;
{body}
ret;
}}"""
FILL = """shl.b32 %i, %t, 4;
FILL: cvt.u64.u32 %g, %i; add.u64 %g, %g, %in; ld.global.v4.b32 {{%a0, %a1, %a2, %a3}}, [%g];
add.u32 %s, %i, %tile; st.shared.v4.b32 [%s], {{%a0, %a1, %a2, %a3}};
add.u32 %i, %i, 2048; setp.lt.u32 %p, %i, {0}; @%p bra FILL;
@%first mbarrier.init.shared.b64 [%bar], 1; fence.proxy.async; bar.sync 0;"""
DUMP = f"""bar.sync 0; shl.b32 %i, %t, 4;
DUMP: add.u32 %s, %i, %tile; ld.shared.v4.b32 {{%a0, %a1, %a2, %a3}}, [%s];
cvt.u64.u32 %g, %i; add.u64 %g, %g, %out; st.global.v4.b32 [%g], {{%a0, %a1, %a2, %a3}};
add.u32 %i, %i, 2048; setp.lt.u32 %p, %i, {DUMPED}; @%p bra DUMP;"""
WAIT = """mov.u32 %i, 0;
WAIT: mbarrier.test_wait.parity.shared.b64 %p, [%bar], 0; @%p bra DONE;
add.u32 %i, %i, 1; setp.lt.u32 %p, %i, 100000; @%p bra WAIT; st.global.u32 [%out], 0xDEAD; ret;
DONE:"""
FINISH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


class Map(NamedTuple):
    """The arguments of cuTensorMapEncodeTiled. `strides` are in bytes."""

    element: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    steps: tuple[int, ...] = ()
    swizzle: int = 0
    fills_with_nan: int = 0
    promotion: int = 0
    offset: int = 0

    def arguments(self, address):
        steps = self.steps or (1,) * len(self.sizes)
        shape = self.sizes, self.strides, self.box, steps
        options = 0, self.swizzle, self.promotion, self.fills_with_nan
        return ELEMENTS.index(self.element), len(self.sizes), address + self.offset, *shape, *options

    @property
    def box_bytes(self):
        steps = (1, *self.steps[1:]) if self.steps else (1,) * len(self.box)
        return math.prod(-(-size // step) for size, step in zip(self.box, steps, strict=True)) * size_of(self.element)

    def __str__(self):
        return " ".join(str(field).replace(" ", "") for field in self)


class HopperKernel(NamedTuple):
    name: str
    body: list[str]
    make_arrays: Callable
    """From a source of random numbers, the input and the output's first contents."""
    blocks: int = 1
    map: Map | None = None
    maps_output: bool = False
    nan_type: str | None = None
    """Of an output in which the NaNs' payloads are the hardware's own affair."""

    @property
    def ptx(self):
        return TEMPLATE.format(body="\n".join(self.body))

    def arrays(self):
        return self.make_arrays(np.random.RandomState(zlib.crc32(self.name.encode())))

    def digest(self, output):
        if self.nan_type:
            output = np.nan_to_num(output.view(self.nan_type), nan=-1, posinf=np.inf, neginf=-np.inf)
        return f"{zlib.crc32(output):08x}"


def size_of(element):
    return int("".join(filter(str.isdigit, element))) // 8


def values(random, kind, size, styles=(1, 2, 3, 6, 7)):
    """`size` bytes, in the styles of matrix_kernels.py by turns."""
    if kind in ("e4m3", "e5m2") and 7 not in styles:
        codes = np.frombuffer(random.bytes(size), np.uint8)
        return np.where(codes & 0x7C == 0x7C, codes ^ 0x40, codes)
    kind = kind.removesuffix(".ftz")
    parts = [numbers(random, kind, styles[part % len(styles)]) for part in range(size // 1024)]
    return np.concatenate([part.view(np.uint8) for part in parts])


# Tensor copies and bulk copies


def tensor_copy(tensor_map, corner, how="load", start=0):
    """`how` is load, store or a reduction. `start` is where in the tile the box lies."""
    place = f"[%map, {braces(map(str, corner))}]"
    name = f"bulk.tensor.{len(corner)}d"
    body = [FILL.format(DUMPED)]
    if how == "load":
        copy = f"cp.async.{name}.shared::cluster.global.mbarrier::complete_tx::bytes [%tile+{start}], {place}, [%bar];"
        body += [f"@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {tensor_map.box_bytes};"]
        body += [f"@%first {copy}", WAIT, DUMP]
    else:
        words = (
            f"cp.async.{name}.global.shared::cta"
            if how == "store"
            else f"cp.reduce.async.{name}.global.shared::cta.{how}"
        )
        body += [f"@%first {words}.bulk_group {place}, [%tile+{start}];", FINISH]

    def arrays(random):
        return values(random, tensor_map.element, TENSOR), values(random, tensor_map.element, TENSOR)

    nan_type = "f8" if how == "add" and tensor_map.element == "f64" else None
    return HopperKernel(
        f"tensor {how} {tensor_map} at {corner} +{start}", body, arrays, 1, tensor_map, how != "load", nan_type
    )


def tensor_copies():
    for how in ("load", "store"):
        for swizzle, width in [
            (0, 4),
            (0, 12),
            (0, 64),
            (1, 4),
            (1, 8),
            (2, 4),
            (2, 8),
            (2, 16),
            (3, 4),
            (3, 16),
            (3, 24),
            (3, 32),
        ]:
            for start in (0, 384):
                yield tensor_copy(Map("u32", (70, 50), (304,), (width, 19), swizzle=swizzle), (8, 3), how, start)
        for element in ELEMENTS:
            width = 64 // size_of(element)
            ragged = Map(element, (width * 2 - 3, 9), (160,), (width, 8))
            yield tensor_copy(ragged, (width, 5), how)
            if how == "load" and "f" in element:
                yield tensor_copy(ragged._replace(fills_with_nan=1), (width, 5))
        yield tensor_copy(Map("u8", (1001,), (), (256,)), (896,), how)
        yield tensor_copy(Map("u16", (20, 6, 5), (48, 320), (16, 4, 3), swizzle=1), (8, 3, 3), how)
        yield tensor_copy(Map("u32", (8, 3, 4, 5), (32, 640, 128), (4, 2, 3, 2)), (4, 2, 0, 3), how)
        yield tensor_copy(Map("u64", (4, 3, 2, 3, 4), (32, 96, 192, 576), (4, 2, 2, 2, 3)), (2, 1, 0, 2, 1), how)
        yield tensor_copy(Map("u32", (32, 30), (128,), (8, 11), steps=(1, 3)), (4, 22), how)
        yield tensor_copy(Map("u32", (32, 30), (128,), (8, 4), offset=48), (64, 64), how)
    yield tensor_copy(Map("u32", (32, 30), (128,), (16, 8)), (-8, -3))
    operations = {
        "add": "u32 s32 u64 f16 bf16 f32 f32.ftz f64",
        "min max": "u32 s32 u64 s64 f16 bf16",
        "inc dec": "u32",
        "and or xor": "u32 u64",
    }
    for names, elements in operations.items():
        for how, element in product(names.split(), elements.split()):
            width = 128 // size_of(element)
            yield tensor_copy(Map(element, (width - 1, 60), (128,), (width, 64), swizzle=3), (0, 0), how)


def bulk_reductions():
    operations = {
        "add": "u32 s32 u64 noftz.f16 noftz.bf16 f32 f64",
        "min max": "u32 s32 u64 s64 f16 bf16",
        "inc dec": "u32",
        "and or xor": "b32 b64",
    }
    for names, kinds in operations.items():
        for how, kind in product(names.split(), kinds.split()):
            name = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{how}.{kind}"
            body = [FILL.format(DUMPED), f"@%first {name} [%out], [%tile], {DUMPED};", FINISH]

            def arrays(random, kind=kind):
                return [values(random, kind.removeprefix("noftz."), DUMPED) for _ in range(2)]

            yield HopperKernel(name, body, arrays, nan_type="f8" if kind == "f64" else None)


def map_edits():
    """Each starts from a map of zeros, as Triton does, or from one of ones, to show which bits it clears."""
    edits = [("global_address", "b64", "0x7F12345678F0"), ("rank", "b32", "3"), ("swizzle_mode", "b32", "2")]
    edits += [("interleave_layout", "b32", "0"), ("fill_mode", "b32", "1"), ("fill_mode", "b32", "0")]
    edits += [("elemtype", "b32", str(code)) for code in range(13)]
    for axis in range(5):
        edits += [("box_dim", "b32", f"{axis}, 200"), ("global_dim", "b32", f"{axis}, 123456789")]
        edits += [("element_stride", "b32", f"{axis}, 6")]
        edits += [("global_stride", "b64", f"{axis}, 0xAB12345670")] * (axis < 4)
    for (field, kind, operands), byte in product(edits, (0, 255)):
        edit = f"@%first tensormap.replace.tile.{field}.shared::cta.b1024.{kind} [%tile], {operands};"

        def arrays(_, byte=byte):
            return np.full(DUMPED, byte, np.uint8), np.zeros(DUMPED, np.uint8)

        yield HopperKernel(f"tensormap.replace {field} {operands} in {byte}", [FILL.format(DUMPED), edit, DUMP], arrays)


# Products

SHARE = TILE + 128 * 512 + 1024  # of the input, for each block: the tile, each thread's sums, and the two descriptors
B_START = 6 * 1024


def descriptor(start, leading, stride, swizzle, base=0):
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base << 49 | swizzle << 62


def layouts(start, is_transposed):
    """For each swizzle, a tile as libraries lay it out, and one at an odd place with odd strides."""
    for swizzle, span in enumerate([16, 128, 64, 32]):
        if is_transposed:
            yield descriptor(start, 16 * span if swizzle else 128, 8 * span if swizzle else 256, swizzle)
        else:
            yield descriptor(start, 128, max(8 * span, 256), swizzle)
        yield descriptor(start + 256 + (32 if span > 32 else 0), 512, 768, swizzle, base=2 * (swizzle == 1))


def warpgroup_product(n, d, a, b, in_registers=False, signs=(1, 1), transposed=(0, 0), saturation=""):
    name = f"wgmma.mma_async.sync.aligned.m64n{n}k{256 // BITS[a]}{saturation}.{d}.{a}.{b}"
    sums = [f"%d{index}" for index in range(n * BITS[d] // 64)]
    options = [] if d == "s32" else [*signs]
    options += transposed[in_registers:] if BITS[a] == 16 else []
    operands = [braces(sums), "{%a0, %a1, %a2, %a3}" if in_registers else "%left", "%right", "%p", *map(str, options)]
    body = [f"mad.wide.u32 %in, %block, {SHARE}, %in;", FILL.format(TILE)]
    body += ["cvt.u64.u32 %g, %tile; and.b64 %g, %g, 0x3FFFF; shr.u64 %g, %g, 4;"]
    body += [
        f"ld.global.v2.b64 {{%left, %right}}, [%in+{SHARE - 1024}]; ",
        "add.u64 %left, %left, %g; add.u64 %right, %right, %g;",
    ]
    body += ["mad.wide.u32 %from, %t, 16, %in; ld.global.v4.b32 {%a0, %a1, %a2, %a3}, [%from];"]
    body += ["mad.wide.u32 %from, %t, 512, %in; setp.ne.u32 %p, %block, 2;"]
    body += [f"ld.global.b32 {register}, [%from+{TILE + 4 * index}];" for index, register in enumerate(sums)]
    body += ["wgmma.fence.sync.aligned;", f"{name} {', '.join(operands)};"]
    body += ["wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"]
    body += [f"mad.lo.u32 %i, %block, 128, %t; mad.wide.u32 %out, %i, {4 * len(sums)}, %out;"]
    body += [f"st.global.b32 [%out+{4 * index}], {register};" for index, register in enumerate(sums)]

    def arrays(random):
        shares = np.zeros((8, SHARE), np.uint8)
        pairs = zip(layouts(0, transposed[0]), layouts(B_START, transposed[1]), strict=True)
        for style, (share, pair) in enumerate(zip(shares, pairs, strict=True)):
            share[:TILE] = np.r_[values(random, a, B_START, [style]), values(random, b, TILE - B_START, [style])]
            share[TILE:-1024] = values(random, d, 128 * 512, [style])
            share[-1024:-1008] = np.array(pair, np.uint64).view(np.uint8)
        return shares.ravel(), np.zeros(8 * 128 * 4 * len(sums), np.uint8)

    return HopperKernel(f"{name} {'registers' if in_registers else 'shared'} {options}", body, arrays, blocks=8)


def warpgroup_products():
    floats = [("f16", "f16", "f16"), ("f32", "f16", "f16"), ("f32", "bf16", "bf16"), ("f32", "tf32", "tf32")]
    floats += product(["f16", "f32"], ["e4m3", "e5m2"], ["e4m3", "e5m2"])
    integers = list(product(["s32"], ["s8", "u8"], ["s8", "u8"]))
    for n in range(8, 257, 8):
        yield warpgroup_product(n, "f32", "f16", "f16")
    for types in floats + integers:
        yield warpgroup_product(16, *types, in_registers=True)
        yield from (warpgroup_product(n, *types) for n in (24, 224) if types != ("f32", "f16", "f16"))
    for types, signs in product(floats, [(-1, 1), (-1, -1)]):
        yield warpgroup_product(8, *types, signs=signs)
    for types in integers:
        yield warpgroup_product(32, *types, saturation=".satfinite")
    for types, n, transposed in product(floats[:3], (8, 40, 256), [(0, 1), (1, 0), (1, 1)]):
        yield warpgroup_product(n, *types, transposed=transposed)
    yield warpgroup_product(72, "f32", "f16", "f16", in_registers=True, transposed=(0, 1))


def double_products():
    for k, rounding in product((4, 8, 16), ("", ".rz", ".rm")):
        name = f"mma.sync.aligned.m16n8k{k}.row.col{rounding}.f64.f64.f64.f64"
        a, b, d = (
            [f"%f{matrix}{index}" for index in range(count)]
            for matrix, count in zip("abd", (k // 2, k // 4, 4), strict=True)
        )
        body = ["mad.lo.u32 %i, %block, 128, %t; mad.wide.u32 %in, %i, 128, %in; mad.wide.u32 %out, %i, 32, %out;"]
        body += [f"ld.global.f64 {register}, [%in+{8 * index}];" for index, register in enumerate(a + b + d)]
        body += [f"{name} {braces(d)}, {braces(a)}, {braces(b)}, {braces(d)};"]
        body += [f"st.global.f64 [%out+{8 * index}], {register};" for index, register in enumerate(d)]

        def arrays(random):
            return np.concatenate([values(random, "f64", 16384, [style]) for style in range(8)]), np.zeros(
                8 * 4096, np.uint8
            )

        yield HopperKernel(name, body, arrays, blocks=8, nan_type="f8")


HOPPER_KERNELS = [*warpgroup_products(), *double_products(), *map_edits(), *bulk_reductions(), *tensor_copies()]

MATRIX = Map("f16", (100, 50), (208,), (32, 16))
ODD_MAPS = [
    *(MATRIX._replace(promotion=promotion) for promotion in (1, 2, 3)),
    *(MATRIX._replace(offset=offset) for offset in (8, 16)),
    *(MATRIX._replace(sizes=sizes) for sizes in [(0, 50), (2**32, 2**32), (2**32 + 1, 1), (300, 50)]),
    *(MATRIX._replace(strides=(stride,)) for stride in (0, 200, 2**40 - 16, 2**40)),
    *(MATRIX._replace(box=box) for box in [(0, 16), (4, 16), (256, 256), (264, 1), (8, 257), (128, 64)]),
    *(MATRIX._replace(steps=steps) for steps in [(0, 1), (1, 0), (2, 1), (1, 8), (1, 9)]),
    *(MATRIX._replace(swizzle=swizzle) for swizzle in (1, 2, 3, 4)),
    MATRIX._replace(element="u16", fills_with_nan=1),
    Map("f32", (512, 512), (2048,), (256, 256)),
    Map("f32", (512, 512), (2048,), (256, 228)),
    Map("f32", (512, 512), (2048,), (256, 229)),
    Map("u8", (16,) * 6, (16,) * 5, (16, 1, 1, 1, 1, 1)),
]
"""For cuTensorMapEncodeTiled to accept or refuse."""
MAPS = list(dict.fromkeys([*ODD_MAPS, *(kernel.map for kernel in HOPPER_KERNELS if kernel.map)]))
MAP_ADDRESS = 0x7F1234560000
