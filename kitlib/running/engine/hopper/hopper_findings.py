"""Reads what Hopper's checks detect as facts. `common` has the fields that all facts have."""

from typing import Any

from kitlib.case.reasons import Reason
from kitlib.running.cuda.launch import Launch
from kitlib.running.engine.codegen.symbols import Site
from kitlib.running.engine.hopper.records import HIGHEST_RANK, CopyFault
from kitlib.running.engine.state.sites import Actor
from kitlib.running.engine.state.violations import Detection, Violation
from kitlib.running.findings import facts
from kitlib.running.findings.facts import Fact, Hazard, Side

_COPY_FAULTS = {
    CopyFault.SIZE: "A bulk copy's size must be a multiple of 16 bytes that fits in shared memory, not {size:,}",
    CopyFault.MAP_IN_LOCAL_MEMORY: "The tensor map is a copy in local memory: declare the parameter __grid_constant__",
    CopyFault.INVALID_MAP: "The tensor map holds nothing that cuTensorMapEncodeTiled would make",
    CopyFault.WRONG_RANK: "The tensor map has another number of dimensions than the copy has coordinates",
    CopyFault.UNALIGNED_CORNER: "A tensor copy's first coordinate must stand for a multiple of 16 bytes",
    CopyFault.NEGATIVE_CORNER: "A tensor copy to global memory cannot have a negative coordinate",
    CopyFault.UNALIGNED_TILE: "A tensor copy's place in shared memory must be a multiple of 128 bytes",
    CopyFault.WRONG_ELEMENT: "A tensor copy cannot make this reduction on the map's type of element",
}
_UNSUPPORTED_MAP = (
    "A tensor map that is interleaved, or that skips elements along its first axis, is not supported by the CPU "
    "engine, so the rest was not checked."
)


def hopper_fact(launch: Launch, detection: Detection, common: dict[str, Any]) -> Fact:
    detail = detection.address
    match detection.violation:
        case Violation.BEFORE_BLOCK_STARTS:
            return facts.AbsentBlock(reason=Reason.BLOCK_NOT_STARTED, **common)
        case Violation.AFTER_BLOCK_LEAVES:
            return facts.AbsentBlock(reason=Reason.BLOCK_HAS_LEFT, **common)
        case Violation.BAD_RANK:
            common["access"] = common["access"]._replace(offset=None)
            rank = detail if detail < HIGHEST_RANK else None
            return facts.RankPastCluster(rank=rank, cluster_size=launch.cluster_size, **common)
        case Violation.STALLED_TRANSACTION:
            barrier = common.pop("access").target
            expected, sent = divmod(detail, 2**32)
            return facts.StalledTransaction(barrier=barrier, expected_bytes=expected, sent_bytes=sent, **common)
        case Violation.BEFORE_DEPENDENCY:
            return _early_access(launch, detection, common)
    size, fault = divmod(detail, 256)
    if fault == CopyFault.UNSUPPORTED_MAP:
        return facts.Finding("tool_error", _UNSUPPORTED_MAP, reason=Reason.UNSUPPORTED, **common)
    message = _COPY_FAULTS[CopyFault(fault)].format(size=size)
    return facts.Finding("hardware_exception", message, reason=Reason.INVALID_BULK_COPY, **common)


def _early_access(launch: Launch, detection: Detection, common: dict[str, Any]) -> Fact:
    previous = launch.previous_accesses[detection.other]
    first = Side(previous.kind, previous.place, block=previous.block)
    second = Side(common["access"].kind, common["trace"].place, common["thread"], common["block"])
    hazard = Hazard.in_order(first, second, common["access"], detection.occurrences)
    return facts.Race(reason=Reason.BEFORE_DEPENDENCY, hazards=(hazard,), **common)


def are_in_one_cluster(launch: Launch, one: Side, other: Side) -> bool:
    sides = zip(one.block or (), other.block or (), launch.explicit_cluster or (1, 1, 1), strict=True)
    return all(first // size == second // size for first, second, size in sides)


def is_fill(site: Site) -> bool:
    """Whether it is a bulk copy's write to shared memory."""
    return site.actor == Actor.BULK_LOAD and site.access == "write"


def why_fills_race(violations: set[int]) -> Reason:
    """From all that a launch has shown. Consumers that do not wait race with the later copies too."""
    if Violation.EARLY_READ in violations:
        return Reason.LOAD_IN_FLIGHT
    return Reason.STAGE_IN_USE if Violation.RACING_REFILL in violations else Reason.UNORDERED_COPY


def why_raced(earlier: Site, hazard: Hazard) -> Reason | None:
    """Of a harmful race, if an Actor or a cluster has a part in it."""
    is_shared = hazard.where.space == "shared"
    is_one_block = hazard.first.block == hazard.second.block
    if earlier.actor == Actor.BULK_LOAD and (is_shared or is_one_block):
        return Reason.LOAD_IN_FLIGHT
    if earlier.actor and is_one_block:
        return Reason.PRODUCT_IN_FLIGHT if earlier.actor == Actor.PRODUCT else Reason.STORE_IN_FLIGHT
    return Reason.ACROSS_CLUSTER if is_shared and not is_one_block else None


def why_endless(branch: Site) -> Reason | None:
    """If the last thing that the loop looks at is an mbarrier."""
    body = branch.function.body or []
    looks = (
        step for step in reversed(body[: body.index(branch.instruction)]) if step.opcode in ("mbarrier", "ld", "atom")
    )
    last = next(looks, None)
    return Reason.STALLED_PHASE if last and not {"try_wait", "test_wait"}.isdisjoint(last.modifiers) else None


def why_overrun(site: Site, space: str | None) -> Reason | None:
    if not site.actor:
        return None
    is_through_map = space != "shared" and "tensor" in site.instruction.modifiers
    return Reason.TENSOR_MAP_OVERRUN if is_through_map else Reason.BULK_OVERRUN
