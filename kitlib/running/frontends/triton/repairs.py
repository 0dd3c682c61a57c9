"""Fixes what Triton's PTX has that would mislead a reader or stop the engine. No line of PTX moves."""

import re
from collections.abc import Iterable

from kitlib.running.ptx.syntax import Instruction

_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(r"\.loc\s.*")
_WITH_LOCAL_ARRAY = re.compile(r"mov\.[bu](32|64)\s+%SPL, (__local_depot\d+);(.*?)(?=// -- End function)", re.DOTALL)
_LOCAL_ACCESS = re.compile(r"((?:@\S+\s+)?(?:ld|st)\.local[^;\[]*\[)(%r\d+|%SPL)\b([^;]*;)")
_TO_GENERIC = re.compile(r"cvta\.local\.u64\s+(%\w+), (%\w+);")


def edited(ptx: str, edits: Iterable[tuple[Instruction, str]]) -> str:
    """With another text in place of each of these instructions."""
    parts = []
    done = 0
    for instruction, text in sorted(edits, key=lambda edit: edit[0].span):
        parts += [ptx[done : instruction.span.start], text]
        done = instruction.span.stop
    return "".join([*parts, ptx[done:]])


def with_true_lines(ptx: str) -> str:
    """In Triton 3.9, LLVM gives the second instruction of a piece of inline assembly the next line of Python."""

    def on_one_line(assembly: re.Match[str]) -> str:
        first = _LOCATION.search(assembly[0])
        return _LOCATION.sub(lambda _: first[0], assembly[0]) if first else assembly[0]

    return _INLINE_ASSEMBLY.sub(on_one_line, ptx)


def with_wide_local_pointers(ptx: str) -> str:
    """`tl.sin` and `tl.device_print` use local memory through 32-bit pointers, and the engine's have 64 bits.

    Each holds the low half of an address in its function's local array, and gets the rest where it is used.
    """
    # That does not hold for a pointer into another function's array, so the engine is left to refuse the kernel.
    if "cvta.to.local" in ptx:
        return ptx

    def widened(function: re.Match[str]) -> str:
        bits, array, body = function.groups()
        start = f"{{ .reg .b64 %array, %wide; .reg .b32 %low; mov.b64 %array, {array};"
        rest = "sub.s64 %wide, %wide, %array; cvt.u32.u64 %low, %wide; mad.wide.s32 %wide, %low, 1, %array;"
        body = _LOCAL_ACCESS.sub(rf"{start} cvt.u64.u32 %wide, \2; {rest} \1%wide\3 }}", body)
        body = _TO_GENERIC.sub(rf"{start} mov.b64 %wide, \2; {rest} cvta.local.u64 \1, %wide; }}", body)
        return f"{start} cvt.u{bits}.u64 %SPL, %array; }}{body}"

    return _WITH_LOCAL_ARRAY.sub(widened, ptx)
