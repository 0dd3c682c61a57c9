"""Each block has shared arrays of its own, and their slots stand for one block's at a time."""

from kitlib.running.engine.native.intrinsics import inlined
from kitlib.running.engine.state.threads import Block
from kitlib.running.engine.state.views import region_of, shadow_of
from kitlib.running.engine.state.worker import Worker


@inlined
def shared_shadow_words(worker: Worker, block: Block, slot: int) -> int:
    return block.shared + 2 * worker.launch.shared_bytes + 8 * region_of(worker, slot).position


@inlined
def point_to_shared(worker: Worker, block: Block, slot: int) -> None:
    """Makes the slot stand for this block's array."""
    region = region_of(worker, slot)
    shadow = shadow_of(worker, slot)
    shadow.data = block.shared + region.position
    shadow.written = block.shared + region.bitmap_position + region.position // 8 if region.bitmap_position else 0
    shadow.written_prefix = 0
    shadow.words = shared_shadow_words(worker, block, slot)
