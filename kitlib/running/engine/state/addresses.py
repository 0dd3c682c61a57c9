"""Which buffer an address belongs to."""

from kitlib.running.cuda.regions import (
    FRAME_SHIFT,
    HALF_SLOT,
    HOST_REACH,
    SHARED_SLOTS,
    SLOT_SHIFT,
    SLOTS,
    Region,
)
from kitlib.running.engine.native.intrinsics import inlined, native, words
from kitlib.running.engine.state.views import region_of
from kitlib.running.engine.state.worker import Worker


@native
def _nearest_on_host(worker: Worker, address: int) -> int:
    """The slot of the nearest buffer that lives at a host address, if it is within reach; or 0."""
    slots = words(worker.launch.host_slots)
    low = 0
    high = worker.launch.host_slot_count
    while low < high:
        middle = (low + high) >> 1
        if region_of(worker, slots[middle]).base <= address:
            low = middle + 1
        else:
            high = middle
    nearest = 0
    least_distance = HOST_REACH + 1
    for index in range(max(low - 1, 0), min(low + 1, worker.launch.host_slot_count)):
        region = region_of(worker, slots[index])
        distance = max(region.base - address, address + 1 - region.base - words(worker.launch.host_sizes)[index])
        if distance < least_distance:
            nearest = slots[index]
            least_distance = distance
    return nearest


@inlined
def slot_of(worker: Worker, address: int) -> int:
    """As `Memory.owner`. Slot 0 has no bytes."""
    slot = (address + HALF_SLOT) >> SLOT_SHIFT
    if worker.launch.host_slot_count and 0 <= slot < SHARED_SLOTS:
        return _nearest_on_host(worker, address) or slot
    return slot if 0 <= slot < SLOTS else 0


@inlined
def frame_of(region: Region, address: int) -> int:
    """For a pointer to a device function's local array, where its stack frame lies, in units of 16 bytes."""
    if not region.in_frame:
        return 0
    return (address - region.base + (1 << (FRAME_SHIFT - 1))) >> FRAME_SHIFT
