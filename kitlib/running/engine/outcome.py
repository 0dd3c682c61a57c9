"""Reads what the engine recorded of a launch as a Result."""

from collections import Counter
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from kitlib.case.reasons import Reason
from kitlib.running.cuda import index_findings
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Kind
from kitlib.running.cuda.regions import HALF_SLOT, SLOT_SHIFT, Space
from kitlib.running.cuda.results import TALLIES, Counts, Group, Result
from kitlib.running.engine import launcher as engine
from kitlib.running.engine.host_calls import string_in
from kitlib.running.engine.skipped_barriers import went_round
from kitlib.running.engine.state.violations import HARMFUL_RACES, HARMLESS_RACES, Detection, Violation
from kitlib.running.engine.state.worker import Stop
from kitlib.running.engine.textures.texture_findings import explain_texture_fault
from kitlib.running.engine.wording import WORDINGS
from kitlib.running.findings.facts import Access, Finding, Hazard, Side, Target
from kitlib.running.places import Trace
from kitlib.running.ptx.accesses import declared_space
from kitlib.units import MIB, plural

_TOOLS = {"uninitialized_read": "initcheck", "barrier": "synccheck", "hang": "synccheck", "race": "racecheck"}
_SPACE_NAMES = {"const": "constant", "param": "constant"}
_NEAR_NULL = MIB


def result_of(launch: Launch, outcome: engine.Outcome, max_steps: int) -> Result:
    reader = _Reader(launch, outcome)
    reader.read_reports()
    reader.result.counts = reader.counts()
    reader.result.touched = outcome.touched
    if outcome.interruption:
        reader.add_interruption(outcome.interruption)
    elif outcome.status not in (Stop.FINISHED, Stop.ENDLESS):
        reader.add_stop(max_steps)
    return reader.result


class _Reader:
    def __init__(self, launch: Launch, outcome: engine.Outcome) -> None:
        self.launch = launch
        self.outcome = outcome
        self.memory = launch.kernel.module.device.memory
        self.source = launch.kernel.module.source
        self.sites = outcome.program.symbols.sites
        self.result = Result()
        self._races: dict[Any, Finding] = {}
        self._target = cache(self._find_target)
        self._trace = cache(self._find_trace)

    def read_reports(self) -> None:
        names = Detection.dtype.names or ()
        reports: list[Any] = [
            SimpleNamespace(**dict(zip(names, row, strict=True))) for row in self.outcome.detections.tolist()
        ]
        races = (report for report in reports if HARMFUL_RACES >> report.violation & 1)
        racing = {(site, race.slot) for race in races for site in (race.site, self.outcome.decode(race.other).site)}
        for row, report in enumerate(reports):
            if (HARMFUL_RACES | HARMLESS_RACES) >> report.violation & 1:
                # Only cooperative groups use the reserved shared memory, and they rely on how a card runs a warp.
                if report.slot != self.outcome.program.symbols.reserved_slot:
                    self._add_race(report)
            elif report.violation in (Violation.PAST_AXIS, Violation.NEGATIVE_INDEX):
                self._add_index(report, row)
            elif report.violation == Violation.WATCHED:
                self._note_exception(report)
            elif report.violation in (Violation.BAD_TEXTURE, Violation.OUTSIDE_SURFACE):
                finding = self._finding(report, "invalid_access")
                explain_texture_fault(finding, report, self.sites[report.site].instruction, self.launch)
                self.result.findings.append(finding)
            elif report.violation == Violation.EXITED_BEFORE_BARRIER:
                self._add_absence(report)
            elif report.violation == Violation.ENDLESS_LOOP:
                self._add_endless_loop(report)
            # A read that races with the write it wanted finds nothing only because it happened to come first.
            elif report.violation != Violation.UNWRITTEN or (report.site, report.slot) not in racing:
                self._add_problem(report)

    def add_stop(self, max_steps: int) -> None:
        message = "The launch outgrew the CPU engine's tables; the rest was not checked. Try a smaller one."
        reason = Reason.ENGINE_LIMIT
        if self.outcome.status == Stop.OUT_OF_STEPS:
            reason = Reason.STEP_LIMIT
            message = (
                f"Stopped in this loop after {max_steps:,} steps with no thread finishing; the rest was not checked. "
                "If the kernel does end, raise max_steps."
            )
        self.result.findings.append(
            Finding("tool_error", message, self._trace(self.outcome.last_site, 0), reason=reason)
        )
        self.result.is_complete = False

    def add_interruption(self, interruption: engine.Interruption) -> None:
        """Threads that run come before those that wait, since they are what the others wait for."""
        lines: Counter[tuple[bool, int]] = Counter()
        traces = {}
        for (site, waits), count in interruption.threads.items():
            trace = self._trace(site, 0)
            key = waits, trace.place.line if trace.place else 0
            lines[key] += count
            traces[key] = trace
        places = sorted(lines, key=lambda key: (key[0], -lines[key]))[:3]
        done = f"{interruption.finished_blocks:,} of {plural(self.launch.blocks_to_run, 'block')} done"
        threads = [
            f"{plural(lines[waits, line], 'thread')} {'waiting' if waits else 'running'} on line {line}"
            for waits, line in places
            if line
        ]
        message = f"{self.launch.kernel.name} was stopped with {', '.join([done, *threads])}"
        trace = traces[places[0]] if places else Trace.on_host(self.launch.stack)
        self.result.findings.append(Finding("tool_error", message, trace, reason=Reason.INTERRUPTED))
        self.result.is_complete = False
        self.result.interruption = interruption.error
        interruption.error.add_note(message)

    def counts(self) -> Counts | None:
        tallies = self.outcome.tallies
        slots = pd.unique(tallies["slot"]).tolist()
        if internal := [slot for slot in slots if self._is_internal(slot)]:
            tallies = tallies[~np.isin(tallies["slot"], internal)]
        if not len(tallies):
            return None
        numbers, pairs = pd.factorize(tallies["slot"] * len(self.sites) + tallies["group"])
        groups = [self._group(*divmod(pair, len(self.sites))) for pair in pairs.tolist()]
        return Counts(groups, numbers, **{name: tallies[name] for name in ("block", *TALLIES)})

    def _is_internal(self, slot: int) -> bool:
        return slot in self.memory.buffers and self.memory.buffers[slot].kind is Kind.INTERNAL

    def _group(self, slot: int, number: int) -> Group:
        site = self.sites[number]
        space, target = self._target(slot)
        return Group(
            *self.outcome.program.symbols.line_of(site.instruction), site.access or "read", space or "global", target
        )

    def _finding(self, report: Detection, kind: str) -> Finding:
        """With who, where in the source and, for an access, where in memory, but no words yet."""
        who = self.outcome.decode(report.epoch)
        finding = Finding(kind, "", self._trace(report.site, report.origin), _TOOLS.get(kind, "memcheck"))
        finding.occurrences = report.occurrences
        finding.thread = who.thread
        finding.block = who.block
        finding.access = self._access(report) if self.sites[report.site].access else None
        return finding

    def _access(self, report: Detection) -> Access:
        site = self.sites[report.site]
        space, target = self._target(report.slot)
        if target:
            offset = report.address - int(self.memory.regions["base"][report.slot])
            return Access(site.access, site.size, space, target, offset)
        space = declared_space(site.instruction)
        return Access(site.access, site.size, _SPACE_NAMES.get(space, space), None, report.address)

    def _note_exception(self, report: Detection) -> None:
        if self.result.raised:
            self.result.raised.occurrences += report.occurrences
        else:
            self.result.raised = self._finding(report, "device_assert")
            self.result.raised.access = None

    def _add_problem(self, report: Detection) -> None:
        violation = Violation(report.violation)
        site = self.sites[report.site]
        detail = report.address
        kind, template, reason, severity = WORDINGS[violation]
        finding = self._finding(report, kind)
        finding.reason = reason
        finding.severity = severity
        if violation == Violation.OUT_OF_BOUNDS and finding.access:
            finding.reason = _why_invalid(finding.access)
        group = "the grid's threads" if site.instruction.opcode == "call" else "the block's threads"
        words = {
            "access": lambda: _told(finding),
            "assertion": lambda: string_in(self.memory.owner(detail), detail),
            "other": lambda: self.sites[detail].location.line,
            "detail": lambda: detail,
            "awaited": lambda: f"the lanes in the mask {detail:#010x}" if detail else group,
        }
        finding.message = template.format(**{name: word() for name, word in words.items() if f"{{{name}" in template})
        self._excuse_library(finding, report.site)
        self.result.findings.append(finding)

    def _add_index(self, report: Detection, row: int) -> None:
        check, *words = self.outcome.subscripts[row].tolist()
        subscript = self.outcome.program.symbols.index_checks.subscript(check, words)
        if report.violation == Violation.PAST_AXIS:
            self._add_problem(report)
            index_findings.add_subscript(self.result.findings[-1], subscript)
        else:
            self.result.findings.append(index_findings.as_note(self._finding(report, "other"), subscript))

    def _add_endless_loop(self, report: Detection) -> None:
        """`report.address` is the word that the loop polls, if it polls one."""
        wording = WORDINGS[Violation.ENDLESS_LOOP]
        finding = self._finding(report, wording.kind)
        buffer = self.memory.owner(report.address)
        if buffer is self.outcome.program.workspace:  # cooperative groups wait for the grid in a loop of their own
            finding.kind = "barrier"
            finding.reason = Reason.DEADLOCK
            finding.message = WORDINGS[Violation.DEADLOCK].message.format(awaited="the grid's threads")
        elif self.outcome.has_read_global and (self.launch.needs_footprints or self.launch.chosen_blocks):
            finding.kind = "tool_error"
            finding.reason = Reason.UNSUPPORTED
            self.result.is_complete = False
            finding.message = (
                "This loop waits for memory that only the host, another stream or a block that is not run could "
                "change. The CPU engine runs none of those meanwhile, so the rest was not checked."
            )
        else:
            _, target = self._target(buffer.slot if buffer else (report.address + HALF_SLOT) >> SLOT_SHIFT)
            finding.message = wording.message.format(watched=target.name if target else "what it waits for")
            finding.columns = {"subject": target and target.name}
        self.result.findings.append(finding)

    def _add_absence(self, report: Detection) -> None:
        """To return before a barrier is harmless. To go round it, and on with the others' code, is undefined."""
        finding = self._finding(report, "barrier")
        last = self.outcome.decode(report.other).site - 1
        if last >= 0 and went_round(self.launch.kernel, self.sites[report.site], self.sites[last]):
            line = self.sites[last].location.line
            finding.severity = "warning"
            finding.reason = Reason.SKIPPED_BARRIER
            finding.message = f"Some of the block's threads skip this barrier and go on to line {line}"
        else:
            finding.severity = "info"
            finding.message = "Some of the block's threads left before this barrier, and count as arrived"
        self.result.findings.append(finding)

    def _add_race(self, report: Detection) -> None:
        """One finding for each pair of lines and buffer, and under it a hazard for each pair of threads."""
        first = self._side(report.other, self.outcome.decode(report.other).site, report)
        second = self._side(report.epoch, report.site, report)
        where = self._access(report)
        lines = frozenset(side.place[1:] for side in (first, second) if side.place)
        key = report.violation, report.slot, lines
        if key in self._races:
            self._races[key].occurrences += report.occurrences
        else:
            finding = self._finding(report, "race")
            self._races[key] = finding
            name = where.target and where.target.name
            _, template, finding.reason, finding.severity = WORDINGS[Violation(report.violation)]
            line = first.place and first.place.line
            finding.message = template.format(name=name, space=where.space, first=first, second=second, line=line)
            self._excuse_library(finding, report.site, self.outcome.decode(report.other).site)
            self.result.findings.append(finding)
        self._races[key].hazards.append(Hazard.in_order(first, second, where, report.occurrences))

    def _excuse_library(self, finding: Finding, *sites: int) -> None:
        """Makes a note of what CUB does by design in a kernel of its own, since its user cannot change that.

        It passes flags between blocks with no fence, as in `thrust::unique`. Its merge sort reads one element past
        what it has put in shared memory, and drops it.
        """
        is_librarys = self.launch.kernel.name.startswith(("cub::", "thrust::"))
        if not is_librarys or any(self.sites[site].is_users for site in sites):
            return
        lacks_fence = finding.reason in (Reason.MISSING_RELEASE, Reason.MISSING_ACQUIRE)
        reads_scratch = finding.kind == "uninitialized_read" and finding.access and finding.access.space == "shared"
        if lacks_fence or reads_scratch:
            finding.severity = "info"
            finding.message += ". This is the library's own code, which does so by design"

    def _side(self, epoch: int, site: int, report: Detection) -> Side:
        who = self.outcome.decode(epoch)
        trace = self._trace(site, report.origin if site == report.site else 0)
        return Side(self.sites[site].access, trace.place, who.thread, who.block)

    def _find_target(self, slot: int) -> tuple[str | None, Target | None]:
        """With the name of its space."""
        shared = self.outcome.program.symbols.shared
        if 0 < slot <= len(shared):
            symbol, address, size = shared[slot - 1]
            return "shared", Target(
                self.source.variable_name(symbol), size or self.launch.dynamic_shared, None, address
            )
        if not (buffer := self.memory.buffers.get(slot)):
            return None, None
        if buffer.space == Space.GLOBAL:
            return "global", Target.of(buffer, self.launch)
        return buffer.space.name.lower(), Target(buffer.description, buffer.size)

    def _find_trace(self, number: int, origin: int) -> Trace:
        """`origin` is one more than the user's last call, which stands in for a site inside a library's function."""
        sites = [self.sites[number]]
        if origin and not sites[0].is_users:
            sites.append(self.sites[origin - 1])
        return self.launch.trace([(site.function, site.instruction) for site in sites])


def _why_invalid(access: Access) -> Reason | None:
    target = access.target
    if target is None:
        return None
    if target.buffer and target.buffer.freed:
        return Reason.FREED
    is_inside = 0 <= (access.offset or 0) <= target.size - (access.size or 0)
    return Reason.READ_ONLY if is_inside and access.space == "constant" else None


def _told(finding: Finding) -> str:
    """As "global write of 4 bytes at offset 252 of out, which has 252 bytes"."""
    assert finding.access
    kind, size, space, target, offset = finding.access
    words = f"{space} {kind} of {plural(size or 0, 'byte')}"
    offset = offset or 0
    if target is None:
        is_null = abs(offset) < _NEAR_NULL and space != "shared"
        return f"{words} at {offset % 2**64:#x}, {'through a null pointer' if is_null else 'which is in no buffer'}"
    words += f" at offset {offset:,} of {target.name}"
    if finding.kind != "invalid_access":
        return words
    endings: dict[Reason | None, str] = {Reason.FREED: "was freed", Reason.READ_ONLY: "is read-only"}
    return f"{words}, which {endings.get(finding.reason, 'has ' + plural(target.size, 'byte'))}"
