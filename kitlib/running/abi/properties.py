"""The card as a program sees it, through cudaDeviceGetAttribute and cudaGetDeviceProperties."""

from typing import Any

from cuda.bindings import runtime

from kitlib.reference import gpus
from kitlib.reference.gpus import Gpu
from kitlib.running.cuda import limits
from kitlib.units import KIB, MIB

PITCH_ALIGNMENT = 512

# kitlib lists no such figures by card. These are an H100's, so that a program that divides by one can go on.
_TYPICAL = {
    "ClockRate": 1_980_000,
    "MemoryClockRate": 2_619_000,
    "GlobalMemoryBusWidth": 5120,
    "L2CacheSize": 50 * MIB,
    "AsyncEngineCount": 3,
    "SingleToDoublePrecisionPerfRatio": 2,
    "NumaId": -1,
    "HostNumaId": -1,
}
_FEATURES = [
    "CanMapHostMemory",
    "CanUseHostPointerForRegisteredMem",
    "ComputePreemptionSupported",
    "ConcurrentKernels",
    "ConcurrentManagedAccess",
    "CooperativeLaunch",
    "GlobalL1CacheSupported",
    "GpuOverlap",
    "HostRegisterSupported",
    "LocalL1CacheSupported",
    "ManagedMemory",
    "MemoryPoolsSupported",
    "StreamPrioritiesSupported",
    "UnifiedAddressing",
]
"""What kitlib's device can do. Every attribute that is given nowhere here is 0."""
_FIXED = {
    "WarpSize": gpus.WARP_SIZE,
    "TotalConstantMemory": 64 * KIB,
    "MaxPitch": 2**31 - 1,
    "TextureAlignment": PITCH_ALIGNMENT,
    "SurfaceAlignment": PITCH_ALIGNMENT,
    "TexturePitchAlignment": 32,
    "MaxTexture1DWidth": 131_072,
    "MaxTexture1DLinearWidth": 2**28,
    "MaxSurface1DWidth": 32_768,
}
# A property that is an array: its attributes' common start, their ends, and their values.
_EXTENTS = {
    "maxTexture2D": ("MaxTexture2D", "Width Height", (131_072, 65_536)),
    "maxTexture2DLinear": ("MaxTexture2DLinear", "Width Height Pitch", (131_072, 65_000, 2_097_120)),
    "maxTexture2DGather": ("MaxTexture2DGather", "Width Height", (32_768, 32_768)),
    "maxTexture3D": ("MaxTexture3D", "Width Height Depth", (16_384, 16_384, 16_384)),
    "maxTexture1DLayered": ("MaxTexture1DLayered", "Width Layers", (32_768, 2048)),
    "maxTexture2DLayered": ("MaxTexture2DLayered", "Width Height Layers", (32_768, 32_768, 2048)),
    "maxSurface2D": ("MaxSurface2D", "Width Height", (131_072, 65_536)),
    "maxSurface3D": ("MaxSurface3D", "Width Height Depth", (16_384, 16_384, 16_384)),
}
# The properties that are not named as their attributes are.
_RENAMED = {
    "major": "ComputeCapabilityMajor",
    "minor": "ComputeCapabilityMinor",
    "maxSurface1D": "MaxSurface1DWidth",
    "maxTexture1D": "MaxTexture1DWidth",
    "memPitch": "MaxPitch",
    "memoryBusWidth": "GlobalMemoryBusWidth",
    "regsPerBlock": "MaxRegistersPerBlock",
    "regsPerMultiprocessor": "MaxRegistersPerMultiprocessor",
    "reservedSharedMemPerBlock": "ReservedSharedMemoryPerBlock",
    "sharedMemPerBlock": "MaxSharedMemoryPerBlock",
    "sharedMemPerBlockOptin": "MaxSharedMemoryPerBlockOptin",
    "sharedMemPerMultiprocessor": "MaxSharedMemoryPerMultiprocessor",
    "totalConstMem": "TotalConstantMemory",
}


def gpu_limits(gpu: Gpu | None) -> gpus.Limits:
    return gpus.limits(limits.figures_of(gpu).compute_capability)


def attributes(gpu: Gpu | None) -> dict[str, int]:
    """By the name that follows `cudaDevAttr`."""
    figures = limits.figures_of(gpu)
    most = gpu_limits(gpu)
    major, minor = figures.compute_capability.split(".")
    values = _TYPICAL | dict.fromkeys(_FEATURES, 1) | _FIXED
    for start, ends, sizes in [("MaxBlockDim", "X Y Z", most.block_dim), ("MaxGridDim", "X Y Z", most.grid_dim)]:
        values |= _named(start, ends, sizes)
    for extent in _EXTENTS.values():
        values |= _named(*extent)
    return values | {
        "ComputeCapabilityMajor": int(major),
        "ComputeCapabilityMinor": int(minor),
        "MultiProcessorCount": figures.sm_count,
        "MaxThreadsPerBlock": most.threads_per_block,
        "MaxThreadsPerMultiProcessor": most.threads_per_multiprocessor,
        "MaxBlocksPerMultiprocessor": most.blocks_per_multiprocessor,
        "MaxRegistersPerBlock": most.registers_per_block,
        "MaxRegistersPerMultiprocessor": most.registers_per_multiprocessor,
        "MaxSharedMemoryPerBlock": min(most.shared_bytes, limits.DEFAULT_SHARED_BYTES),
        "MaxSharedMemoryPerBlockOptin": most.shared_bytes,
        "MaxSharedMemoryPerMultiprocessor": most.shared_bytes_per_multiprocessor,
        "ReservedSharedMemoryPerBlock": most.reserved_shared_bytes,
    }


def device_properties(gpu: Gpu | None) -> Any:
    figures = limits.figures_of(gpu)
    by_name = {name.lower(): value for name, value in attributes(gpu).items()}
    properties = runtime.cudaDeviceProp()
    for name in dir(properties):
        if (attribute := _RENAMED.get(name, name).lower()) in by_name:
            setattr(properties, name, by_name[attribute])
    for name, (_, _, sizes) in _EXTENTS.items():
        setattr(properties, name, list(sizes))
    properties.name = figures.name.encode()[:255].ljust(256, b"\0")
    properties.totalGlobalMem = figures.total_bytes
    properties.maxThreadsDim = list(gpu_limits(gpu).block_dim)
    properties.maxGridSize = list(gpu_limits(gpu).grid_dim)
    return properties


def _named(start: str, ends: str, sizes: tuple[int, ...]) -> dict[str, int]:
    return {start + end: size for end, size in zip(ends.split(), sizes, strict=True)}
