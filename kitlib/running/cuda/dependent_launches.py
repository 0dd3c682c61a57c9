"""What a launch with programmatic stream serialization may overlap: the previous kernel of its own stream."""

from collections.abc import Iterator

import numpy as np

from kitlib.running.cuda.launch import PreviousAccess
from kitlib.running.cuda.streams.order import Operation


def previous_accesses(previous: Operation | None) -> Iterator[PreviousAccess]:
    """Unless that kernel lets its dependents start early, its threads have ended, and only its writes may be late."""
    if not previous or not previous.launch:
        return
    steps = previous.launch.kernel.reach.instructions()
    lets_them_start = any("launch_dependents" in step.modifiers for step in steps)
    for footprint in previous.footprints:
        origin = footprint.origin(footprint.start)
        if origin and not footprint.buffer.freed and (lets_them_start or footprint.access != "read"):
            flags = footprint.flags(footprint.start, footprint.stop)
            bitmap = None if flags.all() else np.packbits(flags, bitorder="little").tobytes()
            yield PreviousAccess(
                footprint.buffer.address + footprint.start, len(flags), bitmap, footprint.access, *origin
            )
