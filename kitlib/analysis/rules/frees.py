"""Frees that are wrong or missing."""

from collections.abc import Iterator

from kitlib.analysis.frame_rows import first, matching
from kitlib.analysis.phrases import api_call, line_of, place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, groups, reported
from kitlib.analysis.sites import host_frame
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import format_bytes, plural

_BAD_FREES = {
    Reason.FREED: (
        "frees {} a second time",
        "Give the buffer one owner. A class that frees in its destructor must not be copied: delete its copy "
        "constructor, or pass it by reference.",
    ),
    Reason.INNER_POINTER: (
        "frees a pointer into the middle of {}",
        "Keep the pointer that the allocation gave, and free that one. Do arithmetic on a copy of it.",
    ),
    Reason.WRONG_FREE: (
        "frees {} with the wrong call",
        "Use cudaFreeHost for cudaMallocHost and cudaHostAlloc, and cudaFree for cudaMalloc and cudaMallocManaged.",
    ),
    Reason.NOT_ALLOCATED: (
        "frees memory that is not its to free",
        "Free memory on the side that allocated it, with the call that goes with its allocation. Set a pointer to "
        "null where it is declared.",
    ),
}
_UNKNOWN_BAD_FREE = (
    "frees a pointer that is not a live allocation",
    "Look for a second free of the same buffer, or for a pointer that was moved after it was allocated.",
)


def bad_free(case: Case) -> Iterator[Diagnosis]:
    """A free is given a pointer that is not the start of a live allocation of its kind."""
    for run in groups(reported(case, "invalid_free"), "reason"):
        free = first(run)
        action, advice = _BAD_FREES.get(free.reason, _UNKNOWN_BAD_FREE)
        evidence = f"{plural(count(run), 'free')} failed."
        if free.reason == Reason.INNER_POINTER and None not in (free.offset, free.alloc_bytes):
            evidence += f" The pointer is at offset {free.offset:,} of {free.alloc_bytes:,} bytes, and must be at 0."
        earlier = matching(case.memory_events, source_id=free.source_id, address=free.alloc_address, action="free")
        if free.reason == Reason.FREED and len(earlier) and (frame := host_frame(case, first(earlier).stack_id)):
            caller = host_frame(case, first(earlier).stack_id, skip=1)
            called = f", called from {line_of(caller.file, caller.line)}" if caller else ""
            evidence += f" The first free was at {line_of(frame.file, frame.line)}{called}."
        subject = place(free) if free.kernel else api_call(free)
        summary = f"{subject} {action.format(free.alloc_name or 'a buffer')}."
        yield Diagnosis("high", summary, evidence, advice, {"findings": run})


def leak(case: Case) -> Iterator[Diagnosis]:
    """Memory was still allocated when the program ended."""
    for run in groups(reported(case, "leak")):
        leaked = first(run)
        line = line_of(leaked.file, leaked.line)
        total = int((run["bytes"] * run["occurrences"].fillna(1)).sum())
        evidence = f"{plural(count(run), 'allocation')}, of {format_bytes(total)} in all, outlived the program."
        rows = {"findings": run}
        made = case.allocations[case.allocations["stack_id"].isin(run["stack_id"].dropna())]
        if len(made) > count(run):
            evidence += f" That line made {len(made):,}, so {len(made) - count(run):,} did get freed."
            rows["allocations"] = made
        yield Diagnosis(
            "high",
            f"Memory that is allocated at {line} is never freed." if line else "Memory is never freed.",
            evidence,
            "Free each buffer before its pointer is overwritten or goes out of scope, on early returns too. In a "
            "loop, allocate once before it.",
            rows,
        )
