"""Which uploads become evidence: those that hold something, and that the case does not have yet."""

from collections.abc import Hashable
from pathlib import PurePath
from typing import NamedTuple

import pandas as pd

from kitlib.analysis.frame_rows import records
from kitlib.case import Case
from kitlib.case.schema import IDENTIFIERS
from kitlib.errors import KitlibError, ReadError
from kitlib.readers.inputs import loads
from kitlib.views.listing import listing
from kitlib.views.words import base_name, kernel_name
from kitlib.widgets import narrowing
from kitlib.widgets.intake import Upload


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
    """For pasted code: a file that findings name and the case lacks, if the code has their kernel and line."""
    lines = code.splitlines()
    for finding in records(case.findings.dropna(subset=["file", "line", "kernel"]).drop_duplicates(["file", "line"])):
        has_kernel = finding.line <= len(lines) and kernel_name(finding.kernel) in "\n".join(lines[: finding.line])
        if has_kernel and not listing(case, finding.file, finding.source_id):
            return base_name(finding.file)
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
