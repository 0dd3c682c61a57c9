"""`__cuda_array_interface__` and DLPack, through which PyTorch shares device memory."""

from typing import Any

import numpy as np
import torch
from torch._tensor import _dtype_to_typestr

from kitlib.running.cuda.context import Context
from kitlib.running.frontends.pytorch import storages

_from_dlpack = torch._C._from_dlpack


def of_tensor(context: Context, tensor: torch.Tensor) -> dict[str, Any]:
    return {
        "typestr": _dtype_to_typestr(tensor.dtype),
        "shape": tuple(tensor.shape),
        "strides": None if tensor.is_contiguous() else storages.byte_strides(tensor),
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
    view = torch.from_numpy(np.ndarray(shape, dtype, buffer.lend(), start, interface.get("strides")))
    storage = storages.borrow(buffer, array)
    return view.set_(storage, start // dtype.itemsize, shape, view.stride())


def from_dlpack(capsule: Any) -> torch.Tensor:
    """PyTorch would give the same bytes another storage, which is not known to be on the device."""
    tensor = _from_dlpack(capsule)
    with torch._C.DisableTorchFunction():
        if (storage := storages.storage_at(tensor.data_ptr())) is not None:
            start = (tensor.data_ptr() - storage.data_ptr()) // tensor.element_size()
            tensor.set_(storage, start, tensor.shape, tensor.stride())
    return tensor
