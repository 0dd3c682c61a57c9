"""How a launch shares its memory out among its programs."""

from functools import cached_property

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.run_log import Launched
from kitlib.running.cuda.streams.footprints import footprints_of


class Shares:
    def __init__(self, launched: Launched) -> None:
        self._launched = launched

    @cached_property
    def inputs(self) -> set[Buffer]:
        """The buffers that it only reads."""
        footprints = footprints_of(*self._launched)
        return {each.buffer for each in footprints} - {each.buffer for each in footprints if each.access != "read"}

    def is_another_division_of(self, other: "Shares") -> bool:
        """Whether both read the very same bytes, while their programs start at other places in them."""
        if self.inputs != other.inputs:
            return False
        if not all(np.array_equal(self._bytes(each, "read"), other._bytes(each, "read")) for each in self.inputs):
            return False
        return any(self._starts(each) != other._starts(each) for each in self.inputs)

    def stored_bytes(self, buffer: Buffer) -> np.ndarray:
        return self._bytes(buffer, "write", "atomic")

    def stores_like(self, other: "Shares", buffer: Buffer) -> bool:
        """Whether a program stores one number in both, or its place in the buffer depends on its id alone."""
        ours, theirs = self._first_stores(buffer), other._first_stores(buffer)
        is_one_number = len({*ours[0], *theirs[0]}) == 1
        return is_one_number or all(mine == its for mine, its in zip(ours, theirs, strict=False))

    def _first_stores(self, buffer: Buffer) -> list[tuple[int, int]]:
        """The lowest and the highest offset of each of the first two programs that store in it."""
        blocks, lowest, highest = self._tallies(buffer, "write", "atomic")
        return [(lowest[blocks == block].min(), highest[blocks == block].max()) for block in np.unique(blocks)[:2]]

    def _starts(self, buffer: Buffer) -> set[int]:
        """The lowest offset that each program reads."""
        blocks, lowest, _ = self._tallies(buffer, "read")
        order = np.argsort(lowest)
        return set(lowest[order][np.unique(blocks[order], return_index=True)[1]].tolist())

    def _bytes(self, buffer: Buffer, *accesses: str) -> np.ndarray:
        flags = np.zeros(buffer.size, bool)
        for each in footprints_of(*self._launched):
            if each.buffer is buffer and each.access in accesses:
                flags[each.start : each.stop] |= each.flags(each.start, each.stop)
        return flags

    def _tallies(self, buffer: Buffer, *accesses: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their blocks, and their lowest and highest offsets."""
        counts = self._launched.result.counts
        assert counts
        is_wanted = [
            bool(each.target and each.target.buffer is buffer and each.access in accesses) for each in counts.groups
        ]
        rows = np.array(is_wanted)[counts.group]
        return counts.block[rows], counts.min_offset[rows], counts.max_offset[rows]
