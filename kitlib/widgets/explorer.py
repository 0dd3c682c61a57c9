"""The launch explorer: sliders that run a kernel again, to find where it starts to fail."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets
import pandas as pd

from kitlib import analysis
from kitlib.case import Case
from kitlib.errors import KitlibError
from kitlib.running.api import sanitize
from kitlib.running.cuda.limits import GpuChoice
from kitlib.views import verdict
from kitlib.views.charts import CHARTS, fitting_charts
from kitlib.views.charts.blocks_chart import blocks
from kitlib.widgets.parts import Chart, Notice, PageSetup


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
    controls = {name: _slider(name, values, starts.get(name)) for name, values in sliders.items()}
    with sanitize(backend, device):
        pass  # A wrong backend or card is refused here, and not again at every move.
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


def _slider(name: str, values: Iterable[Any], start: Any) -> ipywidgets.ValueWidget:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise KitlibError(f"the slider {name} takes a range or a list of values, not {values!r}")
    values = values if isinstance(values, range) else list(values)
    if not values:
        raise KitlibError(f"the slider {name} has no values")
    start = start if isinstance(start, int | float | tuple) and start in values else values[0]
    layout = {"width": "auto", "max_width": "660px"}
    traits = {"description": name, "value": start, "continuous_update": False, "layout": layout}
    if isinstance(values, range) and values.step > 0:
        return ipywidgets.IntSlider(min=values[0], max=values[-1], step=values.step, **traits)
    return ipywidgets.SelectionSlider(options=[(str(value), value) for value in values], **traits)


class Explorer(ipywidgets.VBox):
    """`case` is the result of the latest run, and `trials` lists every run so far."""

    def __init__(self, run: Callable[..., Case], sliders: dict[str, ipywidgets.ValueWidget]) -> None:
        self.case = Case.from_rows()
        self._run = run
        self._sliders = sliders
        self._trials: list[dict[str, Any]] = []
        self._notice = Notice()
        self._verdict = ipywidgets.HTML()
        self._chart = Chart(on_block=lambda block: self._chart.show(blocks(self.case, block=block)))
        super().__init__([*sliders.values(), self._notice, self._chart, self._verdict, PageSetup()])
        self.add_class("kitlib-widget")
        for slider in sliders.values():
            slider.observe(lambda _: self._try(), "value")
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
        with self._notice.watching():
            self.case = self._run(**values)
        occurrences = int(self.case.findings.occurrences.sum())
        self._trials.append(values | {"status": analysis.status(self.case), "occurrences": occurrences})
        self._chart.show(CHARTS[fitting_charts(self.case)[0]](self.case))
        self._verdict.value = verdict.as_html(self.case)
