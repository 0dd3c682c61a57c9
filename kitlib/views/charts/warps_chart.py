"""Where each warp of a core dump stands."""

from typing import Any

import altair as alt
import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, matching, records
from kitlib.analysis.languages import kernel_vocabulary
from kitlib.case import Case
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.units import plural
from kitlib.views.figure import GREY, MONOSPACE, MUTED, PALE, RED, SKY, Figure, chart_of, colours, figure, nothing
from kitlib.views.listing import listing
from kitlib.views.words import kernel_name, one_line, place

_MOST_PLACES = 20
_MOST_COLUMNS = 128
_MOST_TICKS = 12
_WIDTH = 420
_BLOCK = ["launch_id", "block_z", "block_y", "block_x"]
_PLACE = ["launch_id", "file", "line", "function"]
_AWAITED = "waited for"
_PALETTE = {"faulted": RED, _AWAITED: RED, "running": SKY, "at a barrier": GREY}


def warps(case: CaseLike) -> Figure:
    """The line that each warp of a core dump stands on, and whether it faulted, runs, or waits at a barrier.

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
    >>> kitlib.plot.warps("data/paged_attention.nvcudmp.xz").title
    'Warp 3 of program 3 faulted at paged_attention.py:20'
    """
    case = as_case(case)
    if case.warps.empty:
        return nothing("No warps to draw", "Load a CUDA core dump that was taken while a kernel ran.")
    dumped = matching(case.findings, tool="core-dump")
    unit = kernel_vocabulary(case, first(dumped)).block if len(dumped) else "block"
    rows = _with_states(case).sort_values([*_BLOCK, "warp"], ignore_index=True)
    warps_a_column = -(-len(rows) // _MOST_COLUMNS)
    rows["column"] = rows.index // warps_a_column
    rows["row"] = rows.groupby(_PLACE, dropna=False).ngroup()
    worst_first = rows.sort_values("state", kind="stable")
    places = worst_first["row"].unique()
    notes = [
        f"{plural(len(rows), 'warp')} of {plural(len(rows.drop_duplicates(_BLOCK)), unit)} are in the dump. "
        "Those that had finished, or had not started, are not.",
        f"Each column is {warps_a_column:,} warps." if warps_a_column > 1 else "",
        f"Not shown: {plural(len(places) - _MOST_PLACES, 'other line')}." if len(places) > _MOST_PLACES else "",
    ]
    chart = _draw(case, worst_first[worst_first["row"].isin(places[:_MOST_PLACES])], rows, unit)
    return figure(chart, _title(worst_first, unit), notes, reflows=False)


def _with_states(case: Case) -> pd.DataFrame:
    """In a hang, the warps that a finding names are those that the rest wait for."""
    rows = case.warps
    keys = [*_BLOCK, "pc"]
    hangs = case.findings.loc[case.findings["kind"] == "hang", keys].drop_duplicates()
    is_awaited = rows.merge(hangs, "left", keys, indicator=True)["_merge"].eq("both").to_numpy()
    states = rows["state"].astype("string").replace("waiting", "at a barrier").mask(is_awaited, _AWAITED)
    return rows.assign(state=pd.Categorical(states.fillna("running"), list(_PALETTE)))


def _title(worst_first: pd.DataFrame, unit: str) -> str:
    warp = first(worst_first)
    count = int(worst_first["state"].eq(warp.state).sum())
    where = f"at {place(warp.file, warp.line)}" if warp.line else f"in {kernel_name(warp.function)}"
    who = f"Warp {warp.warp} of {unit} {_block(warp)}" if count == 1 else plural(count, "warp")
    if warp.state == "faulted":
        return f"{who} faulted {where}" if count == 1 else f"{who} faulted, the first {where}"
    if count == len(worst_first):
        return f"Every warp is still {where}" if worst_first["row"].nunique() == 1 else "No warp has faulted"
    waiting = plural(int(worst_first["state"].eq("at a barrier").sum()), "other")
    return f"{who} {'is' if count == 1 else 'are'} still {where}, with {waiting} at a barrier"


def _block(warp: RowValues) -> str:
    return f"({warp.block_x},{warp.block_y},{warp.block_z})" if warp.block_y or warp.block_z else str(warp.block_x)


def _label(case: Case, warp: RowValues) -> str:
    if warp.line is None:
        return one_line(kernel_name(warp.function), 40)
    code = listing(case, warp.file, warp.source_id).get(warp.line, "").strip()
    function = kernel_name(warp.function) if len(case.launches) > 1 else ""
    return f"{one_line(place(warp.file, warp.line), 30)} {one_line(code or function, 34)}".strip()


def _draw(case: Case, shown: pd.DataFrame, rows: pd.DataFrame, unit: str) -> Any:
    by_row = shown.groupby("row")
    labels = pd.DataFrame(
        [(warp.row, _label(case, warp), plural(by_row.size()[warp.row], "warp")) for warp in records(by_row.head(1))],
        columns=["row", "label", "total"],
    )
    cells = shown.assign(warps=shown.groupby(["row", "column"])["row"].transform("size"))
    cells = cells.drop_duplicates(["row", "column"])
    cells = cells.assign(block=[_block(warp) for warp in records(cells)], end=cells["column"] + 0.9)
    starts = rows.drop_duplicates(_BLOCK)
    ticks = {warp.column: _block(warp) for warp in records(starts.iloc[:: -(-len(starts) // _MOST_TICKS)])}
    axis = alt.Axis(values=list(ticks), labelExpr=f"{ticks}[datum.value]", title=unit, labelAlign="left")
    scale = alt.Scale(domain=[0, int(rows["column"].max()) + 1], nice=False)

    y = alt.Y("row:O", axis=None, scale=alt.Scale(domain=sorted(labels["row"].tolist()), paddingInner=0.25))
    lines = chart_of(labels).encode(y=y)
    present = {state: colour for state, colour in _PALETTE.items() if cells["state"].eq(state).any()}
    marks = chart_of(cells[["row", "column", "end", "state", "block", "warp", "warps"]]).mark_rect()
    return alt.layer(
        lines.mark_rect(color=PALE),
        marks.encode(
            x=alt.X("column:Q", axis=axis, scale=scale),
            x2="end:Q",
            y=y,
            color=colours("state", present),
            tooltip=["block:N", "warp:Q", "state:N", "warps:Q"],
        ),
        lines.mark_text(align="right", x=-8, font=MONOSPACE).encode(text="label:N"),
        lines.mark_text(align="left", x=_WIDTH + 8, color=MUTED).encode(text="total:N"),
    ).properties(width=_WIDTH, height=alt.Step(22))
