"""Keeps each launch's inputs in memory, within a budget, and with `record=True` puts those that fault in the Case."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.reference.gpus import Gpu
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.results import Result
from kitlib.running.findings.facts import Finding
from kitlib.running.findings.suppressions import Policy
from kitlib.running.places import Trace
from kitlib.running.replay.inputs import MAX_CLEAN_LAUNCHES, MAX_KEPT_BYTES, Inputs
from kitlib.running.replay.recording import MAX_LAUNCH_BYTES, RecordedBuffer, encode
from kitlib.running.replay.snapshots import snapshot
from kitlib.units import KIB, MIB, format_bytes

MAX_RUN_BYTES = 256 * MIB
"""Of all that a run records, compressed."""
_WHOLE_BYTES = 16 * MIB
"""Until a run has copied so much, it keeps its buffers whole. After that, the part that a launch has accessed."""
_BYTES_EARNED_BY_A_LAUNCH = 256 * KIB
_BYTES_EARNED_BY_AN_ACCESS = 32
_MOST_HANDED_OVER = 16
_BYTES_HANDED_OVER = 32 * MIB
_BYTES_A_LAUNCH = 4 * KIB  # of Python's own objects

Examiner = Callable[[Launch, Result, Inputs], None]
"""It is called after each launch, and may add to its result. `Inputs.recording` is what it needs to run it again."""


class Budget:
    """What one run holds."""

    def __init__(self) -> None:
        self.recorded_bytes = 0
        self._kept_bytes = 0
        self._copied_bytes = 0
        self._earned_bytes = MAX_KEPT_BYTES
        self._clean: deque[Inputs] = deque()
        self._faulty: deque[Inputs] = deque()
        self._holders: Counter[int] = Counter()
        """By a copy's identity, how many launches share it."""

    def keep(self, inputs: Inputs, result: Result, is_faulty: bool) -> None:
        """Clean launches give way to faulty ones, and the oldest first. Of faulty ones the first stay."""
        accesses = result.counts.total if result.counts else 0
        # So that launches which read a few bytes each of a huge buffer are not slowed by copying it.
        self._earned_bytes += _BYTES_EARNED_BY_A_LAUNCH + _BYTES_EARNED_BY_AN_ACCESS * accesses
        affordable = MAX_KEPT_BYTES if is_faulty else self._earned_bytes - self._copied_bytes
        if not inputs.take(affordable, whole_bytes=_WHOLE_BYTES - (0 if is_faulty else self._copied_bytes)):
            return
        if is_faulty:
            inputs.make_copies()
        else:
            self._copied_bytes += inputs.size
        self._count(inputs, 1)
        (self._faulty if is_faulty else self._clean).append(inputs)
        while self._kept_bytes > MAX_KEPT_BYTES or len(self._clean) > MAX_CLEAN_LAUNCHES:
            dropped = self._clean.popleft() if self._clean else self._faulty.pop()
            self._count(dropped, -1)
            dropped.drop("other launches, later or with findings, have taken their place")

    def _count(self, inputs: Inputs, change: int) -> None:
        size = _BYTES_A_LAUNCH + inputs.size
        for copy in inputs.shared:
            holders = self._holders.pop(id(copy), 0)
            if holders + change:
                self._holders[id(copy)] = holders + change
            if holders and holders + change:  # another launch pays for it
                size -= len(copy)
        self._kept_bytes += change * size


@dataclass
class Recorder:
    records: bool
    saves_pages: bool
    """Whether the backend says what each launch has overwritten, so that nothing need be copied before it."""
    examiners: Sequence[Examiner] = ()
    budget: Budget = field(default_factory=Budget)
    known_memory: list[RecordedBuffer] | None = None
    """Of a core dump's launch: a few pages, scattered over buffers that are too large to copy."""

    def before(self, launch: Launch) -> list[RecordedBuffer] | None:
        """The memory that the launch can reach, if that is needed and is not too much."""
        if self.known_memory is not None:
            return self.known_memory
        if self.records:
            return snapshot(launch, MAX_LAUNCH_BYTES)
        return snapshot(launch, MAX_KEPT_BYTES) if self._needs_snapshot(launch) else None

    def _needs_snapshot(self, launch: Launch) -> bool:
        """The counts of accesses do not show what a kernel frees, or the textures that it uses."""
        return not self.saves_pages or launch.kernel.uses_heap or launch.kernel.uses_textures

    def after(self, launch: Launch, result: Result, gpu: Gpu | None) -> None:
        memory, result.snapshot = result.snapshot, None
        if (twin := result.twin) and twin.inputs and twin.inputs.is_kept and not self.records:
            # The examiners would find the same again, some of them by running the launch.
            result.findings, result.inputs, result.overwritten = [*twin.findings], twin.inputs, None
            return
        inputs = result.inputs = Inputs.of(launch, result, memory, gpu)
        if memory is None and self._needs_snapshot(launch):
            inputs.drop("it can reach more than that")
        if result.has_started and not result.interruption:
            for examine in self.examiners:
                examine(launch, result, inputs)
        is_faulty = bool(result.findings) and any(
            Policy().severity_of(each, launch) != "info" or each.reason == Reason.MADE_NAN for each in result.findings
        )
        if self.records and is_faulty:
            self._record(launch, result, inputs if memory is not None else None)
        self.budget.keep(inputs, result, is_faulty)
        result.overwritten = None

    def _record(self, launch: Launch, result: Result, inputs: Inputs | None) -> None:
        """Puts the recording in the result, or a note of why it cannot."""
        if inputs is None:
            _note_not_recorded(launch, result, f"it can reach over {format_bytes(MAX_LAUNCH_BYTES)} of data")
            return
        data = encode(inputs.recording(with_builds=True))
        if self.budget.recorded_bytes + len(data) > MAX_RUN_BYTES:
            _note_not_recorded(launch, result, f"a run keeps at most {format_bytes(MAX_RUN_BYTES)}, compressed")
            return
        self.budget.recorded_bytes += len(data)
        result.recording = data


def handed_over(case: Case, *, is_for_file: bool = False) -> dict[int, bytes]:
    """The inputs that a child process gives its parent: of the launches with findings, then of the latest.

    Each has its build with names, which only the child can make. That adds about a tenth to a kernel's compile.
    """
    found = case.findings[(case.findings["severity"] != "info") | (case.findings["reason"] == Reason.MADE_NAN)]
    faulty = found["launch_id"].dropna().unique().tolist()[:_MOST_HANDED_OVER]
    encoded = {}
    room = _BYTES_HANDED_OVER
    for launch_id in dict.fromkeys([*faulty, *sorted(case.inputs, reverse=True)[:_MOST_HANDED_OVER]]):
        inputs = case.inputs.get(launch_id)
        if isinstance(inputs, Inputs) and inputs.is_kept and (launch_id in faulty or inputs.size <= room):
            room -= inputs.size
            encoded[launch_id] = encode(inputs.recording(with_builds=True), compresses=is_for_file)
        elif isinstance(inputs, bytes):  # a child's
            encoded[launch_id] = inputs
    return encoded


def _note_not_recorded(launch: Launch, result: Result, why: str) -> None:
    message = f"This launch of {launch.kernel.name} was not recorded: {why}"
    trace = Trace.on_host(launch.stack)
    result.findings.append(
        Finding("other", message, trace=trace, tool="app", severity="info", reason=Reason.NOT_RECORDED)
    )
