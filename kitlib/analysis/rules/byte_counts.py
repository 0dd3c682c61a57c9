"""Sizes in bytes that host code gets wrong: of a buffer, a copy or a launch's shared memory."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, having, lowest, matching, where
from kitlib.analysis.languages import host_vocabulary, is_c
from kitlib.analysis.phrases import api_call, line_of, place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import groups, reported, split_by
from kitlib.analysis.sites import host_frame
from kitlib.analysis.strides import fit, launch_of
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural

_LARGEST_ELEMENT_BYTES = 64
_COMMON_ELEMENT_BYTES = (2, 4, 8, 12, 16)
_OVERRUNS_BY_CALLS = (Reason.RANGE_OVERRUN, Reason.OPERAND_OVERRUN)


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
                f"{_buffer(call)} is too small for {api_call(call)} by the size of an element.",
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
            f"{api_call(call)} runs past the end of {call.alloc_name or 'a buffer'}.",
            f"Offset {call.offset:,} + {plural(call.bytes, 'byte')} = {end:,}, and the buffer has "
            f"{plural(call.alloc_bytes, 'byte')}.",
            advice,
            {"findings": run},
        )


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
    return host_frame(case, first(allocations).stack_id) if len(allocations) else None
