"""Holds the pages that a launch overwrites. With them it can be run again, or a team's writes can be undone."""

import threading

import numpy as np

from kitlib.running.cuda.memory.buffers import Memory, reserve
from kitlib.running.cuda.overwritten import Overwritten
from kitlib.running.cuda.saved_pages import PAGE, ZEROS, SavedPage
from kitlib.running.engine.state.page_log import ROUND_SHIFT, PageLog
from kitlib.units import MIB

MAX_SAVED_BYTES = 256 * MIB
MAX_SAVED_PAGES = 1 << 18
_MOST_BYTES_REUSED = 32 * MIB
_FEWEST_BYTES_HELD = 8 * MIB
_LAST_ROUND = 2 ** (63 - ROUND_SHIFT) - 1
_ROUND, _COUNT, _SIZE, _IS_FULL = (PageLog.offset_of(name) // 8 for name in ("round", "count", "size", "is_full"))
_spare = threading.local()


class PageStore:
    def __init__(self, pages: int = MAX_SAVED_PAGES, size: int = MAX_SAVED_BYTES, is_shared: bool = False) -> None:
        entries = 2 << (pages - 1).bit_length()
        self._index = reserve(8 * entries)
        self._pages = reserve(SavedPage.dtype.itemsize * pages).view(SavedPage.dtype)
        self._data = reserve(size, dense=True)
        tables = {"index": self._index, "pages": self._pages, "data": self._data}
        fields = {"round": 1, "index_mask": entries - 1, "most_pages": pages, "capacity": size, "is_shared": is_shared}
        self._log = PageLog.filled(fields | {name: table.ctypes.data for name, table in tables.items()})
        self.address = self._log.ctypes.data
        self._words = self._log.reshape(1).view(np.int64).data  # which is quicker than NumPy's fields

    @classmethod
    def for_launch(cls) -> "PageStore":
        """That of this thread's last launch, since fresh memory costs several times as much to fill."""
        store: PageStore = vars(_spare).pop("store", None) or cls()
        store._words[_ROUND] += 1
        store._words[_COUNT] = store._words[_SIZE] = store._words[_IS_FULL] = 0
        return store

    @classmethod
    def for_team(cls, memory: Memory) -> "PageStore":
        """It has room for every page of the device's memory."""
        pages = memory.live_bytes // PAGE + len(memory.buffers) + 16
        return cls(pages, 2 * PAGE * pages + MAX_SAVED_BYTES, is_shared=True)

    def finish(self, team: "PageStore | None") -> Overwritten | None:
        """What the launch overwrote, or None if that was too much."""
        if self._words[_SIZE] <= _MOST_BYTES_REUSED and self._words[_ROUND] < _LAST_ROUND:
            _spare.store = self
        if self._words[_IS_FULL]:
            return None
        saved = Overwritten.of(self._pages[: self._words[_COUNT]], self._data[: self._words[_SIZE]], is_lasting=False)
        return team._following(saved) if team else saved

    def _following(self, earlier: Overwritten) -> Overwritten | None:
        """Its pages together with those that were saved before the team began, which are the older."""
        start = self._words[_SIZE]
        stop = start + len(earlier.data)
        pages = self._pages[: self._words[_COUNT]]
        pages = pages[~np.isin(_keys(pages), _keys(earlier.pages))]
        if len(earlier.pages) + len(pages) > MAX_SAVED_PAGES or stop > MAX_SAVED_BYTES:
            return None
        pages["data"][pages["written"] == ZEROS] = ZEROS  # unwritten bytes were needed only in order to undo
        self._data[start:stop] = earlier.data
        moved = earlier.pages.copy()
        for field in ("data", "written"):
            moved[field][moved[field] >= 0] += start
        # No later launch uses a team's store. Few bytes are copied all the same, so as not to hold its addresses.
        return Overwritten.of(np.concatenate([moved, pages]), self._data[:stop], is_lasting=stop >= _FEWEST_BYTES_HELD)


def _keys(pages: np.ndarray) -> np.ndarray:
    return pages["slot"] << 32 | pages["page"]
