"""Catches host code that touches pinned or managed memory while the device may be using it.

The pages in use are protected, so a touch faults. Bytes decide, not pages: an instruction that touches other bytes
of such a page is let through alone, and the page is then protected again.
"""

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kitlib.running.abi.transport.host_memory import CLOSED, OPEN
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.order import Event, Stream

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
    """The protection of one buffer's pages. A registered buffer's first and last may hold anything, so are left out."""

    def __init__(self, buffer: Buffer, is_registered: bool) -> None:
        end = buffer.address + buffer.size
        self.buffer = buffer
        self.first_page = -(-buffer.address // _PAGE) if is_registered else buffer.address // _PAGE
        last_page = end // _PAGE if is_registered else -(-end // _PAGE)
        self.protections = _all_open(last_page - self.first_page)
        self.footprints: list[Footprint] = []
        self.covered: set[tuple[int, int, str]] = set()
        """The ranges, each with its access, that the protections already allow for."""

    def pages(self, start: int, stop: int) -> slice:
        """Those that hold these bytes of the buffer."""
        first = (self.buffer.address + start) // _PAGE - self.first_page
        last = -(-(self.buffer.address + stop) // _PAGE) - self.first_page
        return slice(max(first, 0), max(last, 0))

    def racing_positions(self, page: int, access: str) -> np.ndarray:
        """Where in the page at this address such an access would race."""
        first = page - self.buffer.address
        races = np.zeros(_PAGE, bool)
        for footprint in self.footprints:
            start = max(footprint.start, first)
            stop = min(footprint.stop, first + _PAGE)
            if start < stop and (access, footprint.access) != ("read", "read"):
                races[start - first : stop - first] |= footprint.flags(start, stop)
        return np.flatnonzero(races)


class Guards:
    def __init__(self, process: "Process") -> None:
        self._process = process
        self._guards: dict[Buffer, _Guard] = {}
        self._callback_stream: Stream | None = None
        # A callback can tell the host that the work before it is done, in ways that kitlib cannot see.
        self._told_by_callbacks = process.context.device.create_stream(is_blocking=False)
        self._seen_wait_count: int | None = None
        self._seen_number = 0
        self.permit_count = 0

    @property
    def is_any_up(self) -> bool:
        return bool(self._guards)

    def update(self) -> None:
        """Protects what the device may now be using, and opens the rest."""
        order = self._process.context.order
        # Until the host waits, only new work need be looked at, or a long queue would take quadratic time.
        is_addition = self._seen_wait_count == order.wait_count
        viewpoint = self._callback_stream or self._told_by_callbacks
        in_use: dict[Buffer, list[Footprint]] = {} if is_addition else {buffer: [] for buffer in self._guards}
        for footprint in self._process.context.in_use(viewpoint, self._seen_number if is_addition else 0):
            in_use.setdefault(footprint.buffer, []).append(footprint)
        self._seen_wait_count = order.wait_count
        self._seen_number = order.last_number
        for buffer, footprints in in_use.items():
            if buffer not in self._guards:
                self._guards[buffer] = _Guard(buffer, buffer in self._process.host_memory.registered)
            self._guard(self._guards[buffer], footprints, is_addition)
            if not footprints:
                del self._guards[buffer]

    def forget(self, buffer: Buffer) -> None:
        if guard := self._guards.pop(buffer, None):
            self._guard(guard, [], is_addition=False)

    @contextmanager
    def during_callback(self, stream: Stream) -> Iterator[None]:
        """A callback may touch what the work before it in its stream has used."""
        reached = Event()
        self._process.context.record(reached, stream)
        self._process.context.wait(self._told_by_callbacks, reached)
        self._callback_stream = stream
        self._seen_wait_count = None
        try:
            self.update()
            yield
        finally:
            self._callback_stream = None
            self._seen_wait_count = None

    def touch(self, buffer: Buffer, start: int, stop: int, access: str) -> None:
        """Reports a race if there is one, and opens the pages."""
        guard = self._guards.get(buffer)
        if guard is None:
            return
        touch = Footprint(buffer, access, start, stop)
        pages = guard.pages(start, stop)
        if any(touch.conflict(footprint) for footprint in guard.footprints):
            self._process.context.touch_from_host(touch, self._callback_stream)
            # One finding says it all, so the loop that it is in may go on at full speed.
            pages = guard.pages(0, buffer.size)
        protections = guard.protections.copy()
        protections[pages] = _all_open(len(protections[pages]))
        guard.covered = set()
        self._protect(guard, protections)

    def permit(self, buffer: Buffer, offset: int, access: str) -> Permit | None:
        """For a touch of a guarded page, if it is harmless and the process has not had too many."""
        guard = self._guards.get(buffer)
        if guard is None or not (protection := guard.protections[guard.pages(offset, offset + 1)]):
            return None
        page = (buffer.address + offset) // _PAGE * _PAGE
        position = buffer.address + offset - page
        racing = guard.racing_positions(page, access)
        if position in racing:
            return None
        self.permit_count += 1
        if self.permit_count > MAX_PERMITS:
            return None
        start = int(racing[racing < position].max(initial=-1)) + 1
        stop = int(racing[racing > position].min(initial=_PAGE))
        return Permit(page, page + start, page + stop, protection[0], access == "write", _USES_OF_A_PERMIT)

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
        """One order for each run of equal pages of which any changes."""
        if protections == guard.protections:
            return
        for run in _EQUAL_PAGES.finditer(protections):
            first, last = run.span()
            if run[0] != guard.protections[first:last]:
                self._process.protect((guard.first_page + first) * _PAGE, (last - first) * _PAGE, protections[first])
        guard.protections = protections


def _all_open(page_count: int) -> bytearray:
    return bytearray([OPEN]) * page_count
