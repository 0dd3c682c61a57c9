"""Which thread a trace is of, and where it is stopped."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from kitlib.analysis.frame_rows import RowValues
from kitlib.errors import KitlibError, KitlibWarning
from kitlib.running.cuda.launch import Dimensions, dimensions, unravel
from kitlib.running.debugger import buffers, nans, values
from kitlib.running.debugger.arrays import Array
from kitlib.running.debugger.faults import step_of
from kitlib.running.debugger.launches import Launches
from kitlib.running.debugger.origins import Value
from kitlib.running.debugger.steps import Step, result_step
from kitlib.running.debugger.stories import Rerun
from kitlib.running.debugger.tracer import Kind
from kitlib.running.debugger.traces import Trace

Index = int | Sequence[int]
_ACCESSES = ("load", "store", "atomic")
_EVENTS = {"race": _ACCESSES, "uninitialized_read": _ACCESSES, "barrier": ("barrier",)}
"""By the kind of a finding, the steps that it may be of, if that is no fault."""


def at_finding(
    findings: list[RowValues], launches: Launches, launch: int | None, block: Index | None, thread: Index | None
) -> Trace:
    """At the first of the findings that is of what is given, errors first. With none, at the end."""
    findings = [each for each in findings if each.launch_id is not None and each.block_x is not None]
    findings.sort(key=lambda finding: finding.severity != "error")
    if launch is None:
        launch = findings[0].launch_id if findings else max(launches.kept)
    rerun = launches[launch]
    block_index = None if block is None else index_of("block", block, rerun.recording.grid)
    thread_index = None if thread is None else index_of("thread", thread, rerun.recording.block)

    def fits(finding: RowValues) -> bool:
        pairs = (block_index, xyz_of(finding, "block")), (thread_index, xyz_of(finding, "thread"))
        return finding.launch_id == launch and all(None in pair or pair[0] == pair[1] for pair in pairs)

    finding = next(filter(fits, findings), None)
    known_thread = thread_index or xyz_of(finding, "thread")
    number = rerun.own.number_of(block_index or xyz_of(finding, "block") or (0, 0, 0), known_thread or (0, 0, 0))
    # A core dump does not say which thread of its warp it was.
    if not known_thread and (finding or (block is None and rerun.recording.chosen_blocks)):
        number = _first_of(rerun, number, block is None)
    require_run(rerun, number)
    story = rerun.story(number)
    kind, line, offset = (finding.kind, finding.line, finding.offset) if finding else ("", None, None)
    return Trace(launches, story, step_of(story, number, line, offset, _EVENTS.get(kind, ("fault",))))


def xyz_of(row: RowValues | None, name: str) -> Dimensions | None:
    if row is None or row[f"{name}_x"] is None:
        return None
    return row[f"{name}_x"], row[f"{name}_y"] or 0, row[f"{name}_z"] or 0


def _first_of(rerun: Rerun, number: int, may_change_block: bool) -> int:
    faulting = rerun.own.first_faulting_thread
    count = rerun.own.thread_count
    if faulting is not None and (may_change_block or faulting // count == number // count):
        return faulting
    chosen = rerun.recording.chosen_blocks
    return chosen[0] * count if may_change_block and chosen and number // count not in chosen else number


def require_run(rerun: Rerun, number: int) -> None:
    chosen = rerun.recording.chosen_blocks
    if chosen and number // rerun.own.thread_count not in chosen:
        first = unravel(chosen[0], rerun.recording.grid)
        raise KitlibError(f"Block {rerun.where(number)[0]} was not run. The first that was is {first}.")


def index_of(what: str, index: Any, sizes: Dimensions) -> Dimensions:
    position = dimensions(what, index, missing=0)
    is_number = not isinstance(index, tuple | list)
    bounds = (sizes[0] * sizes[1] * sizes[2], 1, 1) if is_number else sizes
    if not all(0 <= each < bound for each, bound in zip(position, bounds, strict=True)):
        whole = "grid" if what == "block" else "block"
        raise KitlibError(f"The launch has no {what} {index}: its {whole} has {' × '.join(map(str, sizes))} {what}s")
    return unravel(position[0], sizes) if is_number else position


def at_last_write(launches: Launches, launch: int | None, element: Any) -> Trace:
    if not isinstance(element, tuple | list) or len(element) != 2 or not isinstance(element[0], str):
        raise KitlibError(f'element is a buffer\'s name and an index, as in ("out", 5), not {element!r}')
    name, index = element
    for rerun, address, size in uses_of(launches, launch, name, index, only_writers=True):
        accesses, is_all = buffers.accesses_to(rerun, address, size)
        if writes := [access for access in accesses if access.point.kind == Kind.WRITE]:
            story = rerun.story(writes[-1].thread)
            found = Trace(launches, story, buffers.traced(rerun, writes[-1], address))
            found.notes += (
                [] if is_all else [f"{name}[{index}] has too many accesses to be sure that this is the last."]
            )
            return found
    raise KitlibError(f"No thread {'' if launch is None else f'of launch {launch} '}wrote {name}[{index}]")


def uses_of(
    launches: Launches, launch: int | None, name: str, index: Any, *, only_writers: bool
) -> Iterator[tuple[Rerun, int, int]]:
    """The launches that have the buffer, under any name, the latest first; each with the element's address and size."""
    namers = list(launches.kept) if launch is None else [launches[launch].launch_id]
    launch_ids = list(reversed(namers if only_writers else launches.kept))
    naming = {key: each for each in namers for key in launches.buffers_named(each, name)}
    if not naming:
        known = dict.fromkeys(name for each in reversed(namers) for name, _ in launches.kept[each].names)
        raise KitlibError(f"There is no buffer {name!r}. There are {', '.join(known) or 'none'}.")
    for launch_id in launch_ids:
        kept = launches.kept[launch_id]
        addresses = kept.outputs if only_writers else [address for _, address in kept.names]
        own = launches.buffers_named(launch_id, name)
        keys = [key for address in addresses if (key := (launches.source_of(launch_id), address)) in naming]
        if not keys:
            continue
        if not kept.is_kept and not only_writers:
            warnings.warn("Some launches are left out, since their inputs were not kept.", KitlibWarning, stacklevel=3)
            continue
        key = next((each for each in keys if each in own), keys[0])
        holder = launches[launch_id if key in own and launch is None else naming[key]]
        yield launches[launch_id], *buffers.extent_of(holder, array_named(holder, name), index)
    if only_writers:  # to tell an element that does not exist from one that was not written
        holder = launches[max(naming.values())]
        buffers.extent_of(holder, array_named(holder, name), index)


def at_origin(launches: Launches, origin: nans.Float) -> Trace:
    """At the first step of that line that shows the value, or else at one that is added for it."""
    value: Value = origin.value
    story = value.story
    thread, position, _ = value.node
    own = story.steps_at(value.node)
    is_later = (
        step
        for step in story.steps
        if step.nodes and step.nodes[0].thread.execution is thread.execution and step.time >= thread.time(position)
    )
    for step in [*own, *_while_on(is_later, thread.line(position))]:
        if not values.is_finite(step.value) and (step in own or step.event != "load"):
            return Trace(launches, story, step, [value])
    added = result_step(value.node, origin.code)
    return Trace(launches, story.with_step(added), added, [value])


def _while_on(steps: Iterator[Step], line: tuple[str, int]) -> list[Step]:
    return list(takewhile(lambda step: step.line == line, steps))


def buffer_names(rerun: Rerun) -> list[str]:
    arrays = rerun.own.arrays.all()
    return list(
        dict.fromkeys(
            each.name
            for each in arrays
            if each.buffer and each.buffer.kind != "INTERNAL" and not each.name.startswith("$")
        )
    )


def array_named(rerun: Rerun, name: str) -> Array:
    if array := buffers.named(rerun, name):
        return array
    raise KitlibError(
        f"There is no buffer {name!r}. Launch {rerun.launch_id} has {', '.join(buffer_names(rerun)) or 'none'}."
    )
