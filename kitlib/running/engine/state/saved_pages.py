"""The pages of global memory that a launch has written, as they were before it."""

from kitlib.running.records import Record

PAGE_SHIFT = 12
MAX_SAVED_PAGES = 1 << 18
ZEROS = -1
"""In place of a position among the saved bytes: all were zero, or unwritten."""


class SavedPage(Record):
    slot: int  # of its buffer
    page: int  # its number in that
    data: int  # where its bytes are among the saved ones, or ZEROS
    written: int  # likewise, its part of the bitmap of written bytes


class PageLog(Record):
    launch: int  # a number that no other launch with this log has
    index: int  # a hash table of pairs: a page's key, and the launch that saved it
    pages: int  # the SavedPages
    count: int  # how many; over MAX_SAVED_PAGES if they did not all fit
    data: int  # the saved bytes
    size: int  # how many
    capacity: int  # and how many there is room for
