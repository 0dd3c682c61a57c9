"""A tensor on the device as an array in its buffer, for what has been written of it."""

from typing import Any

import numpy as np
import torch

from kitlib.running.cuda.context import Context
from kitlib.running.cuda.memory import unwritten
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.tensors import Layout
from kitlib.running.frontends.pytorch.storages import buffer_of, byte_strides, is_on_device, start_of


def written_elements(context: Context, tensor: torch.Tensor) -> np.ndarray | None:
    """Booleans in the tensor's shape, or None if all would be true."""
    if not is_on_device(tensor) or buffer_of(context, tensor).written is None:
        return None
    flags = unwritten.written_elements(*_array(context, tensor))
    if flags is None and tensor.is_contiguous():
        mark_written(context, tensor)  # which drops the bitmap of a whole buffer, and so spares later looks
    return flags


def mark_written(context: Context, tensor: torch.Tensor, flags: Any = None) -> None:
    """All of its elements or, with flags, those that are true and no others."""
    if buffer_of(context, tensor).written is not None or flags is not None:
        unwritten.set_written(context.device.memory, *_array(context, tensor), flags)


def check_written(context: Context, tensor: torch.Tensor, reader: str | None = None) -> None:
    """Reports the elements that nothing has written. With no `reader`, it is a copy to the host."""
    if written_elements(context, tensor) is not None:
        unwritten.check_array(context, *_array(context, tensor), operation=reader, layout=Layout.of(tensor))


def _array(context: Context, tensor: torch.Tensor) -> tuple[Buffer, int, tuple[int, ...], tuple[int, ...], np.dtype]:
    element = np.dtype((np.void, tensor.element_size()))
    return buffer_of(context, tensor), start_of(tensor), tuple(tensor.shape), byte_strides(tensor), element
