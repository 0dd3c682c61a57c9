"""An analysis as one file to pass on."""

import json
import os
import secrets
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from markdown_it import MarkdownIt
from markupsafe import Markup

from kitlib.case import Case
from kitlib.errors import KitlibError
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.sharing import redaction
from kitlib.sharing.whole_file import write_whole
from kitlib.views import memory_browser
from kitlib.views.charts import CHARTS, fitting_charts
from kitlib.views.detail import detail_of
from kitlib.views.figure import chart_style, vega_script
from kitlib.views.templating import render
from kitlib.views.verdict import verdict_on

_MOST_PROBLEMS = 50
_MOST_DETAILS = 20
_MOST_SOURCES = 100


def report(case: CaseLike, path: str | os.PathLike[str], *, notes: str = "", redact: bool = False) -> Path:
    """Write an analysis as one file to pass on.

    Parameters
    ----------
    case
        A Case, the object from `with kitlib.sanitize() as run`, or a path to load.
    path
        A name that ends in `.html` gives a page with charts that works offline, and one that ends in `.md` a short
        summary for an issue tracker. A file that is there is replaced only once the new one is whole.
    notes
        Your own words, in Markdown.
    redact
        Take user names, hosts, addresses and serials out of the case and the notes. A warning lists the names that
        were removed.

    Returns
    -------
    Path
        The file that was written.

    Examples
    --------
    >>> case = kitlib.load("data/memcheck_wrapped.log")
    >>> path = kitlib.report(case, "crash.html", notes="The size needs a `size_t`.", redact=True)
    """
    path = Path(path).expanduser()
    write = {".html": as_html, ".htm": as_html, ".md": as_markdown}.get(path.suffix.lower())
    if write is None:
        raise KitlibError(f"cannot write {path}: a report's name ends in .html or .md")
    # A report never holds recordings, so redaction need not warn that it drops them.
    case = replace(as_case(case), recordings={})
    shared = redaction.redact(case, notes) if redact else redaction.Redacted(case, notes)
    text = write(shared.case, shared.notes) + "\n"
    write_whole(path, text.encode(errors="replace"))
    shared.tell_what_was_removed()
    return path


def as_markdown(case: Case, notes: str = "") -> str:
    return render("report.md", verdict=verdict_on(case), notes=notes.strip())


def as_html(case: Case, notes: str = "") -> str:
    verdict = verdict_on(case, most_problems=_MOST_PROBLEMS)
    drawn = {
        name: {"title": figure.title, "spec": json.dumps(figure._vega), "picture": figure._picture}
        for name, chart in CHARTS.items()
        if not (figure := chart(case)).empty
    }
    fitting = fitting_charts(case)
    # Where scripts run, the timeline's picture gives way to the whole history.
    history = memory_browser.packed_history(case) if "timeline" in fitting else None
    if history:
        drawn["timeline"]["history"] = history
    return render(
        "report.html",
        verdict=verdict,
        notes=Markup(MarkdownIt("js-default").disable("image").render(notes)),
        charts=[drawn[name] for name in fitting if name in drawn],
        more_charts=[chart for name, chart in drawn.items() if name not in fitting],
        details=[detail_of(case, problem.problem_id) for problem in verdict.problems[:_MOST_DETAILS]],
        sources=case.sources.head(_MOST_SOURCES).itertuples(),
        version=version("kitlib"),
        nonce=secrets.token_urlsafe(),
        chart_style=Markup(chart_style("body", "@media (prefers-color-scheme: dark)")),
        memory_script=Markup(memory_browser.SCRIPT if history else ""),
        memory_style=Markup(memory_browser.STYLE if history else ""),
        vega=Markup(vega_script()),
    )
