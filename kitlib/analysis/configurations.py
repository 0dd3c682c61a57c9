"""What launches ask for, and whether their GPUs allow it."""

import re

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, firsts_of_groups, group_numbers, records
from kitlib.analysis.machines import capability
from kitlib.analysis.selection import reported
from kitlib.analysis.strides import BLOCK_DIM, GRID_DIM
from kitlib.case import Case
from kitlib.reference.gpus import launch_violations, limits
from kitlib.reference.short_names import short_name

REFUSALS = {
    "cudaErrorInvalidConfiguration": "a dimension of the grid or block is zero or too large, or the shared memory is",
    "cudaErrorLaunchOutOfResources": "registers per thread × threads per block is more than a multiprocessor has",
    "cudaErrorCooperativeLaunchTooLarge": "the blocks of a cooperative launch cannot all be resident at once",
    "cudaErrorInvalidValue": "at a launch, this is usually a dimension or a shared-memory size out of range",
}
"""The errors with which CUDA refuses a launch, and what each means there."""

_CONFIGURATION = ["source_id", "kernel", "device", *GRID_DIM, *BLOCK_DIM, "shared_bytes", "registers"]
_PROFILERS = re.compile("ncu|nsys|nvprof|torch-trace")


def refusals(case: Case) -> pd.DataFrame:
    """The findings in which CUDA refused a launch for what it asked for."""
    failures = reported(case, errors=tuple(REFUSALS))
    if failures.empty:
        return failures
    at_launch = failures["api"].str.contains("Launch", na=False) | failures["launch_id"].notna()
    return failures[~failures["error_name"].isin(["cudaErrorInvalidValue"]) | at_launch]


def distinct(case: Case) -> pd.DataFrame:
    """The first launch of each configuration, with how many `times` it was made and whether it `did_run`."""
    numbers = group_numbers(case.launches, _CONFIGURATION)
    launches = case.launches.take(firsts_of_groups(numbers))
    kernels = launches["kernel"].map(short_name, na_action="ignore")
    registers = launches["registers"]
    is_launch = launches["block_dim_x"].notna()
    # What a profiler measured did run, even if its rounded sizes or another GPU in the evidence say that it cannot.
    profiles = [source.source_id for source in records(case.sources) if _PROFILERS.search(source.format or "")]
    did_run = launches["source_id"].isin(profiles) & is_launch & registers.notna()
    if not is_launch.all():
        # ptxas gives a kernel's registers and no dimensions; a program's log gives the reverse.
        compiled = registers.mask(is_launch).groupby([launches["source_id"], kernels]).transform("min")
        registers = registers.fillna(compiled)
    return launches.assign(times=np.bincount(numbers), kernel=kernels, registers=registers, did_run=did_run)


def on_their_gpus(case: Case) -> pd.DataFrame:
    """The distinct launches, each with its GPU's `compute_capability` if that is known."""
    launches = distinct(case)
    capabilities = pd.Series(None, launches.index, "string")
    if len(case.devices):
        for _, of_gpu in launches.groupby(["source_id", "device"], dropna=False):
            launch = first(of_gpu)
            capabilities[of_gpu.index] = capability(case, launch.source_id, launch.device)[0]
    return launches.assign(compute_capability=capabilities)


def broken_limits(launch: RowValues, compute_capability: str | None) -> list[str]:
    """A sentence for each limit that one of the distinct launches breaks on such a GPU or, for None, on any."""
    if launch.did_run or launch.block_dim_x is None:
        return []
    grid = [1 if launch[size] is None else launch[size] for size in GRID_DIM]
    block = [1 if launch[size] is None else launch[size] for size in BLOCK_DIM]
    return launch_violations(limits(compute_capability), grid, block, launch.shared_bytes or 0, launch.registers or 0)
