"""Takes down all the memory that a launch can reach, as it is before the launch."""

from collections.abc import Iterator

import numpy as np

from kitlib.running.cuda.accessed_bytes import variables_of
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer, Kind, reserve
from kitlib.running.cuda.regions import Space
from kitlib.running.cuda.results import Overwritten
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
        unread += self._pointed_to(self._launch.parameters) + self._pointed_to(kernel.reach.literals().tobytes())
        while unread:
            if (buffer := unread.pop()) not in found:
                found[buffer] = self._record(buffer)
                unread += self._pointed_to(found[buffer].content.data)
        return list(found.values())

    def _pointed_to(self, data: bytes) -> list[Buffer]:
        buffers = self._memory.pointed_to(np.frombuffer(data, np.uint8), _STRAY_BYTES)
        return [
            buffer
            for buffer in buffers
            if buffer.space == Space.GLOBAL or buffer.kind is Kind.VARIABLE or _is_descriptor(self._launch, buffer)
        ]

    def _record(self, buffer: Buffer) -> RecordedBuffer:
        room = self._room
        content, written = self._read(buffer.data, buffer.written)
        if self._overwritten and buffer.slot in self._overwritten.pages["slot"]:
            data = _spread(content, len(buffer.data))
            bitmap = None if written is None else _spread(written, buffer.size // 8 + 8)
            self._overwritten.put_back(buffer, data, bitmap)
            self._room = room
            content, written = self._read(data, bitmap)
        return described(self._launch, buffer, content, written)

    def _read(self, data: np.ndarray, bitmap: np.ndarray | None) -> tuple[Pages, Pages | None]:
        page_count = -(-len(data) // PAGE)
        written = None
        candidates = np.arange(page_count)
        if bitmap is not None:
            written = self._pages(bitmap, np.arange(-(-len(bitmap) // PAGE)))
            # A page of the bitmap stands for eight of the buffer's.
            candidates = (8 * np.array(written.numbers, np.int64)[:, None] + np.arange(8)).ravel()
        return self._pages(data, candidates[candidates < page_count]), written

    def _pages(self, array: np.ndarray, candidates: np.ndarray) -> Pages:
        numbers: list[int] = []
        parts = []
        for some, pages in _in_batches(array, candidates):
            is_kept = pages.view(np.uint64).any(axis=1)
            numbers += some[is_kept].tolist()
            parts.append(pages[is_kept].tobytes())
            self._room -= len(parts[-1])
            if self._room < 0:
                raise _TooLargeError
        return Pages(numbers, b"".join(parts))


def _spread(pages: Pages, size: int) -> np.ndarray:
    array = reserve(size)
    pages.copy_into(array)
    return array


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
        yield numbers[-1:], np.pad(rest, (0, PAGE - len(rest)))[None]
