"""Saves a page of global memory before a launch first writes it, which is all that it takes to run it again."""

from kitlib.running.cuda.regions import SLOT_SHIFT, Space
from kitlib.running.engine.native.intrinsics import inlined, native, octets, record_view, words
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.reporting import scramble
from kitlib.running.engine.state.saved_pages import MAX_SAVED_PAGES, PAGE_SHIFT, ZEROS, PageLog, SavedPage
from kitlib.running.engine.state.views import region_of
from kitlib.running.engine.state.worker import Worker

_PAGE = 1 << PAGE_SHIFT
_INDEX_MASK = 2 * MAX_SAVED_PAGES - 1
_saved_page_at = record_view(SavedPage)


@inlined
def _is_new(log: PageLog, key: int) -> bool:
    """It is not, from then on."""
    # Neighbouring pages stay together, so that a launch touches few of the table's own.
    position = (scramble(key >> 4) << 4 | key & 15) & _INDEX_MASK
    index = words(log.index)
    while index[2 * position + 1] == log.launch:
        if index[2 * position] == key:
            return False
        position = position + 16 & _INDEX_MASK if position + 16 <= _INDEX_MASK else position + 1 & 15
    index[2 * position] = key
    index[2 * position + 1] = log.launch
    return True


@native
def _save(log: PageLog, source: int, size: int, room: int) -> int:
    """Gives the position of the copy, which takes `room` bytes."""
    target = octets(log.data + log.size)
    bits = 0
    for index in range(size):
        target[index] = octets(source)[index]
        bits |= target[index]
    if not bits:
        return ZEROS
    for index in range(size, room):
        target[index] = 0
    log.size += room
    return log.size - room


@native
def save_page(worker: Worker, log: PageLog, address: int) -> bool:
    """Gives whether other addresses in the same page of the device's need no call either."""
    slot = slot_of(worker, address)
    region = region_of(worker, slot)
    offset = address - region.base
    if region.space != Space.GLOBAL or log.count > MAX_SAVED_PAGES:
        return region.space != Space.GLOBAL
    if not 0 <= offset < region.size:
        return False
    page = offset >> PAGE_SHIFT
    if log.count == MAX_SAVED_PAGES or log.size + 2 * _PAGE > log.capacity:
        log.count = MAX_SAVED_PAGES + 1
    elif _is_new(log, slot << 32 | page):
        saved = _saved_page_at(log.pages, log.count)
        log.count += 1
        start = page << PAGE_SHIFT
        size = min(_PAGE, region.size - start)
        saved.slot = slot
        saved.page = page
        saved.data = ZEROS
        saved.written = _save(log, region.written + start // 8, size + 7 >> 3, _PAGE // 8) if region.written else ZEROS
        if not region.written or saved.written != ZEROS:
            saved.data = _save(log, region.data + start, size, _PAGE)
    # A buffer at a host address may share a page with another.
    return not (region.base & _PAGE - 1) and (page + 1 << PAGE_SHIFT <= region.size or slot == address >> SLOT_SHIFT)
