"""Making and destroying texture objects and surface objects."""

import ctypes

from cuda.bindings import runtime
from cuda.bindings.runtime import cudaResourceType as ResourceType

from kitlib.running.abi.call_table import call
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.abi.runtime.array_calls import texel_format
from kitlib.running.cuda.errors import CallError, Error, invalid_value
from kitlib.running.cuda.memory import texture_objects
from kitlib.running.cuda.memory.cuda_arrays import CudaArray
from kitlib.running.cuda.memory.texture_objects import TextureObject
from kitlib.running.cuda.memory.textures import Image, Sampler, TexelFormat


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


def _resource_type(resource: Pointer) -> int:
    return int.from_bytes(resource.read(4), "little")


def _image(process: Process, resource: Pointer) -> Image:
    context = process.context
    kind = _resource_type(resource)
    choices = resource.struct(runtime.cudaResourceDesc).res
    if kind == ResourceType.cudaResourceTypeArray:
        return CudaArray.find(context, int(choices.array.array)).image
    if kind == ResourceType.cudaResourceTypeLinear:
        linear = choices.linear
        return texture_objects.linear_image(
            context, linear.devPtr, texel_format(process, linear.desc), linear.sizeInBytes
        )
    if kind == ResourceType.cudaResourceTypePitch2D:
        rows = choices.pitch2D
        format = texel_format(process, rows.desc)
        return texture_objects.pitched_image(context, rows.devPtr, format, rows.width, rows.height, rows.pitchInBytes)
    if kind == ResourceType.cudaResourceTypeMipmappedArray:
        raise process.context.refuse_feature("a mipmapped array")
    raise invalid_value(f"{kind} is not a cudaResourceType")


def _sampler(process: Process, given: Pointer, format: TexelFormat) -> Sampler:
    if not given:
        raise CallError(Error.cudaErrorInvalidResourceHandle, "its cudaTextureDesc is a null pointer")
    settings = _TextureDesc.from_buffer_copy(given.read())
    if settings.is_srgb or settings.is_seamless:
        raise process.context.refuse_feature("sRGB" if settings.is_srgb else "a seamless cubemap")
    is_normalized = settings.read_mode == runtime.cudaTextureReadMode.cudaReadModeNormalizedFloat
    addressing = settings.address_modes, settings.filter_mode, bool(settings.has_normalized_coordinates)
    return texture_objects.sampler(format, *addressing, is_normalized, settings.border)


@call
def cudaCreateTextureObject(process: Process, result: Pointer, resource: Pointer, sampler: Pointer, view: int) -> None:
    if view:
        raise process.context.refuse_feature("a resource view")
    image = _image(process, resource)
    settings = _sampler(process, sampler, image.format)
    result.set(TextureObject(resource.read(), sampler.read()).publish(process.context, image, settings))


@call
def cudaCreateSurfaceObject(process: Process, result: Pointer, resource: Pointer) -> None:
    if _resource_type(resource) != ResourceType.cudaResourceTypeArray:
        raise invalid_value("a surface must be over a CUDA array")
    result.set(TextureObject(resource.read()).publish(process.context, _image(process, resource), None))


@call
def cudaDestroyTextureObject(process: Process, handle: int) -> None:
    texture_objects.destroy(process.context, handle)


@call
def cudaDestroySurfaceObject(process: Process, handle: int) -> None:
    cudaDestroyTextureObject(process, handle)


@call
def cudaGetTextureObjectResourceDesc(process: Process, result: Pointer, texture: TextureObject) -> None:
    result.set(texture.resource)


@call
def cudaGetTextureObjectTextureDesc(process: Process, result: Pointer, texture: TextureObject) -> None:
    result.set(texture.sampler)


@call
def cudaGetSurfaceObjectResourceDesc(process: Process, result: Pointer, surface: TextureObject) -> None:
    result.set(surface.resource)
