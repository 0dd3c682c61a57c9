"""Arrays in kitlib's device memory."""

import math
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from kitlib.errors import KitlibError
from kitlib.running.cuda.current import find_context
from kitlib.running.cuda.device import Device, default_device
from kitlib.running.cuda.memory import transfers, unwritten
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.cuda.streams.order import DEFAULT_STREAM


class DeviceArray:
    """An array that lasts from one launch to the next, on either backend. Its buffer is freed when it is."""

    def __init__(
        self, device: Device, buffer: Buffer, shape: tuple[int, ...], dtype: np.dtype, order: Literal["C", "F"] = "C"
    ) -> None:
        self._device = device
        self.shape = shape
        self.dtype = dtype
        self.buffer = buffer
        self.view = np.ndarray(shape, dtype, buffer.data, order=order)
        """The buffer's own bytes, unchecked and read-only."""
        weakref.finalize(self, device.memory.free, buffer).atexit = False

    @property
    def _numba_type_(self) -> Any:
        from numba.cuda.typing.typeof import typeof

        return typeof(self.view).copy(readonly=False)

    def copy_to_host(self) -> np.ndarray:
        """A NumPy copy of the array. What was never written reads as zero and, in a `sanitize` block, is a finding."""
        context = find_context()
        if not context or context.device is not self._device:
            return self.view.copy()
        host = np.empty_like(self.view)
        check = partial(unwritten.check_array, context, shape=self.shape, strides=host.strides, dtype=self.dtype)
        ends = host.ctypes.data, self.buffer.address
        with context.call("cuMemcpyDtoH"):
            copy = transfers.copy_bytes(context, *ends, host.nbytes, waits=True, check_source=check)
            context.submit(DEFAULT_STREAM, copy)
        return host

    def __repr__(self) -> str:
        return f"kitlib.empty({self.shape}, {str(self.dtype)!r})"


def empty(shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> DeviceArray:
    """Device memory that nothing has written, so that a kernel's read of it is a finding.

    It costs the host nothing until a kernel touches it.

    Parameters
    ----------
    shape, dtype
        As for `numpy.empty`.

    Returns
    -------
    An array to give to kernels, with `shape`, `dtype` and `copy_to_host()`.

    Examples
    --------
    >>> kitlib.empty((2, 3), np.int32).copy_to_host().shape
    (2, 3)
    """
    return _allocate(shape, dtype, is_written=False)


def zeros(shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> DeviceArray:
    """Device memory that holds zeros. Like `empty`, it costs the host nothing until a kernel touches it.

    Parameters
    ----------
    shape, dtype
        As for `numpy.zeros`.

    Returns
    -------
    An array to give to kernels, with `shape`, `dtype` and `copy_to_host()`.

    Examples
    --------
    >>> kitlib.zeros(3 << 30, np.int8).shape
    (3221225472,)
    """
    return _allocate(shape, dtype, is_written=True)


def upload(device: Device, host: np.ndarray, copies: bool = True) -> DeviceArray:
    """A device array of the same shape and order and, if it `copies`, with the same values."""
    _check(host.shape, host.dtype)
    order: Literal["C", "F"] = "F" if np.isfortran(host) else "C"
    if copies:
        buffer = device.memory.map(host.flatten(order).view(np.uint8), Kind.DEVICE, is_lent=False)
    else:
        buffer = device.memory.allocate(host.nbytes)
    return DeviceArray(device, buffer, host.shape, host.dtype, order)


def borrow(device: Device, host: np.ndarray) -> DeviceArray:
    """A device array that is the very bytes of a contiguous host array, which spares two copies."""
    _check(host.shape, host.dtype)
    order: Literal["C", "F"] = "F" if np.isfortran(host) else "C"
    buffer = device.memory.map(np.asarray(host).ravel(order).view(np.uint8), Kind.DEVICE)
    return DeviceArray(device, buffer, host.shape, host.dtype, order)


def download(array: DeviceArray, host: np.ndarray) -> None:
    if host.flags.writeable and not np.may_share_memory(array.view, host):
        host[...] = array.view


def _allocate(shape: int | Sequence[int], dtype: DTypeLike, is_written: bool) -> DeviceArray:
    sizes = tuple(int(size) for size in np.atleast_1d(shape))
    element = np.dtype(dtype)
    _check(sizes, element)
    device = default_device()
    buffer = device.memory.allocate(math.prod(sizes) * element.itemsize, is_written=is_written)
    return DeviceArray(device, buffer, sizes, element)


def _check(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if min(shape, default=0) < 0 or dtype.hasobject:
        raise KitlibError(f"Device memory cannot hold an array of shape {shape} and type {dtype}")
