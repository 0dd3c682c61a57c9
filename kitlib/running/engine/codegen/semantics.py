"""What the engine knows of one kind of instruction."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from kitlib.running.ptx.syntax import Instruction

if TYPE_CHECKING:
    from kitlib.running.engine.codegen.emitter import Emitter
    from kitlib.running.engine.codegen.form import Form


class Semantics(NamedTuple):
    """An entry of the table in instructions.py. ptx/analysis/def_use.py says which operands are written."""

    translate: Callable[["Emitter", "Form"], Any]
    """Emits its code."""
    yields: bool = False
    """Whether it hands control to the scheduler, to wait for other threads or for Python."""
    scratch_bytes: int = 0
    """The room that it needs in the stack frame while it runs, which `Emitter.scratch` gives."""


def look_up(table: Mapping[str, Semantics], instruction: Instruction) -> Semantics | None:
    """A key is an opcode, with up to two of the modifiers that follow it. The longest one that fits counts."""
    for count in (2, 1, 0):
        if semantics := table.get(".".join([instruction.opcode, *instruction.modifiers[:count]])):
            return semantics
    return None
