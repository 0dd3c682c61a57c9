"""CUDA arrays: their formats, their limits and the copies to and from them, checked as a card checks them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from cuda.bindings import runtime

from kitlib.case.reasons import Reason
from kitlib.running.abi.parameters import Extent, Handle
from kitlib.running.abi.pointers import where_freed
from kitlib.running.abi.process import Process
from kitlib.running.abi.queues import NO_WORK, NodeType, Work
from kitlib.running.abi.transfers import Direction, Pitched, copying, copying_bytes
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.memory.descriptors import Geometry, Number
from kitlib.running.cuda.memory.textures import Image, TexelFormat
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.findings.facts import Access, Target
from kitlib.units import plural

_KNOWN_FLAGS = (
    runtime.cudaArrayLayered
    | runtime.cudaArraySurfaceLoadStore
    | runtime.cudaArrayCubemap
    | runtime.cudaArrayTextureGather
)
_UNSUPPORTED_FLAGS = runtime.cudaArrayColorAttachment | runtime.cudaArraySparse | runtime.cudaArrayDeferredMapping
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
class CudaArray(Handle):
    """It keeps its number once it is freed, so that a later use can be told from a wrong number."""

    noun = "CUDA array"

    buffer: Buffer
    image: Image
    extent: Extent
    """As the program gave it, with 0 for an axis that it does not have."""
    flags: int

    @classmethod
    def find(cls, process: Process, number: int) -> Self:
        array = super().find(process, number)
        if array.buffer.freed:
            why = f"the array has been freed{where_freed(array.buffer)}"
            raise CallError(cls.wrong_number, why, reason=Reason.FREED, access=array.as_access())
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
                raise CallError(Error.cudaErrorInvalidValue, why)
        slice_pitch = image.pitch * image.height
        return Pitched(image.address + at.z * slice_pitch + at.y * image.pitch + at.x, image.pitch, slice_pitch)


def texel_format(process: Process, channels: Any) -> TexelFormat:
    """From a cudaChannelFormatDesc."""
    kind = _kind_of(channels)
    if kind > runtime.cudaChannelFormatKind.cudaChannelFormatKindNone:
        raise process.refuse_feature("a planar, compressed or normalised kind of channel format")
    bits = [channels.x, channels.y, channels.z, channels.w]
    count = 4 - bits.count(0)
    widths = (16, 32) if kind == Number.FLOAT else (8, 16, 32)
    if kind not in list(Number) or count not in (1, 2, 4) or bits[0] not in widths or set(bits[:count]) != {bits[0]}:
        why = "a texel has 1, 2 or 4 channels, all integers of 8, 16 or 32 bits or all floats of 16 or 32"
        raise CallError(Error.cudaErrorInvalidChannelDescriptor, f"its channels have {bits} bits, but {why}")
    return TexelFormat(Number(kind), bits[0] // 8, count)


def _kind_of(channels: Any) -> int:
    """The binding raises for a number that is not in its enum."""
    try:
        return int(channels.f)
    except ValueError:
        return -1


def channel_format(format: TexelFormat) -> runtime.cudaChannelFormatDesc:
    """The reverse of `texel_format`."""
    channels = runtime.cudaChannelFormatDesc()
    channels.f = runtime.cudaChannelFormatKind(format.number)
    for name in "xyzw"[: format.channels]:
        setattr(channels, name, 8 * format.channel_bytes)
    return channels


def array_geometry(process: Process, extent: Extent, flags: int) -> Geometry:
    """Fails if no array can have that extent and those flags."""

    def failure(why: str) -> CallError:
        return CallError(Error.cudaErrorInvalidValue, why)

    if flags & _UNSUPPORTED_FLAGS:
        raise process.refuse_feature("the flag for a sparse array, or for one that graphics code shares")
    if flags & ~_KNOWN_FLAGS:
        raise failure(f"{flags:#x} are not flags of an array")
    width, height, depth = extent
    size = f"{width:,} × {height:,} × {depth:,}"
    is_layered = flags & runtime.cudaArrayLayered
    if flags & runtime.cudaArrayCubemap:
        geometry = Geometry.LAYERED_CUBE if is_layered else Geometry.CUBE
        if width != height or depth % 6:
            raise failure(f"a cubemap has square faces, six of them for each layer, and is not {size}")
    elif is_layered:
        geometry = Geometry.LAYERED_PLANE if height else Geometry.LAYERED_LINE
    elif depth:
        geometry = Geometry.VOLUME
    else:
        geometry = Geometry.PLANE if height else Geometry.LINE
    limits = _SURFACE_LIMITS if flags & runtime.cudaArraySurfaceLoadStore else _LIMITS
    if flags & runtime.cudaArrayTextureGather:
        limits = _GATHER_LIMITS
    if geometry not in limits:
        raise failure("only a plain 2D array can have cudaArrayTextureGather")
    if not any(_fits(extent, limit) for limit in limits[geometry]):
        most = " × ".join(f"{side:,}" for side in limits[geometry][0] if side)
        raise failure(f"the extent is {size}, and such an array has at least one texel and at most {most}")
    return geometry


def _fits(extent: Extent, limit: tuple[int, int, int]) -> bool:
    return all(1 <= side <= most for side, most in zip(extent, limit, strict=True) if most)


def check_direction(kind: int, error: Error, *, to_array: bool, from_array: bool) -> None:
    if to_array and kind in (Direction.cudaMemcpyHostToHost, Direction.cudaMemcpyDeviceToHost):
        end = "destination"
    elif from_array and kind in (Direction.cudaMemcpyHostToHost, Direction.cudaMemcpyHostToDevice):
        end = "source"
    else:
        return
    why = f"with {Direction(kind).name} the {end} must be on the host, but it is a CUDA array"
    raise CallError(error, why, reason=Reason.WRONG_DIRECTION)


def copying_3d_with_array(process: Process, copy: runtime.cudaMemcpy3DParms, *, waits: bool) -> Work:
    """Where an array takes part, the extent's width and the array's x count its texels."""
    sides = (int(copy.dstArray), copy.dstPtr, copy.dstPos), (int(copy.srcArray), copy.srcPtr, copy.srcPos)
    if any(bool(number) == bool(pitched.ptr) for number, pitched, _ in sides):
        raise CallError(Error.cudaErrorInvalidValue, "each end must be either an array or a pointer")
    target, source = (CudaArray.find(process, number) if number else None for number, *_ in sides)
    sizes = {array.image.format.size for array in (target, source) if array}
    if len(sizes) > 1:
        raise CallError(Error.cudaErrorInvalidValue, "the texels of the two arrays differ in size")
    texel_bytes = sizes.pop()
    extent = Extent(copy.extent.width * texel_bytes, copy.extent.height, copy.extent.depth)
    if not all(extent):
        return NO_WORK
    check_direction(copy.kind, Error.cudaErrorInvalidValue, to_array=bool(target), from_array=bool(source))
    ends = []
    for array, (_, pitched, at) in zip((target, source), sides, strict=True):
        if array:
            ends.append(array.rows(Position(at.x * texel_bytes, at.y, at.z), extent))
        else:
            _check_pitched(pitched, extent)
            ends.append(Pitched.at(pitched, at))
    return copying(process, ends[0], ends[1], extent, copy.kind, waits=waits)


def _check_pitched(pitched: runtime.cudaPitchedPtr, extent: Extent) -> None:
    if extent.height > 1 and pitched.pitch < extent.width:
        why = f"a pitch of {pitched.pitch:,} bytes is less than the width of {extent.width:,} bytes"
        raise CallError(Error.cudaErrorInvalidValue, why)
    if 0 < pitched.ysize < extent.height:
        why = f"the pointer's ysize of {pitched.ysize:,} is less than the height of {extent.height:,}"
        raise CallError(Error.cudaErrorInvalidPitchValue if extent.depth > 1 else Error.cudaErrorInvalidValue, why)


End = int | tuple[CudaArray, Position]
"""Of a copy: an address, or a place in an array."""


def copying_2d(process: Process, target: End, source: End, pitch: int, extent: Extent, kind: int, waits: bool) -> Work:
    """`pitch` is that of the end that is an address."""
    _check_ends(target, source, kind)
    ends = [Pitched(end, pitch) if isinstance(end, int) else end[0].rows(end[1], extent) for end in (target, source)]
    return copying(process, ends[0], ends[1], extent, kind, waits=waits)


def copying_run(process: Process, target: End, source: End, size: int, kind: int, waits: bool) -> Work:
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
        parts.append(copying_bytes(process, to, start, length, kind, waits))
        done += length

    def run(stream: Stream) -> None:
        for part in parts:
            part.run(stream)

    return Work(NodeType.cudaGraphNodeTypeMemcpy, run)


def _check_ends(target: End, source: End, kind: int) -> None:
    is_array = {"to_array": not isinstance(target, int), "from_array": not isinstance(source, int)}
    check_direction(kind, Error.cudaErrorInvalidMemcpyDirection, **is_array)


def _check_run(array: CudaArray, at: Position, size: int) -> None:
    array.rows(at, Extent(1))
    room = (array.image.height - at.y) * array.image.row_bytes - at.x
    if size > room:
        raise CallError(
            Error.cudaErrorInvalidValue, f"it copies {size:,} bytes, and the array has {room:,} from there on"
        )


def _advanced(end: End, done: int, size: int) -> tuple[int, int]:
    """The address that many bytes on, and how many bytes lie together from there."""
    if isinstance(end, int):
        return end + done, size
    array, at = end
    image = array.image
    rows, x = divmod(at.x + done, image.row_bytes)
    address = image.address + (at.y + rows) * image.pitch + x
    return address, size if image.pitch == image.row_bytes else image.row_bytes - x
