"""Numba's device arrays, and arrays as a kernel's arguments."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.cuda import args as hints
from numba.cuda.cudadrv import devicearray
from numba.cuda.cudadrv import driver as numba_driver

from kitlib.running import frontends, session
from kitlib.running.cuda import current
from kitlib.running.cuda.host import host_bytes
from kitlib.running.cuda.memory import arrays
from kitlib.running.cuda.memory.arrays import DeviceArray
from kitlib.running.frontends.numba.calls import CALLS

_array_core = devicearray.array_core


def _anywhere(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            if not current.find_context():
                stack.enter_context(current.entered(session.new_context(session.Settings())))
            stack.enter_context(frontends.installed())
            return method(*args, **kwargs)

    return wrapper


class LastingArray(devicearray.DeviceNDArray):
    """An array made under the stand-in, which can still be read and written after the block has ended."""

    copy_to_host = _anywhere(devicearray.DeviceNDArray.copy_to_host)
    copy_to_device = _anywhere(devicearray.DeviceNDArray.copy_to_device)
    __getitem__ = _anywhere(devicearray.DeviceNDArray.__getitem__)
    __setitem__ = _anywhere(devicearray.DeviceNDArray.__setitem__)


def initialise(array: Any, *args: Any, **kwargs: Any) -> None:
    devicearray.DeviceNDArrayBase.__init__(array, *args, **kwargs)
    if type(array) is devicearray.DeviceNDArray:
        array.__class__ = LastingArray


def unchecked_core(array: Any) -> Any:
    """To learn a broadcast array's layout, Numba copies an element to the host and throws it away."""
    if 0 not in array.strides:
        return _array_core(array)
    with current.entered(session.new_context(session.Settings())):
        return _array_core(array)


def as_argument(hint: Any, afterwards: list[Callable[[], object]], stream: Any = 0) -> Any:
    """What `_prepare_args` reads of an array. A host array is copied to the device and, `afterwards`, back."""
    context = current.current_context()
    array = hint.value
    if numba_driver.is_device_memory(array) or hasattr(array, "__cuda_array_interface__"):
        array, _ = devicearray.auto_device(array)
        address = numba_driver.device_pointer(array)
        # A freed array goes to the kernel, whose accesses to it are then findings.
        buffer = context.buffer_at(address or 0)
        if address and not (buffer and buffer.freed):
            context.device.memory.find(address, 0)
        view = array
    else:
        if not isinstance(array, DeviceArray):
            array = _upload(hint, afterwards, stream)
        view = array.view
        address = array.buffer.address
    afterwards.append(lambda: array)  # This keeps it alive to the launch's end.
    layout = SimpleNamespace(strides_in_bytes=view.strides, is_contiguous_c=True, is_contiguous_f=False)
    return SimpleNamespace(ptr=address or 0, size=view.size, dtype=view.dtype, shape=view.shape, _layout=layout)


def _upload(hint: Any, afterwards: list[Callable[[], object]], stream: Any) -> DeviceArray:
    context = current.current_context()
    host = _record_view(hint.value) if isinstance(hint.value, np.void) else np.asarray(hint.value)
    array = arrays.upload(context.device, host, copies=getattr(hint, "copy_input", True))

    def copy_back() -> None:
        CALLS["cuStreamSynchronize"](stream)
        arrays.download(array, host)

    if isinstance(hint, hints.Out):
        afterwards.append(copy_back)
    return array


def _record_view(record: np.void) -> np.ndarray:
    """NumPy would copy it, and the results would be lost."""
    return host_bytes(int(numba_driver.host_pointer(record)), record.nbytes).view(record.dtype).reshape(())
