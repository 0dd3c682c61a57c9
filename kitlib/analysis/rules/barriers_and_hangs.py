"""Threads that wait in vain: at a barrier that others miss, or in a loop that nothing ends."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import first, having, is_among, records, where
from kitlib.analysis.phrases import line_of, place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, reported, split_by
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural

_WHAT_HAPPENS = {
    Reason.SKIPPED_BARRIER: "went round the barrier while the rest of the block waited at it",
    Reason.SPLIT_BARRIER: "waited at another barrier than the rest of the block",
    Reason.DEADLOCK: "waited for others that never came",
}


def divergent_barrier(case: Case) -> Iterator[Diagnosis]:
    """Only some of the threads that a barrier waits for come to it. The races that this leaves follow from it."""
    barriers = reported(case, "barrier")
    races = reported(case, "race")
    for barrier in split_by(where(barriers, is_among(barriers["reason"], _WHAT_HAPPENS)), "kernel"):
        finding = first(barrier)
        alike = barrier[barrier["problem_id"] == finding.problem_id]
        # In a log the two come from separate runs of the tools, so nothing shows that one led to the other.
        is_same_launch = races["launch_id"].isin(barrier["launch_id"].dropna())
        follows = is_same_launch & races["reason"].isna() & races["space"].eq("shared")
        yield Diagnosis(
            "high",
            f"{place(finding)} has a barrier that only some of its threads reach.",
            f"{plural(count(alike), 'time').capitalize()}, a thread {_WHAT_HAPPENS[finding.reason]}.",
            "Move the barrier out of the branch or the loop whose condition differs between threads, and keep only the "
            "work inside it. In a warp's operation, name in the mask exactly the lanes that run it.",
            {"findings": pd.concat([barrier, where(races, follows.fillna(False))])},
        )


def endless_loop(case: Case) -> Iterator[Diagnosis]:
    """Every thread that is left goes round in a loop, and no memory changes."""
    hangs = reported(case, "hang")
    # A dump shows one moment, and not that nothing changes.
    for loops in split_by(where(hangs, ~is_among(hangs["reason"], [Reason.STILL_RUNNING])), "kernel"):
        loop = first(loops)
        lines = dict.fromkeys(line_of(each.file, each.line) for each in records(having(loops, "file", "line")))
        evidence = f"{plural(count(loops), 'thread')} came back to the same state with no memory changed"
        if loop.subject:
            advice = (
                f"Check that some thread sets {loop.subject}, and can get there: it must not wait at a barrier for "
                "the looping threads, hold a lock that it takes again, or be in a block that has yet to start."
            )
        else:
            advice = (
                "Check that the loop changes what its condition tests. If it waits for another thread, the flag must "
                "be volatile or atomic, or the compiler reads it only once."
            )
        yield Diagnosis(
            "high",
            f"{place(loop)} never ends: it loops on what no thread can change.",
            f"{evidence}, at {', '.join(lines)}." if lines else f"{evidence}.",
            advice,
            {"findings": loops},
        )
