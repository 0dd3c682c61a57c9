"""The memory timeline that PyTorch's profiler exports: each tensor's size and role as it comes and goes."""

from collections import defaultdict
from typing import Any

from kitlib.errors import ReadError
from kitlib.readers.collector import Collector
from kitlib.readers.line_patterns import Format, Json
from kitlib.readers.values import Fields

_EXISTED, _CREATED, _CHANGED, _DESTROYED = 1, 2, 3, 4
_ROLES = ("parameters", "optimizer", "other", "temporary", "activations", "gradients", "other", "other")
"""By the profiler's category. It also tells inputs and autograd's own tensors from those that it does not know."""
_EARLIEST = 10**15
"""A time since 1970 is past this in microseconds and in nanoseconds, and few other numbers are."""


def _read_json(document: Json, collector: Collector) -> bool:
    rows = document.value
    if not isinstance(rows, list) or not rows:
        return False
    if _is_summed(rows):
        raise ReadError("it is a memory timeline with only totals; export one whose name ends in .raw.json.gz")
    if not all(map(_is_event, rows)):
        return False
    collector.recognise("torch-timeline")
    collector.source["framework"] = "pytorch"
    for sequence, event in enumerate(_events(rows)):
        collector.add("memory_events", event | {"sequence": sequence})
    return True


def _is_integers(row: Any, length: int | None = None) -> bool:
    return isinstance(row, list) and length in (None, len(row)) and set(map(type, row)) == {int}


def _is_event(row: Any) -> bool:
    if not _is_integers(row, 4):
        return False
    time, action, _, category = row
    return (time == -1 or time > _EARLIEST) and _EXISTED <= action <= _DESTROYED and 0 <= category < len(_ROLES)


def _is_summed(rows: list[Any]) -> bool:
    """The other export: a list of times, and a list of the bytes of each category at each."""
    if len(rows) != 2 or not _is_integers(rows[0]) or not isinstance(rows[1], list):
        return False
    return len(rows[0]) == len(rows[1]) and _is_integers(rows[1][0], len(_ROLES) + 1)


def _events(rows: list[list[int]]) -> list[Fields]:
    """A change in place is a row that takes the tensor away and one that puts it back, perhaps in another category."""
    events: list[Fields] = []
    alive: dict[tuple[int, str], list[Fields]] = defaultdict(list)
    changing: Fields = {}
    for time, action, size, category in rows:
        role = _ROLES[category]
        event = {"time": time // 1000 if time > 0 else None, "bytes": abs(size), "role": role}
        alike = alive[abs(size), role]
        if size < 0:
            changing = alike.pop() if alike else {}
            if action == _DESTROYED:
                events.append(event | {"action": "free"})
        elif action == _CHANGED:
            changing["role"] = role
            alike.append(changing)
        else:
            events.append(event | {"action": "alloc"})
            alike.append(events[-1])
    return events


FORMAT = Format("torch-timeline", read_json=_read_json)
