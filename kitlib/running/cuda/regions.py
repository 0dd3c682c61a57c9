"""How a device address names its buffer, and the table through which kernels reach the buffers."""

from enum import IntEnum

from kitlib.running.records import Record

# A pointer's high bits name the buffer that it came from, so an overrun never lands in a neighbour.
SLOT_SHIFT = 40
HALF_SLOT = 1 << (SLOT_SHIFT - 1)
SLOTS = 1 << 20
# Shared pointers have 32 bits, so shared arrays take the first slots and have a short form.
SHORT_SHIFT = 24
SHARED_SLOTS = 256
# In a cluster, a pointer into the block of rank r lies r + 1 windows above the pointer into the thread's own block.
CLUSTER_WINDOW = 3 << 17
FIRST_REMOTE = CLUSTER_WINDOW - (1 << 16)  # so that a negative offset keeps its window
# Pinned and managed memory may have host addresses, which hold no slot. One belongs to the nearest buffer this close.
HOST_REACH = 1 << 24
# A pointer to a device function's local array also holds the position of its stack frame, in units of 16 bytes.
FRAME_SHIFT = 23


class Space(IntEnum):
    """A memory space. In the frames it is spelt in lower case."""

    GLOBAL = 0
    SHARED = 1
    LOCAL = 2
    CONSTANT = 3


class Region(Record):
    """A buffer's row in the table, at the index of its slot. Native code only reads it."""

    base: int  # its device address
    size: int  # in bytes; 0 once it is freed
    space: int  # a Space
    data: int  # the host address of its bytes, unless each block or thread has its own
    written: int  # and that of a bitmap of the bytes that were written; 0 if all were
    position: int  # where a shared or local array lies in its block's memory or its stack frame
    bitmap_position: int  # where the bitmap of all that memory lies in it; 0 if the array starts as written
    in_frame: int  # whether it is a device function's local array, whose pointers also name a stack frame
    watched: int  # whether each access to it is reported, which is how a compiled exception shows
    is_descriptor: int  # whether it holds a texture's or a surface's Descriptor
