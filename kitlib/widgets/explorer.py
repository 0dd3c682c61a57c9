"""The launch explorer: sliders that run a kernel again, to find where it starts to fail."""

import inspect
import io
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout
from html import escape
from numbers import Integral
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd

from kitlib import analysis
from kitlib.case import Case
from kitlib.errors import KitlibError
from kitlib.running.api import sanitize
from kitlib.running.cuda.limits import GpuChoice
from kitlib.views import hints, verdict
from kitlib.views.charts import CHARTS, fitting_charts
from kitlib.views.charts.blocks_chart import blocks
from kitlib.views.words import one_line
from kitlib.widgets.parts import PLAIN_TEXT, Chart, Notice, PageSetup, dropdown

_MOST_PRINTED = 20_000


def explore(
    launch: Callable[..., object], *, backend: str = "cpu", device: GpuChoice = None, **sliders: Iterable[Any]
) -> "Explorer":
    """Sliders that run a kernel again on every move, to find where it starts to fail.

    Parameters
    ----------
    launch
        A function of yours that launches the kernel. It is called under `kitlib.sanitize` with the sliders' values as
        keywords. If it returns a Case, as `kitlib.run` does, that is the one shown.
    backend, device
        As for `kitlib.sanitize`.
    **sliders
        For parameters of `launch`, a range or a list of values. A slider starts at its parameter's default.

    Returns
    -------
    Explorer
        A widget. Its `case` is the latest run, and its `trials` list every setting tried.

    Examples
    --------
    >>> def launch(grid=4, block=64):
    ...     fill[grid, block](cuda.device_array(256, np.float32))
    >>> explorer = kitlib.explore(launch, grid=range(1, 17), block=[32, 64, 128])
    """

    def run(**values: Any) -> Case:
        with sanitize(backend, device) as checked:
            result = launch(**values)
        return result if isinstance(result, Case) else checked.case

    starts = _defaults(launch, sliders)
    controls = {
        name: _Slider(name, values, starts.get(name, inspect.Parameter.empty)) for name, values in sliders.items()
    }
    with sanitize(backend, device):
        pass  # A wrong backend or GPU is refused here, and not again at every move.
    return Explorer(run, controls)


def _defaults(launch: Callable[..., object], sliders: Iterable[str]) -> dict[str, Any]:
    """The default of each parameter of `launch`, which must be a function that these sliders can call."""
    # A kernel can be called too, but only after [grid, block].
    if not callable(launch) or hasattr(launch, "__getitem__"):
        raise KitlibError(
            f"explore takes a function that launches a kernel, not a {type(launch).__name__}, as in "
            "explore(lambda grid: kitlib.run(kernel, grid, 64, out), grid=range(1, 17))"
        )
    signature = inspect.signature(launch)
    try:
        signature.bind_partial(**dict.fromkeys(sliders))  # A misspelt name is the likelier fault, so it is told first.
        signature.bind(**dict.fromkeys(sliders))
    except TypeError as error:
        raise KitlibError(f"the sliders do not fit the function's parameters {signature}: {error}") from None
    return {name: parameter.default for name, parameter in signature.parameters.items()}


class _Slider(ipywidgets.HBox):
    """Moves through some values. A range's number can be typed in, and a list's item picked from a menu."""

    def __init__(self, name: str, values: Iterable[Any], start: Any) -> None:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise KitlibError(f"the slider {name} takes a range or a list of values, not {values!r}")
        self._values = values = values if isinstance(values, range) else list(values)
        if not values:
            raise KitlibError(f"the slider {name} has no values")
        traits = {"description": name, "continuous_update": False, "layout": {"flex": "1"}}
        if isinstance(values, range) and values.step > 0:
            first = start if isinstance(start, Integral) and int(start) in values else values[0]
            self.handle = ipywidgets.IntSlider(first, min=values[0], max=values[-1], step=values.step, **traits)
            parts = [self.handle]
        else:
            first = next((at for at, value in enumerate(values) if _is_same(value, start)), 0)
            self.handle = ipywidgets.IntSlider(first, max=len(values) - 1, readout=False, **traits)
            menu = dropdown("", "auto", options=[(_label(value), at) for at, value in enumerate(values)], value=first)
            ipywidgets.link((self.handle, "value"), (menu, "value"))
            parts = [self.handle, menu]
        super().__init__(parts, layout={"max_width": "660px"})

    @property
    def value(self) -> Any:
        return self.handle.value if self.handle.readout else self._values[self.handle.value]


def _is_same(value: Any, default: Any) -> bool:
    """Arrays compare element by element, so one is the default only if it is that very array."""
    return value is default or (isinstance(is_equal := value == default, bool | np.bool_) and bool(is_equal))


def _label(value: Any) -> str:
    return one_line(str(getattr(value, "__name__", value)), 30)


class Explorer(ipywidgets.VBox):
    """`case` is the result of the latest run, and `trials` lists every run so far."""

    def __init__(self, run: Callable[..., Case], sliders: dict[str, _Slider]) -> None:
        self.case = Case.from_rows()
        self._run = run
        self._sliders = sliders
        self._trials: list[dict[str, Any]] = []
        self._notice = Notice()
        self._printed = ipywidgets.HTML()
        self._verdict = ipywidgets.HTML()
        self._chart = Chart(on_block=lambda block: self._chart.show(blocks(self.case, block=block)))
        super().__init__([*sliders.values(), self._notice, self._chart, self._printed, self._verdict, PageSetup()])
        self.add_class("kitlib-widget")
        for slider in sliders.values():
            slider.handle.observe(lambda _: self._try(), "value")
        self._try()

    @property
    def trials(self) -> pd.DataFrame:
        """The sliders' values in each run, with its status and its count of occurrences."""
        return pd.DataFrame(self._trials)

    def __repr__(self) -> str:
        return "The launch explorer: run this cell in JupyterLab to open it."

    def _try(self) -> None:
        values = {name: slider.value for name, slider in self._sliders.items()}
        # A run that raises must not leave the verdict of the one before it on show.
        self.case = Case.from_rows()
        # What a widget's callback prints would reach only JupyterLab's log.
        with self._notice.watching(), redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
            self.case = self._run(**values)
        self._printed.value = _as_block(printed.getvalue())
        occurrences = int(self.case.findings.occurrences.sum())
        self._trials.append(values | {"status": analysis.status(self.case), "occurrences": occurrences})
        self._chart.show(CHARTS[fitting_charts(self.case)[0]](self.case))
        self._verdict.value = verdict.as_html(self.case, hints.ON_A_PAGE)


def _as_block(printed: str) -> str:
    if len(printed) > _MOST_PRINTED:
        printed = f"{printed[:_MOST_PRINTED]}\n[Only the first {_MOST_PRINTED:,} characters are shown.]"
    return printed and f'<pre class="kitlib-printed {PLAIN_TEXT}">{escape(printed)}</pre>'
