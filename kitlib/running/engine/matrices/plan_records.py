"""What a warp is to do at a matrix instruction, as records that native code follows.

Each lane puts its operands in a tray in its stack frame and waits. When the whole warp has come, one native step reads
all the trays and writes each lane's result into its own.
"""

from enum import IntEnum

from kitlib.running.records import Record

OPERAND_BYTES = 64
SUMS_OFFSET = 2 * OPERAND_BYTES
RESULT_OFFSET = 3 * OPERAND_BYTES
SCRATCH_BYTES = 4 * OPERAND_BYTES + 8  # since a step may write a little past a result
"""Of a tray, which holds A, B, C and the result. A warpgroup's C is larger, and its result takes C's place."""
TRAY_STRIDE = 1024
"""The trays are addressed as if they lay this far apart."""
TERMS = 16
"""How many products of small floats are summed before the sum is rounded. Fewer are padded with zeros."""
TO_NEAREST = 1  # as llvm.set.rounding takes it


class Arithmetic(IntEnum):
    SMALL_FLOATS = 0
    DOUBLES = 1
    INTEGERS = 2  # on single bits, this counts the places where both are set
    DIFFERING_BITS = 3


class Rearrangement(Record):
    """Bytes that change lanes."""

    step: int  # the native function that carries it out
    sources: int  # for each lane and run of its result, where in the trays it comes from, as uint32
    runs: int  # in each lane's result
    run_bytes: int  # how many bytes stay together: 1, 2 or 4


class Operand(Record):
    """One of a product's matrices."""

    places: int  # the bit in the trays at which each element starts, as uint32, by rows
    count: int  # of elements
    bits: int  # in an element
    is_signed: int  # for an integer
    exponent_bits: int  # for a float
    fraction_bits: int  # for a float
    is_negated: int  # for a float


class Product(Record):
    """D = A × B + C, for one set of matrices or several."""

    step: int  # the native function that carries it out
    operands: int  # the Operands A, B, C and D
    arithmetic: int  # an Arithmetic
    lanes: int  # how many threads take part
    batch: int  # how many sets there are
    m: int  # rows of A
    n: int  # columns of B
    k: int  # columns of A, with any padding
    groups: int  # how many times TERMS products of small floats are summed at once
    aligned_bits: int  # how many bits of each are kept after the point, once it is aligned with the largest
    summed_bits: int  # and how many of their sum
    saturates: int  # whether an integer sum stops at the ends of its range
    rounding: int  # of doubles, as llvm.set.rounding takes it
