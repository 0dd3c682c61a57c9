"""A stretch is a run of consecutive blocks on one worker. Put in order, they give what one worker alone records."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from kitlib.running.cuda.regions import SHARED_SLOTS
from kitlib.running.engine.arena import Arena
from kitlib.running.engine.state.sites import ACCESS_SIZES
from kitlib.running.engine.state.worker import Tally

_SLOT = list(Tally.field_types).index("slot")


class Extent(NamedTuple):
    """A range of a buffer in global memory, outside which a stretch did not touch it."""

    slot: int
    start: int
    stop: int
    shadow: int
    """The address of its worker's Shadow of the buffer."""
    is_input: bool
    """Whether the launch cannot write the buffer."""


@dataclass
class Stretch:
    place: int
    """Of its first block, in the order in which they start."""
    arena: Arena
    tally_rows: slice
    detection_rows: slice

    @classmethod
    def whole(cls, arena: Arena) -> "Stretch":
        """All that the launch's first worker has run."""
        return cls(0, arena, slice(None), slice(0, int(arena.worker["detection_count"])))

    @property
    def tallies(self) -> np.ndarray:
        return self.arena.tallies()[self.tally_rows]

    @cached_property
    def extents(self) -> list[Extent]:
        tallies = self.tallies
        number = int(self.arena.worker["launch"]["number"])
        numbers, slots = pd.factorize(tallies["slot"])
        starts, lasts = np.full(len(slots), 2**62), np.zeros(len(slots), np.int64)
        np.minimum.at(starts, numbers, tallies["min_offset"])
        np.maximum.at(lasts, numbers, tallies["max_offset"])
        extents = []
        for slot, start, last in zip(slots.tolist(), starts.tolist(), lasts.tolist(), strict=True):
            shadow = self.arena.shadows[slot]
            if slot >= SHARED_SLOTS and shadow["launch"] == number:
                stop = min(last + max(ACCESS_SIZES), int(shadow["size"]))
                address = self.arena.shadows[slot:].ctypes.data
                extents.append(Extent(slot, max(start, 0), stop, address, shadow["only_read_in"] == number))
        return extents


def tallies_of(stretches: list[Stretch]) -> tuple[np.ndarray, np.ndarray]:
    """Their slots, and a table with a row for each field before that."""
    fields = [each.tallies.view(np.int64).reshape(-1, len(Tally.field_types)).T for each in stretches]
    slots = np.concatenate([each[_SLOT] for each in fields])
    table = np.empty((_SLOT, len(slots)), np.int64)
    return slots, np.concatenate([each[:_SLOT] for each in fields], axis=1, out=table)


def detections_of(stretches: list[Stretch]) -> tuple[np.ndarray, np.ndarray]:
    """With their subscripts. They are folded as state/reporting.py would have folded them."""
    if len(stretches) == 1:
        return stretches[0].arena.detections(), stretches[0].arena.detected_subscripts
    rows = np.concatenate([each.arena.detections()[each.detection_rows] for each in stretches])
    subscripts = np.concatenate([each.arena.detected_subscripts[each.detection_rows] for each in stretches])
    launch = stretches[0].arena.worker["launch"]
    site_bits = (1 << int(launch["time_shift"])) - (1 << int(launch["site_shift"]))
    detailed = int(launch["detailed_detections"])
    keys = zip(*(rows[name].tolist() for name in ("violation", "site", "slot")), rows["other"] & site_bits, strict=True)
    kept: list[int] = []
    folded: dict[object, int] = {}
    for number, key in enumerate(keys):
        rows["folded"][number] |= len(kept) >= detailed
        first = folded.setdefault(key, number) if rows["folded"][number] else number
        if first == number:
            kept.append(number)
        else:
            rows["occurrences"][first] += rows["occurrences"][number]
    return rows[kept], subscripts[kept]
