"""For a fault's verdict: the values that led to it, and the loaded one that is to blame, if there is one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kitlib.errors import KitlibError
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.results import Result
from kitlib.running.debugger import flow, frames, values
from kitlib.running.debugger.executions import Execution
from kitlib.running.debugger.launches import Launches
from kitlib.running.debugger.logs import Node
from kitlib.running.debugger.origins import Origins, Value, roots_of
from kitlib.running.debugger.steps import Step, unmarked
from kitlib.running.debugger.stories import Rerun, Story
from kitlib.running.debugger.tracer import FAULTED, Kind
from kitlib.running.findings import wording
from kitlib.running.findings.facts import Fact
from kitlib.running.findings.suppressions import Policy
from kitlib.running.ptx.index_checks import AxisKind, IndexCheck
from kitlib.running.ptx.notes import SIZES
from kitlib.running.ptx.syntax import Special, leaves
from kitlib.running.replay.inputs import Inputs

FAULTS = ("invalid_access", "misaligned_access", "device_assert", "hardware_exception")
MAX_CHAIN_STEPS = 32
_MOST_LINES_A_RUN = 8
_MOST_VALUES = 5000
_MOST_SUSPECTS = 4


class Blame(NamedTuple):
    load: Step
    shift: int
    """By how many elements its value moves the access."""
    length: int | None


class FaultExplainer:
    """Traces the first thread to fault on each line."""

    def __init__(self) -> None:
        self._lines: set[object] = set()

    def __call__(self, launch: Launch, result: Result, inputs: Inputs) -> None:
        faults = []
        for fact in wording.in_telling_order(result.findings, launch):
            line = launch.kernel.name, fact.kind, fact.trace.place
            is_fault = fact.kind in FAULTS and fact.thread and Policy().severity_of(fact, launch) == "error"
            if is_fault and line not in self._lines and len(self._lines) < _MOST_LINES_A_RUN:
                self._lines.add(line)
                faults.append(fact)
        if not faults or not (result.is_complete or launch.chosen_blocks):
            return
        try:
            rerun = Rerun(0, inputs.recording(), inputs.compile_named)
        except KitlibError:  # the launch was too large to keep
            return
        result.chains += [(fact, _chain(rerun, fact)) for fact in faults]


def step_of(story: Story, thread: int, line: int | None, offset: int | None, events: tuple[str, ...]) -> Step | None:
    """The thread's first such step, on that line and at that offset into its buffer if it has one there."""
    steps = [step for step in story.steps if step.event in events]

    def rank(step: Step) -> tuple[bool, ...]:
        start = step.array.address - step.array.buffer.address if step.array and step.array.buffer else 0
        is_there = offset is not None and 0 <= offset - start - step.offset < SIZES[step.code]
        return bool(step.line and step.line[1] == line), is_there, step.thread == thread

    return max(steps, key=rank, default=None)


def _chain(rerun: Rerun, fact: Fact) -> list[dict[str, Any]]:
    """Rows of `case.chains`."""
    assert fact.block and fact.thread
    thread = rerun.own.number_of(fact.block, fact.thread)
    story = rerun.story(thread)
    place = fact.trace.place
    fault = step_of(story, thread, place and place.line, fact.access and fact.access.offset, ("fault",))
    if fault is None:
        return []
    origins = Origins(Launches({}), _MOST_VALUES)
    found = origins.steps_behind(roots_of(story, fault), fault)
    blame = _blame(origins, story, fault) if fault.nodes and fact.access else None
    shown = _nearest(found) | ({blame.load: rerun.story(blame.load.thread)} if blame else {})
    rows = []
    for step, holder in [*frames.sorted_steps(shown), (fault, story)]:
        row = dict(zip(frames.COLUMNS, frames.row_of(rerun, step, holder.numbers[step]), strict=True))
        row["value"] = values.as_text(step.value)
        rows.append(row | ({"shift": blame.shift, "length": blame.length} if blame and step is blame.load else {}))
    return rows


def _nearest(found: dict[Step, Story]) -> dict[Step, Story]:
    """Of a variable or a buffer that a loop comes back to, the last step on each line."""
    latest: dict[object, Step] = {}
    for step in found:
        latest.setdefault((step.name, step.line), step)
    return {step: found[step] for step in list(latest.values())[:MAX_CHAIN_STEPS]}


def _blame(origins: Origins, story: Story, fault: Step) -> Blame | None:
    """A value in memory is to blame if it alone takes the access out of its array, and 0 or 1 in its place would not.

    So an offset that is in range is not blamed for a missing guard after it, nor an index for a wild stride.
    """
    rerun = story.rerun
    thread, position, _ = (fault.twins or fault.nodes)[0]
    if thread.point(position).kind not in (Kind.READ, Kind.WRITE):
        return None
    access = thread.whole(position)
    for load in list(_suspects(origins, rerun, access))[:_MOST_SUSPECTS]:
        twin = _same_access(_with_value(rerun, load, 0), access)
        moved = twin and _shift(access, twin)
        if moved and _same_access(_with_value(rerun, load, 1), access):
            return Blame(load, *moved)
    return None


def _with_value(rerun: Rerun, load: Step, bits: int) -> Execution:
    assert load.array
    return Execution(
        rerun.recording, patch=(load.array.address + load.offset, bits.to_bytes(SIZES[load.code], "little"))
    )


def _suspects(origins: Origins, rerun: Rerun, access: Node) -> Iterator[Step]:
    """The inputs in global memory that an address is computed from, but for strides and pointers."""
    roots = [Value(rerun, node) for node in flow.address_sources(access.thread, access.position)]
    loads: dict[Step, None] = {}

    def goes_on(value: Value) -> bool:
        if value.node.thread.point(value.node.position).kind != Kind.READ:
            return True
        steps = [
            step
            for step in value.story.steps_at(value.node)
            if step.event == "load" and step.array and step.array.buffer
        ]
        loads.update(dict.fromkeys(step for step in steps if step.value and not isinstance(step.value, values.Pointer)))
        return not steps

    origins.walk(roots, goes_on, lambda value: _indices(origins, value))
    return iter(loads)


def _indices(origins: Origins, value: Value) -> list[Value]:
    """Its sources, without a factor of the thread's index: that is a stride, and the index is what is too large."""
    thread, position, _ = value.node
    instruction = thread.point(position).instruction
    if instruction.opcode == "index":
        return [
            Value(value.rerun, node) for node in flow.registers(thread, position, IndexCheck.of(instruction).address)
        ]
    if instruction.opcode in ("mul", "mad"):
        factors = [
            [Value(value.rerun, node) for node in flow.registers(thread, position, each)]
            for each in instruction.operands[1:3]
        ]
        if any(_is_threads_index(origins, factor) for factor in factors):
            return [Value(value.rerun, node) for node in flow.registers(thread, position, instruction.operands[3:])]
    return origins.sources(value)


def _is_threads_index(origins: Origins, factor: list[Value]) -> bool:
    """Whether it is computed from the thread's place in the grid, and from nothing in memory."""
    found = set()

    def goes_on(value: Value) -> bool:
        point = value.node.thread.point(value.node.position)
        if point.kind == Kind.READ and point.site is not None and value.node.thread.places[value.node.position] < 0:
            found.add("memory")
        found.update(
            leaf.name.partition(".")[0] for leaf in leaves(point.instruction.operands) if isinstance(leaf, Special)
        )
        return "memory" not in found

    origins.walk(factor, goes_on, origins.sources)
    return "memory" not in found and bool(found & {"%tid", "%ctaid"})


def _same_access(other: Execution, access: Node) -> Node | None:
    """That of another run, if it is no fault there."""
    thread, position, _ = access
    twin = other.thread(thread.number)
    point = thread.point_numbers[position]
    nth = int((thread.point_numbers[:position] == point).sum())
    positions = (twin.point_numbers == point).nonzero()[0]
    if nth >= len(positions) or twin.places[positions[nth]] == FAULTED:
        return None
    return twin.whole(int(positions[nth]))


def _shift(fault: Node, twin: Node) -> tuple[int, int | None] | None:
    """From the access without the value to the fault, with the length that it must be under, if it is not."""
    thread, position, _ = fault
    address, _, check_position = unmarked(thread, position)
    if check_position is not None:
        return _shift_along_axis(thread.whole(check_position), twin)
    good = twin.thread.addresses[twin.position]
    array = thread.execution.arrays.at(good)
    if array is None:
        return None
    code = thread.execution.arrays.type_of(array, thread.point(position).instruction)
    shift = (address - good) // array.element_bytes(code)
    length = array.size // array.element_bytes(code)
    # A core dump's buffers are whole mappings, and say nothing of the array's own size.
    is_known = not array.buffer or array.buffer.kind != "DUMPED"
    return None if 0 <= shift < length else (shift, length if is_known else None)


def _shift_along_axis(check: Node, twin: Node) -> tuple[int, int] | None:
    thread, position, _ = check
    instruction = thread.point(position).instruction
    for axis in IndexCheck.of(instruction).axes:
        index, length = (_signed(flow.value_of(thread, position, each)) for each in (axis.position, axis.length))
        if axis.kind is AxisKind.WHOLE or (-length if axis.kind is not AxisKind.UNSIGNED else 0) <= index < length:
            continue
        shift = index - _signed(flow.value_of(twin.thread, twin.position, axis.position))
        return None if 0 <= shift < length else (shift, length)
    return None


def _signed(bits: int | None) -> int:
    return int(values.number(bits or 0, "int64"))
