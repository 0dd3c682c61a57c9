"""`suppression_for`."""

import json
import re

from kitlib.analysis.analysed import analyse
from kitlib.analysis.frame_rows import distinct_values, matching
from kitlib.analysis.selection import hazards_of
from kitlib.errors import KitlibError
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.reference.short_names import base_name


def suppression_for(case: CaseLike, problem: int = 0) -> str:
    """The entry that accepts one of a case's problems, for the file that `suppress=` reads.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    problem
        Its `problem_id` in `problems(case)`.

    Returns
    -------
    str
        TOML. Its `reason` is empty, and the entry is refused until you fill that in.

    Examples
    --------
    >>> print(kitlib.suppression_for(kitlib.load("data/memcheck_wrapped.log")))  # doctest: +ELLIPSIS
    [[suppress]]
    kind = "invalid_access"
    kernel = "scratchpad"
    ...
    """
    analysis = analyse(as_case(case))
    if problem not in range(len(analysis.problems)):
        raise KitlibError(f"there is no problem {problem!r}; kitlib.problems(case) lists them by problem_id")
    findings = matching(analysis.findings, problem_id=problem, caused_by=None)
    if findings["kind"].eq("tool_error").any():
        raise KitlibError(f"Problem {problem} says that something was not checked, and cannot be suppressed")
    files = distinct_values(findings["file"]) + distinct_values(hazards_of(analysis.case, findings)["first_file"])
    keys = {"kind": "kind", "code": "reason", "kernel": "kernel"}
    values = {key: distinct_values(findings[column]) for key, column in keys.items()}
    values["file"] = list(dict.fromkeys(map(base_name, files)))
    lines = [f"{key} = {_literal(names)}" for key, names in values.items() if names]
    return "\n".join(["[[suppress]]", *lines, 'reason = ""'])


def _literal(names: list[str]) -> str:
    """A pattern, or a list of them, that matches only these names."""
    patterns = [re.sub(r"[*?[]", r"[\g<0>]", name) for name in names]
    return json.dumps(patterns if len(patterns) > 1 else patterns[0], ensure_ascii=False)
