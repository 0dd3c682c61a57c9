"""What the checks record."""

from enum import IntEnum

from kitlib.running.records import Record, bit_set

# A stamp says who made an access, and when. From the low bits: four flags, kind, thread, block, site, clock.
IS_HISTORY = 1
"""The rest of the cell is not a stamp, but the address of a History."""
UNSETTLED = 2
"""No barrier or fence orders the access: a copy that is still in flight, or a read through the read-only cache."""
RELEASABLE = 4
"""Before the block's next barrier, its thread may come to a fence or to a barrier of fewer threads."""
SATURATED = 8
"""In a second witness: until the block's next barrier, no plain read of the cell needs to be judged or recorded."""
KIND_SHIFT = 4
THREAD_SHIFT = 8
BLOCK_SHIFT = 18
KIND_BITS = 15 << KIND_SHIFT
THREAD_BITS = 1023 << THREAD_SHIFT
LANE_BITS = 31 << THREAD_SHIFT
WARP_BITS = THREAD_BITS - LANE_BITS

CELL_BYTES = 3 * 8
"""The room that a byte of memory needs at most: a cell in each of three planes."""
SHARED_FOOTPRINT = 2 + CELL_BYTES
"""A block's room for each byte of shared memory: the byte, its written bit, and its cells."""
COARSEST_GRANULE = 5
"""The largest access has 2 ** 5 bytes."""

MAX_TALLIES = 1 << 26
MAX_NODES = 1 << 26
MAX_HISTORIES = 1 << 24
MAX_WITNESSES = 1 << 26
MAX_BLOCK_RELEASES = 1 << 22
MAX_REPORTS = 1 << 15
SWEEP_ENTRIES = 1 << 14


class Problem(IntEnum):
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
    # The engine's own.
    UNFORESEEN_WRITE = 35  # to a buffer that codegen/write_targets.py took to be out of reach


HARMLESS_RACES = bit_set(Problem.SAME_VALUE, Problem.PEEK, Problem.LAST_BLOCK)
HARMFUL_RACES = bit_set(
    Problem.RACE,
    Problem.NO_RELEASE,
    Problem.NO_ACQUIRE,
    Problem.NARROW_SCOPE,
    Problem.IN_FLIGHT,
    Problem.READ_ONLY_WRITTEN,
)
TOLD_BY_THREAD = HARMFUL_RACES | bit_set(
    Problem.OUT_OF_BOUNDS,
    Problem.PAST_AXIS,
    Problem.MISALIGNED,
    Problem.UNWRITTEN,
    Problem.ASSERTION,
    Problem.TRAP,
    Problem.STACK_OVERFLOW,
    Problem.BAD_CALL,
    Problem.BAD_FREE,
    Problem.BAD_TEXTURE,
    Problem.OUTSIDE_SURFACE,
)
"""The problems that have a report for each thread. The others have one for each site."""


class Report(Record):
    problem: int  # a Problem
    site: int  # where it happened
    slot: int  # the buffer
    address: int  # the address; for a problem that has none, a detail such as a mask
    stamp: int  # the thread's
    other: int  # in a race, the earlier access's stamp
    origin: int  # one more than the site of the user's last call
    occurrences: int  # how often it happened
    folded: int  # whether it stands for many threads


class Tally(Record):
    """The accesses that one block made to one buffer from one line."""

    slot: int  # the buffer
    occurrences: int  # how many
    bytes: int  # in all
    min_offset: int  # where the lowest started
    max_offset: int  # and the highest
    faults: int  # how many were invalid
    next: int  # the block's Tally of another buffer on this line
    block: int  # the block's number
    group: int  # the line's first site


class Level(IntEnum):
    """How a thread knows of a release. It is also the index of a Search, and of a Node's mark."""

    ACQUIRED = 0
    SEEN = 1  # it read a flag or an atomic that carries the release
    COUNTED = 2  # that atomic was a counter, which picked this thread


class Node(Record):
    """A release, or a join of two nodes, in the graph of clocks.py."""

    acquired_mark: int  # of the last search of this level that reached it
    seen_mark: int  # likewise
    counted_mark: int  # likewise
    left: int  # an older node that it includes
    right: int  # another
    stamp: int  # the releasing thread's; 0 in a join
    barrier: int  # the clock of its block's last barrier
    lanes: int  # lanes of its warp that it had met since
    lanes_clock: int  # and when
    previous: int  # the block's release before it


class Search(Record):
    """A sweep down the graph, which goes on where it stopped while its roots stay the same."""

    roots: int  # the two nodes that it started from
    mark: int  # what it leaves on the nodes that it reaches
    at: int  # the newest node whose parents it has not marked


class History(Record):
    """All that matters of a cell's past, where three stamps cannot hold it.

    After it comes a word for each kind of Access: the newest Witness of that kind.
    """

    kinds: int  # a bit for each kind that has witnesses; in a free History, the next free one
    epoch: int  # goes up at each strong write that follows an observation
    is_observed: int  # whether there has been one in this epoch
    identity: int  # a number that no other History has had
    has_releases: int  # whether the word's value carries any
    released: int  # the node of those that any thread may acquire
    generation: int  # goes up when a store drops the releases
    releaser: int  # the stamp of the last store that was itself a release
    completed: int  # of an mbarrier, the node of the arrivals in its last complete phase


class Witness(Record):
    """Accesses to one cell, by lanes of one warp at the same site and clock."""

    next: int  # an older one of the same kind
    stamp: int  # of one of them
    lanes: int  # a bit for each
    epoch: int  # the History's at the time
    room: int  # how many more may be put before it until the list is swept


class Copy(Record):
    """A cp.async that has not been waited for. It takes the room of a Witness."""

    next: int  # the thread's copy before it
    stamp: int  # what it left in the cells
    address: int  # where it writes
    group: int  # the number of groups that the thread had committed before it


class SweepEntry(Record):
    """The lanes of one warp that a sweep of witnesses has met."""

    mark: int  # of the sweep
    warp: int  # the block's and the warp's bits of a stamp
    lanes: int  # a bit for each


class BlockRelease(Record):
    """What one block released at one word, for its own threads. An entry of a hash table."""

    key: int  # the History's identity and the block's seat; 0 if the entry is free
    block: int  # the block's number
    generation: int  # the History's
    node: int  # the releases
