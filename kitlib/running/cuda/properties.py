"""The GPU as a program sees it, in every frontend."""

from kitlib.reference import gpus
from kitlib.reference.gpus import Gpu
from kitlib.running.compilers.flags import NEWEST_TARGET, OLDEST_TARGET
from kitlib.running.cuda import limits
from kitlib.running.cuda.errors import invalid_value
from kitlib.units import KIB, MIB

PITCH_ALIGNMENT = 512
TEXTURE_PITCH_ALIGNMENT = 32
L2_CACHE_BYTES = 50 * MIB
BUS_ID = "0000:00:00.0"
UUID = "GPU-00000000-0000-0000-0000-000000000000"

# kitlib lists no such figures by GPU. These are an H100's, so that a program that divides by one can go on.
_TYPICAL = {
    "ClockRate": 1_980_000,
    "MemoryClockRate": 2_619_000,
    "GlobalMemoryBusWidth": 5120,
    "L2CacheSize": L2_CACHE_BYTES,
    "MaxPersistingL2CacheSize": L2_CACHE_BYTES * 5 // 8,
    "MaxAccessPolicyWindowSize": 128 * MIB,
    "MemSyncDomainCount": 4,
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
    "HostRegisterReadOnlySupported",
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
    "TexturePitchAlignment": TEXTURE_PITCH_ALIGNMENT,
    "MaxTexture1DWidth": 131_072,
    "MaxTexture1DLinearWidth": 2**28,
    "MaxTexture1DMipmappedWidth": 32_768,
    "MaxTextureCubemapWidth": 32_768,
    "MaxSurface1DWidth": 32_768,
    "MaxSurfaceCubemapWidth": 32_768,
}
# A property that is an array: its attributes' common start, their ends, and their values.
EXTENTS = {
    "maxTexture2D": ("MaxTexture2D", "Width Height", (131_072, 65_536)),
    "maxTexture2DLinear": ("MaxTexture2DLinear", "Width Height Pitch", (131_072, 65_000, 2_097_120)),
    "maxTexture2DGather": ("MaxTexture2DGather", "Width Height", (32_768, 32_768)),
    "maxTexture3D": ("MaxTexture3D", "Width Height Depth", (16_384, 16_384, 16_384)),
    "maxTexture3DAlt": ("MaxTexture3D", "WidthAlt HeightAlt DepthAlt", (8192, 8192, 32_768)),
    "maxTexture2DMipmap": ("MaxTexture2DMipmapped", "Width Height", (32_768, 32_768)),
    "maxTextureCubemapLayered": ("MaxTextureCubemapLayered", "Width Layers", (32_768, 2046)),
    "maxSurface1DLayered": ("MaxSurface1DLayered", "Width Layers", (32_768, 2048)),
    "maxSurface2DLayered": ("MaxSurface2DLayered", "Width Height Layers", (32_768, 32_768, 2048)),
    "maxSurfaceCubemapLayered": ("MaxSurfaceCubemapLayered", "Width Layers", (32_768, 2046)),
    "maxTexture1DLayered": ("MaxTexture1DLayered", "Width Layers", (32_768, 2048)),
    "maxTexture2DLayered": ("MaxTexture2DLayered", "Width Height Layers", (32_768, 32_768, 2048)),
    "maxSurface2D": ("MaxSurface2D", "Width Height", (131_072, 65_536)),
    "maxSurface3D": ("MaxSurface3D", "Width Height Depth", (16_384, 16_384, 16_384)),
}


def compute_capability(gpu: Gpu | None) -> tuple[int, int]:
    """The one that every frontend reports, and compiles for."""
    return divmod(architecture(gpu), 10)


def architecture(gpu: Gpu | None) -> int:
    """86 for compute capability 8.6. For a GPU that kitlib cannot compile for, the nearest that it can."""
    return min(max(own_architecture(gpu), OLDEST_TARGET), NEWEST_TARGET)


def own_architecture(gpu: Gpu | None) -> int:
    return int(limits.figures_of(gpu).compute_capability.replace(".", ""))


def gpu_limits(gpu: Gpu | None) -> gpus.Limits:
    return gpus.limits(limits.figures_of(gpu).compute_capability)


def attribute(gpu: Gpu | None, number: int) -> int:
    """The runtime and the driver number them alike. The driver has a few more, of features that kitlib lacks."""
    from cuda.bindings import driver, runtime

    if not 0 < number < driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX:
        raise invalid_value(f"there is no attribute {number}")
    name = next((known.name for known in runtime.cudaDeviceAttr if known == number), "")
    return attributes(gpu).get(name.removeprefix("cudaDevAttr"), 0)


def attributes(gpu: Gpu | None) -> dict[str, int]:
    """By the name that follows `cudaDevAttr`."""
    figures = limits.figures_of(gpu)
    most = gpu_limits(gpu)
    major, minor = compute_capability(gpu)
    values = _TYPICAL | dict.fromkeys(_FEATURES, 1) | _FIXED
    for start, ends, sizes in [("MaxBlockDim", "X Y Z", most.block_dim), ("MaxGridDim", "X Y Z", most.grid_dim)]:
        values |= _named(start, ends, sizes)
    for extent in EXTENTS.values():
        values |= _named(*extent)
    return values | {
        "ClusterLaunch": int(major >= 9),
        "ComputeCapabilityMajor": major,
        "ComputeCapabilityMinor": minor,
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


def _named(start: str, ends: str, sizes: tuple[int, ...]) -> dict[str, int]:
    return {start + end: size for end, size in zip(ends.split(), sizes, strict=True)}
