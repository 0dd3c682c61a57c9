"""Counts over a grid of blocks, or over a block of threads, in one to three dimensions."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from kitlib.reference.gpus import WARP_SIZE
from kitlib.views.charts.grid_indices import Dimensions, linear, name_index, rank_of
from kitlib.views.figure import INK, PALE, ROOM, WIDTH, chart_of, power_of_two
from kitlib.views.words import span

WARM = ["#f6b98c", "#a63f00"]
COOL = ["#a9d3ee", "#005a8f"]

_MOST_CELLS = {1: (1024, 1, 1), 2: (48, 32, 1), 3: (16, 16, 8)}
_PLANES_PER_ROW = 4
_DIGIT_PIXELS = 5
_GAP_PIXELS = 8


def heat_map(
    indices: np.ndarray, counts: np.ndarray, sizes: Dimensions, noun: str, measure: str, shades: list[str]
) -> tuple[Any, str]:
    """The chart of `counts` at `indices`, and a note on what a cell stands for where that is more than one index."""
    rank = rank_of(sizes)
    per_cell = np.array([power_of_two(size / most) for size, most in zip(sizes, _MOST_CELLS[rank], strict=True)])
    cells = _cells(indices, counts, sizes, per_cell).rename(columns={"covers": noun, "count": measure})
    if rank == 1:
        # One dimension folds into rows of 32, which for threads are the warps.
        cells["y"], cells["x"] = np.divmod(cells.x, WARP_SIZE * per_cell[0])
        cells["y"] *= WARP_SIZE * per_cell[0]
    columns = cells.x.nunique()
    rows = cells.y.nunique()
    room = WIDTH / min(cells.z.nunique(), _PLANES_PER_ROW) - (20 if rank == 3 else 0)
    height = min(room / columns, (360 if rank == 1 else 260) / rows, 26)
    width = min(room / columns, 44 if rank == 1 else 1.2 * height)

    numbered = per_cell.prod() == 1 and rank == 1 and height >= 15
    x_title, y_title = (f"{noun} x", f"{noun} y") if rank > 1 else (f"{noun}s after the row's first", f"first {noun}")
    base = chart_of(cells).encode(
        x=alt.X("x:O", axis=None if numbered else _axis(x_title, cells.x, 9)),
        y=alt.Y("y:O", axis=None if numbered else _axis(y_title, cells.y, 8)),
        tooltip=[f"{noun}:N", alt.Tooltip(f"{measure}:Q", format=",")],
    )
    low = int(cells[measure][cells[measure] > 0].to_numpy().min(initial=counts.sum()))
    high = int(cells[measure].max())
    legend = alt.Legend(
        title=f"{measure} per {noun if per_cell.prod() == 1 else 'cell'}",
        titleOrient="left",
        format=",d",
        values=sorted({low, high}),
        symbolType="square",
        gradientLength=120,
        offset=8,
    )
    scale = alt.Scale(domain=[low, high], range=shades, interpolate="lab")
    colour = alt.Color(f"{measure}:Q", scale=scale, legend=legend.copy())
    if low == high:
        colour = alt.Color(
            f"{measure}:O", scale=alt.Scale(domain=[high], range=shades[1:]), legend=legend if high else None
        )
    chart: Any = base.mark_rect(stroke="white", strokeWidth=1 if height > 6 else 0).encode(
        color=alt.when(alt.datum[measure] > 0).then(colour).otherwise(alt.value(PALE))
    )
    if numbered:
        dark = alt.datum[measure] >= max((low + high) / 2, 1)
        ink = alt.when(dark).then(alt.value("white")).otherwise(alt.value(INK))
        # With long numbers, or in a narrow window, there is room for only every second or fourth.
        needed = columns * (_DIGIT_PIXELS * len(str(sizes[0] - 1)) + _GAP_PIXELS)
        is_shown = f"datum.x % ({ROOM} >= {needed} ? 1 : {ROOM} >= {needed / 2} ? 2 : 4) == 0"
        chart += base.transform_filter(is_shown).mark_text(fontSize=9).encode(text=f"{noun}:N", color=ink)
    chart = chart.properties(width=columns * width, height=rows * height)
    if rank == 3:
        header = alt.Header(title=None, labelExpr="'z = ' + datum.value")
        chart = chart.facet(alt.Facet("z:O", header=header), columns=_PLANES_PER_ROW)
        chart = chart.resolve_scale(x="independent")
    return chart, f"A cell sums {per_cell.prod():,} {noun}s." if per_cell.prod() > 1 else ""


def _cells(indices: np.ndarray, counts: np.ndarray, sizes: Dimensions, per_cell: np.ndarray) -> pd.DataFrame:
    """A row for every cell: its first index, what it covers, its count, and the index that a click on it picks."""
    layout = tuple(((np.array(sizes) + per_cell - 1) // per_cell).tolist())
    first = np.indices(layout[::-1]).reshape(3, -1).T[:, ::-1] * per_cell
    last = np.minimum(first + per_cell, sizes) - 1
    by_cell = pd.Series(counts).groupby(linear(indices // per_cell, layout))
    picked = first.copy()
    largest = by_cell.idxmax()
    picked[largest.index] = indices[largest.to_numpy("int64")]
    return pd.DataFrame(first, columns=["x", "y", "z"]).assign(
        covers=[name_index([*map(span, *corners)], sizes) for corners in zip(first, last, strict=True)],
        count=by_cell.sum().reindex(range(len(first)), fill_value=0),
        pick=[" ".join(map(str, index)) for index in picked],
    )


def _axis(title: str, positions: pd.Series, most_labels: int) -> alt.Axis:
    distinct = positions.unique().tolist()
    labelled = distinct[:: power_of_two(len(distinct) / most_labels)]
    return alt.Axis(title=title, values=labelled, format=",d", labelAngle=0, labelOverlap=True, domain=False)
