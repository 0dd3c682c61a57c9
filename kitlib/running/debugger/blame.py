"""Which value in memory, if any, has sent an access astray. It is tested by running the thread without it."""

from typing import NamedTuple

from kitlib.running.debugger import flow, values
from kitlib.running.debugger.executions import Execution
from kitlib.running.debugger.logs import Node
from kitlib.running.debugger.origins import Origins, Value
from kitlib.running.debugger.steps import Step, unmarked
from kitlib.running.debugger.stories import Rerun, Story
from kitlib.running.debugger.tracer import FAULTED, Kind
from kitlib.running.ptx.index_checks import AxisKind, IndexCheck, Subscript
from kitlib.running.ptx.notes import SIZES
from kitlib.running.ptx.syntax import Special, leaves

_MOST_SUSPECTS = 4


class Blame(NamedTuple):
    load: Step
    shift: int
    """By how many elements its value moves the access."""
    length: int | None


def blame_for_fault(origins: Origins, story: Story, fault: Step) -> Blame | None:
    """A value in memory is to blame if it alone takes the access out of its array, and 0 or 1 in its place would not.

    So an offset that is in range is not blamed for a missing guard after it, nor an index for a wild stride.
    """
    rerun = story.rerun
    thread, position, _ = (fault.twins or fault.nodes)[0]
    if thread.point(position).kind not in (Kind.READ, Kind.WRITE):
        return None
    access = thread.whole(position)
    for load in _suspects(origins, rerun, access)[:_MOST_SUSPECTS]:
        twin = _same_access(_with_value(rerun, load, 0), access)
        moved = twin and _shift(access, twin, load)
        if moved and _same_access(_with_value(rerun, load, 1), access):
            return Blame(load, *moved)
    return None


def blame_for_wrap(origins: Origins, story: Story, access: Step, subscript: Subscript) -> Blame | None:
    """The negative value in memory that an index is, where that counts from the end."""
    for load in _suspects(origins, story.rerun, (access.twins or access.nodes)[0]):
        if isinstance(load.value, int) and load.value < 0 and load.value in subscript.indices:
            return Blame(load, load.value, subscript.shape[subscript.indices.index(load.value)])
    return None


def _with_value(rerun: Rerun, load: Step, bits: int) -> Execution:
    assert load.array
    return Execution(
        rerun.recording, patch=(load.array.address + load.offset, bits.to_bytes(SIZES[load.code], "little"))
    )


def _suspects(origins: Origins, rerun: Rerun, access: Node) -> list[Step]:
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
    return list(loads)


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


def _shift(fault: Node, twin: Node, load: Step) -> tuple[int, int | None] | None:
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
    shift = _signed(address - good) // array.element_bytes(code)
    length = array.size // array.element_bytes(code)
    # A core dump's buffers are whole mappings, and say nothing of the array's own size.
    is_known = not array.buffer or array.buffer.kind != "DUMPED"
    if not 0 <= shift < length:
        return shift, length if is_known else None
    # As in `logits[i * classes + labels[i]]`, each element of the data may choose within a row of its own.
    row, rest = divmod(length, load.array.length(load.code) if load.array else 1)
    is_by_rows = (
        is_known and not rest and row > 1 and array.offset_of(good) // array.element_bytes(code) // row == load.element
    )
    return (shift, row) if is_by_rows and shift >= row else None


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
