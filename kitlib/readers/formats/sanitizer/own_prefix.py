"""`compute-sanitizer --prefix TEXT` prints TEXT where its equals signs would be. This puts them back."""

import re
from collections import defaultdict
from itertools import islice

from kitlib.readers.paste import Passage, may_hold

_BANNERS = (" COMPUTE-SANITIZER\n", " CUDA-MEMCHECK\n")
# Where the banner was not pasted.
_OTHER_SIGNS = ("     by thread (", " ERROR SUMMARY: ", " RACECHECK SUMMARY: ")
_PREFIX = re.compile(r"\S.{0,78}\S|\S")
_SUMMARY = re.compile(r" ERROR SUMMARY: [\d,]+ errors?$", re.MULTILINE)
_MOST_PREFIXES = 1000


def restore_marks(passage: Passage, prefixes: set[str]) -> dict[str, Passage]:
    """The lines by their prefix, which may name a process, with the program's own under "".

    `prefixes` are those of earlier passages, and this one's are added to them.
    """
    prefixes |= _find_prefixes(passage.text)
    if not prefixes:
        return {"": passage}
    any_prefix = re.compile(f" *({'|'.join(map(re.escape, sorted(prefixes, key=len, reverse=True)))})(?= |$)")
    lines: dict[str, list[str]] = defaultdict(list)
    numbers: dict[str, list[int]] = defaultdict(list)
    for line, number in zip(passage.text.split("\n"), passage.numbers, strict=False):
        found = any_prefix.match(line)
        process = found[1] if found and len(prefixes) > 1 else ""
        lines[process].append(f"========={line[found.end() :]}" if found else line)
        numbers[process].append(number)
    ending = "\n" if len(prefixes) > 1 else ""
    return {process: Passage("\n".join(lines[process]) + ending, numbers[process]) for process in lines}


def _find_prefixes(text: str) -> set[str]:
    found: set[str] = set()
    for banner in _BANNERS:
        if not may_hold(text, banner):
            continue
        position = 0
        while len(found) < _MOST_PREFIXES and (position := text.find(banner, position + 1)) >= 0:
            found.add(_start_of_line(text, position))
    for sign in () if found else _OTHER_SIGNS:
        position = text.find(sign) if may_hold(text, sign) else -1
        # Valgrind's summary goes on after its count.
        if position > 0 and (sign != " ERROR SUMMARY: " or _SUMMARY.match(text, position)):
            found.add(_start_of_line(text, position))
    return {prefix for prefix in found if _is_prefix(prefix, text)}


def _start_of_line(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 : position].strip()


def _is_prefix(prefix: str, text: str) -> bool:
    """The usual mark is none, even if it is cut or follows other text; nor are the first words of one sentence."""
    if prefix.endswith("====") or prefix.strip("=| ") == "" or not _PREFIX.fullmatch(prefix):
        return False
    starts = re.finditer(f"(?m)^ *{re.escape(prefix)} ", text)
    return len(list(islice(starts, 2))) == 2
