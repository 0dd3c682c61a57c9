"""Which of the GPUs in the evidence a finding or a launch may have run on."""

import pandas as pd

from kitlib.analysis.frame_rows import distinct_values, having, matching
from kitlib.analysis.selection import once_per_case
from kitlib.case import Case
from kitlib.reference.gpus import find_gpu


@once_per_case
def machine(case: Case, source_id: int) -> pd.DataFrame:
    """The observations that bear on a source: its own, and those of the sources that only describe hardware.

    A source with findings of its own is another incident, perhaps on another machine.
    """
    simulated = matching(case.sources, origin="cpu")["source_id"]
    source = case.devices["source_id"]
    elsewhere = source.isin(case.findings["source_id"].unique()) | source.isin(simulated)
    own = source == source_id
    return case.devices[own if simulated.eq(source_id).any() else own | ~elsewhere]


def candidates(case: Case, source_id: int, device: int | None, column: str) -> pd.DataFrame:
    """The closest observations that tell `column` for a CUDA device."""
    gpus = machine(case, source_id)
    gpus = gpus.assign(**{column: observed_or_nominal(gpus, column)})
    for narrower in ({"source_id": source_id}, {"numbering": "cuda", "device": device}):
        closer = matching(gpus, **narrower)
        if closer[column].notna().any():
            gpus = closer
    return having(gpus, column)


def capability(case: Case, source_id: int, device: int | None) -> tuple[str | None, pd.DataFrame]:
    """A CUDA device's compute capability and a row that tells it, if the GPUs that it may be all agree."""
    gpus = candidates(case, source_id, device, "compute_capability")
    if gpus["compute_capability"].nunique() != 1:
        return None, gpus[:0]
    return gpus["compute_capability"].iloc[0], gpus[:1]


def observed_or_nominal(gpus: pd.DataFrame, column: str) -> pd.Series:
    """The column, with what a GPU's model is known to have where the evidence does not say."""
    unstated = distinct_values(gpus["name"][gpus[column].array.isna()])
    if not unstated:
        return gpus[column]
    nominal = {name: getattr(find_gpu(name), column, None) for name in unstated}
    return gpus[column].fillna(gpus["name"].map(nominal).astype(gpus[column].dtype))
