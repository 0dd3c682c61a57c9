"""Places in the user's code, on the host and in kernels."""

import sys
from pathlib import Path
from typing import NamedTuple

from kitlib.analysis.ownership import is_own_code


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
    frame = sys._getframe(1)
    while frame.f_back and not is_own_code(frame.f_code.co_filename):
        frame = frame.f_back
    return (Place(frame.f_code.co_name, python_file_name(frame.f_code.co_filename), frame.f_lineno),)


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
