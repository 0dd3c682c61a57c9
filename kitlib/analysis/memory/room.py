"""How much the allocator could have reserved when a request failed."""

from dataclasses import dataclass

import numpy as np

from kitlib.analysis.memory.allocator import Capacity
from kitlib.analysis.memory.history import Failure, History
from kitlib.analysis.memory.settings import segment_size
from kitlib.units import GIB, MIB

CONTEXT_BYTES = GIB
"""The most that a process costs on a GPU before it allocates anything."""
HEADROOM = 128 * MIB
"""The driver keeps some memory back, and the free memory is read after the failure."""


@dataclass(frozen=True)
class Room:
    """A snapshot does not hold a cap, so it is known only to lie between what was granted and what was refused."""

    granted: int
    """The job had at least this much."""
    refused: int
    is_capped: bool

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.granted, self.is_capped)


def room_at(history: History, failure: Failure) -> Room:
    levels = history.live if history.reserved is None else history.reserved
    held = int(levels[failure.position])
    wanted = segment_size(int(history.settings.rounded(np.array([failure.size]))[0]))
    refused = held + wanted
    if failure.free is not None and failure.free < wanted + HEADROOM:
        return Room(min(held + failure.free, refused - 1), refused, False)
    if history.reserved is None and len(totals := history.observations["total_bytes"].dropna()):
        return Room(int(totals.iloc[-1]), refused, False)
    # What was granted later counts too, unless the cap must have changed.
    grants = _grants(history, levels)
    granted = (
        int(grants.max()) if grants.max() < refused else min(int(grants[: failure.position + 1].max()), refused - 1)
    )
    stated = [cap for cap in history.stated_caps if granted < cap < refused]
    return Room(min(stated, default=granted), refused, failure.free is not None)


def _grants(history: History, levels: np.ndarray) -> np.ndarray:
    """The room that each event shows. A cap is tested with the size of a plain segment, which may exceed the pages."""
    if not history.settings.expandable:
        return levels
    blocks = history.blocks[history.blocks["born"] > 0]
    grown = blocks[blocks["born"].isin(history.segments["born"] + 1)]
    is_mapping = np.diff(levels, prepend=levels[0]) > 0
    before = levels[np.maximum.accumulate(np.where(is_mapping, 0, np.arange(len(levels))))[grown["born"] - 1]]
    plain = [segment_size(size) for size in history.settings.rounded(grown["size"].to_numpy()).tolist()]
    grants = levels.copy()
    grants[grown["born"]] = np.maximum(levels[grown["born"]], before + np.array(plain, np.int64))
    return grants
