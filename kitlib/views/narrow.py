"""Charts in a narrow window.

A chart is drawn again at the width of its container, so its text keeps its size. One whose width is that of its text,
such as a listing, cannot be. That one scrolls, under a heading that still fits.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

WIDTH = 640
"""The pixels of a plot that has all the room it wants."""
ROOM = "room"
"""The name by which a chart's expressions know how many pixels a plot may take."""

_MARGINS = 100
"""For the padding, an axis and the menu of actions."""
_LEAST_ROOM = 240
_HEADING_ROOMS = [WIDTH, 540, 440, 340, _LEAST_ROOM]
"""The heading is wrapped beforehand for each of these, since Vega cannot wrap text."""
_PIXELS_PER_CHARACTER = {"text": 7.6, "subtitle": 5.55}
# A container that is folded away has no width yet. A picture is drawn with neither a container nor a window.
_MEASURED = f"clamp((containerSize()[0] || windowSize()[0] || 1e4) - {_MARGINS}, {_LEAST_ROOM}, {WIDTH})"
# Soon after the window's last change, and again later, since a busy JupyterLab is slow to resize its panels.
_RESIZED = "window:resize{0,300}, window:resize{0,2000}"


def heading_lines(title: str, notes: Sequence[str], room: int = WIDTH) -> dict[str, list[str]]:
    """The `text` and `subtitle` of a heading over a plot of so many pixels."""
    # The heading starts left of the axis, which a narrow chart needs to count on.
    pixels = min(room + _MARGINS // 2, WIDTH)
    return {
        part: [line for text in texts for line in textwrap.wrap(text, int(pixels / _PIXELS_PER_CHARACTER[part]))]
        for part, texts in {"text": [title], "subtitle": notes}.items()
    }


def follow_container(spec: dict[str, Any], title: str, notes: Sequence[str], reflows: bool) -> None:
    """Make a Vega chart lay itself out for its container, now and whenever the window is resized."""
    signals = {signal["name"]: signal for signal in spec["signals"]}
    signals[ROOM] = {"name": ROOM, "init": _MEASURED, "on": [{"events": _RESIZED, "update": _MEASURED}]}
    if reflows:
        if "width" in spec:
            signals["width"] = {"name": "width", "value": spec.pop("width")}
        for name, signal in signals.items():
            if name.lower().endswith("width") and "value" in signal:
                signal["update"] = f"min({signal.pop('value')}, {ROOM})"

    heading = spec["title"]
    forms = [_heading_for(title, notes, room) for room in _HEADING_ROOMS]
    choice = "".join(f"{ROOM} >= {room} ? {number} : " for number, room in enumerate(_HEADING_ROOMS[:-1]))
    # The texts are values of a signal, so that a stranger's words never become part of an expression.
    signals["headings"] = {"name": "headings", "value": forms}
    for part in heading.keys() & forms[0].keys():
        heading[part] = {"signal": f"headings[{choice}{len(forms) - 1}].{part}"}
    spec["signals"] = list(signals.values())
    spec["autosize"] = {"type": "pad", "resize": True}


def _heading_for(title: str, notes: Sequence[str], room: int) -> dict[str, list[str]]:
    # Vega spaces lines afresh only when their text changes, so each form must differ from the others.
    tag = "\N{ZERO WIDTH SPACE}" * _HEADING_ROOMS.index(room)
    return {part: [line + tag for line in lines] for part, lines in heading_lines(title, notes, room).items()}
