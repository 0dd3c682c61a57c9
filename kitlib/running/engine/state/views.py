"""How native code reaches each kind of record."""

from kitlib.running.cuda.regions import Region
from kitlib.running.engine.native.intrinsics import record_view
from kitlib.running.engine.state.shadow import BlockRelease, Copy, History, Node, PriorAccess, Search, SweepEntry
from kitlib.running.engine.state.sites import SiteRecord
from kitlib.running.engine.state.tallies import Tally
from kitlib.running.engine.state.threads import Block, NamedBarrier, Thread, VectorClocks
from kitlib.running.engine.state.violations import Detection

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
copy_at = record_view(Copy)
sweep_entry_at = record_view(SweepEntry)
block_release_at = record_view(BlockRelease)
tally_at = record_view(Tally)
detection_at = record_view(Detection)
