"""What part each access of a kernel could play in a handshake with the host."""

from collections.abc import Sequence
from enum import Enum, auto

from kitlib.running.ptx.accesses import declared_space, memory_operands
from kitlib.running.ptx.analysis import control_flow
from kitlib.running.ptx.syntax import Function, Instruction


class HostRole(Enum):
    DATA = auto()
    FLAG = auto()
    """It is volatile, or has the system's scope."""
    RELEASED = auto()
    """A release of the system's scope comes after it."""


def host_roles(functions: Sequence[Function]) -> dict[Instruction, HostRole]:
    """Of those that are more than data. Without a flag there are none."""
    steps = [step for function in functions for step in function.body or []]
    if not (flags := [step for step in steps if _is_flag(step)]):
        return {}
    released: set[Instruction] = set()
    if any(map(_releases, steps)):
        for function in functions:
            # A release may lie in a function that this one calls, or returns to.
            leaving = ("call",) if function.is_entry else ("call", "ret")
            ends = [step for step in function.body or [] if _releases(step) or step.opcode in leaving]
            released |= control_flow.leading_to(function, ends)
    return dict.fromkeys(released, HostRole.RELEASED) | dict.fromkeys(flags, HostRole.FLAG)


def _is_flag(step: Instruction) -> bool:
    is_strong = "volatile" in step.modifiers or "sys" in step.modifiers
    return is_strong and bool(memory_operands(step)) and declared_space(step) not in ("shared", "local")


def _releases(step: Instruction) -> bool:
    words = set(step.modifiers)
    is_fence = step.opcode in ("fence", "membar") and "acquire" not in words
    return "sys" in words and (is_fence or bool(words & {"release", "acq_rel"}))
