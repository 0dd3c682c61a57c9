"""One read of a texture, as translated code and sampling.py pass it to and fro.

Native code first aims the fetch, which lists the texels that it needs. Translated code reads each as it would any
other memory, with every check. Native code then blends them.
"""

from enum import IntEnum

from kitlib.running.records import Record


class Lookup(IntEnum):
    SAMPLE = 0  # at float coordinates, as the texture's sampler says
    INDEX = 1  # one texel by its integer coordinates; zeros if there is none
    GATHER = 2  # one channel of each of the four texels around a point


class Fetch(Record):
    """Eight Taps follow it."""

    lookup: int  # a Lookup
    geometry: int  # the instruction's Geometry
    channel: int  # the one to gather
    layer: int  # unsigned
    x: int  # a float's bits, or for an INDEX a signed integer
    y: int  # the same, or 0
    z: int  # the same, or 0
    tap_count: int  # how many Taps are in use
    taps_read: int  # and how many of them translated code has read
    results: int  # the first of four channels, as the bits of its register
    second_result: int
    third_result: int
    fourth_result: int


class Tap(Record):
    """A texel that a fetch uses."""

    is_border: int  # whether it is the border's colour, which is already here
    address: int  # otherwise, where it is on the device
    weight: int  # of 256
    plane: int  # 0 or 1: the nearer or the further slice of a volume
    low: int  # its first 8 bytes
    high: int  # and the rest


FETCH_BYTES = Fetch.dtype.itemsize + 8 * Tap.dtype.itemsize
