"""The call site of a finding or an allocation: the innermost line of its stack that is the user's own."""

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, matching, where
from kitlib.analysis.selection import once_per_case
from kitlib.case import Case
from kitlib.reference.ownership import is_own_code

_NATIVE = r"\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp|inl|tcc|S)$|^\?*$"
_GENERATED = r"/torchinductor_|^<eval_with_key>"
_PLUMBING = [
    "_call_impl",
    "_wrapped_call_impl",
    "_fn",
    "_use_grad",
    "decorate_context",
    "inner",
    "maybe_fallback",
    "wrapper",
]
"""The functions through which PyTorch calls others."""


@once_per_case
def own_frames(case: Case) -> pd.DataFrame:
    return own_lines(case.backtraces, is_python=False)


def own_lines(backtraces: pd.DataFrame, is_python: bool) -> pd.DataFrame:
    """By `stack_id`, the function, file and line: on the device, if the user has a frame there."""
    frames = where(backtraces, _is_own(backtraces, is_python))
    frames = frames.sort_values(["side", "depth"], ascending=[False, True]).drop_duplicates("stack_id")
    return frames.set_index("stack_id")[["function", "file", "line"]]


def telling_frames(backtraces: pd.DataFrame, is_python: bool) -> pd.DataFrame:
    """The frames that say something of an allocation, each with `is_own`. Of C++, those are backward's nodes."""
    is_own = _is_own(backtraces, is_python)
    is_noise = backtraces["function"].isin(_PLUMBING)
    if is_python:
        is_node = backtraces["function"].str.contains(r"Backward\d*::apply\(", na=False)
        is_noise |= backtraces["file"].str.contains(_NATIVE, na=True) & ~is_node
    return backtraces.assign(is_own=is_own)[is_own | ~is_noise]


def _is_own(backtraces: pd.DataFrame, is_python: bool) -> pd.Series:
    """In a Python program the C++ frames are PyTorch's, the interpreter's or the C library's, whatever their paths."""
    is_own = is_own_code(backtraces["file"]) & (backtraces["line"] != 0).fillna(True)
    return is_own & ~backtraces["file"].str.contains(f"{_NATIVE}|{_GENERATED}", na=False) if is_python else is_own


def site_numbers(lines: pd.DataFrame, stacks: pd.Series) -> np.ndarray:
    """For each stack, a number that those with the same one of these `own_lines` share; -1 if it has none."""
    numbers = lines.groupby(["file", "line"], dropna=False).ngroup().to_numpy()
    return np.append(numbers, -1)[lines.index.get_indexer(pd.Index(stacks))]


def inside_a_library(frames: pd.DataFrame) -> pd.DataFrame:
    """The innermost Python frame of one stack that is not PyTorch's, unless that is the user's own."""
    is_elsewhere = frames["file"].str.endswith(".py") & ~frames["file"].str.contains(r"(?:^|[/\\])torch[/\\]")
    innermost = where(frames, is_elsewhere).nsmallest(1, "depth")
    return innermost[~is_own_code(innermost["file"])]


def caller_of_model(frames: pd.DataFrame) -> pd.DataFrame:
    """As `own_lines`, for the line that called the outermost module in one stack."""
    outermost = frames["depth"][frames["function"].isin(["forward", "_call_impl"])].max()
    return own_lines(where(frames, frames["depth"] > outermost), is_python=True)


def host_frame(case: Case, stack_id: int | None, skip: int = 0) -> RowValues | None:
    """A stack's innermost host frame in the user's own code, after `skip` of them."""
    frames = matching(case.backtraces, stack_id=stack_id, side="host")
    frames = where(frames, is_own_code(frames["file"]) & frames["line"].notna()).sort_values("depth")
    return first(frames[skip:]) if len(frames) > skip else None
