"""A map of a pool's segments, where fragmentation shows as many small holes."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from kitlib.units import format_bytes
from kitlib.views.charts.call_sites import Groups
from kitlib.views.figure import BLUE, GREY, MUTED, RED, SKY, WIDTH, by_room, byte_axis, chart_of, colours
from kitlib.views.words import hex_address

REQUEST = "failed request"
COLOURS = {"active": BLUE, "cached": SKY, REQUEST: RED}
BESIDE_SITES = COLOURS | {"active": MUTED, "cached": "#d9dee3"}
"""Where call sites have the colours."""

_MOST_SEGMENTS = 12
_MOST_PIECES = 128


def segment_map(blocks: pd.DataFrame, request: int | None, groups: Groups | None) -> Any:
    """The segments with the most in holes, then the largest, a row each, above the failed request on the same scale.

    With `groups`, the blocks are of a history, and have their call sites' colours.
    """
    sites = (
        "active" if groups is None else np.array(list(groups.palette))[np.append(groups.of_blocks, -1)[blocks.index]]
    )
    palette = COLOURS if groups is None else groups.palette | BESIDE_SITES
    blocks = blocks[["segment_address", "address", "bytes"]].assign(
        cached=blocks.bytes.where(blocks.state == "cached", 0), site=sites
    )
    blocks = blocks.reset_index(drop=True)
    sizes = blocks.groupby("segment_address")[["cached", "bytes"]].sum()
    sizes["holes"] = sizes.cached.where(sizes.cached < sizes.bytes, 0)
    shown = sizes.nlargest(_MOST_SEGMENTS, ["holes", "bytes"]).bytes.sort_values(ascending=False, kind="stable")
    blocks = blocks[blocks.segment_address.isin(shown.index)]
    start = (blocks.address - blocks.segment_address).astype("int64")
    blocks = blocks.assign(start=start, stop=start + blocks.bytes)

    # Blocks too small to see merge with their neighbours, and take the state that most of their bytes have.
    smallest = max(1, shown.max() // _MOST_PIECES)
    pieces = (
        blocks.sort_values(["cached", "bytes"], ascending=[True, False])
        .groupby(["segment_address", start // smallest, blocks.bytes >= smallest])
        .agg(
            start=("start", "min"),
            stop=("stop", "max"),
            cached=("cached", "sum"),
            blocks=("start", "size"),
            site=("site", "first"),
        )
        .reset_index("segment_address")
    )
    order = {address: f"{nth + 1}" for nth, address in enumerate(shown.index)}
    is_cached = 2 * pieces.cached > pieces.stop - pieces.start
    frame = pieces[["start", "stop", "blocks"]].assign(
        segment=pieces.segment_address.map(order),
        state=np.where(is_cached, "cached", "active"),
        site=pieces.site.mask(is_cached, "cached"),
        address=[hex_address(at + start) for at, start in zip(pieces.segment_address, pieces.start, strict=True)],
    )
    rows = list(order.values())
    if request:
        failed = {"segment": "request", "state": REQUEST, "site": REQUEST, "start": 0, "stop": request, "blocks": 1}
        frame = pd.concat([frame, pd.DataFrame([failed])])
        rows.append("request")
    frame["size"] = (frame.stop - frame.start).map(format_bytes)

    axis = alt.Axis(title=None, labelFontSize=10, ticks=False, domain=False, labelPadding=6)
    title = "The pool, a row for each segment"
    if len(sizes) > len(shown):
        title = f"{len(shown)} of {len(sizes):,} segments, with the most in holes"
    colour = colours(
        "site", {name: each for name, each in palette.items() if name in set(frame.site)}, columns=by_room(3, 1)
    )
    return (
        chart_of(frame)
        .mark_bar(stroke=GREY, strokeWidth=0.4)
        .encode(
            x=alt.X("start:Q", **byte_axis(0, frame.stop.max(), "offset in the segment")),
            x2="stop:Q",
            y=alt.Y("segment:N", scale=alt.Scale(domain=rows), axis=axis),
            color=colour.legend(None) if groups is None else colour,
            tooltip=["site:N", "size:N", "address:N", alt.Tooltip("blocks:Q", format=",")],
        )
        .properties(width=WIDTH, height=alt.Step(26 if len(rows) < 6 else 15), title=title)
    )
