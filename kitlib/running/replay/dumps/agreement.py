"""Holds a replay against its dump. Only a fault that both show is evidence, since a dump has neither the sizes of
buffers, nor all memory, nor that memory as it was before the launch."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kitlib.case.reasons import Reason
from kitlib.readers.dumps.gpu_state import linear
from kitlib.reference.gpus import WARP_SIZE
from kitlib.reference.short_names import base_name
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.regions import HOST_REACH
from kitlib.running.cuda.results import Result
from kitlib.running.findings import facts
from kitlib.running.findings.facts import Fact, Finding
from kitlib.running.replay.recording import AbsentArgument, Dump, DumpFault
from kitlib.units import plural

STOPS_A_GPU = {"invalid_access", "misaligned_access", "device_assert", "hardware_exception"}


class AccessRange(NamedTuple):
    """The offsets at which one block's accesses from one line start, the bad ones included."""

    buffer: Buffer
    line: int
    access: str
    start: int
    stop: int


def address_of(fact: Fact) -> int:
    access = fact.access
    return ((access.buffer.address if access.buffer else 0) + (access.offset or 0)) % 2**64 if access else 0


def ranges_of(result: Result) -> Iterator[AccessRange]:
    if counts := result.counts:
        columns = counts.group, counts.min_offset, counts.max_offset
        for number, lowest, highest in zip(*(column.tolist() for column in columns), strict=True):
            group = counts.groups[number]
            if group.target and group.target.buffer:
                yield AccessRange(group.target.buffer, group.line, group.access, lowest, highest + 1)


def held_against(dump: Dump | None, launch: Launch, result: Result, is_fixed: bool) -> Result:
    """The result with only what the dump bears out, and with a note or a caveat that says how the two compare."""
    if dump is None:
        return result
    findings = list(_Comparison(dump, launch, result).findings(is_fixed))
    return replace(result, findings=findings, is_complete=all(fact.kind != "tool_error" for fact in findings))


class _Comparison:
    def __init__(self, dump: Dump, launch: Launch, result: Result) -> None:
        self._dump = dump
        self._launch = launch
        self._found = [self._without_neighbour(fact) for fact in result.findings if fact.kind != "tool_error"]
        self._faults = [fact for fact in self._found if fact.kind in STOPS_A_GPU]
        stops = (fact for fact in result.findings if fact.kind == "tool_error")
        self._stops = [fact for fact in stops if fact.reason != Reason.CHOSEN_BLOCKS]
        self._changed_inputs = _read_and_written(result)

    def findings(self, is_fixed: bool) -> Iterator[Fact]:
        if left_out := next((each for each in self._dump.absent_arguments if each.is_left_out), None):
            message = (
                f"The dump lacks the memory that {left_out.parameter} points to, at {left_out.address:#x}. The driver "
                "leaves out that of cudaMallocAsync, cuMemMap and PyTorch's expandable segments. Any other was freed"
            )
            yield Finding("tool_error", message, reason=Reason.DUMP_LACKS_MEMORY)
        elif is_fixed:
            yield from self._of_a_fixed_kernel()
        elif agreed := [fact for fact in self._faults if self._fault_like(fact)]:
            others = [] if self._changed_inputs else [fact for fact in self._found if not self._fault_like(fact)]
            yield from map(self._with_argument, agreed + others)
            yield Finding("other", self._agreement(agreed[0]), severity="info", reason=Reason.REPLAY_AGREES)
        else:
            yield from self._stops or [_differs(self._difference())]

    def _of_a_fixed_kernel(self) -> Iterator[Fact]:
        yield from map(self._with_argument, self._found if self._faults else [])
        yield from self._stops
        if not self._faults and not self._stops:
            yield _differs(f"The fixed kernel does not fault in {plural(self._launch.blocks_to_run, 'block')} that did")

    def _fault_like(self, fact: Fact) -> DumpFault | None:
        """The GPU may call an address misaligned that is also wild."""
        kinds = (fact.kind, "misaligned_access") if fact.kind == "invalid_access" else (fact.kind,)
        warp = linear(fact.thread, self._launch.block) // WARP_SIZE if fact.thread else None
        alike = (fault for fault in self._dump.faults if fault.kind in kinds and _is_on_line(fact, fault))
        return next(
            (each for each in alike if each.block is None or (each.block, each.warp) == (fact.block, warp)), None
        )

    def _without_neighbour(self, fact: Fact) -> Fact:
        """The engine gives a far address to the argument that it came from, but a near one to any neighbour."""
        access = fact.access
        if isinstance(fact, facts.InvalidAccess) and access and access.buffer and access.buffer.kind is Kind.DUMPED:
            is_near = -HOST_REACH <= (access.offset or 0) <= access.buffer.size + HOST_REACH
            if is_near:
                return replace(fact, access=access._replace(target=None, offset=address_of(fact)))
        return fact

    def _with_argument(self, fact: Fact) -> Fact:
        address = address_of(fact)
        for argument in self._dump.absent_arguments if fact.kind == "invalid_access" and fact.access else []:
            if argument.start <= address - argument.address < argument.stop:
                return _dangling(fact, argument)
        return fact

    def _agreement(self, fact: Fact) -> str:
        fault = self._fault_like(fact)
        assert fault
        message = f"The replay agrees with the dump: both fault {_where(fault.file, fault.line, fault.block)}"
        if fault.block is None:
            message += ". The dump does not show the block"
        if self._changed_inputs:
            message += f". {self._changed_input()}, so only the warps that faulted on the GPU are shown"
        return message

    def _difference(self) -> str:
        fault = self._dump.faults[0]
        replay = "does not fault"
        if any(_is_on_line(fact, fault) and fact.block == fault.block for fact in self._faults):
            replay = "faults only in another warp, or in another way"
        elif self._faults and (place := self._faults[0].trace.place):
            replay = f"faults {_where(place.file, place.line, self._faults[0].block)}"
        message = f"The dump has a fault {_where(fault.file, fault.line, fault.block)}, but the replay {replay}"
        return f"{message}. {self._changed_input()}" if self._changed_inputs else message

    def _changed_input(self) -> str:
        return f"The kernel reads and writes {self._changed_inputs[0]}, which the dump has as the fault left it"


def _is_on_line(fact: Fact, fault: DumpFault) -> bool:
    place = fact.trace.place
    return fault.line is None or (place is not None and (place.file, place.line) == (fault.file, fault.line))


def _differs(message: str) -> Fact:
    return Finding("tool_error", message, reason=Reason.REPLAY_DIFFERS)


def _dangling(fact: Fact, argument: AbsentArgument) -> Fact:
    name = argument.parameter
    assert fact.access
    offset = address_of(fact) - argument.address
    access = f"{fact.access.kind} of {plural(fact.access.size or 0, 'byte')} at offset {offset:,} of {name}"
    return Finding(
        fact.kind,
        f"Invalid {access}, which points into no memory of the dump",
        reason=Reason.DANGLING_ARGUMENT,
        trace=fact.trace,
        thread=fact.thread,
        block=fact.block,
        access=fact.access,
        occurrences=fact.occurrences,
        columns={"subject": name, "alloc_name": name, "alloc_address": argument.address, "offset": offset},
    )


def _read_and_written(result: Result) -> list[str]:
    """The names of the buffers in which the two overlap."""
    ranges = list(ranges_of(result))
    reads: dict[Buffer, list[AccessRange]] = defaultdict(list)
    for each in ranges:
        if each.access != "write":
            reads[each.buffer].append(each)
    return [
        write.buffer.description
        for write in ranges
        if write.access != "read"
        and any(read.start < write.stop and write.start < read.stop for read in reads[write.buffer])
    ]


def _where(file: str | None, line: int | None, block: tuple[int, int, int] | None) -> str:
    at = f"at {base_name(file)}:{line}" if file and line else "in the kernel"
    return f"{at}, in block ({','.join(map(str, block))})" if block else at
