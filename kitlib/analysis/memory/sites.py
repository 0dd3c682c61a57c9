"""The call site of an allocation: the innermost line of its stack that is the user's own."""

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import matching, where
from kitlib.analysis.ownership import is_own_code

_NOT_HAND_WRITTEN_PYTHON = r"\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp|inl|tcc|S)$|/torchinductor_|^<eval_with_key>"


def own_lines(backtraces: pd.DataFrame, is_python: bool) -> pd.DataFrame:
    """By `stack_id`, the function, file and line.

    In a Python program the C++ frames are PyTorch's, the interpreter's or the C library's, whatever their paths.
    """
    is_own = is_own_code(backtraces["file"]) & (backtraces["line"] != 0).fillna(True)
    if is_python:
        is_own &= ~backtraces["file"].str.contains(_NOT_HAND_WRITTEN_PYTHON, na=False)
    frames = where(backtraces, is_own).sort_values("depth").drop_duplicates("stack_id")
    return frames.set_index("stack_id")[["function", "file", "line"]]


def site_numbers(lines: pd.DataFrame, stacks: pd.Series) -> np.ndarray:
    """For each stack, a number that those with the same one of these `own_lines` share; -1 if it has none."""
    numbers = lines.groupby(["file", "line"], dropna=False).ngroup().to_numpy()
    return np.append(numbers, -1)[lines.index.get_indexer(stacks)]


def caller_of_model(backtraces: pd.DataFrame, stack_id: int) -> pd.DataFrame:
    """As `own_lines`, for the line that called the outermost module in one stack."""
    frames = matching(backtraces, stack_id=stack_id)
    outermost = frames["depth"][frames["function"].isin(["forward", "_call_impl"])].max()
    return own_lines(where(frames, frames["depth"] > outermost), is_python=True)
