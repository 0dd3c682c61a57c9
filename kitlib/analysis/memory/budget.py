"""Where a GPU's memory was when an allocation failed."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, having, matching, where
from kitlib.analysis.machines import candidates
from kitlib.analysis.memory import layout
from kitlib.analysis.memory.history import Failure, History, history_of
from kitlib.analysis.memory.room import HEADROOM, Room, room_at
from kitlib.analysis.memory.settings import LARGEST_SMALL_BLOCK, segment_size
from kitlib.analysis.selection import groups, once_per_case, reported
from kitlib.case import Case
from kitlib.case.reasons import Reason


class Recorded(NamedTuple):
    """A failure's place in a sound history."""

    history: History
    failure: Failure
    room: Room | None
    """Only a snapshot tells it."""


@dataclass(frozen=True, eq=False)
class Budget:
    """Bytes, or None where the evidence does not say."""

    failure: RowValues
    request: int
    total: int | None
    total_is_measured: bool
    """Whether the failure itself gave the total, or it comes from elsewhere in the evidence."""
    free: int | None
    allocated: int | None
    """The program's live data."""
    cached: int | None
    """Unused memory of the pool that the request could draw on."""
    largest_cached: int | None
    set_aside: int
    """Unused memory that is kept for another pool or stream, and so cannot serve the request."""
    private: int
    """The part of that which is in private pools."""
    whole_process: int | None
    allowed: int | None
    rows: dict[str, pd.DataFrame]
    recorded: Recorded | None

    @property
    def room(self) -> Room | None:
        return self.recorded and self.recorded.room

    @property
    def unused(self) -> int:
        return (self.cached or 0) + self.set_aside

    @property
    def reserved(self) -> int:
        """All that the program's allocator holds."""
        return (self.allocated or 0) + self.unused

    @property
    def others(self) -> int | None:
        """What is in use on the GPU and is not known to be this process's."""
        if not self.total or self.free is None or self.allocated is None:
            return None
        return self.total - self.free - (self.whole_process or self.reserved)

    @property
    def had_room(self) -> bool:
        """Whether the GPU's free memory would surely have held the request.

        An allocator rounds a request up, the driver keeps some memory back, and the figure is read after the failure.
        """
        if self.room:
            return self.room.is_capped
        headroom = max(HEADROOM, (self.total or 0) // 100)
        return self.free is not None and self.free >= self.request + headroom


@once_per_case
def budgets(case: Case) -> list[Budget]:
    """One for each distinct failed request for device memory."""
    failures = having(reported(case, "out_of_memory"), "bytes")
    on_host = is_on_host(failures)
    failures = where(failures, (failures["severity"] == "error") & (failures["space"] != "shared") & ~on_host)
    found = [budget_of(case, run) for run in groups(failures, "source_id", "device", "bytes")]
    in_snapshots, others = [each for each in found if each.room], [each for each in found if not each.room]
    for place, budget in enumerate(in_snapshots):
        messages = [other for other in others if _is_message_of(other, budget)]
        others = [other for other in others if other not in messages]
        in_snapshots[place] = reduce(_with_message, messages, budget)
    return in_snapshots + others


def is_on_host(failures: pd.DataFrame) -> pd.Series:
    """For each failed request, whether it was for pinned memory. An older case file tells that only by the call."""
    return failures["reason"].isin([Reason.PINNED_MEMORY]) | failures["api"].str.contains("Host", na=False)


def listed_but_not_live(failure: RowValues) -> int:
    """The part of what a failure lists as allocated that is in fact its request, or idle in private pools."""
    if failure.reason == Reason.COMPILED_FUNCTION:
        return failure.bytes or 0
    return failure.private_pool_bytes or 0


def _is_message_of(message: Budget, snapshot: Budget) -> bool:
    """PyTorch's message rounds its figures, and states the request as the segment that it would take."""
    pairs = [(message.request, segment_size(snapshot.request)), (message.reserved, snapshot.reserved)]
    return message.allocated is not None and all(math.isclose(*pair, rel_tol=0.01) for pair in pairs)


def _with_message(snapshot: Budget, message: Budget) -> Budget:
    """One failure, of which the message adds the GPU's size and all that the process held."""
    findings = pd.concat([snapshot.rows["findings"], message.rows["findings"]])
    figures = {name: getattr(message, name) for name in ("total", "total_is_measured", "whole_process")}
    return replace(snapshot, **figures, rows=snapshot.rows | {"findings": findings})


def budget_of(case: Case, run: pd.DataFrame) -> Budget:
    """At the first of these failures, which has a size."""
    failure = first(run)
    # Free memory changes by the moment, so only the failure's own figure counts.
    own_gpu = _of_gpu(matching(case.devices, source_id=failure.source_id, log_line=failure.log_line), failure)[-1:]
    is_measured = bool(own_gpu["total_bytes"].notna().any())
    gpu = own_gpu if is_measured else candidates(case, failure.source_id, failure.device, "total_bytes")
    if len(gpu) > 1:
        gpu = gpu.nlargest(1, "total_bytes")

    history = history_of(case, failure.source_id, failure.device)
    recorded = _recorded(history, failure)
    cited = _blocks(case, failure)[: 0 if history is not None and history.damage else None]
    rows = {"findings": run, "devices": gpu, "allocations": cited}
    blocks, free = cited, first(own_gpu).free_bytes if len(own_gpu) else None
    if recorded:
        rows["memory_events"] = recorded.history.events.take([recorded.failure.position])
    if recorded and recorded.room:
        blocks, free = layout.allocations_at(recorded.history, recorded.failure.position), recorded.failure.free
    unused = matching(blocks, state="cached")
    usable = _usable(unused, failure.bytes, recorded.failure.stream if recorded else None)["bytes"]
    private = failure.private_pool_bytes or 0
    allocated = max(int(matching(blocks, state="active")["bytes"].sum()) - listed_but_not_live(failure), 0)
    cached = int(usable.sum()) if len(usable) else None
    if recorded and not recorded.room:
        allocated, cached = _from_levels(recorded, allocated, cached)
    is_known = recorded or len(blocks) or failure.reason == Reason.RESERVED_AT_START
    return Budget(
        failure=failure,
        request=failure.bytes,
        total=first(gpu).total_bytes if len(gpu) else None,
        total_is_measured=is_measured,
        free=free,
        allocated=allocated if is_known else None,
        cached=cached,
        largest_cached=int(usable.max()) if len(usable) and blocks["address"].notna().all() else None,
        set_aside=private + int(unused["bytes"].sum() - usable.sum()),
        private=private + int(matching(unused, pool="private")["bytes"].sum()),
        whole_process=failure.process_bytes,
        allowed=failure.limit_bytes,
        rows=rows,
        recorded=recorded,
    )


def _recorded(history: History | None, finding: RowValues) -> Recorded | None:
    failure = None if history is None or history.damage else history.failure_of.get(finding.label)
    if history is None or failure is None:
        return None
    return Recorded(history, failure, room_at(history, failure) if history.is_snapshot else None)


def _from_levels(recorded: Recorded, allocated_at_end: int, cached_at_end: int | None) -> tuple[int, int | None]:
    """What was allocated and cached at the failure, for a history that has no segments."""
    history, position = recorded.history, recorded.failure.position
    allocated = int(history.live[position])
    if history.reserved is not None:
        return allocated, max(int(history.reserved[position]) - allocated, 0)
    return allocated, cached_at_end and max(cached_at_end + allocated_at_end - allocated, 0)


def _of_gpu(frame: pd.DataFrame, failure: RowValues) -> pd.DataFrame:
    if frame.empty:
        return frame
    if failure.device is None:
        return frame if frame["device"].nunique() <= 1 else frame[:0]
    return where(frame, frame["device"].fillna(failure.device) == failure.device)


def _blocks(case: Case, failure: RowValues) -> pd.DataFrame:
    """The totals in the failure's own message, a snapshot's blocks, or the buffers that the log named before it."""
    blocks = having(_of_gpu(matching(case.allocations, source_id=failure.source_id), failure), "bytes")
    stated = matching(blocks, log_line=failure.log_line)
    if len(stated) or failure.log_line is None:
        return stated
    failed_lines = matching(case.findings, source_id=failure.source_id, kind="out_of_memory")["log_line"]
    earlier = where(blocks, (blocks["log_line"] < failure.log_line) & ~blocks["log_line"].isin(failed_lines))
    named = having(earlier, "name").drop_duplicates("name", keep="last")
    # A program announces an allocation before it tries it.
    return named[:-1] if named["bytes"][-1:].eq(failure.bytes).any() else named


def _usable(unused: pd.DataFrame, request: int, stream: int | None) -> pd.DataFrame:
    """The blocks that are of the request's own pool and stream, as far as the evidence tells."""
    pool = "small" if request <= LARGEST_SMALL_BLOCK else "large"
    usable = where(unused, unused["pool"].isna() | (unused["pool"] == pool))
    return usable if stream is None else where(usable, usable["stream"].fillna(stream) == stream)
