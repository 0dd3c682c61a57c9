"""Makes a build with names of a C++ debug build: its DWARF says where to put each `note`.

To look a variable's home up by the position in the code gives stale values where paths meet. So the start of each
home is taken as an assignment, made when the instruction before it runs.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from kitlib.errors import CompileError
from kitlib.running.ptx.analysis.def_use import DefUse
from kitlib.running.ptx.debug_info import SourceVariable, source_variables
from kitlib.running.ptx.notes import Aggregate, Note
from kitlib.running.ptx.parser import is_debug_build, parse
from kitlib.running.ptx.syntax import Function, Instruction, Variable

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"]+)"', re.MULTILINE)


def named_build(
    texts: Sequence[str], compile_debug: Callable[[], Sequence[str]] | None, is_own: Callable[[str], bool]
) -> list[str]:
    """Of a module's PTX, if that is a debug build itself or one can be made."""
    if not is_debug_build(texts):
        texts = compile_debug() if compile_debug else []
    return [_with_notes(text, is_own) for text in texts]


def _with_notes(ptx: str, is_own: Callable[[str], bool]) -> str:
    """For the variables of the functions in the user's own files. No line of the PTX moves."""
    functions = [each for each in parse([ptx]).values() if isinstance(each, Function) and each.body]
    code = _Code(functions)
    files = {int(number) for number, path in _FILE.findall(ptx) if is_own(path)}
    try:
        variables = list(source_variables(ptx, files))
    except Exception as error:  # pyelftools has no one type for what it cannot read
        raise CompileError(f"Its debug information cannot be read: {error!r:.200}") from error
    inserted: dict[int, list[str]] = defaultdict(list)
    for variable in variables:
        for at, text in dict.fromkeys(code.notes_of(variable)):
            inserted[at].append(text)
    cuts = sorted(inserted)
    pieces = (f"{ptx[start:stop]} {' '.join(inserted[stop])} " for start, stop in zip([0, *cuts], cuts, strict=False))
    return "".join(pieces) + ptx[cuts[-1] if cuts else 0 :]


class _Code:
    def __init__(self, functions: list[Function]) -> None:
        self._def_use = DefUse(functions)
        self._instructions = sorted(self._def_use.function_of, key=lambda step: step.span.start)
        self._registers = {
            (self._def_use.function_of[writers[0]], register.name): register
            for register, writers in self._def_use.writers.items()
        }

    def _within(self, start: int, stop: int) -> list[Instruction]:
        first, last = (bisect_left(self._instructions, at, key=lambda step: step.span.start) for at in (start, stop))
        return self._instructions[first:last]

    def notes_of(self, variable: SourceVariable) -> Iterator[tuple[int, str]]:
        """Each with the offset in the text at which it goes."""
        body = self._within(*variable.function)
        if not body:
            return
        function = self._def_use.function_of[body[0]]
        is_kernels = function.is_entry and not variable.is_inlined
        lines = None if is_kernels else _lines(body, variable.first_line)
        block = _lines(self._within(*variable.block), variable.first_line, is_whole=False)
        note = Note(variable.name, variable.type, lines=lines, block=block)
        if is_kernels and isinstance(variable.pointee, Aggregate):
            yield body[0].span.start, Note(variable.name, variable.pointee, "pointee").spell("_", "0")
        homes = {home: self._registers.get((function, home.name)) for home in variable.homes}
        for home, register in homes.items():
            if home.offset is not None and self._is_on_stack(function, home.name):
                text = replace(note, form="memory").spell("_", f"[{home.name}+{home.offset}]")
                yield (function.body or body)[0].span.start, text
            elif register and not (isinstance(variable.type, Aggregate) and variable.type.size > register.size):
                for step in self._assignments(register, home.start, list(homes.values())):
                    # The trace has a kernel's arguments already.
                    if not (
                        is_kernels
                        and variable.is_parameter
                        and home is variable.homes[0]
                        and self._is_argument(register)
                    ):
                        yield step.span.stop, note.spell(register.name, register.name)

    def _is_on_stack(self, function: Function, name: str) -> bool:
        return name.startswith("__local_depot") or (
            not function.is_entry and any(each.name == name for each in function.parameters)
        )

    def _is_argument(self, register: Variable) -> bool:
        parts = self._def_use.behind(
            register, lambda step: step.operands[1:] if step.opcode in ("mov", "cvt", "ld") else [step.opcode]
        )
        return not any(isinstance(part, str) for part in parts)

    def _assignments(self, register: Variable, start: int | None, homes: list[Variable | None]) -> list[Instruction]:
        """The instructions after which the register has a new value of the variable's."""
        writers = self._def_use.writers[register]
        earlier = [step for step in writers if start is not None and step.span.stop <= start]
        is_carried = lambda step: step.opcode == "mov" and step.operands[1] in homes  # noqa: E731
        if not earlier or start is None:
            return [step for step in writers if not is_carried(step)]
        before = self._within(earlier[-1].span.start, start)[-1]
        return [] if is_carried(earlier[-1]) or before.opcode in ("bra", "ret") else [before]


def _lines(code: list[Instruction], first_line: int, is_whole: bool = True) -> tuple[int, int] | None:
    """What is inlined into it was defined above it, or in another file."""
    if not code:
        return None
    files = [step.location.file for step in code]
    file = max(set(files), key=files.count) if not is_whole else files[0]
    lines = [step.location.line for step in code if step.location.file == file and step.location.line >= first_line]
    return (first_line if is_whole else min(lines), max(lines)) if lines else (first_line, first_line)
