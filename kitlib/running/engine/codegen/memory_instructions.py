"""Loads, stores, atomics and fences."""

from collections.abc import Callable
from typing import Any

from kitlib.running.cuda.regions import FIRST_REMOTE, SHARED_SLOTS, SLOT_SHIFT, SLOTS, Region, Space
from kitlib.running.engine.codegen import floats
from kitlib.running.engine.codegen.arithmetic import BITS, FLOATS, INTEGERS, extreme
from kitlib.running.engine.codegen.emitter import Emitter, generic_to_shared, shared_to_generic, slot_of
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.index_instructions import is_blank
from kitlib.running.engine.codegen.ir import RecordView, Value, join, unsigned
from kitlib.running.engine.codegen.probes import ProbedAccess
from kitlib.running.engine.codegen.quick_checks import check_quickly, has_quick_checks
from kitlib.running.engine.codegen.roles import ordering_traits
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.state.sites import AccessKind, Trait
from kitlib.running.ptx.accesses import declared_space, vector_lanes
from kitlib.running.ptx.syntax import F32, S64, U32, U64, Offset, Special, Type, Variable

_STORABLE = f"s8 u8 b8 b128 {INTEGERS} {BITS} {FLOATS}"
_SPACES = (
    "global",
    "shared",
    "shared::cta",
    "shared::cluster",
    "local",
    "const",
    "param",
    "param::entry",
    "param::func",
)
HINTS = ("weak", "mmio", "ca", "cg", "cs", "lu", "cv", "nc", "wb", "wt", "L1", "L2")
_SCOPES = ("cta", "cluster", "gpu", "sys", "gl")

_UPDATES: dict[str, Callable[..., Value]] = {
    "and": lambda _, old, b: old & b,
    "or": lambda _, old, b: old | b,
    "xor": lambda _, old, b: old ^ b,
    "add": lambda _, old, b: old + b,
    "inc": lambda _, old, b: (old >= b).pick(0, old + 1),
    "dec": lambda _, old, b: (old.equals(0) | (old > b)).pick(b, old - 1),
    "min": extreme,
    "max": extreme,
    "exch": lambda _, old, b: b,
    "cas": lambda _, old, b, c: old.equals(b).pick(c, old),
}


def space_of(form: Form) -> str:
    form.has(*_SPACES)  # Any other stays unread, and so is refused.
    return declared_space(form.instruction)


def generic_address(emitter: Emitter, operand: Any, space: str) -> Value:
    if not isinstance(operand, Offset):
        raise emitter.form.invalid("needs an address in brackets")
    base = operand.base
    if space == "shared" or (isinstance(base, Variable) and base.space == "shared"):
        return shared_to_generic(emitter.read(operand, U64))
    if space == "param":
        return emitter.param_to_generic(emitter.read(operand, U64))
    if isinstance(base, Variable) and base.space == "reg" and base.size < 8:
        raise emitter.form.unsupported("a 32-bit address outside shared memory")
    return emitter.read(operand, U64)


def _parameter(emitter: Emitter, operand: Any, size: int, writes: bool) -> Value | None:
    """The host address of a parameter named outright, which needs no check at run time."""
    if not isinstance(operand, Offset) or not isinstance(operand.base, Variable) or operand.base.space != "param":
        return None
    variable = operand.base
    symbols = emitter.symbols
    if not 0 <= operand.offset <= variable.size - size:
        raise emitter.form.invalid(f"reaches outside {variable.name}")
    if variable in emitter.frame.positions:
        pointer = emitter.base + (emitter.frame.positions[variable] + operand.offset)
    elif writes or variable not in symbols.parameter_positions:
        raise emitter.form.invalid(f"cannot use {variable.name}")
    else:
        start = symbols.parameters.data.ctypes.data + symbols.parameter_positions[variable]
        pointer = emitter.code.constant(U64, start + operand.offset)
    for probe in emitter.probes:
        probe.accessed(emitter, ProbedAccess("write" if writes else "read", pointer, size, None), pointer)
    return pointer


def _elements(form: Form, operand: Any, kind: Type) -> list[Any]:
    form.has("v2", "v4", "v8")
    count = vector_lanes(form.instruction)
    elements = operand if isinstance(operand, list) else [operand]
    if len(elements) != count or count * kind.size > 32:
        raise form.invalid("has a vector operand of the wrong length")
    return elements


def _is_read(emitter: Emitter, operand: Any) -> bool:
    return bool(emitter.symbols.def_use.readers_of(operand))


def locate(
    emitter: Emitter, address: Value, access: str, size: int, kind: int, space: str = "", **details: int
) -> tuple[Value, int]:
    """Checks an access. Gives the host address at which to make it, and its site. A write is then made with `put`.

    `space` is for an instruction that reaches more than the one that it names first. An mbarrier's is `mbarrier`.
    """
    is_compilers = is_compilers_memory(emitter, space or declared_space(emitter.form.instruction))
    is_plain = kind in (AccessKind.READ, AccessKind.ASYNC_READ, AccessKind.WRITE)
    if is_compilers:
        details = {"flags": Trait.IS_UNWATCHED} if is_plain else {}
    site = emitter.site(access=access, size=size, kind=kind, **details)
    probed = ProbedAccess(access, address, size, site)
    for probe in emitter.probes:
        probe.accessing(emitter, probed)
    if not is_compilers:
        pointer = _check(emitter, address, site)
    elif is_plain:
        pointer = _locate_by_bounds_alone(emitter, address, site, size)
    else:
        pointer = emitter.call_runtime("access", address, site)
    for probe in emitter.probes:
        probe.accessed(emitter, probed, pointer)
    return pointer, site


def put(emitter: Emitter, pointer: Value, value: Value, is_there: bool = False) -> None:
    """Stores at the host address of the access that was located last, unless the value `is_there` already."""
    if not is_there:
        pointer.store(value)
    for probe in emitter.probes:
        probe.stored(emitter, value)


def _check(emitter: Emitter, address: Value, number: int) -> Value:
    site = emitter.symbols.sites[number]
    if site.access != "read" and emitter.frame.has_barrier:
        emitter.thread["site"] = number
    is_private = declared_space(site.instruction) in ("local", "const", "param")
    is_asynchronous = site.flags & Trait.IS_ASYNCHRONOUS or site.actor
    # The quick checks take it that what has been written stays so.
    if has_quick_checks(site.kind, site.size) and not (is_private or is_asynchronous or emitter.symbols.has_discards):
        return check_quickly(emitter, address, number)
    return emitter.call_runtime("access", address, number)


def is_compilers_memory(emitter: Emitter, space: str) -> bool:
    """In a language of tiles, the one shared array is the compiler's: no author orders or fills it."""
    return space == "shared" and emitter.symbols.module.source.works_on_tiles and len(emitter.symbols.shared) == 1


def _locate_by_bounds_alone(emitter: Emitter, address: Value, site: int, size: int) -> Value:
    """In the first shared array. A bad index of `tl.gather` leads outside it, as does a remote pointer."""
    regions = emitter.symbols.memory.regions
    region = RecordView(emitter.code.constant(U64, regions[1:].ctypes.data), Region)
    offset = address - region["base"]
    length = region["size"].view(U64)
    is_inside = (offset < length) & (offset + size <= length)
    pointer = offset + emitter.worker["shared"]
    return emitter.code.except_rarely(pointer, ~is_inside, lambda: emitter.call_runtime("access", address, site))


def _copying_traits(emitter: Emitter, target: Any, space: str) -> int:
    """The reasons for which a load may find bytes unwritten."""
    instruction = emitter.form.instruction
    readers = emitter.symbols.def_use.readers_of(target)
    traits = Trait.ONLY_COPIES if all(reader.opcode == "st" for reader in readers) else 0
    if space in ("local", "generic"):
        is_librarys = not emitter.symbols.module.source.own_location(instruction) and emitter.symbols.has_own_lines
        if is_librarys or (traits and emitter.symbols.roles.is_only_moved(instruction)):
            traits |= Trait.MAY_MOVE_JUNK
    return traits


def load(emitter: Emitter, form: Form) -> None:
    kind = form.type(_STORABLE)
    target, source, *_ = form.operands(2, 3)
    form.ignore(*HINTS, *_SCOPES)
    elements = _elements(form, target, kind)
    space = space_of(form)
    size = kind.size * len(elements)
    may_poll = form.has("volatile", "relaxed", "acquire")
    if not (pointer := _parameter(emitter, source, size, writes=False)):
        address = generic_address(emitter, source, space)
        used = [index for index, element in enumerate(elements) if _is_read(emitter, element)]
        needed = sum(((1 << kind.size) - 1) << index * kind.size for index in used)
        role, traits = emitter.symbols.roles.of_load(emitter.function, emitter.position)
        traits |= _copying_traits(emitter, target, space)
        pointer, site = locate(emitter, address, "read", size, role, needed=needed, flags=traits)
        if may_poll:
            emitter.call_runtime("after_strong_access", address, site, False, False)
    for index, element in enumerate(elements):
        emitter.write(element, pointer.load(kind, index * kind.size))


def store(emitter: Emitter, form: Form) -> None:
    kind = form.type(_STORABLE)
    target, source, *_ = form.operands(2, 3)
    form.ignore(*HINTS, *_SCOPES)
    form.has("volatile", "relaxed", "release")
    elements = _elements(form, source, kind)
    space = space_of(form)
    value = join([emitter.read(0 if element == Special("_") else element, kind) for element in elements])
    if pointer := _parameter(emitter, target, value.type.size, writes=True):
        put(emitter, pointer, value)
    elif space == "local" and all(is_blank(emitter, element) for element in elements):
        # To the checks it is a read that needs no byte, so the bytes stay unwritten.
        address = generic_address(emitter, target, space)
        put(emitter, locate(emitter, address, "write", value.type.size, AccessKind.READ, needed=0)[0], value)
    else:
        role = emitter.symbols.roles.of_store(form.instruction)
        store_value(emitter, generic_address(emitter, target, space), value, *role)


def store_value(
    emitter: Emitter, address: Value, value: Value, kind: int, traits: int = 0, space: str = "", actor: int = 0
) -> None:
    emitter.worker["staged"].store(value)
    pointer, site = locate(emitter, address, "write", value.type.size, kind, space, flags=traits, actor=actor)
    if kind != AccessKind.WRITE:
        bits = value.view(unsigned(8 * value.type.size))
        changed = pointer.load(bits.type).compare("ne", bits)
        emitter.call_runtime("after_strong_access", address, site, True, changed.to(U64))
    put(emitter, pointer, value)


def atomic(emitter: Emitter, form: Form) -> None:
    operation = form.one_of(*_UPDATES)
    integers = f"{INTEGERS} {BITS} b128"
    kind = form.type(f"{integers} {FLOATS}" if operation in ("add", "min", "max") else integers)
    count = 2 if operation == "cas" else 1
    operands = form.operands(count + (2 if form.opcode == "atom" else 1), count + 3)
    target, location, *sources = operands if form.opcode == "atom" else [Special("_"), *operands]
    form.ignore("relaxed", "acquire", "release", "acq_rel", "noftz", *HINTS, *_SCOPES)
    columns = [[emitter.read(e, kind) for e in _elements(form, source, kind)] for source in sources[:count]]
    size = kind.size * len(columns[0])
    is_used = _is_read(emitter, target)
    address = generic_address(emitter, location, space_of(form))
    role, traits = emitter.symbols.roles.of_atomic(form.instruction, is_used)
    needed = (1 << size) - 1 if is_used or operation != "exch" else 0
    commutes = operation == "add" and kind.kind != "f" and not traits & Trait.IS_USED and space_of(form) != "shared"
    traits |= Trait.COMMUTES if commutes else 0
    pointer, site = locate(emitter, address, "atomic", size, role, needed=needed, flags=traits)
    before = pointer.add_atomically(join(columns[0])) if commutes else pointer.load(unsigned(8 * size))
    updated = []
    for values in zip(before.split(kind, len(columns[0])), *columns, strict=True):
        lanes = zip(*(floats.unpack(form, value) for value in values), strict=True)
        if operation == "add" and kind == F32:
            results = [_add_floats(address, *lane) for lane in lanes]
        else:
            results = [_UPDATES[operation](form, *lane) for lane in lanes]
        updated.append(floats.pack(form, results, kind))
    after = join(updated)
    put(emitter, pointer, after, is_there=commutes)
    wrote = before.equals(join(columns[0])).to(U64) if operation == "cas" else True
    emitter.call_runtime("after_strong_access", address, site, wrote, after.compare("ne", before).to(U64))
    emitter.write(target, before if isinstance(target, list) else before.view(kind))


def _add_floats(address: Value, old: Value, addend: Value) -> Value:
    """In global memory the GPU flushes subnormal operands and results to zero. In shared memory it keeps them."""
    flushed = floats.flush(floats.flush(old, F32) + floats.flush(addend, F32), F32)
    return (slot_of(address) < SHARED_SLOTS).pick(old + addend, flushed)


def fence(emitter: Emitter, form: Form) -> None:
    form.ignore("sc", "acq_rel", "acquire", "release", "mbarrier_init", "sync_restrict")
    form.one_of(*_SCOPES)
    form.finish()
    form.operands(0)
    emitter.call_runtime("fence", ordering_traits(form.instruction))


def discard(emitter: Emitter, form: Form) -> None:
    """A write after which the bytes count as unwritten. They keep their values, as they may on a GPU."""
    form.ignore("L2")
    line, size = form.operands(2)
    if size != 128:
        raise form.invalid("discards 128 bytes")
    address = generic_address(emitter, line, space_of(form))
    for offset in range(0, size, 32):
        pointer, _ = locate(emitter, address + offset, "write", 32, AccessKind.WRITE)
        region = region_at(emitter, address)
        with emitter.code.when(~pointer.equals(emitter.worker["sink"]) & ~region["written"].equals(0)):
            bitmap = region["written"].to(U64) + (address - region["base"].to(U64) + offset >> 3)
            bitmap.store(emitter.code.constant(U32, 0))


def region_at(emitter: Emitter, address: Value) -> RecordView:
    slot = slot_of(address).minimum(SLOTS - 1)
    return RecordView(slot * Region.dtype.itemsize + emitter.symbols.memory.regions.ctypes.data, Region)


def convert_address(emitter: Emitter, form: Form) -> None:
    """Only shared pointers have a form of their own."""
    target, source = form.operands(2)
    space = space_of(form)
    to_space = form.has("to")
    form.type("u32 u64" if space == "shared" and to_space else "u64")
    address = emitter.read(source, U64)
    if space == "shared":
        address = generic_to_shared(address) if to_space else shared_to_generic(address)
    elif space == "param":
        address = emitter.param_to_generic(address)
    emitter.write(target, address)


def is_in_space(emitter: Emitter, form: Form) -> None:
    target, source = form.operands(2)
    address = emitter.read(source, U64)
    region = region_at(emitter, address)
    spaces = {"global": Space.GLOBAL, "shared": Space.SHARED, "local": Space.LOCAL}
    is_in = region["space"].equals(spaces.get(space := space_of(form), Space.CONSTANT))
    if space == "shared" and "shared::cluster" not in form.instruction.modifiers:
        is_in &= (address - (slot_of(address) << SLOT_SHIFT)).to(S64) < FIRST_REMOTE
    emitter.write(target, is_in)


INSTRUCTIONS = {
    "ld": Semantics(load),
    "ldu": Semantics(load),
    "st": Semantics(store),
    "atom": Semantics(atomic),
    "red": Semantics(atomic),
    "membar": Semantics(fence),
    "fence": Semantics(fence),
    "discard": Semantics(discard),
    "cvta": Semantics(convert_address),
    "isspacep": Semantics(is_in_space),
}
