"""Takes down all the memory that a launch can reach, as it is before the launch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kitlib.running.cuda.accessed_bytes import variables_of
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer, Kind, reserve
from kitlib.running.cuda.overwritten import Overwritten
from kitlib.running.cuda.regions import Space
from kitlib.running.replay.recording import PAGE, Pages, RecordedBuffer
from kitlib.units import MIB

_PAGES_AT_ONCE = 1 << 14
_STRAY_BYTES = 16 * MIB
"""How far outside a buffer a word may point and still be taken for a pointer to it."""


class _TooLargeError(Exception):
    pass


def snapshot(launch: Launch, limit: int, overwritten: Overwritten | None = None) -> list[RecordedBuffer] | None:
    """None if its pages that are not zero are over the limit of bytes. After the launch, give what it overwrote."""
    try:
        return _Snapshot(launch, limit, overwritten).take()
    except _TooLargeError:
        return None


def described(launch: Launch, buffer: Buffer, content: Pages, written: Pages | None) -> RecordedBuffer:
    variables = () if buffer.kind is Kind.DEVICE else launch.kernel.module.variables.buffers.items()
    return RecordedBuffer(
        address=buffer.address,
        size=buffer.size,
        kind=buffer.kind.name,  # type: ignore[arg-type]
        is_constant=buffer.space == Space.CONSTANT,
        is_freed=buffer.freed,
        name=buffer.name or (buffer.description if buffer.allocated_by else None),
        parameter=launch.buffers.get(buffer),
        variable=next((variable.name for variable, each in variables if each is buffer), None),
        allocated_by=buffer.allocated_by,
        freed_by=buffer.freed_by,
        content=content,
        written=written,
        filled_bytes=buffer.filled_bytes,
        is_descriptor=buffer.kind is Kind.INTERNAL and _is_descriptor(launch, buffer),
    )


def _is_descriptor(launch: Launch, buffer: Buffer) -> bool:
    return bool(launch.kernel.module.device.memory.regions["is_descriptor"][buffer.slot])


class _Chosen(NamedTuple):
    """Some pages of an array."""

    array: np.ndarray
    numbers: np.ndarray

    def copied(self) -> Pages:
        data = reserve(len(self.numbers) * PAGE, dense=True)
        if batches := [pages for _, pages in _in_batches(self.array, self.numbers)]:
            np.concatenate(batches, out=data.reshape(-1, PAGE))
        return Pages(self.numbers.tolist(), data.data)  # type: ignore[arg-type]

    def spread(self) -> np.ndarray:
        """A copy of the array, in which the other pages cost nothing."""
        array = reserve(len(self.array))
        self.copied().copy_into(array)
        return array


class _Snapshot:
    """Follows pointers from the parameters, the variables and the addresses that are compiled in."""

    def __init__(self, launch: Launch, limit: int, overwritten: Overwritten | None) -> None:
        self._launch = launch
        self._overwritten = overwritten
        self._memory = launch.kernel.module.device.memory
        self._room = limit

    def take(self) -> list[RecordedBuffer]:
        kernel = self._launch.kernel
        found: dict[Buffer, RecordedBuffer] = {}
        unread = [*self._launch.buffers, *variables_of(kernel)]
        if _Snapshot not in kernel.compiled:  # it takes a pass over all the instructions
            kernel.compiled[_Snapshot] = kernel.reach.literals().tobytes()
        unread += self._pointed_to(kernel.compiled[_Snapshot] + self._launch.parameters)
        while unread:
            # All are measured before any is copied, so that too much is refused quickly.
            chosen = {buffer: self._choose(buffer) for buffer in dict.fromkeys(unread) if buffer not in found}
            for buffer, (content, written) in chosen.items():
                found[buffer] = described(self._launch, buffer, content.copied(), written and written.copied())
            unread = [other for buffer in chosen for other in self._pointed_to(found[buffer].content.data)]
        return list(found.values())

    def _pointed_to(self, data: bytes) -> list[Buffer]:
        buffers = self._memory.pointed_to(np.frombuffer(data, np.uint8), _STRAY_BYTES)
        return [
            buffer
            for buffer in buffers
            if buffer.space == Space.GLOBAL or buffer.kind is Kind.VARIABLE or _is_descriptor(self._launch, buffer)
        ]

    def _choose(self, buffer: Buffer) -> tuple[_Chosen, _Chosen | None]:
        """Of its bytes, and of their bitmap."""
        room = self._room
        content, written = self._choose_among(buffer.data, buffer.written)
        if self._overwritten and self._overwritten.bytes_of(buffer):
            data, bitmap = content.spread(), written.spread() if written else None
            self._overwritten.put_back(buffer, data, bitmap)
            self._room = room
            content, written = self._choose_among(data, bitmap)
        return content, written

    def _choose_among(self, data: np.ndarray, bitmap: np.ndarray | None) -> tuple[_Chosen, _Chosen | None]:
        page_count = -(-len(data) // PAGE)
        written = None
        candidates = np.arange(page_count)
        if bitmap is not None:
            written = self._not_zero(bitmap, np.arange(-(-len(bitmap) // PAGE)))
            # A page of the bitmap stands for eight of the buffer's.
            candidates = (8 * written.numbers[:, None] + np.arange(8)).ravel()
        return self._not_zero(data, candidates[candidates < page_count]), written

    def _not_zero(self, array: np.ndarray, candidates: np.ndarray) -> _Chosen:
        numbers = [candidates[:0]]
        for some, pages in _in_batches(array, candidates):
            words = pages.view(np.uint64)
            numbers.append(some if words[:, 0].all() else some[words.any(axis=1)])
            self._room -= len(numbers[-1]) * PAGE
            if self._room < 0:
                raise _TooLargeError
        return _Chosen(array, np.concatenate(numbers))


def _in_batches(array: np.ndarray, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The pages of these numbers, as rows."""
    whole_count = len(array) // PAGE
    whole = array[: whole_count * PAGE].reshape(-1, PAGE)
    inside = numbers[numbers < whole_count]
    for start in range(0, len(inside), _PAGES_AT_ONCE):
        some = inside[start : start + _PAGES_AT_ONCE]
        is_a_run = some[-1] - some[0] + 1 == len(some)
        yield some, whole[some[0] : some[-1] + 1] if is_a_run else whole[some]
    if len(inside) < len(numbers):
        rest = array[whole_count * PAGE :]
        page = np.zeros((1, PAGE), np.uint8)
        page[0, : len(rest)] = rest
        yield numbers[-1:], page
