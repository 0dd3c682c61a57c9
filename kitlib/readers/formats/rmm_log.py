"""The log of RMM's logging resource, with or without its header: a line for each allocation, free and failure."""

from itertools import count

from kitlib.readers.line_patterns import Format, LinePattern, LineReader
from kitlib.readers.values import Fields
from kitlib.units import format_bytes

_ACTIONS = {"allocate": "alloc", "free": "free", "allocate failure": "oom"}
_NEXT = r'"? *[,;\t|] *"?'


def _event(reader: LineReader, fields: Fields) -> None:
    if "bytes" not in fields:
        return
    action = _ACTIONS[fields.pop("what").lower()]
    sequence = next(reader.memory.setdefault("sequence", count()))
    reader.add(
        "memory_events", fields | {"action": action, "sequence": sequence, "address": fields.get("address") or None}
    )
    failures = reader.memory.setdefault("failures", {})
    if action == "oom":
        finding = {"tool": "app", "kind": "out_of_memory", "bytes": fields["bytes"]}
        finding["message"] = f"RMM could not allocate {format_bytes(fields['bytes'])}"
        failures.setdefault(fields["bytes"], []).append(reader.add("findings", finding))
    elif action == "alloc":
        # Spark and cuDF spill to the host after a failure, and ask again.
        for survived in failures.pop(fields["bytes"], []):
            survived["severity"] = "warning"


_ROW = _NEXT.join(
    [
        r"\d+",
        r"[\d:. -]+",
        r"(?P<what>allocate failure|allocate|free)",
        r"(?:(?P<address>0x[0-9a-f]+|0)|\(nil\))",
        r"(?P<bytes>\d[\d,]*?)",
        r"(?:(?P<stream>(?:0x)?[0-9a-f]+)|\(nil\))",
    ]
)

FORMAT = Format("rmm-log", [LinePattern(rf'(?i)^"?{_ROW}\W*$', _event)])
