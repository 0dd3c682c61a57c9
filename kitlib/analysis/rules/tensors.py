"""Faults on tensors whose shapes a run knew, told in elements and masks, and not in bytes and threads."""

import math
from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, having, lowest, matching, row_at, where
from kitlib.analysis.languages import kernel_vocabulary
from kitlib.analysis.phrases import place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, groups, numbers_in, reported
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural


def view_taken_as_dense(case: Case) -> Iterator[Diagnosis]:
    """A kernel runs off an expanded view's storage, but not past where a dense tensor of that shape would end."""
    for run in _overruns(case):
        fault = lowest(run, "offset")
        elements = math.prod(numbers_in(fault.shape))
        stored = fault.alloc_bytes // fault.element_bytes
        end = _end_of(case, fault, run) // fault.element_bytes
        if fault.strides and fault.offset >= 0 and stored < end <= elements:
            yield Diagnosis(
                "high",
                f"{place(fault)} takes {fault.alloc_name} for a dense tensor, but it is an expanded view.",
                f"Its shape {fault.shape} has {elements:,} elements, but with the strides {fault.strides} its storage "
                f"holds {stored:,}. The kernel reaches element {end - 1:,}.",
                "Pass tensor.contiguous(), or pass its strides and multiply each index by its own.",
                {"findings": _with_consequences(case, run)},
            )


def store_outside_view(case: Case) -> Iterator[Diagnosis]:
    """A kernel that was given a slice writes the storage beside it."""
    stores = having(reported(case, reasons=(Reason.OUTSIDE_VIEW,)), "alloc_name", "shape")
    for run in groups(stores, "launch_id", "alloc_name"):
        fault = first(run)
        yield Diagnosis(
            "high",
            f"{place(fault)} writes outside the view {fault.alloc_name}, into the rest of its storage.",
            f"It has the shape {fault.shape}, and no argument's view holds {plural(count(run), 'element')} that the "
            f"kernel writes{f', the first at {fault.indices}' if fault.indices else ''}.",
            "Give the store a mask that tests every axis, the columns too, and use the view's own strides. If the "
            "kernel is meant to write there, pass it the whole tensor.",
            {"findings": _with_consequences(case, run)},
        )


def unmasked_overruns(case: Case) -> Iterator[Diagnosis]:
    """The faults start right at the end of a tensor, or in the row before its start."""
    for run in _overruns(case):
        fault = row_at(run, int(run["offset"].abs().argmin()))
        shape = numbers_in(fault.shape)
        access = f"the {kernel_vocabulary(case, fault).noun(fault.access)}"
        tally = _tally(case, fault)
        row_bytes = math.prod(shape[1:]) * fault.element_bytes
        if fault.reason == Reason.PAST_LAST_COLUMN:
            yield _missing_column_mask(case, fault, run, access)
        elif -row_bytes - fault.bytes < fault.offset < 0:
            yield Diagnosis(
                "high",
                f"{place(fault)} reaches before the start of {fault.alloc_name}.",
                f"It has the shape {fault.shape}, and the kernel reaches {fault.indices or 'below it'}{tally}.",
                f"A negative index does not count from the end. Exclude it with mask= on {access}, as in "
                "mask=index >= 0; tl.where comes too late, since it chooses only after the load.",
                {"findings": _with_consequences(case, run)},
            )
        elif 0 <= fault.offset <= fault.alloc_bytes:
            past = _elements_past_end(case, fault, run)
            yield Diagnosis(
                "high",
                f"{place(fault)} runs past the end of {fault.alloc_name}.",
                f"It has the shape {fault.shape}, and the faults start at {fault.indices or 'the end of its storage'} "
                f"and reach {plural(past, 'element')} past the end{tally}.",
                _guard_advice(case, fault, access, len(shape)),
                {"findings": _with_consequences(case, run)},
            )


def _missing_column_mask(case: Case, fault: RowValues, run: pd.DataFrame, access: str) -> Diagnosis:
    past = _elements_past_end(case, fault, run)
    return Diagnosis(
        "high",
        f"{place(fault)} lacks a column mask on {fault.alloc_name}.",
        f"It has the shape {fault.shape}, and the kernel goes {plural(past, 'element')} past the end of each row. "
        "That lands in the next row, so only the last shows as a fault.",
        f"Give {access} a mask that tests the last axis, as in mask=columns < N{_other_value(fault)}.",
        {"findings": _with_consequences(case, run)},
    )


def _guard_advice(case: Case, fault: RowValues, access: str, rank: int) -> str:
    example = "mask=offsets < n" if rank < 2 else "mask=(rows[:, None] < M) & (columns[None, :] < N)"
    guard = f"Give {access} a mask that tests every axis, as in {example}{_other_value(fault)}."
    programs = _faulting_programs(case, fault)
    if programs.empty or (programs["min_offset"] < fault.alloc_bytes).any():
        return guard
    return (
        "The faulting programs lie wholly outside the tensor, so check the grid, the strides that are passed, and any "
        f"index that is loaded. If those are right, some programs have no work. {guard}"
    )


def _other_value(fault: RowValues) -> str:
    return ", and other= for the elements that it excludes" if fault.access == "read" else ""


def _elements_past_end(case: Case, fault: RowValues, run: pd.DataFrame) -> int:
    return math.ceil((_end_of(case, fault, run) - fault.alloc_bytes) / fault.element_bytes)


def _overruns(case: Case) -> Iterator[pd.DataFrame]:
    """The faults of one line on one tensor, a launch at a time."""
    faults = having(reported(case, "invalid_access"), "alloc_name", "shape", "offset", "alloc_bytes", "bytes", "access")
    return groups(where(faults, faults["element_bytes"] > 0), "launch_id", "alloc_name")


def _faulting_programs(case: Case, fault: RowValues) -> pd.DataFrame:
    rows = matching(case.accesses, launch_id=fault.launch_id, line=fault.line, access=fault.access)
    # Several arguments may be views of one buffer, which has the name of the first.
    own = matching(rows, buffer=fault.alloc_name)
    rows = own if len(own) else rows
    return rows[rows["faults"] > 0]


def _end_of(case: Case, fault: RowValues, run: pd.DataFrame) -> int:
    """The offset just past the furthest fault."""
    return int(max([run["offset"].max(), *_faulting_programs(case, fault)["max_offset"].nlargest(1)]) + fault.bytes)


def _tally(case: Case, fault: RowValues) -> str:
    programs = _faulting_programs(case, fault)[["block_x", "block_y", "block_z"]].drop_duplicates()
    launch = first(matching(case.launches, launch_id=fault.launch_id))
    total = math.prod(size or 1 for size in (launch.grid_dim_x, launch.grid_dim_y, launch.grid_dim_z))
    return f", in {len(programs):,} of {plural(total, 'program')}" if len(programs) else ""


def _with_consequences(case: Case, run: pd.DataFrame) -> pd.DataFrame:
    """A store that overruns its tensor's rows also lands in other programs' elements, and races with them."""
    fault = first(run)
    races = matching(reported(case, "race"), launch_id=fault.launch_id, alloc_name=fault.alloc_name, line=fault.line)
    return pd.concat([run, races])
