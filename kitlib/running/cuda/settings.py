"""What a program can set for the device as a whole, and the reset that undoes it."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING

from kitlib.running.cuda import limits, properties
from kitlib.running.cuda.errors import CallError, Error, QuietCallError, check_flags, invalid_value
from kitlib.running.cuda.memory import allocations
from kitlib.running.cuda.memory.buffers import DEFAULT_HEAP_BYTES
from kitlib.running.cuda.streams import capture
from kitlib.units import KIB, format_bytes

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context
    from kitlib.running.cuda.memory.pools import Pool
    from kitlib.running.cuda.modules.module import Kernel

DEFAULT_STACK_BYTES = KIB
_MOST_STACK_BYTES = 512 * KIB
_DEVICE_FLAGS = 0xFF
_SCHEDULING_FLAGS = 0b111
_MAP_HOST = 8


class Limit(IntEnum):
    """The values are those of cudaLimit."""

    STACK = 0
    PRINTF_BUFFER = 1
    HEAP = 2
    PENDING_LAUNCHES = 4
    L2_FETCH = 5
    PERSISTING_L2 = 6


_FIXED_BY = {Limit.HEAP: ("malloc", "free"), Limit.PRINTF_BUFFER: ("vprintf",)}
"""The functions of which a kernel's use fixes a limit."""


@dataclass
class DeviceSettings:
    """Except for the limits on the stack, the heap, shared memory and clusters, they change only how fast a GPU is."""

    flags: int = _MAP_HOST
    cache_preference: int = 0
    limits: dict[int, int] = field(default_factory=dict)
    launched: set["Kernel"] = field(default_factory=set)
    shared_limits: dict["Kernel", int] = field(default_factory=dict)
    """The dynamic shared memory that each kernel has opted in to."""
    carveouts: dict["Kernel", int] = field(default_factory=dict)
    with_large_clusters: set["Kernel"] = field(default_factory=set)
    """The kernels that have opted in to more blocks in a cluster than is portable."""
    default_pool: "Pool | None" = None
    current_pool: "Pool | None" = None

    def set_flags(self, flags: int) -> None:
        check_flags(flags, _DEVICE_FLAGS)
        if (flags & _SCHEDULING_FLAGS).bit_count() > 1:
            raise invalid_value("its flags name more than one way of waiting")
        self.flags = flags | _MAP_HOST

    def set_cache_preference(self, preference: int) -> None:
        if preference not in range(4):
            raise invalid_value(f"{preference} is not a cudaFuncCache")
        self.cache_preference = preference

    @property
    def stack_bytes(self) -> int:
        return self.limits.get(Limit.STACK, DEFAULT_STACK_BYTES)


def get_limit(context: "Context", limit: int) -> int:
    defaults = {
        Limit.STACK: DEFAULT_STACK_BYTES,
        Limit.PRINTF_BUFFER: 64 * KIB * limits.figures_of(context.gpu).sm_count,
        Limit.HEAP: DEFAULT_HEAP_BYTES,
        Limit.PENDING_LAUNCHES: 2048,
        Limit.L2_FETCH: 64,
        Limit.PERSISTING_L2: properties.L2_CACHE_BYTES * 3 // 16,
    }
    return context.settings.limits.get(limit, defaults[_known(limit)])


def set_limit(context: "Context", limit: int, value: int) -> None:
    capture.refuse_unsafe_call(context)
    functions = _FIXED_BY.get(_known(limit), ())
    for kernel in context.settings.launched:
        if used := next((each.name for each in kernel.reach.functions if each.name in functions), None):
            raise invalid_value(f"it is too late: {kernel.name}, which calls {used.lstrip('v')}, has been launched")
    if limit == Limit.STACK and value > _MOST_STACK_BYTES:
        raise invalid_value(f"a thread's stack can have at most {format_bytes(_MOST_STACK_BYTES)}")
    context.settings.limits[limit] = value
    if limit == Limit.STACK:
        context.finish()
    if limit == Limit.HEAP:
        context.device.memory.heap_limit = value


def _known(limit: int) -> Limit:
    if limit not in list(Limit):
        raise CallError(Error.cudaErrorUnsupportedLimit, f"the device has no limit number {limit}")
    return Limit(limit)


def reset(context: "Context") -> None:
    context.finish()
    allocations.free_all(context)
    context.device.memory.heap_limit = DEFAULT_HEAP_BYTES
    context.device.resources.clear()
    context.captures.clear()
    context.settings = DeviceSettings()
    if context.sticky_error:
        context.sticky_error = QuietCallError(Error.cudaErrorDevicesUnavailable)
