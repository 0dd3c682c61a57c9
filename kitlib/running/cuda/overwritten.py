"""The pages of global memory that a launch has written, as they were before it."""

from collections import Counter

import numpy as np
from msgspec import Struct

from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.saved_pages import PAGE, SavedPage

Bytes = np.ndarray | bytes
"""A small copy is `bytes`, which cost less to make and to keep than an array."""

_BLANK_PAGE = memoryview(bytes(PAGE))


class Overwritten(Struct, gc=False):
    table: bytes
    """Of SavedPages."""
    data: Bytes
    page_counts: dict[int, int]
    """By slot."""
    is_lasting: bool
    """Otherwise it is good only until the next launch."""

    @classmethod
    def of(cls, pages: np.ndarray, data: Bytes, *, is_lasting: bool) -> "Overwritten":
        return cls(pages.tobytes(), data, _counted(pages["slot"]), is_lasting)

    @property
    def pages(self) -> np.ndarray:
        return np.frombuffer(self.table, SavedPage.dtype)

    def pages_of(self, buffer: Buffer) -> np.ndarray:
        return self.pages[self.pages["slot"] == buffer.slot]

    def bytes_of(self, buffer: Buffer) -> int:
        """Of its pages among them."""
        return self.page_counts.get(buffer.slot, 0) * PAGE

    def put_back(self, buffer: Buffer, data: np.ndarray, written: np.ndarray | None, start: int = 0) -> None:
        """Into a copy of the buffer's bytes from the offset `start` on, and into their bitmap."""
        saved = np.frombuffer(self.data, np.uint8).data
        target, bitmap = data.data, None if written is None else written.data
        for _, page, data_at, written_at in self.pages_of(buffer).tolist():
            offset, size = page * PAGE - start, min(PAGE, buffer.size - page * PAGE)
            if not 0 <= offset <= len(target) - size:  # as when the buffer was freed during the launch
                continue
            target[offset : offset + size] = _BLANK_PAGE[:size] if data_at < 0 else saved[data_at : data_at + size]
            if bitmap is not None:
                offset, size = offset // 8, (size + 7) // 8
                bitmap[offset : offset + size] = _BLANK_PAGE[:size] if written_at < 0 else saved[written_at:][:size]


def _counted(slots: np.ndarray) -> dict[int, int]:
    """How often each comes. Most launches write one buffer, which a comparison of bytes shows soonest."""
    if not len(slots):
        return {}
    if slots.tobytes() == slots[:1].tobytes() * len(slots):
        return {slots.item(0): len(slots)}
    return Counter(slots.tolist())
