"""The calls that allocate and free memory, and what a program leaves unfreed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kitlib.case.reasons import Reason
from kitlib.running.cuda import limits
from kitlib.running.cuda.device import check_device
from kitlib.running.cuda.errors import CallError, Error, QuietCallError, check_flags, invalid_value, is_driver_call
from kitlib.running.cuda.memory.buffers import MAX_BUFFER_BYTES, Buffer, Kind
from kitlib.running.cuda.memory.pointers import locate_kind, recordable, where_freed
from kitlib.running.cuda.run_log import Exhausted
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.work import NO_WORK
from kitlib.running.findings.facts import Access, Finding, Target
from kitlib.running.places import Stack, Trace
from kitlib.units import format_bytes, plural

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context
    from kitlib.running.cuda.memory.pools import Pool

MAPPED = 2
"""The flag of pinned memory that kernels can reach, as they can all of it."""
_PINNING_FLAGS = 0b111
_REGISTERING_FLAGS = 0b1111
_ATTACH_FLAGS = (1, 2)


class Allocations:
    """The memory that a program's calls have allocated, and have yet to free."""

    def __init__(self) -> None:
        self.flags: dict[Buffer, int] = {}
        """Of each, in order."""
        self.registered: set[Buffer] = set()
        """The host's own memory that has been pinned."""
        self.pools: dict[Buffer, Pool] = {}
        """Of the stream-ordered ones."""
        self.left_to_reset: list[Buffer] = []
        self.excused: set[Buffer] = set()
        """Those whose leak would only repeat another finding, such as that of a wrong free."""
        self.has_freed = False

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self.flags

    def leaks(self, has_succeeded: bool) -> Iterator[Finding]:
        """One for each call and size. A program that frees nothing, or has failed, leaves it to exit on purpose."""
        alike: dict[tuple[Stack, int], list[Buffer]] = {}
        for buffer in [*self.left_to_reset, *self.flags]:
            if buffer not in self.excused:
                alike.setdefault((buffer.allocated_by, buffer.size), []).append(buffer)
        severity = "warning" if self.has_freed and has_succeeded else "info"
        for (stack, size), buffers in alike.items():
            message = f"Never freed: {plural(len(buffers), 'allocation')} of {format_bytes(size)}"
            access = Access(None, size, "global", Target.of(buffers[0]), 0)
            trace = Trace.on_host(stack)
            yield Finding("leak", message, trace=trace, severity=severity, occurrences=len(buffers), access=access)


# Allocating. A size of 0 gives no buffer.


def allocate(context: "Context", size: int) -> Buffer | None:
    """Device memory, which counts as leaked until it is freed."""
    capture.refuse_unsafe_call(context)
    if not size:
        return None
    check_room(context, size)
    buffer = context.allocate(size)
    context.allocations.flags[buffer] = 0
    return buffer


def check_room(context: "Context", size: int) -> None:
    """With no GPU named, any size that kitlib can hold fits."""
    if size <= MAX_BUFFER_BYTES and context.capacity.has_room(size, context.gpu):
        return
    gpu = limits.figures_of(context.gpu)
    if not context.log.devices:
        context.log.devices.append(limits.gpu_row(gpu))
    free_bytes = context.capacity.free_bytes(context.gpu)
    context.report(limits.out_of_memory(size, free_bytes, gpu, context.host_stack(), context.call_name))
    context.log.add(Exhausted(recordable(size), free_bytes, context.host_stack()))
    raise QuietCallError(Error.cudaErrorMemoryAllocation)


def allocate_pinned(context: "Context", size: int, flags: int = 0) -> Buffer | None:
    check_flags(flags, _PINNING_FLAGS)
    return _allocate_on_host(context, size, Kind.PINNED, flags)


def allocate_managed(context: "Context", size: int, flags: int) -> Buffer | None:
    if flags not in _ATTACH_FLAGS:
        raise invalid_value(f"its flags are {flags}")
    return _allocate_on_host(context, size, Kind.MANAGED, flags)


def _allocate_on_host(context: "Context", size: int, kind: Kind, flags: int) -> Buffer | None:
    capture.refuse_unsafe_call(context)
    if not size:
        return None
    if size > MAX_BUFFER_BYTES:
        why = f"{format_bytes(size)} is more than the host has"
        raise CallError(Error.cudaErrorMemoryAllocation, why, kind="out_of_memory", bytes=recordable(size))
    buffer = context.admit(context.host.allocate(context.device.memory, size, kind))
    context.device.host_writes.watch(buffer, context.host.slack_of(buffer))
    context.allocations.flags[buffer] = flags
    return buffer


def register(context: "Context", address: int, size: int, flags: int = 0) -> None:
    """Pins the host's own memory."""
    check_flags(flags, _REGISTERING_FLAGS)
    capture.refuse_unsafe_call(context)
    for other in context.allocations.registered:
        if other.address < address + size and address < other.address + other.size:
            raise CallError(Error.cudaErrorHostMemoryAlreadyRegistered, "the range overlaps one that is registered")
    is_mapped = size and context.host.range_at(address) and context.host.range_at(address + size - 1)
    if not is_mapped or size > MAX_BUFFER_BYTES or context.buffer_at(address):
        raise invalid_value("the range is not the host's own pageable memory")
    context.allocations.registered.add(context.admit(context.host.register(context.device.memory, address, size)))


# Freeing


def free(context: "Context", address: int) -> None:
    """Device or managed memory. It waits for the device, unless the memory is stream-ordered."""
    capture.refuse_unsafe_call(context)
    if address:
        buffer = to_be_freed(context, address)
        if buffer in context.allocations.pools or buffer.is_of_graph:
            free_in(context, buffer, None)
        else:
            wait_and_free(context, buffer)


def free_pinned(context: "Context", address: int) -> None:
    capture.refuse_unsafe_call(context)
    if address:
        wait_and_free(context, to_be_freed(context, address, is_pinned=True))


def unregister(context: "Context", address: int) -> None:
    capture.refuse_unsafe_call(context)
    buffer = context.buffer_at(address)
    if buffer is None or buffer not in context.allocations.registered or buffer.address != address:
        raise CallError(Error.cudaErrorHostMemoryNotRegistered, f"no registered range starts at {address:#x}")
    wait_and_free(context, buffer)


def wait_and_free(context: "Context", buffer: Buffer) -> None:
    context.finish()
    _release(context, buffer)


def free_in(context: "Context", buffer: Buffer, stream: Stream | None) -> None:
    """In that stream's order or, with None, at once. It races with any use that does not come before it."""
    context.enqueue("the free", stream, [Footprint(buffer, "write", 0, buffer.size)])
    _release(context, buffer)


def free_all(context: "Context") -> None:
    """For a reset. What it frees still counts as leaked, as it does for compute-sanitizer."""
    allocations = context.allocations
    allocations.left_to_reset += allocations.flags
    has_freed = allocations.has_freed
    for buffer in [*allocations.flags, *allocations.registered]:
        _release(context, buffer)
    allocations.has_freed = has_freed


def _release(context: "Context", buffer: Buffer) -> None:
    allocations = context.allocations
    buffer.freed_by = context.host_stack()
    context.device.memory.free(buffer)
    if buffer.is_on_host:
        context.host.release(buffer)
    if pool := allocations.pools.pop(buffer, None):
        pool.used_bytes -= buffer.size
    allocations.has_freed |= allocations.flags.pop(buffer, None) is not None
    allocations.registered.discard(buffer)


def to_be_freed(context: "Context", address: int, *, is_pinned: bool = False) -> Buffer:
    """The buffer, if a call that frees pinned memory, or else any other, may free this address."""

    def failure(why: str, reason: Reason) -> CallError:
        access = Access(None, None, "global", None, address)
        if buffer:
            context.allocations.excused.add(buffer)
            access = access._replace(target=Target.of(buffer), offset=address - buffer.address)
        return invalid_value(why, kind="invalid_free", reason=reason, access=access)

    buffer = context.buffer_at(address)
    if buffer is None:
        raise failure(f"{address:#x} is not an address that the runtime gave out", Reason.NOT_ALLOCATED)
    if buffer.freed:
        raise failure(f"{buffer.description} was already freed{where_freed(buffer)}", Reason.FREED)
    if offset := address - buffer.address:
        raise failure(f"the pointer is at offset {offset:,} of {buffer.description}", Reason.INNER_POINTER)
    if buffer not in context.allocations:
        raise failure(f"{buffer.description} was not allocated by a call on the host", Reason.NOT_ALLOCATED)
    if is_pinned != (buffer.kind is Kind.PINNED):
        what = f"{buffer.description} is {buffer.kind.name.lower()} memory"
        right = ("cuMemFree" if is_driver_call(context.call_name) else "cudaFree") + ("" if is_pinned else "Host")
        raise failure(f"{what}, which {right} frees", Reason.WRONG_FREE)
    context.check_ends([buffer])
    context.device.host_writes.forget_end(buffer)
    return buffer


# Managed memory has one copy here, so nothing moves.


def prefetch(context: "Context", address: int, size: int, device: int | None, stream: Stream) -> None:
    """`device` is None for the host."""
    locate_kind(context, address, size, Kind.MANAGED)
    check_device(device or 0)
    capture.refuse_in(context, stream, "a prefetch cannot be captured")
    context.submit(stream, NO_WORK)


def advise(context: "Context", address: int, size: int, device: int | None) -> None:
    locate_kind(context, address, size, Kind.MANAGED)
    capture.refuse_unsafe_call(context)
    if device:
        raise invalid_value(f"there is no device {device}")


def attach(context: "Context", address: int, size: int, stream: Stream) -> None:
    locate_kind(context, address, size, Kind.MANAGED)
    capture.refuse_in(context, stream, "attaching memory cannot be captured")
