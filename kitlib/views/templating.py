"""The templates of the verdict and the report. Whatever they are given stays text."""

import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

from kitlib.units import plural
from kitlib.views import words

_CODE_SPAN = re.compile(r"`([^`]+)`")


def render(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(values).strip()


def _html_prose(text: str) -> Markup:
    # As Markup, the text would escape the tags that are joined to it.
    escaped = str(escape(words.one_line(text)))
    return Markup(_CODE_SPAN.sub(r"<code>\1</code>", escaped))


def _markdown_prose(text: str) -> str:
    """Code spans stay, and all else is escaped. A word joiner keeps a tracker from linking `@name`, `#7` or a URL."""
    pieces = _CODE_SPAN.split(words.one_line(text))
    for at in range(0, len(pieces), 2):
        escaped = re.sub(r"[\\`*_\[\]<>&~$|]", r"\\\g<0>", pieces[at])
        pieces[at] = re.sub(r"[@#]|:(?=//)|www(?=\.)", "\\g<0>\u2060", escaped)
    return "`".join(pieces)


def _markdown_cell(text: str, most: int = 200) -> str:
    code = words.one_line(text, most).replace("`", "'").replace("|", "¦").strip()
    return f"`{code}`" if code else ""


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("kitlib.views"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(place=words.place, plural=plural)
_environment.filters.update(
    one_line=words.one_line,
    spoken=words.spoken,
    html_prose=_html_prose,
    markdown_prose=_markdown_prose,
    markdown_cell=_markdown_cell,
)
