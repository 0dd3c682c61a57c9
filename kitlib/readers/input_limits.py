"""The largest input that is read. Anything past these limits is refused."""

from kitlib.errors import ReadError
from kitlib.units import GIB, MIB, format_bytes

MAX_BYTES = 2 * GIB
"""Of one input, before and after decompression. A core dump's file may have any size."""

MAX_EXPANSION = 800
"""Of a compressed file or an archive. With gzip, the most repetitive logs shrink 350 times, and bombs 1,000 times."""

MAX_DUMP_EXPANSION = 10_000
"""Of a compressed core dump over MAX_BYTES. Unused memory is zeros, which xz shrinks 7,000 times."""

ALWAYS_EXPANDED = 32 * MIB
"""This much may be unpacked from any input, however small."""

MAX_MEMBERS = 10_000
"""Files in one archive, with those of the archives in it."""

MAX_CONTAINERS = 6
"""Compressions and archives inside one another. A `.log.gz` in a `.tar.gz` in a zip has four."""

MAX_LINE = 1_000_000
"""Characters in one line of a log. JSON and XML documents may be one longer line."""

MAX_NESTING = 100
"""Levels of XML. JSON may nest as far as Python's recursion limit."""

MAX_FALSE_STARTS = 100
"""Lines that only start like JSON, such as a printed array's. Each costs a pass over the text, so the search ends."""


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ReadError(f"it is larger than the limit of {format_bytes(MAX_BYTES)}")
