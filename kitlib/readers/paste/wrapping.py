"""Undoes hard wraps: a console's, which cut at one column, and a mail program's, which cut between words.

Nothing marks a wrap, so a width is believed only where the lengths of the lines pile up at it.
"""

import re

from kitlib.readers.paste.prefixes import prefix_of

_CONSOLE_WIDTHS = (80, 100, 120, 132)
_MAIL_WIDTHS = range(72, 81)
_LARGEST_PASTE = 500_000

# Every line of these tools has a mark, so a line without one is a likely continuation.
_MARKED = re.compile(r"=========(?: .*[^=]$| ?$)|==Ocelot==")
_NEW_LINE = re.compile(r"[A-Z\[$*]|  ")
_LINE_NUMBER = re.compile(r"(?:\.\w+:|line )\d+$")
_NUMBER_AND_MORE = re.compile(r"\d+(?:[-/%]|[:.]\d| (?!in |code))")
_NUMBER = re.compile(r"0x[0-9a-fA-F]+|\d+")
_RULED_OR_PADDED = ("|", "+", "==", "--", "   ")


def unwrap(text: str) -> str:
    """Move the rest of each wrapped line back onto it, and leave an empty line in its place."""
    if len(text) > _LARGEST_PASTE:
        return text
    lines = text.split("\n")
    marked = {index for index, line in enumerate(lines) if _MARKED.search(line[-2000:])}
    open_ended = {
        index
        for index in range(len(lines) - 1)
        if lines[index + 1].strip()
        and index + 1 not in marked
        and not lines[index].endswith(_RULED_OR_PADDED)
        and not _start_alike(lines[index], lines[index + 1])
        and not (prefix_of(lines[index]) and prefix_of(lines[index + 1]))
    }
    joints = (
        _at_a_column(lines, set(range(len(lines))), open_ended, marked)
        or _at_a_column(lines, marked, open_ended, marked)
        or _between_words(lines, marked, open_ended)
    )
    for index in sorted(joints, reverse=True):
        lines[index] += joints[index] + lines[index + 1]
        lines[index + 1] = ""
    return "\n".join(lines)


def _at_a_column(lines: list[str], judged: set[int], open_ended: set[int], marked: set[int]) -> dict[int, str]:
    """What joins each wrapped line to the next, if the `judged` lines show a console's width."""
    lengths = {index: len(lines[index]) for index in judged if not lines[index].endswith(_RULED_OR_PADDED)}
    word_wraps = _between_words(lines, marked, open_ended).keys()
    for width in (*_CONSOLE_WIDTHS, max([_MAIL_WIDTHS.stop, *lengths.values()])):
        full = {index for index in judged & open_ended if lengths[index] == width}
        # A line that fills the width was not cut if a marked line follows, but then it says nothing against the width.
        uncut = [index for index, length in lengths.items() if length > width]
        uncut += [index for index, length in lengths.items() if length == width and index + 1 not in marked]
        against = len({*uncut, *word_wraps} - full)
        # A message that is printed again and again has the same length each time, which is no sign of a console.
        distinct = len({lines[index] if index in marked else _last_words(lines[index]) for index in full})
        if width not in _CONSOLE_WIDTHS:
            believed = not against and distinct >= (2 if full <= marked else 4)
        elif distinct == 1:
            believed = not against and (full <= marked or not _seem_apart(*lines[min(full) : min(full) + 2]))
        else:
            believed = len(full) > against
        if believed:
            # A console's copy drops a space that fell in the last column.
            short = {index for index in marked & open_ended if len(lines[index]) == width - 1}
            return {index: "" for index in open_ended if len(lines[index]) == width} | dict.fromkeys(short, " ")
    return {}


def _seem_apart(first: str, second: str) -> bool:
    """Whether the second line starts anew, or would only add digits of its own to a line number."""
    return bool(_NEW_LINE.match(second) or (_LINE_NUMBER.search(first[-30:]) and _NUMBER_AND_MORE.match(second)))


def _last_words(line: str) -> str:
    """The line's end, without the numbers and addresses that change from one printing to the next."""
    return _NUMBER.sub("0", line[-80:])[-24:]


def _between_words(lines: list[str], marked: set[int], open_ended: set[int]) -> dict[int, str]:
    """What joins each marked line to the next, if that starts with a word that would not have fitted."""
    width = max([_MAIL_WIDTHS.start, *(len(lines[index]) for index in marked)])
    joints: dict[int, str] = {}
    for index in sorted(open_ended) if width in _MAIL_WIDTHS else ():
        overflows = len(lines[index]) + len(lines[index + 1].split()[0]) >= width
        if overflows and (index in marked or index - 1 in joints):
            joints[index] = "" if lines[index].endswith(" ") else " "
    return joints if len(joints) > 1 else {}


def _start_alike(first: str, second: str) -> bool:
    """Whether two lines look like rows of one table or log, rather than two halves of a line."""
    if first.startswith("  ") and second.startswith("  ") and len(first) == len(second):
        return True
    if first.split(maxsplit=1)[:1] == second.split(maxsplit=1)[:1]:
        return True
    if first.count(",") == second.count(",") > 1 and "(" not in first:
        return True
    return re.sub(r"\d", "0", first[:12]) == re.sub(r"\d", "0", second[:12]) and any(map(str.isalpha, first[:40]))
