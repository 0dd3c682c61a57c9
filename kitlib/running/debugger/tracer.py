"""The probe that logs what threads do."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.ir import RecordView, Value, unsigned
from kitlib.running.engine.codegen.probes import Probe, ProbedAccess, Route
from kitlib.running.engine.state.threads import Block, State, Wait
from kitlib.running.ptx import notes
from kitlib.running.ptx.syntax import U64, Instruction, Offset, Variable
from kitlib.running.records import Record

NOT_PRIVATE = -1
"""The `place` of an access to memory that is not on the thread's stack."""
FAULTED = -2
"""And of one that the checks skipped."""
_WORD_BYTES = 8
_DECISIONS = ("bra", "call", "trap")
_BARRIERS = (Wait.SYNC, Wait.ALIGNED_SYNC, Wait.ARRIVE, Wait.SYNCWARP)


class Entry(Record):
    """A row of the log. An access of more than a word takes several."""

    thread: int  # its number in the whole grid
    point: int  # the index of its Point
    place: int  # where in the thread's stack the frame or the accessed bytes lie; or NOT_PRIVATE, or FAULTED
    address: int  # of an access; a copy's source; a note's index; a wait's argument
    value: int  # the bits read or written; the lanes that took part in a wait


class Filter(Record):
    """What to log, and where."""

    cursor: int  # the host address of the next Entry
    last: int  # and of the last, which is overwritten once the log is full
    first_thread: int  # all that these threads do is logged
    thread_count: int
    first_watched: int  # and so are these threads' accesses
    watched_count: int
    low: int  # to the addresses from this one
    span: int  # up to so many bytes on
    with_reads: int  # or only their writes


class Kind(IntEnum):
    BEGIN = 0
    """An instruction starts. One that only computes a register has none."""
    RESULT = 1
    READ = 2
    WRITE = 3
    COPY = 4
    GUARD = 5
    """A branch is decided."""
    WARP = 6
    """The lanes of a warp have exchanged values."""
    BARRIER = 7
    NOTE = 8
    ABORT = 9


@dataclass(eq=False, slots=True)
class Point:
    """A place in the code that makes entries."""

    kind: Kind
    instruction: Instruction
    size: int = 0
    register: Variable | None = None
    is_alone: bool = False
    """Whether it is the only entry that its instruction makes."""
    site: int | None = None
    """Of an access, unless that names a parameter."""
    is_atomic: bool = False


@dataclass
class _Translation:
    """The values that the code being emitted can use."""

    thread: Value
    is_traced: Value
    is_watched: Value
    frame: Value
    access: Any = None
    """The last one, with its place."""
    is_alone: bool = False


@dataclass(eq=False)
class Tracer(Probe):
    points: list[Point] = field(default_factory=list)
    routes: dict[Instruction, Route] = field(default_factory=dict)
    filter: np.ndarray = field(default_factory=lambda: np.zeros((), Filter.dtype))

    def enter(self, emitter: Emitter) -> None:
        _define_log(emitter, self.filter.ctypes.data)
        wanted = self._filter(emitter)
        block = RecordView(emitter.worker["block"], Block)
        thread = (block["number"] * emitter.launch["thread_count"] + emitter.thread["index"]).to(U64)
        is_traced = thread - wanted["first_thread"] < wanted["thread_count"]
        is_watched = thread - wanted["first_watched"] < wanted["watched_count"]
        self._now = _Translation(thread, is_traced, is_watched, emitter.base - emitter.thread["stack"])

    def guarded(self, emitter: Emitter, holds: Value) -> None:
        if emitter.form.opcode in _DECISIONS:
            self._log(emitter, Kind.GUARD, is_alone=True)

    def before(self, emitter: Emitter) -> None:
        instruction = emitter.form.instruction
        results = emitter.symbols.def_use.results[instruction]
        has_address = any(isinstance(operand, Offset | list) for operand in instruction.operands)
        self._now.is_alone = instruction.opcode in ("call", notes.OPCODE) or (
            len(results) < 2 and not has_address and not emitter.semantics.yields
        )
        if instruction.opcode == notes.OPCODE:
            self._log_note(emitter)
        elif not self._now.is_alone:
            self._log(emitter, Kind.BEGIN)

    def written(self, emitter: Emitter, register: Variable, value: Value) -> None:
        self._log(emitter, Kind.RESULT, value=value, size=register.size, register=register, is_alone=self._now.is_alone)

    def accessed(self, emitter: Emitter, access: ProbedAccess, pointer: Value) -> None:
        place = pointer - emitter.thread["stack"]
        place = (place < emitter.launch["stack_bytes"]).pick(place, NOT_PRIVATE)
        self._now.access = access, pointer.equals(emitter.worker["sink"]).pick(FAULTED, place)
        if access.kind != "write":
            self._log_access(emitter, Kind.READ, lambda: pointer.load(unsigned(8 * access.size)))

    def stored(self, emitter: Emitter, value: Value) -> None:
        self._log_access(emitter, Kind.WRITE, lambda: value.view(unsigned(8 * value.type.size)))

    def copied(self, emitter: Emitter, target: Value, source: Value, size: int) -> None:
        stack = emitter.thread["stack"]
        self._log(emitter, Kind.COPY, target - stack, source - stack, size=size, is_alone=True)

    def resumed(self, emitter: Emitter, state: int, operation: int) -> None:
        if operation in _BARRIERS or state == State.AT_GRID:
            self._log(emitter, Kind.BARRIER)
        elif state == State.AT_WARP:
            self._log(emitter, Kind.WARP, None, emitter.thread["argument"], emitter.thread["members"])

    def routed(self, emitter: Emitter, route: Route) -> None:
        self.routes[emitter.form.instruction] = route

    def aborted(self, emitter: Emitter, violation: int) -> None:
        self._log(emitter, Kind.ABORT, is_alone=True)

    def _filter(self, emitter: Emitter) -> RecordView:
        return RecordView(emitter.code.constant(U64, self.filter.ctypes.data), Filter)

    def _log_note(self, emitter: Emitter) -> None:
        _, value, index, _ = emitter.form.operands(4)
        if not isinstance(value, Offset):
            self._log(emitter, Kind.NOTE, None, emitter.read(index, U64), emitter.read(value, U64), is_alone=True)
        elif value.base in emitter.frame.positions:
            place = self._now.frame + (emitter.frame.positions[value.base] + value.offset)
            self._log(emitter, Kind.NOTE, place, is_alone=True)

    def _log(
        self,
        emitter: Emitter,
        kind: Kind,
        place: Value | None = None,
        address: Value | None = None,
        value: Value | None = None,
        **details: Any,
    ) -> None:
        with emitter.code.when(self._now.is_traced, is_rare=True):
            self._append(emitter, Point(kind, emitter.form.instruction, **details), place, address, value)

    def _log_access(self, emitter: Emitter, kind: Kind, bits: Any) -> None:
        access, place = self._now.access
        is_wanted = self._now.is_traced
        if access.site is not None:
            wanted = self._filter(emitter)
            is_watched = self._now.is_watched & (access.address.to(U64) - wanted["low"] < wanted["span"])
            is_wanted |= is_watched if kind == Kind.WRITE else is_watched & (wanted["with_reads"] > 0)
        with emitter.code.when(is_wanted, is_rare=True):
            value = bits()
            for start in range(0, access.size, _WORD_BYTES):
                size = min(access.size - start, _WORD_BYTES)
                point = Point(kind, emitter.form.instruction, size, site=access.site, is_atomic=access.kind == "atomic")
                piece = (place.view(U64) < -_WORD_BYTES).pick(place + start, place) if start else place
                self._append(emitter, point, piece, access.address + start, value >> 8 * start)

    def _append(self, emitter: Emitter, point: Point, place: Value | None, *rest: Value | None) -> None:
        words = ", ".join(str(each.view(U64)) if each else "i64 0" for each in (place or self._now.frame, *rest))
        emitter.code.add(f"call void @log({self._now.thread}, i64 {len(self.points)}, {words})")
        self.points.append(point)


def _define_log(emitter: Emitter, address: int) -> None:
    """A function, since inline stores would take long to compile."""
    names = Entry.dtype.names or ()
    stores = "\n".join(
        f"%at{number} = getelementptr i64, ptr %entry, i64 {number}\nstore i64 %{name}, ptr %at{number}"
        for number, name in enumerate(names)
    )
    cursor, last = (f"ptr inttoptr (i64 {address + Filter.offset_of(name)} to ptr)" for name in ("cursor", "last"))
    emitter.code.preamble[
        f"""define internal void @log({", ".join(f"i64 %{name}" for name in names)}) noinline nounwind {{
        %entry = load ptr, {cursor}
        {stores}
        %last = load ptr, {last}
        %next = getelementptr i64, ptr %entry, i64 {len(names)}
        %is_full = icmp eq ptr %entry, %last
        %cursor = select i1 %is_full, ptr %entry, ptr %next
        store ptr %cursor, {cursor}
        ret void }}"""
    ] = None
