"""What each GPU was doing when it was dumped: its grids, their warps, and what stopped them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kitlib.readers.dumps.cubins import Cubin
from kitlib.readers.dumps.sections import Kind, Sections
from kitlib.reference.gpus import WARP_SIZE

Index = tuple[int, int, int]

_FIRST_WITH_KNOWN_BARRIERS = 7  # Volta


class Cause(NamedTuple):
    """An exception of the GPU's."""

    name: str
    kind: str = "hardware_exception"
    """For `findings`."""
    knows_lanes: bool = False
    """Whether the lanes that have it are those that caused it. Otherwise the whole warp has it."""


TRAP = Cause("Trap instruction")
# By CUDBGException_t, of cudadebugger.h.
_CAUSES = {
    1: Cause("Illegal address", "invalid_access", knows_lanes=True),
    2: Cause("Stack overflow", knows_lanes=True),
    3: Cause("Hardware stack overflow"),
    4: Cause("Illegal instruction"),
    5: Cause("Out-of-range address in shared or local memory", "invalid_access"),
    6: Cause("Misaligned address", "misaligned_access"),
    7: Cause("Address in the wrong memory space", "invalid_access"),
    8: Cause("Invalid program counter"),
    9: Cause("Hardware stack overflow"),
    10: Cause("Illegal address", "invalid_access"),
    11: Cause("Misaligned address", "misaligned_access", knows_lanes=True),
    12: Cause("Assertion failed", "device_assert", knows_lanes=True),
    13: Cause("Failed call of malloc, free or the device runtime", knows_lanes=True),
    14: Cause("Illegal address", "invalid_access"),
    15: Cause("System-wide atomic on memory that cannot migrate", knows_lanes=True),
    16: Cause("Invalid system-wide atomic", knows_lanes=True),
    17: Cause("Out-of-range address in a cluster's shared memory", "invalid_access"),
    18: Cause("Access to a block of the cluster that is not running", "invalid_access"),
    19: Cause("Overwritten stack canary"),
    20: Cause("Invalid access to tensor memory", "invalid_access"),
    21: Cause("Tensor memory was not freed"),
    22: Cause("Call that needs a newer driver"),
}


@dataclass(eq=False)
class Grid:
    device: int
    symbol: str | None
    cubin: Cubin
    size: Index
    block_size: Index
    cluster_size: Index | None
    registers: int
    parameters: bytes | None
    shared_bytes: int | None = None
    """Of a block, with what the driver reserves, and rounded up."""


class Warp(NamedTuple):
    grid: Grid
    block: Index
    number: int
    sm: int
    active_lanes: int
    pc: int
    callers: tuple[int, ...]
    """The addresses of the calls that led there, from the innermost."""
    is_waiting: bool
    cause: Cause | None


class Fault(NamedTuple):
    """What is not known is None: the warp, and even its grid, may have ended before the GPU stopped."""

    cause: Cause
    device: int
    pc: int | None
    cubin: Cubin | None
    grid: Grid | None
    warp: Warp | None = None
    threads: tuple[Index, ...] = ()
    """Those that caused it, where the dump shows that."""


@dataclass
class GpuState:
    devices: list[dict[str, Any]] = field(default_factory=list)
    """Rows for `case.devices`."""
    grids: list[Grid] = field(default_factory=list)
    warps: list[Warp] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)


def read_state(sections: Sections) -> GpuState:
    table = sections.first(Kind.DEVICES)
    if not len(devices := sections.records(Kind.DEVICES, table)):
        raise ValueError("it lists no GPU")
    state = GpuState()
    for row, device in enumerate(devices):
        _DeviceReader(sections, state, device).read(table, row)
    return state


class _DeviceReader:
    def __init__(self, sections: Sections, state: GpuState, device: Any) -> None:
        self._sections = sections
        self._state = state
        self._device = device
        self._id = int(device["id"])
        self._grids: dict[int, Grid] = {}
        self._cubin_sections: dict[int, int | None] = {}
        self._cubin = cache(lambda number: Cubin(sections.data(number)))
        self._barrier_before = cache(Cubin.barrier_before)

    def read(self, table: int | None, row: int) -> None:
        self._state.devices.append(self._description())
        self._cubin_sections = self._find_cubins(self._sections.child(Kind.CONTEXTS, table, row))
        for grid, place in self._rows(Kind.GRIDS, table, row):
            self._add_grid(grid, self._cubin(self._cubin_sections.get(int(grid["module"]))), place)
        for sm, place in self._rows(Kind.SMS, table, row):
            self._add_sm(sm, place)

    def _rows(self, kind: Kind, parent: int | None, row: int) -> Iterator[tuple[Any, tuple[int | None, int]]]:
        """The records under a row of another section, each with its own section and row."""
        number = self._sections.child(kind, parent, row)
        return ((record, (number, row)) for row, record in enumerate(self._sections.records(kind, number)))

    def _description(self) -> dict[str, Any]:
        device = self._device
        return {
            "device": self._id,
            "numbering": "cuda",
            "name": self._sections.name(int(device["name"])),
            "sm_count": int(device["sms"]),
            "compute_capability": f"{device['major']}.{device['minor']}",
            "pci_bus_id": f"0000:{device['bus']:02x}:{device['slot']:02x}",
        }

    def _find_cubins(self, contexts: int | None) -> dict[int, int | None]:
        """The section of each module's cubin, by the module's handle."""
        sections = self._sections
        return {
            int(module["handle"]): sections.child(Kind.CUBIN, table, row)
            for table in sections.numbers(Kind.MODULES)
            if sections.headers["link"][table] == contexts
            for row, module in enumerate(sections.records(Kind.MODULES, table))
        }

    def _add_grid(self, record: Any, cubin: Cubin, place: tuple[int | None, int]) -> None:
        section = self._sections.child(Kind.PARAMETERS, *place)
        parameters = None if section is None else self._sections.data(section)
        symbol = cubin.function_at(int(record["entry"]))
        cluster = _index(record["cluster"]) if record["cluster"].all() else None
        sizes = _index(record["grid"]), _index(record["block"]), cluster
        grid = Grid(self._id, symbol, cubin, *sizes, int(record["registers"]), parameters)
        self._grids[int(record["id"])] = grid
        self._state.grids.append(grid)

    def _add_sm(self, sm: Any, place: tuple[int | None, int]) -> None:
        earlier_faults = len(self._state.faults)
        for block, block_place in self._rows(Kind.BLOCKS, *place):
            if not (grid := self._grids.get(int(block["grid_id"]))):
                raise ValueError("a block belongs to no grid")
            shared_bytes = self._sections.size(self._sections.child(Kind.SHARED_MEMORY, *block_place))
            for warp, warp_place in self._rows(Kind.WARPS, *block_place):
                grid.shared_bytes = shared_bytes or int(warp["shared_bytes"]) or None
                self._add_warp(warp, warp_place, grid, _index(block["index"]), sm)
        if sm["exception"] and len(self._state.faults) == earlier_faults:
            pc = _error_pc(sm)
            self._state.faults.append(
                Fault(_cause(sm["exception"]), self._id, pc, self._cubin_at(pc), self._grid_at(pc))
            )

    def _add_warp(self, record: Any, place: tuple[int | None, int], grid: Grid, block: Index, sm: Any) -> None:
        table = self._sections.child(Kind.LANES, *place)
        if not len(lanes := self._sections.records(Kind.LANES, table)):
            return
        cause, rows = _cause_and_lanes(record, lanes, sm)
        pc = int(lanes["pc"][rows[0]])
        barrier = None
        if cause:
            # The lanes have run on. With no address for the error, they stand just after the call or the trap.
            pc = _error_pc(record) or max(pc - 1, 0)
        elif self._device["major"] >= _FIRST_WITH_KNOWN_BARRIERS:
            barrier = self._barrier_before(grid.cubin, pc)
        number = linear(_index(lanes["thread"][0]), grid.block_size) // WARP_SIZE
        stands = barrier or pc, self._callers(table, rows[0]), bool(barrier)
        warp = Warp(grid, block, number, int(sm["id"]), int(record["active_lanes"]), *stands, cause)
        self._state.warps.append(warp)
        if cause:
            is_alone = math.prod(grid.block_size) - WARP_SIZE * number == 1
            threads = tuple(map(_index, lanes["thread"][rows])) if cause.knows_lanes or is_alone else ()
            self._state.faults.append(Fault(cause, self._id, pc, grid.cubin, grid, warp, threads))

    def _callers(self, lanes: int | None, row: int) -> tuple[int, ...]:
        calls = self._sections.records(Kind.CALLS, self._sections.child(Kind.CALLS, lanes, row))
        return tuple(address - 1 for address in np.sort(calls, order="level")["return_address"].tolist() if address)

    def _cubin_at(self, pc: int | None) -> Cubin | None:
        """The grid may have ended too. The modules that were loaded last are the likeliest."""
        cubins = map(self._cubin, reversed(self._cubin_sections.values()))
        return None if pc is None else next((cubin for cubin in cubins if cubin.function_at(pc)), None)

    def _grid_at(self, pc: int | None) -> Grid | None:
        """The only one that an exception with no warp can be from."""
        grids = [grid for grid in self._grids.values() if pc is None or grid.cubin.function_at(pc)]
        if len(grids) > 1 and pc is not None:
            grids = [grid for grid in grids if grid.cubin.function_at(pc) == grid.symbol]
        return grids[0] if len(grids) == 1 else None


def linear(index: Index, size: Index) -> int:
    """A thread's number in its block, or a block's in its grid."""
    return index[0] + size[0] * (index[1] + size[1] * index[2])


def _cause_and_lanes(warp: Any, lanes: np.ndarray, sm: Any) -> tuple[Cause | None, list[int]]:
    """With the rows of the lanes that have the exception or, if none has, of the active ones."""
    if len(faulted := np.flatnonzero(lanes["exception"])):
        return _cause(lanes["exception"][faulted[0]]), faulted.tolist()
    active = np.flatnonzero(warp["active_lanes"] >> lanes["lane"] & 1).tolist() or [0]
    if warp["has_error_pc"]:
        return _cause(sm["exception"])._replace(knows_lanes=False), active
    return TRAP if warp["has_trapped"] else None, active


def _cause(code: Any) -> Cause:
    return _CAUSES.get(int(code)) or Cause(f"GPU exception {code}")


def _error_pc(record: Any) -> int | None:
    return int(record["error_pc"]) if record["has_error_pc"] else None


def _index(values: np.ndarray) -> Index:
    x, y, z = values.tolist()
    return x, y, z
