"""The counts of a launch's accesses."""

from kitlib.running.records import Record

MAX_TALLIES = 1 << 26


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
