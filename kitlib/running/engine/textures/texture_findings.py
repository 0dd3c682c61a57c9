"""Reads the faults of textures and surfaces as facts. `common` has the fields that all facts have."""

from typing import Any

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.memory.descriptors import Descriptor, Geometry
from kitlib.running.cuda.memory.textures import descriptor_buffer
from kitlib.running.findings.facts import BadTexture, OutsideSurface, Target
from kitlib.running.ptx.syntax import Instruction


def bad_texture(launch: Launch, instruction: Instruction, handle: int, common: dict[str, Any]) -> BadTexture:
    """A GPU reads zeros through such a handle, or whatever object has its number now."""
    is_surface = instruction.opcode.startswith("su")
    buffer = descriptor_buffer(launch.kernel.module.device.memory, handle % 2**64)
    descriptor = _descriptor_in(buffer) if buffer and not buffer.freed else None
    is_right_sort = descriptor is not None and descriptor["surface_uses" if is_surface else "texture_uses"]
    return BadTexture(
        is_surface=is_surface,
        handle=handle % 2**64,
        is_known=buffer is not None,
        is_destroyed=bool(buffer and buffer.freed),
        geometry=Geometry(descriptor["geometry"]) if descriptor is not None and is_right_sort else None,
        **common,
    )


def outside_surface(launch: Launch, slot: int, detail: int, common: dict[str, Any]) -> OutsideSurface:
    """`slot` is the descriptor's, and `detail` holds the axis above the 32 bits of its coordinate."""
    memory = launch.kernel.module.device.memory
    descriptor = _descriptor_in(memory.buffers[slot])
    array = memory.owner(int(descriptor["address"]))
    axis, extent = [
        ("x", descriptor["width"] * descriptor["texel_bytes"]),
        ("y", descriptor["height"]),
        ("z" if descriptor["geometry"] == Geometry.VOLUME else "layer", descriptor["depth"]),
    ][detail >> 32]
    access = common["access"]._replace(space="global", target=Target.of(array, launch) if array else None, offset=None)
    coordinate = (detail + 2**31) % 2**32 - 2**31
    return OutsideSurface(axis=axis, coordinate=coordinate, extent=int(extent), **common | {"access": access})


def _descriptor_in(buffer: Buffer) -> Any:
    return buffer.data.view(Descriptor.dtype)[0]
