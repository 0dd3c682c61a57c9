"""Texture objects and surface objects, over linear memory, pitched memory and CUDA arrays."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from kitlib.errors import ReadError
from kitlib.running.cuda.memory.buffers import Buffer, Kind, Memory
from kitlib.running.cuda.memory.descriptors import HANDLE_OFFSET, AddressMode, Descriptor, Geometry, Number
from kitlib.running.cuda.regions import Space
from kitlib.running.ptx.syntax import round_up

WIDEST_TEXEL = 16
_FLAT = (Geometry.LINE, Geometry.PLANE, Geometry.LAYERED_PLANE)
_CUBES = (Geometry.CUBE, Geometry.LAYERED_CUBE)
_LINES = (Geometry.LINE, Geometry.LAYERED_LINE)
_PLANES = (Geometry.PLANE, Geometry.LAYERED_PLANE)
_CHOICES: dict[str, Container[int]] = {
    "geometry": list(Geometry),
    "channels": (1, 2, 4),
    "channel_bytes": (1, 2, 4),
    "coordinate_bits": (0, 21, 22, 23),
    **dict.fromkeys(["width", "height", "depth", "layers"], range(2**31 + 1)),
}


class TexelFormat(NamedTuple):
    number: Number
    channel_bytes: int
    channels: int

    @property
    def size(self) -> int:
        return self.channel_bytes * self.channels

    @property
    def dtype(self) -> np.dtype:
        """Of a channel."""
        letters = {Number.SIGNED: "i", Number.UNSIGNED: "u", Number.FLOAT: "f"}
        return np.dtype(f"{letters[self.number]}{self.channel_bytes}")


class Image(NamedTuple):
    """Texels in device memory. Along an axis that it does not have, its size is 1."""

    address: int
    geometry: Geometry
    format: TexelFormat
    width: int
    height: int = 1
    depth: int = 1
    pitch: int = 0

    @classmethod
    def for_array(cls, geometry: Geometry, format: TexelFormat, width: int, height: int, depth: int) -> "Image":
        """A CUDA array, as yet with no address. Its rows are padded so that any access to one can be aligned."""
        pitch = round_up(width * format.size, WIDEST_TEXEL)
        return cls(0, geometry, format, width, max(height, 1), max(depth, 1), pitch)

    @property
    def row_bytes(self) -> int:
        return self.width * self.format.size

    @property
    def size(self) -> int:
        return self.pitch * self.height * self.depth


class Sampler(NamedTuple):
    """How a texture is read."""

    modes: tuple[AddressMode, ...] = (AddressMode.CLAMP,) * 3
    is_filtered: bool = False
    has_normalized_coordinates: bool = False
    has_normalized_reads: bool = False
    border: tuple[float, ...] = (0.0,) * 4


def make_texture(memory: Memory, image: Image, sampler: Sampler) -> int:
    """Gives its handle. It does not keep the image's memory alive."""
    descriptor = _describe(image)
    descriptor["texture_uses"] = _bits(_texture_uses(image.geometry))
    for axis, mode in zip("xyz", sampler.modes, strict=True):
        # A texture repeats only under normalised coordinates.
        is_kept = sampler.has_normalized_coordinates or mode == AddressMode.BORDER
        descriptor[f"mode_{axis}"] = mode if is_kept else AddressMode.CLAMP
    descriptor["is_filtered"] = sampler.is_filtered
    if sampler.has_normalized_coordinates or image.geometry in _CUBES:
        descriptor["coordinate_bits"] = _coordinate_bits(image)
    if image.geometry in _CUBES:
        descriptor["told_depth"] = image.depth // 6 if image.geometry == Geometry.LAYERED_CUBE else 0
    descriptor["has_normalized_reads"] = sampler.has_normalized_reads
    border = _border_texel(image.format, sampler).ljust(WIDEST_TEXEL, b"\0")
    descriptor["border_low"], descriptor["border_high"] = np.frombuffer(border, np.int64)
    return _publish(memory, descriptor)


def make_surface(memory: Memory, image: Image) -> int:
    """Gives its handle."""
    descriptor = _describe(image)
    descriptor["surface_uses"] = _bits(_surface_uses(image.geometry))
    if image.geometry == Geometry.LINE:
        descriptor["told_height"] = 0
    return _publish(memory, descriptor)


def descriptor_buffer(memory: Memory, handle: int) -> Buffer | None:
    """None if the number was never a handle. To free the buffer is to destroy the object."""
    buffer = memory.owner(handle)
    if buffer and memory.regions["is_descriptor"][buffer.slot] and handle == buffer.address + HANDLE_OFFSET:
        return buffer
    return None


def restore_descriptor(memory: Memory, buffer: Buffer) -> None:
    """Makes a descriptor of a buffer from a recording. Native code trusts the fields that are checked here."""
    if buffer.space != Space.CONSTANT or buffer.size != Descriptor.dtype.itemsize:
        raise ReadError("a texture's descriptor has the wrong size")
    if not buffer.freed:
        descriptor = buffer.writable().view(Descriptor.dtype)[0]
        descriptor["slot"] = buffer.slot
        is_valid = all(int(descriptor[name]) in choices for name, choices in _CHOICES.items())
        if not is_valid or descriptor["texel_bytes"] != descriptor["channels"] * descriptor["channel_bytes"]:
            raise ReadError("a texture's descriptor is not one that kitlib makes")
    memory.regions["is_descriptor"][buffer.slot] = True


def _describe(image: Image) -> Any:
    descriptor = np.zeros((), Descriptor.dtype)
    for name in ("address", "geometry", "width", "height", "depth", "pitch"):
        descriptor[name] = getattr(image, name)
    for name, value in image.format._asdict().items():
        descriptor[name] = value
    descriptor["texel_bytes"] = image.format.size
    descriptor["layers"] = 1 if image.geometry == Geometry.VOLUME else image.depth
    descriptor["told_height"] = image.depth if image.geometry == Geometry.LAYERED_LINE else image.height
    descriptor["told_depth"] = 0 if image.geometry in (Geometry.BUFFER, Geometry.PLANE, *_LINES) else image.depth
    return descriptor


def _publish(memory: Memory, descriptor: np.ndarray) -> int:
    buffer = memory.allocate(descriptor.nbytes, Kind.INTERNAL, space=Space.CONSTANT)
    descriptor["slot"] = buffer.slot
    buffer.writable()[:] = np.frombuffer(descriptor.tobytes(), np.uint8)
    memory.regions["is_descriptor"][buffer.slot] = True
    return buffer.address + HANDLE_OFFSET


def _texture_uses(geometry: Geometry) -> tuple[Geometry, ...]:
    """In any other geometry, a GPU reads zeros."""
    if geometry in _FLAT:
        return _FLAT
    return _CUBES if geometry in _CUBES else (geometry,)


def _surface_uses(geometry: Geometry) -> tuple[Geometry, ...]:
    if geometry in _LINES:
        return _LINES
    return (geometry, *_PLANES) if geometry == Geometry.VOLUME else _PLANES


def _bits(geometries: tuple[Geometry, ...]) -> int:
    return sum(1 << geometry for geometry in geometries)


def _coordinate_bits(image: Image) -> int:
    longest = max(image.width, image.height, image.depth)
    if longest <= 8192:
        return 21
    return 22 if longest <= 65_536 else 23


def _border_texel(format: TexelFormat, sampler: Sampler) -> bytes:
    """A GPU stores the border's colour in the texture's own format."""
    colour = np.array(sampler.border[: format.channels], np.float32)
    if sampler.has_normalized_reads:
        fraction = np.clip(np.nan_to_num(colour.astype(float)), -1 if format.number == Number.SIGNED else 0, 1)
        return np.rint(fraction * np.iinfo(format.dtype).max).astype(format.dtype).tobytes()
    if format.dtype == np.float16:
        cut_short = colour.view(np.uint32) >> 13 << 13
        with np.errstate(over="ignore"):
            return cut_short.view(np.float32).astype(np.float16).tobytes()
    return colour.view(np.uint32).astype(f"u{format.channel_bytes}").tobytes()
