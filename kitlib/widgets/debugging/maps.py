"""An array as a map of cells: a buffer, a tile, or one variable across a block's threads."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kitlib.views.figure import power_of_two
from kitlib.views.words import span

_MOST_SIDE = 32
_MOST_LABELLED = 16
"""The columns up to which a cell has room for its number."""


class Window(NamedTuple):
    """Part of an array whose leading axes are counted as one. The ends are exclusive."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def size(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)


class Cell(NamedTuple):
    window: Window
    first: int
    """The flat index of its first element."""
    text: str
    tooltip: str
    mark: str
    """A class of the style sheet: not-finite or unwritten, if any of its elements is; picked."""
    colour: str

    @property
    def element(self) -> int | None:
        """The flat index of its only one; None if it stands for several."""
        return self.first if self.window.size == 1 else None


class Map(NamedTuple):
    rows: list[tuple[str, list[Cell]]]
    """Each with its heading."""
    headings: list[str]
    is_labelled: bool
    legend: list[tuple[str, str, str]]
    """Words, with their mark or their colour."""

    @property
    def cell_size(self) -> int:
        return self.rows[0][1][0].window.size if self.rows else 0

    @property
    def widest(self) -> int:
        return max((len(cell.text) for _, cells in self.rows for cell in cells), default=0)


@dataclass(frozen=True)
class Elements:
    name: str
    values: np.ndarray
    is_known: np.ndarray
    """Of the same shape."""
    unknown: str
    """What an element is that has no value, as "unwritten"."""
    owners: np.ndarray | None = None
    """To colour by, in place of the values: a number for each element, or -1 for none."""
    name_owner: Callable[[int], str] = str
    members: Sequence[str] = ()
    """In an array of structs, what the elements of one are called."""
    is_x_first: bool = False
    """Whether its indices are written as CUDA writes a thread's, with the last axis first."""


def draw(elements: Elements, window: Window | None = None, picked: Sequence[int] | np.ndarray = ()) -> Map:
    """A cell stands for as many elements as it must. It shows the one of them that is furthest from zero."""
    shape = elements.values.shape
    table = (math.prod(shape[:-1]), shape[-1]) if shape else (1, 1)
    window = window or Window(0, table[0], 0, table[1])
    windows, headings = _fold(window) if table[0] == 1 else _tile(window)
    painter = _Painter(elements, table, window, picked)
    rows = [
        (str(row[0].left) if table[0] == 1 else _name_row(row[0].top, elements), [painter.cell(part) for part in row])
        for row in windows
    ]
    return Map(rows, headings, len(headings) <= _MOST_LABELLED, painter.legend())


def subscript(index: int, shape: tuple[int, ...]) -> str:
    """`3, 5` for a flat index, which is left as it is if it lies outside the array."""
    is_inside = len(shape) > 1 and 0 <= index < math.prod(shape)
    return ", ".join(map(str, np.unravel_index(index, shape))) if is_inside else str(index)


def member_name(name: str, index: int, members: Sequence[str]) -> str:
    """As `points[3].x`."""
    struct, member = divmod(index, len(members))
    return f"{name}[{struct}]{members[member]}"


def short_number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) or abs(value) >= 10**6 else str(int(value))


def _fold(window: Window) -> tuple[list[list[Window]], list[str]]:
    """One axis, folded into rows."""
    count = window.right - window.left
    each = power_of_two(count / _MOST_SIDE**2)
    columns = min(count, 8 if count <= 64 else 16 if count <= 256 else _MOST_SIDE)
    cells = [Window(0, 1, left, min(left + each, window.right)) for left in range(window.left, window.right, each)]
    headings = [f"+{column * each}" for column in range(columns)]
    return [cells[first : first + columns] for first in range(0, len(cells), columns or 1)], headings


def _tile(window: Window) -> tuple[list[list[Window]], list[str]]:
    height = power_of_two((window.bottom - window.top) / _MOST_SIDE)
    width = power_of_two((window.right - window.left) / _MOST_SIDE)
    lefts = range(window.left, window.right, width)
    rows = [
        [Window(top, min(top + height, window.bottom), left, min(left + width, window.right)) for left in lefts]
        for top in range(window.top, window.bottom, height)
    ]
    return rows, [str(left) for left in lefts]


def _name_row(row: int, elements: Elements) -> str:
    indices = np.unravel_index(row, elements.values.shape[:-1])
    return ", ".join(map(str, indices[::-1] if elements.is_x_first else indices))


class _Painter:
    def __init__(
        self, elements: Elements, table: tuple[int, int], window: Window, picked: Sequence[int] | np.ndarray
    ) -> None:
        self._elements = elements
        self._table = table
        self._picked = np.divmod(np.asarray(picked, int), table[1] or 1)
        self._marks: set[str] = set()
        self._owners: set[int] = set()
        values = self._part(elements.values, window)
        finite = values[self._part(elements.is_known, window) & np.isfinite(values)]
        self._range = (finite.min().item(), finite.max().item()) if finite.size else None

    def cell(self, window: Window) -> Cell:
        values = self._part(self._elements.values, window).ravel()
        is_known = self._part(self._elements.is_known, window).ravel()
        sizes = np.where(is_known, np.abs(values.astype(float)), -1)
        shown = int(sizes.argmax())  # which is a NaN, if there is one
        value = values[shown]
        facts = [f"{self._name(window)}: {value}" if is_known[shown] else self._name(window)]
        mark = colour = ""
        if is_known[shown] and not np.isfinite(value):
            mark = "not-finite"
        elif not is_known.all():
            mark = "unwritten"
            facts.append(self._elements.unknown if not is_known.any() else f"partly {self._elements.unknown}")
        elif self._elements.owners is None:
            colour = self._shade(float(value))
        if self._elements.owners is not None and (owner := int(self._part(self._elements.owners, window).max())) >= 0:
            colour = "" if mark else _hue(owner)
            facts.append(self._elements.name_owner(owner))
            self._owners.add(owner)
        self._marks.add(mark)
        first = window.top * self._table[1] + window.left
        text = short_number(value) if is_known[shown] else ""
        marks = f"{mark} picked" if self._has_picked(window) else mark
        return Cell(window, first, text, ", ".join(facts), marks, colour)

    def legend(self) -> list[tuple[str, str, str]]:
        entries = [(self._elements.name_owner(owner), "", _hue(owner)) for owner in sorted(self._owners)[:4]]
        if self._elements.owners is None and self._range:
            entries = [(short_number(end), "", self._shade(end)) for end in dict.fromkeys(self._range)]
        marks = {"not-finite": "NaN or infinite", "unwritten": self._elements.unknown}
        return entries + [(words, mark, "") for mark, words in marks.items() if mark in self._marks]

    def _part(self, array: np.ndarray, window: Window) -> np.ndarray:
        return array.reshape(self._table)[window.top : window.bottom, window.left : window.right]

    def _has_picked(self, window: Window) -> bool:
        rows, columns = self._picked
        return bool(
            ((window.top <= rows) & (rows < window.bottom) & (window.left <= columns) & (columns < window.right)).any()
        )

    def _name(self, window: Window) -> str:
        elements = self._elements
        if elements.members and window.right - window.left == 1:
            return member_name(elements.name, window.left, elements.members)
        axes = [span(window.left, window.right - 1)]
        if elements.values.ndim > 1:
            axes.append("–".join(dict.fromkeys(_name_row(row, elements) for row in (window.top, window.bottom - 1))))
        if elements.is_x_first:
            return f"{elements.name} {', '.join(axes)}"
        return f"{elements.name}[{', '.join(reversed(axes))}]"

    def _shade(self, value: float) -> str:
        """Blue above zero and red below it, from faint at the value nearest to zero."""
        assert self._range
        low, high = map(abs, self._range)
        nearest = 0 if self._range[0] < 0 < self._range[1] else min(low, high)
        share = (abs(value) - nearest) / (max(low, high) - nearest or math.inf)
        return f"rgba(var(--{'red' if value < 0 else 'blue'}), {0.1 + 0.7 * share:.2f})"


def _hue(owner: int) -> str:
    """A long stride keeps neighbours apart. The hues of pink are left to NaN."""
    return f"hsl({(200 + owner * 107) % 280} 60% 55% / 0.6)"
