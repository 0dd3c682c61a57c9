"""What `compute-sanitizer --xml` saves. Its `text` elements repeat the text format's headers."""

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from kitlib.errors import ReadError
from kitlib.readers import input_limits
from kitlib.readers.collector import Call, Collector
from kitlib.readers.formats.sanitizer import meanings
from kitlib.readers.formats.sanitizer.finding_record import SanitizerRecord
from kitlib.readers.values import Fields, convert, integer

OPEN = "<ComputeSanitizerOutput"
_CLOSE = "</ComputeSanitizerOutput>"

# Column -> its places in a record.
_PLACES = {
    "severity": ["level"],
    "space": ["what/space"],
    "access": ["what/direction"],
    "bytes": ["what/size", "what/accessSize", "what/unused"],
    "address": ["what/address", "what/common/address"],
    "alloc_address": ["what/allocation/address"],
    "alloc_bytes": ["what/allocation/size"],
    "api": ["what/api"],
    "error_code": ["what/result"],
    "wording": ["what/message"],
}
# For a record whose text is not a known header.
_KINDS = {
    "Precise": ("memcheck", "invalid_access"),
    "Imprecise": ("memcheck", "hardware_exception"),
    "Api": ("memcheck", "api_error"),
    "Leak": ("memcheck", "leak"),
    "Initcheck": ("initcheck", "uninitialized_read"),
    "InitcheckApiError": ("initcheck", "uninitialized_read"),
    "UnusedMemory": ("initcheck", "unused_memory"),
    "Analysis": ("racecheck", "race"),
    "Hazard": ("racecheck", "race"),
    "Synccheck": ("synccheck", "barrier"),
}


def read(text: str, collector: Collector) -> str:
    """Read each document in the text, and return the text with empty lines in their place."""
    kept = []
    position = 0
    number = 1
    while (start := text.find(OPEN, position)) >= 0:
        number += text.count("\n", position, start)
        following = text.find(OPEN, start + 1)
        end = len(text) if following < 0 else following
        empty = text.startswith(("/>", " />"), start + len(OPEN))
        closed = text.find("/>" if empty else _CLOSE, start, end)
        end = end if closed < 0 else text.index(">", closed) + 1
        collector.note_end(complete=closed >= 0)
        collector.restarts.append(number)
        try:
            for line, record in _records(text, start, end, number):
                collector.recognise("sanitizer-xml")
                _read_record(record, line, collector)
            collector.recognise("sanitizer-xml")
        except ReadError as error:
            collector.skip(str(error))
            collector.note_end(complete=False)
            if closed < 0:
                # What follows the last record is some other text.
                end = max(text.rfind("</record>", start, end), start + len(OPEN))
        lines = text.count("\n", start, end)
        kept.append(text[position:start] + "\n" * lines)
        position = end
        number += lines
    return "".join(kept) + text[position:] if kept else text


def _records(text: str, start: int, end: int, number: int) -> Iterator[tuple[int, Element]]:
    """Each record with its line. Fed a record at a time, the parser also gives what survives of a cut one."""
    parser: Any = XMLPullParser(["start", "end"])
    depth = 0
    while start < end:
        following = text.find("<record>", start + 1, end)
        piece = text[start : end if following < 0 else following]
        records = []
        try:
            parser.feed(piece)
            for event, element in parser.read_events():
                depth += 1 if event == "start" else -1
                if depth > input_limits.MAX_NESTING:
                    raise ReadError(f"its XML is past the limit of {input_limits.MAX_NESTING} levels of nesting")
                if depth == 2 and event == "start":
                    records.append(element)
        except ParseError as error:
            raise ReadError(f"its XML is damaged after line {number} ({str(error).partition(':')[0]})") from error
        for record in records:
            if depth < 2 or record.findtext("kind"):
                yield number, record
            record.clear()
        start += len(piece)
        number += piece.count("\n")


def _read_record(element: Element, number: int, collector: Collector) -> None:
    header = (
        element.findtext("what/text") or element.findtext("what/exception") or element.findtext("kind", element.tag)
    )
    header = " ".join(header.split())
    tool, kind = _KINDS.get(element.findtext("kind", ""), ("memcheck", "other"))
    finding = {"tool": tool, "kind": kind, "message": header, "log_line": number}
    role, said = meanings.meaning(header)
    if role == "header":
        finding |= said
    finding |= convert({column: _first(element, places) for column, places in _PLACES.items()})
    finding |= _index(element, "thread", "who/threadIdx") | _index(element, "block", "who/blockIdx")
    finding |= _index(element, "block", "what/common/blockIdx") | _place(element.find("where"))
    error = element.findtext("what/error", "")
    if "misaligned" in error or header.endswith("is misaligned"):
        finding["kind"] = "misaligned_access"
    elif error.startswith(("cudaError", "CUDA_ERROR")):
        finding["error_name"] = error
    if (address := integer(_first(element, ["what/errorAddress", "what/accessAddress"]) or "")) is not None:
        finding["address"] = address

    device = [_call("device", frame) for frame in element.iterfind("deviceStack/frame")]
    host = [_call("host", frame) for frame in element.iterfind("hostStack/frame")]
    finding["stack_id"] = collector.stack_id(device + host)
    remarks = [remark] if (remark := element.findtext("what/type")) and finding["kind"] != "leak" else []
    sides = [_side(side) for side in element.iterfind("what/*") if side.find("where") is not None]
    SanitizerRecord(finding, remarks, sides).add_to(collector, device[-1].function if device else None)


def _first(element: Element, paths: list[str]) -> str | None:
    return next((text.strip() for path in paths if (text := element.findtext(path))), None)


def _index(element: Element, name: str, place: str) -> Fields:
    found = element.find(place)
    return {} if found is None else convert({f"{name}_{axis}": found.findtext(axis) for axis in "xyz"})


def _place(element: Element | None) -> Fields:
    tags = {"function": "func", "file": "path", "line": "line", "pc": "pc"}
    return {} if element is None else convert({column: element.findtext(tag) for column, tag in tags.items()})


def _call(side: str, frame: Element) -> Call:
    return Call(side, module=frame.findtext("module") or None, **_place(frame))


def _side(element: Element) -> Fields:
    fields = convert({"access": _first(element, ["access", "direction"]), "occurrences": element.findtext("count")})
    return fields | _index(element, "thread", "threadIdx") | _place(element.find("where"))
