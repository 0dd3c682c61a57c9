"""The functions of the CUDA driver that numba-cuda calls, under their own names."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
from numba.cuda.cudadrv import driver as numba_driver

from kitlib.running.cuda.context import Context
from kitlib.running.cuda.current import current_context
from kitlib.running.cuda.errors import CallError, Error, QuietCallError
from kitlib.running.cuda.host import Host, address_of
from kitlib.running.cuda.memory import transfers, unwritten
from kitlib.running.cuda.memory.transfers import CheckSource, Direction, Extent, Pitched
from kitlib.running.cuda.streams import synchronization
from kitlib.running.cuda.streams.order import Event
from kitlib.running.frontends.numba import host_arrays

CALLS: dict[str, Callable[..., Any]] = {
    "cuDeviceGetCount": lambda: 1,
    "cuDriverGetVersion": lambda: Host.cuda_version,
    # No profiler is attached, and the driver then does nothing either.
    "cuProfilerStart": lambda: None,
    "cuProfilerStop": lambda: None,
}
_async_done = numba_driver.Stream.async_done


@contextmanager
def calling(name: str) -> Iterator[Context]:
    """A failure is raised as Numba raises what the driver returns."""
    context = current_context()
    try:
        with context.call(name):
            context.check_usable()
            host_arrays.check_copies(context)
            yield context
    except CallError as failure:
        code, error = failure.error.as_returned_by(name)
        result = numba_driver.binding.CUresult(code)
        raise numba_driver.CudaAPIError(result, f"Call to {name} results in {error}") from None


def _call(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """The function takes the context, and then the call's own arguments."""
    name = name or function.__name__

    def call(*arguments: Any) -> Any:
        with calling(name) as context:
            return function(context, *arguments)

    CALLS[name] = call
    return function


def _call_with_async_form(function: Callable[..., Any]) -> Callable[..., Any]:
    return _call(_call(function), f"{function.__name__}Async")


def refuse(function: str, *_: object) -> None:
    raise current_context().refuse(f"{function} needs a real driver, which kitlib does not stand in for")


# Memory


def _copy(
    context: Context, target: int, source: int, size: int, kind: int, stream: Any, check: CheckSource | None = None
) -> None:
    work = transfers.copy_bytes(context, target, source, size, kind, waits=stream is None, check_source=check)
    context.submit(context.stream_of(stream), work)
    for end in (target, source):
        host_arrays.remember_copy(context, end, size)


@_call_with_async_form
def cuMemcpyHtoD(context: Context, target: Any, source: int, size: int, stream: Any = None) -> None:
    source = address_of(context.device.memory, int(source), size)
    _copy(context, int(target), source, size, Direction.cudaMemcpyHostToDevice, stream)


@_call_with_async_form
def cuMemcpyDtoD(context: Context, target: Any, source: Any, size: int, stream: Any = None) -> None:
    _copy(context, int(target), int(source), size, Direction.cudaMemcpyDeviceToDevice, stream)


def device_to_host(dst: Any, src: Any, size: int, stream: Any = 0) -> None:
    """In place of cuMemcpyDtoH, which is not told the array's layout, and so which of its bytes are padding."""
    layout: dict[str, Any] = {"shape": (), "strides": (), "dtype": getattr(dst, "dtype", np.dtype((np.void, size)))}
    if hasattr(src, "strides"):
        layout = {name: getattr(src, name) for name in layout}
    with calling("cuMemcpyDtoH") as context:
        target = address_of(context.device.memory, int(numba_driver.host_pointer(dst)), size)
        source = numba_driver.device_pointer(src)
        check = partial(unwritten.check_array, context, **layout)
        _copy(context, target, source, size, Direction.cudaMemcpyDeviceToHost, stream or None, check)


@_call_with_async_form
def cuMemsetD8(context: Context, target: Any, byte: int, size: int, stream: Any = None) -> None:
    work = transfers.fill(context, Pitched(int(target)), Extent(size), bytes([byte & 255]), waits=stream is None)
    context.submit(context.stream_of(stream), work)


@_call
def cuMemHostGetDevicePointer(context: Context, host: int, flags: int) -> Any:
    return numba_driver.binding.CUdeviceptr(address_of(context.device.memory, host, 0))


@_call
def cuPointerGetAttribute(context: Context, attribute: object, pointer: Any) -> Any:
    context.device.memory.find(int(pointer), 0)
    return pointer


# Streams and events


@_call
def cuCtxSynchronize(context: Context) -> None:
    synchronization.synchronize(context)


@_call
def cuStreamSynchronize(context: Context, stream: Any) -> None:
    synchronization.synchronize(context, context.stream_of(stream))


def add_callback(stream: Any, callback: Callable[..., Any], arg: Any = None) -> None:
    def call() -> None:
        try:
            callback(stream, 0, arg)
        except Exception as failure:
            warnings.warn(f"Exception in stream callback: {failure}", stacklevel=2)

    with calling("cuStreamAddCallback") as context:
        context.submit(context.stream_of(stream), synchronization.call_back(context, call))


@wraps(_async_done)
def async_done(stream: Any) -> Any:
    """Its only use is to be awaited, which is a wait for the stream."""
    stream.synchronize()
    return _async_done(stream)


@_call
def cuEventRecord(context: Context, event: int, stream: Any) -> None:
    synchronization.record(context, Event.find(context, event), context.stream_of(stream))


@_call
def cuStreamWaitEvent(context: Context, stream: Any, event: int, flags: int) -> None:
    synchronization.wait(context, context.stream_of(stream), Event.find(context, event))


@_call
def cuEventSynchronize(context: Context, event: int) -> None:
    synchronization.synchronize(context, Event.find(context, event))


@_call
def cuEventQuery(context: Context, event: int) -> None:
    if not synchronization.query(context, Event.find(context, event)):
        raise QuietCallError(Error.cudaErrorNotReady)


@_call
def cuEventElapsedTime(context: Context, start: int, end: int) -> float:
    return synchronization.elapsed_milliseconds(context, Event.find(context, start), Event.find(context, end))
