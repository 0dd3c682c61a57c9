"""Makes a cubin's PTX fit to run. The compiler keeps its lines' numbers, but takes out `.loc` and `.file`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from kitlib.readers.dumps.cubins import Cubin
from kitlib.readers.dumps.line_tables import Lines

_ENTRY = re.compile(r"(?:\.\w+\s+)?\.entry\s+([\w$]+)")
_FUNCTION = re.compile(r"(?:\.\w+\s+)?\.(?:entry|func)\b")
_INSTRUCTION = re.compile(r"(?:\{\s*)?[@a-z]")


def kernel_texts(cubin: Cubin, kernel: str) -> dict[str, list[str]]:
    """The lines of each text, with the other kernels' left blank."""
    return {name: list(_without_the_rest(text, kernel)) for name, text in cubin.ptx.items()}


def with_source_lines(cubin: Cubin, texts: dict[str, list[str]], faults: list[int]) -> list[str]:
    """One table takes an address to its line of PTX, and another to its line of source. `faults` are addresses."""
    votes: dict[str, dict[int, Counter[Lines]]] = defaultdict(lambda: defaultdict(Counter))
    addresses = cubin.addresses_of_ptx_lines()
    # A fault's own line outweighs all others that its instruction of PTX has a part in.
    for address, weight in (dict.fromkeys(addresses, 1) | dict.fromkeys(faults, len(addresses))).items():
        if (ptx := cubin.ptx_line_at(address)) and (source := cubin.lines_at(address)):
            votes[ptx[0].file][ptx[0].number - 1][source] += weight
    return [_annotated(lines, votes[name]) for name, lines in texts.items()]


def _without_the_rest(text: str, kernel: str) -> Iterator[str]:
    """It ends where the remains of the debug sections begin."""
    depth = 0
    is_other = False
    for line in text.split("\n"):
        code = _code(line)
        depth += code.count("{") - code.count("}")
        if depth < 0 or code.startswith(".section"):
            return
        if entry := _ENTRY.match(code):
            is_other = entry[1] != kernel
        yield "" if is_other else code
        if not depth and code.endswith(("}", ";")):
            is_other = False


def _code(line: str) -> str:
    return line.partition("//")[0].strip()


def _annotated(lines: list[str], votes: dict[int, Counter[Lines]]) -> str:
    """An instruction that left no machine code goes with its neighbours, as far as the blank line of a `.loc`."""
    files: dict[str, int] = {}
    annotated = list(lines)
    source: Lines = ()
    for paragraph in _paragraphs(lines):
        common = sum((votes.get(number, Counter()) for statement in paragraph for number in statement), Counter())
        for statement in paragraph:
            own = sum((votes.get(number, Counter()) for number in statement), Counter())
            if _FUNCTION.match(lines[statement.start]):
                source = ()  # which may have no lines at all
            source = next((found for found, _ in (own or common).most_common(1)), source)
            if _INSTRUCTION.match(lines[statement.start]):
                annotated[statement.start] = _directives(source, files) + lines[statement.start]
    return "\n".join([*annotated, *(f'.file {number} "{_escaped(file)}"' for file, number in files.items())])


def _paragraphs(lines: list[str]) -> Iterator[list[range]]:
    """The statements between two blank lines, in one function. A call spreads over several."""
    paragraph: list[range] = []
    is_open = False
    for number, line in enumerate(lines):
        if paragraph and not is_open and (not line or _FUNCTION.match(line)):
            yield paragraph
            paragraph = []
        if line:
            paragraph.append(range(paragraph.pop().start if is_open else number, number + 1))
            is_open = not line.endswith((";", ":", "{", "}"))
    yield paragraph


def _directives(source: Lines, files: dict[str, int]) -> str:
    """From the outermost call in, since each names the one before it."""
    directives = ""
    caller = ""
    for file, number in reversed(source):
        place = f"{files.setdefault(file, len(files) + 1)} {number} 0"
        directives += f".loc {place}{caller} "
        caller = f", function_name inlined, inlined_at {place}"
    return directives


def _escaped(path: str) -> str:
    return re.sub(r'[\\"\n]', lambda found: f"\\{ord(found[0]):03o}", path)
