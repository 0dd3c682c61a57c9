"""A reading phase lasts from one barrier of a block to the next, and has no code that could write shared memory.

No read of shared memory can race in it, and that next barrier orders them all. So the written part of each shared array
is read as an input is, with no priors. codegen/write_targets.py finds the barriers that start one.
"""

from kitlib.running.cuda.regions import Space
from kitlib.running.engine.native.intrinsics import inlined, native
from kitlib.running.engine.state.bitmaps import extend_written_prefix
from kitlib.running.engine.state.sites import SiteRecord
from kitlib.running.engine.state.views import region_at, site_at
from kitlib.running.engine.state.worker import Worker


@native
def start_reading_phase(worker: Worker) -> None:
    for slot in range(1, worker.shared_slots + 1):
        region = region_at(worker.regions, slot)
        extend_written_prefix(region, region.size)
    worker.is_reading = 1
    worker.first_reader = worker.site_count
    worker.last_reader = 0


@inlined
def try_to_read_as_input(worker: Worker, site: SiteRecord, index: int, size: int) -> bool:
    """Whether the site's cell `index` can be read so. If it can, the kernel passes the site's next reads by itself."""
    if not worker.is_reading:
        return False
    cells = region_at(site.region, 0).written_prefix // size
    if index >= cells:
        return False
    site.input_granules = cells
    worker.first_reader = min(worker.first_reader, site.number)
    worker.last_reader = max(worker.last_reader, site.number)
    return True


@native
def end_reading_phase(worker: Worker) -> None:
    if not worker.is_reading:
        return
    worker.is_reading = 0
    for number in range(worker.first_reader, worker.last_reader + 1):
        site = site_at(worker.sites, number)
        if site.input_granules and region_at(site.region, 0).space == Space.SHARED:
            site.input_granules = 0
