"""The probe that saves each page of global memory before a launch first writes it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kitlib.running.cuda.memory.buffers import reserve
from kitlib.running.cuda.results import Overwritten
from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.probes import Probe, ProbedAccess
from kitlib.running.engine.state.saved_pages import MAX_SAVED_PAGES, PAGE_SHIFT, PageLog, SavedPage
from kitlib.running.ptx.accesses import declared_space
from kitlib.running.ptx.syntax import U64
from kitlib.units import MIB

MAX_SAVED_BYTES = 256 * MIB
_MOST_BYTES_REUSED = 32 * MIB
_RECENT_PAGES = 64
_LAUNCH, _COUNT, _SIZE = (PageLog.offset_of(name) // 8 for name in ("launch", "count", "size"))


class _Pool:
    """It is used again, since fresh memory costs several times as much to fill."""

    def __init__(self) -> None:
        self.index = reserve(32 * MAX_SAVED_PAGES)
        self.pages = reserve(SavedPage.dtype.itemsize * MAX_SAVED_PAGES).view(SavedPage.dtype)
        self.data = reserve(MAX_SAVED_BYTES)
        self.log = PageLog.filled({name: getattr(self, name).ctypes.data for name in ("index", "pages", "data")})
        self.log["capacity"] = MAX_SAVED_BYTES
        self.address = self.log.ctypes.data
        self.words = self.log.reshape(1).view(np.int64).data  # which is quicker than NumPy's fields


_pools = threading.local()


class PageSaver(Probe):
    def __init__(self) -> None:
        self._words = np.zeros(1 + _RECENT_PAGES, np.int64)
        """The address of the PageLog, then for each site the page that it wrote last."""
        self._pool: _Pool | None = None

    def accessing(self, emitter: Emitter, access: ProbedAccess) -> None:
        if access.kind == "read" or declared_space(emitter.form.instruction) in ("shared", "local"):
            return
        words = emitter.code.constant(U64, self._words.ctypes.data)
        recent = 8 * (1 + (access.site or 0) % _RECENT_PAGES)
        page = access.address.to(U64) >> PAGE_SHIFT
        with emitter.code.when(~page.equals(words.load(U64, recent)), is_rare=True):
            words.store(emitter.call_runtime("save_page", words.load(U64), access.address), recent)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Around a launch."""
        self._pool = pool = vars(_pools).pop("spare", None) or _Pool()
        pool.words[_LAUNCH] += 1
        pool.words[_COUNT] = pool.words[_SIZE] = 0
        self._words.fill(0)
        self._words[0] = pool.address
        yield
        if pool.words[_SIZE] <= _MOST_BYTES_REUSED:
            _pools.spare = pool

    def take(self) -> Overwritten | None:
        """What the last launch overwrote, or None if that was too much. It is good until this thread's next launch."""
        pool, self._pool = self._pool, None
        if pool is None or (count := pool.words[_COUNT]) > MAX_SAVED_PAGES:
            return None
        return Overwritten(pool.pages[:count], pool.data[: pool.words[_SIZE]])
