"""The device that kitlib stands in for."""

import itertools
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from kitlib.errors import KitlibError
from kitlib.running.cuda.memory.buffers import Memory
from kitlib.running.cuda.streams.order import DEFAULT_STREAM, Stream

# CUDA's own handles for its default streams.
_NULL_STREAM = 0
_LEGACY_STREAM = 1
_PER_THREAD_STREAM = 2


@dataclass(eq=False)
class Device:
    """What lasts from one launch to the next, on either backend."""

    memory: Memory = field(default_factory=Memory)
    lock: threading.RLock = field(default_factory=threading.RLock)
    """Held for each launch or copy, so that host threads take turns."""
    streams: dict[int, Stream] = field(default_factory=dict)
    """By handle. To destroy one is to take it out."""
    _handles: Iterator[int] = field(default_factory=lambda: itertools.count(16))
    _per_thread: threading.local = field(default_factory=threading.local)

    def create_stream(self, is_blocking: bool) -> Stream:
        stream = Stream(next(self._handles), is_blocking)
        self.streams[stream.handle] = stream
        return stream

    def stream(self, handle: int) -> Stream:
        if handle in (_NULL_STREAM, _LEGACY_STREAM):
            return DEFAULT_STREAM
        if handle == _PER_THREAD_STREAM:
            return vars(self._per_thread).setdefault("stream", Stream(handle))
        if handle not in self.streams:
            raise KitlibError(f"{handle:#x} is not a stream that was made under kitlib, or it has been destroyed")
        return self.streams[handle]


_CREATION = threading.Lock()


def default_device() -> Device:
    """The one that notebooks use, so that an array or a module made in one cell is there in the next."""
    with _CREATION:
        return _first_device()


@cache
def _first_device() -> Device:
    return Device()
