"""A thread's entries as steps in the source's terms: its assignments, accesses, barriers and faults."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import takewhile
from typing import Any

import numpy as np

from kitlib.running.cuda.regions import Space
from kitlib.running.debugger import flow, unknowns, values
from kitlib.running.debugger.arrays import Array
from kitlib.running.debugger.builds import Build
from kitlib.running.debugger.executions import Execution
from kitlib.running.debugger.logs import Node, Thread
from kitlib.running.debugger.stack_variables import StackVariables
from kitlib.running.debugger.tracer import FAULTED, Kind, Point
from kitlib.running.engine.codegen.symbols import Symbols
from kitlib.running.engine.state.sites import AccessKind
from kitlib.running.ptx.analysis.value_types import code_of, moved_type, pointers, result_type
from kitlib.running.ptx.marked_pointers import CHECK_SHIFT, MARK
from kitlib.running.ptx.notes import SIZES, Code, Note, size_of
from kitlib.running.ptx.syntax import TYPES, Special, leaves

MAX_STEPS = 100_000


@dataclass(eq=False, slots=True)
class Step:
    event: str
    name: str | None
    value: Any
    line: tuple[str, int] | None
    thread: int
    nodes: Sequence[Node] = ()
    """The entries that it stands for."""
    time: int = 0
    element: int | None = None
    array: Array | None = None
    offset: int = 0
    """Of an access, in its array."""
    code: Code = "int8"
    note: Note | None = None
    twins: Sequence[Node] = ()
    """Those of the launch's own build, if `nodes` are of the one with names."""

    @property
    def is_access(self) -> bool:
        """Whether both builds of a kernel must make it."""
        is_private = self.array is not None and self.array.space == Space.LOCAL
        return self.event == "fault" or (self.event in ("load", "store", "atomic") and not is_private)

    @property
    def is_tile(self) -> bool:
        return self.note is not None and self.note.form == "tile"


def event_of(access: Point, is_fault: bool) -> str:
    return "fault" if is_fault else "atomic" if access.is_atomic else "load" if access.kind == Kind.READ else "store"


def steps_of(thread: Thread) -> list[Step]:
    reader = _Reader(thread)
    steps: list[Step] = []
    execution = thread.execution
    may_be_step = _step_points(execution.build, execution.has_names)
    for position in np.flatnonzero(may_be_step[thread.point_numbers]).tolist():
        for step in reader.steps_at(position):
            if step.note and step.note.form == "memory":
                _take_over_other_members(step, steps)
            steps.append(step)
        if len(steps) > MAX_STEPS:
            break
    return steps


def _take_over_other_members(step: Step, earlier: list[Step]) -> None:
    """A struct is assigned member by member, and is one step all the same."""
    on_line = takewhile(lambda at: earlier[at].line == step.line, reversed(range(len(earlier))))
    at = next((at for at in on_line if earlier[at].event == "assign"), None)
    if at is not None and earlier[at].note == step.note and _places(earlier[at]).isdisjoint(_places(step)):
        step.nodes = [*earlier.pop(at).nodes, *step.nodes]


def _places(step: Step) -> set[int]:
    return {thread.places[position] for thread, position, _ in step.nodes}


def result_step(node: Node, code: Code | None = None) -> Step:
    """A value that no variable is known to hold."""
    thread, position, mask = node
    code = code or _result_code(thread.execution, thread.point(position))
    bits = thread.values[position] >> 8 * ((mask & -mask).bit_length() - 1)
    return Step(
        "assign", None, values.number(bits, code), thread.line(position), thread.number, [node], thread.time(position)
    )


def _result_code(execution: Execution, point: Point) -> Code:
    kind = moved_type(execution.symbols.def_use, point.instruction) or result_type(point.instruction)
    if kind and (kind.kind == "f" or kind.bits == 1):
        return code_of(kind)
    return code_of(TYPES[f"s{8 * min(point.size, 8)}"])


@lru_cache(maxsize=16)
def _step_points(build: Build, has_names: bool) -> np.ndarray:
    """Whether each point's entries may be steps."""
    symbols = build.symbols
    addresses = pointers(symbols.def_use)

    def may_be_step(point: Point) -> bool:
        if point.kind in (Kind.READ, Kind.WRITE):
            return point.site is not None or point.kind == Kind.WRITE
        if point.kind == Kind.RESULT:
            return not (has_names or point.register in addresses) and _leaves_its_line(symbols, point)
        return point.kind in (Kind.ABORT, Kind.NOTE, Kind.BARRIER, Kind.COPY)

    return np.array([*map(may_be_step, build.points)], bool)


def _leaves_its_line(symbols: Symbols, point: Point) -> bool:
    """Without names, a line's steps are what it computes for other lines."""
    instruction = point.instruction
    is_given = any(isinstance(leaf, Special) for leaf in leaves(instruction.operands[1:]))
    if is_given or instruction.opcode in ("ld", "ldu", "cvta", "atom"):
        return False
    if symbols.has_own_lines and not symbols.module.source.own_location(instruction):
        return False
    readers = symbols.def_use.readers_of(point.register)
    return any(symbols.line_of(reader) != symbols.line_of(instruction) for reader in readers)


def unmarked(thread: Thread, position: int) -> tuple[int, int, int | None]:
    """An access's address, one in the array that it was meant for, and the position of the index check that failed."""
    address = thread.addresses[position]
    checks = thread.execution.symbols.index_checks
    number = (address - MARK + (1 << CHECK_SHIFT - 1)) >> CHECK_SHIFT
    if not 0 <= number < len(checks):
        return address, address, None
    earlier = range(position, -1, -1)
    at = next(at for at in earlier if thread.point(at).instruction is checks.instructions[number])
    check = checks.checks[number]
    element, origin = (flow.value_of(thread, at, operand) or 0 for operand in (check.address, check.origin))
    return (element + address - MARK - (number << CHECK_SHIFT) + 2**63) % 2**64 - 2**63, origin, at


class _Reader:
    """It is given a thread's entries in order."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._arrays = thread.execution.arrays
        self._unknown = unknowns.unknown_entries(thread)
        self._exceptions = thread.execution.recording.code.exceptions
        self._parts: list[tuple[Any, Node]] = []
        self._stack = StackVariables(thread)
        self._array_at = cache(self._arrays.at)

    def steps_at(self, position: int) -> Iterator[Step]:
        thread = self._thread
        match thread.point(position).kind:
            case Kind.READ | Kind.WRITE:
                yield from self._access(position)
            case Kind.NOTE:
                yield from self._note(position)
            case Kind.COPY:
                self._stack.copy(position)
            case Kind.RESULT:
                yield (
                    result_step(thread.whole(position))
                    if position not in self._unknown
                    else self._unknown_result(position)
                )
            case Kind.BARRIER:
                yield self._step("barrier", None, None, position, [])
            case Kind.ABORT:
                yield self._step("fault", None, None, position, flow.condition_before(thread, position))

    def _unknown_result(self, position: int) -> Step:
        return self._step("assign", None, None, position, [self._thread.whole(position)])

    def _step(self, event: str, name: str | None, value: Any, position: int, nodes: list[Node], **rest: Any) -> Step:
        thread = self._thread
        return Step(event, name, value, thread.line(position), thread.number, nodes, thread.time(position), **rest)

    def _access(self, position: int) -> Iterator[Step]:
        thread = self._thread
        point = thread.point(position)
        place = thread.places[position]
        if place >= 0 and point.kind == Kind.WRITE and thread.execution.has_names:
            for note, value in self._stack.write(position, position not in self._unknown):
                yield self._step("assign", note.name, value, position, [thread.whole(position)], note=note)
        is_barrier = point.instruction.opcode == "mbarrier" and place != FAULTED
        if point.site is None or is_barrier or (point.is_atomic and point.kind == Kind.READ):
            return
        address, origin, _ = unmarked(thread, position)
        array = self._array_at(origin)
        if array and array.buffer and array.buffer.kind == "INTERNAL":
            if self._exceptions and array.buffer.variable == self._exceptions.code_variable:
                yield self._step("fault", None, None, position, flow.condition_before(thread, position))
        elif place == FAULTED or (array and self._is_users(array, point)):
            yield from self._elements(position, address, array)

    def _is_users(self, array: Array, point: Point) -> bool:
        """Not so for the parameters, or a debug build's stack, which holds all variables."""
        execution = self._thread.execution
        if array.space == Space.LOCAL:
            is_blank = point.kind == Kind.WRITE and execution.symbols.sites[point.site or 0].kind == AccessKind.READ
            return not is_blank and not execution.build.is_debug_build
        return array.buffer is not None or array.space == Space.SHARED

    def _elements(self, position: int, address: int, array: Array | None) -> Iterator[Step]:
        thread = self._thread
        point = thread.point(position)
        code, element_bytes = self._arrays.elements_of(array, point.instruction, point.size)
        size = min(SIZES[code], point.size)
        is_fault = thread.places[position] == FAULTED
        event = event_of(point, is_fault)
        is_known = position not in self._unknown and not (is_fault and (point.kind == Kind.READ or point.is_atomic))
        for start in range(0, point.size, size):
            value = self._arrays.scalar(thread.values[position] >> 8 * start, code) if is_known else None
            offset = (array.offset_of(address) if array else address) + start
            nodes = [Node(thread, position, (1 << size) - 1 << start)]
            where = {"element": offset // element_bytes if array else None, "array": array, "offset": offset}
            yield self._step(event, array.name if array else None, value, position, nodes, code=code, **where)

    def _note(self, position: int) -> Iterator[Step]:
        thread = self._thread
        note = thread.execution.build.note(thread.point(position).instruction)
        if note.form == "pointee":
            return
        if note.form == "memory":
            value = self._stack.declare(position, note)
            if thread.point(position).instruction.operands[1].base.space == "param":
                nodes = thread.private_writers(thread.places[position], (1 << size_of(note.type)) - 1, position)
                yield self._step("assign", note.name, value, position, nodes, note=note)
            return
        data = thread.values[position].to_bytes(8, "little")
        operand = thread.point(position).instruction.operands[1]
        # A debug build may give a variable a register that nothing has written.
        is_unset = thread.execution.build.is_debug_build and flow.value_of(thread, position, operand) is None
        is_known = position not in self._unknown and not is_unset
        value = values.unpack(data, note.type, self._arrays.scalar) if is_known else None
        self._parts = [*self._parts[: thread.addresses[position]], (value, Node(thread, position, 1))]
        if len(self._parts) >= sum(note.shape):
            parts, nodes = zip(*self._parts, strict=True)
            if note.form == "complex":
                value = None if None in parts else complex(*parts[:2])
            yield self._step(
                "assign", note.name, parts if note.form == "tuple" else value, position, list(nodes), note=note
            )
