"""Which bytes a launch has depended on or changed, and cheap copies of them."""

import ctypes
import weakref

import numpy as np

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.modules.variables import SPACES
from kitlib.running.cuda.regions import Space
from kitlib.running.cuda.results import PAGE, Counts
from kitlib.running.ptx.syntax import round_up
from kitlib.units import KIB, MIB

SMALL_BYTES = 32 * KIB
"""A buffer of this size is kept whole. A page of the bitmap of written bytes stands for as many."""
_WIDEST_ACCESS = 32
_MOST_SPARE_BYTES = 64 * MIB

_recent_copies: weakref.WeakValueDictionary[tuple[int, int], np.ndarray] = weakref.WeakValueDictionary()
_spare: dict[int, list[np.ndarray]] = {}
_compare = ctypes.CDLL(None).memcmp
_compare.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def variables_of(kernel: Kernel) -> list[Buffer]:
    variables = kernel.module.variables
    return [variables.buffer(variable) for variable in kernel.reach.variables if variable.space in SPACES]


def accessed_ranges(launch: Launch, counts: Counts | None, whole_bytes: int) -> dict[Buffer, tuple[int, int]]:
    """What to keep of each buffer that the launch was given, or has accessed."""
    groups: dict[Buffer, list[int]] = {buffer: [] for buffer in (*launch.buffers, *variables_of(launch.kernel))}
    for number, group in enumerate(counts.groups if counts else ()):
        if group.target and group.target.buffer:
            groups.setdefault(group.target.buffer, []).append(number)
    ranges = {buffer: (0, len(buffer.data)) for buffer in groups}
    if sum(stop for _, stop in ranges.values()) > whole_bytes:
        large = (buffer for buffer in groups if len(buffer.data) > SMALL_BYTES and buffer.space == Space.GLOBAL)
        ranges |= {buffer: _accessed(buffer, counts, groups[buffer]) for buffer in large}
    return ranges


def _accessed(buffer: Buffer, counts: Counts | None, groups: list[int]) -> tuple[int, int]:
    if not counts or not groups:
        return 0, 0
    is_wanted = np.zeros(len(counts.groups), bool)
    is_wanted[groups] = True
    rows = is_wanted[counts.group]
    start = min(max(int(counts.min_offset[rows].min()), 0), buffer.size) // SMALL_BYTES * SMALL_BYTES
    stop = round_up(int(counts.max_offset[rows].max()) + _WIDEST_ACCESS, PAGE)
    return start, max(min(stop, buffer.size), start)


def shared_copy(array: np.ndarray) -> np.ndarray:
    """Launches share the copy of what has not changed, such as weights. To compare is also quicker than to copy."""
    if len(array) <= SMALL_BYTES:
        return array.copy()
    key = array.ctypes.data, len(array)
    copy = _recent_copies.get(key)
    if copy is None or not are_equal(copy, array):
        copy = _recent_copies[key] = _recycled(len(array))
        copy[:] = array
    return copy


def _recycled(size: int) -> np.ndarray:
    """Memory that a dropped copy has left, if there is any. To fill fresh pages takes several times as long."""
    try:
        memory = _spare[size].pop()
    except (KeyError, IndexError):
        memory = np.empty(size, np.uint8)
    # Through a memoryview, so that a slice of the array keeps it alive, and not only its memory.
    array = np.frombuffer(memory.data, np.uint8)
    weakref.finalize(array, _keep_spare, memory).atexit = False
    return array


def _keep_spare(memory: np.ndarray) -> None:
    """The garbage collector may call this at any moment, from any thread."""
    if sum(size * len(arrays) for size, arrays in list(_spare.items())) + len(memory) > _MOST_SPARE_BYTES:
        _spare.clear()
    if len(memory) <= _MOST_SPARE_BYTES:
        _spare.setdefault(len(memory), []).append(memory)


def are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    """Of contiguous bytes. Unlike NumPy's comparison, it stops at the first that differs."""
    return len(one) == len(other) and not _compare(one.ctypes.data, other.ctypes.data, len(one))
