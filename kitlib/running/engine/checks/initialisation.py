"""Whether what an access reads was ever written."""

from kitlib.running.engine.native.intrinsics import inlined
from kitlib.running.engine.state.bitmaps import written_bytes
from kitlib.running.engine.state.sites import SiteRecord, Trait
from kitlib.running.engine.state.worker import Worker


@inlined
def reads_unwritten(worker: Worker, site: SiteRecord, bitmap: int, offset: int) -> bool:
    written = written_bytes(bitmap, offset, site.size)
    if site.flags & Trait.ONLY_COPIES and written:  # a copy of a struct may take its padding along
        return False
    worker.unwritten_bytes = site.needed & ~written
    return worker.unwritten_bytes != 0
