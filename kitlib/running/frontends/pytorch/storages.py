"""A tensor is on the device if its storage is a buffer. The buffer's bytes are the storage's own."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from kitlib.running.cuda import current
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.host import host_bytes
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.frontends.pytorch import allocator, streams

DEVICE = streams.DEVICE
HOST = torch.device("cpu")
_CONTAINERS = (list, tuple, dict)

_buffers: weakref.WeakKeyDictionary[torch.UntypedStorage, Buffer] = weakref.WeakKeyDictionary()
_pinned: weakref.WeakKeyDictionary[torch.UntypedStorage, Buffer] = weakref.WeakKeyDictionary()
_owners: weakref.WeakKeyDictionary[torch.UntypedStorage, object] = weakref.WeakKeyDictionary()
_left_on_host: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def engine_context() -> Context | None:
    """The current Context, unless it has a real GPU, for which nothing need stand in."""
    context = current.find_context()
    return context if context and context.log.origin == "cpu" else None


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Those with a storage in the host's memory, also inside lists, tuples and dictionaries."""
    return filter(_has_bytes, _every_tensor_in(value))


def hides_its_side(value: Any) -> bool:
    """Whether it holds a tensor that has no storage to tell by, such as a sparse one, or one inside `vmap`."""
    return not all(map(_has_bytes, _every_tensor_in(value)))


def _every_tensor_in(value: Any) -> list[torch.Tensor]:
    found = []
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else (value,):
        if isinstance(part, torch.Tensor):
            found.append(part)
        elif isinstance(part, _CONTAINERS) and part:
            found += _every_tensor_in(part)
    return found


def with_tensors(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    """A tensor, or a list or a tuple, with each tensor changed."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(with_tensors(part, change) for part in value)
    return change(value) if isinstance(value, torch.Tensor) else value


def _has_bytes(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cpu and torch._C._has_storage(tensor) and not _is_wrapper(tensor))


def _is_wrapper(tensor: torch.Tensor) -> bool:
    """A subclass that handles its own operations has a storage with no bytes behind it."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_on_device(tensor: Any) -> bool:
    return any(each.untyped_storage() in _buffers for each in tensors_in(tensor))


def is_left_on_host(tensor: torch.Tensor) -> bool:
    """Whether checked code made it in pageable memory. Of a tensor from outside any block, that is not known."""
    return tensor.untyped_storage() in _left_on_host


def is_pinned(tensor: torch.Tensor) -> bool:
    return _has_bytes(tensor) and tensor.untyped_storage() in _pinned


def is_on_host(tensor: torch.Tensor) -> bool:
    """Whether it is known to be, pinned or not."""
    return _has_bytes(tensor) and (is_left_on_host(tensor) or tensor.untyped_storage() in _pinned)


def has_buffer(tensor: torch.Tensor) -> bool:
    storage = tensor.untyped_storage()
    return storage in _buffers or storage in _pinned


def leave_on_host(tensor: torch.Tensor) -> None:
    if not has_buffer(tensor):
        _left_on_host.add(tensor.untyped_storage())


def pin(context: Context, tensor: torch.Tensor) -> torch.Tensor:
    _map(context, tensor.untyped_storage(), Kind.PINNED, is_written=True)
    return tensor


def buffer_of(context: Context, tensor: torch.Tensor, *, is_written: bool = True) -> Buffer:
    """Unless it is pinned, the tensor is on the device from now on. `is_written` is for one that was not there yet."""
    context.host.may_add_streams = True  # all of PyTorch's are non-blocking
    storage = tensor.untyped_storage()
    known = _buffers.get(storage) or _pinned.get(storage)
    if not known:
        return _map(context, storage, Kind.DEVICE, is_written)
    if known.size == storage.nbytes() and (not known.size or known.data.ctypes.data == storage.data_ptr()):
        return known
    # A storage that is resized gets new bytes, here as on a GPU. Those that it gains are unwritten.
    buffer = _map(context, storage, known.kind, is_written=known.is_on_host)
    context.device.memory.copy_marks(buffer, known)
    context.device.memory.free(known)
    return buffer


def _map(context: Context, storage: torch.UntypedStorage, kind: Kind, is_written: bool) -> Buffer:
    buffer = context.device.memory.map(_bytes_of(storage), kind, is_written=is_written)
    (_pinned if buffer.is_on_host else _buffers)[storage] = buffer
    _left_on_host.discard(storage)
    allocator.allocate(context, storage, buffer)
    return buffer


def storage_at(pointer: int) -> torch.UntypedStorage | None:
    """The one on the device whose bytes are at this address of the host's."""
    return next((each for each in list(_buffers) if 0 <= pointer - each.data_ptr() < each.nbytes()), None)


def borrow(buffer: Buffer, owner: object) -> torch.UntypedStorage:
    """A storage for another library's buffer. It keeps alive the `owner`, whose end frees that buffer."""
    storage = torch.from_numpy(buffer.lend()).untyped_storage()
    _buffers[storage] = buffer
    _owners[storage] = owner
    _left_on_host.discard(storage)
    return storage


def address_of(context: Context, tensor: torch.Tensor) -> int:
    """Of its first element, on the device. As in PyTorch, a tensor with no elements has none."""
    return buffer_of(context, tensor).address + start_of(tensor) if tensor.numel() else 0


def start_of(tensor: torch.Tensor) -> int:
    """In bytes from the start of its storage."""
    return int(tensor.storage_offset()) * tensor.element_size()


def byte_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(stride * tensor.element_size() for stride in tensor.stride())


def _bytes_of(storage: torch.UntypedStorage) -> np.ndarray:
    """By their address, so that the buffer does not keep the storage alive."""
    if not storage.nbytes():
        return np.zeros(0, np.uint8)
    return host_bytes(storage.data_ptr(), storage.nbytes())
