"""Tells a core dump by its first bytes, and opens it as a plain file whether it is compressed or not."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from kitlib import progress
from kitlib.errors import ReadError
from kitlib.readers import input_limits
from kitlib.readers.paste import containers
from kitlib.units import MIB

_HEADER_BYTES = 64
_ZEROS = bytes(MIB)


@dataclass(frozen=True)
class DumpFile:
    """Where a dump is. It holds nothing open, so it can pass between processes."""

    name: str
    place: Path | bytes
    size: int
    modified: int | None

    @classmethod
    def at(cls, name: str, place: Path | bytes) -> "DumpFile | None":
        """None for anything else, and for a pipe, whose first bytes cannot be read twice."""
        if isinstance(place, bytes):
            file = cls(name, place, len(place), None)
        elif place.is_file():
            file = cls(name, place, *_size_and_time(place))
        else:
            return None
        with suppress(ReadError), file._stream() as stream:
            if containers.CUDA_CORE_DUMP.match(stream.read(_HEADER_BYTES)):
                return file
        return None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A file that can be mapped. What is not one already is unpacked into the temporary folder."""
        if isinstance(self.place, Path) and _size_and_time(self.place) != (self.size, self.modified):
            raise ReadError("it has changed since it was loaded")
        with self._stream() as stream:
            if isinstance(stream, io.BufferedReader):
                yield stream
                return
        with tempfile.TemporaryFile() as copy:
            with self._stream() as stream:
                self._unpack(stream, copy)
            yield copy

    @contextmanager
    def _stream(self) -> Iterator[BinaryIO]:
        stored = self.place.open("rb") if isinstance(self.place, Path) else io.BytesIO(self.place)
        with stored, containers.decompressed(stored) as stream:
            yield stream

    def _unpack(self, stream: BinaryIO, copy: BinaryIO) -> None:
        """Most of a dump may be zeros, which are left as holes."""
        limit = max(input_limits.MAX_BYTES, input_limits.MAX_DUMP_EXPANSION * self.size)
        with progress.bar(f"Unpacking {self.name}", None, "MiB") as advance:
            while part := stream.read(MIB):
                if part == _ZEROS:
                    copy.seek(MIB, io.SEEK_CUR)
                else:
                    copy.write(part)
                if copy.tell() > limit:
                    times = f"{input_limits.MAX_DUMP_EXPANSION:,} times"
                    raise ReadError(f"it expands past the limit of {times} its size; unpack it first")
                advance(1)
        copy.truncate()


def _size_and_time(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
