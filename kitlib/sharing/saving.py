"""`save`."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

from kitlib.case import Case, casefile
from kitlib.errors import KitlibWarning, ReadError
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.sharing import redaction
from kitlib.sharing.whole_file import write_whole
from kitlib.units import format_bytes


def save(case: CaseLike, path: str | os.PathLike[str], *, redact: bool = False) -> Path:
    """Write every frame and text of a case as one file, which `kitlib.load` opens.

    Of a core dump it keeps the kernel's code and the memory that the faulting blocks touch, and warns that it does.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    path
        Where to write, by custom a name that ends in `.kitcase`. A file that is there is replaced only once the new
        one is whole, and keeps its permissions.
    redact
        Take user names, hosts, addresses and serials out first. A warning lists the names that were removed.

    Returns
    -------
    Path
        The file that was written.

    Examples
    --------
    >>> path = kitlib.save(kitlib.load("data/memcheck_wrapped.log"), "crash.kitcase", redact=True)
    >>> case = kitlib.load(path)
    """
    path = Path(path).expanduser()
    shared = redaction.redact(as_case(case)) if redact else redaction.Redacted(as_case(case))
    whole, from_dumps = _with_dumps_cut(shared.case)
    data = casefile.pack(whole)
    casefile.read(data, f"cannot write {path}")  # A file that will not open is worse than no file.
    write_whole(path, data)
    shared.tell_what_was_removed()
    if from_dumps:
        message = (
            f"{path} holds code and data from the core dump, {format_bytes(from_dumps)} compressed, so that the crash "
            "can be replayed. Redaction drops them."
        )
        warnings.warn(message, KitlibWarning, stacklevel=2)
    return path


def _with_dumps_cut(case: Case) -> tuple[Case, int]:
    """With the size of their recordings. A dump that gives none is still worth saving for its frames."""
    recordings = {}
    size = 0
    for launch_id, recording in case.recordings.items():
        try:
            recordings[launch_id] = data = bytes(recording)
            size += 0 if isinstance(recording, bytes) else len(data)
        except ReadError as error:
            warnings.warn(f"{error}. The case is saved without it.", KitlibWarning, stacklevel=3)
    return replace(case, recordings=recordings), size
