"""Moves the tags of undefined values to and from memory, for the probe that follows them."""

from kitlib.running.cuda.regions import Space
from kitlib.running.engine.native.intrinsics import native, octets, words
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.reporting import scramble
from kitlib.running.engine.state.tags import MAX_TAG_PAGES, ORIGINS, TAG_PAGE_SHIFT, Tags
from kitlib.running.engine.state.views import region_of
from kitlib.running.engine.state.worker import Worker

_INDEX_MASK = 2 * MAX_TAG_PAGES - 1
_IN_PAGE = (1 << TAG_PAGE_SHIFT) - 1


@native
def _page_of(tags: Tags, pointer: int, makes: bool) -> int:
    """The tags of the page that holds a host address; 0 if it has none, and none are to be made."""
    key = (pointer >> TAG_PAGE_SHIFT) + 1
    index = words(tags.index)
    position = scramble(key) & _INDEX_MASK
    while index[2 * position] not in (0, key):
        position = position + 1 & _INDEX_MASK
    if makes and not index[2 * position]:
        tags.page_count += 1
        if tags.page_count <= MAX_TAG_PAGES:
            index[2 * position] = key
            index[2 * position + 1] = tags.pages + (tags.page_count - 1 << TAG_PAGE_SHIFT)
    return index[2 * position + 1]


@native
def load_tags(tags: Tags, pointer: int, size: int, unwritten: int, origin: int) -> None:
    """Stages those of some bytes. `unwritten` has a bit for each that nothing has written, which gets `origin`."""
    page = 0
    for byte in range(size):
        if not byte or not pointer + byte & _IN_PAGE:
            page = _page_of(tags, pointer + byte, False)
        tag = octets(page)[pointer + byte & _IN_PAGE] if page else 0
        if unwritten >> byte & 1:
            tag = origin
            tags.seen |= origin
        octets(tags.staged)[byte] = tag
        tags.loaded |= tag


@native
def store_tags(tags: Tags, pointer: int, size: int) -> None:
    """Those that are staged."""
    page = 0
    for byte in range(size):
        tag = octets(tags.staged)[byte]
        if not byte or not pointer + byte & _IN_PAGE or (tag and not page):
            page = _page_of(tags, pointer + byte, tag != 0)
        if page:
            octets(page)[pointer + byte & _IN_PAGE] = tag


@native
def copy_tags(tags: Tags, target: int, source: int, size: int) -> None:
    for start in range(0, size, 32):
        load_tags(tags, source + start, min(size - start, 32), 0, 0)
        store_tags(tags, target + start, min(size - start, 32))


@native
def note_use(tags: Tags, tag: int, use: int) -> None:
    for origin in range(ORIGINS):
        if tag >> origin & 1 and not words(tags.uses)[origin]:
            words(tags.uses)[origin] = use


@native
def store_or_use_tags(worker: Worker, tags: Tags, address: int, pointer: int, size: int, use: int) -> None:
    """Global memory keeps none, since to get there is to matter."""
    if pointer == worker.sink:
        return
    if region_of(worker, slot_of(worker, address)).space != Space.GLOBAL:
        store_tags(tags, pointer, size)
        return
    for byte in range(size):
        note_use(tags, octets(tags.staged)[byte], use)
