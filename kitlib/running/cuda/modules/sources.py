"""From the files, lines and symbols that PTX names to what the user wrote."""

import ast
import linecache
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from kitlib.reference.ownership import is_own_code
from kitlib.reference.vocabularies import vocabulary_of
from kitlib.running.compilers.diagnostics import Diagnostic, diagnostics_in
from kitlib.running.compilers.signatures import Parameter, parameters_of
from kitlib.running.places import python_file, python_file_name
from kitlib.running.ptx.syntax import Function, Instruction, Location

PTX_FILE = "kernel.ptx"
"""The file of an instruction that has no line of source."""
LOCAL_ARRAY = "__local_depot"
"""The start of the symbol into which NVVM merges a function's local arrays."""

Listing = dict[str, dict[int, str]]
"""Source text by file and line."""


class Source(ABC):
    """What a module was compiled from."""

    language: str | None = None
    """For `launches.language`."""
    variable_names: Mapping[str, str] = {}
    """The user's names for variables, by symbol, where the symbol does not hold the name."""
    architecture: int | None = None
    """The oldest that the build's own options name, as 90 for sm_90. kitlib's default target does not count."""
    diagnostics: Sequence[Diagnostic] = ()
    """The compiler's warnings that are findings."""
    compile_unoptimised: Callable[[], Sequence[str]] | None = None
    """Gives PTX that keeps the source's own control flow."""
    compile_named: Callable[[], Sequence[str]] | None = None
    """Gives PTX with a `note` at each assignment, for the debugger."""
    compile_plain: Callable[[], Sequence[str]] | None = None
    """If the module has index checks, gives its PTX without them, as a GPU would get it."""

    @property
    def works_on_tiles(self) -> bool:
        """Whether its author writes for a whole block, and leaves threads and shared memory to the compiler."""
        return not vocabulary_of(self.language).has_threads

    @abstractmethod
    def file_name(self, file: str) -> str:
        """What the user calls a file that the PTX names."""

    @abstractmethod
    def listing(self, locations: set[Location]) -> Listing:
        """The text to show around these lines."""

    def parameters(self, entry: Function) -> list[Parameter]:
        """As far as the source tells their names and types."""
        return [Parameter(variable.name.rpartition(f"{entry.name}_")[2]) for variable in entry.parameters]

    def is_own(self, file: str) -> bool:
        return file != PTX_FILE and is_own_code(file)

    def own_location(self, instruction: Instruction) -> Location | None:
        """The innermost of the lines that it was inlined from that is the user's."""
        return next((place for place in instruction.location.chain() if self.is_own(place.file)), None)

    def line_of(self, instruction: Instruction) -> tuple[str, int]:
        """The file and line that an instruction is counted under."""
        location = self.own_location(instruction) or instruction.location
        return self.file_name(location.file), location.line

    def variable_name(self, symbol: str) -> str:
        if symbol.startswith(LOCAL_ARRAY):
            return self.variable_names.get(LOCAL_ARRAY, "a local array")
        return self.variable_names.get(symbol) or _innermost_name(symbol)


class TextSource(Source):
    """`texts` are the user's files by name: a path named in a stranger's PTX is never opened.

    `aliases` gives the name for a path that the compiler wrote, or for the end of one.
    """

    def __init__(self, texts: Mapping[str, str], aliases: Mapping[str, str] | None = None) -> None:
        self.texts = dict(texts)
        self.aliases = dict(aliases or {})

    def file_name(self, file: str) -> str:
        return next((name for path, name in self.aliases.items() if file.endswith(path)), file)

    def is_own(self, file: str) -> bool:
        return self.file_name(file) in self.texts or super().is_own(file)

    def listing(self, locations: set[Location]) -> Listing:
        files = {self.file_name(location.file) for location in locations} & self.texts.keys()
        return {file: dict(enumerate(self.texts[file].splitlines(), 1)) for file in files}


class CudaSource(TextSource):
    def keep_diagnostics(self, messages: str) -> None:
        own = (each for each in diagnostics_in(messages) if self.is_own(each.file))
        self.diagnostics = [each._replace(file=self.file_name(each.file)) for each in own]

    def parameters(self, entry: Function) -> list[Parameter]:
        return parameters_of(entry, "\n".join(self.texts.values()))


class PythonSource(Source):
    """Python functions, whose text is where Python's tracebacks find it."""

    def __init__(self, variable_names: Mapping[str, str] | None = None) -> None:
        self.variable_names = dict(variable_names or {})

    def file_name(self, file: str) -> str:
        return python_file_name(file)

    def listing(self, locations: set[Location]) -> Listing:
        listing: Listing = {}
        for file, line in sorted({(location.file, location.line) for location in locations}):
            if self.is_own(file) and line not in listing.setdefault(self.file_name(file), {}):
                listing[self.file_name(file)] |= _function_text(file, line)
        return listing


def target_of(ptx: str) -> int:
    """80 for PTX that was compiled for compute capability 8.0."""
    target = re.search(r"^\.target \D+(\d+)", ptx, re.MULTILINE)
    return int(target[1]) if target else 0


def enclosing_function(file: str, line: int) -> ast.FunctionDef | None:
    """The innermost Python function that holds this line."""
    functions = _functions("".join(linecache.getlines(python_file(file))))
    holders = [function for function in functions if line in _lines_of(function)]
    return holders[-1] if holders else None


def _function_text(file: str, line: int) -> dict[int, str]:
    function = enclosing_function(file, line)
    numbers = _lines_of(function) if function else [line]
    lines = {number: linecache.getline(python_file(file), number) for number in numbers}
    return {number: text.rstrip() for number, text in lines.items() if text}


def _lines_of(function: ast.FunctionDef) -> range:
    first = min([function.lineno, *(decorator.lineno for decorator in function.decorator_list)])
    return range(first, (function.end_lineno or first) + 1)


@lru_cache(maxsize=16)
def _functions(text: str) -> list[ast.FunctionDef]:
    """Outer ones first."""
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    except SyntaxError:
        return []


def _innermost_name(symbol: str) -> str:
    """`_ZZ1kPfE4tile`, the variable `tile` inside `k`, ends in its name after that name's length.

    Where the optimiser has split an array, each part has a suffix.
    """
    symbol = re.sub(r"(?:_?\$_?\d+)+$", "", symbol)
    if not symbol.startswith("_Z"):
        return symbol
    for match in re.finditer(r"(?=(\d{1,3})([A-Za-z_]\w*?)(?:E|_\d)?$)", symbol):
        if len(match[2]) == int(match[1]):
            return match[2]
    return symbol
