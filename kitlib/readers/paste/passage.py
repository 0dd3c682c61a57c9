"""The lines of one process, as the formats are given them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Line(NamedTuple):
    number: int
    text: str
    cut: bool
    """The input stops in this line, so its last value may be only the start of one."""
    padded: str = ""
    """The text with the spaces before it, by which a table's columns line up."""


class Passage(NamedTuple):
    """Lines of one process, and their numbers in the input."""

    text: str
    numbers: Sequence[int]

    def lines(self) -> Iterator[Line]:
        """Each line that is not empty, without a table's bars or Markdown's backticks round it."""
        lines = self.text.split("\n")
        for index, raw in enumerate(lines):
            # Tabs are indentation, unless they part a table's cells.
            if text := raw.strip(" " if "\t" in raw.strip() and raw.count("\t") > 2 else " \t"):
                if text[0] == "|":
                    text = text[1:].removesuffix("|").strip(" ")
                if "`" in text:
                    text = _without_backticks(text)
                yield Line(self.numbers[index], text, index == len(lines) - 1 and not raw.endswith("|"), raw)


def _without_backticks(text: str) -> str:
    """Inline code may hold the whole line, or begin or end in it. A message may quote in backticks of its own too."""
    code = text.strip("`")
    is_code = "`" not in code or (text[0] == text[-1] == "`" and code.count("`") % 2 == 0)
    return code.strip(" ") if is_code else text
