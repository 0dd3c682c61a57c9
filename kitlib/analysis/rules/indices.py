"""Indices that a run held against the axes of their array."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, distinct_values, first, having, matching, records, where
from kitlib.analysis.phrases import place
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, groups, hazards_of, indices_in, numbers_in, once_per_case, reported
from kitlib.analysis.strides import AXES, LaunchShape, launch_of
from kitlib.case import Case
from kitlib.units import plural

_ARRAY_IN_LAUNCH = ["source_id", "launch_id", "subject"]


class Fault(NamedTuple):
    """A finding, with its subscript as numbers. An axis that is sliced has the index None."""

    row: RowValues
    indices: list[int | None]
    shape: tuple[int, ...]

    @property
    def position(self) -> int:
        """Along the axis that it is past."""
        return self.indices[self.row.axis] or 0

    @property
    def length(self) -> int:
        return self.shape[self.row.axis]

    def __str__(self) -> str:
        items = ", ".join(":" if index is None else str(index) for index in self.indices)
        return f"{self.row.subject}[{items}] against shape {self.shape}"


def faults_of(findings: pd.DataFrame) -> list[Fault]:
    """Those of the findings that have a whole subscript."""
    faults = []
    for row in records(having(findings, "subject", "indices", "shape")):
        indices = indices_in(row.indices)
        shape = tuple(numbers_in(row.shape))
        if len(indices) == len(shape) and row.axis in range(len(shape)):
            faults.append(Fault(row, indices, shape))
    return faults


@once_per_case
def flat_faults(case: Case) -> pd.DataFrame:
    """The invalid accesses that an offset can explain. Those on several axes, or in a slice, need their indices."""
    faults = reported(case, "invalid_access")
    has_axis = faults["axis"].notna()
    if not has_axis.any():
        return faults
    has_several_axes = faults["shape"].isin(
        [shape for shape in distinct_values(faults["shape"]) if numbers_in(shape)[1:]]
    )
    is_inside_buffer = (faults["offset"] >= 0) & (faults["offset"] + faults["bytes"] <= faults["alloc_bytes"])
    needs_indices = has_axis & (has_several_axes | is_inside_buffer).fillna(False)
    keys = [faults[column] for column in ("problem_id", *_ARRAY_IN_LAUNCH)]
    return where(faults, ~needs_indices.groupby(keys, dropna=False).transform("any"))


def index_past_axis(case: Case) -> Iterator[Diagnosis]:
    """An index is outside its axis. Lines that go wrong from the same thread on lack the same guard."""
    past_axis = having(reported(case, "invalid_access"), "axis")
    runs_by_start: dict[tuple[object, ...], list[pd.DataFrame]] = {}
    for run in groups(past_axis, *_ARRAY_IN_LAUNCH):
        fault = first(run)
        runs_by_start.setdefault(tuple(fault[column] for column in ("source_id", "launch_id", *AXES)), []).append(run)
    flat = flat_faults(case).index
    for runs in runs_by_start.values():
        if faults := faults_of(runs[0]):
            findings = pd.concat(runs)
            if not findings.index.isin(flat).all():
                findings = pd.concat([findings, _races_that_follow(case, findings)])
            yield _diagnosis(case, runs, faults, findings)


def _diagnosis(case: Case, runs: list[pd.DataFrame], faults: list[Fault], findings: pd.DataFrame) -> Diagnosis:
    fault = faults[0]
    array = fault.row.subject
    axis = fault.row.axis
    positions = [each.position for each in faults if each.row.axis == axis]
    lowest = min(positions)
    highest = max(positions)
    seen = f"is {lowest:,}" if lowest == highest else f"goes from {lowest:,} to {highest:,}"
    summary = f"{place(first(runs[0]))} indexes {array} past axis {axis}"
    evidence = f"{fault}: axis {axis} has length {fault.length:,}, and its index {seen}"
    evidence += f", in {plural(count(matching(runs[0], axis=axis)), 'access')}."
    if others := sorted({each.row.axis for each in faults} - {axis}):
        evidence += f" Other accesses are past axis {' and '.join(map(str, others))}."
    launch = launch_of(case, runs[0])
    if (other := _swapped_with(faults, launch)) is not None:
        summary += ": x and y look swapped"
        evidence += f" The index follows axis {other} instead, of length {fault.shape[other]:,}."
        advice = f"Exchange the indices of axes {axis} and {other}. In an image, the row comes first: {array}[y, x]."
    elif lowest < 0:
        advice = f"Only indices down to -{array}.shape[{axis}] count from the end. Check how this one is computed."
    else:
        advice = f"Test the index that is used, with any + 1, against {array}.shape[{axis}] before the access."
    if len(runs) > 1:
        second = first(runs[1])
        evidence += same_thread_again(f"{second.subject} on line {second.line}", len(runs) - 1)
    rows = {"findings": findings} | ({"launches": launch.row} if launch else {})
    return Diagnosis("high", f"{summary}.", evidence, advice, rows)


def same_thread_again(second: str, others: int) -> str:
    """A sentence on the other accesses that lack the same guard, of which `second` names the first."""
    rest = f", and {plural(others - 1, 'other')}" if others > 1 else ""
    return f" The same thread is the first to go wrong with {second}{rest}."


def _swapped_with(faults: list[Fault], launch: LaunchShape | None) -> int | None:
    """The axis whose length the bad index runs over, if there is one."""
    fault = faults[0]
    axis = fault.row.axis
    for other, length in enumerate(fault.shape):
        if length <= fault.length + 1 or fault.indices[other] is None:
            continue
        reaches_its_end = max(each.position for each in faults) == length - 1
        if reaches_its_end and all(_fits_exchanged(each, axis, other) for each in faults):
            return other
        if launch and _is_launched_crosswise(faults, other, launch):
            return other
    return None


def _fits_exchanged(fault: Fault, axis: int, other: int) -> bool:
    if len(fault.shape) <= max(axis, other):
        return False
    indices = list(fault.indices)
    indices[axis], indices[other] = indices[other], indices[axis]
    return all(index is None or 0 <= index < length for index, length in zip(indices, fault.shape, strict=True))


def _is_launched_crosswise(faults: list[Fault], other: int, launch: LaunchShape) -> bool:
    """Whether each of the two indices follows an axis of the grid that has just enough blocks for the other's axis."""
    axis = faults[0].row.axis
    shape = faults[0].shape

    def follows(array_axis: int, name: str) -> bool:
        size = launch.sizes[f"thread_{name}"]
        offsets = set()
        for fault in faults:
            coordinate = (fault.row[f"block_{name}"] or 0) * size + (fault.row[f"thread_{name}"] or 0)
            offsets.add((fault.indices[array_axis] or 0) - coordinate if fault.shape == shape else None)
        return len(offsets) == 1

    def covers(name: str, array_axis: int) -> bool:
        return launch.sizes[f"block_{name}"] == math.ceil(shape[array_axis] / launch.sizes[f"thread_{name}"])

    for own, crossed in itertools.permutations("xyz", 2):
        is_crosswise = covers(own, other) and covers(crossed, axis) and not covers(own, axis)
        if is_crosswise and follows(axis, own) and follows(other, crossed):
            return True
    return False


def _races_that_follow(case: Case, faults: pd.DataFrame) -> pd.DataFrame:
    """The launch's races in which, of each pair of threads, one has a bad index on one of the race's two lines.

    A sanitizer may name no threads. A race on the line and the buffer of a bad index then counts.
    """
    fault = first(faults)
    races = matching(reported(case, "race"), source_id=fault.source_id, launch_id=fault.launch_id)
    hazards = hazards_of(case, races)
    culprits = set(faults[[*AXES, "line"]].itertuples(index=False, name=None))
    is_on_buffer = hazards["finding_id"].isin(races["finding_id"][races["alloc_name"].isin(faults["alloc_name"])])
    follows = pd.Series(False, hazards.index)
    for side in ("first", "second"):
        who = hazards[[f"{side}_{column}" for column in (*AXES, "line")]]
        follows |= pd.Series([row in culprits for row in who.itertuples(index=False, name=None)], hazards.index, bool)
        is_unnamed = hazards[f"{side}_block_x"].isna() | hazards[f"{side}_thread_x"].isna()
        follows |= is_unnamed & is_on_buffer & hazards[f"{side}_line"].isin(faults["line"])
    all_follow = follows.groupby(hazards["finding_id"]).all()
    return where(races, races["finding_id"].isin(all_follow.index[all_follow]))
