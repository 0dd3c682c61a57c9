"""What each Violation is in the frames: its kind, severity, reason and message."""

from typing import NamedTuple

from kitlib.case.reasons import Reason
from kitlib.running.engine.state.violations import Violation


class Wording(NamedTuple):
    """outcome.py fills in the message's fields."""

    kind: str
    message: str
    reason: Reason | None = None
    severity: str = "error"


_RACE = "Race on {name} in {space} memory: nothing orders {first} and {second}"

WORDINGS = {
    Violation.OUT_OF_BOUNDS: Wording("invalid_access", "Invalid {access}"),
    Violation.PAST_AXIS: Wording("invalid_access", "Invalid {access}"),
    Violation.MISALIGNED: Wording("misaligned_access", "Misaligned {access}"),
    Violation.LOCAL_ATOMIC: Wording(
        "invalid_access", "An atomic on a local variable: only global and shared memory take one", Reason.LOCAL_ATOMIC
    ),
    Violation.UNWRITTEN: Wording("uninitialized_read", "Uninitialised {access}: nothing has written it"),
    Violation.ASSERTION: Wording("device_assert", "Assertion `{assertion}` failed"),
    Violation.TRAP: Wording("hardware_exception", "The thread ran into a trap instruction"),
    Violation.STACK_OVERFLOW: Wording("hardware_exception", "Stack overflow: calls nest too deeply"),
    Violation.BAD_CALL: Wording("hardware_exception", "Call or jump through a pointer that leads to no such code"),
    Violation.BAD_FREE: Wording(
        "invalid_free", "free() of a pointer that malloc() did not give, or that was freed before"
    ),
    Violation.RACE: Wording("race", _RACE),
    Violation.NO_RELEASE: Wording(
        "race",
        _RACE + ". A flag or a lock passes between them, but no fence of a wide enough scope comes before it is set",
        Reason.MISSING_RELEASE,
    ),
    Violation.NO_ACQUIRE: Wording(
        "race",
        _RACE + ". A flag or a lock passes between them, but no fence of a wide enough scope comes after it is read",
        Reason.MISSING_ACQUIRE,
    ),
    Violation.NARROW_SCOPE: Wording(
        "race", _RACE + ", which are in different blocks while one is atomic only in its own", Reason.NARROW_SCOPE
    ),
    Violation.IN_FLIGHT: Wording(
        "race",
        "Race on {name} in {space} memory: {second} comes before the asynchronous copy on line {line} is waited for",
        Reason.ASYNC_COPY,
    ),
    Violation.READ_ONLY_WRITTEN: Wording(
        "race",
        "Race on {name} in {space} memory between {first} and {second}: the read goes through the read-only cache, "
        "which need not see any write of the same launch",
        Reason.READ_ONLY_CACHE,
    ),
    Violation.SAME_VALUE: Wording("race", _RACE + ", but they write the same value", Reason.SAME_VALUE, "info"),
    Violation.PEEK: Wording(
        "race", _RACE + ", but the read only peeks before an atomic of its own", Reason.PEEK_BEFORE_ATOMIC, "info"
    ),
    Violation.LAST_BLOCK: Wording(
        "race",
        "{name} in {space} memory passes from {first} to {second} with no fence after the counter that picks the "
        "last to arrive. That works on today's cards, but a __threadfence() there would make it certain",
        Reason.LAST_BLOCK,
        "info",
    ),
    Violation.DIVERGENT_WARP: Wording(
        "barrier", "Threads of one warp wait at different barriers, here and on line {other}", Reason.SPLIT_BARRIER
    ),
    Violation.DIVERGENT_BLOCK: Wording(
        "barrier",
        "Warps of one block wait at different barriers, here and on line {other}",
        Reason.SPLIT_BARRIER,
        "warning",
    ),
    Violation.BAD_BARRIER_NUMBER: Wording(
        "barrier", "A block has barriers 0 to 15, and no barrier {detail}", Reason.INVALID_BARRIER
    ),
    Violation.BAD_BARRIER_COUNT: Wording(
        "barrier", "A barrier's count must be a positive multiple of 32 threads, not {detail}", Reason.INVALID_BARRIER
    ),
    Violation.UNEQUAL_BARRIER_COUNTS: Wording(
        "barrier", "This barrier counts {detail} threads, but other warps gave it another count", Reason.INVALID_BARRIER
    ),
    Violation.OUTSIDE_MASK: Wording("barrier", "The calling thread is not in its own mask, {detail:#010x}"),
    Violation.ABSENT_LANE: Wording(
        "barrier", "A shuffle reads lane {detail}, which takes no part, so the value is undefined", severity="info"
    ),
    Violation.PARTIAL_WARP: Wording(
        "barrier", "A tensor-core instruction needs its whole warp, but only the lanes {detail:#010x} run it"
    ),
    Violation.DEADLOCK: Wording("barrier", "Deadlock: some of {awaited} never come here", Reason.DEADLOCK),
    Violation.ENDLESS_LOOP: Wording("hang", "This loop never ends: no thread is left that could change {watched}"),
    Violation.UNFORESEEN_WRITE: Wording(
        "tool_error",
        "The CPU engine could not follow the address of this {access}, so races in that buffer were not checked. "
        "Pass the pointer to the kernel whole, as a parameter.",
    ),
}
