"""The text of compute-sanitizer and cuda-memcheck: lines in, records out."""

import re

from kitlib.readers.collector import Collector
from kitlib.readers.formats.sanitizer import printed_places
from kitlib.readers.formats.sanitizer.finding_record import SanitizerRecord
from kitlib.readers.formats.sanitizer.meanings import INSIDE_A_RECORD, meaning
from kitlib.readers.paste import Line
from kitlib.readers.values import Fields

_MARK = "========="
_ANY_MARK = re.compile(rf'{_MARK}(?<!={_MARK})(?: |$|(?=[`"\\<]))')
# The ends of a JSON string, a code span and a table's cell.
_QUOTE_ENDINGS = ('\\n",', '\\n"', "```", "`", "<br>", "<br/>", " |")
# Lines that no other program prints, and so are known even where a paste has lost the marks.
_UNMISTAKABLE = re.compile(
    r"(?:Invalid|Uninitialized) [\\_*]*(?:global|shared|local)[\\_*]* (?:\w+ ){1,2}of size"
    r"|Program hit (?:cuda|CUDA|error \d)|Barrier error detected|Leaked [\d,]+ bytes at|Host API memory access"
    r"|(?:\w+: ?)?(?:Race reported between|(?:\(Warp Level Programming\) )?Potential [RAW]{3} hazard)"
    r"|(?:COMPUTE-SANITIZER|CUDA-MEMCHECK)$|RACECHECK SUMMARY|ERROR SUMMARY: \d+ errors?$"
    r"|(?:Error: )?(?:Target application (?:returned an error|terminated before)|No attachable process found)"
    r"|Warning: .{0,200}compute-sanitizer will be disabled"
)


class Sanitizer:
    """Reads what the sanitizer printed for one process."""

    def __init__(self, collector: Collector, rank: int | None) -> None:
        self._collector = collector
        self._rank = rank
        self._format_name: str | None = None
        """Set once a line is known to be a sanitizer's."""
        self._record: SanitizerRecord | None = None
        self._launch: Fields | None = None
        self._frames: list[tuple[str, str]] = []
        self._stacks: dict[tuple[tuple[str, str], ...], tuple[int | None, str | None]] = {}
        self._open_runs = 0
        self._totals: list[int] = []
        self._after_blank = True
        self._indents_details = False
        self._marks_lost = False
        self._last_unmarked: Line | None = None

    def take(self, line: Line) -> str:
        """Read the sanitizer's part of a line, and return the program's own part."""
        number, text, cut, _ = line
        if _MARK in text and not _is_title(text):
            own, *parts = _ANY_MARK.split(text)
            for index, part in enumerate(parts, 1):
                self._read(number, _unquote(part.rstrip()), cut and index == len(parts))
                self._marks_lost = False
                self._last_unmarked = None
            return own
        bare = text.lstrip("= ")
        if _UNMISTAKABLE.match(bare) or (self._marks_lost and self._goes_on(bare)):
            self._read(number, bare, cut)
            self._marks_lost = True
            return ""
        self._last_unmarked = line
        return text

    def _goes_on(self, text: str) -> bool:
        """Whether a line without the mark is the sanitizer's, as the one before it was."""
        role, fields = meaning(text)
        # The tool's failures are in everyday words, such as "Failed to".
        is_a_fault = role == "header" and fields["kind"] != "tool_error"
        return role in INSIDE_A_RECORD or (is_a_fault and self._open_runs > 0)

    def close_record(self) -> None:
        record = self._record
        frames = tuple(self._frames)
        self._record = None
        self._launch = None
        self._frames = []
        if record is None or self._format_name is None:
            return
        if frames not in self._stacks:
            stack = printed_places.stack(frames)
            device_functions = [call.function for call in stack if call.side == "device"]
            self._stacks[frames] = self._collector.stack_id(stack), device_functions[-1] if device_functions else None
        record.finding["stack_id"], kernel = self._stacks[frames]
        record.add_to(self._collector, kernel)

    def finish(self) -> None:
        """Close the last record, and say whether every run reached its summary."""
        self.close_record()
        if self._format_name:
            self._collector.recognise(self._format_name)
            self._collector.note_end(complete=bool(self._totals) and not self._open_runs)
        if self._totals:
            source = self._collector.source
            source["declared_errors"] = source.get("declared_errors", 0) + sum(self._totals)

    def _read(self, number: int, indented: str, cut: bool) -> None:
        text = indented.lstrip()
        after_blank = self._after_blank
        self._after_blank = not text
        if not text:
            return
        role, fields = meaning(text, cut)
        is_indented = indented.startswith("  ")
        if role in INSIDE_A_RECORD:
            if role == "place" and (after_blank or not self._record):
                self._recover_header()
            self._indents_details = is_indented
            self._add_to_record(role, fields)
        elif cut and is_indented and self._record and not after_blank:
            return  # What is left of a detail may look like a header, as "Uninitialized acc" does.
        elif role != "unknown":
            self._format_name = self._format_name or "compute-sanitizer"
            self._begin(number, text, role, fields, cut)
        elif cut and self._format_name:
            # What is left of the line may have been the start of a record, or of another run.
            self._collector.note_end(complete=False)
        else:
            is_detail = is_indented or not (after_blank or self._indents_details)
            if is_detail and self._record:
                self._record.remarks.append(text)
            elif not (is_detail and self._launch):
                self._begin(number, text, "header", fields, cut)

    def _recover_header(self) -> None:
        """A record's details have no header. It may be the line before, without its mark."""
        self.close_record()
        if line := self._last_unmarked:
            text = line.text.lstrip("= ")
            role, fields = meaning(text)
            if role == "header":
                self._begin(line.number, text, role, fields, cut=False)

    def _begin(self, number: int, text: str, role: str, fields: Fields, cut: bool) -> None:
        self.close_record()
        if role == "header":
            self._record = SanitizerRecord({"message": text, "log_line": number, "process_rank": self._rank} | fields)
            if fields["kind"] not in ("tool_error", "other"):
                # A run is under way, even if its banner was not pasted.
                self._open_runs = max(self._open_runs, 1)
        elif role == "launch":
            self._launch = self._collector.add("launches", {"log_line": number})
        elif role == "failed exit":
            self._collector.failed_exit = text
        elif role == "banner":
            self._format_name = text.lower()
            self._collector.restarts.append(number)
            self._open_runs += 1
        # Cut short, "ERROR SUMMARY: 9 errors were not printed" looks like a second total.
        elif role == "summary" and not (cut and self._totals and not self._open_runs):
            self._totals.append(fields.get("declared_errors", 0))
            self._open_runs = max(self._open_runs - 1, 0)

    def _add_to_record(self, role: str, fields: Fields) -> None:
        if role == "launch detail" and self._launch:
            self._launch |= fields
        if not self._record:
            return
        self._format_name = self._format_name or "compute-sanitizer"
        if role == "frame" and "text" in fields:
            self._frames.append((fields["side"], fields["text"]))
        elif role == "module" and self._frames and "] in" not in self._frames[-1][1]:
            side, text = self._frames[-1]
            self._frames[-1] = side, f"{text} in {fields.get('module', '')}"
        elif role == "side":
            self._record.add_side(fields)
        elif role in ("place", "detail"):
            self._record.add_detail(fields)


def _unquote(text: str) -> str:
    if not text.endswith(_QUOTE_ENDINGS):
        return text
    return text.removesuffix(next(filter(text.endswith, _QUOTE_ENDINGS)))


def _is_title(text: str) -> bool:
    """Whether the line is a title between two rules, as pytest prints them."""
    return text.endswith("==") and text.rstrip("=").endswith(" ") and text.count(f"{_MARK} ") == 1
