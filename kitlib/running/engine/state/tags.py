"""Which bytes of shared and local memory hold an undefined value, while a probe follows such values.

Each byte has a tag, with a bit for each of the places that its value may have come from.
"""

from kitlib.running.records import Record

ORIGINS = 8
TAG_PAGE_SHIFT = 8
MAX_TAG_PAGES = 1 << 19


class Tags(Record):
    index: int  # a hash table of pairs: one more than the number of a page of the host's memory, and where its tags are
    pages: int  # the tags of those pages that have had any
    page_count: int  # how many; over MAX_TAG_PAGES if they did not all fit
    staged: int  # 32 bytes that hold the tags of an access
    loaded: int  # all the tags that the running instruction has loaded, as one
    seen: int  # a bit for each origin at which an undefined value has arisen
    uses: int  # for each origin, a word: the number of the first place where its value mattered, or 0
