"""From a reported fault to a Numba cell that re-creates it.

Reports come from strangers, so only integers and one sanitised identifier ever reach the cell.
"""

import builtins
import keyword
import math

import pandas as pd

from kitlib.analysis.analysed import analyse
from kitlib.analysis.frame_rows import RowValues, first, lowest, matching
from kitlib.analysis.row_strides import RowLoop, RowSplit, fit_row_loop, fit_row_split
from kitlib.analysis.strides import AXES, BLOCK, THREAD, LaunchShape, StridePattern, fault_runs, fit, launch_of
from kitlib.errors import KitlibError
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.reference.short_names import identifier
from kitlib.units import KIB, MIB

_INDEX = {axis: "cuda.{}Idx.{}".format(*axis.split("_")) for axis in AXES}
_RESERVED = {*dir(builtins), *keyword.kwlist, "np", "cuda", "kitlib", "run", "buffer", "sink", "GRID", "BLOCK", "SIZE"}
_MOST_LISTED = 32
_CELL = """\
import numpy as np
from numba import cuda

import kitlib

{settings}


@cuda.jit(lineinfo=True)
def {name}({parameters}):
{body}


with kitlib.sanitize() as run:
{launch}
run.case
"""


class _Source(str):
    """Text that a notebook shows as it is, ready to copy."""

    def __repr__(self) -> str:
        return str(self)


def scaffold(case: CaseLike, problem_id: int | None = None) -> str:
    """The source of a Numba cell that re-creates a reported memory fault or shared-memory race.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    problem_id
        A row of `problems(case)`. The default is the worst problem that can be re-created.

    Returns
    -------
    str
        The cell, which leaves its result in `run.case`. What the evidence does not say is marked `# guess`.

    Examples
    --------
    >>> cell = kitlib.scaffold(kitlib.load("data/memcheck_wrapped.log"))
    >>> "GRID = 40  # as reported" in cell
    True
    """
    case = as_case(case)
    findings = matching(analyse(case).findings, caused_by=None)
    if problem_id is not None:
        findings = matching(findings, problem_id=problem_id)
    faults = findings[findings["kind"].isin(["invalid_access", "misaligned_access"])]
    faults = faults.dropna(subset=["address", "thread_x"])
    faults = faults[(faults[THREAD].max(axis=1) <= 1024) & (faults[BLOCK].fillna(0).max(axis=1) < 2**31)]
    # A fault inside its buffer is a use after free, which the kernel alone cannot re-create.
    inside = (faults["offset"] >= 0) & (faults["offset"] + faults["bytes"] <= faults["alloc_bytes"])
    faults = faults[~inside.fillna(False) | (faults["kind"] == "misaligned_access")]
    hazards = matching(case.hazards, space="shared")
    races = findings[findings["finding_id"].isin(hazards["finding_id"])]
    run = next(fault_runs(pd.concat([faults, races]).sort_values("problem_id", kind="stable")), None)
    if run is None:
        raise KitlibError("scaffold needs a bad access with its thread and address, or a race in shared memory")
    if first(run).kind == "race":
        return _race_cell(first(run), hazards[hazards["finding_id"].isin(run["finding_id"])])
    return _fault_cell(run.fillna(dict.fromkeys(AXES, 0)), launch_of(case, run))


def _fault_cell(faults: pd.DataFrame, launch: LaunchShape | None) -> str:
    fault = first(faults)
    width = max(width for width in (1, 2, 4, 8) if width <= max(fault.bytes or 4, 1))
    offsets, size, size_note = _buffer(faults, width)
    skew = 0
    if fault.kind == "misaligned_access":
        skew = int(offsets.min()) % width or width // 2
    faults = faults.assign(element=(offsets - skew) // width)
    loop = fit_row_loop(faults, "element")
    pattern = loop.starts if loop else fit(faults, "element")
    split = None if pattern else fit_row_split(faults, "element", launch.threads if launch else None)
    sizes = launch.sizes if launch else _guess_sizes(faults, pattern)
    if split and not launch:
        sizes["thread_x"] = split.block_threads

    access = _access(fault.access)
    if not skew and (fault.bytes or 0) > width:
        access = [*access, "i += 1", *access]  # Numba has no wider type, so a vector is made in halves.
    if pattern:
        access = _in_a_loop(loop, access) if loop else access
        body = _at_index(faults, _over_blocks(pattern, fault, sizes), sizes, access)
    elif split:
        body = _by_row_and_column(split, access, is_negative=faults["element"].min() < 0)
    else:
        body = [f"# The faults follow no pattern, as when indices come from data. Up to {_MOST_LISTED} are listed."]
        for row in range(min(len(faults), _MOST_LISTED)):
            one = faults[row : row + 1]
            body += _at_index(one, StridePattern(first(one).element, {}), sizes, access)
    if width != fault.bytes:
        body.insert(0, f"# guess: accesses of {width} bytes; the report's are wider, or it does not say")

    settings = [*_dimensions(sizes, is_guess=not launch), f"SIZE = {size:_}  # {size_note}"]
    if fault.space == "shared" and not skew and size <= 48 * KIB:
        return _cell(fault, settings, [f"buffer = cuda.shared.array(0, np.uint{8 * width})", *body])
    is_read = fault.access not in ("write", "atomic") and size <= 64 * MIB
    buffer = "cuda.to_device(np.zeros(SIZE, np.uint8))" if is_read else "cuda.device_array(SIZE, np.uint8)"
    if skew or size % width:
        buffer += f"[{skew} : {skew} + (SIZE - {skew}) // {width} * {width}]"
    return _cell(fault, settings, body, f"{buffer}.view(np.uint{8 * width})" if width > 1 else buffer)


def _in_a_loop(loop: RowLoop, access: list[str]) -> list[str]:
    """Lines that repeat the access in a loop that starts at `i`."""
    return [
        "start = i",
        f"for turn in range({loop.turns:_}):",
        *_indented([f"i = start + {_times(loop.step, 'turn')}", *access]),
    ]


def _by_row_and_column(split: RowSplit, access: list[str], is_negative: bool) -> list[str]:
    terms = [_times(split.row_stride, "row"), _times(split.column_stride, "column")]
    index = " + ".join([f"{split.base:_}", *terms] if split.base else terms).replace("+ -", "- ")
    return [
        f"row = cuda.grid(1) // {split.columns:_}",
        f"column = cuda.grid(1) % {split.columns:_}",
        f"i = {index}",
        *(_unsigned(access) if is_negative else access),
    ]


def _times(stride: int, name: str) -> str:
    return {1: name, -1: f"-{name}"}.get(stride, f"{stride:_} * {name}")


def _unsigned(access: list[str]) -> list[str]:
    """Numba would count a negative index from the end."""
    return [line.replace("[i]", "[np.uint64(i)]") for line in access]


def _buffer(faults: pd.DataFrame, width: int) -> tuple[pd.Series, int, str]:
    """The faults' offsets, and the size of their buffer with a note on it."""
    fault = first(faults)
    base = int(faults["address"].min())
    if fault.space != "shared" and base < 64 * KIB and fault.kind == "invalid_access":
        return faults["address"].astype("Int64"), 0, "bytes; an empty array has a null pointer"
    if faults["offset"].notna().all() and fault.alloc_bytes is not None:
        return faults["offset"], fault.alloc_bytes, "bytes, as reported"
    distances = (faults["address"] - base).clip(upper=2**62).astype("Int64")
    if fault.kind == "misaligned_access":
        return distances + base % 256, int(distances.max()) + 512, "guess: the report does not name the buffer"
    # The likeliest overrun is of an array with one element for each thread.
    start = lowest(faults, "address")
    pattern = fit(faults.assign(distance=distances), "distance")
    stride = max(pattern.strides.get("thread_x", 0) if pattern else 0, width)
    size = max((start.block_x * (int(faults["thread_x"].max()) + 1) + start.thread_x) * stride, width)
    return distances + size, size, "guess: the report does not name the buffer, so it ends where the faults start"


def _guess_sizes(faults: pd.DataFrame, pattern: StridePattern | None) -> dict[str, int]:
    """The smallest launch that has the reported threads, with the block's width taken from the pattern if it tells."""
    sizes = {axis: int(faults[axis].max()) + 1 for axis in AXES}
    if pattern and (stride := pattern.strides.get("thread_x")):
        per_block = pattern.strides.get("block_x") or pattern.base // max(sizes["block_x"] - 1, 1)
        threads, remainder = divmod(per_block, stride)
        fits = sizes["thread_x"] <= threads <= 1024 // (sizes["thread_y"] * sizes["thread_z"])
        if fits and not remainder and sizes["block_x"] > 1:
            sizes["thread_x"] = threads
    return sizes


def _over_blocks(pattern: StridePattern, fault: RowValues, sizes: dict[str, int]) -> StridePattern:
    """When only one block faulted, take it that the blocks before it continue the pattern."""
    per_block = pattern.strides.get("thread_x", 0) * sizes["thread_x"]
    base = pattern.base - per_block * fault.block_x
    if "block_x" in pattern.strides or per_block <= 0 or base < 0:
        return pattern
    return StridePattern(base, pattern.strides | {"block_x": per_block})


def _race_cell(finding: RowValues, hazards: pd.DataFrame) -> str:
    pair = first(hazards)
    hazards = matching(
        hazards, first_line=pair.first_line, second_line=pair.second_line, first_access=pair.first_access
    )
    known = hazards.dropna(subset=["first_thread_x", "second_thread_x"])
    if known.empty:
        known = pd.DataFrame({"first_thread_x": range(64), "second_thread_x": range(63, -1, -1)})
        known = known.assign(address=known["first_thread_x"] * 4)
        note = "# guess: the report names no threads"
    else:
        note = "# Only the threads that the report names take part."
    words = known["address"].fillna(0) // 4
    words = (words - words.min()).clip(upper=48 * KIB // 4 - 1).astype("int64")
    sides = [
        pd.DataFrame(
            {axis: known.get(f"{side}_{axis}", 0) if axis in THREAD else 0 for axis in AXES} | {"element": words}
        ).fillna(0)
        for side in ("first", "second")
    ]
    patterns = [fit(side, "element") for side in sides]
    if not all(patterns):
        sides = [side[:1] for side in sides]
        patterns = [StridePattern(first(side).element, {}) for side in sides]
    sizes = {axis: max(int(side[axis].max()) for side in sides) + 1 for axis in AXES}
    before, after = (
        _at_index(side, pattern, sizes, _access(access), only_reported=True)
        for side, pattern, access in zip(sides, patterns, (pair.first_access, pair.second_access), strict=True)
        if pattern
    )
    body = [
        "buffer = cuda.shared.array(0, np.uint32)",
        "if cuda.threadIdx.x == cuda.threadIdx.y == cuda.threadIdx.z == 0:",
        "    buffer[:] = 0",
        "cuda.syncthreads()",
        note,
        *before,
        "# cuda.syncthreads() here would order the two accesses.",
        *after,
    ]
    settings = [*_dimensions(sizes, is_guess=True), f"SIZE = {4 * (int(words.max()) + 1):_}  # guess"]
    return _cell(finding, settings, body)


def _at_index(
    rows: pd.DataFrame, pattern: StridePattern, sizes: dict[str, int], access: list[str], only_reported: bool = False
) -> list[str]:
    """Lines that make the access. Along an axis with no stride, nothing is known of other threads, so they skip it."""
    strides = dict(pattern.strides)
    terms = []
    guards = []
    if strides.get("thread_x") and strides.get("block_x") == strides["thread_x"] * sizes["thread_x"]:
        terms.append((strides.pop("block_x") // sizes["thread_x"], "cuda.grid(1)"))
        del strides["thread_x"]
    terms += [(stride, _INDEX[axis]) for axis, stride in strides.items() if stride]
    parts = [_times(stride, name) for stride, name in terms]
    index = " + ".join([f"{pattern.base:_}", *parts] if pattern.base or not parts else parts).replace("+ -", "- ")
    for axis in AXES:
        low = int(rows[axis].min())
        high = int(rows[axis].max())
        if (only_reported or axis not in pattern.strides) and high - low + 1 < sizes[axis]:
            guards.append(f"{_INDEX[axis]} == {low}" if low == high else f"{low} <= {_INDEX[axis]} <= {high}")
    if rows["element"].min() < 0:
        access = _unsigned(access)
    lines = [f"i = {index}", *access]
    return [f"if {' and '.join(guards)}:", *_indented(lines)] if guards else lines


def _access(access: str | None) -> list[str]:
    if access in ("write", "atomic"):
        return ["buffer[i] = 1"]
    return ["if buffer[i] == 99:  # Using the value keeps the read from being compiled away.", "    sink[0] = 1"]


def _dimensions(sizes: dict[str, int], is_guess: bool) -> list[str]:
    note = "guess: the smallest that fits the report" if is_guess else "as reported"
    shapes = {"GRID": [int(sizes[axis]) for axis in BLOCK], "BLOCK": [int(sizes[axis]) for axis in THREAD]}
    return [
        f"{name} = {shape[0] if math.prod(shape[1:]) == 1 else tuple(shape)}  # {note}"
        for name, shape in shapes.items()
    ]


def _cell(finding: RowValues, settings: list[str], body: list[str], buffer: str | None = None) -> str:
    """`buffer` makes the global array; with none, SIZE is that of the shared memory."""
    name = identifier(finding.kernel)
    if name in _RESERVED:
        name += "_"
    arrays = {"buffer": buffer} if buffer else {}
    if any("sink" in line for line in body):
        arrays["sink"] = "cuda.device_array(1, np.uint8)"
    parameters = ", ".join(arrays)
    launch = [f"{array} = {value}" for array, value in arrays.items()]
    launch.append(f"{name}[GRID, BLOCK{'' if buffer else ', 0, SIZE'}]({parameters})")
    blocks = {"settings": settings, "body": _indented(body), "launch": _indented(launch)}
    return _Source(_CELL.format(name=name, parameters=parameters, **{key: "\n".join(blocks[key]) for key in blocks}))


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
