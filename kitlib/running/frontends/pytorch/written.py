"""Which elements of a tensor on the device have been written, from its buffer's bitmap."""

import numpy as np
import torch

from kitlib.running.cuda.context import Context
from kitlib.running.frontends.pytorch.storages import buffer_of, is_on_device, start_of


def written_elements(context: Context, tensor: torch.Tensor) -> np.ndarray | None:
    """Booleans in the tensor's shape, or None if all would be true."""
    if not is_on_device(tensor) or not tensor.numel():
        return None
    buffer = buffer_of(context, tensor)
    if buffer.written is None:
        return None
    if tensor.is_contiguous():
        start = start_of(tensor)
        of_bytes = buffer.written_flags(start, start + tensor.nbytes)
        if of_bytes.all():
            mark_written(context, tensor)
            return None
        return np.asarray(of_bytes.reshape(*tensor.shape, -1).all(axis=-1))
    positions, masks = _bits_of(tensor)
    flags = np.asarray((buffer.written[positions] & masks == masks).all(axis=-1))
    return None if flags.all() else flags


def mark_written(context: Context, tensor: torch.Tensor, flags: np.ndarray | None = None) -> None:
    """All of its elements, or those whose flag is true. What has been written stays so."""
    buffer = buffer_of(context, tensor)
    if buffer.written is None or not tensor.numel():
        return
    if flags is not None or not tensor.is_contiguous():
        positions, masks = _bits_of(tensor)
        chosen = np.broadcast_to(True if flags is None else flags, tensor.shape)
        np.bitwise_or.at(buffer.written, positions[chosen], masks[chosen])
    elif tensor.nbytes == buffer.size:
        context.device.memory.mark_all_written(buffer)
    else:
        buffer.mark_written(start_of(tensor), start_of(tensor) + tensor.nbytes)


def _bits_of(tensor: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """For each element, and each 8 bytes of it, a byte of the bitmap and its bits there."""
    size = tensor.element_size()
    axes = [np.arange(length) * stride * size for length, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    offsets = np.asarray(sum(np.ix_(*axes, np.arange(0, size, 8)), start_of(tensor)))
    bits = (1 << min(size, 8)) - 1
    return offsets >> 3, (bits << (offsets & 7)).astype(np.uint8)
