"""Undefined values: reads of what nothing has written, and shuffles from lanes that are not there."""

import math
from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, having, lowest, matching, where
from kitlib.analysis.languages import host_vocabulary, kernel_vocabulary
from kitlib.analysis.phrases import line_of, place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, once_per_case, reported, split_by
from kitlib.analysis.strides import BLOCK, LaunchShape, launch_of, launch_with_id
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.case.schema import ABSENT_LANE, RETURNED_LANE
from kitlib.units import format_bytes, plural

_BAD_ADDRESSES = ["invalid_access", "misaligned_access"]
_LAUNCHES_SEARCHED = 20


def early_return(case: Case) -> Iterator[Diagnosis]:
    """Threads return early, and others read the shared memory that they would have filled, or shuffle from them."""
    for run in split_by(matching(reported(case, "barrier"), subject=RETURNED_LANE), "source_id", "kernel"):
        yield _shuffle_diagnosis(
            run,
            "lanes that have returned",
            "Do not return before the shuffle. Keep every lane, and give those with no input a neutral value, as 0 is "
            "for a sum.",
        )
    returns = matching(case.findings, reason=Reason.LEFT_BEFORE_BARRIER)
    reads = matching(_reads(case), space="shared")
    for run in split_by(where(reads, reads["launch_id"].isin(returns["launch_id"].dropna())), "source_id", "kernel"):
        read = first(run)
        # If the blocks before have no such read, the return is what sets this one apart.
        left = matching(returns, launch_id=read.launch_id, **{axis: read[axis] for axis in BLOCK})
        if len(left):
            line = line_of(first(left).file, first(left).line)
            barrier = f"the barrier at {line}" if line else "a barrier"
            tile = read.alloc_name or "shared memory"
            yield Diagnosis(
                "high",
                f"{place(read)} reads parts of {tile} that threads which returned early did not fill.",
                f"{plural(count(left), 'thread').capitalize()} left before {barrier}, and "
                f"{plural(count(run), 'read')} in their blocks found no earlier write.",
                "Do not return before the barrier. Let every thread fill its part, with a neutral value where it has "
                "no input, and guard only the loads and stores of global memory.",
                {"findings": run},
            )


def absent_lane(case: Case) -> Iterator[Diagnosis]:
    """A shuffle reads a lane that its block or its mask lacks."""
    for run in split_by(matching(reported(case, "barrier"), subject=ABSENT_LANE), "source_id", "kernel"):
        launch = launch_of(case, run)
        if launch and launch.threads % 32:
            lanes = f"lanes that a block of {launch.threads:,} threads lacks"
            advice = "Launch a multiple of 32 threads, and give those with no input a neutral value, as 0 is for a sum."
        else:
            lanes = "lanes that take no part"
            advice = "Have all the lanes that are read take part, or use the result only where its lane is in the mask."
        yield _shuffle_diagnosis(run, lanes, advice)


def _shuffle_diagnosis(run: pd.DataFrame, lanes: str, advice: str) -> Diagnosis:
    shuffle = first(run)
    evidence = f"{plural(count(run), 'shuffle').capitalize()} gave an undefined value{_where_it_matters(shuffle)}."
    return Diagnosis("high", f"{place(shuffle)} shuffles from {lanes}.", evidence, advice, {"findings": run})


def _where_it_matters(finding: RowValues) -> str:
    line = line_of(finding.related_file, finding.related_line)
    return line and f". The value comes to matter at {line}"


def grid_too_small(case: Case) -> Iterator[Diagnosis]:
    """Every block of a launch wrote its full share of a buffer, and less than one more block's is left unwritten."""
    for run in _by_buffer(having(matching(_reads(case), space="global"), "offset", "alloc_bytes")):
        read = lowest(run, "offset")
        for launch, size in _even_writers(case, read):
            if shape := _shape_rounded_down(launch, read.alloc_bytes / size, read.offset / size):
                covered = _times([launch.sizes[f"block_{axis}"] * launch.sizes[f"thread_{axis}"] for axis in "xyz"])
                kernel = first(launch.row).kernel or "a launch"
                yield Diagnosis(
                    "high",
                    f"The grid of {kernel} is too small to fill {read.alloc_name or 'a buffer'}.",
                    f"It has {covered} threads, which write {format_bytes(size)} each, and the buffer has room for "
                    f"{shape}. {_reader(read)} reads the rest, from offset {read.offset:,}.",
                    f"Round the number of blocks up, as {host_vocabulary(case, read).rounded_up}, and guard the index.",
                    {"findings": run, "launches": launch.row},
                )
                break


def _even_writers(case: Case, read: RowValues) -> Iterator[tuple[LaunchShape, int]]:
    """The launches, latest first, that write a buffer from its start and equally in every thread; and how much."""
    writes = matching(case.accesses, source_id=read.source_id, access="write", space="global")
    writes = having(writes, "bytes", "min_offset", "max_offset")
    if read.launch_id is not None:
        writes = where(writes, writes["launch_id"] < read.launch_id)
    # Each launch calls a buffer by its own parameter's name, so it is known by what was written of it.
    for (launch_id, _), rows in list(writes.groupby(["launch_id", "buffer"]))[: -_LAUNCHES_SEARCHED - 1 : -1]:
        launch = launch_with_id(case, int(str(launch_id)))
        by_block = rows.groupby(list(BLOCK))["bytes"].sum()
        fits = rows["min_offset"].min() == 0 and rows["max_offset"].max() < read.alloc_bytes
        if launch and fits and len(by_block) == launch.blocks and by_block.nunique() == 1:
            size, remainder = divmod(int(by_block.iloc[0]), launch.threads)
            # Where a guard stops half of the threads, the bytes may still divide evenly; the stores do not.
            every_thread_stores = not rows["occurrences"].sum() % (launch.blocks * launch.threads)
            if size and not remainder and every_thread_stores:
                yield launch, size


def _shape_rounded_down(launch: LaunchShape, elements: float, first_unwritten: float) -> str | None:
    """The shape of so many elements that gives this grid if each axis is divided by the block's, if there is one."""
    steps = [launch.sizes[f"thread_{axis}"] for axis in "xyz"]
    width, height, depth = (step * launch.sizes[f"block_{axis}"] for step, axis in zip(steps, "xyz", strict=True))
    if height == depth == 1:
        fits = width <= first_unwritten and width < elements < width + steps[0]
        return f"{math.ceil(elements):,}" if fits else None
    shapes = (
        (columns, rows, elements / columns / rows)
        for columns in range(width, width + steps[0])
        for rows in range(height, height + steps[1])
    )
    for columns, rows, layers in shapes:
        is_whole = layers.is_integer() and depth <= layers < depth + steps[2]
        if is_whole and width <= first_unwritten and elements > width * height * depth:
            return _times([columns, rows, int(layers)])
    return None


def _times(sizes: list[int]) -> str:
    """Without the last ones that are 1."""
    while sizes[1:] and sizes[-1] == 1:
        sizes = sizes[:-1]
    return " × ".join(f"{size:,}" for size in sizes)


def read_before_write(case: Case) -> Iterator[Diagnosis]:
    """Memory is read that nothing has written."""
    for run in split_by(having(reported(case, reasons=(Reason.USED_BEFORE_SET,)), "subject"), "problem_id"):
        use = first(run)
        summary = f"The variable {use.subject} is used at {line_of(use.file, use.line)} before it is set."
        evidence = "The compiler warns of it, and may give it any value."
        yield Diagnosis("high", summary, evidence, "Give it a value where it is declared.", {"findings": run})
    for run in _by_buffer(_reads(case)):
        read = first(run)
        evidence = f"{plural(count(run), 'read')} found no earlier write"
        if run["offset"].notna().any() and read.alloc_bytes:
            evidence += f"; the lowest is at offset {run['offset'].min():,} of {format_bytes(read.alloc_bytes)}"
        elif read.address is not None:
            evidence += f"; the first is at {read.address:#x}"
        yield Diagnosis(
            "medium" if _is_by_host(read) else "high",
            f"{_reader(read)} reads {read.alloc_name or 'memory'} before it is written.",
            f"{evidence}{_where_it_matters(read)}.",
            kernel_vocabulary(case, read).initialise,
            {"findings": run},
        )


@once_per_case
def _reads(case: Case) -> pd.DataFrame:
    """A write that faulted, raced or was never launched leaves memory unwritten too, and is then the cause. But a
    bad address after such a read may have come from it."""
    reads = reported(case, "uninitialized_read")
    failures = reported(case, *_BAD_ADDRESSES, "race", "api_error", "barrier", "device_assert")
    failures = where(failures, ~failures["subject"].isin([ABSENT_LANE, RETURNED_LANE]))
    failures = where(failures, failures["source_id"].isin(matching(case.sources, format="run")["source_id"]))
    only_later = failures["finding_id"].where(failures["kind"].isin(_BAD_ADDRESSES), -1)
    first_failure = reads["source_id"].map(only_later.groupby(failures["source_id"]).min())
    is_addressed = reads["reason"].isin([Reason.REACHES_ADDRESS])
    return where(reads, first_failure.isna() | (is_addressed & (reads["finding_id"] < first_failure)).fillna(False))


def _by_buffer(reads: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """One buffer that is read on several lines has one cause. Where a log names none, each problem stands alone."""
    buffer = reads["alloc_address"].astype("string").where(reads["alloc_name"].notna() & reads["space"].eq("global"))
    named = buffer.fillna(reads["kernel"].astype("string") + " " + reads["alloc_name"])
    return split_by(reads.assign(buffer=named.fillna(reads["problem_id"].astype("string"))), "source_id", "buffer")


def _is_by_host(read: RowValues) -> bool:
    return read.thread_x is None and read.kernel is None


def _reader(read: RowValues) -> str:
    return "A copy" if _is_by_host(read) else place(read)
