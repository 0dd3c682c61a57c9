"""Finds the XML and JSON documents in a text, with or without prose round them."""

import json
import re

from kitlib.errors import ReadError
from kitlib.readers import input_limits
from kitlib.readers.collector import Collector
from kitlib.readers.formats import all_formats
from kitlib.readers.formats.sanitizer import saved_xml
from kitlib.readers.line_patterns import Json
from kitlib.readers.paste import may_hold
from kitlib.readers.paste.json_logs import KEY_OF_A_FORMAT

_ENTITY = "<!ENTITY"
_JSON_START = re.compile(r'^[ \t]*+(?=\{\s*+"|\[\s*+[{\[])', re.MULTILINE)
_FENCED_ROWS = re.compile(r"```(?:json)?\s*+\[\s*+\[")
"""A list of lists, such as a memory timeline, has no key to be found by."""
_JSON_KEYS = re.compile(KEY_OF_A_FORMAT)


def read(text: str, collector: Collector) -> str:
    """Read the documents, and return the text with empty lines in their place."""
    if may_hold(text, _ENTITY) and _ENTITY in text:
        collector.skip("XML that declares entities is refused")
        if saved_xml.OPEN in text:
            collector.note_end(complete=False)
    elif may_hold(text, saved_xml.OPEN):
        text = saved_xml.read(text, collector)
    has_key = '"' in text and _JSON_KEYS.search(text)
    if has_key or _JSON_START.match(text) or ("`" in text and _FENCED_ROWS.search(text)):
        text = _read_json(text, collector)
    return text


def _read_json(text: str, collector: Collector) -> str:
    kept = []
    position = 0
    number = 1
    false_starts = 0
    while false_starts < input_limits.MAX_FALSE_STARTS and (found := _JSON_START.search(text, position)):
        start = found.end()
        number += text.count("\n", position, start)
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
        except RecursionError:
            collector.skip(f"the JSON at line {number} is past the limit of nesting")
            end = text.find("\n", start) + 1 or len(text)
            value = None
            false_starts += 1
        except ValueError as error:
            end = getattr(error, "pos", len(text))
            if _JSON_KEYS.search(text, start, end):
                problem = f"its JSON is damaged or cut short ({error})"
                if end - start > len(text) // 2:
                    raise ReadError(problem) from error
                collector.skip(problem)
            value = None
            false_starts += 1
        lines = text.count("\n", start, end)
        is_read = value is not None and _read_document(Json(value, number, end - start), collector)
        kept.append(text[position:start] + "\n" * lines if is_read else text[position:end])
        position = end
        number += lines
    return "".join(kept) + text[position:] if kept else text


def _read_document(document: Json, collector: Collector) -> bool:
    try:
        return any(known.read_json(document, collector) for known in all_formats() if known.read_json)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ReadError(f"the JSON at line {document.line_number} is not laid out as expected ({error!r})") from error
