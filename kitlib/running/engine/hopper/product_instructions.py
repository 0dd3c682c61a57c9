"""`wgmma`. Each thread of the warpgroup reads its share of the tiles, and one native step then multiplies them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kitlib.running.cuda.memory.tensor_map_fields import PIECE
from kitlib.running.cuda.regions import SLOT_SHIFT
from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Value, unsigned
from kitlib.running.engine.codegen.memory_instructions import locate
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.hopper.copy_instructions import call_if_watched
from kitlib.running.engine.hopper.records import PRODUCT_GROUP, WARPGROUP
from kitlib.running.engine.matrices import plans
from kitlib.running.engine.matrices.fragments import BITS, Shape, deal, numbered
from kitlib.running.engine.matrices.plan_records import SUMS_OFFSET
from kitlib.running.engine.matrices.plans import Multiplication, Precision
from kitlib.running.engine.state.sites import AccessKind, Actor
from kitlib.running.engine.state.threads import State, Wait
from kitlib.running.ptx.syntax import PRED, U32, U64

_FAMILIES = [
    ({"f16"}, {"f16", "f32"}),
    ({"bf16"}, {"f32"}),
    ({"tf32"}, {"f32"}),
    ({"e4m3", "e5m2"}, {"f16", "f32"}),
    ({"s8", "u8"}, {"s32"}),
]
"""Types of factor that go together, with the types of their sums."""
_DEPTH_BITS = 256  # of a row of A
_EIGHT_BIT_FLOATS = Precision(groups=2, aligned_bits=13, summed_bits=13)


@dataclass(frozen=True)
class WarpgroupMultiplication(Multiplication):
    """Its `orders` say how A and B come: in `registers`, or in pieces that lie along `k` or along `mn`."""

    def start_in_tray(self, matrix: str) -> int:
        return super().start_in_tray(min(matrix, "c"))

    def layout(self, matrix: str) -> np.ndarray:
        """-1 stands where a thread has no piece to read."""
        elements = numbered(*self.shape.of(matrix))
        in_piece = 8 * PIECE // BITS[self.type_of(matrix)]
        order = dict(zip("ab", self.orders, strict=True)).get(matrix, "registers")
        if order == "registers":
            run = in_piece // 4 if matrix == "a" else 2
            return np.vstack([deal(rows, run, band=16) for rows in np.split(elements, 4)])
        lines = elements if matrix == "a" else elements.T
        pieces = lines if order == "k" else lines.reshape(-1, in_piece, self.shape.k).transpose(0, 2, 1)
        padded = np.pad(pieces.ravel(), (0, -pieces.size % (WARPGROUP * in_piece)), constant_values=-1)
        return np.hstack(list(padded.reshape(-1, WARPGROUP, in_piece)))


def _multiplication(form: Form) -> WarpgroupMultiplication:
    form.ignore("mma_async", "sync", "aligned", *BITS)
    types = [word for word in form.instruction.modifiers if word in BITS]
    if len(types) != 3 or not any({*types[1:]} <= factors and types[0] in sums for factors, sums in _FAMILIES):
        raise form.unsupported()
    d, a, b = types
    shape = Shape.named(form.one_of(*(f"m64n{n}k{_DEPTH_BITS // BITS[a]}" for n in range(8, 257, 8))))
    saturates = d == "s32" and bool(form.has("satfinite"))
    form.finish()
    in_registers = isinstance(form.operands(4, 8)[1], list)
    sign_count = 0 if d == "s32" else 2
    options = form.operands(4 + sign_count + (2 - in_registers) * (BITS[a] == 16))[4:]
    *_, transposes_a, transposes_b = 0, 0, *options[sign_count:]
    return WarpgroupMultiplication(
        "wgmma",
        shape,
        (a, b, d, d),
        ("registers" if in_registers else "mn" if transposes_a else "k", "mn" if transposes_b else "k"),
        saturates,
        negated="".join(matrix for matrix, sign in zip("ab", options[:sign_count], strict=False) if sign != 1),
        precision=_EIGHT_BIT_FLOATS if a in ("e4m3", "e5m2") else plans.USUAL_PRECISION,
        lanes=WARPGROUP,
    )


def _piece_address(emitter: Emitter, descriptor: Value, order: str, piece: Value) -> Value:
    """By the canonical layouts of the PTX manual. A descriptor holds only the low bits of its array's address."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    swizzle = -(descriptor >> 62) & 3  # as a tensor map has it
    span = piece.like(PIECE) << swizzle
    is_plain = swizzle.equals(0)
    if order == "k":
        line, half = piece >> 1, piece & 1
        offset = (line & 7) * span + (line >> 3) * stride + half * is_plain.pick(leading, PIECE)
    else:
        run, k = piece >> 4, piece & 15
        along, across = is_plain.pick(stride, leading), is_plain.pick(leading, stride)
        offset = (run * PIECE & span - 1) + (run >> swizzle) * along + (k & 7) * span + (k >> 3) * across
    place = start + offset
    place ^= ((place >> 7) - (descriptor >> 49 & 7)) << 4 & span - PIECE
    slot = piece.like(1)
    for array in emitter.symbols.shared[1:]:
        slot += (start >= array.position).to(U64)
    return (slot << SLOT_SHIFT) + place


def _read_tile(emitter: Emitter, product: WarpgroupMultiplication, matrix: str, operand: Any) -> None:
    descriptor = emitter.read(operand, U64)
    count = 2 * (product.shape.m if matrix == "a" else product.shape.n)
    for turn in range(-(-count // WARPGROUP)):
        piece = (emitter.thread["index"].to(U64) & WARPGROUP - 1) + turn * WARPGROUP
        with emitter.code.when(piece < count):
            address = _piece_address(emitter, descriptor, product.orders["ab".index(matrix)], piece)
            details = {"needed": (1 << PIECE) - 1, "actor": Actor.PRODUCT}
            pointer, _ = locate(emitter, address, "read", PIECE, AccessKind.ASYNC_READ, "shared", **details)
            emitter.scratch().store(pointer.load(unsigned(8 * PIECE)), product.start_in_tray(matrix) + turn * PIECE)


def _registers(form: Form, operand: Any, size: int) -> list[Any]:
    if not isinstance(operand, list) or 4 * len(operand) != size:
        raise form.invalid(f"needs a fragment of {size // 4} registers")
    return operand


def multiply(emitter: Emitter, form: Form) -> None:
    product = _multiplication(form)
    target, a, b, accumulates, *_ = form.instruction.operands
    sums = _registers(form, target, product.fragment_bytes("d"))
    tray = emitter.scratch()
    if isinstance(a, list):
        for index, register in enumerate(_registers(form, a, PIECE)):
            tray.store(emitter.read(register, U32), 4 * index)
    else:
        _read_tile(emitter, product, "a", a)
    _read_tile(emitter, product, "b", b)
    keeps = emitter.read(accumulates, PRED)
    for index, register in enumerate(sums):
        tray.store(keeps.pick(emitter.read(register, U32), 0), SUMS_OFFSET + 4 * index)
    plan = plans.product(product)
    emitter.symbols.hooks.add("release_warpgroups")
    emitter.wait(State.AT_WARPGROUP, Wait.WARPGROUP_MATRIX, value=tray, argument=plan.address)
    assert plan.route
    route, factor_bytes = plan.route, product.fragment_bytes("a") + product.fragment_bytes("b")
    for probe in emitter.probes:
        probe.routed(emitter, lambda lane, byte: (source for source in route(lane, byte) if source[1] < factor_bytes))
    tray = emitter.scratch()
    for index, register in enumerate(sums):
        emitter.write(register, tray.load(U32, SUMS_OFFSET + 4 * index))


def order_products(emitter: Emitter, form: Form) -> None:
    """`wgmma.fence` concerns only registers, which the engine updates at once."""
    form.ignore("sync", "aligned")
    action = form.one_of("fence", "commit_group", "wait_group")
    if action == "commit_group":
        emitter.thread["groups"] += PRODUCT_GROUP
    elif action == "wait_group":
        call_if_watched(emitter, "wait_for_products", emitter.read(form.operands(1)[0], U64))


INSTRUCTIONS = {
    "wgmma.mma_async": Semantics(multiply, yields=True, scratch_bytes=SUMS_OFFSET + 512 + 8),
    "wgmma": Semantics(order_products),
}
