"""The table that `torch.cuda.memory_summary()` prints."""

from collections.abc import Sequence

from kitlib.readers.line_patterns import LinePattern, LineReader, remembers
from kitlib.readers.values import SIZE, Fields


def settle(readers: Sequence[LineReader]) -> None:
    """After the last line, make findings of the errors that a summary counts, unless the log has their own messages."""
    if any("ran_out" in reader.memory for reader in readers):
        return
    for reader in readers:
        for device, (count, log_line) in reader.memory.get("counted", {}).items():
            finding = {
                "tool": "app",
                "kind": "out_of_memory",
                "message": f"PyTorch's memory summary says CUDA OOMs: {count}",
                "device": device,
                "log_line": log_line,
            }
            reader.add("findings", finding)["occurrences"] = count


def _count(reader: LineReader, fields: Fields) -> None:
    """The count is of the whole run so far, so a GPU's last one stands."""
    reader.memory.setdefault("counted", {})[reader.memory.get("device")] = fields["occurrences"], reader.line.number


def _reserved(reader: LineReader, fields: Fields) -> None:
    if "active_bytes" in reader.memory and "bytes" in fields:
        pool = {"name": "PyTorch", "device": reader.memory.get("device")}
        active = reader.memory.pop("active_bytes")
        reader.add("allocations", pool | {"state": "active", "bytes": active})
        reader.add("allocations", pool | {"state": "cached", "bytes": max(fields["bytes"] - active, 0)})


PATTERNS = [
    remembers(r"PyTorch CUDA memory summary, device ID (?P<device>\d+)"),
    LinePattern(r"(?:^|\| +)CUDA OOMs: (?P<occurrences>[1-9]\d{0,8}) +\|", _count),
    remembers(rf"(?:^|\| )Allocated memory +\| +(?P<active_bytes>{SIZE}) +\|"),
    LinePattern(rf"(?:^|\| )GPU reserved memory +\| +(?P<bytes>{SIZE}) +\|", _reserved),
]
