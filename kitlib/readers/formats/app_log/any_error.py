"""Any error of CUDA or its libraries, in any program's words.

Every program words its checks differently, but all print the same few things. So the pattern only finds a line that may
hold an error; `_identify` tells which error it is, and `clues` look for the rest anywhere in the line.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from kitlib.readers import api_errors
from kitlib.readers.formats.app_log import clues, nearby
from kitlib.readers.formats.app_log.clues import CALL, ERROR, LIBRARY
from kitlib.readers.formats.app_log.prose import is_prose
from kitlib.readers.line_patterns import LinePattern, LineReader, Regex
from kitlib.readers.values import Fields
from kitlib.reference.error_codes import MESSAGES
from kitlib.reference.statuses import LIBRARIES, STATUSES


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text))))


_TEXTS = MESSAGES.keys() - {"no error", "file not found", "wait operation timed out"}
WORDING = f"(?P<wording>(?i:{_any_of(_TEXTS)}))"
_NAMES = (
    r"cudaError[A-Z]\w+|CUDA_ERROR_[A-Z_]+|NVRTC_ERROR_[A-Z_]+"
    r"|CU(?:BLAS|DNN|SPARSE|SOLVER|RAND)_STATUS_(?:[A-RT-Z]|S[A-TV-Z]|SUB)[A-Z_]+|"
) + _any_of(status.name for status in STATUSES if status.library in ("cuFFT", "NCCL"))
_BY_CODE = {(status.library.lower(), status.code): status.name for status in STATUSES}
_BY_MESSAGE = {
    library.lower(): {
        status.message: status.name for status in STATUSES if status.library == library and status.message
    }
    for library in LIBRARIES
}
_NO_MEMORY = (
    r"(?i:out[ _]of[ _](?:gpu |device |video |cuda )?memory|out of vram|OutOfMemory|memory allocation (?:error|fail\w+)"
    r"|(?:not enough|insufficient) (?:\w+ )?(?:gpu|device|video|cuda) memory|could not be allocated"
    r"|(?:not enough|insufficient) memory on (?:the )?(?:gpu|accelerator)"
    r"|(?:fail\w*|unable|cannot|can't|could ?n[o']t)(?: to)? (?:allocate|cudaMalloc|cuMemAlloc)"
    r"|(?:cudaMalloc|cuMemAlloc)\w*(?:\(\))?(?: of \d+ bytes)? failed)"
)
_LIBRARY_FAILED = (
    rf"(?P<library>{LIBRARY})"
    r"(?:(?: \w+)? (?i:error|failure|failed|status)|Error\b|[A-Z]\w+(?:\(.*\))? (?:failed|returned))"
)
_CUDA_FAILED = (
    rf"(?i:\bcuda(?: runtime| driver)?(?: api)? (?:error|failure))|cudaError_t \d|(?:^|: )CU [Ee]rror\b"
    rf"|\b{CALL}(?:\(.*\))? (?:returned|failed)|== cudaSuccess\)? \(\d+ vs"
)

_NAME = Regex(rf"\b(?P<error_name>{_NAMES})")
_WORDING = Regex(WORDING)
_LIBRARY = Regex(rf"\b{_LIBRARY_FAILED}")
_CUDA = Regex(_CUDA_FAILED)
_MEMORY = Regex(_NO_MEMORY)

_MISLEADING = re.compile(
    r"\bcuda(?:Check|Safe|Assert|Try|Error(?:Check|String|Name|Handler))\w*"  # A macro is not a call or an error.
    r"|(?<=Error) Code \d+(?=: [A-Z])"  # TensorRT's codes are its own.
    r"|[=!]= ?(?:cudaError|CUDA_ERROR_|CU[A-Z]+_STATUS_(?!SUCCESS))\w+"  # A check names what it would have allowed.
)
_INTRODUCES = re.compile(
    r"""(?i)(?:^|[:()=\[\]'",;<>|*!-]|\b(?:returned|with|error|status|code|failed|failure|results in|due to|\d+))\s*$"""
)
_A_FAILURE = re.compile(
    rf"(?i:err|fail|assert|exception|abort|fatal|return|what\(\)|\.(?:cu|cpp)\b|could ?n[o']t|cannot|unable)"
    rf"|^\W*$|\bcu\w{{1,60}}\(\): {ERROR}"
    rf"|^(?=[\w:]{{0,100}}?(?:\w::|[a-z][A-Z]|\(\)))[\w:]{{1,100}}(?:\(\))?:\s+{ERROR}\.?$"  # as perror prints it
)
_A_LIST = re.compile(r"\W*(?:,|or|and) \W?(?:cudaError|CU[A-Z]+_|nccl[A-Z])")
_EVERYDAY_WORDS = re.compile(
    r"(?i)out of memory|invalid argument|\w+ error|operation not|feature not|device not|resource|array is"
)
_ABOUT_CUDA = re.compile(
    r"(?i:cuda|\.cuh?\b|thrust|device (?:vector|memory)|gpu(?:assert|err| ?#?\d| api| error|_?check))|\bcu[A-Z]"
)
_ABOUT_A_GPU = re.compile(r"(?i:cuda|gpu|vram|\.cuh?\b|device (?:memory|vector)|on device|video memory)|\bcu[A-Z]")
_OF_ANOTHER_MAKE = re.compile(r"\b(?:hip[A-Z]|HIP\b|ROCm|Vulkan|vk[A-Z]|OpenCL|cl[A-Z]|MPS backend|Metal|SYCL)")
_NO_FAILURE = re.compile(r"(?i)\b(?:info|debug|warn(?:ing)?|retry\w*|falling back|may|might|if you|to avoid)\b")
_A_HEADING = re.compile(rf"(?i:error|fatal|exception|what\(\)|assert|abort)|^\W*{ERROR}|: *{ERROR}|\[E\]")
_RAISED = re.compile(rf"\wError: (?:CUDA|{LIBRARY}) error\b.")
_UNCAUGHT = "what()"


def failed_check(reader: LineReader, fields: Fields) -> None:
    """Add the line's error, unless the line is prose or shows no sign of a failure in CUDA."""
    error = dict(_read(reader.matched, nearby.expects_cuda_error(reader)))
    if not error:
        return
    # A program may say in its own words what the line before has said in CUDA's.
    last = nearby.recent_error(reader, within=6)
    is_in_own_words = error.get("kind") == "out_of_memory"
    if is_in_own_words and last and last["kind"] == "out_of_memory" and _retells(error, last):
        nearby.extend_error(reader, {name: error[name] for name in ("bytes", "free_bytes") if name in error})
    elif _throws_the_last_error(reader, error):
        nearby.extend_error(reader, error)
    else:
        nearby.add_error(reader, error)


def _retells(error: Fields, last: Fields) -> bool:
    return "bytes" not in error or last.get("bytes") is None


def _throws_the_last_error(reader: LineReader, error: Fields) -> bool:
    """A check may print its error and then throw it, so that C++'s `terminate` prints it again."""
    last = nearby.recent_error(reader, within=3)
    if not last or _UNCAUGHT not in reader.line.text or _UNCAUGHT in last["message"]:
        return False
    named = _named(error)
    is_elsewhere = "line" in error and last.get("line") not in (None, error["line"])
    return bool(named.get("error_name")) and named["error_name"] == last.get("error_name") and not is_elsewhere


def _named(error: Fields) -> Fields:
    """A copy of the error, with the name and the kind that its finding will have."""
    named = {"tool": "app", "kind": "api_error"} | error
    api_errors.complete(named)
    return named


@lru_cache(1024)
def _read(line: str, is_expected: bool) -> Fields:
    line = _MISLEADING.sub("", line)
    error, rest = _identify(line, is_expected)
    if not error:
        return {}
    found = clues.origin(rest) | error
    if error.get("kind") != "out_of_memory":
        found = clues.error_code(rest) | found
    return clues.sizes(line) | found if _named(found)["kind"] == "out_of_memory" else found


def _identify(line: str, is_expected: bool) -> tuple[Fields, str]:
    """The error, by the surest sign that the line has, and the line with a mark in the error's place."""
    for before, error, after in _NAME.splits(line):
        is_sure = before.endswith(": ") or _WORDING.search(after) is not None
        if is_prose(before, after) or _A_LIST.match(after):
            return {}, line
        if is_sure or _reports(before, after, is_expected):
            return error, before + ERROR + after
    if error := _library_error(line):
        return error, line
    for before, error, after in _WORDING.splits(line):
        if is_prose(before, after):
            return {}, line
        if after[:1].isalpha():
            continue
        is_cudas = is_expected or _is_cudas(error["wording"], before, after)
        if is_cudas and _reports(before, after, is_expected):
            return error, before + ERROR + after
    for before, _, after in _CUDA.splits(line):
        code = clues.error_code(line)
        if not is_prose(before, after) and (code.get("error_code") or _RAISED.search(line)):
            return {"error_name": None} | code, line
    return _no_memory(line), line


def _reports(before: str, after: str, is_expected: bool) -> bool:
    """Whether the error stands where a message would, in a line that tells of a failure."""
    if before.endswith("::") or not _INTRODUCES.search(before[-40:]):
        return False
    return is_expected or bool(_A_FAILURE.search(before + ERROR + after))


def _is_cudas(wording: str, before: str, after: str) -> bool:
    """Other software says "invalid argument" and "Operation not permitted" too."""
    if not _EVERYDAY_WORDS.match(wording):
        return True
    if wording.lower() == "out of memory":
        return bool(_ABOUT_A_GPU.search(before + after))
    is_as_cuda_spells_it = wording.islower() or _CUDA.search(before[-40:]) is not None
    return is_as_cuda_spells_it and bool(_ABOUT_CUDA.search(before + after))


def _library_error(line: str) -> Fields:
    """A library's status, from its message or its number."""
    for before, fields, after in _LIBRARY.splits(line):
        if is_prose(before, after):
            return {}
        library = fields["library"].lower()
        for message, name in _BY_MESSAGE[library].items():
            if message in after:
                return {"error_name": name}
        if _WORDING.search(after) is not None:
            return {}
        code = clues.error_code(line).get("error_code")
        if by_code := _BY_CODE.get((library, code or 0)):
            return {"error_name": by_code}
        if code or _RAISED.search(line):
            # A number that is not known must not be taken for CUDA's.
            return {"error_code": None}
    # llama.cpp prints cuBLAS's messages as CUDA errors.
    messages = _BY_MESSAGE["cublas"].items()
    return next(({"error_name": name} for message, name in messages if f"CUDA error: {message}" in line), {})


def _no_memory(line: str) -> Fields:
    """A failed allocation on a GPU, in the program's own words."""
    if not _ABOUT_A_GPU.search(line) or clues.ON_THE_HOST.search(line) or _OF_ANOTHER_MAKE.search(line):
        return {}
    for before, _, after in _MEMORY.splits(line):
        if before.endswith("CUDA_ERROR_"):
            continue  # As a name, it has been judged already.
        is_a_failure = _A_HEADING.search(before + ERROR) and not _NO_FAILURE.search(before)
        if is_a_failure and not is_prose(before, after):
            return {"kind": "out_of_memory"}
    return {}


_ANY_SIGN = rf"{_NAMES}|(?i:{_any_of(_TEXTS)})|{_LIBRARY_FAILED}|{_CUDA_FAILED}|{_NO_MEMORY}"

PATTERNS = [
    # OptiX calls a failure of its own unknown, and gives CUDA's further on.
    LinePattern(
        r"^.*Encountered a CUDA error: (?:(?P<api>cu\w+))?.* returned \((?P<error_code>[1-9]\d{0,2})\).*",
        nearby.add_error,
    ),
    LinePattern(rf"^.*(?:{_ANY_SIGN}).*", failed_check),
]
