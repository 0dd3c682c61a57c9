"""What a launch with programmatic stream serialization may overlap: the last kernels of its own stream."""

from collections.abc import Iterator, Sequence

import numpy as np

from kitlib.running.cuda.launch import PreviousAccess
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.streams.order import Operation
from kitlib.running.ptx.analysis import control_flow
from kitlib.running.ptx.syntax import Instruction

_LONGEST_CHAIN = 4
"""How many kernels it is held against, so that a long chain takes linear time."""


def previous_accesses(pending: Sequence[Operation]) -> Iterator[PreviousAccess]:
    """Those of the previous kernel, and of the one before any that may let its dependents start before it waits."""
    for previous in reversed(pending[-_LONGEST_CHAIN:]):
        if not previous.launch:
            return
        kernel = previous.launch.kernel
        yield from _accesses(previous, lets_them_start=bool(_controls(kernel, "launch_dependents")))
        if not previous.launch.is_dependent or _waits_first(kernel):
            return


def _controls(kernel: Kernel, action: str) -> list[Instruction]:
    steps = kernel.reach.instructions()
    return [step for step in steps if step.opcode == "griddepcontrol" and action in step.modifiers]


def _waits_first(kernel: Kernel) -> bool:
    """False only where that is certain, since one thread may wait for all, or wait inside a function."""
    waits = _controls(kernel, "wait")
    body = set(kernel.entry.body or [])
    if not waits or not body.issuperset(waits):
        return bool(waits)
    after = {step for wait in waits for step in control_flow.following(kernel.entry, wait)}
    return after.issuperset(body.intersection(_controls(kernel, "launch_dependents")))


def _accesses(previous: Operation, lets_them_start: bool) -> Iterator[PreviousAccess]:
    """Unless that kernel lets its dependents start early, its threads have ended, and only its writes may be late."""
    for footprint in previous.footprints:
        origin = footprint.origin(footprint.start)
        if origin and not footprint.buffer.freed and (lets_them_start or footprint.access != "read"):
            flags = footprint.flags(footprint.start, footprint.stop)
            bitmap = None if flags.all() else np.packbits(flags, bitorder="little").tobytes()
            yield PreviousAccess(
                footprint.buffer.address + footprint.start, len(flags), bitmap, footprint.access, *origin
            )
