"""A core dump's memory, which comes in the driver's pieces and not in the program's buffers."""

import bisect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import numpy as np

from kitlib.errors import NotCheckedError
from kitlib.running.cuda.regions import HALF_SLOT, SHARED_SLOTS, SLOT_SHIFT
from kitlib.running.ptx.syntax import round_up

ALIGNMENT = 16
"""The engine judges an access's alignment by its offset in a buffer, so each starts as aligned as any access."""
END_OF_REAL_ADDRESSES = (SHARED_SLOTS << SLOT_SHIFT) - HALF_SLOT
_RESERVED_ADDRESSES = range(1 << 33, 1 << 40)
_WORD = np.dtype("<u8")


class Span(NamedTuple):
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


class DumpedMemory:
    def __init__(self, file: BinaryIO, pieces: np.ndarray) -> None:
        self.file = file
        rows = sorted(pieces[pieces["size"] > 0][["address", "size", "offset"]].tolist())
        self.pieces = [Span(address, address + size) for address, size, _ in rows]
        self._starts = [piece.start for piece in self.pieces]
        self._offsets = [offset for *_, offset in rows]
        if not rows or not rows[0][0] or any(one.stop > other.start for one, other in pairwise(self.pieces)):
            raise ValueError("its pieces of memory overlap")
        if self.pieces[-1].stop > END_OF_REAL_ADDRESSES:
            raise NotCheckedError("its memory lies at the top of 48 bits, as on Arm, where the CPU engine has its own")

    def piece_at(self, address: int) -> Span | None:
        piece = self.pieces[bisect.bisect(self._starts, address) - 1]
        return piece if piece.start <= address < piece.stop else None

    def offset_of(self, address: int) -> int:
        """In the file."""
        number = bisect.bisect(self._starts, address) - 1
        return self._offsets[number] + address - self._starts[number]

    def read(self, start: int, stop: int) -> bytes:
        """From one piece."""
        self.file.seek(self.offset_of(start))
        return self.file.read(stop - start)

    def has_any_between(self, start: int, stop: int) -> bool:
        return bisect.bisect(self._starts, start) != bisect.bisect(self._starts, stop)

    def may_lack(self, address: int) -> bool:
        """Whether the driver puts the memory of cudaMallocAsync and cuMemMap there, which it leaves out of a dump.

        On Linux that lies far below all the rest."""
        return address in _RESERVED_ADDRESSES and self.pieces[-1].start >= _RESERVED_ADDRESSES.stop

    def pointed_to(self, data: bytes) -> set[Span]:
        """The pieces that the aligned words of these bytes point into."""
        words = np.frombuffer(data, _WORD, len(data) // _WORD.itemsize)
        words = words[(words >= self.pieces[0].start) & (words < self.pieces[-1].stop)]
        return set(filter(None, map(self.piece_at, np.unique(words).tolist())))

    def spans(self, variables: Iterable[Span], pointers: Iterable[int] = ()) -> Iterator[Span]:
        """All of it, in order, cut round each variable and at each pointer."""
        owned = {span.start: span for span in variables}
        cuts = sorted({*owned, *pointers})
        for piece in self.pieces:
            inside = cuts[bisect.bisect(cuts, piece.start) : bisect.bisect_left(cuts, piece.stop)]
            reached = piece.start
            for start, stop in pairwise([piece.start, *inside, piece.stop]):
                if start in owned and start >= reached:
                    yield owned[start]
                    reached = owned[start].stop
                if (start := round_up(max(start, reached), ALIGNMENT)) < stop:
                    yield Span(start, stop)


def words_of(parameters: bytes) -> dict[int, int]:
    """Any of which may be a pointer, by position."""
    words = np.frombuffer(parameters, _WORD, len(parameters) // _WORD.itemsize).tolist()
    return {number * _WORD.itemsize: word for number, word in enumerate(words)}


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap joined."""
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and start < joined[-1].stop:
            joined[-1] = Span(joined[-1].start, max(stop, joined[-1].stop))
        else:
            joined.append(Span(start, stop))
    return joined
