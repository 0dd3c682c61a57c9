"""A core dump's sections, and the records in them. NVIDIA publishes the layout in cudacoredump.h."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, BinaryIO

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from kitlib.errors import ReadError

_DAMAGE = (
    ELFError,
    ConstructError,
    AssertionError,
    LookupError,
    ValueError,
    TypeError,
    ArithmeticError,
    RecursionError,
)
_USER = 0x8000_0000
_LONGEST_NAME = 256


class Kind(IntEnum):
    """A section's type."""

    STRINGS = 3
    MANAGED_MEMORY = _USER + 1
    GLOBAL_MEMORY = _USER + 2
    SHARED_MEMORY = _USER + 4
    CUBIN = _USER + 7
    CALLS = _USER + 8
    DEVICES = _USER + 9
    CONTEXTS = _USER + 10
    SMS = _USER + 11
    GRIDS = _USER + 12
    BLOCKS = _USER + 13
    WARPS = _USER + 14
    LANES = _USER + 15
    MODULES = _USER + 16
    PARAMETERS = _USER + 18
    METADATA = _USER + 22


def _layout(**fields: tuple[int, Any]) -> np.dtype:
    """Each field's offset and type. Those that kitlib has no use for are left out."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": list(formats), "offsets": list(offsets)})


_U32, _U64, _XYZ = "<u4", "<u8", "3<u4"
_HEADER = _layout(
    kind=(4, _U32), address=(16, _U64), offset=(24, _U64), size=(32, _U64), link=(40, _U32), row=(44, _U32),
    record_size=(56, _U64),
)  # fmt: skip
# The least size of a record, which is that of the first driver to write it, and its fields.
_RECORDS = {
    Kind.DEVICES: (
        72,
        _layout(
            name=(0, _U64), id=(24, _U32), bus=(28, _U32), slot=(32, _U32), sms=(36, _U32), major=(56, _U32),
            minor=(60, _U32),
        ),
    ),
    Kind.MODULES: (8, _layout(handle=(0, _U64))),
    Kind.GRIDS: (
        104,
        _layout(
            id=(0, _U64), entry=(24, _U64), module=(32, _U64), registers=(68, _U32), grid=(72, _XYZ), block=(84, _XYZ),
            cluster=(104, _XYZ),
        ),
    ),
    Kind.SMS: (8, _layout(id=(0, _U32), exception=(8, _U32), has_error_pc=(12, _U32), error_pc=(16, _U64))),
    Kind.BLOCKS: (24, _layout(grid_id=(0, _U64), index=(8, _XYZ))),
    Kind.WARPS: (
        32,
        _layout(
            error_pc=(0, _U64), active_lanes=(16, _U32), has_trapped=(20, _U32), has_error_pc=(24, _U32),
            shared_bytes=(40, _U32),
        ),
    ),
    Kind.LANES: (48, _layout(pc=(0, _U64), lane=(16, _U32), thread=(20, _XYZ), exception=(32, _U32))),
    Kind.CALLS: (24, _layout(return_address=(8, _U64), level=(16, _U32))),
    Kind.METADATA: (32, _layout(driver=(8, "2<u4"), time=(28, _U32))),
}  # fmt: skip


@contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ReadError(f"the core dump is damaged ({str(error)[:200]})") from error


class Sections:
    """A section belongs to a row of another: a block's warps to that block's row in its SM's table.

    A full GPU has a million sections, which pyelftools would take minutes over, so their table is read as one array.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._file_size = file.seek(0, io.SEEK_END)
        self.headers = self._read_headers()
        self._unread_bytes = self._file_size
        self._children: dict[Kind, dict[tuple[int, int], int]] = {}

    def _read_headers(self) -> np.ndarray:
        cut_short = ReadError(
            "the core dump is cut short, and its table of contents comes last. Check that it was copied whole, that "
            "the disk had room, and that the program was not killed while the driver wrote it"
        )
        try:
            elf = ELFFile(self._file)
            start, count = elf["e_shoff"], elf.num_sections()
        except (*_DAMAGE, OSError) as error:
            raise cut_short from error
        if not count or start + count * _HEADER.itemsize > self._file_size:
            raise cut_short
        self._file.seek(start)
        headers = np.frombuffer(self._file.read(count * _HEADER.itemsize), _HEADER)
        ends = headers["offset"][1:] + headers["size"][1:]
        if ((ends > self._file_size) | (ends < headers["offset"][1:])).any():
            raise ValueError("a section lies outside the file")
        return headers

    def numbers(self, *kinds: Kind) -> list[int]:
        return np.flatnonzero(np.isin(self.headers["kind"], kinds)).tolist()

    def first(self, kind: Kind) -> int | None:
        return next(iter(self.numbers(kind)), None)

    def child(self, kind: Kind, parent: int | None, row: int) -> int | None:
        if kind not in self._children:
            numbers = self.numbers(kind)
            self._children[kind] = dict(zip(self.headers[["link", "row"]][numbers].tolist(), numbers, strict=True))
        return None if parent is None else self._children[kind].get((parent, row))

    def size(self, number: int | None) -> int:
        return 0 if number is None else int(self.headers["size"][number])

    def data(self, number: int | None) -> bytes:
        """Each is read once. Sections that overlap could make a small file take any time."""
        if number is None:
            return b""
        self._unread_bytes -= self.size(number)
        if self._unread_bytes < 0:
            raise ValueError("its sections overlap")
        self._file.seek(int(self.headers["offset"][number]))
        return self._file.read(self.size(number))

    def records(self, kind: Kind, number: int | None) -> np.ndarray:
        """Each driver adds fields at the end. Those that an older one lacks are zero."""
        least_size, layout = _RECORDS[kind]
        if number is None or not (data := self.data(number)):
            return np.zeros(0, layout)
        size = int(self.headers["record_size"][number]) or len(data)
        if size < least_size or len(data) % size:
            raise ValueError(f"its table of {kind.name.lower()} has records of {size} bytes")
        rows = np.frombuffer(data, np.uint8).reshape(-1, size)[:, : layout.itemsize]
        whole = np.zeros((len(rows), layout.itemsize), np.uint8)
        whole[:, : rows.shape[1]] = rows
        return whole.view(layout)[:, 0]

    def name(self, position: int) -> str | None:
        """From the first table of strings. The other has the sections' own names."""
        if (table := self.first(Kind.STRINGS)) is None or position >= self.size(table):
            return None
        self._file.seek(int(self.headers["offset"][table]) + position)
        return self._file.read(_LONGEST_NAME).partition(b"\0")[0].decode(errors="replace")
