"""Native code that works out where each piece of a tensor copy lies, and that reduces one piece into another."""

import math

import numpy as np

from kitlib.running.cuda.memory import tensor_map_fields as fields
from kitlib.running.cuda.memory.tensor_map_fields import ELEMENT_BYTES, MAX_BOX_BYTES, PIECE, Element
from kitlib.running.cuda.regions import Space
from kitlib.running.engine.hopper.records import (
    CORNER_OFFSET,
    MAP_OFFSET,
    PIECE_OFFSET,
    CopyFault,
    Operation,
    TensorCopy,
)
from kitlib.running.engine.native.intrinsics import Pair, address_of, halfwords, inlined, native, octets, words
from kitlib.running.engine.native.small_floats import NEAREST, narrow, widen
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.views import region_of
from kitlib.running.engine.state.worker import Worker
from kitlib.running.records import bit_set

_NAN_FILL = 0x7FF7_7FF7_7FF7_7FF7  # a NaN in every type
_TILE_ALIGNMENT = 128
_INTEGERS = bit_set(Element.U32, Element.S32, Element.U64, Element.S64)
_HALVES = bit_set(Element.F16, Element.BF16)
_SUMMED = _INTEGERS - bit_set(Element.S64) | _HALVES | bit_set(Element.F32, Element.F32_FTZ, Element.F64)
_ELEMENTS_OF = (-1, -1, _SUMMED, *[_INTEGERS | _HALVES] * 2, *[bit_set(Element.U32)] * 2, *[_INTEGERS] * 3)
"""By Operation."""


@inlined
def _field(copy: TensorCopy, field: Pair, axis: int) -> int:
    bit = field[0] + axis * field[1]
    return words(address_of(copy) + MAP_OFFSET + (bit >> 3))[0] >> (bit & 7) & (1 << field[1]) - 1


@inlined
def _corner(copy: TensorCopy, axis: int) -> int:
    return words(address_of(copy) + CORNER_OFFSET)[axis]


@inlined
def _row_bytes(copy: TensorCopy) -> int:
    return (_field(copy, fields.LAST_IN_BOX, 0) + 1) * ELEMENT_BYTES[copy.element]


@inlined
def _side(copy: TensorCopy, axis: int) -> int:
    """How many of the box's places along an outer axis are copied."""
    return _field(copy, fields.LAST_IN_BOX, axis) // (_field(copy, fields.STEP_LESS_ONE, axis) + 1) + 1


@native
def _fault_of_map(worker: Worker, copy: TensorCopy, map_address: int) -> int:
    if region_of(worker, slot_of(worker, map_address)).space == Space.LOCAL:
        return CopyFault.MAP_IN_LOCAL_MEMORY
    if copy.element >= len(ELEMENT_BYTES) or _row_bytes(copy) % PIECE:
        return CopyFault.INVALID_MAP
    if _field(copy, fields.LAST_AXIS, 0) + 1 != copy.rank:
        return CopyFault.WRONG_RANK
    if _field(copy, fields.INTERLEAVE, 0) or _field(copy, fields.STEP_LESS_ONE, 0):
        return CopyFault.UNSUPPORTED_MAP
    return CopyFault.NONE if _ELEMENTS_OF[copy.operation] >> copy.element & 1 else CopyFault.WRONG_ELEMENT


@native
def start(worker: Worker, copy: TensorCopy, map_address: int) -> int:
    """Gives a CopyFault."""
    copy.element = _field(copy, fields.ELEMENT, 0)
    copy.fill = _NAN_FILL * _field(copy, fields.FILLS_WITH_NAN, 0)
    copy.rounds = _field(copy, fields.ROUNDS_TO_TF32, 0)
    fault = _fault_of_map(worker, copy, map_address)
    if fault:
        return fault
    copy.pieces = _row_bytes(copy) // PIECE
    for axis in range(copy.rank):
        copy.pieces *= _side(copy, axis) if axis else 1
        if copy.operation != Operation.LOAD and _corner(copy, axis) < 0:
            return CopyFault.NEGATIVE_CORNER
    if copy.pieces * PIECE > MAX_BOX_BYTES:
        return CopyFault.INVALID_MAP
    if _corner(copy, 0) * ELEMENT_BYTES[copy.element] % PIECE:
        return CopyFault.UNALIGNED_CORNER
    return CopyFault.UNALIGNED_TILE if copy.tile % _TILE_ALIGNMENT else CopyFault.NONE


@native
def find_piece(worker: Worker, copy: TensorCopy, number: int) -> None:
    row, column = divmod(number * PIECE, _row_bytes(copy))
    swizzle = _field(copy, fields.SWIZZLE, 0)
    place = copy.tile + row * (PIECE << swizzle if swizzle else _row_bytes(copy)) + column
    copy.place = place ^ (place >> 7 & (1 << swizzle) - 1) << 4

    size = ELEMENT_BYTES[copy.element]
    offset = _corner(copy, 0) * size + column
    length = min((_field(copy, fields.LAST_INDEX, 0) + 1) * size - offset, PIECE) if offset >= 0 else 0
    for axis in range(1, copy.rank):
        row, step = divmod(row, _side(copy, axis))
        index = _corner(copy, axis) + step * (_field(copy, fields.STEP_LESS_ONE, axis) + 1)
        stride = _field(copy, fields.STRIDE_HIGH, axis - 1) << 32 | _field(copy, fields.STRIDE_LOW, axis - 1)
        offset += index * stride * PIECE
        length = length if 0 <= index <= _field(copy, fields.LAST_INDEX, axis) else 0
    copy.address = words(address_of(copy) + MAP_OFFSET)[0] + offset
    copy.length = max(length, 0)
    # A GPU stores the whole of a piece in which a row ends. Past a buffer's end, that is the allocator's padding.
    if copy.operation != Operation.LOAD and 0 < length < PIECE:
        region = region_of(worker, slot_of(worker, copy.address))
        copy.length = max(length, min(region.base + region.size - copy.address, PIECE) // size * size)


@native
def round_to_tf32(copy: TensorCopy) -> None:
    lanes = halfwords(address_of(copy) + PIECE_OFFSET)
    for lane in range(copy.length // 4):
        lanes[lane] = narrow(widen(lanes[lane], 8, 23), 8, 10, NEAREST, False) << 13


@inlined
def _flushed(bits: int) -> int:
    return bits if bits & 0x7F800000 else bits & 0x80000000


@native
def _reduce_floats(operation: int, element: int, old: int, new: int) -> int:
    if element == Element.F64:
        return int(np.float64(np.int64(old).view(np.float64) + np.int64(new).view(np.float64)).view(np.int64))
    if element == Element.F32_FTZ:
        return _flushed(narrow(widen(_flushed(old), 8, 23) + widen(_flushed(new), 8, 23), 8, 23, NEAREST, False))
    exponent_bits = 5 if element == Element.F16 else 8
    fraction_bits = 8 * ELEMENT_BYTES[element] - 1 - exponent_bits
    one, other = widen(old, exponent_bits, fraction_bits), widen(new, exponent_bits, fraction_bits)
    if operation == Operation.ADD or (math.isnan(one) and math.isnan(other)):
        return narrow(one + other, exponent_bits, fraction_bits, NEAREST, False)
    if math.isnan(one) or math.isnan(other):
        return new if math.isnan(one) else old
    is_less = one < other or (one == other and old > new)  # a negative zero is the less
    return old if is_less == (operation == Operation.MIN) else new


@native
def _reduce_integers(operation: int, element: int, old: int, new: int) -> int:
    if operation in (Operation.MIN, Operation.MAX):
        flip = 1 << 31 if element == Element.S32 else -(2**63) if element == Element.U64 else 0
        return old if (old ^ flip < new ^ flip) == (operation == Operation.MIN) else new
    if operation == Operation.INC:
        return 0 if old >= new else old + 1
    if operation == Operation.DEC:
        return new if not old or old > new else old - 1
    if operation == Operation.ADD:
        return old + new
    return old & new if operation == Operation.AND else old | new if operation == Operation.OR else old ^ new


@native
def reduce(operation: int, element: int, target: int, operands: int, length: int) -> None:
    """Leaves the results in place of the operands. These are host addresses."""
    size = ELEMENT_BYTES[element]
    for offset in range(0, length, size):
        old = new = 0
        for byte in range(size):
            old |= int(np.int64(octets(target + offset)[byte])) << 8 * byte
            new |= int(np.int64(octets(operands + offset)[byte])) << 8 * byte
        if element >= Element.F16:
            result = _reduce_floats(operation, element, old, new)
        else:
            result = _reduce_integers(operation, element, old, new)
        for byte in range(size):
            octets(operands + offset)[byte] = result >> 8 * byte
