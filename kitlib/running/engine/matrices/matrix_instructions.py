"""`mma`, `wmma`, `ldmatrix`, `stmatrix` and `movmatrix`, as compute capabilities 8.0 to 9.0 have them."""

from typing import Any

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Value, unsigned
from kitlib.running.engine.codegen.memory_instructions import generic_address, locate, space_of, store_value
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.matrices import plans
from kitlib.running.engine.matrices.fragments import BITS, LANES, Shape
from kitlib.running.engine.matrices.plan_records import OPERAND_BYTES, RESULT_OFFSET, SCRATCH_BYTES
from kitlib.running.engine.matrices.plans import Multiplication, Plan, Transfer
from kitlib.running.engine.state.sites import AccessKind
from kitlib.running.engine.state.threads import WHOLE_WARP, State, Wait
from kitlib.running.ptx.syntax import F32, F64, U32, U64, Type

_ORDERS = ("row", "col")
_WMMA_SHAPES = "m16n16k16 m8n32k16 m32n8k16"
# For each type of factor: its shapes in mma, its shapes in wmma, and the types of its sums.
_FACTORS = {
    "f16": ("m8n8k4 m16n8k8 m16n8k16", _WMMA_SHAPES, "f16 f32"),
    "bf16": ("m16n8k8 m16n8k16", _WMMA_SHAPES, "f32"),
    "tf32": ("m16n8k4 m16n8k8", "m16n16k8", "f32"),
    "f64": ("m8n8k4 m16n8k4 m16n8k8 m16n8k16", "m8n8k4", "f64"),
    **dict.fromkeys(["s8", "u8"], ("m8n8k16 m16n8k16 m16n8k32", _WMMA_SHAPES, "s32")),
    **dict.fromkeys(["s4", "u4"], ("m8n8k32 m16n8k32 m16n8k64", "m8n8k32", "s32")),
    "b1": ("m8n8k128 m16n8k128 m16n8k256", "m8n8k128", "s32"),
    **dict.fromkeys(["e4m3", "e5m2"], ("m16n8k16 m16n8k32", "", "f16 f32")),  # 8.9's, for Triton's 8-bit floats
}


def _words(form: Form, *choices: str) -> list[str]:
    """Every one of `choices` that the instruction carries, in its order."""
    form.ignore(*choices)
    return [word for word in form.instruction.modifiers if word in choices]


def _shape(form: Form, factors: list[str]) -> Shape:
    """The instruction's shape, which must be one that some of these types of factor have."""
    column = 0 if form.opcode == "mma" else 1
    return Shape.named(form.one_of(*(name for factor in factors for name in _FACTORS[factor][column].split())))


def _register_type(kind: str) -> Type:
    return {"f64": F64, "f32": F32}.get(kind, U32)


def _registers(form: Form, operand: Any, size: int, kind: Type) -> list[Any]:
    """Those of an operand of `size` bytes."""
    registers = operand if isinstance(operand, list) else [operand]
    if len(registers) * kind.size != size:
        raise form.invalid(f"has a fragment of {len(registers)} registers, where it needs {size // kind.size}")
    return registers


def _put_in_tray(emitter: Emitter, operand: Any, size: int, kind: Type, offset: int = 0) -> None:
    tray = emitter.scratch()
    for index, register in enumerate(_registers(emitter.form, operand, size, kind)):
        tray.store(emitter.read(register, kind), offset + index * kind.size)


def _take_from_tray(emitter: Emitter, operand: Any, size: int, kind: Type) -> None:
    tray = emitter.scratch()
    for index, register in enumerate(_registers(emitter.form, operand, size, kind)):
        emitter.write(register, tray.load(kind, RESULT_OFFSET + index * kind.size))


def _meet(emitter: Emitter, plan: Plan) -> None:
    """Waits until the warp has carried out the plan. This orders no memory, just as a shuffle does not."""
    emitter.wait(State.AT_WARP, Wait.MATRIX, mask=WHOLE_WARP, value=emitter.scratch(), argument=plan.address)
    assert plan.route
    for probe in emitter.probes:
        probe.routed(emitter, plan.route)


def multiply(emitter: Emitter, form: Form) -> None:
    form.ignore("sync", "aligned")
    types = _words(form, *BITS)
    if form.opcode == "wmma" and len(types) == 2:
        types[1:1] = "f16", "f16"
    orders = tuple(_words(form, *_ORDERS))
    if len(types) != 4 or len(orders) != 2:
        raise form.unsupported()
    d, a, b, c = types
    is_known = a in _FACTORS and (b == a or {a, b} in ({"s8", "u8"}, {"s4", "u4"}, {"e4m3", "e5m2"}))
    if not is_known or not {c, d} <= set(_FACTORS[a][2].split()):
        raise form.unsupported()
    product = Multiplication(
        form.opcode,
        _shape(form, [a]),
        (a, b, c, d),
        orders,
        saturates=c == "s32" and bool(form.has("satfinite")),
        rounding=form.has(*plans.ROUNDINGS) if a == "f64" else "",
        counts_differences=a == "b1" and bool(form.one_of("popc")) and form.one_of("xor", "and") == "xor",
    )
    form.finish()
    if form.opcode == "mma" and not product.is_by_quad_pairs and orders != _ORDERS:
        raise form.invalid("takes only the layouts .row.col")
    target, *sources = form.operands(4)
    for number, (matrix, source) in enumerate(zip("abc", sources, strict=True)):
        kind = _register_type(product.type_of(matrix))
        _put_in_tray(emitter, source, product.fragment_bytes(matrix), kind, number * OPERAND_BYTES)
    _meet(emitter, plans.product(product))
    _take_from_tray(emitter, target, product.fragment_bytes("d"), _register_type(d))


def _load(emitter: Emitter, transfer: Transfer, addresses: list[Value], target: Any, kind: Type) -> None:
    """Each lane reads whole pieces of lines, and the warp then deals their elements out."""
    size = transfer.piece_bytes
    for turn, address in enumerate(addresses):
        with emitter.code.when(_piece(emitter, turn) < transfer.piece_count):
            pointer, _ = locate(emitter, address, "read", size, AccessKind.READ, needed=(1 << size) - 1)
            emitter.scratch().store(pointer.load(unsigned(8 * size)), turn * size)
    _meet(emitter, plans.after_load(transfer))
    _take_from_tray(emitter, target, transfer.fragment_bytes, kind)


def _gather_for_store(emitter: Emitter, transfer: Transfer, source: Any, kind: Type) -> None:
    _put_in_tray(emitter, source, transfer.fragment_bytes, kind)
    _meet(emitter, plans.before_store(transfer))


def _store(emitter: Emitter, transfer: Transfer, addresses: list[Value]) -> None:
    size = transfer.piece_bytes
    for turn, address in enumerate(addresses):
        with emitter.code.when(_piece(emitter, turn) < transfer.piece_count):
            value = emitter.scratch().load(unsigned(8 * size), RESULT_OFFSET + turn * size)
            store_value(emitter, address, value, AccessKind.WRITE)


def _piece(emitter: Emitter, turn: int) -> Value:
    """The number of the piece that this lane reads or writes in that turn."""
    return (emitter.thread["index"].to(U64) & LANES - 1) + LANES * turn


def _keep(emitter: Emitter, addresses: list[Value]) -> None:
    """Across a wait, in the part of the tray that a store leaves free."""
    for turn, address in enumerate(addresses):
        emitter.scratch().store(address, OPERAND_BYTES + 8 * turn)


def _kept(emitter: Emitter, count: int) -> list[Value]:
    return [emitter.scratch().load(U64, OPERAND_BYTES + 8 * turn) for turn in range(count)]


def _transfer_fragment(emitter: Emitter, form: Form, is_load: bool) -> None:
    form.ignore("sync", "aligned")
    matrix = form.one_of("a", "b", "c") if is_load else form.one_of("d")
    kind = form.one_of(*BITS)
    if matrix in "ab":
        factors = [factor for factor in _FACTORS if factor == kind]
    else:
        factors = [factor for factor, (*_, sums) in _FACTORS.items() if kind in sums.split()]
    order = form.one_of(*_ORDERS)
    space = space_of(form)
    transfer = plans.wmma_transfer(matrix, _shape(form, factors), kind, order)
    form.finish()
    if BITS[kind] < 8 and (matrix, order) not in (("a", "row"), ("b", "col")):
        raise form.invalid("takes A only by rows, and B only by columns")
    first, second, *given_stride = form.operands(2, 3)
    fragment, location = (first, second) if is_load else (second, first)
    start = generic_address(emitter, location, space)
    stride = start.like(transfer.line_bytes)
    if given_stride:
        stride = emitter.read(given_stride[0], U32).to(U64) * BITS[kind] >> 3
    pieces_in_line = transfer.line_bytes // transfer.piece_bytes
    addresses = []
    for turn in range(transfer.turns):
        piece = _piece(emitter, turn)
        line = piece.operate("udiv", pieces_in_line)
        addresses.append(start + line * stride + piece.operate("urem", pieces_in_line) * transfer.piece_bytes)
    _transfer(emitter, transfer, addresses, fragment, _register_type(kind), is_load)


def _transfer(
    emitter: Emitter, transfer: Transfer, addresses: list[Value], fragment: Any, kind: Type, is_load: bool
) -> None:
    if is_load:
        _load(emitter, transfer, addresses, fragment, kind)
    else:
        _keep(emitter, addresses)
        _gather_for_store(emitter, transfer, fragment, kind)
        _store(emitter, transfer, _kept(emitter, len(addresses)))


def wmma(emitter: Emitter, form: Form) -> None:
    action = form.one_of("load", "store", "mma")
    if action == "mma":
        multiply(emitter, form)
    else:
        _transfer_fragment(emitter, form, is_load=action == "load")


def transfer_tiles(emitter: Emitter, form: Form) -> None:
    """`ldmatrix` and `stmatrix`: each of the first 8, 16 or 32 lanes names one row of an 8 × 8 tile."""
    form.ignore("sync", "aligned")
    form.one_of("m8n8")
    form.type("b16")
    transfer = plans.tile_transfer(int(form.one_of("x1", "x2", "x4")[1]), bool(form.has("trans")))
    space = "shared" if form.has("shared", "shared::cta") else ""
    form.finish()
    is_load = form.opcode == "ldmatrix"
    first, second = form.operands(2)
    fragment, location = (first, second) if is_load else (second, first)
    _transfer(emitter, transfer, [generic_address(emitter, location, space)], fragment, U32, is_load)


def transpose_tile(emitter: Emitter, form: Form) -> None:
    form.ignore("sync", "aligned")
    form.one_of("m8n8")
    form.one_of("trans")
    form.type("b16")
    target, source = form.operands(2)
    _put_in_tray(emitter, source, U32.size, U32)
    _meet(emitter, plans.transposition())
    _take_from_tray(emitter, target, U32.size, U32)


INSTRUCTIONS = {
    opcode: Semantics(translate, yields=True, scratch_bytes=SCRATCH_BYTES)
    for opcode, translate in [
        ("mma", multiply),
        ("wmma", wmma),
        ("ldmatrix", transfer_tiles),
        ("stmatrix", transfer_tiles),
        ("movmatrix", transpose_tile),
    ]
}
