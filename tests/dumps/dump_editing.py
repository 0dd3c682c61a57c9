"""Takes a core dump apart and writes it again. Run as a script, it makes a captured dump fit to keep here:

python tests/dumps/dump_editing.py FOLDER CAPTURED.nvcudmp...
"""

import io
import lzma
import struct
import sys
from dataclasses import astuple, dataclass
from pathlib import Path

from kitlib.readers.dumps.gpu_state import read_state
from kitlib.readers.dumps.sections import Kind, Sections

FOLDER = Path(__file__).parent
HEADER = struct.Struct("<IIQQQQIIQQ")
MEMORY = (Kind.GLOBAL_MEMORY, Kind.MANAGED_MEMORY)


@dataclass
class Section:
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    row: int
    alignment: int
    record_size: int
    data: bytes = b""
    hole: int = 0
    """Zeros after the data, which take no room on disk."""

    def records(self):
        step = self.record_size or len(self.data) or 1
        return [self.data[start : start + step] for start in range(0, len(self.data), step)]

    def put(self, offset, layout, *values):
        self.data = bytearray(self.data)
        struct.pack_into(layout, self.data, offset, *values)

    def drop(self):
        self.kind, self.data = 0, b""


class Dump:
    def __init__(self, data):
        self.start = data[:64]
        (table,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
        self.sections = [Section(*HEADER.unpack_from(data, table + 64 * number)) for number in range(count)]
        for section in self.sections:
            section.data = data[section.offset : section.offset + section.size]

    @classmethod
    def named(cls, name):
        return cls(lzma.decompress(path_of(name).read_bytes()))

    def of_kind(self, *kinds):
        return [section for section in self.sections if section.kind in kinds]

    def argument(self, number):
        """Of a kernel whose parameters all have 8 bytes."""
        return struct.unpack_from("<Q", self.of_kind(Kind.PARAMETERS)[0].data, 8 * number)[0]

    def set_argument(self, number, value):
        self.of_kind(Kind.PARAMETERS)[0].put(8 * number, "<Q", value)

    def store(self, address, layout, *values):
        piece = next(each for each in self.of_kind(*MEMORY) if 0 <= address - each.address < len(each.data))
        piece.put(address - piece.address, layout, *values)

    def add_memory(self, address, data=b"", hole=0):
        self.sections.append(Section(0, Kind.GLOBAL_MEMORY, 0, address, 0, 0, 0, 0, 0, 0, data, hole))

    def write(self, path):
        with path.open("wb") as file:
            self._write_to(file)
        return path

    def __bytes__(self):
        self._write_to(file := io.BytesIO())
        return file.getvalue()

    def _write_to(self, file):
        file.seek(64)
        for section in self.sections[1:]:
            section.offset, section.size = file.tell(), file.write(section.data) + section.hole
            file.seek(section.hole, io.SEEK_CUR)
        # ELF keeps a count that does not fit its own header in that of the first section.
        is_many = len(self.sections) >= 0xFF00
        self.sections[0].size = len(self.sections) if is_many else 0
        start = bytearray(self.start)
        struct.pack_into("<Q", start, 40, file.tell())
        struct.pack_into("<H", start, 60, 0 if is_many else len(self.sections))
        file.write(b"".join(HEADER.pack(*astuple(section)[:10]) for section in self.sections))
        file.seek(0)
        file.write(start)


def path_of(name):
    return (FOLDER.parents[1] / "data" if name == "paged_attention" else FOLDER) / f"{name}.nvcudmp.xz"


def without_the_drivers_own(data):
    """Only the running kernels' cubins stay, and the memory that their arguments and variables lie in."""
    grids = read_state(Sections(io.BytesIO(data))).grids
    addresses = [variable.address for grid in grids for variable in grid.cubin.variables]
    for grid in grids:
        addresses += struct.unpack_from(f"<{len(grid.parameters) // 8}Q", grid.parameters)
    dump = Dump(data)
    for section in dump.sections:
        if section.kind in MEMORY:
            is_kept = any(0 <= address - section.address < section.size for address in addresses)
        elif section.kind == Kind.CUBIN:
            is_kept = any(section.data == grid.cubin.data for grid in grids)
        else:
            is_kept = section.kind in list(Kind)
        if not is_kept:
            section.drop()
    return bytes(dump)


if __name__ == "__main__":
    for captured in map(Path, sys.argv[2:]):
        Path(sys.argv[1], f"{captured.name}.xz").write_bytes(
            lzma.compress(without_the_drivers_own(captured.read_bytes()))
        )
