"""Sizes and indices that did not fit in 32 bits."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import first, having, lowest, matching, records, where
from kitlib.analysis.languages import host_vocabulary, kernel_vocabulary
from kitlib.analysis.phrases import place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.rules.indices import faults_of, flat_faults
from kitlib.analysis.selection import MOST_GROUPS, count, groups, reported, source_of
from kitlib.analysis.strides import BLOCK, StridePattern, fault_runs, fit, launch_of
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.reference.vocabularies import CUDA
from kitlib.units import format_bytes, plural

WRAP = 2**32
_TEST_FIRST = "Test the index before subtracting from it, or make it signed."


def size_wrapped_32bit(case: Case) -> Iterator[Diagnosis]:
    """A buffer's size is what its launch needs, modulo 2³²."""
    faults = flat_faults(case)
    for run in fault_runs(where(faults, faults["offset"] >= faults["alloc_bytes"])):
        pattern = fit(run)
        if pattern and pattern.strides and min(pattern.strides.values()) >= 0 and any(pattern.strides.values()):
            yield from _wrapped_by_stride(case, run, pattern)
    if case.allocations["log_line"].notna().any() and len(case.launches):
        yield from _wrapped_by_another_run(case)


def _wrapped_by_stride(case: Case, run: pd.DataFrame, pattern: StridePattern) -> Iterator[Diagnosis]:
    fault = first(run)
    stride = min(stride for stride in pattern.strides.values() if stride)
    rows = {"findings": run}
    if launch := launch_of(case, run):
        needed = max(step * launch.sizes[axis] for axis, step in pattern.strides.items())
        if not pattern.strides.keys() & BLOCK:
            needed *= launch.blocks
        slack = needed // launch.blocks - 1 if launch.blocks > 1 else 0  # The last block may be partly idle.
        share = format_bytes(needed / launch.blocks / launch.threads)
        arithmetic = f"{plural(launch.blocks, 'block')} × {plural(launch.threads, 'thread')} × {share}"
        arithmetic += f" = {format_bytes(needed)}"
        rows["launches"] = launch.row
    else:
        # With no launch, only the reach of the faults tells the size, and it falls a little short.
        reach = int(run["offset"].max()) + stride
        is_the_only_problem = len(matching(case.findings, source_id=fault.source_id, caused_by=None)) == len(run)
        if is_the_only_problem:
            reach = max(reach, fault.alloc_bytes + stride * (source_of(case, fault).declared_errors or 0))
        slack = reach // 20
        needed = reach + slack
        arithmetic = f"The faults are {format_bytes(stride)} apart and reach {format_bytes(reach)}"
    intended = needed - (needed - fault.alloc_bytes) % WRAP
    if fault.alloc_bytes < WRAP <= intended and needed - intended <= slack and intended % stride == 0:
        yield Diagnosis(
            "high" if intended == needed else "medium",
            f"The size of {fault.alloc_name or 'a buffer'} wrapped at 32 bits, so {place(fault)} runs off its end.",
            f"{arithmetic}; the buffer has {format_bytes(fault.alloc_bytes)}, which is {format_bytes(intended)} "
            "modulo 2³².",
            host_vocabulary(case, fault).widen_size,
            rows,
        )


def _wrapped_by_another_run(case: Case) -> Iterator[Diagnosis]:
    """A program logs its launch and its allocation; a run that fitted in 32 bits gives the bytes per thread."""
    runs = _logged_runs(case)
    distinct = records(runs.drop_duplicates(["name", "bytes", "threads"]).head(MOST_GROUPS))
    for run in distinct:
        for model in distinct:
            share, remainder = divmod(model.bytes, model.threads)
            needed = run.threads * share
            if model.name == run.name and not remainder and needed >= WRAP and needed % WRAP == run.bytes:
                pair = runs.loc[[run.label, model.label]]
                yield Diagnosis(
                    "high",
                    f"The size of {run.name or 'a buffer'} wrapped at 32 bits: "
                    f"{format_bytes(needed)} became {format_bytes(run.bytes)}.",
                    f"{plural(run.grid_dim_x, 'block')} × {plural(run.block_dim_x, 'thread')} × {format_bytes(share)} "
                    f"= {format_bytes(needed)}; the log allocates {format_bytes(run.bytes)}, which is that modulo 2³². "
                    f"The {format_bytes(share)} comes from the run that allocates {format_bytes(model.bytes)} for "
                    f"{plural(model.threads, 'thread')}.",
                    CUDA.widen_size,
                    {"allocations": case.allocations.loc[pair.index], "launches": case.launches.loc[pair["launch"]]},
                )
                break


def _logged_runs(case: Case) -> pd.DataFrame:
    """Each logged allocation, with the launch logged last before it for the same GPU, or else first after it."""
    keys = ["source_id", "device", "log_line"]
    allocations = having(case.allocations[[*keys, "name", "bytes"]], "log_line", "bytes")
    launches = having(case.launches[[*keys, "grid_dim_x", "block_dim_x"]], "log_line", "grid_dim_x")
    lines = pd.concat([launches.assign(launch=launches.index), allocations]).sort_values("log_line", kind="stable")
    for fill in ("ffill", "bfill"):
        of_gpu = lines.groupby(["source_id", "device"], dropna=False)[["launch", "grid_dim_x", "block_dim_x"]]
        lines = lines.assign(**of_gpu.transform(fill))
    runs = having(lines.assign(threads=lines["grid_dim_x"] * lines["block_dim_x"]), "bytes", "threads")
    return runs[runs["threads"] > 0]


def index_overflow_32bit(case: Case) -> Iterator[Diagnosis]:
    """A fault lies where a 32-bit index lands once it has wrapped."""
    yield from _failed_overflow_checks(case)
    yield from _overflowed_subscripts(case)
    faults = having(flat_faults(case), "offset", "alloc_bytes")
    for run in fault_runs(where(faults, (faults["offset"] <= -WRAP // 16) | (faults["offset"] >= WRAP // 2))):
        fault = lowest(run, "offset")
        for element in (1, 2, 4, 8, 16):
            span = WRAP * element
            if -span // 2 <= fault.offset < 0 and fault.offset + span < fault.alloc_bytes:
                meant = f"+ {element} × 2³² = {fault.offset + span:,}, inside its {format_bytes(fault.alloc_bytes)}"
                cause = "a signed index passed 2³¹ and went negative"
            elif fault.bytes == element and fault.alloc_bytes < span // 2 and 0 < span - fault.offset <= 1024 * element:
                meant = f"− {element} × 2³² = {fault.offset - span:,}, just before its start"
                cause = "an unsigned index went below zero and wrapped"
            else:
                continue
            yield Diagnosis(
                "high" if fault.offset < -0.45 * span else "medium",
                f"{place(fault)} overflows a 32-bit index: {cause}.",
                f"The access is at offset {fault.offset:,} of {fault.alloc_name or 'the buffer'}; that {meant}.",
                kernel_vocabulary(case, fault).widen_index if fault.offset < 0 else _TEST_FIRST,
                {"findings": run},
            )
            break


def _failed_overflow_checks(case: Case) -> Iterator[Diagnosis]:
    for run in groups(reported(case, reasons=(Reason.OVERFLOW_CHECK,))):
        summary = f"{place(first(run))} overflows a 32-bit integer."
        evidence = f"The compiler's check for that failed {plural(count(run), 'time')}."
        yield Diagnosis("high", summary, evidence, kernel_vocabulary(case, first(run)).widen_index, {"findings": run})


def _overflowed_subscripts(case: Case) -> Iterator[Diagnosis]:
    """Numba counts a negative index from the end, so the address may well be inside the buffer."""
    for run in fault_runs(reported(case, reasons=(Reason.INDEX_OVERFLOW,))):
        if faults := faults_of(run):
            fault = min(faults, key=lambda each: each.position)
            yield Diagnosis(
                "high" if fault.position < -0.45 * WRAP else "medium",
                f"{place(first(run))} overflows a 32-bit index: a signed index passed 2³¹ and went negative.",
                f"{fault}: that index + 2³² = {fault.position + WRAP:,}, which is inside the axis.",
                kernel_vocabulary(case, fault.row).widen_index,
                {"findings": run},
            )
