"""A program's own result, as in the first step of a reduction, rightly depends on how the input is shared out."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.run_log import Launched
from kitlib.running.cuda.streams.footprints import Footprint

_FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "f32", "f64"}
_SUMS = {"add", "fma", "mma", "wgmma"}
_KEEP_SUMS = {*_SUMS, "mul", "cvt", "mov", "selp", "ld", "st", "atom", "red"}


class Shares:
    """How a launch shares its memory out among its programs."""

    def __init__(self, launched: Launched) -> None:
        self._launched = launched

    @cached_property
    def _footprints(self) -> list[Footprint]:
        return self._launched.footprints()

    @cached_property
    def inputs(self) -> set[Buffer]:
        """The buffers that it only reads."""
        footprints = self._footprints
        return {each.buffer for each in footprints} - {each.buffer for each in footprints if each.access != "read"}

    @property
    def only_sums(self) -> bool:
        """Whether it does nothing with floats but multiply them and add them up, as a split product does."""
        steps = self._launched.launch.kernel.reach.instructions()
        opcodes = {step.opcode for step in steps if not _FLOATS.isdisjoint(step.modifiers)}
        return opcodes <= _KEEP_SUMS and not opcodes.isdisjoint(_SUMS)

    def has_atomics_in(self, buffer: Buffer) -> bool:
        return bool(len(self._tallies(buffer, "atomic")[0]))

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
        for each in self._footprints:
            if each.buffer is buffer and each.access in accesses:
                flags[each.start : each.stop] |= each.flags(each.start, each.stop)
        return flags

    def _tallies(self, buffer: Buffer, *accesses: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their blocks, and their lowest and highest offsets."""
        counts = self._launched.result.counts
        assert counts
        rows = counts.rows_of(lambda group: group.buffer is buffer and group.access in accesses)
        return counts.block[rows], counts.min_offset[rows], counts.max_offset[rows]


class Comparison(NamedTuple):
    """One tensor after two configurations that read the same bytes, and share them out otherwise."""

    buffer: Buffer
    shares: list[Shares]
    values: list[np.ndarray]
    stored: list[np.ndarray]
    """Which elements each has written."""
    differs: np.ndarray
    tolerance: float

    def has_partial_results(self, inputs: Iterable[np.ndarray]) -> bool:
        """Whether it holds a result for each program, and nothing shows those to be wrong."""
        one, other = self.stored
        if not (one.any() and other.any()):
            return False
        # A kernel that merely leaves elements out gets the others right.
        has_other_layout = one.sum() != other.sum() and self.differs[one & other].mean() > 1 / 2
        is_per_program = has_other_layout or self.shares[0].stores_like(self.shares[1], self.buffer)
        return is_per_program and not self._has_wrong_total(inputs)

    def has_running_results(self) -> bool:
        """Whether it looks like a scan that starts anew in each program. A fault at a tile's edge spoils less."""
        one, other = self.stored
        differs = self.differs[one]
        return np.array_equal(one, other) and not differs[:1].any() and differs.mean() > 1 / 4

    def _has_wrong_total(self, inputs: Iterable[np.ndarray]) -> bool:
        one, other = (values[stored] for values, stored in zip(self.values, self.stored, strict=True))
        ones, others = _totals(one), _totals(other)
        rounding = self.tolerance * max(np.sqrt(one.size) / 4, 1)
        agree = np.isclose(ones, others, 0, [rounding, 0, 0], equal_nan=True)
        if self.shares[0].has_atomics_in(self.buffer):
            return not agree.any()
        if self.shares[0].only_sums and one.dtype.kind == "f":
            are_means = np.isclose(ones[0], others[0] * one.size / other.size, 0, rounding)
            return not (agree[0] or are_means)
        # If the results of one configuration come to an input's sum, maximum or minimum, the other's must.
        matches = (np.isclose([ones, others], totals, [1e-4, 0, 0], 0).any() for totals in map(_totals, inputs))
        return not agree.any() and any(matches)


def _totals(values: np.ndarray) -> list[float]:
    return [values.sum(dtype=np.float64), values.max(), values.min()]
