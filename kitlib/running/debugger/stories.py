"""A launch that can be run again, and the steps of each of its threads."""

import copy
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

from kitlib.errors import KitlibError
from kitlib.running.cuda.launch import Dimensions, unravel
from kitlib.running.debugger import comparison, steps, tiles
from kitlib.running.debugger.executions import Execution
from kitlib.running.debugger.logs import Node, Thread
from kitlib.running.debugger.step_lists import Steps
from kitlib.running.debugger.steps import MAX_STEPS, Step
from kitlib.running.debugger.tracer import Kind
from kitlib.running.ptx.syntax import Offset, Special, leaves
from kitlib.running.replay.recording import Recording

_INDICES = {"%tid": "threadIdx", "%ctaid": "blockIdx"}


class Rerun:
    def __init__(self, launch_id: int, recording: Recording, compile_named: Callable[[], Sequence[str]]) -> None:
        self.launch_id = launch_id
        self.recording = recording
        self.own = Execution(recording)
        self.is_tiled = recording.code.language == "triton"
        self.file_names: dict[str, str] = {}
        """Where the Case has another name for a file, since two had the same."""
        self.why_nameless = "There are no variables, since the launch was kept with no source to build them from."
        self._compile_named = compile_named
        self._story = cache(lambda first: Story(self, first))

    @cached_property
    def named(self) -> Execution | None:
        try:
            texts = self._compile_named()
            return Execution(self.recording, texts) if texts else None
        except KitlibError as error:
            self.why_nameless = f"There are no variables, since the build with names failed: {error}"
            return None

    def story(self, thread: int) -> "Story":
        """Of a thread by its number in the grid or, in Triton, of its program."""
        return self._story(thread - thread % self.own.thread_count if self.is_tiled else thread)

    def close(self) -> None:
        """Frees its logs, which are large and lie in cycles. The garbage collector may not come for many traces."""
        for owner in filter(None, (self.own, vars(self).get("named"), self)):
            vars(owner).clear()

    def where(self, thread: Any) -> tuple[Dimensions, Dimensions]:
        """Its block and its index in that. `thread` may be an array."""
        block, index = divmod(thread, self.own.thread_count)
        return unravel(block, self.recording.grid), unravel(index, self.recording.block)


class Story:
    def __init__(self, rerun: Rerun, first: int) -> None:
        self.rerun = rerun
        self.thread = first
        self._numbers = range(first, first + (rerun.own.thread_count if rerun.is_tiled else 1))
        own, is_cut_short = self._read(rerun.own)
        merged = comparison.Merged(own)
        if rerun.named:
            named, is_named_cut_short = self._read(rerun.named)
            merged = comparison.merge(own, named, (is_cut_short, is_named_cut_short), rerun.own.blocks_interact)
        self._given = self._arguments()
        self.steps = merged.steps.after([*self._given.values()], MAX_STEPS)
        self._correct_atomics()
        self.named_steps = len(self._given) + merged.named_steps
        """How many of the first have their variables."""
        self.has_diverged = merged.has_diverged
        self.notes = merged.notes if rerun.named else [rerun.why_nameless]
        self.is_cut_short = is_cut_short or len(merged.steps) + len(self._given) > MAX_STEPS
        if self.is_cut_short:
            self.notes.append(f"The trace is cut short after {len(self.steps):,} steps.")
        elif not merged.has_diverged and rerun.named and self.named_steps < len(self.steps):
            self.notes.append(f"The variables are known only for the first {self.named_steps:,} steps.")

    def threads(self, execution: Execution) -> list[Thread]:
        return [execution.thread(number) for number in self._numbers]

    def _read(self, execution: Execution) -> tuple[Steps, bool]:
        threads = self.threads(execution)
        if self.rerun.is_tiled:
            found, is_cut_short = tiles.program_steps(threads)
        else:
            found, is_cut_short = Steps(steps.steps_of(threads[0])), False
        return found, is_cut_short or len(found) > MAX_STEPS or any(thread.is_cut_short for thread in threads)

    def _correct_atomics(self) -> None:
        """A block that is run alone does not see what the others add."""
        execution = self.rerun.own
        for step in [] if execution.blocks_interact else self.steps.having(["atomic"]):
            if step.array and step.array.buffer and step.value is not None:
                thread, position, mask = (step.twins or step.nodes)[0]
                access = thread.access_in(execution.writes_in_launch(step.thread // execution.thread_count), position)
                shift = 8 * ((mask & -mask).bit_length() - 1)
                step.value = access and execution.arrays.scalar(access.value >> shift, step.code)

    def _arguments(self) -> dict[Any, Step]:
        """By the special register, or by the Argument."""
        rerun = self.rerun
        indices = dict(zip(("%ctaid", "%tid"), rerun.where(self.thread), strict=True))
        given: dict[Any, Step] = {}
        for name in rerun.own.build.specials:
            register, _, axis = name.partition(".")
            if register in _INDICES and axis in ("x", "y", "z") and not (rerun.is_tiled and register == "%tid"):
                label = f"program_id({'xyz'.index(axis)})" if rerun.is_tiled else f"{_INDICES[register]}.{axis}"
                given[name] = Step("argument", label, indices[register]["xyz".index(axis)], None, self.thread)
        for argument in rerun.own.arrays.arguments:
            given[argument.start] = Step("argument", argument.name, argument.value, None, self.thread)
        return given

    def with_step(self, step: Step) -> "Story":
        """A copy that has one more, in the place of its time among those of the same build."""
        story = copy.copy(self)
        vars(story).pop("_tiles", None)
        earlier = list(self.steps)
        execution = step.nodes[0].thread.execution
        alike = (
            number for number, each in enumerate(earlier) if each.nodes and each.nodes[0].thread.execution is execution
        )
        at = next((number for number in alike if earlier[number].time > step.time), len(earlier))
        story.steps = Steps([*earlier[:at], step, *earlier[at:]])
        story.named_steps += at <= self.named_steps
        return story

    def declared_arguments(self) -> dict[str, Any]:
        return {each.name: each.value for each in self.rerun.own.arrays.arguments if each.is_declared}

    def steps_at(self, node: Node) -> list[Step]:
        """Those that stand for an entry."""
        thread, position, mask = node
        found = [step for own, step in self.steps.at(thread, position) if own & mask]
        point = thread.point(position)
        if point.kind == Kind.RESULT:
            specials = (leaf.name for leaf in leaves(point.instruction.operands[1:]) if isinstance(leaf, Special))
            found += [self._given[name] for name in specials if name in self._given]
            found += self._tile_of(thread, position)
        elif point.kind == Kind.READ and (start := self._parameter_at(thread, position)) is not None:
            arguments = self.rerun.own.arrays.arguments
            wanted = mask << start
            found += [self._given[each.start] for each in arguments if wanted >> each.start & (1 << each.size) - 1]
        return found

    def _parameter_at(self, thread: Thread, position: int) -> int | None:
        """Where in the kernel's parameters a read starts."""
        symbols = thread.execution.symbols
        point = thread.point(position)
        if point.site is None:
            address = next(operand for operand in point.instruction.operands if isinstance(operand, Offset))
            start = symbols.parameter_positions.get(address.base)
            return None if start is None else start + address.offset
        offset = thread.addresses[position] - symbols.parameters.address
        return offset if 0 <= offset < symbols.parameters.size else None

    def _tile_of(self, thread: Thread, position: int) -> list[Step]:
        """Triton's code does not go on with what a note gives. The next assignment on the same line stands in."""
        if not self.rerun.is_tiled or not thread.execution.has_names:
            return []
        assignments = self._tiles.get(thread.line(position), [])
        following = bisect_left(assignments, thread.time(position), key=lambda step: step.time)
        return assignments[following : following + 1]

    @cached_property
    def _tiles(self) -> dict[Any, list[Step]]:
        by_line = defaultdict(list)
        for step in self.steps.whole.values():
            if step.note:
                by_line[step.line].append(step)
        return by_line
