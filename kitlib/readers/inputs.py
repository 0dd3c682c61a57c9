"""`load` and `loads`: from what the user names to one Case."""

import glob
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple

from kitlib import progress
from kitlib.case import Case
from kitlib.errors import KitlibError, KitlibWarning, ReadError
from kitlib.readers import content, input_limits
from kitlib.readers.assembly import assemble
from kitlib.readers.collector import Reading
from kitlib.readers.dumps.files import DumpFile

Loadable = str | os.PathLike[str] | IO[Any]


class _Input(NamedTuple):
    name: str
    place: Path | bytes
    one_of_many: bool = False
    """Found in a folder or by a glob, so that its failure is only a warning."""


def load(*sources: Loadable | Iterable[Loadable], executor: Executor | None = None) -> Case:
    """Read files, folders, globs and open files into one Case. Each format is recognised by its content.

    Parameters
    ----------
    *sources
        Paths, folders, globs, open files, or lists of them. A file that is named and cannot be read raises ReadError;
        one in a folder or a glob is reported in a warning.
    executor
        Reads the files side by side, as a process pool or Dask's executor does.

    Returns
    -------
    Case
        All that was recognised, with a row of `sources` for each file.

    Examples
    --------
    >>> case = kitlib.load("data/memcheck_wrapped.log", "data/*.pickle")
    >>> case.sources["origin"].iloc[0]
    'file'
    """
    if not sources:
        raise ReadError("load needs a file, a folder or a glob")
    return _read_all(list(_find(sources)), executor)


def loads(text: str | bytes, name: str = "pasted text") -> Case:
    """Read pasted text, which may hold any number of reports with prose between them.

    Parameters
    ----------
    text
        The text as it was pasted, or the bytes of a file.
    name
        What to call it in `sources` and in warnings.

    Returns
    -------
    Case
        All that was recognised. If nothing was, a warning says so.

    Examples
    --------
    >>> case = kitlib.loads("RuntimeError: CUDA error: an illegal memory access was encountered")
    >>> case.findings["error_name"].item()
    'cudaErrorIllegalAddress'
    """
    return _read_all([_Input(name, _as_bytes(text))], None)


def _find(sources: Iterable[Any]) -> Iterator[_Input]:
    for source in sources:
        if isinstance(source, str | os.PathLike):
            yield from _find_files(os.fsdecode(source))
        elif hasattr(source, "read"):
            yield _read_open_file(source)
        elif isinstance(source, Iterable) and not isinstance(source, bytes):
            yield from _find(source)
        else:
            raise ReadError(f"load takes paths and open files, not {type(source).__name__}; loads takes their content")


def _find_files(name: str) -> list[_Input]:
    if "\n" in name:
        raise ReadError("load takes the name of a file; pass pasted text to kitlib.loads")
    place = os.path.expanduser(name)  # noqa: PTH111 (pathlib raises on an unknown user)
    if os.path.isdir(place):  # noqa: PTH112 (pathlib raises on an overlong name)
        pattern = f"{glob.escape(place)}/**"
    elif glob.escape(place) != place and not os.path.lexists(place):
        pattern = place
    else:
        return [_Input(name, Path(place).absolute())]
    paths = sorted({Path(found) for found in glob.iglob(pattern, recursive=True)})  # noqa: PTH207
    inputs = [_Input(str(path), path.absolute(), one_of_many=True) for path in paths if not path.is_dir()]
    if not inputs:
        raise ReadError(f"{name}: no files were found")
    return inputs


def _read_open_file(file: IO[Any]) -> _Input:
    name = str(getattr(file, "name", "") or "open file")
    try:
        return _Input(name, _as_bytes(file.read(input_limits.MAX_BYTES + 1)))
    except (OSError, ValueError, EOFError) as error:
        raise ReadError(f"{name}: {error}") from error


def _as_bytes(text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise ReadError(f"loads takes text or bytes, not {type(text).__name__}; load takes paths")
    return text.encode(errors="replace") if isinstance(text, str) else bytes(text)


def _read_all(inputs: list[_Input], executor: Executor | None) -> Case:
    contents = []
    with progress.bar("Reading", len(inputs), unit="file") as advance:
        for files in (executor.map if executor else map)(_read, inputs):
            advance(1)
            for loaded in files:
                contents.append(loaded.content)
                for note in loaded.warnings:
                    warnings.warn(note, KitlibWarning, stacklevel=3)
    cases: list[Any] = []
    for kind, run in groupby(contents, type):
        alike: list[Any] = list(run)
        cases += [assemble(alike)] if kind is Reading else alike
    return cases[0] if len(cases) == 1 else Case.concat(cases)


def _read(source: _Input) -> list[content.Loaded]:
    name = source.name.encode(errors="replace").decode()
    try:
        if dump := DumpFile.at(name, source.place):
            return [content.read_dump(dump)]
        if isinstance(source.place, bytes):
            return list(content.read(io.BytesIO(source.place), name))
        if source.one_of_many and not source.place.is_file():
            raise ReadError("it is not a regular file")
        input_limits.check_size(source.place.stat().st_size)
        with source.place.open("rb") as file:
            return list(content.read(file, name))
    except (OSError, KitlibError) as error:
        cause = str(getattr(error, "strerror", None) or error)
        if not source.one_of_many:
            raise ReadError(content.with_name(name, cause)) from error
        return [content.unreadable(name, cause)]
