"""`trace`, `history` and `first_nan`, and what the widget needs besides."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import pandas as pd

from kitlib.case import Case
from kitlib.errors import KitlibError, KitlibWarning
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.running.cuda.launch import Dimensions, dimensions, unravel
from kitlib.running.debugger import buffers, frames, nans, values
from kitlib.running.debugger.arrays import Array
from kitlib.running.debugger.buffers import BufferMap
from kitlib.running.debugger.faults import step_of
from kitlib.running.debugger.launches import Launches, launches_of
from kitlib.running.debugger.origins import Value
from kitlib.running.debugger.steps import MAX_STEPS, Step, result_step
from kitlib.running.debugger.stories import Rerun, Story
from kitlib.running.debugger.tracer import Kind
from kitlib.running.debugger.traces import Trace

Index = int | Sequence[int]
_ACCESSES = ("load", "store", "atomic")
_MOST_THREADS_NUMBERED = 256
_MOST_BLOCK_STEPS = 5 * MAX_STEPS


def trace(
    case: CaseLike,
    launch: int | None = None,
    block: Index | None = None,
    thread: Index | None = None,
    element: tuple[str, Index] | None = None,
) -> Trace:
    """Runs a launch again from its kept inputs, and gives what one thread did: its lines, accesses and variables.

    By default that is the first faulting thread, stopped at its fault. In Triton a trace is of a whole program.

    Parameters
    ----------
    case
        That of a run in this process, or one that has recordings.
    launch
        A `launch_id`. By default the first that has a finding, or else the last.
    block, thread
        By number, or as `(x, y, z)`. By default the first that has a finding, or else the first.
    element
        A buffer's name and an index, as `("out", 5)`: the thread that last wrote it, stopped at that store.

    Returns
    -------
    A trace, with `steps`, `variables()` and `why()`.

    Examples
    --------
    >>> kernel = kitlib.Kernel.from_cuda("__global__ void k(int* a) { int twice = 2 * a[threadIdx.x]; a[4] = twice; }")
    >>> case = kitlib.run(kernel, 1, 1, np.arange(3, 8, dtype=np.int32))
    >>> kitlib.trace(case, element=("a", 4)).variables()["twice"]
    6
    """
    case = as_case(case)
    launches = launches_of(case)
    launches.require_any()
    if element is None:
        found = _trace_thread(case.findings[case.findings["severity"] != "info"], launches, launch, block, thread)
    elif block is not None or thread is not None:
        raise KitlibError("Give an element, or a block and a thread, but not both")
    else:
        found = _trace_writer(launches, launch, element)
    return _with_warning(found)


def _with_warning(found: Trace) -> Trace:
    if found._story.has_diverged or found._story.is_cut_short:
        warnings.warn(" ".join(found.notes), KitlibWarning, stacklevel=3)
    return found


def _trace_thread(
    findings: pd.DataFrame, launches: Launches, launch: int | None, block: Index | None, thread: Index | None
) -> Trace:
    findings = findings.dropna(subset=["launch_id", "block_x"]).sort_values("severity", kind="stable")
    if launch is None:
        launch = int(findings["launch_id"].iloc[0]) if len(findings) else max(launches.kept)
    rerun = launches[launch]
    wanted: dict[str, int] = {}
    for name, index, sizes in (("block", block, rerun.recording.grid), ("thread", thread, rerun.recording.block)):
        if index is not None:
            wanted |= dict(zip(_columns(name), _index(name, index, sizes), strict=True))
    findings = findings[findings["launch_id"] == launch]
    for column, value in wanted.items():
        findings = findings[findings[column].fillna(value) == value]
    finding = findings.iloc[0].dropna() if len(findings) else pd.Series()
    where = [
        int(wanted.get(column, finding.get(column, 0))) for name in ("block", "thread") for column in _columns(name)
    ]
    number = rerun.own.number_of(where[:3], where[3:])
    # A core dump does not say which thread of its warp it was.
    if (
        "thread_x" not in finding
        and thread is None
        and (len(finding) or (block is None and rerun.recording.chosen_blocks))
    ):
        number = _first_of(rerun, number, block is None)
    _require_run(rerun, number)
    story = rerun.story(number)
    events = (
        _ACCESSES
        if finding.get("kind") in ("race", "uninitialized_read")
        else ("barrier",)
        if finding.get("kind") == "barrier"
        else ("fault",)
    )
    return Trace(launches, story, step_of(story, number, finding.get("line"), finding.get("offset"), events))


def _columns(name: str) -> list[str]:
    return [f"{name}_{axis}" for axis in "xyz"]


def _first_of(rerun: Rerun, number: int, may_change_block: bool) -> int:
    faulting = rerun.own.first_faulting_thread
    count = rerun.own.thread_count
    if faulting is not None and (may_change_block or faulting // count == number // count):
        return faulting
    chosen = rerun.recording.chosen_blocks
    return chosen[0] * count if may_change_block and chosen and number // count not in chosen else number


def _require_run(rerun: Rerun, number: int) -> None:
    chosen = rerun.recording.chosen_blocks
    if chosen and number // rerun.own.thread_count not in chosen:
        first = unravel(chosen[0], rerun.recording.grid)
        raise KitlibError(f"Block {rerun.where(number)[0]} was not run. The first that was is {first}.")


def _index(what: str, index: Any, sizes: Dimensions) -> Dimensions:
    position = dimensions(what, index, missing=0)
    is_number = not isinstance(index, tuple | list)
    bounds = (sizes[0] * sizes[1] * sizes[2], 1, 1) if is_number else sizes
    if not all(0 <= each < bound for each, bound in zip(position, bounds, strict=True)):
        whole = "grid" if what == "block" else "block"
        raise KitlibError(f"The launch has no {what} {index}: its {whole} has {' × '.join(map(str, sizes))} {what}s")
    return unravel(position[0], sizes) if is_number else position


def _trace_writer(launches: Launches, launch: int | None, element: Any) -> Trace:
    if not isinstance(element, tuple | list) or len(element) != 2 or not isinstance(element[0], str):
        raise KitlibError(f'element is a buffer\'s name and an index, as in ("out", 5), not {element!r}')
    name, index = element
    for rerun, address, size in _uses(launches, launch, name, index, only_writers=True):
        accesses, is_all = buffers.accesses_to(rerun, address, size)
        if writes := [access for access in accesses if access.point.kind == Kind.WRITE]:
            story = rerun.story(writes[-1].thread)
            found = Trace(launches, story, buffers.traced(rerun, writes[-1], address))
            found.notes += (
                [] if is_all else [f"{name}[{index}] has too many accesses to be sure that this is the last."]
            )
            return found
    raise KitlibError(f"No thread {'' if launch is None else f'of launch {launch} '}wrote {name}[{index}]")


def _uses(
    launches: Launches, launch: int | None, name: str, index: Any, *, only_writers: bool
) -> Iterator[tuple[Rerun, int, int]]:
    """The launches that have the buffer, under any name, the latest first; each with the element's address and size."""
    launch_ids = list(reversed(launches.kept)) if launch is None else [launches[launch].launch_id]
    naming = {key: each for each in reversed(launch_ids) for key in launches.buffers_named(each, name)}
    if not naming:
        known = dict.fromkeys(name for each in launch_ids for name, _ in launches.kept[each].names)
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
        holder = launches[launch_id if key in own else naming[key]]
        yield launches[launch_id], *buffers.extent_of(holder, _array(holder, name), index)
    if only_writers:  # to tell an element that does not exist from one that was not written
        holder = launches[max(naming.values())]
        buffers.extent_of(holder, _array(holder, name), index)


def history(case: CaseLike, buffer: str, element: Index) -> pd.DataFrame:
    """Every access of a kernel to one element, in the order in which the engine ran them.

    Parameters
    ----------
    case
        That of a run in this process, or one that has recordings.
    buffer
        The name of a parameter that points into it, in any launch, or of a `__device__` variable.
    element
        A flat index or, if the array's shape is known, one for each axis.

    Returns
    -------
    A frame with the columns of a trace's `steps`. The value of an atomic is the one after it.

    Examples
    --------
    >>> kernel = kitlib.Kernel.from_cuda("__global__ void count(int* total) { atomicAdd(total, 5); }")
    >>> kitlib.history(kitlib.run(kernel, 1, 3, np.zeros(1, np.int32)), "total", 0)["value"].tolist()
    [5, 10, 15]
    """
    launches = launches_of(as_case(case))
    launches.require_any()
    found: list[tuple[Rerun, Any, int, int]] = []
    for rerun, address, size in reversed(list(_uses(launches, None, buffer, element, only_writers=False))):
        accesses, is_all = buffers.accesses_to(rerun, address, size)
        found += [(rerun, access, address, size) for access in accesses[: MAX_STEPS + 1]]
        if len(found) > MAX_STEPS or not is_all:
            del found[MAX_STEPS:]
            warnings.warn(f"The history is cut short after {len(found):,} accesses.", KitlibWarning, stacklevel=2)
            break
    # To number a step takes a trace of its thread.
    has_numbers = len({(rerun, access.thread) for rerun, access, *_ in found}) <= _MOST_THREADS_NUMBERED
    rows = []
    for rerun, access, address, size in found:
        for step in buffers.as_steps(rerun, access, address, size):
            twin = buffers.traced(rerun, access, address) if has_numbers else None
            rows.append(frames.row_of(rerun, step, rerun.story(access.thread).numbers[twin] if twin else None))
    return frames.frame_of(rows)


def first_nan(case: CaseLike) -> Trace | None:
    """Walks back from the first NaN that a kernel stored, to where it or the infinity behind it was made.

    Parameters
    ----------
    case
        That of a run in this process, or one that has recordings.

    Returns
    -------
    A trace that is stopped there or, if the value came from the host, at its load. None if no NaN was stored.

    Examples
    --------
    >>> kernel = kitlib.Kernel.from_cuda("__global__ void root(float* x) { x[threadIdx.x] = sqrtf(x[threadIdx.x]); }")
    >>> kitlib.first_nan(kitlib.run(kernel, 1, 3, np.array([4, 9, -1], np.float32))).thread
    (2, 0, 0)
    """
    launches = launches_of(as_case(case))
    launches.require_any()
    for launch_id, kept in launches.kept.items():
        if kept.may_store_nan and (origin := nans.origin_of(launches, launches[launch_id])):
            return _with_warning(_stopped_at(launches, origin.first))
    return None


def _stopped_at(launches: Launches, origin: nans.Float) -> Trace:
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


# For the widget


def traceable_launches(case: Case) -> list[int]:
    return [launch_id for launch_id, kept in launches_of(case).kept.items() if kept.is_kept]


def trace_of_finding(case: Case, finding_id: int) -> Trace:
    finding = case.findings[case.findings["finding_id"] == finding_id]
    return _trace_thread(finding, launches_of(case), None, None, None)


def trace_of_element(trace: Trace, step: int, element: int) -> Trace:
    """Stopped at one element, by its flat index, of the tile that a step assigns."""
    story = trace._story
    tile = story.steps[step]
    nodes = [node for node in tile.nodes if node.thread.addresses[node.position] % tile.value.size == element]
    return Trace(trace._launches, story, tile, [Value(story.rerun, node) for node in nodes])


def shape_of(case: Case, launch: int, name: str) -> tuple[int, ...]:
    """Empty if it is not known."""
    array = buffers.named(launches_of(case)[launch], name)
    return (array and array.shape) or ()


def block_steps(case: Case, launch: int, block: Index) -> pd.DataFrame:
    """The steps of all its threads or, if they are too many, of the first."""
    rerun = launches_of(case)[launch]
    first = rerun.own.number_of(_index("block", block, rerun.recording.grid), (0, 0, 0))
    _require_run(rerun, first)
    rows: list[tuple[Any, ...]] = []
    for number in range(first, first + (1 if rerun.is_tiled else rerun.own.thread_count)):
        rows += [frames.row_of(rerun, step, at) for at, step in enumerate(rerun.story(number).steps)]
        if len(rows) > _MOST_BLOCK_STEPS:
            break
    return frames.frame_of(rows)


def buffer_names(case: Case, launch: int) -> list[str]:
    return _names(launches_of(case)[launch])


def buffer_map(case: Case, launch: int, name: str) -> BufferMap:
    rerun = launches_of(case)[launch]
    return buffers.buffer_map(rerun, _array(rerun, name))


def race_traces(case: Case, hazard: int) -> tuple[Trace, Trace]:
    """The two threads of the row of `case.hazards` at this position, each stopped at its access."""
    row = case.hazards.iloc[hazard]
    finding = case.findings.set_index("finding_id").loc[row["finding_id"]]
    if pd.isna(finding["launch_id"]) or row[["first_thread_x", "second_thread_x"]].isna().any():
        raise KitlibError("The race is not between two threads of one launch")
    launches = launches_of(case)
    rerun = launches[int(finding["launch_id"])]
    offset = None if pd.isna(finding["alloc_address"]) else int(row["address"]) - int(finding["alloc_address"])

    def side(name: str) -> Trace:
        block, thread = (row[_columns(f"{name}_{part}")].tolist() for part in ("block", "thread"))
        number = rerun.own.number_of(block, thread)
        event = {"read": "load", "write": "store"}.get(row[f"{name}_access"], "atomic")
        story: Story = rerun.story(number)
        return Trace(launches, story, step_of(story, number, row[f"{name}_line"], offset, (event,)))

    return side("first"), side("second")


def _names(rerun: Rerun) -> list[str]:
    arrays = rerun.own.arrays.all()
    return list(
        dict.fromkeys(
            each.name
            for each in arrays
            if each.buffer and each.buffer.kind != "INTERNAL" and not each.name.startswith("$")
        )
    )


def _array(rerun: Rerun, name: str) -> Array:
    if array := buffers.named(rerun, name):
        return array
    raise KitlibError(
        f"There is no buffer {name!r}. Launch {rerun.launch_id} has {', '.join(_names(rerun)) or 'none'}."
    )
