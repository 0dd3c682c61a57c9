"""The names and colours of a history's call sites and roles, which are the same in all its charts."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import RowValues, records
from kitlib.analysis.memory.history import History
from kitlib.analysis.memory.lifetimes import UNKNOWN
from kitlib.analysis.memory.roles import OTHER, ROLES, Phase
from kitlib.analysis.sites import telling_frames
from kitlib.errors import KitlibError
from kitlib.views.figure import BLUE, GREEN, GREY, ORANGE, PINK, SKY, YELLOW
from kitlib.views.words import one_line, place

REST = "other or unknown"
BACKWARD = "backward pass"
NO_STACK = "no stack recorded"
Grouping = Literal["site", "role"]

# After Okabe and Ito's come three of Paul Tol's, which are also safe for the colour-blind.
_COLOURS = [BLUE, ORANGE, GREEN, PINK, SKY, YELLOW, "#882255", "#999933", "#7766cc"]
_DEEPEST = 40


@dataclass(frozen=True)
class Groups:
    palette: dict[str, str]
    """The colour of each group, by its name. The last is for the rest."""
    of_blocks: np.ndarray
    """For each of the history's blocks, its group's place in that."""

    def names(self, blocks: pd.Index) -> np.ndarray:
        return np.array(list(self.palette))[self.of_blocks[blocks]]


class Frame(NamedTuple):
    name: str
    """As "step (train.py:20)"."""
    path: str
    is_own: bool


def groups_of(history: History, by: Grouping = "site") -> Groups:
    """By site, those that ever hold most have a colour each."""
    if by == "role":
        return Groups(dict(zip(ROLES, [*_COLOURS[:OTHER], GREY], strict=True)), history.roles)
    if by != "site":
        raise KitlibError(f"by is 'site' or 'role', not {by!r}")
    lines = history.own_lines
    codes, names = pd.factorize(pd.Series([*(_name(line) for line in records(lines)), BACKWARD]))
    known = lines.index.get_indexer(pd.Index(history.blocks["stack"]))
    sites = np.where((known >= 0) | (history.phases.born == Phase.BACKWARD), codes[known], UNKNOWN)
    chosen = _peaks(history.blocks, sites).drop(UNKNOWN, errors="ignore").nlargest(len(_COLOURS)).index
    places = chosen.get_indexer(pd.Index(sites))
    palette = dict(zip(names[chosen], _COLOURS, strict=False)) | {REST: GREY}
    return Groups(palette, np.where(places < 0, len(chosen), places))


def call_paths(history: History, blocks: pd.DataFrame) -> tuple[np.ndarray, list[list[Frame]]]:
    """For each block a number, and for each number the frames that led there, outermost first."""
    is_backward = history.phases.born[blocks.index] == Phase.BACKWARD
    numbers, keys = pd.factorize(2 * blocks["stack"].to_numpy() + is_backward)
    frames = frames_of(history, keys // 2)
    paths = []
    for stack, in_backward in zip(*np.divmod(keys, 2), strict=True):
        path = frames.get(stack, [])
        if in_backward and not any(frame.is_own for frame in path):
            path = [Frame(BACKWARD, "", True), *path]
        paths.append(path or [Frame(NO_STACK, "", False)])
    return numbers, paths


def frames_of(history: History, stacks: np.ndarray) -> dict[int, list[Frame]]:
    """By stack, the frames worth showing, outermost first."""
    telling = telling_frames(history.backtraces[history.backtraces["stack_id"].isin(stacks)], history.is_snapshot)
    telling = telling.sort_values("depth").groupby("stack_id").head(_DEEPEST)[::-1]
    kinds = telling.groupby(["function", "file", "line"], dropna=False, sort=False).ngroup()
    distinct = records(telling[~kinds.duplicated()])
    named = [Frame(_name(frame), one_line(frame.file, 300), bool(frame.is_own)) for frame in distinct]
    frames: dict[int, list[Frame]] = {}
    for stack, kind in zip(telling["stack_id"].tolist(), kinds.tolist(), strict=True):
        frames.setdefault(stack, []).append(named[kind])
    return frames


def _name(frame: RowValues) -> str:
    where = place(frame.file, frame.line) if frame.line else ""
    return f"{one_line(frame.function, 30)} ({where})".strip() if where else one_line(frame.function or frame.file, 80)


def _peaks(blocks: pd.DataFrame, sites: np.ndarray) -> pd.Series:
    """The most that each site ever holds."""
    order = np.argsort(np.concatenate([blocks["born"], blocks["died"]]), kind="stable")
    owners = np.tile(sites, 2)[order]
    changes = pd.Series(np.concatenate([blocks["size"], -blocks["size"]])[order])
    return changes.groupby(owners).cumsum().groupby(owners).max()
