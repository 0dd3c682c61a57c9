"""A model of PyTorch's caching allocator: where it puts each block, and what it reserves for them."""

from bisect import bisect_left, insort
from typing import NamedTuple

from kitlib.analysis.memory.settings import (
    LARGE_SEGMENT,
    LARGEST_SMALL_BLOCK,
    SMALL_SEGMENT,
    SMALLEST_BLOCK,
    Settings,
    segment_size,
)

ENDLESS = 1 << 62


class Capacity(NamedTuple):
    """The most that the allocator can reserve."""

    size: int
    is_cap: bool
    """A cap on the process is tested with the size of a plain segment, even if fewer pages would do."""


UNLIMITED = Capacity(ENDLESS, False)

Block = tuple[int, int]
"""Its size, and its address."""


class Pool:
    """The free blocks of one stream's small or large pool, in plain segments."""

    def __init__(self, is_small: bool, settings: Settings) -> None:
        self.reserved = 0
        self.least_remainder = SMALLEST_BLOCK if is_small else LARGEST_SMALL_BLOCK + 1
        self.max_split = self.never_split = settings.max_split
        self.free: list[Block] = []
        self.size_at: dict[int, int] = {}
        self.start_before: dict[int, int] = {}
        self.segments: set[Block] = set()
        self.unmapped: dict[int, int] = {}
        """The size of each gap in an expandable segment, by its address."""

    def give(self, size: int, address: int) -> None:
        """Add a free block, joined to its free neighbours."""
        if (before := self.start_before.get(address)) is not None:
            size += self.remove(before)
            address = before
        if address + size in self.size_at:
            size += self.remove(address + size)
        self._insert(size, address)

    def _insert(self, size: int, address: int) -> None:
        insort(self.free, (size, address))
        self.size_at[address] = size
        self.start_before[address + size] = address

    def remove(self, address: int) -> int:
        size = self.size_at.pop(address)
        del self.start_before[address + size], self.free[bisect_left(self.free, (size, address))]
        return size

    def find(self, size: int) -> int | None:
        """The address of the smallest free block that holds it, and then the lowest."""
        index = bisect_left(self.free, (size,))
        if index == len(self.free):
            return None
        found, address = self.free[index]
        if address + found in self.unmapped:
            found, address = self._best_before_a_gap(index)
        return address if found < (self.max_split if size < self.max_split else size + LARGE_SEGMENT) else None

    def _best_before_a_gap(self, index: int) -> Block:
        """A block before a gap counts with that gap, since it can grow into it."""

        def reach(block: Block) -> int:
            return block[0] + self.unmapped.get(sum(block), 0)

        while index + 1 < len(self.free) and reach(self.free[index + 1]) < reach(self.free[index]):
            index += 1
        return self.free[index]

    def take(self, size: int, address: int) -> Block:
        found = self.remove(address)
        if found - size < self.least_remainder or size >= self.never_split:
            return found, address
        self._insert(found - size, address + size)
        return size, address

    def growth(self, size: int) -> int:
        """What more must be reserved for a request that no free block holds."""
        return segment_size(size)

    def grow(self, size: int, address: int) -> int:
        """Reserve that, at `address` if a new segment is needed. Gives the address of the free block."""
        self.add_segment(segment_size(size), address)
        self.give(segment_size(size), address)
        return address

    def add_segment(self, size: int, address: int) -> None:
        self.segments.add((size, address))
        self.reserved += size

    def release(self) -> None:
        """Give back to the driver all that can be."""
        for block in self.segments.intersection(self.free):
            self._release_segment(block)

    def release_oversize(self, size: int) -> bool:
        """Give back just enough of the blocks that are too large to split; False if they are too few."""
        wanted = max(size, self.max_split)
        index = bisect_left(self.free, (wanted,))
        for block in self.free[index : index + 1] or self.free[::-1]:
            if wanted <= 0 or block[0] < self.max_split:
                break
            if block in self.segments:
                self._release_segment(block)
                wanted -= block[0]
        return wanted <= 0

    def _release_segment(self, segment: Block) -> None:
        self.segments.remove(segment)
        self.reserved -= self.remove(segment[1])


class ExpandablePool(Pool):
    """One range of addresses from 0, whose pages are mapped when they are needed."""

    def __init__(self, is_small: bool, settings: Settings) -> None:
        super().__init__(is_small, settings)
        self.least_remainder, self.never_split = 1, ENDLESS
        self.page = SMALL_SEGMENT if is_small else LARGE_SEGMENT
        self.unmapped = {0: ENDLESS}

    def growth(self, size: int) -> int:
        return sum(pages for pages, _ in self._plan(size)[1])

    def grow(self, size: int, address: int) -> int:
        start, plan = self._plan(size)
        for pages, gap in plan:
            self.add_segment(pages, gap)
            self.give(pages, gap)
        return start

    def _plan(self, size: int) -> tuple[int, list[Block]]:
        """The lowest stretch of free blocks and gaps that holds it: its start, and the pages to map."""
        for gap in sorted(self.unmapped):
            start = at = self.start_before.get(gap, gap)
            plan = []
            while at < start + size and (step := self.size_at.get(at) or self.unmapped.get(at)):
                if at in self.unmapped:
                    plan.append((min(step, -((at - start - size) // self.page) * self.page), at))
                at += step
            if at >= start + size:
                break
        return start, plan

    def add_segment(self, size: int, address: int) -> None:
        gap = address if address in self.unmapped else max(start for start in self.unmapped if start < address)
        end = gap + self.unmapped.pop(gap)
        rest = {gap: address - gap, address + size: end - address - size}
        self.unmapped |= {start: length for start, length in rest.items() if length > 0}
        self.reserved += size

    def release(self) -> None:
        gap_before = {start + size: start for start, size in self.unmapped.items()}
        for size, address in self.free[bisect_left(self.free, (self.page,)) :]:
            start, end = -(-address // self.page) * self.page, (address + size) // self.page * self.page
            if start >= end:
                continue
            self.remove(address)
            for piece in ((start - address, address), (address + size - end, end)):
                if piece[0]:
                    self.give(*piece)
            self.reserved -= end - start
            start, end = gap_before.get(start, start), end + self.unmapped.pop(end, 0)
            self.unmapped[start] = end - start
            gap_before[end] = start

    def release_oversize(self, size: int) -> bool:
        return False


class PoolKey(NamedTuple):
    stream: int
    private: int
    """The private pool's id, or a negative number."""
    is_small: bool


class Allocator:
    """All the pools of one GPU."""

    def __init__(self, settings: Settings, owned_pools: set[int]) -> None:
        """The private pools that are in `owned_pools`, as a live CUDA graph's is, give nothing back."""
        self.settings = settings
        self.owned_pools = owned_pools
        self.pools: dict[PoolKey, Pool] = {}
        self._private: set[Pool] = set()

    def pool(self, key: PoolKey) -> Pool:
        if key not in self.pools:
            self.pools[key] = (ExpandablePool if self.settings.expandable else Pool)(key.is_small, self.settings)
            if key.private >= 0:
                self._private.add(self.pools[key])
        return self.pools[key]

    @property
    def reserved(self) -> int:
        return sum(pool.reserved for pool in self.pools.values())

    def empty_cache(self) -> None:
        for key, pool in self.pools.items():
            if key.private < 0 or key.private not in self.owned_pools:
                pool.release()

    def make_room(self, pool: Pool, size: int, capacity: Capacity) -> bool:
        """Whether the pool can grow for a request, after giving back what PyTorch would."""

        def fits() -> bool:
            return self.reserved + (segment_size(size) if capacity.is_cap else pool.growth(size)) <= capacity.size

        if fits() or (pool.release_oversize(size) and fits()):
            return True
        # Nothing can be given back while a graph is being captured.
        if pool not in self._private:
            self.empty_cache()
        return fits()
