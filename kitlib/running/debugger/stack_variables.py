"""The variables that a C++ debug build keeps on a thread's stack, such as structs and arrays."""

from typing import Any, NamedTuple

from kitlib.running.debugger import values
from kitlib.running.debugger.logs import Thread
from kitlib.running.debugger.tracer import Kind
from kitlib.running.ptx.notes import Note, size_of


class _Variable(NamedTuple):
    note: Note
    places: range
    end: int
    """The position at which its function has returned."""


class StackVariables:
    """It is told of a thread's entries in order."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._bytes: dict[int, int | None] = {}
        self._variables: list[_Variable] = []

    def declare(self, position: int, note: Note) -> Any:
        """Gives its value, which only an argument has yet."""
        thread = self._thread
        instruction = thread.point(position).instruction
        home = instruction.operands[1]
        places = range(thread.places[position], thread.places[position] + size_of(note.type))
        if home.base.space != "param":
            self._bytes.update(dict.fromkeys(places))
        symbols = thread.execution.symbols
        frame = (
            places.start - home.offset - symbols.frames[symbols.def_use.function_of[instruction]].positions[home.base]
        )
        self._variables.append(_Variable(note, places, self._return_from(frame, position)))
        return self._value_of(self._variables[-1])

    def _return_from(self, frame: int, position: int) -> int:
        thread = self._thread
        later = range(position, len(thread)) if frame else ()
        in_frames = (at for at in later if thread.point(at).kind in (Kind.BEGIN, Kind.RESULT))
        return next((at for at in in_frames if thread.places[at] < frame), len(thread))

    def copy(self, position: int) -> None:
        thread = self._thread
        target, source = thread.places[position], thread.addresses[position]
        self._bytes.update({target + at: self._bytes.get(source + at) for at in range(thread.point(position).size)})

    def write(self, position: int, is_known: bool) -> list[tuple[Note, Any]]:
        """Gives the variables that it changes, with their new values."""
        thread = self._thread
        place, size = thread.places[position], thread.point(position).size
        data = thread.values[position].to_bytes(8, "little")[:size] if is_known else [None] * size
        self._bytes.update(zip(range(place, place + size), data, strict=True))
        self._variables = [each for each in self._variables if each.end > position]
        return [(each.note, self._value_of(each)) for each in self._variables if place in each.places]

    def _value_of(self, variable: _Variable) -> Any:
        data = [self._bytes.get(at) for at in variable.places]
        return values.unpack(data, variable.note.type, self._thread.execution.arrays.scalar)
