"""A flame graph of the stacks of the allocations that are alive at one moment."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from kitlib.analysis import analyse
from kitlib.analysis.memory.history import History, Moment, foremost
from kitlib.analysis.memory.lifetimes import UNKNOWN, alive
from kitlib.analysis.memory.questions import HOW_TO_RECORD
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.units import format_bytes, plural
from kitlib.views.charts.call_sites import Frame, call_paths, groups_of
from kitlib.views.charts.moments import damaged, largest_share, when
from kitlib.views.figure import GREY, INK, PALE, ROOM, WIDTH, Figure, byte_axis, chart_of, figure, nothing, text_colour

_ROW_HEIGHT = 19
_NARROWEST = 1 / 400
"""Of the whole width."""

_Paths = list[tuple[list[Frame], int]]


def stacks(case: CaseLike, *, at: Moment | None = None, device: int | None = None) -> Figure:
    """A flame graph of the live allocations. Each frame is as wide as the memory that it and its calls allocated.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    at
        A moment, as for `memory_at`. By default it is the first failed request, or else the peak.
    device
        As for `memory_at`.

    Returns
    -------
    Figure
        It shows itself in a notebook. Its `title` states the finding, and its `chart` is the Altair chart.

    Examples
    --------
    >>> figure = kitlib.plot.stacks("data/torch_leak.pickle", at="peak")
    """
    history = foremost(analyse(as_case(case)).placed, device, at)
    if history is not None and history.damage:
        return damaged(history)
    if history is None or (history.blocks["stack"] == UNKNOWN).all():
        return nothing("No stacks of allocations to draw", HOW_TO_RECORD)
    position = history.position(history.telling_moment if at is None else at)
    live = alive(history.blocks, position)
    total = int(live["size"].sum())
    if not total:
        return nothing(f"Nothing is live {when(history, position)}", "Choose another moment with at=.")
    groups = groups_of(history)
    held = live["size"].groupby(groups.names(live.index)).sum()
    title = f"{format_bytes(total)} is live {when(history, position)}{largest_share(held)}"
    note = (
        f"GPU {history.device}: {plural(len(live), 'allocation')}. Callers are on top, and libraries' frames are pale."
    )
    return figure(_flames(history, live, total, groups.palette), title, [note])


def _flames(history: History, live: pd.DataFrame, total: int, palette: dict[str, str]) -> Any:
    numbers, paths = call_paths(history, live)
    sizes = np.bincount(numbers, live["size"]).astype(np.int64).tolist()
    rows = [
        (frame.name, palette.get(frame.name, GREY) if frame.is_own else PALE, depth, start, start + size)
        for frame, depth, start, size in _boxes(list(zip(paths, sizes, strict=True)), 0, 0, total * _NARROWEST)
    ]
    boxes = pd.DataFrame(rows, columns=["frame", "colour", "depth", "start", "stop"])
    boxes = boxes.assign(
        size=(boxes.stop - boxes.start).map(format_bytes),
        ink=boxes.colour.map(text_colour),
        top=boxes.depth * _ROW_HEIGHT,
        bottom=(boxes.depth + 1) * _ROW_HEIGHT,
    )
    base = chart_of(boxes).encode(
        x=alt.X("start:Q", **byte_axis(0, total)), y=alt.Y("top:Q", scale=None), tooltip=["frame:N", "size:N"]
    )
    bars = base.mark_rect(stroke="white").encode(x2="stop:Q", y2="bottom:Q", color=alt.Color("colour:N", scale=None))
    pixels = f"(datum.stop - datum.start) / {total} * {ROOM}"
    labels = base.mark_text(align="left", dx=3, dy=_ROW_HEIGHT / 2, color=INK, limit=alt.ExprRef(f"{pixels} - 5"))
    labels = labels.encode(text="frame:N", color=alt.Color("ink:N", scale=None)).transform_filter(f"{pixels} > 26")
    return alt.layer(bars, labels).properties(width=WIDTH, height=int(boxes.bottom.max()) if len(boxes) else 1)


def _boxes(paths: _Paths, depth: int, start: int, least: float) -> Iterator[tuple[Frame, int, int, int]]:
    """Each frame with its depth, its start and its bytes. The largest of a frame's calls comes first."""
    calls: dict[Frame, _Paths] = defaultdict(list)
    for path, size in paths:
        if depth < len(path):
            calls[path[depth]].append((path, size))
    sizes = {frame: sum(size for _, size in below) for frame, below in calls.items()}
    for frame in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if sizes[frame] >= least:
            yield frame, depth, start, sizes[frame]
            yield from _boxes(calls[frame], depth + 1, start, least)
        start += sizes[frame]
