"""A recorded launch, and its bytes in a case file: zlib around MessagePack.

The names of these fields are the format. A later release may add one with a default, but never change one.
"""

import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from kitlib.errors import ReadError
from kitlib.reference.gpus import Gpu
from kitlib.running.compilers.diagnostics import Diagnostic
from kitlib.running.compilers.signatures import Parameter
from kitlib.running.cuda.exceptions import Exceptions
from kitlib.running.cuda.launch import LARGEST_CLUSTER, HostRange, Launch, PreviousAccess
from kitlib.running.cuda.memory.buffers import MAX_BUFFER_BYTES
from kitlib.running.cuda.regions import HALF_SLOT, SLOT_SHIFT, SLOTS
from kitlib.running.cuda.saved_pages import PAGE as PAGE
from kitlib.running.cuda.tensors import TensorArgument
from kitlib.running.places import Place
from kitlib.units import GIB, MIB

MAX_LAUNCH_BYTES = GIB
"""Of the pages that one launch can reach."""
MOST_DUMPED_BLOCKS = 8
"""Of the blocks that a core dump shows to have faulted."""
_MAX_UNPACKED_BYTES = MAX_LAUNCH_BYTES + 128 * MIB
_FASTEST = 1
_ALLOWED_STRUCTURE_BYTES = 16 * MIB
_MAX_STRUCTURE_EXPANSION = 100

Size = Annotated[int, Meta(ge=0, le=MAX_BUFFER_BYTES)]
Address = Annotated[int, Meta(gt=0, lt=(SLOTS << SLOT_SHIFT) - HALF_SLOT)]
Count = Annotated[int, Meta(gt=-(2**62), lt=2**62)]


class Pages(Struct):
    """The pages of an array that are not all zero. A short last one is filled up."""

    numbers: list[Size]
    data: bytes

    def copy_into(self, array: np.ndarray) -> None:
        numbers = self.numbers
        if len(self.data) != PAGE * len(numbers) or max(numbers, default=-1) * PAGE >= max(len(array), 1):
            raise ReadError("a buffer's pages do not fit it")
        data = np.frombuffer(self.data, np.uint8)
        starts = [at for at, (last, number) in enumerate(pairwise([-2, *numbers])) if number != last + 1]
        for first, stop in pairwise([*starts, len(numbers)]):
            run = array[numbers[first] * PAGE :][: (stop - first) * PAGE]
            run[:] = data[first * PAGE :][: len(run)]


class RecordedBuffer(Struct):
    address: Address
    size: Size
    kind: Literal["DEVICE", "PINNED", "MANAGED", "VARIABLE", "HEAP", "INTERNAL", "DUMPED"]
    is_constant: bool
    is_freed: bool
    name: str | None
    parameter: str | None
    """The name of the launch's parameter that points into it."""
    variable: str | None
    """The symbol of the module's variable that it holds."""
    allocated_by: tuple[Place, ...]
    freed_by: tuple[Place, ...]
    content: Pages
    written: Pages | None
    """Of the bitmap of its written bytes; None if all are."""
    is_descriptor: bool = False
    """Whether it is what a texture object or a surface object names."""
    filled_bytes: Size = 0
    is_output: bool = True
    """False if the launch is known not to write it."""
    kept: tuple[Size, Size] | None = None
    """The start and the end of the only part that `content` is true of, which has all that the launch accessed."""


class RecordedCode(Struct):
    texts: list[str]
    """The module's PTX."""
    symbol: str
    name: str
    file_names: dict[str, str]
    """What the user calls each file that the PTX names."""
    own_files: list[str]
    listing: dict[str, dict[Count, str]]
    variable_names: dict[str, str]
    function_addresses: dict[str, Address]
    exceptions: Exceptions | None
    unoptimised: list[str]
    """PTX with the source's own control flow, if a finding about a barrier needed it."""
    recipe: dict[str, Any]
    """What its frontend needs to compile a fixed kernel for the same arguments."""
    language: str | None = None
    parameters: list[Parameter] = []
    named: list[str] = []
    """PTX of a build with names, for the debugger."""
    diagnostics: list[Diagnostic] = []


class DumpFault(Struct):
    """As a core dump shows it. What it does not show is None."""

    kind: str
    file: str | None
    line: Count | None
    block: tuple[Count, Count, Count] | None
    warp: Count | None


class AbsentArgument(Struct):
    """A pointer that the kernel follows, into no memory of its dump."""

    address: int
    start: int
    stop: int
    """The offsets from it at which accesses start."""
    is_left_out: bool
    """Whether the GPU may well have had that memory."""
    parameter: str = ""


class Dump(Struct):
    faults: Annotated[list[DumpFault], Meta(min_length=1)]
    absent_arguments: list[AbsentArgument]


class LaunchOptions(Struct, kw_only=True):
    """The fields of a Launch that are recorded as they are, under the same names."""

    grid: tuple[Count, Count, Count]
    block: tuple[Count, Count, Count]
    dynamic_shared: Count
    parameters: bytes
    stack: tuple[Place, ...] = ()
    shared_limit: Count | None = None
    stack_limit: Count | None = None
    architecture: Count | None = None
    chosen_blocks: list[Count] | None = None
    is_sampled: bool = False
    may_overlap: bool = False
    is_cooperative: bool = False
    cluster: tuple[Count, Count, Count] | None = None
    largest_cluster: Annotated[int, Meta(gt=0, le=LARGEST_CLUSTER)] = LARGEST_CLUSTER
    previous_accesses: Sequence[PreviousAccess] = ()
    tensors: Sequence[TensorArgument] = ()
    runtime_call: str | None = None


def options_of(launch: Launch | LaunchOptions) -> dict[str, Any]:
    return {name: getattr(launch, name) for name in LaunchOptions.__struct_fields__}


class Recording(LaunchOptions, kw_only=True):
    code: RecordedCode
    buffers: list[RecordedBuffer]
    gpu: Gpu | None = field(name="card", default=None)
    registers: Count | None = None
    host_ranges: list[HostRange] = []
    """Those of the host's that the launch strayed into."""
    has_races: bool = True
    """False if the launch is known to have none in global memory."""
    dump: Dump | None = None
    """If it was cut from a core dump."""

    def host_range(self, address: int) -> HostRange | None:
        """A variable's lies inside a wider one."""
        holders = [each for each in self.host_ranges if each.start <= address < each.stop]
        return min(holders, key=lambda each: each.stop - each.start, default=None)


class _Data(Struct):
    data: msgspec.Raw


class _Contents(Struct):
    content: _Data
    written: _Data | None


class _Bulk(Struct):
    """The pages of a recording, with all else skipped."""

    buffers: Annotated[list[_Contents], Meta(max_length=SLOTS)]


def encode(recording: Recording, compresses: bool = True) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(recording), _FASTEST if compresses else 0)


def decode(data: bytes) -> Recording:
    """Checks every field's type and range."""
    unpacker = zlib.decompressobj()
    try:
        packed = unpacker.decompress(data, _MAX_UNPACKED_BYTES)
        if not unpacker.eof:
            raise ReadError("it is cut short, or larger than any that kitlib writes")
        if unpacker.unused_data:
            raise ReadError("other bytes follow its end")
        _check_structure(packed, len(data))
        return msgspec.msgpack.decode(packed, type=Recording)
    except (zlib.error, msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise ReadError(str(error)) from error


def _check_structure(packed: bytes, stored_bytes: int) -> None:
    """Pages may be many and compress to nothing. All else becomes Python's objects, so it must be in proportion."""
    buffers = msgspec.msgpack.decode(packed, type=_Bulk).buffers
    pages = sum(len(part.data) for buffer in buffers for part in (buffer.content, buffer.written) if part)
    if len(packed) - pages > max(_ALLOWED_STRUCTURE_BYTES, _MAX_STRUCTURE_EXPANSION * stored_bytes):
        raise ReadError("its lists are longer than any that kitlib writes")
