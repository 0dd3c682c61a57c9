"""What a verdict suggests doing next, in words that work where it is read."""

import re
import shlex
import sys
from collections.abc import Sequence
from inspect import getattr_static
from typing import NamedTuple

from kitlib.analysis.steps import Step
from kitlib.case import Case

_CALL = re.compile(r"(kitlib\.[\w.]+)\(case\b")
"""Every hint is written for a variable called `case`."""


class Hints(NamedTuple):
    variable: str | None = None
    """In Python, what the reader calls the Case."""
    in_python: bool = False
    files: str | None = None
    """In a shell, the files that the command was given."""

    def renamed(self, text: str) -> str:
        """With its calls made on the reader's variable."""
        return _CALL.sub(rf"\1({self.variable}", text) if self.variable else text

    def call(self, call: str) -> str:
        """A call as the reader would write it, or only the function if the Case has no name. Empty outside Python."""
        if not self.in_python:
            return ""
        return self.renamed(call) if self.variable else call.partition("(")[0]

    def step(self, step: Step) -> Step:
        if not step.in_a_shell:
            return step
        command = step.in_a_shell.replace("FILE", self.files) if self.files else self.call(step.command or "")
        return step._replace(command=command or None)


ON_A_PAGE = Hints()
"""For a report or a widget, where the charts are at hand and there is nowhere to type."""


def in_a_shell(files: Sequence[str] = ()) -> Hints:
    return Hints(files=shlex.join(files) if files and "-" not in files else "FILE")


def in_python(case: Case) -> Hints:
    """For the notebook or script that has the Case in a variable, or the `sanitize` block that is showing it."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    variables = shell.user_ns if shell else vars(sys.modules["__main__"])
    names = [
        name
        for name, value in list(variables.items())
        if name.isidentifier() and name[0] != "_" and (value is case or getattr_static(value, "_shown", None) is case)
    ]
    return Hints(names[-1] if names else None, in_python=True)
