"""Undoes what terminals and web pages do to a log's characters."""

import html
import re

_ESCAPES = ("\x1b", "^[", "␛", "\ufffd", "#033", "\\u001b", "\\x1b", "\\033")
_ENTITY = re.compile(r"&(?:lt|gt|quot|amp|nbsp|#39|#x27);")
_LOOK_ALIKES = {"\ufeff": "", "\u200b": "", "\xa0": " ", "\\*": "*"}
_LOOK_ALIKES |= {"“": '"', "”": '"', "\u2018": "'", "\u2019": "'"}


def may_hold(text: str, sign: str) -> bool:
    """Whether the text has all the sign's characters. The search for one is many times quicker than that for a word."""
    return all(character in text for character in sign)


def decolour(text: str) -> str:
    """The text without NULs, and without a terminal's colour codes, whether intact or made printable."""
    if "\0" in text:
        text = text.replace("\0", "")
    for escape in _ESCAPES:
        if escape[0] in text:
            text = re.sub(rf"{re.escape(escape)}\[[\d;?]{{0,30}}[A-Za-z]", "", text)
    return text


def restore_characters(text: str) -> str:
    """The text with HTML's entities, curly quotes and invisible characters as the program printed them."""
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    for found, meant in _LOOK_ALIKES.items():
        if found[0] in text:
            text = text.replace(found, meant)
    return text
