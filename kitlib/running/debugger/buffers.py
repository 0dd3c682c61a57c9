"""A launch's buffers by their names: their elements, their values, and who wrote them."""

import operator
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kitlib.errors import KitlibError
from kitlib.running.debugger import values
from kitlib.running.debugger.arrays import Array
from kitlib.running.debugger.logs import Access, Log
from kitlib.running.debugger.steps import Step, event_of
from kitlib.running.debugger.stories import Rerun
from kitlib.running.debugger.tracer import NOT_PRIVATE, Kind
from kitlib.running.ptx.notes import SIZES, Aggregate, Code, size_of
from kitlib.units import MIB, format_bytes, plural

MAX_MAP_BYTES = 64 * MIB
WINDOW_BYTES = 2 * MIB
"""Of a buffer, whose writes one log is sure to hold if each byte is written once."""
_LARGEST_STRUCT = 4096


class BufferMap(NamedTuple):
    """A buffer after a launch. Each is of the array's shape, or flat if that is not known."""

    values: np.ndarray
    is_written: np.ndarray
    """By this launch, an earlier one or the host. False too for a part that the run did not keep."""
    writer_block: np.ndarray
    writer_thread: np.ndarray
    """The numbers of the last block and thread of this launch to write each; -1 if none did."""


def named(rerun: Rerun, name: str) -> Array | None:
    """By the parameter that points into it or, failing that, by the name that the run gave the buffer."""
    arrays = rerun.own.arrays.all()
    aliases = (array for array in arrays if array.buffer and name in (array.buffer.parameter, array.buffer.name))
    return next((array for array in arrays if array.name == name), None) or next(aliases, None)


def code_of(rerun: Rerun, array: Array) -> Code:
    """If the source does not say, the type of the first access to it."""
    if array.code:
        return array.code
    entries = rerun.own.accesses(array.address, min(array.size, WINDOW_BYTES), True).entries
    return (
        rerun.own.arrays.type_of(array, rerun.own.build.points[entries["point"][0]].instruction)
        if len(entries)
        else "uint8"
    )


def members_of(rerun: Rerun, array: Array) -> list[str]:
    """If the array holds structs, its elements are their numbers. This names those of one, as `.position.x`.

    It is empty unless they are all of one size, with no padding.
    """
    if array.code or not rerun.named:
        return []
    build = rerun.named.build
    notes = (build.note(point.instruction) for point in build.points if point.kind == Kind.NOTE)
    struct = next((note.type for note in notes if note.form == "pointee" and note.name == array.name), None)
    if struct is None or size_of(struct) > _LARGEST_STRUCT:
        return []
    size = SIZES[code_of(rerun, array)]
    numbers = list(islice(_numbers_in(struct), _LARGEST_STRUCT))
    is_even = [each[1:] for each in numbers] == [(at, size) for at in range(0, size_of(struct), size)]
    return [path for path, *_ in numbers] if is_even else []


def _numbers_in(kind: Code | Aggregate, path: str = "", start: int = 0) -> Iterator[tuple[str, int, int]]:
    """The path, the offset and the size of each."""
    if not isinstance(kind, Aggregate):
        yield path, start, SIZES[kind]
        return
    for name, at, member in kind.members:
        if kind.length is None:
            yield from _numbers_in(member, f"{path}.{name}", start + at)
        for index in range(min(kind.length or 0, kind.size // (size_of(member) or kind.size + 1))):
            yield from _numbers_in(member, f"{path}[{index}]", start + index * size_of(member))


def extent_of(rerun: Rerun, array: Array, element: Any) -> tuple[int, int]:
    """The address and the size of an element, which is given by a flat index or by one for each axis."""
    code = code_of(rerun, array)
    shape = array.shape if isinstance(element, tuple) and array.shape else (array.length(code),)
    try:
        indices = [operator.index(index) for index in (element if isinstance(element, tuple) else [element])]
        flat = int(np.ravel_multi_index(indices, shape))
    except (TypeError, ValueError):
        has = f"the shape {shape}" if len(shape) > 1 else plural(shape[0], "element")
        raise KitlibError(f"{array.name} has no element {element!r}. It has {has}.") from None
    return array.address + flat * array.element_bytes(code), array.element_bytes(code)


def accesses_to(rerun: Rerun, address: int, size: int) -> tuple[list[Access], bool]:
    """In order, and whether they are all."""
    # An entry has up to a word, and is logged by the address at which its whole access starts.
    log = rerun.own.accesses(address // 32 * 32, size + address % 32, True)
    found = (access for word in range(address // 8 * 8, address + size, 8) for access in log.accesses(word))
    inside = [each for each in found if address - each.point.size < each.address < address + size]
    return sorted(
        each for each in inside if not (each.point.is_atomic and each.point.kind == Kind.READ)
    ), not log.is_full


def as_steps(rerun: Rerun, access: Access, address: int, size: int) -> Iterator[Step]:
    """For the numbers of an access that lie in a range, without tracing its thread."""
    arrays = rerun.own.arrays
    array = arrays.at(address)
    assert array
    code = arrays.type_of(array, access.point.instruction)
    event = event_of(access.point, is_fault=False)
    line = rerun.own.build.line_of(access.point)
    for at in range(max(address, access.address), min(address + size, access.address + access.point.size), SIZES[code]):
        value = arrays.scalar(access.value >> 8 * (at - access.address), code)
        element = array.offset_of(at) // array.element_bytes(code)
        yield Step(event, array.name, value, line, access.thread, element=element, offset=array.offset_of(at))


def traced(rerun: Rerun, access: Access, address: int) -> Step | None:
    """The step of its thread's trace for the bytes of an access at this address; None if that is cut short before."""
    thread = rerun.own.thread(access.thread)
    if (position := thread.position_of(access)) is None:
        return None
    node = thread.whole(position)._replace(mask=1 << max(address - access.address, 0))
    return next(iter(rerun.story(access.thread).steps_at(node)), None)


def writes_by_window(rerun: Rerun, address: int, size: int) -> Iterator[Log]:
    for start in range(address // 32 * 32, address + size, WINDOW_BYTES):
        yield rerun.own.accesses(start, min(WINDOW_BYTES, address + size - start), False)


def buffer_map(rerun: Rerun, array: Array) -> BufferMap:
    assert array.buffer
    code = code_of(rerun, array)
    element_bytes = array.element_bytes(code)
    count = array.length(code)
    if count * element_bytes > MAX_MAP_BYTES or array.buffer.is_freed:
        why = "was freed" if array.buffer.is_freed else f"is over the limit of {format_bytes(MAX_MAP_BYTES)} for a map"
        raise KitlibError(f"{array.name} {why}")
    data, is_written = rerun.own.contents(array.address, count * element_bytes, after=True)
    if kept := array.buffer.kept:
        offsets = np.arange(len(data)) + array.address - array.buffer.address
        is_written &= (offsets >= kept[0]) & (offsets < kept[1])
    writers = np.full(count, -1)
    for log in writes_by_window(rerun, array.address, len(data)) if array.buffer.is_output else ():
        _mark_writers(writers, log, array.address, element_bytes)
    blocks, threads = np.where(writers < 0, -1, divmod(writers, rerun.own.thread_count))
    numbers = values.from_bytes(data, code)[:: array.width]
    parts = numbers, is_written.reshape(count, element_bytes).all(axis=1), blocks, threads
    return BufferMap(*(np.reshape(part, array.shape or count) for part in parts))


def _mark_writers(writers: np.ndarray, log: Log, start: int, element_bytes: int) -> None:
    if log.is_full:
        raise KitlibError("The launch writes the buffer too often to tell who wrote each element last")
    entries = log.entries[log.entries["place"] == NOT_PRIVATE]
    sizes = np.array([point.size for point in log.execution.build.points])[entries["point"]]
    counts = np.maximum(sizes // element_bytes, 1)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    elements = np.repeat((entries["address"] - start) // element_bytes, counts) + within
    is_inside = (elements >= 0) & (elements < len(writers))
    # Of repeated indices, NumPy assigns the last.
    writers[elements[is_inside]] = np.repeat(entries["thread"], counts)[is_inside]
