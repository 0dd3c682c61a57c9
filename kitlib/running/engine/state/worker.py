"""A worker runs blocks of a launch. This is its state, which Python, the scheduler and translated kernels share."""

from enum import IntEnum

from kitlib.running.engine.state.constants import LaunchConstants
from kitlib.running.engine.state.shadow import Detector
from kitlib.running.engine.state.tables import Table
from kitlib.running.records import Record

TIME_SLICE = 1 << 14
"""Steps that a thread runs before the next one does."""


class Stop(IntEnum):
    """Why the scheduler returned."""

    FINISHED = 0
    PAUSED = 1
    HOST_CALL = 2
    OUT_OF_STEPS = 3
    OUT_OF_MEMORY = 4
    ENDLESS = 5
    NEEDS_BLOCKS = 6  # Python must give it the memory for more resident blocks
    NEEDS_OTHERS = 7  # in a team, a block waits for one that another worker may have


class Tally(Record):
    """The accesses that one block made to one buffer from one line. The first fields are those of a Counts' table."""

    group: int  # the line's first site
    block: int  # the block's number
    occurrences: int  # how many
    bytes: int  # in all
    faults: int  # how many were invalid
    min_offset: int  # where the lowest started
    max_offset: int  # and the highest
    slot: int  # the buffer
    next: int  # the index of the block's Tally of another buffer on this line


class Worker(Record):
    """All that changes as blocks run. A field that names a table holds its host address."""

    # What translated code uses.
    budget: int  # steps left in the running thread's time slice
    block: int  # the running Block
    barrier: int  # the time of its last barrier
    block_epoch: int  # its bits of an epoch
    saturation_mark: int  # those bits, that time and SATURATED
    saturation_bits: int  # those that are zero in a saturated prior access less the mark
    shared: int  # its shared memory
    has_progressed: int  # whether in this round memory has changed, a thread has left, or the time was read
    staged: int  # 32 bytes that hold a store's value while it is checked
    sink: int  # 32 bytes that take the place of memory in a faulting access
    site_caches: int  # a SiteCache for each site
    page_log: int  # the PageLog
    # The scheduler.
    is_in_team: int  # whether other workers run blocks of the launch meanwhile
    states: int  # a bit for each State that the running block's threads have reached in this round
    status: int  # a Stop
    steps: int  # instructions run so far, roughly
    pause_at: int  # the step at which to return to Python
    last_exit: int  # the step at which a thread last finished
    thread: int  # the Thread that ran last
    next_thread: int  # which of the running block's threads runs next
    poller: int  # the last Thread in this round to look at memory fruitlessly
    blocks: int  # the Blocks
    usable_blocks: int  # how many of them have been given their memory
    resident_order: int  # their indices, those in use first
    running: int  # the running block's place in that order
    resident: int  # how many are in use
    admitted: int  # the place of the next block to start, in the order of all the launch's
    last_place: int  # at which it stops, once its resident blocks are done
    to_admit: int  # how many more are to start before the next round
    needs_more_blocks: int  # whether a thread waits for what another block may have to do
    blocks_at_grid: int  # how many blocks wait at the grid's barrier
    grid_barrier: int  # the time of the last one
    scratch: int  # 256 bytes for any one function's use
    # The checks.
    unwritten_bytes: int  # a bit for each that the last read of unwritten memory needed
    trapped: int  # whether a fault has ended a thread that the resident blocks may wait for
    quiet_rounds: int  # how many rounds have passed with no progress
    has_read_global: int  # whether global memory was accessed since the last snapshot of the threads
    detections: int  # the Detections
    detection_index: int  # a hash table of them
    detection_count: int  # how many
    detected_subscripts: int  # for each, the number of a check and a subscript
    tallies: Table
    detector: Detector
    launch: LaunchConstants
