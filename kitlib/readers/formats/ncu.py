"""Nsight Compute's text report. Its CSV forms are read in `tables`."""

from kitlib.readers.line_patterns import Format, LinePattern, LineReader, opens
from kitlib.readers.values import DIMENSIONS, Fields, size

_REACH = 5_000
"""A kernel's report with every metric is thousands of lines long."""


def _value(name: str) -> str:
    """A metric's value. `--print-summary` gives a minimum, a maximum and an average, of which the maximum is taken."""
    return rf"(?:[\d,.]+ +)??(?P<{name}>[\d,.]+)(?: +[\d,.]+)?$"


def _metric(reader: LineReader, fields: Fields) -> None:
    if not reader.line.cut:
        reader.extend("launches", fields, _REACH)


def _shared(reader: LineReader, fields: Fields) -> None:
    if not reader.line.cut and (launch := reader.latest.get("launches")):
        launch["shared_bytes"] = launch.get("shared_bytes", 0) + (size(f"{fields['amount']} {fields['unit']}") or 0)


_PATTERNS = [
    opens(
        "launches",
        rf"^(?P<kernel>\S.*) \((?P<grid_dim>{DIMENSIONS})\)x\((?P<block_dim>{DIMENSIONS})\),"
        r"(?: (?:[^,]+, )?Context \d+, Stream \d+,?)?(?: Device (?P<device>\d+))?",
    ),
    # Before 2022.3 the heading has a date and no dimensions, and the metrics give only their products.
    opens("launches", r"^(?P<kernel>\S.*), \d{4}-\w{3}-\d\d [\d:]{8}, Context \d+, Stream \d+"),
    LinePattern(rf"^(?:Grid Size|launch__grid_size) +{_value('grid_dim_x')}", _metric),
    LinePattern(rf"^(?:Block Size|launch__block_size) +{_value('block_dim_x')}", _metric),
    LinePattern(
        rf"^(?:Registers Per Thread|launch__registers_per_thread) +register/thread +{_value('registers')}", _metric
    ),
    LinePattern(
        r"^(?:(?:Static|Dynamic) Shared Memory Per Block|launch__shared_mem_per_block_(?:static|dynamic))"
        rf" +(?P<unit>[KM]?byte)(?:/block)? +{_value('amount')}",
        _shared,
    ),
]

FORMAT = Format("ncu", _PATTERNS)
