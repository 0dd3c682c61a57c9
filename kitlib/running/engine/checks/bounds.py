"""Whether an access lies inside the buffer that its pointer came from."""

from kitlib.running.cuda.regions import (
    SHARED_SLOTS,
    Region,
    Space,
)
from kitlib.running.engine.native.intrinsics import inlined
from kitlib.running.engine.state.sites import WRITES, SiteRecord, Trait
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker


@inlined
def check_bounds(worker: Worker, site: SiteRecord, region: Region, slot: int, frame: int, offset: int) -> int:
    """Gives the Violation."""
    is_stale_shared_array = worker.shared_slots < slot < SHARED_SLOTS
    if offset < 0 or offset > region.size - site.size or is_stale_shared_array:
        return Violation.OUT_OF_BOUNDS
    if region.space == Space.CONSTANT and WRITES >> site.kind & 1:
        return Violation.OUT_OF_BOUNDS
    if region.space == Space.LOCAL:
        end = region.position + region.size
        end_of_bitmap = region.written + 4 * (end + 31 >> 5) if region.written else 0
        if frame < 0 or 16 * frame + max(end, end_of_bitmap) > worker.stack_bytes:
            return Violation.OUT_OF_BOUNDS
        if site.flags & Trait.MODIFIES:
            return Violation.LOCAL_ATOMIC
    if offset & (site.size - 1):
        return Violation.MISALIGNED
    return Violation.NONE
