"""The container of all evidence."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, SupportsBytes

import pandas as pd

from kitlib.case.schema import FRAMES, IDENTIFIERS, Rows, conform
from kitlib.errors import KitlibError

if TYPE_CHECKING:
    from kitlib.readers.case_like import CaseLike


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Evidence about a crash, as frames. Shown in a notebook or printed, it gives the verdict.

    `kitlib.load`, `kitlib.run` and `kitlib.sanitize` make one, and `case + other` joins two. What is unknown is NA.

    Parameters
    ----------
    sources
        One row for each input or run.
    findings, hazards, backtraces
        What was reported, the pairs of accesses in each race, and the frames of their stacks.
    launches, accesses
        Each launch's dimensions, and what its blocks touched.
    allocations, memory_events, devices
        The blocks of device memory, their history, and the GPUs.
    listings
        The lines of the kernels' source.
    texts
        The original text of each source that had one, by `source_id`. `log_line` counts its lines.
    recordings
        What `replay` needs of each recorded launch, by `launch_id`. A core dump's are made on first use.
    warps
        Where each warp of a core dump stands.
    chains
        The values that a faulting thread's address or condition came from.
    inputs
        What a run keeps in memory of each launch, for the debugger. It is never saved or pickled.

    Examples
    --------
    >>> case = kitlib.load("data/memcheck_wrapped.log")
    >>> len(case.findings.query("kind == 'invalid_access'"))
    100
    """

    sources: pd.DataFrame
    findings: pd.DataFrame
    hazards: pd.DataFrame
    backtraces: pd.DataFrame
    launches: pd.DataFrame
    accesses: pd.DataFrame
    allocations: pd.DataFrame
    memory_events: pd.DataFrame
    devices: pd.DataFrame
    listings: pd.DataFrame
    texts: Mapping[int, str] = field(default_factory=dict)
    recordings: Mapping[int, SupportsBytes] = field(default_factory=dict)
    warps: pd.DataFrame = field(default_factory=lambda: conform("warps"))
    chains: pd.DataFrame = field(default_factory=lambda: conform("chains"))
    inputs: Mapping[int, Any] = field(default_factory=dict)

    @classmethod
    def from_rows(cls, texts: Mapping[int, str] | None = None, **frames: Rows) -> "Case":
        """A Case of the frames named, for evidence that kitlib has no reader for.

        Parameters
        ----------
        texts
            The original text of each source, by `source_id`.
        **frames
            Each as a list of rows, a mapping of columns, or a DataFrame. A column that is left out is NA, and a frame
            that is left out is empty. An unknown frame or column, or a value of the wrong type, raises KitlibError.

        Returns
        -------
        Case

        Examples
        --------
        >>> launch = {"source_id": 0, "launch_id": 0, "grid_dim_x": 1, "block_dim_x": 2048}
        >>> case = kitlib.Case.from_rows(sources=[{"source_id": 0}], launches=[launch])
        >>> kitlib.diagnose(case)["rule"].tolist()
        ['launch_exceeds_limit']
        """
        if unknown := frames.keys() - FRAMES.keys():
            raise KitlibError(f"a Case has no frame {', '.join(sorted(unknown))}; it has {', '.join(FRAMES)}")
        content = dict.fromkeys(FRAMES, ()) | frames
        conformed = {name: conform(name, rows) for name, rows in content.items()}
        return cls(**conformed, texts=dict(texts or {}), recordings={}, inputs={})

    @classmethod
    def _deferred(cls, makers: Mapping[str, Callable[[], pd.DataFrame]], **others: Mapping[int, Any]) -> "Case":
        """Each frame is made when it is first read. All twelve take longer to make than a small kernel takes to run,
        and a long run's `accesses` has millions of rows that a verdict seldom needs."""
        case = object.__new__(cls)
        vars(case).update(others, _makers=dict(makers))
        return case

    if not TYPE_CHECKING:  # which would take any name for an attribute

        def __getattr__(self, name: str) -> pd.DataFrame:
            makers = vars(self).get("_makers", {})
            if make := makers.get(name):
                vars(self).setdefault(name, make())
                makers.pop(name, None)
            return object.__getattribute__(self, name)

    @classmethod
    def concat(cls, cases: Iterable["CaseLike"]) -> "Case":
        """All the cases in one.

        Parameters
        ----------
        cases
            Each a Case, the object from `with kitlib.sanitize() as run`, or a path to load.

        Returns
        -------
        Case
            The ids of each case are moved past those of the cases before it.

        Examples
        --------
        >>> kitlib.Case.concat(["data/memcheck_wrapped.log", "data/nvidia_smi.log"]).sources["source_id"].tolist()
        [0, 1]
        """
        parts: dict[str, list[pd.DataFrame]] = {name: [] for name in FRAMES}
        texts: dict[int, str] = {}
        recordings: dict[int, SupportsBytes] = {}
        inputs: dict[int, Any] = {}
        shifts = {column: 0 for columns in IDENTIFIERS.values() for column in columns}
        for case in map(_as_case, cases):
            for name, frame in case.frames.items():
                if len(frame):
                    moved = {column: frame[column] + by for column, by in shifts.items() if by and column in frame}
                    parts[name].append(frame.assign(**moved))
            texts |= {source_id + shifts["source_id"]: text for source_id, text in case.texts.items()}
            recordings |= {number + shifts["launch_id"]: data for number, data in case.recordings.items()}
            inputs |= {number + shifts["launch_id"]: kept for number, kept in case.inputs.items()}
            for name, columns in IDENTIFIERS.items():
                highest = case.frames[name][columns[0]].max()
                for column in columns:
                    shifts[column] += 0 if pd.isna(highest) else int(highest) + 1
        frames = {name: pd.concat(part, ignore_index=True) if part else conform(name) for name, part in parts.items()}
        return cls(**frames, texts=texts, recordings=recordings, inputs=inputs)

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """Every frame, by name.

        Returns
        -------
        dict of str to DataFrame

        Examples
        --------
        >>> [name for name, frame in kitlib.load("data/nvidia_smi.log").frames.items() if len(frame)]
        ['sources', 'devices']
        """
        return {name: getattr(self, name) for name in FRAMES}

    def __getstate__(self) -> dict[str, Any]:
        return self.frames | {"texts": self.texts, "recordings": self.recordings, "inputs": {}}

    def __add__(self, other: "CaseLike") -> "Case":
        return Case.concat([self, other]) if _is_case_like(other) else NotImplemented

    def __radd__(self, other: "CaseLike") -> "Case":
        return Case.concat([other, self]) if _is_case_like(other) else NotImplemented

    def __repr__(self) -> str:
        from kitlib.views import verdict

        return verdict.as_text(self)

    def _repr_html_(self) -> str:
        from kitlib.views import verdict

        return verdict.as_html(self)


def _is_case_like(value: object) -> bool:
    return isinstance(value, Case | str | os.PathLike) or hasattr(value, "case")


def _as_case(given: "CaseLike") -> Case:
    from kitlib.readers.case_like import as_case

    return as_case(given)
