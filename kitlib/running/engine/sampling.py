"""`sample=N`: a few blocks of a launch that is too large to run whole."""

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.results import Result
from kitlib.running.engine.codegen.program import Program
from kitlib.running.engine.hopper.launches import blocks_in_order
from kitlib.running.engine.state.sites import Trait
from kitlib.running.findings.facts import EndlessLoop
from kitlib.running.ptx.accesses import declared_space


def choose_blocks(program: Program, launch: Launch, sample: int | None) -> None:
    """The first, the last and an even spread between them; or all, if a block may wait for another.

    A block that is chosen, here or by the user, brings the rest of its cluster.
    """
    count = max(sample or launch.block_count, 2)
    is_sampled = not (launch.block_count <= count or launch.chosen_blocks or launch.is_cooperative)
    if is_sampled and not _polls_memory(program):
        launch.chosen_blocks = [number * (launch.block_count - 1) // (count - 1) for number in range(count)]
    if launch.chosen_blocks:
        launch.chosen_blocks = sorted(blocks_in_order(launch) or ())
        launch.is_sampled |= is_sampled and launch.blocks_to_run < launch.block_count


def allow_for_other_blocks(program: Program, launch: Launch, result: Result) -> None:
    """They might have written any buffer but those that the kernel cannot write, or that the sample only read."""
    groups = result.counts.groups if result.counts else []
    accessed: dict[Buffer, bool] = {}
    for group in groups:
        if group.target and (buffer := group.target.buffer):
            accessed[buffer] = accessed.get(buffer, False) or group.access != "read"
    inputs = program.write_targets.out_of_reach(launch)
    writable = {buffer: buffer not in inputs for buffer in launch.buffers} | accessed
    result.presumed_written = [buffer for buffer, is_written in writable.items() if is_written]
    # They might also have ended a wait. The launch is still told to have been cut short.
    result.findings = [each for each in result.findings if not (isinstance(each, EndlessLoop) and each.polled)]


def _polls_memory(program: Program) -> bool:
    """As the blocks of a single-pass scan do, each for the one before it."""
    reads = (site for site in program.symbols.sites if site.access == "read" and site.flags & Trait.IS_COMPARED)
    return any(declared_space(site.instruction) != "shared" for site in reads)
