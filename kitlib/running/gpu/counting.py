"""The instrumented run's bookkeeping: tables out to counters.cu; counts, results and what is written back."""

import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kitlib.errors import KitlibWarning
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.results import TALLIES
from kitlib.running.findings.facts import Fact, Target
from kitlib.running.gpu import transfer
from kitlib.running.gpu.build import Build
from kitlib.running.gpu.instrument import SPACES
from kitlib.running.gpu.transfer import PAGE, Moves
from kitlib.running.gpu.workers import Worker
from kitlib.running.ptx.local_arrays import Array
from kitlib.running.ptx.syntax import round_up
from kitlib.units import GIB, MIB

NULL_REACH = 4 * GIB
SHARED_WINDOW = 16 * MIB
_BUFFER_REACH = 32 * GIB
_MAX_TALLY_BYTES = 2 * GIB
_UNPLACED = 1 << 62
"""The base of an array until the kernel tells where it lies."""
_BIAS = 1 << 62
"""As in counters.cu, where it lets a table of zeros stand for no offset yet."""
_SPACE_NAMES = [space.replace("const", "constant") for space in SPACES]
_REGION = np.dtype([(name, "i8") for name in ("base", "size", "before", "after", "space", "dirty", "written")])
_TALLY_BYTES = 8 * len(TALLIES)
_BLOCKS_A_READ = 1 << 14  # few enough to stay in the CPU's cache


class Located(NamedTuple):
    """Where a buffer or an array lies in a worker. `target` is None for the addresses around a null pointer."""

    target: Target | None
    space: str
    base: int
    size: int

    def distance_to(self, address: int) -> int:
        """0 or less inside."""
        return max(self.base - address, address + 1 - self.base - self.size)


class CountedLine(NamedTuple):
    """One line's accesses of one kind to one extent."""

    file: str
    line: int
    access: str
    extent: Located
    has_faults: bool


@dataclass
class Tallies:
    """Each of the `tables` is indexed by column, then by block."""

    columns: list[CountedLine] = field(default_factory=list)
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    index_findings: list[Fact] = field(default_factory=list)


class Tables:
    """Set up in a worker before the launch, and read after it."""

    def __init__(self, worker: Worker, build: Build, launch: Launch, addresses: dict[Buffer, int]) -> None:
        self.worker = worker
        self.build = build
        self.launch = launch
        self.addresses = addresses
        self.blocks = launch.block_count
        self.owners: list[Buffer | Array | None] = [*build.counters.arrays, None, *addresses]
        self.regions = np.array([self._region(owner, launch.dynamic_shared) for owner in self.owners], _REGION)
        pages = np.where(self.regions["space"] == SPACES.index("global"), self.regions["size"] // PAGE + 1, 0)
        self._page_ends = np.cumsum(pages)
        self._dirty = self._zeros(int(pages.sum()))
        self.regions["dirty"] = np.where(pages, self._dirty + self._page_ends - pages, 0)
        self._pairs = len(build.counters.groups) * len(self.owners)
        self.capacity = min(self._pairs, _MAX_TALLY_BYTES // (self.blocks * _TALLY_BYTES))
        self._regions = worker.call("allocate", self.regions.nbytes)
        self._columns = self._zeros(4 * self._pairs)
        self._tallies = self._zeros(self.capacity * self.blocks * _TALLY_BYTES)
        if self._pairs:  # or the linker has dropped the counters
            state = np.array([self._regions, len(self.owners), self._columns, self._tallies, self.capacity, 0], "i8")
            state_address = worker.call("variable", build.counted, "kitlib_state")
            transfer.write(worker, self._regions, self.regions)
            transfer.write(worker, state_address, state)

    def _zeros(self, size: int) -> int:
        address = self.worker.call("allocate", size)
        self.worker.call("clear", address, size)
        return address

    def _region(self, owner: Buffer | Array | None, dynamic_shared: int) -> tuple[int, ...]:
        if owner is None:
            return 0, 0, NULL_REACH, NULL_REACH, SPACES.index("global"), 0, 0
        if isinstance(owner, Buffer):
            written = 0 if owner.written is None else self._zeros(round_up(owner.size // 8 + 1, 4))
            place = self.addresses[owner], len(owner.data)
            return *place, _BUFFER_REACH, _BUFFER_REACH, SPACES.index("global"), 0, written
        # Valid memory with no region may lie beside a variable, so only a shared array owns what is around it.
        after = SHARED_WINDOW // 2 if owner.variable.space == "shared" else 0
        before = 0 if self.build.ptx.uses_reserved_shared else after
        return _UNPLACED, owner.size or dynamic_shared, before, after, SPACES.index(owner.variable.space), 0, 0

    def read(self) -> Tallies:
        if not self._pairs:
            return Tallies()
        numbers = transfer.read(self.worker, self._columns, 4 * self._pairs).view(np.int32)
        if numbers.max() > self.capacity:
            message = "The launch has too many blocks and lines to count, so case.accesses leaves it out."
            warnings.warn(message, KitlibWarning, stacklevel=2)
            return Tallies()
        pairs = np.flatnonzero(numbers)
        tallies = self._read_tallies(numbers[pairs].tolist())
        extents = self.extents()
        groups = list(self.build.counters.groups)
        columns = []
        for pair, faults in zip(pairs.tolist(), tallies["faults"], strict=True):
            group, extent = divmod(pair, len(extents))
            columns.append(CountedLine(*groups[group], extents[extent], bool(faults.any())))
        return Tallies(columns, tallies)

    def extents(self) -> list[Located]:
        """Of each region, once the launch has placed them."""
        placed = transfer.read(self.worker, self._regions, self.regions.nbytes).view(_REGION)
        return [
            Located(self._target(owner, base, size), _SPACE_NAMES[space], base, size)
            for owner, (space, base, size) in zip(self.owners, placed[["space", "base", "size"]].tolist(), strict=True)
        ]

    def _target(self, owner: Buffer | Array | None, base: int, size: int) -> Target | None:
        if owner is None:
            return None
        if isinstance(owner, Buffer):
            return Target.of(owner, self.launch)
        module = self.launch.kernel.module
        if owner.variable.space == "global":
            return Target.of(module.variables.buffer(owner.variable))
        address = base % SHARED_WINDOW if owner.variable.space == "shared" else 0
        return Target(
            module.source.variable_name(owner.variable.name), size, address=address, is_dynamic=not owner.variable.size
        )

    def _read_tallies(self, numbers: list[int]) -> dict[str, np.ndarray]:
        """Of the columns that counters.cu gave these numbers."""
        table = np.empty((len(TALLIES), len(numbers), self.blocks), np.int64)
        for column, number in enumerate(numbers):
            for first in range(0, self.blocks, _BLOCKS_A_READ):
                part = table[:, column, first : first + _BLOCKS_A_READ].T
                address = self._tallies + ((number - 1) * self.blocks + first) * _TALLY_BYTES
                part[:] = transfer.read(self.worker, address, part.nbytes).view(np.int64).reshape(part.shape)
        tallies = dict(zip(TALLIES, table, strict=True))
        np.subtract(_BIAS, tallies["min_offset"], out=tallies["min_offset"])
        tallies["max_offset"] -= _BIAS
        return tallies

    def bring_back(self) -> None:
        """Copies each page that the kernel wrote to into the notebook's buffers, or into the module's variables."""
        places = {(address, buffer.size): buffer.address for buffer, address in self.addresses.items()}
        moves = Moves(places if self.build.moves_pointers else {})
        flags = np.split(transfer.read(self.worker, self._dirty, int(self._page_ends[-1])), self._page_ends[:-1])
        for owner, region, dirty in zip(self.owners, self.regions, flags, strict=True):
            if isinstance(owner, Buffer):
                self._bring_buffer(owner, dirty | self.build.counters.misses_writes, int(region["written"]), moves)
            elif owner and dirty.any():
                address = self.worker.call("variable", self.build.counted, owner.variable.name)
                buffer = self.launch.kernel.module.variables.buffer(owner.variable)
                buffer.writable()[:] = moves.apply(transfer.read(self.worker, address, owner.size))

    def _bring_buffer(self, buffer: Buffer, dirty: np.ndarray, bitmap: int, moves: Moves) -> None:
        runs = transfer.runs_of(dirty, len(buffer.data))
        for where, data in transfer.read_runs(self.worker, self.addresses[buffer], runs):
            transfer.copy(buffer.writable()[where], moves.apply(data))
        if buffer.written is not None:
            bit_runs = [(start // 8, (size + 7) // 8) for start, size in runs]
            for where, bits in transfer.read_runs(self.worker, bitmap, bit_runs):
                buffer.written[where] |= bits
            if self.build.counters.misses_writes:
                buffer.mark_written(0, buffer.size)
