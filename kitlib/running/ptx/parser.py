"""PTX text -> syntax tree."""

import math
import re
from collections import ChainMap
from collections.abc import Sequence
from typing import Any, NamedTuple

from kitlib.errors import CompileError
from kitlib.running.ptx import constants
from kitlib.running.ptx.syntax import (
    TYPES,
    U64,
    Function,
    Instruction,
    Label,
    Location,
    Negated,
    Offset,
    Pair,
    Span,
    Special,
    SymbolTable,
    Variable,
)
from kitlib.running.ptx.tokens import MAX_NESTING, Tokens
from kitlib.units import MIB, format_bytes

MAX_TEXT_BYTES = 32 * MIB

_SPACES = {".reg", ".param", ".local", ".shared", ".global", ".const", ".tex"}
_LINKAGES = {".visible", ".extern", ".weak", ".common"}
_OPAQUE = {"texref", "samplerref", "surfref"}
_NUMBERED = re.compile(r"(.*\D)(\d{1,9})")
_SELECTOR = r"\.(?:b[0-7]{1,4}|h[0-3]{1,2})"  # a video instruction's bytes or halves, which only a GPU can run
_PART = re.compile(rf"\.[xyzw]|{_SELECTOR}")
_SPECIAL = re.compile(
    r"%(n?(tid|ctaid)\.[xyz]|laneid|n?(warp|sm)id|gridid|lanemask_\w\w|clock\w*|globaltimer\w*|envreg\d+|pm\d\w*"
    rf"|\w*smem_\w+|\w*cluster[\w.]*|current_graph_exec)|.+{_SELECTOR}"
)

Scope = ChainMap[str, Any]


class _Registers(NamedTuple):
    """`%r<8>`, whose members are made when first used."""

    limit: int
    template: Variable
    members: dict[int, Variable]


class _Element(NamedTuple):
    array: Any
    subscript: int


def parse(texts: Sequence[str], source: str = "PTX") -> SymbolTable:
    """The functions and variables of `texts`, linked; `source` names them in errors and where no `.loc` does."""
    if sum(map(len, texts)) > MAX_TEXT_BYTES:
        raise CompileError(f"{source} is over the limit of {format_bytes(MAX_TEXT_BYTES)}")
    exported: SymbolTable = {}
    parsers = [_Parser(Tokens(text, source), number, exported) for number, text in enumerate(texts)]
    for parser in parsers:
        parser.read_module()
    for parser in parsers:
        parser.resolve_names()
    symbols = dict(exported)
    for parser in parsers:
        for name, symbol in parser.top.maps[0].items():
            if isinstance(symbol, Function | Variable):
                # Each text may have a symbol of its own by this name.
                symbols[f"{name} {parser.number}" if name in symbols else name] = symbol
    return symbols


def is_debug_build(texts: Sequence[str]) -> bool:
    return any(re.search(r"^\.target [^\n]*\bdebug\b", text, re.MULTILINE) for text in texts)


class _Parser:
    def __init__(self, tokens: Tokens, number: int, exported: SymbolTable) -> None:
        self.tokens = tokens
        self.number = number
        self.exported = exported
        self.top: Scope = ChainMap({}, exported)
        self.files: dict[int, str] = {}
        # Labels, functions and files may be declared below their use, so names wait until all has been read.
        self.unresolved: list[tuple[list[Any], Scope, int]] = []
        self.instructions: list[tuple[Instruction, Scope, int | None]] = []
        self.locs: list[tuple[int, int, int | None]] = []
        self.loc_at: dict[tuple[int, ...], int] = {}
        self.loc: int | None = None
        self.has_lost_line = False

    def read_module(self) -> None:
        tokens = self.tokens
        while tokens.peek():
            word = tokens.take()
            linkage = None
            while word in _LINKAGES:
                linkage = word
                word = tokens.take()
            if word in (".version", ".address_size"):
                tokens.number()
            elif word == ".target":
                tokens.separated(tokens.name)
            elif word in (".entry", ".func"):
                self._function(word == ".entry", linkage)
            elif word in _SPACES:
                for variable in self._declarations(word, self.top):
                    variable.extern = linkage == ".extern"
                    if linkage and not (variable.extern and variable.space == "shared"):
                        self._export(variable, self.top.pop(variable.name, variable))
            elif not self._annotation(word):
                raise tokens.error(f"{word[:40]!r} starts no PTX directive")

    def _export(self, symbol: Function | Variable, meaning: Any) -> None:
        if symbol.name not in self.exported or not _is_defined(self.exported[symbol.name]):
            self.exported[symbol.name] = meaning

    def _annotation(self, word: str) -> bool:
        """Reads a directive that runs nothing, if `word` starts one."""
        tokens = self.tokens
        if word == ".file":
            number = tokens.integer()
            self.files[number] = _unescape(tokens.take().strip('"'))
            while tokens.accept(","):
                tokens.integer()
        elif word == ".loc":
            self._loc()
        elif word in (".section", ".pragma"):
            tokens.skip_past("}" if word == ".section" else ";")
        else:
            return word == ";"
        return True

    def _loc(self) -> None:
        tokens = self.tokens
        place = tuple(tokens.integer() for _ in range(3))
        caller = None
        if tokens.accept(","):
            tokens.skip_past("inlined_at")
            caller = self.loc_at.get(tuple(tokens.integer() for _ in range(3)))
        # Line 0 marks code that the compiler made up or moved; the line before it is the best guide.
        self.has_lost_line = not place[1]
        if place[1] or caller is not None:
            self.loc_at[place] = len(self.locs)
            self.loc = len(self.locs) if place[1] else caller
            self.locs.append((place[0], place[1], caller))

    def _function(self, is_entry: bool, linkage: str | None) -> None:
        tokens = self.tokens
        scope = self.top.new_child()
        results = self._parameters(scope)
        function = Function(tokens.name(), is_entry, results, self._parameters(scope))
        while tokens.peek().startswith("."):
            if not self._annotation(word := tokens.take()):
                function.bounds[word[1:]] = tokens.separated(tokens.integer) if tokens.peek()[:1].isdigit() else []
        if tokens.accept("{"):
            function.body = []
            self.loc = None
            self._block(function.body, scope)
        if linkage or is_entry:
            self.top.pop(function.name, None)
            self._export(function, function)
        elif function.body is not None or function.name not in self.top:
            self.top[function.name] = function

    def _parameters(self, scope: Scope) -> list[Variable]:
        tokens = self.tokens

        def parameter() -> Variable:
            if (space := tokens.take()) not in (".param", ".reg"):
                raise tokens.error(f"expected a parameter, found {space[:40]!r}")
            return self._declarator(*self._qualifiers(space), scope)

        return tokens.separated(parameter, ")") if tokens.accept("(") else []

    def _block(self, body: list[Instruction], scope: Scope) -> None:
        tokens = self.tokens
        if len(scope.maps) > MAX_NESTING:
            raise tokens.error(f"blocks nest deeper than {MAX_NESTING}")
        while not tokens.accept("}"):
            start = tokens.start if tokens.accept("@") else None
            guard = None if start is None else self._term()
            if guard is not None or tokens.at_name():
                word = tokens.name()
                if guard is None and tokens.accept(":"):
                    self._label(word, len(body), scope)
                else:
                    body.append(self._instruction(word, guard, start, scope))
            elif (word := tokens.take()) == "{":
                self._block(body, scope.new_child())
            elif word in _SPACES:
                self._declarations(word, scope)
            elif not self._annotation(word):
                raise tokens.error(f"{word[:40]!r} starts no PTX statement")

    def _label(self, name: str, position: int, scope: Scope) -> None:
        tokens = self.tokens
        scope[name] = label = Label(position)
        if tokens.accept(".branchtargets") or tokens.accept(".calltargets"):
            label.targets = tokens.separated(tokens.name, ";")
            self.unresolved.append((label.targets, scope, tokens.line))
        elif tokens.accept(".callprototype"):
            tokens.skip_past(";")

    def _instruction(self, opcode: str, guard: Any, guard_start: int | None, scope: Scope) -> Instruction:
        tokens = self.tokens
        line = tokens.line
        start = tokens.start
        modifiers = []
        while tokens.peek().startswith("."):
            modifiers.append(tokens.take()[1:])
        operands = tokens.separated(self._call_operand if opcode == "call" else self._operand, ";")
        span = Span(self.number, start if guard_start is None else guard_start, start, tokens.start + 1)
        instruction = Instruction(opcode, modifiers, operands, guard, line, Location(tokens.source, line), span)
        instruction.has_lost_line = self.has_lost_line
        self.instructions.append((instruction, scope, self.loc))
        return instruction

    def _declarations(self, space: str, scope: Scope) -> list[Variable]:
        template, lanes = self._qualifiers(space)
        return self.tokens.separated(lambda: self._declarator(template, lanes, scope), ";")

    def _qualifiers(self, space: str) -> tuple[Variable, int]:
        tokens = self.tokens
        kind = None
        lanes = 1
        align = 0
        is_pointer = False
        if tokens.accept("["):  # a bank of constant memory
            tokens.skip_past("]")
        while tokens.peek().startswith("."):
            word = tokens.take()[1:]
            if word == "align":
                given = tokens.integer()
                align = align if is_pointer else given  # after .ptr, it describes what is pointed at
            elif word == "attribute":
                tokens.skip_past(")")
            elif word in ("v2", "v4"):
                lanes = int(word[1])
            elif word in TYPES or word in _OPAQUE:
                kind = TYPES.get(word, U64)
            elif word == "ptr" or f".{word}" in _SPACES:
                is_pointer = True
            else:
                raise tokens.error(f"'.{word[:40]}' is not a type")
        if kind is None or align & (align - 1) or align > MIB:
            raise tokens.error("a declaration needs a type, and an alignment that is a power of two")
        return Variable("", space[1:], kind, kind.size * lanes, align or kind.size * lanes), lanes

    def _declarator(self, template: Variable, lanes: int, scope: Scope) -> Variable:
        tokens = self.tokens
        name = tokens.name()
        kind = template.type
        variable = Variable(name, template.space, kind, template.size, template.align)
        if tokens.accept("<"):  # a family, beside which a register may have the bare name
            scope[f"{name}<"] = _Registers(tokens.integer(), variable, {})
            tokens.expect(">")
        elif template.space == "reg" and lanes > 1:
            scope[name] = [Variable(f"{name}.{axis}", "reg", kind, kind.size, kind.size) for axis in "xyzw"[:lanes]]
            scope.update({part.name: part for part in scope[name]})
        else:
            scope[name] = variable
        shape = []
        while tokens.accept("["):
            shape.append(0 if tokens.peek() == "]" else tokens.integer())
            tokens.expect("]")
        if len(shape) > MAX_NESTING or 0 in shape[1:] or (shape and template.space == "reg"):
            raise tokens.error(f"{name} cannot have this shape")
        if tokens.accept("="):
            variable.values = self._flatten(self._operand(), [*shape, lanes] if lanes > 1 else shape)
            self.unresolved.append((variable.values, scope, tokens.line))
        variable.is_array = bool(shape)
        variable.size = variable.size * math.prod(shape) or len(variable.values) * kind.size
        return variable

    def _flatten(self, values: Any, shape: list[int]) -> list[Any]:
        """Nested initialisers as one list, short rows padded with zeros."""
        if not isinstance(values, list):
            return [values]
        row = math.prod(shape[1:])
        if not shape or len(values) > (shape[0] or len(values)) or len(values) * row > MAX_TEXT_BYTES:
            raise self.tokens.error("these initial values do not fit their array")
        flat: list[Any] = []
        for value in values:
            part = self._flatten(value, shape[1:])
            flat += part + [0] * (row - len(part))
        return flat

    def _call_operand(self) -> Any:
        return self.tokens.separated(self._operand, ")") if self.tokens.accept("(") else self._operand()

    def _operand(self, depth: int = 0) -> Any:
        tokens = self.tokens
        if depth > MAX_NESTING:
            raise tokens.error(f"operands nest deeper than {MAX_NESTING}")
        for opening, closing in ("{}", "[]"):
            if tokens.accept(opening):
                parts = tokens.separated(lambda: self._operand(depth + 1), closing)
                if opening != "[" or len(parts) != 1:
                    return parts
                return parts[0] if isinstance(parts[0], Offset) else Offset(parts[0], 0)
        operand = self._term()
        if tokens.accept("|"):
            return Pair(operand, self._term())
        if tokens.accept("("):  # generic(x), or 0xFF00(x) for one byte of an address
            inner = self._operand(depth + 1)
            tokens.expect(")")
            if isinstance(operand, int):
                address = inner if isinstance(inner, Offset) else Offset(inner, 0)
                return address._replace(byte=(operand.bit_length() - 1) // 8)
            operand = inner
        elif tokens.accept("["):  # array[3] is array + 3 elements, so it waits for the array's type
            operand = _Element(operand, tokens.integer())
            tokens.expect("]")
        return Offset(operand, constants.continued(tokens, 0)) if tokens.peek() in ("+", "-") else operand

    def _term(self) -> Any:
        tokens = self.tokens
        if tokens.accept("!"):
            return Negated(tokens.name())
        if tokens.at_name():
            name = tokens.name()
            return name + tokens.take() if _PART.fullmatch(tokens.peek()) else name
        return constants.read(tokens)

    def resolve_names(self) -> None:
        locations: list[Location] = []
        for file, line, caller in self.locs:
            name = self.files.get(file, self.tokens.source)
            locations.append(Location(name, line, None if caller is None else locations[caller]))
            if len(locations[-1].chain()) > MAX_NESTING:
                locations[-1] = locations[-1]._replace(caller=locations[-1].chain()[MAX_NESTING // 2])
        for operands, scope, line in self.unresolved:
            operands[:] = self._resolve(operands, scope, line)
        for instruction, scope, loc in self.instructions:
            both = [instruction.guard, instruction.operands]
            instruction.guard, instruction.operands = self._resolve(both, scope, instruction.line)
            if loc is not None:
                instruction.location = locations[loc]

    def _resolve(self, operand: Any, scope: Scope, line: int) -> Any:
        if isinstance(operand, list):
            return [self._resolve(part, scope, line) for part in operand]
        if isinstance(operand, _Element):
            array = self._resolve(operand.array, scope, line)
            return Offset(array, operand.subscript * (array.type.size if isinstance(array, Variable) else 1))
        if isinstance(operand, Offset | Negated | Pair):
            return type(operand)(*self._resolve(list(operand), scope, line))
        return self._look_up(operand, scope, line) if isinstance(operand, str) else operand

    def _look_up(self, name: str, scope: Scope, line: int) -> Any:
        numbered = _NUMBERED.fullmatch(name)
        for names in scope.maps:
            if name in names:
                return names[name]
            if numbered and (family := names.get(f"{numbered[1]}<")) and (number := int(numbered[2])) < family.limit:
                if number not in family.members:
                    like = family.template
                    family.members[number] = Variable(name, like.space, like.type, like.size, like.align)
                return family.members[number]
        if name == "WARP_SZ":
            return 32
        if name == "_" or _SPECIAL.fullmatch(name):
            return Special(name)
        raise self.tokens.error(f"{name[:80]} is not declared", line)


def _is_defined(symbol: Any) -> bool:
    return symbol.body is not None if isinstance(symbol, Function) else not getattr(symbol, "extern", False)


def _unescape(path: str) -> str:
    """Compilers write a backslash twice, and bytes beyond ASCII in octal."""
    escaped = path.encode(errors="replace")
    raw = re.sub(rb"\\([0-3][0-7]{2}|\\)", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 8)]), escaped)
    return raw.decode(errors="replace")
