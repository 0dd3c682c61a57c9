"""Puts the faults of textures and surfaces into words."""

from typing import Any

from kitlib.case.reasons import Reason
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.memory.descriptors import Descriptor, Geometry
from kitlib.running.cuda.memory.textures import descriptor_buffer
from kitlib.running.engine.state.violations import Detection, Violation
from kitlib.running.findings.facts import Access, Finding, Target
from kitlib.running.ptx.syntax import Instruction
from kitlib.units import plural

_MEMORY = {
    Geometry.BUFFER: "linear memory, which only tex1Dfetch reads",
    Geometry.LINE: "a 1D array",
    Geometry.PLANE: "a 2D array or pitched memory",
    Geometry.VOLUME: "a 3D array",
    Geometry.LAYERED_LINE: "a layered 1D array",
    Geometry.LAYERED_PLANE: "a layered 2D array",
    Geometry.CUBE: "a cubemap",
    Geometry.LAYERED_CUBE: "a layered cubemap",
}


def explain_texture_fault(finding: Finding, report: Detection, instruction: Instruction, launch: Launch) -> None:
    """Gives the finding its message and its reason."""
    if report.violation == Violation.BAD_TEXTURE:
        _explain_bad_object(finding, launch, instruction, report.address)
    else:
        _explain_outside_surface(finding, launch, report.slot, report.address)


def _explain_bad_object(finding: Finding, launch: Launch, instruction: Instruction, handle: int) -> None:
    """A card reads zeros through such a handle, or whatever object has its number now."""
    noun = "surface" if instruction.opcode.startswith("su") else "texture"
    buffer = descriptor_buffer(launch.kernel.module.device.memory, handle % 2**64)
    finding.reason = Reason.BAD_TEXTURE
    if buffer is None:
        finding.message = f"The {noun} object is {handle % 2**64:#x}, which the runtime never gave out"
    elif buffer.freed:
        finding.message = f"The {noun} object has been destroyed"
    elif not (descriptor := _descriptor_in(buffer))[f"{noun}_uses"]:
        finding.message = f"A {'texture' if noun == 'surface' else 'surface'} object is used as a {noun} object"
    else:
        memory = _MEMORY[Geometry(descriptor["geometry"])]
        finding.message = f"This way of using the {noun} does not fit its memory: it is over {memory}"


def _explain_outside_surface(finding: Finding, launch: Launch, slot: int, detail: int) -> None:
    """`slot` is the descriptor's, and `detail` holds the axis above the 32 bits of its coordinate."""
    assert finding.access
    memory = launch.kernel.module.device.memory
    descriptor = _descriptor_in(memory.buffers[slot])
    array = memory.owner(int(descriptor["address"]))
    target = Target.of(array, launch) if array else None
    axis = detail >> 32
    coordinate = (detail + 2**31) % 2**32 - 2**31
    row_bytes = int(descriptor["width"] * descriptor["texel_bytes"])
    third = "z" if descriptor["geometry"] == Geometry.VOLUME else "layer"
    name, extent = [
        ("x", f"rows of {plural(row_bytes, 'byte')}"),
        ("y", plural(int(descriptor["height"]), "row")),
        (third, plural(int(descriptor["depth"]), "slice" if third == "z" else "layer")),
    ][axis]
    kind, size, *_ = finding.access
    finding.access = Access(kind, size, "global", target)
    finding.reason = Reason.OUTSIDE_SURFACE
    finding.columns["subject"] = name
    finding.message = (
        f"Invalid surface {kind} of {plural(size or 0, 'byte')} at {name} = {coordinate:,}: the surface has {extent}"
    )


def _descriptor_in(buffer: Buffer) -> Any:
    return buffer.data.view(Descriptor.dtype)[0]
