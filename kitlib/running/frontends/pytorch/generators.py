"""The device's random generators. Each has Philox's seed and offset, but the numbers are not a GPU's."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import torch

from kitlib.running.frontends.pytorch.streams import DEVICE

_HostGenerator = torch.Generator
_STATE = struct.Struct("<QQ")
_FIRST_SEED = 67_280_421_310_721
"""That of a new generator in PyTorch."""
_OFFSET_STEP = 4


class Generator(torch.Generator):
    """It is a generator of the CPU's underneath, since PyTorch's functions take no other class."""

    device = DEVICE
    _seed: int | None = _FIRST_SEED
    _offset = 0

    def manual_seed(self, seed: int) -> Self:
        self._seed = seed % 2**64
        self._offset = 0
        super().manual_seed(seed)
        return self

    def forget_seed(self) -> None:
        """The next is drawn from the CPU's generator, so that a `torch.manual_seed` before the block counts too."""
        self._seed = None

    def seed(self) -> int:
        return self.manual_seed(_HostGenerator().seed()).initial_seed()

    def initial_seed(self) -> int:
        if self._seed is None:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                self._seed = int(torch.randint(2**62, (), device="cpu"))
            self._offset = 0
        return self._seed

    def get_offset(self) -> int:
        self.initial_seed()
        return self._offset

    def set_offset(self, offset: int) -> Self:
        if offset % _OFFSET_STEP:
            raise RuntimeError(f"offset must be a multiple of {_OFFSET_STEP}")
        self.initial_seed()
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return torch.tensor(list(self._packed()), dtype=torch.uint8, device="cpu")

    def set_state(self, new_state: torch.Tensor) -> Self:
        if new_state.numel() != _STATE.size:
            raise RuntimeError("RNG state is wrong size")
        self._seed, self._offset = _STATE.unpack(bytes(new_state.tolist()))
        return self

    def _packed(self) -> bytes:
        return _STATE.pack(self.initial_seed(), self._offset)


DEFAULT = Generator()
_CHOSEN: ContextVar[Generator] = ContextVar("generator", default=DEFAULT)


@contextmanager
def chosen(generator: Any) -> Iterator[None]:
    before = _CHOSEN.set(generator)
    try:
        yield
    finally:
        _CHOSEN.reset(before)


@contextmanager
def drawing() -> Iterator[None]:
    """Around one operation on the device. It borrows the CPU's generator, whose seeds have 32 bits."""
    generator = _CHOSEN.get()
    seed = zlib.crc32(generator._packed())
    generator._offset += _OFFSET_STEP
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(state)
