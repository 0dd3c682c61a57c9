"""The stand-ins for the functions and classes of `torch.cuda` and `torch.accelerator`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import torch

from kitlib.running.cuda import limits, properties
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.current import current_context
from kitlib.running.cuda.errors import CallError
from kitlib.running.cuda.run_log import Allocated, Freed, Log
from kitlib.running.cuda.streams import capture, order, synchronization
from kitlib.running.frontends.pytorch.storages import DEVICE
from kitlib.units import format_bytes

_GREATEST_PRIORITY = -3
"""PyTorch uses only four of the GPU's priorities."""


@contextmanager
def calling(name: str) -> Iterator[Context]:
    """Around what PyTorch does by that call of the runtime. It raises a RuntimeError if the call fails."""
    context = current_context()
    try:
        with context.call(name):
            yield context
    except CallError as failure:
        raise RuntimeError(f"CUDA error: {name} fails with {failure.error.name}: {failure.why}") from None


def _synchronize(name: str, awaited: order.Stream | order.Event | None) -> None:
    with calling(name) as context:
        synchronization.synchronize(context, awaited)


def _query(name: str, awaited: order.Stream | order.Event) -> bool:
    with calling(name) as context:
        return synchronization.query(context, awaited)


class Stream:
    """As PyTorch's own, it does not wait for the default stream."""

    device = DEVICE

    def __init__(self, device: Any = None, priority: int = 0, *, stream: order.Stream | None = None) -> None:
        priority = max(priority, _GREATEST_PRIORITY)
        self._stream = stream or synchronization.create_stream(
            current_context(), synchronization.NON_BLOCKING, priority
        )
        self.cuda_stream = self._stream.handle
        self.priority = self._stream.priority
        self._before: list[Stream] = []

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __enter__(self) -> "Stream":
        self._before.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        set_stream(self._before.pop())

    def synchronize(self) -> None:
        _synchronize("cudaStreamSynchronize", self._stream)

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
        _synchronize("cudaEventSynchronize", self._event)

    def query(self) -> bool:
        return _query("cudaEventQuery", self._event)

    def elapsed_time(self, end_event: "Event") -> float:
        with calling("cudaEventElapsedTime") as context:
            return synchronization.elapsed_milliseconds(context, self._event, end_event._event)


_DEFAULT_STREAM = Stream(stream=order.DEFAULT_STREAM)
_CURRENT_STREAM: ContextVar[Stream] = ContextVar("stream", default=_DEFAULT_STREAM)


def current_stream(device: Any = None) -> Stream:
    return _CURRENT_STREAM.get()


def set_stream(stream: Stream) -> None:
    _CURRENT_STREAM.set(stream)


def check_device(device: Any) -> None:
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index is not None and index > 0:
        raise current_context().refuse(f"The code uses the device cuda:{index}, and kitlib stands in for one GPU only")


class OnDevice(AbstractContextManager[None]):
    """`torch.cuda.device`."""

    def __init__(self, device: Any) -> None:
        check_device(device)
        self.idx = 0

    def __exit__(self, *exception: Any) -> None:
        """There is one device, so it stays the current one."""


_PROPERTIES = {
    "major": "ComputeCapabilityMajor",
    "minor": "ComputeCapabilityMinor",
    "multi_processor_count": "MultiProcessorCount",
    "warp_size": "WarpSize",
    "max_threads_per_block": "MaxThreadsPerBlock",
    "max_threads_per_multi_processor": "MaxThreadsPerMultiProcessor",
    "regs_per_multiprocessor": "MaxRegistersPerMultiprocessor",
    "shared_memory_per_block": "MaxSharedMemoryPerBlock",
    "shared_memory_per_block_optin": "MaxSharedMemoryPerBlockOptin",
    "shared_memory_per_multiprocessor": "MaxSharedMemoryPerMultiprocessor",
    "L2_cache_size": "L2CacheSize",
    "is_integrated": "Integrated",
    "is_multi_gpu_board": "IsMultiGpuBoard",
}
"""The attribute that each is."""


def get_device_properties(device: Any = None) -> SimpleNamespace:
    check_device(device)
    gpu = current_context().gpu
    attributes = properties.attributes(gpu)
    figures = limits.figures_of(gpu)
    named = {name: attributes.get(attribute, 0) for name, attribute in _PROPERTIES.items()}
    return SimpleNamespace(name=figures.name, total_memory=figures.total_bytes, **named)


def get_device_capability(device: Any = None) -> tuple[int, int]:
    check_device(device)
    return properties.compute_capability(current_context().gpu)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    check_device(device)
    return current_context().memory_info()


_peak_starts: WeakKeyDictionary[Log, int] = WeakKeyDictionary()
"""How many entries each log had when the peak was last reset."""


def reset_peak_memory_stats(device: Any = None) -> None:
    log = current_context().log
    _peak_starts[log] = len(log.entries)


def max_memory_allocated(device: Any = None) -> int:
    """Goes back through the log from the present figure."""
    context = current_context()
    used = context.capacity.used_bytes
    peak = used
    for entry in reversed(context.log.entries[_peak_starts.get(context.log, 0) :]):
        if isinstance(entry, Allocated | Freed) and not entry.buffer.is_on_host:
            used += entry.buffer.size if isinstance(entry, Freed) else -entry.buffer.size
            peak = max(peak, used)
    return peak


def memory_stats(device: Any = None) -> dict[str, int]:
    """There is no caching allocator, so all that is reserved is in use."""
    figures = {"current": current_context().capacity.used_bytes, "peak": max_memory_allocated()}
    measures = ("allocated", "reserved", "active", "requested")
    stats = {f"{measure}_bytes.all.{when}": size for measure in measures for when, size in figures.items()}
    return stats | {"num_alloc_retries": 0, "num_ooms": 0}


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    used = format_bytes(current_context().capacity.used_bytes)
    return f"Allocated memory: {used} now, {format_bytes(max_memory_allocated())} at the peak"


def refuse_graph(*args: Any, **kwargs: Any) -> None:
    raise current_context().refuse("kitlib cannot capture PyTorch's CUDA graphs. Call the captured code directly.")


def nothing(*args: Any, **kwargs: Any) -> None:
    """For a call that has no effect here."""


MEMORY: dict[str, Any] = {
    "mem_get_info": mem_get_info,
    "memory_stats": memory_stats,
    "memory_summary": memory_summary,
    **dict.fromkeys(["memory_allocated", "memory_reserved"], lambda device=None: current_context().capacity.used_bytes),
    **dict.fromkeys(["max_memory_allocated", "max_memory_reserved"], max_memory_allocated),
    **dict.fromkeys(["reset_peak_memory_stats", "reset_max_memory_allocated"], reset_peak_memory_stats),
    **dict.fromkeys(["empty_cache", "reset_accumulated_memory_stats", "set_per_process_memory_fraction"], nothing),
}
"""These are in `torch.cuda.memory` too."""

STAND_INS: dict[str, Any] = {
    **MEMORY,
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "set_device": check_device,
    "device": OnDevice,
    "device_of": nullcontext,
    "get_device_properties": get_device_properties,
    "get_device_capability": get_device_capability,
    "get_device_name": lambda device=None: get_device_properties(device).name,
    "is_bf16_supported": lambda including_emulation=True: True,
    "synchronize": lambda device=None: _synchronize("cudaDeviceSynchronize", None),
    "Stream": Stream,
    "ExternalStream": ExternalStream,
    "Event": Event,
    "stream": lambda stream: stream or nullcontext(),
    "current_stream": current_stream,
    "default_stream": lambda device=None: _DEFAULT_STREAM,
    "set_stream": set_stream,
    "is_current_stream_capturing": lambda: current_stream().is_capturing(),
    "CUDAGraph": refuse_graph,
    "cudart": lambda: SimpleNamespace(cudaProfilerStart=lambda: 0, cudaProfilerStop=lambda: 0),
    # Random numbers come from the CPU's generator.
    **dict.fromkeys(["manual_seed", "manual_seed_all"], torch.default_generator.manual_seed),
    "initial_seed": torch.initial_seed,
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
    **dict.fromkeys(["init", "ipc_collect", "set_sync_debug_mode"], nothing),
}

_SHARED_NAMES = (
    *("is_available", "device_count", "synchronize", "current_stream", "set_stream", "empty_cache"),
    *("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved", "reset_peak_memory_stats"),
)
ACCELERATOR: dict[str, Any] = {
    "current_accelerator": lambda check_available=False: torch.device("cuda"),
    "current_device_index": lambda: 0,
    "set_device_index": check_device,
    "device_index": OnDevice,
    **{name: STAND_INS[name] for name in _SHARED_NAMES},
}
