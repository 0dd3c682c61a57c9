"""Puts the steps of a build with names together with those of the launch's own build, which are the truth."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from kitlib.analysis.frame_rows import group_numbers
from kitlib.running.cuda.regions import Space
from kitlib.running.debugger import values
from kitlib.running.debugger.elements import Elements
from kitlib.running.debugger.step_lists import Steps
from kitlib.running.debugger.steps import MAX_STEPS, Step
from kitlib.running.ptx.notes import SIZES
from kitlib.running.replay.sandbox import OWN_ADDRESSES

_ROUNDING = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9}
"""By the size of a float: how far two builds may differ, as a share of the largest number that the thread moves."""


@dataclass
class Merged:
    steps: Steps
    named_steps: int = 0
    """How many of the first have their variables."""
    notes: list[str] = field(default_factory=list)
    has_diverged: bool = False
    rounds_differently: bool = False
    has_dropped_fault: bool = False


def merge(own: Steps, named: Steps, are_cut_short: tuple[bool, bool], compares_atomics: bool) -> Merged:
    """The accesses are those of `own`, in the order of `named`, which is the source's. From where the two part ways,
    there are only the former."""
    is_long_enough = len(named) > MAX_STEPS or not any(are_cut_short)
    if is_long_enough and (merged := _merge_if_alike(own, named, compares_atomics)):
        return merged
    first_own, first_named = (list(islice(steps, MAX_STEPS + 1)) for steps in (own, named))
    return _merge_one_by_one(first_own, first_named, are_cut_short, compares_atomics)


def _merge_if_alike(own: Steps, named: Steps, compares_atomics: bool) -> Merged | None:
    """Of a Triton program whose builds make the same accesses, as nearly all do."""
    wholes = (*own.whole.values(), *named.whole.values())
    if not own.elements or not named.elements or any(step.is_access for step in wholes):
        return None
    rows = _twin_rows(own.elements, named.elements)
    if not np.isin(np.flatnonzero(own.element_numbers <= MAX_STEPS), rows).all():
        return None
    named = named.after([], MAX_STEPS + 1)
    rows = rows[: len(named.element_numbers)]
    if not named.elements or rows.min() < 0:
        return None
    twins, theirs = own.elements.take(rows), named.elements
    is_fault = twins.by_form([form.event == "fault" for form in twins.forms]) > 0
    line = np.where(is_fault, twins.columns.line, len(twins.lines) + theirs.columns.line)
    columns = twins.columns._replace(line=line, time=theirs.columns.time)
    elements = replace(twins, lines=twins.lines + theirs.lines, columns=columns, nodes=theirs.nodes, twins=twins.nodes)
    merged = Merged(Steps([*named.whole.values()], elements, named.is_element), len(named))
    differing = np.flatnonzero(twins.columns.bits != theirs.columns.bits).tolist()
    scale = own.elements.largest_float() if differing else 0
    agree = (_agree(twins.step(row), theirs.step(row), scale, compares_atomics, merged) for row in differing)
    return merged if all(agree) else None


def _twin_rows(own: Elements, named: Elements) -> np.ndarray:
    """For each row of `named`, the one of `own` that is the same access, or -1."""
    subjects: dict[object, int] = {}

    def places_of(elements: Elements) -> np.ndarray:
        of_forms = [subjects.setdefault((each.event, each.name), len(subjects)) for each in elements.forms]
        return np.array([elements.by_form(of_forms), elements.columns.offset])

    def keys_of(places: np.ndarray) -> pd.DataFrame:
        keys = pd.DataFrame(places.T, columns=["subject", "offset"])
        return keys.assign(repeat=keys.groupby(["subject", "offset"], sort=False).cumcount())

    mine, theirs = places_of(own), places_of(named)
    if np.array_equal(mine, theirs):
        return np.arange(len(own))
    keys = pd.concat([keys_of(mine), keys_of(theirs)], ignore_index=True)
    # Those of `own` come first and are all different, so their numbers are their rows.
    rows = group_numbers(keys, keys.columns)[len(own) :]
    return np.where(rows < len(own), rows, -1)


def _merge_one_by_one(
    own: list[Step], named: list[Step], are_cut_short: tuple[bool, bool], compares_atomics: bool
) -> Merged:
    is_own_cut_short, is_cut_short = are_cut_short[0], any(are_cut_short)
    pairs = _pairs(own, named, is_cut_short)
    twin_of = {mine: theirs for theirs, mine in pairs.items()}
    written = {_key(step) for step in own if step.is_access}
    scale = max((abs(step.value) for step in own if step.is_access and _is_number(step.value)), default=0)
    merged = Merged(Steps([]))
    agreed: list[Step] = []
    latest: dict[object, Step] = {}
    for step in named:
        if twin := pairs.get(step):
            if not _agree(twin, step, scale, compares_atomics, merged):
                break
            agreed.append(_with_nodes_of(twin, step))
            latest[_key(step)] = twin
        elif not step.is_access:
            agreed.append(step)
        elif step.event != "load" and _is_global(step) and _key(step) not in written and not _was_dropped(step, merged):
            if not is_own_cut_short:
                _diverge(merged, f"it has {_told(step)}, which the launch did not make")
            break
        elif step.event == "load" and _key(step) in latest:  # the launch's own build had kept the value in a register
            latest[_key(step)].nodes = [*latest[_key(step)].nodes, *step.nodes]
    return _with_the_rest(merged, agreed, own, twin_of, is_cut_short)


def _with_the_rest(
    merged: Merged, agreed: list[Step], own: list[Step], twin_of: dict[Step, Step], is_cut_short: bool
) -> Merged:
    """Adds what only the launch's own build did."""
    placed = set(agreed)
    made = {_key(step) for step in twin_of}
    missed = next((step for step in own if step.is_access and step.event != "load" and _key(step) not in made), None)
    if missed and not is_cut_short and not merged.has_diverged:
        _diverge(merged, f"it lacks {_told(missed)}")
        # Nothing is known of where it went another way, but that it was after its last access before that one.
        earlier = set(own[: own.index(missed)])
        last = max((number for number, step in enumerate(agreed) if step in earlier), default=-1)
        del agreed[last + 1 :]
        placed = set(agreed)
    following: dict[Step | None, list[Step]] = defaultdict(list)
    previous = None
    is_whole = not merged.has_diverged and not is_cut_short
    stop = max((number for number, step in enumerate(own) if step in placed), default=-1)
    rest = []
    for number, step in enumerate(own):
        if step in placed:
            previous = step
        elif not is_whole and (number > stop or (step.is_access and step in twin_of)):
            rest.append(step)
        elif step.is_access:
            following[previous].append(step)
    steps = [*following[None], *(each for step in agreed for each in (step, *following[step]))]
    merged.steps = Steps(steps + rest)
    merged.named_steps = len(steps)
    return merged


def _pairs(own: list[Step], named: list[Step], is_cut_short: bool) -> dict[Step, Step]:
    """For each access of `named`, that of `own`.

    An optimiser keeps the first of repeated loads, and the last store. A loop that waits ends with its last attempt.
    """
    alike: dict[Any, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
    for side, steps in enumerate((named, own)):
        for step in steps:
            if step.is_access:
                alike[_key(step)][side].append(step)
    pairs: dict[Step, Step] = {}
    for (event, *_), (theirs, mine) in alike.items():
        if len(theirs) > len(mine) and event in ("load", "store") and (by_value := _same_values(theirs, mine)):
            theirs = by_value
        elif len(theirs) != len(mine) and not is_cut_short and (event != "load" or _values_differ(theirs, mine)):
            theirs, mine = theirs[::-1], mine[::-1]
        pairs |= zip(theirs, mine, strict=False)
    return pairs


def _values_differ(theirs: list[Step], mine: list[Step]) -> bool:
    return any(one.value != other.value for one, other in zip(theirs, mine, strict=False))


def _same_values(theirs: list[Step], mine: list[Step]) -> list[Step] | None:
    """Those of `theirs` that have the values of `mine`, in order, if there are such."""
    is_store = bool(mine) and mine[0].event == "store"
    remaining = iter(theirs[::-1] if is_store else theirs)
    found = [
        next((each for each in remaining if each.value == step.value), None)
        for step in (mine[::-1] if is_store else mine)
    ]
    matched = [step for step in found if step]
    return (matched[::-1] if is_store else matched) if len(matched) == len(mine) else None


def _key(step: Step) -> tuple[Any, ...]:
    return step.event, step.name, step.offset


def _is_global(step: Step) -> bool:
    """An optimiser may drop a whole shared array."""
    return step.array is None or step.array.space == Space.GLOBAL


def _was_dropped(step: Step, merged: Merged) -> bool:
    """Whether it is a fault of a load that the optimiser had left out. What that gives is unknown, so it goes on."""
    if step.event != "fault" or step.array is None or step.value is not None:
        return False
    if not merged.has_dropped_fault:
        merged.notes.append(f"The source has {_told(step)}, but the compiler dropped that load. Its value is unknown.")
        merged.has_dropped_fault = True
    return True


def _is_number(value: Any) -> bool:
    return isinstance(value, float) and values.is_finite(value)


def _agree(own: Step, named: Step, scale: float, compares_atomics: bool, merged: Merged) -> bool:
    first, second = own.value, named.value
    if None in (first, second) or first == second or (first != first and second != second):
        return True
    if own.event == "atomic" and not compares_atomics:
        return True
    # The two builds may move it as different types, and each has a heap and a stack of its own.
    if own.code != named.code or all(isinstance(each, int) and int(each) in OWN_ADDRESSES for each in (first, second)):
        return True
    said = f"{_told(own)} has {values.as_text(second)} there, and {values.as_text(first)} in the launch"
    if not (_is_number(first) and _is_number(second) and abs(first - second) <= scale * _ROUNDING[SIZES[own.code]]):
        _diverge(merged, said)
        return False
    if not merged.rounds_differently:
        merged.notes.append(f"The variables come from a build with names, which rounds differently: {said}.")
        merged.rounds_differently = True
    return True


def _diverge(merged: Merged, how: str) -> None:
    merged.has_diverged = True
    merged.notes.append(
        f"The build with names differs from the launch: {how}. From there on the variables are unknown."
    )


def _with_nodes_of(own: Step, named: Step) -> Step:
    own.twins, own.nodes, own.time = own.nodes, named.nodes, named.time
    own.line = own.line if own.event == "fault" else named.line
    return own


def _told(step: Step) -> str:
    """As "a store to out[3] on line 7"."""
    preposition = {"store": "to", "fault": "at"}.get(step.event, "of")
    target = f" {preposition} {step.name}[{step.element}]" if step.name else ""
    return f"{'an' if step.event == 'atomic' else 'a'} {step.event}{target} on line {step.line and step.line[1]}"
