"""What a launch needs for its clusters, its warpgroups and its dependence on the previous kernel."""

from collections.abc import Sequence

import numpy as np

from kitlib.running.cuda.launch import Launch, PreviousAccess
from kitlib.running.engine.codegen.symbols import Symbols
from kitlib.running.engine.hopper.cluster_layout import clusters_of
from kitlib.running.engine.hopper.records import Dependency
from kitlib.running.engine.native.library import library
from kitlib.running.engine.state.sites import ATOMICS, WRITES

_RIVALS = {"read": WRITES, "write": -1, "atomic": ~ATOMICS}


def blocks_in_order(launch: Launch) -> list[int] | None:
    """The numbers of the blocks to run, a cluster at a time; None for the whole grid in its own order.

    A chosen block brings the rest of its cluster.
    """
    cluster = launch.explicit_cluster
    if not cluster or launch.cluster_size == 1:
        return launch.chosen_blocks
    clusters = clusters_of(launch.chosen_blocks or np.arange(launch.block_count), launch.grid, cluster)
    _, firsts = np.unique(clusters[:, 0], return_index=True)
    return list(clusters[firsts].ravel().tolist())


def hopper_constants(symbols: Symbols, launch: Launch) -> tuple[dict[str, int], dict[str, np.ndarray]]:
    """Fields of the LaunchConstants, and the tables that they point to."""
    x, y, z = launch.explicit_cluster or (1, 1, 1)
    size = launch.cluster_size
    functions = set(symbols.hooks)
    if size > 1 or "remote_access" in functions or "join_cluster" in functions:
        functions |= {"join_cluster", "leave_cluster"}
    constants = {"cluster_x": x, "cluster_y": y, "cluster_z": z, "cluster_size": size, "remote_access": 0}
    constants["is_explicit_cluster"] = bool(launch.explicit_cluster)
    tables = {}
    if launch.previous_accesses:
        functions |= {"check_dependency", "wait_for_previous"}
        tables = _dependencies(launch.previous_accesses)
        constants |= {
            "dependencies": tables["dependencies"].ctypes.data,
            "dependency_count": len(tables["dependencies"]),
        }
    if functions - {"release_warpgroups"}:
        constants |= {"has_vector_clocks": 1}
    if size > 1:
        constants |= {"releases_across_blocks": 1}
    return constants | {name: library("hopper").address(name) for name in functions}, tables


def _dependencies(accesses: Sequence[PreviousAccess]) -> dict[str, np.ndarray]:
    tables = {"dependencies": np.zeros(len(accesses), Dependency.dtype)}
    for number, access in enumerate(accesses):
        fields = {"address": access.address, "size": access.size, "rivals": _RIVALS.get(access.kind, 0)}
        if access.bitmap is not None:
            tables[f"bitmap {number}"] = bitmap = np.frombuffer(access.bitmap, np.uint8)
            fields |= {"bitmap": bitmap.ctypes.data, "size": min(access.size, 8 * len(bitmap))}
        tables["dependencies"][number] = Dependency.filled(fields)
    return tables
