"""Which elements of an array in a buffer have been written, and reads by the host's calls of those that have not."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kitlib.case.reasons import Reason
from kitlib.running.cuda.memory.buffers import Buffer, Memory
from kitlib.running.cuda.streams.footprints import Footprint, span_of, strided
from kitlib.running.findings.facts import Access, Target, UnwrittenCopy
from kitlib.running.places import Trace

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_WIDEST_PADDING_BYTES = 15
_LARGEST_STRUCT_BYTES = 1024
_SMALL_STRUCT_BYTES = 64
"""Up to this size a gap of any width may be a field that is not in use, and one element may come alone."""

Sizes = Sequence[int]
"""An array's shape, or its strides in bytes, of which none is negative."""


def written_elements(buffer: Buffer, start: int, shape: Sizes, strides: Sizes, dtype: np.dtype) -> np.ndarray | None:
    """Booleans in the array's shape, or None if all would be true. A record's padding does not count."""
    if buffer.written is None or not all(shape):
        return None
    if _is_sparse(shape, strides, dtype):
        positions, masks = _bits_of(start, shape, strides, dtype)
        elements = buffer.written[positions] & masks
    else:
        of_bytes = buffer.written_flags(start, start + span_of(shape, strides, dtype.itemsize))
        if of_bytes.all():
            return None
        elements = as_strided(of_bytes, (*shape, dtype.itemsize), (*strides, 1))
    flags = (elements[..., _field_bytes(dtype)] if dtype.fields else elements).all(axis=-1)
    return None if flags.all() else np.asarray(flags)


def set_written(
    memory: Memory, buffer: Buffer, start: int, shape: Sizes, strides: Sizes, dtype: np.dtype, flags: np.ndarray | None
) -> None:
    """`flags` says of each element whether it now counts as written; None says that all do."""
    if not all(shape):
        return
    whole = strided(buffer, "write", start, shape, strides, dtype.itemsize)
    if flags is None and type(whole) is Footprint:
        memory.mark_written(buffer, start, whole.stop)
    elif buffer.written is not None and _is_sparse(shape, strides, dtype):
        positions, masks = _bits_of(start, shape, strides, dtype)
        chosen = np.broadcast_to(True if flags is None else flags, shape)
        np.bitwise_and.at(buffer.written, positions[~chosen], ~masks[~chosen])
        np.bitwise_or.at(buffer.written, positions[chosen], masks[chosen])
    else:
        of_bytes = buffer.written_flags(start, whole.stop)
        as_strided(of_bytes, (*shape, dtype.itemsize), (*strides, 1))[...] = True if flags is None else flags[..., None]
        memory.set_written_flags(buffer, start, of_bytes)


def _is_sparse(shape: Sizes, strides: Sizes, dtype: np.dtype) -> bool:
    """Whether its own bytes are so few that to list them costs less than a flag for each byte between them."""
    return span_of(shape, strides) > 16 * math.prod(shape) * dtype.itemsize


def _bits_of(start: int, shape: Sizes, strides: Sizes, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """For each byte of each element, a byte of the bitmap and its bit there."""
    axes = [np.arange(length) * stride for length, stride in zip(shape, strides, strict=True)]
    offsets = np.asarray(sum(np.ix_(*axes, np.arange(dtype.itemsize)), start))
    return offsets >> 3, (1 << (offsets & 7)).astype(np.uint8)


def check_array(
    context: "Context", buffer: Buffer, start: int, shape: Sizes, strides: Sizes, dtype: np.dtype, **reader: Any
) -> None:
    """Of an array that is copied to the host, or that `reader` names another reader of, as `UnwrittenCopy` does."""
    if (flags := written_elements(buffer, start, shape, strides, dtype)) is None:
        return
    is_padded = False
    if dtype.fields and flags.size > 1:
        of_bytes = written_elements(buffer, start, (*shape, dtype.itemsize), (*strides, 1), np.dtype(np.uint8))
        is_padded = of_bytes is not None and bool(of_bytes.any()) and _repeats(of_bytes.ravel(), dtype.itemsize)
    _report(context, buffer, start, strides, flags, dtype.itemsize, is_padded, reader)


def check_bytes(context: "Context", buffer: Buffer, start: int, shape: Sizes, strides: Sizes) -> None:
    """Of a copy to the host that knows no types."""
    if (flags := written_elements(buffer, start, shape, strides, np.dtype(np.uint8))) is not None:
        _report(context, buffer, start, strides, flags, 1, _looks_padded(flags.ravel()), {})


def _repeats(flags: np.ndarray, period: int) -> bool:
    near = flags[: 2 * _LARGEST_STRUCT_BYTES + period]
    return np.array_equal(near[period:], near[:-period]) and np.array_equal(flags[period:], flags[:-period])


def _looks_padded(flags: np.ndarray) -> bool:
    """Whether these bytes could be structs that all have the same gaps."""
    edges = np.flatnonzero(np.diff(flags[:_LARGEST_STRUCT_BYTES], prepend=True, append=True))
    stops, widths = edges[1::2], edges[1::2] - edges[::2]
    if not flags[:_SMALL_STRUCT_BYTES].any() or not len(stops):
        return False
    # Padding ends where a wider field, or the next struct, is aligned.
    is_padding = (widths < 8) & (stops % (2 << np.log2(widths).astype(int)) == 0)
    if len(flags) <= _SMALL_STRUCT_BYTES and flags[0] and is_padding.all():
        return True
    largest = _LARGEST_STRUCT_BYTES if widths.max() <= _WIDEST_PADDING_BYTES else _SMALL_STRUCT_BYTES
    periods = range(2, min(largest, len(flags) // 2) + 1)
    return any(_repeats(flags, period) for period in periods if len(flags) % period == 0)


def _report(
    context: "Context",
    buffer: Buffer,
    start: int,
    strides: Sizes,
    flags: np.ndarray,
    item_bytes: int,
    is_padded: bool,
    reader: dict[str, Any],
) -> None:
    """What an operation computes from them is wrong. A copy may never be looked at where it is unwritten."""
    severity, reason = "warning", None
    if reader.get("operation"):
        severity = "error"
    elif is_padded or buffer.is_scattered:
        severity, reason = "info", Reason.PADDING if is_padded else Reason.SCATTERED
    count = flags.size - int(np.count_nonzero(flags))
    offset = start + int(np.dot(np.unravel_index(flags.argmin(), flags.shape), strides))
    context.report(
        UnwrittenCopy(
            count=count,
            element_bytes=item_bytes,
            severity=severity,
            reason=reason,
            access=Access("read", count * item_bytes, "global", Target.of(buffer), offset),
            trace=Trace.on_host(context.host_stack()),
            **reader or {"api": context.call_name},
        )
    )


def _field_bytes(dtype: np.dtype) -> list[int]:
    """The offsets in an item that are not padding."""
    if dtype.subdtype:
        inner = dtype.subdtype[0]
        return [start + byte for start in range(0, dtype.itemsize, inner.itemsize) for byte in _field_bytes(inner)]
    if dtype.fields:
        return [field[1] + byte for field in dtype.fields.values() for byte in _field_bytes(field[0])]
    return list(range(dtype.itemsize))
