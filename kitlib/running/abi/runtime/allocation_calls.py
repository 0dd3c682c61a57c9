"""Allocating and freeing device, pitched, pinned, managed and stream-ordered memory."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cuda.bindings import runtime
from cuda.bindings.runtime import cudaMemoryType as MemoryType
from cuda.bindings.runtime import cudaMemPoolAttr as PoolAttribute

from kitlib.case.reasons import Reason
from kitlib.running.abi.call_table import runtime_call
from kitlib.running.abi.parameters import Extent, Handle, Pointer
from kitlib.running.abi.pointers import locate, recordable, where_freed
from kitlib.running.abi.process import Process
from kitlib.running.abi.properties import PITCH_ALIGNMENT
from kitlib.running.abi.queues import NO_WORK, NodeType, Queue, Work, refuse_during_capture
from kitlib.running.abi.runtime.device_calls import check_device
from kitlib.running.cuda import limits
from kitlib.running.cuda.errors import CallError, Error, QuietCallError
from kitlib.running.cuda.memory.buffers import MAX_BUFFER_BYTES, Buffer, Kind
from kitlib.running.cuda.run_log import Exhausted
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.findings.facts import Access, Target
from kitlib.running.ptx.syntax import round_up
from kitlib.units import format_bytes

_NO_DEVICE = -2  # cudaInvalidDeviceId
_FREED_BY = {Kind.DEVICE: "cudaFree", Kind.MANAGED: "cudaFree", Kind.PINNED: "cudaFreeHost"}
_POOL_SWITCHES = (
    PoolAttribute.cudaMemPoolReuseFollowEventDependencies,
    PoolAttribute.cudaMemPoolReuseAllowOpportunistic,
    PoolAttribute.cudaMemPoolReuseAllowInternalDependencies,
)


def allocate_on_device(process: Process, size: int, stream: Stream | None = None) -> Buffer:
    """It counts as leaked until it is given to `free`. With no card named, any size that kitlib can hold fits."""
    context = process.context
    if size > MAX_BUFFER_BYTES or not context.capacity.has_room(size, context.gpu):
        _report_out_of_memory(process, size)
        raise QuietCallError(Error.cudaErrorMemoryAllocation)
    buffer = context.allocate(size, stream)
    process.allocations.add(buffer)
    return buffer


def _report_out_of_memory(process: Process, size: int) -> None:
    context = process.context
    gpu = limits.figures_of(context.gpu)
    if not context.log.devices:
        context.log.devices.append(limits.gpu_row(gpu))
    free_bytes = context.capacity.free_bytes(context.gpu)
    context.report(limits.out_of_memory(size, free_bytes, gpu, process.stack(), process.call_name))
    context.log.add(Exhausted(recordable(size), free_bytes, process.stack()))


def free(process: Process, buffer: Buffer, stream: Stream | None = None) -> None:
    process.context.free(buffer, stream)
    process.allocations.remove(buffer)
    if buffer.is_on_host:
        process.host_memory.release(buffer)
    if stream is None:
        process.flush_kernel_output()


def _allocate(process: Process, result: Pointer, size: int, make: Callable[[], Buffer]) -> None:
    if not size:
        result.set(0)
        return
    try:
        buffer = make()
    except CallError:
        result.set(0)
        raise
    try:
        result.set(buffer.address)
    except CallError:
        process.allocations.excused.add(buffer)
        raise


def _allocate_on_host(process: Process, result: Pointer, size: int, kind: Kind, flags: int) -> None:
    def make() -> Buffer:
        if size > MAX_BUFFER_BYTES:
            why = f"{format_bytes(size)} is more than the host has"
            raise CallError(Error.cudaErrorMemoryAllocation, why, kind="out_of_memory", bytes=recordable(size))
        buffer = process.host_memory.allocate(size, kind)
        process.allocations.add(buffer, flags)
        return buffer

    refuse_during_capture(process)
    _allocate(process, result, size, make)


def _to_be_freed(process: Process, address: int, freed_by: str) -> Buffer:
    """The buffer, if the call `freed_by` may free this address."""

    def failure(why: str, reason: Reason) -> CallError:
        access = Access(None, None, "global", None, address)
        if buffer:
            process.allocations.excused.add(buffer)
            access = access._replace(target=Target.of(buffer), offset=address - buffer.address)
        return CallError(Error.cudaErrorInvalidValue, why, kind="invalid_free", reason=reason, access=access)

    buffer = process.buffer_at(address)
    if buffer is None:
        raise failure(f"{address:#x} is not an address that the runtime gave out", Reason.NOT_ALLOCATED)
    if buffer.freed:
        raise failure(f"{buffer.description} was already freed{where_freed(buffer)}", Reason.FREED)
    if offset := address - buffer.address:
        raise failure(f"the pointer is at offset {offset:,} of {buffer.description}", Reason.INNER_POINTER)
    if buffer not in process.allocations:
        raise failure(f"{buffer.description} was not allocated by a call on the host", Reason.NOT_ALLOCATED)
    if _FREED_BY[buffer.kind] != freed_by:
        what = f"{buffer.description} is {buffer.kind.name.lower()} memory"
        raise failure(f"{what}, which {_FREED_BY[buffer.kind]} frees", Reason.WRONG_FREE)
    return buffer


# Device memory


@runtime_call
def cudaMalloc(process: Process, result: Pointer, size: int) -> None:
    refuse_during_capture(process)
    _allocate(process, result, size, lambda: allocate_on_device(process, size))


@runtime_call
def cudaMallocPitch(process: Process, result: Pointer, pitch: Pointer, width: int, height: int) -> None:
    pitch.set(round_up(width, PITCH_ALIGNMENT))
    cudaMalloc(process, result, round_up(width, PITCH_ALIGNMENT) * height)


@runtime_call
def cudaMalloc3D(process: Process, result: Pointer, extent: Extent) -> None:
    pitched = runtime.cudaPitchedPtr()
    pitched.pitch = round_up(extent.width, PITCH_ALIGNMENT) % 2**64
    pitched.xsize = extent.width
    pitched.ysize = extent.height
    result.set(pitched)
    first_member = result._replace(size=8)
    cudaMalloc(process, first_member, pitched.pitch * extent.height * extent.depth)


@runtime_call
def cudaFree(process: Process, address: int) -> None:
    if address:
        refuse_during_capture(process)
        free(process, _to_be_freed(process, address, "cudaFree"))


# Pinned and managed memory


@runtime_call
def cudaMallocHost(process: Process, result: Pointer, size: int) -> None:
    _allocate_on_host(process, result, size, Kind.PINNED, 0)


@runtime_call
def cudaHostAlloc(process: Process, result: Pointer, size: int, flags: int) -> None:
    _allocate_on_host(process, result, size, Kind.PINNED, flags)


@runtime_call
def cudaMallocManaged(process: Process, result: Pointer, size: int, flags: int) -> None:
    if flags not in (runtime.cudaMemAttachGlobal, runtime.cudaMemAttachHost):
        raise CallError(Error.cudaErrorInvalidValue, f"its flags are {flags}")
    _allocate_on_host(process, result, size, Kind.MANAGED, flags)


@runtime_call
def cudaFreeHost(process: Process, address: int) -> None:
    if address:
        refuse_during_capture(process)
        free(process, _to_be_freed(process, address, "cudaFreeHost"))


@runtime_call
def cudaHostRegister(process: Process, address: int, size: int, flags: int) -> None:
    for other in process.host_memory.registered:
        if other.address < address + size and address < other.address + other.size:
            raise CallError(Error.cudaErrorHostMemoryAlreadyRegistered, "the range overlaps one that is registered")
    process.host_code.refresh()
    is_mapped = size and process.host_code.was_mapped(address) and process.host_code.was_mapped(address + size - 1)
    if not is_mapped or size > MAX_BUFFER_BYTES or process.buffer_at(address):
        raise CallError(Error.cudaErrorInvalidValue, "the range is not the host's own pageable memory")
    process.host_memory.register(address, size)


@runtime_call
def cudaHostUnregister(process: Process, address: int) -> None:
    buffer = process.buffer_at(address)
    if buffer is None or buffer not in process.host_memory.registered or buffer.address != address:
        raise CallError(Error.cudaErrorHostMemoryNotRegistered, f"no registered range starts at {address:#x}")
    process.context.free(buffer)
    process.host_memory.release(buffer)


@runtime_call
def cudaHostGetDevicePointer(process: Process, result: Pointer, address: int, flags: int) -> None:
    _of_kind(process, address, 0, Kind.PINNED, Kind.MANAGED)
    result.set(address)


@runtime_call
def cudaHostGetFlags(process: Process, result: Pointer, address: int) -> None:
    flags = process.allocations.flags.get(_of_kind(process, address, 0, Kind.PINNED), 0)
    result.set(flags | runtime.cudaHostAllocMapped)


@runtime_call
def cudaMemPrefetchAsync(process: Process, address: int, size: int, where: int, flags: int, queue: Queue) -> None:
    """Managed memory has one copy here, so nothing moves."""
    _of_kind(process, address, size, Kind.MANAGED)
    queue.put(process, NO_WORK)


@runtime_call
def cudaMemAdvise(process: Process, address: int, size: int, advice: int, where: int) -> None:
    _of_kind(process, address, size, Kind.MANAGED)


@runtime_call
def cudaStreamAttachMemAsync(process: Process, queue: Queue, address: int, size: int, flags: int) -> None:
    """The device has concurrent managed access, so attaching memory changes nothing."""
    _of_kind(process, address, size, Kind.MANAGED)


def _of_kind(process: Process, address: int, size: int, *kinds: Kind) -> Buffer:
    buffer = locate(process, address, size)
    if buffer is None or buffer.kind not in kinds:
        raise CallError(Error.cudaErrorInvalidValue, f"{address:#x} is not in {kinds[0].name.lower()} memory")
    return buffer


@runtime_call
def cudaPointerGetAttributes(process: Process, result: Pointer, address: int) -> None:
    buffer = process.buffer_at(address)
    attributes = runtime.cudaPointerAttributes()
    if buffer and not buffer.freed and 0 <= address - buffer.address < buffer.size:
        types = {Kind.PINNED: MemoryType.cudaMemoryTypeHost, Kind.MANAGED: MemoryType.cudaMemoryTypeManaged}
        attributes.type = types.get(buffer.kind, MemoryType.cudaMemoryTypeDevice)
        attributes.devicePointer = address
        attributes.hostPointer = address if buffer.is_on_host else 0
    else:
        attributes.device = _NO_DEVICE
        attributes.hostPointer = address
    result.set(attributes)


# Stream-ordered memory


@dataclass(eq=False)
class Pool(Handle):
    """It keeps nothing back, since an address that is never used again shows a stale pointer."""

    noun = "memory pool"
    wrong_number = Error.cudaErrorInvalidValue

    attributes: dict[int, int] = field(default_factory=lambda: dict.fromkeys(_POOL_SWITCHES, 1))
    buffers: list[Buffer] = field(default_factory=list)

    def count_bytes(self) -> None:
        self.buffers = [buffer for buffer in self.buffers if not buffer.freed]
        used = sum(buffer.size for buffer in self.buffers)
        for current, highest in (
            (PoolAttribute.cudaMemPoolAttrUsedMemCurrent, PoolAttribute.cudaMemPoolAttrUsedMemHigh),
            (PoolAttribute.cudaMemPoolAttrReservedMemCurrent, PoolAttribute.cudaMemPoolAttrReservedMemHigh),
        ):
            self.attributes[current] = used
            self.attributes[highest] = max(self.attributes.get(highest, 0), used)


def _pool(process: Process, role: str) -> Pool:
    """The device's "default" pool, or its "current" one, which is the default until another is set."""
    if "default" not in process.settings:
        process.settings["default"] = process.add_handle(Pool())
    pool = process.handles.get(process.settings.get(role, 0))
    return pool if isinstance(pool, Pool) else Pool.find(process, process.settings["default"])


@runtime_call
def cudaMallocAsync(process: Process, result: Pointer, size: int, queue: Queue) -> None:
    cudaMallocFromPoolAsync(process, result, size, _pool(process, "current"), queue)


@runtime_call
def cudaMallocFromPoolAsync(process: Process, result: Pointer, size: int, pool: Pool, queue: Queue) -> None:
    def make() -> Buffer:
        buffer = allocate_on_device(process, size, None if queue.capture else queue.stream)
        pool.buffers.append(buffer)
        pool.count_bytes()
        if queue.capture:
            queue.put(process, _standing_for(process, buffer, NodeType.cudaGraphNodeTypeMemAlloc))
        return buffer

    _allocate(process, result, size, make)


@runtime_call
def cudaFreeAsync(process: Process, address: int, queue: Queue) -> None:
    if not address:
        return
    buffer = _to_be_freed(process, address, "cudaFree")
    if queue.capture:
        process.allocations.remove(buffer)
        queue.put(process, _standing_for(process, buffer, NodeType.cudaGraphNodeTypeMemFree))
    else:
        free(process, buffer, queue.stream)


def _standing_for(process: Process, buffer: Buffer, node_type: NodeType) -> Work:
    """A graph's memory keeps its address from launch to launch, so its allocation and its free only need ordering."""
    name = "the free" if node_type == NodeType.cudaGraphNodeTypeMemFree else "the allocation"
    whole = Footprint(buffer, "write", 0, buffer.size)
    return Work(node_type, lambda stream: process.context.queue(name, stream, [whole]))


@runtime_call
def cudaDeviceGetDefaultMemPool(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(_pool(process, "default").number)


@runtime_call
def cudaDeviceGetMemPool(process: Process, result: Pointer, device: int) -> None:
    check_device(device)
    result.set(_pool(process, "current").number)


@runtime_call
def cudaDeviceSetMemPool(process: Process, device: int, pool: Pool) -> None:
    check_device(device)
    process.settings["current"] = pool.number


@runtime_call
def cudaMemPoolCreate(process: Process, result: Pointer, wanted: Pointer) -> None:
    if wanted.struct(runtime.cudaMemPoolProps).location.type != runtime.cudaMemLocationType.cudaMemLocationTypeDevice:
        raise process.refuse_feature("a location on the host")
    result.set(process.add_handle(Pool()))


@runtime_call
def cudaMemPoolDestroy(process: Process, pool: Pool) -> None:
    if pool is _pool(process, "default"):
        raise CallError(Error.cudaErrorInvalidValue, "the default pool cannot be destroyed")
    del process.handles[pool.number]


@runtime_call
def cudaMemPoolSetAttribute(process: Process, pool: Pool, attribute: int, value: Pointer) -> None:
    pool.attributes[attribute] = _typed(value, attribute).number()


@runtime_call
def cudaMemPoolGetAttribute(process: Process, pool: Pool, attribute: int, value: Pointer) -> None:
    pool.count_bytes()
    _typed(value, attribute).set(pool.attributes.get(attribute, 0))


def _typed(value: Pointer, attribute: int) -> Pointer:
    is_size = PoolAttribute.cudaMemPoolAttrReleaseThreshold <= attribute <= PoolAttribute.cudaMemPoolAttrUsedMemHigh
    return value._replace(size=8 if is_size else 4)


@runtime_call
def cudaMemPoolTrimTo(process: Process, pool: Pool, kept_bytes: int) -> None:
    """A pool keeps nothing back, so there is nothing to trim."""


@runtime_call
def cudaDeviceGraphMemTrim(process: Process, device: int) -> None:
    check_device(device)
