"""How the engine lists a page of global memory that it has saved."""

from kitlib.running.records import Record

PAGE_SHIFT = 12
PAGE = 1 << PAGE_SHIFT
ZEROS = -1
"""In place of a position among the saved bytes: all were zero, or unwritten."""
NO_BITMAP = -2
"""Likewise: the whole buffer counts as written."""


class SavedPage(Record):
    slot: int  # of its buffer
    page: int  # its number in that
    data: int  # where its bytes are among the saved ones, or ZEROS
    written: int  # likewise, its part of the bitmap of written bytes; or NO_BITMAP
