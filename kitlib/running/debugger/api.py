"""`trace`, `history` and `first_nan`, and what the widget needs besides."""

import warnings
from typing import Any

import pandas as pd

from kitlib.analysis.frame_rows import first, matching, records, row_at
from kitlib.case import Case
from kitlib.errors import KitlibError, KitlibWarning
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.running.debugger import buffers, frames, nans, stops
from kitlib.running.debugger.buffers import BufferMap
from kitlib.running.debugger.faults import step_of
from kitlib.running.debugger.launches import launches_of
from kitlib.running.debugger.origins import Value
from kitlib.running.debugger.steps import MAX_STEPS
from kitlib.running.debugger.stops import Index
from kitlib.running.debugger.stories import Rerun
from kitlib.running.debugger.traces import Trace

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
    A trace. Its `launch_id`, `block` and `thread` say whose it is, and `step` where it is stopped. `steps`,
    `variables()` and `why()` give its values, and `notes` says what it cannot show.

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
        found = stops.at_finding(
            [each for each in records(case.findings) if each.severity != "info"], launches, launch, block, thread
        )
    elif block is not None or thread is not None:
        raise KitlibError("Give an element, or a block and a thread, but not both")
    else:
        found = stops.at_last_write(launches, launch, element)
    return _with_warning(found)


def _with_warning(found: Trace) -> Trace:
    if found._story.has_diverged or found._story.is_cut_short:
        warnings.warn(" ".join(found.notes), KitlibWarning, stacklevel=3)
    return found


def history(case: CaseLike, buffer: str, element: Index, *, launch: int | None = None) -> pd.DataFrame:
    """Every access of a kernel to one element, in the order in which the engine ran them.

    Parameters
    ----------
    case
        That of a run in this process, or one that has recordings.
    buffer
        The name of a parameter that points into it, in any launch, or of a `__device__` variable.
    element
        A flat index or, if the array's shape is known, one for each axis.
    launch
        Where launches use the name for different buffers, the `launch_id` of one whose buffer is meant.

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
    for rerun, address, size in reversed(list(stops.uses_of(launches, launch, buffer, element, only_writers=False))):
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
            rows.append(frames.row_of(rerun, step, rerun.story(access.thread).steps.number_of(twin) if twin else None))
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
            return _with_warning(stops.at_origin(launches, origin.first))
    return None


# For the widget


def traceable_launches(case: Case) -> list[int]:
    return [launch_id for launch_id, kept in launches_of(case).kept.items() if kept.is_kept]


def trace_of_finding(case: Case, finding_id: int) -> Trace:
    finding = case.findings[case.findings["finding_id"] == finding_id]
    return stops.at_finding(records(finding), launches_of(case), None, None, None)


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


def members_of(case: Case, launch: int, name: str) -> list[str]:
    rerun = launches_of(case)[launch]
    array = buffers.named(rerun, name)
    return buffers.members_of(rerun, array) if array else []


def block_steps(case: Case, launch: int, block: Index) -> pd.DataFrame:
    """The steps of all its threads or, if they are too many, of the first."""
    rerun = launches_of(case)[launch]
    start = rerun.own.number_of(stops.index_of("block", block, rerun.recording.grid), (0, 0, 0))
    stops.require_run(rerun, start)
    rows: list[tuple[Any, ...]] = []
    for number in range(start, start + (1 if rerun.is_tiled else rerun.own.thread_count)):
        rows += [frames.row_of(rerun, step, at) for at, step in enumerate(rerun.story(number).steps)]
        if len(rows) > _MOST_BLOCK_STEPS:
            break
    return frames.frame_of(rows)


def buffer_names(case: Case, launch: int) -> list[str]:
    return stops.buffer_names(launches_of(case)[launch])


def buffer_map(case: Case, launch: int, name: str) -> BufferMap:
    rerun = launches_of(case)[launch]
    return buffers.buffer_map(rerun, stops.array_named(rerun, name))


def race_traces(case: Case, hazard: int) -> tuple[Trace, Trace]:
    """The two threads of the row of `case.hazards` at this position, each stopped at its access."""
    row = row_at(case.hazards, hazard)
    finding = first(matching(case.findings, finding_id=row.finding_id))
    launches = launches_of(case)
    offset = None if None in (row.address, finding.alloc_address) else row.address - finding.alloc_address

    def side(name: str) -> Trace:
        block, thread = (stops.xyz_of(row, f"{name}_{part}") for part in ("block", "thread"))
        if finding.launch_id is None or not block or not thread:
            raise KitlibError("The race is not between two threads of one launch")
        rerun = launches[finding.launch_id]
        number = rerun.own.number_of(block, thread)
        event = {"read": "load", "write": "store"}.get(row[f"{name}_access"], "atomic")
        story = rerun.story(number)
        return Trace(launches, story, step_of(story, number, row[f"{name}_line"], offset, (event,)))

    return side("first"), side("second")
