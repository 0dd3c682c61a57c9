"""The records that Hopper's instructions share with their native code."""

from enum import IntEnum

from kitlib.running.cuda.memory.tensor_map_fields import MAX_RANK, PIECE, USED_BYTES
from kitlib.running.records import Record

WARPGROUP = 128
PRODUCT_GROUP = 1 << 32
"""What a commit of wgmma adds to a thread's `groups`."""
MAX_CLUSTER = 16
HIGHEST_RANK = 19
"""That a pointer can hold. Any higher becomes this."""


class Cluster(Record, spare_words=MAX_CLUSTER):
    """Its spare words hold the addresses of its Blocks, by rank."""

    live: int  # how many of them have threads left
    phase: int  # how often its barrier has completed
    arrived: int  # how many of its first threads are known to have come to the barrier since
    released: int  # the node of all arrivals so far
    completed: int  # and of those up to the last complete phase


class Membership(Record):
    """After it comes a Visit for each thread of the cluster, if the kernel can reach other blocks' memory."""

    has_left: int  # whether the block's end has been dealt with
    published: int  # one more than the last phase in which one arrival has stood for the whole block's
    cluster: Cluster  # in use only in the first of a cluster's blocks to start


class Visit(Record):
    """A thread's last access to another block's shared memory."""

    epoch: int  # 0 if there was none
    address: int  # as the owner would write it


def membership_words(constants: dict[str, int]) -> int:
    visits = constants["cluster_size"] * constants["thread_count"] if constants["remote_access"] else 0
    return (Membership.dtype.itemsize + visits * Visit.dtype.itemsize) // 8


class Dependency(Record):
    """Bytes that the stream's previous kernel touches."""

    address: int  # of the first
    size: int  # of their range
    bitmap: int  # the host address of a bit for each byte of the range; 0 if it is all of them
    rivals: int  # the AccessKinds that conflict with what it does there


class Operation(IntEnum):
    """What a bulk copy does at its target."""

    LOAD = 0
    STORE = 1
    ADD = 2
    MIN = 3
    MAX = 4
    INC = 5
    DEC = 6
    AND = 7
    OR = 8
    XOR = 9


class CopyFault(IntEnum):
    """Why a GPU would end the launch at a bulk copy, or why the engine cannot run it."""

    NONE = 0
    SIZE = 1
    MAP_IN_LOCAL_MEMORY = 2
    INVALID_MAP = 3
    WRONG_RANK = 4
    UNALIGNED_CORNER = 5
    NEGATIVE_CORNER = 6
    UNALIGNED_TILE = 7
    WRONG_ELEMENT = 8
    UNSUPPORTED_MAP = 9


class TensorCopy(Record):
    """One in progress, in its thread's scratch space. Its map, its corner and one piece of data follow it."""

    tile: int  # the generic address of the box in shared memory
    operation: int  # an Operation
    rank: int  # as the instruction has it
    element: int  # an Element
    fill: int  # 64 bits of what stands for elements outside the tensor
    rounds: int  # whether floats are rounded to tf32 as they are loaded
    pieces: int  # how many there are
    # Of the piece that was found last.
    address: int  # in the tensor
    length: int  # how many of its first bytes lie inside that
    place: int  # its generic address in shared memory


MAP_OFFSET = TensorCopy.dtype.itemsize
CORNER_OFFSET = MAP_OFFSET + USED_BYTES
PIECE_OFFSET = CORNER_OFFSET + 8 * MAX_RANK
COPY_SCRATCH_BYTES = PIECE_OFFSET + PIECE
