"""The GPU whose limits a run applies, and what it would refuse."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any

import pandas as pd

from kitlib.errors import KitlibError
from kitlib.reference import gpus
from kitlib.reference.gpus import Gpu
from kitlib.running.cuda.errors import Error
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.findings.facts import Finding
from kitlib.running.places import Stack, Trace
from kitlib.units import GIB, KIB, format_bytes

GpuChoice = str | Mapping[str, Any] | pd.Series | pd.DataFrame | None
"""What `device=` takes."""

DEFAULT_GPU = Gpu("kitlib", "9.0", 132, 80 * GIB)
"""An H100's figures, which stand in for those that are not given. Its memory is reported, but is no limit."""
DEFAULT_SHARED_BYTES = 48 * KIB
"""What a block may have without opting in to more, and the most that may be static."""


def choose(device: GpuChoice) -> Gpu | None:
    """From a name, or from a row of `case.devices` with what it lacks filled in from its name."""
    if device is None:
        return None
    if isinstance(device, str):
        if gpu := gpus.find_gpu(device):
            return gpu
        known = ", ".join(gpu.name for gpu in gpus.GPUS)
        raise KitlibError(f"No GPU called {device!r} is listed. Pass a row of case.devices, or one of: {known}")
    if isinstance(device, pd.DataFrame) and len(device) != 1:
        raise KitlibError(f"device takes one row of case.devices, not {len(device)}")
    row: Any = device.iloc[0] if isinstance(device, pd.DataFrame) else device
    given = {field.name: row.get(field.name) for field in fields(Gpu) if pd.notna(row.get(field.name))}
    given |= {name: int(given[name]) for name in ("sm_count", "total_bytes") if name in given}
    return replace(gpus.find_gpu(given.get("name", "")) or Gpu("the GPU"), **given)


@lru_cache(maxsize=16)
def figures_of(gpu: Gpu | None) -> Any:
    """The GPU with no figure unknown, for a program that asks for its properties."""
    known = {name: value for name, value in vars(gpu).items() if value} if gpu else {}
    return replace(DEFAULT_GPU, **known)


def gpu_row(gpu: Gpu) -> dict[str, Any]:
    """For `case.devices`."""
    return {"device": 0, "numbering": "cuda", **vars(gpu)}


class Capacity:
    """The live buffers that a run knows of, and how much of the GPU they take."""

    def __init__(self) -> None:
        self._buffers: set[Buffer] = set()
        self.used_bytes = 0

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self._buffers

    def add(self, buffer: Buffer) -> None:
        self._buffers.add(buffer)
        # Managed memory is paged out to the host when the GPU is full.
        if not buffer.is_on_host:
            self.used_bytes += buffer.size

    def remove(self, buffer: Buffer) -> bool:
        """Says whether it was there."""
        if buffer not in self._buffers:
            return False
        self._buffers.remove(buffer)
        if not buffer.is_on_host:
            self.used_bytes -= buffer.size
        return True

    def free_bytes(self, gpu: Gpu | None) -> int:
        return max(figures_of(gpu).total_bytes - self.used_bytes, 0)

    def has_room(self, size: int, gpu: Gpu | None) -> bool:
        return not gpu or not gpu.total_bytes or size <= max(gpu.total_bytes - self.used_bytes, 0)


def out_of_memory(size: int, free_bytes: int, gpu: Gpu, stack: Stack, api: str | None = None) -> Finding:
    room = f"{format_bytes(free_bytes)} of its {format_bytes(gpu.total_bytes or 0)} free"
    message = f"Out of memory: {format_bytes(size)} was asked for, and {gpu.name} has {room}"
    if size >= 2**63:
        message = f"Out of memory: the size asked for is negative, {size - 2**64:,}"
    size = min(size, 2**63 - 1)
    columns = {"api": api, "error_code": 2, "error_name": "cudaErrorMemoryAllocation", "bytes": size, "device": 0}
    return Finding("out_of_memory", message, trace=Trace.on_host(stack), columns=columns)


def resident_blocks(gpu: Gpu | None, threads: int, shared_bytes: int = 0, registers: int | None = None) -> int:
    """The most blocks that the whole GPU can run at once, as a grid barrier needs."""
    figures = figures_of(gpu)
    return figures.sm_count * gpus.resident_blocks(
        gpus.limits(figures.compute_capability), threads, shared_bytes, registers or 0
    )


def refusal(launch: Launch, gpu: Gpu | None, registers: int | None) -> Finding | None:
    """Why the GPU would not start the launch, if it would not."""
    capability = gpu.compute_capability if gpu else None
    if gpu and capability and (launch.architecture or 0) > int(capability.replace(".", "")):
        why = f"it was built for sm_{launch.architecture} and later, and {gpu.name} has compute capability {capability}"
        return _refused(launch, [why], Error.cudaErrorNoKernelImageForDevice)
    limits = _limits_of(capability, launch.shared_limit)
    shape = launch.grid, launch.block, launch.shared_bytes
    if _declared_limits(launch) or gpus.launch_violations(limits, *shape):
        broken = gpus.launch_violations(limits, *shape, registers or 0) + _declared_limits(launch)
        # CUDA 13's runtime tells of an invalid value, where earlier versions told of an invalid configuration.
        error = Error.cudaErrorInvalidValue if launch.runtime_call else Error.cudaErrorInvalidConfiguration
        return _refused(launch, broken, error)
    if broken := gpus.launch_violations(limits, *shape, registers or 0):
        return _refused(launch, broken, Error.cudaErrorLaunchOutOfResources)
    if broken := _cluster_limits(launch, gpu):
        return _refused(launch, broken, Error.cudaErrorInvalidClusterSize)
    if not launch.is_cooperative:
        return None
    resident = resident_blocks(gpu, launch.thread_count, launch.shared_bytes, registers)
    if launch.block_count <= resident:
        return None
    need = f"a grid barrier needs all {launch.block_count:,} blocks resident"
    broken = [f"{need}, and at most {resident:,} of this size can be"]
    return _refused(launch, broken, Error.cudaErrorCooperativeLaunchTooLarge)


@lru_cache(maxsize=16)
def _limits_of(capability: str | None, shared_limit: int | None) -> gpus.Limits:
    limits = gpus.limits(capability)
    return replace(limits, shared_bytes=min(limits.shared_bytes, shared_limit or limits.shared_bytes))


def _declared_limits(launch: Launch) -> list[str]:
    """A sentence for each that is broken of the limits that the kernel sets itself, or that hold on every GPU."""
    kernel = launch.kernel
    broken = []
    if launch.dynamic_shared < 0:
        broken.append(f"the size of dynamic shared memory, {launch.dynamic_shared:,}, is negative")
    if kernel.static_shared_bytes > DEFAULT_SHARED_BYTES:
        static = format_bytes(kernel.static_shared_bytes)
        broken.append(f"{static} of static shared memory is over the limit of 48 KiB; more than that must be dynamic")
    if (most := kernel.entry.bounds.get("maxntid")) and launch.thread_count > math.prod(most):
        bound = f"the kernel's launch bound of {math.prod(most):,}"
        broken.append(f"a block of {launch.thread_count:,} threads is over {bound}")
    if (required := kernel.entry.bounds.get("reqntid")) and launch.block != (*required, 1, 1)[:3]:
        broken.append(f"the kernel requires blocks of {' × '.join(map(str, required))} threads")
    return broken


def _cluster_limits(launch: Launch, gpu: Gpu | None) -> list[str]:
    bounds = launch.kernel.entry.bounds
    if not (cluster := launch.explicit_cluster):
        return ["the kernel needs clusters, and the launch gives them no size"] * ("explicitcluster" in bounds)
    size = math.prod(cluster)
    shape, grid = (" × ".join(map(str, sizes)) for sizes in (cluster, launch.grid))
    required = (*bounds.get("reqnctapercluster", cluster), 1, 1)[:3]
    largest = min([launch.largest_cluster, *bounds.get("maxclusterrank", [])])
    if size > 1 and float(capability := figures_of(gpu).compute_capability) < 9:
        return [f"clusters need compute capability 9.0, and the GPU has {capability}"]
    if cluster != required:
        return [f"the kernel requires clusters of {' × '.join(map(str, required))} blocks, not {shape}"]
    if not 0 < size <= largest:
        return [f"a cluster of {shape} has {size:,} blocks, where it may have 1 to {largest}"]
    divides = not any(blocks % side for blocks, side in zip(launch.grid, cluster, strict=True))
    return [] if divides else [f"the grid of {grid} blocks is no whole number of clusters of {shape}"]


def _refused(launch: Launch, broken: list[str], error: Error) -> Finding:
    columns = error.columns(launch.runtime_call or "") | {"api": launch.runtime_call or "cuLaunchKernel"}
    message = f"The launch cannot start: {'; '.join(broken)}"
    return Finding("api_error", message, trace=Trace.on_host(launch.stack), columns=columns)
