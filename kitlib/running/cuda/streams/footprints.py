"""Which bytes a launch or a copy touches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kitlib.running.cuda.launch import Dimensions, Launch, unravel
from kitlib.running.cuda.memory.buffers import Buffer, reserve
from kitlib.running.cuda.results import Counts, Result, Touched
from kitlib.running.places import Place
from kitlib.units import MIB

_BYTES_AT_ONCE = 16 * MIB


class Overlap(NamedTuple):
    offset: int
    """Of the first byte that both touch."""
    size: int
    """How many they both touch."""


@dataclass(eq=False, slots=True)
class Footprint:
    """Accesses of one kind to one buffer. This class touches every byte from `start` to `stop`, as a copy does."""

    buffer: Buffer
    access: str
    start: int
    stop: int

    @property
    def bytes(self) -> memoryview:
        return self.buffer.data.data[self.start : self.stop]

    def writable(self) -> memoryview:
        return self.buffer.writable().data[self.start : self.stop]

    def flags(self, start: int, stop: int) -> np.ndarray:
        """Whether it touches each byte of a part of its range."""
        return np.ones(stop - start, bool)

    def origin(self, offset: int) -> tuple[Place, Dimensions] | None:
        """The line and the block of a kernel that touched this byte."""
        return None

    def bits(self) -> tuple[slice, np.ndarray]:
        """Its flags, packed, and which bytes of a bitmap of the whole buffer they are."""
        flags = np.concatenate([np.zeros(self.start % 8, bool), self.flags(self.start, self.stop)])
        return slice(self.start // 8, (self.stop + 7) // 8), np.packbits(flags)

    def commutes_with(self, other: "Footprint") -> bool:
        """Reads do not conflict with reads, nor atomics with atomics."""
        return self.access == other.access != "write"

    def conflict(self, other: "Footprint") -> Overlap | None:
        if self.commutes_with(other):
            return None
        first = None
        size = 0
        end = min(self.stop, other.stop)
        for start in range(max(self.start, other.start), end, _BYTES_AT_ONCE):
            stop = min(start + _BYTES_AT_ONCE, end)
            both = self.flags(start, stop) & other.flags(start, stop)
            size += int(np.count_nonzero(both))
            if size and first is None:
                first = start + int(both.argmax())
        return None if first is None else Overlap(first, size)


@dataclass(eq=False)
class Scattered(Footprint):
    touched: np.ndarray
    """A flag for each byte from `start` to `stop`."""

    def flags(self, start: int, stop: int) -> np.ndarray:
        return self.touched[start - self.start : stop - self.start]


@dataclass(eq=False)
class _Strided(Footprint):
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def flags(self, start: int, stop: int) -> np.ndarray:
        return _pattern(self.shape, self.strides)[start - self.start : stop - self.start]


@lru_cache(maxsize=4)
def _pattern(shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    flags = reserve(span_of(shape, strides)).view(bool)
    as_strided(flags, shape, strides)[...] = True
    return flags


def strided(
    buffer: Buffer, access: str, start: int, shape: Sequence[int], strides: Sequence[int], item_bytes: int = 1
) -> Footprint:
    """Of an array that has elements, such as a tensor or a matrix. Its strides are in bytes, and none is negative."""
    stop = start + span_of(shape, strides, item_bytes)
    axes = sorted((stride, length) for stride, length in zip(strides, shape, strict=True) if stride and length > 1)
    together = item_bytes
    while axes and axes[0][0] <= together:
        stride, length = axes.pop(0)
        together += stride * (length - 1)
    if not axes:
        return Footprint(buffer, access, start, stop)
    steps, lengths = zip(*reversed(axes), strict=True)
    return _Strided(buffer, access, start, stop, (*lengths, together), (*steps, 1))


def span_of(shape: Sequence[int], strides: Sequence[int], item_bytes: int = 1) -> int:
    """The bytes from an array's first to its last."""
    return sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)) + item_bytes


class KernelFootprint(Footprint):
    """`rows` picks from the launch's counts. `touched` is exact, if the backend kept it."""

    def __init__(
        self, buffer: Buffer, access: str, launch: Launch, counts: Counts, rows: np.ndarray, touched: Touched | None
    ) -> None:
        self._launch = launch
        self._counts = counts
        self._rows = rows
        self._touched = touched
        self._sizes = counts.bytes[rows] // counts.occurrences[rows]
        self._starts = counts.min_offset[rows]
        self._stops = counts.max_offset[rows] + self._sizes
        start, stop = touched[:2] if touched else (max(int(self._starts.min()), 0), int(self._stops.max()))
        super().__init__(buffer, access, start, min(stop, buffer.size))

    def flags(self, start: int, stop: int) -> np.ndarray:
        if self._touched:
            return self._touched.flags(start, stop)
        # From the counts alone, a block's range counts if it accessed enough bytes to fill it, and else its two ends.
        is_full = self._counts.bytes[self._rows] >= self._stops - self._starts
        starts = np.concatenate([self._starts, self._stops - self._sizes])
        stops = np.concatenate([np.where(is_full, self._stops, self._starts + self._sizes), self._stops])
        depth = np.zeros(stop - start + 1, np.int32)
        np.add.at(depth, starts.clip(start, stop) - start, 1)
        np.add.at(depth, stops.clip(start, stop) - start, -1)
        return depth.cumsum(dtype=np.int32)[:-1] > 0

    def origin(self, offset: int) -> tuple[Place, Dimensions]:
        distances = np.maximum(self._starts - offset, offset + 1 - self._stops).clip(0)
        row = self._rows[distances.argmin()]
        group = self._counts.groups[self._counts.group[row]]
        place = Place(self._launch.kernel.name, group.file, group.line)
        return place, unravel(int(self._counts.block[row]), self._launch.grid)


def footprints_of(launch: Launch, result: Result) -> list[Footprint]:
    if not (counts := result.counts):
        return []
    groups = defaultdict(list)
    for number, group in enumerate(counts.groups):
        if group.target and group.target.buffer:
            groups[group.target.buffer, group.access].append(number)
    footprints: list[Footprint] = []
    for (buffer, access), numbers in groups.items():
        rows = np.flatnonzero(np.isin(counts.group, numbers) & (counts.faults < counts.occurrences))
        if len(rows):
            touched = result.touched.get((buffer, access))
            footprints.append(KernelFootprint(buffer, access, launch, counts, rows, touched))
    return footprints
