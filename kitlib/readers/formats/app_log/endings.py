"""The last exception or signal of a log, which is kept even if no pattern knows its words.

If it speaks of the GPU and nothing else was found, it is a finding. Otherwise it is the source's `ending`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kitlib.case.reasons import Reason
from kitlib.readers.collector import Call
from kitlib.readers.formats.app_log import clues, tracebacks
from kitlib.readers.formats.app_log.clues import CALL, LIBRARY
from kitlib.readers.formats.app_log.prose import is_prose
from kitlib.readers.line_patterns import LinePattern, LineReader, Regex, watches
from kitlib.readers.values import Fields

_LONGEST = 500
_OF_THE_GPU = Regex(
    rf"(?:^|[\s(\['\"`_])(?:CUDA|Cuda|cuda_devices|GPU|NVML|NVRTC|{LIBRARY})(?:$|[\s:,.)\]])"
    rf"|\b(?:{CALL}|cudaSuccess|CUDA_SUCCESS|CudaError|CUDAError|CudaAPIError)\b"
)
_NO_COMPLAINT = re.compile(
    r"(?i)^//|^/\*|[;{\\]$|%[sd]\b|\bno errors?\b|success\W*$|error ?[:=] *0\W*$|^\W*ERROR SUMMARY"
)
_ABORT = re.compile(r"(?i)abort|SIGABRT|signal 6\b")


class _Ending(NamedTuple):
    number: int
    text: str
    calls: list[Call]
    reader: LineReader


def settle(readers: Sequence[LineReader]) -> None:
    """After the last line, decide what becomes of the endings that no error followed."""
    collector = readers[0].collector
    explained_to = max(reader.memory.get("explained_to", 0) for reader in readers)

    def last(sort: str) -> list[_Ending]:
        endings = [reader.memory[sort] for reader in readers if sort in reader.memory]
        unexplained = [ending for ending in endings if ending.number > explained_to]
        return sorted(unexplained, key=lambda ending: ending.number)[-1:]

    for death in _deaths_before_a_timeout(readers):
        _add_finding(death, Reason.RANK_FAILED)
    if collector.has_errors:
        # An abort, a complaint and an exit code are only how a program ends after its error.
        kept = last("exception") + [signal for signal in last("signal") if not _ABORT.search(signal.text)]
    else:
        kept = last("exception") + last("signal")
        about_the_gpu = [ending for ending in last("exception") if _speaks_of_the_gpu(ending.text)]
        for ending in (about_the_gpu + last("complaint of the gpu"))[:1]:
            _add_finding(ending, Reason.UNKNOWN_EXCEPTION)
            kept = [other for other in last("exception") if other.number > ending.number]
        # A sanitizer that saw the program to its end would have said if it had failed.
        if not kept and not collector.has_errors and not collector.source.get("complete"):
            kept = last("complaint")
    if kept:
        collector.source["ending"] = "; ".join(dict.fromkeys(ending.text for ending in kept))


def _deaths_before_a_timeout(readers: Sequence[LineReader]) -> list[_Ending]:
    """The first rank to die before any error, if others then timed out. A rank that times out itself has not died."""
    if not any("timeouts" in reader.memory for reader in readers):
        return []
    silent = [reader for reader in readers if reader.rank is None or "timeouts" not in reader.memory]
    deaths = [reader.memory["early death"] for reader in silent if "early death" in reader.memory]
    return sorted(deaths, key=lambda ending: ending.number)[:1]


def _speaks_of_the_gpu(text: str) -> bool:
    """Python's docstrings list what a function raises as "RuntimeError: If CUDA is not there", which is no crash."""
    return _OF_THE_GPU.search(text) is not None and "Error: If " not in text


def _add_finding(ending: _Ending, reason: Reason) -> None:
    finding = {
        "tool": "app",
        "kind": "other",
        "reason": reason.value,
        "message": ending.text,
        "log_line": ending.number,
        "stack_id": ending.reader.collector.stack_id(reversed(ending.calls)),
    }
    ending.reader.add("findings", clues.origin(ending.text) | finding)


def _keep(reader: LineReader, sort: str, text: str) -> None:
    if reader.collector.is_in_a_bug_report(reader.line.number):
        return
    reader.memory[sort] = _Ending(reader.line.number, text[:_LONGEST], tracebacks.recent_calls(reader), reader)
    if sort in ("exception", "signal") and not reader.collector.has_errors:
        reader.memory["early death"] = reader.memory[sort]


def _ending(sort: str, regex: str) -> LinePattern:
    return watches(regex, lambda reader, fields: _keep(reader, sort, fields.get("said", reader.line.text)))


def _raised(reader: LineReader, fields: Fields) -> None:
    """Below a traceback, an exception may have any name."""
    if tracebacks.recent_calls(reader):
        _keep(reader, "exception", reader.line.text)


def _complaint(reader: LineReader, fields: Fields) -> None:
    if reader.memory.get("explained_to") == reader.line.number:
        return
    text = reader.line.text
    before, _, after = text.partition(reader.matched)
    if not is_prose(before, after) and not _NO_COMPLAINT.search(text):
        _keep(reader, "complaint of the gpu" if _speaks_of_the_gpu(text) else "complaint", text)


_SIGNALS = r"Segmentation fault|Bus error|Illegal instruction|Floating point exception|Trace/breakpoint trap"
_EXCEPTIONS = [
    r"(?:^\W*|[\]:|-] +)(?P<said>[\w.]*\w(?:Error|Exception): \S.*)",
    r"^(?:[\w.]*\w(?:Error|Exception):?|KeyboardInterrupt)$",
    r"(?P<said>(?:terminate called |\bwhat\(\): |Fatal Python error: |Un(?:handled|caught) [Ee]xception[.: ]).*)",
    r"^Exception(?: in thread \"|: \S)|^panic: |^thread '.*panicked at |^called `\w+::\w+\(\)` on",
    r"^ERROR: LoadError: |^Error in \S.* : |: Assertion [`'].* failed\.$",
]
_DEATHS = [
    rf"(?:^|\b\d+ +|: |\]\+? +)(?i:{_SIGNALS}|Aborted|abort|Killed|Terminated)(?:$| +\((?:core|\d)|: \d|  +\S)",
    r"(?i:(?:received|caught|(?:exited|terminated|killed|died) (?:on|by|with)) (?:fatal )?signal):? <?(?:\d|SIG)",
    r"\bSignal \d+ \(SIG|\*\*\* SIG[A-Z]+ |died with <Signals\.|: segfault at |Out of memory: Kill",
    r"\bOOMKilled\b|oom[-_]kill event|(?i:kernel (?:died|crashed|appears to have died))",
    r"^SIG(?:ABRT|SEGV|BUS|ILL|FPE)(?:$|: [a-z])",
]
_COMPLAINTS = [
    r"(?:^\W*|\[|\] +|\d )(?:ERROR|FATAL|CRITICAL|PANIC)\b[\]:! ]+\S",
    r"(?:^\W*|\[)(?i:error|fatal(?: error)?)(?: occurred)?[\]:!] *[\[A-Za-z]|: (?i:internal error) ?: \S",
    rf"\bCheck failed: |(?i:\bassertion) .*\bfailed\b|\b{CALL}(?:\(.*\))? failed",
    rf"^\W*(?:CUDA|{LIBRARY})(?: \w+)? (?i:error|failure)(?::| at| in| =) .*\w",
    r"\bAbort::|^\W*(?i:abort(?:ing)?)[:!]",
    r"(?i:exit(?:ed with)?(?: exit)? ?(?:code|status)) *[:=]? -?[1-9]",
]
PATTERNS = [
    *(_ending("exception", regex) for regex in _EXCEPTIONS),
    watches(r"^(?:[a-z_]\w*\.)+(?:[A-Z]\w+|error)(?::(?: .*)?)?$|^[A-Z][a-z]+(?:[A-Z][a-z]+)+: \S", _raised),
    _ending("signal", "|".join(_DEATHS)),
    watches("|".join(_COMPLAINTS), _complaint),
]
