"""What native code knows of a site: an instruction that calls the runtime."""

from enum import IntEnum
from functools import cache

from kitlib.running.records import Record, bit_set

ACCESS_SIZES = (1, 2, 4, 8, 16, 32)


class AccessKind(IntEnum):
    """How an access takes part in races. A strong access is an atomic or a flag: those may overlap each other."""

    OVERWRITTEN = 0  # no site's: an access that a later write has replaced. An empty epoch has this kind too.
    READ = 1  # plain, or volatile and used as data
    READ_ONLY = 2  # through the cache that assumes that nothing writes, as __ldg is
    PEEK = 3  # a plain read before an atomic on the same word
    STRONG_READ = 4
    BLOCK_READ = 5  # a strong read whose scope is the block
    ATOMIC = 6  # or a strong store
    BLOCK_ATOMIC = 7
    WAITING_ATOMIC = 8  # one with which a thread waits for a flag or a lock
    BLOCK_WAITING_ATOMIC = 9
    VOLATILE_WRITE = 10
    WRITE = 11
    OBSERVATION = 12  # no site's: a thread compared the word's value, and so came after the writes that made it
    ASYNC_READ = 13  # by an Actor


KINDS = len(AccessKind)
ATOMICS = bit_set(
    AccessKind.ATOMIC, AccessKind.BLOCK_ATOMIC, AccessKind.WAITING_ATOMIC, AccessKind.BLOCK_WAITING_ATOMIC
)
STORES = bit_set(AccessKind.VOLATILE_WRITE, AccessKind.WRITE)
"""The writes whose value is known before they happen."""
STRONG_WRITES = ATOMICS | bit_set(AccessKind.VOLATILE_WRITE)
WRITES = ATOMICS | STORES
READS = ~WRITES & ~bit_set(AccessKind.OVERWRITTEN, AccessKind.OBSERVATION)
STRONG = STRONG_WRITES | bit_set(AccessKind.STRONG_READ, AccessKind.BLOCK_READ)
BLOCK_SCOPED = bit_set(AccessKind.BLOCK_READ, AccessKind.BLOCK_ATOMIC, AccessKind.BLOCK_WAITING_ATOMIC)


def conflicts(one: AccessKind, other: AccessKind, across_blocks: bool) -> bool:
    """Whether two such accesses to one byte race unless something orders them."""
    both = bit_set(one, other)
    if not both & WRITES or both & bit_set(AccessKind.OVERWRITTEN, AccessKind.OBSERVATION):
        return False
    if both & ~STRONG or (across_blocks and both & BLOCK_SCOPED):
        return True
    # A volatile store may set a flag that others wait for. Among other writes, it is data.
    data = bit_set(AccessKind.VOLATILE_WRITE, AccessKind.ATOMIC, AccessKind.BLOCK_ATOMIC)
    return AccessKind.VOLATILE_WRITE in (one, other) and not both & ~data


@cache
def rivals(kind: AccessKind, across_blocks: bool) -> int:
    return bit_set(*(other for other in AccessKind if conflicts(kind, other, across_blocks)))


class Trait(IntEnum):
    """The bits of a site's `flags`, and of what a fence is told."""

    ACQUIRES = 1
    RELEASES = 2
    BLOCK_SCOPE = 4
    BYPASSES_CACHE = 8  # it is volatile or strong, so it needs no acquire to see what was released
    IS_USED = 16  # a strong read whose value something reads
    IS_COMPARED = 32  # and tests
    COUNTS = 64  # a compared atomic that adds to a counter and is not retried, as in the last-block idiom
    MODIFIES = 128  # it reads and writes in one step, so it hands on what was released at its word
    ONLY_COPIES = 256  # the value that it loads is only stored again
    IS_ASYNCHRONOUS = 512  # the write of a cp.async
    MAY_MOVE_JUNK = 1024  # it may read unwritten local memory, as an unoptimised copy of an empty struct does
    IS_PLAIN_BARRIER = 2048  # barrier 0 of the whole block, with no vote, as __syncthreads() is
    STARTS_READING = 4096  # a plain barrier after which nothing can write shared memory until the next
    COMMUTES = 8192  # an atomic sum of integers whose result nothing reads, so that any order gives the same
    CLUSTER_SCOPE = 1 << 16  # its kind is one of the block's scope, but that reaches to the whole cluster
    IS_UNWATCHED = 1 << 17  # in shared memory that a compiler manages, so only its bounds are checked


NARROW_SCOPES = int(Trait.BLOCK_SCOPE | Trait.CLUSTER_SCOPE)


class Actor(IntEnum):
    """Who makes a site's accesses. No barrier orders those of an asynchronous unit: only a wait for its completion."""

    THREAD = 0
    BULK_LOAD = 1  # a copy that completes on an mbarrier
    BULK_STORE_READ = 2  # a copy that completes in a bulk group: its reads, which can be waited for apart
    BULK_STORE_WRITE = 3  # and its writes
    PRODUCT = 4  # a wgmma


class SiteRecord(Record):
    """It stays the same throughout a launch."""

    number: int  # its index among the sites
    tag: int  # its part of an epoch
    kind: int  # an AccessKind
    rivals_in_block: int  # the kinds that it conflicts with in its own block
    rivals: int  # and in any block
    size: int  # of the access, in bytes
    needed: int  # a bit for each byte whose value is used
    flags: int  # Traits
    actor: int  # an Actor
    group: int  # the first site that is counted with it
    place: int  # the same for all sites that are copies of one piece of source
    operation: int  # a Wait
    first_check: int  # the quick check for a granule's first access
    shared_check: int  # that for shared memory
    input_check: int  # that for a buffer that the launch cannot write
    later_check: int  # and that for what those cannot decide
    pointer_position: int  # where among the parameters lies the only pointer that its address can come from; or -1


class SiteCache(Record):
    """What a worker remembers of the buffer that the running block last used at a site."""

    number: int  # the site's
    tag: int  # and its part of an epoch
    slot: int  # the buffer's
    shadow: int  # its Shadow
    check: int  # the quick check that is tried first
    base: int  # its device address
    data: int  # the host address of its bytes
    writes: int  # and of the first plane of its shadow words
    first_priors: int  # of the second
    second_priors: int  # and of the third
    granule_count: int  # how many granules it has; 0 if the quick checks do not apply
    saturable_granules: int  # the same, once the site has met a saturated one; else 0
    input_granules: int  # how many of its first granules were written, and cannot be written now
    tally: int  # the index of its Tally, or 0. The next three are yet to be added to that.
    occurrences: int  # how many accesses there were
    min_offset: int  # where the lowest started
    max_offset: int  # and the highest
    saved_page: int  # a page of the device's that it has written, and that needs no more saving
