"""One launch and its rows: what a chart of blocks or of accesses is about."""

from dataclasses import dataclass

import pandas as pd

from kitlib.analysis.frame_rows import first
from kitlib.analysis.strides import LaunchShape, launch_of, launch_with_id
from kitlib.case import Case
from kitlib.errors import KitlibError
from kitlib.reference.vocabularies import vocabulary_of


@dataclass(frozen=True)
class Focus:
    """A launch. A log may give neither its kernel's name nor its shape."""

    kernel: str | None
    shape: LaunchShape | None
    accesses: pd.DataFrame
    findings: pd.DataFrame
    others: int
    """How many other launches have accesses or findings."""

    @property
    def unit(self) -> str:
        """What the kernel's author calls a block of its grid."""
        return vocabulary_of(first(self.shape.row).language if self.shape else None).block

    @property
    def source_ids(self) -> pd.Series:
        return pd.concat([self.accesses["source_id"].head(1), self.findings["source_id"].head(1)])


def focus_on(case: Case, launch_id: int | None = None) -> Focus | None:
    """The launch with that id. By default, the one with the most faults, else findings, else accesses."""
    findings = case.findings
    # A race's finding names one sample thread, which says nothing of how the races spread over the grid.
    findings = findings[findings["block_x"].notna() & (findings["kind"] != "race") & (findings["severity"] != "info")]
    runs = findings.groupby(["source_id", "launch_id", "kernel"], dropna=False, sort=False)
    counted = case.accesses.groupby("launch_id")[["faults", "occurrences"]].sum()
    if launch_id is not None:
        if launch_id not in set(case.launches["launch_id"]):
            raise KitlibError(f"there is no launch {launch_id!r}; case.launches lists them by launch_id")
    elif counted["faults"].any():
        launch_id = counted.index[int(counted["faults"].argmax())]
    elif len(findings):
        number = runs.ngroup()
        findings = findings[number == findings["occurrences"].groupby(number).sum().idxmax()]
        launch_id = next(iter(findings["launch_id"].dropna()), None)
    elif len(counted):
        launch_id = counted.index[int(counted["occurrences"].argmax())]
    else:
        return None

    if launch_id is None:
        accesses = case.accesses[:0]
        shape = launch_of(case, findings)
    else:
        findings = findings[findings["launch_id"] == launch_id]
        accesses = case.accesses[case.accesses["launch_id"] == launch_id]
        shape = launch_with_id(case, launch_id)
    if findings.empty and accesses.empty:
        return None
    names = [*findings["kernel"].head(1).dropna(), *(shape.row["kernel"].dropna() if shape else [])]
    uncounted = [run for run in runs.size().index if run[1] not in counted.index]
    return Focus(names[0] if names else None, shape, accesses, findings, len(counted) + len(uncounted) - 1)
