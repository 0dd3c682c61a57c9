"""JAX's device memory profile: the live bytes of each stack, in pprof's protocol buffer."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kitlib.errors import ReadError
from kitlib.readers.collector import Call, Collector
from kitlib.readers.line_patterns import Format
from kitlib.units import plural

_Message = dict[int, list[Any]]
"""The values of each field, by its number: integers, or the bytes of strings, messages and packed integers."""

_SAMPLES, _LOCATIONS, _FUNCTIONS, _STRINGS = 2, 4, 5, 6
_JAX_STRINGS = (b"\x32\x0ballocations", b"\x32\x05space", b"\x32\x04kind")
"""Go's profiles have the same layout, and other names for their figures."""
_GPU = re.compile(r"(?i)(?:cuda|gpu)(?::|Device\(id=)(\d{1,9})")
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")


def _read_bytes(data: bytes, collector: Collector) -> bool:
    if not data.startswith((b"\x0a\x04\x08", b"\x32\x00")) or not all(string in data for string in _JAX_STRINGS):
        return False
    try:
        _read(_message(data), collector)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ReadError(f"it is a memory profile that is damaged or cut short ({error!r})") from error
    return True


def _read(profile: _Message, collector: Collector) -> None:
    collector.recognise("jax-memory-profile")
    collector.source["framework"] = "jax"
    strings = [string.decode(errors="replace") for string in profile[_STRINGS]]
    calls = _calls(profile, strings)
    for sample in map(_message, profile[_SAMPLES]):
        labels = {strings[_one(label, 1)]: strings[_one(label, 2)] for label in map(_message, sample[3])}
        gpu = _GPU.match(labels.get("device", ""))
        if labels.get("kind") != "buffer" or not gpu:
            continue
        count, size = _integers(sample[2])
        stack_id = collector.stack_id(calls[location] for location in _integers(sample[1]))
        block = {"device": int(gpu[1]), "name": plural(count, "buffer"), "bytes": size, "requested_bytes": size}
        collector.add("allocations", block | {"state": "active", "stack_id": stack_id})


def _calls(profile: _Message, strings: list[str]) -> dict[int, Call]:
    """Each location by its id. JAX gives a location one line."""
    functions = {_one(function, 1): function for function in map(_message, profile[_FUNCTIONS])}
    calls = {}
    for location in map(_message, profile[_LOCATIONS]):
        line = _message(location[4][0])
        function = functions[_one(line, 1)]
        calls[_one(location, 1)] = Call(
            "host", strings[_one(function, 2)], strings[_one(function, 4)], _one(line, 2) or None
        )
    return calls


def _one(message: _Message, field: int) -> int:
    return int(message[field][-1]) if message[field] else 0


def _integers(values: list[Any]) -> Iterator[int]:
    """Those of a repeated field, which may be packed."""
    for value in values:
        yield from [value] if isinstance(value, int) else map(_number, _VARINT.findall(value))


def _number(varint: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint))


def _message(data: bytes) -> _Message:
    """Every field of a profile is a tag and an integer, which is its value or the length of the bytes that follow."""
    fields: _Message = defaultdict(list)
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        value, position = _varint(data, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            fields[number].append(value)
        elif wire_type == 2 and position + value <= len(data):
            fields[number].append(data[position : position + value])
            position += value
        else:
            raise ValueError(f"field {number} does not fit")
    return fields


def _varint(data: bytes, position: int) -> tuple[int, int]:
    if not (found := _VARINT.match(data, position)):
        raise ValueError("a number has no end")
    return _number(found[0]), found.end()


FORMAT = Format("jax-memory-profile", read_bytes=_read_bytes)
