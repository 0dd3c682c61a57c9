"""Where the output of nvidia-bug-report.sh starts and ends. Other formats read what is in it."""

import sys

from kitlib.readers.line_patterns import Format, LinePattern, LineReader
from kitlib.readers.values import Fields


def _start(reader: LineReader, fields: Fields) -> None:
    _end(reader, fields)
    reader.collector.recognise(reader.format_name)
    reader.collector.bug_reports.append(range(reader.line.number, sys.maxsize))


def _end(reader: LineReader, fields: Fields) -> None:
    reports = reader.collector.bug_reports
    if reports and reader.line.number in reports[-1]:
        reports[-1] = range(reports[-1].start, reader.line.number)


_PATTERNS = [
    LinePattern(r"^Start of NVIDIA bug report log file|^nvidia-bug-report\.sh Version: ", _start),
    LinePattern(r"^End of NVIDIA bug report log file", _end),
]

FORMAT = Format("nvidia-bug-report", _PATTERNS)
