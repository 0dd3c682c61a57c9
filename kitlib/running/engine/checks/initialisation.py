"""Whether what an access reads was ever written."""

from kitlib.running.engine.native.intrinsics import inlined
from kitlib.running.engine.state.bitmaps import written_bytes
from kitlib.running.engine.state.sites import SiteRecord, Trait


@inlined
def reads_unwritten(site: SiteRecord, bitmap: int, offset: int) -> bool:
    written = written_bytes(bitmap, offset, site.size)
    if site.flags & Trait.ONLY_COPIES and written:  # a copy of a struct may take its padding along
        return False
    return site.needed & ~written != 0
