"""How much a finding matters: `suppress=` makes a note of it, and `strict=` makes a warning of a note."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import msgspec

from kitlib.analysis import analyse
from kitlib.analysis.frame_rows import RowValues, records
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.case.schema import conform
from kitlib.reference.ownership import is_own_code
from kitlib.reference.short_names import short_name
from kitlib.running.findings.facts import Fact

if TYPE_CHECKING:
    from kitlib.running.cuda.launch import Launch

Patterns = str | list[str] | None
"""With `*` and `?`, as in a shell. Of several, any may match."""

NOT_CHECKED = "tool_error"
"""The kind that cannot be suppressed, since that would call clean what was not checked."""
_ABOUT_THE_RUN = (Reason.NOT_RECORDED, Reason.RAN_ON_HOST, Reason.ONLY_CUBLAS)
"""Notes that say nothing against the code."""


class Subject(NamedTuple):
    """What an entry can say of a finding."""

    kind: str
    code: str | None
    """Its `reason`."""
    rule: str | None
    kernel: str | None
    buffer: str | None
    space: str | None
    files: frozenset[str]
    """Of its line, and of both sides of a race."""
    is_in_library: bool

    @classmethod
    def of(cls, fact: Fact, launch: "Launch | None", rule: str | None = None) -> Self:
        access = fact.access
        buffer = access.target.name if access and access.target else None
        places = [fact.trace.place, *(hazard.first.place for hazard in fact.hazards[:1])]
        files = frozenset(place.file for place in places if place)
        kernel = launch.kernel.name if launch else None
        return cls(fact.kind, fact.reason, rule, kernel, buffer, access and access.space, files, fact.is_in_library)

    @classmethod
    def of_row(cls, row: RowValues, rule: str | None) -> Self:
        files = frozenset(filter(None, [row.file]))
        is_in_library = not any(map(is_own_code, files))
        return cls(row.kind, row.reason, rule, row.kernel, row.alloc_name, row.space, files, is_in_library)


class Suppression(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A finding must match every key that the entry has."""

    reason: str
    """Why it is accepted."""
    kind: Patterns = None
    code: Patterns = None
    rule: Patterns = None
    kernel: Patterns = None
    file: Patterns = None
    buffer: Patterns = None
    space: Patterns = None
    library: bool = False
    """Whether it holds only where no line of the user's takes part."""

    def matches(self, subject: Subject) -> bool:
        keys = ("kind", "code", "rule", "buffer", "space")
        return (
            all(matches(getattr(self, key), getattr(subject, key)) for key in keys)
            and (subject.is_in_library or not self.library)
            and matches(self.kernel, subject.kernel, subject.kernel and short_name(subject.kernel))
            and all(matches(self.file, *_ends_of(file)) for file in subject.files or [""])
        )


def listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else patterns or []


def matches(patterns: Patterns, *names: str | None) -> bool:
    """Whether some pattern fits one of the names of a thing. No patterns ask for nothing."""
    return patterns is None or any(fnmatchcase(name, each) for name in names if name for each in listed(patterns))


def _ends_of(path: str) -> list[str]:
    """So that `third_party/*` is found in any folder."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


@cache
def exemptions() -> tuple[Suppression, ...]:
    """kitlib's own."""
    text = Path(__file__).with_name("exemptions.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, tuple[Suppression, ...]])["suppress"]


class Judgement(NamedTuple):
    """The columns of `case.findings` of these names."""

    severity: str
    suppressed: str | None


@dataclass(frozen=True)
class Policy:
    suppressions: tuple[Suppression, ...] = ()
    """The user's."""
    is_strict: bool = False

    def within(self, outer: "Policy") -> "Policy":
        return Policy(self.suppressions + outer.suppressions, self.is_strict or outer.is_strict)

    @property
    def names_rules(self) -> bool:
        return any(entry.rule for entry in self.suppressions)

    def judge(self, subject: Subject, severity: str) -> Judgement:
        """What is suppressed stays in the Case, as a note."""
        for entry in self.suppressions + exemptions():
            if subject.kind != NOT_CHECKED and entry.matches(subject):
                return Judgement("info", entry.reason)
        is_promoted = self.is_strict and severity == "info" and subject.code not in _ABOUT_THE_RUN
        return Judgement("warning" if is_promoted else severity, None)

    def severity_of(self, fact: Fact, launch: "Launch | None") -> str:
        """As far as can be told before its cause is known."""
        return self.judge(Subject.of(fact, launch), fact.severity).severity

    def applied_to(self, case: Case) -> Case:
        """For what was read from compute-sanitizer's logs, and so never was a fact."""
        if self == Policy() or case.findings.empty:
            return case
        rules = rules_of_findings(case)
        rows = records(analyse(case).findings)
        judged = [self.judge(Subject.of_row(row, rules.get(row.finding_id)), row.severity) for row in rows]
        columns = dict(zip(Judgement._fields, map(list, zip(*judged, strict=True)), strict=True))
        return replace(case, findings=conform("findings", case.findings.assign(**columns)))


def rules_of_findings(case: Case) -> Mapping[int, str]:
    """By `finding_id`, the rule that explains it."""
    analysis = analyse(case)
    rule_of = {problem: cause.rule for cause in records(analysis.causes)[::-1] for problem in cause.problem_ids}
    return {row.finding_id: rule_of[row.problem_id] for row in records(analysis.findings) if row.problem_id in rule_of}
