"""What the interactive view of a history needs. All of it is sent, so that a report works with no kernel behind it."""

import base64
import gzip
import json
from importlib.resources import files
from typing import Any

import numpy as np

from kitlib.analysis import analyse
from kitlib.analysis.memory import layout
from kitlib.analysis.memory.history import History, foremost
from kitlib.analysis.memory.lifetimes import UNKNOWN, integers
from kitlib.case import Case
from kitlib.views.charts.call_sites import Frame, call_paths, frames_of, groups_of
from kitlib.views.figure import GREY, RED, text_colour
from kitlib.views.words import base_name, one_line

SCRIPT = "\n".join(
    (files("kitlib.views") / "scripts" / f"{name}.js").read_text("utf-8")
    for name in ("history", "drawing", "timeline", "panels", "browser")
)
"""Defines `showMemory(element, packed)`."""
STYLE = (files("kitlib.views") / "scripts" / "browser.css").read_text("utf-8")


def packed_history(case: Case) -> str | None:
    """The history that matters most, as gzipped JSON in base64; None if there is none to draw."""
    history = foremost(analyse(case).placed)
    if history is None or not len(history) or history.damage or history.blocks.empty:
        return None
    text = json.dumps(_content(history), separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()


def _content(history: History) -> dict[str, Any]:
    blocks, segments = history.blocks, history.segments
    groups = {by: groups_of(history, by) for by in ("site", "role")}
    path_numbers, paths = call_paths(history, blocks)
    freeing_stacks, freed_by = np.unique(blocks["freed_by"], return_inverse=True)
    freeing = frames_of(history, freeing_stacks)
    frames: dict[Frame, int] = {}
    numbered = [
        [frames.setdefault(frame, len(frames)) for frame in path]
        for path in [*paths, *(freeing.get(stack, []) for stack in freeing_stacks)]
    ]
    colours = [groups["site"].palette.get(frame.name, GREY) for frame in frames]
    times = history.events["time"].ffill().bfill()
    names = layout.names_of(history, blocks) if history.rows["name"].notna().any() else []
    return {
        "source": base_name(history.source.name),
        "device": history.device,
        "start": history.position(history.telling_moment),
        "isExpandable": history.settings.expandable,
        "failures": [{"position": failure.position, "size": failure.size} for failure in history.failures],
        "failureColour": RED,
        "palettes": {by: list(each.palette.items()) for by, each in groups.items()},
        "frames": [
            {
                "name": frame.name,
                "file": frame.path,
                "isOwn": frame.is_own,
                "colour": colour,
                "ink": text_colour(colour),
            }
            for frame, colour in zip(frames, colours, strict=True)
        ],
        "paths": numbered,
        "names": [one_line(name, 80) for name in names],
        "events": _differences(
            sequence=integers(history.events["sequence"]),
            microseconds=(times - times.min()).to_numpy("timedelta64[us]").view(np.int64) if times.count() else [],
            reserved=[] if history.reserved is None else history.reserved,
        ),
        "blocks": _differences(
            **{column: blocks[column] for column in ("born", "died", "size", "address")},
            **{by: each.of_blocks for by, each in groups.items()},
            path=path_numbers,
            freedBy=freed_by + len(paths),
        ),
        "segments": _differences(
            **{column: segments[column] for column in ("born", "died", "size", "address")},
            isPrivate=segments["pool"] != UNKNOWN,
            stream=np.unique(segments["stream"], return_inverse=True)[1],
        ),
    }


def _differences(**columns: Any) -> dict[str, list[int]]:
    """Each value as its difference from the last, which compresses far better."""
    return {name: np.diff(np.asarray(values, np.int64), prepend=0).tolist() for name, values in columns.items()}
