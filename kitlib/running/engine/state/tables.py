"""The two kinds of storage that grow during a launch. growth.py has their functions."""

from kitlib.running.records import Record

MAX_ROWS = 1 << 26
SPARE_BYTES = 64 << 20


class Table(Record):
    """Rows that are known by their index, since the table moves as it grows. Row 0 stands for none."""

    start: int  # its host address
    last: int  # the index of its last row
    capacity: int  # in rows


class Pool(Record):
    """Chunks for records that are known by their address."""

    next: int  # the first free byte of the chunk in use
    end: int  # and that chunk's end
    newest_chunk: int  # each starts with the address of the one before
    bytes: int  # of them all
    spare: int  # SPARE_BYTES for when no more can be had
