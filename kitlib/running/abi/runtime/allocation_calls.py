"""Allocating and freeing device, pitched, pinned, managed and stream-ordered memory."""

import struct
from collections.abc import Callable

from cuda.bindings import runtime
from cuda.bindings.runtime import cudaMemLocationType as LocationType
from cuda.bindings.runtime import cudaMemoryAdvise as Advice
from cuda.bindings.runtime import cudaMemoryType as MemoryType

from kitlib.running.abi.call_table import call
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.cuda.device import check_device
from kitlib.running.cuda.errors import CallError, check_flags
from kitlib.running.cuda.memory import allocations, pools
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.memory.pointers import live_buffer_at, locate_kind
from kitlib.running.cuda.memory.pools import Pool, PoolAttribute
from kitlib.running.cuda.memory.transfers import Extent
from kitlib.running.cuda.properties import PITCH_ALIGNMENT
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.ptx.syntax import round_up

_NO_DEVICE = -2  # cudaInvalidDeviceId
_ADVICE_WITH_LOCATION = (
    Advice.cudaMemAdviseSetPreferredLocation,
    Advice.cudaMemAdviseSetAccessedBy,
    Advice.cudaMemAdviseUnsetAccessedBy,
)


def _give(result: Pointer, allocate: Callable[[], Buffer | None]) -> None:
    buffer = None
    try:
        buffer = allocate()
    finally:
        try:
            result.set(buffer.address if buffer else 0)
        except CallError:
            result.process.context.allocations.excused.update([buffer] if buffer else [])
            raise


def _device_of(location: int) -> int | None:
    """Of a cudaMemLocation that is passed by value; None for the host."""
    kind, number = struct.unpack("2i", location.to_bytes(8, "little"))
    return number if kind == LocationType.cudaMemLocationTypeDevice else None


# Device memory


@call
def cudaMalloc(process: Process, result: Pointer, size: int) -> None:
    _give(result, lambda: allocations.allocate(process.context, size))


@call
def cudaMallocPitch(process: Process, result: Pointer, pitch: Pointer, width: int, height: int) -> None:
    pitch.set(round_up(width, PITCH_ALIGNMENT))
    cudaMalloc(process, result, round_up(width, PITCH_ALIGNMENT) * height)


@call
def cudaMalloc3D(process: Process, result: Pointer, extent: Extent) -> None:
    pitched = runtime.cudaPitchedPtr()
    pitched.pitch = round_up(extent.width, PITCH_ALIGNMENT) % 2**64
    pitched.xsize = extent.width
    pitched.ysize = extent.height
    result.set(pitched)
    first_member = result._replace(size=8)
    cudaMalloc(process, first_member, pitched.pitch * extent.height * extent.depth)


@call
def cudaFree(process: Process, address: int) -> None:
    allocations.free(process.context, address)


# Pinned and managed memory


@call
def cudaMallocHost(process: Process, result: Pointer, size: int) -> None:
    cudaHostAlloc(process, result, size, 0)


@call
def cudaHostAlloc(process: Process, result: Pointer, size: int, flags: int) -> None:
    _give(result, lambda: allocations.allocate_pinned(process.context, size, flags))


@call
def cudaMallocManaged(process: Process, result: Pointer, size: int, flags: int) -> None:
    _give(result, lambda: allocations.allocate_managed(process.context, size, flags))


@call
def cudaFreeHost(process: Process, address: int) -> None:
    allocations.free_pinned(process.context, address)


@call
def cudaHostRegister(process: Process, address: int, size: int, flags: int) -> None:
    allocations.register(process.context, address, size, flags)


@call
def cudaHostUnregister(process: Process, address: int) -> None:
    allocations.unregister(process.context, address)


@call
def cudaHostGetDevicePointer(process: Process, result: Pointer, address: int, flags: int) -> None:
    check_flags(flags, 0)
    locate_kind(process.context, address, 0, Kind.PINNED, Kind.MANAGED)
    result.set(address)


@call
def cudaHostGetFlags(process: Process, result: Pointer, address: int) -> None:
    buffer = locate_kind(process.context, address, 0, Kind.PINNED)
    result.set(process.context.allocations.flags.get(buffer, 0) | allocations.MAPPED)


@call
def cudaMemPrefetchAsync(process: Process, address: int, size: int, where: int, flags: int, stream: Stream) -> None:
    allocations.prefetch(process.context, address, size, _device_of(where), stream)


@call
def cudaMemAdvise(process: Process, address: int, size: int, advice: int, where: int) -> None:
    allocations.advise(process.context, address, size, _device_of(where) if advice in _ADVICE_WITH_LOCATION else None)


@call
def cudaStreamAttachMemAsync(process: Process, stream: Stream, address: int, size: int, flags: int) -> None:
    allocations.attach(process.context, address, size, stream)


@call
def cudaPointerGetAttributes(process: Process, result: Pointer, address: int) -> None:
    attributes = runtime.cudaPointerAttributes()
    if buffer := live_buffer_at(process.context, address):
        types = {Kind.PINNED: MemoryType.cudaMemoryTypeHost, Kind.MANAGED: MemoryType.cudaMemoryTypeManaged}
        attributes.type = types.get(buffer.kind, MemoryType.cudaMemoryTypeDevice)
        attributes.devicePointer = address
        attributes.hostPointer = address if buffer.is_on_host else 0
    else:
        attributes.device = _NO_DEVICE
        attributes.hostPointer = address
    result.set(attributes)


# Stream-ordered memory


@call
def cudaMallocAsync(process: Process, result: Pointer, size: int, stream: Stream) -> None:
    cudaMallocFromPoolAsync(process, result, size, pools.current_pool(process.context), stream)


@call
def cudaMallocFromPoolAsync(process: Process, result: Pointer, size: int, pool: Pool, stream: Stream) -> None:
    _give(result, lambda: pools.allocate(process.context, size, pool, stream))


@call
def cudaFreeAsync(process: Process, address: int, stream: Stream) -> None:
    pools.free(process.context, address, stream)


@call
def cudaDeviceGetDefaultMemPool(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(pools.default_pool(process.context).handle)


@call
def cudaDeviceGetMemPool(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(pools.current_pool(process.context).handle)


@call
def cudaDeviceSetMemPool(process: Process, device: int, pool: Pool) -> None:
    check_device(device)
    process.context.settings.current_pool = pool


@call
def cudaMemPoolCreate(process: Process, result: Pointer, wanted: Pointer) -> None:
    properties = wanted.struct(runtime.cudaMemPoolProps)
    if properties.location.type != LocationType.cudaMemLocationTypeDevice:
        raise process.context.refuse_feature("a location on the host")
    check_device(properties.location.id)
    result.set(process.resources.add(Pool(properties.maxSize)).handle)


@call
def cudaMemPoolDestroy(process: Process, pool: Pool) -> None:
    pools.destroy_pool(process.context, pool)


@call
def cudaMemPoolSetAccess(process: Process, pool: Pool, accesses: Pointer, count: int) -> None:
    """The one device can always reach its own pools."""
    for _, device, _ in struct.iter_unpack("3i", accesses.read(count * accesses.size)):
        check_device(device)


@call
def cudaMemPoolSetAttribute(process: Process, pool: Pool, attribute: int, value: Pointer) -> None:
    pool.attributes[attribute] = _typed(value, attribute).number()


@call
def cudaMemPoolGetAttribute(process: Process, pool: Pool, attribute: int, value: Pointer) -> None:
    _typed(value, attribute).set(pool.attribute(attribute))


def _typed(value: Pointer, attribute: int) -> Pointer:
    is_size = PoolAttribute.RELEASE_THRESHOLD <= attribute <= PoolAttribute.MOST_USED
    return value._replace(size=8 if is_size else 4)


@call
def cudaMemPoolTrimTo(process: Process, pool: Pool, kept_bytes: int) -> None:
    """A pool keeps nothing back, so there is nothing to trim."""


@call
def cudaDeviceGraphMemTrim(process: Process, device: int) -> None:
    check_device(device)
