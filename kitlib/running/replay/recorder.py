"""Takes down each launch before it runs, and keeps those that fault."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError
from kitlib.reference.gpus import Gpu
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.modules.variables import SPACES
from kitlib.running.cuda.regions import Space
from kitlib.running.cuda.results import Result
from kitlib.running.findings.facts import Finding, InvalidAccess
from kitlib.running.findings.suppressions import Policy
from kitlib.running.places import Trace
from kitlib.running.ptx.syntax import Function
from kitlib.running.replay.recording import (
    MAX_LAUNCH_BYTES,
    PAGE,
    Pages,
    RecordedBuffer,
    RecordedCode,
    Recording,
    encode,
)
from kitlib.units import MIB, format_bytes

MAX_RUN_BYTES = 256 * MIB
"""Of all that a run keeps, compressed."""
_PAGES_AT_ONCE = 1 << 14
_STRAY_BYTES = 16 * MIB
"""How far outside a buffer a word may point and still be taken for a pointer to it."""


class _TooLargeError(Exception):
    pass


class Recorder:
    def __init__(self) -> None:
        self._kept_bytes = 0

    def before(self, launch: Launch) -> list[RecordedBuffer] | None:
        """The memory that the launch can reach; None if that is too much."""
        try:
            return _Snapshot(launch).take()
        except _TooLargeError:
            return None

    def after(self, launch: Launch, result: Result, memory: list[RecordedBuffer] | None, card: Gpu | None) -> None:
        """Puts the recording of a launch with an error or a warning in its result, or a note of why it cannot."""
        if all(Policy().severity_of(finding, launch) == "info" for finding in result.findings):
            return
        if memory is None:
            _note_not_kept(launch, result, f"it can reach over {format_bytes(MAX_LAUNCH_BYTES)} of data")
            return
        data = encode(_recording(launch, result, memory, card))
        if self._kept_bytes + len(data) > MAX_RUN_BYTES:
            _note_not_kept(launch, result, f"a run keeps at most {format_bytes(MAX_RUN_BYTES)}, compressed")
            return
        self._kept_bytes += len(data)
        result.recording = data


def _note_not_kept(launch: Launch, result: Result, why: str) -> None:
    message = f"This launch of {launch.kernel.name} was not recorded: {why}"
    trace = Trace.on_host(launch.stack)
    result.findings.append(
        Finding("other", message, trace=trace, tool="app", severity="info", reason=Reason.NOT_RECORDED)
    )


class _Snapshot:
    """Follows pointers from the parameters, the variables and the addresses that are compiled in."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._memory = launch.kernel.module.device.memory
        self._room = MAX_LAUNCH_BYTES

    def take(self) -> list[RecordedBuffer]:
        kernel = self._launch.kernel
        variables = kernel.module.variables
        used = [variables.buffer(variable) for variable in kernel.reach.variables if variable.space in SPACES]
        symbols = {buffer: variable.name for variable, buffer in variables.buffers.items()}
        found: dict[Buffer, RecordedBuffer] = {}
        unread = [*self._launch.buffers, *used]
        unread += self._pointed_to(self._launch.parameters) + self._pointed_to(kernel.reach.literals().tobytes())
        while unread:
            if (buffer := unread.pop()) not in found:
                found[buffer] = self._record(buffer, symbols.get(buffer))
                unread += self._pointed_to(found[buffer].content.data)
        return list(found.values())

    def _pointed_to(self, data: bytes) -> list[Buffer]:
        buffers = self._memory.pointed_to(np.frombuffer(data, np.uint8), _STRAY_BYTES)
        return [
            buffer
            for buffer in buffers
            if buffer.space == Space.GLOBAL or buffer.kind is Kind.VARIABLE or self._is_descriptor(buffer)
        ]

    def _is_descriptor(self, buffer: Buffer) -> bool:
        return bool(self._memory.regions["is_descriptor"][buffer.slot])

    def _record(self, buffer: Buffer, symbol: str | None) -> RecordedBuffer:
        page_count = -(-len(buffer.data) // PAGE)
        written = None
        candidates = np.arange(page_count)
        if buffer.written is not None:
            written = self._pages(buffer.written, np.arange(-(-len(buffer.written) // PAGE)))
            # A page of the bitmap stands for eight of the buffer's.
            candidates = (8 * np.array(written.numbers, np.int64)[:, None] + np.arange(8)).ravel()
        return RecordedBuffer(
            address=buffer.address,
            size=buffer.size,
            kind=buffer.kind.name,  # type: ignore[arg-type]
            is_constant=buffer.space == Space.CONSTANT,
            is_freed=buffer.freed,
            name=buffer.name,
            parameter=self._launch.buffers.get(buffer),
            variable=symbol,
            allocated_by=buffer.allocated_by,
            freed_by=buffer.freed_by,
            content=self._pages(buffer.data, candidates[candidates < page_count]),
            written=written,
            filled_bytes=buffer.filled_bytes,
            is_descriptor=self._is_descriptor(buffer),
        )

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


def _recording(launch: Launch, result: Result, buffers: list[RecordedBuffer], card: Gpu | None) -> Recording:
    faults = [finding for finding in result.findings if isinstance(finding, InvalidAccess)]
    has_barrier_finding = any(finding.kind == "barrier" for finding in result.findings)
    return Recording(
        code=_code(launch.kernel, has_barrier_finding),
        grid=launch.grid,
        block=launch.block,
        dynamic_shared=launch.dynamic_shared,
        shared_limit=launch.shared_limit,
        is_cooperative=launch.is_cooperative,
        chosen_blocks=launch.chosen_blocks,
        parameters=launch.parameters,
        buffers=buffers,
        stack=launch.stack,
        card=card,
        registers=result.registers,
        tensors=list(launch.tensors),
        host_ranges=list(dict.fromkeys(each.host_range for each in faults if each.host_range)),
        runtime_call=launch.runtime_call,
    )


def _code(kernel: Kernel, with_unoptimised: bool) -> RecordedCode:
    module = kernel.module
    source = module.source
    files = {location.file for location in kernel.reach.locations()}
    unoptimised = []
    if with_unoptimised and source.compile_unoptimised:
        with suppress(KitlibError):
            unoptimised = list(source.compile_unoptimised())
    functions = {name: symbol for name, symbol in module.symbols.items() if isinstance(symbol, Function)}
    addresses = module.variables.function_addresses
    return RecordedCode(
        texts=module.texts,
        symbol=kernel.entry.name,
        name=kernel.name,
        file_names={file: source.file_name(file) for file in files},
        own_files=[file for file in files if source.is_own(file)],
        listing=kernel.listing,
        variable_names=dict(source.variable_names),
        function_addresses={name: addresses[each] for name, each in functions.items() if each in addresses},
        exceptions=kernel.exceptions,
        unoptimised=unoptimised,
        recipe=kernel.recipe,
        language=source.language,
    )
