"""The small widgets that ipywidgets lacks."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import anywidget
import ipywidgets
import traitlets

from kitlib.errors import KitlibError, KitlibWarning
from kitlib.views import memory_browser
from kitlib.views.figure import Figure, chart_style, vega_script

PLAIN_TEXT = "tex2jax_ignore mathjax_ignore"
"""The classes that keep MathJax away from a stranger's dollar signs."""


def asset(name: str) -> str:
    """The text of a script or a style sheet in this folder."""
    return (files("kitlib.widgets") / name).read_text("utf-8")


class PageSetup(anywidget.AnyWidget):
    """Shows nothing. It brings the styles and the handling of keys that a box of class `kitlib-widget` needs."""

    _esm = asset("page.js")
    _css = asset("page.css") + chart_style(".kitlib-widget")


class Chart(anywidget.AnyWidget):
    """Shows one figure after another, and reports the block that the user clicks."""

    _esm = asset("chart.js")
    vega = traitlets.Unicode(vega_script()).tag(sync=True)
    spec = traitlets.Dict().tag(sync=True)

    def __init__(self, on_block: Callable[[tuple[int, ...]], None]) -> None:
        super().__init__(layout={"overflow": "auto"})
        self.on_msg(lambda _widget, index, _buffers: on_block(tuple(index)))

    def show(self, figure: Figure) -> None:
        self.spec = figure._vega


class MemoryBrowser(anywidget.AnyWidget):
    """A history of allocations, to zoom in on and click through. It does all its work in the page."""

    _esm = memory_browser.SCRIPT + asset("memory.js")
    _css = memory_browser.STYLE
    packed = traitlets.Unicode().tag(sync=True)

    def show(self, packed: str | None) -> None:
        self.packed = packed or ""
        self.layout.display = None if packed else "none"


class Notice(ipywidgets.HTML):
    """Where errors and warnings go. Those of a widget's callback would otherwise reach only the browser's log.

    Each stands next to the controls whose work it watches, where the user is looking.
    """

    @contextmanager
    def watching(self, is_quiet: bool = False) -> Iterator[list[str]]:
        """Show the warnings and any error of the block, and the lines that it adds to the list."""
        if not is_quiet:
            self.value = '<div class="kitlib-working">Working…</div>'
        lines: list[str] = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", KitlibWarning)
            try:
                yield lines
            except KitlibError as error:
                lines.append(str(error))
            except Exception as error:
                lines.append(f"{type(error).__name__}: {error}")
        warned = [str(warning.message) for warning in caught if warning.category is KitlibWarning]
        # A line that begins with a warning's words says all that the warning does.
        warned = [warning for warning in warned if not any(line.startswith(warning) for line in lines)]
        self.value = "".join(f'<div class="kitlib-notice {PLAIN_TEXT}">{escape(line)}</div>' for line in lines + warned)


class Download(anywidget.AnyWidget):
    """A button that has `write` make a file, and hands that file to the browser."""

    _esm = asset("download.js")
    label = traitlets.Unicode().tag(sync=True)

    def __init__(self, label: str, name: str, write: Callable[[Path], object], notice: Notice) -> None:
        def send(*_: object) -> None:
            with notice.watching(), TemporaryDirectory() as folder:
                write(Path(folder, name))
                self.send(name, [Path(folder, name).read_bytes()])

        super().__init__(label=label)
        self.on_msg(send)


def row(*children: ipywidgets.Widget) -> ipywidgets.HBox:
    return ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def dropdown(description: str, width: str = "220px", **traits: object) -> ipywidgets.Dropdown:
    style = {"description_width": "initial"}
    return ipywidgets.Dropdown(description=description, style=style, layout={"width": width}, **traits)
