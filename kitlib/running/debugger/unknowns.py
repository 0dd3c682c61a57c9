"""Which of a thread's values the engine made up: those that a fault or unwritten memory gave, and all made of them."""

from bisect import bisect_left

import numpy as np

from kitlib.reference.gpus import WARP_SIZE
from kitlib.running.cuda.regions import Space
from kitlib.running.debugger.logs import Log, Thread
from kitlib.running.debugger.tracer import FAULTED, NOT_PRIVATE, Kind
from kitlib.running.engine.state.sites import AccessKind
from kitlib.running.ptx.syntax import Variable
from kitlib.running.replay.recording import PAGE, RecordedBuffer

MOST_ENTRIES_FOLLOWED = 200_000
"""In a block, from its first such value on. After that, all that its threads pass each other counts as unknown."""


def unknown_entries(thread: Thread) -> set[int]:
    """Their positions."""
    execution = thread.execution
    received: set[int] = set()
    if execution.makes_up_values and (receipts := _receipts(thread)).size:
        block = thread.number // execution.thread_count
        if block not in execution.received_unknowns:
            execution.received_unknowns[block] = _Block(execution.log_of_block(block), block).follow()
        received, followed = execution.received_unknowns[block][thread.number]
        if followed >= len(thread):
            return received
        received = received | set(receipts[receipts >= followed].tolist())
    scan = _Scan(thread)
    scan.unknown |= received
    for position in range(min(scan.unknown, default=len(thread)), len(thread)):
        scan.visit(position)
    return scan.unknown


def _receipts(thread: Thread) -> np.ndarray:
    """The positions at which it takes a value from shared memory, or from other lanes."""
    entries = thread.entries
    is_shared = (entries["place"] == NOT_PRIVATE) & (entries["address"] < thread.execution.build.end_of_shared)
    return np.flatnonzero((thread.kinds == Kind.WARP) | ((thread.kinds == Kind.READ) & is_shared))


class _Scan:
    """Follows them through one thread's registers and stack. It is shown the entries in order."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.unknown = _unknown_reads(thread)
        self.is_unknown = False
        """Whether the instruction at hand has such an operand."""
        self._registers: set[Variable | None] = set()
        self._stack: set[int] = set()
        self._sources = thread.execution.symbols.def_use.sources

    def visit(self, position: int) -> None:
        point = self.thread.point(position)
        place = self.thread.places[position]
        if point.is_alone or point.kind == Kind.BEGIN:
            self.is_unknown = not self._registers.isdisjoint(self._sources[point.instruction])
        if point.kind in (Kind.READ, Kind.WARP):
            self.is_unknown |= position in self.unknown or (point.kind == Kind.READ and place in self._stack)
        elif point.kind == Kind.COPY:
            source = self.thread.addresses[position]
            copied = {place + at for at in range(point.size) if source + at in self._stack}
            self._stack = self._stack - set(range(place, place + point.size)) | copied
        elif point.kind == Kind.RESULT:
            (self._registers.add if self.is_unknown else self._registers.discard)(point.register)
        elif point.kind == Kind.WRITE and place >= 0:
            _mark(self._stack, range(place, place + point.size), self.is_unknown)
        # What lies at a made-up address is still known to lie there.
        if self.is_unknown and (point.kind != Kind.READ or place >= 0):
            self.unknown.add(position)


def _mark(unknown: set[int], addresses: range, is_unknown: bool) -> None:
    (unknown.update if is_unknown else unknown.difference_update)(addresses)


class _Block:
    """Follows them from thread to thread, through shared memory and the exchanges of warps."""

    def __init__(self, log: Log, block: int) -> None:
        count = log.execution.thread_count
        self._log = log
        self._first = block * count
        self._scans = [_Scan(Thread(log, self._first + index)) for index in range(count)]
        self._memory: set[int] = set()
        self._rounds: dict[tuple[int, int], bool] = {}

    def follow(self) -> dict[int, tuple[set[int], int]]:
        """By thread: the positions of its unknown entries, and up to which position they were followed."""
        log, threads = self._log, [scan.thread for scan in self._scans]
        firsts = (scan.thread.rows[min(scan.unknown)] for scan in self._scans if scan.unknown)
        start = int(min(firsts, default=len(log.entries)))
        stop = start + MOST_ENTRIES_FOLLOWED
        positions = [int(thread.rows.searchsorted(start)) for thread in threads]
        for row, index in enumerate((log.entries["thread"][start:stop] - self._first).tolist(), start):
            if 0 <= index < len(threads) and positions[index] < len(threads[index]):
                self._visit(index, positions[index], row)
                positions[index] += 1
        return {scan.thread.number: (scan.unknown, at) for scan, at in zip(self._scans, positions, strict=True)}

    def _visit(self, index: int, position: int, row: int) -> None:
        scan = self._scans[index]
        thread = scan.thread
        point, address = thread.point(position), thread.addresses[position]
        accessed = range(address, address + point.size * (thread.places[position] == NOT_PRIVATE))
        if point.kind == Kind.WARP and self._exchanges_one(index, thread.values[position], row):
            scan.unknown.add(position)
        if point.kind == Kind.READ and not self._memory.isdisjoint(accessed):
            scan.unknown.add(position)
        scan.visit(position)
        if point.kind == Kind.WRITE:
            _mark(self._memory, accessed, scan.is_unknown)

    def _exchanges_one(self, index: int, members: int, row: int) -> bool:
        """When the first lane resumes, the others still stand at the instruction."""
        key = int(self._log.rounds[row]), index // WARP_SIZE
        if key not in self._rounds:
            lanes = enumerate(self._scans[index - index % WARP_SIZE :][:WARP_SIZE])
            self._rounds[key] = any(scan.is_unknown for lane, scan in lanes if members >> lane & 1)
        return self._rounds[key]


def _unknown_reads(thread: Thread) -> set[int]:
    execution = thread.execution
    faults = np.flatnonzero(thread.entries["place"] == FAULTED).tolist()
    unknown = {position for position in faults if thread.point(position).kind == Kind.READ}
    has_gaps = execution.has_names and any(buffer.kept for buffer in execution.recording.buffers)
    for position in thread.positions(Kind.READ) if has_gaps or execution.unwritten_sites else ():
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
