"""Numba promises nothing of a new local array, but fills it with zeros, which would count as written.

The checked build fills it with the result of `blank` instead. That is zero too, so results stay those of a GPU.
"""

import re

from kitlib.running.ptx.index_checks import BLANK_OPCODE

_ZERO_FILL = re.compile(r'store \[(\d+) x (\w+)\] zeroinitializer, \[\1 x \2\]\* %"(_cudapy_lmem[^"]*)".*')
CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
"""By a type of LLVM's, how inline PTX asks for a register of it."""
_MOST_ELEMENTS = 1024  # each takes an instruction


def with_blank_local_arrays(llvm: str) -> str:
    return _ZERO_FILL.sub(_blank_fill, llvm)


def _blank_fill(fill: re.Match[str]) -> str:
    length = int(fill[1])
    element = fill[2]
    array = fill[3]
    register = "i16" if element == "i8" else element  # PTX has no registers of 8 bits
    if register not in CONSTRAINTS or length > _MOST_ELEMENTS:
        return fill[0]
    value = f'%"{array}.blank"'
    lines = [f'{value} = call {register} asm "{BLANK_OPCODE} $0;", "={CONSTRAINTS[register]}"() readnone nounwind']
    if element != register:
        lines.append(f'%"{array}.byte" = trunc i16 {value} to i8')
        value = f'%"{array}.byte"'
    kind = f"[{length} x {element}]"
    for number in range(length):
        pointer = f'%"{array}.element{number}"'
        lines.append(f'{pointer} = getelementptr {kind}, {kind}* %"{array}", i64 0, i64 {number}')
        lines.append(f"store {element} {value}, {element}* {pointer}")
    return "\n".join(lines)
