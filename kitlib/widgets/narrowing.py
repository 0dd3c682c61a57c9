"""The part of a Case that the workbench's filters leave."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd

from kitlib.analysis import analyse
from kitlib.analysis.strides import launch_of
from kitlib.case import Case
from kitlib.views.charts.grid_indices import xyz
from kitlib.views.words import kernel_name


def only_sources(case: Case, source_ids: Collection[int]) -> Case:
    """Those sources, with all their rows, texts and recordings."""
    frames = {
        name: frame[frame.source_id.isin(source_ids)].reset_index(drop=True) for name, frame in case.frames.items()
    }
    texts = {source_id: text for source_id, text in case.texts.items() if source_id in source_ids}
    launch_ids = set(frames["launches"].launch_id)
    recordings = {launch_id: data for launch_id, data in case.recordings.items() if launch_id in launch_ids}
    inputs = {launch_id: kept for launch_id, kept in case.inputs.items() if launch_id in launch_ids}
    return Case(**frames, texts=texts, recordings=recordings, inputs=inputs)


def by_sources(case: Case, source_ids: Collection[int]) -> Case:
    """Those sources, and the ones that only give context: source files, tables of GPUs, a compiler's output."""
    sources = case.sources
    has_events = sources.complete.notna() | sources.ending.notna() | sources.format.isin(["unknown", "unreadable"])
    for frame in (case.findings, case.allocations, case.memory_events):
        has_events |= sources.source_id.isin(frame.source_id)
    is_picked = sources.source_id.isin(source_ids)
    is_wanted = is_picked | ~has_events if has_events[is_picked].any() else is_picked
    return only_sources(case, set(sources.source_id[is_wanted]))


def to_rows_of_sources(case: Case, source_ids: Collection[int]) -> Case:
    return _keep(case, **{name: frame.source_id.isin(source_ids) for name, frame in case.frames.items()})


def by_launch(case: Case, launch_id: int) -> Case:
    """A log does not number its findings' launches, so each goes to the launch that the charts would draw it in."""
    wanted = {name: frame.launch_id.isin([launch_id]) for name, frame in case.frames.items() if "launch_id" in frame}
    unnumbered = analyse(case).findings.loc[lambda findings: findings.launch_id.isna() & findings.kernel.notna()]
    for _, faults in unnumbered.groupby(["source_id", "problem_id"]):
        if (shape := launch_of(case, faults)) and shape.row.launch_id.isin([launch_id]).any():
            wanted["findings"] |= case.findings.finding_id.isin(faults.finding_id)
    return _keep(case, **wanted)


def by_kernel(case: Case, kernel: str) -> Case:
    def is_named(names: pd.Series) -> pd.Series:
        return names.isin([name for name in names.dropna().unique() if kernel_name(name) == kernel])

    # A log may give a launch's dimensions without its kernel's name.
    launches = is_named(case.launches.kernel) | case.launches.kernel.isna()
    accesses = case.accesses.launch_id.isin(case.launches.launch_id[launches])
    return _keep(case, findings=is_named(case.findings.kernel), launches=launches, accesses=accesses)


def by_findings(case: Case, finding_ids: pd.Series) -> Case:
    """Those findings, and the launches that may have drawn them, with their accesses."""
    findings = case.findings.finding_id.isin(finding_ids)
    launch_ids = case.findings.launch_id[findings]
    unplaced = case.findings.source_id[findings & case.findings.launch_id.isna()]
    launches = case.launches.launch_id.isin(launch_ids) | case.launches.source_id.isin(unplaced)
    return _keep(case, findings=findings, launches=launches, accesses=case.accesses.launch_id.isin(launch_ids))


def by_block(case: Case, block: tuple[int, ...]) -> Case:
    """One block's rows, in the launch that the chart of blocks shows."""
    focus = analyse(case).focus
    drawn = {"findings": focus.findings, "accesses": focus.accesses} if focus else {}
    inside = {name: rows.index[(xyz(rows, "block") == block).all(axis=1)] for name, rows in drawn.items()}
    return _keep(case, **{name: case.frames[name].index.isin(labels) for name, labels in inside.items()})


def to_stacks_of_findings(case: Case) -> Case:
    """Without the backtraces of allocations, and of findings that a filter took out."""
    return _keep(case, backtraces=case.backtraces.stack_id.isin(case.findings.stack_id))


def _keep(case: Case, **wanted: Any) -> Case:
    frames: dict[str, Any] = {name: case.frames[name][rows] for name, rows in wanted.items()}
    case = replace(case, **frames)
    return replace(case, hazards=case.hazards[case.hazards.finding_id.isin(case.findings.finding_id)])
