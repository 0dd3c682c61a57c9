"""One GPU's memory in one source, at any moment. A source with no events has just one moment."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from kitlib.analysis.frame_rows import RowValues, distinct_values, first, having, is_among, matching, records, where
from kitlib.analysis.memory import lifetimes
from kitlib.analysis.memory.lifetimes import BEFORE, UNKNOWN, DamagedHistoryError, integers
from kitlib.analysis.memory.roles import Phases, phases_of, roles_of
from kitlib.analysis.memory.settings import Settings, parse
from kitlib.analysis.selection import is_on, once_per_case, source_of
from kitlib.analysis.sites import own_lines
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError

Moment = str | int
"""One of "failure", "peak", "end", or an event's `sequence`."""


@dataclass(frozen=True)
class Failure:
    """A request that failed."""

    position: int
    size: int
    stream: int | None
    stack_id: int | None
    free: int | None
    """What the driver had free then."""


@dataclass(frozen=True, eq=False)
class History:
    """Each part is worked out when it is first read. Those that rest on `blocks` may raise DamagedHistoryError."""

    source: RowValues
    device: int
    events: pd.DataFrame
    rows: pd.DataFrame
    """Its rows of `allocations`: the state at the end."""
    observations: pd.DataFrame
    """Its rows of `devices`."""
    backtraces: pd.DataFrame
    stated_caps: list[int]
    """The caps on a process that the case's error messages tell of."""
    findings: pd.DataFrame
    """Its errors of kind `out_of_memory`."""

    def __len__(self) -> int:
        return len(self.events)

    @property
    def ran_out(self) -> bool:
        return bool(len(self.findings) or self.failures)

    @property
    def is_snapshot(self) -> bool:
        return self.source.format == "torch-snapshot"

    @property
    def allocator(self) -> str:
        """The settings that it was recorded under."""
        return self.source.allocator or (
            "expandable_segments:True" if is_on(self.source, "expandable_segments") else ""
        )

    @cached_property
    def settings(self) -> Settings:
        try:
            return parse(self.allocator)
        except KitlibError:
            return Settings(is_on(self.source, "expandable_segments"), unmodelled=(self.allocator[:200],))

    @cached_property
    def _is_complete(self) -> bool:
        """Whether `rows` has all that was alive at the end."""
        return self.is_snapshot and bool(len(self.rows))

    @cached_property
    def segments(self) -> pd.DataFrame:
        """The lifetimes of the segments."""
        return lifetimes.segments_of(self.events, self.rows, self.settings.expandable, self._is_complete)

    @cached_property
    def blocks(self) -> pd.DataFrame:
        """The lifetimes of the allocations. What only a total tells of is one block, with no address."""
        blocks = lifetimes.blocks_of(self.events, self.rows, self._is_complete)
        lifetimes.check_older_blocks(blocks, self.segments, self.events)
        if self.is_snapshot and len(self):
            lifetimes.check_overlaps(lifetimes.alive(blocks, int(lifetimes.level(blocks, len(self)).argmax()) - 1))
        if unlisted := self._unlisted_bytes(blocks):
            rest = dict.fromkeys(blocks, UNKNOWN) | {"size": unlisted, "born": BEFORE, "died": len(self)}
            blocks = pd.concat([pd.DataFrame([rest]), blocks], ignore_index=True)
        return blocks

    def _unlisted_bytes(self, blocks: pd.DataFrame) -> int:
        if self.is_snapshot or not len(self):
            return 0
        stated = integers(self.events["allocated_bytes"])
        position = int(np.argmax(stated >= 0)) if (stated >= 0).any() else len(self) - 1
        held = matching(self.rows, state="active")
        total = max(stated[position], held["requested_bytes"].fillna(held["bytes"]).sum())
        return max(int(total - lifetimes.alive(blocks, position)["size"].sum()), 0)

    @cached_property
    def damage(self) -> str | None:
        """What is wrong with the history, if anything."""
        try:
            _ = self.blocks
        except DamagedHistoryError as error:
            return str(error)
        return None

    @cached_property
    def roles(self) -> np.ndarray:
        """For each of `blocks`, its role's place in `roles.ROLES`."""
        return roles_of(self.blocks, self.phases, len(self))

    @cached_property
    def phases(self) -> Phases:
        return phases_of(self.blocks, self.backtraces, len(self), self.is_snapshot)

    @cached_property
    def own_lines(self) -> pd.DataFrame:
        """By `stack_id`, the user's own function, file and line."""
        return own_lines(self.backtraces, self.is_snapshot)

    @cached_property
    def live(self) -> np.ndarray:
        """The bytes requested and not yet freed, after each event."""
        return lifetimes.level(self.blocks, len(self))[1:]

    @cached_property
    def reserved(self) -> np.ndarray | None:
        """What the allocator holds after each event, if the history tells."""
        if len(self.segments) or (self.is_snapshot and self.blocks.empty):
            return lifetimes.level(self.segments, len(self))[1:]
        stated = self.events["reserved_bytes"].ffill().bfill()
        return integers(stated) if stated.notna().any() else None

    @cached_property
    def failures(self) -> list[Failure]:
        positions = np.flatnonzero(is_among(self.events["action"], ["oom"]))
        events = records(self.events.take(positions))
        # A snapshot has one observation for each failure.
        free = self.observations["free_bytes"].dropna().tolist() if self.is_snapshot else []
        # It also has a finding for each, which is only a note if the failure did no harm.
        with_errors = {None, *distinct_values(self.findings["stack_id"])}
        return [
            Failure(int(position), event.bytes or 0, event.stream, event.stack_id, free_then)
            for position, event, free_then in zip(
                positions, events, free if len(free) == len(events) else [None] * len(events), strict=True
            )
            if event.stack_id in with_errors or not self.is_snapshot
        ]

    @cached_property
    def failure_of(self) -> dict[int, Failure]:
        """By a finding's label, its event. Those of one size and stack pair up in order."""
        alike: dict[tuple[int, int | None], list[Failure]] = defaultdict(list)
        for failure in reversed(self.failures):
            alike[failure.size, failure.stack_id].append(failure)
        first_of_size = {failure.size: failure for failure in reversed(self.failures)}
        paired = {}
        for finding in records(self.findings):
            if waiting := alike[finding.bytes, finding.stack_id]:
                paired[finding.label] = waiting.pop()
            elif finding.bytes in first_of_size:
                paired[finding.label] = first_of_size[finding.bytes]
        return paired

    @property
    def telling_moment(self) -> str:
        return "failure" if self.failures else "peak"

    def position(self, moment: Moment) -> int:
        """The position of the moment's event; `BEFORE` if there are no events."""
        if isinstance(moment, Integral) and not isinstance(moment, bool):
            found = np.flatnonzero(integers(self.events["sequence"]) == moment)
            if not len(found):
                raise KitlibError(f"GPU {self.device}'s history has no event whose sequence is {moment}")
            return int(found[0])
        if moment not in ("failure", "peak", "end"):
            raise KitlibError(f"a moment is 'failure', 'peak', 'end' or an event's sequence, not {moment!r}")
        if moment == "failure" and self.failures:
            return self.failures[0].position
        if moment == "failure" and (len(self) or not self.ran_out):
            raise KitlibError(f"no request failed in GPU {self.device}'s history; try the moment 'peak' or 'end'")
        return int(self.live.argmax()) if moment == "peak" and len(self) else len(self) - 1

    def at(self, column: str, positions: np.ndarray) -> ExtensionArray:
        """That column of the events at these positions; NA for those outside the history."""
        return self.events[column].array.take(np.where(positions < len(self), positions, -1), allow_fill=True)


@once_per_case
def histories(case: Case) -> list[History]:
    """One for each source and GPU of which the case has events or allocations."""
    keys = ["source_id", "device"]
    events, rows, devices = (
        frame.fillna({"device": 0}) for frame in (case.memory_events, having(case.allocations, "bytes"), case.devices)
    )
    refused = matching(case.findings, kind="out_of_memory").fillna({"device": 0})
    failed = where(refused, ~is_among(refused["reason"], [Reason.WORKSPACE_RETRIED]))
    found = []
    for place in records(pd.concat([events[keys].drop_duplicates(), rows[keys]]).drop_duplicates()):
        key = {"source_id": place.source_id, "device": place.device}
        own_events, own_failed = matching(events, **key), matching(failed, **key)
        if not own_events["sequence"].is_monotonic_increasing:
            own_events = own_events.sort_values("sequence", kind="stable")
        own_rows = matching(rows, **key)
        history = History(
            source=source_of(case, place),
            device=place.device,
            events=own_events,
            rows=own_rows if len(own_events) else _one_moment(own_rows, own_failed),
            observations=matching(devices, **key),
            backtraces=having(matching(case.backtraces, source_id=place.source_id), "stack_id"),
            stated_caps=distinct_values(failed["limit_bytes"]),
            findings=own_failed,
        )
        found.append(history)
    return found


def history_of(case: Case, source_id: int | None, device: int | None) -> History | None:
    """The events of one GPU in one source, if there are any."""
    if case.memory_events.empty:
        return None
    own = (history for history in histories(case) if history.source.source_id == source_id and len(history))
    return next((history for history in own if history.device == (device or 0)), None)


def foremost(case: Case, device: int | None = None, moment: Moment | None = None) -> History | None:
    """The history that matters most: one that has events, then one with a failure, and then the longest."""

    def rank(history: History) -> tuple[int, ...]:
        has_event = isinstance(moment, Integral) and bool((history.events["sequence"] == moment).any())
        is_detailed = len(history) > 0 or bool(is_block(history.rows).any())
        has_moment = has_event or (moment == "failure" and history.ran_out)
        return has_moment, is_detailed, history.ran_out, len(history), len(history.rows)

    return max((history for history in histories(case) if device in (None, history.device)), key=rank, default=None)


def is_block(rows: pd.DataFrame) -> pd.Series:
    """For each row of `allocations`, whether it is one block, and not a total."""
    return rows[["address", "stack_id", "requested_bytes"]].notna().any(axis=1)


def latest(rows: pd.DataFrame) -> pd.DataFrame:
    """A log restates its totals with every run or error; only the last statement of each holds."""
    is_total = ~is_block(rows)
    return pd.concat([rows[~is_total], rows[is_total].drop_duplicates(["name", "state"], keep="last")])


def _one_moment(rows: pd.DataFrame, failed: pd.DataFrame) -> pd.DataFrame:
    """What the first failure's own message or dump lists, or else the source's last word."""
    stated = matching(rows, log_line=first(failed).log_line) if len(failed) else rows[:0]
    return stated if len(stated) else latest(rows)
