"""Sees Python code touch pinned, mapped and managed arrays while the device may be using them.

The arrays that Numba makes have hooks. An array that was pinned later has none, so a write to it shows only as a
change in the bytes that a copy was given.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any
from weakref import WeakSet

import numpy as np
from numba.cuda import api
from numpy.lib.array_utils import byte_bounds

from kitlib.running.cuda.context import Context
from kitlib.running.cuda.current import find_context
from kitlib.running.cuda.host import address_of
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.streams.footprints import Footprint, Scattered

_READING_FUNCTIONS = (np.allclose, np.array_equal, np.concatenate, np.copy, np.dot, np.sort, np.stack, np.where)
_READING_METHODS = ("astype", "copy", "flatten", "item", "tobytes", "tolist")
_pinned_array = api.pinned_array


def _plain(value: Any) -> Any:
    return np.ndarray.view(value, np.ndarray) if isinstance(value, np.ndarray) else value


def _touch(array: Any, access: str, key: Any = ...) -> None:
    context = find_context()
    if not context or not isinstance(array, np.ndarray) or not array.size:
        return
    buffer = context.buffer_at(address_of(context.device.memory, array.ctypes.data, 1))
    if buffer and context.is_using(buffer):
        _COPIED.pop(buffer, None)
        context.touch_from_host(_footprint(buffer, _plain(array), access, key))


def _footprint(buffer: Buffer, array: np.ndarray, access: str, key: Any) -> Footprint:
    keys = key if isinstance(key, tuple) else (key,)
    # With an Ellipsis, even one element comes as a view.
    part = array[key if isinstance(key, str) or any(each is ... for each in keys) else (*keys, ...)]
    if np.may_share_memory(part, array):
        array = part
        key = ...
    low, high = byte_bounds(array)
    start = low - buffer.data.ctypes.data
    if key is ... and (array.flags.c_contiguous or array.flags.f_contiguous):
        return Footprint(buffer, access, start, start + high - low)
    touched = np.zeros(high - low, bool)
    element = np.dtype((np.void, array.itemsize))
    np.ndarray(array.shape, element, touched, array.ctypes.data - low, array.strides)[key] = b"\1" * array.itemsize
    return Scattered(buffer, access, start, start + high - low, touched)


def _get_item(array: np.ndarray, key: Any) -> Any:
    result = np.ndarray.__getitem__(array, key)
    is_view = (
        isinstance(result, np.ndarray | np.void) and result.base is not None and np.may_share_memory(result, array)
    )
    if not is_view:
        _touch(array, "read", key)
    return result


def _set_item(array: np.ndarray, key: Any, value: Any) -> None:
    _touch(value, "read")
    _touch(array, "write", key)
    _plain(array)[key] = _plain(value)


def _fill(array: np.ndarray, value: Any) -> None:
    _set_item(array, ..., value)


def _apply_ufunc(_: np.ndarray, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    outputs = options.get("out", ())
    for array in inputs:
        _touch(array, "read")
    for array in outputs:
        _touch(array, "write")
    if outputs:
        options["out"] = tuple(map(_plain, outputs))
    result = getattr(ufunc, method)(*map(_plain, inputs), **{name: _plain(each) for name, each in options.items()})
    return outputs[0] if len(outputs) == 1 else result


def _apply_function(array: np.ndarray, function: Any, types: Any, args: Any, options: Any) -> Any:
    if function is np.copyto:
        given = dict(zip(("dst", "src"), args, strict=False)) | options
        _touch(given["dst"], "write")
        _touch(given["src"], "read")
    elif function in _READING_FUNCTIONS:
        for argument in args:
            for each in argument if isinstance(argument, list | tuple) else [argument]:
                _touch(each, "read")
    return np.ndarray.__array_function__(array, function, types, args, options)


def _reading(name: str) -> Callable[..., Any]:
    def method(array: np.ndarray, *args: Any, **options: Any) -> Any:
        _touch(array, "read")
        return getattr(_plain(array), name)(*args, **options)

    return method


HOOKS: dict[str, Any] = {
    "__getitem__": _get_item,
    "__setitem__": _set_item,
    "__array_ufunc__": _apply_ufunc,
    "__array_function__": _apply_function,
    "fill": _fill,
    **{name: _reading(name) for name in _READING_METHODS},
}
PinnedArray = type("PinnedArray", (np.ndarray,), {**HOOKS, "__repr__": _reading("__repr__"), "__module__": __name__})


@wraps(_pinned_array)
def pinned_array(*args: Any, **options: Any) -> np.ndarray:
    return _pinned_array(*args, **options).view(PinnedArray)


UNMAPPED: WeakSet[Buffer] = WeakSet()
"""The pinned buffers that no kernel can reach, so that only copies and the host change them."""
_COPIED: dict[Buffer, dict[int, np.ndarray]] = {}
"""For each pinned buffer with pending copies, the bytes that each left there, by their offset."""


def remember_copy(context: Context, address: int, size: int) -> None:
    """To be called after a copy from or to this address."""
    buffer = context.buffer_at(address)
    if not size or not buffer or buffer not in UNMAPPED:
        return
    start = address - buffer.address
    others = _COPIED.get(buffer, {}).items()
    _COPIED[buffer] = {at: data for at, data in others if at + len(data) <= start or start + size <= at}
    _COPIED[buffer][start] = buffer.data[start : start + size].copy()


def check_copies(context: Context) -> None:
    """To be called before each call. Reports the bytes that have changed under a pending copy."""
    for buffer in [buffer for buffer in _COPIED if buffer.freed or not context.is_using(buffer)]:
        del _COPIED[buffer]
    for buffer, copies in _COPIED.items():
        for start, data in copies.items():
            now = buffer.data[start : start + len(data)]
            if (changed := now != data).any():
                context.touch_from_host(Scattered(buffer, "write", start, start + len(data), changed))
                data[:] = now
