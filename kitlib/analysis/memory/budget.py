"""Where a card's memory was when an allocation failed."""

from dataclasses import dataclass

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, having, matching, where
from kitlib.analysis.machines import candidates
from kitlib.analysis.selection import groups, once_per_case, reported
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import MIB

_LARGEST_SMALL_REQUEST = MIB
"""PyTorch serves requests up to this size from one pool, and larger ones from another."""
_LEAST_HEADROOM = 128 * MIB


@dataclass(frozen=True)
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
    whole_process: int | None
    allowed: int | None
    rows: dict[str, pd.DataFrame]

    @property
    def reserved(self) -> int:
        """All that the program's allocator holds."""
        return (self.allocated or 0) + (self.cached or 0) + self.set_aside

    @property
    def others(self) -> int | None:
        """What is in use on the card and is not known to be this process's."""
        if not self.total or self.free is None or self.allocated is None:
            return None
        return self.total - self.free - (self.whole_process or self.reserved)

    @property
    def had_room(self) -> bool:
        """Whether the card's free memory would surely have held the request.

        An allocator rounds a request up, the driver keeps some memory back, and the figure is read after the failure.
        """
        headroom = max(_LEAST_HEADROOM, (self.total or 0) // 100)
        return self.free is not None and self.free >= self.request + headroom


@once_per_case
def budgets(case: Case) -> list[Budget]:
    """One for each distinct failed request for device memory."""
    failures = having(reported(case, "out_of_memory"), "bytes")
    on_host = failures["api"].str.contains("Host", na=False)
    failures = where(failures, (failures["severity"] == "error") & (failures["space"] != "shared") & ~on_host)
    return [budget_of(case, run) for run in groups(failures, "source_id", "device", "bytes")]


def budget_of(case: Case, run: pd.DataFrame) -> Budget:
    """At the first of these failures, which has a size."""
    failure = first(run)
    # Free memory changes by the moment, so only the failure's own figure counts.
    own_card = _of_card(matching(case.devices, source_id=failure.source_id, log_line=failure.log_line), failure)[-1:]
    is_measured = bool(own_card["total_bytes"].notna().any())
    card = own_card if is_measured else candidates(case, failure.source_id, failure.device, "total_bytes")
    if len(card) > 1:
        card = card.nlargest(1, "total_bytes")

    blocks = _blocks(case, failure)
    events = _events_from(case, failure)
    allocated_since = _change(events, "alloc", "free")
    reserved_since = _change(events, "segment_alloc", "segment_free")
    unused = matching(blocks, state="cached")
    usable = _usable(unused, failure, events)["bytes"]
    # PyTorch's message counts the free blocks of private pools as allocated.
    private = failure.private_pool_bytes or 0
    allocated = None
    if len(blocks):
        allocated = max(int(blocks["bytes"][blocks["state"] == "active"].sum()) - allocated_since - private, 0)
    elif failure.reason == Reason.RESERVED_AT_START:
        allocated = 0
    return Budget(
        failure=failure,
        request=failure.bytes,
        total=first(card).total_bytes if len(card) else None,
        total_is_measured=is_measured,
        free=first(own_card).free_bytes if len(own_card) else None,
        allocated=allocated,
        cached=int(usable.sum()) - reserved_since + allocated_since if len(usable) else None,
        largest_cached=int(usable.max()) if len(usable) and blocks["address"].notna().all() else None,
        set_aside=private + int(unused["bytes"].sum() - usable.sum()),
        whole_process=failure.process_bytes,
        allowed=failure.limit_bytes,
        rows={"findings": run, "devices": card, "allocations": blocks},
    )


def _of_card(frame: pd.DataFrame, failure: RowValues) -> pd.DataFrame:
    if frame.empty:
        return frame
    if failure.device is None:
        return frame if frame["device"].nunique() <= 1 else frame[:0]
    return where(frame, frame["device"].fillna(failure.device) == failure.device)


def _blocks(case: Case, failure: RowValues) -> pd.DataFrame:
    """The totals in the failure's own message, a snapshot's blocks, or the buffers that the log named before it."""
    blocks = having(_of_card(matching(case.allocations, source_id=failure.source_id), failure), "bytes")
    stated = matching(blocks, log_line=failure.log_line)
    if len(stated) or failure.log_line is None:
        return stated
    failed_lines = matching(case.findings, source_id=failure.source_id, kind="out_of_memory")["log_line"]
    earlier = where(blocks, (blocks["log_line"] < failure.log_line) & ~blocks["log_line"].isin(failed_lines))
    named = having(earlier, "name").drop_duplicates("name", keep="last")
    # A program announces an allocation before it tries it.
    return named[:-1] if named["bytes"][-1:].eq(failure.bytes).any() else named


def _events_from(case: Case, failure: RowValues) -> pd.DataFrame:
    """The failure in the history, and all that followed it: a snapshot is taken some time later."""
    events = _of_card(matching(case.memory_events, source_id=failure.source_id), failure)
    if events.empty:
        return events
    moments = matching(events, action="oom", bytes=failure.bytes)["sequence"].dropna()
    return events[events["sequence"] >= moments.min()].sort_values("sequence") if len(moments) else events[:0]


def _change(events: pd.DataFrame, rise: str, fall: str) -> int:
    if events.empty:
        return 0
    sizes = events["bytes"]
    return int(sizes[events["action"] == rise].sum() - sizes[events["action"] == fall].sum())


def _usable(unused: pd.DataFrame, failure: RowValues, events: pd.DataFrame) -> pd.DataFrame:
    """The blocks that are of the request's own pool and stream, as far as the evidence tells."""
    pool = "small" if failure.bytes <= _LARGEST_SMALL_REQUEST else "large"
    usable = where(unused, unused["pool"].isna() | (unused["pool"] == pool))
    stream = first(events).stream if len(events) else None
    return usable if stream is None else where(usable, usable["stream"].fillna(stream) == stream)
