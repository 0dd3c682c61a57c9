"""The fields of a tensor map, as an H200's driver and its `tensormap.replace` were seen to lay them out.

Each is its first bit and its width. Native code is built from this file, so it imports nothing of kitlib.
"""

from enum import IntEnum

MAP_BYTES = 128
USED_BYTES = 64
MAX_RANK = 5
MAX_BOX_BYTES = 228 * 1024
PIECE = 16
"""The bytes that a bulk copy moves at a time."""

ADDRESS = 0, 64
LAST_AXIS = 68, 3
ELEMENT = 71, 4
INTERLEAVE = 75, 2
SWIZZLE = 77, 2  # within rows of 16 << this many bytes
FILLS_WITH_NAN = 79, 1
ROUNDS_TO_TF32 = 80, 1
L2_PROMOTION = 81, 2
SWIZZLE_ATOMICITY = 86, 1
# There is one of each of these for each axis, side by side, the innermost first. That one has no stride.
STRIDE_LOW = 96, 32  # in pieces
STRIDE_HIGH = 224, 4
LAST_INDEX = 256, 32
STEP_LESS_ONE = 416, 3
LAST_IN_BOX = 440, 8


class Element(IntEnum):
    U8 = 0
    U16 = 1
    U32 = 2
    S32 = 3
    U64 = 4
    S64 = 5
    F16 = 6
    F32 = 7
    F32_FTZ = 8
    F64 = 9
    BF16 = 10


ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2)
TF32_TYPES = {11: Element.F32, 12: Element.F32_FTZ}
"""The types after those, which are stored as one of them and `ROUNDS_TO_TF32`."""
