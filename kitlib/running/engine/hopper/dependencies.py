"""Native code for a dependent launch, which may start before the stream's previous kernel has ended."""

from kitlib.running.engine.hopper.records import Dependency
from kitlib.running.engine.native.intrinsics import inlined, native, octets, record_view
from kitlib.running.engine.races.happens_before import is_reached, join, new_node
from kitlib.running.engine.state.addresses import slot_of
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.shadow import Level
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import block_at, site_of
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker

dependency_at = record_view(Dependency)


@native
def wait_for_previous(worker: Worker, thread: Thread) -> None:
    """Its end is a node, so that barriers and flags pass it on to threads that do not wait themselves."""
    if not worker.detector.previous_kernel:
        worker.detector.previous_kernel = new_node(worker, 0, 0)
    thread.acquired = join(worker, thread.acquired, worker.detector.previous_kernel)
    thread.follows_previous = 1


@inlined
def _follows_previous(worker: Worker, thread: Thread) -> bool:
    end = worker.detector.previous_kernel
    blocks = block_at(worker.block, 0).acquired
    if end and is_reached(worker, Level.ACQUIRED, thread.acquired, blocks, end):
        thread.follows_previous = 1
    return thread.follows_previous != 0


@inlined
def _first_common_byte(dependency: Dependency, address: int, size: int) -> int:
    """Its address, or 0."""
    start = address - dependency.address
    for bit in range(max(start, 0), min(start + size, dependency.size)):
        if not dependency.bitmap or octets(dependency.bitmap)[bit >> 3] >> (bit & 7) & 1:
            return dependency.address + bit
    return 0


@native
def check_dependency(worker: Worker, thread: Thread, address: int, number: int) -> None:
    """A Detection's `other` is the index of the Dependency."""
    site = site_of(worker, number)
    for index in range(0 if thread.follows_previous else worker.launch.dependency_count):
        dependency = dependency_at(worker.launch.dependencies, index)
        byte = _first_common_byte(dependency, address, site.size) if dependency.rivals >> site.kind & 1 else 0
        if byte and not _follows_previous(worker, thread):
            report(worker, thread, Violation.BEFORE_DEPENDENCY, number, slot_of(worker, address), byte, index)
            return
