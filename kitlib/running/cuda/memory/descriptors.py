"""What a texture object or a surface object is to a kernel.

Its descriptor lies in a small buffer of its own, and its handle is an address a little way past that buffer. So a
handle names its descriptor as a pointer names its buffer, and no load or store can use it.
"""

from enum import IntEnum

from kitlib.running.records import Record

HANDLE_OFFSET = 4096


class Geometry(IntEnum):
    """How memory is arranged, or how an instruction takes it to be."""

    BUFFER = 0  # linear memory, which takes an index and no coordinates
    LINE = 1
    PLANE = 2
    VOLUME = 3
    LAYERED_LINE = 4
    LAYERED_PLANE = 5
    CUBE = 6
    LAYERED_CUBE = 7


class Number(IntEnum):
    """What a channel holds. The values are those of cudaChannelFormatKind."""

    SIGNED = 0
    UNSIGNED = 1
    FLOAT = 2


class AddressMode(IntEnum):
    """What lies beyond a texture's edge. The values are those of cudaTextureAddressMode."""

    WRAP = 0
    CLAMP = 1
    MIRROR = 2
    BORDER = 3


class Descriptor(Record):
    """A recorded launch holds these bytes, so the fields are part of the case file's format."""

    slot: int  # of its own buffer
    texture_uses: int  # a bit for each Geometry in which a texture instruction may read it
    surface_uses: int  # the same for surface instructions
    geometry: int  # a Geometry
    address: int  # the device address of its first texel
    width: int  # in texels
    height: int  # 1 for a line
    depth: int  # slices, layers or faces; 1 if it has none
    layers: int  # the same, but 1 for a volume
    pitch: int  # bytes from one row to the next
    number: int  # a Number
    channels: int  # 1, 2 or 4
    channel_bytes: int  # 1, 2 or 4
    texel_bytes: int  # of all the channels
    # What a query gives.
    told_height: int
    told_depth: int
    # For a texture only.
    mode_x: int  # an AddressMode
    mode_y: int  # another
    mode_z: int  # another
    is_filtered: int  # whether it blends neighbouring texels
    coordinate_bits: int  # the bits after the point that are kept of a normalised coordinate; 0 if it counts texels
    has_normalized_reads: int  # whether integers are read as fractions of their range
    border_low: int  # the first 8 bytes of the texel that lies beyond a border
    border_high: int  # and the rest
