"""Copies of device memory, as few and as cheap as can be."""

import ctypes
import weakref
from collections.abc import Iterable

import numpy as np

from kitlib.running.cuda.accessed_bytes import SMALL_BYTES
from kitlib.running.cuda.memory.buffers import Buffer, Memory, reserve
from kitlib.running.cuda.overwritten import Bytes, Overwritten
from kitlib.running.parallel import in_pieces
from kitlib.units import KIB, MIB

_MOST_SPARE_BYTES = 64 * MIB
_COPIED_AT_ONCE = 448 * KIB
"""Less than the second-level cache of AMD's processors. On those, glibc copies anything larger more slowly."""

_recent_copies: weakref.WeakValueDictionary[tuple[int, int], np.ndarray] = weakref.WeakValueDictionary()
_spare: dict[int, list[np.ndarray]] = {}
_compare = ctypes.CDLL(None).memcmp
_compare.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


class LateCopy:
    """A buffer's bytes as they were at some moment. They are copied only once they are read, or about to change."""

    __slots__ = ("__weakref__", "_buffer", "_data", "_lock", "_overwritten")

    def __init__(self, memory: Memory, buffer: Buffer) -> None:
        self._buffer = buffer
        self._lock = memory.lock
        self._data: np.ndarray | None = buffer.data  # which outlasts a free
        self._overwritten: Overwritten | None = None
        """In place of `_data`, after a launch that wrote all of this buffer and no other."""
        buffer.late_copy = weakref.ref(self)

    def __len__(self) -> int:
        return self._buffer.size

    @property
    def is_lost(self) -> bool:
        return self._data is None and self._overwritten is None

    def make(self) -> np.ndarray:
        with self._lock:
            if self._overwritten:
                self._data = self._put_back(self._overwritten, _recycled(len(self)))
                self._overwritten = None
            assert self._data is not None
            if self._buffer.pending_copy() is self:
                self._data = np.frombuffer(shared_copy(self._data), np.uint8)
                self._buffer.late_copy = None
            return self._data

    def catch_up(self, overwritten: Overwritten) -> Overwritten:
        """After a launch has written the buffer. Gives `overwritten`, or a lasting copy of it if that was needed."""
        now = self._data
        assert now is not None
        self.lose()  # so that an interruption leaves no stale bytes
        if len(overwritten.page_counts) == 1 and overwritten.bytes_of(self._buffer) >= len(self):
            self._overwritten = overwritten = lasting(overwritten)
        else:
            data = _recycled(len(self))
            _copy(data, now)
            self._data = self._put_back(overwritten, data)
        return overwritten

    def lose(self) -> None:
        self._data = self._buffer.late_copy = None

    def _put_back(self, overwritten: Overwritten, data: np.ndarray) -> np.ndarray:
        overwritten.put_back(self._buffer, data, None)
        return data


def copy_of(memory: Memory, buffer: Buffer, start: int, stop: int, workers: int) -> Bytes | LateCopy:
    if stop - start <= SMALL_BYTES or stop - start < buffer.size or buffer.is_lent:
        return shared_copy(buffer.data[start:stop], workers)
    return buffer.pending_copy() or LateCopy(memory, buffer)


def catch_up(memory: Memory, overwritten: Overwritten) -> Overwritten:
    """Does so for the late copies of all that a launch has written."""
    for copy in _pending_copies(memory, overwritten.page_counts):
        overwritten = copy.catch_up(overwritten)
    return overwritten


def lose(memory: Memory, slots: Iterable[int]) -> None:
    """Gives up the late copies of buffers that a launch may have written, if what it overwrote is not known."""
    for copy in _pending_copies(memory, slots):
        copy.lose()


def _pending_copies(memory: Memory, slots: Iterable[int]) -> list[LateCopy]:
    buffers = filter(None, map(memory.buffers.get, set(slots)))
    return [copy for buffer in buffers if (copy := buffer.pending_copy())]


def lasting(overwritten: Overwritten) -> Overwritten:
    """One that the next launch does not reuse."""
    if overwritten.is_lasting:
        return overwritten
    assert isinstance(overwritten.data, np.ndarray)
    return Overwritten(overwritten.table, shared_copy(overwritten.data), overwritten.page_counts, is_lasting=True)


def shared_copy(array: np.ndarray, workers: int = 1) -> Bytes:
    """Launches share the copy of what has not changed, such as weights. To compare is also quicker than to copy."""
    if len(array) <= SMALL_BYTES:
        return array.tobytes()
    key = array.ctypes.data, len(array)
    copy = _recent_copies.get(key)
    if copy is None or not all(in_pieces(are_equal, copy, array, workers=workers)):
        copy = _recent_copies[key] = _recycled(len(array))
        in_pieces(_copy, copy, array, workers=workers)
    return copy


def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for start in range(0, len(source), _COPIED_AT_ONCE):
        target[start : start + _COPIED_AT_ONCE] = source[start : start + _COPIED_AT_ONCE]


def _recycled(size: int) -> np.ndarray:
    """Memory that a dropped copy has left, if there is any. To fill fresh pages takes several times as long."""
    try:
        memory = _spare[size].pop()
    except (KeyError, IndexError):
        memory = reserve(size, dense=True)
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
