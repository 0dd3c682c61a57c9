"""A Triton program's accesses, in columns with a row for each element. A product of matrices has 100,000 of them, so a
row becomes a Step only when it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kitlib.running.debugger import values
from kitlib.running.debugger.arrays import Array, Arrays
from kitlib.running.debugger.logs import Node, RowIndex, Thread
from kitlib.running.debugger.steps import Step
from kitlib.running.ptx.notes import Code


class Form(NamedTuple):
    """What many accesses have in common."""

    event: str
    array: Array | None
    code: Code
    element_bytes: int

    @property
    def name(self) -> str | None:
        return self.array.name if self.array else None


class Columns(NamedTuple):
    form: np.ndarray
    line: np.ndarray
    """Both are indices, into the lists of the `Elements`."""
    thread: np.ndarray
    time: np.ndarray
    offset: np.ndarray
    bits: np.ndarray
    is_known: np.ndarray

    def take(self, rows: np.ndarray) -> "Columns":
        return Columns(*(column[rows] for column in self))


@dataclass
class Entries:
    """Those that the rows stand for. Several threads may load one element."""

    threads: list[Thread]
    table: np.ndarray
    """For each, the id of its element, its thread's index among `threads`, its position, and the mask of its bytes."""
    ids: np.ndarray
    """Of the elements in the rows."""

    def take(self, rows: np.ndarray) -> "Entries":
        return Entries(self.threads, self.table, self.ids[rows])

    def nodes_of(self, row: int) -> list[Node]:
        found = self._by_element.rows_of(self.ids[row])
        return [Node(self.threads[thread], *rest) for _, thread, *rest in self.table[:, found].T.tolist()]

    def rows_at(self, thread: Thread, position: int) -> Iterator[tuple[int, int]]:
        """Each with its mask."""
        index = thread.number - self.threads[0].number
        if 0 <= index < len(self.threads) and self.threads[index] is thread:
            for element, *_, mask in self.table[:, self._by_entry.rows_of(index << 32 | position)].T.tolist():
                yield from ((row, mask) for row in self._by_id.rows_of(element).tolist())

    @cached_property
    def _by_element(self) -> RowIndex:
        return RowIndex(self.table[0])

    @cached_property
    def _by_entry(self) -> RowIndex:
        return RowIndex(self.table[1] << 32 | self.table[2])

    @cached_property
    def _by_id(self) -> RowIndex:
        return RowIndex(self.ids)


@dataclass
class Elements:
    arrays: Arrays
    forms: list[Form]
    lines: list[tuple[str, int]]
    columns: Columns
    nodes: Entries
    twins: Entries | None = None
    """As a Step's."""

    def __len__(self) -> int:
        return len(self.columns.form)

    def take(self, rows: np.ndarray) -> "Elements":
        twins = self.twins and self.twins.take(rows)
        return replace(self, columns=self.columns.take(rows), nodes=self.nodes.take(rows), twins=twins)

    def step(self, row: int) -> Step:
        number, line, thread, time, offset, bits, is_known = (column.item(row) for column in self.columns)
        form = self.forms[number]
        value = self.arrays.scalar(bits, form.code) if is_known else None
        element = offset // form.element_bytes if form.array else None
        step = Step(form.event, form.name, value, self.lines[line], thread, self.nodes.nodes_of(row), time, element)
        step.array, step.offset, step.code = form.array, offset, form.code
        step.twins = self.twins.nodes_of(row) if self.twins else []
        return step

    def by_form(self, of_forms: list[Any]) -> np.ndarray:
        """For each row, its form's value among these."""
        return np.array(of_forms, np.int64)[self.columns.form]

    def indices(self) -> pd.arrays.IntegerArray:
        """As each Step's `element`."""
        indices = self.columns.offset // self.by_form([form.element_bytes for form in self.forms])
        return pd.arrays.IntegerArray(indices, self.by_form([not form.array for form in self.forms]) > 0)

    def values(self) -> np.ndarray:
        """As each Step's `value`."""
        found = np.full(len(self), None, object)
        for code, rows in self._known_rows():
            bits = self.columns.bits[rows]
            found[rows] = (
                [*map(self.arrays.pointer, bits.tolist())] if code == "pointer" else values.from_words(bits, code)
            )
        return found

    def largest_float(self) -> float:
        """Of the finite ones, without its sign."""
        floats = ((self.columns.bits[rows], code) for code, rows in self._known_rows() if code in values.FLOATS)
        sizes = (np.abs(values.from_words(*each)) for each in floats)
        return max((float(each.max(initial=0, where=np.isfinite(each))) for each in sizes), default=0)

    def _known_rows(self) -> Iterator[tuple[Code, np.ndarray]]:
        for code in {form.code for form in self.forms}:
            yield code, np.flatnonzero(self.columns.is_known & self.by_form([each.code == code for each in self.forms]))
