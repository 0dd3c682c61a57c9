"""Holds a replay against its dump. Only a fault that both show is evidence, since a dump has neither the sizes of
buffers, nor all memory, nor that memory as it was before the launch."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kitlib.analysis.short_names import base_name
from kitlib.case.reasons import Reason
from kitlib.readers.dumps.gpu_state import linear
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.regions import HOST_REACH
from kitlib.running.cuda.results import Result
from kitlib.running.findings import facts
from kitlib.running.findings.facts import Fact, Finding
from kitlib.running.replay.recording import AbsentArgument, Dump, DumpFault
from kitlib.units import plural

_BAD_ADDRESSES = {"invalid_access", "misaligned_access"}
STOPS_A_GPU = _BAD_ADDRESSES | {"device_assert", "hardware_exception"}
_WARP_SIZE = 32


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
    comparison = _Comparison(dump, launch, result)
    findings = list(comparison.of_a_fixed_kernel() if is_fixed else comparison.findings())
    return replace(result, findings=findings, is_complete=all(fact.kind != "tool_error" for fact in findings))


class _Comparison:
    def __init__(self, dump: Dump, launch: Launch, result: Result) -> None:
        self._dump = dump
        self._launch = launch
        self._found = [self._without_neighbour(fact) for fact in result.findings if fact.kind != "tool_error"]
        self._faults = [fact for fact in self._found if fact.kind in STOPS_A_GPU]
        self._stops = [fact for fact in result.findings if fact.kind == "tool_error"]
        self._stops = [fact for fact in self._stops if fact.reason != Reason.CHOSEN_BLOCKS]
        self._changed_inputs = _read_and_written(result)

    def findings(self) -> Iterator[Fact]:
        agreed = [fact for fact in self._faults if any(self._is_same(fact, fault) for fault in self._dump.faults)]
        if left_out := next((each for each in self._dump.absent_arguments if each.is_left_out), None):
            yield _differs(
                f"The dump lacks the memory that {left_out.parameter} points to, at {left_out.address:#x}. The "
                "driver leaves out that of cudaMallocAsync, and of PyTorch's expandable segments",
                Reason.DUMP_LACKS_MEMORY,
            )
        elif not agreed:
            yield from self._stops or [_differs(self._difference())]
        else:
            others = [] if self._changed_inputs else [fact for fact in self._found if fact not in agreed]
            yield from map(self._with_argument, agreed + others)
            yield Finding("other", self._agreement(agreed[0]), severity="info", reason=Reason.REPLAY_AGREES)

    def of_a_fixed_kernel(self) -> Iterator[Fact]:
        yield from map(self._with_argument, self._found if self._faults else [])
        yield from self._stops
        if not self._faults and not self._stops:
            yield _differs(f"The fixed kernel does not fault in {plural(self._launch.blocks_to_run, 'block')} that did")

    def _is_same(self, fact: Fact, fault: DumpFault) -> bool:
        """An address that is both wild and misaligned may be called either."""
        place = fact.trace.place
        if fact.kind != fault.kind and not {fact.kind, fault.kind} <= _BAD_ADDRESSES:
            return False
        if fault.line is not None and (not place or (place.file, place.line) != (fault.file, fault.line)):
            return False
        warp = linear(fact.thread, self._launch.block) // _WARP_SIZE if fact.thread else None
        return fault.block is None or (fact.block, warp) == (fault.block, fault.warp)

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
        fault = next(fault for fault in self._dump.faults if self._is_same(fact, fault))
        message = f"The replay agrees with the dump: both fault {_where(fault.file, fault.line, fault.block)}"
        if fault.block is None:
            message += ". The dump does not show the block"
        if self._changed_inputs:
            message += f". {self._changed_input()}, so only the warps that faulted on the GPU are shown"
        return message

    def _difference(self) -> str:
        fault = self._dump.faults[0]
        replay = "does not fault"
        if self._faults:
            first = self._faults[0]
            place = first.trace.place
            is_in_another_warp = place and (place.file, place.line, first.block) == (
                fault.file,
                fault.line,
                fault.block,
            )
            where = _where(place and place.file, place and place.line, first.block)
            replay = "faults only in another warp" if is_in_another_warp else f"faults {where}"
        message = f"The dump has a fault {_where(fault.file, fault.line, fault.block)}, but the replay {replay}"
        return f"{message}. {self._changed_input()}" if self._changed_inputs else message

    def _changed_input(self) -> str:
        return f"The kernel reads and writes {self._changed_inputs[0]}, which the dump has as the fault left it"


def _differs(message: str, reason: Reason = Reason.REPLAY_DIFFERS) -> Fact:
    return Finding("tool_error", message, reason=reason)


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
