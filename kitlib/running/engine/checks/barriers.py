"""Whether the threads of a block use a barrier as they must: all of them, and at the same place."""

from kitlib.running.engine.native.intrinsics import native
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.threads import Block, State, Wait
from kitlib.running.engine.state.views import site_of, thread_at
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker

_REPORTED = -2  # in the mask of a thread that has left


@native
def check_divergence(worker: Worker, block: Block) -> None:
    """Every live thread waits at the barrier, but not all at the same instruction."""
    block_leader = -1
    warp_leader = -1
    for index in range(worker.launch.thread_count):
        thread = thread_at(block.threads, index)
        site = site_of(worker, thread.site)
        if thread.state != State.AT_BARRIER or site.operation != Wait.ALIGNED_SYNC:
            continue
        if block_leader < 0:
            block_leader = index
        if warp_leader >> 5 != index >> 5:
            warp_leader = index
        warps_site = thread_at(block.threads, warp_leader).site
        blocks_site = thread_at(block.threads, block_leader).site
        if site_of(worker, warps_site).place != site.place:
            report(worker, thread, Violation.DIVERGENT_WARP, thread.site, 0, warps_site, 0)
        elif site_of(worker, blocks_site).place != site.place:
            report(worker, thread, Violation.DIVERGENT_BLOCK, thread.site, 0, blocks_site, 0)


@native
def report_absent(worker: Worker, block: Block, barrier: int) -> None:
    """Each thread that has left since the last barrier, with the last site that it passed."""
    for index in range(worker.launch.thread_count):
        thread = thread_at(block.threads, index)
        if thread.state == State.EXITED and thread.mask != _REPORTED:
            last_site = (thread.site + 1) << worker.launch.site_shift
            report(worker, thread, Violation.EXITED_BEFORE_BARRIER, barrier, 0, 0, last_site)
            thread.mask = _REPORTED


@native
def end_deadlocked(worker: Worker, block: Block) -> None:
    """No thread of the block can go on. After a trap, that is only to be expected."""
    for index in range(worker.launch.thread_count):
        thread = thread_at(block.threads, index)
        if thread.state != State.EXITED and not worker.trapped:
            lanes = thread.mask if thread.state == State.AT_WARP else 0
            report(worker, thread, Violation.DEADLOCK, thread.site, 0, lanes, 0)
        thread.state = State.EXITED
    block.live = 0
