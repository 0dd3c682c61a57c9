"""The one place where a run's log becomes the rows of a Case."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from kitlib.case import Case
from kitlib.case.schema import FRAMES, column_array, conform
from kitlib.running.cuda.launch import Launch, unravel
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.modules.sources import Listing
from kitlib.running.cuda.results import TALLIES, Result
from kitlib.running.cuda.run_log import Allocated, Entry, Exhausted, Found, Freed, Included, Launched, Log
from kitlib.running.findings import wording
from kitlib.running.findings.facts import Access, Fact, Side, Target
from kitlib.running.findings.suppressions import Subject, rules_of_findings
from kitlib.running.places import Place, Stack, own_place
from kitlib.running.ptx.syntax import round_up
from kitlib.units import MIB

Values = dict[str, Any]
"""A row, by column."""

_FIRST_ADDRESS = 0x7F00_0000_0000
_KERNELS_NAMED = 3
_PLAIN_FIELDS = ("kind", "reason", "occurrences")
_ENDS_A_LAUNCH = {
    "invalid_access",
    "misaligned_access",
    "device_assert",
    "hardware_exception",
    "barrier",
    "api_error",
    "tool_error",
}
"""On a GPU, a launch with an error of one of these kinds leaves its outputs unfinished."""


def case_of(log: Log) -> Case:
    """All that the log holds so far."""
    entries = list(log.entries)
    # Which rule explains a finding is known only of a Case.
    rules = rules_of_findings(_Rows(log, entries, {}).case()) if log.policy.names_rules else {}
    rows = _Rows(log, entries, rules)
    included = [entry.run for entry in entries if isinstance(entry, Included)]
    if not included:
        return rows.case()
    cases = [case_of(run) if isinstance(run, Log) else run for run in included]
    has_nothing_of_its_own = len(included) == len(entries) and log.is_complete
    return Case.concat(cases if has_nothing_of_its_own else [rows.case(), *cases])


class _Rows:
    def __init__(self, log: Log, entries: list[Entry], rules: Mapping[int, str]) -> None:
        self.log = log
        self.rules = rules
        self.is_complete = log.is_complete
        self.frames: dict[str, list[Values]] = defaultdict(list)
        self.launches: list[Launched] = []
        self.recordings: dict[int, bytes] = {}
        self.inputs: dict[int, Any] = {}
        self.files = _Files()
        self.launch_ids: dict[Launch, int] = {}
        self.stack_ids: dict[tuple[Stack, Stack], int] = {}
        self.allocations: dict[Buffer, Values] = {}
        self.next_address = _FIRST_ADDRESS
        self.spoiled_by: dict[Buffer, int] = {}
        """For a buffer that a failed launch should have filled, the finding that says why."""
        for gpu in log.devices:
            self._add("devices", **gpu)
        for entry in entries:
            self._add_entry(entry)

    def _add_entry(self, entry: Entry) -> None:
        match entry:
            case Allocated(buffer):
                self._allocation(buffer)
            case Freed(buffer):
                self._add_free(buffer)
            case Exhausted(size, free_bytes, stack):
                gpu = self.frames["devices"][-1]
                gpu.update(free_bytes=free_bytes, used_bytes=gpu["total_bytes"] - free_bytes)
                self._add_event("oom", bytes=size, stack_id=self._stack_id(stack))
            case Launched(launch, result):
                self.launches.append(entry)
                self._add_launch(launch, result)
            case Found(finding, launch):
                self._add_finding(finding, launch)

    def case(self) -> Case:
        kernels = list(dict.fromkeys(launch.kernel.name for launch in self.launch_ids))
        if len(kernels) > _KERNELS_NAMED:
            kernels[_KERNELS_NAMED:] = ["…"]
        name = self.log.name or ", ".join(kernels) or "the checked code"
        details = {"origin": self.log.origin, "checks": self.log.checks, "complete": self.is_complete}
        details["replayed"] = self.log.is_replay
        self._add("sources", name=name, format="run", **details)
        for file in {frame["file"] for frame in self.frames["backtraces"]} - self.files.listing.keys():
            self.files.listing[file] = dict(enumerate((self.log.host_source(file) or "").splitlines(), 1))
        for file, lines in sorted(self.files.listing.items()):
            for line, text in sorted(lines.items()):
                self._add("listings", file=file, line=line, text=text)
        makers = {name: partial(conform, name, self.frames[name]) for name in FRAMES}
        makers["launches"] = partial(_launches, self.launches)
        makers["accesses"] = partial(_accesses, self.launches, self.files)
        return Case._deferred(makers, texts={}, recordings=self.recordings, inputs=self.inputs)

    def _add(self, frame: str, /, **values: Any) -> Values:
        row = {"source_id": 0, **values}
        self.frames[frame].append(row)
        return row

    def _add_launch(self, launch: Launch, result: Result) -> None:
        self.launch_ids[launch] = len(self.launch_ids)
        self.is_complete &= result.is_complete
        for buffer in launch.buffers:
            self._allocation(buffer)
        self.files.add(launch.kernel)
        for finding in wording.in_telling_order(result.findings, launch):
            for row in next((rows for fault, rows in result.chains if fault is finding), ()):
                ids = {"finding_id": len(self.frames["findings"]), "launch_id": self.launch_ids[launch]}
                self._add("chains", **row | ids | {"file": row["file"] and self.files.name(row["file"], launch)})
            self._add_finding(finding, launch)
        if result.inputs:
            self.inputs[self.launch_ids[launch]] = result.inputs
        if result.recording:
            self.recordings[self.launch_ids[launch]] = result.recording
        if result.counts:
            for group in result.counts.groups:
                if group.target and group.target.buffer:
                    self._allocation(group.target.buffer)

    def _add_finding(self, finding: Fact, launch: Launch | None) -> None:
        number = len(self.frames["findings"])
        row = {name: getattr(finding, name) for name in _PLAIN_FIELDS}
        row |= self.log.policy.judge(Subject.of(finding, launch, self.rules.get(number)), finding.severity)._asdict()
        row |= _xyz("thread", finding.thread) | _xyz("block", finding.block)
        place, device, host = finding.trace
        if place:
            row |= (self.files.rename(place, launch) if device else place)._asdict()
            row["stack_id"] = self._stack_id(host, tuple(self.files.rename(frame, launch) for frame in device))
        if finding.related:
            row |= {"related_file": self.files.name(finding.related.file, launch), "related_line": finding.related.line}
        if finding.access:
            row |= self._access(finding.access)
        if launch:
            row |= {"launch_id": self.launch_ids.get(launch), "kernel": launch.kernel.name}
            if finding.kind in _ENDS_A_LAUNCH and row["severity"] == "error":
                self.spoiled_by = dict.fromkeys(launch.buffers, number) | self.spoiled_by
        elif finding.kind == "uninitialized_read" and finding.access:
            row["caused_by"] = finding.access.buffer and self.spoiled_by.get(finding.access.buffer)
        row |= wording.columns_of(finding, launch)
        self._add("findings", finding_id=number, **row)
        for hazard in finding.hazards:
            self._add(
                "hazards",
                finding_id=number,
                hazard=hazard.order,
                space=hazard.where.space,
                address=self._access(hazard.where).get("address"),
                occurrences=hazard.occurrences,
                **self._side("first", hazard.first, launch),
                **self._side("second", hazard.second, launch),
            )

    def _side(self, name: str, side: Side, launch: Launch | None) -> Values:
        row: Values = {"access": side.access, "pc": side.pc, "stream": side.stream, "operation": side.operation}
        row |= _xyz("thread", side.thread) | _xyz("block", side.block)
        if side.place:
            place = self.files.rename(side.place, side.launch or launch)
            row |= {"file": place.file, "line": place.line}
        if side.launch and (launched_at := own_place(side.launch.stack)):
            row |= {"launch_file": launched_at.file, "launch_line": launched_at.line}
        return {f"{name}_{column}": value for column, value in row.items()}

    def _access(self, access: Access) -> Values:
        row: Values = {"access": access.kind, "bytes": access.size, "space": access.space}
        start = self._start_of(access.target)
        if access.target:
            row |= {"alloc_name": access.target.name, "alloc_address": start, "alloc_bytes": access.target.size}
            if access.buffer and access.buffer.kind is Kind.DUMPED:
                row["alloc_bytes"] = None
            row["offset"] = access.offset
        if access.offset is not None:
            row["address"] = (start + access.offset) % 2**64
        return row

    def _start_of(self, target: Target | None) -> int:
        if target is None:
            return 0
        return self._allocation(target.buffer)["address"] if target.buffer else target.address

    def _allocation(self, buffer: Buffer) -> Values:
        """The buffer's row. Its address is given out here, in order, so that the same run gives the same frames."""
        if buffer.kind is Kind.DUMPED and buffer not in self.allocations:
            details = {"device": 0, "name": buffer.name, "state": "active" if buffer.size else None}
            self.allocations[buffer] = self._add("allocations", address=buffer.address, **details)
        if buffer not in self.allocations:
            address = round_up(self.next_address, 2 * MIB if buffer.size >= MIB else 512)
            address += buffer.address % 32  # registered memory keeps its alignment
            self.next_address = address + max(buffer.size, 1)
            row = {"address": address, "bytes": buffer.size, "stack_id": self._stack_id(buffer.allocated_by)}
            self._add_event("alloc", **row)
            details = {"device": 0, "name": buffer.name, "requested_bytes": buffer.size, "state": "active"}
            self.allocations[buffer] = self._add("allocations", **row, **details)
        return self.allocations[buffer]

    def _add_free(self, buffer: Buffer) -> None:
        allocation = self._allocation(buffer)
        if allocation["state"] == "active":
            allocation["state"] = "freed"
            stack_id = self._stack_id(buffer.freed_by)
            self._add_event("free", address=allocation["address"], bytes=buffer.size, stack_id=stack_id)

    def _add_event(self, action: str, **row: Any) -> None:
        self._add("memory_events", sequence=len(self.frames["memory_events"]), action=action, device=0, **row)

    def _stack_id(self, host: Stack, device: Stack = ()) -> int | None:
        if not host and not device:
            return None
        if (host, device) not in self.stack_ids:
            number = len(self.stack_ids)
            self.stack_ids[host, device] = number
            for side, stack in (("device", device), ("host", host)):
                for depth, place in enumerate(stack):
                    self._add("backtraces", stack_id=number, side=side, depth=depth, **place._asdict())
        return self.stack_ids[host, device]


def _launches(entries: list[Launched]) -> pd.DataFrame:
    """This and `_accesses` make whole columns, since a long run has many launches."""
    if not entries:
        return conform("launches")
    launches = [launch for launch, _ in entries]
    zeros = [0] * len(entries)
    columns = {
        "source_id": zeros,
        "launch_id": np.arange(len(entries)),
        "kernel": [each.kernel.name for each in launches],
        "device": zeros,
        "shared_bytes": [each.shared_bytes for each in launches],
        "registers": [result.registers for _, result in entries],
        "language": [each.kernel.module.source.language for each in launches],
        **_xyz("grid_dim", [[each.grid[axis] for each in launches] for axis in range(3)]),
        **_xyz("block_dim", [[each.block[axis] for each in launches] for axis in range(3)]),
    }
    return conform("launches", columns)


def _accesses(entries: list[Launched], files: "_Files") -> pd.DataFrame:
    labels: dict[str, list[Any]] = defaultdict(list)
    first_labels: dict[tuple[Kernel, int], int] = {}  # A loop's launches have one list of groups.
    launch_ids, grids, tables, firsts = [], [], [], []
    for launch_id, (launch, result) in enumerate(entries):
        if not (counts := result.counts):
            continue
        if (key := (launch.kernel, id(counts.groups))) not in first_labels:
            first_labels[key] = len(labels["line"])
            for group in counts.groups:
                labels["space"].append(group.space)
                labels["buffer"].append(group.target and group.target.name)
                labels["access"].append(group.access)
                labels["file"].append(files.name(group.file, launch))
                labels["line"].append(group.line)
        launch_ids.append(launch_id)
        grids.append(launch.grid)
        tables.append(counts.table)
        firsts.append(first_labels[key])
    if not tables:
        return conform("accesses")
    lengths = [table.shape[1] for table in tables]
    label, block, *tallies = np.concatenate(tables, axis=1)
    label += np.repeat(firsts, lengths)
    # To divide by one number is several times as fast.
    grid: Any = grids[0] if len(set(grids)) == 1 else np.repeat(np.transpose(grids), lengths, axis=1)
    columns = _xyz("block", unravel(block, grid)) | dict(zip(TALLIES, tallies, strict=True))
    columns |= {name: column_array("accesses", name, values).take(label) for name, values in labels.items()}
    ids = {"source_id": np.zeros(len(label), np.int64), "launch_id": np.repeat(launch_ids, lengths)}
    return conform("accesses", columns | ids)


class _Files:
    """The kernels' source text. Where two different files have one name, the later gets a number: `kernel-2.cu`."""

    def __init__(self) -> None:
        self.listing: Listing = {}
        self._names: dict[Kernel, dict[str, str]] = {}

    def add(self, kernel: Kernel) -> None:
        if kernel not in self._names:
            self._names[kernel] = {file: self._keep(file, lines) for file, lines in kernel.listing.items()}

    def name(self, file: str, launch: Launch | None) -> str:
        return self._names.get(launch.kernel, {}).get(file, file) if launch else file

    def rename(self, place: Place, launch: Launch | None) -> Place:
        return place._replace(file=self.name(place.file, launch))

    def _keep(self, file: str, lines: dict[int, str]) -> str:
        """Adds the lines under the first name that has no other text for them, and gives that name."""
        suffix = PurePath(file).suffix
        numbered = (f"{file.removesuffix(suffix)}-{number}{suffix}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([file], numbered) if self._agrees(name, lines))
        self.listing.setdefault(name, {}).update(lines)
        return name

    def _agrees(self, file: str, lines: dict[int, str]) -> bool:
        known = self.listing.get(file, {})
        return all(known.get(line, text) == text for line, text in lines.items())


def _xyz(name: str, values: Any) -> Values:
    if values is None:
        return {}
    return {f"{name}_{axis}": value for axis, value in zip("xyz", values, strict=True)}
