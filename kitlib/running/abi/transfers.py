"""Copies and memsets of one to three dimensions, checked as a card checks them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from cuda.bindings.runtime import cudaMemcpyKind as Direction
from cuda.bindings.runtime import cudaPitchedPtr, cudaPos

from kitlib.case.reasons import Reason
from kitlib.running.abi.parameters import Extent
from kitlib.running.abi.pointers import check_host_block, locate, locate_on_device, not_on_device
from kitlib.running.abi.process import Process
from kitlib.running.abi.queues import NO_WORK, NodeType, Work
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.memory.buffers import Buffer, reserve
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.findings.facts import Access, Target, UnwrittenCopy
from kitlib.running.places import Trace

_COPY = NodeType.cudaGraphNodeTypeMemcpy
_MEMSET = NodeType.cudaGraphNodeTypeMemset
_WIDEST_PADDING_BYTES = 15


class _Route(NamedTuple):
    """What a cudaMemcpyKind says of the two ends. None leaves it to the address."""

    name: str
    to_device: bool | None
    from_device: bool | None


_ROUTES = {
    int(getattr(Direction, route.name)): route
    for route in (
        _Route("cudaMemcpyHostToHost", to_device=False, from_device=False),
        _Route("cudaMemcpyHostToDevice", to_device=True, from_device=False),
        _Route("cudaMemcpyDeviceToHost", to_device=False, from_device=True),
        _Route("cudaMemcpyDeviceToDevice", to_device=True, from_device=True),
        _Route("cudaMemcpyDefault", to_device=None, from_device=None),
    )
}


class Pitched(NamedTuple):
    """One end of a copy: where it starts, and how far apart its rows and its slices are."""

    address: int
    pitch: int = 0
    slice_pitch: int = 0

    @classmethod
    def at(cls, pitched: cudaPitchedPtr, position: cudaPos) -> "Pitched":
        slice_pitch = pitched.pitch * pitched.ysize
        start = pitched.ptr + position.z * slice_pitch + position.y * pitched.pitch + position.x
        return cls(start, pitched.pitch, slice_pitch)

    def span(self, extent: Extent) -> int:
        return (extent.depth - 1) * self.slice_pitch + (extent.height - 1) * self.pitch + extent.width

    def starts(self, extent: Extent) -> Iterator[int]:
        for z in range(extent.depth):
            for y in range(extent.height):
                yield self.address + z * self.slice_pitch + y * self.pitch


def copying_bytes(process: Process, target: int, source: int, size: int, kind: int, waits: bool) -> Work:
    """Without `waits` it is an Async copy."""
    if not size:
        _check_kind(kind)
        return NO_WORK
    into, origin = _find_ends(process, target, size, source, size, kind)

    def run(stream: Stream) -> None:
        if (into and into.freed) or (origin and origin.freed):
            _find_ends(process, target, size, source, size, kind)  # It fails, for a graph that outlives its memory.
        written = _row(into, "write", target, size)
        read = _row(origin, "read", source, size)
        is_to_host = not into or into.is_on_host
        if read and is_to_host and not read.buffer.has_written(read.start, read.stop):
            _report_unwritten(process, read.buffer, Pitched(source), Extent(size))
        _move(process, written or target, read or source, size)
        process.context.queue_copy(written, read, stream, waits)
        if process.kernel_output and (waits or not into):
            process.flush_kernel_output()

    return Work(_COPY, run)


def copying(process: Process, target: Pitched, source: Pitched, extent: Extent, kind: int, *, waits: bool) -> Work:
    """Of rows. Without `waits` it is an Async copy."""
    _check_kind(kind)
    if not all(extent):
        return NO_WORK
    _check_pitches(extent, Error.cudaErrorInvalidPitchValue, target, source)
    if math.prod(extent) == target.span(extent) == source.span(extent):
        return copying_bytes(process, target.address, source.address, math.prod(extent), kind, waits)
    spans = target.address, target.span(extent), source.address, source.span(extent)
    into, origin = _find_ends(process, *spans, kind)

    def run(stream: Stream) -> None:
        if (into and into.freed) or (origin and origin.freed):
            _find_ends(process, *spans, kind)
        if origin and origin.written is not None and (not into or into.is_on_host):
            _report_unwritten(process, origin, source, extent)
        for to, start in zip(target.starts(extent), source.starts(extent), strict=True):
            written = _row(into, "write", to, extent.width)
            read = _row(origin, "read", start, extent.width)
            _move(process, written or to, read or start, extent.width)
            process.context.queue_copy(written, read, stream, waits)
        if waits or not into:
            process.flush_kernel_output()

    return Work(_COPY, run)


def filling_bytes(process: Process, address: int, size: int, pattern: bytes, waits: bool) -> Work:
    """`pattern` is one element, which is a single byte except in a graph's node."""
    if not size:
        return NO_WORK
    buffer = locate_on_device(process, address, size, "write", "the memory")

    def run(stream: Stream) -> None:
        if buffer.freed:
            locate(process, address, size, "write")  # It fails, for a graph that outlives its memory.
        start = address - buffer.address
        written = Footprint(buffer, "write", start, start + size)
        process.context.device.memory.fill(buffer, start, start + size, pattern)
        _note_written(process, written)
        process.context.queue_fill(written, stream, waits)

    return Work(_MEMSET, run)


def filling(process: Process, target: Pitched, extent: Extent, pattern: bytes, *, waits: bool) -> Work:
    """Of rows."""
    if not all(extent):
        return NO_WORK
    _check_pitches(extent, Error.cudaErrorInvalidValue, target)
    if math.prod(extent) == target.span(extent):
        return filling_bytes(process, target.address, math.prod(extent), pattern, waits)
    locate_on_device(process, target.address, target.span(extent), "write", "the memory")

    def run(stream: Stream) -> None:
        for address in target.starts(extent):
            filling_bytes(process, address, extent.width, pattern, waits).run(stream)

    return Work(_MEMSET, run)


def _check_kind(kind: int) -> None:
    if kind not in _ROUTES:
        raise CallError(Error.cudaErrorInvalidMemcpyDirection, f"{kind} is not a cudaMemcpyKind")


def _check_pitches(extent: Extent, error: Error, *ends: Pitched) -> None:
    for end in ends:
        if extent.height > 1 and end.pitch < extent.width:
            raise CallError(error, f"a pitch of {end.pitch:,} bytes is less than the width of {extent.width:,} bytes")


def _find_ends(
    process: Process, target: int, target_size: int, source: int, source_size: int, kind: int
) -> tuple[Buffer | None, Buffer | None]:
    """None is pageable memory. A card checks only the ends that the kind puts on the device, and takes pinned memory
    for either side."""
    _check_kind(kind)
    name, to_device, from_device = _ROUTES[kind]
    into = locate(process, target, target_size, "write")
    if to_device and not into:
        raise not_on_device(process, target, target_size, "write", f"with {name} the destination")
    origin = locate(process, source, source_size, "read")
    if from_device and not origin:
        raise not_on_device(process, source, source_size, "read", f"with {name} the source")
    if not into:
        check_host_block(process, target, target_size, "write")
    if not origin:
        check_host_block(process, source, source_size, "read")
    if to_device is False and into and not into.is_on_host:
        _warn_of_direction(process, name, "destination")
    if from_device is False and origin and not origin.is_on_host:
        _warn_of_direction(process, name, "source")
    return into, origin


def _warn_of_direction(process: Process, kind: str, role: str) -> None:
    """CUDA leaves it undefined to call the device's memory the host's, though today's cards go by the addresses."""
    message = f"{process.call_name} is given {kind}, but its {role} is on the device"
    columns = {"api": process.call_name}
    process.report("api_error", message, severity="warning", reason=Reason.WRONG_DIRECTION, columns=columns)


def _row(buffer: Buffer | None, access: str, address: int, size: int) -> Footprint | None:
    if buffer is None:
        return None
    start = address - buffer.address
    return Footprint(buffer, access, start, start + size)


def _move(process: Process, target: Footprint | int, source: Footprint | int, size: int) -> None:
    """Each end is a part of a buffer, or an address in the program's pageable memory."""
    memory = process.context.device.memory
    channel = process.channel
    if isinstance(source, int):
        data = reserve(size).data if isinstance(target, int) else target.bytes
        _check_pageable(channel.read_into(source, data), size, source, "read")
    else:
        data = source.bytes
        if source.buffer in process.host_memory.registered:
            channel.read_into(source.buffer.address + source.start, data)
    if isinstance(target, int):
        _check_pageable(channel.write(target, data), size, target, "write")
        return
    if isinstance(source, int):
        memory.mark_written(target.buffer, target.start, target.stop)
    else:
        memory.copy(target.buffer, target.start, source.buffer, source.start, size)
    _note_written(process, target)


def _note_written(process: Process, written: Footprint) -> None:
    buffer = written.buffer
    buffer.filled_bytes = max(buffer.filled_bytes, written.stop)
    if buffer in process.host_memory.registered:
        process.channel.write(buffer.address + written.start, written.bytes)


def _check_pageable(moved: int, size: int, address: int, access: str) -> None:
    """On a card the program would crash here."""
    if moved < size:
        why = f"only {moved:,} of the {size:,} bytes at {address:#x} are in the host's memory"
        where = Access(access, size, "generic", None, address)
        raise CallError(Error.cudaErrorInvalidValue, why, reason=Reason.RANGE_OVERRUN, access=where)


def _report_unwritten(process: Process, buffer: Buffer, rows: Pitched, extent: Extent) -> None:
    """Programs often copy a whole buffer of which they use a part, so only a wholly unwritten one is a warning."""
    start = rows.address - buffer.address
    flags = buffer.written_flags(start, start + rows.span(extent))
    strides = rows.slice_pitch, rows.pitch, 1
    copied = np.lib.stride_tricks.as_strided(flags, extent[::-1], strides).ravel()
    unwritten = copied.size - int(np.count_nonzero(copied))
    is_padding = unwritten < copied.size and bytes(_WIDEST_PADDING_BYTES + 1) not in copied.tobytes()
    if not unwritten or is_padding:
        return
    offset = start + int(np.dot(np.unravel_index(copied.argmin(), extent[::-1]), strides))
    process.context.report(
        UnwrittenCopy(
            count=unwritten,
            api=process.call_name,
            severity="warning" if unwritten == copied.size else "info",
            access=Access("read", unwritten, "global", Target.of(buffer), offset),
            trace=Trace.on_host(process.stack()),
        )
    )
