"""Copies and memsets of one to three dimensions, checked as a GPU checks them."""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from kitlib.case.reasons import Reason
from kitlib.running.cuda.errors import CallError, Error, invalid_value, is_runtime_call
from kitlib.running.cuda.memory import unwritten
from kitlib.running.cuda.memory.buffers import Buffer, Kind, reserve
from kitlib.running.cuda.memory.pointers import check_host_block, locate, not_on_device
from kitlib.running.cuda.streams.footprints import Footprint, strided
from kitlib.running.cuda.streams.order import DEFAULT_STREAM, Stream
from kitlib.running.cuda.streams.work import NO_WORK, NodeType, Work
from kitlib.running.findings.facts import Access, Target

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context


class Direction(IntEnum):
    """A cudaMemcpyKind."""

    cudaMemcpyHostToHost = 0
    cudaMemcpyHostToDevice = 1
    cudaMemcpyDeviceToHost = 2
    cudaMemcpyDeviceToDevice = 3
    cudaMemcpyDefault = 4


_ENDS_ON_DEVICE = {0: (False, False), 1: (True, False), 2: (False, True), 3: (True, True), 4: (None, None)}
"""What each direction says of the destination and the source. None leaves it to the address."""
_ACCESS_ORDERS = {1, 2, 3}


class Extent(NamedTuple):
    """`width` is in bytes, except for a CUDA array."""

    width: int
    height: int = 1
    depth: int = 1


class Pitched(NamedTuple):
    """One end of a copy: where it starts, and how far apart its rows and its slices are."""

    address: int
    pitch: int = 0
    slice_pitch: int = 0

    @property
    def strides(self) -> tuple[int, int, int]:
        return self.slice_pitch, self.pitch, 1

    def span(self, extent: Extent) -> int:
        return (extent.depth - 1) * self.slice_pitch + (extent.height - 1) * self.pitch + extent.width

    def starts(self, extent: Extent) -> Iterator[int]:
        for z in range(extent.depth):
            for y in range(extent.height):
                yield self.address + z * self.slice_pitch + y * self.pitch

    def footprint(self, buffer: Buffer | None, access: str, extent: Extent) -> Footprint | None:
        if buffer is None:
            return None
        start = self.address - buffer.address
        if extent.height == extent.depth == 1:
            return Footprint(buffer, access, start, start + extent.width)
        return strided(buffer, access, start, extent[::-1], self.strides)


CheckSource = Callable[[Buffer, int], object]
"""Reports what is unwritten of the source of a copy to the host, given its buffer and its offset there."""

# Copies


def copy_bytes(
    context: "Context",
    target: int,
    source: int,
    size: int,
    direction: int = Direction.cudaMemcpyDefault,
    *,
    waits: bool,
    check_source: CheckSource | None = None,
) -> Work:
    """Without `waits` it is an Async copy. `check_source` is for a caller that knows the layout of the bytes."""
    check_direction(direction)
    ends = Pitched(target), Pitched(source)
    return _Copy(context, *ends, Extent(size), direction, check_source).work(waits) if size else NO_WORK


def copy_rows(
    context: "Context", target: Pitched, source: Pitched, extent: Extent, direction: int, *, waits: bool
) -> Work:
    check_direction(direction)
    if not all(extent):
        return NO_WORK
    _check_pitches(extent, Error.cudaErrorInvalidPitchValue, target, source)
    if math.prod(extent) == target.span(extent) == source.span(extent):
        extent = Extent(math.prod(extent))
    return _Copy(context, target, source, extent, direction, None).work(waits)


def copy_batch(context: "Context", copies: list[tuple[int, int, int]], orders: list[int], stream: Stream) -> None:
    """Each copy is a destination, a source and a size. `orders` say when the sources may be read."""
    if stream is DEFAULT_STREAM:
        raise invalid_value("a batch cannot be put in the default stream")
    if not orders or not set(orders) <= _ACCESS_ORDERS:
        raise invalid_value("each of its attributes needs a srcAccessOrder")
    for copy in copies:
        context.submit(stream, copy_bytes(context, *copy, waits=False))


def check_direction(direction: int) -> None:
    if direction not in _ENDS_ON_DEVICE:
        raise CallError(Error.cudaErrorInvalidMemcpyDirection, f"{direction} is not a cudaMemcpyKind")


def _check_pitches(extent: Extent, error: Error, *ends: Pitched) -> None:
    for end in ends:
        if end.pitch < extent.width and (end.pitch or extent.height > 1):
            why = f"a pitch of {end.pitch:,} bytes is less than the width of {extent.width:,} bytes"
            raise CallError(error if extent.height > 1 else Error.cudaErrorInvalidValue, why)


class _Copy(NamedTuple):
    context: "Context"
    target: Pitched
    source: Pitched
    extent: Extent
    direction: int
    check_source: CheckSource | None

    def work(self, waits: bool) -> Work:
        return Work(NodeType.COPY, partial(self._run, waits), partial(self._find_ends, is_for_later=True))

    def _run(self, waits: bool, stream: Stream) -> None:
        context, target, source, extent, *_ = self
        into, origin = self._find_ends()
        written = target.footprint(into, "write", extent)
        read = source.footprint(origin, "read", extent)
        if read and written and into is origin and read.start != written.start:
            _report_overlap(context, read, written)
        if origin:
            context.device.host_writes.catch_up(origin)
        if read and (not into or into.is_on_host):
            self._check_written(read)
        for to, start in zip(target.starts(extent), source.starts(extent), strict=True):
            _move(
                context, _row(into, "write", to, extent.width), _row(origin, "read", start, extent.width), extent.width
            )
        enqueue_copy(context, written, read, stream, waits)

    def _find_ends(self, is_for_later: bool = False) -> tuple[Buffer | None, Buffer | None]:
        to_device, from_device = _ENDS_ON_DEVICE[self.direction]
        into = self._find_end(self.target, "write", to_device, is_for_later)
        origin = self._find_end(self.source, "read", from_device, is_for_later)
        # CUDA leaves it undefined to call the device's memory the host's, though today's GPUs go by the addresses.
        for buffer, is_on_device, role in ((into, to_device, "destination"), (origin, from_device, "source")):
            if is_on_device is False and buffer and not buffer.is_on_host:
                self._warn_of_direction(role)
        return into, origin

    def _find_end(self, end: Pitched, access: str, is_on_device: bool | None, is_for_later: bool) -> Buffer | None:
        """None is pageable memory. A GPU checks only the ends that the direction puts on the device, and takes
        pinned memory for either side."""
        context = self.context
        size = end.span(self.extent)
        if buffer := locate(context, end.address, size, access, is_for_later=is_for_later):
            return buffer
        if is_on_device:
            role = "the destination" if access == "write" else "the source"
            if is_runtime_call(context.call_name):
                role = f"with {Direction(self.direction).name} {role}"
            raise not_on_device(context, end.address, size, access, role)
        check_host_block(context, end.address, size, access)
        return None

    def _warn_of_direction(self, role: str) -> None:
        call = self.context.call_name
        given = Direction(self.direction).name if is_runtime_call(call) else "a host pointer"
        message = f"{call} is given {given}, but its {role} is on the device"
        details = {"severity": "warning", "reason": Reason.WRONG_DIRECTION, "columns": {"api": call}}
        self.context.report_on_host("api_error", message, **details)

    def _check_written(self, read: Footprint) -> None:
        if read.buffer.has_written(read.start, read.stop):
            return
        if self.check_source:
            self.check_source(read.buffer, read.start)
        else:
            unwritten.check_bytes(self.context, read.buffer, read.start, self.extent[::-1], self.source.strides)


def enqueue_copy(
    context: "Context", written: Footprint | None, read: Footprint | None, stream: Stream, waits: bool
) -> None:
    """For a copy whose bytes have been moved. An end in pageable memory is None: the driver is done with it when the
    call returns. What the host waits for is what it does on a GPU."""
    ends = [end for end in (read, written) if end]
    if not written or all(end.buffer.kind is Kind.PINNED for end in ends):
        waits = True
    elif waits and not any(end.buffer.is_on_host for end in ends):
        waits = False
        if not read:
            # The host waits to stage the bytes, but not for them to arrive.
            context.finish_ahead_of(stream)
    context.enqueue("the copy", stream, ends, waits)


def _report_overlap(context: "Context", read: Footprint, written: Footprint) -> None:
    """The call succeeds, and a large one gives neither what memmove would nor the same each time."""
    if overlap := read.conflict(written):
        buffer = read.buffer
        shared = f"{overlap.size:,} bytes of {buffer.description}, from offset {overlap.offset:,}"
        context.report_on_host(
            "api_error",
            f"The source and the destination of {context.call_name} share {shared}, so its result is undefined",
            reason=Reason.OVERLAPPING_COPY,
            access=Access("write", overlap.size, "global", Target.of(buffer), overlap.offset),
            columns={"api": context.call_name},
        )


def _row(buffer: Buffer | None, access: str, address: int, size: int) -> Footprint | int:
    if buffer is None:
        return address
    return Footprint(buffer, access, address - buffer.address, address - buffer.address + size)


def _move(context: "Context", target: Footprint | int, source: Footprint | int, size: int) -> None:
    """Each end is a part of a buffer, or an address in pageable memory."""
    memory = context.device.memory
    host = context.host
    if isinstance(source, int):
        data = reserve(size).data if isinstance(target, int) else target.writable()
        _check_pageable(host.read_into(source, data), size, source, "read")
    else:
        host.before_read(source)
        data = source.bytes
    if isinstance(target, int):
        _check_pageable(host.write(target, data), size, target, "write")
        return
    if isinstance(source, int):
        memory.mark_written(target.buffer, target.start, target.stop)
    else:
        memory.copy(target.buffer, target.start, source.buffer, source.start, size)
    _note_written(context, target)


def _note_written(context: "Context", written: Footprint) -> None:
    written.buffer.filled_bytes = max(written.buffer.filled_bytes, written.stop)
    context.host.after_write(written)


def _check_pageable(moved: int, size: int, address: int, access: str) -> None:
    """On a GPU the program would crash here."""
    if moved < size:
        why = f"only {moved:,} of the {size:,} bytes at {address:#x} are in the host's memory"
        raise invalid_value(why, reason=Reason.RANGE_OVERRUN, access=Access(access, size, "generic", None, address))


# Memsets


def fill(context: "Context", target: Pitched, extent: Extent, pattern: bytes, *, waits: bool) -> Work:
    """`pattern` is one element. The host waits only for a memset of memory that it can reach."""
    if not all(extent):
        return NO_WORK
    if extent.height > 1:
        _check_pitches(extent, Error.cudaErrorInvalidValue, target)
    if target.address % len(pattern):
        raise invalid_value(f"its address is not a multiple of the {len(pattern)} bytes of an element")
    span = target.span(extent)
    rows = Extent(span) if math.prod(extent) == span else extent

    def find(is_for_later: bool = False) -> Buffer:
        if buffer := locate(context, target.address, span, "write", is_for_later=is_for_later):
            return buffer
        raise not_on_device(context, target.address, span, "write", "the memory")

    def run(stream: Stream) -> None:
        buffer = find()
        for address in target.starts(rows):
            start = address - buffer.address
            context.device.memory.fill(buffer, start, start + rows.width, pattern)
            _note_written(context, Footprint(buffer, "write", start, start + rows.width))
        written = target.footprint(buffer, "write", rows)
        assert written
        context.enqueue("the memset", stream, [written], waits and buffer.is_on_host)

    return Work(NodeType.MEMSET, run, partial(find, is_for_later=True), fixed=extent if extent.height > 1 else None)
