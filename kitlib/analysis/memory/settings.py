"""The settings of PyTorch's caching allocator, and the sizes that follow from them."""

import re
from dataclasses import dataclass, replace

import numpy as np

from kitlib.errors import KitlibError
from kitlib.units import MIB

SMALLEST_BLOCK = 512
LARGEST_SMALL_BLOCK = MIB
"""Requests up to this size are served from the small pool, and larger ones from the large pool."""
SMALL_SEGMENT = 2 * MIB
LARGE_SEGMENT = 20 * MIB
"""These two are also the pages of expandable segments."""

_OCTAVES = 16
"""`roundup_power2_divisions` has a value for each power of two from 1 MiB."""
_SETTING = re.compile(r"(\w+):(\[[^\]]*\]|[^,\[]+)(?:,|$)")
_WITHOUT_EFFECT = ("pinned_", "release_lock_on_", "graph_capture_record_stream_reuse", "per_process_memory_fraction")
"""These move no block on the GPU. A cap is given to the model as a capacity."""


@dataclass(frozen=True)
class Settings:
    expandable: bool = False
    max_split: int = 1 << 62
    divisions: tuple[int, ...] = (0,) * _OCTAVES
    unmodelled: tuple[str, ...] = ()
    """The settings that were given and that the model knows nothing of."""

    def rounded(self, sizes: np.ndarray) -> np.ndarray:
        """The sizes of the blocks that requests are given."""
        step = np.full(len(sizes), SMALLEST_BLOCK)
        if any(self.divisions):
            octave = np.frexp(np.maximum(sizes, 1))[1].astype(np.int64) - 1
            divisions = np.array(self.divisions)[np.clip(octave - 20, 0, _OCTAVES - 1)]
            is_divided = (divisions > 1) & (sizes > SMALLEST_BLOCK * divisions)
            step = np.where(is_divided, (1 << octave) // np.maximum(divisions, 1), step)
        return np.maximum(-(-sizes // step) * step, SMALLEST_BLOCK)


def segment_size(block: int) -> int:
    """What the allocator reserves for a block that no free one holds."""
    if block <= LARGEST_SMALL_BLOCK:
        return SMALL_SEGMENT
    return LARGE_SEGMENT if block < 10 * MIB else -(-block // SMALL_SEGMENT) * SMALL_SEGMENT


def parse(text: str) -> Settings:
    """The settings in a value of `PYTORCH_CUDA_ALLOC_CONF`."""
    settings = Settings()
    rest = "".join(text.split())
    while rest:
        found = _SETTING.match(rest)
        if not found:
            raise KitlibError(f"{text[:200]!r} is not a list of allocator settings, such as 'max_split_size_mb:128'")
        try:
            settings = _with(settings, found[1], found[2])
        except ValueError as error:
            raise KitlibError(f"PyTorch refuses {found[1]}:{found[2][:80]}: {error}") from None
        rest = rest[found.end() :]
    return settings


def _with(settings: Settings, key: str, value: str) -> Settings:
    if key == "expandable_segments":
        if value not in ("True", "False"):
            raise ValueError("it must be True or False")
        return replace(settings, expandable=value == "True")
    if key == "max_split_size_mb":
        if not value.isdecimal() or int(value) * MIB < LARGE_SEGMENT:
            raise ValueError("it must be a whole number, 20 or more")
        return replace(settings, max_split=min(int(value) * MIB, Settings.max_split))
    if key == "roundup_power2_divisions":
        return replace(settings, divisions=_divisions(value))
    if key.startswith(_WITHOUT_EFFECT) or (key, value) == ("backend", "native"):
        return settings
    return replace(settings, unmodelled=(*settings.unmodelled, key))


def _divisions(value: str) -> tuple[int, ...]:
    """From "4", or from "[256:1,512:2,>:4]", whose first size also stands for all below it."""
    if not value.startswith("["):
        return (_power_of_two(value),) * _OCTAVES
    divisions = [0] * _OCTAVES
    last = None
    for entry in value[1:-1].split(","):
        size, _, count = entry.partition(":")
        if size == ">":
            octaves = range((last or 0) + 1, _OCTAVES)
        else:
            octave = min(max(_power_of_two(size).bit_length() - 1, 0), _OCTAVES - 1)
            octaves = range(0 if last is None else octave, octave + 1)
            last = octave
        for octave in octaves:
            divisions[octave] = _power_of_two(count)
    return tuple(divisions)


def _power_of_two(text: str) -> int:
    if not text.isdecimal() or int(text).bit_count() > 1 or int(text) >> 32:
        raise ValueError("its numbers must be powers of two")
    return int(text)
