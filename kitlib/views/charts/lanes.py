"""Races between streams: a lane for each stream and one for the host, with the two sides of each race joined."""

import math
import re
from typing import Any

import altair as alt
import pandas as pd

from kitlib.case.schema import DEFAULT_STREAM_NAME, HOST_STREAM
from kitlib.views.charts.hazard_types import COLOURS, SIDES
from kitlib.views.figure import MUTED, PALE, ROOM, WIDTH, chart_of, colours
from kitlib.views.words import one_line, place

MOST_RACES = 3
_LABEL_WIDTH = 100
_LANE_HEIGHT = 66
_BOX_HEIGHT = 50
_STAGGER = 16
"""How much further right the side that was queued later begins."""
_CHARACTER = 6.2


def lanes(hazards: pd.DataFrame) -> Any:
    """A column for each of a few hazards, which have a `type`. Its two boxes overlap, since they may run at once."""
    streams = sorted({HOST_STREAM, *hazards.first_stream, *hazards.second_stream}, key=_lane_order)
    middles = {stream: (number + 0.5) * _LANE_HEIGHT for number, stream in enumerate(streams)}
    column_width = (WIDTH - _LABEL_WIDTH) / len(hazards)
    boxes = []
    links = []
    for column, (_, hazard) in enumerate(hazards.iterrows()):
        left = _LABEL_WIDTH + column * column_width
        for number, side in enumerate(SIDES):
            fields = _box(hazard, side, left + number * _STAGGER, column_width - 2 * _STAGGER)
            boxes.append(fields | {"middle": middles[hazard[f"{side}_stream"]]})
        ends = {side: middles[hazard[f"{side}_stream"]] for side in SIDES}
        links.append({"left": left + (column_width - _STAGGER) / 2, "type": hazard["type"], **ends})

    # The lanes' names keep their room, and the columns share the rest.
    scale = alt.Scale(domain=[_LABEL_WIDTH, WIDTH], range=[_LABEL_WIDTH, alt.ExprRef(ROOM)], nice=False, zero=False)
    x = alt.X("left:Q", scale=scale, axis=None)
    shrinkage = f"({ROOM} - {_LABEL_WIDTH}) / {WIDTH - _LABEL_WIDTH}"
    text: dict[str, Any] = {
        "align": "left",
        "dx": 6,
        "limit": alt.ExprRef(f"(datum.right - datum.left) * {shrinkage} - 8"),
    }
    rows = pd.DataFrame({"stream": [one_line(stream, 20) for stream in streams], "middle": middles.values()})
    lane = chart_of(rows).encode(y=alt.Y("middle:Q", scale=None))
    box = chart_of(pd.DataFrame(boxes)).encode(
        x=x, y=alt.Y("middle:Q", scale=None), tooltip=["stream:N", "does:N", "type:N"]
    )
    link = chart_of(pd.DataFrame(links)).encode(x=x, y=alt.Y("first:Q", scale=None), y2="second:Q")
    colour = colours("type", {name: COLOURS[name] for name in COLOURS if (hazards["type"] == name).any()})
    outline = alt.Stroke("type:N", scale=colour["scale"], legend=None)
    return alt.layer(
        lane.mark_rect(x=0, x2=alt.ExprRef(ROOM), color=PALE, height=_LANE_HEIGHT - 6),
        lane.mark_text(align="left", x=6, color=MUTED).encode(text="stream:N"),
        link.mark_rule(strokeWidth=2, strokeDash=[4, 3]).encode(stroke=outline),
        box.mark_rect(fill="white", height=_BOX_HEIGHT, cornerRadius=3).encode(x2="right:Q", stroke=outline),
        box.mark_text(**text, dy=-14, fontWeight="bold").encode(text="operation:N"),
        box.mark_text(**text).encode(text="access:N"),
        box.mark_text(**text, dy=14, color=MUTED).encode(text="launch:N"),
    ).properties(width=WIDTH, height=len(streams) * _LANE_HEIGHT)


def _lane_order(stream: str) -> tuple[bool, bool, list[int], str]:
    """The host, the default stream, then the others by number."""
    numbers = [int(number) for number in re.findall(r"\d{1,9}", stream)]
    return stream != HOST_STREAM, stream != DEFAULT_STREAM_NAME, numbers, stream


def _box(hazard: pd.Series, side: str, left: float, width: float) -> dict[str, Any]:
    operation = one_line(hazard[f"{side}_operation"], 200)
    access = one_line(hazard[f"{side}_access"])
    where = hazard[f"{side}_file"], hazard[f"{side}_line"]
    launched = hazard[f"{side}_launch_file"], hazard[f"{side}_launch_line"]
    launch = "launch" if place(*launched) else ""
    room = int((width - 8) / _CHARACTER)
    return {
        "left": left,
        "right": left + width,
        "operation": one_line(operation, room),
        "access": _placed(access, *where, room),
        "launch": _placed(launch, *launched, room),
        "stream": one_line(hazard[f"{side}_stream"], 60),
        "does": "; ".join(filter(None, [operation, _placed(access, *where), _placed(launch, *launched)])),
        "type": hazard["type"],
    }


def _placed(deed: str, file: Any, line: Any, room: float = math.inf) -> str:
    """As "write, fill.py:6". A file's name that would push out the line's number is left out."""
    text = ", ".join(filter(None, [deed, place(file, line)]))
    return text if len(text) <= room or pd.isna(file) else _placed(deed, None, line)
