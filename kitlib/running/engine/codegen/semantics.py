"""What the engine knows of one kind of instruction."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from kitlib.running.ptx.syntax import Instruction, Offset

if TYPE_CHECKING:
    from kitlib.running.engine.codegen.emitter import Emitter
    from kitlib.running.engine.codegen.form import Form


def first_operand(instruction: Instruction) -> bool:
    """As in most instructions, the first operand is the result, unless it is an address."""
    return not any(isinstance(operand, Offset) for operand in instruction.operands[:1])


def no_result(_: Instruction) -> bool:
    return False


class Semantics(NamedTuple):
    """An entry of the table in instructions.py."""

    translate: Callable[["Emitter", "Form"], Any]
    """Emits its code."""
    yields: bool = False
    """Whether it hands control to the scheduler, to wait for other threads or for Python."""
    has_result: Callable[[Instruction], bool] = first_operand
    """Whether its first operand is written. All others are read."""
    scratch_bytes: int = 0
    """The room that it needs in the stack frame while it runs, which `Emitter.scratch` gives."""
