"""The memory of a worker's shadows of global buffers. It outlasts its launch, since fresh pages are slow to touch.

A lone worker's is cleared and used again. A team shares its blocks out differently each time, so its memory is only
held until the next team starts. A virtual machine would meanwhile have returned free pages to its host, and takes many
times as long to get those back.
"""

import threading
from collections.abc import Callable, Sequence

from kitlib.running.cuda.memory.buffers import reserve
from kitlib.units import MIB

MOST_KEPT_BYTES = 512 * MIB
_HUGE_PAGE = 2 * MIB

_kept: list["ShadowMemory"] = []
_lock = threading.Lock()  # for launches on other devices


class ShadowMemory:
    def __init__(self, size: int, is_dense: bool, is_for_team: bool) -> None:
        self._bytes = reserve(size, is_dense)
        self.address: int = self._bytes.ctypes.data
        self.is_dense = is_dense
        self._is_for_team = is_for_team
        self._pages_in_use: set[int] = set()

    @classmethod
    def take(cls, size: int, is_dense: bool, is_for_team: bool) -> "ShadowMemory":
        """Zeros. `is_dense` says that huge pages suit them."""
        if is_for_team or not (is_dense or size <= MOST_KEPT_BYTES):
            return cls(size, is_dense, is_for_team)
        kept = _take_kept(lambda memory: not memory._is_for_team and len(memory._bytes) >= size)
        return kept or cls(max(size, MOST_KEPT_BYTES), is_dense=True, is_for_team=False)

    @staticmethod
    def free_one_of_last_team() -> None:
        """For each worker of a team as it starts, since a core is given first the pages that it has freed itself."""
        _take_kept(lambda memory: memory._is_for_team)

    def give_back(self, used: Sequence[tuple[int, int]]) -> None:
        """Of dense memory. `used` has the start and the end of each range that may no longer be zero."""
        for start, stop in used:
            self._pages_in_use.update(range(start // _HUGE_PAGE, stop // _HUGE_PAGE + 1))
        if len(self._pages_in_use) * _HUGE_PAGE > MOST_KEPT_BYTES:
            return
        for start, stop in () if self._is_for_team else used:
            self._bytes[start:stop].fill(0)
        with _lock:
            _kept.append(self)
            while sum(len(memory._pages_in_use) for memory in _kept) * _HUGE_PAGE > MOST_KEPT_BYTES:
                del _kept[0]


def _take_kept(fits: Callable[[ShadowMemory], bool]) -> ShadowMemory | None:
    with _lock:
        if memory := next(filter(fits, reversed(_kept)), None):
            _kept.remove(memory)
    return memory
