"""A launch's arguments, as the bytes of the kernel's parameters."""

import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError
from kitlib.running.compilers.signatures import Parameter
from kitlib.running.cuda.memory import arrays
from kitlib.running.cuda.memory.arrays import DeviceArray
from kitlib.running.cuda.memory.buffers import Buffer, Memory
from kitlib.running.findings.facts import Finding
from kitlib.running.places import Trace
from kitlib.running.ptx import syntax
from kitlib.running.ptx.syntax import Function, Variable, round_up

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context
    from kitlib.running.cuda.modules.module import Kernel

_POINTER_BYTES = 8
_WIDE_NUMBERS = ("__int128", "unsigned __int128", "__half", "half")
"""C++ takes these as numbers, though PTX passes them as it does structs."""


class Packed(NamedTuple):
    parameters: bytes
    buffers: dict[Buffer, str]
    """Those that the parameters point into, each with its parameter's name, or with none."""


class _Member(NamedTuple):
    """A value laid out in bytes."""

    data: bytes
    alignment: int
    names: dict[int, str]
    """By offset, what a pointer there would be called."""


def pack(memory: Memory, kernel: "Kernel", values: Sequence[Any], names: Sequence[str] | None = None) -> Packed:
    """There is a value for each parameter of the PTX: a number, an address, a device array, a tuple for a struct,
    or the parameter's bytes. `names` stand in for the kernel's own."""
    if len(values) != len(kernel.parameters if names is None else names):
        raise KitlibError(f"{signature(kernel)} takes {len(kernel.parameters)} arguments, not {len(values)}")
    layout, size = _layout(kernel.entry)
    packed = bytearray(size)
    buffers: dict[Buffer, str] = {}
    for number, (variable, position, is_integer) in enumerate(layout):
        value = values[number]
        # Most of a Numba kernel's many parameters are counts, which need no conversion and are no addresses.
        if is_integer and type(value) is int and 0 <= value < 2**31:
            packed[position : position + 4] = value.to_bytes(4, "little")
            continue
        parameter = kernel.parameters[number] if names is None else Parameter(names[number])
        member = _encode(memory, variable, parameter, value, f"argument {number}")
        packed[position : position + variable.size] = member.data
        # Where a buffer was allocated says more than a parameter's number, or an offset in a struct or a lambda.
        is_nameless = not parameter.name or (variable.is_array and isinstance(value, bytes))
        for offset, name in member.names.items():
            address = int.from_bytes(member.data[offset : offset + _POINTER_BYTES], "little")
            buffer = memory.owner(address)
            if buffer and 0 <= address - buffer.address <= buffer.size:
                is_better_known = is_nameless and (buffer.name or buffer.allocated_by)
                buffers.setdefault(buffer, "" if is_better_known else name)
    return Packed(bytes(packed), buffers)


@lru_cache(maxsize=64)
def _layout(entry: Function) -> tuple[list[tuple[Variable, int, bool]], int]:
    """Each parameter with its position, and whether it is an integer of 32 bits or more; and the size of them all."""
    positions, size = syntax.pack(entry.parameters)
    is_integer = [each.type.kind != "f" and not each.is_array and each.size >= 4 for each in positions]
    return list(zip(positions, positions.values(), is_integer, strict=True)), size


def signature(kernel: "Kernel") -> str:
    names = (parameter.name or f"argument {number}" for number, parameter in enumerate(kernel.parameters))
    return f"{kernel.name}({', '.join(names)})"


def launch(context: "Context", kernel: "Kernel", grid: Any, block: Any, values: Sequence[Any], **options: Any) -> None:
    """Launches with a user's own arguments. The `options` are those of `Context.launch`."""
    kernel = kernel._for_target(context.target)
    with on_device(context, values) as arguments:
        launched = context.launch(kernel, grid, block, *pack(context.device.memory, kernel, arguments), **options)
    for parameter, value in zip(kernel.parameters, arguments, strict=True):
        if message := _wrong_type(parameter, value):
            trace = Trace.on_host(launched.launch.stack)
            warning = Finding(
                "other", message, trace=trace, tool="app", severity="warning", reason=Reason.WRONG_ELEMENT_TYPE
            )
            context.report(warning, launched.launch)


@contextmanager
def on_device(context: "Context", values: Sequence[Any]) -> Iterator[list[Any]]:
    """The values with a device array for each NumPy array, also inside tuples. The NumPy arrays get the results."""
    hosts = {id(array): array for array in _host_arrays(tuple(values))}
    copies = {}
    for key, host in hosts.items():
        # As in Numba, overlapping views are separate on the device.
        is_alone = not any(np.may_share_memory(host, other) for other in hosts.values() if other is not host)
        can_lend = is_alone and host.flags.forc and host.flags.writeable
        copies[key] = arrays.borrow(context.device, host) if can_lend else arrays.upload(context.device, host)
    yield [_replaced(value, copies) for value in values]
    if copies:
        context.finish()
    for key, host in hosts.items():
        arrays.download(copies[key], host)


def _host_arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, tuple):
        for part in value:
            yield from _host_arrays(part)
    elif isinstance(value, np.ndarray) and not hasattr(value, "gpu_data"):
        yield value


def _replaced(value: Any, copies: dict[int, DeviceArray]) -> Any:
    if not isinstance(value, tuple):
        return copies.get(id(value), value)
    parts = [_replaced(part, copies) for part in value]
    return value._make(parts) if hasattr(value, "_make") else tuple(parts)


def _encode(memory: Memory, variable: Variable, parameter: Parameter, value: Any, fallback: str) -> _Member:
    name = parameter.name or fallback
    is_struct = variable.is_array and parameter.type not in _WIDE_NUMBERS
    if is_struct and isinstance(value, tuple):
        struct = _struct(memory, value, name, parameter.fields)
        data = struct.data.ljust(round_up(len(struct.data), variable.align), b"\0")
        if len(data) != variable.size:
            raise KitlibError(
                f"The parameter {name} is a struct of {variable.size} bytes, and this tuple makes {len(data)}. In a "
                "tuple a Python int is an int and a float is a float; for other types use NumPy's, such as np.int64."
            )
        return struct._replace(data=data)
    data = _as_bytes(variable, value) or (b"" if is_struct else _number(variable, _address(memory, value)))
    if len(data) != variable.size:
        kind = "struct" if is_struct else "float" if variable.type.kind == "f" else "integer or pointer"
        given = "an array" if isinstance(value, DeviceArray) else f"the {type(value).__name__} {value!r:.60}"
        hint = ". Give a struct as a tuple of its members." if is_struct else ""
        raise KitlibError(f"The parameter {name} is a {variable.size}-byte {kind}; it cannot take {given}{hint}")
    offsets = range(0, variable.size - _POINTER_BYTES + 1, _POINTER_BYTES)
    return _Member(data, variable.align, {offset: f"{name} + {offset}" if offset else name for offset in offsets})


def _as_bytes(variable: Variable, value: Any) -> bytes:
    """Of a value that is passed bit for bit; none of any other."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, np.generic) and (variable.is_array or isinstance(value, np.void | np.float16)):
        return value.tobytes()
    return b""


def _number(variable: Variable, value: Any) -> bytes:
    """As the parameter's type; no bytes if it does not fit."""
    bits = 8 * variable.size
    if isinstance(value, numbers.Integral | np.bool_) and variable.type.kind != "f":
        fits = -(1 << bits - 1) <= int(value) < 1 << bits
        return (int(value) % (1 << bits)).to_bytes(variable.size, "little") if fits else b""
    if isinstance(value, numbers.Real) and variable.type.kind in "fb" and bits in (16, 32, 64):
        return np.array(value, f"<f{variable.size}").tobytes()
    return b""


def _address(memory: Memory, value: Any) -> Any:
    """Of a device array, or None's; any other value stays as it is."""
    if isinstance(value, DeviceArray):
        return np.uint64(value.buffer.address)
    if interface := getattr(value, "__cuda_array_interface__", None):
        if address := interface["data"][0]:
            memory.find(address, 0)
        return np.uint64(address)
    return np.uint64(0) if value is None else value


def _struct(memory: Memory, members: tuple[Any, ...], name: str, fields: Sequence[str] = ()) -> _Member:
    """As C lays one out: each member at a multiple of its alignment, and the whole padded to the largest."""
    fields = getattr(members, "_fields", fields)
    data = b""
    alignment = 1
    names: dict[int, str] = {}
    for number, value in enumerate(members):
        label = f"{name}.{fields[number]}" if len(fields) == len(members) else f"{name}[{number}]"
        member = _struct(memory, value, label) if isinstance(value, tuple) else _member(_address(memory, value), label)
        start = round_up(len(data), member.alignment)
        data = data.ljust(start, b"\0") + member.data
        alignment = max(alignment, member.alignment)
        names |= {start + offset: inner for offset, inner in member.names.items()}
    return _Member(data.ljust(round_up(len(data), alignment), b"\0"), alignment, names)


def _member(value: Any, name: str) -> _Member:
    if isinstance(value, bytes):
        return _Member(value, 1, {})
    if not isinstance(value, np.generic):
        value = _as_c_number(value, name)
    return _Member(value.tobytes(), value.dtype.alignment, {0: name} if value.itemsize == _POINTER_BYTES else {})


def _as_c_number(value: Any, name: str) -> np.generic:
    if isinstance(value, bool):
        return np.bool_(value)
    if isinstance(value, int) and -(2**31) <= value < 2**32:
        return np.uint32(value % 2**32)
    if isinstance(value, float):
        return np.float32(value)
    raise KitlibError(f"{name} cannot be {value!r:.60}. A member is an array, an int, a float or a NumPy scalar.")


def _wrong_type(parameter: Parameter, value: Any) -> str | None:
    """Signs do not matter, a complex number is two floats, and records and opaque types may be anything."""
    dtype = getattr(value, "dtype", None)
    if not parameter.element or not isinstance(dtype, np.dtype) or isinstance(value, np.generic):
        return None
    elements = {"f": f"f{dtype.itemsize}", "c": f"f{dtype.itemsize // 2}"} | dict.fromkeys("iub", f"i{dtype.itemsize}")
    given = elements.get(dtype.kind, parameter.element)
    # NumPy programs often carry halves as their bits.
    if given == parameter.element or (given, parameter.element) == ("i2", "f2"):
        return None
    return f"{parameter.name or 'A parameter'} is declared {parameter.type}, and was given an array of {dtype}"
