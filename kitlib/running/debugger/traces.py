"""`Trace`."""

import operator
import warnings
from functools import cached_property
from typing import Any

import pandas as pd

from kitlib.errors import KitlibError, KitlibWarning
from kitlib.running.debugger import frames, values
from kitlib.running.debugger.launches import Launches
from kitlib.running.debugger.origins import Origins, Value, roots_of
from kitlib.running.debugger.steps import Step
from kitlib.running.debugger.stories import Story
from kitlib.running.ptx.notes import Note
from kitlib.units import plural, printable

_STEPS_SHOWN = 12


class Trace:
    """What one thread did in a launch or, in Triton, one program. `kitlib.trace` makes one.

    Attributes
    ----------
    launch_id
        The row of `case.launches`.
    block, thread
        Each as `(x, y, z)`.
    step
        Where it is stopped.
    notes
        Sentences on what it cannot show: that it is cut short, or that the build with names differs.
    """

    def __init__(
        self, launches: Launches, story: Story, stop: Step | None = None, roots: list[Value] | None = None
    ) -> None:
        """`roots` are the entries at which it is stopped, if the step stands for others too."""
        self._launches = launches
        self._story = story
        self._roots = roots
        self.launch_id = story.rerun.launch_id
        self.block, self.thread = story.rerun.where(roots[0].node.thread.number if roots else (stop or story).thread)
        self.step = story.steps.number_of(stop) if stop else len(story.steps) - 1
        self.notes = list(story.notes)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row for each argument, assignment, load, store, atomic, barrier and fault, in order."""
        return frames.frame_of_story(self._story)

    @cached_property
    def path(self) -> set[tuple[str, int]]:
        """The files and lines that it ran."""
        rerun = self._story.rerun
        execution = rerun.named if rerun.named and not self._story.has_diverged else rerun.own
        lines = execution.thread(self._story.thread).path()
        return {(rerun.file_names.get(file, file), line) for file, line in lines}

    def variables(self, step: int | None = None) -> dict[str, Any]:
        """The values by name, as they are after a step; by default, where the trace is stopped.

        A struct is a dict, a tile is an array, and what is not known is None.
        """
        story = self._story
        last = self._number(step)
        kernels: dict[Note, Any] = {}
        callees: dict[Note, Any] = {}
        for number, each in story.steps.whole.items():
            if number > last:
                break
            if note := each.note:
                if not note.lines:  # the thread is back in the kernel
                    callees.clear()
                scope = callees if note.lines else kernels
                scope.pop(note, None)
                scope[note] = each.value
        assigned = kernels | callees
        _, line = (last >= 0 and story.steps[last].line) or (None, 0)
        visible = [note for note in assigned if _holds(note.lines, line)]
        # Of two with one name, that of the innermost scope wins, and else the latest.
        visible.sort(key=lambda note: (_holds(note.block, line), bool(note.lines), (note.block or (0,))[0]))
        variables = story.declared_arguments() | {note.name: assigned[note] for note in visible}
        if last >= story.named_steps:
            variables |= dict.fromkeys(note.name for note in visible)
        return variables

    def why(self, step: int | None = None) -> pd.DataFrame:
        """The steps that a step's value came from, of any thread and launch; by default, where the trace is stopped.

        For a fault they are those of its address, or of its failed condition. Each row's `step` is its number in the
        trace of its own thread.
        """
        return self._behind(step, is_direct=False)

    def inputs(self, step: int | None = None) -> pd.DataFrame:
        """The nearest of `why`: for a load, the store that wrote it and what made its address."""
        return self._behind(step, is_direct=True)

    def _behind(self, step: int | None, is_direct: bool) -> pd.DataFrame:
        number = self._number(step)
        if number < 0:
            return frames.frame_of([])
        start = self._story.steps[number]
        roots = self._roots if self._roots and number == self.step else roots_of(self._story, start)
        origins = Origins(self._launches)
        frame = frames.frame_of_steps(origins.steps_behind(roots, start, is_direct=is_direct))
        frame.attrs["notes"] = list(origins.notes)
        for note in origins.notes:
            warnings.warn(note, KitlibWarning, stacklevel=3)
        return frame

    def _number(self, step: int | None) -> int:
        if step is None:
            return self.step
        count = len(self._story.steps)
        if not hasattr(step, "__index__") or not -count <= operator.index(step) < count:
            raise KitlibError(f"The trace has no step {step!r}. Its steps are from 0 to {count - 1:,}.")
        return operator.index(step) % count

    def __repr__(self) -> str:
        story = self._story
        who = f"program {self.block}" if story.rerun.is_tiled else f"thread {self.thread} of block {self.block}"
        title = f"Trace of {who} in {story.rerun.recording.code.name}: {plural(len(story.steps), 'step')}"
        first = max(self.step + 1 - _STEPS_SHOWN, 0)
        shown = [_told(number, story.steps[number]) for number in range(first, self.step + 1)]
        return printable("\n".join([f"{title}, stopped at step {self.step:,}", *["  …"][:first], *shown, *self.notes]))


def _holds(lines: tuple[int, int] | None, line: int) -> bool:
    return lines is None or lines[0] <= line <= lines[1]


def _told(number: int, step: Step) -> str:
    name = (step.name or "") + ("" if step.element is None else f"[{step.element}]")
    value = "" if step.event in ("barrier", "fault") else f"= {values.as_text(step.value) or 'unknown'}"
    line = f"line {step.line[1]}" if step.line else ""
    return f"{number:>5}  {line:<10} {step.event:<8} {' '.join(filter(None, [name, value]))}".rstrip()
