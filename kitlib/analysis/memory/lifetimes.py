"""A history's events, paired into the lifetimes of blocks and of segments.

A position counts one history's events from 0. Something is alive after the event at `position` if
`born <= position < died`. What is older than the history is born at `BEFORE`, and what outlives it dies at its length.
"""

from typing import NoReturn

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import having, is_among, matching
from kitlib.errors import KitlibError

BEFORE = -1
UNKNOWN = -1
"""Stands for NA in these tables, whose columns are all plain integers."""

_MOST_PIECES = 5_000_000


class DamagedHistoryError(KitlibError):
    """The events contradict each other, or the blocks that the snapshot ends with."""


def integers(column: pd.Series) -> np.ndarray:
    """With `UNKNOWN` for NA. A category is its code."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(np.int64)
    values = column.to_numpy(column.dtype.type, na_value=0).view(np.int64)
    return np.where(column.array.isna(), UNKNOWN, values)


def nullable(values: pd.Series, dtype: str = "Int64") -> pd.arrays.IntegerArray:
    """The reverse of `integers`."""
    numbers = values.fillna(UNKNOWN).to_numpy(np.int64)
    return pd.arrays.IntegerArray(numbers.view(dtype.lower()), numbers == UNKNOWN)


def alive(lifetimes: pd.DataFrame, position: int) -> pd.DataFrame:
    return lifetimes[(lifetimes["born"].to_numpy() <= position) & (position < lifetimes["died"].to_numpy())]


def level(lifetimes: pd.DataFrame, length: int) -> np.ndarray:
    """The bytes alive before the history, and then after each event."""
    change = np.zeros(length + 2, np.int64)
    np.add.at(change, lifetimes["born"].to_numpy() + 1, lifetimes["size"].to_numpy())
    np.subtract.at(change, lifetimes["died"].to_numpy() + 1, lifetimes["size"].to_numpy())
    return change.cumsum()[:-1]


def blocks_of(events: pd.DataFrame, rows: pd.DataFrame, is_complete: bool) -> pd.DataFrame:
    """Every allocation: its `size` as requested and, if `rows` has it at the end, the `bytes` of its block.

    With `is_complete`, those rows are all that is alive at the end.
    """
    steps = _steps(events, "alloc", "free")
    held = matching(rows, state="active")
    if len(steps):
        held = having(held, "address") if (steps["address"] != UNKNOWN).all() else held[:0]
    last = _table(held, len(events), False).assign(bytes=integers(held["bytes"]))
    last["size"] = np.where(held["requested_bytes"].isna(), UNKNOWN, integers(held["requested_bytes"]))
    if steps.empty:
        blocks = last.assign(born=BEFORE, died=len(events), freed_by=UNKNOWN).drop(columns=["position", "is_start"])
    else:
        blocks = _paired(pd.concat([steps.assign(bytes=UNKNOWN), last], ignore_index=True), events, is_complete)
    blocks["size"] = np.where(blocks["size"] == UNKNOWN, blocks["bytes"], blocks["size"])
    return blocks


def segments_of(events: pd.DataFrame, rows: pd.DataFrame, is_expandable: bool, is_complete: bool) -> pd.DataFrame:
    """What the allocator had reserved. An expandable segment comes in the pieces that were mapped and unmapped."""
    pooled = having(rows, "segment_address")
    last = _table(pooled, len(events), False).assign(address=integers(pooled["segment_address"]))
    last = last.assign(size=last.groupby("address")["size"].transform("sum")).drop_duplicates("address")
    steps = pd.concat([_steps(events, "segment_alloc", "segment_free"), last], ignore_index=True)
    steps = steps[steps["address"] != UNKNOWN].assign(bytes=UNKNOWN)
    return _paired(_in_pieces(steps) if is_expandable else steps, events, is_complete)


def check_older_blocks(blocks: pd.DataFrame, segments: pd.DataFrame, events: pd.DataFrame) -> None:
    """A block whose allocation is not in the history had its place from the start. Else that event has been lost."""
    placed = blocks[blocks["address"] != UNKNOWN]
    older = placed[placed["born"] == BEFORE]
    newer = placed[placed["born"] != BEFORE].sort_values("address") if len(older) else older
    if newer.empty:
        return
    older = older.sort_values("address")
    starts, ends, died = older["address"].to_numpy(), (older["address"] + older["size"]).to_numpy(), older["died"]
    for others in (newer, segments[segments["born"] != BEFORE]):
        nearest = np.searchsorted(starts, others["address"] + others["size"]) - 1
        clashes = (nearest >= 0) & (ends[nearest] > others["address"]) & (others["born"] < died.to_numpy()[nearest])
        if clashes.any():
            clash = others[clashes].iloc[0]
            _refuse(events, clash["born"], f"takes {clash['address']:#x}, where an older block is still in use")


def check_overlaps(live: pd.DataFrame) -> None:
    """Of blocks that are alive together."""
    placed = live[live["address"] != UNKNOWN].sort_values("address")
    overlapping = placed["address"][placed["address"].diff() < placed["size"].shift()]
    if len(overlapping):
        raise DamagedHistoryError(f"the history is damaged: the block at {overlapping.iloc[0]:#x} overlaps another")


def _table(frame: pd.DataFrame, position: np.ndarray | int, is_start: np.ndarray | bool) -> pd.DataFrame:
    pool = integers(frame["pool_id"])
    if "pool" in frame:
        # Older case files tell no private pool from another.
        pool = np.where((pool == UNKNOWN) & is_among(frame["pool"], ["private"]), 0, pool)
    columns = {name: integers(frame[name]) for name in ("address", "stream", "role")}
    columns |= {"size": integers(frame["bytes"]), "stack": integers(frame["stack_id"]), "pool": pool}
    return pd.DataFrame({**columns, "label": frame.index.to_numpy(np.int64)}).assign(
        position=position, is_start=is_start
    )


def _steps(events: pd.DataFrame, start: str, end: str) -> pd.DataFrame:
    positions = np.flatnonzero(is_among(events["action"], [start, end]))
    chosen = events[["address", "bytes", "stream", "role", "stack_id", "pool_id"]].take(positions)
    steps = _table(chosen, positions, is_among(events["action"], [start])[positions])
    if (steps["size"] < 0).any():
        _refuse(events, steps["position"][steps["size"] < 0].iloc[0], "has no size, or a negative one")
    if steps["size"].to_numpy(float).sum() > 2**62:
        _refuse(events, steps["position"].iloc[steps["size"].argmax()], "is larger than any memory")
    return steps


def _in_pieces(steps: pd.DataFrame) -> pd.DataFrame:
    """Each range cut wherever any begins or ends, so that what is unmapped is just what was mapped."""
    starts, ends = steps["address"].to_numpy(), (steps["address"] + steps["size"]).to_numpy()
    cuts = np.union1d(starts, ends)
    first = np.searchsorted(cuts, starts)
    counts = np.searchsorted(cuts, ends) - first
    if counts.sum() > _MOST_PIECES:
        raise DamagedHistoryError(f"the history's segments overlap in more than {_MOST_PIECES:,} pieces")
    piece = np.arange(counts.sum()) + np.repeat(first - (counts.cumsum() - counts), counts)
    return steps.take(np.repeat(np.arange(len(steps)), counts)).assign(address=cuts[piece], size=np.diff(cuts)[piece])


def _identities(steps: pd.DataFrame) -> np.ndarray:
    """What a start shares with its end: the address. Without one, a free undoes the latest allocation like it."""
    addresses = steps["address"].to_numpy()
    if (addresses != UNKNOWN).all():
        return addresses
    alike = [steps["address"], steps["size"], steps["role"]]
    depth = steps["is_start"].map({True: 1, False: -1}).groupby(alike).cumsum() + ~steps["is_start"]
    return steps.groupby([*alike, depth]).ngroup().to_numpy()


def _paired(steps: pd.DataFrame, events: pd.DataFrame, is_complete: bool) -> pd.DataFrame:
    """A row for each start and its end, oldest first. `steps` are in order of time, and either may be missing."""
    identities = _identities(steps)
    order = np.argsort(identities, kind="stable")
    column = {name: values.to_numpy()[order] for name, values in steps.items()}
    is_start, position, size = column["is_start"], column["position"], column["size"]
    follows = np.diff(identities[order], prepend=identities[order[:1]] - 1) == 0
    is_followed = np.roll(follows, -1)

    def refuse_any(is_wrong: np.ndarray, wording: str) -> None:
        if is_wrong.any():
            at = np.flatnonzero(is_wrong)[position[is_wrong].argmin()]
            _refuse(events, position[at], wording.format(f"{column['address'][at]:#x}"))

    is_repeat = follows & (is_start == np.roll(is_start, 1))
    is_last = position == len(events)
    refuse_any(is_repeat & is_start, "allocates {}, which is still in use")
    refuse_any(is_repeat & ~is_last, "frees {} a second time")
    refuse_any(np.roll(is_repeat, -1), "frees {}, which the snapshot still holds")
    refuse_any(is_start & ~is_followed & is_complete, "allocates {}, which is neither freed nor in the snapshot")
    other_size = np.roll(size, -1)
    is_same = (other_size == size) | (other_size == UNKNOWN) | (np.roll(column["bytes"], -1) == size)
    refuse_any(is_start & is_followed & ~is_same, "allocates {} with another size than it has later")

    first = np.flatnonzero(is_start | ~follows)
    first = first[np.argsort(np.where(is_start[first], position[first], BEFORE), kind="stable")]
    last = first + (is_start & is_followed)[first]
    is_ended = ~is_start[last]
    is_freed = is_ended & ~is_last[last]
    lifetimes = {name: column[name][first] for name in ("address", "size", "stream", "role", "stack", "pool")}
    for name in ("stream", "role", "pool"):
        lifetimes[name] = np.where(lifetimes[name] == UNKNOWN, column[name][last], lifetimes[name])
    return pd.DataFrame(
        lifetimes
        | {
            # The stack of a free is not that of the block.
            "stack": np.where(is_start[first] | is_last[first], lifetimes["stack"], UNKNOWN),
            "freed_by": np.where(is_freed, column["stack"][last], UNKNOWN),
            "born": np.where(is_start[first], position[first], BEFORE),
            "died": np.where(is_ended, position[last], len(events)),
            "bytes": column["bytes"][last],
            "label": np.where(is_last[last], column["label"][last], UNKNOWN),
        }
    )


def _refuse(events: pd.DataFrame, position: int, fault: str) -> NoReturn:
    subject = f"event {events['sequence'].iloc[position]}" if position < len(events) else "the snapshot"
    raise DamagedHistoryError(f"the history is damaged: {subject} {fault}")
