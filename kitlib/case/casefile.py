"""Case <-> .kitcase: a zip of manifest.json, frames/NAME.parquet, texts/SOURCE_ID.txt and recordings/LAUNCH_ID."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kitlib.case import Case
from kitlib.case.schema import FRAMES
from kitlib.errors import KitlibError, ReadError
from kitlib.units import GIB, MIB, format_bytes

FORMAT_VERSION = 1
MAX_EXPANSION = 1000
"""A file may unpack to this many times its size, within the next two bounds."""
ALWAYS_ALLOWED = 256 * MIB
NEVER_ALLOWED = 8 * GIB

MANIFEST = "manifest.json"

_KEYS = {"sources": "source_id", "findings": "finding_id"}
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}
_DAMAGE = (zipfile.BadZipFile, zlib.error, pa.ArrowException, OSError, EOFError, RuntimeError, OverflowError)


def pack(case: Case) -> bytes:
    """The bytes of the case's file."""
    manifest = {
        "format": "kitcase",
        "version": FORMAT_VERSION,
        "written_by": f"kitlib {version('kitlib')}",
        "frames": {name: len(frame) for name, frame in case.frames.items()},
        "texts": sorted(map(int, case.texts)),
        "recordings": sorted(map(int, case.recordings)),
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(MANIFEST, json.dumps(manifest, indent=1))
        for name, frame in case.frames.items():
            archive.writestr(f"frames/{name}.parquet", _as_parquet(frame), zipfile.ZIP_STORED)
        for source_id, text in case.texts.items():
            archive.writestr(f"texts/{source_id}.txt", text.encode(errors="replace"))
        for launch_id, data in case.recordings.items():
            archive.writestr(f"recordings/{launch_id}", bytes(data), zipfile.ZIP_STORED)
    return packed.getvalue()


def _as_parquet(frame: pd.DataFrame) -> bytes:
    # A checked script packs its case as Python exits, when a pool of threads can no longer be started.
    table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    written = io.BytesIO()
    pq.write_table(table, written)
    return written.getvalue()


def is_casefile(data: bytes) -> bool:
    """True for a case file that was cut short, too, so that it gets the right error."""
    return data.startswith(b"PK\3\4") and MANIFEST.encode() in data[:64] + data[-MIB:]


def read(data: bytes, name: str, migrate: Callable[[Case], Case] | None = None) -> Case:
    """The Case in a file's bytes; `name` is for errors.

    A case that was saved before findings had reasons is passed through `migrate`.
    """
    try:
        archive = _Archive(data)
        case = archive.read_case()
        return migrate(case) if migrate and not archive.has_reasons else case
    except KitlibError as error:
        raise ReadError(f"{name}: {error}") from error
    except (*_DAMAGE, LookupError, TypeError, ValueError) as error:
        raise ReadError(f"{name}: the case file is damaged or cut short ({error})") from error


class _Archive:
    """A stranger's zip. Everything is charged against a limit before it is unpacked."""

    def __init__(self, data: bytes) -> None:
        self.zip = zipfile.ZipFile(io.BytesIO(data))
        self.limit = min(max(MAX_EXPANSION * len(data), ALWAYS_ALLOWED), NEVER_ALLOWED)
        self.unpacked = 0
        self.has_reasons = False

    def read_case(self) -> Case:
        manifest = json.loads(self.member(MANIFEST, MIB))
        if not isinstance(manifest, dict) or manifest.get("format") != "kitcase":
            raise ReadError("it is a zip, but not a case file")
        if manifest["version"] > FORMAT_VERSION:
            raise ReadError(f"it is a case file of format {manifest['version']:g}; update kitlib to open it")
        frames = {name: self.frame(name) for name in FRAMES if name in manifest["frames"]}
        texts = {int(number): self.member(f"texts/{int(number)}.txt").decode() for number in manifest["texts"]}
        self.has_reasons = "reason" in frames.get("findings", ())
        recordings = {
            int(number): self.member(f"recordings/{int(number)}") for number in manifest.get("recordings", [])
        }
        case = replace(Case.from_rows(texts, **frames), recordings=recordings)
        for name, key in _KEYS.items():
            if case.frames[name][key].nunique() != len(case.frames[name]):
                raise ValueError(f"{name}.{key} is not unique")
        return case

    def charge(self, size: int) -> None:
        self.unpacked += max(size, 0)
        if self.unpacked > self.limit:
            raise ReadError(f"it would unpack to more than the limit for its size, {format_bytes(self.limit)}")

    def member(self, name: str, most: int = NEVER_ALLOWED) -> bytes:
        entry = self.zip.getinfo(name)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.file_size > most:
            raise ValueError(f"{name} is too large, or is not deflated")
        self.charge(entry.file_size)
        with self.zip.open(entry) as file:
            return file.read(entry.file_size + 1)

    def frame(self, name: str) -> pd.DataFrame:
        """The columns that this version knows: a later one may have added others."""
        data = pa.BufferReader(self.member(f"frames/{name}.parquet"))
        metadata = pq.read_metadata(data)
        types = {column.path: column.physical_type for column in metadata.schema if column.path in FRAMES[name].columns}
        if not set(types.values()) <= {"INT64", "BOOLEAN", "BYTE_ARRAY"}:
            raise ValueError(f"{name} has a column of the wrong type")
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            self.charge(group.total_byte_size + group.num_rows * len(FRAMES[name].columns) * 8)
        # One long string can stand for itself in every row, so strings are measured before they are spelled out.
        strings = [column for column, kind in types.items() if kind == "BYTE_ARRAY"]
        table = pq.ParquetFile(data, read_dictionary=strings).read(list(types))
        for column in strings:
            for chunk in table[column].chunks:
                self.charge(pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices), min_count=0).as_py())
        fields = [(field.name, pa.large_string() if field.name in strings else field.type) for field in table.schema]
        return table.cast(pa.schema(fields)).to_pandas(types_mapper=_NULLABLE.get)
