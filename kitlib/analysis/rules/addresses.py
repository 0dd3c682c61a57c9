"""Accesses at the wrong address."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, distinct_values, first, having, lowest, matching, where
from kitlib.analysis.languages import host_vocabulary, kernel_vocabulary
from kitlib.analysis.phrases import first_few, line_of, place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.rules.indices import flat_faults, same_thread_again
from kitlib.analysis.rules.tensors import unmasked_overruns
from kitlib.analysis.selection import count, groups, reported, split_by
from kitlib.analysis.sites import own_frames
from kitlib.analysis.strides import AXES, ONE_LAUNCH, StridePattern, fault_runs, fit, launch_of
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.reference.ownership import is_own_code
from kitlib.reference.vocabularies import CUDA
from kitlib.units import KIB, MIB, format_bytes, plural

_ECC_XIDS = [48, 63, 64]
"""Their addresses are places in the GPU's memory, and not pointers."""


def use_after_free(case: Case) -> Iterator[Diagnosis]:
    """Memory is accessed after it was freed."""
    faults = reported(case, reasons=(Reason.FREED,))
    for run in groups(where(faults, faults["kind"] != "invalid_free"), "source_id"):
        fault = first(run)
        buffer = fault.alloc_name or "a buffer"
        size = "" if fault.alloc_bytes is None else f" of {format_bytes(fault.alloc_bytes)}"
        events = matching(case.memory_events, source_id=fault.source_id, address=fault.alloc_address, action="free")
        sites = having(own_frames(case).reindex(events["stack_id"].dropna()), "line")
        freed_at = f" at {line_of(first(sites).file, first(sites).line)}" if len(sites) else ""
        yield Diagnosis(
            "high",
            f"{place(fault) if fault.kernel else fault.api or 'The program'} uses {buffer} after it was freed.",
            f"The buffer{size} was freed{freed_at}, and then accessed {plural(count(run), 'time')}.",
            host_vocabulary(case, fault).keep_alive,
            {"findings": run, "memory_events": events},
        )


def null_pointer(case: Case) -> Iterator[Diagnosis]:
    """A global access is at address 0, or at a small index from it."""
    faults = having(reported(case, "invalid_access", "uvm_fault", "xid"), "address")
    faults = where(faults, faults["address"] < 64 * MIB)
    if faults.empty:
        return
    # Shared and local addresses are small by nature, and 32-bit GPUs put real buffers from 64 KiB up.
    faults = where(faults, ~faults["space"].isin(["shared", "local", "constant"]) & ~faults["xid"].isin(_ECC_XIDS))
    # A page fault of the copy, video or host engine is not a kernel's.
    faults = where(faults, ~faults["reason"].isin([Reason.OTHER_ENGINE]))
    far_from_any_buffer = (faults["offset"] < -(2**32)).fillna(False)
    near_zero = (faults["address"] < 64 * KIB) & faults["alloc_name"].isna()
    for run in groups(where(faults, near_zero | far_from_any_buffer), "source_id"):
        fault = lowest(run, "address")
        evidence = f"The lowest faulting address on record is {fault.address:#x}"
        evidence += f", only {format_bytes(fault.address)} past null." if fault.address else "."
        failed = matching(reported(case, "out_of_memory"), source_id=fault.source_id)
        if (failed["finding_id"] < fault.finding_id).any():
            evidence += " An allocation failed before it."
        yield Diagnosis(
            "high" if fault.space and fault.address < 4 * KIB else "medium",
            f"{place(fault)} uses a null pointer.",
            evidence,
            kernel_vocabulary(case, fault).null_pointer,
            {"findings": run},
        )


def dangling_argument(case: Case) -> Iterator[Diagnosis]:
    """The replay of a core dump follows a pointer that the kernel was given, into none of the dump's memory."""
    dangling = reported(case, reasons=(Reason.DANGLING_ARGUMENT,))
    for faults in split_by(having(dangling, "subject", "address", "alloc_address", "offset"), "launch_id"):
        fault = lowest(faults, "offset")
        names = distinct_values(faults["subject"])
        others = f" Nor does it have any for {first_few([name for name in names if name != fault.subject], 3)}."
        yield Diagnosis(
            "medium",
            f"{place(fault)} was given {fault.subject}, a pointer to no memory of the GPU.",
            f"{fault.subject} is {fault.alloc_address:#x}, and the dump has no memory there. The faults start at "
            f"{fault.alloc_address:#x} + {fault.offset:,} = {fault.address:#x}.{others if len(names) > 1 else ''}",
            "Check that the buffer was not freed before the launch, as one is that a CUDA graph has outlived, and that "
            "it is not the host's or another GPU's. A dump also lacks memory from cudaMallocAsync or cuMemMap.",
            {"findings": faults},
        )


def missing_bounds_guard(case: Case) -> Iterator[Diagnosis]:
    """The faults start right at the end of a buffer. Those that start in the same thread lack the same guard."""
    yield from unmasked_overruns(case)
    faults = flat_faults(case)
    by_first_thread: dict[object, list[tuple[RowValues, Diagnosis]]] = {}
    for run in fault_runs(where(faults, faults["offset"] + faults["bytes"] > faults["alloc_bytes"])):
        if diagnosis := _past_the_end(case, run):
            fault = lowest(run, "offset")
            thread = tuple(fault[column] for column in (*ONE_LAUNCH, "kernel", *AXES))
            by_first_thread.setdefault(fault.label if fault.thread_x is None else thread, []).append((fault, diagnosis))
    for (_, diagnosis), *others in by_first_thread.values():
        if others:
            fault = others[0][0]
            place_of_next = " at ".join(filter(None, [fault.alloc_name or "a buffer", line_of(fault.file, fault.line)]))
            findings = pd.concat([diagnosis.rows["findings"], *(other.rows["findings"] for _, other in others)])
            evidence = diagnosis.evidence + same_thread_again(place_of_next, len(others))
            diagnosis = replace(diagnosis, evidence=evidence, rows=diagnosis.rows | {"findings": findings})
        yield diagnosis


def _past_the_end(case: Case, run: pd.DataFrame) -> Diagnosis | None:
    fault = lowest(run, "offset")
    pattern = fit(run)
    step = pattern.smallest_step if pattern else None
    stride = step or fault.bytes
    start, end = _overrun(case, run, pattern, stride)
    if start - fault.alloc_bytes >= stride or _may_be_a_freed_neighbour(run, fault):
        return None
    past = end - fault.alloc_bytes
    evidence = (
        f"The buffer has {fault.alloc_bytes:,} bytes and the faults start at offset {start:,}: "
        f"{plural(count(run), 'access')} of {format_bytes(fault.bytes)}, up to {format_bytes(past)} past its end."
    )
    rows = {"findings": run}
    if step and (launch := launch_of(case, run)):
        evidence += (
            f" The launch has {launch.blocks:,} × {launch.threads:,} = {launch.blocks * launch.threads:,} threads"
            f" for {plural(fault.alloc_bytes // stride, 'element')} of {format_bytes(stride)}."
        )
        rows["launches"] = launch.row
    if _is_inside_library(case, fault):
        advice = (
            "The access is in a library's code, so check what your call gives it: each range must fit its buffer, "
            "and the output needs room for every result."
        )
    elif fault.reason == Reason.DYNAMIC_SHARED:
        advice = f"Give it {end:,} bytes, as {host_vocabulary(case, fault).dynamic_shared}; or guard the index."
    elif past < fault.alloc_bytes or past <= fault.bytes or fault.element_bytes:
        advice = kernel_vocabulary(case, fault).guard
    else:
        advice = "The overrun is as large as the buffer: check its size (bytes or elements?), then guard the index."
    who = "Host code" if fault.reason == Reason.HOST_OVERRUN else place(fault)
    summary = f"{who} runs past the end of {fault.alloc_name or 'a buffer'}."
    return Diagnosis("high", summary, evidence, advice, rows)


def _is_inside_library(case: Case, fault: RowValues) -> bool:
    """Whether the user's code only called the library that launched the kernel, as with `thrust::copy`."""
    frames = having(matching(case.backtraces, stack_id=fault.stack_id), "line")
    is_own = is_own_code(frames["file"])
    on_device = frames["side"].isin(["device"])
    return bool(on_device.any() and is_own.any() and not is_own[on_device].any())


def _overrun(case: Case, run: pd.DataFrame, pattern: StridePattern | None, stride: int) -> tuple[int, int]:
    """The offsets at which the faults start and end. Folded findings keep one example; `accesses` keeps the range."""
    fault = lowest(run, "offset")
    start = fault.offset
    last = int(run["offset"].max())
    if count(run) > len(run) and fault.launch_id is not None:
        ranges = matching(case.accesses, launch_id=fault.launch_id, buffer=fault.alloc_name, access=fault.access)
        ranges = ranges[(ranges["faults"] > 0) & (ranges["max_offset"] + fault.bytes > fault.alloc_bytes)]
        # An access inside a library's function is counted on that function's line.
        on_its_line = matching(ranges, line=fault.line)
        ranges = on_its_line if len(on_its_line) else ranges
        is_outside = ranges["min_offset"] + fault.bytes > fault.alloc_bytes
        start = min([start, *ranges["min_offset"][is_outside].nsmallest(1)])
        last = max([last, *ranges["max_offset"].nlargest(1)])
        if pattern and not is_outside.all():
            # A block crosses the end, and its first fault is the pattern's first step beyond it.
            start -= (start + fault.bytes - fault.alloc_bytes - 1) // stride * stride
    return int(start), int(last) + fault.bytes


def _may_be_a_freed_neighbour(run: pd.DataFrame, fault: RowValues) -> bool:
    """A log names only the nearest live buffer. The next one, since freed, would start where that one ends."""
    from_first_thread = all(fault[axis] == 0 for axis in AXES) and run["thread_x"].nunique() > 1
    return from_first_thread and fault.alloc_name is None and fault.alloc_bytes % 256 == 0


def misaligned_pointer(case: Case) -> Iterator[Diagnosis]:
    """An address is not a multiple of the access's size."""
    faults = reported(case, "misaligned_access", errors=("cudaErrorMisalignedAddress",), reasons=(Reason.MISALIGNED,))
    if faults.empty:
        return
    measured = having(faults, "address", "bytes")
    measured = where(measured, measured["bytes"] > 0)
    for run in groups(measured):
        fault = first(run)
        yield Diagnosis(
            "high",
            f"{place(fault)} accesses {format_bytes(fault.bytes)} at a misaligned address.",
            f"{fault.address:#x} modulo {fault.bytes} is {fault.address % fault.bytes}, and it must be 0.",
            kernel_vocabulary(case, fault).align,
            {"findings": run},
        )
    unlocated = where(faults, ~faults["source_id"].isin(measured["source_id"].unique()))
    if len(unlocated):
        fault = first(unlocated)
        yield Diagnosis(
            "medium",
            f"{place(fault)} accesses a misaligned address.",
            "The error says so, but gives neither the address nor the size of the access.",
            CUDA.align if fault.line else f"Run the program under memcheck for the line. {CUDA.align}",
            {"findings": unlocated},
        )
