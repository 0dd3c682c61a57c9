"""Why a GPU ran out of memory."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import first, having, matching, records
from kitlib.analysis.machines import candidates
from kitlib.analysis.memory import advice
from kitlib.analysis.memory.advice import sentences
from kitlib.analysis.memory.budget import Budget, budgets
from kitlib.analysis.memory.room import CONTEXT_BYTES, Room
from kitlib.analysis.phrases import line_of
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import groups, reported
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import GIB, format_bytes

BEYOND_ANY_GPU = 1024 * GIB
"""More than three times the memory of the largest GPU."""


def request_exceeds_device(case: Case) -> Iterator[Diagnosis]:
    """One request is larger than the whole GPU, or than any GPU."""
    for budget in budgets(case):
        request = format_bytes(budget.request)
        if budget.failure.reason == Reason.SIZE_AT_LEAST:
            request = f"more than {request}"
        if budget.request > BEYOND_ANY_GPU:
            is_sure = True
            summary = f"One request, for {request}, is larger than any GPU."
            evidence = f"No GPU has even {format_bytes(BEYOND_ANY_GPU)}; this is {budget.request:,} bytes."
        elif budget.total and budget.request > budget.total:
            is_sure = budget.total_is_measured
            summary = f"One request, for {request}, is larger than the whole GPU."
            evidence = f"{request} is {budget.request / budget.total:,.1f} × the GPU's {format_bytes(budget.total)}."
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
        fix = (
            "Find the holder with nvidia-smi and stop it, or choose another GPU with CUDA_VISIBLE_DEVICES. "
            "An old notebook kernel is the usual one; a second framework in this process can be too."
        )
        if budget.failure.reason == Reason.RESERVED_AT_START:
            fix += f" To share the GPU, ask for less than {budget.free * 100 // budget.total}% of it."
        yield Diagnosis(
            "high" if budget.whole_process else "medium",
            f"Something else holds {format_bytes(others)} of the GPU.",
            f"{format_bytes(budget.total)} − {format_bytes(budget.free)} free{own_part} = {format_bytes(others)}, "
            f"with which the request for {format_bytes(budget.request)} would fit.",
            fix,
            budget.rows,
        )


def fragmentation(case: Case) -> Iterator[Diagnosis]:
    """The allocator holds enough unused memory for the request, but in pieces or for other pools and streams."""
    for budget in budgets(case):
        free = _free_in_a_snapshot(case, budget, budget.room) if budget.room else _free_in_a_log(budget)
        if free is None:
            continue
        with_free = f" with the GPU's free {format_bytes(free)}" if free else ""
        arithmetic = (
            f"{format_bytes(budget.reserved)} reserved − {format_bytes(budget.allocated or 0)} allocated = "
            f"{format_bytes(budget.unused)}, enough{with_free} for the request of {format_bytes(budget.request)}."
        )
        is_mostly_set_aside = budget.set_aside > (budget.cached or 0)
        yield (_set_aside if is_mostly_set_aside else _in_pieces)(case, budget, arithmetic)


def _free_in_a_snapshot(case: Case, budget: Budget, room: Room) -> int | None:
    """The free memory that the request needs beside the pool's unused; None if fragmentation is not the cause."""
    lacking = max(budget.request - budget.unused, 0)
    if lacking > room.granted - budget.reserved or budget.unused < budget.reserved // 50:
        return None
    # Every pool wastes a little, so that is the cause only if a setting does better.
    if budget.unused < budget.reserved // 10 and not advice.setting(case, budget):
        return None
    return room.granted - budget.reserved if lacking else 0


def _free_in_a_log(budget: Budget) -> int | None:
    """As `_free_in_a_snapshot`, from totals alone."""
    if budget.allocated is None or (budget.largest_cached or 0) >= budget.request or not budget.unused:
        return None
    if budget.total_is_measured and budget.had_room and not budget.allowed:
        return None
    # Windows lets a pool outgrow the GPU, and then no arrangement of it would fit.
    if budget.total_is_measured and budget.allocated + budget.request > (budget.total or 0):
        return None
    # Every pool wastes a little; a GPU that is simply full is not fragmented.
    if budget.unused >= max(budget.request, budget.reserved // 20):
        return 0
    # A pool gives its wholly unused segments back before it fails, so the rest is pinned between live blocks.
    free = 0 if budget.allowed else budget.free or 0
    return free if budget.unused >= max(free, budget.reserved // 5, budget.request - free) else None


def _in_pieces(case: Case, budget: Budget, arithmetic: str) -> Diagnosis:
    largest = f"Its largest piece is {format_bytes(budget.largest_cached)}." if budget.largest_cached else ""
    layout = "Allocate long-lived buffers first, and keep shapes the same from step to step."
    return Diagnosis(
        "high" if largest else "medium",
        f"Memory is fragmented: {format_bytes(budget.unused)} is unused, but no "
        f"{format_bytes(budget.request)} of it is in one piece.",
        sentences(arithmetic, largest, advice.cap(budget)),
        sentences(advice.about_settings(case, budget), _if_nearly_full(case, budget) or layout),
        budget.rows,
    )


def _if_nearly_full(case: Case, budget: Budget) -> str:
    share = ((budget.allocated or 0) + budget.request) / budget.room.granted if budget.room else 0
    if share < 0.9:
        return ""
    warning = f"Live data takes {share:.0%} of what PyTorch could have, so a later request may still fail."
    return sentences(warning, advice.to_need_less(case, budget))


def _set_aside(case: Case, budget: Budget, arithmetic: str) -> Diagnosis:
    if 2 * budget.private > budget.set_aside:
        where = "in private pools, such as those of CUDA graphs"
        fix = "Capture fewer CUDA graphs, let them share one pool, and delete those that are done with."
    else:
        where = "in other pools, or for other streams"
        fix = "Allocate on one stream, since each stream keeps the memory that it has freed."
    as_told = "PyTorch's message counts that idle memory as allocated." if budget.failure.private_pool_bytes else ""
    return Diagnosis(
        "high",
        f"{format_bytes(budget.set_aside)} lies idle {where}, and the request cannot use it.",
        sentences(arithmetic, as_told, advice.cap(budget)),
        sentences(fix, advice.setting(case, budget)),
        budget.rows,
    )


def process_limit(case: Case) -> Iterator[Diagnosis]:
    """The GPU had room for the request, so the process has a cap that the snapshot does not state."""
    for budget in budgets(case):
        if not (budget.room and budget.room.is_capped):
            continue
        fix = (
            "Raise or remove the cap: look for torch.cuda.set_per_process_memory_fraction, a memory fraction or limit "
            "in the job's settings, or a quota of the scheduler. Or need less."
        )
        yield Diagnosis(
            "high",
            f"The process has a cap on its memory, though the GPU has {format_bytes(budget.free or 0)} free.",
            sentences(f"{advice.needs(budget)}.", advice.cap(budget), advice.by_role(budget)),
            sentences(fix, advice.to_need_less(case, budget), advice.setting(case, budget)),
            budget.rows,
        )


def working_set_too_large(case: Case) -> Iterator[Diagnosis]:
    """The program's own live data, with the request, fills the GPU."""
    yield from _compiled_functions(case)
    for budget in budgets(case):
        limit = budget.room.granted if budget.room else budget.allowed or budget.total
        if limit is None or budget.allocated is None or budget.failure.reason == Reason.RESERVED_AT_START:
            continue
        outside = (budget.whole_process or 0) - budget.reserved
        outside = outside if max(CONTEXT_BYTES, limit / 10) < outside < limit and not budget.room else 0
        needed = budget.allocated + outside + budget.request
        if not (budget.room or _is_full(budget, needed, limit)):
            continue
        against = f"{format_bytes(limit)} that PyTorch could have" if budget.room else format_bytes(limit)
        rest = "the pool's slack" if budget.room else "CUDA's context and the pool's slack"
        rest = "" if needed > limit else f", which must also hold {rest}"
        has = "the GPU has left for it" if budget.room else "it is allowed" if budget.allowed else "the GPU has"
        yield Diagnosis(
            "high" if (budget.total_is_measured or budget.room) and needed > 0.9 * limit else "medium",
            f"The program needs more memory than {has}.",
            sentences(f"{advice.needs(budget, outside)}, against {against}{rest}.", advice.by_role(budget)),
            sentences(advice.to_need_less(case, budget), advice.setting(case, budget)),
            budget.rows,
        )


def _compiled_functions(case: Case) -> Iterator[Diagnosis]:
    """XLA lists all that a function needs at once."""
    for run in groups(reported(case, reasons=(Reason.COMPILED_FUNCTION,)), "source_id", "log_line"):
        failure = first(run)
        buffers = matching(case.allocations, source_id=failure.source_id, log_line=failure.log_line)
        needed = int(buffers["bytes"].sum())
        total = candidates(case, failure.source_id, failure.device, "total_bytes")["total_bytes"].max()
        # With half of the GPU to spare, something else holds it.
        if not needed or (pd.notna(total) and needed < total / 2):
            continue
        evidence = f"Its buffers come to {format_bytes(needed)}"
        evidence += "." if pd.isna(total) else f", against the GPU's {format_bytes(total)}."
        for largest in records(having(buffers, "requested_bytes").nlargest(1, "bytes")):
            frames = records(matching(case.backtraces, stack_id=largest.stack_id), 1)
            place = "".join(f" from {line}" for frame in frames if (line := line_of(frame.file, frame.line)))
            evidence += f" The largest is {largest.name or 'one'}{place}, of {format_bytes(largest.bytes)}."
        yield Diagnosis(
            "medium" if pd.isna(total) else "high",
            "A compiled function needs more memory at once than the GPU has for it.",
            evidence,
            "Check the largest buffer's shape for an unintended broadcast. Else use a smaller batch, work through it "
            "in pieces, or recompute intermediate results, as jax.checkpoint does.",
            {"findings": run, "allocations": buffers},
        )


def _is_full(budget: Budget, needed: int, limit: int) -> bool:
    is_full = needed > 0.9 * limit > 0
    if budget.free is None or budget.allowed:
        return is_full
    # A display and CUDA's context take up to half of a small GPU.
    is_most = needed > max(min(0.6 * limit, limit - CONTEXT_BYTES), limit / 2)
    return not budget.had_room and (is_full or (is_most and budget.unused < limit / 20))
