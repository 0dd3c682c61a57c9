"""Flags between a running kernel and the host, in pinned or managed memory.

A word that a kernel accesses as volatile, or at the system's scope, is a flag, and the host may touch it at any time.
Once it has, it may also touch what the kernel accessed before a release of the system's scope.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.results import Counts
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.order import VectorClock
from kitlib.running.ptx.analysis.host_roles import HostRole


class _Ranges(NamedTuple):
    role: HostRole
    starts: np.ndarray
    stops: np.ndarray


@dataclass
class _Handshake:
    """One launch's."""

    before: VectorClock
    """What the launch follows, which is done once the host hears from it."""
    ranges: dict[Buffer, list[_Ranges]] = field(default_factory=lambda: defaultdict(list))
    is_heard: bool = False

    def bytes_of(self, buffer: Buffer, start: int, stop: int, *roles: HostRole) -> np.ndarray:
        """Whether an access of one of these roles covers each byte of the range."""
        edges = np.zeros(stop - start + 1, np.int64)
        for role, starts, stops in self.ranges[buffer]:
            if role in roles:
                np.add.at(edges, np.clip(starts, start, stop) - start, 1)
                np.add.at(edges, np.clip(stops, start, stop) - start, -1)
        return edges.cumsum()[:-1] > 0


class Handshakes:
    def __init__(self) -> None:
        self._latest: dict[Buffer, _Handshake] = {}
        """Of the last operation on each buffer, if that is a launch with a flag."""

    def __bool__(self) -> bool:
        return bool(self._latest)

    def add(self, counts: Counts, before: VectorClock) -> None:
        """Of a launch that has a flag."""
        handshake = _Handshake(before)
        for number, group in enumerate(counts.groups):
            if group.target and (buffer := group.target.buffer) and buffer.is_on_host:
                rows = counts.group == number
                stops = counts.max_offset[rows] + counts.bytes[rows] // counts.occurrences[rows]
                handshake.ranges[buffer].append(_Ranges(group.host_role, counts.min_offset[rows], stops))
                self._latest[buffer] = handshake

    def end(self, footprints: list[Footprint]) -> None:
        """Later work has come to use these."""
        for footprint in footprints:
            self._latest.pop(footprint.buffer, None)

    def hear(self, touch: Footprint) -> VectorClock | None:
        """If this is the host's first touch of a launch's flags, gives what is thereby known to be done."""
        handshake = self._latest.get(touch.buffer)
        if not handshake or handshake.is_heard:
            return None
        flags = handshake.bytes_of(touch.buffer, touch.start, touch.stop, HostRole.FLAG)
        handshake.is_heard = bool((flags & touch.flags(touch.start, touch.stop)).any())
        return handshake.before if handshake.is_heard else None

    def allowed(self, buffer: Buffer, start: int, stop: int) -> np.ndarray:
        """Whether the host may touch each byte of the range, though the launch may still be running."""
        handshake = self._latest.get(buffer)
        if not handshake or not handshake.is_heard:
            return np.zeros(stop - start, bool)
        return handshake.bytes_of(buffer, start, stop, HostRole.FLAG, HostRole.RELEASED)

    def allows(self, touch: Footprint) -> bool:
        if touch.buffer not in self._latest:
            return False
        return not (touch.flags(touch.start, touch.stop) & ~self.allowed(touch.buffer, touch.start, touch.stop)).any()
