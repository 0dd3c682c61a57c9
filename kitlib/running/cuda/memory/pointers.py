"""What a range of addresses that is given to a call lies in."""

from typing import TYPE_CHECKING

from kitlib.case.reasons import Reason
from kitlib.reference.short_names import base_name
from kitlib.running.cuda.errors import CallError, invalid_value
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.findings.facts import Access, Target
from kitlib.running.places import own_place

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context


def locate(
    context: "Context", address: int, size: int, access: str | None = None, *, is_for_later: bool = False
) -> Buffer | None:
    """The live buffer that holds the whole range, or None for the host's pageable memory. Anything else fails.

    For work that `is_for_later`, a graph's own memory need not be allocated yet.
    """
    if not address:
        raise invalid_value("it was given a null pointer", access=Access(access, recordable(size), "global", None, 0))
    buffer = context.buffer_at(address)
    if buffer is None:
        return None
    offset = address - buffer.address
    is_freed = buffer.freed and not (is_for_later and buffer.is_of_graph)
    if not is_freed and 0 <= offset <= buffer.size - size:
        return buffer
    where = Access(access, recordable(size), "global", Target.of(buffer), offset)
    if is_freed:
        why = f"{buffer.description} has been freed{where_freed(buffer)}"
        raise invalid_value(why, reason=Reason.FREED, access=where)
    why = f"{size:,} bytes from offset {offset:,} do not fit in {buffer.description}, which has {buffer.size:,}"
    raise invalid_value(why, reason=Reason.RANGE_OVERRUN, access=where)


def locate_kind(context: "Context", address: int, size: int, *kinds: Kind) -> Buffer:
    buffer = locate(context, address, size)
    if buffer is None or buffer.kind not in kinds:
        raise invalid_value(f"{address:#x} is not in {kinds[0].name.lower()} memory")
    return buffer


def live_buffer_at(context: "Context", address: int) -> Buffer | None:
    """For a call that asks what an address is, and so takes any."""
    buffer = context.buffer_at(address)
    return buffer if buffer and not buffer.freed and 0 <= address - buffer.address < buffer.size else None


def not_on_device(context: "Context", address: int, size: int, access: str, role: str) -> CallError:
    """`role` is what the call takes the range for."""
    host = context.host.range_at(address)
    what = host.description if host else f"{address:#x} is not a valid address"
    where = Access(access, recordable(size), "global", None, address)
    why = f"{role} must be on the device, but {what}"
    return invalid_value(why, reason=Reason.HOST_POINTER if host else None, access=where)


def check_host_block(context: "Context", address: int, size: int, access: str) -> None:
    """A GPU would go on past the block's end, and spoil or read the host's heap."""
    room = context.host.block_size(address)
    if 0 < room < size:
        why = f"{size:,} bytes do not fit in the host's block, for which malloc or new was asked for {room:,}"
        where = Access(access, recordable(size), "generic", Target("the host's block", room, address=address), 0)
        raise invalid_value(why, reason=Reason.RANGE_OVERRUN, access=where)


def where_freed(buffer: Buffer) -> str:
    place = own_place(buffer.freed_by)
    return f" at {base_name(place.file)}:{place.line}" if place else ""


def recordable(size: int) -> int:
    """A negative size reaches a call as a huge one, which no column of sizes can hold."""
    return min(size, 2**63 - 1)
