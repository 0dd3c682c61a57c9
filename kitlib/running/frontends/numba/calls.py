"""The functions of the CUDA driver that numba-cuda calls, under their own names."""

import ctypes
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba.cuda.cudadrv import driver as numba_driver

from kitlib.case.reasons import Reason
from kitlib.running.cuda.context import CopyEnd
from kitlib.running.cuda.current import current_context
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.streams.order import Event, Stream
from kitlib.running.findings.facts import Access, Finding, Target
from kitlib.running.frontends.numba import host_arrays
from kitlib.running.places import Trace

CALLS: dict[str, Callable[..., Any]] = {}
_DRIVER_VERSION = 13_000


@dataclass
class TimedEvent:
    has_timing: bool
    event: Event = field(default_factory=Event)


EVENTS: dict[int, TimedEvent] = {}
"""By handle."""
BEING_MAPPED: dict[int, Buffer] = {}
"""By the host's address, until Numba has asked for the device's."""


def _call(function: Callable[..., Any]) -> Callable[..., Any]:
    CALLS[function.__name__] = function
    return function


def refuse(function: str, *_: object) -> None:
    raise current_context().refuse(f"{function} needs a real driver, which kitlib does not stand in for")


def error(result: str, function: str) -> Exception:
    """As Numba raises what the driver returns."""
    code = getattr(numba_driver.binding.CUresult, result)
    return numba_driver.CudaAPIError(code, f"Call to {function} results in {result}")


def host_bytes(address: int, size: int) -> np.ndarray:
    return np.asarray((ctypes.c_uint8 * size).from_address(int(address)))


def _host_end(address: int, size: int) -> CopyEnd:
    """Pinned memory goes by its buffer, since a copy may still be using it after the call has returned."""
    for buffer in current_context().device.memory.host_buffers.copy():
        offset = int(address) - buffer.data.ctypes.data
        if 0 <= offset <= buffer.size - size:
            return buffer.address + offset
    return host_bytes(address, size)


def freed_buffer_at(address: int) -> Buffer | None:
    buffer = current_context().device.memory.owner(address)
    return buffer if buffer and buffer.freed else None


def _check_not_freed(end: CopyEnd, size: int, access: str, function: str) -> None:
    """An array outlives its memory after `cuda.close()`. The call then fails, as on a card."""
    if not isinstance(end, int) or not (buffer := freed_buffer_at(end)):
        return
    context = current_context()
    message = f"{function} fails with CUDA_ERROR_INVALID_VALUE: {buffer.description} has been freed"
    where = Access(access, size, "global", Target.of(buffer), end - buffer.address)
    trace = Trace.on_host(context.host_stack())
    columns = {"api": function, "error_name": "CUDA_ERROR_INVALID_VALUE", "error_code": 1}
    context.report(Finding("api_error", message, trace=trace, reason=Reason.FREED, access=where, columns=columns))
    raise error("CUDA_ERROR_INVALID_VALUE", function)


def _copy(target: CopyEnd, source: CopyEnd, size: int, stream: Any) -> None:
    context = current_context()
    _check_not_freed(source, size, "read", "cuMemcpy")
    _check_not_freed(target, size, "write", "cuMemcpy")
    host_arrays.check_copies(context)
    context.copy(target, source, size, context.stream_of(stream), waits=stream is None)
    for end in (target, source):
        if size and isinstance(end, int):
            host_arrays.remember_copy(context, end, size)


def synchronize(awaited: Stream | Event | None = None) -> None:
    context = current_context()
    host_arrays.check_copies(context)
    context.synchronize(awaited)


@_call
def cuMemcpyHtoD(target: Any, source: int, size: int, stream: Any = None) -> None:
    _copy(int(target), _host_end(source, size), size, stream)


@_call
def cuMemcpyDtoD(target: Any, source: Any, size: int, stream: Any = None) -> None:
    _copy(int(target), int(source), size, stream)


@_call
def cuMemsetD8(target: Any, byte: int, size: int, stream: Any = None) -> None:
    context = current_context()
    _check_not_freed(int(target), size, "write", "cuMemsetD8")
    context.fill(int(target), byte, size, context.stream_of(stream), waits=stream is None)


CALLS |= {f"{function.__name__}Async": function for function in (cuMemcpyHtoD, cuMemcpyDtoD, cuMemsetD8)}


def device_to_host(dst: Any, src: Any, size: int, stream: Any = 0) -> None:
    """In place of cuMemcpyDtoH, which is not told the array's layout, and so which of its bytes are padding."""
    if not size:
        return
    address = numba_driver.device_pointer(src)
    _copy(_host_end(numba_driver.host_pointer(dst), size), address, size, stream or None)
    if hasattr(src, "strides"):
        current_context().check_written(address, src.shape, src.strides, src.dtype)
    else:
        current_context().check_written(address, (), (), getattr(dst, "dtype", np.dtype((np.void, size))))


@_call
def cuCtxSynchronize() -> None:
    synchronize()


@_call
def cuStreamSynchronize(stream: Any) -> None:
    synchronize(current_context().stream_of(stream))


def add_callback(stream: Any, callback: Callable[..., Any], arg: Any = None) -> None:
    """The callback runs once the stream's work is done, and may tell any host code so."""
    cuStreamSynchronize(stream)
    try:
        callback(stream, 0, arg)
    except Exception as failure:
        warnings.warn(f"Exception in stream callback: {failure}", stacklevel=2)


@_call
def cuEventRecord(event: int, stream: Any) -> None:
    context = current_context()
    context.record(EVENTS[event].event, context.stream_of(stream))


@_call
def cuStreamWaitEvent(stream: Any, event: int, flags: int) -> None:
    context = current_context()
    context.wait(context.stream_of(stream), EVENTS[event].event)


@_call
def cuEventSynchronize(event: int) -> None:
    synchronize(EVENTS[event].event)


CALLS["cuEventQuery"] = cuEventSynchronize


@_call
def cuEventElapsedTime(start: int, end: int) -> float:
    first = EVENTS[start]
    last = EVENTS[end]
    if first.event.seconds is None or last.event.seconds is None or not (first.has_timing and last.has_timing):
        raise error("CUDA_ERROR_INVALID_HANDLE", "cuEventElapsedTime")
    if not (current_context().has_finished(first.event) and current_context().has_finished(last.event)):
        raise error("CUDA_ERROR_NOT_READY", "cuEventElapsedTime")
    return 1000 * (last.event.seconds - first.event.seconds)


@_call
def cuMemHostGetDevicePointer(host: int, flags: int) -> Any:
    return numba_driver.binding.CUdeviceptr(BEING_MAPPED.pop(host).address)


@_call
def cuPointerGetAttribute(attribute: object, pointer: Any) -> Any:
    current_context().device.memory.find(int(pointer), 0)
    return pointer


@_call
def cuDeviceGetCount() -> int:
    return 1


@_call
def cuDriverGetVersion() -> int:
    return _DRIVER_VERSION


@_call
def cuProfilerStart() -> None:
    """No profiler is attached, and the driver then does nothing either."""


CALLS["cuProfilerStop"] = cuProfilerStart
