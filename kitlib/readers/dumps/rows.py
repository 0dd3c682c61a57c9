"""A core dump as a Case."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import groupby
from typing import Any

from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.readers.assembly import assemble
from kitlib.readers.collector import Call, Collector
from kitlib.readers.dumps.cubins import Cubin
from kitlib.readers.dumps.dumped_launch import DumpedFault, DumpedLaunch
from kitlib.readers.dumps.files import DumpFile
from kitlib.readers.dumps.gpu_state import Fault, GpuState, Grid, Index, Warp, read_state
from kitlib.readers.dumps.sections import Kind, Sections, reporting_damage
from kitlib.readers.values import Fields
from kitlib.reference.ownership import is_own_code
from kitlib.reference.short_names import short_name
from kitlib.units import plural

_MEMORY_NAMES = {Kind.GLOBAL_MEMORY: "global memory", Kind.MANAGED_MEMORY: "managed memory"}
_TRITON_POINTER = ".ptr .global .align 1 "


def read(dump: DumpFile) -> Case:
    with dump.open() as file, reporting_damage():
        sections = Sections(file)
        return _Rows(dump, sections, read_state(sections)).case()


class _Rows:
    def __init__(self, dump: DumpFile, sections: Sections, state: GpuState) -> None:
        self._dump = dump
        self._sections = sections
        self._state = state
        self._memory = sections.headers[sections.numbers(*_MEMORY_NAMES)]
        self._collector = Collector()
        self._launch_ids = {grid: number for number, grid in enumerate(state.grids)}
        self._warps = sorted(state.warps, key=self._in_order)
        self._faults = sorted(state.faults, key=lambda fault: self._in_order(fault.warp) if fault.warp else (math.inf,))
        self._calls_at = cache(_calls_at)

    def case(self) -> Case:
        state = self._state
        self._collector.recognise("core dump")
        self._add_devices()
        self._add_memory()
        for grid in state.grids:
            self._add_launch(grid)
        for warp in self._warps:
            self._add_warp(warp)
        for fault in self._faults:
            self._add_fault(fault)
        if not state.faults:
            self._add_hang()
        recordings = dict(self._replayable_launches())
        return replace(assemble([self._collector.finish(self._dump.name, None, None)]), recordings=recordings)

    def _in_order(self, warp: Warp) -> tuple[int, ...]:
        return self._launch_ids[warp.grid], *reversed(warp.block), warp.number

    def _add_devices(self) -> None:
        time = None
        for metadata in self._sections.records(Kind.METADATA, self._sections.first(Kind.METADATA))[:1]:
            time = datetime.fromtimestamp(int(metadata["time"]), UTC)
            self._collector.source["tool_version"] = "{}.{}".format(*metadata["driver"])
        for device in self._state.devices:
            self._collector.add("devices", device | {"time": time})

    def _add_memory(self) -> None:
        """These are the driver's pieces, each of which may hold many of the program's buffers."""
        names = [_MEMORY_NAMES[kind] for kind in self._memory["kind"].tolist()]
        columns = {"name": names, "address": self._memory["address"], "bytes": self._memory["size"]}
        self._collector.add_many("allocations", columns | {"state": ["active"] * len(names)})

    def _add_launch(self, grid: Grid) -> None:
        row: Fields = {"kernel": _name(grid.symbol), "device": grid.device, "registers": grid.registers}
        row |= _xyz("grid_dim", grid.size) | _xyz("block_dim", grid.block_size)
        if framework := _framework(grid):
            self._collector.source["framework"] = framework
        self._collector.add("launches", row | {"language": _language(grid)})

    def _add_warp(self, warp: Warp) -> None:
        row: Fields = {"launch_id": self._launch_ids[warp.grid], "warp": warp.number, "sm": warp.sm, "pc": warp.pc}
        row |= _xyz("block", warp.block) | {"active_lanes": warp.active_lanes}
        state = "faulted" if warp.cause else "waiting" if warp.is_waiting else "running"
        row |= {"state": state, "exception": warp.cause and warp.cause.name}
        self._collector.add("warps", row | _own_place(self._stack(warp.grid.cubin, warp.pc, *warp.callers)))

    def _add_fault(self, fault: Fault) -> None:
        row: Fields = {"kind": fault.cause.kind, "message": fault.cause.name, "device": fault.device, "pc": fault.pc}
        row |= self._place_of(fault)
        row["kernel"] = row.get("function")  # unless its grid is known
        if fault.warp:
            row |= _xyz("block", fault.warp.block)
        if fault.threads:
            row |= _xyz("thread", fault.threads[0])
        self._add_finding(fault.grid, row, len(fault.threads) or 1)

    def _add_hang(self) -> None:
        row: Fields = {"kind": "hang", "reason": Reason.STILL_RUNNING.value}
        if not self._warps:
            self._add_finding(None, row | {"message": "No kernel was running when the dump was taken"})
        for grid, members in groupby(self._warps, lambda warp: warp.grid):
            warps = list(members)
            waiting = f"{sum(warp.is_waiting for warp in warps):,} of the {plural(len(warps), 'warp')}"
            for warp in self._awaited(warps):
                stands = "waits" if warp.is_waiting else "is still running"
                message = f"Warp {warp.number} {stands} here, with {waiting} at a barrier"
                place = self._place(grid.cubin, warp.pc, *warp.callers) | _xyz("block", warp.block)
                self._add_finding(grid, row | place | {"message": message})

    def _awaited(self, warps: list[Warp]) -> list[Warp]:
        """Those that keep their block's barrier waiting. Of several lines, the one with the fewest warps: the many on
        another are likely to be polling for those few."""
        held_up = {warp.block for warp in warps if warp.is_waiting}
        groups: dict[tuple[Any, ...], list[Warp]] = defaultdict(list)
        for warp in warps:
            place = _own_place(self._stack(warp.grid.cubin, warp.pc, *warp.callers))
            groups[warp.is_waiting, warp.block not in held_up, *place.values()].append(warp)
        return groups[min(groups, key=lambda key: (*key[:2], len(groups[key])))]

    def _replayable_launches(self) -> Iterator[tuple[int, DumpedLaunch]]:
        """The others that faulted get a note of what the dump lacks."""
        for grid in dict.fromkeys(fault.grid for fault in self._state.faults if fault.grid):
            lacks = {}
            if not len(self._memory) or grid.parameters is None:
                lacks[Reason.DUMP_LACKS_MEMORY] = "it was made with no global memory"
            if not grid.symbol or not grid.cubin.ptx:
                lacks[Reason.DUMP_LACKS_PTX] = "the kernel was built with no line information, and so has no PTX"
            for reason, why in lacks.items():
                note = {"kind": "other", "severity": "info", "reason": reason.value}
                self._add_finding(grid, note | {"message": f"The dump cannot be replayed: {why}"})
            if not lacks:
                yield self._launch_ids[grid], self._dumped_launch(grid)

    def _dumped_launch(self, grid: Grid) -> DumpedLaunch:
        return DumpedLaunch(
            file=self._dump,
            memory=self._memory,
            cubin=grid.cubin.data,
            symbol=grid.symbol or "",
            language=_language(grid),
            grid=grid.size,
            block=grid.block_size,
            cluster=grid.cluster_size,
            registers=grid.registers,
            shared_bytes=grid.shared_bytes,
            parameters=grid.parameters or b"",
            faults=[self._dumped_fault(fault) for fault in self._faults if fault.grid is grid],
            has_first_block_left=not any(warp.grid is grid and warp.block == (0, 0, 0) for warp in self._warps),
        )

    def _dumped_fault(self, fault: Fault) -> DumpedFault:
        place = self._place_of(fault)
        block, warp = (fault.warp.block, fault.warp.number) if fault.warp else (None, None)
        return DumpedFault(fault.cause.kind, fault.pc, place.get("file"), place.get("line"), block, warp)

    def _add_finding(self, grid: Grid | None, row: Fields, occurrences: int = 1) -> None:
        if grid:
            row |= {"launch_id": self._launch_ids[grid], "kernel": _name(grid.symbol), "device": grid.device}
        self._collector.add("findings", row | {"tool": "core-dump"})["occurrences"] = occurrences

    def _stack(self, cubin: Cubin, *addresses: int) -> list[Call]:
        return [call for address in addresses for call in self._calls_at(cubin, address)]

    def _place_of(self, fault: Fault) -> Fields:
        if not fault.cubin or fault.pc is None:
            return {}
        return self._place(fault.cubin, fault.pc, *(fault.warp.callers if fault.warp else ()))

    def _place(self, cubin: Cubin, *addresses: int) -> Fields:
        stack = self._stack(cubin, *addresses)
        return _own_place(stack) | {"pc": addresses[0], "stack_id": self._collector.stack_id(stack)}


def _calls_at(cubin: Cubin, address: int) -> list[Call]:
    """One for each inlined call too."""
    function = _name(cubin.function_at(address))
    calls = [Call("device", None, file, line, pc=address) for file, line in cubin.lines_at(address)]
    outermost = calls.pop() if calls else Call("device", pc=address)
    return [*calls, outermost._replace(function=function)]


def _own_place(stack: list[Call]) -> Fields:
    """The innermost line that is the user's, rather than that of `atomicAdd` in CUDA's header."""
    call = next((call for call in stack if is_own_code(call.file or "")), stack[0])
    function = next((each.function for each in stack if each.pc == call.pc and each.function), None)
    return {"function": function, "file": call.file, "line": call.line}


def _name(symbol: str | None) -> str | None:
    return symbol and short_name(symbol)


def _framework(grid: Grid) -> str | None:
    if (grid.symbol or "").startswith("_ZN2at"):
        return "pytorch"
    return "numba" if "ArrayI" in (grid.symbol or "") and "7mutable" in (grid.symbol or "") else _language(grid)


def _language(grid: Grid) -> str | None:
    return "triton" if any(f"{_TRITON_POINTER}{grid.symbol}_param" in ptx for ptx in grid.cubin.ptx.values()) else None


def _xyz(name: str, values: Index) -> Fields:
    return {f"{name}_{axis}": value for axis, value in zip("xyz", values, strict=True)}
