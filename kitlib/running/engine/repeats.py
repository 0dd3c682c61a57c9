"""A launch that repeats an earlier one on the same bytes is not run again, since the engine would do just the same.

Nothing is copied until a launch has come twice. From then on, the bytes that it accessed are kept as they were before
it and after it, and a launch that starts from the former is given the latter. To see that it does,
they are compared, unless the host vouches that nothing can have written them since they last were.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from kitlib.running.cuda.accessed_bytes import accessed_ranges
from kitlib.running.cuda.copies import are_equal, lasting, shared_copy
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.overwritten import Overwritten
from kitlib.running.cuda.results import Counts, Result
from kitlib.running.findings.facts import Target
from kitlib.units import GIB

MAX_KEPT_BYTES = GIB
WORTHWHILE_SECONDS = 0.002
"""A shorter launch costs less to run than to keep. Either way the result is the same."""
_BYTES_A_SECOND = 5 * GIB
"""Of comparing. It must stay well above the pace of the engine, which streams a vector add at over 1 GiB a second."""
_STATES_A_LAUNCH = 4
_COMPARED_APART = ("kernel", "parameters", "buffers", "tensors", "stack", "memory_version")
_plain_fields = attrgetter(
    *(each.name for each in fields(Launch) if each.name not in _COMPARED_APART and not callable(each.default))
)


class _Bytes(NamedTuple):
    """A range of a buffer, with its part of the bitmap of written bytes."""

    data: np.ndarray
    written: np.ndarray | None

    @classmethod
    def of(cls, buffer: Buffer, start: int, stop: int) -> "_Bytes":
        bitmap = buffer.written
        return cls(buffer.data[start:stop], None if bitmap is None else bitmap[start // 8 : (stop + 7) // 8])

    def copied(self, copy_of: Callable[[np.ndarray], np.ndarray]) -> "_Bytes":
        return _Bytes(copy_of(self.data), None if self.written is None else copy_of(self.written))

    def equals(self, other: "_Bytes", has_same_data: bool = False) -> bool:
        if self.written is None or other.written is None:
            has_same_marks = self.written is other.written
        else:
            has_same_marks = are_equal(self.written, other.written)
        return has_same_marks and (has_same_data or are_equal(self.data, other.data))


class _Part(NamedTuple):
    buffer: Buffer
    start: int
    stop: int
    before: _Bytes
    after: _Bytes
    """The same object as `before`, if the launch left it as it was."""


@dataclass(eq=False)
class _Earlier:
    launch: Launch
    result: Result
    """As the engine gave it."""
    logged: Result
    """With all that was added to it since."""
    parts: list[_Part]
    detail: int
    """How many of its findings could have rows of their own."""

    @cached_property
    def size(self) -> int:
        overwritten = len(self.result.overwritten.data) if self.result.overwritten else 0
        return overwritten + sum(
            (part.stop - part.start) * (1 + (part.after is not part.before)) for part in self.parts
        )

    @cached_property
    def changes_memory(self) -> bool:
        return any(part.after is not part.before for part in self.parts)

    def repeat(self, launch: Launch, detail: int, is_current: bool) -> Result | None:
        """Does to memory what the launch would, if it is a repeat. `is_current` says that its own buffers on the
        device are known to hold what it started from."""
        moved = {old: new for old, new in zip(self.launch.buffers, launch.buffers, strict=True) if old is not new}
        if _options(launch) != _options(self.launch) or not self._would_report_alike(launch, moved, detail):
            return None
        buffers = [moved.get(part.buffer, part.buffer) for part in self.parts]
        if moved and (len(set(buffers)) < len(buffers) or self._depends_on_addresses):
            return None
        now = [_Bytes.of(buffer, part.start, part.stop) for buffer, part in zip(buffers, self.parts, strict=True)]
        for state, part in zip(now, self.parts, strict=True):
            if not state.equals(part.before, is_current and not moved and part.buffer.kind is Kind.DEVICE):
                return None
        for buffer, state, part in zip(buffers, now, self.parts, strict=True):
            if part.after is not part.before:
                buffer.writable()[part.start : part.stop] = part.after.data
                if state.written is not None:
                    state.written[:] = part.after.written
        result = _on_other_buffers(self.result, launch, moved)
        result.twin = self.logged if not moved and launch.stack == self.launch.stack else None
        return result

    def _would_report_alike(self, launch: Launch, moved: dict[Buffer, Buffer], detail: int) -> bool:
        """A finding names the buffers and the host's line, and a run has rows for only so many."""
        if not self.result.findings:
            return True
        has_as_many_rows = detail == self.detail or self.result.detailed_rows <= detail
        return not moved and launch.stack == self.launch.stack and has_as_many_rows

    @cached_property
    def _depends_on_addresses(self) -> bool:
        """Whether a pointer to one of its arguments is among the bytes, so that other buffers would not do."""
        arrays = [state.data for part in self.parts for state in (part.before, part.after)]
        words = (array[: len(array) // 8 * 8].view(np.int64) for array in arrays)
        ends = [(buffer.address, buffer.address + buffer.size) for buffer in self.launch.buffers]
        return any(((some >= first) & (some <= last)).any() for some in words for first, last in ends)


class Repeats:
    """The launches of one run."""

    def __init__(self) -> None:
        self._kernels: dict[Kernel, bool] = {}
        """Those that have had a long launch, and whether memory is all that they depend on and change."""
        self._runs: Counter[Hashable] = Counter()
        self._earlier: dict[Hashable, list[_Earlier]] = defaultdict(list)
        self._kept: deque[tuple[Hashable, _Earlier]] = deque()
        self._kept_bytes = 0
        self._current: set[_Earlier] = set()
        """Those that memory was found to match, since when no launch has changed it, nor the host its version."""
        self._memory_version: int | None = None

    def result_of(self, launch: Launch, detail: int, run: Callable[[], Result]) -> Result:
        """That of an earlier launch which this one repeats, or else what `run` gives."""
        key = _key(launch) if self._kept and launch.kernel in self._kernels else None
        if result := self._repeat(self._earlier.get(key, []), launch, detail):
            return result
        self._current.clear()
        started = time.perf_counter()
        result = run()
        seconds = time.perf_counter() - started
        if seconds <= WORTHWHILE_SECONDS:
            # It was only a pause of the process that made it seem long.
            for earlier in list(self._earlier.get(key, ())):
                self._drop(key, earlier)
        elif result.is_complete and not result.raised and self._is_pure(launch.kernel):
            key = key or _key(launch)
            runs = self._runs[key] = self._runs[key] + 1
            # Most loops never come back to the same bytes, so they are looked at less and less often.
            if runs > 1 and (runs <= _STATES_A_LAUNCH or runs.bit_count() == 1):
                self._keep(key, launch, result, detail, min(seconds * _BYTES_A_SECOND, MAX_KEPT_BYTES // 2))
        return result

    def _repeat(self, candidates: list[_Earlier], launch: Launch, detail: int) -> Result | None:
        if launch.memory_version is None or launch.memory_version != self._memory_version:
            self._current.clear()
        self._memory_version = launch.memory_version
        for earlier in candidates:
            if result := earlier.repeat(launch, detail, earlier in self._current):
                if earlier.changes_memory:
                    self._current.clear()
                elif list(launch.buffers) == list(earlier.launch.buffers):
                    self._current.add(earlier)
                return result
        return None

    def _is_pure(self, kernel: Kernel) -> bool:
        if kernel not in self._kernels:
            prints = any(function.name == "vprintf" for function in kernel.reach.functions)
            self._kernels[kernel] = not (prints or kernel.uses_heap or kernel.uses_textures)
        return self._kernels[kernel]

    def _keep(self, key: Hashable, launch: Launch, result: Result, detail: int, most_bytes: float) -> None:
        ranges, size = accessed_ranges(launch, result.counts, whole_bytes=0)
        if not result.overwritten or size > most_bytes:
            return
        overwritten = lasting(result.overwritten)
        parts = [_part(buffer, *extent, overwritten) for buffer, extent in ranges.items()]
        as_given = replace(result, findings=[*result.findings], overwritten=overwritten)
        earlier = _Earlier(launch, as_given, result, parts, detail)
        self._earlier[key].insert(0, earlier)
        self._kept.append((key, earlier))
        self._kept_bytes += earlier.size
        if len(self._earlier[key]) > _STATES_A_LAUNCH:
            self._drop(key, self._earlier[key][-1])
        while self._kept_bytes > MAX_KEPT_BYTES:
            self._drop(*self._kept[0])

    def _drop(self, key: Hashable, earlier: _Earlier) -> None:
        self._earlier[key].remove(earlier)
        self._current.discard(earlier)
        self._kept.remove((key, earlier))
        self._kept_bytes -= earlier.size


def _key(launch: Launch) -> Hashable:
    """A buffer on the device goes by its position and size, since a loop may allocate its output anew each time."""
    words: list[object] = [launch.parameters[start : start + 8] for start in range(0, len(launch.parameters), 8)]
    addresses = [int.from_bytes(word, "little") for word in words]  # type: ignore[arg-type]
    for number, buffer in enumerate(launch.buffers):
        for position, address in enumerate(addresses):
            if 0 <= address - buffer.address <= buffer.size:
                words[position] = number, address - buffer.address
    buffers = (each if each.is_on_host or each.freed else (each.size, each.kind) for each in launch.buffers)
    return launch.kernel, launch.grid, launch.block, tuple(words), tuple(buffers)


def _options(launch: Launch) -> list[object]:
    """All else that a launch is made of, but for the frontend's callbacks."""
    return [*_plain_fields(launch), *(tensor.layout for tensor in launch.tensors)]


def _part(buffer: Buffer, start: int, stop: int, overwritten: Overwritten) -> _Part:
    before = after = _Bytes.of(buffer, start, stop).copied(lambda array: np.frombuffer(shared_copy(array), np.uint8))
    if overwritten.bytes_of(buffer):
        before = after.copied(np.copy)
        overwritten.put_back(buffer, *before, start)
    return _Part(buffer, start, stop, after if before.equals(after) else before, after)


def _on_other_buffers(result: Result, launch: Launch, moved: dict[Buffer, Buffer]) -> Result:
    """A copy, to which the caller may add."""
    result = replace(result, findings=[*result.findings], chains=())
    if not moved:
        return result
    assert result.overwritten
    pages = result.overwritten.pages.copy()
    for old, new in moved.items():
        pages["slot"][result.overwritten.pages["slot"] == old.slot] = new.slot
    result.overwritten = Overwritten.of(pages, result.overwritten.data, is_lasting=True)
    result.touched = {(moved.get(buffer, buffer), kind): each for (buffer, kind), each in result.touched.items()}
    if result.counts:
        targets: dict[Buffer | None, Target] = {old: Target.of(new, launch) for old, new in moved.items()}
        groups = [
            group._replace(target=group.target and targets.get(group.target.buffer, group.target))
            for group in result.counts.groups
        ]
        result.counts = Counts(groups, result.counts.table)
    return result
