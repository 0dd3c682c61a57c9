"""Memory that piles up from step to step. A pass through a model, or its loading, also climbs, and is no leak."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import is_among
from kitlib.analysis.memory.history import History
from kitlib.analysis.memory.lifetimes import BEFORE, alive, level
from kitlib.analysis.memory.roles import Phase
from kitlib.analysis.sites import site_numbers

STRETCHES = 5
_LEAST_SHARE = 0.1
"""Of the most that was ever live. A smaller leak does not matter."""
_LEAST_PASSES = 4
_MOST_SITES = 10


@dataclass(frozen=True)
class Growth:
    kept: pd.DataFrame
    """The lifetimes of the blocks that it holds in the end."""
    floors: list[int]
    """For a call site, the least that it holds in each stretch of the history."""
    passes: int = 0
    """For autograd graphs, how many forward passes they are of."""
    is_replaced: bool = False
    """Whether the blocks are all recent, each having taken the place of a smaller one."""

    @property
    def size(self) -> int:
        return int(self.kept["size"].sum())


def is_too_short(history: History) -> bool:
    """A leak takes an allocation in each stretch. Most runs have fewer, and are spared the search."""
    return bool(is_among(history.events["action"], ["alloc"]).sum() < STRETCHES)


def leaks(history: History, until: int) -> list[Growth]:
    """What has been growing up to the event at `until`."""
    least = _LEAST_SHARE * history.live[: until + 1].max()
    graphs = _kept_graphs(history, until)
    if graphs and graphs.size >= least:
        return [graphs]
    live = alive(history.blocks, until)
    sites = site_numbers(history.own_lines, history.blocks["stack"])
    held = live["size"].groupby(sites[live.index]).sum().drop(-1, errors="ignore").nlargest(_MOST_SITES)
    found = [_growing_site(history, history.blocks[sites == site], until) for site in held.index[held >= least / 2]]
    growing = [growth for growth in found if growth and growth.floors[-1] >= 0.4 * least]
    # What a site holds in the end may be mostly the passing work of that moment.
    return growing if sum(growth.floors[-1] for growth in growing) >= 0.8 * least else []


def _kept_graphs(history: History, until: int) -> Growth | None:
    """Several tensors from each of several forward passes, of the kinds that no backward has freed."""
    phases = history.phases
    blocks = history.blocks.assign(run=phases.run, freed=phases.freed, run_end=phases.run_end)
    blocks = blocks[(phases.born == Phase.FORWARD) & (blocks["born"] <= until)]
    is_live = blocks["died"] > until
    is_freed_late = ~is_live & (blocks["died"] > blocks["run_end"])
    ends = {"balance": is_live.astype(int) - is_freed_late, "used": ~is_live & (blocks["freed"] == Phase.BACKWARD)}
    of_stack = pd.DataFrame(ends).groupby(blocks["stack"]).agg({"balance": "sum", "used": "any"})
    kept = blocks[is_live & blocks["stack"].isin(of_stack.index[(of_stack["balance"] >= 0) & ~of_stack["used"]])]
    passes_of_stack = kept.groupby("stack")["run"].transform("nunique")
    kept = kept[passes_of_stack > 1]
    if kept.empty:
        return None
    passes = int(passes_of_stack.max())
    steps = history.blocks["born"][(phases.born == Phase.BACKWARD) & history.blocks["born"].between(0, until)]
    has_outlived_a_step = kept["born"].min() < steps.max()
    is_many = passes >= (2 if has_outlived_a_step else _LEAST_PASSES)
    is_a_graph = kept["stack"].nunique() > 1 and len(kept) >= 2 * passes
    newer = kept[kept["born"] != BEFORE]
    is_net = history.live[until] - history.live[newer["born"].min() if len(newer) else 0] >= newer["size"].sum() / 2
    return Growth(kept, [], passes) if is_many and is_a_graph and is_net else None


def _growing_site(history: History, blocks: pd.DataFrame, until: int) -> Growth | None:
    """The least that the site holds rises in each stretch since its first allocation, and so does the total."""
    made = blocks[blocks["born"].between(0, until)]
    if made.empty or until - (start := int(made["born"].min())) < max(until // 3, STRETCHES):
        return None
    span = slice(start, until + 1)
    edges = -(np.arange(STRETCHES) * (start - until - 1) // STRETCHES)
    floors = np.minimum.reduceat(level(blocks, len(history))[1:][span], edges)
    totals = np.minimum.reduceat(history.live[span], edges)
    if (np.diff(floors) <= 0).any() or totals[-1] - totals[0] < (floors[-1] - floors[0]) / 2:
        return None
    phases = history.phases
    is_one_pass = (phases.born[made.index] != Phase.OUTSIDE).all() and len(set(phases.run[made.index])) < _LEAST_PASSES
    if is_one_pass or not _is_amid_work(history, made, span, edges):
        return None
    kept = alive(blocks, until)
    is_replaced = bool(kept["born"].min() > (start + until) / 2)
    # A model's cache of keys grows by design, which matters only if it fills the GPU.
    is_a_cache = is_replaced and (phases.born[kept.index] == Phase.FORWARD).all()
    return None if is_a_cache and not history.failures else Growth(kept, floors.tolist(), is_replaced=is_replaced)


def _is_amid_work(history: History, made: pd.DataFrame, span: slice, edges: np.ndarray) -> bool:
    """A leak climbs while the work around it comes and goes."""
    phases = history.phases
    is_forward = (phases.born == Phase.FORWARD) & history.blocks["born"].between(span.start, span.stop - 1)
    if len(np.unique(phases.run[is_forward])) >= _LEAST_PASSES:
        return True
    change = np.diff(history.live[span], prepend=history.live[span.start])
    freed = np.maximum(-change, 0)
    if (made["died"] < span.stop).any():
        return bool(freed.sum() >= 2 * change.sum())
    return bool(np.add.reduceat(freed, edges).all() or (history.failures and made["size"].nunique() == 1))
