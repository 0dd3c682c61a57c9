"""Tensor maps."""

import struct

from kitlib.running.abi.call_table import call
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.cuda.errors import invalid_value
from kitlib.running.cuda.memory import tensor_maps
from kitlib.running.cuda.memory.tensor_map_fields import MAX_RANK, PIECE


@call
def cuTensorMapEncodeTiled(
    process: Process,
    result: Pointer,
    data_type: int,
    rank: int,
    address: int,
    sizes: Pointer,
    strides: Pointer,
    box: Pointer,
    steps: Pointer,
    interleave: int,
    swizzle: int,
    promotion: int,
    fill: int,
) -> None:
    if not 1 <= rank <= MAX_RANK:
        raise invalid_value(f"the rank must be 1 to {MAX_RANK}, not {rank}")
    if interleave:
        raise process.context.refuse_feature("an interleaved layout")
    tensor = address, sizes.numbers(rank), strides.numbers(rank - 1)
    sides, spacing = (struct.unpack(f"{rank}I", array.read(4 * rank)) for array in (box, steps))
    result.set(tensor_maps.encode(data_type, *tensor, sides, spacing, swizzle, promotion, fill))


@call
def cuTensorMapReplaceAddress(process: Process, tensor_map: Pointer, address: int) -> None:
    if address % PIECE:
        raise invalid_value(f"the tensor's address must be a multiple of {PIECE} bytes")
    tensor_map.at(0, 8).set(address)
