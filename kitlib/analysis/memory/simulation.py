"""A history's requests again, through the model of the allocator."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import is_among
from kitlib.analysis.memory import layout
from kitlib.analysis.memory.allocator import UNLIMITED, Allocator, Block, Capacity, ExpandablePool, Pool, PoolKey
from kitlib.analysis.memory.history import Failure, History
from kitlib.analysis.memory.lifetimes import BEFORE, UNKNOWN, integers
from kitlib.analysis.memory.room import room_at
from kitlib.analysis.memory.settings import LARGEST_SMALL_BLOCK, Settings, parse
from kitlib.analysis.selection import once_per_case
from kitlib.case import Case
from kitlib.units import GIB, format_bytes

USUAL_SETTINGS = [
    "",
    "expandable_segments:True",
    "max_split_size_mb:512",
    "max_split_size_mb:128",
    "roundup_power2_divisions:4",
]
_TOLERANCE = 0.03
"""How far the model's reserved memory may stray from the history's, as a share of the peak."""

_MARGIN = 0.01
_MARGIN_OF_AT_MOST = 8 * GIB
"""A rerun has a little more or less room, since the driver's own memory differs."""

_ALLOCATE, _FREE, _FAIL, _EMPTY_CACHE = range(4)
Capacities = Callable[[int], Capacity]
"""The capacity at each position."""


@dataclass
class Outcome:
    peak_reserved: int = 0
    refused: list[int] = field(default_factory=list)
    """The positions of the requests that were not served."""
    stopped_at: int | None = None
    """The position of a request that was refused though the job had been given it. The replay ends there."""
    reserved: dict[int, int] = field(default_factory=dict)
    """By position, wherever it may have changed."""

    def serves(self, failure: Failure) -> bool:
        is_reached = self.stopped_at is None or failure.position < self.stopped_at
        return is_reached and failure.position not in self.refused


class Simulator:
    """What all the replays of one history share."""

    def __init__(self, history: History) -> None:
        self.history = history
        columns = ["born", "size", "stream", "pool"]
        failed = [(failure.position, failure.size, failure.stream, UNKNOWN) for failure in history.failures]
        served = history.blocks.assign(pool=_private_pools(history))[columns]
        self.requests = pd.concat([served, pd.DataFrame(failed, columns=columns, dtype=np.int64)], ignore_index=True)
        self._outcomes: dict[tuple[Settings, Capacity | None, bool, float], Outcome] = {}
        self._room_at = cache(lambda failure: room_at(history, failure).capacity)

    def run(self, settings: Settings, capacity: Capacity | None = None) -> Outcome:
        """With no capacity, each request has the room that the job had at its next failure, or no limit."""
        if settings == self.history.settings and capacity is None and (self.history.failures or not self._squeezes):
            return self._as_recorded
        return self._outcome(settings, capacity, afresh=settings != self.history.settings)

    def serving_setting(self, failure: Failure) -> str | None:
        """The first of the usual settings that serves the request and all before it, with a margin to spare."""
        history = self.history
        if history.live[failure.position] + failure.size > self._room_at(failure).size or self.doubt:
            return None
        # Other settings start with the older blocks packed afresh, which by itself may be what helps.
        is_cut = (history.blocks["born"] == BEFORE).any()
        if is_cut and self._outcome(history.settings, None, afresh=True).serves(failure):
            return None
        margins = (0, 2 * _MARGIN if is_cut else _MARGIN)
        for text in USUAL_SETTINGS:
            other = parse(text)
            if other != history.settings and all(self._outcome(other, None, True, m).serves(failure) for m in margins):
                return text
        return None

    def _outcome(self, settings: Settings, capacity: Capacity | None, afresh: bool, margin: float = 0) -> Outcome:
        """The blocks from before the history start where they were, unless `afresh`."""
        failures = self.history.failures
        positions = [failure.position for failure in failures]

        def capacity_at(position: int) -> Capacity:
            if capacity or not failures:
                return capacity or UNLIMITED
            room = self._room_at(failures[min(bisect_left(positions, position), len(failures) - 1)])
            return room._replace(size=room.size - int(margin * min(room.size, _MARGIN_OF_AT_MOST)))

        key = (settings, capacity, afresh, margin)
        if key not in self._outcomes:
            self._outcomes[key] = _Replay(self, settings, capacity_at, afresh).run()
        return self._outcomes[key]

    @cached_property
    def doubt(self) -> str | None:
        """Why the model's figures may be wrong for this history."""
        history = self.history
        if history.settings.unmodelled:
            return f"the job ran with {', '.join(history.settings.unmodelled)}, which the model does not cover"
        if history.reserved is None:
            return "the history has no segments to check the model against"
        model = pd.Series(self._as_recorded.reserved, dtype=float).reindex(range(BEFORE, len(history))).ffill()
        requests = self.requests["born"][self.requests["born"] != BEFORE].sort_values().to_numpy()
        modelled, recorded = model.loc[requests].to_numpy(), history.reserved[requests]
        strays = np.flatnonzero(abs(modelled - recorded) > _TOLERANCE * history.reserved.max(initial=0))
        if not len(strays):
            return None
        at = strays[0]
        event = history.events["sequence"].iloc[requests[at]]
        return (
            f"the model cannot follow the history: at event {event} it reserves "
            f"{format_bytes(modelled[at])}, and the job had {format_bytes(recorded[at])}"
        )

    @cached_property
    def _as_recorded(self) -> Outcome:
        """The history under its own settings, short of memory just where the job was."""
        squeezes = self._squeezes
        replay = _Replay(self, self.history.settings, lambda at: squeezes.get(at, UNLIMITED), afresh=False)
        return replay.run(is_as_recorded=True)

    @cached_property
    def _squeezes(self) -> dict[int, Capacity]:
        """The requests that failed, or for which the allocator gave memory back, with what it then held."""
        history = self.history
        if history.reserved is None:
            return {failure.position: Capacity(0, False) for failure in history.failures}
        positions = [*self._releases[1].tolist(), *(failure.position for failure in history.failures)]
        return {position: Capacity(int(history.reserved[position]), False) for position in positions}

    @cached_property
    def _releases(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions at which the job emptied the cache, and those of the requests that forced it to."""
        history = self.history
        actions = history.events["action"]
        if history.reserved is None or not len(history):
            return np.zeros(0, int), np.zeros(0, int)
        releases = np.flatnonzero(np.diff(history.reserved, prepend=history.reserved[0]) < 0)
        others = np.flatnonzero(~is_among(actions, ["segment_alloc", "segment_free"]))
        following = np.append(others, UNKNOWN)[np.searchsorted(others, releases)]
        frames = history.backtraces
        emptying = frames["stack_id"][frames["function"].str.endswith("empty_cache", na=False)]
        is_forced = (following != UNKNOWN) & is_among(actions, ["alloc", "oom"])[following]
        is_forced &= ~np.isin(integers(history.events["stack_id"])[releases], emptying.to_numpy(np.int64))
        return releases[~is_forced], np.unique(following[is_forced])

    @cached_property
    def script(self) -> list[list[int]]:
        """What happens, in order: the positions, the actions, and the numbers of the requests."""
        history = self.history
        count = len(history.blocks)
        died = history.blocks["died"].to_numpy()
        freed = np.flatnonzero(died < len(history))
        emptied = self._releases[0]
        positions = np.concatenate([emptied, self.requests["born"], died[freed]])
        lengths = [len(emptied), count, len(self.requests) - count, len(freed)]
        actions = np.repeat([_EMPTY_CACHE, _ALLOCATE, _FAIL, _FREE], lengths)
        numbers = np.concatenate([emptied, np.arange(len(self.requests)), freed])
        order = np.argsort(positions, kind="stable")
        return [column[order].tolist() for column in (positions, actions, numbers)]

    @cached_property
    def new_segments(self) -> dict[int, int]:
        """The address of each segment that the job reserved, by the position of the request that it was for."""
        segments = self.history.segments
        return dict(zip((segments["born"] + 1).tolist(), segments["address"].tolist(), strict=True))


@once_per_case
def simulator_of(case: Case, history: History) -> Simulator:
    return Simulator(history)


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


class _Replay:
    def __init__(self, simulator: Simulator, settings: Settings, capacities: Capacities, afresh: bool) -> None:
        self.simulator = simulator
        self.capacities = capacities
        history, requests = simulator.history, simulator.requests
        sizes = settings.rounded(requests["size"].to_numpy())
        grouped = requests.assign(is_small=sizes <= LARGEST_SMALL_BLOCK).groupby(["stream", "pool", "is_small"])
        self.allocator = Allocator(settings, set(history.segments["pool"][history.segments["died"] == len(history)]))
        self.sizes: list[int] = sizes.tolist()
        pools = [self.allocator.pool(PoolKey(*key)) for key in grouped.size().index]
        self.pools: list[Pool] = [pools[number] for number in grouped.ngroup().tolist()]
        self.placed: list[Block | None] = [None] * len(requests)
        self.shifts: dict[Pool, int] = {}
        self.real_addresses = {} if afresh else simulator.new_segments
        self.segments_made = 0
        self.lowest = 1 << 44
        self.outcome = Outcome()
        if not afresh:
            self._restore_start()

    def run(self, is_as_recorded: bool = False) -> Outcome:
        sizes, pools, placed, outcome = self.sizes, self.pools, self.placed, self.outcome
        self._note(BEFORE)
        for position, action, number in zip(*self.simulator.script, strict=True):
            if action == _FREE:
                pools[number].give(*placed[number])  # type: ignore[misc]
            elif action == _EMPTY_CACHE:
                self.allocator.empty_cache()
                self._note(position)
            elif placed[number] is None:
                pool, size = pools[number], sizes[number]
                address = pool.find(size)
                if is_as_recorded and action == _FAIL:
                    self.allocator.make_room(pool, size, Capacity(0, True))
                    self._note(position)
                    address = None
                elif address is None:
                    address = self._grow(pool, size, position, is_as_recorded)
                if address is None:
                    outcome.refused.append(position)
                    if action == _ALLOCATE:
                        outcome.stopped_at = position
                        break
                # The job went on without what it was refused.
                elif action == _ALLOCATE:
                    placed[number] = pool.take(size, address)
        return outcome

    def _grow(self, pool: Pool, size: int, position: int, must: bool) -> int | None:
        address = None
        if self.allocator.make_room(pool, size, self.capacities(position)) or must:
            address = pool.grow(size, self._place(self.real_addresses.get(position)))
        self._note(position)
        return address

    def _note(self, position: int) -> None:
        reserved = self.outcome.reserved[position] = self.allocator.reserved
        self.outcome.peak_reserved = max(self.outcome.peak_reserved, reserved)

    def _place(self, real_address: int | None) -> int:
        """An address for a segment, far from all others.

        Their order decides between equal blocks, so it is the job's where that is known. Else each is the lowest yet.
        """
        rank = self.lowest - 1 if real_address is None else real_address >> 20
        self.lowest = min(self.lowest, rank)
        self.segments_made += 1
        return (rank << 24 | self.segments_made) << 62

    def _restore_start(self) -> None:
        """The segments and blocks from before the history, as they lay."""
        history = self.simulator.history
        segments, blocks = layout.segments_at(history, BEFORE), layout.blocks_at(history, BEFORE)
        shifts = []
        for segment, is_small in zip(segments.itertuples(), layout.is_small(segments, blocks), strict=True):
            address, size = int(segment.address), int(segment.size)
            pool = self.allocator.pool(PoolKey(segment.stream, segment.pool, is_small))
            shift = (
                self._start_of(pool, address) if isinstance(pool, ExpandablePool) else self._place(address) - address
            )
            pool.add_segment(size, address + shift)
            shifts.append((pool, shift))
        for hole in layout.holes(segments, blocks).itertuples():
            pool, shift = shifts[hole.segment]
            pool.give(int(hole.bytes), int(hole.address) + shift)
        for block in blocks[blocks["segment"] != UNKNOWN].itertuples():
            self.pools[block.Index], shift = shifts[block.segment]
            self.placed[block.Index] = int(block.bytes), int(block.address) + shift

    def _start_of(self, pool: ExpandablePool, address: int) -> int:
        """What turns a real address in the pool into the model's. Its range starts at the lowest page ever used."""
        if pool not in self.shifts:
            addresses = self.simulator.history.blocks["address"].tolist()
            lowest = min(
                (at for at, owner in zip(addresses, self.pools, strict=False) if owner is pool), default=address
            )
            self.shifts[pool] = max(-((lowest - address) // pool.page), 0) * pool.page - address
        return self.shifts[pool]
