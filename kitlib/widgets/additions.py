"""Which uploads become evidence: those that hold something, and that the case does not have yet."""

from collections.abc import Hashable
from pathlib import PurePath
from typing import NamedTuple

import pandas as pd

from kitlib.analysis.frame_rows import matching, records
from kitlib.case import Case
from kitlib.case.schema import IDENTIFIERS
from kitlib.errors import KitlibError, ReadError
from kitlib.readers.inputs import loads
from kitlib.views.listing import listing
from kitlib.views.words import base_name, kernel_name
from kitlib.widgets import narrowing
from kitlib.widgets.intake import Upload

_PLACE = ["source_id", "function", "file", "line"]


class Additions(NamedTuple):
    case: Case
    """The earlier evidence and the new."""
    refusals: list[str]


def add_uploads(case: Case, uploads: list[Upload]) -> Additions:
    """Each upload is judged on its own, so that a bad one costs no other."""
    known = {_fingerprint(case, source): source["name"] for _, source in case.sources.iterrows()}
    cases = [case]
    refusals = []
    for upload in uploads:
        try:
            new = _read(upload, case)
        except KitlibError as error:
            refusals.append(f"{error}. It was not added.")
            continue
        wanted = []
        for _, source in new.sources.iterrows():
            fingerprint = _fingerprint(new, source)
            if source.format in ("unknown", "unreadable") and pd.isna(source.ending):
                refusals.append(f"{source['name']}: nothing was recognised in it. It was not added.")
            elif fingerprint in known:
                refusals.append(f"{source['name']}: it is here already, as {known[fingerprint]}. It was not added.")
            else:
                known[fingerprint] = source["name"]
                wanted.append(source.source_id)
        cases.append(narrowing.only_sources(new, wanted))
    return Additions(Case.concat(cases), refusals)


def _read(upload: Upload, case: Case) -> Case:
    content = upload.content()
    if not content.strip():
        raise ReadError(f"{upload.name}: it is empty")
    new = loads(content, upload.name)
    if (new.sources.format == "source").all() and not PurePath(upload.name).suffix:
        return loads(content, _file_of(content.decode(errors="replace"), case) or upload.name)
    return new


def _file_of(code: str, case: Case) -> str | None:
    """For pasted code: a file that the case names and lacks, if the code has the function that it names there."""
    # An inlined call may lie in another file than its kernel, and only a backtrace tells.
    on_device = matching(case.backtraces, side="device")
    reports = case.findings[~case.findings.stack_id.isin(on_device.stack_id)]
    places = pd.concat([reports.assign(function=reports.kernel)[_PLACE], on_device[_PLACE]])
    lines = code.splitlines()
    for place in records(places.dropna().drop_duplicates()):
        name = kernel_name(place.function).rpartition("::")[2]
        has_function = place.line <= len(lines) and name in "\n".join(lines[: place.line])
        if has_function and not listing(case, place.file, place.source_id):
            return base_name(place.file)
    return None


def _fingerprint(case: Case, source: pd.Series) -> Hashable:
    """The same for a log that is pasted or uploaded, and for a run that comes twice in a case file."""
    if source.source_id in case.texts:
        return case.texts[source.source_id].strip()
    if pd.notna(source.sha256):
        return source.sha256
    run = narrowing.only_sources(case, [source.source_id])
    ids = [column for columns in IDENTIFIERS.values() for column in columns]
    rows = (frame.drop(columns=ids, errors="ignore") for frame in run.frames.values())
    return tuple(int(pd.util.hash_pandas_object(frame, index=False).sum()) for frame in rows)
