"""Findings that are known and accepted. kitlib's own exemptions are entries of the same form as a user's."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from kitlib.running.findings.facts import Fact

if TYPE_CHECKING:
    from kitlib.running.cuda.launch import Launch

Patterns = str | list[str] | None
"""With `*` and `?`, as in a shell. Of several, any may match."""


class Subject(NamedTuple):
    """What an entry can say of a finding."""

    kind: str
    code: str | None
    """Its `reason`."""
    kernel: str | None
    buffer: str | None
    space: str | None
    is_in_library: bool

    @classmethod
    def of(cls, fact: Fact, launch: "Launch | None") -> "Subject":
        access = fact.access
        buffer = access.target.name if access and access.target else None
        kernel = launch.kernel.name if launch else None
        return cls(fact.kind, fact.reason, kernel, buffer, access.space if access else None, fact.is_in_library)


class Suppression(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A finding must match every key that the entry has."""

    reason: str
    """Why it is accepted."""
    kind: Patterns = None
    code: Patterns = None
    kernel: Patterns = None
    buffer: Patterns = None
    space: Patterns = None
    library: bool = False
    """Whether it holds only where no line of the user's takes part."""

    def matches(self, subject: Subject) -> bool:
        keys = ("kind", "code", "kernel", "buffer", "space")
        is_named = all(_matches(getattr(self, key), getattr(subject, key)) for key in keys)
        return is_named and (subject.is_in_library or not self.library)


class _File(msgspec.Struct, forbid_unknown_fields=True):
    suppress: list[Suppression]


def _matches(patterns: Patterns, value: str | None) -> bool:
    if patterns is None:
        return True
    return any(fnmatchcase(value or "", pattern) for pattern in ([patterns] if isinstance(patterns, str) else patterns))


@cache
def exemptions() -> Sequence[Suppression]:
    return msgspec.toml.decode(Path(__file__).with_name("exemptions.toml").read_bytes(), type=_File).suppress


def why_suppressed(fact: Fact, launch: "Launch | None") -> str | None:
    subject = Subject.of(fact, launch)
    return next((entry.reason for entry in exemptions() if entry.matches(subject)), None)


def severity_of(fact: Fact, launch: "Launch | None") -> str:
    """What is suppressed stays in the Case, as a note."""
    return "info" if why_suppressed(fact, launch) else fact.severity
