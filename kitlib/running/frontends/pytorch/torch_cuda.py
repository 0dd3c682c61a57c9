"""The stand-ins for the functions and classes of `torch.cuda` and `torch.accelerator`."""

from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

import torch

from kitlib.running.cuda import limits, properties
from kitlib.running.cuda.current import current_context
from kitlib.running.cuda.run_log import Allocated, Freed, Log
from kitlib.running.frontends.pytorch import generators, graphs, streams
from kitlib.running.frontends.pytorch.streams import Event, ExternalStream, Stream, current_stream, set_stream
from kitlib.units import format_bytes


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
    uuid = UUID(properties.UUID.removeprefix("GPU-"))
    return SimpleNamespace(
        name=figures.name, gcnArchName=figures.name, uuid=uuid, total_memory=figures.total_bytes, **named
    )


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


def nothing(*args: Any, **kwargs: Any) -> None:
    """For a call that has no effect here."""


MEMORY: dict[str, Any] = {
    "mem_get_info": mem_get_info,
    "memory_stats": memory_stats,
    "memory_summary": memory_summary,
    "memory_snapshot": lambda *args, **kwargs: [],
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
    "synchronize": lambda device=None: streams.synchronize("cudaDeviceSynchronize", None),
    "Stream": Stream,
    "ExternalStream": ExternalStream,
    "Event": Event,
    **dict.fromkeys(["stream", "StreamContext"], lambda stream: stream or nullcontext()),
    "current_stream": current_stream,
    "default_stream": lambda device=None: streams.DEFAULT_STREAM,
    "set_stream": set_stream,
    "is_current_stream_capturing": lambda: current_stream().is_capturing(),
    **graphs.STAND_INS,
    "get_arch_list": lambda: ["sm_{}{}".format(*get_device_capability())],
    "cudart": lambda: SimpleNamespace(cudaProfilerStart=lambda: 0, cudaProfilerStop=lambda: 0),
    # With these two, PyTorch's own functions for seeds work, and a checkpoint keeps the generator's state.
    "_initialized": True,
    "default_generators": (generators.DEFAULT,),
    **dict.fromkeys(["init", "ipc_collect", "set_sync_debug_mode", "_sleep"], nothing),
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
