"""Tells what one input is by its content, and hands it to its reader."""

import hashlib
import io
import json
import re
from collections import deque
from collections.abc import Iterator
from pathlib import PurePath
from typing import BinaryIO, NamedTuple

from kitlib import progress
from kitlib.case import Case, casefile
from kitlib.errors import ReadError
from kitlib.readers import documents, input_limits, log, migration, paste, source_code
from kitlib.readers.collector import Collector, Reading
from kitlib.readers.dumps.files import DumpFile
from kitlib.readers.formats import all_formats
from kitlib.readers.paste import containers

_COMPRESSION_SUFFIX = re.compile(r"\.(?:gz|xz|bz2)$")
# A log that was truncated while it was open starts with NULs. So does UTF-16, but it has more in its first letters.
_LEADING_NULS = re.compile(rb"\0{4,}|\0+(?=[^\0]{4})")
# As kitlib writes its page and its summary, and as a browser saves the page.
_OWN_REPORT = re.compile(r"(?is)\s*(?:<!doctype html>.{0,2000}?<title>kitlib: |<!-- A report by kitlib)")
_BINARY = "it is a binary file of no format that kitlib reads"


class Loaded(NamedTuple):
    """One file's content. Warnings travel with it, since another process may have read it."""

    content: Reading | Case
    warnings: list[str]


def read(file: BinaryIO, name: str) -> Iterator[Loaded]:
    """The input, or each file in it if it is an archive."""
    data = file.read(input_limits.MAX_BYTES + 1)
    input_limits.check_size(len(data))
    sha256 = hashlib.sha256(data).hexdigest()
    # Each file is taken off this queue as it is read, so that its bytes are freed once they are text.
    files = deque(containers.unpack(name, data))
    del data
    if files[0].name == name:
        yield _read_file(files.popleft(), sha256)
    while files:
        yield _read_member(files.popleft())


def read_dump(dump: DumpFile) -> Loaded:
    from kitlib.readers.dumps import rows  # which imports pyelftools

    return Loaded(rows.read(dump), [])


def _read_member(member: containers.Unpacked) -> Loaded:
    if member.problem:
        return unreadable(member.name, member.problem)
    try:
        return _read_file(member, hashlib.sha256(member.data).hexdigest())
    except ReadError as error:
        return unreadable(member.name, str(error))


def unreadable(name: str, cause: str) -> Loaded:
    """What stands for a file of a folder or an archive that could not be read."""
    collector = Collector()
    collector.recognise("unreadable")
    collector.note_end(complete=False)
    return Loaded(collector.finish(name, None, None), [f"{with_name(name, cause)}; it was left out"])


def with_name(name: str, cause: str) -> str:
    return cause if cause.startswith(name) else f"{name}: {cause}"


def _read_file(file: containers.Unpacked, sha256: str) -> Loaded:
    name, data, _ = file
    del file
    if dump := DumpFile.at(name, data):
        return read_dump(dump)
    if casefile.is_casefile(data):
        return Loaded(casefile.read(data, name, migration.migrate), [])
    collector = Collector()
    if any(known.read_bytes(data, collector) for known in all_formats() if known.read_bytes):
        text = None
    else:
        text = _decode(data)
        del data
        text = read_text(text, name, collector)
    if not collector.formats:
        if collector.skipped:
            raise ReadError(collector.skipped)
        collector.warnings.append("nothing was recognised in it")
    return Loaded(collector.finish(name, sha256, text), [f"{name}: {warning}" for warning in collector.warnings])


def _decode(data: bytes) -> str:
    if nuls := _LEADING_NULS.match(data):
        data = data[nuls.end() :]
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()


def read_text(text: str, name: str, collector: Collector) -> str:
    """Read the text, and return it as `log_line` counts its lines."""
    start = text[: 1 << 16]
    looks_binary = "\0" in start[:1024] and "\ufffd" in start[:1024]
    if looks_binary and start.count("\ufffd") > len(start) // 4:
        raise ReadError(_BINARY)
    if _OWN_REPORT.match(start):
        raise ReadError("it is a report that kitlib wrote, and no evidence. Load the .kitcase or the original logs")
    path = PurePath(_COMPRESSION_SUFFIX.sub("", name))
    if not looks_binary and source_code.is_source(text, path):
        source_code.read(text, str(path), collector)
        return text
    text = paste.unwrap_log(text)
    with progress.bar(name, len(text), unit="B") as advance:
        log.read(documents.read(paste.decolour(text), collector), collector, advance)
    if looks_binary and not collector.formats:
        raise ReadError(_BINARY)
    return text
