"""Saves a page of global memory before a launch first writes it, which is all that it takes to run it again."""

from kitlib.running.cuda.regions import SLOT_SHIFT, Region, Space
from kitlib.running.cuda.saved_pages import NO_BITMAP, PAGE, PAGE_SHIFT, ZEROS, SavedPage
from kitlib.running.engine.native.intrinsics import (
    address_of,
    atomic_add,
    compare_and_swap,
    inlined,
    memcpy,
    native,
    octets,
    record_view,
    sched_yield,
    words,
)
from kitlib.running.engine.races.touched import kinds_at
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.page_log import IS_SAVED, KEY_SLOT_SHIFT, ROUND_SHIFT, PageLog
from kitlib.running.engine.state.reporting import scramble
from kitlib.running.engine.state.sites import WRITES
from kitlib.running.engine.state.views import region_of, shadow_of
from kitlib.running.engine.state.worker import Worker

_RUN_SHIFT = 9
_COUNT, _SIZE = PageLog.offset_of("count"), PageLog.offset_of("size")
_log_at = record_view(PageLog)
_saved_page_at = record_view(SavedPage)


@inlined
def _claim(log: PageLog, entry: int) -> int:
    """Gives the address at which it has put a new entry in the index; or 0, once the page has been saved."""
    # A run of neighbouring pages stays together, so that a launch touches few of the table's own.
    position = scramble(entry >> 1 + _RUN_SHIFT) + (entry >> 1)
    while True:
        address = log.index + 8 * (position & log.index_mask)
        found = words(address)[0]
        if found == entry | IS_SAVED:
            return 0
        if found == entry:
            sched_yield()  # another worker is saving it
        elif found >> ROUND_SHIFT == log.round:
            position += (1 << _RUN_SHIFT) + 1  # past the run, by an odd step, which comes to every place in turn
        elif compare_and_swap(address, found, entry):
            return address


@inlined
def _is_zero(source: int, size: int) -> bool:
    if size >= 8 and words(source)[0]:
        return False
    bits = 0
    for index in range(size >> 3):
        bits |= words(source)[index]
    for index in range(size & -8, size):
        bits |= octets(source)[index]
    return not bits


@native
def _save(log: PageLog, source: int, size: int) -> int:
    """Gives the position of the copy."""
    # To read an untouched page and then write it would take two faults, and the second would stop the other cores.
    compare_and_swap(source & -8, 0, 0)
    if _is_zero(source, size):
        return ZEROS
    position = atomic_add(address_of(log) + _SIZE, size)
    memcpy(log.data + position, source, size)
    return position


@native
def _add(log: PageLog, region: Region, slot: int, page: int) -> None:
    saved = _saved_page_at(log.pages, atomic_add(address_of(log) + _COUNT, 1))
    start = page << PAGE_SHIFT
    size = min(PAGE, region.size - start)
    saved.slot = slot
    saved.page = page
    saved.written = _save(log, region.written + start // 8, size + 7 >> 3) if region.written else NO_BITMAP
    saved.data = _save(log, region.data + start, size) if saved.written != ZEROS or log.is_shared else ZEROS
    if log.count == log.most_pages or log.size + 2 * PAGE > log.capacity:
        log.is_full = 1


@native
def save_page(worker: Worker, address: int) -> bool:
    """Gives whether other addresses in the same page of the device's need no call either."""
    log = _log_at(worker.page_log, 0)
    slot = slot_of(worker, address)
    region = region_of(worker, slot)
    offset = address - region.base
    if region.space != Space.GLOBAL or log.is_full:
        return True
    if not 0 <= offset < region.size:
        return False
    page = offset >> PAGE_SHIFT
    entry = log.round << ROUND_SHIFT | slot << KEY_SLOT_SHIFT | page << 1
    claimed = _claim(log, entry)
    if claimed:
        _add(log, region, slot, page)
        compare_and_swap(claimed, entry, entry | IS_SAVED)
    # A buffer at a host address may share a page with another.
    return not (region.base & PAGE - 1) and (page + 1 << PAGE_SHIFT <= region.size or slot == address >> SLOT_SHIFT)


@native
def undo_writes(worker: Worker) -> None:
    """Puts back only the bytes that this worker wrote, since a thread of the host's may be writing their neighbours."""
    log = _log_at(worker.page_log, 0)
    for number in range(log.count):
        saved = _saved_page_at(log.pages, number)
        shadow = shadow_of(worker, saved.slot)
        if shadow.launch != worker.launch.number:
            continue
        start = saved.page << PAGE_SHIFT
        size = min(PAGE, shadow.size - start)
        if start > shadow.highest + 31 or start + size <= shadow.lowest:
            continue
        for first in range(0, size, 1 << shadow.granule):
            if kinds_at(shadow, start + first) & WRITES:
                for byte in range(first, min(first + (1 << shadow.granule), size)):
                    octets(shadow.data + start)[byte] = octets(log.data + saved.data)[byte] if saved.data >= 0 else 0
        for byte in range(size + 7 >> 3 if shadow.written else 0):
            marks = octets(log.data + saved.written)[byte] if saved.written >= 0 else 0
            octets(shadow.written + start // 8)[byte] = marks
