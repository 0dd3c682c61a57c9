"""Takes off what launchers, loggers and quotation put before each line, and parts the processes by their labels."""

import re
from collections import defaultdict
from functools import lru_cache

from kitlib.readers.paste.passage import Passage

_END = r"(?:[ ]|(?=\n))"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_TIMESTAMP = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_PREFIX = re.compile(
    rf"""\n(?!=)(?:[ \t]*+(?:
        (?:[^\t\n]{{1,80}}+\t[^\t\n]{{1,80}}+\t)??                # the job and step of `gh run view --log`
        \[?{_TIMESTAMP}\]?:?(?:[ ]std(?:out|err)[ ][FP])?{_END}
      | (   \[[\w.@-]{{1,80}},\d+\]<std(?:out|err)>:              # Open MPI
          | \[(?i:rank|default)[ _]?\d+\]:? | \[\d+\]:?[ ]        # torchrun, MPICH
          | \d{{1,5}}:{_END}(?!(?:\[\S+\][ ])?Error[ ]Code[ ]\d)    # srun, CTest; but not TensorRT's own code
          | From[ ]worker[ ]\d+:\t?                               # Julia
          | \([\w .=]{{0,60}}pid=\d+[^)\n]{{0,60}}\)              # Ray, vLLM
          | \[pod/[^\]\n]{{1,200}}\]                              # kubectl
          | [a-z][\w.-]{{0,60}}+(?:
                (?<=\d):{_END}                                    # pdsh
              | (?:(?<=[-_]\d)[ ]|[ ][ ]|[ ](?=\|[ ]=))[ ]*+\|{_END}(?![ ]*[\d(][^|\n]{{0,20}}\|)  # Compose
            )
        )
      | \[?{_CLOCK}\]?{_END} | \[[ ]*\d+\.\d+\]                   # a clock, dmesg
      | [A-Z][a-z]{{2}}[ ]+\d+[ ]{_CLOCK}[ ]\S+[ ]\S+:[ ]         # syslog
      | [A-Z]+[ ]\d\d-\d\d[ ]{_CLOCK}[ ]\[?\S+\]                  # a logger
      | \#\d+[ ]\d+\.\d+[ ]                                       # docker build
      | >[ ]? | [-*•E][ ]                                         # a quotation, a bullet, pytest
    )){{1,12}}""",
    re.VERBOSE,
)


def prefix_of(line: str) -> str:
    found = _PREFIX.match(f"\n{line}")
    return found[0][1:] if found else ""


def strip_prefixes(text: str, first_number: int) -> dict[str, Passage]:
    all_numbers = range(first_number, first_number + len(text) + 1)
    first_line = text[: text.find("\n") + 1] or text
    if not prefix_of(first_line) and not _PREFIX.search(text):
        return {"": Passage(text, all_numbers)}  # without copying the text
    pieces = _PREFIX.split(f"\n{text}")
    if not any(pieces[1::2]):
        return {"": Passage("\n".join(pieces[::2])[1:], all_numbers)}
    lines: dict[str, list[str]] = defaultdict(list)
    numbers: dict[str, list[int]] = defaultdict(list)
    number = first_number - 1
    for prefix, piece in zip([None, *pieces[1::2]], pieces[::2], strict=True):
        label = _label(prefix)
        for line in piece.split("\n"):
            lines[label].append(f"{line}\n")
            numbers[label].append(number)
            number += 1
            last = label
            label = ""  # Only a piece's first line had the prefix.
    lines[last][-1] = lines[last][-1].removesuffix("\n")
    return {label: Passage("".join(lines[label]), numbers[label]) for label in lines}


@lru_cache(4096)
def _label(prefix: str | None) -> str:
    return (prefix or "").strip(" \t:|").replace("<stderr>", "<stdout>")


def rank(label: str) -> int | None:
    """The rank that a launcher's label names."""
    found = re.search(r"(?i)(?:^\[[\w.@-]+,|rank[ _=]?|^\[default|worker |^\[?)(\d{1,9})(?:[\] ]|$)", label)
    return int(found[1]) if found else None
