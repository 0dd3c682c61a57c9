"""What a program can ask, and set, about a kernel: its attributes and its occupancy."""

import math
from typing import TYPE_CHECKING, NamedTuple

from kitlib.reference import gpus
from kitlib.running.cuda import limits, properties
from kitlib.running.cuda.errors import invalid_value
from kitlib.running.cuda.launch import LARGEST_CLUSTER, dimensions
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.ptx.syntax import pack
from kitlib.units import format_bytes

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_USUAL_REGISTERS = 32
"""A thread's, where no GPU is named to count them for."""
_MAX_DYNAMIC_SHARED = 8
_CARVEOUT = 9
_LARGE_CLUSTERS = 14
_CLUSTER_SCHEDULING = 15
_PORTABLE_CLUSTER = 8


class Attributes(NamedTuple):
    """In the order of CUfunction_attribute, under the names of cudaFuncAttributes."""

    maxThreadsPerBlock: int
    sharedSizeBytes: int
    constSizeBytes: int
    localSizeBytes: int
    numRegs: int
    ptxVersion: int
    binaryVersion: int
    cacheModeCA: int
    maxDynamicSharedSizeBytes: int
    preferredShmemCarveout: int
    clusterDimMustBeSet: int
    requiredClusterWidth: int
    requiredClusterHeight: int
    requiredClusterDepth: int
    nonPortableClusterSizeAllowed: int


def attributes(context: "Context", kernel: Kernel) -> Attributes:
    required = kernel.entry.bounds.get("reqnctapercluster")
    return Attributes(
        largest_block(context, kernel),
        kernel.static_shared_bytes,
        pack([each for each in kernel.reach.variables if each.space == "const"])[1],
        0,
        _registers(context, kernel),
        kernel.module.target,
        properties.architecture(context.gpu),
        0,
        dynamic_shared_limit(context, kernel),
        context.settings.carveouts.get(kernel, -1),
        "explicitcluster" in kernel.entry.bounds,
        *(dimensions("cluster", required) if required else (0, 0, 0)),
        kernel in context.settings.with_large_clusters,
    )


def set_attribute(context: "Context", kernel: Kernel, attribute: int, value: int) -> None:
    if attribute == _MAX_DYNAMIC_SHARED:
        room = properties.gpu_limits(context.gpu).shared_bytes - kernel.static_shared_bytes
        if not 0 <= value <= room:
            asked = f"{value:,} bytes of dynamic shared memory were asked for"
            raise invalid_value(f"{asked}, and a block can have {format_bytes(room)}")
        context.settings.shared_limits[kernel] = value
    elif attribute == _CARVEOUT:
        if not -1 <= value <= 100:
            raise invalid_value(f"a carveout is a percentage, or -1, and not {value}")
        context.settings.carveouts[kernel] = value
    elif attribute == _LARGE_CLUSTERS:
        allowed = context.settings.with_large_clusters
        (allowed.add if value else allowed.discard)(kernel)
    elif attribute != _CLUSTER_SCHEDULING:  # which is a hint
        raise context.refuse_feature(f"the function attribute number {attribute}")


def dynamic_shared_limit(context: "Context", kernel: Kernel) -> int:
    default = min(limits.DEFAULT_SHARED_BYTES, properties.gpu_limits(context.gpu).shared_bytes)
    return context.settings.shared_limits.get(kernel, max(default - kernel.static_shared_bytes, 0))


def largest_cluster(context: "Context", kernel: Kernel) -> int:
    return LARGEST_CLUSTER if kernel in context.settings.with_large_clusters else _PORTABLE_CLUSTER


def resident_clusters(context: "Context", kernel: Kernel, threads: int, shared: int, size: int) -> int:
    """On the whole GPU, as if its multiprocessors were all in one group. A real one may hold a few fewer."""
    return resident_blocks(context, kernel, threads, shared) * int(limits.figures_of(context.gpu).sm_count) // size


def largest_block(context: "Context", kernel: Kernel) -> int:
    """That the kernel's launch bound and its registers allow."""
    most = gpus.largest_block(properties.gpu_limits(context.gpu), _registers(context, kernel))
    return min(most, math.prod(kernel.entry.bounds.get("maxntid") or kernel.entry.bounds.get("reqntid") or [most]))


def resident_blocks(context: "Context", kernel: Kernel, threads: int, shared: int) -> int:
    """On one multiprocessor, with that much dynamic shared memory."""
    if threads <= 0:
        raise invalid_value(f"a block cannot have {threads} threads")
    if shared > dynamic_shared_limit(context, kernel):
        return 0
    most = properties.gpu_limits(context.gpu)
    return gpus.resident_blocks(most, threads, kernel.static_shared_bytes + shared, _registers(context, kernel))


def best_block(context: "Context", kernel: Kernel, shared: int, most_threads: int) -> tuple[int, int]:
    """The largest block with which most threads are resident, and how many such a multiprocessor holds."""
    largest = min(largest_block(context, kernel), most_threads or 2**31)
    sizes = [largest, *range(largest // gpus.WARP_SIZE * gpus.WARP_SIZE, 0, -gpus.WARP_SIZE)]
    return max(((size, resident_blocks(context, kernel, size, shared)) for size in sizes), key=math.prod)


def available_shared(context: "Context", kernel: Kernel, blocks: int, threads: int) -> int:
    """The most dynamic shared memory with which that many blocks are resident on one multiprocessor."""
    sizes = range(dynamic_shared_limit(context, kernel), -1, -properties.gpu_limits(context.gpu).shared_granularity)
    return next((size for size in sizes if resident_blocks(context, kernel, threads, size) >= blocks), 0)


def _registers(context: "Context", kernel: Kernel) -> int:
    return context.backend.registers(kernel, context.gpu) or _USUAL_REGISTERS
