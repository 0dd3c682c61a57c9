"""The types that a call's parameters may be annotated with."""

import ctypes
import struct
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from kitlib.case.reasons import Reason
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.findings.facts import Access, Target

if TYPE_CHECKING:
    from kitlib.running.abi.process import Process

Struct = TypeVar("Struct")
_LONGEST_ARRAY_BYTES = 1 << 24
_STRING_PART_BYTES = 1024


class Pointer(NamedTuple):
    """To something in the program that the call reads or sets. `size` is that of the type it points to, or 0."""

    process: "Process"
    address: int
    size: int

    def __bool__(self) -> bool:
        return bool(self.address)

    def at(self, offset: int, size: int) -> "Pointer":
        """To a member of the struct that it points to."""
        return Pointer(self.process, self.address and self.address + offset, size)

    def read(self, size: int | None = None) -> bytes:
        size = self.size if size is None else size
        data = self.process.channel.read(self.address, min(size, _LONGEST_ARRAY_BYTES))
        if len(data) < size:
            raise self._unusable()
        return data

    def number(self) -> int:
        return int.from_bytes(self.read(), "little")

    def numbers(self, count: int) -> list[int]:
        """An array of pointers, handles or sizes."""
        return [number for (number,) in struct.iter_unpack("Q", self.read(8 * count))]

    def struct(self, binding: type[Struct]) -> Struct:
        """As its class from `cuda.bindings.runtime`."""
        value: Any = binding()
        ctypes.memmove(value.getPtr(), self.read(), self.size)
        return value

    def string(self) -> str:
        parts: list[bytes] = []
        while not parts or b"\0" not in parts[-1]:
            parts.append(
                self.process.channel.read(self.address + sum(map(len, parts)), _STRING_PART_BYTES << len(parts))
            )
            if not parts[-1]:
                raise self._unusable()
        return b"".join(parts).partition(b"\0")[0].decode(errors="replace")

    def set(self, value: Any) -> None:
        """To an integer, to bytes, or to a struct of `cuda.bindings.runtime`."""
        if isinstance(value, int):
            value = (value % (1 << 8 * self.size)).to_bytes(self.size, "little")
        elif not isinstance(value, bytes):
            value = ctypes.string_at(value.getPtr(), self.size)
        if not self.process.set_result(self.address, value):
            raise self._unusable()

    def set_text(self, text: str, room: int) -> None:
        """As much as fits in that many bytes with the NUL after it."""
        self.set(text.encode()[: max(room - 1, 0)] + b"\0")

    def set_if_given(self, value: Any) -> None:
        if self:
            self.set(value)

    def _unusable(self) -> CallError:
        buffer = self.process.context.buffer_at(self.address)
        if buffer and not buffer.is_on_host and 0 <= self.address - buffer.address < buffer.size:
            why = f"it needs the address of a variable on the host, and was given one in {buffer.description}"
            access = Access(None, None, "global", Target.of(buffer), self.address - buffer.address)
            return CallError(Error.cudaErrorInvalidValue, why, reason=Reason.DEVICE_POINTER, access=access)
        what = f"the address {self.address:#x}, which is not in the host's memory" if self else "a null pointer"
        return CallError(Error.cudaErrorInvalidValue, f"one of its arguments is {what}")


class Dim3(NamedTuple):
    x: int
    y: int
    z: int
