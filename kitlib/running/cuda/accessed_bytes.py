"""Which bytes a launch has depended on or changed."""

from collections.abc import Iterator

import numpy as np

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.regions import Space
from kitlib.running.cuda.results import Counts
from kitlib.running.cuda.saved_pages import PAGE
from kitlib.running.ptx.syntax import round_up
from kitlib.units import KIB

SMALL_BYTES = 32 * KIB
"""A buffer of this size is kept whole. A page of the bitmap of written bytes stands for as many."""
_WIDEST_ACCESS = 32

Ranges = dict[Buffer, tuple[int, int]]


def variables_of(kernel: Kernel) -> Iterator[Buffer]:
    return map(kernel.module.variables.buffer, kernel.device_variables)


def accessed_ranges(launch: Launch, counts: Counts | None, whole_bytes: int) -> tuple[Ranges, int]:
    """What to keep of each buffer that the launch was given, or has accessed; and how many bytes that makes."""
    ranges: Ranges = {}
    size = 0
    for buffer in (*launch.buffers, *variables_of(launch.kernel), *(counts.buffers if counts else ())):
        if buffer not in ranges:
            ranges[buffer] = 0, len(buffer.data)
            size += len(buffer.data)
    if size <= whole_bytes:
        return ranges, size
    accessed = _accessed(counts) if counts else {}
    large = (buffer for buffer in ranges if len(buffer.data) > SMALL_BYTES and buffer.space == Space.GLOBAL)
    ranges |= {buffer: accessed.get(buffer, (0, 0)) for buffer in large}
    return ranges, sum(stop - start for start, stop in ranges.values())


def _accessed(counts: Counts) -> Ranges:
    numbers: dict[Buffer | None, int] = {}
    of_rows = np.array([numbers.setdefault(group.buffer, len(numbers)) for group in counts.groups])[counts.group]
    lowest, highest = np.full(len(numbers), 2**62), np.zeros(len(numbers), np.int64)
    np.minimum.at(lowest, of_rows, counts.min_offset)
    np.maximum.at(highest, of_rows, counts.max_offset)
    ranges = {}
    for buffer, low, high in zip(numbers, lowest.tolist(), highest.tolist(), strict=True):
        if buffer:
            start = min(max(low, 0), buffer.size) // SMALL_BYTES * SMALL_BYTES
            ranges[buffer] = start, max(min(round_up(high + _WIDEST_ACCESS, PAGE), buffer.size), start)
    return ranges
