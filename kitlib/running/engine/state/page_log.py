"""Where a launch saves the pages of global memory that it writes."""

from kitlib.running.records import Record

# An entry of a PageLog's index holds, from the low bits: this flag, the page's number, its slot, and the log's round.
IS_SAVED = 1
KEY_SLOT_SHIFT = 27
ROUND_SHIFT = 47


class PageLog(Record):
    round: int  # a number that no other launch with this log has
    index: int  # a hash table of the pages; an entry of an earlier round is free
    index_mask: int  # one less than its length
    pages: int  # the SavedPages
    count: int  # how many
    most_pages: int  # and how many there is room for
    data: int  # the saved bytes
    size: int  # how many
    capacity: int  # and how many there is room for
    is_full: int  # whether another page might not fit
    is_shared: int  # whether a team fills it. It then holds unwritten bytes too, so that the team's work can be undone.
