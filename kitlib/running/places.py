"""Places in the user's code, on the host and in kernels."""

import ast
import itertools
import linecache
import sys
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from kitlib.reference.ownership import is_own_code


class Place(NamedTuple):
    function: str | None
    file: str
    line: int


Stack = tuple[Place, ...]
"""From the innermost call out."""


class Trace(NamedTuple):
    """Where something happened. `place` is the user's own line among the frames."""

    place: Place | None = None
    device: Stack = ()
    host: Stack = ()

    @classmethod
    def on_host(cls, stack: Stack) -> "Trace":
        return cls(own_place(stack), (), stack)


def own_place(stack: Stack) -> Place | None:
    """The innermost frame in the user's code or, if there is none, the outermost."""
    outermost = stack[-1] if stack else None
    return next((place for place in stack if is_own_code(place.file)), outermost)


def python_stack() -> Stack:
    """The user's own line of Python that led here."""
    frame = _own_frame()
    return (Place(frame.f_code.co_name, python_file_name(frame.f_code.co_filename), frame.f_lineno),)


def assigned_variable() -> str | None:
    """What the user's own code assigns the result of the call that led here to, if anything."""
    frame = _own_frame()
    line, _, column, _ = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return _assignments("".join(linecache.getlines(frame.f_code.co_filename))).get((line, column))


def _own_frame() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_back and not is_own_code(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


@lru_cache(maxsize=16)
def _assignments(text: str) -> dict[tuple[int | None, int | None], str]:
    """The variable that takes each call's result, by the line and column of the call."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:
        return {}
    pairs = [(node.targets[0], node.value) for node in nodes if isinstance(node, ast.Assign)]
    for target, value in pairs:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs += zip(target.elts, value.elts, strict=False)
        elif isinstance(value, ast.ListComp):
            pairs.append((target, value.elt))
    named = [(target, call) for target, call in pairs if isinstance(target, ast.Name | ast.Attribute)]
    return {(call.lineno, call.col_offset): ast.unparse(target) for target, call in named if isinstance(call, ast.Call)}


def python_file(file: str) -> str:
    """Numba puts the working directory before a name such as `<string>`."""
    name = Path(file).name if "<" in file else file
    return name if name.startswith("<") else file


def python_file_name(file: str) -> str:
    """A notebook's cell is `In[5]`, as in its tracebacks."""
    file = python_file(file)
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cell = shell and shell.compile.format_code_name(file)
    return cell[1] if cell else file
