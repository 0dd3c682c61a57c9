"""Mistakes in a C++ program's host code: sizes, sides, frees and leaks."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, having, lowest, matching, where
from kitlib.analysis.languages import host_vocabulary, is_c
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, groups, line_of, place, reported, split_by
from kitlib.analysis.strides import fit, launch_of
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.reference.ownership import is_own_code
from kitlib.units import format_bytes, plural

_LARGEST_ELEMENT_BYTES = 64
_COMMON_ELEMENT_BYTES = (2, 4, 8, 12, 16)
_OVERRUNS_BY_CALLS = (Reason.RANGE_OVERRUN, Reason.OPERAND_OVERRUN)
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


def missing_shared_size(case: Case) -> Iterator[Diagnosis]:
    """A kernel uses dynamic shared memory, and its launch gives it none."""
    faults = having(reported(case, reasons=(Reason.DYNAMIC_SHARED,)), "offset", "bytes")
    for run in split_by(matching(faults, alloc_bytes=0), "kernel"):
        fault = first(run)
        counted = matching(case.accesses, launch_id=fault.launch_id, buffer=fault.alloc_name)
        reach = int(pd.concat([run["offset"], counted["max_offset"]]).max()) + fault.bytes
        yield Diagnosis(
            "high",
            f"{place(fault)} uses dynamic shared memory, but is launched with none.",
            f"The launch gives {fault.alloc_name or 'the array'} 0 bytes, and the kernel reaches {reach:,}.",
            f"Give the size in bytes, as {host_vocabulary(case, fault).dynamic_shared}.",
            {"findings": run},
        )


def elements_for_bytes(case: Case) -> Iterator[Diagnosis]:
    """A size in bytes is exactly the number of elements."""
    yield from _allocated_by_count(case)
    yield from _copied_past_count(case)
    yield from _overrun_by_count(case)
    yield from _filled_by_count(case)


def _allocated_by_count(case: Case) -> Iterator[Diagnosis]:
    faults = reported(case, "invalid_access")
    if faults.empty:
        return
    is_allocated = faults["space"].isin(["global"]) & faults["reason"].isna()
    faults = where(faults, is_allocated | faults["reason"].isin([Reason.DYNAMIC_SHARED]))
    overruns = where(faults, faults["offset"] + faults["bytes"] > faults["alloc_bytes"])
    for run in groups(overruns, "source_id", "alloc_address"):
        fault = lowest(run, "offset")
        reach = _furthest_offset(case, run) + fault.bytes
        pattern = fit(run)
        step = pattern.smallest_step if pattern else None
        element = max(step or 0, fault.bytes)
        reaches_last_element = 0 <= fault.alloc_bytes * element - reach < element
        if 1 < element <= _LARGEST_ELEMENT_BYTES and reaches_last_element and _is_sized_in_bytes(case, fault):
            summary = f"{_buffer(fault)} was allocated with a count of elements where bytes are needed"
            advice = f"Multiply the count by the size of an element{_where_allocated(case, fault)}."
            if is_unsure := _may_lack_a_guard(case, run, element):
                summary += ", or the kernel lacks a guard"
                advice = (
                    f"If it is meant to hold {fault.alloc_bytes:,} elements, m{advice[1:]} If it is meant to hold "
                    f"{fault.alloc_bytes // element:,}, guard the index against that length."
                )
            yield Diagnosis(
                "medium" if is_unsure else "high",
                f"{summary}.",
                f"{place(fault)} reaches {plural(fault.alloc_bytes, 'element')} of {element} bytes, which need "
                f"{fault.alloc_bytes * element:,}; the buffer has {fault.alloc_bytes:,} bytes.",
                advice,
                {"findings": _all_on_buffer(case, fault)},
            )


def _may_lack_a_guard(case: Case, run: pd.DataFrame, element: int) -> bool:
    """Whether the reach is just that of the launch's threads, so that no guard or copy shows the count."""
    fault = first(run)
    launch = launch_of(case, run)
    if not launch or fault.reason == Reason.DYNAMIC_SHARED or fault.alloc_bytes % element:
        return False
    has_overrun_copy = _all_on_buffer(case, fault)["reason"].isin([Reason.RANGE_OVERRUN, Reason.HOST_OVERRUN]).any()
    return launch.blocks * launch.threads == fault.alloc_bytes and not has_overrun_copy


def _overrun_by_count(case: Case) -> Iterator[Diagnosis]:
    for run in groups(having(reported(case, reasons=(Reason.HOST_OVERRUN,)), "offset", "bytes", "alloc_bytes")):
        write = first(run)
        element, remainder = divmod(write.offset + write.bytes, max(write.alloc_bytes, 1))
        if element in _COMMON_ELEMENT_BYTES and not remainder:
            yield Diagnosis(
                "high",
                f"{_buffer(write)} was allocated with a count of elements where bytes are needed.",
                f"Host code writes {write.offset + write.bytes:,} bytes, which is {element} × the "
                f"{write.alloc_bytes:,} of the buffer.",
                f"Multiply the count by the size of an element{_where_allocated(case, write)}.",
                {"findings": _all_on_buffer(case, write)},
            )


def _copied_past_count(case: Case) -> Iterator[Diagnosis]:
    overruns = matching(reported(case, reasons=_OVERRUNS_BY_CALLS), offset=0)
    overruns = having(where(overruns, overruns["alloc_bytes"] > 0), "bytes")
    for run in groups(overruns, "source_id", "alloc_address"):
        call = first(run)
        element, remainder = divmod(call.bytes, call.alloc_bytes)
        if element in _COMMON_ELEMENT_BYTES and not remainder:
            yield Diagnosis(
                "medium",
                f"{_buffer(call)} is too small for {_call(call)} by the size of an element.",
                f"The call has {call.bytes:,} bytes, which is {element} × the {call.alloc_bytes:,} of the buffer.",
                f"Multiply the count by the size of an element{_where_allocated(case, call)}. If that is right, the "
                "call's own size has been multiplied twice, or by the size of another type.",
                {"findings": _all_on_buffer(case, call)},
            )


def _filled_by_count(case: Case) -> Iterator[Diagnosis]:
    reads = reported(case, "uninitialized_read")
    for run in groups(
        having(where(reads, reads["filled_bytes"] > 0), "alloc_bytes", "bytes"), "source_id", "alloc_address"
    ):
        read = first(run)
        element, remainder = divmod(read.alloc_bytes, read.filled_bytes)
        fits = 1 < element <= _LARGEST_ELEMENT_BYTES and not remainder and read.bytes > 1 and element % read.bytes == 0
        if fits and _is_sized_in_bytes(case, read):
            yield Diagnosis(
                "high" if element == read.bytes else "medium",
                f"{_buffer(read)} was filled with a count of elements where bytes are needed.",
                f"Copies and memsets wrote its first {read.filled_bytes:,} bytes. It holds "
                f"{plural(read.filled_bytes, 'element')} of {element} bytes, {read.alloc_bytes:,} in all, and "
                f"{place(read)} reads the rest.",
                "Multiply the count by the size of an element, in the copy or memset that fills it.",
                {"findings": _all_on_buffer(case, read)},
            )


def _furthest_offset(case: Case, run: pd.DataFrame) -> int:
    """A run lists only its first faults one by one, but counts them all."""
    fault = first(run)
    counted = matching(case.accesses, launch_id=fault.launch_id, buffer=fault.alloc_name, line=fault.line)
    return int(pd.concat([run["offset"], counted["max_offset"]]).max())


def _is_sized_in_bytes(case: Case, fault: RowValues) -> bool:
    """Python's arrays are sized in elements, so there the same arithmetic is chance."""
    if fault.reason == Reason.DYNAMIC_SHARED:
        return True
    allocation = _allocating_frame(case, fault)
    if allocation is None and fault.log_line is None:
        return False
    # A log does not say where the buffer was allocated, so the kernel's language stands in for the host's.
    return is_c((allocation or fault).file)


def _all_on_buffer(case: Case, finding: RowValues) -> pd.DataFrame:
    found = reported(case, "invalid_access", "uninitialized_read", "api_error")
    found = where(found, ~found["reason"].isin([Reason.FREED, Reason.DEVICE_POINTER]))
    return matching(found, source_id=finding.source_id, alloc_address=finding.alloc_address)


def copy_past_end(case: Case) -> Iterator[Diagnosis]:
    """A copy, a memset or a library's operand starts in a buffer, or right at its end, and does not fit."""
    overruns = having(reported(case, reasons=_OVERRUNS_BY_CALLS), "offset", "bytes", "alloc_bytes")
    overruns = where(overruns, overruns["offset"].between(0, overruns["alloc_bytes"]))
    for run in split_by(overruns, "source_id", "alloc_address"):
        call = first(run)
        end = call.offset + call.bytes
        if call.offset == call.alloc_bytes:
            advice = "It starts at the end, so test the index: the last of n elements is number n − 1."
        else:
            advice = (
                "Compare its size with the buffer's: the count, the type in sizeof, and any offset that is added to "
                "the pointer. In a loop over chunks, shorten the last one."
            )
        yield Diagnosis(
            "high",
            f"{_call(call)} runs past the end of {call.alloc_name or 'a buffer'}.",
            f"Offset {call.offset:,} + {plural(call.bytes, 'byte')} = {end:,}, and the buffer has "
            f"{plural(call.alloc_bytes, 'byte')}.",
            advice,
            {"findings": run},
        )


def wrong_leading_dimension(case: Case) -> Iterator[Diagnosis]:
    """A library's matrix has a leading dimension that is less than its rows, or that takes it out of its buffer."""
    for run in split_by(reported(case, reasons=(Reason.LEADING_DIMENSION,)), "source_id", "file", "line"):
        call = first(run)
        evidence = "It is less than the rows of the matrix as it is stored, so the call fails and computes nothing."
        if None not in (call.offset, call.bytes, call.alloc_bytes):
            evidence = (
                f"With it the matrix ends at byte {call.offset + call.bytes:,} of {call.alloc_name or 'its buffer'}, "
                f"which has {call.alloc_bytes:,}. With no gap between its columns it would fit."
            )
        yield Diagnosis(
            "high" if call.kind == "api_error" else "medium",
            f"{_call(call)} is given a wrong leading dimension.",
            evidence,
            "cuBLAS stores by columns, so a leading dimension is the number of rows in memory, before any transpose. "
            "For row-major C = A × B of m × k and k × n, ask for B × A: sizes n, m, k, and leading dimensions n, k, n.",
            {"findings": run},
        )


def overlapping_copy(case: Case) -> Iterator[Diagnosis]:
    """A call writes over bytes that it has yet to read."""
    for run in split_by(having(reported(case, reasons=(Reason.OVERLAPPING_COPY,)), "bytes"), "file", "line"):
        call = first(run)
        yield Diagnosis(
            "high",
            f"{_call(call)} writes over its own source.",
            f"The two share {plural(call.bytes, 'byte')} of {call.alloc_name or 'a buffer'}. A GPU works on many parts "
            "at once, so some are read after they were written.",
            "Write to a second buffer, and then copy back or swap the pointers.",
            {"findings": run},
        )


def wrong_side_pointer(case: Case) -> Iterator[Diagnosis]:
    """A host pointer is used on the device or the reverse, or a copy's direction is not that of its pointers."""
    misuses = (Reason.HOST_POINTER, Reason.HOST_TENSOR, Reason.DEVICE_POINTER, Reason.WRONG_DIRECTION)
    for run in groups(reported(case, reasons=(*misuses, Reason.HOST_WRITES_VARIABLE))):
        use = first(run)
        if use.reason == Reason.HOST_TENSOR:
            summary = f"A kernel is given a CPU tensor for {use.subject} at {line_of(use.file, use.line)}."
            evidence = "The tensor was made in the checked code, and never moved to the device."
            advice = 'Make it with device="cuda", or with torch.empty_like of one that is there, or call .cuda() on it.'
        elif use.reason == Reason.HOST_WRITES_VARIABLE:
            summary = f"Host code ({line_of(use.file, use.line)}) assigns to {use.subject}, a variable of the device's."
            evidence = "The compiler warns of it. That changes only the host's placeholder, which no kernel sees."
            advice = f"Copy the value with cudaMemcpyToSymbol, or make {use.subject} __managed__."
        elif use.reason == Reason.DEVICE_POINTER:
            line = line_of(use.file, use.line)
            offset = "" if use.offset is None else f"offset {use.offset:,} of "
            summary = f"Host code{line and f' ({line})'} follows a pointer to device memory."
            evidence = f"The pointer is to {offset}{use.alloc_name or 'a buffer'}, which only kernels can reach."
            advice = "Copy the data to the host with cudaMemcpy, or allocate it with cudaMallocManaged."
        elif use.kind == "invalid_access" and not use.api:
            launch = _host_frame(case, use.stack_id)
            summary = f"{place(use)} was given a pointer to host memory."
            evidence = f"{plural(count(run), 'access')} went to the host's pageable memory, which no kernel can reach."
            evidence += f" It was launched at {line_of(launch.file, launch.line)}." if launch else ""
            advice = (
                "Pass the device's copy of the data. A pointer inside a struct, and a reference, need one too. For a "
                "__device__ variable, pass what cudaGetSymbolAddress gives."
            )
        else:
            summary = f"{_call(use)} has a pointer on the wrong side."
            end = "writes to" if use.access == "write" else "reads from"
            evidence = "Its kind puts one of its ends on the host, and that end is in device memory."
            if use.reason == Reason.HOST_POINTER:
                evidence = f"It {end} what should be device memory, and that address is the host's."
            advice = (
                "The destination comes first, then the source, and the kind must agree with them; cudaMemcpyDefault "
                "always does. Copy to a __device__ variable with cudaMemcpyToSymbol."
            )
            if use.kind == "invalid_access":
                advice = "Pass the device's copy of the data. With CUBLAS_POINTER_MODE_DEVICE, scalars need one too."
        yield Diagnosis("high", summary, evidence, advice, {"findings": run})


def bad_free(case: Case) -> Iterator[Diagnosis]:
    """A free is given a pointer that is not the start of a live allocation of its kind."""
    for run in groups(reported(case, "invalid_free"), "reason"):
        free = first(run)
        action, advice = _BAD_FREES.get(free.reason, _UNKNOWN_BAD_FREE)
        evidence = f"{plural(count(run), 'free')} failed."
        if free.reason == Reason.INNER_POINTER and None not in (free.offset, free.alloc_bytes):
            evidence += f" The pointer is at offset {free.offset:,} of {free.alloc_bytes:,} bytes, and must be at 0."
        earlier = matching(case.memory_events, source_id=free.source_id, address=free.alloc_address, action="free")
        if free.reason == Reason.FREED and len(earlier) and (frame := _host_frame(case, first(earlier).stack_id)):
            caller = _host_frame(case, first(earlier).stack_id, skip=1)
            called = f", called from {line_of(caller.file, caller.line)}" if caller else ""
            evidence += f" The first free was at {line_of(frame.file, frame.line)}{called}."
        subject = place(free) if free.kernel else _call(free)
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


def _call(finding: RowValues) -> str:
    line = line_of(finding.file, finding.line)
    return (finding.api or "A call") + (f" ({line})" if line else "")


def _buffer(finding: RowValues) -> str:
    """As the subject of a sentence."""
    name = finding.alloc_name or ""
    return f"The buffer {name}" if name.isidentifier() else "A buffer"


def _where_allocated(case: Case, finding: RowValues) -> str:
    if finding.reason == Reason.DYNAMIC_SHARED:
        return f", in {host_vocabulary(case, finding).dynamic_shared}"
    frame = _allocating_frame(case, finding)
    return f", at {line_of(frame.file, frame.line)}" if frame else " where the buffer is allocated"


def _allocating_frame(case: Case, finding: RowValues) -> RowValues | None:
    allocations = matching(case.allocations, source_id=finding.source_id, address=finding.alloc_address)
    return _host_frame(case, first(allocations).stack_id) if len(allocations) else None


def _host_frame(case: Case, stack_id: int | None, skip: int = 0) -> RowValues | None:
    """The innermost one in the user's own code, after `skip` of them."""
    frames = matching(case.backtraces, stack_id=stack_id, side="host")
    frames = where(frames, is_own_code(frames["file"]) & frames["line"].notna()).sort_values("depth")
    return first(frames[skip:]) if len(frames) > skip else None
