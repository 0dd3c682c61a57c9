"""Reads the accesses of a Triton program's threads to global memory, and their faults, as Elements."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import firsts_of_groups, group_numbers
from kitlib.running.debugger.arrays import Array
from kitlib.running.debugger.builds import Build
from kitlib.running.debugger.elements import Columns, Elements, Entries, Form
from kitlib.running.debugger.executions import Execution
from kitlib.running.debugger.logs import Thread
from kitlib.running.debugger.steps import event_of
from kitlib.running.debugger.tracer import FAULTED, Kind, Point
from kitlib.running.ptx.accesses import declared_space
from kitlib.running.ptx.notes import SIZES

_MOST_ELEMENTS = 1 << 21
"""With those that several threads load."""


class Selection(NamedTuple):
    """Some entries of several threads."""

    entries: np.ndarray
    thread: np.ndarray
    """An index among those threads."""
    position: np.ndarray
    is_known: np.ndarray

    @classmethod
    def of(cls, threads: list[Thread], unknown: list[set[int]], is_wanted: np.ndarray) -> "Selection":
        """`is_wanted` is by the points' numbers."""
        positions = [is_wanted.take(each.point_numbers).nonzero()[0] for each in threads]
        # NumPy is slow to join arrays of records.
        entries = b"".join(each.entries.take(own).tobytes() for each, own in zip(threads, positions, strict=True))
        thread, position = np.repeat(np.arange(len(threads)), [*map(len, positions)]), np.concatenate(positions)
        unknown_keys = [index << 32 | each for index, own in enumerate(unknown) for each in own]
        is_known = ~np.isin(thread << 32 | position, unknown_keys)
        return cls(np.frombuffer(entries, threads[0].entries.dtype), thread, position, is_known)

    def look_up(self, threads: list[Thread], table_of: Callable[[Thread], memoryview]) -> np.ndarray:
        """For each entry, what its thread's table has at its position."""
        positions = np.split(self.position, self.thread.searchsorted(range(1, len(threads))))
        return np.concatenate([np.asarray(table_of(each))[own] for each, own in zip(threads, positions, strict=True)])


def read_elements(threads: list[Thread], unknown: list[set[int]]) -> tuple[Elements, bool]:
    """In order of time, and whether they are cut short. Of the threads that load one, the first stands for all."""
    execution = threads[0].execution
    found = Selection.of(threads, unknown, _access_points(execution.build))
    address, times = found.entries["address"], found.look_up(threads, lambda thread: thread.times)
    forms, form_of, sizes, counts = _forms(execution, found)
    rows = times.argsort(kind="stable")
    is_in_limit = counts[form_of[rows]].cumsum() <= _MOST_ELEMENTS
    rows, starts = _each_element(rows[is_in_limit], sizes[form_of], counts[form_of])

    form = form_of[rows]
    lines, line_of = _lines(execution.build, found.look_up(threads, lambda thread: thread.line_numbers), found)
    origins = np.array([each.array.address if each.array else 0 for each in forms], np.int64)
    all_bits = np.array([(1 << 8 * SIZES[each.code]) - 1 for each in forms], np.uint64)
    bits = found.entries["value"].view(np.uint64)[rows] >> (8 * starts).astype(np.uint64) & all_bits[form]
    gives_nothing = np.array([each.kind == Kind.READ or each.is_atomic for each in execution.build.points], bool)
    is_known = found.is_known & ~((found.entries["place"] == FAULTED) & gives_nothing[found.entries["point"]])
    thread, offset = found.thread[rows], address[rows] - origins[form] + starts
    columns = Columns(form, line_of[rows], thread + threads[0].number, times[rows], offset, bits, is_known[rows])

    subjects = [(each.event, each.name) for each in forms]
    subject = np.array([-1 if each[0] == "atomic" else subjects.index(each) for each in subjects], np.int64)[form]
    subject = np.where(subject < 0, ~np.arange(len(rows)), subject)  # no atomic is a copy
    keys = pd.DataFrame({"time": columns.time, "subject": subject, "offset": offset}, copy=False)
    ids = group_numbers(keys, keys.columns)
    firsts = firsts_of_groups(ids)
    table = np.array([ids, thread, found.position[rows], (1 << sizes[form]) - 1 << starts])
    nodes = Entries(threads, table, ids[firsts])
    return Elements(execution.arrays, forms, lines, columns.take(firsts), nodes), not is_in_limit.all()


@lru_cache(maxsize=16)
def _access_points(build: Build) -> np.ndarray:
    """What is not of global memory is the compiler's own. An atomic shows as its write."""

    def is_access(point: Point) -> bool:
        is_shown = point.kind == Kind.WRITE or (point.kind == Kind.READ and not point.is_atomic)
        is_users = point.instruction.opcode == "cp" or declared_space(point.instruction) == "global"
        return is_shown and is_users and point.site is not None

    return np.array([*map(is_access, build.points)], bool)


def _forms(execution: Execution, found: Selection) -> tuple[list[Form], np.ndarray, np.ndarray, np.ndarray]:
    """With each entry's index among them; and for each, the bytes of an element and how many an entry has."""
    arrays, array_of = _arrays_at(execution, found.entries["address"])
    is_fault = found.entries["place"] == FAULTED
    keys = pd.DataFrame({"point": found.entries["point"], "array": array_of, "is_fault": is_fault}, copy=False)
    form_of = group_numbers(keys, keys.columns)
    forms, sizes, counts = [], [], []
    for row in firsts_of_groups(form_of).tolist():
        array, point = arrays[array_of[row]], execution.build.points[found.entries["point"][row]]
        code, element_bytes = execution.arrays.elements_of(array, point.instruction, point.size)
        forms.append(Form(event_of(point, is_fault[row]), array, code, element_bytes))
        sizes.append(min(SIZES[code], point.size))
        is_shown = array.buffer.kind != "INTERNAL" if array and array.buffer else is_fault[row]
        counts.append(point.size // sizes[-1] if is_shown else 0)
    return forms, form_of, np.array(sizes, np.int64), np.array(counts, np.int64)


def _arrays_at(execution: Execution, addresses: np.ndarray) -> tuple[list[Array | None], np.ndarray]:
    """With each address's index among them."""
    distinct, inverse = np.unique(addresses, return_inverse=True)

    def runs(first: int, last: int) -> Iterator[tuple[Array | None, int]]:
        """An array has all the addresses between two of its own."""
        array = execution.arrays.at(int(distinct[first]))
        if first == last or (array and array is execution.arrays.at(int(distinct[last]))):
            yield array, last + 1 - first
        else:
            yield from runs(first, (first + last) // 2)
            yield from runs((first + last) // 2 + 1, last)

    numbers: dict[Array | None, int] = {}
    found = list(runs(0, len(distinct) - 1)) if len(distinct) else []
    of_runs = np.array([numbers.setdefault(array, len(numbers)) for array, _ in found], np.int64)
    return list(numbers), of_runs.repeat([length for _, length in found])[inverse]


def _each_element(rows: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row of each element's entry, and where in that entry its bytes start."""
    counts = counts[rows]
    rows = rows.repeat(counts)
    return rows, (np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)) * sizes[rows]


def _lines(build: Build, own_lines: np.ndarray, found: Selection) -> tuple[list[tuple[str, int]], np.ndarray]:
    """With each entry's index among them, as `Thread.line` would give it."""
    keys, inverse = np.unique(np.where(own_lines >= 0, own_lines, ~found.entries["point"]), return_inverse=True)
    return [build.lines[key] if key >= 0 else build.line_of(build.points[~key]) for key in keys.tolist()], inverse
