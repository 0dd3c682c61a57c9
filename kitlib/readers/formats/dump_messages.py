"""What the driver prints while it writes a core dump."""

from collections.abc import Sequence

from kitlib.readers.collector import Call
from kitlib.readers.interpretation import UNKNOWN_ASSERTION
from kitlib.readers.line_patterns import Format, LinePattern, LineReader, extends
from kitlib.readers.values import HEX, Fields

_REACH = 100
_MARK = r"coredump:\s+"


def _exception(reader: LineReader, fields: Fields) -> None:
    _end_stack(reader)
    name = fields["name"]
    finding = {"tool": "driver", "kind": "hardware_exception", "message": name.replace("_", " ").title()}
    if "ASSERT" in name:
        finding |= {"kind": "device_assert", "message": UNKNOWN_ASSERTION}
    reader.add("findings", finding)
    reader.memory["calls"] = []


def _frame(reader: LineReader, fields: Fields) -> None:
    if "calls" in reader.memory:
        reader.memory["calls"].append(Call("device", **fields))


def _end_stack(reader: LineReader) -> None:
    if calls := reader.memory.pop("calls", None):
        place = {"function": calls[0].function, "kernel": calls[-1].function}
        reader.latest["findings"] |= place | {"stack_id": reader.collector.stack_id(calls)}


def _file(reader: LineReader, fields: Fields) -> None:
    reader.collector.recognise(reader.format_name)
    reader.collector.source["dump_file"] = fields["path"]


def _finish(readers: Sequence[LineReader]) -> None:
    for reader in readers:
        _end_stack(reader)


_PATTERNS = [
    LinePattern(rf"{_MARK}Detected an exception of type CUDBG_EXCEPTION_(?P<name>[A-Z_]+).*", _exception),
    extends("findings", rf"{_MARK}- Device: (?P<device>\d+)", _REACH),
    extends("findings", rf"{_MARK}- PC:? (?P<pc>{HEX})", _REACH),
    LinePattern(rf"{_MARK}#\d+\s+(?P<pc>{HEX})\s+(?P<function>\S.*)", _frame),
    LinePattern(rf"{_MARK}Writing ELF file to (?P<path>.+)", _file),
]

FORMAT = Format("coredump-messages", _PATTERNS, finish=_finish)
