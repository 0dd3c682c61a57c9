"""Adds a program's error, with what the lines before and after it say of it: its stack, place, number and sizes."""

from typing import NamedTuple

from kitlib.case.reasons import Reason
from kitlib.readers import api_errors
from kitlib.readers.formats.app_log import clues, tracebacks
from kitlib.readers.formats.app_log.clues import AMOUNT, CALL, FILE, LIBRARY, LINE
from kitlib.readers.line_patterns import LineReader, watches
from kitlib.readers.values import SIZE, Fields

_GPU_MEMORY = ("free_bytes", "total_bytes")
_SIZES = {"bytes", *_GPU_MEMORY}
_FIELD_REACH = 4
"""Lines from one field of an error's block to the next, or to its message."""


class _Pending(NamedTuple):
    """What was said of an error that is still to come."""

    fields: Fields
    due_by: int
    is_about_cuda: bool


def add_error(reader: LineReader, fields: Fields) -> Fields:
    earlier = _pending(reader).fields
    reader.memory.pop("pending", None)
    if "line" in fields:
        earlier = {name: value for name, value in earlier.items() if name not in ("file", "line", "function")}
    own = {name: value for name, value in fields.items() if name not in _GPU_MEMORY}
    if reader.rank is not None:
        own["process_rank"] = reader.rank
    was_pinning = any("pin_memory" in (call.function or "") for call in tracebacks.recent_calls(reader)[-1:])
    stack_id = tracebacks.take_stack(reader)
    finding = reader.add("findings", {"tool": "app", "kind": "api_error", "stack_id": stack_id} | earlier | own)
    if finding["kind"] == "out_of_memory":
        reader.memory["ran_out"] = True
        if was_pinning:
            finding["reason"] = Reason.PINNED_MEMORY.value
    reader.memory["gpu"] = None
    extend_error(reader, {name: fields[name] for name in _GPU_MEMORY if name in fields})
    return finding


def recent_error(reader: LineReader, within: int) -> Fields | None:
    """The last error, if it was last spoken of within so many of the process's lines."""
    is_recent = "error_at" in reader.memory and reader.lines_read - reader.memory["error_at"] <= within
    return reader.latest["findings"] if is_recent else None


def extend_error(reader: LineReader, fields: Fields) -> None:
    """Fill the last error's gaps. The GPU's figures become a row of `devices` on the error's line."""
    finding = reader.latest["findings"]
    finding.update(
        {name: value for name, value in fields.items() if name not in _GPU_MEMORY and finding.get(name) is None}
    )
    api_errors.complete(finding)
    if figures := {name: fields[name] for name in _GPU_MEMORY if name in fields}:
        if not reader.memory["gpu"]:
            row = {"numbering": "cuda", "device": finding.get("device"), "log_line": finding["log_line"]}
            reader.memory["gpu"] = reader.add("devices", row)
        reader.memory["gpu"].update(figures | reader.memory["gpu"])
    reader.memory["error_at"] = reader.lines_read
    if finding["severity"] == "error":
        reader.memory["explained_to"] = reader.line.number


def expects_cuda_error(reader: LineReader) -> bool:
    """Whether a heading such as "CUDA Error:" has just announced one."""
    return _pending(reader).is_about_cuda


def _pending(reader: LineReader) -> _Pending:
    pending = reader.memory.get("pending")
    return pending if pending and reader.lines_read <= pending.due_by else _Pending({}, 0, False)


def _field(reader: LineReader, fields: Fields) -> None:
    """A line that holds one field belongs to the error above it, unless that has the field or another was announced."""
    if recent_error(reader, within=0):
        return
    pending = _pending(reader)
    finding = None if pending.due_by else recent_error(reader, _FIELD_REACH)
    if fields.keys() & _SIZES:
        if finding and finding["kind"] == "out_of_memory" and not clues.ON_THE_HOST.search(finding["message"]):
            extend_error(reader, fields)
    elif finding and all(finding.get(name) is None for name in fields):
        extend_error(reader, fields)
    else:
        due_by = reader.lines_read + _FIELD_REACH
        reader.memory["pending"] = pending._replace(fields=pending.fields | fields, due_by=due_by)


def _figures(reader: LineReader, fields: Fields) -> None:
    """A line of several named sizes."""
    if sizes := clues.sizes(reader.line.text):
        _field(reader, sizes)


def _heading(reader: LineReader, fields: Fields) -> None:
    """A line that says that something failed, and perhaps where, before the line that says what."""
    if not recent_error(reader, within=0):
        origin = clues.origin(reader.line.text)
        reach = 1 if origin else _FIELD_REACH
        reader.memory["pending"] = _Pending(origin, reader.lines_read + reach, is_about_cuda="about" in fields)


def _afterword(reader: LineReader, fields: Fields) -> None:
    """A line that says where the error above it was raised."""
    finding = recent_error(reader, within=1)
    if finding and "line" not in finding:
        extend_error(reader, clues.place(reader.line.text))


_IS = r" *[:=] *"
PATTERNS = [
    watches(
        rf"^\W*(?i:(?:source |in )?file(?: ?name)?|location){_IS}{FILE}"
        rf"(?:(?::| \(line |,? +(?i:line)[:= ]+){LINE})?",
        _field,
    ),
    watches(
        r"(?:^\W*|: )(?i:(?:(?:fatal )?error(?: occurr?ed)?|occurr?ed) (?:in|at) (?:file )?)"
        rf"""['"]?{FILE}['"]?(?::|,? (?:at |in |on )?line ){LINE}\W*$""",
        _field,
    ),
    watches(rf"^In file {FILE}:{LINE}$", _field),
    watches(rf"^\W*(?i:(?:in |at )?line(?: ?(?:no|number))?){_IS}{LINE}\W*$", _field),
    watches(rf"^\W*(?i:error[ _](?:code|number)){_IS}(?P<error_code>[1-9]\d{{0,2}})\W*$", _field),
    watches(rf"^\W*(?i:in )?(?i:function){_IS}(?P<function>[\w:]+?)(?::\d+|\(.*\))?$", _field),
    watches(rf"^\W*(?i:call|api|expr|expression|statement){_IS}(?P<api>{CALL})", _field),
    watches(rf"^\W*(?i:request(?:ed)?[ _]?(?:size|memory|bytes|space)?){_IS}(?P<bytes>{AMOUNT})\W*$", _field),
    watches(rf"^\W*(?i:(?:free|available)(?: (?:gpu |device )?memory)?){_IS}(?P<free_bytes>{AMOUNT})\W*$", _field),
    watches(rf"^\W*(?i:total(?: (?:gpu |device )?memory)?){_IS}(?P<total_bytes>{AMOUNT})\W*$", _field),
    watches(rf"^\W*(?:[A-Za-z][\w ()]*{_IS}(?:{SIZE})[\s,;.|]*)+$", _figures),
    watches(
        rf"^\W*(?:[\w ]+: )?(?P<about>(?i:cuda|{LIBRARY}))(?: \w+)? (?i:error|failure|failed)(?:\W*$|.*{FILE})",
        _heading,
    ),
    watches(r"(?:^|: )(?P<about>CUDA) (?i:error|exception):$", _heading),
    watches(rf"^thread '.*'(?: \(\d+\))? panicked at {FILE}:{LINE}:\d+:$", _heading),
    watches(
        rf"^\W*(?:at|in):? {FILE}(?::|,? line ){LINE}\W*$|: Assertion .*(?:cudaSuccess|_SUCCESS).* failed", _afterword
    ),
]
