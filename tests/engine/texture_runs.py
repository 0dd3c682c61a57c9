"""Runs a kernel of texture_kernels.py on the CPU engine."""

from functools import cache

import numpy as np
from texture_kernels import THREADS

import kitlib
from kitlib.running.cuda.device import default_device
from kitlib.running.cuda.memory import textures
from kitlib.running.cuda.memory.descriptors import AddressMode, Geometry, Number

GEOMETRIES = dict(zip(["1d", "2d", "3d", "a1d", "a2d", "cube", "acube"], list(Geometry)[1:], strict=True))
NUMBERS = {"i": Number.SIGNED, "u": Number.UNSIGNED, "f": Number.FLOAT}
compiled = cache(kitlib.Kernel.from_ptx)


def upload(kernel, texels):
    """The image, and a view of its texels on the device."""
    format = textures.TexelFormat(NUMBERS[kernel.format[0]], texels.itemsize, kernel.channels)
    geometry = Geometry.BUFFER if kernel.memory == "linear" else GEOMETRIES[kernel.geometry]
    image = textures.Image.for_array(geometry, format, *kernel.size)
    buffer = default_device().memory.allocate(image.size, is_written=True)
    rows = buffer.lend().reshape(image.depth, image.height, image.pitch)[..., : image.row_bytes]
    rows[:] = texels.view(np.uint8).reshape(rows.shape)
    return image._replace(address=buffer.address), rows


def make_object(kernel, image):
    memory = default_device().memory
    if kernel.is_surface:
        return textures.make_surface(memory, image)
    modes = tuple(AddressMode[mode.upper()] for mode in kernel.modes)
    settings = kernel.filter == "linear", kernel.normalized_coordinates, kernel.normalized_reads, kernel.border
    return textures.make_texture(memory, image, textures.Sampler(modes, *settings))


def launch(kernel, handle, words):
    output = np.zeros((len(words), 4), np.uint32)
    return kitlib.run(compiled(kernel.ptx), len(words) // THREADS, THREADS, handle, words, output), output


def run(kernel, texels, words):
    """The Case, and what the threads read or, if they write, the texels afterwards."""
    image, rows = upload(kernel, texels)
    case, output = launch(kernel, make_object(kernel, image), words)
    return case, rows.copy() if kernel.instruction.startswith("sust") else output
