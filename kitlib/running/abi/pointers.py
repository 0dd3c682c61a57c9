"""What a range of addresses that is given to a call lies in."""

from kitlib.analysis.short_names import base_name
from kitlib.case.reasons import Reason
from kitlib.running.abi.process import Process
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.launch import HostRange
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.findings.facts import Access, Target
from kitlib.running.findings.wording import host_memory
from kitlib.running.places import own_place


def locate(process: Process, address: int, size: int, access: str | None = None) -> Buffer | None:
    """The live buffer that holds the whole range, or None for the host's pageable memory. Anything else fails."""
    if not address:
        null = Access(access, recordable(size), "global", None, 0)
        raise CallError(Error.cudaErrorInvalidValue, "it was given a null pointer", access=null)
    buffer = process.buffer_at(address)
    if buffer is None:
        return None
    offset = address - buffer.address
    if not buffer.freed and 0 <= offset <= buffer.size - size:
        return buffer
    where = Access(access, recordable(size), "global", Target.of(buffer), offset)
    if buffer.freed:
        why = f"{buffer.description} has been freed{where_freed(buffer)}"
        raise CallError(Error.cudaErrorInvalidValue, why, reason=Reason.FREED, access=where)
    why = f"{size:,} bytes from offset {offset:,} do not fit in {buffer.description}, which has {buffer.size:,}"
    raise CallError(Error.cudaErrorInvalidValue, why, reason=Reason.RANGE_OVERRUN, access=where)


def locate_on_device(process: Process, address: int, size: int, access: str, role: str) -> Buffer:
    """As `locate`, where the device must be able to reach the range. `role` is what the call takes it for."""
    if buffer := locate(process, address, size, access):
        return buffer
    raise not_on_device(process, address, size, access, role)


def not_on_device(process: Process, address: int, size: int, access: str, role: str) -> CallError:
    process.host_code.refresh()
    why = f"{role} must be on the device, but {describe_host_address(process, address)}"
    where = Access(access, recordable(size), "global", None, address)
    is_hosts = process.host_code.was_mapped(address)
    return CallError(Error.cudaErrorInvalidValue, why, reason=Reason.HOST_POINTER if is_hosts else None, access=where)


def check_host_block(process: Process, address: int, size: int, access: str) -> None:
    """A card would go on past the block's end, and spoil or read the host's heap."""
    room = process.request.block_size(address)
    if 0 < room < size:
        why = f"{size:,} bytes do not fit in the host's block, for which malloc or new was asked for {room:,}"
        where = Access(access, recordable(size), "generic", Target("the host's block", room, address=address), 0)
        raise CallError(Error.cudaErrorInvalidValue, why, reason=Reason.RANGE_OVERRUN, access=where)


def host_range(process: Process, address: int) -> HostRange | None:
    if symbol := process.device_code.registry.variables.get(address):
        return HostRange(address, address + 1, symbol.name)
    mapping = process.host_code.was_mapped(address)
    return HostRange(mapping.start, mapping.stop) if mapping else None


def describe_host_address(process: Process, address: int) -> str:
    """A clause about an address that is in no buffer."""
    if host := host_range(process, address):
        return host_memory(host.variable)
    return f"{address:#x} is not a valid address"


def where_freed(buffer: Buffer) -> str:
    place = own_place(buffer.freed_by)
    return f" at {base_name(place.file)}:{place.line}" if place else ""


def recordable(size: int) -> int:
    """A negative size reaches the runtime as a huge one, which no column of sizes can hold."""
    return min(size, 2**63 - 1)
