"""Why a card ran out of memory."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import first, having, matching
from kitlib.analysis.grouping import own_frames
from kitlib.analysis.memory.budget import Budget, budgets
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import is_on, line_of, reported, source_of
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import GIB, format_bytes, plural

CONTEXT_BYTES = GIB
"""The most that a process costs on a card before it allocates anything."""

BEYOND_ANY_CARD = 1024 * GIB
"""More than three times the memory of the largest card."""

_STRETCHES = 5


def request_exceeds_device(case: Case) -> Iterator[Diagnosis]:
    """One request is larger than the whole card, or than any card."""
    for budget in budgets(case):
        request = format_bytes(budget.request)
        if budget.failure.reason == Reason.SIZE_AT_LEAST:
            request = f"more than {request}"
        if budget.request > BEYOND_ANY_CARD:
            is_sure = True
            summary = f"One request, for {request}, is larger than any card."
            evidence = f"No card has even {format_bytes(BEYOND_ANY_CARD)}; this is {budget.request:,} bytes."
        elif budget.total and budget.request > budget.total:
            is_sure = budget.total_is_measured
            summary = f"One request, for {request}, is larger than the whole card."
            evidence = f"{request} is {budget.request / budget.total:,.1f} × the card's {format_bytes(budget.total)}."
        else:
            continue
        yield Diagnosis(
            "high" if is_sure else "medium",
            summary,
            evidence,
            "Freeing memory cannot help. Look for a wrong shape, such as an unintended broadcast, or a size that is "
            "negative or was never set; or do the work in pieces.",
            budget.rows,
        )


def other_process(case: Case) -> Iterator[Diagnosis]:
    """Memory that is not the program's would have held the request."""
    for budget in budgets(case):
        others = budget.others
        if others is None or budget.total is None or budget.free is None or budget.had_room:
            continue
        certain = others if budget.whole_process else others - CONTEXT_BYTES
        is_large = certain >= max(budget.total // 10, GIB // 2)
        is_the_most_waste = others > (budget.cached or 0) + budget.set_aside
        if not (is_large and is_the_most_waste and budget.request <= budget.free + others):
            continue
        own = budget.total - budget.free - others
        own_part = f" − {format_bytes(own)} of this program's" if own else ""
        advice = (
            "Find the holder with nvidia-smi and stop it, or choose another card with CUDA_VISIBLE_DEVICES. "
            "An old notebook kernel is the usual one; a second framework in this process can be too."
        )
        if budget.failure.reason == Reason.RESERVED_AT_START:
            advice += f" To share the card, ask for less than {budget.free * 100 // budget.total}% of it."
        yield Diagnosis(
            "high" if budget.whole_process else "medium",
            f"Something else holds {format_bytes(others)} of the card.",
            f"{format_bytes(budget.total)} − {format_bytes(budget.free)} free{own_part} = {format_bytes(others)}, "
            f"with which the request for {format_bytes(budget.request)} would fit.",
            advice,
            budget.rows,
        )


def fragmentation(case: Case) -> Iterator[Diagnosis]:
    """The allocator holds enough unused memory for the request, but in pieces or for other pools and streams."""
    for budget in budgets(case):
        if budget.allocated is None or (budget.largest_cached or 0) >= budget.request:
            continue
        if budget.total_is_measured and budget.had_room and not budget.allowed:
            continue
        # Windows lets a pool outgrow the card, and then no arrangement of it would fit.
        if budget.total_is_measured and budget.allocated + budget.request > (budget.total or 0):
            continue
        unused = (budget.cached or 0) + budget.set_aside
        # Every pool wastes a little; a card that is simply full is not fragmented.
        is_enough = unused >= max(budget.request, budget.reserved // 20)
        # A pool gives its wholly unused segments back before it fails, so the rest is pinned between live blocks.
        free = 0 if is_enough or budget.allowed else budget.free or 0
        is_enough_with_free = unused >= max(free, budget.reserved // 5) and unused + free >= budget.request
        if not unused or not (is_enough or is_enough_with_free):
            continue
        with_free = f" with the card's free {format_bytes(free)}" if free else ""
        arithmetic = (
            f"{format_bytes(budget.reserved)} reserved − {format_bytes(budget.allocated)} allocated = "
            f"{format_bytes(unused)}, enough{with_free} for the request of {format_bytes(budget.request)}."
        )
        is_mostly_set_aside = budget.set_aside > (budget.cached or 0)
        yield _set_aside(budget, arithmetic) if is_mostly_set_aside else _in_pieces(case, budget, arithmetic)


def _in_pieces(case: Case, budget: Budget, arithmetic: str) -> Diagnosis:
    source = source_of(case, budget.failure)
    advice = "Allocate long-lived buffers first, and keep shapes the same from step to step."
    if not is_on(source, "expandable_segments") and not is_on(source, "cudaMallocAsync"):
        advice = f"From PyTorch 2.1, on Linux, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. {advice}"
    largest = f" Its largest piece is {format_bytes(budget.largest_cached)}." if budget.largest_cached else ""
    return Diagnosis(
        "high" if largest else "medium",
        f"Memory is fragmented: {format_bytes(budget.cached or 0)} is unused, but no "
        f"{format_bytes(budget.request)} of it is in one piece.",
        arithmetic + largest,
        advice,
        budget.rows,
    )


def _set_aside(budget: Budget, arithmetic: str) -> Diagnosis:
    if budget.failure.private_pool_bytes:
        where = "in private pools, such as those of CUDA graphs"
        arithmetic += " PyTorch's message counts that idle memory as allocated."
    else:
        where = "in other pools, or for other streams"
    return Diagnosis(
        "high",
        f"{format_bytes(budget.set_aside)} lies idle {where}, and the request cannot use it.",
        arithmetic,
        "Capture fewer CUDA graphs, let them share one pool, and delete those that are done with. "
        "Allocate on one stream, since each stream keeps the memory that it has freed.",
        budget.rows,
    )


def working_set_too_large(case: Case) -> Iterator[Diagnosis]:
    """The program's own live data, with the request, fills the card."""
    for budget in budgets(case):
        limit = budget.allowed or budget.total
        if not limit or budget.allocated is None or budget.failure.reason == Reason.RESERVED_AT_START:
            continue
        outside = (budget.whole_process or 0) - budget.reserved
        outside = outside if max(CONTEXT_BYTES, limit / 10) < outside < limit else 0
        needed = budget.allocated + outside + budget.request
        is_full = needed > 0.9 * limit
        if budget.free is not None and not budget.allowed:
            # A display and CUDA's context take up to half of a small card.
            is_most = needed > max(min(0.6 * limit, limit - CONTEXT_BYTES), limit / 2)
            is_crowded = is_most and budget.reserved - budget.allocated < limit / 20
            is_full = not budget.had_room and (is_full or is_crowded)
        if is_full:
            other_use = f" + {format_bytes(outside)} that this process holds outside its pool" if outside else ""
            rest = "" if needed > limit else ", which must also hold CUDA's context and the pool's slack"
            advice = "Use a smaller batch, model or number of threads, or a narrower type."
            if source_of(case, budget.failure).framework == "pytorch":
                advice += " Evaluate under torch.no_grad(), and checkpoint activations."
            yield Diagnosis(
                "high" if budget.total_is_measured and needed > 0.9 * limit else "medium",
                f"The program needs more memory than {'it is allowed' if budget.allowed else 'the card has'}.",
                f"{format_bytes(budget.allocated)} in use{other_use} + {format_bytes(budget.request)} asked for = "
                f"{format_bytes(needed)}, against {format_bytes(limit)}{rest}.",
                advice,
                budget.rows,
            )


def memory_growth(case: Case) -> Iterator[Diagnosis]:
    """The least that a call site holds rises in each of five stretches of the history."""
    sites = own_frames(case)
    site_of_stack = sites.groupby(["file", "line"], dropna=False).ngroup()
    for _, events in case.memory_events.groupby(["source_id", "device"], dropna=False):
        failed = matching(events, action="oom")
        steps = _steps(events[events["sequence"] < failed["sequence"].max()] if len(failed) else events)
        steps["site"] = steps["stack_id"].map(site_of_stack)
        held = steps.groupby("site")["change"].sum()
        for site in held[held > steps["change"].sum() / 20].nlargest(10).index:
            floors = _rising_floors(steps, steps["site"].eq(site).fillna(False), bool(len(failed)))
            if not floors:
                continue
            cited = events.loc[matching(steps, site=site).index]
            frame = first(sites[site_of_stack == site])
            event = first(events)
            failures = matching(reported(case, "out_of_memory"), source_id=event.source_id)
            yield Diagnosis(
                "high" if len(failed) else "medium",
                f"The memory allocated at {line_of(frame.file, frame.line) or frame.function} keeps growing.",
                f"Over {plural(_STRETCHES, 'stretch')} of the history, the least that it holds goes "
                f"{' → '.join(map(format_bytes, floors))}; it ends at {format_bytes(held[site])}.",
                "Find what keeps that line's results, such as a list, a cache or a loss that still has its graph. "
                "Keep .item() or .detach().cpu() instead.",
                {"findings": failures, "memory_events": cited},
            )


def _steps(events: pd.DataFrame) -> pd.DataFrame:
    """Allocations and their frees in order, each with its `change` in bytes and the stack that allocated it."""
    steps = having(events[events["action"].isin(["alloc", "free"])], "address", "bytes")
    steps = steps.sort_values("sequence")
    is_alloc = steps["action"] == "alloc"
    owner = steps["stack_id"].fillna(-1).where(is_alloc).groupby(steps["address"]).ffill()
    change = steps["bytes"].where(is_alloc, -steps["bytes"])
    # A history that was cut short starts with frees whose allocations it has lost.
    return pd.DataFrame({"stack_id": owner, "change": change}).dropna()


def _rising_floors(steps: pd.DataFrame, is_site: pd.Series, ran_out: bool) -> list[int]:
    """The least that the site holds in each stretch since its first allocation, if that is a leak's."""
    start = int(is_site.argmax())
    change = steps["change"].iloc[start:]
    is_site = is_site.iloc[start:]
    if len(change) < max(len(steps) // 3, _STRETCHES):
        return []
    stretch = pd.RangeIndex(len(change)) * _STRETCHES // len(change)
    floors = change.where(is_site, 0).cumsum().groupby(stretch).min()
    freed = -change.clip(upper=0)
    # Loading a model, or one pass through it, also climbs; a leak climbs while the work around it comes and goes.
    if freed[is_site].any():
        repeats = freed.sum() >= 2 * change.sum()
    else:
        repeats = freed.groupby(stretch).any().all() or (ran_out and change[is_site].nunique() == 1)
    return floors.tolist() if repeats and (floors.diff()[1:] > 0).all() else []
