"""One launch, as every backend gets it."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from kitlib.errors import KitlibError
from kitlib.reference.short_names import short_name
from kitlib.reference.vocabularies import Vocabulary, vocabulary_of
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.tensors import TensorArgument
from kitlib.running.places import Place, Stack, Trace
from kitlib.running.ptx.syntax import Function, Instruction

if TYPE_CHECKING:
    from kitlib.running.cuda.modules.module import Kernel
    from kitlib.running.cuda.results import Result

Dimensions = tuple[int, int, int]
LARGEST_CLUSTER = 16


def print_output(text: str) -> None:
    print(text, end="")


class HostRange(NamedTuple):
    """Pageable memory of the host's. It may be the placeholder of a `variable` on the device."""

    start: int
    stop: int
    variable: str | None = None

    @property
    def description(self) -> str:
        """A clause about an address in it."""
        if not self.variable:
            return "it is in the host's own memory"
        return (
            f"it is the host's placeholder for the variable {self.variable}, whose address cudaGetSymbolAddress gives"
        )


class PreviousAccess(NamedTuple):
    """The bytes of one buffer that an earlier kernel accesses in one way, and where it accesses the first of them."""

    address: int
    """Of the first."""
    size: int
    bitmap: bytes | None
    """A bit for each; None if it accesses all."""
    kind: str
    place: Place
    block: Dimensions


@dataclass(eq=False, slots=True)
class Launch:
    kernel: "Kernel"
    grid: Dimensions
    block: Dimensions
    dynamic_shared: int
    parameters: bytes
    """Laid out as the kernel's PTX declares them."""
    buffers: dict[Buffer, str] = field(default_factory=dict)
    """Those that the parameters point into, each with its parameter's name."""
    stack: Stack = ()
    """The host code that launched it."""
    write_output: Callable[[str], object] = print_output
    """Takes what the kernel prints."""
    shared_limit: int | None = None
    """The shared memory that the kernel has opted in to; None for all that the GPU allows."""
    stack_limit: int | None = None
    """The bytes of stack that a thread's recursion may take; None for whatever the engine has room for."""
    architecture: int | None = None
    """90 if the build's own options leave out every GPU before compute capability 9.0."""
    chosen_blocks: list[int] | None = None
    """The numbers of the only blocks to run."""
    is_sampled: bool = False
    """Whether those stand for all the blocks, so that the program can go on."""
    may_overlap: bool = False
    """Whether a GPU could run other work, or host code that shares its memory, meanwhile."""
    needs_footprints: bool = False
    """Whether that is so or may come to be, so that it matters exactly which bytes it touches."""
    is_reversed: bool = False
    """Whether its blocks, and the warps of each, start from the last."""
    is_cooperative: bool = False
    """Whether all its blocks must be resident at once. Otherwise a grid barrier traps."""
    cluster: Dimensions | None = None
    """The blocks in a cluster, if the launch itself gives them."""
    largest_cluster: int = LARGEST_CLUSTER
    """Fewer, unless the kernel has opted in."""
    is_dependent: bool = False
    """Whether it may start before the stream's previous kernel has ended."""
    previous_accesses: Sequence[PreviousAccess] = ()
    """That kernel's."""
    tensors: Sequence[TensorArgument] = ()
    """Of a Triton kernel, whose findings name their elements."""
    host_range: Callable[[int], HostRange | None] = lambda _: None
    """Says whether an address that is in no buffer is the host's."""
    runtime_call: str | None = None
    """The call of the runtime that made it, whose errors differ from the driver's."""
    raises: bool = False
    """Whether the frontend raises the kernel's exception on the host. Otherwise it is a finding."""
    review: Callable[["Launch", "Result"], "Result"] = lambda _, result: result
    """Gives what is to be logged. A core dump's replay keeps only what the dump bears out."""
    memory_version: int | None = None
    """The host's, when it started."""

    @property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.kernel.module.source.language)

    @property
    def explicit_cluster(self) -> Dimensions | None:
        """The blocks in a cluster, from the launch or from the kernel."""
        required = self.kernel.entry.bounds.get("reqnctapercluster")
        return self.cluster or (dimensions("cluster", required) if required else None)

    @property
    def cluster_size(self) -> int:
        return math.prod(self.explicit_cluster or ())

    @property
    def block_count(self) -> int:
        return math.prod(self.grid)

    @property
    def blocks_to_run(self) -> int:
        return len(self.chosen_blocks) if self.chosen_blocks else self.block_count

    @property
    def thread_count(self) -> int:
        """In one block."""
        return math.prod(self.block)

    @property
    def shared_bytes(self) -> int:
        return self.kernel.static_shared_bytes + self.dynamic_shared

    def name_of(self, buffer: Buffer) -> str:
        return self.buffers.get(buffer) or buffer.description

    def trace(self, calls: Sequence[tuple[Function, Instruction]]) -> Trace:
        """`calls` has an instruction with its function, then the calls that led to it."""
        source = self.kernel.module.source
        frames: list[Place] = []
        for function, instruction in calls:
            *inlined, outermost = instruction.location.chain()
            frames += [Place(None, source.file_name(place.file), place.line) for place in inlined]
            frames.append(Place(self._function_name(function), source.file_name(outermost.file), outermost.line))
        function, innermost = calls[0]
        own = next((instruction for _, instruction in calls if source.own_location(instruction)), innermost)
        return Trace(Place(self._function_name(function), *source.line_of(own)), tuple(frames), self.stack)

    def _function_name(self, function: Function) -> str:
        return self.kernel.name if function.name == self.kernel.entry.name else short_name(function.name)


def dimensions(what: str, sizes: Any, missing: int = 1) -> Dimensions:
    """One to three integers as three."""
    try:
        given = [operator.index(size) for size in (sizes if isinstance(sizes, tuple | list) else [sizes])]
    except TypeError:
        given = []
    if not 1 <= len(given) <= 3 or max(map(abs, given)) >= 2**63:
        raise KitlibError(f"The {what} must be one to three integers, not {sizes!r}")
    x, y, z = [*given, missing, missing][:3]
    return x, y, z


def block_numbers(blocks: Any, grid: Dimensions) -> list[int]:
    """Blocks given by number or by (x, y, z), as numbers in order."""
    numbers = set()
    for block in blocks if hasattr(blocks, "__iter__") else [blocks]:
        index = dimensions("block in `blocks`", block, missing=0)
        bounds = grid if isinstance(block, tuple | list) else (math.prod(grid), 1, 1)
        if not all(0 <= position < bound for position, bound in zip(index, bounds, strict=True)):
            raise KitlibError(f"A grid of {' × '.join(map(str, grid))} blocks has no block {block}")
        x, y, z = index
        numbers.add(x + grid[0] * (y + grid[1] * z))
    if not numbers:
        raise KitlibError("`blocks` names no block")
    return sorted(numbers)


def unravel(number: Any, shape: Dimensions) -> Any:
    """The x, y and z of a thread's or a block's number, or of an array of them."""
    # NumPy divides several times as fast as it takes a remainder.
    rows = number // shape[0]
    z = rows // shape[1]
    return number - rows * shape[0], rows - z * shape[1], z


TakeSnapshot = Callable[[Launch], Any]
"""Takes down the memory that a launch can reach, if that is needed."""


def no_snapshot(launch: Launch) -> None:
    return None
