"""Launch configurations against the device's limits."""

import math
from typing import Any

import altair as alt
import pandas as pd

from kitlib.analysis import analyse
from kitlib.analysis.configurations import broken_limits
from kitlib.analysis.frame_rows import records
from kitlib.analysis.strides import BLOCK_DIM, GRID_DIM
from kitlib.case import Case
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.reference import gpus
from kitlib.units import format_bytes, plural
from kitlib.views.figure import MUTED, ORANGE, PALE, SKY, Figure, chart_of, colours, figure, nothing
from kitlib.views.words import kernel_name, one_line, shape

_MOST_ROWS = 20
_NAME_LENGTH = 36


def launches(case: CaseLike) -> Figure:
    """Each distinct launch as shares of its GPU's limits, the closest to a limit first.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.

    Returns
    -------
    Figure
        It shows itself in a notebook. Its `title` states the finding, and its `chart` is the Altair chart.

    Examples
    --------
    >>> figure = kitlib.plot.launches(kitlib.load("data/memcheck_wrapped.log"))
    """
    case = as_case(case)
    if not len(case.launches):
        return nothing(
            "No launches to draw",
            "Run a kernel under kitlib.sanitize(), or load a profiler trace, an ncu report or the output of ptxas -v.",
        )
    rows = analyse(case).configurations
    capabilities = rows.compute_capability.fillna("")
    shares = pd.concat(_shares(part, gpus.limits(str(known))) for known, part in rows.groupby(capabilities))
    shown = shares.max(axis=1).sort_index().sort_values(ascending=False, kind="stable").index[:_MOST_ROWS]

    bars = []
    broken = []
    for order, launch in enumerate(records(rows.loc[shown])):
        row = rows.loc[launch.label]
        name = _name(row, with_gpu=rows.device.nunique(dropna=False) > 1)
        reasons = broken_limits(launch, launch.compute_capability)
        broken += [f"{name}: {reason}" for reason in reasons]
        for measure, (value, limit) in _readings(row, gpus.limits(launch.compute_capability)).items():
            share = shares[measure][launch.label]
            state = "breaks the limit" if reasons and share > 1 else "within the limit"
            bars.append((f"{order} {name}", order, row.times, measure, value, limit, share, state))

    known = sorted(one_line(capability) for capability in rows.compute_capability.dropna().unique())
    unknown = rows.compute_capability.isna().any()
    hidden = len(rows) - len(shown)
    notes = [
        f"A full bar is the limit of compute capability {' or '.join(known)}." if known else "",
        "Where the GPU is not known, a full bar is the widest limit of any GPU." if unknown else "",
        f"Not shown: {plural(hidden, 'configuration')} further from a limit." if hidden else "",
    ]
    columns = ["launch", "order", "launches", "measure", "value", "limit", "share", "state"]
    chart = _bars(pd.DataFrame(bars, columns=columns), list(shares.columns))
    return figure(chart, broken[0] if broken else _no_violation(case, rows), notes, reflows=False)


def _name(row: pd.Series, with_gpu: bool) -> str:
    name = kernel_name(row.kernel)
    name = name if len(name) <= _NAME_LENGTH else one_line(name.rpartition("::")[2], _NAME_LENGTH)
    return f"{name}, GPU {row.device}" if with_gpu and pd.notna(row.device) else name


def _no_violation(case: Case, rows: pd.DataFrame) -> str:
    if len(analyse(case).refusals):
        return "A launch was refused, but the values on record do not show why"
    if rows.block_dim_x.isna().all():
        return f"The evidence has {plural(len(rows), 'compiled kernel')}, but no launch"
    known = "" if rows[["shared_bytes", "registers"]].notna().all(axis=None) else "what is known of "
    return f"No limit is broken by {known}{plural(len(case.launches), 'launch')}"


def _shares(rows: pd.DataFrame, limits: gpus.Limits) -> pd.DataFrame:
    """How much of each limit each row uses. A dimension of zero is as impossible as one too large."""
    grid = rows[GRID_DIM].astype("float64").replace(0, math.inf)
    block = rows[BLOCK_DIM].astype("float64").replace(0, math.inf)
    threads = block.prod(axis=1, min_count=1)
    shares = {
        "blocks": (grid / list(limits.grid_dim)).max(axis=1),
        "threads per block": (block / list(limits.block_dim))
        .assign(all=threads / limits.threads_per_block)
        .max(axis=1),
        "registers per block": _registers_taken(rows, limits) / limits.registers_per_block,
        "shared memory": rows.shared_bytes / limits.shared_bytes,
    }
    return pd.DataFrame(shares).astype("float64")


def _registers_taken(rows: pd.DataFrame, limits: gpus.Limits) -> pd.Series:
    known = rows.dropna(subset=["block_dim_x", "registers"])
    blocks = known[BLOCK_DIM].fillna(1).to_numpy().tolist()
    taken = [
        gpus.block_registers(limits, math.prod(block), registers)
        for block, registers in zip(blocks, known.registers.tolist(), strict=True)
    ]
    return pd.Series(taken, known.index, "float64").reindex(rows.index)


def _sizes(row: pd.Series, columns: list[str]) -> list[int]:
    return [] if pd.isna(row[columns[0]]) else [int(size) for size in row[columns].fillna(1)]


def _readings(row: pd.Series, limits: gpus.Limits) -> dict[str, tuple[str, str]]:
    """What the launch asks for and what is allowed, in words."""
    block = _sizes(row, BLOCK_DIM)
    registers = f"{row.registers} × {math.prod(block):,}" if block else f"{row.registers} per thread"
    shared = "" if pd.isna(row.shared_bytes) else format_bytes(row.shared_bytes)
    return {
        "blocks": (shape(_sizes(row, GRID_DIM)), shape(limits.grid_dim)),
        "threads per block": (shape(block), f"{limits.threads_per_block:,}, within {shape(limits.block_dim)}"),
        "registers per block": ("" if pd.isna(row.registers) else registers, f"{limits.registers_per_block:,}"),
        "shared memory": (shared, format_bytes(limits.shared_bytes)),
    }


def _bars(bars: pd.DataFrame, measures: list[str]) -> Any:
    bars = bars.assign(share=bars.share.clip(upper=1).fillna(0), value=bars.value.replace("", "–"))
    # The number in front of a launch keeps two configurations of one kernel apart.
    axis = alt.Axis(
        title=None, labelExpr=r"replace(datum.value, regexp('^\\d+ '), '')", ticks=False, domain=False, labelPadding=8
    )
    base = chart_of(bars).encode(
        y=alt.Y("launch:N", sort=alt.EncodingSortField("order", op="min"), axis=axis),
        tooltip=["measure:N", "value:N", "limit:N", alt.Tooltip("launches:Q", format=",")],
    )
    filled = base.mark_bar(height=17).encode(
        x=alt.X("share:Q", axis=None, scale=alt.Scale(domain=[0, 1])),
        color=colours("state", {"within the limit": SKY, "breaks the limit": ORANGE}),
    )
    chart = alt.layer(
        base.mark_rect(color=PALE, height=17), filled, base.mark_text(align="left", x=5).encode(text="value:N")
    ).properties(width=116, height=alt.Step(21))
    header = alt.Header(title=None, labelAnchor="start", labelColor=MUTED, labelPadding=4)
    return chart.facet(column=alt.Column("measure:N", sort=measures, header=header), spacing=8)
