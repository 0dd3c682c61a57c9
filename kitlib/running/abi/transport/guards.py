"""Catches host code that touches pinned or managed memory while the device may be using it.

The pages in use are protected, so a touch faults. Bytes decide, not pages: an instruction that touches other bytes
of such a page is let through alone, and the page is then protected again.
"""

import mmap
import operator
import re
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kitlib.running.abi.transport.host_memory import CLOSED, OPEN
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.streams.footprints import Footprint

if TYPE_CHECKING:
    from kitlib.running.abi.process import Process

MAX_PERMITS = 5000
"""After a process has had this many, a harmless touch leaves its page open, so that the process gets on."""
_USES_OF_A_PERMIT = 256
_PAGE = mmap.PAGESIZE
# What each protection becomes while the device reads or writes the page.
_WHILE_READ = bytes(protection & mmap.PROT_READ for protection in range(256))
_WHILE_WRITTEN = bytes([CLOSED]) * 256
_EQUAL_PAGES = re.compile(b"%c+|%c+|%c+" % (CLOSED, mmap.PROT_READ, OPEN))


class Permit(NamedTuple):
    """Bytes of a guarded page that the program may touch `uses` more times without asking, as in stand_in.cpp."""

    page: int
    start: int
    stop: int
    protection: int
    writes: bool
    uses: int


class _Guard:
    """The protection of one buffer's pages. A registered buffer shares its first and last with other data."""

    def __init__(self, buffer: Buffer, has_ends: bool) -> None:
        end = buffer.address + buffer.size
        self.buffer = buffer
        self.first_page = buffer.address // _PAGE if has_ends else -(-buffer.address // _PAGE)
        last_page = -(-end // _PAGE) if has_ends else end // _PAGE
        self.protections = _all_open(last_page - self.first_page)
        self.footprints: list[Footprint] = []
        self.covered: set[tuple[int, int, str]] = set()
        """The ranges, each with its access, that the protections already allow for."""

    def pages(self, start: int, stop: int) -> slice:
        """Those that hold these bytes, counted from the buffer's start."""
        first = (self.buffer.address + start) // _PAGE - self.first_page
        last = -(-(self.buffer.address + stop) // _PAGE) - self.first_page
        return slice(max(first, 0), max(last, 0))

    def protections_at(self, address: int, size: int = 1) -> bytearray:
        start = address - self.buffer.address
        return self.protections[self.pages(start, start + size)]

    def mark_racing(self, page: int, access: str, races: np.ndarray, context: Context) -> None:
        """Where in the page at this address such an access would race."""
        first = page - self.buffer.address
        for footprint in self.footprints:
            start = max(footprint.start, first)
            stop = min(footprint.stop, first + _PAGE)
            if start < stop and (access, footprint.access) != ("read", "read"):
                allowed = context.handshakes.allowed(self.buffer, start, stop)
                races[start - first : stop - first] |= footprint.flags(start, stop) & ~allowed


class Guards:
    def __init__(self, process: "Process") -> None:
        self._process = process
        self._guards: dict[Buffer, _Guard] = {}
        self._seen_wait_count: int | None = None
        self._seen_number = 0
        self.permit_count = 0
        self.has_open_ends = False
        """Whether the ends of a registered range in use could not be guarded."""

    @property
    def is_any_up(self) -> bool:
        return bool(self._guards)

    def update(self) -> None:
        """Protects what the device may now be using, and opens the rest."""
        context = self._process.context
        # Until the host waits, only new work need be looked at, or a long queue would take quadratic time.
        is_addition = self._seen_wait_count == context.order.wait_count
        in_use: dict[Buffer, list[Footprint]] = {} if is_addition else {buffer: [] for buffer in self._guards}
        for footprint in context.in_use(self._seen_number if is_addition else 0):
            in_use.setdefault(footprint.buffer, []).append(footprint)
        self._seen_wait_count = context.order.wait_count
        self._seen_number = context.order.last_number
        for buffer, footprints in in_use.items():
            if buffer not in self._guards:
                has_ends = self._process.host_memory.can_guard_ends(buffer)
                self.has_open_ends |= not has_ends
                self._guards[buffer] = _Guard(buffer, has_ends)
            self._guard(self._guards[buffer], footprints, is_addition)
            if not footprints:
                del self._guards[buffer]

    def forget(self, buffer: Buffer) -> None:
        if guard := self._guards.pop(buffer, None):
            self._guard(guard, [], is_addition=False)

    def covers(self, address: int) -> bool:
        return bool(self._over(address))

    def touch(self, address: int, size: int, access: str) -> None:
        """Reports a race if there is one, and opens the pages."""
        for guard in self._over(address, size):
            start = address - guard.buffer.address
            touch = Footprint(guard.buffer, access, max(start, 0), min(start + size, guard.buffer.size))
            pages = guard.pages(start, start + size)
            if any(touch.conflict(footprint) for footprint in guard.footprints):
                self._process.context.touch_from_host(touch)
                # One finding says it all, so the loop that it is in may go on at full speed.
                pages = guard.pages(0, guard.buffer.size)
            protections = guard.protections.copy()
            protections[pages] = _all_open(len(protections[pages]))
            guard.covered = set()
            self._protect(guard, protections)

    def permit(self, address: int, access: str) -> Permit | None:
        """For a touch of a guarded page, if it is harmless and the process has not had too many."""
        page = address // _PAGE * _PAGE
        position = address - page
        guards = self._over(address)
        races = np.zeros(_PAGE, bool)
        for guard in guards:
            offset = address - guard.buffer.address
            self._process.context.hear(Footprint(guard.buffer, access, offset, offset + 1))
            guard.mark_racing(page, access, races, self._process.context)
        if not guards or races[position]:
            return None
        self.permit_count += 1
        if self.permit_count > MAX_PERMITS:
            return None
        racing = np.flatnonzero(races)
        start = int(racing[racing < position].max(initial=-1)) + 1
        stop = int(racing[racing > position].min(initial=_PAGE))
        return Permit(page, page + start, page + stop, self._protection_at(page), access == "write", _USES_OF_A_PERMIT)

    def _over(self, address: int, size: int = 1) -> list[_Guard]:
        """Those with a page that holds any of these bytes."""
        buffers = dict.fromkeys([self._process.context.buffer_at(address), *self._process.host_memory.registered])
        guards = (self._guards[buffer] for buffer in buffers if buffer in self._guards)
        return [guard for guard in guards if guard.protections_at(address, size)]

    def _protection_at(self, page: int) -> int:
        return reduce(operator.and_, (guard.protections_at(page)[0] for guard in self._over(page)), OPEN)

    def _guard(self, guard: _Guard, footprints: list[Footprint], is_addition: bool) -> None:
        ranges = {(each.start, each.stop, each.access) for each in footprints}
        if is_addition:
            guard.footprints += footprints
            if ranges <= guard.covered:
                return
            protections = guard.protections.copy()
            guard.covered |= ranges
        else:
            protections = _all_open(len(guard.protections))
            guard.footprints = footprints
            guard.covered = ranges
        for start, stop, access in ranges:
            pages = guard.pages(start, stop)
            protections[pages] = protections[pages].translate(_WHILE_READ if access == "read" else _WHILE_WRITTEN)
        self._protect(guard, protections)

    def _protect(self, guard: _Guard, protections: bytearray) -> None:
        """One directive for each run of equal pages of which any changes."""
        before, guard.protections = guard.protections, protections
        if protections == before:
            return
        protect = self._process.channel.protect
        for run in _EQUAL_PAGES.finditer(protections):
            first, last = run.span()
            if run[0] != before[first:last]:
                protect((guard.first_page + first) * _PAGE, (last - first) * _PAGE, protections[first])
        if guard.buffer in self._process.host_memory.registered:
            for end in (0, len(protections) - 1):
                page = (guard.first_page + end) * _PAGE
                if (shared := self._protection_at(page)) != protections[end]:
                    protect(page, _PAGE, shared)


def _all_open(page_count: int) -> bytearray:
    return bytearray([OPEN]) * page_count
