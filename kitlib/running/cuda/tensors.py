"""A tensor that a kernel is given: from offsets in its buffer to its elements, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Layout:
    """How a tensor lies in its storage. The names of the fields are part of a recording's format."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    start: int
    """In bytes."""
    element_bytes: int
    is_contiguous: bool

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.strides) or not 0 < self.element_bytes <= 16:
            raise ValueError("a tensor's shape, strides and size of element do not agree")

    @classmethod
    def of(cls, tensor: Any) -> "Layout":
        size = tensor.element_size()
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset() * size, size, tensor.is_contiguous())

    @property
    def stop(self) -> int:
        """Just past its last element."""
        return self.offset_of([length - 1 for length in self.shape]) + self.element_bytes

    def offset_of(self, indices: Sequence[int]) -> int:
        elements = sum(index * stride for index, stride in zip(indices, self.strides, strict=True))
        return self.start + elements * self.element_bytes

    def element_at(self, offset: int) -> int:
        """What a kernel adds to the tensor's pointer to get there."""
        return (offset - self.start) // self.element_bytes

    def indices_past_row(self, offset: int) -> list[int] | None:
        """As an overrun of the last row, or of the one that ends right there. None if it is neither."""
        end = min(offset, self.stop)
        indices = self.indices_at(end - self.element_bytes)
        if not indices or self.strides[-1] != 1 or indices[-1] != self.shape[-1] - 1:
            return None
        return [*indices[:-1], self.shape[-1] + (offset - end) // self.element_bytes]

    def indices_at(self, offset: int) -> list[int] | None:
        """Only the outermost may be out of range. None if no indices lead there, as between the rows of a slice."""
        rest = self.element_at(offset)
        indices = [0] * len(self.shape)
        axes = [axis for axis, stride in enumerate(self.strides) if stride]
        if not self.is_contiguous and len(axes) < len(self.shape):
            return None
        # An axis of one element has any stride; it counts only if it is the first.
        axes = [axis for axis in axes if self.shape[axis] > 1 or axis == 0]
        axes.sort(key=lambda axis: -self.strides[axis])
        for axis in axes:
            indices[axis], rest = divmod(rest, self.strides[axis])
        is_between = rest or any(indices[axis] >= self.shape[axis] for axis in axes[1:])
        return None if is_between else indices


@dataclass(frozen=True)
class TensorArgument:
    name: str
    buffer_address: int
    layout: Layout

    def distance_to(self, offset: int) -> int:
        return max(self.layout.start - offset, offset + 1 - self.layout.stop, 0)

    def element_name(self, offset: int) -> str:
        """As "out[41, 0]" or, where no indices lead there, as "out + 2050"."""
        if indices := self.layout.indices_at(offset):
            return f"{self.name}{indices}"
        element = self.layout.element_at(offset)
        return f"{self.name} {'-' if element < 0 else '+'} {abs(element)}" if element else self.name
