"""The table of calls.

A call's function takes the `Process`, and then the call's own parameters. Each is annotated as `int` (any number,
enum or address), `bytes` (a struct of over 8 bytes, passed by value), a `Resource` such as `Stream`, or one of the
types of parameters.py. It returns nothing for success, and raises `CallError` to fail. What it means is in cuda/.
"""

import inspect
import struct
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from kitlib.running.abi.parameters import Dim3, Pointer
from kitlib.running.cuda.handles import Resource
from kitlib.running.cuda.memory.transfers import Extent

CallFunction = TypeVar("CallFunction", bound=Callable[..., int | None])
Converter = Callable[[Any, Any, int], Any]
"""From the process, an argument and the size of what it points to."""


class Needs(Enum):
    """What a call fails without."""

    NOTHING = auto()
    DRIVER = auto()
    """cuInit, unless it is the runtime's."""
    DEVICE = auto()
    """That, and no sticky error."""
    CONTEXT = auto()
    """That, and a current context."""


class Call(NamedTuple):
    function: Callable[..., int | None]
    parameter_count: int
    converters: list[tuple[int, Converter]]
    """Each with the position of its parameter."""
    needs: Needs


CALLS: dict[str, Call] = {}
_CONVERTERS: dict[Any, Converter] = {
    Pointer: Pointer,
    Dim3: lambda process, data, _: Dim3(*struct.unpack("3I", data)),
    Extent: lambda process, data, _: Extent(*struct.unpack("3Q", data)),
}


def call_needing(needs: Needs) -> Callable[[CallFunction], CallFunction]:
    def add(function: CallFunction) -> CallFunction:
        add_call(function.__name__, function, parameter_types(function), needs)
        return function

    return add


call = call_needing(Needs.DEVICE)
call_without_device = call_needing(Needs.NOTHING)


def add_call(name: str, function: Callable[..., int | None], types: list[Any], needs: Needs = Needs.DEVICE) -> None:
    converters = [(position, _converter(kind)) for position, kind in enumerate(types) if kind not in (int, bytes)]
    CALLS[name] = Call(function, len(types), converters, needs)


def _converter(kind: Any) -> Converter:
    if issubclass(kind, Resource):
        return lambda process, handle, _: kind.find(process.context, handle)
    return _CONVERTERS[kind]


def parameter_types(function: Callable[..., Any]) -> list[Any]:
    """Those after the `Process`."""
    return [parameter.annotation for parameter in inspect.signature(function).parameters.values()][1:]
