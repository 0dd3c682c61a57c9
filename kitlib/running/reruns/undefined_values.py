"""Judges a read of unwritten memory, or of an absent lane, by what becomes of its value."""

from collections import defaultdict
from dataclasses import replace

from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.results import Result
from kitlib.running.engine.state.tags import ORIGINS
from kitlib.running.engine.state.worker import Stop
from kitlib.running.findings.facts import Fact, UndefinedValue
from kitlib.running.replay import sandbox
from kitlib.running.replay.inputs import Inputs
from kitlib.running.replay.recording import Recording
from kitlib.running.reruns.value_follower import ValueFollower

_MOST_RUNS = 4
"""Each follows ORIGINS lines."""
_ENDED = (Stop.FINISHED, Stop.ENDLESS)


def follow_undefined_values(launch: Launch, result: Result, inputs: Inputs) -> None:
    """What cannot be followed keeps the severity that it came with."""
    if not result.findings:
        return
    by_line: dict[object, list[UndefinedValue]] = defaultdict(list)
    for fact in result.findings:
        if isinstance(fact, UndefinedValue):
            by_line[fact.kind, fact.trace.place, fact.access and fact.access.target].append(fact)
    if not by_line or any(fact.reason in (Reason.STEP_LIMIT, Reason.ENGINE_LIMIT) for fact in result.findings):
        return
    try:
        recording = inputs.recording()
    except KitlibError:
        return
    lines = list(by_line.values())[: _MOST_RUNS * ORIGINS]
    judged: dict[int, list[Fact]] = {}
    for start in range(0, len(lines), ORIGINS):
        judged |= _judge(recording, lines[start : start + ORIGINS])
    result.findings[:] = [each for fact in result.findings for each in judged.get(id(fact), [fact])]


def _judge(recording: Recording, lines: list[list[UndefinedValue]]) -> dict[int, list[Fact]]:
    """By a fact's identity, what takes its place. The reads of a line whose value is never used are one note."""
    origins = {fact.instruction: number for number, line in enumerate(lines) for fact in line}
    with sandbox.restored(recording) as again:
        program, follower = again.program(ValueFollower)
        with follower.following(origins) as fates:
            outcome = again.run(program)
    judged: dict[int, list[Fact]] = {}
    for line in lines:
        origin = origins[line[0].instruction]
        if use := fates.get(origin):
            place = again.launch.trace([(use.function, use.instruction)]).place
            judged |= {id(fact): [replace(fact, severity="error", reason=use.reason, related=place)] for fact in line}
        elif origin in fates and outcome.status in _ENDED:
            count = sum(fact.occurrences for fact in line)
            judged |= {id(fact): [] for fact in line}
            judged[id(line[0])] = [replace(line[0], severity="info", reason=Reason.NEVER_USED, occurrences=count)]
    return judged
