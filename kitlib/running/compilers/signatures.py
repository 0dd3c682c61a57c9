"""The names and types of a CUDA C++ kernel's parameters, which PTX drops."""

import ctypes
import re
from functools import cache
from typing import NamedTuple

from kitlib.reference.short_names import short_name
from kitlib.running.ptx.syntax import Function

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_QUALIFIER = re.compile(r"\b(?:const|volatile|struct|class|restrict|__restrict|__restrict__|__grid_constant__)\b")
_ELEMENTS = {
    "f2": "__half half __half2 half2",
    "f4": "float float2 float3 float4",
    "f8": "double double2 double3 double4",
    "i2": "short short2 short4 ushort2 ushort4 int16_t uint16_t",
    "i4": "int int2 int3 int4 uint2 uint3 uint4 unsigned int32_t uint32_t",
    "i8": "long long2 ulong2 longlong2 ulonglong2 size_t int64_t uint64_t",
}
_ELEMENT_OF = {name: element for element, names in _ELEMENTS.items() for name in names.split()}
_LONGEST_SYMBOL = 1000


class Parameter(NamedTuple):
    name: str
    """Empty if it is not known."""
    type: str = ""
    """As C++ spells it, without qualifiers; empty if it is not known."""
    fields: tuple[str, ...] = ()
    """The names of a struct's members."""

    @property
    def element(self) -> str | None:
        """What a pointer points to, as NumPy's kind and size without the sign. A `char*` may point to anything."""
        if self.type.count("*") != 1 or not self.type.endswith("*"):
            return None
        words = self.type.removesuffix("*").split()
        if "char" in words or words == ["long", "double"]:
            return None
        decisive = next((word for word in ("short", "long") if word in words), words[-1] if words else "")
        return _ELEMENT_OF.get(decisive)


def parameters_of(entry: Function, source: str) -> list[Parameter]:
    """Names come from the source. Types come from the mangled symbol, which sees through templates and typedefs."""
    code = _COMMENT.sub("", source)
    count = len(entry.parameters)
    types = _mangled_types(entry.name)
    overloads = overloads_of(short_name(entry.name), count, code)
    same_types = [found for found in overloads if [parameter.type for parameter in found] == types]
    parameters = next(iter(same_types or overloads), [Parameter("")] * count)
    if len(types) == count:
        parameters = [parameter._replace(type=kind) for parameter, kind in zip(parameters, types, strict=True)]
    return [parameter._replace(fields=_fields(code, parameter.type)) for parameter in parameters]


def overloads_of(name: str, count: int, source: str) -> list[list[Parameter]]:
    """The distinct declarations with so many parameters."""
    declarations = _declarations(_COMMENT.sub("", source), name)
    return [list(found) for found in dict.fromkeys(map(tuple, declarations)) if len(found) == count]


@cache
def demangle(symbol: str) -> str:
    """By the C++ library's own demangler. What it cannot read is given back as it is."""
    if not symbol.startswith("_Z") or len(symbol) > _LONGEST_SYMBOL:
        return symbol
    library = ctypes.CDLL("libstdc++.so.6")
    library.__cxa_demangle.restype = ctypes.c_void_p
    pointer = library.__cxa_demangle(symbol.encode(), None, None, None)
    if not pointer:
        return symbol
    text = ctypes.string_at(pointer).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(pointer))
    return text


def instance_name(symbol: str) -> str:
    """A kernel's name with a template's arguments, as in `scale<float>`."""
    text = demangle(symbol).replace("(anonymous namespace)::", "")
    return text[: _last_group(text)].removeprefix("void ")


def _mangled_types(symbol: str) -> list[str]:
    text = demangle(symbol)
    return [_plain(part) for part in _split(text[_last_group(text) + 1 : -1])]


def _last_group(text: str) -> int:
    """Where the parentheses that end the text begin; its length if there are none."""
    depth = 0
    for position in reversed(range(len(text)) if text.endswith(")") else ()):
        depth += {")": 1, "(": -1}.get(text[position], 0)
        if not depth:
            return position
    return len(text)


def _declarations(code: str, kernel: str) -> list[list[Parameter]]:
    name = re.escape(kernel.rpartition("::")[2])
    lists = re.findall(rf"__global__[^;{{]{{0,500}}?\b{name}\s*\(([^;{{]*)\)\s*{{", code)
    return [[_declared(part) for part in _split(text)] for text in lists]


def _declared(declaration: str) -> Parameter:
    text = re.sub(r"\[[^\][]*\]", "", declaration.partition("=")[0])
    if pointer_to_function := re.search(r"\(\s*\*\s*(\w+)\s*\)", text):
        return Parameter(pointer_to_function[1])
    if not (parts := re.fullmatch(r"(.*\W)(\w+)", _plain(text).replace("*", "* ").strip())):
        return Parameter("", _plain(text))
    return Parameter(parts[2], _plain(parts[1]) + ("*" if "[" in declaration else ""))


def _fields(code: str, kind: str) -> tuple[str, ...]:
    name = re.escape(kind.partition("<")[0].rpartition("::")[2])
    named = rf"(?:struct|class)\s+{name}\s*{{([^{{}}]*)}}|struct\s*{{([^{{}}]*)}}\s*{name}\s*;"
    if not name or kind.endswith("*") or not (body := re.search(named, code)):
        return ()
    members = [part for statement in (body[1] or body[2] or "").split(";") for part in _split(statement)]
    names = (re.findall(r"\w+", re.sub(r"\[.*|=.*", "", member)) for member in members)
    return tuple(words[-1] for words in names if words)


def _plain(kind: str) -> str:
    return " ".join(_QUALIFIER.sub("", kind).split()).replace(" *", "*")


def _split(text: str) -> list[str]:
    """At the commas that are outside all brackets."""
    parts = [""]
    depth = 0
    for letter in text:
        depth += {"(": 1, "<": 1, ")": -1, ">": -1}.get(letter, 0)
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [part.strip() for part in parts if part.strip() not in ("", "void")]
