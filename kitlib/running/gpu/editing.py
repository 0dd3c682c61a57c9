"""A kernel's PTX as text that can be edited an instruction at a time."""

import re
from collections.abc import Callable

from kitlib.running.cuda.modules.module import Kernel

_STRING_OR_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DEBUG_INFORMATION = re.compile(
    r'\.file\s+\d+\s+"[^"\n]*"[\d, \t]*|@@DWARF[^\n]*|\.section\s[^}]*}|,\s*debug\b'
    r"|\.loc(\s+\d+){3}(\s*,\s*function_name[^,]*,\s*inlined_at(\s+\d+){3})?"
)
_HEADER = re.compile(r"\.target\s+sm_(\d+)([^\n]*)\s*(\.address_size\s+\d+)?")


class EditablePtx:
    """`instructions` are those that the kernel can reach, in the text's order. A number is an index into them."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.functions = [function for function in kernel.reach.functions if function.body]
        self.function_of = {step: function for function in self.functions for step in function.body or []}
        self.instructions = sorted(self.function_of, key=lambda instruction: instruction.span)
        self.has_clusters = "reqnctapercluster" in kernel.entry.bounds
        self.uses_reserved_shared = any(name.startswith("%reserved_smem") for name in kernel.reach.specials())

    def edited(self, edit: Callable[[int, str, str], str], declarations: str, architecture: int) -> list[str]:
        """The module's texts with no line numbers, and `edit(number, guard, statement)` for each instruction."""
        texts = self.kernel.module.texts
        parts: list[list[str]] = [[] for _ in texts]
        done = [0] * len(texts)
        for number, instruction in enumerate(self.instructions):
            which, start, opcode, stop = instruction.span
            text = texts[which]
            parts[which].append(_plain(text[done[which] : start]))
            parts[which].append(edit(number, _plain(text[start:opcode]), _plain(text[opcode:stop])))
            done[which] = stop

        def header(match: re.Match[str]) -> str:
            return f".target sm_{min(int(match[1]), architecture)}{match[2]}\n{match[3] or ''}\n{declarations}\n"

        wholes = ("".join(parts[which]) + _plain(text[done[which] :]) for which, text in enumerate(texts))
        return [_HEADER.sub(header, whole) for whole in wholes]


def _plain(text: str) -> str:
    """Without comments and line information."""
    code = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)
    return _DEBUG_INFORMATION.sub(" ", code)
