"""Takes logs out of compressed files and archives, in memory, and names the containers that are not read."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

from kitlib.case import casefile
from kitlib.errors import ReadError
from kitlib.readers import input_limits
from kitlib.units import MIB, format_bytes

_COMPRESSIONS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
    "bz2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", bz2.open),
}
_ZIP = re.compile(rb"PK(?:\x03\x04|\x05\x06)")
_FIRST_NAME_OFFSET = 30
CUDA_CORE_DUMP = re.compile(rb"\x7fELF\x02\x01.{10}\x04\0\xbe\0", re.DOTALL)
_TAR = re.compile(rb".{257}ustar(?:\0|  \0)", re.DOTALL)
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_UNSUPPORTED = (NotImplementedError, OverflowError, MemoryError, RecursionError)

_UNPACK = "unpack it, or pack it as zip, tar, gzip, xz or bz2"
_AS_TEXT = "ask for the log as text"
# A file's first bytes -> what it is, and what to do with it.
_NOT_READ = {
    rb"7z\xbc\xaf\x27\x1c": f"a 7z archive; {_UNPACK}",
    rb"Rar!\x1a\x07": f"a RAR archive; {_UNPACK}",
    rb"MSCF\0\0\0\0": f"a Windows cabinet; {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with zstd; {_UNPACK}",
    rb"\x04\x22\x4d\x18": f"compressed with LZ4; {_UNPACK}",
    rb"LZIP\x01|\x5d\0\0...\xff{7}": f"compressed with lzip or lzma; {_UNPACK}",
    rb"\x1f\x9d": f"compressed with compress (.Z); {_UNPACK}",
    rb"\x7fELF": "a binary file in ELF format: a program, a cubin, or the core dump of a CPU and not of a GPU",
    rb"MZ.\0|MDMP\x93\xa7": "a Windows program or crash dump, which is a binary file",
    rb"LPKSHHRH": "systemd's binary journal; load what `journalctl --file` prints of it",
    rb"ElfFile\0": f"a Windows event log; {_AS_TEXT}",
    rb"NVR\0": "an Nsight Compute report; load what `ncu --import FILE --csv` prints",
    rb"NVIDIA Tegra Profiler Report": "an Nsight Systems report; load what `nsys export -t sqlite` makes of it",
    rb"PAR1\x15": "a Parquet file; export it as CSV",
    rb"%PDF-": f"a PDF document; {_AS_TEXT}",
    rb"\xd0\xcf\x11\xe0": "an Office document; save it as text or CSV",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": f"a picture; {_AS_TEXT}",
}
# A member of a zip -> what the zip then is.
_ZIPS_NOT_READ = {
    "[Content_Types].xml": "an Office document; save it as text or CSV",
    "mimetype": "an OpenDocument file; save it as text or CSV",
    "data.pkl": "a file of torch.save; a memory snapshot is written by torch.cuda.memory._dump_snapshot",
}


_Members = Iterator[tuple[str, Callable[[], bytes]]]
"""The path of each file in an archive, and a function that extracts it."""


class Unpacked(NamedTuple):
    """One file, with no container round it."""

    name: str
    data: bytes
    problem: str | None = None
    """Why it could not be taken out of its archive."""


class _PastLimitError(ReadError):
    """Refuses the whole input, where damage costs only one member."""


def unpack(name: str, data: bytes) -> Iterator[Unpacked]:
    """The input itself, or each file in it under the name `archive/member`."""
    return _Unpacker(len(data)).files(name, data, depth=0)


@contextmanager
def decompressed(file: IO[bytes]) -> Iterator[Any]:
    """A stream of the file's content, for one that may be too large for memory."""
    compression = _compression_of(file.read(16))
    file.seek(0)
    if not compression:
        yield file
        return
    with _reporting_damage(compression), _COMPRESSIONS[compression][1](file) as stream:
        yield stream


def _compression_of(data: bytes) -> str | None:
    return next((kind for kind, (start, _) in _COMPRESSIONS.items() if re.match(start, data)), None)


class _Unpacker:
    """Charges all that comes out of one input, at any depth, against the same limits."""

    def __init__(self, size: int) -> None:
        self._allowed_bytes = max(input_limits.MAX_EXPANSION * size, input_limits.ALWAYS_EXPANDED)
        self._unpacked_bytes = 0
        self._members = 0

    def files(self, name: str, data: bytes, depth: int) -> Iterator[Unpacked]:
        if depth > input_limits.MAX_CONTAINERS:
            raise _PastLimitError(
                f"it is past the limit of {input_limits.MAX_CONTAINERS} containers inside one another"
            )
        if CUDA_CORE_DUMP.match(data):
            yield Unpacked(name, data)
        elif _TAR.match(data):
            yield from self._members_of(name, self._tar(data), depth)
        elif _compression_of(data):
            yield from self.files(name, self._decompress(data), depth + 1)
        elif _ZIP.match(data) and not _is_case_file(data):
            yield from self._members_of(name, self._zip(data), depth)
        elif refusal := next((said for start, said in _NOT_READ.items() if re.match(start, data, re.DOTALL)), None):
            raise ReadError(f"it is {refusal}")
        else:
            yield Unpacked(name, data)

    def _members_of(self, name: str, members: _Members, depth: int) -> Iterator[Unpacked]:
        is_empty = True
        for path, extract in members:
            if _is_hidden(path):
                continue
            is_empty = False
            member_name = f"{name}/{path.removeprefix('./')}".encode(errors="replace").decode()
            try:
                yield from self.files(member_name, extract(), depth + 1)
            except _PastLimitError:
                raise
            except ReadError as error:
                yield Unpacked(member_name, b"", str(error))
        if is_empty:
            raise ReadError("it is an archive with no files")

    def _decompress(self, data: bytes) -> bytes:
        output = io.BytesIO()
        with decompressed(io.BytesIO(data)) as file:
            while size := output.write(file.read(16 * MIB)):
                self._charge(size)
        return output.getvalue()

    def _zip(self, data: bytes) -> _Members:
        with _reporting_damage("zip"):
            archive = zipfile.ZipFile(io.BytesIO(data))
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        self._count(len(entries))
        self._charge(sum(entry.file_size for entry in entries))
        for entry in entries:
            if refusal := _ZIPS_NOT_READ.get(PurePosixPath(entry.filename).name):
                raise ReadError(f"it is {refusal}")
        for entry in entries:
            yield entry.filename, partial(_zip_member, archive, entry)

    def _tar(self, data: bytes) -> _Members:
        with _reporting_damage("tar"), tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for entry in archive:
                self._count(1)
                if entry.issparse():
                    self._charge(entry.size)
                if entry.isfile() and (file := archive.extractfile(entry)):
                    yield entry.name, partial(_tar_member, file)

    def _charge(self, size: int) -> None:
        self._unpacked_bytes += size
        if self._unpacked_bytes > self._allowed_bytes:
            raise _PastLimitError(f"it expands past the limit of {input_limits.MAX_EXPANSION} times its size")
        if self._unpacked_bytes > input_limits.MAX_BYTES:
            raise _PastLimitError(f"unpacked, it is larger than the limit of {format_bytes(input_limits.MAX_BYTES)}")

    def _count(self, members: int) -> None:
        self._members += members
        if self._members > input_limits.MAX_MEMBERS:
            raise _PastLimitError(f"it holds more than the limit of {input_limits.MAX_MEMBERS:,} files")


def _is_case_file(data: bytes) -> bool:
    """Another zip may have a manifest too, or hold a case file."""
    if not casefile.is_casefile(data):
        return False
    try:
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    except (*_DAMAGE, *_UNSUPPORTED):
        return True
    # The zip's list of names may be what is damaged, so the first member's own header counts too.
    has_manifest = casefile.MANIFEST in names or data.startswith(casefile.MANIFEST.encode(), _FIRST_NAME_OFFSET)
    return has_manifest and (len(names) == 1 or any(name.startswith("frames/") for name in names))


def _zip_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.flag_bits & 1:
        raise ReadError("it is encrypted")
    # The standard library unpacks a zip's other methods with no bound on the result.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ReadError(f"it is compressed with another method than deflate; {_UNPACK}")
    with _reporting_damage("zip"), archive.open(entry) as file:
        return file.read(entry.file_size + 1)


def _tar_member(file: IO[bytes]) -> bytes:
    with _reporting_damage("tar"):
        return file.read()


def _is_hidden(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) and part != ".." for part in PurePosixPath(path).parts)


@contextmanager
def _reporting_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, *_UNSUPPORTED) as error:
        raise ReadError(f"its {kind} data is damaged or cut short ({error})") from error
