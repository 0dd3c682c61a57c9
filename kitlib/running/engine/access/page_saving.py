"""Saves a page of global memory before a launch first writes it, which is all that it takes to run it again."""

from kitlib.running.cuda.regions import SLOT_SHIFT, Region, Space
from kitlib.running.engine.native.intrinsics import (
    address_of,
    inlined,
    native,
    octets,
    record_view,
    sched_yield,
    swap_byte,
    words,
)
from kitlib.running.engine.races.touched import kinds_at
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.reporting import scramble
from kitlib.running.engine.state.saved_pages import NO_BITMAP, PAGE_SHIFT, ZEROS, PageLog, SavedPage
from kitlib.running.engine.state.sites import WRITES
from kitlib.running.engine.state.views import region_of, shadow_of
from kitlib.running.engine.state.worker import Worker

_PAGE = 1 << PAGE_SHIFT
_LOCK = PageLog.offset_of("lock")
_SPINS = 256  # after which the lock's holder is taken to be waiting for a core
_log_at = record_view(PageLog)
_saved_page_at = record_view(SavedPage)


@inlined
def _is_new(log: PageLog, key: int) -> bool:
    """It is not, from then on."""
    # Neighbouring pages stay together, so that a launch touches few of the table's own.
    position = (scramble(key >> 4) << 4 | key & 15) & log.index_mask
    index = words(log.index)
    while index[2 * position + 1] == log.round:
        if index[2 * position] == key:
            return False
        position = position + 16 if position + 16 <= log.index_mask else position + 1 & 15
    index[2 * position] = key
    index[2 * position + 1] = log.round
    return True


@inlined
def _is_zero(source: int, size: int) -> bool:
    bits = 0
    for index in range(size >> 3):
        bits |= words(source)[index]
    for index in range(size & -8, size):
        bits |= octets(source)[index]
    return not bits


@native
def _save(log: PageLog, source: int, size: int, room: int) -> int:
    """Gives the position of the copy, which takes `room` bytes."""
    if _is_zero(source, size):
        return ZEROS
    target = octets(log.data + log.size)
    for index in range(size):
        target[index] = octets(source)[index]
    for index in range(size, room):
        target[index] = 0
    log.size += room
    return log.size - room


@inlined
def _add(log: PageLog, region: Region, slot: int, page: int) -> None:
    log.is_full |= log.count == log.most_pages or log.size + 2 * _PAGE > log.capacity
    if log.is_full or not _is_new(log, slot << 32 | page):
        return
    saved = _saved_page_at(log.pages, log.count)
    log.count += 1
    start = page << PAGE_SHIFT
    size = min(_PAGE, region.size - start)
    saved.slot = slot
    saved.page = page
    saved.written = _save(log, region.written + start // 8, size + 7 >> 3, _PAGE // 8) if region.written else NO_BITMAP
    saved.data = _save(log, region.data + start, size, _PAGE) if saved.written != ZEROS or log.is_shared else ZEROS


@inlined
def _add_in_team(log: PageLog, region: Region, slot: int, page: int) -> None:
    # To read an untouched page and then write it would take two faults, and the second would stop the other cores.
    swap_byte(region.data + (page << PAGE_SHIFT), 0, 0)
    if region.written:
        swap_byte(region.written + (page << PAGE_SHIFT) // 8, 0, 0)
    spins = 0
    while not swap_byte(address_of(log) + _LOCK, 0, 1):
        spins += 1
        if spins > _SPINS:
            sched_yield()
    _add(log, region, slot, page)
    swap_byte(address_of(log) + _LOCK, 1, 0)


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
    if log.is_shared:
        _add_in_team(log, region, slot, page)
    else:
        _add(log, region, slot, page)
    # A buffer at a host address may share a page with another.
    return not (region.base & _PAGE - 1) and (page + 1 << PAGE_SHIFT <= region.size or slot == address >> SLOT_SHIFT)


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
        size = min(_PAGE, shadow.size - start)
        if start > shadow.highest + 31 or start + size <= shadow.lowest:
            continue
        for first in range(0, size, 1 << shadow.granule):
            if kinds_at(shadow, start + first) & WRITES:
                for byte in range(first, min(first + (1 << shadow.granule), size)):
                    octets(shadow.data + start)[byte] = octets(log.data + saved.data)[byte] if saved.data >= 0 else 0
        for byte in range(size + 7 >> 3 if shadow.written else 0):
            marks = octets(log.data + saved.written)[byte] if saved.written >= 0 else 0
            octets(shadow.written + start // 8)[byte] = marks
