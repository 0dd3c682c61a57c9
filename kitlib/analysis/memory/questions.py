"""The public questions about a Case's device memory."""

import warnings
from numbers import Real

import numpy as np
import pandas as pd

from kitlib.analysis.analysed import analyse
from kitlib.analysis.memory import layout, settings
from kitlib.analysis.memory.allocator import Capacity
from kitlib.analysis.memory.history import History, Moment, foremost
from kitlib.analysis.memory.lifetimes import BEFORE, check_overlaps, nullable
from kitlib.analysis.memory.room import CONTEXT_BYTES, room_at
from kitlib.analysis.memory.simulation import USUAL_SETTINGS, simulator_of
from kitlib.case.schema import ROLE
from kitlib.errors import KitlibError, KitlibWarning
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.reference.gpus import find_gpu
from kitlib.units import format_bytes

HOW_TO_RECORD = (
    "Call torch.cuda.memory._record_memory_history() before the work, and load what _dump_snapshot() writes."
)


def memory_at(case: CaseLike, moment: Moment, *, device: int | None = None) -> pd.DataFrame:
    """The allocations that were alive at one moment, largest first.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    moment
        `"failure"` for the first failed request, `"peak"`, `"end"`, or the `sequence` of a row of `memory_events`,
        for just after that event.
    device
        The GPU's index. By default it is the one that ran out, or else the one with the longest history.

    Returns
    -------
    DataFrame
        `bytes` is the block's size and `requested_bytes` what was asked for. `role` is what it is for, and `file`,
        `line` and `function` are the user's own. `allocated_at` and `freed_at` are the events' `sequence`, and
        `allocated_time` and `freed_time` their times; they are NA if that is outside the history.

    Examples
    --------
    >>> live = kitlib.memory_at("data/torch_leak.pickle", "failure")
    >>> live.groupby(["function", "line"])["bytes"].sum().idxmax()
    ('train', np.int64(20))
    """
    history = foremost(analyse(as_case(case)).placed, device, moment)
    if history is None:
        raise KitlibError(
            f"the case has no allocations{'' if device is None else f' on GPU {device}'}. {HOW_TO_RECORD}"
        )
    position = history.position(moment)
    blocks = layout.blocks_at(history, position).sort_values(["bytes", "born"], ascending=[False, True])
    if history.is_snapshot:
        check_overlaps(blocks)
    lines = history.own_lines.reindex(blocks["stack"])
    born, died = blocks["born"].to_numpy(), blocks["died"].to_numpy()
    columns = {
        "address": nullable(blocks["address"], "UInt64"),
        "bytes": nullable(blocks["bytes"]),
        "requested_bytes": nullable(blocks["size"]),
        "role": pd.Categorical.from_codes(history.roles[blocks.index], dtype=ROLE.dtype),
        **{column: lines[column].array for column in ("file", "line", "function")},
        "stack_id": nullable(blocks["stack"]),
        "allocated_at": history.at("sequence", born),
        "freed_at": history.at("sequence", died),
        "allocated_time": history.at("time", born),
        "freed_time": history.at("time", died),
        "name": pd.array(layout.names_of(history, blocks), "string"),
        "stream": nullable(blocks["stream"], "UInt64"),
        "device": pd.array(np.full(len(blocks), history.device), "Int64"),
    }
    return pd.DataFrame(columns)


def compare_memory(before: CaseLike, after: CaseLike, moment: Moment = "peak") -> pd.DataFrame:
    """The bytes that two cases hold, by call site and role, with the largest change first.

    Parameters
    ----------
    before, after
        Each a Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    moment
        As for `memory_at`. With `"failure"`, a case in which nothing failed is taken at its peak.

    Returns
    -------
    DataFrame
        `file`, `line`, `function` and `role`, then `before_bytes`, `after_bytes` and `change_bytes`, as requested.
        Files are matched by their names, without their folders.

    Examples
    --------
    >>> changes = kitlib.compare_memory("data/torch_healthy.pickle", "data/torch_leak.pickle")
    >>> changes.loc[0, ["file", "line", "before_bytes"]].tolist()
    ['torch_runs.py', np.int64(20), np.int64(0)]
    """
    keys = ["file", "line", "function", "role"]
    cases = {"before_bytes": as_case(before), "after_bytes": as_case(after)}
    ran_out = {side: (case.findings["kind"] == "out_of_memory").any() for side, case in cases.items()}
    sides = []
    for side, case in cases.items():
        is_at_peak = moment == "failure" and not ran_out[side] and any(ran_out.values())
        live = memory_at(case, "peak" if is_at_peak else moment)
        names = live["file"].str.replace(r".*[/\\]", "", regex=True)
        sides.append(live[keys].assign(file=names, **dict.fromkeys(cases, 0) | {side: live["requested_bytes"]}))
    table = pd.concat(sides).groupby(keys, dropna=False, observed=True).sum().astype("Int64").reset_index()
    table["change_bytes"] = table["after_bytes"] - table["before_bytes"]
    return table.sort_values(["change_bytes", "after_bytes"], key=abs, ascending=False, ignore_index=True)


def what_if(
    case: CaseLike, allocator: str | None = None, capacity: float | str | None = None, *, device: int | None = None
) -> pd.DataFrame:
    """Whether a job would have fitted with other settings of PyTorch's allocator, or on another GPU.

    It replays the history through a model of the allocator. A KitlibWarning says if the model cannot follow the job's
    own segments.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    allocator
        A value of `PYTORCH_CUDA_ALLOC_CONF`, with `""` for the defaults. None gives a row for each usual setting,
        and for the job's own. A setting that the model does not cover raises KitlibError.
    capacity
        The most that PyTorch may reserve: bytes, as a cap on the process, or a GPU's name, for its memory less 1 GiB.
        None is the room that the job had when it failed, or no limit if it did not.
    device
        As for `memory_at`.

    Returns
    -------
    DataFrame
        `fits` is whether every request in the history is served, the failed ones included, and else `fails_at` is the
        `sequence` of the first that is not. What a job would have asked for after its failure is not in the history.

    Examples
    --------
    >>> kitlib.what_if("data/torch_healthy.pickle", "expandable_segments:True", "T4")["fits"].tolist()
    [True]
    """
    placed = analyse(as_case(case)).placed
    history = foremost(placed, device)
    if history is None or not len(history):
        raise KitlibError(f"the case has no history of allocations to replay. {HOW_TO_RECORD}")
    asked = _asked_settings(history, allocator)
    limit = None if capacity is None else _capacity(capacity)
    simulator = simulator_of(placed, history)
    if simulator.doubt:
        warnings.warn(f"These figures may be wrong: {simulator.doubt}.", KitlibWarning, stacklevel=2)
    older = history.blocks["size"][history.blocks["born"] == BEFORE]
    if len(older) and any(each != history.settings for each in asked.values()):
        message = f"{format_bytes(older.sum())} was allocated before the history begins. Under other settings the model"
        warnings.warn(f"{message} packs that afresh, so its figures may be too low.", KitlibWarning, stacklevel=2)

    outcomes = [simulator.run(each, limit) for each in asked.values()]
    room = limit or (room_at(history, history.failures[0]).capacity if history.failures else None)
    refused = np.array([(outcome.refused or [len(history)])[0] for outcome in outcomes])
    columns = {
        "allocator": pd.array(list(asked), "string"),
        "capacity_bytes": pd.array([room and room.size] * len(asked), "Int64"),
        "fits": [not outcome.refused for outcome in outcomes],
        "peak_reserved_bytes": pd.array([outcome.peak_reserved for outcome in outcomes], "Int64"),
        "fails_at": history.at("sequence", refused),
    }
    return pd.DataFrame(columns)


def _asked_settings(history: History, allocator: str | None) -> dict[str, settings.Settings]:
    if allocator is None:
        usual = {text: settings.parse(text) for text in USUAL_SETTINGS}
        return usual if history.settings in usual.values() else usual | {history.allocator: history.settings}
    if not isinstance(allocator, str):
        raise KitlibError(f"allocator is a string such as 'expandable_segments:True', not {allocator!r}")
    asked = settings.parse(allocator)
    if asked.unmodelled:
        raise KitlibError(
            f"the model does not cover {', '.join(asked.unmodelled)}; it knows expandable_segments, "
            "max_split_size_mb and roundup_power2_divisions"
        )
    return {allocator: asked}


def _capacity(given: float | str) -> Capacity:
    if isinstance(given, str):
        gpu = find_gpu(given)
        if gpu is None or not gpu.total_bytes:
            raise KitlibError(f"no GPU that kitlib knows is called {given!r}; give the capacity as a number of bytes")
        return Capacity(max(gpu.total_bytes - CONTEXT_BYTES, gpu.total_bytes // 2), False)
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 < given < 2**62:
        raise KitlibError(f"capacity is a positive number of bytes or a GPU's name, not {given!r}")
    return Capacity(int(given), True)
