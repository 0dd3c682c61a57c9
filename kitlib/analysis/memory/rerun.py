"""One pass of a job's requests through the model of the allocator."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kitlib.analysis.frame_rows import records
from kitlib.analysis.memory import layout
from kitlib.analysis.memory.allocator import Allocator, Capacity, ExpandablePool, Pool, PoolKey
from kitlib.analysis.memory.history import Failure
from kitlib.analysis.memory.lifetimes import BEFORE, UNKNOWN
from kitlib.analysis.memory.requests import Action, Requests
from kitlib.analysis.memory.settings import LARGEST_SMALL_BLOCK, Settings


@dataclass
class Outcome:
    reserved: dict[int, int] = field(default_factory=dict)
    """By position, wherever it may have changed."""
    peak_reserved: int = 0
    refused: list[int] = field(default_factory=list)
    """The positions of the requests that were not served."""
    stopped_at: int | None = None
    """The position of a request that was refused though the job had been given it. The pass ends there."""

    def serves(self, failure: Failure) -> bool:
        is_reached = self.stopped_at is None or failure.position < self.stopped_at
        return is_reached and failure.position not in self.refused


class Rerun:
    def __init__(
        self, requests: Requests, settings: Settings, capacity_at: Callable[[int], Capacity], afresh: bool
    ) -> None:
        """The blocks from before the history start where they were, unless they are packed `afresh`."""
        self.requests = requests
        self.capacity_at = capacity_at
        history, segments = requests.history, requests.history.segments
        self.allocator = Allocator(settings, set(segments["pool"][segments["died"] == len(history)]))
        sizes = settings.rounded(requests.table["size"].to_numpy())
        by_pool = requests.table.assign(is_small=sizes <= LARGEST_SMALL_BLOCK).groupby(["stream", "pool", "is_small"])
        pools = [self.allocator.pool(PoolKey(*key)) for key in by_pool.size().index]
        # These three have an entry for each request.
        self.sizes: list[int] = sizes.tolist()
        self.pools: list[Pool] = [pools[number] for number in by_pool.ngroup().tolist()]
        self.placed: list[Any] = [None] * len(sizes)

        self.real_addresses: dict[int, int] = {}
        """Of the segments that the job reserved, by the position of the request that each was for."""
        self.segments_made = 0
        self.lowest_rank = 1 << 44
        self.outcome = Outcome()
        if not afresh:
            self.real_addresses = dict(zip((segments["born"] + 1).tolist(), segments["address"].tolist(), strict=True))
            self._restore_start()
        self._note(BEFORE)

    def run(self, is_as_recorded: bool = False) -> Outcome:
        """With `is_as_recorded`, just those requests fail that failed in the job."""
        sizes, pools, placed, outcome = self.sizes, self.pools, self.placed, self.outcome
        allocate, free, fail, empty_cache = map(int, Action)
        for position, action, row in zip(*self.requests.in_order, strict=True):
            if action == free:
                pools[row].give(*placed[row])
            elif action == empty_cache:
                self.allocator.empty_cache()
                self._note(position)
            elif action == fail and is_as_recorded:
                self.allocator.make_room(pools[row], sizes[row], Capacity(0, True))
                self._note(position)
                outcome.refused.append(position)
            elif placed[row] is None:
                pool, size = pools[row], sizes[row]
                address = pool.find(size)
                if address is None and (address := self._grow(pool, size, position, is_as_recorded)) is None:
                    outcome.refused.append(position)
                    if action == allocate:
                        outcome.stopped_at = position
                        break
                elif action == allocate:
                    placed[row] = pool.take(size, address)
        return outcome

    def _grow(self, pool: Pool, size: int, position: int, must: bool) -> int | None:
        address = None
        if self.allocator.make_room(pool, size, self.capacity_at(position)) or must:
            address = pool.grow(size, self._address_for(self.real_addresses.get(position)))
        self._note(position)
        return address

    def _note(self, position: int) -> None:
        reserved = self.outcome.reserved[position] = self.allocator.reserved
        self.outcome.peak_reserved = max(self.outcome.peak_reserved, reserved)

    def _address_for(self, real_address: int | None) -> int:
        """An address for a segment, far from all others.

        Their order decides between equal blocks, so it is the job's where that is known. Else each is the lowest yet.
        """
        rank = self.lowest_rank - 1 if real_address is None else real_address >> 20
        self.lowest_rank = min(self.lowest_rank, rank)
        self.segments_made += 1
        return (rank << 24 | self.segments_made) << 62

    def _restore_start(self) -> None:
        """The segments and blocks from before the history, as they lay."""
        history = self.requests.history
        segments, blocks = layout.segments_at(history, BEFORE), layout.blocks_at(history, BEFORE)
        places: list[tuple[Pool, int]] = []
        shifts: dict[Pool, int] = {}
        for segment, is_small in zip(records(segments), layout.is_small(segments, blocks), strict=True):
            pool = self.allocator.pool(PoolKey(segment.stream, segment.pool, is_small))
            if not isinstance(pool, ExpandablePool):
                shifts[pool] = self._address_for(segment.address) - segment.address
            elif pool not in shifts:
                shifts[pool] = -self._first_page(pool, segment.address)
            pool.add_segment(segment.size, segment.address + shifts[pool])
            places.append((pool, shifts[pool]))
        for hole in records(layout.holes(segments, blocks)):
            pool, shift = places[hole.segment]
            pool.give(hole.bytes, hole.address + shift)
        inside = blocks[blocks["segment"] != UNKNOWN]
        for row, block in zip(inside.index, records(inside), strict=True):
            self.pools[row], shift = places[block.segment]
            self.placed[row] = block.bytes, block.address + shift

    def _first_page(self, pool: ExpandablePool, mapped: int) -> int:
        """The real address of the lowest page that the pool ever uses, given one that is mapped."""
        addresses = self.requests.history.blocks["address"].tolist()
        lowest = min((at for at, owner in zip(addresses, self.pools, strict=False) if owner is pool), default=mapped)
        return mapped + min((lowest - mapped) // pool.page, 0) * pool.page
