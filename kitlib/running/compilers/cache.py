"""Compilers' outputs, kept on disk until a file that went into them changes."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TOOLKIT = "cuda"
"""The name of the one entry that is a folder, and none of the user's files."""
_KEPT_SECONDS = 30 * 24 * 3600


class Built(NamedTuple):
    """A compiler's output, and every file that it read."""

    path: Path
    inputs: list[Path]


def cached(name: str, recipe: object, build: Callable[[Path], Iterable[Path]]) -> Built:
    """The file that `build` writes to the path it is given. It returns the files that it read, and those that it
    would have read had they been there. A link stands for whatever it leads to at the time.

    `recipe` holds all else that decides the result, such as the command, in a form that has a stable `repr`.
    """
    entry = entry_folder(name, recipe)
    output = entry / name
    record = entry / "inputs.json"
    # A record may be missing, or damaged by a power cut.
    with suppress(OSError, ValueError):
        stamps = json.loads(record.read_text())
        if str(output) in stamps and all(_stamp(Path(file)) == stamp for file, stamp in stamps.items()):
            return Built(output, [Path(file) for file, stamp in stamps.items() if stamp and file != str(output)])
    _drop_unused_entries(entry.parent)
    # Files are moved in whole, since another process may be building the same thing.
    with tempfile.TemporaryDirectory(dir=entry) as scratch:
        started = Path(scratch).stat().st_mtime_ns
        stamps = {str(file.absolute()): _stamp(file) for file in build(Path(scratch, name))}
        Path(scratch, record.name).write_text(json.dumps(stamps | {str(output): _stamp(Path(scratch, name))}))
        record.unlink(missing_ok=True)
        if (said := messages_file(Path(scratch, name))).exists():
            said.replace(messages_file(output))
        Path(scratch, name).replace(output)
        # An input that was saved during the build may have been read before that.
        if not any(stamp and started < stamp[0] <= time.time_ns() for stamp in stamps.values()):
            Path(scratch, record.name).replace(record)
    return Built(output, [Path(file) for file, stamp in stamps.items() if stamp])


def messages_file(output: Path) -> Path:
    """Where a build may keep what the compiler said."""
    return output.with_name("messages.txt")


def messages_of(output: Path) -> str:
    with suppress(FileNotFoundError):
        return messages_file(output).read_text(errors="replace")
    return ""


def absent(folders: Iterable[Path], names: Iterable[Path]) -> list[Path]:
    """What would have to appear for a search of the folders to find one of the names where it now does not."""
    starts = {start for name in names for start in (name, *name.parents)}
    paths = {folder / start for folder in set(folders) for start in starts}
    return [path for path in paths if path.parent.is_dir() and not path.exists()]


def as_file(name: str, text: str) -> Path:
    """A file that holds the text. The same text gives the same file, so that what is built from it is cached too."""

    def write(path: Path) -> list[Path]:
        path.write_text(text, encoding="utf-8", errors="replace")
        return []

    return cached(name, text, write).path


def without_folders(text: str) -> str:
    """The text with each file of the cache called by its bare name, as the user knows it."""
    return re.sub(rf"{re.escape(str(_folder()))}/[0-9a-f]{{32}}/(?!{TOOLKIT}/)", "", text)


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kitlib").resolve()


def entry_folder(name: str, recipe: object) -> Path:
    """The folder of the cache that belongs to this name and recipe."""
    entry = _folder() / hashlib.sha256(ascii((name, recipe)).encode()).hexdigest()[:32]
    entry.mkdir(mode=0o700, parents=True, exist_ok=True)
    entry.touch()
    return entry


def _stamp(file: Path) -> list[int] | None:
    """What changes when a file does."""
    try:
        status = file.stat()
    except OSError:
        return None
    return [status.st_mtime_ns, status.st_size, status.st_ino]


def _drop_unused_entries(folder: Path) -> None:
    for entry in folder.glob("[0-9a-f]" * 32):
        if (stamp := _stamp(entry)) and stamp[0] / 1e9 < time.time() - _KEPT_SECONDS:
            shutil.rmtree(entry, ignore_errors=True)
