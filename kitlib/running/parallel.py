"""A pass over large arrays, on several cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from kitlib.units import MIB

R = TypeVar("R")

_SMALLEST_PIECE = 4 * MIB


def in_pieces(job: Callable[..., R], *arrays: np.ndarray, workers: int) -> list[R]:
    """What `job` gives for each set of matching pieces of the arrays. It must release the GIL, as NumPy does."""
    count = min(workers, arrays[0].nbytes // _SMALLEST_PIECE)
    if count < 2:
        return [job(*arrays)]
    with ThreadPoolExecutor(count, "kitlib worker") as pool:
        try:
            results = pool.map(job, *(np.array_split(array, count) for array in arrays))
        except RuntimeError:  # no thread can be had, as after a script's main thread has ended
            return [job(*arrays)]
    return list(results)
