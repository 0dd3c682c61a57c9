"""Exceptions in Python kernels, which leave the first one's code in a global variable."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Kind
from kitlib.running.findings.facts import Fact, RaisedException
from kitlib.running.places import Place, Trace
from kitlib.running.ptx.syntax import Variable

if TYPE_CHECKING:
    from kitlib.running.cuda.modules.module import Kernel


@dataclass(frozen=True)
class Exceptions:
    """What a kernel can raise. Variables go by their symbols."""

    code_variable: str
    messages: dict[int, str]
    """By code."""
    places: dict[int, Place] = field(default_factory=dict)
    """By code, where the compiler knows the `raise`."""
    index_variables: list[str] = field(default_factory=list)
    """If it keeps them: the x, y and z of the thread that raised, then of its block."""


def watch(kernel: "Kernel", exceptions: Exceptions) -> None:
    """Has the backend note who raises, and keeps the compiler's own variables out of the counts."""
    kernel.exceptions = exceptions
    for variable in kernel.reach.variables:
        if variable.space == "global" and variable.name in (exceptions.code_variable, *exceptions.index_variables):
            buffer = kernel.module.variables.buffer(variable)
            buffer.kind = Kind.INTERNAL
            kernel.module.device.memory.regions["watched"][buffer.slot] = variable.name == exceptions.code_variable


def raised_by(launch: Launch, seen: Fact | None) -> RaisedException | None:
    """What the launch raised, if anything. `seen` is who and where, if the backend saw. Clears the variables."""
    exceptions = launch.kernel.exceptions
    if not exceptions or not (code := _take_integer(launch.kernel, exceptions.code_variable)):
        return None
    seen = seen or Fact(kind="device_assert", trace=Trace.on_host(launch.stack))
    indices: Any = tuple(_take_integer(launch.kernel, name) for name in exceptions.index_variables)
    thread, block = (indices[:3], indices[3:]) if len(indices) == 6 else (seen.thread, seen.block)
    trace = seen.trace._replace(place=exceptions.places.get(code, seen.trace.place))
    text = exceptions.messages.get(code)
    return RaisedException(code=code, text=text, thread=thread, block=block, trace=trace, occurrences=seen.occurrences)


def _take_integer(kernel: "Kernel", name: str) -> int:
    variable = kernel.module.symbols.get(name)
    if not isinstance(variable, Variable):
        return 0
    data = kernel.module.variables.buffer(variable).writable()
    value = int.from_bytes(data[:8], "little", signed=True)
    data[:] = 0
    return value
