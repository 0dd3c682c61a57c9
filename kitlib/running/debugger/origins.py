"""Follows values back: through registers, memory, other threads and earlier launches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from kitlib.errors import KitlibError
from kitlib.running.cuda.regions import Space
from kitlib.running.debugger import flow
from kitlib.running.debugger.executions import Execution
from kitlib.running.debugger.launches import Launches
from kitlib.running.debugger.logs import Access, Node, shifted
from kitlib.running.debugger.steps import Step
from kitlib.running.debugger.stories import Rerun, Story
from kitlib.running.debugger.tracer import FAULTED, Kind
from kitlib.running.replay.recording import RecordedBuffer

MAX_VALUES = 300_000
"""How many one walk follows."""
_LAUNCHES_SEARCHED_FOR_A_COPY = 8


class Value(NamedTuple):
    rerun: Rerun
    node: Node

    @property
    def story(self) -> Story:
        return self.rerun.story(self.node.thread.number)


def roots_of(story: Story, step: Step) -> list[Value]:
    """What a step's value is made of; for a fault, its address or its condition."""
    nodes = step.nodes
    if step.event == "fault" and nodes and nodes[0].thread.point(nodes[0].position).kind != Kind.GUARD:
        return address_of(story, step)
    return [Value(story.rerun, node) for node in nodes]


def address_of(story: Story, access: Step) -> list[Value]:
    thread, position, _ = access.nodes[0]
    return [Value(story.rerun, node) for node in flow.address_sources(thread, position)]


class Origins:
    def __init__(self, launches: Launches, limit: int = MAX_VALUES) -> None:
        self._launches = launches
        self._limit = limit
        self.notes: dict[str, None] = {}
        """Where it could not go on."""

    def steps_behind(self, roots: list[Value], start: Step | None, *, is_direct: bool = False) -> dict[Step, Story]:
        """With `is_direct`, only the nearest step on each path."""
        found: dict[Step, Story] = {}

        def is_later(value: Value, step: Step) -> bool:
            """In Triton a line's assignment stands in for all that the line computes, even for its own addresses."""
            is_own_tile = value.rerun.is_tiled and step.event == "assign" and value.story is roots[0].story
            return is_own_tile and start is not None and step.time > start.time

        def goes_on(value: Value) -> bool:
            steps = [
                step for step in value.story.steps_at(value.node) if step is not start and not is_later(value, step)
            ]
            found.update(dict.fromkeys(steps, value.story))
            return not (is_direct and steps)

        self.walk(roots, goes_on, lambda value: self.sources(value) + self.choices(value))
        return found

    def walk(
        self, roots: Iterable[Value], goes_on: Callable[[Value], bool], follow: Callable[[Value], list[Value]]
    ) -> None:
        """Visits each value once, the nearest first. `follow` gives those behind one."""
        seen: dict[tuple[object, int], int] = {}
        pending = deque(roots)
        while pending:
            rerun, (thread, position, mask) = pending.popleft()
            known = seen.get((thread, position), 0)
            if not mask & ~known:
                continue
            if len(seen) >= self._limit:
                self.notes[f"Only the nearest {self._limit:,} values were followed."] = None
                return
            seen[thread, position] = known | mask
            value = Value(rerun, Node(thread, position, mask & ~known))
            if goes_on(value):
                pending += follow(value)

    def sources(self, value: Value) -> list[Value]:
        """What it is made of."""
        rerun, node = value
        if node.thread.point(node.position).kind == Kind.READ:
            return self._writers(value)
        return [Value(rerun, source) for source in flow.sources(node)]

    def choices(self, value: Value) -> list[Value]:
        """What chose among the values that it could have been: an address, or a condition."""
        rerun, (thread, position, _) = value
        is_read = thread.point(position).kind == Kind.READ
        if is_read and rerun.is_tiled and 0 <= thread.addresses[position] < thread.execution.build.end_of_shared:
            return []  # Triton's compiler chooses those addresses
        return [Value(rerun, node) for node in flow.choices(value.node)]

    def _writers(self, value: Value) -> list[Value]:
        rerun, (thread, position, mask) = value
        point, place, address = thread.point(position), thread.places[position], thread.addresses[position]
        if place >= 0:
            return [Value(rerun, node) for node in thread.private_writers(place, mask, position)]
        array = None if place == FAULTED or point.site is None else thread.execution.arrays.at(address)
        if array is None or (array.space != Space.SHARED and not array.buffer):
            return []
        found = []
        if array.space == Space.SHARED or not (rerun.own.blocks_interact or point.is_atomic):
            for access, given in thread.log.writers(address, mask, thread.number, int(thread.rows[position])):
                writer = thread.execution.thread(access.thread)
                if (at := writer.position_of(access)) is not None:
                    found.append(Value(rerun, Node(writer, at, given)))
                mask &= ~shifted(given, access.address - address)
        elif array.buffer and array.buffer.is_output:
            found, mask = self._writers_in_any_block(value, array.buffer)
        if mask and array.buffer:
            found += self._writers_before(rerun, array.buffer, address, mask, thread.values[position])
        return found

    def _writers_in_any_block(self, value: Value, buffer: RecordedBuffer) -> tuple[list[Value], int]:
        """As the launch's own build ran. With the mask of the bytes that none wrote."""
        rerun, (thread, position, mask) = value
        address = thread.addresses[position]
        is_atomic = thread.point(position).is_atomic
        if thread.execution.has_names:
            written = position + is_atomic * -(
                -thread.execution.symbols.sites[thread.point(position).site or 0].size // 8
            )
            steps = value.story.steps_at(Node(thread, written, mask))
            twin = next((step.twins[0] for step in steps if step.twins), None)
            if twin:
                thread, position = twin.thread, twin.position - (written - position)
        log = thread.execution.accesses(buffer.address, buffer.size, True)
        if not (read := thread.access_in(log, position)):
            self.notes[f"{buffer.name} has too many accesses to tell who wrote it."] = None
            return [], 0
        found = []
        for access, given in log.writers(address, mask, before=read.row):
            found += self.written(rerun, access, given, thread.execution)
            mask &= ~shifted(given, access.address - address)
        return found, mask

    def written(self, rerun: Rerun, access: Access, mask: int, execution: Execution | None = None) -> list[Value]:
        """Some bytes of a write, in the build with names if that made it too."""
        writer = (execution or rerun.own).thread(access.thread)
        if (position := writer.position_of(access)) is None:
            self.notes["Some threads' traces are cut short before the write."] = None
            return []
        node = Node(writer, position, mask)
        steps = rerun.story(access.thread).steps_at(node)
        return [Value(rerun, each) for each in [step.nodes[0] for step in steps] or [node]]

    def _writers_before(self, rerun: Rerun, buffer: RecordedBuffer, address: int, mask: int, bits: int) -> list[Value]:
        """In earlier launches. If the bytes are no longer what one left, the host has written them since."""
        found = []
        for earlier, start in self._outputs_before(rerun, buffer):
            there = address - buffer.address + start
            log = earlier.own.accesses(start, buffer.size, False)
            if log.is_full:
                self.notes[f"Launch {earlier.launch_id} has too many writes to tell which was the last."] = None
                break
            for access, given in log.writers(there, mask):
                shift = access.address - there
                same = all(
                    access.value >> 8 * at & 255 == bits >> 8 * (at + shift) & 255 for at in range(8) if given >> at & 1
                )
                found += self.written(earlier, access, given) if same else []
                mask &= ~shifted(given, shift)
            if not mask:
                break
        return found

    def _outputs_before(self, rerun: Rerun, buffer: RecordedBuffer) -> Iterator[tuple[Rerun, int]]:
        """The launches that wrote the buffer, the latest first, each with the address that it had there."""
        launches = self._launches
        if copy := self._copied_from(rerun, buffer):
            yield copy
            rerun, address = copy
        else:
            address = buffer.address
        for launch_id in launches.before(rerun.launch_id):
            if address in launches.kept[launch_id].outputs:
                if launches.has_gap(launch_id, rerun.launch_id):
                    self.notes["Some earlier launches were not recorded, and may have written the same values."] = None
                try:
                    yield launches[launch_id], address
                except KitlibError:
                    self.notes[f"Launch {launch_id} wrote {buffer.name}, but its inputs were not kept."] = None
                    return

    def _copied_from(self, rerun: Rerun, buffer: RecordedBuffer) -> tuple[Rerun, int] | None:
        """A buffer that no launch wrote, and has all the varied bytes of a recent output, is a copy of that.

        So a NumPy array is followed from launch to launch, though each gets a buffer of its own.
        """
        launches = self._launches
        key = rerun.launch_id, buffer.address
        if key not in launches.copied_from:
            launches.copied_from[key] = None
            earlier = launches.before(rerun.launch_id)
            if not any(buffer.address in launches.kept[launch_id].outputs for launch_id in earlier):
                recent = earlier[:_LAUNCHES_SEARCHED_FOR_A_COPY]
                launches.copied_from[key] = next(self._outputs_like(rerun, buffer, recent), None)
        return launches.copied_from[key]

    def _outputs_like(self, rerun: Rerun, buffer: RecordedBuffer, launch_ids: list[int]) -> Iterator[tuple[Rerun, int]]:
        outputs = ((each, *output) for each in launch_ids for output in self._launches.kept[each].outputs.items())
        for launch_id, address, size in outputs:
            if size != buffer.size or buffer.kept:
                continue
            content = rerun.own.contents(buffer.address, size, after=False)[0]
            if np.array_equal(content[8:], content[:-8]):
                return
            try:
                earlier = self._launches[launch_id]
            except KitlibError:
                return
            if np.array_equal(earlier.own.contents(address, size, after=True)[0], content):
                yield earlier, address
