"""PyTorch's streams and events, and which stream is the current one."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import torch

from kitlib.running.cuda.context import Context
from kitlib.running.cuda.current import current_context
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.streams import capture, order, synchronization

DEVICE = torch.device("cuda", 0)
_GREATEST_PRIORITY = -3
"""PyTorch uses only four of the GPU's priorities."""
SIDE_STREAMS: WeakSet["Stream"] = WeakSet()


@contextmanager
def calling(name: str, messages: dict[Error, str] | None = None) -> Iterator[Context]:
    """Around what PyTorch does by that call of the runtime. It raises a RuntimeError if the call fails.

    `messages` are for the errors that PyTorch has words of its own for.
    """
    context = current_context()
    try:
        with context.call(name):
            yield context
    except CallError as failure:
        message = f"CUDA error: {name} fails with {failure.error.name}: {failure.why}"
        raise RuntimeError((messages or {}).get(failure.error, message)) from None


def synchronize(name: str, awaited: order.Stream | order.Event | None) -> None:
    with calling(name) as context:
        synchronization.synchronize(context, awaited)


def _query(name: str, awaited: order.Stream | order.Event) -> bool:
    with calling(name) as context:
        return synchronization.query(context, awaited)


class Stream:
    """As PyTorch's own, it does not wait for the default stream."""

    device = DEVICE
    device_index = 0

    def __init__(self, device: Any = None, priority: int = 0, *, stream: order.Stream | None = None) -> None:
        priority = max(priority, _GREATEST_PRIORITY)
        self._stream = stream or synchronization.create_stream(
            current_context(), synchronization.NON_BLOCKING, priority
        )
        self.cuda_stream = self.stream_id = self.native_handle = self._stream.handle
        self.priority = self._stream.priority
        self._before: list[Stream] = []
        if self._stream is not order.DEFAULT_STREAM:
            SIDE_STREAMS.add(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other._stream is self._stream

    def __hash__(self) -> int:
        return hash(self._stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __enter__(self) -> "Stream":
        self._before.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        set_stream(self._before.pop())

    def synchronize(self) -> None:
        synchronize("cudaStreamSynchronize", self._stream)

    def query(self) -> bool:
        return _query("cudaStreamQuery", self._stream)

    def is_capturing(self) -> bool:
        with calling("cudaStreamIsCapturing") as context:
            return bool(capture.status(context, self._stream))

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return synchronization.LEAST_PRIORITY, _GREATEST_PRIORITY

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        with calling("cudaStreamWaitEvent") as context:
            synchronization.wait(context, self._stream, event._event)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())


class ExternalStream(Stream):
    """Another library's stream, such as Numba's, by its handle."""

    def __init__(self, stream_ptr: int, device: Any = None) -> None:
        super().__init__(stream=current_context().stream_of(stream_ptr))


class Event:
    device = DEVICE

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> None:
        self._event = order.Event(is_timed=enable_timing)
        self._is_external = external

    def record(self, stream: Stream | None = None) -> None:
        with calling("cudaEventRecord") as context:
            stream = stream or current_stream()
            synchronization.record(context, self._event, stream._stream, self._is_external and stream.is_capturing())

    def wait(self, stream: Stream | None = None) -> None:
        (stream or current_stream()).wait_event(self)

    def synchronize(self) -> None:
        synchronize("cudaEventSynchronize", self._event)

    def query(self) -> bool:
        return _query("cudaEventQuery", self._event)

    def elapsed_time(self, end_event: "Event") -> float:
        if not (self._event.is_timed and end_event._event.is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        unfinished = {Error.cudaErrorNotReady: "Both events must be completed before calculating elapsed time."}
        with calling("cudaEventElapsedTime", unfinished) as context:
            return synchronization.elapsed_milliseconds(context, self._event, end_event._event)


DEFAULT_STREAM = Stream(stream=order.DEFAULT_STREAM)
_CURRENT_STREAM: ContextVar[Stream] = ContextVar("stream", default=DEFAULT_STREAM)


class _History(threading.local):
    """Autograd numbers a thread's nodes as it makes them. From each start on, they were made in that stream."""

    def __init__(self) -> None:
        self.starts = [0]
        self.streams = [DEFAULT_STREAM]

    def add(self, stream: Stream) -> None:
        start = torch.autograd._get_sequence_nr()
        if start == self.starts[-1]:
            self.streams[-1] = stream
        elif stream is not self.streams[-1]:
            self.starts.append(start)
            self.streams.append(stream)

    def stream_of(self, node_number: int) -> Stream:
        return self.streams[bisect_right(self.starts, node_number) - 1]


HISTORY = _History()
BACKWARD_PASS: ContextVar[Callable[[], None] | None] = ContextVar("backward_pass", default=None)
"""While one runs, what moves to the stream of its current node."""


def current_stream(device: Any = None) -> Stream:
    if follow_node := BACKWARD_PASS.get():
        follow_node()
    return _CURRENT_STREAM.get()


def set_stream(stream: Stream) -> None:
    HISTORY.add(stream)
    _CURRENT_STREAM.set(stream)


def current() -> order.Stream:
    return current_stream()._stream
