"""Whether an access lies inside the buffer that its pointer came from."""

from kitlib.running.cuda.regions import (
    FRAME_SHIFT,
    HALF_SLOT,
    HOST_REACH,
    SHARED_SLOTS,
    SLOT_SHIFT,
    SLOTS,
    Region,
    Space,
)
from kitlib.running.engine.checks.tables import Problem
from kitlib.running.engine.scheduler.native import inlined, native, region_at, words
from kitlib.running.engine.scheduler.sites import WRITES, SiteRecord, Trait
from kitlib.running.engine.scheduler.state import Machine


@native
def _nearest_on_host(machine: Machine, address: int) -> int:
    """The slot of the nearest buffer that lives at a host address, if it is within reach; or 0."""
    slots = words(machine.host_slots)
    low = 0
    high = machine.host_slot_count
    while low < high:
        middle = (low + high) >> 1
        if region_at(machine.regions, slots[middle]).base <= address:
            low = middle + 1
        else:
            high = middle
    nearest = 0
    least_distance = HOST_REACH + 1
    for index in range(max(low - 1, 0), min(low + 1, machine.host_slot_count)):
        region = region_at(machine.regions, slots[index])
        distance = max(region.base - address, address + 1 - region.base - words(machine.host_sizes)[index])
        if distance < least_distance:
            nearest = slots[index]
            least_distance = distance
    return nearest


@inlined
def slot_of(machine: Machine, address: int) -> int:
    """As `Memory.owner`. Slot 0 has no bytes."""
    slot = (address + HALF_SLOT) >> SLOT_SHIFT
    if machine.host_slot_count and 0 <= slot < SHARED_SLOTS:
        return _nearest_on_host(machine, address) or slot
    return slot if 0 <= slot < SLOTS else 0


@inlined
def frame_of(region: Region, address: int) -> int:
    """For a pointer to a device function's local array, where its stack frame lies, in units of 16 bytes."""
    if not region.in_frame:
        return 0
    return (address - region.base + (1 << (FRAME_SHIFT - 1))) >> FRAME_SHIFT


@inlined
def check_bounds(machine: Machine, site: SiteRecord, region: Region, slot: int, frame: int, offset: int) -> int:
    """Gives the Problem."""
    is_stale_shared_array = machine.shared_slots < slot < SHARED_SLOTS
    if offset < 0 or offset > region.size - site.size or is_stale_shared_array:
        return Problem.OUT_OF_BOUNDS
    if region.space == Space.CONSTANT and WRITES >> site.kind & 1:
        return Problem.OUT_OF_BOUNDS
    if region.space == Space.LOCAL:
        end = region.position + region.size
        end_of_bitmap = region.written + 4 * (end + 31 >> 5) if region.written else 0
        if frame < 0 or 16 * frame + max(end, end_of_bitmap) > machine.stack_bytes:
            return Problem.OUT_OF_BOUNDS
        if site.flags & Trait.MODIFIES:
            return Problem.LOCAL_ATOMIC
    if offset & (site.size - 1):
        return Problem.MISALIGNED
    return Problem.NONE
