"""Runs a launch that takes locks or draws tickets once more, from its last block and warp.

Who wins such a contest decides what is ordered, so the first winner's missing acquire shows only if another wins.
"""

from dataclasses import replace

from kitlib.errors import KitlibError
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Memory
from kitlib.running.cuda.results import Result
from kitlib.running.engine.codegen.probes import Probe
from kitlib.running.engine.codegen.program import Program
from kitlib.running.engine.outcome import result_of
from kitlib.running.findings.facts import Access, Race
from kitlib.running.replay import sandbox
from kitlib.running.replay.inputs import Inputs

_MAX_STEPS = 10**8
"""Blocks that wait for those before them may never end in this order, which says nothing against them."""


def run_in_reverse(launch: Launch, result: Result, inputs: Inputs) -> None:
    """Adds the races of that order, if the first had no error. The first run's results stand."""
    program = launch.kernel.compiled.get(Program)
    if not program or not program.has_contests:
        return
    has_rivals = launch.blocks_to_run > 1 or launch.thread_count > 32
    if not has_rivals or any(fact.severity == "error" for fact in result.findings):
        return
    try:
        recording = inputs.recording()
    except KitlibError:
        return
    with sandbox.restored(recording) as again:
        again.launch.is_reversed = True
        outcome = again.run(again.program(Probe)[0], max_steps=_MAX_STEPS)
        found = result_of(again.launch, outcome, _MAX_STEPS).findings
    memory = launch.kernel.module.device.memory
    for race in found:
        if isinstance(race, Race) and race.severity == "error" and race.access:
            hazards = tuple(hazard._replace(where=_in(memory, hazard.where)) for hazard in race.hazards)
            result.findings.append(replace(race, access=_in(memory, race.access), hazards=hazards, is_reversed=True))


def _in(memory: Memory, access: Access) -> Access:
    """With the launch's own buffer in place of its copy."""
    if not access.target or not access.buffer:
        return access
    return access._replace(target=access.target._replace(buffer=memory.owner(access.buffer.address)))
