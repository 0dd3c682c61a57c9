"""The memory of a worker's shadows of global buffers. It is kept for later launches, since fresh pages cost more to
touch than old ones do to clear."""

import threading
from collections.abc import Sequence

from kitlib.running.cuda.memory.buffers import reserve
from kitlib.running.parallel import in_pieces
from kitlib.units import MIB

MOST_KEPT_BYTES = 512 * MIB
_HUGE_PAGE = 2 * MIB

_kept: list["ShadowMemory"] = []
_lock = threading.Lock()  # for launches on other devices


class ShadowMemory:
    def __init__(self, size: int, is_dense: bool) -> None:
        self._bytes = reserve(size, is_dense)
        self.address: int = self._bytes.ctypes.data
        self.is_dense = is_dense
        self._pages_in_use: set[int] = set()

    @classmethod
    def take(cls, size: int, is_dense: bool) -> "ShadowMemory":
        """Zeros. `is_dense` says that huge pages suit them."""
        if not is_dense:
            return cls(size, is_dense)
        with _lock:
            for memory in reversed(_kept):
                if len(memory._bytes) >= size:
                    _kept.remove(memory)
                    return memory
        return cls(max(size, MOST_KEPT_BYTES), is_dense)

    def give_back(self, used: Sequence[tuple[int, int]], workers: int) -> None:
        """Of dense memory. `used` has the start and the end of each range that may no longer be zero."""
        for start, stop in used:
            self._pages_in_use.update(range(start // _HUGE_PAGE, stop // _HUGE_PAGE + 1))
        if len(self._pages_in_use) * _HUGE_PAGE > MOST_KEPT_BYTES:
            return
        for start, stop in used:
            in_pieces(lambda piece: piece.fill(0), self._bytes[start:stop], workers=workers)
        with _lock:
            _kept.append(self)
            while sum(len(memory._pages_in_use) for memory in _kept) * _HUGE_PAGE > MOST_KEPT_BYTES:
                del _kept[0]
