"""Makes a recording of a launch in a core dump, with only the pages that its faulting blocks need."""

import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import structs

from kitlib.errors import CompileError, KitlibError, NotCheckedError, ReadError
from kitlib.readers.dumps import ptx_text
from kitlib.readers.dumps.cubins import Cubin
from kitlib.readers.dumps.dumped_launch import DumpedLaunch
from kitlib.readers.dumps.gpu_state import linear
from kitlib.readers.dumps.sections import reporting_damage
from kitlib.reference.ownership import is_own_code
from kitlib.reference.short_names import short_name
from kitlib.running.cuda.memory.buffers import OutOfMemoryError
from kitlib.running.cuda.modules.sources import PTX_FILE
from kitlib.running.cuda.modules.variables import SPACES
from kitlib.running.ptx.parser import parse
from kitlib.running.ptx.reach import address_taken, reach_of
from kitlib.running.ptx.syntax import Function, SymbolTable, Variable, pack
from kitlib.running.replay.dumps.dumped_memory import (
    ALIGNMENT,
    END_OF_REAL_ADDRESSES,
    DumpedMemory,
    Span,
    merged,
    words_of,
)
from kitlib.running.replay.dumps.naming import name_buffers
from kitlib.running.replay.recording import (
    MAX_LAUNCH_BYTES,
    MOST_DUMPED_BLOCKS,
    PAGE,
    AbsentArgument,
    Dump,
    DumpFault,
    Pages,
    RecordedBuffer,
    RecordedCode,
    Recording,
    decode,
    encode,
)
from kitlib.units import KIB, MIB, format_bytes

_SMALL_VARIABLE = 64 * KIB
"""One is kept whole, since the engine reads an assertion's or a format's text without counting that."""
_LARGEST_SHARED = 227 * KIB
_SCANNED_AT_ONCE = 16 * MIB


def cut_recording(launch: DumpedLaunch) -> bytes:
    try:
        with launch.file.open() as file, reporting_damage():
            data = encode(_Cutter(launch, DumpedMemory(file, launch.memory)).recording())
        decode(data)  # A damaged dump may have given a value that no recording can hold.
    except (KitlibError, OSError) as error:
        raise ReadError(f"{launch.file.name} cannot be replayed: {getattr(error, 'strerror', error)}") from error
    return data


class _Cutter:
    def __init__(self, launch: DumpedLaunch, memory: DumpedMemory) -> None:
        self._launch = launch
        self._memory = memory
        self._cubin = Cubin(launch.cubin)
        self._lines = ptx_text.kernel_texts(self._cubin, launch.symbol)
        self._addresses = [fault.pc for fault in launch.faults if fault.pc is not None]
        self._texts = ptx_text.with_source_lines(self._cubin, self._lines, self._addresses)
        symbols = parse(self._texts, PTX_FILE)
        if not isinstance(entry := symbols.get(launch.symbol), Function):
            raise CompileError("its PTX lacks the kernel")
        self._entry = entry
        self._reach = reach_of(entry, address_taken(symbols.values()))
        self._parameters = launch.parameters[: pack(entry.parameters)[1]]
        self._variables = dict(self._find_variables(symbols))

    def recording(self) -> Recording:
        recording = self._without_memory()
        touched = None
        absent: list[AbsentArgument] = []
        # There is no engine on macOS or Windows, it does not know every instruction, and it may lack address space.
        with suppress(ImportError, NotCheckedError, OutOfMemoryError):
            touched, absent = self._survey(recording)
        recording.buffers = list(self._buffers(self._reachable() if touched is None else touched))
        # With a buffer of no bytes, an absent argument's accesses are not counted as its neighbour's.
        empty = (Span(each.address, each.address) for each in absent if each.address < END_OF_REAL_ADDRESSES)
        recording.buffers += [_buffer(span, Pages([], b"")) for span in empty]
        faults = [DumpFault(each.kind, each.file, each.line, each.block, each.warp) for each in self._launch.faults]
        recording.dump = Dump(faults, absent)
        name_buffers(recording, self._entry)
        return recording

    def _survey(self, recording: Recording) -> tuple[list[Span], list[AbsentArgument]]:
        from kitlib.running.replay.dumps.survey import Survey

        plain = structs.replace(recording.code, texts=["\n".join(lines) for lines in self._lines.values()])
        variables = {variable.name: span for span, variable in self._variables.items()}
        survey = Survey(structs.replace(recording, code=plain), self._memory, variables)
        recording.chosen_blocks = survey.blocks
        ptx_lines = {line.number for address in self._addresses for line in self._cubin.ptx_line_at(address)}
        return survey.touched(), list(survey.absent_arguments(ptx_lines, self._launch.has_first_block_left))

    def _without_memory(self) -> Recording:
        launch = self._launch
        blocks = sorted({linear(fault.block, launch.grid) for fault in launch.faults if fault.block})
        files = {location.file for location in self._reach.locations()} - {PTX_FILE}
        code = RecordedCode(
            texts=self._texts,
            symbol=launch.symbol,
            name=short_name(launch.symbol),
            file_names={},
            own_files=sorted(file for file in files if is_own_code(file)),
            listing={},
            variable_names={},
            function_addresses=dict(self._function_addresses()),
            exceptions=None,
            unoptimised=[],
            recipe={},
            language=launch.language,
        )
        return Recording(
            code=code,
            grid=launch.grid,
            block=launch.block,
            cluster=launch.cluster,
            dynamic_shared=self._dynamic_shared(),
            is_cooperative=self._reach.uses_grid_barrier(),
            chosen_blocks=blocks[:MOST_DUMPED_BLOCKS] or None,
            parameters=self._parameters,
            buffers=[],
            registers=launch.registers,
        )

    def _dynamic_shared(self) -> int:
        """No less than the launch gave. Where the dump does not say, the most that it could have."""
        if not any(each.space == "shared" and each.extern for each in self._reach.variables):
            return 0
        total = min(self._launch.shared_bytes or _LARGEST_SHARED, _LARGEST_SHARED + KIB)
        return max(total - self._cubin.fixed_shared_bytes(self._launch.symbol), 0)

    def _find_variables(self, symbols: SymbolTable) -> Iterator[tuple[Span, Variable]]:
        """Those that the dump has. Any other keeps its initial value."""
        addresses = {each.name: each.address for each in self._cubin.variables}
        for variable in self._reach.variables:
            start = addresses.get(variable.name, 0) if symbols.get(variable.name) is variable else 0
            piece = self._memory.piece_at(start)
            if variable.space in SPACES and variable.size and piece and start + variable.size <= piece.stop:
                yield Span(start, start + variable.size), variable

    def _function_addresses(self) -> Iterator[tuple[str, int]]:
        """As the tables of functions hold them."""
        for span, variable in self._variables.items():
            if any(isinstance(value, Function) for value in variable.values):
                words = words_of(self._memory.read(*span)).values()
                pairs = zip(variable.values, words, strict=False)
                yield from ((value.name, word) for value, word in pairs if isinstance(value, Function) and word)

    def _reachable(self) -> list[Span]:
        """With no run to go by: the pieces that the arguments and the variables lead to, through any pointers."""
        found: set[Span] = set()
        pending = [*self._memory.pointed_to(self._parameters), *self._variables]
        while pending:
            if (span := pending.pop()) not in found:
                found.add(span)
                _check_size(found)
                for start in range(*span, _SCANNED_AT_ONCE):
                    pending += self._memory.pointed_to(
                        self._memory.read(start, min(start + _SCANNED_AT_ONCE, span.stop))
                    )
        return merged(found)

    def _buffers(self, touched: list[Span]) -> Iterator[RecordedBuffer]:
        pointers = {word - word % ALIGNMENT for word in words_of(self._parameters).values()}
        _check_size(touched)
        for span in self._memory.spans(self._variables, pointers):
            variable = self._variables.get(span)
            first = bisect.bisect(touched, span.start, key=lambda each: each.stop)
            parts = touched[first : bisect.bisect_left(touched, span.stop, key=lambda each: each.start)]
            if parts or variable or span.start in pointers:
                is_whole = variable and span.size <= _SMALL_VARIABLE
                yield _buffer(span, self._pages(span, [span] if is_whole else parts), variable)

    def _pages(self, span: Span, parts: list[Span]) -> Pages:
        numbers = {
            number
            for start, stop in parts
            for number in range(max(start - span.start, 0) // PAGE, -(-(min(stop, span.stop) - span.start) // PAGE))
        }
        pages = {}
        for number in sorted(numbers):
            start = span.start + number * PAGE
            if (page := self._memory.read(start, min(start + PAGE, span.stop))).strip(b"\0"):
                pages[number] = page.ljust(PAGE, b"\0")
        return Pages(list(pages), b"".join(pages.values()))


def _check_size(spans: Iterable[Span]) -> None:
    if sum(span.size for span in spans) > MAX_LAUNCH_BYTES:
        raise KitlibError(f"its faulting blocks can reach over {format_bytes(MAX_LAUNCH_BYTES)} of data")


def _buffer(span: Span, content: Pages, variable: Variable | None = None) -> RecordedBuffer:
    return RecordedBuffer(
        address=span.start,
        size=span.size,
        kind="VARIABLE" if variable else "DUMPED",
        is_constant=variable is not None and variable.space == "const",
        is_freed=False,
        name=short_name(variable.name) if variable else None,
        parameter=None,
        variable=variable.name if variable else None,
        allocated_by=(),
        freed_by=(),
        content=content,
        written=None,
    )
