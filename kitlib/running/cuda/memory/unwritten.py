"""Copies to the host of memory that nothing has written."""

from collections.abc import Sequence

import numpy as np

from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.findings.facts import Access, Target, UnwrittenCopy
from kitlib.running.places import Stack, Trace


def check_copy(
    buffer: Buffer, start: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype, stack: Stack
) -> UnwrittenCopy | None:
    """Of an array at the offset `start`. Gaps between its elements, and a record's padding, do not count."""
    if buffer.written is None or not all(shape):
        return None
    extent = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)) + dtype.itemsize
    flags = buffer.written_flags(start, start + extent)
    if flags.all():
        return None
    elements = np.lib.stride_tricks.as_strided(flags, (*shape, dtype.itemsize), (*strides, 1))
    unwritten = ~elements[..., _field_bytes(dtype)].all(axis=-1)
    if not (count := int(np.count_nonzero(unwritten))):
        return None
    offset = start + int(np.dot(np.unravel_index(unwritten.argmax(), shape), strides))
    access = Access("read", count * dtype.itemsize, "global", Target.of(buffer), offset)
    trace = Trace.on_host(stack)
    return UnwrittenCopy(count=count, element_bytes=dtype.itemsize, api="cuMemcpyDtoH", access=access, trace=trace)


def _field_bytes(dtype: np.dtype) -> list[int]:
    """The offsets in an item that are not padding."""
    if dtype.subdtype:
        inner = dtype.subdtype[0]
        return [start + byte for start in range(0, dtype.itemsize, inner.itemsize) for byte in _field_bytes(inner)]
    if dtype.fields:
        return [field[1] + byte for field in dtype.fields.values() for byte in _field_bytes(field[0])]
    return list(range(dtype.itemsize))
