"""Reads `suppress=` and `strict=`, and the same from the project's `[tool.kitlib]`."""

import contextlib
import os
import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from kitlib.analysis.rules import CAUSES
from kitlib.case.reasons import Reason
from kitlib.case.schema import conform
from kitlib.errors import KitlibError
from kitlib.running.findings.suppressions import NOT_CHECKED, Policy, Suppression, listed, matches

SuppressionFile = str | os.PathLike[str] | None
"""What `suppress=` takes."""


class _Project(msgspec.Struct, forbid_unknown_fields=True):
    suppress: str | list[Any] = []
    """A file's path, or the entries themselves."""
    strict: bool = False


def policy_of(suppress: SuppressionFile = None, strict: bool = False) -> Policy:
    """What a call asks for, on top of what the nearest `pyproject.toml` does."""
    if not isinstance(suppress, str | os.PathLike | None):
        raise KitlibError(f"suppress is the path of a TOML file, not a {type(suppress).__name__}")
    given = Policy(() if suppress is None else _read_file(Path(suppress).expanduser()), bool(strict))
    project = _nearest_project()
    return given.within(_read_project(project)) if project else given


def _nearest_project() -> Path | None:
    with contextlib.suppress(OSError):  # The working folder may be gone.
        return next(filter(Path.is_file, _projects_around(os.getcwd())), None)  # noqa: PTH109
    return None


@lru_cache(maxsize=8)
def _projects_around(folder: str) -> list[Path]:
    return [each / "pyproject.toml" for each in (Path(folder), *Path(folder).parents)]


def _read_file(path: Path) -> tuple[Suppression, ...]:
    document = _parse(_text_of(path), path)
    if "kitlib" in _table(document.get("tool")):
        return _read_project(path).suppressions
    if others := document.keys() - {"suppress"}:
        raise KitlibError(f"{path}: each entry starts with [[suppress]], and there is no key {min(others)!r}")
    return _entries(document.get("suppress", []), path)


def _read_project(path: Path) -> Policy:
    text = _text_of(path)
    # Another project's file, even a broken one, is none of kitlib's business.
    table = _table(_parse(text, path).get("tool")).get("kitlib", {}) if "kitlib" in text else {}
    try:
        project = msgspec.convert(table, _Project)
    except msgspec.ValidationError as error:
        raise KitlibError(f"{path}, [tool.kitlib]: {error}") from None
    if not isinstance(project.suppress, str):
        return Policy(_entries(project.suppress, path), project.strict)
    if (named := path.parent / project.suppress).resolve() == path.resolve():
        raise KitlibError(f"{path}, [tool.kitlib]: suppress names this very file")
    return Policy(_read_file(named), project.strict)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "TOML must be saved as UTF-8"
        raise KitlibError(f"cannot read {path}: {why}") from None


@lru_cache(maxsize=8)
def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise KitlibError(f"{path} is not TOML: {error}") from None


def _entries(tables: Any, path: Path) -> tuple[Suppression, ...]:
    if not isinstance(tables, list):
        raise KitlibError(f"{path}: each entry starts with [[suppress]], in two pairs of brackets")
    entries = []
    for number, table in enumerate(tables, 1):
        try:
            entries.append(_checked(msgspec.convert(table, Suppression)))
        except ValueError as error:
            raise KitlibError(f"{path}, entry {number} {table}: {error}") from None
    return tuple(entries)


def _checked(entry: Suppression) -> Suppression:
    """An entry that could match nothing, or everything, is a mistake."""
    if not entry.reason.strip():
        raise ValueError("its reason is empty")
    if entry == Suppression(entry.reason):
        raise ValueError("it would match every finding. Give it a kind, a rule, a kernel or a file")
    if NOT_CHECKED in listed(entry.kind):
        raise ValueError(f"a {NOT_CHECKED} says that something was not checked, and cannot be suppressed")
    findings = conform("findings")
    choices = {
        "kind": findings["kind"].cat.categories.tolist(),
        "space": findings["space"].cat.categories.tolist(),
        "code": list(Reason),
        "rule": [rule.__name__ for rule in CAUSES],
    }
    for key, names in choices.items():
        for pattern in listed(getattr(entry, key)):
            if not matches(pattern, *names):
                raise ValueError(f"there is no {key} {pattern!r}. There are: {', '.join(sorted(set(names)))}")
    return entry
