"""The record of a checked run: what happened, in order."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kitlib.case import Case
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.results import Result
from kitlib.running.cuda.streams.footprints import Footprint, footprints_of
from kitlib.running.findings.facts import Fact
from kitlib.running.findings.suppressions import Policy
from kitlib.running.places import Stack


class Allocated(NamedTuple):
    buffer: Buffer


class Freed(NamedTuple):
    buffer: Buffer


class Exhausted(NamedTuple):
    """An allocation that the GPU had no room for."""

    size: int
    free_bytes: int
    stack: Stack


class Launched(NamedTuple):
    launch: Launch
    result: Result

    def footprints(self) -> list[Footprint]:
        return footprints_of(*self)


class Found(NamedTuple):
    """A finding that is not in a launch's result."""

    finding: Fact
    launch: Launch | None = None


class Included(NamedTuple):
    """A run inside this one that is a source of its own: a block with other options, or a child process."""

    run: "Log | Case"


Entry = Allocated | Freed | Exhausted | Launched | Found | Included


def _share_equal_parts(new: Launched, old: Launched) -> None:
    """A loop's launches differ in little, and a run keeps them all."""
    for name in ("grid", "block", "parameters", "stack", "tensors", "write_output", "host_range"):
        if getattr(new.launch, name) == (value := getattr(old.launch, name)):
            setattr(new.launch, name, value)
    if list(new.launch.buffers.items()) == list(old.launch.buffers.items()):
        new.launch.buffers = old.launch.buffers
    if new.result.touched == old.result.touched:
        new.result.touched = old.result.touched
    counts, earlier = new.result.counts, old.result.counts
    if counts and earlier and counts is not earlier:
        if counts.groups == earlier.groups:
            counts.groups, counts.buffers = earlier.groups, earlier.buffers
        if np.array_equal(counts.table, earlier.table):
            counts.table = earlier.table


@dataclass(eq=False)
class Log:
    origin: str
    """The backend."""
    devices: list[dict[str, Any]] = field(default_factory=list)
    """Rows for `case.devices`. The last is the GPU whose limits apply."""
    checks: str | None = None
    """The tools of compute-sanitizer that run."""
    outer: "Log | None" = None
    """The log of the block around a single launch, which gets every entry too."""
    name: str | None = None
    """What was run, if that is more than its kernels."""
    is_replay: bool = False
    host_source: Callable[[str], str | None] = lambda file: None
    """Gives the text of a file of the host's code, if that is to be listed."""
    policy: Policy = field(default_factory=Policy)
    entries: list[Entry] = field(default_factory=list)
    is_complete: bool = True
    _told: set[object] = field(default_factory=set)
    _positions: dict[Hashable, int] = field(default_factory=dict)
    """Of the entries that were found, by their identity."""
    _latest: dict[object, Launched] = field(default_factory=dict)
    """By kernel."""

    def add(self, entry: Entry) -> None:
        """What is found again is counted with the first of its identity."""
        position = len(self.entries)
        if isinstance(entry, Launched):
            _share_equal_parts(entry, self._latest.get(entry.launch.kernel, entry))
            self._latest[entry.launch.kernel] = entry
        if isinstance(entry, Found):
            position = self._positions.setdefault(entry.finding.identity(), position)
        match entry, self.entries[position : position + 1]:
            case Found(repeat), [Found(first, launch)]:
                self.entries[position] = Found(first.with_repeat(repeat), launch)
            case _:
                self.entries.append(entry)
        if self.outer:
            self.outer.add(entry)

    def is_news(self, subject: object) -> bool:
        """True the first time that it is asked about this subject."""
        is_new = subject not in self._told
        self._told.add(subject)
        return is_new

    def mark_incomplete(self) -> None:
        self.is_complete = False
        if self.outer:
            self.outer.mark_incomplete()

    def launch_count(self) -> int:
        return sum(isinstance(entry, Launched) for entry in self.entries)

    def has_faults(self, start: int = 0) -> bool:
        """Whether an entry from `start` on holds more than notes."""
        return any(map(self.is_fault, self.entries[start:]))

    def is_fault(self, entry: Entry) -> bool:
        match entry:
            case Launched(launch, result):
                return any(self.policy.severity_of(finding, launch) != "info" for finding in result.findings)
            case Found(finding, launch):
                return self.policy.severity_of(finding, launch) != "info"
            case Included(Log() as log):
                return log.has_faults()
            case Included(Case() as case):
                return bool((case.findings["severity"] != "info").any())
        return False
