"""Which blocks make up a cluster, and which of them a pointer to shared memory leads to."""

import math
from typing import Any

import numpy as np

from kitlib.running.cuda.launch import Dimensions, unravel
from kitlib.running.cuda.regions import CLUSTER_WINDOW, FIRST_REMOTE, HALF_SLOT, SLOT_SHIFT


def clusters_of(blocks: Any, grid: Dimensions, cluster: Dimensions) -> np.ndarray:
    """For each block's number, a row with the numbers of its cluster's blocks, by rank."""
    strides = np.array([1, grid[0], grid[0] * grid[1]])
    indices = np.stack(unravel(np.asarray(blocks), grid), axis=-1)
    members = np.stack(unravel(np.arange(math.prod(cluster)), cluster), axis=-1)
    return np.asarray(((indices - indices % cluster) @ strides)[..., None] + members @ strides)


def split_remote(address: Any) -> tuple[Any, Any]:
    """A rank, which is -1 for the thread's own block, and the address as that block would write it."""
    offset = (address + HALF_SLOT) % (1 << SLOT_SHIFT) - HALF_SLOT
    rank = np.maximum((offset - FIRST_REMOTE) // CLUSTER_WINDOW, -1)
    return rank, address - (rank + 1) * CLUSTER_WINDOW
