"""The range that each block touches in each buffer, against the buffer's end."""

import math
from dataclasses import dataclass
from typing import Any

import altair as alt
import pandas as pd

from kitlib.analysis import analyse
from kitlib.analysis.focus import Focus
from kitlib.case import Case
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.units import GIB, MIB, format_bytes, plural
from kitlib.views.caveats import caveats
from kitlib.views.charts.grid_indices import Dimensions, drawn_grid, launch_note, linear, name_range, rank_of, xyz
from kitlib.views.figure import (
    BLUE,
    INK,
    PALE,
    RED,
    WIDTH,
    Figure,
    byte_axis,
    chart_of,
    colours,
    figure,
    nothing,
    round_ticks,
)
from kitlib.views.words import hex_address, one_line, span

_MOST_BUFFERS = 4
_MOST_BARS = 64
_LEAST_FAULT_PIXELS = 7
_FAR = 64 * GIB
"""No 32-bit index into elements of up to 16 bytes gets further."""


@dataclass(frozen=True)
class _Buffer:
    name: str
    size: int | None
    ranges: pd.DataFrame
    """Columns: block_x/y/z, start, stop, faults."""
    address: str = ""
    is_guessed: bool = False
    """Whether it is only the buffer that a log found nearest."""
    is_real: bool = True
    """False for the accesses that belong to no buffer."""


def accesses(case: CaseLike, *, launch: int | None = None) -> Figure:
    """The range of bytes that each block touches in each buffer. A log gives only the faulting accesses.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    launch
        A `launch_id`. The default is the launch with the most faults.

    Returns
    -------
    Figure
        It shows itself in a notebook. Its `title` states the finding, and its `chart` is the Altair chart.

    Examples
    --------
    >>> figure = kitlib.plot.accesses(kitlib.load("data/memcheck_wrapped.log"))
    """
    case = as_case(case)
    focus = analyse(case).focus_on(launch)
    buffers = []
    if focus is not None:
        buffers = _counted(case, focus) if len(focus.accesses) else _reported(focus)
    if focus is None or not buffers:
        return nothing(
            "No accesses to draw",
            "Run a kernel under kitlib.sanitize(), or load a memcheck log that names the nearest allocation.",
            caveats(case),
        )
    buffers.sort(key=lambda buffer: (-buffer.ranges.faults.sum(), buffer.size is None))
    grid = drawn_grid(focus)
    per_bar = math.ceil(math.prod(grid) / _MOST_BARS)
    panels = [_panel(buffer, grid, per_bar, focus.unit) for buffer in buffers[:_MOST_BUFFERS]]
    notes = [
        launch_note(focus) + (f" A bar spans {per_bar:,} {focus.unit}s." if per_bar > 1 else ""),
        f"Not shown: {plural(len(buffers) - len(panels), 'other buffer')}." if len(buffers) > len(panels) else "",
        "" if len(focus.accesses) else "A log holds only the accesses that fault.",
        *caveats(case, focus.source_ids),
    ]
    return figure(alt.vconcat(*panels), _finding(buffers[0], grid, focus.unit), notes)


def _counted(case: Case, focus: Focus) -> list[_Buffer]:
    rows = focus.accesses.dropna(subset=["min_offset", "max_offset"])
    width = (rows.bytes // rows.occurrences).fillna(1)
    rows = rows.assign(start=rows.min_offset, stop=rows.max_offset + width)
    allocations = case.allocations[case.allocations.source_id == focus.accesses.source_id.iloc[0]]
    buffers = []
    for name, ranges in rows.groupby("buffer", sort=False, dropna=False):
        if pd.isna(name):
            buffers.append(_strays(ranges))
            continue
        sizes = focus.findings.alloc_bytes[focus.findings.alloc_name == name].dropna().unique()
        sizes = sizes if len(sizes) else allocations.bytes[allocations.name == name].dropna().unique()
        buffers.append(_Buffer(one_line(name, 60), int(sizes[0]) if len(sizes) == 1 else None, ranges))
    return buffers


def _strays(ranges: pd.DataFrame) -> _Buffer:
    """Accesses through a null or wild pointer, whose offsets are addresses: measured from the lowest."""
    lowest = int(ranges.start.min())
    ranges = ranges.assign(start=ranges.start - lowest, stop=ranges.stop - lowest)
    return _Buffer("outside every buffer", None, ranges, hex_address(lowest % 2**64), is_real=False)


def _reported(focus: Focus) -> list[_Buffer]:
    rows = focus.findings.dropna(subset=["offset", "alloc_bytes"])
    rows = rows.assign(start=rows.offset, stop=rows.offset + rows.bytes.fillna(1), faults=rows.occurrences)
    buffers = []
    for _, ranges in rows.groupby(["alloc_address", "alloc_bytes"], dropna=False):
        first = ranges.iloc[0]
        name = one_line(first.alloc_name, 60)
        address = hex_address(first.alloc_address)
        buffers.append(
            _Buffer(name or "the nearest buffer", int(first.alloc_bytes), ranges, address, is_guessed=not name)
        )
    return buffers


def _finding(buffer: _Buffer, grid: Dimensions, unit: str) -> str:
    bad = buffer.ranges[buffer.ranges.faults > 0]
    if not len(bad):
        return "Every access stays inside its buffer"

    def sentence(ranges: pd.DataFrame, deed: str) -> str:
        """It names only the blocks that do the deed, and counts the others that fault."""
        doers, all_bad = (len(set(linear(xyz(rows, "block"), grid))) for rows in (ranges, bad))
        others = f"; {plural(all_bad - doers, f'other {unit}')} also fault{'s' * (all_bad - doers == 1)}"
        return f"Accesses of {name_range(xyz(ranges, 'block'), grid, unit)} {deed}{others * (all_bad > doers)}"

    start = bad.start.min()
    stop = bad.stop.max()
    if not buffer.is_real:
        return sentence(bad, f"go to {buffer.address}, which is in no buffer")
    distance = max(-stop, start - (buffer.size or stop))
    if buffer.is_guessed and distance > _FAR:
        return sentence(bad, f"land far from any buffer: the nearest is {format_bytes(distance)} away")
    if buffer.size is not None and stop > buffer.size:
        beyond = bad[bad.stop > buffer.size]
        return sentence(beyond, f"reach {format_bytes(stop - buffer.size)} past the end of {buffer.name}")
    if start < 0:
        return sentence(bad[bad.start < 0], f"reach {format_bytes(-start)} before the start of {buffer.name}")
    if buffer.size is None:
        return sentence(bad, f"fault, and reach {format_bytes(stop)} from the start of {buffer.name}")
    return sentence(bad, f"fault inside {buffer.name}")


def _panel(buffer: _Buffer, grid: Dimensions, per_bar: int, unit: str) -> Any:
    bars = (
        buffer.ranges.groupby(linear(xyz(buffer.ranges, "block"), grid) // per_bar * per_bar)
        .agg(start=("start", "min"), stop=("stop", "max"), faults=("faults", "sum"))
        .reset_index(names="first")
    )
    bars["after"] = (bars["first"] + per_bar).clip(upper=math.prod(grid))
    bars[f"{unit}s"] = [span(first, after - 1) for first, after in zip(bars["first"], bars.after, strict=True)]
    bars["offsets"] = [f"{start:#x} to {stop - 1:#x}" for start, stop in zip(bars.start, bars.stop, strict=True)]
    low = min(0, bars.start.min())
    high = max(buffer.size or 0, bars.stop.max())
    size = high if buffer.size is None else buffer.size

    inside = bars.assign(start=bars.start.clip(lower=0), stop=bars.stop.clip(upper=size), part="in bounds")
    inside.loc[(bars.faults > 0) & (bars.start >= 0) & (bars.stop <= size), "part"] = "faulting"
    before = bars.assign(stop=bars.stop.clip(upper=0), part="faulting")
    beyond = bars.assign(start=bars.start.clip(lower=size), part="faulting")
    parts = pd.concat([inside, before, beyond]).query("start < stop")
    parts[["first", "after"]] -= 0.5

    x = alt.X("start:Q", **byte_axis(low, high + (high - low) / 100))
    palette = colours("part", {"in bounds": BLUE, "faulting": RED})
    ticks = alt.Axis(
        title=unit if rank_of(grid) == 1 else f"{unit}, x fastest",
        format=",d",
        values=round_ticks(0, math.prod(grid) - 1, 5),
    )
    base = chart_of(parts).encode(
        x=x,
        x2="stop:Q",
        y=alt.Y("first:Q", scale=alt.Scale(domain=[math.prod(grid) - 0.5, -0.5], nice=False), axis=ticks),
        y2="after:Q",
        color=palette,
        tooltip=[f"{unit}s:N", "offsets:N", alt.Tooltip("faults:Q", format=",")],
    )
    height = min(180 if bars.faults.any() else 80, 20 + 14 * math.prod(grid))
    # A gap between bars lets them be counted, where they are tall enough for one.
    gap = 1 if height * per_bar / math.prod(grid) >= 6 else 0
    # A few bytes must show in a buffer of gigabytes, so every bar is widened, and a faulting one away from the buffer.
    layers = [
        base.transform_filter(alt.datum.part == "in bounds").mark_rect(x2Offset=1, yOffset=gap),
        base.transform_filter(alt.datum.part == "faulting").mark_rect(
            xOffset=alt.ExprRef(f"datum.start < 0 ? -{_LEAST_FAULT_PIXELS} : 0"),
            x2Offset=alt.ExprRef(f"datum.start < 0 ? 0 : {_LEAST_FAULT_PIXELS}"),
            yOffset=gap or -1,
            y2Offset=0 if gap else 1,
        ),
    ]
    if buffer.size is not None:
        exact = format_bytes(size) if size >= MIB else plural(size, "byte")
        whole = chart_of(pd.DataFrame({"start": [0], "stop": [size], "label": f"end: {exact}"}))
        end = whole.encode(x="stop:Q")
        align: Any = "right" if size - low > (high - low) / 2 else "left"
        label = end.mark_text(align=align, baseline="bottom", dy=-3).encode(y=alt.value(0), text="label:N")
        ground = whole.mark_rect(color=PALE).encode(x=x, x2="stop:Q")
        layers = [ground, layers[0], end.mark_rule(color=INK, strokeDash=[4, 2]), layers[1], label]
    title = f"{buffer.name}, at {buffer.address}" if buffer.address else buffer.name
    return alt.layer(*layers).properties(width=WIDTH, height=height, title=alt.Title(title, frame="group"))
