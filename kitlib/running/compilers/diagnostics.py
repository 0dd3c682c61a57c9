"""The few warnings of nvcc and NVRTC that are bugs, and that no run could see."""

import re
from typing import NamedTuple

from kitlib.case.reasons import Reason

_REASONS = {"549": Reason.USED_BEFORE_SET, "20092": Reason.HOST_WRITES_VARIABLE}
"""By the compiler's number."""
_WARNING = re.compile(r'^(.+)\((\d+)\): warning #(\d+)-D: [^"\n]*"([^"\n]+)"', re.MULTILINE)


class Diagnostic(NamedTuple):
    file: str
    line: int
    reason: Reason
    variable: str


def diagnostics_in(messages: str) -> list[Diagnostic]:
    """Each once, though nvcc gives it for the host and for each target."""
    found = (
        Diagnostic(file, int(line), _REASONS[number], variable)
        for file, line, number, variable in _WARNING.findall(messages)
        if number in _REASONS
    )
    return list(dict.fromkeys(found))
