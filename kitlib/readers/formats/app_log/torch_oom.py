"""The figures in PyTorch's out-of-memory message, whose wording has changed in most releases."""

import re

from kitlib.readers.line_patterns import LineReader, Regex
from kitlib.readers.paste import Line
from kitlib.readers.values import SIZE, Fields

_FIGURES = [
    Regex(regex)
    for regex in (
        rf"(?:allocate|Requested *:) (?P<bytes>{SIZE})",
        r"(?:GPU|on device) (?P<device>\d+)",
        rf"(?P<total_bytes>{SIZE}) total capacity",
        rf"total capaci?ty of (?P<total_bytes>{SIZE}) of",
        rf"(?P<free_bytes>{SIZE}) (?:is )?free",
        rf"(?P<active_bytes>{SIZE}) (?:already allocated|is allocated by)",
        rf"(?P<cached_bytes>{SIZE}) (?:cached|is reserved by PyTorch but)",
        rf"(?P<reserved_bytes>{SIZE}) reserved in total",
        # With the cudaMallocAsync backend
        rf"Currently allocated *: (?P<active_bytes>{SIZE})",
        rf"Device limit *: (?P<total_bytes>{SIZE})",
        rf"Free \(according to CUDA\): (?P<free_bytes>{SIZE})",
    )
]
_GOES_ON = re.compile(r"\b(?:[KMG]iB|bytes|PyTorch|allocated|unallocated|capaci?ty|reserved)\b")
_STARTS_ANEW = re.compile(r"\||Error|out of memory")
_MAX_LINES = 15


class OutOfMemoryMessage:
    """Adds the GPU and the allocator's totals to the collector, on the finding's line."""

    def __init__(self, reader: LineReader, finding: Fields) -> None:
        self._reader = reader
        self._finding = finding
        self._rows: dict[str, Fields] = {}

    def read(self) -> None:
        figures: Fields = {}
        for regex in _FIGURES:
            figures |= regex.search(self._finding["message"]) or {}
        if "more than 1EB" in self._finding["message"]:
            figures["bytes"] = 1 << 60
        self._finding.update({name: figures[name] for name in ("bytes", "device") if name in figures})
        if {"reserved_bytes", "active_bytes"} <= figures.keys():
            figures["cached_bytes"] = max(figures["reserved_bytes"] - figures["active_bytes"], 0)
        if gpu := {name: figures[name] for name in ("total_bytes", "free_bytes") if name in figures}:
            self._put("devices", "gpu", gpu | {"numbering": "cuda"})
        for state in ("active", "cached"):
            if (size := figures.get(f"{state}_bytes")) is not None:
                self._put("allocations", state, {"name": "PyTorch", "state": state, "bytes": size})
        # The cached memory is the last figure. Without it, the message may go on in the next line.
        self._reader.follower = None if "cached" in self._rows else self._take_wrapped

    def _put(self, frame: str, key: str, fields: Fields) -> None:
        if key not in self._rows:
            self._rows[key] = self._reader.add(frame, {"log_line": self._finding["log_line"]})
        self._rows[key] |= fields | {"device": self._finding.get("device")}

    def _take_wrapped(self, line: Line) -> bool:
        is_near = line.number <= self._finding["log_line"] + _MAX_LINES
        if not is_near or _STARTS_ANEW.search(line.text) or not _GOES_ON.search(line.text):
            self._reader.follower = None
            return False
        self._finding["message"] += f" {line.text}"
        self.read()
        return True
