"""The state of a running launch, which Python, the scheduler and translated kernels share."""

from enum import IntEnum

from kitlib.running.records import Record

TIME_SLICE = 1 << 14
"""Steps that a thread runs before the next has its turn."""


class Stop(IntEnum):
    """Why the scheduler returned."""

    FINISHED = 0
    PAUSED = 1
    HOST_CALL = 2
    OUT_OF_STEPS = 3
    OUT_OF_MEMORY = 4
    ENDLESS = 5


class Worker(Record):
    """One launch. A field that names a table holds its host address."""

    # What translated code uses.
    budget: int  # steps left in the running thread's turn
    block: int  # the running Block
    barrier: int  # the time of its last barrier
    block_epoch: int  # its bits of an epoch
    saturation_mark: int  # those bits, that time and SATURATED
    saturation_bits: int  # those that are zero in a saturated prior less the mark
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
    run_slices: int  # the translated kernel, in its loop over threads
    access: int  # the function that checks any access
    regions: int  # the device's Regions
    sites: int  # the kernel's SiteRecords
    site_count: int  # how many
    kernel_length: int  # in instructions
    frame_bytes: int  # of its stack frame
    releases_across_blocks: int  # whether it has a fence or a release of the device's scope
    has_block_scope: int  # whether it has a fence or an access of the block's scope
    has_waits: int  # whether it compares the value of a strong read
    has_vector_clocks: int  # whether it has anything that fills a VectorClocks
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
    block_bits: int  # the mask of the block's number in an epoch
    time_bits: int  # and that of the time
    site_shift: int  # where the site starts in an epoch
    time_shift: int  # where the time starts in an epoch
    # The scheduler.
    status: int  # a Stop
    thread: int  # the Thread that ran last
    turn: int  # which of the resident blocks is running
    next_thread: int  # which of its threads runs next
    poller: int  # the last Thread in this round to look at memory fruitlessly
    states: int  # a bit for each State that its threads have reached in this round
    admitted: int  # how many blocks have started
    resident: int  # how many of them have not finished
    max_resident: int  # how many resident_order there are
    blocks_at_grid: int  # how many blocks wait at the grid's barrier
    grid_barrier: int  # the time of the last one
    needs_more_blocks: int  # whether a thread waits for what another block may have to do
    steps: int  # instructions run so far, roughly
    pause_at: int  # the step at which to return to Python
    last_exit: int  # the step at which a thread last finished
    max_steps: int  # how many may run with no thread finishing
    trapped: int  # whether a fault has ended a thread
    quiet_rounds: int  # how many rounds have passed with no progress
    has_read_global: int  # whether global memory was accessed since the last snapshot of the threads
    resident_order: int  # the resident_order' numbers, those in use first
    blocks: int  # each resident_index's Block
    threads: int  # each resident_index's Threads
    stacks: int  # each resident_index's stacks
    shared: int  # each resident_index's shared memory
    tally_heads: int  # each resident_index's first Tally of each site
    lanes: int  # each resident_index's times of lanes
    named: int  # each resident_index's NamedBarriers
    # The checks.
    arena: int  # free room for race cells
    sink: int  # 32 bytes that take the place of memory in a faulting access
    scratch: int  # 256 bytes for any one function's use
    tallies: int  # the Tallies
    tally_count: int  # how many
    detections: int  # the Detections
    detection_index: int  # a hash table of them
    detection_count: int  # how many
    detailed_detections: int  # how many of them may be a single thread's
    check_count: int  # how many `index` instructions the kernel has
    subscript_words: int  # the size of a subscript
    subscript_seats: int  # how many threads have room of their own for one at each check
    subscripts: int  # that room
    detected_subscripts: int  # for each Detection, the number of a check and a subscript
    is_reading: int  # whether the running block is in a reading phase
    first_reader: int  # the lowest site that reads shared memory as an input in it
    last_reader: int  # and the highest
    race: int  # the worst Violation of the access that is being judged
    rival: int  # the epoch of the access that it has that with
    history: int  # the History of the word that was accessed last, if releases may pass through it; else 0
    histories: int  # the Histories
    history_count: int  # how many have been used
    free_histories: int  # the first of them that is free again
    identities: int  # the last identity that one was given
    priors: int  # the PriorAccesses and Copies
    prior_count: int  # how many have been used
    free_priors: int  # the first of them that is free again
    sweep_entries: int  # a SweepEntry for each of many warps
    sweeps: int  # how many sweeps there have been
    nodes: int  # the Nodes of the graph of releases
    node_count: int  # how many
    searches: int  # a Search for each Level
    block_releases: int  # a hash table of BlockReleases
    block_release_count: int  # how many it holds
    last_releases: int  # each block's newest Node
    last_signals: int  # the time of each block's last strong write
