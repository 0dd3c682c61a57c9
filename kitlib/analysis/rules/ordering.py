"""Accesses that nothing orders."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import first, group_numbers, having, matching, where
from kitlib.analysis.languages import kernel_vocabulary
from kitlib.analysis.phrases import line_of, place, thread_of
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, groups, hazards_of, reported, spans_blocks, split_by
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural

_FENCE_REASONS = (Reason.MISSING_RELEASE, Reason.MISSING_ACQUIRE)
_NO_BARRIER_FIXES = [
    Reason.AFTER_RELEASE,
    Reason.ASYNC_COPY,
    Reason.NARROW_SCOPE,
    Reason.READ_ONLY_CACHE,
    Reason.UNORDERED_STREAMS,
]


def missing_wait(case: Case) -> Iterator[Diagnosis]:
    """Memory is used while an asynchronous copy to it is still in flight."""
    for race in _by_stretch(case, matching(reported(case, "race"), reason=Reason.ASYNC_COPY)):
        hazards = hazards_of(case, race)
        finding = first(race)
        yield Diagnosis(
            "high",
            f"{place(finding)} uses {finding.alloc_name or 'shared memory'} before its asynchronous copy is done.",
            _describe(case, race, hazards),
            "Wait for the copy first: __pipeline_wait_prior(), pipeline.consumer_wait() or cp.async.wait_group, with a "
            "count that takes in this copy's group. A barrier alone does not wait for it. If other threads read the "
            "data, put __syncthreads() after the wait.",
            {"findings": race, "hazards": hazards},
        )


def missing_fence(case: Case) -> Iterator[Diagnosis]:
    """Data is handed over by a flag or a lock with no fence on one side, or with one of too narrow a scope."""
    if reported(case, reasons=_FENCE_REASONS).empty:
        return
    races = reported(case, "race")
    for race in _by_buffer(where(races, ~races["reason"].isin(_NO_BARRIER_FIXES))):
        unfenced = where(race, race["reason"].isin(_FENCE_REASONS))
        if unfenced.empty:
            continue
        narrow = having(unfenced, "related_line")
        finding = first(narrow if len(narrow) else unfenced)
        words = kernel_vocabulary(case, finding)
        if len(narrow):
            fault = (
                f"a fence ({line_of(finding.related_file, finding.related_line)}) that does not reach the other block"
            )
            advice = words.advice("widen_fence")
        else:
            fault = "no fence"
            # With no release there is nothing to acquire, so a missing acquire does not show until that is fixed.
            advice = words.advice("release" if unfenced["reason"].eq(Reason.MISSING_RELEASE).any() else "acquire")
        yield Diagnosis(
            "high",
            f"{place(finding)} hands {finding.alloc_name or 'data'} over by a flag or a lock with {fault}.",
            _describe(case, race, hazards_of(case, unfenced)),
            advice,
            {"findings": race, "hazards": hazards_of(case, race)},
        )


def needs_atomic(case: Case) -> Iterator[Diagnosis]:
    """Several threads read, change and write back one element; or their atomic has too narrow a scope."""
    races = reported(case, "race")
    for race in _by_buffer(matching(races, reason=Reason.NARROW_SCOPE)):
        hazards = hazards_of(case, race)
        yield Diagnosis(
            "high",
            f"{place(first(race))} shares {first(race).alloc_name} between blocks with an atomic of a block's scope.",
            _describe(case, race, hazards),
            kernel_vocabulary(case, first(race)).device_scope,
            {"findings": race, "hazards": hazards},
        )
    for race in _by_buffer(matching(races, reason=None)):
        hazards = hazards_of(case, race)
        updates = where(hazards, _is_lost_update(hazards))
        if updates.empty:
            continue
        race = where(race, race["finding_id"].isin(updates["finding_id"]))
        finding = first(race)
        words = kernel_vocabulary(case, finding)
        memory = finding.alloc_name or "shared memory"
        yield Diagnosis(
            "high",
            f"{place(finding)} updates one element of {memory} from several {words.worker}s.",
            _describe(case, race, updates),
            f"Each {words.worker} reads the old value and writes its own, so updates are lost. Use an atomic, such as "
            f"{words.atomic_add}, or give each {words.worker} an element of its own and reduce those.",
            {"findings": race, "hazards": hazards_of(case, race)},
        )


def missing_barrier(case: Case) -> Iterator[Diagnosis]:
    """Threads of a block share memory with nothing to order them."""
    races = _races_in(case, "shared")
    for race in _by_stretch(case, where(races, ~races["reason"].isin(_NO_BARRIER_FIXES))):
        hazards = hazards_of(case, race)
        # No barrier can part the threads that write one word from one statement; they need an atomic.
        if _writes_collide(hazards).any():
            hazards = where(hazards, ~_one_statement(hazards))
        if hazards.empty:
            continue
        race = where(race, race["finding_id"].isin(hazards["finding_id"]))
        pair = first(hazards)
        if _one_statement(hazards).all():
            advice = "Put a barrier after each step of the loop, or between the read and the write"
        else:
            advice = "Put a barrier between the two accesses and, in a loop, before the next round's write"
        # racecheck reports a race within one warp as a warning.
        words = kernel_vocabulary(case, first(race))
        if (race["severity"] == "warning").all():
            barrier = f"{words.warp_barrier} will do, as the threads share a warp"
        else:
            barrier = f"{words.barrier}, where every thread of the block reaches it"
        yield Diagnosis(
            "high" if "read" in (pair.first_access, pair.second_access) else "medium",
            f"{place(first(race))} uses shared memory with no barrier between its threads.",
            _describe(case, race, hazards),
            f"{advice}: {barrier}.",
            {"findings": race, "hazards": hazards},
        )


def global_race(case: Case) -> Iterator[Diagnosis]:
    """Threads share global memory with nothing to order them, or any memory outside its lock."""
    yield from _after_release(case)
    races = _races_in(case, "global")
    for race in _by_buffer(where(races, ~races["reason"].isin([Reason.UNORDERED_STREAMS]))):
        hazards = hazards_of(case, race)
        finding = first(race)
        words = kernel_vocabulary(case, finding)
        if race["reason"].isin([Reason.READ_ONLY_CACHE]).any():
            advice = (
                "__ldg() and a const __restrict__ pointer promise that the launch does not write the data, and no "
                "barrier makes up for that. Read it through a plain pointer, or write to another buffer."
            )
        elif _writes_collide(hazards).any():
            advice = words.own_elements
        else:
            advice = words.advice("between_blocks" if spans_blocks(hazards).any() else "within_block")
        yield Diagnosis(
            "high",
            f"{place(finding)} races on {finding.alloc_name or 'a buffer'} in global memory.",
            _describe(case, race, hazards),
            advice,
            {"findings": race, "hazards": hazards},
        )


def _after_release(case: Case) -> Iterator[Diagnosis]:
    for race in _by_buffer(reported(case, reasons=(Reason.AFTER_RELEASE,))):
        hazards = hazards_of(case, race)
        finding = first(race)
        late = line_of(first(hazards).first_file, first(hazards).first_line) if len(hazards) else ""
        yield Diagnosis(
            "high",
            f"{finding.kernel or 'A kernel'}{late and f' ({late})'} uses {finding.alloc_name or 'memory'} after it has "
            "freed the lock or set the flag.",
            _describe(case, race, hazards),
            "Move that access before the write that frees the lock or sets the flag. No fence makes up for its place.",
            {"findings": race, "hazards": hazards},
        )


def _races_in(case: Case, space: str) -> pd.DataFrame:
    races = reported(case, "race")
    return where(races, races["finding_id"].isin(matching(case.hazards, space=space)["finding_id"]))


def _by_buffer(races: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """One kernel's races on one buffer. Where a log names no buffer, each problem stands alone."""
    if races.empty:
        return
    subject = races["alloc_name"].fillna(races["problem_id"].astype("string"))
    yield from split_by(races.assign(subject=subject), "kernel", "subject")


def _by_stretch(case: Case, races: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """One kernel's races whose stretches of source overlap, so that one barrier or wait would part them all."""
    if races["problem_id"].nunique() < 2:
        yield from groups(races)
        return
    hazards = hazards_of(case, races)
    hazards = where(hazards, hazards["first_file"] == hazards["second_file"])
    lines = hazards[["first_line", "second_line"]]
    stretches = races[["kernel", "file", "problem_id"]].assign(
        start=races["finding_id"].map(lines.min(axis=1).groupby(hazards["finding_id"]).min()),
        stop=races["finding_id"].map(lines.max(axis=1).groupby(hazards["finding_id"]).max()),
    )
    problems = stretches.groupby("problem_id").agg({"kernel": "first", "file": "first", "start": "min", "stop": "max"})
    problems = problems.sort_values(["kernel", "file", "start"])
    kernel = problems.groupby(["kernel", "file"], dropna=False).ngroup()
    reach = problems["stop"].groupby(kernel).cummax().groupby(kernel).shift()
    stretch = (~problems["start"].le(reach).fillna(False).astype(bool)).cumsum()
    yield from split_by(races.assign(stretch=races["problem_id"].map(stretch)), "stretch")


def _one_statement(hazards: pd.DataFrame) -> pd.Series:
    same_file = hazards["first_file"].eq(hazards["second_file"]).astype("boolean")
    same_line = same_file & (hazards["first_line"] == hazards["second_line"])
    return same_line.fillna(hazards["first_pc"] == hazards["second_pc"]).fillna(False)


def _writes_collide(hazards: pd.DataFrame) -> pd.Series:
    return _one_statement(hazards) & (hazards["first_access"] == "write") & (hazards["second_access"] == "write")


def _is_lost_update(hazards: pd.DataFrame) -> pd.Series:
    """The hazards of threads that write one element from one statement, if they also read it, and those reads'."""
    collides = _writes_collide(hazards)
    has_read = hazards["first_access"].eq("read") | hazards["second_access"].eq("read")
    writing_line = hazards["first_line"].where(hazards["first_access"].ne("read"), hazards["second_line"])
    meets_collision = has_read & writing_line.isin(hazards["first_line"][collides].dropna())
    # The engine's hazards say who touched which address. A log's may give only the lines.
    who = ["address", *(f"second_{unit}_{axis}" for unit in ("thread", "block") for axis in "xyz")]
    toucher = pd.Series(group_numbers(hazards, who), hazards.index)
    reads_first = hazards["second_access"].eq("read") & hazards["address"].notna() & toucher.isin(toucher[collides])
    reads = (meets_collision & (_one_statement(hazards) | reads_first)).fillna(False)
    return reads | (collides & hazards["first_line"].isin(writing_line[reads])) | _both_update(hazards, who)


def _both_update(hazards: pd.DataFrame, who: list[str]) -> pd.Series:
    """Each of two threads reads the element that the other writes. After a barrier, the writes show no clash."""
    other = [f"first_{unit}_{axis}" for unit in ("thread", "block") for axis in "xyz"]
    pair = pd.Series(group_numbers(hazards, who + other), hazards.index)
    is_known = hazards["address"].notna() & hazards["first_thread_x"].notna()
    read_first, read_second = (pair[hazards[f"{side}_access"].isin(["read"])] for side in ("first", "second"))
    return is_known & pair.isin(read_first) & pair.isin(read_second)


def _describe(case: Case, race: pd.DataFrame, hazards: pd.DataFrame) -> str:
    """The total is the findings', which is exact however they were folded, and is what the table of problems has."""
    total = plural(count(race), "conflict")
    if hazards.empty:
        return f"The report has {total}."
    pair = first(hazards)
    vocabulary = kernel_vocabulary(case, first(race))
    units = dict(list(vocabulary.units.items())[: None if spans_blocks(hazards).any() else 1])

    def access(side: str) -> str:
        words = [f"the {vocabulary.noun(pair[f'{side}_access'])}"]
        if thread := thread_of(pair, units, f"{side}_"):
            words.append(f"by {thread}")
        if line := line_of(pair[f"{side}_file"], pair[f"{side}_line"]):
            words.append(f"at {line}")
        return " ".join(words)

    return f"Nothing orders {access('first')} and {access('second')}; {total} in all."
