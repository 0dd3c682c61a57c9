"""How native code reaches each kind of record."""

from kitlib.running.cuda.regions import Region
from kitlib.running.engine.native.intrinsics import inlined, record_view, words
from kitlib.running.engine.state.shadow import (
    BlockRelease,
    Copy,
    History,
    Node,
    PriorAccess,
    Search,
    Shadow,
    SweepEntry,
    Transaction,
)
from kitlib.running.engine.state.sites import SiteCache, SiteRecord
from kitlib.running.engine.state.threads import Block, NamedBarrier, Thread, VectorClocks
from kitlib.running.engine.state.violations import Detection
from kitlib.running.engine.state.worker import Tally, Worker

shadow_at = record_view(Shadow)
cache_at = record_view(SiteCache)
region_at = record_view(Region)
site_at = record_view(SiteRecord)
thread_at = record_view(Thread)
block_at = record_view(Block)
named_barrier_at = record_view(NamedBarrier)
node_at = record_view(Node)
vector_clocks_at = record_view(VectorClocks)
search_at = record_view(Search)
history_at = record_view(History)
prior_at = record_view(PriorAccess)
transaction_at = record_view(Transaction)
copy_at = record_view(Copy)
sweep_entry_at = record_view(SweepEntry)
block_release_at = record_view(BlockRelease)
tally_at = record_view(Tally)
detection_at = record_view(Detection)


@inlined
def region_of(worker: Worker, slot: int) -> Region:
    return region_at(worker.launch.regions, slot)


@inlined
def shadow_of(worker: Worker, slot: int) -> Shadow:
    return shadow_at(worker.detector.shadows, slot)


@inlined
def site_of(worker: Worker, number: int) -> SiteRecord:
    return site_at(worker.launch.sites, number)


@inlined
def cache_of(worker: Worker, number: int) -> SiteCache:
    return cache_at(worker.site_caches, number)


@inlined
def resident_block(worker: Worker, place: int) -> Block:
    return block_at(worker.blocks, words(worker.resident_order)[place])
