"""What a line says beside its error: the place, the call, the GPU and the sizes. Each may stand anywhere in it."""

import re

from kitlib.readers.interpretation import PINNED
from kitlib.readers.line_patterns import Regex
from kitlib.readers.values import SIZE, Fields

ERROR = "§"
"""Stands in a line where the error's name or message was."""

_EXTENSION = r"\.(?:cu|cuh|cpp|cc|cxx|c|C|h|hh|hpp|hxx|inl|inc|[fF]90|F|fpp|cuf|rs|go|jl)\b"
FILE = rf"""(?P<file>(?:\b[A-Za-z]:[\\/][^:<>"]*?|[^\s:=<>()\[\]'"`,{ERROR}]+){_EXTENSION})"""
LINE = r"(?P<line>\d+)"
_LIBRARIES = "cublas|cudnn|cufft|cusparse|cusolver|curand|nccl"
LIBRARY = f"(?i:{_LIBRARIES})"
CALL = rf"(?:cu(?:da)?|{_LIBRARIES})(?:[ABCF-RT-Z][a-z0-9]|D[a-z]|E[vx]|S[a-z])\w+"
AMOUNT = rf"{SIZE}|\d{{7,}}\b"
"""A size. With no unit, only a long number is surely bytes."""

_LINE_IS = r"\b(?i:line)(?:[:= ] ?#?)"
# A logger puts its own place, which ends in "]", before every message.
_PLACE = rf"""{FILE}['">]?(?:: ?| ?\(| |[ ,;(]+(?i:at |in |on )?{_LINE_IS}){LINE}\b(?:[^\].]|\.?$|\. )"""
_ANY_PLACE = rf"{_EXTENSION}:\d+:"
# The surest first. A line may also have the place of the logger or the handler that printed it.
_PLACES = [
    Regex(rf"""\b(?i:file)[:= ] ?['"]?{FILE}.{{0,300}}?{_LINE_IS}{LINE}"""),
    Regex(rf"\[{FILE}::(?P<function>[^\]]+)::{LINE}\]"),
    Regex(rf"{FILE}:{LINE}\] Check failed"),
    Regex(rf"""\b(?:at|in):? +['"]?{_PLACE}"""),
    Regex(rf"{ERROR}.*?{_PLACE}"),
    Regex(rf"{_ANY_PLACE}.*?[\s\[(]{_PLACE}"),
    Regex(_PLACE),
    Regex(rf"what\(\): .*\[{FILE}:{LINE}\]"),  # No logger writes inside an exception's text.
    Regex(rf"{FILE}, (?P<function>[\w:]+)(?:\(\))?, {_LINE_IS}{LINE}"),
    Regex(rf"""{_LINE_IS}{LINE}(?: (?:in|of) (?:file )?['"]?{FILE})?"""),
    Regex(rf"^F(?:\d{{4,8}} [\d:.]+ +\d+)? {FILE}:{LINE}\]"),  # glog's fatal line is where the program stopped.
]
_NUMBER = r"0?(?P<error_code>\d{1,4})"
_NUMBER_ENDS = r"(?:[^\w.-]|\.?$|\. )"
_CODES = [
    Regex(rf"(?:Success|SUCCESS)\)? \({_NUMBER} vs\. 0\)"),
    Regex(
        r"(?i:\b(?:error|code|err|failure|status|cudaError_t|CUresult)(?:[ _]no\.?| number)?)"
        rf"[ =:#(]+{_NUMBER}{_NUMBER_ENDS}"
    ),
    Regex(rf"(?::|returned|failed) \({_NUMBER}\)"),
    Regex(rf"{ERROR} ?[(\[] ?{_NUMBER} ?[)\]]"),
    Regex(rf"(?:: |\(){_NUMBER}[,:]? {ERROR}"),
    Regex(rf"\b{CALL}(?:\(.*\))? (?:returned|failed with|failed:) {_NUMBER}(?:\.?$|[,:)]| (?:at|in) )"),
]
_CALL = Regex(rf"\b(?P<api>{CALL})")
_NOT_A_CALL = re.compile(
    r"\b(?:\w+(?:Success|_t|Check|SafeCall)|nccl\w+Error|ncclInvalid\w+|cuS(?:olver|parse))\b"
    rf"|\b\w++(?={_EXTENSION})|(?<=[\\/])\w++(?=[\\/])"  # the name of a file or a folder
)
_DEVICE = Regex(r"(?:(?i:\b(?:gpu|device))[ #:=]{1,2}|\bGPU|\bon device '?cuda:)(?P<device>\d{1,2})(?:[^\w.]|\.?$|\. )")
_RANK = Regex(r"\[Rank (?P<process_rank>\d{1,6})\]")

_REQUESTS = [
    Regex(rf"(?i:allocat(?:e|ing|ion of)|\w*alloc\w*|request(?:ed|ing)?(?: for| of)?)[:= (]+(?P<bytes>{SIZE})"),
    Regex(rf"(?i:request(?:ed)?[ _]?(?:size|memory|bytes|space)(?: of)?|size(?: of)?)[:= (]+(?P<bytes>{AMOUNT})"),
    Regex(rf"(?i:memory) \((?P<bytes>{SIZE})\) could not"),
    Regex(rf"(?i:alloc\w*)(?:\(\))?(?: \w+){{0,4}} of (?P<bytes>{SIZE})"),
    Regex(rf"(?P<bytes>{SIZE}) (?:requested|(?:required|needed)(?:$|[,.;)]))"),
    Regex(rf"\b(?i:(?:requir(?:ed|es)|need(?:ed|s)?)(?: (?:size|memory))?)[:= ]+(?P<bytes>{SIZE})"),
    Regex(r"(?i:alloc\w*)\((?:[^()]*[ ,])?(?:n|num_)?bytes ?[=:] ?(?P<bytes>\d+) ?[,)]"),
]
_MEMORY = r"(?: (?:gpu |device )?mem(?:ory)?)?"
_GPU_MEMORY = [
    Regex(rf"\b(?i:(?:free|available){_MEMORY}(?: is(?: only)?)?)[:= ]+(?P<free_bytes>{SIZE})"),
    Regex(rf"(?P<free_bytes>{SIZE}) (?:is )?(?:free|available)(?:$|[,.;)]| of| out of| on)"),
    Regex(rf"\b(?i:total{_MEMORY})[:= ]+(?P<total_bytes>{SIZE})"),
    Regex(rf"(?P<total_bytes>{SIZE}) total(?:$|[,.;)])"),
]
ON_THE_HOST = re.compile(
    r"(?i)pinned|page-locked|\bhost\b|Host(?:Alloc|Register)|AllocHost|MallocHost|\bcpu|CPUAlloc"
    r"|Kill(?:ed)? process|Errno 12|lang\.OutOfMemoryError|for an array with shape"
)
_OF_A_POOL = re.compile(r"(?i)pool|arena|heap")


def place(line: str) -> Fields:
    return _first(_PLACES, line)


def error_code(line: str) -> Fields:
    return _first(_CODES, line)


def origin(line: str) -> Fields:
    """The place, call, GPU and rank."""
    return place(line) | _first([_CALL], _NOT_A_CALL.sub("", line)) | _first([_DEVICE], line) | _first([_RANK], line)


def sizes(line: str) -> Fields:
    """The request that failed, and the GPU's free and total memory."""
    if PINNED.search(line):
        return _first(_REQUESTS, line)
    if ON_THE_HOST.search(line):
        return {}
    found = _first(_REQUESTS, line)
    # A pool's free memory is not the GPU's.
    for regex in [] if _OF_A_POOL.search(line) else _GPU_MEMORY:
        found = (regex.search(line) or {}) | found
    return found


def _first(regexes: list[Regex], line: str) -> Fields:
    return next(filter(None, (regex.search(line) for regex in regexes)), {})
