"""`__cuda_array_interface__`, through which PyTorch and Numba share device memory."""

from typing import Any

import numpy as np
import torch
from torch._tensor import _dtype_to_typestr

from kitlib.running.cuda.context import Context
from kitlib.running.frontends.pytorch import storages


def of_tensor(context: Context, tensor: torch.Tensor) -> dict[str, Any]:
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    return {
        "typestr": _dtype_to_typestr(tensor.dtype),
        "shape": tuple(tensor.shape),
        "strides": None if tensor.is_contiguous() else strides,
        "data": (storages.address_of(context, tensor), False),
        "version": 2,
    }


def is_foreign(value: Any) -> bool:
    """Whether it is another library's array on the device."""
    return not isinstance(value, torch.Tensor) and hasattr(value, "__cuda_array_interface__")


def as_tensor(context: Context, array: Any) -> torch.Tensor:
    """A view of the array's own bytes."""
    interface = array.__cuda_array_interface__
    shape = interface["shape"]
    dtype = np.dtype(interface["typestr"])
    if 0 in shape:
        return torch.from_numpy(np.zeros(shape, dtype))
    buffer, start = context.device.memory.find(interface["data"][0], 0)
    view = torch.from_numpy(np.ndarray(shape, dtype, buffer.data, start, interface.get("strides")))
    storage = storages.borrow(buffer, array)
    return view.set_(storage, start // dtype.itemsize, shape, view.stride())
