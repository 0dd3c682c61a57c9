"""The steps of a story, in order and by the entries that they stand for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from kitlib.running.debugger.elements import Elements
from kitlib.running.debugger.logs import Thread
from kitlib.running.debugger.steps import Step
from kitlib.running.debugger.tracer import Kind


class Steps:
    def __init__(
        self, whole: Sequence[Step], elements: Elements | None = None, is_element: np.ndarray | None = None
    ) -> None:
        """`whole` are those that are not among a Triton program's `elements`. `is_element` says how the two mix."""
        self.elements = elements
        self.is_element = np.zeros(len(whole), bool) if is_element is None else is_element
        self.element_numbers = np.flatnonzero(self.is_element)
        self.whole = dict(zip(np.flatnonzero(~self.is_element).tolist(), whole, strict=True))
        """By their numbers."""
        self.made: dict[int, Step] = {}
        """Likewise, the elements that have been asked for."""
        self._numbers = {step: number for number, step in self.whole.items()}

    def __len__(self) -> int:
        return len(self.is_element)

    def __getitem__(self, number: int) -> Step:
        if step := self.whole.get(number) or self.made.get(number):
            return step
        assert self.elements
        step = self.made[number] = self.elements.step(int(self.element_numbers.searchsorted(number)))
        self._numbers[step] = number
        return step

    def __iter__(self) -> Iterator[Step]:
        return map(self.__getitem__, range(len(self)))

    def number_of(self, step: Step) -> int:
        return self._numbers[step]

    def after(self, first: list[Step], most: int) -> "Steps":
        """With others before them, and cut short."""
        is_element = np.concatenate([np.zeros(len(first), bool), self.is_element])[:most]
        count = int(is_element.sum())
        elements = self.elements.take(np.arange(count)) if self.elements else None
        return Steps([*first, *self.whole.values()][: len(is_element) - count], elements, is_element)

    def having(self, events: Sequence[str], line: int | None = None) -> list[Step]:
        """Those of these events and, if one is given, on this line."""

        def is_on_line(place: tuple[str, int] | None) -> bool:
            return line is None or (place is not None and place[1] == line)

        numbers = [number for number, step in self.whole.items() if step.event in events and is_on_line(step.line)]
        if elements := self.elements:
            is_wanted = np.array([*map(is_on_line, elements.lines)])[elements.columns.line]
            is_wanted &= elements.by_form([form.event in events for form in elements.forms]) > 0
            numbers += self.element_numbers[is_wanted].tolist()
        return [self[number] for number in sorted(numbers)]

    def at(self, thread: Thread, position: int) -> list[tuple[int, Step]]:
        """Those that stand for an entry, each with the mask of its bytes. Tiles are left out."""
        found = list(self._by_entry.get((thread, position), ()))
        for entries in (self.elements.nodes, self.elements.twins) if self.elements else ():
            rows = sorted(entries.rows_at(thread, position)) if entries else ()
            found += [(mask, self[int(self.element_numbers[row])]) for row, mask in rows]
        return found

    @cached_property
    def _by_entry(self) -> dict[tuple[Thread, int], list[tuple[int, Step]]]:
        found = defaultdict(list)
        for step in self.whole.values():
            for thread, position, mask in () if step.is_tile else (*step.nodes, *step.twins):
                found[thread, position].append((mask, step))
                # A note's result, which follows it, is what the code goes on with.
                point, following = thread.point(position), min(position + 1, len(thread) - 1)
                if point.kind == Kind.NOTE and thread.point(following).instruction is point.instruction:
                    found[thread, following].append((-1, step))
        return found
