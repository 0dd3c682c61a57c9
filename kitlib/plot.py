"""Charts of a Case. Each returns a figure that shows itself in a notebook; its `chart` is the Altair chart."""

from kitlib.views.charts.accesses_chart import accesses
from kitlib.views.charts.blocks_chart import blocks
from kitlib.views.charts.launches_chart import launches
from kitlib.views.charts.memory_chart import memory
from kitlib.views.charts.races_chart import races
from kitlib.views.charts.source_chart import source
from kitlib.views.charts.stacks_chart import stacks
from kitlib.views.charts.timeline_chart import timeline
from kitlib.views.charts.warps_chart import warps

__all__ = ["accesses", "blocks", "launches", "memory", "races", "source", "stacks", "timeline", "warps"]
