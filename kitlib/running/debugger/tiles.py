"""The steps of a Triton program, whose threads each hold a part of every value."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kitlib.running.debugger import flow, unknowns, values
from kitlib.running.debugger.element_reading import Selection, read_elements
from kitlib.running.debugger.elements import Elements
from kitlib.running.debugger.logs import Node, Thread
from kitlib.running.debugger.step_lists import Steps
from kitlib.running.debugger.steps import MAX_STEPS, Step
from kitlib.running.debugger.tracer import Kind
from kitlib.running.ptx.notes import MAX_ELEMENTS, Aggregate, Code


def program_steps(threads: list[Thread]) -> tuple[Steps, bool]:
    """With whether they are cut short. An assignment is one step, and an access has one for each element."""
    unknown = [unknowns.unknown_entries(thread) for thread in threads]
    elements, is_cut_short = read_elements(threads, unknown)
    whole = sorted([*_aborts(threads), *_assignments(threads, unknown)], key=lambda step: step.time)
    order = _order(elements, whole)
    is_element = order < len(elements)
    return Steps(whole, elements.take(order[is_element]), is_element), is_cut_short


def _order(elements: Elements, whole: list[Step]) -> np.ndarray:
    """Of the elements and then the others. It is by time, but a line's accesses of one array go by their indices."""
    subjects: dict[object, int] = {}
    places = [subjects.setdefault(line, len(subjects)) for line in elements.lines]
    names = [subjects.setdefault(form.name, len(subjects)) for form in elements.forms]
    apart = -1 - np.arange(len(whole))
    times = np.concatenate([elements.columns.time, np.array([step.time for step in whole], int)])
    by_time = times.argsort(kind="stable")
    subject = np.array(places, int)[elements.columns.line] * len(subjects) + elements.by_form(names)
    runs = np.cumsum(np.diff(np.concatenate([subject, apart])[by_time], prepend=0) != 0)
    indices = np.concatenate([elements.indices().to_numpy(int, na_value=0), apart])
    return by_time[np.lexsort((indices[by_time], runs))]


def _aborts(threads: list[Thread]) -> list[Step]:
    """Of the threads that fail one assertion, the first stands for all."""
    found: dict[int, Step] = {}
    for thread in threads:
        if len(thread) and thread.point(last := len(thread) - 1).kind == Kind.ABORT:
            time = thread.time(last)
            step = found.setdefault(time, Step("fault", None, None, thread.line(last), thread.number, [], time))
            step.nodes = [*step.nodes, *flow.condition_before(thread, last)]
    return list(found.values())


def _assignments(threads: list[Thread], unknown: list[set[int]]) -> Iterator[Step]:
    """Every thread makes the same ones in the same order, and starts each with a note of the index -1."""
    notes = Selection.of(threads, unknown, threads[0].execution.build.kinds == Kind.NOTE)
    is_start = notes.entries["address"].astype(np.int32) == -1
    started = np.concatenate([[0], is_start.cumsum()])
    numbers = started[1:] - started[notes.thread.searchsorted(range(len(threads)))][notes.thread]
    order = numbers.argsort(kind="stable")
    firsts = numbers[order].searchsorted(range(1, min(numbers.max(initial=0), MAX_STEPS) + 2))
    for rows in np.split(order, firsts)[1:-1]:
        yield _tile(threads, notes, rows[0], rows[~is_start[rows]])


def _tile(threads: list[Thread], notes: Selection, start_row: int, rows: np.ndarray) -> Step:
    first, start = threads[notes.thread[start_row]], int(notes.position[start_row])
    note = first.execution.build.note(first.point(start).instruction)
    code: Code = "uint64" if isinstance(note.type, Aggregate) else note.type
    size = min(math.prod(note.shape), MAX_ELEMENTS)
    holders = np.full(size, -1)
    # Of repeated indices NumPy assigns the last, which is to be the first thread's.
    holders[notes.entries["address"][rows[::-1]] % max(size, 1)] = rows[::-1]
    is_held = holders >= 0
    words = np.where(is_held, notes.entries["value"][holders], 0).view(np.uint64)
    is_known = is_held & notes.is_known[holders]
    tile = values.from_words(words, code)
    value: Any = tile if is_known.all() else np.ma.masked_array(tile, ~is_known)
    if not note.shape:
        value = first.execution.arrays.scalar(int(words[0]), code) if is_known.all() else None
    elif size == math.prod(note.shape):
        value = value.reshape(note.shape)
    nodes = _Holders(threads, notes, holders[is_held])
    return Step("assign", note.name, value, first.line(start), first.number, nodes, first.time(start), note=note)


class _Holders(Sequence[Node]):
    """The notes of a tile's elements, which few questions need."""

    def __init__(self, threads: list[Thread], notes: Selection, rows: np.ndarray) -> None:
        self._threads = threads
        self._notes = notes
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: Any) -> Any:
        row = self._rows[number]
        return Node(self._threads[self._notes.thread[row]], int(self._notes.position[row]), 1)
