"""What fills each GPU, and the holes in the allocator's segments."""

from typing import Any

import altair as alt
import pandas as pd

from kitlib.analysis import analyse
from kitlib.analysis.memory.gpu_memory import (
    FREE,
    IN_USE,
    OTHERS,
    OUTSIDE_POOL,
    UNRECORDED,
    GpuMemory,
    memory_of_gpus,
)
from kitlib.analysis.memory.history import Moment, foremost
from kitlib.case import Case
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.units import GIB, format_bytes, plural
from kitlib.views.charts.call_sites import groups_of
from kitlib.views.charts.moments import damaged, when
from kitlib.views.charts.segments import BESIDE_SITES, COLOURS, REQUEST, segment_map
from kitlib.views.figure import (
    GREEN,
    GREY,
    INK,
    MUTED,
    PALE,
    WIDTH,
    Figure,
    by_room,
    byte_axis,
    chart_of,
    colours,
    figure,
    nothing,
)
from kitlib.views.words import base_name, one_line

_COLOURS = COLOURS | {OUTSIDE_POOL: GREEN, OTHERS: GREY, IN_USE: MUTED, FREE: PALE, UNRECORDED: "white"}
_ROW_HEIGHT = 62


def memory(case: CaseLike, *, at: Moment | None = None) -> Figure:
    """Each GPU's memory against its capacity, with any failed request, and a map of the pool's segments.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    at
        A moment, as for `memory_at`. By default it is the first failed request, or else the peak. A log has just one
        moment, its crash.

    Returns
    -------
    Figure
        It shows itself in a notebook. Its `title` states the finding, and its `chart` is the Altair chart.

    Examples
    --------
    >>> figure = kitlib.plot.memory(kitlib.load("data/torch_fragmented.pickle"))
    """
    case = as_case(case)
    analysis = analyse(case)
    history = foremost(analysis.placed)
    if history is not None and history.damage:
        return damaged(history)
    shown = analysis.memory if at is None else memory_of_gpus(analysis.placed, analysis.causes, at)
    gpus = shown.gpus
    if not gpus:
        return nothing(
            "No device memory to draw",
            "Load a PyTorch memory snapshot, an out-of-memory message or the output of nvidia-smi, or run a kernel.",
        )
    worst = shown.worst
    if at is not None:
        asked = foremost(analysis.placed, moment=at)
        worst = next((gpu for gpu in gpus if gpu.history is asked), worst)
    left_out = shown.left_out
    pooled = worst.held.dropna(subset=["segment_address", "address"])
    groups = groups_of(worst.history) if len(pooled) and worst.history is not None else None
    panels = [_bars(case, gpus, _COLOURS | (BESIDE_SITES if groups else {}))]
    if len(pooled):
        panels.append(segment_map(pooled, worst.request, groups))

    had_room = worst.budget and worst.budget.had_room
    was_cut = shown.log_goes_on
    remedy = "load the output of nvidia-smi with it" if (case.sources.origin == "file").any() else "run with device="
    notes = [
        "The log goes on: this is the memory at its first crash after an allocation." if was_cut else "",
        "The GPU had room for it: look for a cap on the process." if had_room else "",
        "" if worst.total or FREE in worst.parts else f"The GPU's capacity is not in the evidence: {remedy}.",
        f"Not shown: {plural(left_out, 'other GPU')}." if left_out else "",
    ]
    title = _finding(worst)
    # A capacity that is another GPU's makes every other figure doubtful, so it comes first.
    for mix_up in analysis.causes[analysis.causes.rule == "memory_query_wrong_device"].head(1).itertuples():
        notes = [str(mix_up.evidence), f"{title}.", *notes]
        title = str(mix_up.summary).rstrip(".")
    return figure(alt.vconcat(*panels).resolve_scale(color="independent"), title, notes)


def _name(gpu: GpuMemory) -> str:
    seen = gpu.observation
    return f"nvidia-smi's GPU {seen.device}" if seen.numbering == "nvml" else f"GPU {seen.device}"


def _finding(gpu: GpuMemory) -> str:
    of_total = f" of {format_bytes(gpu.total)}" if gpu.total else ""
    in_use = f"{format_bytes(gpu.used)}{of_total} in use"
    if not gpu.used and UNRECORDED in gpu.parts and not gpu.ran_out:
        return f"{_name(gpu)} has {format_bytes(gpu.parts[UNRECORDED])}; the evidence does not say how much is in use"
    if not gpu.ran_out:
        moment = f" {when(gpu.history, gpu.position)}" if gpu.history else ""
        return f"{_name(gpu)} has {in_use}{moment}"
    if gpu.budget is None:
        return f"A request of unstated size fails on {_name(gpu)}" + (f", with {in_use}" if gpu.used else "")

    budget = gpu.budget
    request = f"A request for {format_bytes(budget.request)}"
    if gpu.rule == "request_exceeds_device":
        return f"{request} exceeds " + (f"the whole GPU's {format_bytes(gpu.total)}" if gpu.total else "any GPU")
    if gpu.rule == "fragmentation" and budget.cached and budget.largest_cached and budget.cached > budget.set_aside:
        in_holes = f"in holes of at most {format_bytes(budget.largest_cached)}"
        return f"{request} fails: {format_bytes(budget.unused)} is cached, {in_holes}"
    if gpu.rule == "fragmentation":
        return f"{request} fails, though {format_bytes(budget.unused)} is cached and unused"
    if gpu.rule == "other_process":
        return f"{request} fails: {OTHERS} hold {format_bytes(budget.others or 0)}{of_total}"
    return f"{request} fails with {in_use}" if gpu.used else f"{request} fails"


def _bars(case: Case, gpus: list[GpuMemory], part_colours: dict[str, str]) -> Any:
    names = case.sources.set_index("source_id").name
    has_several_sources = len({gpu.observation.source_id for gpu in gpus}) > 1
    bars = []
    captions = []
    for row, gpu in enumerate(gpus):
        top = row * _ROW_HEIGHT + 16
        start = 0
        for part, size in gpu.parts.items():
            bars.append((part, start, start + size, top, top + 22, format_bytes(size)))
            start += size
        sizes = [f"{format_bytes(size)} {part}" for part, size in gpu.parts.items()]
        if gpu.request:
            bars.append((REQUEST, gpu.used, gpu.used + gpu.request, top + 6, top + 16, format_bytes(gpu.request)))
            sizes.append(f"{format_bytes(gpu.request)} requested")
        capacity = f": {format_bytes(gpu.total)}" if gpu.total else ""
        source = base_name(names.get(gpu.observation.source_id)) if has_several_sources else ""
        label = ", ".join(filter(None, [_name(gpu), one_line(gpu.observation.name, 40), source])) + capacity
        captions.append((label, " · ".join(sizes), top, top + 22, gpu.total or start))
    parts = pd.DataFrame(bars, columns=["part", "start", "stop", "top", "bottom", "size"])
    outlines = chart_of(pd.DataFrame(captions, columns=["gpu", "sizes", "top", "bottom", "stop"]).assign(start=0))

    box = {
        "x": alt.X("start:Q", **byte_axis(0, parts.stop.max())),
        "x2": "stop:Q",
        "y": alt.Y("top:Q", scale=None),
        "y2": "bottom:Q",
    }
    palette = colours(
        "part",
        {part: colour for part, colour in part_colours.items() if part in set(parts.part)},
        symbolStrokeColor=GREY,
        symbolStrokeWidth=1,
        columns=by_room(0, 2),
    )
    layers = [
        chart_of(parts).mark_rect().encode(**box, color=palette, tooltip=["part:N", "size:N"]),
        outlines.mark_rect(filled=False, stroke=GREY, strokeWidth=1).encode(**box),
        outlines.mark_text(align="left", x=0, dy=-8, fontWeight="bold").encode(y=box["y"], text="gpu:N"),
        outlines.mark_text(align="left", x=0, dy=32, color=MUTED).encode(y=box["y"], text="sizes:N"),
    ]
    # The limits of 32-bit sizes matter where a single buffer comes near them.
    near = [row * _ROW_HEIGHT + 16 for row, gpu in enumerate(gpus) if gpu.largest_buffer >= GIB]
    limits = pd.DataFrame(
        {"start": [2 * GIB, 4 * GIB], "limit": ["2 GiB, where int32 ends", "4 GiB, where uint32 ends"]}
    )
    lines = parts.loc[parts.top.isin(near), ["top", "bottom", "stop"]].merge(limits, how="cross").query("start <= stop")
    if len(lines):
        dashes = alt.StrokeDash(
            "limit:N", title=None, scale=alt.Scale(domain=list(limits.limit), range=[[2, 2], [1, 0]])
        )
        rules = chart_of(lines).mark_rule(color=INK, strokeWidth=1.5)
        layers.append(rules.encode(x="start:Q", y=box["y"], y2="bottom:Q", strokeDash=dashes, tooltip="limit:N"))
    return alt.layer(*layers).properties(width=WIDTH, height=len(gpus) * _ROW_HEIGHT)
