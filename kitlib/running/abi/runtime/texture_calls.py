"""Making and destroying texture objects and surface objects."""

import ctypes
from dataclasses import dataclass
from typing import Any

from cuda.bindings import runtime
from cuda.bindings.runtime import cudaResourceType as ResourceType

from kitlib.running.abi.call_table import runtime_call
from kitlib.running.abi.cuda_arrays import CudaArray, texel_format
from kitlib.running.abi.parameters import Handle, Pointer
from kitlib.running.abi.pointers import locate_on_device
from kitlib.running.abi.process import Process
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.memory import textures
from kitlib.running.cuda.memory.descriptors import AddressMode, Geometry, Number
from kitlib.running.cuda.memory.textures import Image, Sampler, TexelFormat

_ALIGNMENT = 512
_PITCH_ALIGNMENT = 32
_MOST_LINEAR_TEXELS = 2**31
_PITCHED_LIMITS = {"width": 131_072, "height": 65_000, "pitchInBytes": 2_097_120}


@dataclass(eq=False)
class TextureObject(Handle):
    """Or a surface object. Its number is the handle that kernels take."""

    noun = "texture or surface object"
    wrong_number = Error.cudaErrorInvalidValue

    resource: bytes
    sampler: bytes
    """The structs that it was made from."""


class _TextureDesc(ctypes.Structure):
    """cudaTextureDesc, whose binding cannot show a number that is in none of its enums."""

    _fields_ = [
        ("address_modes", ctypes.c_int * 3),
        ("filter_mode", ctypes.c_int),
        ("read_mode", ctypes.c_int),
        ("is_srgb", ctypes.c_int),
        ("border", ctypes.c_float * 4),
        ("has_normalized_coordinates", ctypes.c_int),
        ("for_mipmaps", ctypes.c_int * 6),
        ("is_seamless", ctypes.c_int),
    ]


def _invalid(why: str) -> CallError:
    return CallError(Error.cudaErrorInvalidValue, why)


def _resource_type(resource: Pointer) -> int:
    return int.from_bytes(resource.read(4), "little")


def _image(process: Process, resource: Pointer) -> Image:
    """As a card does, it lets a texture reach past the end of its buffer. A fetch from there is a finding."""
    kind = _resource_type(resource)
    choices = resource.struct(runtime.cudaResourceDesc).res
    if kind == ResourceType.cudaResourceTypeArray:
        return CudaArray.find(process, int(choices.array.array)).image
    if kind == ResourceType.cudaResourceTypeLinear:
        format = texel_format(process, choices.linear.desc)
        width = choices.linear.sizeInBytes // format.size
        if width > _MOST_LINEAR_TEXELS:
            raise _invalid(f"a texture over linear memory cannot have {width:,} texels")
        return Image(_start(process, choices.linear.devPtr), Geometry.BUFFER, format, width)
    if kind == ResourceType.cudaResourceTypePitch2D:
        return _pitched_image(process, choices.pitch2D)
    if kind == ResourceType.cudaResourceTypeMipmappedArray:
        raise process.refuse_feature("a mipmapped array")
    raise _invalid(f"{kind} is not a cudaResourceType")


def _pitched_image(process: Process, pitched: Any) -> Image:
    format = texel_format(process, pitched.desc)
    for name, most in _PITCHED_LIMITS.items():
        if getattr(pitched, name) > most:
            raise _invalid(f"the {name} is {getattr(pitched, name):,}, and can be at most {most:,}")
    if pitched.pitchInBytes % _PITCH_ALIGNMENT:
        why = f"a pitch of {pitched.pitchInBytes:,} bytes is not a multiple of {_PITCH_ALIGNMENT}"
        raise _invalid(f"{why}, as those that cudaMallocPitch gives are")
    sizes = max(pitched.width, 1), max(pitched.height, 1)
    return Image(_start(process, pitched.devPtr), Geometry.PLANE, format, *sizes, pitch=pitched.pitchInBytes)


def _start(process: Process, address: int) -> int:
    """A card takes freed memory too. That shows when a kernel reads it."""
    buffer = process.buffer_at(address)
    if buffer is None:
        locate_on_device(process, address, 0, "read", "a texture's memory")
    if address % _ALIGNMENT:
        raise _invalid(
            f"a texture must start at a multiple of {_ALIGNMENT} bytes, and this is {address % _ALIGNMENT} past one"
        )
    return address


def _sampler(process: Process, given: Pointer, format: TexelFormat) -> Sampler:
    if not given:
        raise CallError(Error.cudaErrorInvalidResourceHandle, "its cudaTextureDesc is a null pointer")
    settings = _TextureDesc.from_buffer_copy(given.read())
    if settings.is_srgb or settings.is_seamless:
        raise process.refuse_feature("sRGB" if settings.is_srgb else "a seamless cubemap")
    if not set(settings.address_modes) <= set(AddressMode) or settings.filter_mode not in (0, 1):
        raise _invalid("an address mode or the filter mode is none of CUDA's. Zero the cudaTextureDesc first")
    is_filtered = settings.filter_mode == runtime.cudaTextureFilterMode.cudaFilterModeLinear
    is_normalized = settings.read_mode == runtime.cudaTextureReadMode.cudaReadModeNormalizedFloat
    can_be_normalized = format.number != Number.FLOAT and format.channel_bytes <= 2
    if is_filtered and format.number != Number.FLOAT and not (is_normalized and can_be_normalized):
        why = "linear filtering needs floats, or integers of 8 or 16 bits with cudaReadModeNormalizedFloat"
        raise CallError(Error.cudaErrorInvalidFilterSetting, why)
    if is_normalized and not can_be_normalized:
        raise CallError(Error.cudaErrorInvalidNormSetting, "cudaReadModeNormalizedFloat needs integers of 8 or 16 bits")
    modes = tuple(map(AddressMode, settings.address_modes))
    return Sampler(modes, is_filtered, bool(settings.has_normalized_coordinates), is_normalized, tuple(settings.border))


def _keep(process: Process, result: Pointer, handle: int, made: TextureObject) -> None:
    made.number = handle
    process.handles[handle] = made
    result.set(handle)


@runtime_call
def cudaCreateTextureObject(process: Process, result: Pointer, resource: Pointer, sampler: Pointer, view: int) -> None:
    if view:
        raise process.refuse_feature("a resource view")
    image = _image(process, resource)
    handle = textures.make_texture(process.context.device.memory, image, _sampler(process, sampler, image.format))
    _keep(process, result, handle, TextureObject(resource.read(), sampler.read()))


@runtime_call
def cudaCreateSurfaceObject(process: Process, result: Pointer, resource: Pointer) -> None:
    if _resource_type(resource) != ResourceType.cudaResourceTypeArray:
        raise _invalid("a surface must be over a CUDA array")
    handle = textures.make_surface(process.context.device.memory, _image(process, resource))
    _keep(process, result, handle, TextureObject(resource.read(), b""))


@runtime_call
def cudaDestroyTextureObject(process: Process, handle: int) -> None:
    """A card takes any number without complaint."""
    memory = process.context.device.memory
    if buffer := textures.descriptor_buffer(memory, handle):
        process.handles.pop(handle, None)
        memory.free(buffer)


@runtime_call
def cudaDestroySurfaceObject(process: Process, handle: int) -> None:
    cudaDestroyTextureObject(process, handle)


@runtime_call
def cudaGetTextureObjectResourceDesc(process: Process, result: Pointer, texture: TextureObject) -> None:
    result.set(texture.resource)


@runtime_call
def cudaGetTextureObjectTextureDesc(process: Process, result: Pointer, texture: TextureObject) -> None:
    result.set(texture.sampler)


@runtime_call
def cudaGetSurfaceObjectResourceDesc(process: Process, result: Pointer, surface: TextureObject) -> None:
    result.set(surface.resource)
