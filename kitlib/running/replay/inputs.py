"""The memory that one launch started from, kept so that it can be run again.

It is taken after the launch, when the bytes that it accessed are known: they are the buffers as they are then, with the
pages that it overwrote put back.
"""

from collections.abc import Callable, Sequence, Sized
from contextlib import suppress

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from kitlib.errors import KitlibError
from kitlib.reference.gpus import Gpu
from kitlib.running.cuda.accessed_bytes import SMALL_BYTES, accessed_ranges
from kitlib.running.cuda.copies import LateCopy, copy_of, lasting, shared_copy
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.overwritten import Bytes, Overwritten
from kitlib.running.cuda.results import Counts, Result
from kitlib.running.findings.facts import Fact, InvalidAccess
from kitlib.running.ptx.syntax import Function, round_up
from kitlib.running.replay.recording import PAGE, Pages, RecordedBuffer, RecordedCode, Recording, options_of
from kitlib.running.replay.snapshots import described, snapshot
from kitlib.units import MIB, format_bytes

MAX_KEPT_BYTES = 256 * MIB
"""Of the inputs that one run keeps in memory."""
MAX_CLEAN_LAUNCHES = 1000
"""Whose inputs it keeps, so that a long loop of small launches does not fill all that."""


class _Part(Struct, gc=False):
    """Of a buffer, after the launch."""

    buffer: Buffer
    was_freed: bool
    filled_bytes: int
    start: int
    stop: int
    data: Bytes | LateCopy | None
    """None if the launch has overwritten every page of it."""
    written: Bytes | None


class Inputs(Struct, eq=False):
    """Until `take`, which must come before the next launch, it copies nothing.

    It has parts of the launch's Result, and not that itself, since a cycle would keep all its bytes after the Case has
    gone."""

    _launch: Launch
    _gpu: Gpu | None
    _counts: Counts | None
    _findings: list[Fact]
    _registers: int | None
    _workers: int
    _overwritten: Overwritten | None
    _snapshot: list[RecordedBuffer] | None
    """Of the memory before the launch, in place of `_parts`."""
    _parts: list[_Part] | None = None
    _why_dropped: str = ""
    may_store_nan: bool = False
    size: int = 0
    """Of all that it holds, once it is taken."""
    shared: tuple[Sized, ...] = ()
    """The copies among that which other launches may hold too."""

    @classmethod
    def of(cls, launch: Launch, result: Result, before: list[RecordedBuffer] | None, gpu: Gpu | None) -> "Inputs":
        overwritten = result.overwritten if before is None else None
        inputs = cls(launch, gpu, result.counts, result.findings, result.registers, result.workers, overwritten, before)
        if overwritten is None and before is None:
            inputs.drop("it wrote more than that" if result.has_started else "it did not start")
        return inputs

    @property
    def outputs(self) -> dict[int, int]:
        """The sizes of the buffers that it wrote, by their addresses."""
        groups = self._counts.groups if self._counts else []
        written = (group.buffer for group in groups if group.access != "read")
        return {buffer.address: buffer.size for buffer in written if buffer}

    @property
    def names(self) -> list[tuple[str, int]]:
        """Each name of each of its buffers, with the buffer's address."""
        launch = self._launch
        buffers = [*launch.buffers, *(self._counts.buffers if self._counts else ())]
        named = [(name, each.address) for each in buffers for name in (launch.name_of(each), each.name) if name]
        return list(dict.fromkeys(named + [(each.name, each.buffer_address) for each in launch.tensors]))

    @property
    def is_kept(self) -> bool:
        return not self._why_dropped and not any(copy.is_lost for copy in self._late_copies)

    @property
    def _late_copies(self) -> list[LateCopy]:
        return [each for each in self.shared if isinstance(each, LateCopy)]

    def take(self, most_bytes: int = MAX_KEPT_BYTES, whole_bytes: int = MAX_KEPT_BYTES // 16) -> bool:
        """Says whether they are kept. Buffers are kept whole if they have no more than `whole_bytes` together."""
        if self._parts is None and self._snapshot is None and not self._why_dropped:
            self._take(most_bytes, whole_bytes)
        if self._snapshot:
            self.size = sum(len(each.content.data) for each in self._snapshot)
        return not self._why_dropped

    def _take(self, most_bytes: int, whole_bytes: int) -> None:
        overwritten, self._overwritten = self._overwritten, None
        assert overwritten
        ranges, size = accessed_ranges(self._launch, self._counts, whole_bytes)
        if size > MAX_KEPT_BYTES:
            # Most of it may be zero or unwritten. To find out takes time, so a clean launch goes without.
            is_wanted = self.may_store_nan or any(each.severity != "info" for each in self._findings)
            self._snapshot = snapshot(self._launch, MAX_KEPT_BYTES, overwritten) if is_wanted else None
            if self._snapshot is None:
                self.drop(f"its buffers have {format_bytes(size)}")
        elif size > most_bytes:
            self.drop("it accessed few bytes of large buffers")
        else:
            self._overwritten = lasting(overwritten)
            self._hold(self._overwritten.data)
            self._parts = [self._part(buffer, start, stop, overwritten) for buffer, (start, stop) in ranges.items()]

    def _part(self, buffer: Buffer, start: int, stop: int, overwritten: Overwritten) -> _Part:
        data = written = None
        if overwritten.bytes_of(buffer) < stop - start:
            memory = self._launch.kernel.module.device.memory
            self._hold(data := copy_of(memory, buffer, start, stop, self._workers))
        if buffer.written is not None:
            self._hold(written := shared_copy(buffer.written[start // 8 : (stop + 7) // 8]))
        return _Part(buffer, buffer.freed, buffer.filled_bytes, start, stop, data, written)

    def _hold(self, copy: Sized) -> None:
        self.size += len(copy)
        if len(copy) > SMALL_BYTES:
            self.shared += (copy,)

    def make_copies(self) -> None:
        """Makes now those that could wait, so that no later launch can lose them."""
        for copy in self._late_copies:
            copy.make()

    def drop(self, why: str) -> None:
        self._why_dropped = why
        self._snapshot = self._parts = self._overwritten = None
        self.size, self.shared = 0, ()

    def recording(self, with_builds: bool = False) -> Recording:
        """`with_builds` adds the other builds of its kernel that a replay or a trace may need, for a file."""
        self.take()
        launch = self._launch
        if not self.is_kept:
            why = self._why_dropped or "a later launch wrote more than that, or failed"
            raise KitlibError(
                f"The inputs of this launch of {launch.kernel.name} were not kept. A run keeps up to "
                f"{format_bytes(MAX_KEPT_BYTES)} of its faulty and its last {MAX_CLEAN_LAUNCHES:,} clean launches, and "
                f"{why}. Run it by itself, or on less data. "
                "With record=True a launch that has a finding or makes a NaN is kept up to 1 GiB."
            )
        outputs = self.outputs
        buffers = self._snapshot or [self._before(part) for part in self._parts or ()]
        faults = [finding for finding in self._findings if isinstance(finding, InvalidAccess)]
        return Recording(
            **options_of(launch),
            code=self._code_with_builds() if with_builds else _code(launch.kernel),
            buffers=[replace(each, is_output=each.address in outputs) for each in buffers],
            gpu=self._gpu,
            registers=self._registers,
            host_ranges=list(dict.fromkeys(each.host_range for each in faults if each.host_range)),
            has_races=any(each.hazards and each.hazards[0].where.space != "shared" for each in self._findings),
        )

    def compile_named(self) -> Sequence[str]:
        compile_named = self._launch.kernel.module.source.compile_named
        return compile_named() if compile_named else []

    def _code_with_builds(self) -> RecordedCode:
        kernel = self._launch.kernel
        has_barrier_finding = any(finding.kind == "barrier" for finding in self._findings)
        unoptimised = _texts(kernel.module.source.compile_unoptimised) if has_barrier_finding else []
        return replace(_code(kernel), unoptimised=unoptimised, named=_texts(self.compile_named))

    def _before(self, part: _Part) -> RecordedBuffer:
        assert self._overwritten
        buffer = part.buffer
        is_output = self._overwritten.bytes_of(buffer) > 0
        kept = part.data.make() if isinstance(part.data, LateCopy) else part.data
        data = _padded(kept, part.stop - part.start, is_output)
        written = None if part.written is None else _padded(part.written, len(part.written), is_output)
        if is_output:
            self._overwritten.put_back(buffer, data, written, part.start)
        bitmap = None if written is None else _pages(written, part.start // 8)
        return replace(
            described(self._launch, buffer, _pages(data, part.start), bitmap),
            is_freed=part.was_freed,
            freed_by=buffer.freed_by if part.was_freed else (),
            filled_bytes=part.filled_bytes,
            kept=None if part.was_freed or part.stop - part.start == buffer.size else (part.start, part.stop),
        )


def _padded(data: Bytes | None, size: int, must_copy: bool) -> np.ndarray:
    """To whole pages."""
    array = None if data is None else np.frombuffer(data, np.uint8)
    if array is not None and not size % PAGE and not must_copy:
        return array
    pages = np.zeros(round_up(size, PAGE), np.uint8)
    if array is not None:
        pages[:size] = array
    return pages


def _pages(array: np.ndarray, start: int) -> Pages:
    return Pages(list(range(start // PAGE, (start + len(array)) // PAGE)), array.data)  # type: ignore[arg-type]


def _texts(compile_build: Callable[[], Sequence[str]] | None) -> list[str]:
    with suppress(KitlibError):
        return list(compile_build()) if compile_build else []
    return []


def _code(kernel: Kernel) -> RecordedCode:
    if RecordedCode not in kernel.compiled:
        module = kernel.module
        source = module.source
        files = {location.file for location in kernel.reach.locations()}
        functions = {name: symbol for name, symbol in module.symbols.items() if isinstance(symbol, Function)}
        addresses = module.variables.function_addresses
        kernel.compiled[RecordedCode] = RecordedCode(
            texts=module.texts,
            symbol=kernel.entry.name,
            name=kernel.name,
            file_names={file: source.file_name(file) for file in files},
            own_files=[file for file in files if source.is_own(file)],
            listing=kernel.listing,
            variable_names=dict(source.variable_names),
            function_addresses={name: addresses[each] for name, each in functions.items() if each in addresses},
            exceptions=kernel.exceptions,
            unoptimised=[],
            recipe=kernel.recipe,
            language=source.language,
            diagnostics=list(source.diagnostics),
            parameters=kernel.parameters,
        )
    code: RecordedCode = kernel.compiled[RecordedCode]
    return code
