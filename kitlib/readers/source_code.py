"""Source code, told by its file's name or, if it is pasted, by its content."""

import ast
import re
import warnings
from pathlib import PurePath

from kitlib.readers import documents, log
from kitlib.readers.collector import Collector
from kitlib.units import MIB

_SUFFIXES = {".cu", ".cuh", ".cpp", ".hpp", ".cc", ".c", ".h", ".py", ".ptx"}
_MOST_PASTED = MIB
_PYTHON_START = re.compile(r"^(?:import \w|from [\w.]+ import |@\w|def \w)", re.M)
_CPP_START = re.compile(
    r"^[ \t]*(?:#[ \t]*include[ \t]*[<\"]|(?:[\w\"]+ +){0,4}__(?:global|device)__\s|\.entry )", re.M
)
_CPP_TOKEN = re.compile(
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|^[ \t]*#(?:\\\n|.)*|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])'|[{}]""", re.M
)


def is_source(text: str, path: PurePath) -> bool:
    """Code prints the very words that logs are known by. A report that only quotes some code is still a log."""
    if path.suffix in _SUFFIXES:
        return True
    return len(text) <= _MOST_PASTED and (_is_python(text) or _is_cpp(text))


def read(text: str, file: str, collector: Collector) -> None:
    lines = text.removesuffix("\n").split("\n")
    collector.recognise("source")
    collector.add_many("listings", {"file": [file] * len(lines), "line": range(1, len(lines) + 1), "text": lines})


def _is_python(text: str) -> bool:
    if not _PYTHON_START.search(text):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    # "RuntimeError: overflow" parses too, as an annotation.
    return not any(isinstance(statement, ast.AnnAssign) and not statement.value for statement in statements)


def _is_cpp(text: str) -> bool:
    """Whether it ends as code does, and has nothing of a log outside its braces, strings, comments and macros."""
    if not _CPP_START.search(text):
        return False
    depth = position = 0
    outside = []
    for token in _CPP_TOKEN.finditer(text):
        if depth == 0:
            outside.append(text[position : token.start()])
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        position = token.end()
    if depth or text[position:].strip() not in ("", ";"):
        return False
    log.read(documents.read("".join(outside), trial := Collector()), trial, lambda _: None)
    return not trial.formats
