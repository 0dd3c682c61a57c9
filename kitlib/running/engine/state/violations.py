"""What the checks can find, and the record of their finding it."""

from enum import IntEnum

from kitlib.running.records import Record, bit_set

MAX_DETECTIONS = 1 << 15


class Violation(IntEnum):
    NONE = 0
    OUT_OF_BOUNDS = 1
    MISALIGNED = 2
    LOCAL_ATOMIC = 3
    UNWRITTEN = 4
    ASSERTION = 5
    TRAP = 6
    STACK_OVERFLOW = 7
    BAD_CALL = 8
    BAD_FREE = 9
    WATCHED = 10
    # Races.
    RACE = 11
    NO_RELEASE = 12  # a flag or a lock passed between the two, with no fence that covers the first
    NO_ACQUIRE = 13  # the first was released, and the second's thread saw that, but did not acquire it
    AFTER_RELEASE = 36  # the first came after its thread had set the flag or freed the lock
    NARROW_SCOPE = 14  # two strong accesses from different blocks, one with the scope of a block
    IN_FLIGHT = 15  # one is a cp.async that was not waited for
    READ_ONLY_WRITTEN = 16
    SAME_VALUE = 17
    PEEK = 18
    LAST_BLOCK = 19
    # Barriers and warps.
    DIVERGENT_WARP = 20
    DIVERGENT_BLOCK = 21
    EXITED_BEFORE_BARRIER = 22
    BAD_BARRIER_NUMBER = 23
    BAD_BARRIER_COUNT = 24
    UNEQUAL_BARRIER_COUNTS = 25
    OUTSIDE_MASK = 26
    ABSENT_LANE = 27
    DEADLOCK = 28
    ENDLESS_LOOP = 29
    PARTIAL_WARP = 30
    # Textures and surfaces.
    BAD_TEXTURE = 31
    OUTSIDE_SURFACE = 32
    # Subscripts.
    PAST_AXIS = 33
    NEGATIVE_INDEX = 34
    # Hopper.
    NO_PROXY_FENCE = 48  # an Actor reads what a thread wrote, with no fence.proxy.async between
    STALLED_TRANSACTION = 49  # an mbarrier has all its arrivals, and other bytes than it expects
    BAD_RANK = 50
    BEFORE_BLOCK_STARTS = 51  # an access to the shared memory of another block, which need not have started
    AFTER_BLOCK_LEAVES = 52  # or may have left
    BAD_BULK_COPY = 53  # with a CopyFault
    BEFORE_DEPENDENCY = 54  # an access that the stream's previous kernel conflicts with, before griddepcontrol.wait
    # Evidence of why a bulk copy into shared memory races, which is no finding by itself.
    EARLY_READ = 55  # a read races with the first copy, or a wait passes for a phase that its thread is already past
    RACING_REFILL = 56  # an access races with a later copy
    # The engine's own.
    UNFORESEEN_WRITE = 35  # to a buffer that codegen/write_targets.py took to be out of reach


HARMFUL_RACES = bit_set(
    Violation.RACE,
    Violation.NO_RELEASE,
    Violation.NO_ACQUIRE,
    Violation.AFTER_RELEASE,
    Violation.NARROW_SCOPE,
    Violation.IN_FLIGHT,
    Violation.READ_ONLY_WRITTEN,
    Violation.NO_PROXY_FENCE,
)
UNORDERED_RACES = HARMFUL_RACES - bit_set(Violation.NO_PROXY_FENCE)
TOLD_BY_THREAD = HARMFUL_RACES | bit_set(
    Violation.OUT_OF_BOUNDS,
    Violation.PAST_AXIS,
    Violation.MISALIGNED,
    Violation.UNWRITTEN,
    Violation.ASSERTION,
    Violation.TRAP,
    Violation.STACK_OVERFLOW,
    Violation.BAD_CALL,
    Violation.BAD_FREE,
    Violation.BAD_TEXTURE,
    Violation.OUTSIDE_SURFACE,
    Violation.BAD_RANK,
    Violation.BEFORE_BLOCK_STARTS,
    Violation.AFTER_BLOCK_LEAVES,
)
"""The violations that have a report for each thread. The others have one for each site."""


class Detection(Record):
    violation: int  # a Violation
    site: int  # where it happened
    slot: int  # the buffer
    address: int  # the address; for a violation that has none, a detail such as a mask
    epoch: int  # the thread's
    other: int  # in a race, the earlier access's epoch
    origin: int  # one more than the site of the user's last call
    occurrences: int  # how often it happened
    folded: int  # whether it stands for many threads
