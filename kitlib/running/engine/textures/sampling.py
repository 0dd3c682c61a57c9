"""The arithmetic of a texture unit, with the roundings that an H100 makes. Only build_library.py imports this."""

import math

import numpy as np

from kitlib.running.cuda.memory.descriptors import AddressMode, Descriptor, Geometry, Number
from kitlib.running.engine.native.intrinsics import address_of, exported, inlined, native, record_view, words
from kitlib.running.engine.native.small_floats import NEAREST_AWAY, exponent_of, narrow, power_of_two, widen
from kitlib.running.engine.textures.fetches import Fetch, Lookup, Tap

_ONE = 256  # positions and weights have 8 bits after the point
_OUTSIDE = -1  # in place of an index: beyond a border
_FARTHEST = 2.0**30
_SMALLEST_NORMAL = 2.0**-126
_EXTRA_BITS = 4  # that a blend keeps below the last place of its largest texel
_FETCH_SIZE = Fetch.dtype.itemsize
_RESULTS = Fetch.offset_of("results")

tap_at = record_view(Tap)


@inlined
def _as_float(bits: int) -> float:
    return float(np.uint32(bits).view(np.float32))


@inlined
def _as_bits(value: float) -> int:
    return int(np.int64(np.float32(value).view(np.uint32)))


# Aiming


@native
def _position(descriptor: Descriptor, coordinate: float, size: int, is_filtered: bool) -> int:
    """In 256ths of a texel. A filter measures from the first texel's centre."""
    if not abs(coordinate) >= _SMALLEST_NORMAL:  # NaN too
        coordinate = 0.0
    coordinate = min(max(coordinate, -_FARTHEST), _FARTHEST)
    bits = descriptor.coordinate_bits
    if bits:
        coordinate = np.floor(coordinate * power_of_two(bits)) * power_of_two(-bits) * size
    if is_filtered:
        return math.floor(coordinate * _ONE + 0.5) - _ONE // 2
    return math.floor(coordinate) * _ONE


@native
def _index(index: int, size: int, mode: int) -> int:
    if 0 <= index < size:
        return index
    if mode == AddressMode.CLAMP:
        return min(max(index, 0), size - 1)
    if mode == AddressMode.WRAP:
        return index % size
    if mode == AddressMode.MIRROR:
        index %= 2 * size
        return min(index, 2 * size - 1 - index)
    return _OUTSIDE


@inlined
def _fraction(position: int, size: int, mode: int) -> int:
    """The share of the further of two texels."""
    is_past_edge = position < 0 or position >= (size - 1) * _ONE
    return 0 if mode == AddressMode.CLAMP and is_past_edge else position % _ONE


@inlined
def _share(whole: int, fraction: int) -> int:
    return (whole * fraction + _ONE // 2) // _ONE


@inlined
def _weight(plane_weight: int, x_fraction: int, y_fraction: int, right: int, below: int) -> int:
    """A plane's weight is split between its columns, and each column's between its rows, so that they still add up."""
    if right:
        column = _share(plane_weight, x_fraction)
        lower = _share(column, y_fraction)
        return lower if below else column - lower
    column = plane_weight - _share(plane_weight, x_fraction)
    upper = _share(column, _ONE - y_fraction)
    return column - upper if below else upper


@native
def _add_tap(fetch: Fetch, descriptor: Descriptor, x: int, y: int, z: int, weight: int, plane: int) -> None:
    tap = tap_at(address_of(fetch) + _FETCH_SIZE, fetch.tap_count)
    fetch.tap_count += 1
    tap.weight = weight
    tap.plane = plane
    tap.is_border = _OUTSIDE in (x, y, z)
    if tap.is_border:
        tap.low = descriptor.border_low
        tap.high = descriptor.border_high
    else:
        tap.address = descriptor.address + (z * descriptor.height + y) * descriptor.pitch + x * descriptor.texel_bytes


@native
def _aim_at_point(fetch: Fetch, descriptor: Descriptor, u: float, v: float, w: float, layer: int) -> None:
    is_volume = fetch.geometry == Geometry.VOLUME
    gathers = fetch.lookup == Lookup.GATHER
    is_filtered = gathers or descriptor.is_filtered != 0
    x = _position(descriptor, u, descriptor.width, is_filtered)
    # A plain line is a plane of one row, read along its upper edge. So a filter blends it with a border above it.
    y = 0 if fetch.geometry == Geometry.LAYERED_LINE else _position(descriptor, v, descriptor.height, is_filtered)
    z = _position(descriptor, w, descriptor.depth, is_filtered) if is_volume else layer * _ONE
    x_fraction = _fraction(x, descriptor.width, descriptor.mode_x)
    y_fraction = _fraction(y, descriptor.height, descriptor.mode_y)
    z_fraction = _fraction(z, descriptor.depth, descriptor.mode_z)
    for plane in range(2 if z_fraction else 1):
        plane_weight = z_fraction if plane else _ONE - z_fraction
        slice_index = _index(z // _ONE + plane, descriptor.depth, descriptor.mode_z)
        for below in range(2 if y_fraction or gathers else 1):
            row = _index(y // _ONE + below, descriptor.height, descriptor.mode_y)
            for right in range(2 if x_fraction or gathers else 1):
                column = _index(x // _ONE + right, descriptor.width, descriptor.mode_x)
                weight = _weight(plane_weight, x_fraction, y_fraction, right, below)
                _add_tap(fetch, descriptor, column, row, slice_index, weight, plane)


@native
def _aim_at_cube(fetch: Fetch, descriptor: Descriptor, x: float, y: float, z: float) -> None:
    """The direction's longest component picks the face: +x, -x, +y, -y, +z or -z."""
    if abs(z) >= abs(x) and abs(z) >= abs(y):
        face, across, down, out = (4, x, -y, z) if z >= 0 else (5, -x, -y, -z)
    elif abs(y) >= abs(x):
        face, across, down, out = (2, x, z, y) if y >= 0 else (3, x, -z, -y)
    else:
        face, across, down, out = (0, -z, -y, x) if x >= 0 else (1, z, -y, -x)
    cube = min(fetch.layer, descriptor.depth // 6 - 1)
    _aim_at_point(fetch, descriptor, (across / out + 1) / 2, (down / out + 1) / 2, 0.0, 6 * cube + face)


@exported
def aim(fetch: Fetch, descriptor: Descriptor) -> int:
    fetch.tap_count = 0
    if fetch.lookup == Lookup.INDEX:
        z = fetch.z if fetch.geometry == Geometry.VOLUME else fetch.layer
        if 0 <= fetch.x < descriptor.width and 0 <= fetch.y < descriptor.height and 0 <= z < descriptor.depth:
            _add_tap(fetch, descriptor, fetch.x, fetch.y, z, _ONE, 0)
    elif fetch.geometry == Geometry.CUBE or fetch.geometry == Geometry.LAYERED_CUBE:
        _aim_at_cube(fetch, descriptor, _as_float(fetch.x), _as_float(fetch.y), _as_float(fetch.z))
    else:
        layer = min(fetch.layer, descriptor.depth - 1)
        _aim_at_point(fetch, descriptor, _as_float(fetch.x), _as_float(fetch.y), _as_float(fetch.z), layer)
    return 0


# Blending


@inlined
def _channel(descriptor: Descriptor, tap: Tap, channel: int) -> int:
    """Its bits, extended by its sign if it is a signed integer."""
    bits = 8 * descriptor.channel_bytes
    start = channel * bits
    at_top = (tap.low if start < 64 else tap.high) << (64 - bits - start % 64)
    value = at_top >> (64 - bits)
    return value if descriptor.number == Number.SIGNED else value & ((1 << bits) - 1)


@inlined
def _half_to_single(bits: int) -> int:
    """Keeps the payload of a NaN."""
    if bits & 0x7C00 == 0x7C00:
        return (bits & 0x8000) << 16 | 0x7F800000 | (bits & 0x3FF) << 13
    return _as_bits(widen(bits, 5, 10))


@inlined
def _normalized(descriptor: Descriptor, value: int, bits: int) -> int:
    largest = (1 << (bits - 1 if descriptor.number == Number.SIGNED else bits)) - 1
    return _as_bits(max(value / largest, -1.0))


@native
def _unfiltered(descriptor: Descriptor, tap: Tap, channel: int) -> int:
    value = _channel(descriptor, tap, channel)
    if descriptor.has_normalized_reads:
        return _normalized(descriptor, value, 8 * descriptor.channel_bytes)
    is_half = descriptor.number == Number.FLOAT and descriptor.channel_bytes == 2
    return _half_to_single(value) if is_half else value


@native
def _blend_integers(descriptor: Descriptor, taps: int, count: int, channel: int) -> int:
    """The result is a normalised integer of 16 bits, whatever the texels have."""
    total = 0
    for number in range(count):
        tap = tap_at(taps, number)
        total += tap.weight * _channel(descriptor, tap, channel)
    if descriptor.channel_bytes == 2:
        blend = _share(total, 1)
    elif descriptor.number == Number.UNSIGNED:
        blend = _share(total, 257)  # 65,535 / 255
    else:
        blend = total + (((total & ~15) * 257 + (1 << 14)) >> 15)  # nearly 32,767 / (127 × 256)
    return _normalized(descriptor, blend, 16)


@inlined
def _float_channel(descriptor: Descriptor, tap: Tap, channel: int) -> float:
    bits = _channel(descriptor, tap, channel)
    if descriptor.channel_bytes == 2:
        return widen(bits, 5, 10)
    value = _as_float(bits)
    return value * 0 if abs(value) < _SMALLEST_NORMAL else value


@native
def _blend_floats(descriptor: Descriptor, taps: int, count: int, channel: int) -> int:
    """The texels of each plane are aligned with its largest, and the sum is rounded to the texels' own format."""
    is_half = descriptor.channel_bytes == 2
    total = -0.0
    for plane in range(tap_at(taps, count - 1).plane + 1):
        largest = -14 if is_half else -126
        for number in range(count):
            tap = tap_at(taps, number)
            if tap.plane == plane and tap.weight:
                largest = max(largest, exponent_of(_float_channel(descriptor, tap, channel)))
        last_place = largest - (10 if is_half else 23) - _EXTRA_BITS
        for number in range(count):
            tap = tap_at(taps, number)
            if tap.plane == plane:
                units = np.trunc(_float_channel(descriptor, tap, channel) * power_of_two(-last_place))
                total += units * power_of_two(last_place) * (tap.weight / _ONE if math.isfinite(units) else 1.0)
    if is_half:
        return _half_to_single(narrow(total, 5, 10, NEAREST_AWAY, False))
    return narrow(total * 0 if abs(total) < _SMALLEST_NORMAL else total, 8, 23, NEAREST_AWAY, False)


@exported
def blend(fetch: Fetch, descriptor: Descriptor) -> int:
    """The results are zero beforehand, and so they stay for the channels that the texture lacks."""
    taps = address_of(fetch) + _FETCH_SIZE
    results = words(address_of(fetch) + _RESULTS)
    if fetch.lookup == Lookup.GATHER:
        if fetch.channel < descriptor.channels:
            for place, number in enumerate((2, 3, 1, 0)):  # anticlockwise from the lower left
                results[place] = _unfiltered(descriptor, tap_at(taps, number), fetch.channel)
    elif fetch.tap_count:
        for channel in range(descriptor.channels):
            if fetch.lookup == Lookup.INDEX or not descriptor.is_filtered:
                results[channel] = _unfiltered(descriptor, tap_at(taps, 0), channel)
            elif descriptor.number == Number.FLOAT:
                results[channel] = _blend_floats(descriptor, taps, fetch.tap_count, channel)
            else:
                results[channel] = _blend_integers(descriptor, taps, fetch.tap_count, channel)
    return 0
