"""For a fault's verdict: the values that led to it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from kitlib.errors import KitlibError, KitlibWarning
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.results import Result
from kitlib.running.debugger import frames, values
from kitlib.running.debugger.blame import Blame, blame_for_fault, blame_for_wrap
from kitlib.running.debugger.launches import Launches
from kitlib.running.debugger.origins import Origins, address_of, roots_of
from kitlib.running.debugger.steps import Step
from kitlib.running.debugger.stories import Rerun, Story
from kitlib.running.findings import wording
from kitlib.running.findings.facts import Fact, NegativeIndex, Race
from kitlib.running.findings.suppressions import Policy
from kitlib.running.ptx.notes import SIZES
from kitlib.running.replay.inputs import Inputs

MAX_CHAIN_STEPS = 32
_FAULTS = ("invalid_access", "misaligned_access", "device_assert", "hardware_exception")
_MOST_LINES_A_RUN = 8
_MOST_VALUES = 5000

Rows = list[dict[str, Any]]
"""Of `case.chains`."""


@contextmanager
def optional(launch: Launch) -> Iterator[None]:
    """Around a second run that only adds to a verdict, which must stand without it."""
    try:
        yield
    except KitlibError:  # the launch was too large to keep, or the engine refuses its build
        return
    except Exception as error:
        warnings.warn(f"The values in {launch.kernel.name} could not be traced: {error!r}", KitlibWarning, stacklevel=2)


class FaultExplainer:
    """Traces the first thread to fault on each line."""

    def __init__(self) -> None:
        self._lines: set[object] = set()

    def __call__(self, launch: Launch, result: Result, inputs: Inputs) -> None:
        if not result.findings or not (result.is_complete or launch.chosen_blocks):
            return
        found = wording.in_telling_order(result.findings, launch)
        faults = [each for each in found if each.kind in _FAULTS and each.thread and self._is_new(each, launch)]
        wraps = [(race, wrap) for race, wrap in _races_of_wraps(found) if self._is_new(race, launch)]
        if faults or wraps:
            with optional(launch), closing(Rerun(0, inputs.recording(), inputs.compile_named)) as rerun:
                result.chains = [(fault, _chain_of_fault(rerun, fault)) for fault in faults]
                result.chains += [(race, _chain_of_wrap(rerun, race, wrap)) for race, wrap in wraps]

    def _is_new(self, fact: Fact, launch: Launch) -> bool:
        line = launch.kernel.name, fact.kind, fact.trace.place
        if (
            line in self._lines
            or len(self._lines) >= _MOST_LINES_A_RUN
            or Policy().severity_of(fact, launch) != "error"
        ):
            return False
        self._lines.add(line)
        return True


def _races_of_wraps(found: Sequence[Fact]) -> Iterator[tuple[Race, NegativeIndex]]:
    """The races in which a thread takes part through a negative index."""
    wraps = [each for each in found if isinstance(each, NegativeIndex)]
    for race in (each for each in found if isinstance(each, Race) and wraps):
        sides = {(side.block, side.thread, side.place) for hazard in race.hazards for side in hazard[:2]}
        yield from ((race, wrap) for wrap in wraps if (wrap.block, wrap.thread, wrap.trace.place) in sides)


def step_of(story: Story, thread: int, line: int | None, offset: int | None, events: tuple[str, ...]) -> Step | None:
    """The thread's first such step, on that line and at that offset into its buffer if it has one there."""
    steps = story.steps.having(events, line) or story.steps.having(events)

    def rank(step: Step) -> tuple[bool, ...]:
        start = step.array.address - step.array.buffer.address if step.array and step.array.buffer else 0
        is_there = offset is not None and 0 <= offset - start - step.offset < SIZES[step.code]
        return bool(step.line and step.line[1] == line), is_there, step.thread == thread

    return max(steps, key=rank, default=None)


def _step_of(rerun: Rerun, fact: Fact, offset: int | None, events: tuple[str, ...]) -> tuple[Story, Step | None]:
    assert fact.block and fact.thread
    thread = rerun.own.number_of(fact.block, fact.thread)
    place = fact.trace.place
    return rerun.story(thread), step_of(rerun.story(thread), thread, place and place.line, offset, events)


def _chain_of_fault(rerun: Rerun, fact: Fact) -> Rows:
    story, fault = _step_of(rerun, fact, fact.access and fact.access.offset, ("fault",))
    if fault is None:
        return []
    origins = Origins(Launches({}), _MOST_VALUES)
    blame = blame_for_fault(origins, story, fault) if fault.nodes and fact.access else None
    return _rows(story, fault, origins.steps_behind(roots_of(story, fault), fault), blame)


def _chain_of_wrap(rerun: Rerun, race: Race, wrap: NegativeIndex) -> Rows:
    story, access = _step_of(rerun, wrap, race.access and race.access.offset, ("load", "store", "atomic"))
    origins = Origins(Launches({}), _MOST_VALUES)
    if access is None or not (blame := blame_for_wrap(origins, story, access, wrap.subscript)):
        return []
    return _rows(story, access, origins.steps_behind(address_of(story, access), access), blame)


def _rows(story: Story, last: Step, behind: dict[Step, Story], blame: Blame | None) -> Rows:
    rerun = story.rerun
    shown = _nearest(behind) | ({blame.load: rerun.story(blame.load.thread)} if blame else {})
    rows = []
    for step, holder in [*frames.sorted_steps(shown), (last, story)]:
        row = dict(zip(frames.COLUMNS, frames.row_of(rerun, step, holder.steps.number_of(step)), strict=True))
        row["value"] = values.as_text(step.value)
        rows.append(row | ({"shift": blame.shift, "length": blame.length} if blame and step is blame.load else {}))
    return rows


def _nearest(found: dict[Step, Story]) -> dict[Step, Story]:
    """Of a variable or a buffer that a loop comes back to, the last step on each line."""
    latest: dict[object, Step] = {}
    for step in found:
        latest.setdefault((step.name, step.line), step)
    return {step: found[step] for step in list(latest.values())[:MAX_CHAIN_STEPS]}
