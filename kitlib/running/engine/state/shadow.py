"""What the race detector records."""

from enum import IntEnum

from kitlib.running.engine.state.tables import Pool, Table
from kitlib.running.records import Record

# An epoch says who made an access, and when. From the low bits: four flags, kind, thread, block, site, time.
IS_HISTORY = 1
"""The rest of the shadow word is not an epoch, but the address of a History."""
UNSETTLED = 2
"""No barrier or fence orders the access: a cp.async in flight, an Actor's, or a read through the read-only cache."""
RELEASABLE = 4
"""Before the block's next barrier, its thread may come to a fence or to a barrier of fewer threads."""
SATURATED = 8
"""In a second prior: until the block's next barrier, no plain read of the granule needs to be judged or recorded."""
KIND_SHIFT = 4
THREAD_SHIFT = 8
BLOCK_SHIFT = 18
KIND_BITS = 15 << KIND_SHIFT
THREAD_BITS = 1023 << THREAD_SHIFT
LANE_BITS = 31 << THREAD_SHIFT
WARP_BITS = THREAD_BITS - LANE_BITS

SHADOW_BYTES = 3 * 8
"""What a byte of memory needs at most: a shadow word in each of three planes."""
SHARED_FOOTPRINT = 2 + SHADOW_BYTES
"""What a block has for each byte of shared memory: the byte, its written bit, and its shadow."""
COARSEST_GRANULE = 5
"""The largest access has 2 ** 5 bytes."""

MAX_BLOCK_RELEASES = 1 << 22
SWEEP_ENTRIES = 1 << 14


class Shadow(Record):
    """What one worker keeps on one buffer, at the index of its slot. For a shared array, on the running block's."""

    launch: int  # the number of the launch that the fields from `size` on are valid for
    only_read_in: int  # and of the last that was known not to write it
    own_words: int  # if a kernel allocated it, the memory for its shadow words; else 0
    size: int  # the buffer's, in bytes
    space: int  # its Space
    data: int  # the host address of its bytes
    written: int  # and that of the bitmap of those that were written; 0 if all were
    written_prefix: int  # how many of its first bytes are known to be written
    words: int  # the host address of its first plane of shadow words
    plane: int  # bytes from one plane to the next
    granule: int  # each shadow word stands for 2 ** granule bytes
    lowest: int  # the lowest offset that the launch has accessed
    highest: int  # and the highest
    has_writes: int  # whether any word of the first plane is filled
    has_priors: int  # or of the second
    has_second_priors: int  # or of the third


class Detector(Record):
    """One worker's race detector. A field that names a table holds its host address."""

    shadows: int  # the Shadows
    free_words: int  # the shadow words that no buffer has been lent yet
    is_reading: int  # whether the running block is in a reading phase
    first_reader: int  # the lowest site that reads shared memory as an input in it
    last_reader: int  # and the highest
    race: int  # the worst Violation of the access that is being judged
    rival: int  # the epoch of the access that it has that with
    history: int  # the History of the word that was accessed last, if releases may pass through it; else 0
    identities: int  # the last identity that a History was given
    free_histories: int  # the first History that is free again
    free_priors: int  # and the first PriorAccess
    pool: Pool  # where both come from
    sweep_entries: int  # a SweepEntry for each of many warps
    sweeps: int  # how many sweeps there have been
    nodes: Table  # the graph of releases
    searches: int  # a Search for each Level
    block_releases: int  # a hash table of BlockReleases
    block_release_count: int  # how many it holds
    last_releases: int  # each block's newest Node
    last_signals: int  # the time of each block's last strong write
    previous_kernel: int  # the Node for the end of the stream's previous kernel, once a thread has waited for that
    last_completions: int  # each block's newest Node of an Actor's work


class Level(IntEnum):
    """How a thread knows of a release. It is also the index of a Search, and of a Node's mark."""

    ACQUIRED = 0
    SEEN = 1  # it read a flag or an atomic that carries the release
    COUNTED = 2  # that atomic was a counter, which picked this thread


class Node(Record):
    """A release, a proxy fence, an Actor's completion, or a join of two, in the graph of races/happens_before.py."""

    acquired_mark: int  # of the last search of this level that reached it
    seen_mark: int  # likewise
    counted_mark: int  # likewise
    left: int  # an older node that it includes
    right: int  # another
    epoch: int  # the releasing thread's; 0 in a join
    barrier: int  # the time of its block's last barrier
    lanes: int  # lanes of its warp that it had met since
    lanes_time: int  # and when
    previous: int  # the block's release or proxy fence before it; in a completion, the block's completion before it
    actor: int  # in a completion, whose
    group: int  # and how many groups its thread had committed before it. In a proxy fence, a bit for each Space.


class Search(Record):
    """A sweep down the graph, which goes on where it stopped while its roots stay the same."""

    roots: int  # the two nodes that it started from
    mark: int  # what it leaves on the nodes that it reaches
    at: int  # the newest node whose parents it has not marked


class History(Record):
    """All that matters of a granule's past, where three epochs cannot hold it.

    After it comes a word for each kind of Access: the newest PriorAccess of that kind.
    """

    kinds: int  # a bit for each kind that has priors; in a free History, the next free one
    version: int  # goes up at each strong write that follows an observation
    is_observed: int  # whether there has been one in this version
    identity: int  # a number that no other History has had
    has_releases: int  # whether the word's value carries any
    released: int  # the node of those that any thread may acquire
    generation: int  # goes up when a store drops the releases
    releaser: int  # the epoch of the last store that was itself a release
    completed: int  # of an mbarrier, the node of the arrivals in its last complete phase
    has_copies: int  # whether any copy has been sent to it
    transactions: int  # its oldest Transaction that is yet to complete
    expected_bytes: int  # and those that it has been told to expect in this phase


class PriorAccess(Record):
    """Accesses to one granule, by lanes of one warp at the same site and time."""

    next: int  # an older one of the same kind
    epoch: int  # of one of them
    lanes: int  # a bit for each
    version: int  # the History's at the time
    allowance: int  # how many more may be put before it until the list is swept


class Copy(Record):
    """A cp.async that has not been waited for. It takes the place of a PriorAccess."""

    next: int  # the thread's copy before it
    epoch: int  # what it left in the shadow
    address: int  # where it writes
    group: int  # the number of groups that the thread had committed before it


class Transaction(Record):
    """A copy that is to complete on an mbarrier. It takes the place of a PriorAccess."""

    next: int  # a newer one
    node: int  # of its completion
    bytes: int  # that it counts for


class SweepEntry(Record):
    """The lanes of one warp that a sweep of priors has met."""

    mark: int  # of the sweep
    warp: int  # the block's and the warp's bits of an epoch
    lanes: int  # a bit for each


class BlockRelease(Record):
    """What one block or cluster released at one word, for its own threads. An entry of a hash table."""

    key: int  # the History's identity, and the block's resident index or the cluster's number; 0 if the entry is free
    block: int  # the block's number, or the cluster's
    generation: int  # the History's
    node: int  # the releases
