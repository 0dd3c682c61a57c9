"""What programs and their libraries print: errors, tracebacks, and lines on GPUs, launches and allocations."""

from collections.abc import Sequence

from kitlib.readers.formats.app_log import (
    any_error,
    bfc_dump,
    collectives,
    endings,
    frameworks,
    installation,
    julia,
    memory_summary,
    nearby,
    resources,
    tracebacks,
    xla_buffers,
)
from kitlib.readers.line_patterns import Format, LineReader, Turn

# From the particular to the general, since the earlier pattern wins.
_PARTS = [
    tracebacks,
    julia,
    xla_buffers,
    frameworks,
    installation,
    collectives,
    any_error,
    bfc_dump,
    memory_summary,
    resources,
    nearby,
    endings,
]


def _finish(readers: Sequence[LineReader]) -> None:
    endings.settle(readers)
    bfc_dump.settle(readers)
    memory_summary.settle(readers)


FORMAT = Format(
    "app-log",
    [pattern for part in _PARTS for pattern in part.PATTERNS],
    turn=Turn.ANY_PROGRAM,
    rejoin=julia.join_frames,
    finish=_finish,
)
