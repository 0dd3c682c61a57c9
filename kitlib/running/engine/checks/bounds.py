"""Whether an access lies inside the buffer that its pointer came from."""

from kitlib.running.cuda.regions import (
    SHARED_SLOTS,
    Region,
    Space,
)
from kitlib.running.engine.native.intrinsics import inlined, native, words
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.sites import WRITES, SiteRecord, Trait
from kitlib.running.engine.state.views import region_of
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker

_NEAR = 1 << 30


@inlined
def check_bounds(worker: Worker, site: SiteRecord, region: Region, slot: int, frame: int, offset: int) -> int:
    """Gives the Violation."""
    is_stale_shared_array = worker.launch.shared_slots < slot < SHARED_SLOTS
    if offset < 0 or offset > region.size - site.size or is_stale_shared_array:
        return Violation.OUT_OF_BOUNDS
    if region.space == Space.CONSTANT and WRITES >> site.kind & 1:
        return Violation.OUT_OF_BOUNDS
    if region.space == Space.LOCAL:
        end = region.position + region.size
        end_of_bitmap = region.bitmap_position + 4 * (end + 31 >> 5) if region.bitmap_position else 0
        if frame < 0 or 16 * frame + max(end, end_of_bitmap) > worker.launch.stack_bytes:
            return Violation.OUT_OF_BOUNDS
        if site.flags & Trait.MODIFIES:
            return Violation.LOCAL_ATOMIC
    start = region.base if region.space == Space.GLOBAL else 0  # the host may register memory that starts anywhere
    if (start + offset) & (site.size - 1):
        return Violation.MISALIGNED
    return Violation.NONE


@native
def slot_to_blame(worker: Worker, site: SiteRecord, slot: int, address: int) -> int:
    """For an address outside the buffer of its slot. A wild 64-bit index reaches the slots of other buffers.

    So a far address is the buffer's only if the site's pointer must have come from it, or, where that is unknown, if a
    32-bit index could lead there. Otherwise it is in no buffer: slot 0.
    """
    region = region_of(worker, slot)
    offset = address - region.base
    if region.base and -_NEAR <= offset <= region.size + _NEAR:
        return slot
    if site.pointer_position >= 0:
        own = slot_of(worker, words(worker.launch.parameters + site.pointer_position)[0])
        if own >= SHARED_SLOTS and region_of(worker, own).base:
            return own
    reach = max(site.size, 4) << 31
    return slot if region.in_frame or -reach <= offset <= region.size + 2 * reach else 0
