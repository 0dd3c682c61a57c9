"""The frame around every chart: its title, its look, and a display that needs no network."""

import base64
import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import altair as alt
import pandas as pd
import vl_convert
from PIL import Image

from kitlib.units import GIB, KIB, MIB
from kitlib.views import narrow
from kitlib.views.narrow import ROOM, WIDTH
from kitlib.views.templating import render
from kitlib.views.words import one_line

_SHARPNESS = 1.5
_VEGA = "application/vnd.vega.v5+json"

# The colours of Okabe and Ito, which stay apart under every common kind of colour blindness.
BLUE = "#0072b2"
RED = "#d55e00"
SKY = "#56b4e9"
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
YELLOW = "#f0e442"

INK = "#1f2328"
MUTED = "#59636e"
GREY = "#9aa3ad"
PALE = "#eceff2"
MONOSPACE = "Menlo, Consolas, Liberation Mono, DejaVu Sans Mono, monospace"

# Every chart is drawn on white, which is how it is exported. In a dark theme, `chart_style` turns its colours.
_LABELS = {"labelColor": MUTED, "labelFontSize": 11, "titleColor": MUTED, "titleFontSize": 11, "titleFontWeight": 400}
_CONFIG: dict[str, Any] = {
    "background": "white",
    "padding": 14,
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "title": {"anchor": "start", "color": INK, "fontSize": 12, "subtitleColor": MUTED, "subtitleFontSize": 11},
    "axis": {**_LABELS, "grid": False, "gridColor": PALE, "domainColor": GREY, "tickColor": GREY, "labelLimit": 300},
    "legend": {**_LABELS, "orient": "bottom", "labelLimit": 300, "offset": 12, "gradientThickness": 10},
    "header": {**_LABELS, "labelColor": INK},
    "text": {"color": INK, "fontSize": 11},
    "concat": {"spacing": 24},
}


class Picture(NamedTuple):
    png: str
    """In base64."""
    width: int


@dataclass(frozen=True, eq=False, repr=False)
class Figure:
    """A chart with its finding. `chart` is the Altair chart, to restyle or to `.save("name.png")`."""

    chart: Any
    title: str
    notes: tuple[str, ...]
    empty: bool = False
    _reflows: bool = True
    """Whether it can be drawn narrower, and need not scroll."""

    @cached_property
    def _vega(self) -> dict[str, Any]:
        # JupyterLab bundles Vega 5, and this is the last Vega-Lite that compiles to it.
        spec = vl_convert.vegalite_to_vega(self.chart.to_dict(validate=False), vl_version="5.21")
        # Vega-Lite moves this colour to a style, where JupyterLab's dark theme overrules it with white.
        spec["config"]["title"]["color"] = INK
        narrow.follow_container(spec, self.title, self.notes, self._reflows)
        return spec

    @cached_property
    def _picture(self) -> Picture:
        image = Image.open(io.BytesIO(vl_convert.vega_to_png(self._vega, scale=_SHARPNESS, allowed_base_urls=[])))
        # With a palette it takes a fraction of the room in a notebook or a report.
        image.convert("RGB").quantize(dither=Image.Dither.NONE).save(png := io.BytesIO(), "png")
        return Picture(base64.b64encode(png.getvalue()).decode(), round(image.width / _SHARPNESS))

    def __repr__(self) -> str:
        return "\n".join([self.title, *self.notes])

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data = {_VEGA: self._vega, "image/png": self._picture.png}
        return data, {_VEGA: {"embed_options": {"renderer": "svg"}}, "image/png": {"width": self._picture.width}}

    def _ipython_display_(self) -> None:
        from IPython.display import display

        data, metadata = self._repr_mimebundle_()
        # JupyterLab lets a Vega output bring no styles, so they come in a hidden output before it.
        hidden = ".jp-OutputArea-child:has(.kitlib-fit)"
        style = f'<style class="kitlib-fit">{hidden} {{ display: none; }}\n{chart_style(f"{hidden} + *")}</style>'
        display({"text/html": style, "text/plain": ""}, raw=True)
        display(data | {"text/plain": repr(self)}, metadata=metadata, raw=True)


def chart_style(box: str, in_the_dark: str = "[data-jp-theme-light=false]") -> str:
    """The CSS that makes the charts inside `box` scroll where they do not fit, and follow a dark theme."""
    return render("charts.css", box=box, in_the_dark=in_the_dark)


@cache
def vega_script() -> str:
    """Vega as one script that defines `vegaEmbed`, for pages that may fetch nothing."""
    return vl_convert.javascript_bundle()  # type: ignore[call-arg]


def figure(chart: Any, title: str, notes: Iterable[str] = (), empty: bool = False, reflows: bool = True) -> Figure:
    """`chart` under a title that states its finding, and `notes` on what it shows and leaves out."""
    title = one_line(title)
    notes = tuple(one_line(note) for note in notes if note)
    lines = narrow.heading_lines(title, notes)
    heading = alt.Title(
        lines["text"],
        subtitle=lines["subtitle"] or alt.Undefined,
        fontSize=15,
        subtitleFontSize=12,
        subtitlePadding=6,
        offset=14,
    )
    room = alt.VariableParameter(name=ROOM, value=WIDTH)
    return Figure(alt.vconcat(chart, title=heading, params=[room], config=_CONFIG), title, notes, empty, reflows)


def nothing(title: str, remedy: str, notes: Iterable[str] = ()) -> Figure:
    """In place of a chart that has no data: what to load or run."""
    blank = alt.Chart(alt.InlineData([{}])).mark_rect(opacity=0).properties(width=WIDTH, height=1)
    return figure(blank, title, [*notes, remedy], empty=True)


def chart_of(frame: pd.DataFrame) -> alt.Chart:
    """A chart of `frame`, which travels as CSV: a third of the size of records, and free of Altair's row limit."""
    numbers = dict.fromkeys(frame.select_dtypes("number").columns, "number")
    layout = alt.CsvDataFormat(type="csv", parse=alt.Parse(**numbers))
    return alt.Chart(alt.InlineData(frame.to_csv(index=False, lineterminator="\n"), format=layout))


def colours(field: str, palette: dict[str, str], **legend: Any) -> alt.Color:
    """Colour by `field`, with the legend in the palette's order."""
    scale = alt.Scale(domain=list(palette), range=list(palette.values()))
    return alt.Color(f"{field}:N", scale=scale, legend=alt.Legend(title=None, **legend))


def text_colour(background: str) -> str:
    """The colour of text that can be read on it."""
    red, green, blue = bytes.fromhex(background[1:])
    return INK if 0.3 * red + 0.59 * green + 0.11 * blue > 130 else "white"


def by_room(wide: object, narrow: object, at_least: int = 500) -> Any:
    """A property that has one value where a plot may take so many pixels, and another where it may not."""
    return alt.ExprRef(f"{ROOM} >= {at_least} ? {wide} : {narrow}")


def power_of_two(at_least: float) -> int:
    return 2 ** math.ceil(math.log2(max(at_least, 1)))


def round_ticks(low: float, high: float, most: int) -> list[int]:
    """Multiples of a power of two, which is how sizes and indices fall."""
    step = power_of_two((high - low) / most)
    return list(range(math.ceil(low / step) * step, int(high) + 1, step))


def byte_axis(low: float, high: float, title: str | None = None) -> dict[str, Any]:
    """The scale and axis for sizes from `low` to `high`, with ticks at round numbers of KiB, MiB or GiB."""
    high = max(high, low + 1)
    ticks = round_ticks(low, high, 9)
    label = "datum.value + ' B'"
    for unit, size in (("KiB", KIB), ("MiB", MIB), ("GiB", GIB), ("TiB", GIB * KIB)):
        label = f"abs(datum.value) >= {size} ? format(datum.value / {size}, ',~f') + ' {unit}' : {label}"
    label = f"datum.value == 0 ? '0' : {label}"
    return {
        "scale": alt.Scale(domain=[float(low), float(high)], nice=False, zero=False),
        "axis": alt.Axis(
            values=ticks, labelExpr=label, title=title, labelFlush=False, labelOverlap=True, labelSeparation=6
        ),
    }
