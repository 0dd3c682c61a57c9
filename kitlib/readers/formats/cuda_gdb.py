"""A cuda-gdb session: device exceptions, failed calls and the kernels that were running."""

from kitlib.readers.line_patterns import Format, LinePattern, LineReader, extends, opens
from kitlib.readers.values import DIMENSIONS, HEX, Fields

_REACH = 12
_PREAMBLE = 4
_KINDS = {"assert": "device_assert", "misaligned address": "misaligned_access"}
_PC = rf"(?P<pc>{HEX})"
_PLACE = r"(?P<file>[^()]+?):(?P<line>\d+)"
_SIGNAL = r"CUDA_EXCEPTION_\d+, (?P<message>[^.`]+)"
_DEVICE = r"(?P<device>\d+)"
_GRID = rf"\((?P<grid_dim>{DIMENSIONS})\)"
_BLOCK = rf"\((?P<block_dim>{DIMENSIONS})\)"
_SHAPE = rf"<<<{_GRID}, ?{_BLOCK}(?:, ?\([\d,]+\))?>>>"


def _exception(reader: LineReader, fields: Fields) -> None:
    kind = next((kind for words, kind in _KINDS.items() if words in fields["message"].lower()), "hardware_exception")
    reader.add("findings", {"tool": "cuda-gdb", "kind": kind} | fields)
    told_at, earlier = reader.memory.pop("preamble", (0, {}))
    if reader.line.number <= told_at + _PREAMBLE:
        _locate(reader, earlier)


def _locate(reader: LineReader, fields: Fields) -> Fields | None:
    """Add where the last exception happened. An illegal address is only the hardware's exception until that is told."""
    finding = reader.extend("findings", fields, _REACH)
    if finding and fields and "illegal address" in finding["message"].lower():
        finding["kind"] = "invalid_access"
    return finding


def _preamble(reader: LineReader, fields: Fields) -> None:
    """What is told just before an exception: memcheck's address, or the focus of a core dump."""
    reader.memory["preamble"] = reader.line.number, fields


def _focus(reader: LineReader, fields: Fields) -> None:
    if not _locate(reader, fields):
        _preamble(reader, fields)


def _announcement(reader: LineReader, fields: Fields) -> None:
    _exception(reader, fields)
    reader.memory["signal_due_by"] = reader.line.number + _REACH


def _signal(reader: LineReader, fields: Fields) -> None:
    """Recent versions announce an exception, then report it again as a signal."""
    if reader.line.number > reader.memory.pop("signal_due_by", 0):
        _exception(reader, fields)


def _termination(reader: LineReader, fields: Fields) -> None:
    """A program that is continued after a signal dies of the same one. A core dump tells only of that."""
    if reader.latest.get("findings", {}).get("message") != fields["message"]:
        _exception(reader, fields)


def _launch(reader: LineReader, fields: Fields) -> Fields:
    """One row for a launch, however often the session shows it."""
    key = str([value for name, value in sorted(fields.items()) if name != "device"])
    if key not in reader.memory:
        reader.memory[key] = reader.add("launches", fields)
    reader.memory[key].update(fields)
    return reader.memory[key]


def _frame(reader: LineReader, fields: Fields) -> None:
    place: Fields = {name: fields.pop(name) for name in ("file", "line", "pc") if name in fields}
    place["function"] = fields["kernel"]
    if "grid_dim_x" in fields:
        place["launch_id"] = _launch(reader, fields)["launch_id"]
    finding = _locate(reader, place)
    # The innermost function stands for the kernel, until a frame with a launch names it.
    if finding and finding.get("launch_id") == place.get("launch_id"):
        finding["kernel"] = fields["kernel"]


def _failed_call(regex: str) -> LinePattern:
    return opens("findings", regex, tool="cuda-gdb", kind="api_error")


_PATTERNS = [
    LinePattern(r"(?:^|`)CUDA Exception: (?P<message>[^`]+)", _announcement),
    LinePattern(rf"[Ii]llegal access to address \(@(?P<space>\w+)\)(?P<address>{HEX})", _preamble),
    LinePattern(rf"(?:received signal |^|`){_SIGNAL}", _signal),
    LinePattern(rf"terminated with signal {_SIGNAL}", _termination),
    LinePattern(rf"^The exception was triggered at PC {_PC}(?:.*\({_PLACE}(?: in .*)?\)$)?", _locate),
    # The focus. Its "grid 4" is an id, not a size.
    LinePattern(
        rf"kernel \d+, grid \d+,(?: cluster \([\d,]+\),)? block \((?P<block>{DIMENSIONS})\)"
        rf"(?:, thread \((?P<thread>{DIMENSIONS})\), device {_DEVICE})?",
        _focus,
    ),
    LinePattern(rf"to CUDA Kernel \d+ \(<<<\((?P<block>{DIMENSIONS})\),\((?P<thread>{DIMENSIONS})\)", _locate),
    LinePattern(rf"\[Launch of CUDA Kernel \d+ \((?P<kernel>.+){_SHAPE}\) on Device {_DEVICE}", _launch),
    LinePattern(rf"^(?:#\d+ +)?(?:{_PC} in )?(?P<kernel>[^\[\s].*?) ?{_SHAPE} \((?:.*\) at {_PLACE}$)?", _frame),
    LinePattern(rf"^(?:#0 +)?{_PC} in (?P<kernel>.+?) \((?:.*\) at {_PLACE}$|\)$|\w+=.*,$)", _frame),
    # The end of a frame whose arguments fill more than a line
    extends("findings", rf"^(?:\w+=.*\) )?at {_PLACE}$", _REACH),
    # A row of `info cuda kernels`
    LinePattern(rf"\d+ +(?:-|\d+) +{_DEVICE} +\d+ +\w+ +{HEX} +{_GRID} +{_BLOCK} +(?P<kernel>[^(]+)", _launch),
    _failed_call(
        r"Cuda Driver error detected: Returning (?P<error_code>\d+) \((?P<error_name>\w+)\) from (?P<api>\w+)"
    ),
    _failed_call(
        r"Cuda (?:Runtime )?API error detected: (?P<api>\w+) returned (?P<error_name>\w+)?"
        rf"\((?:\w+=)?(?P<error_code>{HEX}|\d+)\).*"
    ),
]

FORMAT = Format("cuda-gdb", _PATTERNS)
