"""What XLA prints when a compiled function does not fit: the total that it needs at once, and its largest buffers."""

from kitlib.case.reasons import Reason
from kitlib.readers.collector import Call
from kitlib.readers.formats.app_log.nearby import add_error, recent_error
from kitlib.readers.line_patterns import LinePattern, LineReader
from kitlib.readers.values import SIZE, Fields

_REACH = 12


def _heading(reader: LineReader, fields: Fields) -> None:
    """A paste may start at any of the headings, and XLA prints them only for a failure."""
    finding = recent_error(reader, _REACH)
    if not finding or finding["kind"] != "out_of_memory":
        finding = add_error(
            reader, {"kind": "out_of_memory", "message": "XLA listed its buffers, as it does when it fails"}
        )
    if finding.get("reason") != Reason.COMPILED_FUNCTION:
        finding["reason"] = Reason.COMPILED_FUNCTION.value
        reader.memory["xla"] = {"finding": finding}
    reader.memory["error_at"] = reader.lines_read


def _add(reader: LineReader, row: Fields) -> Fields:
    finding = reader.memory["xla"]["finding"]
    return reader.add(
        "allocations", row | {"state": "active", "device": finding.get("device"), "log_line": finding["log_line"]}
    )


def _total(reader: LineReader, fields: Fields) -> None:
    if "xla" in reader.memory and "bytes" in fields:
        reader.memory["xla"]["rest"] = _add(reader, {"name": "XLA's other buffers"} | fields)


def _number(reader: LineReader, fields: Fields) -> None:
    if "xla" in reader.memory:
        reader.memory["xla"]["size_due"] = reader.lines_read + 1


def _size(reader: LineReader, fields: Fields) -> None:
    dump = reader.memory.get("xla", {})
    if dump.get("size_due") == reader.lines_read and "bytes" in fields:
        dump["buffer"] = _add(reader, fields | {"requested_bytes": fields["bytes"]})
        if rest := dump.get("rest"):
            rest["bytes"] = max(rest["bytes"] - fields["bytes"], 0)


def _buffer(reader: LineReader) -> Fields | None:
    dump = reader.memory.get("xla", {})
    return dump.get("buffer") if reader.lines_read <= dump.get("size_due", 0) + 4 else None


def _operator(reader: LineReader, fields: Fields) -> None:
    if buffer := _buffer(reader):
        buffer["stack_id"] = reader.collector.stack_id([Call("host", **fields)])


def _shape(reader: LineReader, fields: Fields) -> None:
    if buffer := _buffer(reader):
        buffer |= fields


PATTERNS = [
    LinePattern(r"BufferAssignment (?:OOM Debugging\.|stats:)$|^Peak buffers:$", _heading),
    LinePattern(rf"^total allocation: +(?P<bytes>{SIZE})", _total),
    LinePattern(r"^Buffer \d+:$", _number),
    LinePattern(rf"^Size: (?P<bytes>{SIZE})$", _size),
    LinePattern(
        r'^Operator: (?:op_type="[^"]*" )?op_name="(?P<function>[^"]*)"'
        r'(?: source_file="(?P<file>[^"]+)" source_line=(?P<line>\d+))?.*',
        _operator,
    ),
    LinePattern(r"^(?:Entry Parameter Subshape|Shape): (?P<name>\(?\w+\[.*)", _shape),
]
