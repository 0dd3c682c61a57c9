"""A reading phase lasts from one barrier of a block to the next, and has no code that could write shared memory.

No read of shared memory can race in it, and that next barrier orders them all. So the written part of each shared array
is read as an input is, with no witnesses. codegen/write_targets.py finds the barriers that start one.
"""

from kitlib.running.cuda.regions import Space
from kitlib.running.engine.checks.initialisation import extend_written_prefix
from kitlib.running.engine.scheduler.native import inlined, native, region_at, site_at
from kitlib.running.engine.scheduler.sites import SiteRecord
from kitlib.running.engine.scheduler.state import Machine


@native
def start_reading_phase(machine: Machine) -> None:
    for slot in range(1, machine.shared_slots + 1):
        region = region_at(machine.regions, slot)
        extend_written_prefix(region, region.size)
    machine.is_reading = 1
    machine.first_reader = machine.site_count
    machine.last_reader = 0


@inlined
def try_to_read_as_input(machine: Machine, site: SiteRecord, index: int, size: int) -> bool:
    """Whether the site's cell `index` can be read so. If it can, the kernel passes the site's next reads by itself."""
    if not machine.is_reading:
        return False
    cells = region_at(site.region, 0).written_prefix // size
    if index >= cells:
        return False
    site.input_cells = cells
    machine.first_reader = min(machine.first_reader, site.number)
    machine.last_reader = max(machine.last_reader, site.number)
    return True


@native
def end_reading_phase(machine: Machine) -> None:
    if not machine.is_reading:
        return
    machine.is_reading = 0
    for number in range(machine.first_reader, machine.last_reader + 1):
        site = site_at(machine.sites, number)
        if site.input_cells and region_at(site.region, 0).space == Space.SHARED:
            site.input_cells = 0
