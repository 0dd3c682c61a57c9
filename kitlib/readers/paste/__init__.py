"""Undoes what terminals, job launchers, mail and web pages do to a log.

`containers` and `unwrap_log` take the log out of what holds it. From then on, every line keeps its number.
"""

from kitlib.readers.paste.characters import decolour, may_hold, restore_characters
from kitlib.readers.paste.escapes import unescape
from kitlib.readers.paste.json_logs import is_a_formats_json, unwrap_json
from kitlib.readers.paste.passage import Line, Passage
from kitlib.readers.paste.prefixes import rank, strip_prefixes
from kitlib.readers.paste.wrapping import unwrap

__all__ = ["Line", "Passage", "as_read", "decolour", "may_hold", "rank", "separate", "unwrap", "unwrap_log"]

_MOST_WRAPPINGS = 4
"""Docker's JSON may hold a logger's, which holds the `repr` of an exception."""


def unwrap_log(text: str) -> str:
    """The text with the logs that JSON and escaped strings hold written out as lines."""
    for _ in range(_MOST_WRAPPINGS):
        unwrapped = unwrap_json(text)
        if unwrapped == text and not is_a_formats_json(text):
            unwrapped = unescape(text)
        if unwrapped == text:
            break
        text = unwrapped
    return text


def separate(text: str, first_number: int) -> dict[str, Passage]:
    """The lines as each process printed them, by the label that was put before them."""
    # Lines may have been wrapped after their prefixes were added, or before.
    text = unwrap(restore_characters(text))
    return {
        label: Passage(unwrap(own) if own != text else own, numbers)
        for label, (own, numbers) in strip_prefixes(text, first_number).items()
    }


def as_read(text: str) -> str:
    """The text as the formats see it: with no colours, prefixes or wraps, and one process after another."""
    return "\n".join(passage.text for passage in separate(decolour(unwrap_log(text)), 1).values())
