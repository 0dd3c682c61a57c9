"""Exceptions in Python kernels, which leave the first one's code in a global variable."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Kind
from kitlib.running.cuda.results import Result
from kitlib.running.findings.facts import Finding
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


def collect(launch: Launch, result: Result) -> None:
    """Adds a finding for what the launch raised, if anything, and clears the variables for the next."""
    exceptions = launch.kernel.exceptions
    if not exceptions or not (code := _take_integer(launch.kernel, exceptions.code_variable)):
        return
    seen = result.raised or Finding("device_assert", "", Trace.on_host(launch.stack))
    finding = replace(seen, message=exceptions.messages.get(code, f"The kernel raised an exception of code {code}"))
    indices: Any = tuple(_take_integer(launch.kernel, name) for name in exceptions.index_variables)
    if len(indices) == 6:
        finding.thread = indices[:3]
        finding.block = indices[3:]
    if code in exceptions.places:
        finding.trace = finding.trace._replace(place=exceptions.places[code])
    result.raised = finding
    result.exception_code = code
    result.findings.append(finding)


def _take_integer(kernel: "Kernel", name: str) -> int:
    variable = kernel.module.symbols.get(name)
    if not isinstance(variable, Variable):
        return 0
    data = kernel.module.variables.buffer(variable).data
    value = int.from_bytes(data[:8], "little", signed=True)
    data[:] = 0
    return value
