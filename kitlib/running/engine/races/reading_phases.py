"""A reading phase lasts from one barrier of a block to the next, and has no code that could write shared memory.

No read of shared memory can race in it, and that next barrier orders them all. So the written part of each shared array
is read as an input is, and leaves no trace in the shadow. codegen/write_targets.py finds the barriers that start one.
"""

from kitlib.running.cuda.regions import Space
from kitlib.running.engine.native.intrinsics import inlined, native
from kitlib.running.engine.state.bitmaps import extend_written_prefix
from kitlib.running.engine.state.sites import SiteCache
from kitlib.running.engine.state.views import cache_of, shadow_at, shadow_of
from kitlib.running.engine.state.worker import Worker


@native
def start_reading_phase(worker: Worker) -> None:
    if worker.launch.remote_access:  # another block may write
        return
    for slot in range(1, worker.launch.shared_slots + 1):
        shadow = shadow_of(worker, slot)
        extend_written_prefix(shadow, shadow.size)
    worker.detector.is_reading = 1
    worker.detector.first_reader = worker.launch.site_count
    worker.detector.last_reader = 0


@inlined
def try_to_read_as_input(worker: Worker, cache: SiteCache, index: int, size: int) -> bool:
    """Whether the site's granule `index` can be read so. If so, the kernel passes the site's next reads by itself."""
    if not worker.detector.is_reading:
        return False
    granules = shadow_at(cache.shadow, 0).written_prefix // size
    if index >= granules:
        return False
    cache.input_granules = granules
    worker.detector.first_reader = min(worker.detector.first_reader, cache.number)
    worker.detector.last_reader = max(worker.detector.last_reader, cache.number)
    return True


@native
def end_reading_phase(worker: Worker) -> None:
    if not worker.detector.is_reading:
        return
    worker.detector.is_reading = 0
    for number in range(worker.detector.first_reader, worker.detector.last_reader + 1):
        cache = cache_of(worker, number)
        if cache.input_granules and shadow_at(cache.shadow, 0).space == Space.SHARED:
            cache.input_granules = 0
