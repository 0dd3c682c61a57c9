"""Which of a thread's values the engine made up: those that a fault or unwritten memory gave, and all made of them."""

from bisect import bisect_left

import numpy as np

from kitlib.running.cuda.regions import Space
from kitlib.running.debugger.logs import Thread
from kitlib.running.debugger.tracer import FAULTED, Kind
from kitlib.running.engine.state.sites import AccessKind
from kitlib.running.ptx.syntax import Variable
from kitlib.running.replay.recording import PAGE, RecordedBuffer


def unknown_entries(thread: Thread) -> set[int]:
    """Their positions."""
    reads = _unknown_reads(thread)
    unknown = set(reads)
    registers: set[Variable | None] = set()
    stack: set[int] = set()
    sources = thread.execution.symbols.def_use.sources
    is_unknown = False
    for position in range(min(reads, default=len(thread)), len(thread)):
        point = thread.point(position)
        place = thread.places[position]
        if point.is_alone or point.kind == Kind.BEGIN:
            is_unknown = not registers.isdisjoint(sources[point.instruction])
        if point.kind == Kind.READ:
            is_unknown |= position in reads or place in stack
        elif point.kind == Kind.COPY:
            source = thread.addresses[position]
            copied = {place + at for at in range(point.size) if source + at in stack}
            stack = stack - set(range(place, place + point.size)) | copied
        elif point.kind == Kind.RESULT:
            (registers.add if is_unknown else registers.discard)(point.register)
        elif point.kind == Kind.WRITE and place >= 0:
            (stack.update if is_unknown else stack.difference_update)(range(place, place + point.size))
        # What lies at a made-up address is still known to lie there.
        if is_unknown and (point.kind != Kind.READ or place >= 0):
            unknown.add(position)
    return unknown


def _unknown_reads(thread: Thread) -> set[int]:
    execution = thread.execution
    is_read = thread.kinds == Kind.READ
    unknown = set(np.flatnonzero(is_read & (thread.entries["place"] == FAULTED)).tolist())
    has_gaps = execution.has_names and any(buffer.kept for buffer in execution.recording.buffers)
    for position in np.flatnonzero(is_read).tolist() if has_gaps or execution.unwritten_sites else ():
        site = thread.point(position).site
        if site is None or position in unknown:
            continue
        array = execution.arrays.at(thread.addresses[position])
        buffer = array and array.buffer
        is_in_gap = (
            buffer
            and buffer.kept
            and not buffer.kept[0] <= thread.addresses[position] - buffer.address < buffer.kept[1]
        )
        if is_in_gap or (site in execution.unwritten_sites and _is_unwritten(thread, position)):
            unknown.add(position)
    return unknown


def _is_unwritten(thread: Thread, position: int) -> bool:
    execution = thread.execution
    address, place = thread.addresses[position], thread.places[position]
    mask = thread.whole(position).mask
    if place >= 0:
        writes = (thread.point(node.position) for node in thread.private_writers(place, mask, position))
        # A blank leaves its bytes unwritten.
        return all(
            each.site is not None and execution.symbols.sites[each.site].kind == AccessKind.READ for each in writes
        )
    array = execution.arrays.at(address)
    if not array or thread.log.writers(address, mask, thread.number, int(thread.rows[position])):
        return False
    if array.space == Space.SHARED:
        return True
    if not array.buffer or _was_written(array.buffer, address - array.buffer.address):
        return False
    if not execution.blocks_interact and not thread.point(position).is_atomic:
        return True
    log = execution.accesses(array.buffer.address, array.buffer.size, True)
    access = thread.access_in(log, position)
    return access is not None and not log.writers(address, mask, before=access.row)


def _was_written(buffer: RecordedBuffer, offset: int) -> bool:
    """Before the launch."""
    if buffer.written is None:
        return True
    page, byte = divmod(offset // 8, PAGE)
    index = bisect_left(buffer.written.numbers, page)
    is_there = buffer.written.numbers[index : index + 1] == [page]
    return is_there and bool(buffer.written.data[index * PAGE + byte] >> offset % 8 & 1)
