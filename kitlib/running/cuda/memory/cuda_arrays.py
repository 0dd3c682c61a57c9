"""CUDA arrays: their formats, their limits and the copies to and from them, checked as a GPU checks them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from kitlib.case.reasons import Reason
from kitlib.running.cuda.errors import CallError, Error, invalid_value
from kitlib.running.cuda.handles import Resource
from kitlib.running.cuda.memory import allocations
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.memory.descriptors import Geometry, Number
from kitlib.running.cuda.memory.pointers import where_freed
from kitlib.running.cuda.memory.textures import Image, TexelFormat
from kitlib.running.cuda.memory.transfers import Direction, Extent, Pitched, copy_bytes, copy_rows
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.work import NO_WORK, NodeType, Work
from kitlib.running.findings.facts import Access, Target
from kitlib.units import plural

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_LAYERED, _SURFACE, _CUBEMAP, _GATHER = 1, 2, 4, 8
_UNSUPPORTED_FLAGS = 0x20 | 0x40 | 0x80  # a colour attachment, sparse, deferred mapping
_NO_FORMAT = 3
"""cudaChannelFormatKindNone. The kinds after it are planar, compressed or normalised."""
# The largest width, height and depth. An array must fit one of those of its geometry.
_LIMITS = {
    Geometry.LINE: [(131_072, 0, 0)],
    Geometry.PLANE: [(131_072, 65_536, 0)],
    Geometry.VOLUME: [(16_384, 16_384, 16_384), (8192, 8192, 32_768)],
    Geometry.LAYERED_LINE: [(32_768, 0, 2048)],
    Geometry.LAYERED_PLANE: [(32_768, 32_768, 2048)],
    Geometry.CUBE: [(32_768, 32_768, 6)],
    Geometry.LAYERED_CUBE: [(32_768, 32_768, 2046)],
}
_SURFACE_LIMITS = _LIMITS | {Geometry.LINE: [(32_768, 0, 0)], Geometry.VOLUME: [(16_384, 16_384, 16_384)]}
_GATHER_LIMITS = {Geometry.PLANE: [(32_768, 32_768, 0)]}


class Position(NamedTuple):
    """In an array. `x` is in bytes."""

    x: int
    y: int
    z: int = 0


@dataclass(eq=False)
class CudaArray(Resource):
    """It keeps its handle once it is freed, so that a later use can be told from a wrong handle."""

    noun = "CUDA array"

    buffer: Buffer
    image: Image
    extent: Extent
    """As the program gave it, with 0 for an axis that it does not have."""
    flags: int

    @classmethod
    def find(cls, context: "Context", handle: int) -> Self:
        array = super().find(context, handle)
        if array.buffer.freed:
            why = f"the array has been freed{where_freed(array.buffer)}"
            raise CallError(cls.wrong_handle, why, reason=Reason.FREED, access=array.as_access())
        return array

    def as_access(self) -> Access:
        return Access(None, None, "global", Target.of(self.buffer), 0)

    def rows(self, at: Position, extent: Extent) -> Pitched:
        """The end of a copy of that extent, whose width is in bytes."""
        image = self.image
        sizes = image.row_bytes, image.height, image.depth
        units = "byte", "row", "slice"
        for start, length, size, unit in zip(at, extent, sizes, units, strict=True):
            if all(extent) and start + length > size:
                room = f"a row of {plural(size, unit)}" if unit == "byte" else plural(size, unit)
                why = f"it copies {plural(length, unit)} from {unit} {start:,} on, and the array has {room}"
                raise invalid_value(why)
        slice_pitch = image.pitch * image.height
        return Pitched(image.address + at.z * slice_pitch + at.y * image.pitch + at.x, image.pitch, slice_pitch)


def allocate(context: "Context", format: TexelFormat, extent: Extent, flags: int) -> CudaArray:
    image = Image.for_array(_geometry(context, extent, flags), format, *extent)
    buffer = allocations.allocate(context, image.size)
    assert buffer
    return context.device.resources.add(CudaArray(buffer, image._replace(address=buffer.address), extent, flags))


def free(context: "Context", handle: int) -> None:
    if not handle:
        return
    capture.refuse_unsafe_call(context)
    try:
        array = CudaArray.find(context, handle)
    except CallError as failure:
        failure.kind = "invalid_free"
        failure.reason = failure.reason or Reason.NOT_ALLOCATED
        raise
    allocations.wait_and_free(context, array.buffer)


def texel_format(context: "Context", kind: int, bits: Sequence[int]) -> TexelFormat:
    """From a cudaChannelFormatKind, and the bits of each of four channels."""
    if kind > _NO_FORMAT:
        raise context.refuse_feature("a planar, compressed or normalised kind of channel format")
    count = 4 - bits.count(0)
    widths = (16, 32) if kind == Number.FLOAT else (8, 16, 32)
    if kind not in list(Number) or count not in (1, 2, 4) or bits[0] not in widths or set(bits[:count]) != {bits[0]}:
        why = "a texel has 1, 2 or 4 channels, all integers of 8, 16 or 32 bits or all floats of 16 or 32"
        raise CallError(Error.cudaErrorInvalidChannelDescriptor, f"its channels have {bits} bits, but {why}")
    return TexelFormat(Number(kind), bits[0] // 8, count)


def _geometry(context: "Context", extent: Extent, flags: int) -> Geometry:
    """Fails if no array can have that extent and those flags."""
    if flags & _UNSUPPORTED_FLAGS:
        raise context.refuse_feature("the flag for a sparse array, or for one that graphics code shares")
    if flags & ~(_LAYERED | _SURFACE | _CUBEMAP | _GATHER):
        raise invalid_value(f"{flags:#x} are not flags of an array")
    width, height, depth = extent
    size = f"{width:,} × {height:,} × {depth:,}"
    is_layered = flags & _LAYERED
    if flags & _CUBEMAP:
        geometry = Geometry.LAYERED_CUBE if is_layered else Geometry.CUBE
        if width != height or depth % 6:
            raise invalid_value(f"a cubemap has square faces, six of them for each layer, and is not {size}")
    elif is_layered:
        geometry = Geometry.LAYERED_PLANE if height else Geometry.LAYERED_LINE
    elif depth:
        geometry = Geometry.VOLUME
    else:
        geometry = Geometry.PLANE if height else Geometry.LINE
    limits = _SURFACE_LIMITS if flags & _SURFACE else _LIMITS
    if flags & _GATHER:
        limits = _GATHER_LIMITS
    if geometry not in limits:
        raise invalid_value("only a plain 2D array can have cudaArrayTextureGather")
    if not any(_fits(extent, limit) for limit in limits[geometry]):
        most = " × ".join(f"{side:,}" for side in limits[geometry][0] if side)
        raise invalid_value(f"the extent is {size}, and such an array has at least one texel and at most {most}")
    return geometry


def _fits(extent: Extent, limit: tuple[int, int, int]) -> bool:
    return all(1 <= side <= most for side, most in zip(extent, limit, strict=True) if most)


def _check_direction(kind: int, error: Error, *, to_array: bool, from_array: bool) -> None:
    if to_array and kind in (Direction.cudaMemcpyHostToHost, Direction.cudaMemcpyDeviceToHost):
        end = "destination"
    elif from_array and kind in (Direction.cudaMemcpyHostToHost, Direction.cudaMemcpyHostToDevice):
        end = "source"
    else:
        return
    why = f"with {Direction(kind).name} the {end} must be on the host, but it is a CUDA array"
    raise CallError(error, why, reason=Reason.WRONG_DIRECTION)


class End3D(NamedTuple):
    """Of a copy of three dimensions: an array, or pitched memory with `rows` in each slice. `at` is the place in it."""

    array: CudaArray | None
    address: int
    pitch: int
    rows: int
    at: Position

    def pitched(self, extent: Extent) -> Pitched:
        if self.array:
            return self.array.rows(self.at, extent)
        slice_pitch = self.pitch * self.rows
        start = self.address + self.at.z * slice_pitch + self.at.y * self.pitch + self.at.x
        return Pitched(start, self.pitch, slice_pitch)


def copy_3d(context: "Context", target: End3D, source: End3D, extent: Extent, kind: int, *, waits: bool) -> Work:
    """Where an array takes part, the extent's width and the array's x count its texels."""
    ends = [target, source]
    if sizes := {end.array.image.format.size for end in ends if end.array}:
        if any(bool(end.array) == bool(end.address) for end in ends):
            raise invalid_value("each end must be either an array or a pointer")
        if len(sizes) > 1:
            raise invalid_value("the texels of the two arrays differ in size")
        texel_bytes = sizes.pop()
        extent = extent._replace(width=extent.width * texel_bytes)
        if not all(extent):
            return NO_WORK
        _check_direction(kind, Error.cudaErrorInvalidValue, to_array=bool(target.array), from_array=bool(source.array))
        for number, end in enumerate(ends):
            if end.array:
                ends[number] = end._replace(at=end.at._replace(x=end.at.x * texel_bytes))
            else:
                _check_pitched(end, extent)
    return copy_rows(context, ends[0].pitched(extent), ends[1].pitched(extent), extent, kind, waits=waits)


def _check_pitched(end: End3D, extent: Extent) -> None:
    if extent.height > 1 and end.pitch < extent.width:
        raise invalid_value(f"a pitch of {end.pitch:,} bytes is less than the width of {extent.width:,} bytes")
    if 0 < end.rows < extent.height:
        why = f"the pointer's ysize of {end.rows:,} is less than the height of {extent.height:,}"
        raise CallError(Error.cudaErrorInvalidPitchValue if extent.depth > 1 else Error.cudaErrorInvalidValue, why)


End = int | tuple[CudaArray, Position]
"""Of a copy: an address, or a place in an array."""


def copy_2d(context: "Context", target: End, source: End, pitch: int, extent: Extent, kind: int, waits: bool) -> Work:
    """`pitch` is that of the end that is an address."""
    _check_ends(target, source, kind)
    ends = [Pitched(end, pitch) if isinstance(end, int) else end[0].rows(end[1], extent) for end in (target, source)]
    return copy_rows(context, ends[0], ends[1], extent, kind, waits=waits)


def copy_run(context: "Context", target: End, source: End, size: int, kind: int, waits: bool) -> Work:
    """A run of bytes, which goes on from the end of an array's row to the start of the next."""
    _check_ends(target, source, kind)
    for end in (target, source):
        if not isinstance(end, int):
            _check_run(*end, size)
    parts = []
    done = 0
    while done < size:
        (to, room), (start, available) = (_advanced(end, done, size) for end in (target, source))
        length = min(room, available, size - done)
        parts.append(copy_bytes(context, to, start, length, kind, waits=waits))
        done += length

    def run(stream: Stream) -> None:
        for part in parts:
            part.run(stream)

    return Work(NodeType.COPY, run)


def _check_ends(target: End, source: End, kind: int) -> None:
    is_array = {"to_array": not isinstance(target, int), "from_array": not isinstance(source, int)}
    _check_direction(kind, Error.cudaErrorInvalidMemcpyDirection, **is_array)


def _check_run(array: CudaArray, at: Position, size: int) -> None:
    array.rows(at, Extent(1))
    room = (array.image.height - at.y) * array.image.row_bytes - at.x
    if size > room:
        raise invalid_value(f"it copies {size:,} bytes, and the array has {room:,} from there on")


def _advanced(end: End, done: int, size: int) -> tuple[int, int]:
    """The address that many bytes on, and how many bytes lie together from there."""
    if isinstance(end, int):
        return end + done, size
    array, at = end
    image = array.image
    rows, x = divmod(at.x + done, image.row_bytes)
    address = image.address + (at.y + rows) * image.pitch + x
    return address, size if image.pitch == image.row_bytes else image.row_bytes - x
