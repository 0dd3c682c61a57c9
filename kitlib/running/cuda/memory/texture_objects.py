"""The calls that make texture objects and surface objects, with what a GPU refuses of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kitlib.running.cuda.errors import CallError, Error, invalid_value
from kitlib.running.cuda.handles import Resource
from kitlib.running.cuda.memory import textures
from kitlib.running.cuda.memory.descriptors import AddressMode, Geometry, Number
from kitlib.running.cuda.memory.pointers import locate, not_on_device
from kitlib.running.cuda.memory.textures import Image, Sampler, TexelFormat
from kitlib.running.cuda.properties import EXTENTS, PITCH_ALIGNMENT, TEXTURE_PITCH_ALIGNMENT

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_MOST_LINEAR_TEXELS = 2**31


@dataclass(eq=False)
class TextureObject(Resource):
    """Or a surface object. Its handle is the one that kernels take."""

    noun = "texture or surface object"
    wrong_handle = Error.cudaErrorInvalidValue

    resource: bytes
    sampler: bytes = b""
    """The structs that it was made from."""

    def publish(self, context: "Context", image: Image, sampler: Sampler | None) -> int:
        """With no sampler it is a surface."""
        memory = context.device.memory
        self.handle = textures.make_texture(memory, image, sampler) if sampler else textures.make_surface(memory, image)
        context.device.resources[self.handle] = self
        return self.handle


def destroy(context: "Context", handle: int) -> None:
    """A GPU takes any number without complaint."""
    memory = context.device.memory
    if buffer := textures.descriptor_buffer(memory, handle):
        context.device.resources.pop(handle, None)
        memory.free(buffer)


def linear_image(context: "Context", address: int, format: TexelFormat, size: int) -> Image:
    """As a GPU does, it lets a texture reach past the end of its buffer. A fetch from there is a finding."""
    width = size // format.size
    if width > _MOST_LINEAR_TEXELS:
        raise invalid_value(f"a texture over linear memory cannot have {width:,} texels")
    return Image(_start(context, address), Geometry.BUFFER, format, width)


def pitched_image(context: "Context", address: int, format: TexelFormat, width: int, height: int, pitch: int) -> Image:
    _, names, limits = EXTENTS["maxTexture2DLinear"]
    for name, size, most in zip(names.lower().split(), (width, height, pitch), limits, strict=True):
        if size > most:
            raise invalid_value(f"the {name} is {size:,}, and can be at most {most:,}")
    if pitch % TEXTURE_PITCH_ALIGNMENT:
        why = f"a pitch of {pitch:,} bytes is not a multiple of {TEXTURE_PITCH_ALIGNMENT}"
        raise invalid_value(f"{why}, as those that cudaMallocPitch gives are")
    return Image(_start(context, address), Geometry.PLANE, format, max(width, 1), max(height, 1), pitch=pitch)


def _start(context: "Context", address: int) -> int:
    """A GPU takes freed memory too. That shows when a kernel reads it."""
    if not context.buffer_at(address) and not locate(context, address, 0, "read"):
        raise not_on_device(context, address, 0, "read", "a texture's memory")
    if past := address % PITCH_ALIGNMENT:
        raise invalid_value(
            f"a texture must start at a multiple of {PITCH_ALIGNMENT} bytes, and this is {past} past one"
        )
    return address


def sampler(
    format: TexelFormat,
    modes: Sequence[int],
    filter_mode: int,
    has_normalized_coordinates: bool,
    has_normalized_reads: bool,
    border: Sequence[float],
) -> Sampler:
    if not set(modes) <= set(AddressMode) or filter_mode not in (0, 1):
        raise invalid_value("an address mode or the filter mode is none of CUDA's. Zero the cudaTextureDesc first")
    can_be_normalized = format.number != Number.FLOAT and format.channel_bytes <= 2
    if filter_mode and format.number != Number.FLOAT and not (has_normalized_reads and can_be_normalized):
        why = "linear filtering needs floats, or integers of 8 or 16 bits with cudaReadModeNormalizedFloat"
        raise CallError(Error.cudaErrorInvalidFilterSetting, why)
    if has_normalized_reads and not can_be_normalized:
        raise CallError(Error.cudaErrorInvalidNormSetting, "cudaReadModeNormalizedFloat needs integers of 8 or 16 bits")
    known = tuple(map(AddressMode, modes))
    return Sampler(known, bool(filter_mode), has_normalized_coordinates, has_normalized_reads, tuple(border))
