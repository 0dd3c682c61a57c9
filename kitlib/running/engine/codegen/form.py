"""An instruction's types and modifiers, and the errors that refuse it."""

from collections.abc import Callable
from typing import Any

from kitlib.errors import CompileError, KitlibError, NotCheckedError
from kitlib.running.ptx.syntax import TYPES, Instruction, Type


class Form:
    """Remembers which modifiers were understood, so that none is silently ignored."""

    def __init__(self, instruction: Instruction, own_line: Callable[[], tuple[str, int]]) -> None:
        """`own_line` finds the file and the line of the user's that an error should name."""
        self._own_line = own_line
        self.instruction = instruction
        self.opcode = instruction.opcode
        self.type_names = [word for word in instruction.modifiers if word in TYPES]
        self.types = [TYPES[name] for name in self.type_names]
        self._understood = set(self.type_names)

    def has(self, *choices: str) -> str:
        """The one of `choices` that the instruction carries; empty if none."""
        found = next((word for word in self.instruction.modifiers if word in choices), "")
        self._understood.add(found)
        return found

    def one_of(self, *choices: str) -> str:
        if not (found := self.has(*choices)):
            raise self.unsupported()
        return found

    def ignore(self, *words: str) -> None:
        """For hints, which change no result. `L2` stands for every `L2::…`."""
        self._understood.update(word for word in self.instruction.modifiers if word.split("::")[0] in words)

    def type(self, *allowed: str) -> Type:
        """The last of its types. `allowed` lists, for each of them in turn, the names that it may have."""
        pairs = zip(self.type_names, allowed, strict=False)
        if len(self.types) != len(allowed) or any(name not in names.split() for name, names in pairs):
            raise self.unsupported()
        return self.types[-1]

    def operands(self, least: int, most: int | None = None) -> list[Any]:
        operands = self.instruction.operands
        if not least <= len(operands) <= (most or least):
            raise self.invalid(f"takes {least} operands, not {len(operands)}")
        return operands

    def finish(self) -> None:
        """A handler calls this early where a form that it does not know takes other operands."""
        if not self._understood.issuperset(self.instruction.modifiers):
            raise self.unsupported()

    def invalid(self, fault: str) -> KitlibError:
        return CompileError(f"{self._where()} {fault}")

    def unsupported(self, what: str = "") -> KitlibError:
        return NotCheckedError(
            f"{self._where()} {what and f'uses {what}, which '}is not supported by the CPU engine, "
            'so the kernel was not checked. If it is valid PTX, backend="gpu" can run it.'
        )

    def _where(self) -> str:
        file, line = self._own_line()
        source = "" if line == self.instruction.line else f" ({file}:{line})"
        return f"PTX line {self.instruction.line}{source}: {self.instruction.name[:100]}"
