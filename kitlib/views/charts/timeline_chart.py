"""Device memory over time, by the call site that allocated it."""

import math
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from kitlib.analysis import analyse
from kitlib.analysis.memory.history import Failure, History, foremost, histories
from kitlib.analysis.memory.questions import HOW_TO_RECORD
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.units import format_bytes, plural
from kitlib.views.charts.call_sites import Grouping, Groups, groups_of
from kitlib.views.charts.moments import damaged, largest_share
from kitlib.views.figure import INK, MUTED, RED, WIDTH, Figure, by_room, byte_axis, chart_of, colours, figure, nothing

_STEPS = 320
_MOST_FAILURES = 20


def timeline(case: CaseLike, *, device: int | None = None, by: Grouping = "site") -> Figure:
    """Live memory by call site or role, with what the pool reserves, the peak and any failed request.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    device
        As for `memory_at`.
    by
        `"site"` for the user's lines that allocated it, or `"role"` for what it is for.

    Returns
    -------
    Figure
        It shows itself in a notebook. Its `title` states the finding, and its `chart` is the Altair chart.

    Examples
    --------
    >>> figure = kitlib.plot.timeline(kitlib.load("data/torch_leak.pickle"))
    """
    placed = analyse(as_case(case)).placed
    history = foremost(placed, device)
    if history is not None and history.damage:
        return damaged(history)
    if history is None or not len(history) or history.blocks.empty:
        return nothing("No history of allocations to draw", HOW_TO_RECORD)
    groups = groups_of(history, by)
    live, failures = history.live, history.failures[:_MOST_FAILURES]
    # Each step is drawn at its fullest moment, so that no peak is lost.
    moments = pd.Series(live).groupby(np.arange(len(live)) // math.ceil(len(live) / _STEPS)).idxmax().to_numpy()
    moments = np.union1d(moments, [0, len(live) - 1, *(failure.position for failure in failures[:1])])
    levels = _levels(history, groups, moments)

    peak = history.position("peak")
    top = max(live[peak], 0 if history.reserved is None else history.reserved.max()) * 1.12
    first = history.events.sequence.iloc[0]
    domain = alt.Scale(domain=[int(first), int(history.events.sequence.iloc[-1]) + 1], nice=False, zero=False)
    x = alt.X("event:Q", scale=domain, title="allocator events, in order")
    y = alt.Y("bytes:Q", **byte_axis(0, top))
    x_with_axis = x.axis(format=",d", tickCount=min(len(history), 8), labelOverlap=True)
    layers = [_areas(levels, history.events, groups.palette, x_with_axis, y)]
    if history.reserved is not None:
        steps = {"event": _edges(history.events, moments), "bytes": history.reserved[[*moments, -1]]}
        dashes = alt.StrokeDash("line:N", scale=alt.Scale(range=[[4, 3]]), title=None)
        line = chart_of(pd.DataFrame(steps).assign(line="reserved by the pool"))
        line = line.mark_line(interpolate="step-after", color=MUTED, strokeWidth=1.2)
        layers.append(line.encode(x=x, y=y, strokeDash=dashes))
    layers += _landmarks(history, peak, failures)

    title = f"Live memory peaks at {format_bytes(live[peak])}{largest_share(levels.T[peak])}"
    if failures:
        # Who held the peak may have let go of it long before.
        moment = failures[0].position
        title = f"At the failure, {format_bytes(live[moment])} is live{largest_share(levels.T[moment])}"
    seconds = (history.events.time.max() - history.events.time.min()).total_seconds()
    others = sum(map(bool, histories(placed))) - 1 if device is None else 0
    notes = [
        f"GPU {history.device}: {plural(len(history), 'event')}" + (f" in {seconds:,.2f} s." if seconds > 0 else "."),
        "A run goes on as if a failed request had been granted."
        if failures and history.source.origin != "file"
        else "",
        f"Not shown: {others:,} more of other GPUs or sources." if others else "",
    ]
    return figure(alt.layer(*layers).properties(width=WIDTH, height=260), title, notes)


def _levels(history: History, groups: Groups, moments: np.ndarray) -> pd.DataFrame:
    """Live bytes at each moment, with a column for each group that ever holds any. The steadiest come first."""
    blocks = history.blocks
    changes = np.zeros((len(moments) + 1, len(groups.palette)), np.int64)
    np.add.at(changes, (np.searchsorted(moments, blocks.born), groups.of_blocks), blocks["size"])
    np.subtract.at(changes, (np.searchsorted(moments, blocks.died), groups.of_blocks), blocks["size"])
    levels = pd.DataFrame(changes.cumsum(axis=0)[:-1], moments, list(groups.palette))
    levels = levels.loc[:, levels.any()]
    return levels[(levels.diff().abs().sum() / levels.sum()).sort_values().index]


def _edges(events: pd.DataFrame, moments: Any) -> list[int]:
    """The events at which the steps start, and then the end of the last."""
    return [*events.sequence.iloc[moments].tolist(), events.sequence.iloc[-1] + 1]


def _areas(levels: pd.DataFrame, events: pd.DataFrame, palette: dict[str, str], x: alt.X, y: alt.Y) -> Any:
    edges = _edges(events, levels.index)
    seconds = (events.time.iloc[levels.index] - events.time.min()).dt.total_seconds().round(3).to_numpy()
    bands = levels.assign(event=edges[:-1], until=edges[1:], seconds=seconds)
    bands = bands.melt(["event", "until", "seconds"], var_name="site", value_name="held")
    bands["bytes"] = bands.held.groupby(bands.event).cumsum()
    bands = bands.assign(floor=bands.bytes - bands.held).query("held > 0")
    colour = colours("site", {name: each for name, each in palette.items() if name in levels}, columns=by_room(3, 1))
    times = ["seconds:Q"] if bands.seconds.notna().any() else []
    # An outline in the same colour closes the seams between steps.
    return (
        chart_of(bands.assign(held=bands.held.map(format_bytes)))
        .mark_rect(strokeWidth=0.6)
        .encode(
            x=x,
            x2="until:Q",
            y=y,
            y2="floor:Q",
            color=colour,
            stroke=alt.Stroke("site:N", scale=colour["scale"], legend=None),
            tooltip=["site:N", "held:N", alt.Tooltip("event:Q", format=","), *times],
        )
    )


def _landmarks(history: History, peak: int, failures: list[Failure]) -> list[Any]:
    def beside(position: int) -> dict[str, Any]:
        return {"align": "right", "dx": -6} if position > len(history) / 2 else {"align": "left", "dx": 6}

    sequence, peak_bytes = history.events.sequence, history.live[peak]
    point = pd.DataFrame({"event": [sequence.iloc[peak] + 0.5], "bytes": peak_bytes})
    summit = chart_of(point).encode(x="event:Q", y="bytes:Q")
    label = summit.encode(text=alt.value(f"peak {format_bytes(peak_bytes)}"))
    layers = [
        summit.mark_point(shape="triangle-down", filled=True, color=INK, opacity=1, size=60, yOffset=-4),
        label.mark_text(**beside(peak), dy=-8, stroke="white", strokeWidth=3),
        label.mark_text(**beside(peak), dy=-8),
    ]
    if failures:
        marks = [(sequence.iloc[failure.position] + 0.5, _failure(failure.size)) for failure in failures]
        rows = pd.DataFrame(marks, columns=["event", "failure"])
        rules = chart_of(rows).mark_rule(color=RED, strokeWidth=2).encode(x="event:Q", tooltip="failure:N")
        first = chart_of(rows.head(1)).mark_text(**beside(failures[0].position), y=0, color=RED, fontWeight="bold")
        layers += [rules, first.encode(x="event:Q", text="failure:N")]
    return layers


def _failure(size: int) -> str:
    return f"a request for {format_bytes(size)} fails" if size else "a request fails"
