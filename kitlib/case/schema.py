"""Every frame of a Case, declared once: its columns, their types and their meanings."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray
from pandas.api.internals import create_dataframe_from_blocks

from kitlib.errors import KitlibError


class Column(NamedTuple):
    dtype: Any
    meaning: str


class FrameSpec(NamedTuple):
    row: str
    columns: dict[str, Column]


Rows = Sequence[Mapping[str, Any]] | Mapping[str, Any] | pd.DataFrame
"""A frame's content: a list of rows, a mapping of equally long columns, or a DataFrame."""


def _integer(meaning: str) -> Column:
    return Column(pd.Int64Dtype(), meaning)


def _address(meaning: str) -> Column:
    return Column(pd.UInt64Dtype(), meaning)


def _text(meaning: str) -> Column:
    return Column(pd.StringDtype("pyarrow"), meaning)


def _choice(choices: str, meaning: str) -> Column:
    return Column(pd.CategoricalDtype(choices.split()), meaning)


def _xyz(name: str, meaning: str) -> dict[str, Column]:
    return {f"{name}_{axis}": _integer(f"{meaning}, along {axis}") for axis in "xyz"}


def _frame(row: str, /, **columns: Column) -> FrameSpec:
    """`log_line` comes last unless it is placed: columns that were added after a release follow it."""
    return FrameSpec(row, {"source_id": _SOURCE_ID, **columns, "log_line": _LOG_LINE})


_SOURCE_ID = _integer("The row of `sources` that this came from")
_LOG_LINE = _integer("The line of that source's text, from 1")
_ACCESS = _choice("read write atomic", "What the thread did with the memory")
_SPACE = _choice("global shared local constant generic", "The memory space")
_TIME = Column(pd.DatetimeTZDtype("us", "UTC"), "When it happened; a time printed with no zone is taken as UTC")
_DEVICE = _integer("The GPU's index")
_KERNEL = _text("The kernel: as printed in a log, or the user's own name for it in a run")
_FILE = _text("The source file")
_LINE = _integer("The line in `file`, from 1")
_PC = _address("The program counter, as printed")
_LAUNCH_ID = _integer("The row of `launches`")
_STACK_ID = _integer("The stack in `backtraces`")
_STREAM = _address("The stream that the memory is kept for")
_BUS_ID = _text("The GPU's PCI address, as `0000:4b:00`")
ROLE = _choice(
    "parameters gradients optimizer activations temporary other",
    "What the memory is for, if the format says; `memory_at` works out the rest",
)
_POOL_ID = _integer("Which private pool it belongs to, such as a CUDA graph's; NA for the allocator's own")


def _hazard_side(side: str) -> dict[str, Column]:
    return {
        f"{side}_access": _ACCESS._replace(meaning=f"What the {side} thread did"),
        **_xyz(f"{side}_thread", f"The {side} thread's index"),
        **_xyz(f"{side}_block", f"The {side} thread's block"),
        f"{side}_file": _text(f"The source file of the {side} access"),
        f"{side}_line": _integer(f"The line of the {side} access"),
        f"{side}_pc": _address(f"The program counter of the {side} access"),
    }


ABSENT_LANE = "an absent lane"
RETURNED_LANE = "a lane that has returned"
"""The `subject` of a shuffle that reads one."""
HOST_STREAM = "the host"
"""Stands in `hazards` for the stream of host code."""
DEFAULT_STREAM_NAME = "the default stream"
MEMORY_REUSE = "the allocator's reuse of a dropped tensor"
"""A hazard's operation, where PyTorch may give a tensor's memory to another."""


def _stream_side(side: str) -> dict[str, Column]:
    return {
        f"{side}_stream": _text(f"In a race between streams, the {side} side's, or `the host`"),
        f"{side}_operation": _text(f"In such a race, what the {side} side was: a kernel's name, a copy, host code"),
        f"{side}_launch_file": _text("In a race between streams, the file of the host's line that launched its kernel"),
        f"{side}_launch_line": _integer("That line"),
    }


FRAMES: dict[str, FrameSpec] = {
    "sources": _frame(
        "input or run",
        name=_text("The file's name, or what was run"),
        format=_text("What the content was recognised as; `unknown` if nothing was"),
        sha256=_text("The digest of the input's bytes"),
        origin=_choice("file cpu gpu", "Loaded, or run on one of the backends"),
        tool_version=_text("The version of the tool that wrote it"),
        declared_errors=_integer("The count of errors in a sanitizer's summary, summed over runs"),
        complete=Column(pd.BooleanDtype(), "Whether a sanitizer or a run reached its end; NA for other formats"),
        log_line=_LOG_LINE,
        declared_hazards=_integer("The count of hazards in racecheck's summary, warnings included"),
        checks=_text("The sanitizer's tools that ran, such as `memcheck racecheck`; NA if it does not say"),
        framework=_text("What the program is written with, such as `pytorch`, `jax` or `numba`"),
        settings=_text("The debugging aids and allocator settings seen to be on, such as `expandable_segments`"),
        architectures=_text("What the program was built for, such as `sm_80 sm_90`, if an error turns on that"),
        ending=_text("The last exception, signal or failed exit in the text, if no finding stands for it"),
        dump_file=_text("Where the log says that the driver wrote a core dump"),
        allocator=_text("A snapshot's allocator settings, written as for `PYTORCH_CUDA_ALLOC_CONF`"),
        replayed=Column(pd.BooleanDtype(), "Whether a run is a replay, which has no host code; NA for a file"),
    ),
    "findings": _frame(
        "reported problem, in order",
        finding_id=_integer("Unique in the case"),
        launch_id=_LAUNCH_ID,
        stack_id=_STACK_ID,
        tool=_choice(
            "memcheck racecheck initcheck synccheck driver app cuda-gdb ocelot gpgpu-sim core-dump", "Who reported it"
        ),
        kind=_choice(
            "invalid_access misaligned_access uninitialized_read unused_memory leak invalid_free race barrier "
            "api_error out_of_memory device_assert hardware_exception uvm_fault xid tool_error other hang",
            "What went wrong",
        ),
        severity=_choice("error warning info", "How much it matters"),
        message=_text("The report in words"),
        occurrences=_integer("How often it happened: 1 for a log's record, the exact count for a folded row"),
        caused_by=_integer("The earlier finding whose sticky error this one merely repeats"),
        kernel=_KERNEL,
        function=_text("The innermost function"),
        file=_FILE,
        line=_LINE,
        pc=_PC,
        **_xyz("thread", "The thread's index in its block"),
        **_xyz("block", "The block's index in the grid"),
        space=_SPACE,
        access=_ACCESS,
        bytes=_integer("The size of the access, leak or failed request"),
        address=_address("The address accessed"),
        alloc_name=_text("The name of the buffer"),
        alloc_address=_address("Where the buffer, or the nearest one, starts"),
        alloc_bytes=_integer("That buffer's size"),
        offset=_integer("`address` − `alloc_address`, signed"),
        error_code=_integer("The CUDA error's number, as printed"),
        error_name=_text("The CUDA error's printed name, else the name that goes with its message"),
        api=_text("The API call that failed"),
        xid=_integer("The driver's Xid number"),
        device=_DEVICE,
        pci_bus_id=_BUS_ID,
        process_rank=_integer("The rank of the process, in a job of several"),
        log_line=_LOG_LINE,
        reason=_text("A code for why it was reported, where `kind` does not say"),
        subject=_text("What it is about, in the report's own words: an assertion's condition, a library's versions"),
        limit_bytes=_integer("The most that a failed request could have had: a process's cap, a block's shared memory"),
        process_bytes=_integer("All that the process held on the GPU when its request failed"),
        private_pool_bytes=_integer("The part of PyTorch's allocated memory that lay idle in private pools"),
        shape=_text("The shape of the array or tensor that was accessed, as `(41, 50)`"),
        indices=_text("The element of it that was accessed, as `[41, 0]`; an axis that is sliced has None"),
        strides=_text("Its strides in elements, as `(0, 1)`; NA if it is dense and in row-major order"),
        element_bytes=_integer("The size of one of its elements"),
        filled_bytes=_integer("How far into the buffer the host's copies and memsets had reached"),
        axis=_integer("The axis whose index is out of range, or negative"),
        related_file=_text("The file of `related_line`"),
        related_line=_integer("Where an undefined value came to matter; or a fence whose scope is too narrow"),
        suppressed=_text("Why it is accepted, if a suppression has made it a note"),
    ),
    "hazards": _frame(
        "conflicting pair of accesses",
        finding_id=_integer("The race in `findings`"),
        hazard=_choice("RAW WAR WAW", "Read after write, and so on; NA if the report does not say"),
        space=_SPACE,
        address=_address("The address that both touched; in shared memory, its offset"),
        occurrences=_integer("How many conflicts the row stands for"),
        **_hazard_side("first"),
        **_hazard_side("second"),
        log_line=_LOG_LINE,
        **_stream_side("first"),
        **_stream_side("second"),
    ),
    "backtraces": _frame(
        "frame of a distinct stack",
        stack_id=_integer("Shared by the frames of one stack"),
        side=_choice("host device", "Where the frame ran"),
        depth=_integer("0 for the innermost frame"),
        function=_text("The function, as printed"),
        file=_FILE,
        line=_LINE,
        module=_text("The executable or library"),
        pc=_PC,
    ),
    "launches": _frame(
        "launch, or compiled kernel with no dimensions",
        launch_id=_integer("Unique in the case"),
        kernel=_KERNEL,
        device=_DEVICE,
        **_xyz("grid_dim", "Blocks in the grid"),
        **_xyz("block_dim", "Threads in a block"),
        shared_bytes=_integer("Shared memory per block, static and dynamic"),
        registers=_integer("Registers per thread"),
        log_line=_LOG_LINE,
        language=_text("What the kernel is written in, such as `triton`, where a run knows it"),
    ),
    "accesses": _frame(
        "launch, block, buffer, line and kind of access",
        launch_id=_LAUNCH_ID,
        **_xyz("block", "The block's index in the grid"),
        space=_SPACE,
        buffer=_text("The name of the buffer"),
        access=_ACCESS,
        file=_FILE,
        line=_LINE,
        occurrences=_integer("How many accesses, faulting ones included"),
        bytes=_integer("Their total size"),
        faults=_integer("How many of them were out of bounds or misaligned"),
        min_offset=_integer("The lowest offset into the buffer at which one starts"),
        max_offset=_integer("The highest offset at which one starts"),
    ),
    "allocations": _frame(
        "block of device memory",
        device=_DEVICE,
        name=_text("The name of the buffer"),
        address=_address("Where it starts"),
        bytes=_integer("Its size"),
        requested_bytes=_integer("The size asked for, before an allocator rounded it"),
        state=_choice("active cached freed", "In use, held by a pool, or given back"),
        segment_address=_address("Where the pool's segment that holds it starts"),
        stack_id=_STACK_ID,
        log_line=_LOG_LINE,
        pool=_choice("small large private", "The pool of PyTorch's allocator that it belongs to"),
        stream=_STREAM,
        role=ROLE,
        pool_id=_POOL_ID,
    ),
    "memory_events": _frame(
        "step in device memory's history",
        sequence=_integer("The order within the source"),
        time=_TIME,
        device=_DEVICE,
        action=_choice("alloc free segment_alloc segment_free oom", "What happened"),
        address=_address("Where the memory starts"),
        bytes=_integer("Its size; for `oom`, the size asked for"),
        stack_id=_STACK_ID,
        log_line=_LOG_LINE,
        stream=_STREAM,
        role=ROLE,
        pool_id=_POOL_ID,
        allocated_bytes=_integer("All that is in use after the event, if the format says"),
        reserved_bytes=_integer("All that the allocator holds after the event, if the format says"),
    ),
    "devices": _frame(
        "observation of a GPU",
        device=_DEVICE,
        numbering=_choice("cuda nvml", "Whose index `device` is: CUDA's or nvidia-smi's"),
        time=_TIME,
        name=_text("The GPU's model"),
        total_bytes=_integer("Its memory"),
        free_bytes=_integer("The memory free"),
        used_bytes=_integer("The memory in use, by all processes"),
        sm_count=_integer("Its multiprocessors"),
        compute_capability=_text("As `8.6`"),
        pci_bus_id=_BUS_ID,
    ),
    "listings": _frame("line of kernel source", file=_FILE, line=_LINE, text=_text("The line itself")),
    "warps": _frame(
        "warp in a core dump",
        launch_id=_LAUNCH_ID,
        **_xyz("block", "The block's index in the grid"),
        warp=_integer("Its number in the block: 0 has the first 32 threads"),
        sm=_integer("The multiprocessor that it ran on"),
        active_lanes=_integer("A mask of the lanes that are here. The others have left, or are on another branch."),
        state=_choice("faulted running waiting", "Whether it has an exception, or else waits at a block's barrier"),
        exception=_text("What stopped it, such as `Illegal address`"),
        function=_text("The function that it is in"),
        file=_FILE,
        line=_LINE,
        pc=_address("The instruction that faulted, the barrier that it waits at, or else the next to run"),
    ),
    "chains": _frame(
        "step that led to a thread's fault, the fault last",
        finding_id=_integer("The fault in `findings`"),
        launch_id=_LAUNCH_ID,
        step=_integer("Its number in the trace of its thread"),
        **_xyz("block", "The block's index in the grid"),
        **_xyz("thread", "The thread's index in its block"),
        file=_FILE,
        line=_LINE,
        event=_choice("argument assign load store atomic barrier fault", "What the thread did"),
        name=_text("The variable or the buffer"),
        element=_integer("The flat index into that buffer"),
        value=_text("The value in words; NA if it is not known"),
        shift=_integer("Of a loaded value that is to blame: by how many elements it moves the faulting access"),
        length=_integer("And how many the array has, or the axis that it indexes; NA if that is not known"),
    ),
}

IDENTIFIERS: dict[str, tuple[str, ...]] = {
    "sources": ("source_id",),
    "findings": ("finding_id", "caused_by"),
    "launches": ("launch_id",),
    "backtraces": ("stack_id",),
}
"""The frame that defines an id -> the id's column, then any other name that refers to it."""


def conform(name: str, rows: Rows = ()) -> pd.DataFrame:
    """The frame `name` with all its columns, in order and of their types. What `rows` leaves out is NA."""
    declared = FRAMES[name].columns
    given: Any = rows
    if isinstance(rows, Sequence):
        given = {column: [row.get(column) for row in rows] for column in set().union(*rows)}
    if unknown := set(given) - set(declared):
        raise KitlibError(f"{name} has no column {', '.join(sorted(unknown))}")
    length = max((len(given[column]) for column in given), default=0)
    if not length:
        return _empty(name).copy(deep=False)
    arrays = (
        column_array(name, column, given[column]) if column in given else _missing(dtype, length)
        for column, (dtype, _) in declared.items()
    )
    return frame_of_arrays(arrays, _empty(name).columns, length)


def frame_of_arrays(arrays: Iterable[Any], names: pd.Index, length: int) -> pd.DataFrame:
    """A small kernel's run would otherwise spend longer in DataFrame's constructor than in the kernel."""
    blocks = [(_as_block(array, length), np.array([position])) for position, array in enumerate(arrays)]
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(length), names.view())


def _as_block(array: Any, length: int) -> Any:
    if len(array) != length:
        raise KitlibError("A frame's columns must be equally long")
    return array.reshape(1, -1) if isinstance(array.dtype, np.dtype | pd.DatetimeTZDtype) else array


@cache
def _empty(name: str) -> pd.DataFrame:
    return pd.DataFrame({column: pd.array([], dtype) for column, (dtype, _) in FRAMES[name].columns.items()})


def _missing(dtype: Any, length: int) -> ExtensionArray:
    if isinstance(dtype, pd.Int64Dtype | pd.UInt64Dtype):
        # Zeros take no memory until they are written, and most columns of a long log are unknown.
        return pd.arrays.IntegerArray(np.zeros(length, dtype.type), np.ones(length, bool))
    if isinstance(dtype, pd.StringDtype):
        return _strings(pa.nulls(length, pa.large_string()))
    return _one_missing(dtype).repeat(length)


@cache
def _one_missing(dtype: Any) -> ExtensionArray:
    return pd.array([None], dtype)


@cache
def _codes(dtype: pd.CategoricalDtype) -> dict[str | None, int]:
    return {None: -1} | {name: code for code, name in enumerate(dtype.categories)}


def _strings(values: pa.Array) -> ExtensionArray:
    return pd.arrays.ArrowStringArray(values)


def column_array(frame: str, column: str, values: Any) -> ExtensionArray:
    """The values in the column's type."""
    dtype: Any = FRAMES[frame].columns[column].dtype
    if isinstance(values, pd.Series):
        values = values.array
    try:
        if (array := _without_inference(values, dtype)) is not None:
            return array
        if isinstance(dtype, pd.CategoricalDtype):
            # A plain cast would turn a value outside the categories into NA.
            values = pd.Categorical(values)
            if unknown := set(values.categories) - set(dtype.categories):
                raise ValueError(f"{sorted(unknown)} is not one of {list(dtype.categories)}")
            return values.set_categories(dtype.categories)
        return pd.array(values, dtype, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise KitlibError(f"{frame}.{column} cannot hold its values: {error}") from error


def _without_inference(values: Any, dtype: Any) -> ExtensionArray | None:
    """For values that are plainly of the type. To infer that would take pandas longer than a small kernel runs."""
    if isinstance(values, ExtensionArray):
        return values if values.dtype is dtype else None
    is_integer = isinstance(dtype, pd.Int64Dtype | pd.UInt64Dtype)
    if isinstance(values, np.ndarray) and is_integer and values.dtype == dtype.type:
        return pd.arrays.IntegerArray(values, np.zeros(len(values), bool))
    if not isinstance(values, list):
        return None
    types = set(map(type, values))
    if is_integer and types == {int}:
        return pd.arrays.IntegerArray(np.array(values, dtype.type), np.zeros(len(values), bool))
    if is_integer and types == {int, NoneType}:
        numbers = np.array([value or 0 for value in values], dtype.type)
        return pd.arrays.IntegerArray(numbers, np.array([value is None for value in values]))
    if types == {NoneType}:
        return _missing(dtype, len(values))
    if isinstance(dtype, pd.BooleanDtype) and types == {bool}:
        return pd.arrays.BooleanArray(np.array(values), np.zeros(len(values), bool))
    if isinstance(dtype, pd.StringDtype) and types <= {str, NoneType}:
        return _strings(pa.array(values, pa.large_string()))
    if isinstance(dtype, pd.CategoricalDtype) and set(values) <= (codes := _codes(dtype)).keys():
        return pd.Categorical.from_codes(np.array([codes[value] for value in values]), dtype=dtype, validate=False)
    return None
