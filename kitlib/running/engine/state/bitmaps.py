"""Which bytes of a buffer were written. A bitmap has a bit for each byte; with none, all were."""

from kitlib.running.engine.native.intrinsics import atomic_or, halfwords, inlined
from kitlib.running.engine.state.shadow import Shadow
from kitlib.running.engine.state.worker import Worker


@inlined
def written_bytes(bitmap: int, offset: int, size: int) -> int:
    everything = (1 << size) - 1
    if not bitmap:
        return everything
    return (halfwords(bitmap)[offset >> 5] >> (offset & 31)) & everything


@inlined
def is_written(bitmap: int, offset: int, size: int) -> bool:
    return written_bytes(bitmap, offset, size) == (1 << size) - 1


@inlined
def extend_written_prefix(shadow: Shadow, most_bytes: int) -> None:
    """Adds the written bytes that follow the prefix. `most_bytes` is a multiple of 32, or the buffer's size."""
    prefix = shadow.written_prefix if shadow.written else shadow.size
    end = min(prefix + most_bytes, shadow.size)
    while prefix < end and is_written(shadow.written, prefix, min(32, end - prefix)):
        prefix = min(prefix + 32, end)
    shadow.written_prefix = prefix


@inlined
def mark_written(bitmap: int, offset: int, size: int) -> None:
    if bitmap:
        halfwords(bitmap)[offset >> 5] |= ((1 << size) - 1) << (offset & 31)


@inlined
def mark_written_by(worker: Worker, bitmap: int, offset: int, size: int) -> None:
    """For memory that may be global, where a team's workers write neighbouring bits."""
    if not worker.is_in_team:
        mark_written(bitmap, offset, size)
    elif not is_written(bitmap, offset, size):
        atomic_or(bitmap + 4 * (offset >> 5), ((1 << size) - 1) << (offset & 31))
