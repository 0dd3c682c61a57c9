"""What the tracer has logged, indexed by thread, by register and by address."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kitlib.running.debugger.tracer import NOT_PRIVATE, Kind, Point
from kitlib.running.ptx.syntax import Variable

if TYPE_CHECKING:
    from kitlib.running.debugger.executions import Execution

_POSITION_BITS = 20
_REGISTER_BITS = 22
MAX_THREAD_ENTRIES = (1 << _POSITION_BITS) - 1
_BLOCK_SHIFT = 24  # no shared array is so large


class Access(NamedTuple):
    """An entry for a read or a write of memory that threads share."""

    row: int
    thread: int
    point: Point
    address: int
    value: int
    nth: int
    """How many such accesses of that address the thread has made before."""


class Node(NamedTuple):
    """Some bytes of the value of one of a thread's entries."""

    thread: "Thread"
    position: int
    mask: int
    """A bit for each of them."""


def overlaps(start: int, mask: int, writes: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """For bytes from `start` on, and writes as their starts and sizes, the latest first: which writes gave them.

    Each comes as its number, and the mask of its own bytes.
    """
    for number, (low, size) in enumerate(writes):
        if given := mask & shifted((1 << size) - 1, low - start):
            yield number, shifted(given, start - low)
            mask &= ~given
            if not mask:
                return


def shifted(mask: int, by: int) -> int:
    return mask << by if by >= 0 else mask >> -by


class RowIndex:
    """Finds the rows that have a key, in order."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = keys.argsort(kind="stable")
        self._keys = keys[self._order]

    def rows_of(self, key: int) -> np.ndarray:
        first, stop = self._keys.searchsorted([key, key + 1])
        return self._order[first:stop]


class Log:
    def __init__(self, execution: "Execution", entries: np.ndarray, is_full: bool) -> None:
        self.execution = execution
        self.entries = entries
        self.is_full = is_full
        self.kinds = execution.build.kinds[entries["point"]]
        self._words: dict[int, list[Access]] = {}
        self._alike: dict[tuple[int, Kind, int], list[Access]] = defaultdict(list)

    @cached_property
    def by_thread(self) -> RowIndex:
        return RowIndex(self.entries["thread"])

    def accesses(self, address: int, thread: int = 0) -> list[Access]:
        """To the word that holds the address, in order. Shared memory is as the thread's block sees it."""
        key = int(self._word_of(address, thread))
        if key not in self._words:
            rows, index = self._by_word
            rows = rows[index.rows_of(key)]
            self._words[key] = found = []
            for row, (who, number, _, at, value) in zip(rows.tolist(), self.entries[rows].tolist(), strict=True):
                point = self.execution.build.points[number]
                alike = self._alike[who, point.kind, at]
                alike.append(Access(row, who, point, at, value % 2**64, len(alike)))
                found.append(alike[-1])
        return self._words[key]

    def find(self, thread: int, kind: Kind, address: int, nth: int) -> Access | None:
        self.accesses(address, thread)
        alike = self._alike[thread, kind, address]
        return alike[nth] if nth < len(alike) else None

    def writers(self, address: int, mask: int, thread: int = 0, before: float = np.inf) -> list[tuple[Access, int]]:
        """The last writes of these bytes of one word before a row, each with the mask of its own bytes."""
        accesses = self.accesses(address, thread)
        last = bisect_left(accesses, before, key=lambda access: access.row) - 1
        latest = (accesses[index] for index in range(last, -1, -1))
        # They are all in one word, though a block of the cluster may call it by another address.
        word = address & -8
        spans = ((word | each.address & 7, each.point.size * (each.point.kind == Kind.WRITE)) for each in latest)
        return [(accesses[last - number], given) for number, given in overlaps(address, mask, spans)]

    @cached_property
    def _by_word(self) -> tuple[np.ndarray, RowIndex]:
        """The rows of the accesses, and an index among those."""
        is_access = (self.kinds == Kind.READ) | (self.kinds == Kind.WRITE)
        rows = np.flatnonzero(is_access & (self.entries["place"] == NOT_PRIVATE))
        return rows, RowIndex(self._word_of(self.entries["address"][rows], self.entries["thread"][rows]))

    def _word_of(self, address: np.ndarray | int, thread: np.ndarray | int) -> np.ndarray:
        block, address = self.execution.owner_of(address, thread)
        is_shared = address < self.execution.build.end_of_shared
        return np.asarray(address + is_shared * (block % 2**15 << _BLOCK_SHIFT) >> 3)

    @cached_property
    def rounds(self) -> np.ndarray:
        """For each entry, a number that the lanes of one exchange share. They resume in the order of their numbers."""
        rows = np.flatnonzero(self.kinds == Kind.WARP)
        threads = self.entries["thread"][rows]
        starts = (np.diff(threads, prepend=0) <= 0) | (np.diff(threads // self.execution.thread_count, prepend=0) != 0)
        rounds = np.zeros(len(self.entries), np.int32)
        rounds[rows] = np.cumsum(starts) + 1
        return rounds


class Thread:
    """One thread's entries. A position is an index among them."""

    def __init__(self, log: Log, number: int) -> None:
        self.log = log
        self.execution = log.execution
        self.number = number
        self._points = log.execution.build.points
        rows = log.by_thread.rows_of(number)
        self.is_cut_short = log.is_full or len(rows) > MAX_THREAD_ENTRIES
        self.rows = rows[:MAX_THREAD_ENTRIES]
        self.entries = log.entries.take(self.rows)
        self.point_numbers = self.entries["point"].copy()  # as an index, it would be copied each time
        self.kinds = log.kinds[self.rows]
        # A memoryview gives Python's own integers, several times as fast as an array.
        self.places = self.entries["place"].data
        self.addresses = self.entries["address"].data
        self.values = self.entries["value"].view(np.uint64).data
        self._numbers = self.point_numbers.data

    def __len__(self) -> int:
        return len(self.rows)

    def point(self, position: int) -> Point:
        return self._points[self._numbers[position]]

    def whole(self, position: int) -> Node:
        return Node(self, position, (1 << self.point(position).size) - 1)

    def positions(self, *kinds: Kind) -> list[int]:
        return np.flatnonzero(np.isin(self.kinds, kinds)).tolist()

    def execution_of(self, position: int) -> range:
        """The entries that its instruction made that time."""
        if self.point(position).is_alone:
            return range(position, position + 1)
        first = position
        while self.point(first).kind != Kind.BEGIN:
            first -= 1
        instruction = self.point(first).instruction
        stop = position + 1
        while stop < len(self) and (point := self.point(stop)).instruction is instruction and point.kind != Kind.BEGIN:
            stop += 1
        return range(first, stop)

    def writer_of(self, register: Variable, position: int) -> int | None:
        """The entry that gave a register the value that it has at the start of an instruction."""
        number = self.execution.build.register_numbers.get(register)
        if number is None:
            return None
        key = self.places[position] << _REGISTER_BITS | number
        index = bisect_left(self._results, key << _POSITION_BITS | position) - 1
        found, earlier = divmod(self._results[index], 1 << _POSITION_BITS) if index >= 0 else (-1, 0)
        return earlier if found == key else None

    @cached_property
    def _results(self) -> memoryview:
        positions = np.flatnonzero(self.kinds == Kind.RESULT)
        registers = self.execution.build.registers[self.point_numbers[positions]]
        return np.sort(
            (self.entries["place"][positions] << _REGISTER_BITS | registers) << _POSITION_BITS | positions
        ).data

    def private_writers(self, place: int, mask: int, position: int) -> list[Node]:
        """The last writes of these bytes of the thread's stack, from which a call may have copied them."""
        words = range(place >> 3, (place + mask.bit_length() + 7) >> 3)
        found = []
        for word in words:
            writes = self._private_writes.get(word, [])
            last = bisect_left(writes, position) - 1
            spans = ((self.places[writes[at]], self.point(writes[at]).size) for at in range(last, -1, -1))
            part = shifted(mask, place - 8 * word) & 255
            for number, given in overlaps(8 * word, part, spans) if part else ():
                write = writes[last - number]
                is_copy = self.point(write).kind == Kind.COPY
                found += (
                    self.private_writers(self.addresses[write], given, write) if is_copy else [Node(self, write, given)]
                )
        return found

    @cached_property
    def _private_writes(self) -> dict[int, list[int]]:
        writes = defaultdict(list)
        for position in self.positions(Kind.WRITE, Kind.COPY):
            if (place := self.places[position]) >= 0:
                for word in range(place >> 3, (place + self.point(position).size + 7) >> 3):
                    writes[word].append(position)
        return writes

    def position_of(self, access: Access) -> int | None:
        """Of an access that another log has; None if this one ends before it."""
        positions = self._accesses.get((access.point.kind, access.address), [])
        return positions[access.nth] if access.nth < len(positions) else None

    def access_in(self, log: Log, position: int) -> Access | None:
        """The reverse of `position_of`."""
        kind, address = self.point(position).kind, self.addresses[position]
        nth = bisect_left(self._accesses[kind, address], position)
        return log.find(self.number, kind, address, nth)

    @cached_property
    def _accesses(self) -> dict[tuple[Kind, int], list[int]]:
        accesses = defaultdict(list)
        for position in self.positions(Kind.READ, Kind.WRITE):
            if self.places[position] == NOT_PRIVATE:
                accesses[self.point(position).kind, self.addresses[position]].append(position)
        return accesses

    def in_round_of(self, other: "Thread", position: int) -> int | None:
        """This lane's entry for the exchange that another lane of its warp has at that position."""
        return self._exchanges.get(int(self.log.rounds[other.rows[position]]))

    @cached_property
    def _exchanges(self) -> dict[int, int]:
        positions = self.positions(Kind.WARP)
        return dict(zip(self.log.rounds[self.rows[positions]].tolist(), positions, strict=True))

    def line(self, position: int) -> tuple[str, int]:
        """The user's: for code of a library's, the last that the thread was on."""
        number = self.line_numbers[position]
        return self.execution.build.lines[number] if number >= 0 else self.execution.build.line_of(self.point(position))

    @cached_property
    def line_numbers(self) -> memoryview:
        """For each entry, an index into the build's lines; -1 until the thread has been on one."""
        own = self.execution.build.own_lines.take(self.point_numbers)
        latest = np.maximum.accumulate(np.where(own >= 0, np.arange(len(own)), 0))
        return own[latest].data

    def path(self) -> set[tuple[str, int]]:
        return {self.execution.build.lines[number] for number in set(self.line_numbers) if number >= 0}

    def time(self, position: int) -> int:
        """A count that is the same in threads that take the same branches, whatever their guards."""
        return self.times[position]

    @cached_property
    def times(self) -> memoryview:
        return self.execution.build.is_unguarded.take(self.point_numbers).cumsum().data
