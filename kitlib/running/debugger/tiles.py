"""The steps of a Triton program, whose threads each hold a part of every value."""

import math
from collections import defaultdict
from itertools import groupby
from typing import Any

import numpy as np

from kitlib.running.debugger import unknowns, values
from kitlib.running.debugger.logs import Node, Thread
from kitlib.running.debugger.steps import MAX_STEPS, Step, steps_of
from kitlib.running.debugger.tracer import Kind
from kitlib.running.ptx.notes import MAX_ELEMENTS, Aggregate


def program_steps(threads: list[Thread]) -> list[Step]:
    """An assignment is one step, and an access has one for each element, in their order."""
    accesses = sorted((step for thread in threads for step in steps_of(thread, True)), key=lambda step: step.time)
    merged = sorted([*_without_copies(accesses), *_assignments(threads)], key=lambda step: step.time)
    runs = groupby(merged[: MAX_STEPS + 1], key=lambda step: (step.line, step.name, step.event == "assign"))
    return [step for _, run in runs for step in sorted(run, key=lambda step: step.element or 0)]


def _without_copies(accesses: list[Step]) -> list[Step]:
    """Several threads may load one element. The first stands for them all."""
    first: dict[object, Step] = {}
    for step in accesses:
        kept = first.setdefault(
            step if step.event == "atomic" else (step.time, step.event, step.name, step.offset), step
        )
        if kept is not step:
            kept.nodes += step.nodes
    return list(first.values())


def _assignments(threads: list[Thread]) -> list[Step]:
    """Every thread makes the same ones in the same order, and starts each with a note of the index -1."""
    parts: dict[int, list[tuple[Thread, np.ndarray]]] = defaultdict(list)
    for thread in threads:
        positions = np.flatnonzero(thread.kinds == Kind.NOTE)
        starts = np.flatnonzero(thread.entries["address"][positions].astype(np.int32) == -1)
        for number, own in enumerate(np.split(positions, starts)[1 : MAX_STEPS + 1]):
            parts[number].append((thread, own))
    unknown = {thread: list(unknowns.unknown_entries(thread)) for thread in threads}
    return [_tile(held, unknown) for held in parts.values()]


def _tile(held: list[tuple[Thread, np.ndarray]], unknown: dict[Thread, list[int]]) -> Step:
    first, (start, *_) = held[0]
    start = int(start)
    note = first.execution.build.note(first.point(start).instruction)
    code = "uint64" if isinstance(note.type, Aggregate) else note.type
    size = min(math.prod(note.shape), MAX_ELEMENTS)
    words = np.zeros(size, np.uint64)
    holders = np.full((size, 2), -1)
    is_known = np.zeros(size, bool)
    for number, (thread, positions) in reversed(list(enumerate(held))):
        entries = thread.entries[positions[1:]]
        indices = entries["address"] % max(size, 1)
        words[indices] = entries["value"]
        holders[indices] = np.stack([np.full(len(indices), number), positions[1:]], axis=1)
        is_known[indices] = ~np.isin(positions[1:], unknown[thread]) if unknown[thread] else True
    tile = values.from_words(words, code)
    value: Any = tile if is_known.all() else np.ma.masked_array(tile, ~is_known)
    if not note.shape:
        value = first.execution.arrays.scalar(int(words[0]), code) if is_known.all() else None
    elif size == math.prod(note.shape):
        value = value.reshape(note.shape)
    nodes = [Node(held[number][0], position, 1) for number, position in holders.tolist() if number >= 0]
    return Step("assign", note.name, value, first.line(start), first.number, nodes, first.time(start), note=note)
