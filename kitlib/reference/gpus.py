"""Common GPUs, and the launch limits of each compute capability."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kitlib.units import GIB, KIB, format_bytes

WARP_SIZE = 32


@dataclass(frozen=True)
class Limits:
    """What one launch may ask for, and what one multiprocessor holds at once."""

    shared_bytes: int
    """The most that a block can opt in to."""
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    shared_bytes_per_multiprocessor: int
    registers_per_multiprocessor: int = 65_536
    registers_per_block: int = 65_536
    threads_per_block: int = 1024
    block_dim: tuple[int, int, int] = (1024, 1024, 64)
    grid_dim: tuple[int, int, int] = (2**31 - 1, 65_535, 65_535)
    reserved_shared_bytes: int = 0
    """What the system adds to each block's shared memory."""
    shared_granularity: int = 256
    """A block's shared memory is rounded up to a multiple of this."""
    register_granularity: int = 256
    """A warp's registers are rounded up to a multiple of this."""
    warp_granularity: int = 4
    """To see whether its registers fit, a block's warps are rounded up to a multiple of this."""
    partitions: int = 4
    """A multiprocessor's registers are split into this many equal parts, and a warp lives in one."""


@dataclass(frozen=True)
class Gpu:
    """A model of GPU. `total_bytes` is nominal: a driver reports a little less."""

    name: str
    compute_capability: str | None = None
    sm_count: int | None = None
    total_bytes: int | None = None


def _since_kepler(shared_kib: int, threads: int, blocks: int, **others: int) -> Limits:
    """Up to Pascal a block has 48 KiB of shared memory, whatever the multiprocessor has."""
    return replace(Limits(48 * KIB, threads, blocks, shared_kib * KIB), **others)  # type: ignore[arg-type]


def _since_volta(shared_kib: int, threads: int, blocks: int) -> Limits:
    return Limits(shared_kib * KIB, threads, blocks, shared_kib * KIB)


def _since_ampere(shared_kib: int, threads: int, blocks: int) -> Limits:
    shared = shared_kib * KIB
    return Limits(shared - KIB, threads, blocks, shared, reserved_shared_bytes=KIB, shared_granularity=128)


# The toolkit's occupancy header starts at Kepler, so the registers of older GPUs are not rounded.
_FERMI = Limits(
    shared_bytes=48 * KIB,
    threads_per_multiprocessor=1536,
    blocks_per_multiprocessor=8,
    shared_bytes_per_multiprocessor=48 * KIB,
    registers_per_multiprocessor=32_768,
    registers_per_block=32_768,
    grid_dim=(65_535, 65_535, 65_535),
    register_granularity=1,
    warp_granularity=1,
    partitions=1,
)
_TESLA = replace(
    _FERMI,
    shared_bytes=16 * KIB,
    threads_per_multiprocessor=1024,
    shared_bytes_per_multiprocessor=16 * KIB,
    registers_per_multiprocessor=16_384,
    registers_per_block=16_384,
    threads_per_block=512,
    block_dim=(512, 512, 64),
    grid_dim=(65_535, 65_535, 1),
)
# The figures are a multiprocessor's KiB of shared memory, threads and blocks.
_LIMITS_OF_FAMILIES = {
    "1.0 1.1": replace(
        _TESLA, threads_per_multiprocessor=768, registers_per_multiprocessor=8192, registers_per_block=8192
    ),
    "1.2 1.3": _TESLA,
    "2.0 2.1": _FERMI,
    "3.0 3.5": _since_kepler(48, 2048, 16),
    "3.2": _since_kepler(48, 2048, 16, registers_per_block=32_768),
    "3.7": _since_kepler(112, 2048, 16, registers_per_multiprocessor=131_072),
    "5.0": _since_kepler(64, 2048, 32),
    "5.2 6.1": _since_kepler(96, 2048, 32),
    "5.3 6.2": _since_kepler(64, 2048, 32, registers_per_block=32_768),
    "6.0": _since_kepler(64, 2048, 32, partitions=2),
    "7.0 7.2": _since_volta(96, 2048, 32),
    "7.5": _since_volta(64, 1024, 16),
    "8.0": _since_ampere(164, 2048, 32),
    "8.6 8.8": _since_ampere(100, 1536, 16),
    "8.7": _since_ampere(164, 1536, 16),
    "8.9 12.0 12.1": _since_ampere(100, 1536, 24),
    "9.0 10.0 10.3": _since_ampere(228, 2048, 32),
    "11.0": _since_ampere(228, 1536, 24),
}
_LIMITS = {capability: each for family, each in _LIMITS_OF_FAMILIES.items() for capability in family.split()}

# Name, compute capability, multiprocessors, GiB. Where a model has variants, the first is the default.
_MODELS = [
    ("GeForce GTX 580", "2.0", 16, 1.5),
    ("GeForce GTX 680", "3.0", 8, 2),
    ("GeForce GTX 750 Ti", "5.0", 5, 2),
    ("GeForce GTX 960", "5.2", 8, 2),
    ("GeForce GTX 970", "5.2", 13, 4),
    ("GeForce GTX 980", "5.2", 16, 4),
    ("GeForce GTX 980 Ti", "5.2", 22, 6),
    ("GeForce GT 1030", "6.1", 3, 2),
    ("GeForce GTX 1050", "6.1", 5, 2),
    ("GeForce GTX 1050 Ti", "6.1", 6, 4),
    ("GeForce GTX 1060 6GB", "6.1", 10, 6),
    ("GeForce GTX 1060 3GB", "6.1", 9, 3),
    ("GeForce GTX 1070", "6.1", 15, 8),
    ("GeForce GTX 1070 Ti", "6.1", 19, 8),
    ("GeForce GTX 1080", "6.1", 20, 8),
    ("GeForce GTX 1080 Ti", "6.1", 28, 11),
    ("GeForce GTX 1650", "7.5", 14, 4),
    ("GeForce GTX 1660", "7.5", 22, 6),
    ("GeForce GTX 1660 SUPER", "7.5", 22, 6),
    ("GeForce GTX 1660 Ti", "7.5", 24, 6),
    ("GeForce RTX 2060", "7.5", 30, 6),
    ("GeForce RTX 2060 12GB", "7.5", 34, 12),
    ("GeForce RTX 2060 SUPER", "7.5", 34, 8),
    ("GeForce RTX 2070", "7.5", 36, 8),
    ("GeForce RTX 2070 SUPER", "7.5", 40, 8),
    ("GeForce RTX 2080", "7.5", 46, 8),
    ("GeForce RTX 2080 SUPER", "7.5", 48, 8),
    ("GeForce RTX 2080 Ti", "7.5", 68, 11),
    ("GeForce RTX 3050", "8.6", 20, 8),
    ("GeForce RTX 3060", "8.6", 28, 12),
    ("GeForce RTX 3060 8GB", "8.6", 28, 8),
    ("GeForce RTX 3060 Ti", "8.6", 38, 8),
    ("GeForce RTX 3070", "8.6", 46, 8),
    ("GeForce RTX 3070 Ti", "8.6", 48, 8),
    ("GeForce RTX 3080", "8.6", 68, 10),
    ("GeForce RTX 3080 12GB", "8.6", 70, 12),
    ("GeForce RTX 3080 Ti", "8.6", 80, 12),
    ("GeForce RTX 3090", "8.6", 82, 24),
    ("GeForce RTX 3090 Ti", "8.6", 84, 24),
    ("GeForce RTX 4060", "8.9", 24, 8),
    ("GeForce RTX 4060 Ti", "8.9", 34, 8),
    ("GeForce RTX 4060 Ti 16GB", "8.9", 34, 16),
    ("GeForce RTX 4070", "8.9", 46, 12),
    ("GeForce RTX 4070 SUPER", "8.9", 56, 12),
    ("GeForce RTX 4070 Ti", "8.9", 60, 12),
    ("GeForce RTX 4070 Ti SUPER", "8.9", 66, 16),
    ("GeForce RTX 4080", "8.9", 76, 16),
    ("GeForce RTX 4080 SUPER", "8.9", 80, 16),
    ("GeForce RTX 4090", "8.9", 128, 24),
    ("GeForce RTX 5060", "12.0", 30, 8),
    ("GeForce RTX 5060 Ti", "12.0", 36, 16),
    ("GeForce RTX 5060 Ti 8GB", "12.0", 36, 8),
    ("GeForce RTX 5070", "12.0", 48, 12),
    ("GeForce RTX 5070 Ti", "12.0", 70, 16),
    ("GeForce RTX 5080", "12.0", 84, 16),
    ("GeForce RTX 5090", "12.0", 170, 32),
    ("RTX A4000", "8.6", 48, 16),
    ("RTX A5000", "8.6", 64, 24),
    ("RTX A6000", "8.6", 84, 48),
    ("RTX 6000 Ada Generation", "8.9", 142, 48),
    ("RTX PRO 6000 Blackwell", "12.0", 188, 96),
    ("Tesla K80", "3.7", 13, 12),
    ("Tesla P100 16GB", "6.0", 56, 16),
    ("Tesla P100 12GB", "6.0", 56, 12),
    ("Tesla P4", "6.1", 20, 8),
    ("Tesla P40", "6.1", 30, 24),
    ("Tesla V100 16GB", "7.0", 80, 16),
    ("Tesla V100 32GB", "7.0", 80, 32),
    ("Tesla T4", "7.5", 40, 16),
    ("A10", "8.6", 72, 24),
    ("A10G", "8.6", 80, 24),
    ("A30", "8.0", 56, 24),
    ("A40", "8.6", 84, 48),
    ("A100 40GB", "8.0", 108, 40),
    ("A100 80GB", "8.0", 108, 80),
    ("A800 80GB", "8.0", 108, 80),
    ("A800 40GB", "8.0", 108, 40),
    ("L4", "8.9", 58, 24),
    ("L40", "8.9", 142, 48),
    ("L40S", "8.9", 142, 48),
    ("H100 80GB HBM3", "9.0", 132, 80),
    ("H100 PCIe", "9.0", 114, 80),
    ("H100 NVL", "9.0", 132, 94),
    ("H200", "9.0", 132, 141),
    ("H200 NVL", "9.0", 132, 141),
    ("H800", "9.0", 132, 80),
    ("H800 PCIe", "9.0", 114, 80),
    ("H20", "9.0", 78, 96),
    ("H20-3e", "9.0", 78, 141),
    ("GH200", "9.0", 132, 96),
    ("GH200 144G", "9.0", 132, 144),
    ("B200", "10.0", 148, 180),
    ("GB200", "10.0", 152, 186),
    ("B300", "10.3", 148, 270),
    ("GB10", "12.1", 48, 128),
]
GPUS = [Gpu(name, capability, sm_count, int(gib * GIB)) for name, capability, sm_count, gib in _MODELS]

_FIRST_TOOLKITS = {80: "11.0", 86: "11.1", 89: "11.8", 90: "11.8", 100: "12.8", 103: "12.9", 120: "12.8", 121: "12.9"}
_SIZE_IN_NAME = re.compile(r"\b(\d{1,3}) ?GB\b", re.IGNORECASE)
_SEVERAL_SIZES = re.compile(r"\b(580|680|750|960|(10[356]0|3080)(?! Ti)|[23]060|3050|[45]060 Ti|[PVAH]100|A800)\b")
_PACKAGING = re.compile(r"sxm\d*|pcie|hbm\d\w?|[ap]c|blackwell|workstation|server|edition")


def limits(compute_capability: str | None = None) -> Limits:
    """The limits of a compute capability; for an unknown one, the widest of any GPU."""
    return _LIMITS.get(compute_capability or "", _LIMITS["9.0"])


def first_toolkit(architecture: int) -> str | None:
    """The first toolkit that builds for a recent architecture: for 120, which is sm_120, "12.8"."""
    return _FIRST_TOOLKITS.get(architecture)


def find_gpu(name: str) -> Gpu | None:
    """The GPU that a tool or a person calls `name`. A variant that is not listed, such as a laptop's, gives None."""
    words = _words(name)
    size = stated_bytes(name)
    variants = [gpu for gpu in GPUS if _model(_words(gpu.name)) == _model(words) and size in (None, gpu.total_bytes)]
    return max(variants, key=lambda gpu: len(_words(gpu.name) & words), default=None)


def stated_bytes(name: str) -> int | None:
    """The size in a name such as "GeForce GTX 1060 6GB". That of "GH200 480GB" is its CPU's."""
    found = _SIZE_IN_NAME.search(name)
    return int(found[1]) * GIB if found and "gh200" not in name.lower() else None


def comes_in_several_sizes(name: str) -> bool:
    """Whether GPUs of this name were sold with up to twice, or half, the memory that is listed."""
    return not stated_bytes(name) and bool(_SEVERAL_SIZES.search(name))


def _model(words: set[str]) -> set[str]:
    """Without the words for a size or a package."""
    return {word for word in words if not _PACKAGING.fullmatch(word)}


def _words(name: str) -> set[str]:
    # A workstation's Max-Q is the whole chip at less power, while a laptop's is another GPU.
    name = _SIZE_IN_NAME.sub("", name).lower().replace("max-q workstation", "")
    return set(re.findall(r"[a-z0-9]+", name)) - {"nvidia", "geforce", "tesla"}


def resident_blocks(limits: Limits, threads: int, shared_bytes: int = 0, registers: int = 0) -> int:
    """How many blocks of `threads` one multiprocessor holds at once; 0 if such a block cannot run.

    This is what cudaOccupancyMaxActiveBlocksPerMultiprocessor answers. `shared_bytes` are a block's, static and
    dynamic, and `registers` a thread's.
    """
    if not 1 <= threads <= limits.threads_per_block or shared_bytes > limits.shared_bytes:
        return 0
    if block_registers(limits, threads, registers) > limits.registers_per_block:
        return 0
    warps = math.ceil(threads / WARP_SIZE)
    bounds = [limits.blocks_per_multiprocessor, limits.threads_per_multiprocessor // WARP_SIZE // warps]
    if shared := _round_up(shared_bytes + limits.reserved_shared_bytes, limits.shared_granularity):
        bounds.append(limits.shared_bytes_per_multiprocessor // shared)
    if registers:
        per_partition = limits.registers_per_multiprocessor // limits.partitions // _warp_registers(limits, registers)
        bounds.append(per_partition * limits.partitions // warps)
    return min(bounds)


def block_registers(limits: Limits, threads: int, registers: int) -> int:
    """The registers that a block takes, as the GPU rounds them."""
    warps = _round_up(math.ceil(threads / WARP_SIZE), limits.warp_granularity)
    return warps * _warp_registers(limits, registers)


def largest_block(limits: Limits, registers: int) -> int:
    """The most threads that a block can have when each uses so many registers."""
    sizes = range(limits.threads_per_block, 0, -WARP_SIZE)
    return next((size for size in sizes if block_registers(limits, size, registers) <= limits.registers_per_block), 0)


def _warp_registers(limits: Limits, registers: int) -> int:
    return _round_up(registers * WARP_SIZE, limits.register_granularity)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def launch_violations(
    limits: Limits, grid: Sequence[int], block: Sequence[int], shared_bytes: int = 0, registers: int = 0
) -> list[str]:
    """A sentence for each limit that the launch breaks."""
    broken = []
    for what, sizes, largest in (("grid", grid, limits.grid_dim), ("block", block, limits.block_dim)):
        for axis, size, most in zip("xyz", sizes, largest, strict=False):
            if not 1 <= size <= most:
                broken.append(f"the {what}'s {axis} dimension is {size:,}; it must be 1 to {most:,}")
    threads = math.prod(block)
    if threads > limits.threads_per_block:
        shape = " × ".join(map(str, block))
        broken.append(f"a block of {shape} = {threads:,} threads is over the limit of {limits.threads_per_block:,}")
    if (taken := block_registers(limits, threads, registers)) > limits.registers_per_block:
        rounded = "" if taken == threads * registers else f", which the GPU rounds up to {taken:,},"
        broken.append(
            f"{threads:,} threads × {registers} registers = {threads * registers:,} registers{rounded} "
            f"is over a block's limit of {limits.registers_per_block:,}; "
            f"at most {largest_block(limits, registers):,} threads fit"
        )
    if shared_bytes > limits.shared_bytes:
        broken.append(
            f"{format_bytes(shared_bytes)} of shared memory is over a block's limit of "
            f"{format_bytes(limits.shared_bytes)}"
        )
    return broken
