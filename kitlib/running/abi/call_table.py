"""The table of calls.

A call's function takes the `Process`, and then the call's own parameters. Each is annotated as `int` (any number,
enum or address), `bytes` (a struct of over 8 bytes, passed by value), or a class with `from_argument`, as those in
parameters.py. It returns nothing for cudaSuccess, and raises `CallError` to fail.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

CallFunction = TypeVar("CallFunction", bound=Callable[..., int | None])
Converter = Callable[[Any, Any, int], Any]
"""From the process, an argument and the size of what it points to."""


class RuntimeCall(NamedTuple):
    function: Callable[..., int | None]
    parameter_count: int
    converters: list[tuple[int, Converter]]
    """Each with the position of its parameter."""
    needs_context: bool


CALLS: dict[str, RuntimeCall] = {}


def runtime_call(function: CallFunction) -> CallFunction:
    """Adds a call that uses the device, and so fails after a sticky error."""
    add_call(function.__name__, function, parameter_types(function))
    return function


def call_without_context(function: CallFunction) -> CallFunction:
    """Adds a call that works whatever has become of the device."""
    add_call(function.__name__, function, parameter_types(function), needs_context=False)
    return function


def add_call(name: str, function: Callable[..., int | None], types: list[Any], needs_context: bool = True) -> None:
    converters = [(position, kind.from_argument) for position, kind in enumerate(types) if kind not in (int, bytes)]
    CALLS[name] = RuntimeCall(function, len(types), converters, needs_context)


def parameter_types(function: Callable[..., Any]) -> list[Any]:
    """Those after the `Process`."""
    return [parameter.annotation for parameter in inspect.signature(function).parameters.values()][1:]
