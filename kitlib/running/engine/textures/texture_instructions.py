"""`tex`, `tld4` and `txq` on texture objects, and `suld`, `sust` and `suq` on surface objects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kitlib.running.cuda.memory.descriptors import HANDLE_OFFSET, Descriptor, Geometry
from kitlib.running.cuda.memory.textures import WIDEST_TEXEL
from kitlib.running.cuda.regions import SLOTS
from kitlib.running.engine.codegen.emitter import Emitter, slot_of
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import RecordView, Value, join, unsigned
from kitlib.running.engine.codegen.memory_instructions import locate, region_at, store_value
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.state.sites import AccessKind
from kitlib.running.engine.state.violations import Violation
from kitlib.running.engine.textures.fetches import FETCH_BYTES, Fetch, Lookup, Tap
from kitlib.running.ptx.syntax import F32, S32, S64, U32, U64, Offset, Variable

# Each with what its vector of coordinates holds.
_GEOMETRIES = {
    "1d": (Geometry.LINE, ["x"]),
    "2d": (Geometry.PLANE, ["x", "y"]),
    "3d": (Geometry.VOLUME, ["x", "y", "z"]),
    "a1d": (Geometry.LAYERED_LINE, ["layer", "x"]),
    "a2d": (Geometry.LAYERED_PLANE, ["layer", "x", "y"]),
    "cube": (Geometry.CUBE, ["x", "y", "z"]),
    "acube": (Geometry.LAYERED_CUBE, ["layer", "x", "y", "z"]),
}
_TEXEL_SIZES = (1, 2, 4, 8, 16)
_QUERIES = {"width": "width", "height": "told_height", "depth": "told_depth"}
_CHANNELS = "rgba"
_ANY_GEOMETRY = -1


def _place(form: Form, operand: Any, names: list[str]) -> tuple[Any, dict[str, Any]]:
    """From `[object, {coordinates}]`: the object, and the coordinates by name."""
    if not isinstance(operand, list):
        raise form.invalid("needs an object and coordinates in brackets")
    if len(operand) != 2:
        raise form.unsupported("a separate sampler")
    handle, vector = operand
    coordinates = vector if isinstance(vector, list) else [vector]
    if len(coordinates) < len(names):
        raise form.invalid(f"needs {len(names)} coordinates")
    return handle, dict(zip(names, coordinates, strict=False))


@contextmanager
def _with_descriptor(emitter: Emitter, operand: Any, uses: str, geometries: int) -> Iterator[RecordView]:
    """The code inside runs if the handle names a live object that can be used so. Anything else is reported."""
    if isinstance(operand, Variable) and operand.space != "reg":
        raise emitter.form.unsupported("a texture or surface reference")
    code = emitter.code
    handle = emitter.read(operand, U64)
    region = region_at(emitter, handle)
    is_live = (region["is_descriptor"] > 0) & (region["size"] > 0) & handle.equals(region["base"] + HANDLE_OFFSET)
    inspect, use, refuse, done = (code.new_label() for _ in range(4))
    code.leave(f"br {is_live}, label %{inspect}, label %{refuse}")
    code.fall_into(inspect)
    descriptor = RecordView(region["data"].to(U64), Descriptor)
    code.leave(f"br {(descriptor[uses] & geometries).equals(0)}, label %{refuse}, label %{use}")
    code.fall_into(refuse)
    emitter.call_runtime("report", Violation.BAD_TEXTURE, emitter.site(), slot_of(handle).minimum(SLOTS - 1), handle)
    code.leave(f"br label %{done}")
    code.fall_into(use)
    yield descriptor
    code.fall_into(done)


# Textures


def fetch(emitter: Emitter, form: Form) -> None:
    """With no mipmaps, a level of detail or a gradient changes nothing."""
    form.one_of("v4")
    coordinate_type = form.type("u32 s32 f32", "s32 f32")
    geometry, names = _GEOMETRIES[form.one_of(*_GEOMETRIES)]
    lookup = Lookup.SAMPLE if coordinate_type == F32 else Lookup.INDEX
    channel = 0
    if form.opcode == "tld4":
        lookup = Lookup.GATHER
        channel = _CHANNELS.index(form.one_of(*_CHANNELS))
        form.one_of("2d", "a2d")
    elif lookup == Lookup.INDEX and geometry == Geometry.LINE:
        geometry = Geometry.BUFFER
    operand_count = {"level": 3, "grad": 4}.get(form.has("base", "level", "grad"), 2)
    form.finish()
    if len(form.instruction.operands) > operand_count:
        raise form.unsupported("an offset or a depth to compare with")
    targets, place, *_ = form.operands(operand_count)
    if not isinstance(targets, list) or len(targets) != 4:
        raise form.invalid("has a vector operand of the wrong length")
    handle, coordinates = _place(form, place, names)

    request = RecordView(emitter.scratch(), Fetch)
    request.address.store(emitter.code.constant(unsigned(8 * Fetch.dtype.itemsize), 0))
    request["lookup"] = lookup
    request["geometry"] = geometry
    request["channel"] = channel
    for name, operand in coordinates.items():
        request[name] = (
            emitter.read(operand, U32) if name == "layer" else emitter.read(operand, coordinate_type).view(S32)
        )
    with _with_descriptor(emitter, handle, "texture_uses", 1 << geometry) as descriptor:
        emitter.code.call_runtime("aim", request.address, descriptor.address, unit="textures")
        _read_taps(emitter, request, descriptor)
        emitter.code.call_runtime("blend", request.address, descriptor.address, unit="textures")
    for number, target in enumerate(targets):
        emitter.write(target, request.address.load(U32, Fetch.offset_of("results") + 8 * number))


def _read_taps(emitter: Emitter, request: RecordView, descriptor: RecordView) -> None:
    """A site has one size, and the texture's is not known yet, so there is a site for each."""
    code = emitter.code
    request["taps_read"] = 0
    code.fall_into(again := code.new_label())
    number = request["taps_read"]
    with code.when(number < request["tap_count"]):
        tap = RecordView(request.address + Fetch.dtype.itemsize + number * Tap.dtype.itemsize, Tap)
        address = tap["address"].to(U64)
        for size in _TEXEL_SIZES:
            with code.when(descriptor["texel_bytes"].equals(size) & (tap["is_border"].equals(0))):
                pointer, _ = locate(emitter, address, "read", size, AccessKind.READ, needed=(1 << size) - 1)
                tap.address.store(pointer.load(unsigned(8 * size)), Tap.offset_of("low"))
        request["taps_read"] = number + 1
        code.leave(f"br label %{again}")


def query(emitter: Emitter, form: Form) -> None:
    form.type("b32")
    field = _QUERIES[form.one_of(*_QUERIES)]
    form.finish()
    target, source = form.operands(2)
    if not isinstance(source, Offset):
        raise form.invalid("needs an object in brackets")
    answer = emitter.scratch()
    answer.store(answer.like(0))
    uses = "texture_uses" if form.opcode == "txq" else "surface_uses"
    with _with_descriptor(emitter, source.base, uses, _ANY_GEOMETRY) as descriptor:
        answer.store(descriptor[field])
    emitter.write(target, answer.load(U32))


# Surfaces


def access_surface(emitter: Emitter, form: Form) -> None:
    """The unformatted kind, whose x counts bytes. A read that is skipped gives zero."""
    form.one_of("b")
    form.ignore("ca", "cg", "cs", "cv", "wb", "wt")
    kind = form.type("b8 b16 b32 b64")
    geometry, names = _GEOMETRIES[form.one_of("1d", "2d", "3d", "a1d", "a2d")]
    boundary = form.has("trap", "clamp", "zero") or "trap"
    count = int((form.has("v2", "v4") or "v1")[1:])
    form.finish()
    is_load = form.opcode == "suld"
    first, second = form.operands(2)
    data, place = (first, second) if is_load else (second, first)
    elements = data if isinstance(data, list) else [data]
    size = count * kind.size
    if len(elements) != count or size > WIDEST_TEXEL:
        raise form.invalid("has a vector operand of the wrong length")
    handle, operands = _place(form, place, names)
    x, y = (emitter.read(operands.get(axis, 0), S32).to(S64) for axis in "xy")
    z = emitter.read(operands.get("z", operands.get("layer", 0)), S32).to(S64)
    if is_load:
        emitter.scratch().store(emitter.code.constant(unsigned(8 * size), 0))
    with _with_descriptor(emitter, handle, "surface_uses", 1 << geometry) as descriptor:
        address, is_made = _surface_address(emitter, descriptor, [x, y, z], geometry, size, boundary)
        with emitter.code.when(is_made):
            if is_load:
                pointer, _ = locate(emitter, address, "read", size, AccessKind.READ, needed=(1 << size) - 1)
                emitter.scratch().store(pointer.load(unsigned(8 * size)))
            else:
                store_value(
                    emitter, address, join([emitter.read(element, kind) for element in elements]), AccessKind.WRITE
                )
    for index, element in enumerate(elements if is_load else []):
        emitter.write(element, emitter.scratch().load(kind, index * kind.size))


def _surface_address(
    emitter: Emitter, descriptor: RecordView, coordinates: list[Value], geometry: Geometry, size: int, boundary: str
) -> tuple[Value, Value]:
    """The device address, and whether the access is to be made. Reports one that traps."""
    last_x = (descriptor["width"] * descriptor["texel_bytes"] - size) & -size
    limits = [last_x, descriptor["height"] - 1, descriptor["depth" if geometry == Geometry.VOLUME else "layers"] - 1]
    # A GPU faults on a misaligned x whatever the boundary mode, so its low bits are kept for the check to find.
    misalignment = coordinates[0] & size - 1
    coordinates = [coordinates[0] - misalignment, *coordinates[1:]]
    is_outside = [(value < 0) | (value > limit) for value, limit in zip(coordinates, limits, strict=True)]
    is_inside = ~(is_outside[0] | is_outside[1] | is_outside[2])

    def address_at(x: Value, y: Value, z: Value) -> Value:
        row = z * descriptor["height"] + y
        return (descriptor["address"] + row * descriptor["pitch"] + x + misalignment).to(U64)

    address = address_at(*(value.minimum(limit).maximum(0) for value, limit in zip(coordinates, limits, strict=True)))
    if boundary == "clamp":
        return address, last_x >= 0
    if boundary == "zero":
        return address, is_inside | (misalignment > 0)
    with emitter.code.when(~is_inside):
        # The report's detail is the outermost axis that is out of range, above the 32 bits of its coordinate.
        detail = coordinates[0] + misalignment & 0xFFFFFFFF
        for axis in (1, 2):
            detail = is_outside[axis].pick(coordinates[axis] & 0xFFFFFFFF | axis << 32, detail)
        access = "read" if emitter.form.opcode == "suld" else "write"
        site = emitter.site(access=access, size=size)
        emitter.call_runtime("report", Violation.OUTSIDE_SURFACE, site, descriptor["slot"], detail)
    return address, is_inside


INSTRUCTIONS = {
    "tex": Semantics(fetch, scratch_bytes=FETCH_BYTES),
    "tld4": Semantics(fetch, scratch_bytes=FETCH_BYTES),
    "txq": Semantics(query, scratch_bytes=U64.size),
    "suq": Semantics(query, scratch_bytes=U64.size),
    "suld": Semantics(access_surface, scratch_bytes=WIDEST_TEXEL),
    "sust": Semantics(access_surface),
}
