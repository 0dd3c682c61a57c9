"""Makes a tensor map, as `cuTensorMapEncodeTiled` does."""

import math
from collections.abc import Sequence

from kitlib.running.cuda.errors import invalid_value
from kitlib.running.cuda.memory import tensor_map_fields as fields
from kitlib.running.cuda.memory.tensor_map_fields import PIECE, Element

_HOST_TYPES = [*list(Element)[:8], Element.F64, Element.BF16, Element.F32_FTZ, *fields.TF32_TYPES.values()]
"""By CUtensorMapDataType, whose order is not the GPU's."""


def encode(
    data_type: int,
    address: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    steps: Sequence[int],
    swizzle: int = 0,
    promotion: int = 0,
    fill: int = 0,
) -> bytes:
    """The innermost axis comes first, and has no stride. Strides are in bytes, and all else in elements."""
    _require(0 <= data_type < len(_HOST_TYPES), "the data type is none that this GPU has")
    element = _HOST_TYPES[data_type]
    _check_tensor(address, sizes, strides)
    _check_box(fields.ELEMENT_BYTES[element], box, steps, swizzle)
    _require(0 <= promotion < 4 and fill in (0, 1), "the L2 promotion or the fill is not one of its enum")
    _require(not fill or element >= Element.F16, "only floats can be filled with NaN")
    values: dict[tuple[int, int], Sequence[int]] = {
        fields.ADDRESS: [address],
        fields.LAST_AXIS: [len(sizes) - 1],
        fields.ELEMENT: [element],
        fields.SWIZZLE: [swizzle],
        fields.FILLS_WITH_NAN: [fill],
        fields.ROUNDS_TO_TF32: [data_type in fields.TF32_TYPES],
        fields.L2_PROMOTION: [promotion],
        fields.STRIDE_LOW: [stride // PIECE % 2**32 for stride in strides],
        fields.STRIDE_HIGH: [stride // PIECE >> 32 for stride in strides],
        fields.LAST_INDEX: [size - 1 for size in sizes],
        fields.STEP_LESS_ONE: [step - 1 for step in steps],
        fields.LAST_IN_BOX: [size - 1 for size in box],
    }
    bits = sum(value << bit + axis * width for (bit, width), row in values.items() for axis, value in enumerate(row))
    return bits.to_bytes(fields.MAP_BYTES, "little")


def _check_tensor(address: int, sizes: Sequence[int], strides: Sequence[int]) -> None:
    _require(1 <= len(sizes) <= fields.MAX_RANK, f"the rank must be 1 to {fields.MAX_RANK}")
    _require(address % PIECE == 0, f"the tensor's address must be a multiple of {PIECE} bytes")
    _require(all(1 <= size <= 2**32 for size in sizes), f"each of the sizes {tuple(sizes)} must be 1 to 2³²")
    are_valid = all(0 <= stride < 2**40 and stride % PIECE == 0 for stride in strides)
    _require(are_valid, f"each of the strides {tuple(strides)} must be a multiple of {PIECE} bytes, below 2⁴⁰")


def _check_box(element_bytes: int, box: Sequence[int], steps: Sequence[int], swizzle: int) -> None:
    _require(all(1 <= size <= 256 for size in box), f"each side of the box {tuple(box)} must be 1 to 256")
    _require(all(1 <= step <= 8 for step in steps), f"each of the element strides {tuple(steps)} must be 1 to 8")
    _require(0 <= swizzle < 4, "the swizzle is none that this GPU has")
    row = box[0] * element_bytes
    _require(row % PIECE == 0, f"a row of the box has {row} bytes, which is no multiple of {PIECE}")
    span = PIECE << swizzle
    _require(not swizzle or row <= span, f"a row of the box has {row} bytes, which is more than the swizzle's {span}")
    size = element_bytes * math.prod(-(-side // step) for side, step in zip(box, steps, strict=True))
    _require(size <= fields.MAX_BOX_BYTES, f"the box has {size:,} bytes, which is more than shared memory holds")


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise invalid_value(rule)
