"""Pointers that a call cannot use as given: of the wrong side, overlapping, or with a wrong stride."""

from collections.abc import Iterator

from kitlib.analysis.frame_rows import first, having
from kitlib.analysis.phrases import api_call, line_of, place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, groups, reported, split_by
from kitlib.analysis.sites import host_frame
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural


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
            f"{api_call(call)} is given a wrong leading dimension.",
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
            f"{api_call(call)} writes over its own source.",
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
            launch = host_frame(case, use.stack_id)
            summary = f"{place(use)} was given a pointer to host memory."
            evidence = f"{plural(count(run), 'access')} went to the host's pageable memory, which no kernel can reach."
            evidence += f" It was launched at {line_of(launch.file, launch.line)}." if launch else ""
            advice = (
                "Pass the device's copy of the data. A pointer inside a struct, and a reference, need one too. For a "
                "__device__ variable, pass what cudaGetSymbolAddress gives."
            )
        else:
            summary = f"{api_call(use)} has a pointer on the wrong side."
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
