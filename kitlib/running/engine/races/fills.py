"""Evidence of why a bulk copy into shared memory races: its data is read too early, or it comes too early itself.

Which side the engine runs first says nothing of that. What the memory held before, and how threads wait, does.
"""

from kitlib.running.engine.native.intrinsics import inlined, native
from kitlib.running.engine.races.happens_before import happens_before, site_number
from kitlib.running.engine.races.histories import head_of
from kitlib.running.engine.state.reporting import report
from kitlib.running.engine.state.shadow import UNSETTLED, History
from kitlib.running.engine.state.sites import STORES, WRITES, AccessKind, Actor, SiteRecord
from kitlib.running.engine.state.threads import Thread
from kitlib.running.engine.state.views import prior_at, site_of
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.state.worker import Worker
from kitlib.running.records import bit_set

_PAST = STORES | bit_set(AccessKind.OVERWRITTEN)


@inlined
def _is_fill(site: SiteRecord) -> bool:
    return site.actor == Actor.BULK_LOAD and site.kind == AccessKind.WRITE


@native
def _has_other_fill(worker: Worker, history: History, kind: int, fill: int) -> bool:
    address = head_of(history, kind)
    while address:
        prior = prior_at(address, 0)
        if prior.epoch != fill and _is_fill(site_of(worker, site_number(worker, prior.epoch))):
            return True
        address = prior.next
    return False


@native
def note_fill(worker: Worker, thread: Thread, site: SiteRecord, history: History, earlier: int) -> None:
    """Of a race between the thread's access and an earlier one."""
    earlier_site = site_of(worker, site_number(worker, earlier))
    if not _is_fill(site) and not _is_fill(earlier_site):
        return
    was_issued = earlier & UNSETTLED != 0 and happens_before(worker, thread, earlier, False)
    fill = 0 if _is_fill(site) else earlier
    is_refill = _has_other_fill(worker, history, AccessKind.WRITE, fill)
    if is_refill or _has_other_fill(worker, history, AccessKind.OVERWRITTEN, fill) or (was_issued and not fill):
        report(worker, thread, Violation.RACING_REFILL, site.number, 0, 0, 0)
        return
    # The copy is the first, so the read wants its data unless there was other data to read.
    if fill:
        is_alone = history.kinds == 1 << AccessKind.WRITE and not prior_at(head_of(history, AccessKind.WRITE), 0).next
        is_early = not WRITES >> site.kind & 1 and (was_issued or is_alone)
    else:
        is_early = not history.kinds & _PAST
    if is_early:
        report(worker, thread, Violation.EARLY_READ, site.number, 0, 0, 0)
