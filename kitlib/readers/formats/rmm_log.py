"""The log of RMM's logging resource, with or without its header: a line for each allocation, free and failure."""

from functools import partial
from itertools import count

from kitlib.readers.formats.tables import cells, layouts
from kitlib.readers.formats.tables.table import Table
from kitlib.readers.line_patterns import Format, LinePattern, LineReader, watches
from kitlib.readers.values import Fields
from kitlib.units import format_bytes

_HEADINGS = ["Thread", "Time", "Action", "Pointer", "Size", "Stream"]
_ACTIONS = {"allocate": "alloc", "free": "free", "allocate failure": "oom"}


class _Events(Table):
    FIELDS = cells.by_heading({"action": "action", "address": "pointer", "bytes": "size", "stream": "stream"})

    def format_name(self) -> str | None:
        return "rmm-log" if self.columns.keys() >= {"action", "address", "bytes"} else None

    def _add(self, texts: dict[str, str]) -> bool:
        if not (action := _ACTIONS.get(texts.pop("action").lower())):
            return False
        event, unread = cells.convert({field: text for field, text in texts.items() if text != "(nil)"})
        cells.warn(unread, self._reader.line.number, self._reader.collector)
        if "bytes" in event:
            _add_event(self._reader, event | {"action": action, "address": event.get("address") or None})
        return True


def _add_event(reader: LineReader, event: Fields) -> None:
    reader.add("memory_events", event | {"sequence": next(reader.memory.setdefault("sequence", count()))})
    failures = reader.memory.setdefault("failures", {})
    size = event["bytes"]
    if event["action"] == "oom":
        finding = {"tool": "app", "kind": "out_of_memory", "message": f"RMM could not allocate {format_bytes(size)}"}
        failures.setdefault(size, []).append(reader.add("findings", finding | {"bytes": size}))
    elif event["action"] == "alloc":
        # Spark and cuDF spill to the host after a failure, and ask again.
        for survived in failures.pop(size, []):
            survived["severity"] = "warning"


def _row_with_no_header(reader: LineReader, fields: Fields) -> None:
    reader.follower = _Events(reader, _HEADINGS, partial(layouts.split_at, fields["delimiter"])).take
    reader.follower(reader.line)


_NEXT = r'"? *(?P<delimiter>[,;\t|]) *"?'
_PATTERNS = [
    watches(r"(?i)action.*pointer|pointer.*action", lambda reader, _: layouts.follow_delimited(reader, [_Events])),
    LinePattern(rf'(?i)^"?\d+{_NEXT}[\d:. -]+\W+(?:allocate|free)[\w ]*\W+(?:0|nil).*', _row_with_no_header),
]
FORMAT = Format("rmm-log", _PATTERNS)
