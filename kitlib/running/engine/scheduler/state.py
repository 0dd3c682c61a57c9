"""The state of a running launch, which Python, the scheduler and translated kernels share."""

from enum import IntEnum

from kitlib.running.records import Record

FUEL = 1 << 14
"""Steps that a thread runs before the next has its turn."""
POLLS = 32
"""Fruitless looks at memory after which a thread is taken to be waiting for another."""
NAMED_BARRIERS = 16
WHOLE_WARP = (1 << 32) - 1
CONVERGED = -1
"""In place of a mask of lanes: whichever lanes get there."""


class State(IntEnum):
    """What a translated function returns, and what its thread then is. Those after READY become it at a barrier."""

    RETURNED = 0
    EXITED = 1
    READY = 2
    POLLING = 3  # ready, but it spent its turn looking at memory
    AT_BARRIER = 4
    AT_WARP = 5
    AT_GRID = 6
    AT_HOST = 7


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


class Stop(IntEnum):
    """Why the scheduler returned."""

    FINISHED = 0
    PAUSED = 1
    HOST_CALL = 2
    OUT_OF_STEPS = 3
    OUT_OF_ROOM = 4
    ENDLESS = 5


class Knowledge(Record):
    """What a thread has learnt of others through flags and fences, as nodes of the graph in clocks.py.

    A block and a named barrier gather the same from the threads that pass them.
    """

    acquired: int  # the releases that it is ordered after
    seen: int  # those that it has read a flag of, which a fence of the device's scope would acquire
    seen_in_block: int  # those of them that any fence would
    counted: int  # those that it has seen through a counter that picked it
    released: int  # what its strong writes carry to other blocks
    released_in_block: int  # and to its own
    has_waited: int  # whether it has compared a word that another thread had set


class Thread(Knowledge, spare_words=8):
    """It takes an odd number of cache lines, so that a block's threads do not crowd into a few sets of the cache."""

    # These start at zero if the kernel `has_knowledge`, and are otherwise unused.
    signalled: int  # the clock of its last strong write
    last_seen: int  # stands for the releases that it read last
    observed_history: int  # the identity of the History whose word it compared last
    observed_epoch: int  # and that one's epoch then
    # These keep what the seat's last block left.
    fingerprint: int  # of its state at the last snapshot in the search for an endless loop
    stack_used: int  # the most bytes of its stack that have been in use
    result: int  # out of a wait: what it gets
    members: int  # out of a wait: the lanes that took part, or how many threads did
    z: int  # threadIdx.z
    # What a thread needs in order to start fills one cache line.
    y: int  # threadIdx.y
    x: int  # threadIdx.x
    warp_clock: int  # of its last barrier with its whole warp. From here to `state` all start at zero.
    copies: int  # its newest Copy in flight
    copy_groups: int  # how many groups of them it has committed
    polls: int  # its fruitless looks at memory so far
    polled: int  # the address of the last
    origin: int  # one more than the site of the user's last call
    # What every turn uses fills another.
    state: int  # a State
    stamp: int  # who it is, and its clock
    stack: int  # the host address of its stack
    index: int  # its number in its block
    site: int  # where it waits; once it has left, where it last waited or wrote
    mask: int  # into a wait: the lanes that take part, or a barrier's count of threads
    value: int  # into a wait: what it contributes
    argument: int  # into a wait: a barrier's number, a shuffle's source lane, or a host call's second argument


class Block(Knowledge):
    """A resident block. It sits in a seat, which the next block takes when it is done."""

    seat: int  # which
    number: int  # its number in the grid
    x: int  # blockIdx.x
    y: int  # blockIdx.y
    z: int  # blockIdx.z
    live: int  # how many of its threads have not left
    threads: int  # the host address of its Threads
    shared: int  # the host address of its shared memory, and of what the checks keep on that
    tallies: int  # the host address of the first Tally of each site
    lanes: int  # the host address of the clock at which each thread last met each lane, in a part of its warp
    has_lanes: int  # whether any have met so, which is when that table is cleared
    named: int  # the host address of its NamedBarriers
    barrier: int  # the clock of its last barrier
    clock: int  # the clock of its last event of any kind
    at_grid: int  # whether all its threads wait at the grid's barrier


class NamedBarrier(Knowledge):
    """A barrier with a count of threads, which whole warps arrive at."""

    threads: int  # the count
    warps: int  # how many have arrived
    waiting: int  # a bit for each warp that waits
    votes: int  # for bar.red: how many threads said yes
    voters: int  # and how many were asked


class Machine(Record):
    """One launch. A field that names a table holds its host address."""

    # What translated code uses.
    fuel: int  # steps left in the running thread's turn
    block: int  # the running Block
    barrier: int  # the clock of its last barrier
    block_stamp: int  # its bits of a stamp
    saturation_mark: int  # those bits, that clock and SATURATED
    saturation_bits: int  # those that are zero in a saturated witness less the mark
    has_progressed: int  # whether in this round memory has changed, a thread has left, or the time was read
    staged: int  # 32 bytes that hold a store's value while it is checked
    stack_bytes: int  # of each thread
    dynamic_shared: int  # bytes of shared memory that the launch asked for
    workspace: int  # the device address of the grid barrier's memory
    grid_x: int  # gridDim.x
    grid_y: int  # gridDim.y
    grid_z: int  # gridDim.z
    block_x: int  # blockDim.x
    block_y: int  # blockDim.y
    block_z: int  # blockDim.z
    # The kernel and the launch.
    turns: int  # the translated kernel, in its loop over threads
    access: int  # the function that checks any access
    regions: int  # the device's Regions
    sites: int  # the kernel's SiteRecords
    site_count: int  # how many
    kernel_length: int  # in instructions
    frame_bytes: int  # of its stack frame
    releases_across_blocks: int  # whether it has a fence or a release of the device's scope
    has_block_scope: int  # whether it has a fence or an access of the block's scope
    has_waits: int  # whether it compares the value of a strong read
    has_knowledge: int  # whether it has anything that fills a Knowledge
    needs_footprints: int  # whether the race cells must still say at the end which bytes were touched
    host_slots: int  # the slots of the buffers that live at host addresses, in the order of those
    host_sizes: int  # their sizes, which a freed one keeps here
    host_slot_count: int  # how many
    shared_bytes: int  # of each block
    shared_slots: int  # how many shared arrays there are
    launch: int  # a number that no other launch has
    block_count: int  # how many are to run
    chosen_blocks: int  # their numbers; 0 if they are the whole grid
    thread_count: int  # in a block
    block_bits: int  # the mask of the block's number in a stamp
    clock_bits: int  # and that of the clock
    site_shift: int  # where the site starts in a stamp
    clock_shift: int  # where the clock starts in a stamp
    # The scheduler.
    status: int  # a Stop
    thread: int  # the Thread that ran last
    turn: int  # which of the resident blocks is running
    next_thread: int  # which of its threads runs next
    poller: int  # the last Thread in this round to look at memory fruitlessly
    states: int  # a bit for each State that its threads have reached in this round
    admitted: int  # how many blocks have started
    resident: int  # how many of them have not finished
    max_resident: int  # how many seats there are
    blocks_at_grid: int  # how many blocks wait at the grid's barrier
    grid_barrier: int  # the clock of the last one
    needs_more_blocks: int  # whether a thread waits for what another block may have to do
    steps: int  # instructions run so far, roughly
    pause_at: int  # the step at which to return to Python
    last_exit: int  # the step at which a thread last finished
    max_steps: int  # how many may run with no thread finishing
    trapped: int  # whether a fault has ended a thread
    quiet_rounds: int  # how many rounds have passed with no progress
    has_read_global: int  # whether global memory was accessed since the last snapshot of the threads
    seats: int  # the seats' numbers, those in use first
    blocks: int  # each seat's Block
    threads: int  # each seat's Threads
    stacks: int  # each seat's stacks
    shared: int  # each seat's shared memory
    tally_heads: int  # each seat's first Tally of each site
    lanes: int  # each seat's clocks of lanes
    named: int  # each seat's NamedBarriers
    # The checks.
    arena: int  # free room for race cells
    sink: int  # 32 bytes that take the place of memory in a faulting access
    scratch: int  # 256 bytes for any one function's use
    tallies: int  # the Tallies
    tally_count: int  # how many
    reports: int  # the Reports
    report_index: int  # a hash table of them
    report_count: int  # how many
    detailed_reports: int  # how many of them may be a single thread's
    check_count: int  # how many `index` instructions the kernel has
    subscript_words: int  # the size of a subscript
    subscript_seats: int  # how many threads have room of their own for one at each check
    subscripts: int  # that room
    reported_subscripts: int  # for each Report, the number of a check and a subscript
    is_reading: int  # whether the running block is in a reading phase
    first_reader: int  # the lowest site that reads shared memory as an input in it
    last_reader: int  # and the highest
    race: int  # the worst Problem of the access that is being judged
    rival: int  # the stamp of the access that it has that with
    history: int  # the History of the word that was accessed last, if releases may pass through it; else 0
    histories: int  # the Histories
    history_count: int  # how many have been used
    free_histories: int  # the first of them that is free again
    identities: int  # the last identity that one was given
    witnesses: int  # the Witnesses and Copies
    witness_count: int  # how many have been used
    free_witnesses: int  # the first of them that is free again
    sweep_entries: int  # a SweepEntry for each of many warps
    sweeps: int  # how many sweeps there have been
    nodes: int  # the Nodes of the graph of releases
    node_count: int  # how many
    searches: int  # a Search for each Level
    block_releases: int  # a hash table of BlockReleases
    block_release_count: int  # how many it holds
    last_releases: int  # each block's newest Node
    last_signals: int  # the clock of each block's last strong write
