"""The index arithmetic behind a run of faults, recovered from their threads and offsets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, having, matching, records, where
from kitlib.analysis.selection import groups
from kitlib.case import Case
from kitlib.reference.short_names import short_name

THREAD = ["thread_x", "thread_y", "thread_z"]
BLOCK = ["block_x", "block_y", "block_z"]
AXES = THREAD + BLOCK
GRID_DIM = ["grid_dim_x", "grid_dim_y", "grid_dim_z"]
BLOCK_DIM = ["block_dim_x", "block_dim_y", "block_dim_z"]
ONE_LAUNCH = ["source_id", "process_rank", "launch_id"]
_NEAREST_LAUNCHES = 50


@dataclass(frozen=True)
class StridePattern:
    """offset = base + Σ stride × index. Only the axes along which the faults differ have a stride."""

    base: int
    strides: dict[str, int]

    @property
    def smallest_step(self) -> int | None:
        """The least stride that goes forwards, which is usually the size of an element."""
        return min((stride for stride in self.strides.values() if stride > 0), default=None)


@dataclass(frozen=True)
class LaunchShape:
    """The size of a launch along each of `AXES`, and its row."""

    sizes: dict[str, int]
    row: pd.DataFrame

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in BLOCK)

    @property
    def block(self) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in THREAD)

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        """In one block."""
        return math.prod(self.block)


def rebase(findings: pd.DataFrame) -> pd.DataFrame:
    """The assigned findings, with each run of faults measured from the buffer that it started in.

    A log names the buffer nearest to each address, so a long overrun is blamed on every buffer that it passes.
    """
    if findings["alloc_address"].nunique() < 2:
        return findings
    logged = (findings["kind"] == "invalid_access") & findings["alloc_name"].isna() & findings["alloc_address"].notna()
    if findings["alloc_address"][logged].nunique() < 2:
        return findings
    faults = having(findings[logged], "address", "alloc_bytes")
    findings = findings.copy(deep=False)
    buffers = faults.groupby(["problem_id", *ONE_LAUNCH], dropna=False)["alloc_address"].transform("nunique")
    for run in groups(where(faults, buffers > 1), *ONE_LAUNCH):
        pattern = fit(run, "address")
        for buffer in records(run.drop_duplicates("alloc_address")):
            if pattern and 0 <= pattern.base - buffer.alloc_address < buffer.alloc_bytes:
                findings.loc[run.index, ["alloc_address", "alloc_bytes"]] = buffer.alloc_address, buffer.alloc_bytes
                findings.loc[run.index, "offset"] = run["address"].astype("Int64") - buffer.alloc_address
                break
    return findings


def fault_runs(faults: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The faults of one line, in one launch, on one buffer."""
    return groups(faults, *ONE_LAUNCH, "alloc_name", "alloc_address", "alloc_bytes")


def fit(faults: pd.DataFrame, column: str = "offset") -> StridePattern | None:
    """The pattern that gives every thread's lowest `column` exactly, if there is just one."""
    is_known = faults["thread_x"].notna() & faults[column].notna()
    points = np.column_stack([faults[name].to_numpy(float, na_value=0) for name in (*AXES, column)])[is_known]
    if not len(points) or points[:, :-1].min() < 0 or abs(points).max() >= 2**53:
        return None
    points = points[np.lexsort(points.T[::-1])]
    points = points[np.diff(points[:, :-1], axis=0, prepend=-1).any(axis=1)]
    varies = np.ptp(points[:, :-1], axis=0) > 0
    indices = points[:, :-1][:, varies]
    values = points[:, -1]
    solution, _, rank, _ = np.linalg.lstsq(indices - indices[0], values - values[0])
    bases = values - indices @ solution.round()
    if rank < varies.sum() or np.ptp(bases):
        return None
    return StridePattern(int(bases[0]), dict(zip(compress(AXES, varies), map(round, solution), strict=True)))


def launch_of(case: Case, faults: pd.DataFrame) -> LaunchShape | None:
    """The faults' own launch; in a log, the nearest one that has their kernel's name, or none, and their threads."""
    if case.launches.empty:
        return None
    fault = first(faults)
    if fault.launch_id is not None:
        return launch_with_id(case, fault.launch_id)
    launches = having(matching(case.launches, source_id=fault.source_id), "grid_dim_x", "block_dim_x")
    distance = (launches["log_line"] - (fault.log_line or 0)).abs()
    nearest = launches.loc[distance.sort_values(kind="stable").index[:_NEAREST_LAUNCHES]]
    highest = {axis: faults[axis].to_numpy("int64", na_value=0).max() for axis in AXES}
    for launch in records(nearest):
        sizes = _sizes(launch)
        is_same_kernel = not launch.kernel or short_name(launch.kernel) == fault.kernel
        if is_same_kernel and all(highest[axis] < size for axis, size in sizes.items()):
            return LaunchShape(sizes, launches.loc[[launch.label]])
    return None


def launch_with_id(case: Case, launch_id: int) -> LaunchShape | None:
    """None if its dimensions are not known."""
    row = having(matching(case.launches, launch_id=launch_id), "grid_dim_x", "block_dim_x")
    return LaunchShape(_sizes(first(row)), row[:1]) if len(row) else None


def _sizes(launch: RowValues) -> dict[str, int]:
    return {axis: launch[size] or 1 for axis, size in zip(AXES, BLOCK_DIM + GRID_DIM, strict=True)}
