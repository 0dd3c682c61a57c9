"""What each line of cuda-memcheck and compute-sanitizer says, in every era's wording.

These patterns are anchored, and no open-ended part follows another, so Python's faster `re` is linear on them.
Their tails are optional, so that a line that is cut short still gives what it has.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from kitlib.readers.formats.sanitizer.printed_places import location
from kitlib.readers.values import COUNT, DIMENSIONS, HEX, Fields, convert

_LEVEL = r"(?:(?P<level>(?i:error|warn|warning|info|fatal)) ?: ?)?"
# Markdown eats or escapes the underscores of __global__.
_SPACE = r"(?:[\\_*]{0,4}(?:remote\\?_)?(?P<space>global|shared|local|constant|generic)[\\_*]{0,4} )?"
_ACCESS = r"(?P<access>(?i:read|write|atomic))"
_BYTES = rf"(?P<bytes>{COUNT})"
_SIZED_ACCESS = rf"{_SPACE}(?:[\w?-]+ ){{0,3}}?(?:{_ACCESS} )?(?:access )?of size(?: {_BYTES})?"
_ADDRESS = rf"(?P<address>{HEX})"
_ALLOCATION = rf"(?P<alloc_address>{HEX})"
_OF_SIZE = (
    rf"(?: called (?P<alloc_name>.{{1,200}}?)(?= of size \d|$))?(?: of size (?P<alloc_bytes>{COUNT})(?: bytes?)?)?"
)
_THREAD = rf"\((?P<thread>{DIMENSIONS})\)"
_IN_BLOCK = rf"(?: in block \((?P<block>{DIMENSIONS})\))?"
_WHERE = r"(?P<where>.+)"
_SYNC = rf"[\w:. ]{{1,60}}? called by threads starting at(?: {_THREAD}{_IN_BLOCK}(?:.{{0,200}}? at {_WHERE})?)?"
_CODE = r"(?P<error_code>\d+)"
_IN_CALL = r"(?: on CUDA API call to (?P<api>\w+))?"
_BECAUSE = r'(?: due to \\?"(?P<wording>[^"\\]*)\\?")?'

# A record's first line: (tool, kind, severity unless it is printed) -> its forms.
_HEADERS = {
    ("memcheck", "invalid_access", "error"): [
        rf"Invalid {_SIZED_ACCESS}",
        rf"Invalid (?=__){_SPACE}{_ACCESS}?",
        rf"(?:Use|Free)-(?:after|before)-\w+(?: on allocation{_OF_SIZE}(?: at {_ALLOCATION})?)?",
        r"Tensor Memory column",
    ],
    ("memcheck", "misaligned_access", "error"): [r"(?i:(?:warp |lane )?misaligned (?:shared or local )?address)"],
    ("memcheck", "out_of_memory", "warning"): [r"Malloc/Free \w+ encountered ?: .*malloc failed"],
    ("memcheck", "other", "warning"): [r"Malloc/Free [Ww]arning"],
    ("memcheck", "invalid_free", "error"): [r"Malloc/Free [Ee]rror"],
    ("memcheck", "leak", "error"): [
        rf"Leaked (?:{_BYTES} bytes?(?: at {_ADDRESS})?(?: on the device heap)?(?: called (?P<alloc_name>.+))?)?"
    ],
    ("memcheck", "api_error", "error"): [
        rf"Program hit (?P<error_name>cudaError\w+|CUDA_ERROR_\w+)(?: \(error {_CODE}\))?{_BECAUSE}{_IN_CALL}",
        rf"Program hit error {_CODE}{_IN_CALL}",
        rf'Program hit (?:(?P<wording>[^(]*) \(error {_CODE}\)(?: due to "[^"]*")?{_IN_CALL})?',
        r"CUDA API (?P<severity>Error|Warning): ?(?P<wording>.*)",
    ],
    ("memcheck", "uvm_fault", "error"): [r"Fatal UVM"],
    ("memcheck", "device_assert", "error"): [r"(?i:(?:warp|device-side) assert)"],
    ("memcheck", "hardware_exception", "error"): [
        r"(?i:(?:warp |lane |device |cluster )?(?:illegal (?:instruction|address)|out[- ]of[- ]range))",
        r"(?i:(?:warp |lane )?(?:misaligned pc|invalid pc|invalid address space))",
        r"(?i:(?:\w+ ){0,2}stack (?:overflow|underflow|error)|trace/breakpoint trap|hardware exception|unknown error)",
    ],
    ("racecheck", "race", "error"): [
        r"(?P<message>(?:\(Warp Level Programming\) ?)?Potential (?P<hazard>RAW|WAR|WAW) hazard detected"
        rf"(?: \([^)]*\))?)(?: at {_SPACE}{_ADDRESS}{_IN_BLOCK})?",
        rf"Race reported between(?: {_ACCESS} access at {_WHERE})?",
        rf"Potential invalid {_SIZED_ACCESS}",
    ],
    ("racecheck", "barrier", "error"): [rf"Deadlock detected(?: in {_SYNC})?"],
    ("racecheck", "other", "info"): [_SYNC],
    ("initcheck", "uninitialized_read", "error"): [
        rf"Uninitialized (?!access){_SPACE}(?:memory {_ACCESS} of size {_BYTES})?",
        rf"Host API (?:uninitialized )?memory access(?: error at host access to {_ADDRESS}(?: of size {_BYTES})?)?",
    ],
    ("initcheck", "unused_memory", "error"): [
        rf"Unused {_SPACE}memory(?: in allocation(?: {_ALLOCATION})?{_OF_SIZE}{_IN_BLOCK})?"
    ],
    ("synccheck", "barrier", "error"): [r"Barrier error", r"Warpgroup MMA sequence error"],
    # The tool ran, but its results are incomplete.
    ("racecheck", "tool_error", "warning"): [r"Maximum number of hazards"],
    ("memcheck", "tool_error", "warning"): [r"Error buffer overflow", r"Detected overflow of tracked"],
    # The tool did not check the program, or not all of it.
    ("memcheck", "tool_error", "error"): [
        r"Internal (?:\w+ )?[Ee]rror|Device not supported|No attachable process",
        r"(?:Target|The) application (?:terminated|doesn't|does not)",
        r"(?i:process didn't terminate|failed to|unable to|could ?n[o']t)",
    ],
}

# Lines inside a record: role -> its forms.
_INSIDE = {
    "frame": [r"(?P<side>Host|Device) Frame: ?(?P<text>.*)"],
    "module": [r"in(?: (?P<module>.*)|$)"],
    "place": [
        rf"at {_WHERE}",
        rf"by thread {_THREAD}{_IN_BLOCK}",
        r"by thread (?P<thread>\d+) in block (?P<block>\d+)",
    ],
    "detail": [
        rf"(?:Address|Access (?:at|to)|Barrier at) {_ADDRESS}(?: (?P<verdict>is .+))?",
        rf"Barrier is located at (?:\w+ )?address {_ADDRESS}",
        rf"and is (?:inside|{COUNT} bytes? \w+) the nearest allocation at {_ALLOCATION}{_OF_SIZE}",
        r"Saved (?:host|device) backtrace|Current Value ?:|Stream:|Sync mask of",
        rf"during (?:{_ACCESS}|\w+) access to address {_ADDRESS}",
        rf"(?P<remark>Uninitialized access (?:at|to) (?P<unwritten_address>{HEX}).*)",
        rf"(?P<remark>Not written(?: {_BYTES} bytes)?.*)",
        r"(?P<remark>(?:[\d.]+% of allocation|These unused bytes|The application may have hit).*)",
    ],
    "side": [
        rf"{_ACCESS} Thread (?:{_THREAD}|\(\w+\))(?: \(block rank \d+\))?(?: at {_WHERE})?",
        rf"and {_ACCESS} access at (?P<where>.+?)(?: \[(?P<occurrences>{COUNT}) hazards?\])?$",
    ],
    "launch detail": [
        r"Kernel: +(?P<kernel>.+)",
        rf"Grid: +\((?P<grid_dim>{DIMENSIONS})\)",
        rf"Block: +\((?P<block_dim>{DIMENSIONS})\)",
    ],
}

# Lines between records.
_BETWEEN = {
    "banner": [r"(?:COMPUTE-SANITIZER|CUDA-MEMCHECK)$"],
    "launch": [r"Launch #\d+"],
    "failed exit": [r"Target application returned an error"],
    "notice": [
        rf"(?:ERROR SUMMARY: )?{COUNT} errors? (?:were|was) |LEAK SUMMARY",
        r"No CUDA-MEMCHECK results|Tracking kernels launched by",
        r"This tool is deprecated|Please (?:use|rerun|refer|run)|Variable environment",
        r"Default timeout can be|Awaiting target completion",
        r"(?:Process ID|Created|System OS|OS build|System CPU|CPU architecture|Computer Name|Target application): ",
        r"(?:CUDA|Display Driver) version: ",
    ],
    "summary": [
        rf"ERROR SUMMARY: (?P<declared_errors>{COUNT}) errors?",
        rf"RACECHECK SUMMARY: {COUNT} hazards? displayed \((?P<declared_errors>{COUNT}) error",
    ],
}

# Whatever level the tool prints, it then checks nothing.
_NOT_CHECKING = r"(?i:.{0,200}?(?:sanitizer|memcheck|tool|checking) (?:will be|is|was|has been) disabled)"

_LINES: list[tuple[str, re.Pattern[str], Fields]] = [
    *((role, re.compile(form), {}) for role, forms in _INSIDE.items() for form in forms),
    *(
        ("header", re.compile(f"{_LEVEL}(?:{form})"), {"tool": tool, "kind": kind, "severity": severity})
        for (tool, kind, severity), forms in _HEADERS.items()
        for form in forms
    ),
    *((role, re.compile(form), {}) for role, forms in _BETWEEN.items() for form in forms),
    ("header", re.compile(_NOT_CHECKING), {"tool": "memcheck", "kind": "tool_error", "severity": "error"}),
    ("unknown", re.compile(_LEVEL), {"tool": "memcheck", "kind": "other"}),
]
# The tools group thousands as the user's locale does.
_LOCAL_SEPARATOR = re.compile(r"(?<=\d)[.' \u202f](?=\d{3}(?:\D\d{3}){0,5} (?:byte|error|hazard))")
_CUT_OFF = re.compile(r"(?:,\d{0,2}|(?:[.' \u202f]\d{1,3})+[.' \u202f]?)?$")
_ENDS_WHOLE = re.compile(rf"(?:\[{HEX}| hazards?)\]$")
_UP_TO_PC = re.compile(rf".{{0,4000}}?{HEX}(?:\] in|(?= in ))")
_SEVERITIES = {"w": "warning", "i": "info"}

INSIDE_A_RECORD = _INSIDE.keys()


class Meaning(NamedTuple):
    role: str
    fields: Fields


@lru_cache(4096)
def meaning(text: str, cut: bool = False) -> Meaning:
    """What the line says. If the input was `cut` at its end, a value that reaches that far is left out."""
    text = _LOCAL_SEPARATOR.sub(",", text)
    role, found, constants = next((role, match, known) for role, form, known in _LINES if (match := form.match(text)))
    texts = found.groupdict()
    if cut and not _ENDS_WHOLE.search(text[-30:]):
        texts |= {name: _intact(name, value) for name, value in texts.items() if _CUT_OFF.match(text, found.end(name))}
    fields = constants | convert(texts)
    if "level" in fields:
        fields["severity"] = _SEVERITIES.get(fields.pop("level")[0].lower(), "error")
    if "where" in fields:
        fields |= location(fields.pop("where"))
    return Meaning(role, fields)


def _intact(name: str, value: str | None) -> str | None:
    """What can be trusted of a value that may have been cut: words, and a place as far as its pc."""
    if name in ("verdict", "remark", "message", "access", "severity"):
        return value
    found = _UP_TO_PC.match(value or "") if name in ("where", "text") else None
    return found[0] if found else None
