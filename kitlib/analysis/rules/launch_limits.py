"""Launches that ask for nothing, or for more than a GPU allows."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from kitlib.analysis.configurations import REFUSALS, broken_limits, distinct, refusals
from kitlib.analysis.frame_rows import RowValues, distinct_values, first, having, is_among, matching, records, where
from kitlib.analysis.languages import kernel_vocabulary
from kitlib.analysis.machines import capability, observed_or_nominal
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import MOST_GROUPS, groups
from kitlib.analysis.strides import BLOCK_DIM, GRID_DIM
from kitlib.case import Case
from kitlib.reference.gpus import block_registers, largest_block, limits
from kitlib.reference.short_names import short_name
from kitlib.reference.vocabularies import vocabulary_of
from kitlib.units import format_bytes


def empty_launch(case: Case) -> Iterator[Diagnosis]:
    """A dimension of the grid or the block is zero."""
    is_empty = _is_empty(case.launches)
    if not is_empty.any():
        return
    for launch in records(case.launches[is_empty].drop_duplicates(["source_id", "kernel"])[:MOST_GROUPS]):
        same = matching(case.launches[is_empty], source_id=launch.source_id, kernel=launch.kernel)
        has_blocks = all(launch[size] != 0 for size in GRID_DIM)
        yield Diagnosis(
            "high",
            f"The launch of {short_name(launch.kernel or 'a kernel')} has no {'threads' if has_blocks else 'blocks'}.",
            f"Its grid is {_shape(launch, GRID_DIM)} and its block {_shape(launch, BLOCK_DIM)}. "
            "CUDA refuses a dimension of 0.",
            "Skip the launch when there is nothing to do. If there is, round the division up: "
            f"{vocabulary_of(launch.language).rounded_up}.",
            {"findings": _refusals_of(case, same), "launches": same},
        )


def launch_exceeds_limit(case: Case) -> Iterator[Diagnosis]:
    """A launch's dimensions, registers or shared memory are over the limit, or CUDA refused it for that."""
    for launch in islice(_suspects(case), MOST_GROUPS):
        known, gpu = capability(case, launch.source_id, launch.device)
        if broken := "; ".join(broken_limits(launch, known)):
            on_gpu = f" on compute capability {known}" if known else ""
            row = case.launches.loc[[launch.label]]
            yield Diagnosis(
                "high",
                f"The launch of {launch.kernel or 'a kernel'} is over the limits{on_gpu}.",
                f"{broken[0].upper()}{broken[1:]}.",
                vocabulary_of(launch.language).fit_limits,
                {"findings": _refusals_of(case, row), "launches": row, "devices": gpu},
            )
    for run in groups(refusals(case), "source_id"):
        refusal = first(run)
        yield _too_much_shared(run) if refusal.space == "shared" and refusal.bytes else _refusal(case, run)


def _is_empty(launches: pd.DataFrame) -> np.ndarray:
    return np.logical_or.reduce([is_among(launches[size], [0]) for size in GRID_DIM + BLOCK_DIM])


def _shape(launch: RowValues, sizes: list[str]) -> str:
    return " × ".join(f"{size:,}" for name in sizes if (size := launch[name]) is not None) or "not known"


def _refusals_of(case: Case, launches: pd.DataFrame) -> pd.DataFrame:
    """Those that name one of these launches of one source, or name none."""
    own = matching(refusals(case), source_id=first(launches).source_id)
    return own[own["launch_id"].isna() | own["launch_id"].isin(launches["launch_id"])]


def _suspects(case: Case) -> Iterator[RowValues]:
    """The launches that some GPU in the evidence would refuse. To find a launch's own GPU takes longer."""
    if case.launches.empty:
        return
    possible = [None, *distinct_values(observed_or_nominal(case.devices, "compute_capability"))]
    launches = distinct(case)
    for launch in records(where(launches, ~_is_empty(launches))):
        if any(broken_limits(launch, each) for each in possible):
            yield launch


def _too_much_shared(run: pd.DataFrame) -> Diagnosis:
    refusal = first(run)
    evidence = f"It needs {format_bytes(refusal.bytes)}"
    if limit := refusal.limit_bytes:
        evidence += f" and the limit is {format_bytes(limit)}: {format_bytes(refusal.bytes - limit)} too much"
    return Diagnosis(
        "high",
        "A kernel needs more shared memory than a block may have.",
        f"{evidence}.",
        "Use smaller tiles or fewer pipeline stages. Above 48 KiB, shared memory must be dynamic and opted in to. "
        "More device memory does not help.",
        {"findings": run},
    )


def _refusal(case: Case, run: pd.DataFrame) -> Diagnosis:
    refusal = first(run)
    rows = {"findings": run}
    evidence = f"{refusal.error_name}: {refusal.subject or REFUSALS[refusal.error_name]}."
    kernels = having(matching(case.launches, source_id=refusal.source_id), "registers").nlargest(1, "registers")
    if refusal.error_name == "cudaErrorLaunchOutOfResources" and len(kernels):
        kernel = first(kernels)
        allowed = limits(capability(case, refusal.source_id, refusal.device)[0])
        threads = largest_block(allowed, kernel.registers)
        if threads < allowed.threads_per_block:
            evidence += (
                f" {short_name(kernel.kernel or 'One kernel')} uses {kernel.registers}. As the GPU rounds them, a "
                f"block can have at most {threads} threads, which take "
                f"{block_registers(allowed, threads, kernel.registers):,} of its {allowed.registers_per_block:,}."
            )
            rows["launches"] = kernels
    advice = kernel_vocabulary(case, refusal).fit_limits
    if refusal.error_name == "cudaErrorCooperativeLaunchTooLarge":
        advice = (
            "Launch fewer blocks, and let each loop over its share of the work. At most the multiprocessors × "
            "cudaOccupancyMaxActiveBlocksPerMultiprocessor fit; fewer registers or less shared memory raise that."
        )
    return Diagnosis("medium", "A launch was refused for being over the GPU's limits.", evidence, advice, rows)
