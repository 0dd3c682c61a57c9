"""One module a chart. Each aggregates first, so that what it draws stays small whatever the Case holds."""

from collections.abc import Callable

from kitlib.analysis import analyse
from kitlib.case import Case
from kitlib.views.charts.accesses_chart import accesses
from kitlib.views.charts.blocks_chart import blocks
from kitlib.views.charts.launches_chart import launches
from kitlib.views.charts.memory_chart import memory
from kitlib.views.charts.races_chart import races
from kitlib.views.charts.source_chart import source
from kitlib.views.charts.stacks_chart import stacks
from kitlib.views.charts.timeline_chart import timeline
from kitlib.views.charts.warps_chart import warps
from kitlib.views.figure import Figure

CHARTS: dict[str, Callable[..., Figure]] = {
    "blocks": blocks,
    "accesses": accesses,
    "races": races,
    "source": source,
    "memory": memory,
    "timeline": timeline,
    "stacks": stacks,
    "launches": launches,
    "warps": warps,
}


def fitting_charts(case: Case) -> list[str]:
    """The names of the charts that bear on the Case, the most telling first. There is always one."""
    findings = case.findings[case.findings.kind != "race"]
    ran_out = (findings.kind == "out_of_memory").any()
    # What a run allocates is beside the point unless it ran out.
    observed = case.sources.source_id[case.sources.origin == "file"]
    has_memory = not findings.block_x.count() and any(
        frame.source_id.isin(observed).any() for frame in (case.allocations, case.devices)
    )
    has_history = case.memory_events.source_id[case.memory_events.action == "alloc"].isin(observed).any()
    fits = [
        ("warps", len(case.warps)),
        ("blocks", findings.block_x.count()),
        ("accesses", findings.offset.count() or case.accesses.faults.any()),
        ("races", len(case.hazards)),
        ("launches", len(case.launches) and len(analyse(case).refusals)),
        ("timeline", (ran_out or has_memory) and has_history),
        ("memory", ran_out or has_memory),
        ("timeline", ran_out and not has_history and len(case.memory_events)),
        ("stacks", has_memory and not has_history and case.allocations.stack_id.count()),
        ("blocks", len(case.accesses) and not len(case.findings)),
        ("source", len(case.listings)),
    ]
    names = [name for name, bears in fits if bears]
    return names or ["launches" if len(case.launches) and not len(case.findings) else "source"]
