"""What a job asked of its allocator, without what the allocator made of it."""

from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import is_among
from kitlib.analysis.memory.history import History
from kitlib.analysis.memory.lifetimes import UNKNOWN, integers


class Action(IntEnum):
    ALLOCATE = 0
    FREE = 1
    FAIL = 2
    """A request that the job was refused, and went on without."""
    EMPTY_CACHE = 3


class Requests:
    def __init__(self, history: History) -> None:
        self.history = history
        columns = ["born", "size", "stream", "pool"]
        failed = [
            (failure.position, failure.size, UNKNOWN if failure.stream is None else failure.stream, UNKNOWN)
            for failure in history.failures
        ]
        served = history.blocks.assign(pool=_private_pools(history))[columns]
        self.table = pd.concat([served, pd.DataFrame(failed, columns=columns, dtype=np.int64)], ignore_index=True)
        """The history's blocks, and then its failures."""
        self.emptied_at, self.squeezed_at = _releases(history)

    @cached_property
    def in_order(self) -> list[list[int]]:
        """The positions, the actions, and the rows of `table`."""
        blocks = self.history.blocks
        died = blocks["died"].to_numpy()
        freed = np.flatnonzero(died < len(self.history))
        positions = np.concatenate([self.emptied_at, self.table["born"], died[freed]])
        counts = [len(self.emptied_at), len(blocks), len(self.table) - len(blocks), len(freed)]
        actions = np.repeat([Action.EMPTY_CACHE, Action.ALLOCATE, Action.FAIL, Action.FREE], counts)
        rows = np.concatenate([self.emptied_at, self.table.index, freed])
        order = np.argsort(positions, kind="stable")
        return [column[order].tolist() for column in (positions, actions, rows)]


def _releases(history: History) -> tuple[np.ndarray, np.ndarray]:
    """The positions at which the job emptied the cache, and those of the requests that forced the allocator to."""
    if history.reserved is None:
        return np.zeros(0, int), np.zeros(0, int)
    actions, frames = history.events["action"], history.backtraces
    releases = np.flatnonzero(np.diff(history.reserved, prepend=history.reserved[0]) < 0)
    others = np.flatnonzero(~is_among(actions, ["segment_alloc", "segment_free"]))
    following = np.append(others, UNKNOWN)[np.searchsorted(others, releases)]
    # cuDNN's search for an algorithm empties the cache from C++.
    emptying = frames["stack_id"][frames["function"].str.contains(r"empty_cache$|::emptyCache\(", na=False)]
    is_forced = (following != UNKNOWN) & is_among(actions, ["alloc"])[following]
    is_forced |= np.isin(following, [failure.position for failure in history.failures])
    is_forced &= ~np.isin(integers(history.events["stack_id"])[releases], integers(emptying))
    return releases[~is_forced], np.unique(following[is_forced])


def _private_pools(history: History) -> np.ndarray:
    """Each block's private pool. An event that does not name it lies in one of that pool's segments."""
    blocks = history.blocks
    private = history.segments[history.segments["pool"] != UNKNOWN].sort_values(["address", "born"])
    if private.empty:
        return blocks["pool"].to_numpy()
    around = private.take(np.maximum(np.searchsorted(private["address"], blocks["address"], "right") - 1, 0))
    offset = blocks["address"].to_numpy() - around["address"].to_numpy()
    is_inside = (offset >= 0) & (offset < around["size"]) & (around["born"] <= blocks["born"].to_numpy())
    return np.where((blocks["pool"].to_numpy() == UNKNOWN) & is_inside, around["pool"], blocks["pool"])
