"""The memory of a kernel's tensors: put back after each trial of the autotuner, and compared between trials."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kitlib.running.cuda.context import Context
from kitlib.running.cuda.copies import are_equal
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.memory.scattered_writes import scattering_lines
from kitlib.running.cuda.run_log import Launched
from kitlib.running.cuda.tensors import Layout
from kitlib.running.frontends.triton import triton_launcher
from kitlib.running.frontends.triton.partial_results import Comparison, Shares
from kitlib.units import MIB

MAX_BUFFER_BYTES = 256 * MIB
"""A larger one is neither put back nor compared."""
_TOLERANCE = 0.03
"""Of a tensor's largest value. Configurations sum in other orders, and round to 16 bits at other points."""
_FLOAT8_STEP = 0.25
"""Of a value: how far the next one may be, to which another configuration may round."""
_NOISE = 0.001
"""Of the largest value that the kernel was given, for results that cancel to nearly zero."""


class _State(NamedTuple):
    """A copy of a buffer."""

    data: np.ndarray
    written: np.ndarray | None

    @classmethod
    def of(cls, buffer: Buffer) -> "_State":
        return cls(buffer.data.copy(), None if buffer.written is None else buffer.written.copy())


class _Tensor(NamedTuple):
    name: str
    dtype: str
    """PyTorch's name for it."""
    layout: Layout
    buffer: Buffer

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_float8(self) -> bool:
        return self.dtype.startswith("float8")

    def values(self, state: _State) -> np.ndarray:
        if self.dtype == "bfloat16":
            return (self._elements(state.data, "uint16").astype(np.uint32) << 16).view(np.float32)
        if self.is_float8:
            return _float8_values(self.dtype)[self._elements(state.data, "uint8")]
        if not hasattr(np, self.dtype):  # several numbers packed into each byte
            return np.zeros(self.layout.shape, np.float32)
        values = self._elements(state.data, self.dtype)
        return values.astype(np.promote_types(values.dtype, np.float32 if self.is_float else np.int16))

    def written(self, state: _State) -> np.ndarray:
        if state.written is None:
            return np.ones(self.layout.shape, bool)
        return self.among(np.unpackbits(state.written, bitorder="little"))

    def among(self, flags: np.ndarray) -> np.ndarray:
        """Which elements start at one of the buffer's bytes that are flagged."""
        return self._elements(flags, "bool")

    def _elements(self, array: np.ndarray, dtype: str) -> np.ndarray:
        strides = [stride * self.layout.element_bytes for stride in self.layout.strides]
        return np.ndarray(self.layout.shape, dtype, array.data, self.layout.start, strides)


def _float8_values(dtype: str) -> np.ndarray:
    """By their bits."""
    import torch

    return torch.arange(256, dtype=torch.uint8, device="cpu").view(getattr(torch, dtype)).float().numpy()


class Outputs(NamedTuple):
    launch: Launch
    shares: Shares
    states: dict[Buffer, _State]
    """Of the buffers that it wrote."""
    may_depend_on_themselves: bool
    """Whether it also reads one of them."""
    draws_places: bool
    """Whether atomics may say where it stores, so that the order of its results is open."""


class Difference(NamedTuple):
    name: str
    elements: int
    element: str
    """The first of them, as "out[3, 1]"."""
    one: str
    other: str


class _Pair(NamedTuple):
    """A tensor after two launches."""

    tensor: _Tensor
    values: list[np.ndarray]
    written: list[np.ndarray]
    differs: np.ndarray
    tolerance: float

    def given(self, shares: list[Shares]) -> Comparison:
        stored = [self.tensor.among(each.stored_bytes(self.tensor.buffer)) for each in shares]
        return Comparison(self.tensor.buffer, shares, self.values, stored, self.differs, self.tolerance)

    def difference(self) -> Difference:
        first = np.unravel_index(self.differs.argmax(), self.differs.shape)
        words = [f"{self.values[side][first]:.7g}" if self.written[side][first] else "unwritten" for side in (0, 1)]
        name = self.tensor.name
        return Difference(name, int(self.differs.sum()), f"{name}{[*map(int, first)] or ''}", *words)


class TensorMemory:
    def __init__(self, context: Context, tensors: dict[str, Any]) -> None:
        self._memory = context.device.memory
        self._tensors: list[_Tensor] = []
        for name, tensor in tensors.items():
            argument = triton_launcher.tensor_argument(context, name, tensor)
            buffer = self._memory.owner(argument.buffer_address)
            if buffer and buffer.size <= MAX_BUFFER_BYTES and all(argument.layout.shape):
                self._tensors.append(_Tensor(name, str(tensor.dtype).rpartition(".")[2], argument.layout, buffer))
        self._before = {tensor.buffer: _State.of(tensor.buffer) for tensor in self._tensors}

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Afterwards the bytes are as they were at first, and so are the marks of which have been written."""
        try:
            yield
        finally:
            for buffer, (data, written) in self._before.items():
                if not are_equal(buffer.data, data):
                    buffer.writable()[:] = data
                if written is not None:
                    self._memory.restore_marks(buffer, written)

    def outputs(self, launched: Launched) -> Outputs | None:
        """None if it updates memory that is not put back, so that the next trial starts from other data."""
        launch, result = launched
        accessed: dict[str, set[Buffer]] = {"read": set(), "write": set(), "atomic": set()}
        groups = result.counts.groups if result.counts else []
        for group in groups:
            if group.target and group.target.buffer:
                accessed[group.access].add(group.target.buffer)
        updated = accessed["atomic"] | (accessed["read"] & accessed["write"])
        if updated - self._before.keys():
            return None
        states = {buffer: _State.of(buffer) for buffer in (updated | accessed["write"]) & self._before.keys()}
        stores = {(group.file, group.line) for group in groups if group.access == "write"}
        draws_places = bool(accessed["atomic"] and stores & scattering_lines(launch.kernel))
        return Outputs(launch, Shares(launched), states, bool(updated), draws_places)

    def difference(self, one: Outputs, other: Outputs, *, is_exact: bool = False) -> Difference | None:
        """In the first tensor that has one. `is_exact` is for two launches of one configuration."""
        if not is_exact and (one.draws_places or other.draws_places):
            return None
        written = [tensor for tensor in self._tensors if tensor.buffer in one.states.keys() | other.states.keys()]
        with np.errstate(all="ignore"):
            pairs = [self._pair(tensor, one, other, is_exact) for tensor in written]
            pairs = [pair for pair in pairs if pair.differs.any()]
            if pairs and not is_exact and one.shares.is_another_division_of(other.shares):
                pairs = self._without_partial_results(pairs, [one.shares, other.shares])
        return pairs[0].difference() if pairs else None

    def _pair(self, tensor: _Tensor, one: Outputs, other: Outputs, is_exact: bool) -> _Pair:
        states = [each.states.get(tensor.buffer, self._before[tensor.buffer]) for each in (one, other)]
        values = [tensor.values(state) for state in states]
        written = [tensor.written(state) for state in states]
        tolerance = 0 if is_exact else self._tolerance(tensor, values)
        step = _FLOAT8_STEP if tensor.is_float8 and not is_exact else 0
        differs = (written[0] != written[1]) | ~np.isclose(values[0], values[1], step, tolerance, equal_nan=True)
        return _Pair(tensor, values, written, differs, tolerance)

    def _tolerance(self, tensor: _Tensor, values: list[np.ndarray]) -> float:
        if not tensor.is_float:
            # Bytes are often floats, rounded, unless they are flags.
            return int(tensor.dtype in ("int8", "uint8") and max(map(_largest, values)) > 1)
        given = [each.values(self._before[each.buffer]) for each in self._tensors if each.is_float]
        return max(_TOLERANCE * max(map(_largest, values)), _NOISE * max(map(_largest, given)))

    def _without_partial_results(self, pairs: list[_Pair], shares: list[Shares]) -> list[_Pair]:
        inputs = [each.values(self._before[each.buffer]) for each in self._tensors if each.buffer in shares[0].inputs]
        left = [pair for pair in pairs if not pair.given(shares).has_partial_results(inputs)]
        if len(left) == len(pairs):
            return left
        # Beside its total, a program may store its steps towards that.
        return [pair for pair in left if not pair.given(shares).has_running_results()]


def _largest(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))
