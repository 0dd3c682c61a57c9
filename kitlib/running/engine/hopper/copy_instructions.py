"""Bulk and tensor copies, `st.async`, and the instructions that make a tensor map on the device.

A copy is a loop over pieces of 16 bytes, each of which is checked and counted as any access is.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kitlib.running.cuda.memory import tensor_map_fields as fields
from kitlib.running.cuda.memory.tensor_map_fields import MAP_BYTES, MAX_BOX_BYTES, PIECE, USED_BYTES, Element
from kitlib.running.cuda.regions import Space
from kitlib.running.engine.codegen.async_instructions import locate_mbarrier
from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import RecordView, Value, join, unsigned
from kitlib.running.engine.codegen.memory_instructions import generic_address, locate, put, space_of, store_value
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.hopper.cluster_instructions import in_block
from kitlib.running.engine.hopper.records import (
    COPY_SCRATCH_BYTES,
    CORNER_OFFSET,
    MAP_OFFSET,
    MAX_CLUSTER,
    PIECE_OFFSET,
    CopyFault,
    Operation,
    TensorCopy,
)
from kitlib.running.engine.state.sites import AccessKind, Actor, Trait
from kitlib.running.engine.state.threads import WHOLE_WARP, State, Wait
from kitlib.running.engine.state.violations import Violation
from kitlib.running.ptx.syntax import S32, S64, U32, U64
from kitlib.running.records import bit_set

_REDUCTIONS = {operation.name.lower(): operation for operation in Operation if operation > Operation.STORE}
_ELEMENTS = {element.name.lower(): element for element in Element} | {"b32": Element.U32, "b64": Element.U64}
_ON_MBARRIER = "mbarrier::complete_tx::bytes"
_PART_SIZES = (16, 8, 4, 2, 1)


class _Copy:
    """What all forms share: the two spaces, the reduction, the blocks that it goes to, and how it completes."""

    def __init__(self, emitter: Emitter, form: Form, own_operands: int) -> None:
        self.emitter = emitter
        form.ignore("async", "bulk", "reduce", "global", "shared", "L2", "weak", "relaxed", "cluster", "noftz")
        spaces = [
            word.partition("::")[0] for word in form.instruction.modifiers if word.startswith(("global", "shared"))
        ]
        self.target_space, self.source_space, *_ = [*spaces, "", ""]
        self.is_load = form.one_of(_ON_MBARRIER, "bulk_group") == _ON_MBARRIER
        self.reduction = _REDUCTIONS.get(form.has(*_REDUCTIONS))
        is_multicast = bool(form.has("multicast::cluster"))
        count = own_operands + self.is_load + is_multicast
        operands = form.operands(count, count + 1)
        self.operands = operands[:own_operands]
        self._mbarrier = operands[own_operands] if self.is_load else None
        self._mask = emitter.read(operands[count - 1], unsigned(16)).to(U64) if is_multicast else None

    @contextmanager
    def in_flight(self, size: Value | int) -> Iterator[None]:
        """Its accesses are made inside this."""
        emitter = self.emitter
        node = emitter.call_runtime("start_load" if self.is_load else "start_store", unit="hopper")
        yield
        emitter.worker["budget"] -= size
        if self.is_load:
            with self._each_block(generic_address(emitter, self._mbarrier, self.target_space)) as address:
                locate_mbarrier(emitter, address, Actor.BULK_LOAD)
                emitter.call_runtime("send_to_mbarrier", node, size)

    @contextmanager
    def _each_block(self, address: Value) -> Iterator[Value]:
        if self._mask is None:
            yield address
            return
        code = self.emitter.code
        with code.repeat(address.like(MAX_CLUSTER)) as rank, code.when((self._mask >> rank & 1).equals(1)):
            yield in_block(self.emitter, address, rank)

    def read(self, address: Value, size: int = PIECE) -> Value:
        details = {"needed": (1 << size) - 1, "flags": Trait.ONLY_COPIES}
        details["actor"] = Actor.BULK_LOAD if self.is_load else Actor.BULK_STORE_READ
        pointer, _ = locate(self.emitter, address, "read", size, AccessKind.ASYNC_READ, self.source_space, **details)
        return pointer.load(unsigned(8 * size))

    def write(self, address: Value, value: Value, element: Value | int = 0) -> None:
        """`element` is for a reduction."""
        emitter = self.emitter
        size = value.type.size
        actor = Actor.BULK_LOAD if self.is_load else Actor.BULK_STORE_WRITE
        with self._each_block(address) as target:
            if not self.reduction:
                store_value(emitter, target, value, AccessKind.WRITE, space=self.target_space, actor=actor)
                return
            details = {"needed": (1 << size) - 1, "flags": Trait.MODIFIES, "actor": actor}
            pointer, _ = locate(emitter, target, "atomic", size, AccessKind.ATOMIC, self.target_space, **details)
            staged = emitter.worker["staged"]
            staged.store(value)
            emitter.code.call_runtime("reduce_piece", self.reduction, element, pointer, staged, size, unit="hopper")
            put(emitter, pointer, staged.load(value.type))


def _element(form: Form) -> int:
    """Of a reduction that names its type."""
    form.type("u32 s32 b32 u64 s64 b64 f16 bf16 f32 f64")
    return _ELEMENTS[form.type_names[0]]


def bulk_copy(emitter: Emitter, form: Form) -> None:
    form.ignore("async", "bulk")
    if action := form.has("commit_group", "wait_group", "prefetch"):
        return _without_data(emitter, form, action)
    if form.has("tensor"):
        return _tensor_copy(emitter, form)
    copy = _Copy(emitter, form, 3)
    element = _element(form) if copy.reduction else 0
    form.finish()
    target = generic_address(emitter, copy.operands[0], copy.target_space)
    source = generic_address(emitter, copy.operands[1], copy.source_space)
    size = emitter.read(copy.operands[2], U32).to(U64)
    with emitter.code.when(~(size & PIECE - 1).equals(0) | (size > MAX_BOX_BYTES), is_rare=True):
        emitter.abort(Violation.BAD_BULK_COPY, size << 8 | CopyFault.SIZE)
    with copy.in_flight(size), emitter.code.repeat(size >> 4) as piece:
        copy.write(target + piece * PIECE, copy.read(source + piece * PIECE), element)
    return None


def _without_data(emitter: Emitter, form: Form, action: str) -> None:
    if action == "prefetch":
        form.ignore(*(word.partition("::")[0] for word in form.instruction.modifiers))
    elif action == "commit_group":
        emitter.thread["groups"] += 1
    else:
        call_if_watched(emitter, "wait_for_stores", emitter.read(form.operands(1)[0], U64), bool(form.has("read")))


def call_if_watched(emitter: Emitter, function: str, *arguments: Value | int) -> None:
    """For what matters only if some Actor's accesses are checked for races."""
    with emitter.code.when(~emitter.launch["has_vector_clocks"].equals(0)):
        emitter.call_runtime(function, *arguments, unit="hopper")


def _tensor_copy(emitter: Emitter, form: Form) -> None:
    form.ignore("tile")
    rank = int(form.one_of("1d", "2d", "3d", "4d", "5d")[0])
    if any(word.startswith("im2col") for word in form.instruction.modifiers):
        raise form.unsupported()
    copy = _Copy(emitter, form, 2)
    form.finish()
    tile, tensor = copy.operands if copy.is_load else reversed(copy.operands)
    state = RecordView(emitter.scratch(), TensorCopy)
    state["tile"] = generic_address(emitter, tile, "shared")
    state["operation"] = copy.reduction or (Operation.LOAD if copy.is_load else Operation.STORE)
    state["rank"] = rank
    _start_tensor_copy(emitter, tensor, rank)
    pieces = state["pieces"]
    with copy.in_flight(pieces * PIECE), emitter.code.repeat(pieces) as number:
        emitter.code.call_runtime("find_piece", emitter.worker.address, state.address, number, unit="hopper")
        (_load_piece if copy.is_load else _store_piece)(copy, state)


def _start_tensor_copy(emitter: Emitter, tensor: Any, rank: int) -> None:
    """`tensor` is the operand with the map and the corner."""
    if not isinstance(tensor, list) or len(tensor) != 2 or not isinstance(tensor[1], list) or len(tensor[1]) != rank:
        raise emitter.form.invalid(f"needs a tensor map and {rank} coordinates")
    scratch = emitter.scratch()
    address = emitter.read(tensor[0], U64)
    for offset in range(0, USED_BYTES, 32):
        pointer, _ = locate(emitter, address + offset, "read", 32, AccessKind.READ, "global", needed=2**32 - 1)
        scratch.store(pointer.load(unsigned(256)), MAP_OFFSET + offset)
    for axis, coordinate in enumerate(tensor[1]):
        scratch.store(emitter.read(coordinate, S32).to(S64), CORNER_OFFSET + 8 * axis)
    fault = emitter.code.call_runtime("start_tensor_copy", emitter.worker.address, scratch, address, unit="hopper")
    with emitter.code.when(~fault.equals(CopyFault.NONE), is_rare=True):
        emitter.abort(Violation.BAD_BULK_COPY, fault)


def _each_part(state: RecordView, access: Callable[[Value, Value, int], object]) -> None:
    """Calls `access` with the address in the tensor, that in the scratch space and the size of each aligned part."""
    length = state["length"].to(U64)
    for size in _PART_SIZES:
        with length.code.when(~(length & size).equals(0), is_rare=size < PIECE):
            offset = length & -2 * size
            access(state["address"].to(U64) + offset, state.address + PIECE_OFFSET + offset, size)


def _load_piece(copy: _Copy, state: RecordView) -> None:
    code = copy.emitter.code
    state.address.store(join([state["fill"]] * 2), PIECE_OFFSET)
    _each_part(state, lambda address, part, size: part.store(copy.read(address, size)))
    with code.when(~state["rounds"].equals(0), is_rare=True):
        code.call_runtime("round_to_tf32", state.address, unit="hopper")
    copy.write(state["place"].to(U64), state.address.load(unsigned(8 * PIECE), PIECE_OFFSET))


def _store_piece(copy: _Copy, state: RecordView) -> None:
    with copy.emitter.code.when(state["length"] > 0):
        state.address.store(copy.read(state["place"].to(U64)), PIECE_OFFSET)
        _each_part(
            state, lambda address, part, size: copy.write(address, part.load(unsigned(8 * size)), state["element"])
        )


def store_async(emitter: Emitter, form: Form) -> None:
    """`st.async` and `red.async`."""
    copy = _Copy(emitter, form, 2)
    element = _element(form)
    form.has("v2", "v4")
    form.finish()
    target, source = copy.operands
    value = join([emitter.read(part, form.types[0]) for part in (source if isinstance(source, list) else [source])])
    with copy.in_flight(value.type.size):
        copy.write(generic_address(emitter, target, copy.target_space), value, element)


def fence_proxy(emitter: Emitter, form: Form) -> None:
    """The engine has no cache of tensor maps, nor aliases, so only the fence of the async proxy matters."""
    form.ignore("proxy", "global", "shared", "acquire", "release", "cta", "cluster", "gpu", "sys", "sync_restrict")
    is_async = form.one_of("async", "async::generic", "alias", "tensormap::generic").startswith("async")
    named = [word.partition("::")[0] for word in form.instruction.modifiers if word.startswith(("global", "shared"))]
    if is_async:
        call_if_watched(
            emitter, "fence_proxy", bit_set(*(Space[name.upper()] for name in named or ("global", "shared")))
        )


def _fields_of(emitter: Emitter, form: Form) -> dict[tuple[int, int], Value]:
    """The bits that a `tensormap.replace` sets."""
    axial = {"box_dim": fields.LAST_IN_BOX, "global_dim": fields.LAST_INDEX, "element_stride": fields.STEP_LESS_ONE}
    plain = {"global_address": fields.ADDRESS, "rank": fields.LAST_AXIS, "interleave_layout": fields.INTERLEAVE}
    plain |= {"fill_mode": fields.FILLS_WITH_NAN, "swizzle_mode": fields.SWIZZLE, "elemtype": fields.ELEMENT}
    name = form.one_of(*axial, *plain, "global_stride")
    _, *axis, given = form.operands(2 if name in plain else 3)
    value = emitter.read(given, U64 if form.has("b64") else U32).to(U64)
    if axis and axis[0] not in range(fields.MAX_RANK):
        raise form.invalid("needs the number of an axis")
    if name == "elemtype" and given in fields.TF32_TYPES:
        return {fields.ELEMENT: value.like(fields.TF32_TYPES[given]), fields.ROUNDS_TO_TF32: value.like(1)}
    if name in plain:
        return {plain[name]: value} | ({fields.SWIZZLE_ATOMICITY: value.like(0)} if name == "swizzle_mode" else {})
    values = (
        {axial[name]: value - 1} if name in axial else {fields.STRIDE_LOW: value >> 4, fields.STRIDE_HIGH: value >> 36}
    )
    return {(bit + axis[0] * width, width): part for (bit, width), part in values.items()}


def replace_field(emitter: Emitter, form: Form) -> None:
    form.ignore("replace", "tile", "b1024")
    start = generic_address(emitter, form.operands(2, 3)[0], space_of(form))
    for (bit, width), value in _fields_of(emitter, form).items():
        kind = U64 if width > 32 else U32
        address = start + bit // 32 * 4
        old = locate(emitter, address, "read", kind.size, AccessKind.READ)[0].load(kind)
        mask = (1 << width) - 1 << bit % 32
        store_value(emitter, address, old & ~mask | value.to(kind) << bit % 32 & mask, AccessKind.WRITE)


def publish_map(emitter: Emitter, form: Form) -> None:
    """The warp copies a map from shared to global memory, a word for each lane."""
    form.ignore(
        "cp_fenceproxy", "global", "shared", "tensormap", "release", "cta", "cluster", "gpu", "sys", "sync", "aligned"
    )
    target, source, size = form.operands(3)
    if size != MAP_BYTES:
        raise form.invalid(f"copies {MAP_BYTES} bytes")
    # One lane may have made the map.
    emitter.scratch().store(generic_address(emitter, source, "shared"))
    emitter.scratch().store(generic_address(emitter, target, "global"), 8)
    emitter.wait(State.AT_WARP, Wait.SYNCWARP, mask=WHOLE_WARP)
    offset = (emitter.thread["index"].to(U64) & 31) * 4
    pointer, _ = locate(emitter, emitter.scratch().load(U64) + offset, "read", 4, AccessKind.READ, "shared")
    store_value(emitter, emitter.scratch().load(U64, 8) + offset, pointer.load(U32), AccessKind.WRITE, space="global")
    emitter.wait(State.AT_WARP, Wait.SYNCWARP, mask=WHOLE_WARP)


INSTRUCTIONS = {
    **dict.fromkeys(["cp.async.bulk", "cp.reduce"], Semantics(bulk_copy, scratch_bytes=COPY_SCRATCH_BYTES)),
    **dict.fromkeys(["st.async", "red.async"], Semantics(store_async)),
    "fence.proxy": Semantics(fence_proxy),
    "tensormap.replace": Semantics(replace_field),
    "tensormap.cp_fenceproxy": Semantics(publish_map, yields=True, scratch_bytes=16),
}
