"""Julia's stack traces, which follow their error.

A frame's number looks like MPICH's label of a process, and since Julia 1.6 its place is on a second line. So each trace
is put on one line before the text is parted by its labels.
"""

import re

from kitlib.readers.collector import Call
from kitlib.readers.formats.app_log.nearby import recent_error
from kitlib.readers.line_patterns import LinePattern, LineReader
from kitlib.readers.values import Fields, integer

_HEADING = "Stacktrace:"
_BETWEEN_FRAMES = " ← "
_REACH = 6
_PREFIX = r"\s{1,100}+[^\n]{0,80}?"
_FRAME = re.compile(
    rf"{_PREFIX}\[\d{{1,4}}\] (?P<function>[^\n]{{1,5000}}?)(?: at |{_PREFIX}@ (?:[A-Za-z][\w.]{{0,80}} )?)"
    r"(?P<place>[^\n]{1,300}?:\d+)[^\n]*"
)
_ON_ONE_LINE = re.compile(r"(?P<function>.{1,5000}?) at (?P<file>.{1,300}):(?P<line>\d+)")


def join_frames(text: str) -> str:
    """Move each trace's frames onto its heading, and leave empty lines in their place."""
    first, *traces = text.split(_HEADING)
    return _HEADING.join([first, *map(_joined, traces)])


def _joined(text: str) -> str:
    frames = []
    end = 0
    while frame := _FRAME.match(text, end):
        # Most of a frame is its arguments' types.
        frames.append(f"{_BETWEEN_FRAMES}{frame['function'].partition('(')[0] or '(anonymous)'} at {frame['place']}")
        end = frame.end()
    return "".join(frames) + "\n" * text.count("\n", 0, end) + text[end:]


def _trace(reader: LineReader, fields: Fields) -> None:
    error = recent_error(reader, _REACH)
    if error and error["stack_id"] is None:
        frames = filter(None, map(_ON_ONE_LINE.fullmatch, reader.matched.split(_BETWEEN_FRAMES)[1:]))
        calls = (Call("host", frame["function"], frame["file"], integer(frame["line"])) for frame in frames)
        error["stack_id"] = reader.collector.stack_id(calls)


PATTERNS = [LinePattern(f"{_HEADING}{_BETWEEN_FRAMES}.*", _trace)]
