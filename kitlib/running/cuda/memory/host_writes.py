"""Sees which bytes of pinned and managed memory the host has written, and whether it wrote past their end.

Host code runs unwatched. So new memory, and the rest of its last page, is filled with a pattern, and a word that no
longer holds it has been written.
"""

from dataclasses import dataclass

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer, Memory
from kitlib.running.findings.facts import Access, Target
from kitlib.units import GIB, MIB

MAX_WATCHED_BYTES = 64 * MIB
"""A larger buffer counts as written, since to fill it would commit all its pages."""
MAX_SCANNED_BYTES = GIB
"""So does one of which this much has been searched for writes, over many launches."""
_WORD = np.uint32(0x809D83A7)
"""As any float it is all but zero, and none of its bytes is a small number or a letter."""
_PATTERN = np.array([_WORD]).view(np.uint8)


@dataclass
class _Watch:
    words: np.ndarray | None
    """The numbers of those that were unwritten at the last look; None for all."""
    scanned_bytes: int = 0


class HostWrites:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._watches: dict[Buffer, _Watch] = {}
        self._slack: dict[Buffer, np.ndarray] = {}

    def watch(self, buffer: Buffer, slack: np.ndarray | None = None) -> None:
        """Of a new buffer. `slack` is what follows it that the host could write with no fault."""
        if slack is not None and len(slack):
            slack[:] = _pattern(buffer.size, len(slack))
            self._slack[buffer] = slack
        if _WORD.nbytes <= buffer.size <= MAX_WATCHED_BYTES:
            _words_of(buffer)[:] = _WORD
            self._memory.mark_unwritten(buffer)
            buffer.mark_written(_words_of(buffer).nbytes, buffer.size)
            self._watches[buffer] = _Watch(None)

    def catch_up(self, *buffers: Buffer) -> None:
        """Marks what the host has written in these or, with none, in all."""
        for buffer in buffers or list(self._watches):
            if buffer in self._watches and not self._is_still_unwritten(buffer, self._watches[buffer]):
                del self._watches[buffer]

    def _is_still_unwritten(self, buffer: Buffer, watch: _Watch) -> bool:
        if buffer.written is None:
            return False
        words = _words_of(buffer)
        is_kept = (words if watch.words is None else words[watch.words]) == _WORD
        watch.scanned_bytes += is_kept.size * _WORD.nbytes
        if not is_kept.any() or watch.scanned_bytes > MAX_SCANNED_BYTES:
            self._memory.mark_written(buffer, 0, buffer.size)
            return False
        if not is_kept.all():
            numbers = np.arange(len(words), dtype=np.int32) if watch.words is None else watch.words
            # Each word has half a byte of the bitmap.
            changed = numbers[~is_kept]
            buffer.written[changed[changed % 2 == 0] // 2] |= 0x0F
            buffer.written[changed[changed % 2 == 1] // 2] |= 0xF0
            watch.words = numbers[is_kept]
        return True

    def overrun_of(self, buffer: Buffer) -> Access | None:
        """From the first byte past its end that the host has written, to the last. Each buffer's is told once."""
        if (slack := self._slack.get(buffer)) is None:
            return None
        changed = np.flatnonzero(slack != _pattern(buffer.size, len(slack)))
        if not len(changed):
            return None
        self.forget_end(buffer)
        first, last = int(changed[0]), int(changed[-1])
        return Access("write", last - first + 1, "global", Target.of(buffer), buffer.size + first)

    def forget_end(self, buffer: Buffer) -> None:
        self._slack.pop(buffer, None)

    def clear(self) -> None:
        self._watches.clear()
        self._slack.clear()


def _words_of(buffer: Buffer) -> np.ndarray:
    return buffer.writable()[: buffer.size // _WORD.nbytes * _WORD.nbytes].view(_WORD.dtype)


def _pattern(start: int, size: int) -> np.ndarray:
    return np.tile(_PATTERN, size // len(_PATTERN) + 2)[start % len(_PATTERN) :][:size]
