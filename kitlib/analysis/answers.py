"""The public questions about a Case. Each hands out a copy of a part of its analysis."""

import copy

import pandas as pd

from kitlib.analysis.analysed import Status, analyse
from kitlib.readers.case_like import CaseLike, as_case


def status(case: CaseLike) -> Status:
    """The verdict in one word. Every view and exit code uses it.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.

    Returns
    -------
    str
        `"findings"` if anything is wrong. Else `"not checked"` if some evidence is unread or incomplete, or a check
        did not reach its end. Else `"clean"`. Findings of severity `info` are notes, and leave it clean.

    Examples
    --------
    >>> kitlib.status(kitlib.load("data/memcheck_wrapped.log"))
    'findings'
    """
    return analyse(as_case(case)).status


def problems(case: CaseLike) -> pd.DataFrame:
    """The findings folded into one row for each distinct problem, worst first.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.

    Returns
    -------
    DataFrame
        `kernel`, `file` and `line` are the user's own. `occurrences` counts the problem's findings, and `echoes` the
        later errors that only repeat it. `message` and `finding_id` are those of its first finding.
        `suppressed` says why it is accepted, if it is.

    Examples
    --------
    >>> kitlib.problems(kitlib.load("data/memcheck_wrapped.log"))["kernel"].tolist()
    ['scratchpad']
    """
    return analyse(as_case(case)).problems.copy()


def diagnose(case: CaseLike) -> pd.DataFrame:
    """The causes that the evidence shows, then any reason to doubt that it is complete.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.

    Returns
    -------
    DataFrame
        One row for each cause: its `rule`, `confidence` and `summary`, its arithmetic in `evidence`, and `advice`.
        `cites` names the lines of the logs. `rows` gives, by frame, the index of the first 100 rows that it rests on,
        and `problem_ids` the rows of `problems(case)` that it explains. An empty frame does not mean that all is well.

    Examples
    --------
    >>> kitlib.diagnose(kitlib.load("data/memcheck_wrapped.log"))["rule"].tolist()
    ['size_wrapped_32bit', 'report_incomplete']
    """
    table = analyse(as_case(case)).diagnoses
    return table.assign(problem_ids=table["problem_ids"].map(list), rows=table["rows"].map(copy.deepcopy))


def next_steps(case: CaseLike) -> pd.DataFrame:
    """What to run, or to ask the reporter for, when no cause is named.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.

    Returns
    -------
    DataFrame
        Up to four rows, the most useful first: the `command`, fitted to the program's framework, and `why`. `command`
        is NA where there is only something to ask for. None repeats what the case holds already. The frame is empty
        for a case whose cause is named, and for a run with no findings.

    Examples
    --------
    >>> kitlib.next_steps(kitlib.loads("RuntimeError: CUDA error: unspecified launch failure")).loc[0, "command"]
    'CUDA_LAUNCH_BLOCKING=1 python YOUR_SCRIPT.py'
    """
    rows = [(step.command, step.why) for step in analyse(as_case(case)).next_steps]
    return pd.DataFrame(rows, columns=["command", "why"], dtype="string")
