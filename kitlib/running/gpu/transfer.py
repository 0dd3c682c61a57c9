"""Buffers to a worker and back: only what is written, and with pointers changed to suit."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer, Memory
from kitlib.running.gpu import build
from kitlib.running.gpu.workers import STAGING_BYTES, Worker
from kitlib.running.parallel import in_pieces
from kitlib.units import KIB

PAGE = 4 * KIB
"""As in counters.cu and scatter.cu."""
_COPIERS = 4

Range = tuple[int, int]
"""A start and a size."""


class WrittenParts:
    """What is written of a buffer: `runs` of whole pages, and `ragged` pages that need their bitmap too."""

    def __init__(self, buffer: Buffer) -> None:
        self.data = buffer.data
        size = len(buffer.data)
        self.runs: list[Range] = [(0, size)]
        self.pages = np.zeros(0, np.int64)
        self.is_whole = buffer.written is None
        if buffer.written is not None:
            bits = buffer.written[: size // PAGE * PAGE // 8].view(np.uint64).reshape(-1, PAGE // 64)
            has_any = np.append(bits.any(axis=1), buffer.written[bits.nbytes :].any())
            is_full = np.zeros_like(has_any)
            touched = np.flatnonzero(has_any[:-1])
            is_full[touched] = (~bits[touched] == 0).all(axis=1)
            self.runs = runs_of(is_full, size)
            self.pages = np.flatnonzero(has_any & ~is_full)
            self.bits = _pages(buffer.written, self.pages, PAGE // 8)
        self.ragged = _pages(self.data, self.pages, PAGE)

    def parts(self) -> list[np.ndarray]:
        return [self.ragged, *(self.data[start : start + size] for start, size in self.runs)]

    def send(self, worker: Worker, address: int, moves: "Moves", architecture: int) -> None:
        write_runs(worker, address, self.data, self.runs, moves)
        if len(self.pages):
            arrays = self.pages, moves.apply(self.ragged), self.bits
            staged = [worker.call("allocate", array.nbytes) for array in arrays]
            for pointer, array in zip(staged, arrays, strict=True):
                write(worker, pointer, array)
            pointers = [pointer.to_bytes(8, "little") for pointer in (address, *staged)]
            sizes = [len(self.pages), 1, 1, 256, 1, 1]
            worker.call("launch", build.scatter(architecture), "scatter", sizes, 0, pointers, False)
            for pointer in staged:
                worker.call("free", pointer)


class Moves:
    """Rewrites each aligned word that points into one of some ranges, to point into that range's new place."""

    def __init__(self, targets: Mapping[Range, int]) -> None:
        table = np.array(sorted((*source, target) for source, target in targets.items()), np.uint64).reshape(-1, 3)
        self._starts, self._sizes, self._targets = table.T

    def apply(self, data: np.ndarray) -> np.ndarray:
        if not len(self._starts):
            return data
        words = _words(data)
        near = np.flatnonzero((words >= self._starts[0]) & (words <= self._starts[-1] + self._sizes[-1]))
        owners = np.searchsorted(self._starts, words[near], side="right") - 1
        offsets = words[near] - self._starts[owners]
        if (is_inside := offsets <= self._sizes[owners]).any():
            data = data.copy()
            _words(data)[near[is_inside]] = (self._targets[owners] + offsets)[is_inside]
        return data


def images(memory: Memory, roots: Iterable[np.ndarray], follows_pointers: bool) -> dict[Buffer, WrittenParts]:
    """Of the buffers that `roots` point into and, if `follows_pointers`, of those that they lead to."""
    found: dict[Buffer, WrittenParts] = {}
    unread = list(roots)
    while unread:
        for buffer in memory.pointed_to(unread.pop()):
            if buffer not in found:
                found[buffer] = WrittenParts(buffer)
                unread += found[buffer].parts() if follows_pointers else []
    return found


def copy(target: np.ndarray, source: np.ndarray) -> None:
    """With several threads if it is large, since one cannot keep up with the GPU."""
    in_pieces(np.copyto, target, source, workers=_COPIERS)


def write(worker: Worker, address: int, array: np.ndarray) -> None:
    data = array.view(np.uint8)
    write_runs(worker, address, data, [(0, len(data))], Moves({}))


def write_runs(worker: Worker, address: int, data: np.ndarray, runs: list[Range], moves: Moves) -> None:
    for batch in _batches(runs):
        for start, offset, size in batch:
            copy(worker.staging[offset : offset + size], moves.apply(data[start : start + size]))
        worker.call("write", [(address + start, offset, size) for start, offset, size in batch])


def read(worker: Worker, address: int, size: int) -> np.ndarray:
    data = np.empty(size, np.uint8)
    for where, part in read_runs(worker, address, [(0, size)]):
        data[where] = part
    return data


def read_runs(worker: Worker, address: int, runs: list[Range]) -> Iterator[tuple[slice, np.ndarray]]:
    """Each piece lies in the staging area, and must be copied before the next is asked for."""
    for batch in _batches(runs):
        worker.call("read", [(address + start, offset, size) for start, offset, size in batch])
        for start, offset, size in batch:
            yield slice(start, start + size), worker.staging[offset : offset + size]


def runs_of(pages: np.ndarray, size: int) -> list[Range]:
    """The bytes of the pages that are flagged, in a buffer of this size."""
    edges = np.flatnonzero(np.diff(pages.astype(bool), prepend=False, append=False)) * PAGE
    return [(start, stop - start) for start, stop in np.minimum(edges, size).reshape(-1, 2).tolist()]


def _batches(runs: list[Range]) -> Iterator[list[tuple[int, int, int]]]:
    """Each fits the staging area. A piece is its start, its offset in that area, and its size."""
    batch: list[tuple[int, int, int]] = []
    held = 0
    for first, length in runs:
        for start in range(first, first + length, STAGING_BYTES):
            size = min(STAGING_BYTES, first + length - start)
            if held + size > STAGING_BYTES:
                yield batch
                batch = []
                held = 0
            batch.append((start, held, size))
            held += size
    if batch:
        yield batch


def _pages(data: np.ndarray, numbers: np.ndarray, size: int) -> np.ndarray:
    """One after another, a short last one filled up with zeros."""
    pages = np.zeros((len(numbers), size), np.uint8)
    for page, number in zip(pages, numbers.tolist(), strict=True):
        part = data[number * size : (number + 1) * size]
        page[: len(part)] = part
    return pages.ravel()


def _words(data: np.ndarray) -> np.ndarray:
    return data[: len(data) // 8 * 8].view(np.uint64)
