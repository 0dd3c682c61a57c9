"""What the BFC allocator of TensorFlow and JAX prints when it fails: its chunks, their sizes and its totals.

People paste any part of that, so each part fills in what those before it left out.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kitlib.readers.formats.app_log.nearby import add_error
from kitlib.readers.line_patterns import LinePattern, LineReader, watches
from kitlib.readers.values import SIZE, Fields

_MOST_OF_A_SIZE = 100
"""Chunks that are only counted get a row each, up to so many; the rest are in the total."""


@dataclass
class _Dump:
    finding: Fields | None
    """None if the allocator is the host's."""
    chunks: list[Fields] = field(default_factory=list)
    counts: Counter[int] = field(default_factory=Counter)
    region: int | None = None
    figures: Fields = field(default_factory=dict)

    def rows(self) -> Iterator[Fields]:
        listed = Counter(chunk["bytes"] for chunk in self.chunks if chunk["state"] == "active")
        counted = [
            {"state": "active", "bytes": size, "requested_bytes": size}
            for size, count in (self.counts - listed).items()
            for _ in range(min(count, _MOST_OF_A_SIZE))
        ]
        yield from (blocks := self.chunks + counted)
        in_use = self.figures.get("used_bytes") or sum(size * count for size, count in (self.counts | listed).items())
        totals = {"active": in_use, "cached": self.figures.get("total_bytes", 0) - in_use if in_use else 0}
        for state, total in totals.items():
            if (rest := total - sum(block["bytes"] for block in blocks if block["state"] == state)) > 0:
                yield {"name": "BFC allocator", "state": state, "bytes": rest}


def settle(readers: Sequence[LineReader]) -> None:
    for reader in readers:
        _close(reader)


def _close(reader: LineReader) -> None:
    dump = reader.memory.pop("dump", None)
    if dump and dump.finding:
        place = {name: dump.finding.get(name) for name in ("device", "log_line")}
        for row in dump.rows():
            reader.add("allocations", row | place)


def _failure(reader: LineReader, fields: Fields) -> None:
    """The message with which a dump begins. If it is a GPU's, it has just been made a finding."""
    _close(reader)
    finding = reader.extend("findings", {}, within=0)
    is_of_a_gpu = fields.get("name", "GPU").startswith("GPU")
    reader.memory["dump"] = _Dump(finding if is_of_a_gpu else None)


def _current(reader: LineReader) -> _Dump:
    """A dump is only printed for a failure, so one without its message is still a finding."""
    if "dump" not in reader.memory:
        finding = {"kind": "out_of_memory", "message": "The BFC allocator listed its chunks, as it does when it fails"}
        reader.memory["dump"] = _Dump(add_error(reader, finding))
    return reader.memory["dump"]


def _region(reader: LineReader, fields: Fields) -> None:
    _current(reader).region = None


def _chunk(reader: LineReader, fields: Fields) -> None:
    if not fields.keys() >= {"address", "bytes"}:
        return
    dump = _current(reader)
    if dump.region is None:
        dump.region = fields["address"]
    state = "cached" if fields.pop("use") == "Free" else "active"
    dump.chunks.append(fields | {"state": state, "segment_address": dump.region})


def _chunks_of_a_size(reader: LineReader, fields: Fields) -> None:
    if fields.keys() >= {"bytes", "occurrences"}:
        _current(reader).counts[fields["bytes"]] = fields["occurrences"]


def _sum(reader: LineReader, fields: Fields) -> None:
    """It is rounded, so the counts are better where they are all there."""
    dump = _current(reader)
    counted = sum(size * count for size, count in dump.counts.items())
    if fields.get("used_bytes", 0) > 1.01 * counted:
        dump.figures |= fields


def _figure(reader: LineReader, fields: Fields) -> None:
    """These lines have no prefix and plain words, so they count only inside a dump."""
    if not (dump := reader.memory.get("dump")):
        return
    dump.figures |= fields
    # The asynchronous allocator has no limit, and prints 0.
    if dump.finding and fields.get("limit_bytes"):
        dump.finding["limit_bytes"] = fields["limit_bytes"]
    if "used_bytes" in fields:
        _close(reader)


_BYTES = r"(?P<bytes>\d+)"
PATTERNS = [
    watches(r"(?:Allocator \((?P<name>\w+)\) r|\] R)an out of memory trying to allocate", _failure),
    LinePattern(r"(?:^|\] )Next region of size \d+$", _region),
    LinePattern(
        rf"(?:^|\] )(?P<use>Chunk|InUse|Free) +at (?P<address>(?:0x)?[0-9A-Fa-f]{{6,16}}) of size {_BYTES}"
        r"(?: by op (?P<name>\S+))?.*",
        _chunk,
    ),
    LinePattern(rf"(?:^|\] )(?P<occurrences>\d+) Chunks of size {_BYTES} totalling.*", _chunks_of_a_size),
    LinePattern(rf"Sum Total of in-use chunks: (?P<used_bytes>{SIZE})$", _sum),
    LinePattern(r"(?:Total bytes in pool|total_region_allocated_bytes_): (?P<total_bytes>\d+) .*", _figure),
    LinePattern(r"(?:^|Stats: )Limit: +(?P<limit_bytes>\d+)$", _figure),
    LinePattern(r"^InUse: +(?P<used_bytes>\d+)$", _figure),
]
