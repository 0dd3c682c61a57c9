"""The variables of a C++ debug build, from the DWARF in its PTX."""

import inspect
import io
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from kitlib.running.ptx.notes import Aggregate, Code, size_of

_SECTION = re.compile(r"\.section\s+\.(debug_\w+)\s*\{(.*?)\}", re.DOTALL)
_DATA = re.compile(r"\.b(8|16|32|64)\s+([^\n]+)")
_LABEL = re.compile(r"^\s*([$\w]+):", re.MULTILINE)
_FIRST_SYMBOL = 1 << 40
"""Labels stand for their offsets in the text, and variables for numbers from this one."""
_LARGEST_VARIABLE = 4096
_ALIASES = ("typedef", "const_type", "volatile_type", "restrict_type")
_POINTERS = ("pointer_type", "reference_type", "rvalue_reference_type")
_ENCODINGS = {2: "bool", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}
_SMALL_FLOATS: dict[str, Code] = {"__half": "float16", "__nv_bfloat16": "bfloat16"}
_SCALARS: dict[str, Code] = {"bool8": "bool", "float32": "float32", "float64": "float64"}
_SCALARS |= {code: code for code in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")}

Extent = tuple[int, int]
"""Of code, as offsets in the text."""


class Home(NamedTuple):
    """Where a variable lives: in a register, or at an offset in the variable of that name."""

    name: str
    offset: int | None = None
    start: int | None = None
    """The offset in the text from which it does, if it has several homes."""


class SourceVariable(NamedTuple):
    name: str
    type: Code | Aggregate
    file: int
    """Its number in the `.file` directives."""
    is_parameter: bool
    homes: list[Home]
    function: Extent
    """The function or the inlined call that it belongs to."""
    first_line: int
    """Of that function."""
    is_inlined: bool
    block: Extent
    pointee: Code | Aggregate | None
    """Of a parameter that is a pointer."""


def source_variables(ptx: str, files: set[int]) -> Iterator[SourceVariable]:
    """Those of the functions in these files. Raises what pyelftools does if the DWARF is damaged."""
    reader = _Reader(ptx)
    for unit in reader.dwarf.iter_CUs() if reader.has_dwarf else ():
        for entry in unit.iter_DIEs():
            is_code = _tag(entry) in ("subprogram", "inlined_subroutine") and "DW_AT_low_pc" in entry.attributes
            if is_code and _attribute(entry, "decl_file") in files:
                yield from reader.variables_in(entry, entry, _extent(entry))


class _Reader:
    def __init__(self, ptx: str) -> None:
        self._labels = {label[1]: label.start(1) for label in _LABEL.finditer(ptx)}
        self._symbols: list[str] = []
        sections = {name: self._assemble(body) for name, body in _SECTION.findall(ptx)}
        self.has_dwarf = "debug_info" in sections
        names = (name for name in inspect.signature(DWARFInfo).parameters if name.endswith("_sec"))
        streams: dict[str, Any] = dict.fromkeys(names)
        for name, data in sections.items():
            if f"{name}_sec" in streams:
                streams[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
        self.dwarf = DWARFInfo(DwarfConfig(True, "x64", 8), **streams)

    def _assemble(self, body: str) -> bytes:
        data = bytearray()
        for bits, items in _DATA.findall(body):
            for item in items.partition("//")[0].split(","):
                data += (sum(map(self._number, item.split("+"))) % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
        return bytes(data)

    def _number(self, word: str) -> int:
        word = word.strip()
        if word[0] in "-0123456789":
            return int(word, 0)
        if word[0] == "." or word in self._labels:
            return self._labels.get(word, 0)
        self._symbols.append(word)
        return _FIRST_SYMBOL + len(self._symbols) - 1

    def variables_in(self, scope: Any, function: Any, block: Extent) -> Iterator[SourceVariable]:
        for entry in scope.iter_children():
            if _tag(entry) == "lexical_block":
                yield from self.variables_in(
                    entry, function, _extent(entry) if "DW_AT_low_pc" in entry.attributes else block
                )
            elif _tag(entry) in ("variable", "formal_parameter") and (name := _attribute(entry, "name")):
                kind = _type(_referent(entry))
                if kind and (homes := self._homes(entry)):
                    yield SourceVariable(
                        name.decode(errors="replace"),
                        kind,
                        _attribute(function, "decl_file"),
                        _tag(entry) == "formal_parameter",
                        homes,
                        _extent(function),
                        _attribute(function, "decl_line") or 0,
                        _tag(function) == "inlined_subroutine",
                        block,
                        _pointee(_referent(entry)) if _tag(entry) == "formal_parameter" else None,
                    )

    def _homes(self, entry: Any) -> list[Home]:
        location = entry.attributes.get("DW_AT_location")
        if location is None:
            return []
        ranges: Any = [(location.value, None)]
        if not location.form.startswith("DW_FORM_block"):
            entries = self.dwarf.location_lists().get_location_list_at_offset(location.value)  # type: ignore[union-attr]
            ranges = [(each.loc_expr, each.begin_offset) for each in entries if hasattr(each, "loc_expr")]  # type: ignore[union-attr]
        parser = DWARFExprParser(entry.cu.structs)
        homes = (
            self._home([(op.op_name, *op.args) for op in parser.parse_expr(code)], start) for code, start in ranges
        )
        return [home for home in homes if home]

    def _home(self, operations: list[tuple[Any, ...]], start: int | None) -> Home | None:
        match operations:
            case [("DW_OP_regx", number)]:  # the register's name, as big-endian ASCII
                return Home(number.to_bytes((number.bit_length() + 7) // 8).decode(errors="replace"), None, start)
            case [("DW_OP_addr", symbol), *rest] if symbol >= _FIRST_SYMBOL:
                offset = sum(operation[1] for operation in rest if operation[0] == "DW_OP_plus_uconst")
                return Home(self._symbols[symbol - _FIRST_SYMBOL], offset, start)
        return None


def _tag(entry: Any) -> str:
    return str(entry.tag).removeprefix("DW_TAG_")


def _holder(entry: Any, name: str) -> Any:
    """An inlined copy of a function, or a method's definition, leaves most to its declaration."""
    while f"DW_AT_{name}" not in entry.attributes:
        link = next(
            (each for each in ("DW_AT_abstract_origin", "DW_AT_specification") if each in entry.attributes), None
        )
        if link is None:
            return None
        entry = entry.get_DIE_from_attribute(link)
    return entry


def _attribute(entry: Any, name: str) -> Any:
    holder = _holder(entry, name)
    return holder and holder.attributes[f"DW_AT_{name}"].value


def _referent(entry: Any) -> Any:
    holder = _holder(entry, "type")
    return holder and holder.get_DIE_from_attribute("DW_AT_type")


def _extent(entry: Any) -> Extent:
    return _attribute(entry, "low_pc"), _attribute(entry, "high_pc")


def _type(entry: Any) -> Code | Aggregate | None:
    """None for one that cannot be shown."""
    tag = _tag(entry) if entry else ""
    size = entry and _attribute(entry, "byte_size")
    if tag in _ALIASES:
        return _type(_referent(entry))
    if tag in _POINTERS:
        return "pointer"
    if tag in ("base_type", "enumeration_type"):
        return _SCALARS.get(f"{_ENCODINGS.get(_attribute(entry, 'encoding') or 5)}{8 * (size or 0)}")
    if tag == "array_type":
        return _array(entry)
    if tag not in ("structure_type", "class_type", "union_type") or not size or size > _LARGEST_VARIABLE:
        return None
    name = (_attribute(entry, "name") or b"").decode(errors="replace")
    members = tuple(_members(entry, 0))
    return _SMALL_FLOATS.get(name) or (Aggregate(size, members) if members else None)


def _pointee(entry: Any) -> Code | Aggregate | None:
    while entry and _tag(entry) in _ALIASES:
        entry = _referent(entry)
    return _type(_referent(entry)) if entry and _tag(entry) in _POINTERS else None


def _members(struct: Any, start: int) -> Iterator[tuple[str, int, Code | Aggregate]]:
    """With those of its bases, and without bit fields."""
    for entry in struct.iter_children():
        place = _attribute(entry, "data_member_location") or 0
        if not isinstance(place, int):
            place = DWARFExprParser(entry.cu.structs).parse_expr(place)[0].args[0]
        name = (_attribute(entry, "name") or b"").decode(errors="replace")
        is_data = _tag(entry) in ("member", "inheritance") and not _attribute(entry, "bit_size")
        kind = _type(_referent(entry)) if is_data and not _attribute(entry, "declaration") else None
        if isinstance(kind, Aggregate) and kind.length is None and (not name or name.startswith("__b_")):
            yield from ((inner, start + place + at, member) for inner, at, member in kind.members)
        elif kind and name:
            yield name, start + place, kind


def _array(entry: Any) -> Aggregate | None:
    kind = _type(_referent(entry))
    ranges = [each for each in entry.iter_children() if _tag(each) == "subrange_type"]
    lengths = [_attribute(each, "count") or (_attribute(each, "upper_bound") or 0) + 1 for each in ranges]
    if not kind or not lengths or not 0 < size_of(kind) * math.prod(lengths) <= _LARGEST_VARIABLE:
        return None
    for length in reversed(lengths):
        kind = Aggregate(size_of(kind) * length, (("", 0, kind),), length)
    return kind if isinstance(kind, Aggregate) else None
