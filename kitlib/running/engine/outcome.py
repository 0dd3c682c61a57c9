"""Reads what the engine recorded of a launch as a Result."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from kitlib.case.reasons import Reason
from kitlib.running.cuda.launch import HostRange, Launch
from kitlib.running.cuda.memory.buffers import Kind
from kitlib.running.cuda.regions import HALF_SLOT, SLOT_SHIFT, Space
from kitlib.running.cuda.results import Counts, Group, Result
from kitlib.running.engine import launcher as engine
from kitlib.running.engine.codegen.symbols import Site
from kitlib.running.engine.hopper.hopper_findings import (
    are_in_one_cluster,
    hopper_fact,
    is_fill,
    why_endless,
    why_fills_race,
    why_overrun,
    why_raced,
)
from kitlib.running.engine.host_calls import string_in
from kitlib.running.engine.skipped_barriers import went_round
from kitlib.running.engine.state.sites import NARROW_SCOPES, Trait
from kitlib.running.engine.state.violations import HARMFUL_RACES, UNORDERED_RACES, Detection, Violation
from kitlib.running.engine.state.worker import Stop
from kitlib.running.engine.textures.texture_findings import bad_texture, outside_surface
from kitlib.running.findings import facts
from kitlib.running.findings.facts import Access, Fact, Hazard, Side, Target
from kitlib.running.places import Place, Trace
from kitlib.running.ptx.accesses import declared_space
from kitlib.running.ptx.analysis.host_roles import HostRole
from kitlib.running.ptx.index_checks import Subscript

Common = dict[str, Any]
"""The fields that all facts have."""

_PLACES_NAMED = 3
_MOST_KEYS_FOR_A_DICT = 200  # pandas takes as long to start
_AWAITED = {"call": "grid", "wgmma": "warpgroup"}
_SPACE_NAMES = {"const": "constant", "param": "constant"}

_RACES: dict[int, tuple[Reason | None, str]] = {
    Violation.RACE: (None, "error"),
    Violation.NO_RELEASE: (Reason.MISSING_RELEASE, "error"),
    Violation.NO_ACQUIRE: (Reason.MISSING_ACQUIRE, "error"),
    Violation.AFTER_RELEASE: (Reason.AFTER_RELEASE, "error"),
    Violation.NARROW_SCOPE: (Reason.NARROW_SCOPE, "error"),
    Violation.IN_FLIGHT: (Reason.ASYNC_COPY, "error"),
    Violation.READ_ONLY_WRITTEN: (Reason.READ_ONLY_CACHE, "error"),
    Violation.NO_PROXY_FENCE: (Reason.MISSING_PROXY_FENCE, "error"),
    Violation.SAME_VALUE: (Reason.SAME_VALUE, "info"),
    Violation.PEEK: (Reason.PEEK_BEFORE_ATOMIC, "info"),
    Violation.LAST_BLOCK: (Reason.LAST_BLOCK, "info"),
}
"""With their severities."""
_PLAIN: dict[int, Callable[..., Fact]] = {
    Violation.MISALIGNED: facts.MisalignedAccess,
    Violation.LOCAL_ATOMIC: facts.LocalAtomic,
    Violation.STACK_OVERFLOW: facts.StackOverflow,
    Violation.BAD_CALL: facts.BadCall,
    Violation.BAD_FREE: facts.BadDeviceFree,
    Violation.UNFORESEEN_WRITE: facts.UnforeseenWrite,
}
_WITH_DETAIL: dict[int, Callable[..., Fact]] = {
    Violation.BAD_BARRIER_NUMBER: facts.BadBarrierNumber,
    Violation.BAD_BARRIER_COUNT: facts.BadBarrierCount,
    Violation.UNEQUAL_BARRIER_COUNTS: facts.UnequalBarrierCounts,
    Violation.OUTSIDE_MASK: facts.OutsideMask,
    Violation.PARTIAL_WARP: facts.PartialWarp,
}
"""Their detection has a number in place of an address."""


def result_of(launch: Launch, outcome: engine.Outcome, max_steps: int) -> Result:
    reader = _Reader(launch, outcome)
    found = [*reader.findings(), *reader.stops(max_steps)]
    is_complete = not any(fact.kind == "tool_error" for fact in found)
    result = Result(found, reader.counts(), is_complete=is_complete, raised=reader.raised(), touched=outcome.touched)
    result.overwritten = outcome.overwritten
    result.workers = outcome.workers
    result.interruption = outcome.interruption.error if outcome.interruption else None
    return result


def _numbered(keys: np.ndarray) -> tuple[Any, list[int]]:
    """For each key its position among the distinct ones, and those, in the order in which they first come."""
    if len(keys) > _MOST_KEYS_FOR_A_DICT:
        numbers, distinct = pd.factorize(keys)
        return numbers, distinct.tolist()
    positions: dict[int, int] = {}
    return [positions.setdefault(key, len(positions)) for key in keys.tolist()], list(positions)


class _Reader:
    def __init__(self, launch: Launch, outcome: engine.Outcome) -> None:
        self.launch = launch
        self.outcome = outcome
        self.memory = launch.kernel.module.device.memory
        self.symbols = outcome.program.symbols
        self.sites = self.symbols.sites
        names = ("row", *(Detection.dtype.names or ()))
        self.detections: list[Any] = [
            SimpleNamespace(**dict(zip(names, (row, *values), strict=True)))
            for row, values in enumerate(outcome.detections.tolist())
        ]
        # Cached methods would make a cycle, which keeps the outcome's arrays until the garbage collector next runs.
        self._targets: dict[int, tuple[str | None, Target | None]] = {}
        self._traces: dict[tuple[int, int], Trace] = {}

    @cached_property
    def _host_range(self) -> Callable[[int], HostRange | None]:
        return cache(self.launch.host_range)

    def findings(self) -> Iterator[Fact]:
        """In order of detection. Races are one fact for each pair of lines and buffer."""
        harmful = (each for each in self.detections if HARMFUL_RACES >> each.violation & 1)
        racing = {(site, race.slot) for race in harmful for site in (race.site, self._earlier_site(race))}
        alike: dict[object, list[Detection]] = defaultdict(list)
        # A copy that a GPU would refuse ends its thread, for which others then wait in vain.
        unreported = {Violation.WATCHED, Violation.EARLY_READ, Violation.RACING_REFILL}
        if any(each.violation == Violation.BAD_BULK_COPY for each in self.detections):
            unreported |= {Violation.ENDLESS_LOOP, Violation.STALLED_TRANSACTION}
        why_fills = why_fills_race({each.violation for each in self.detections})
        for each in self.detections:
            # A read that races with the write it wanted finds nothing only because it happened to come first.
            is_raced = each.violation == Violation.UNWRITTEN and (each.site, each.slot) in racing
            if each.violation in _RACES:
                lines = frozenset(side.place[1:] for side in self._sides(each) if side.place)
                if self._races_with_fill(each):
                    alike[why_fills, each.slot, lines].append(self._at_faulty_side(each, why_fills))
                else:
                    alike[each.violation, each.slot, lines].append(each)
            elif each.violation not in unreported and not is_raced:
                alike[each.row].append(each)
        for group in alike.values():
            yield self._race(group, why_fills) if group[0].violation in _RACES else self._fact(group[0])

    def stops(self, max_steps: int) -> Iterator[Fact]:
        if self.outcome.interruption:
            yield self._interrupted(self.outcome.interruption)
        elif self.outcome.status == Stop.OUT_OF_STEPS:
            yield facts.StepLimit(max_steps=max_steps, trace=self._trace(self.outcome.last_site, 0))
        elif self.outcome.status not in (Stop.FINISHED, Stop.ENDLESS):
            yield facts.EngineLimit(trace=self._trace(self.outcome.last_site, 0))

    def _interrupted(self, interruption: engine.Interruption) -> Fact:
        """Threads that run come before those that wait, since they are what the others wait for."""
        counts: Counter[tuple[int, bool]] = Counter()
        traces = {}
        for (site, waits), count in interruption.threads.items():
            trace = self._trace(site, 0)
            key = trace.place.line if trace.place else 0, waits
            counts[key] += count
            traces[key] = trace
        places = sorted(counts, key=lambda key: (key[1], -counts[key]))[:_PLACES_NAMED]
        return facts.Interrupted(
            finished_blocks=interruption.finished_blocks,
            threads=tuple(facts.StoppedThreads(counts[place], *place) for place in places if place[0]),
            trace=traces[places[0]] if places else Trace.on_host(self.launch.stack),
        )

    def raised(self) -> Fact | None:
        """Who first set the variable in which a Python kernel leaves its exception, and where."""
        writes = [each for each in self.detections if each.violation == Violation.WATCHED]
        if not writes:
            return None
        common = self._common(writes[0])
        common.update(access=None, occurrences=sum(each.occurrences for each in writes))
        return Fact(kind="device_assert", **common)

    def counts(self) -> Counts | None:
        """They take over the outcome's table, which may have millions of entries."""
        slots, table = self.outcome.slots, self.outcome.tallies
        numbers, pairs = _numbered(slots * len(self.sites) + table[0])
        if internal := [slot for slot in {pair // len(self.sites) for pair in pairs} if self._is_internal(slot)]:
            is_users = ~np.isin(slots, internal)
            table = table.compress(is_users, axis=1)
            numbers, pairs = _numbered(slots[is_users] * len(self.sites) + table[0])
        if not pairs:
            return None
        table[0] = numbers
        return Counts([self._group(*divmod(pair, len(self.sites))) for pair in pairs], table)

    def _is_internal(self, slot: int) -> bool:
        return slot in self.memory.buffers and self.memory.buffers[slot].kind is Kind.INTERNAL

    def _group(self, slot: int, number: int) -> Group:
        site = self.sites[number]
        space, target = self._target(slot)
        role = self.symbols.host_roles.get(site.instruction, HostRole.DATA)
        return Group(*self.symbols.line_of(site.instruction), site.access or "read", space or "global", target, role)

    # One fact

    def _fact(self, detection: Detection) -> Fact:
        common = self._common(detection)
        detail = detection.address
        instruction = self.sites[detection.site].instruction
        identity = self.sites[detection.site].function.name, instruction.line
        match detection.violation:
            case Violation.OUT_OF_BOUNDS:
                return self._invalid_access(self.sites[detection.site], common)
            case Violation.PAST_AXIS:
                return facts.InvalidAccess.through(self._subscript(detection), **common)
            case Violation.NEGATIVE_INDEX:
                return facts.NegativeIndex(subscript=self._subscript(detection), **common)
            case Violation.UNWRITTEN:
                buffer = common["access"].buffer
                return facts.UnwrittenRead(
                    instruction=identity, filled_bytes=buffer.filled_bytes if buffer else 0, **common
                )
            case Violation.ABSENT_LANE:
                return facts.AbsentLane(instruction=identity, lane=detail % 32, has_left=detail >= 32, **common)
            case Violation.BAD_TEXTURE:
                return bad_texture(self.launch, instruction, detail, common)
            case Violation.OUTSIDE_SURFACE:
                return outside_surface(self.launch, detection.slot, detail, common)
            case Violation.ASSERTION:
                return facts.FailedAssertion(condition=string_in(self.memory.owner(detail), detail), **common)
            case Violation.TRAP:
                lacks_launch = self.launch.kernel.uses_grid_barrier and not self.launch.is_cooperative
                is_users = self.launch.kernel.module.source.is_own(instruction.location.file)
                return facts.Trap(lacks_cooperative_launch=lacks_launch and not is_users, **common)
            case Violation.DIVERGENT_WARP:
                return facts.SplitBarrier(self.sites[detail].location.line, True, **common)
            case Violation.DIVERGENT_BLOCK:
                return facts.SplitBarrier(self.sites[detail].location.line, False, severity="warning", **common)
            case Violation.EXITED_BEFORE_BARRIER:
                return self._missed_barrier(detection, common)
            case Violation.DEADLOCK:
                return facts.Deadlock(mask=detail, unit=_AWAITED.get(instruction.opcode, "block"), **common)
            case Violation.ENDLESS_LOOP if instruction.name.startswith("barrier.cluster"):
                return facts.Deadlock(unit="cluster", **common)
            case Violation.ENDLESS_LOOP:
                return self._endless_loop(self.sites[detection.site], detail, common)
        if detection.violation in _WITH_DETAIL:
            return _WITH_DETAIL[detection.violation](detail, **common)
        if detection.violation in _PLAIN:
            return _PLAIN[detection.violation](**common)
        return hopper_fact(self.launch, detection, common)

    def _common(self, detection: Detection) -> Common:
        who = self.outcome.decode(detection.epoch)
        site = self.sites[detection.site]
        return {
            "trace": self._trace(detection.site, detection.origin),
            "thread": who.thread,
            "block": who.block,
            "occurrences": detection.occurrences,
            "access": self._access(detection) if site.access else None,
            "is_in_library": not site.is_users,
        }

    def _access(self, detection: Detection) -> Access:
        site = self.sites[detection.site]
        space, target = self._target(detection.slot)
        if target:
            offset = detection.address - int(self.memory.regions["base"][detection.slot])
            return Access(site.access, site.size, space, target, offset)
        space = declared_space(site.instruction)
        return Access(site.access, site.size, _SPACE_NAMES.get(space, space), None, detection.address)

    def _invalid_access(self, site: Site, common: Common) -> Fact:
        access = common["access"]
        if not access.target and access.space in ("global", "generic") and (host := self._host_range(access.offset)):
            return facts.InvalidAccess(reason=Reason.HOST_POINTER, host_range=host, **common)
        reason = access.why_invalid()
        if access.target and reason != Reason.FREED:
            reason = why_overrun(site, access.space) or reason
        return facts.InvalidAccess(reason=reason, **common)

    def _subscript(self, detection: Any) -> Subscript:
        check, *words = self.outcome.subscripts[detection.row].tolist()
        return self.symbols.index_checks.subscript(check, words)

    def _endless_loop(self, branch: Site, polled: int, common: Common) -> Fact:
        """`polled` is the address of the word that the loop polls, if it polls one."""
        buffer = self.memory.owner(polled)
        if buffer is self.outcome.program.workspace:  # cooperative groups wait for the grid in a loop of their own
            return facts.Deadlock(unit="grid", **common)
        reason = why_endless(branch)
        if not reason and self.outcome.has_read_global and (self.launch.may_overlap or self.launch.chosen_blocks):
            return facts.WaitsForOthers(is_for_host=bool(buffer and buffer.is_on_host), **common)
        _, target = self._target(buffer.slot if buffer else (polled + HALF_SLOT) >> SLOT_SHIFT)
        return facts.EndlessLoop(polled=target, reason=reason, **common)

    def _missed_barrier(self, detection: Detection, common: Common) -> Fact:
        """To return before a barrier is harmless. To go round it, and on with the others' code, is undefined."""
        last = self._earlier_site(detection) - 1
        if last >= 0 and went_round(self.launch.kernel, self.sites[detection.site], self.sites[last]):
            line = self.sites[last].location.line
            return facts.MissedBarrier(line, severity="warning", reason=Reason.SKIPPED_BARRIER, **common)
        return facts.MissedBarrier(None, severity="info", reason=Reason.LEFT_BEFORE_BARRIER, **common)

    def _races_with_fill(self, race: Detection) -> bool:
        has_fill = is_fill(self.sites[race.site]) or is_fill(self.sites[self._earlier_site(race)])
        return has_fill and bool(UNORDERED_RACES >> race.violation & 1)

    def _at_faulty_side(self, race: Any, reason: Reason) -> Any:
        """With the copy second if that should have waited, and else first, whichever the engine ran first."""
        site = self._earlier_site(race)
        if is_fill(self.sites[race.site if reason == Reason.STAGE_IN_USE else site]):
            return race
        other = race.epoch | race.site << self.outcome.site_shift
        return SimpleNamespace(**vars(race) | {"site": site, "epoch": race.other, "other": other, "origin": 0})

    def _race(self, alike: list[Detection], why_fills: Reason) -> Fact:
        first = alike[0]
        hazards = tuple(Hazard.in_order(*self._sides(each), self._access(each), each.occurrences) for each in alike)
        common = self._common(first)
        common["occurrences"] = sum(hazard.occurrences for hazard in hazards)
        common["is_in_library"] &= not self.sites[self._earlier_site(first)].is_users
        reason, severity = _RACES[first.violation]
        earlier = self.sites[self._earlier_site(first)]
        if self._races_with_fill(first):
            reason = why_fills
        elif severity == "error" and reason not in (Reason.MISSING_PROXY_FENCE, Reason.NARROW_SCOPE):
            reason = why_raced(earlier, hazards[0]) or (None if earlier.actor else reason)
        return facts.Race(
            reason=reason, severity=severity, hazards=hazards, related=self._narrow_fence(first), **common
        )

    def _narrow_fence(self, race: Detection) -> Place | None:
        """The fence that a race between blocks lacks, if it is there with too narrow a scope."""
        first, second = self._sides(race)
        if race.violation not in (Violation.NO_RELEASE, Violation.NO_ACQUIRE) or first.block == second.block:
            return None
        is_release = race.violation == Violation.NO_RELEASE
        site = self.sites[self._earlier_site(race) if is_release else race.site]
        scopes = Trait.BLOCK_SCOPE if are_in_one_cluster(self.launch, first, second) else NARROW_SCOPES
        fence = self.symbols.roles.narrow_fence(site.instruction, is_release, scopes)
        return self.launch.trace([(site.function, fence)]).place if fence else None

    def _earlier_site(self, detection: Detection) -> int:
        return self.outcome.decode(detection.other).site

    def _sides(self, race: Detection) -> tuple[Side, Side]:
        def side(epoch: int, site: int) -> Side:
            who = self.outcome.decode(epoch)
            trace = self._trace(site, race.origin if site == race.site else 0)
            return Side(self.sites[site].access, trace.place, who.thread, who.block)

        return side(race.other, self._earlier_site(race)), side(race.epoch, race.site)

    def _target(self, slot: int) -> tuple[str | None, Target | None]:
        """With the name of its space."""
        if slot not in self._targets:
            self._targets[slot] = self._find_target(slot)
        return self._targets[slot]

    def _find_target(self, slot: int) -> tuple[str | None, Target | None]:
        if 0 < slot <= len(self.symbols.shared):
            symbol, address, size, _ = self.symbols.shared[slot - 1]
            name = self.launch.kernel.module.source.variable_name(symbol)
            return "shared", Target(name, size or self.launch.dynamic_shared, None, address, is_dynamic=not size)
        if not (buffer := self.memory.buffers.get(slot)):
            return None, None
        if buffer.space == Space.GLOBAL:
            return "global", Target.of(buffer, self.launch)
        return buffer.space.name.lower(), Target(buffer.description, buffer.size)

    def _trace(self, number: int, origin: int) -> Trace:
        """`origin` is one more than the user's last call, which stands in for a site inside a library's function."""
        if (number, origin) not in self._traces:
            sites = [self.sites[number]]
            if origin and not sites[0].is_users:
                sites.append(self.sites[origin - 1])
            self._traces[number, origin] = self.launch.trace([(site.function, site.instruction) for site in sites])
        return self._traces[number, origin]
