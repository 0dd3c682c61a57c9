"""The blocks that were alive at one moment, and the holes between them in the allocator's segments."""

import numpy as np
import pandas as pd

from kitlib.analysis.memory.history import History
from kitlib.analysis.memory.lifetimes import UNKNOWN, alive, nullable
from kitlib.analysis.memory.roles import ROLES
from kitlib.analysis.memory.settings import LARGEST_SMALL_BLOCK, SMALL_SEGMENT
from kitlib.case.schema import conform


def segments_at(history: History, position: int) -> pd.DataFrame:
    """In order of address. The adjacent pieces of an expandable segment are one."""
    segments = alive(history.segments, position).sort_values("address")
    if history.settings.expandable:
        is_apart = segments["address"] != (segments["address"] + segments["size"]).shift(fill_value=UNKNOWN)
        joined = {"address": "first", "size": "sum", "stream": "first", "pool": "max"}
        segments = segments.groupby(is_apart.cumsum()).agg(joined)
    return segments.reset_index(drop=True)


def blocks_at(history: History, position: int) -> pd.DataFrame:
    """The lifetimes of the live blocks, with their `bytes` and their `segment`: a row of `segments_at`, or UNKNOWN."""
    blocks = alive(history.blocks, position)
    segments = segments_at(history, position)
    if not history.is_snapshot and segments.empty:
        return blocks.assign(bytes=np.maximum(blocks["bytes"], blocks["size"]), segment=UNKNOWN)
    blocks = blocks.sort_values("address", kind="stable")
    starts = blocks["address"].to_numpy()
    segment = np.searchsorted(segments["address"], starts, "right") - 1
    segment_ends = np.append(segments["address"] + segments["size"], 0)[segment]
    segment = np.where(starts < segment_ends, segment, UNKNOWN)
    room = np.minimum(np.append(starts[1:], segment_ends[-1:]), segment_ends) - starts

    rounded = history.settings.rounded(blocks["size"].to_numpy())
    # A block keeps what was too little to split off.
    is_unsplit = ((room - rounded <= LARGEST_SMALL_BLOCK) & (rounded > LARGEST_SMALL_BLOCK)) | (
        rounded >= history.settings.max_split
    )
    takes_room = (segment != UNKNOWN) & ((is_unsplit & (not history.settings.expandable)) | (room < rounded))
    sizes = np.where(takes_room, np.maximum(room, blocks["size"]), rounded)
    sizes = np.where(blocks["bytes"] == UNKNOWN, sizes, blocks["bytes"])
    return blocks.assign(bytes=sizes, segment=segment)


def is_small(segments: pd.DataFrame, blocks: pd.DataFrame) -> np.ndarray:
    """For each segment, whether it is of the small pool."""
    largest = blocks.groupby("segment")["size"].max().reindex(segments.index)
    return np.where(largest.isna(), segments["size"] < 5 * SMALL_SEGMENT, largest <= LARGEST_SMALL_BLOCK)


def allocations_at(history: History, position: int) -> pd.DataFrame:
    """The frame `allocations` as it was then, with the cached blocks.

    An active block has its role, and its label in `history.blocks`. The cached ones have the label UNKNOWN.
    """
    blocks = blocks_at(history, position)
    segments = segments_at(history, position)
    pools = np.where(segments["pool"] != UNKNOWN, "private", np.where(is_small(segments, blocks), "small", "large"))
    active = blocks.assign(state="active", role=np.array(ROLES)[history.roles[blocks.index]])
    # If a block lies in no segment, the history lacks the segments' events, and cannot tell the holes.
    cached = holes(segments, blocks)[: 0 if (blocks["segment"] == UNKNOWN).any() else None]
    rows = pd.concat([active, cached.assign(state="cached")], ignore_index=True)
    of_segment = segments.assign(kind=pools).reindex(rows["segment"])

    frame = {
        "source_id": [history.source.source_id] * len(rows),
        "device": np.full(len(rows), history.device),
        "name": [*names_of(history, blocks), *[None] * (len(rows) - len(blocks))],
        "address": nullable(rows["address"], "UInt64"),
        "bytes": nullable(rows["bytes"]),
        "requested_bytes": nullable(rows["size"]),
        "state": rows["state"],
        "segment_address": nullable(of_segment["address"], "UInt64"),
        "stack_id": nullable(rows["stack"]),
        "pool": of_segment["kind"].astype("string"),
        "stream": nullable(of_segment["stream"], "UInt64"),
        "role": rows["role"].astype("string"),
        "pool_id": nullable(of_segment["pool"]),
    }
    return conform("allocations", frame).set_axis([*blocks.index, *[UNKNOWN] * (len(rows) - len(blocks))])


def names_of(history: History, blocks: pd.DataFrame) -> list[str | None]:
    """The buffers' names. That of one which was freed is found by its address."""
    named = history.rows.dropna(subset="name")
    by_address = dict(zip(named["address"].tolist(), named["name"].tolist(), strict=True))
    by_label = named["name"].to_dict()
    pairs = zip(blocks["label"].tolist(), blocks["address"].tolist(), strict=True)
    return [by_label.get(label) or by_address.get(address) for label, address in pairs]


def holes(segments: pd.DataFrame, blocks: pd.DataFrame) -> pd.DataFrame:
    """The cached blocks: each one's `segment`, `address` and `bytes`."""
    inside = blocks[blocks["segment"] != UNKNOWN]
    owners = np.concatenate([segments.index, inside["segment"]])
    starts = np.concatenate([segments["address"], inside["address"] + inside["bytes"]])
    ends = np.concatenate([segments["address"] + segments["size"], inside["address"]])
    by_start, by_end = np.lexsort([starts, owners]), np.lexsort([ends, owners])
    gaps = pd.DataFrame({"segment": owners[by_start], "address": starts[by_start]})
    gaps["bytes"] = ends[by_end] - gaps["address"]
    return gaps[gaps["bytes"] > 0]
