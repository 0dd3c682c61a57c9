"""The threads and blocks that a worker runs."""

from enum import IntEnum

from kitlib.running.records import Record

POLLS = 32
"""Fruitless looks at memory after which a thread is taken to be waiting for another."""
NAMED_BARRIERS = 16
WHOLE_WARP = (1 << 32) - 1
UNKNOWN_SIGNAL = 1
"""In place of the epoch of a write that was awaited: the word is a counter, or has had a plain store since."""
CONVERGED = -1
"""In place of a mask of lanes: whichever lanes get there."""


class State(IntEnum):
    """What a translated function returns, and what its thread then is. Those after READY become it at a barrier."""

    RETURNED = 0
    EXITED = 1
    READY = 2
    POLLING = 3  # ready, but it spent its time slice looking at memory
    AT_BARRIER = 4
    AT_WARP = 5
    AT_GRID = 6
    AT_HOST = 7
    AT_WARPGROUP = 8


class Wait(IntEnum):
    """What a thread that has yielded is waiting for."""

    NOTHING = 0
    # At a block's barrier.
    SYNC = 1
    ALIGNED_SYNC = 2
    ARRIVE = 3
    # In its warp.
    SYNCWARP = 4
    SHUFFLE = 5
    BALLOT = 6
    MATCH = 7
    SUM = 8
    MINIMUM = 9
    MAXIMUM = 10
    AND = 11
    OR = 12
    XOR = 13
    # From Python.
    PRINTF = 14
    MALLOC = 15
    FREE = 16
    # In its warp, all of which must come to the same instruction. `argument` is its plan, and `value` its operands.
    MATRIX = 17
    # Likewise, with the other three warps of its warpgroup.
    WARPGROUP_MATRIX = 18


class VectorClocks(Record):
    """What a thread has learnt of others through flags and fences, as nodes of the graph in races/happens_before.py.

    A block and a named barrier gather the same from the threads that pass them.
    """

    acquired: int  # the releases that it is ordered after
    seen: int  # those that it has read a flag of, which a fence of the device's scope would acquire
    seen_in_cluster: int  # those of them that one of the cluster's would
    seen_in_block: int  # and that any would
    counted: int  # those that it has seen through a counter that picked it
    released: int  # what its strong writes carry to any block
    released_in_cluster: int  # to those of its cluster
    released_in_block: int  # and to its own
    awaited: (
        int  # the epoch of another thread's write to a flag or a lock that it has compared; or UNKNOWN_SIGNAL, or 0
    )


class Thread(VectorClocks):
    """It takes an odd number of cache lines, so that a block's threads do not crowd into a few sets of the cache."""

    # These start at zero if the kernel `has_vector_clocks`, and are otherwise unused.
    last_seen: int  # stands for the releases that it read last
    observed: int  # stands for the History whose word it compared last, and for that one's version then
    # These keep what its Block's last use left.
    fingerprint: int  # of its state at the last snapshot in the search for an endless loop
    stack_used: int  # the most bytes of its stack that have been in use
    result: int  # out of a wait: what it gets
    members: int  # out of a wait: the lanes that took part, or how many threads did
    z: int  # threadIdx.z
    # What a thread needs in order to start fills one cache line.
    y: int  # threadIdx.y
    x: int  # threadIdx.x
    warp_time: int  # of its last barrier with its whole warp. From here to `state` all start at zero.
    copies: int  # its newest Copy in flight
    copy_groups: int  # how many groups of them it has committed
    polls: int  # its fruitless looks at memory so far
    polled: int  # the address of the last
    origin: int  # one more than the site of the user's last call
    # What every time slice uses fills another.
    state: int  # a State
    epoch: int  # who it is, and its time
    stack: int  # the host address of its stack
    index: int  # its number in its block
    site: int  # where it waits; once it has left, where it last waited or wrote
    mask: int  # into a wait: the lanes that take part, or a barrier's count of threads
    value: int  # into a wait: what it contributes
    argument: int  # into a wait: a barrier's number, a shuffle's source lane, or a host call's second argument
    # These start at zero if the kernel `has_vector_clocks`. Only hopper/ sets any but the first.
    signalled: int  # the time of its last strong write
    proxy_fence: int  # the time of its last fence.proxy.async
    cluster_steps: int  # how often it has arrived at its cluster's barrier, and how often it has then waited
    last_bulk_write: int  # the node of the completion of its newest bulk copy to global memory
    last_product: int  # the node of the completion of its newest wgmma
    groups: int  # how many groups it has committed: of those copies in the low half, and of wgmma in the high half
    follows_previous: int  # whether it is known to come after the stream's previous kernel
    stalled_wait: int  # one more than the site where its last wait found an mbarrier short of nothing but bytes


class Block(VectorClocks):
    """A resident block. When it is done, the next of the grid takes over its record and its memory."""

    resident_index: int  # its place among the worker's Blocks
    number: int  # its number in the grid
    x: int  # blockIdx.x
    y: int  # blockIdx.y
    z: int  # blockIdx.z
    live: int  # how many of its threads have not left
    threads: int  # the host address of its Threads
    stacks: int  # and of their stacks
    subscripts: int  # and of the last unusual subscript of each at each check
    shared: int  # the host address of its shared memory, and of what the checks keep on that
    tallies: int  # the host address of the index of each site's first Tally
    lanes: int  # the host address of the time at which each thread last met each lane, in a part of its warp
    has_lanes: int  # whether any have met so, which is when that table is cleared
    named: int  # the host address of its NamedBarriers
    barrier: int  # the time of its last barrier
    time: int  # the time of its last event of any kind
    at_grid: int  # whether all its threads wait at the grid's barrier
    fenced_barrier: int  # the time of its last barrier before any thread's fence.proxy.async
    rank: int  # its number in its cluster
    cluster: int  # its Cluster, until all of that has finished; 0 if the launch has no use for one
    membership: int  # the host address of what hopper/ keeps on it as one of a cluster


class NamedBarrier(VectorClocks):
    """A barrier with a count of threads, which whole warps arrive at."""

    threads: int  # the count
    warps: int  # how many have arrived
    waiting: int  # a bit for each warp that waits
    votes: int  # for bar.red: how many threads said yes
    voters: int  # and how many were asked
