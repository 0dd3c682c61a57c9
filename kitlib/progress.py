"""A progress bar, for work that turns out to be long. It leaves nothing behind."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

_QUIET_SECONDS = 2
_SHORTEST_IN_A_NOTEBOOK_SECONDS = 0.2  # each change of a bar is a message to the browser


class Series:
    """Bars that follow one another. Once the series has been long, each is shown from its start, with its number."""

    def __init__(self, noun: str = "") -> None:
        self._noun = noun
        self._count = 0
        self._seconds = 0.0
        self._line: _CellLine | None = None

    @contextmanager
    def bar(self, title: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
        """A function to call with each amount done. The bar shows in a notebook or on a terminal, never in a file."""
        self._count += 1
        if self._count > 1:
            title = f"{title}, {self._noun} {self._count:,}"
        started = time.monotonic()
        quiet_seconds = _QUIET_SECONDS - self._seconds
        if self._count > 1 and _is_in_notebook():
            quiet_seconds = max(quiet_seconds, _SHORTEST_IN_A_NOTEBOOK_SECONDS)
        done = 0
        shown = None

        def advance(amount: int) -> None:
            nonlocal done, shown
            done += amount
            if shown is not None:
                shown.update(amount)
            elif time.monotonic() - started > quiet_seconds and (total is None or done < total):
                layout = "{desc}: {n} {unit}" if total is None else None
                options = {"desc": title, "total": total, "initial": done, "bar_format": layout}
                shown = self._show(unit=unit, unit_scale=unit == "B", **options)

        try:
            if quiet_seconds < 0 and sys.stderr.isatty():
                advance(0)
            yield advance
        finally:
            self._seconds += time.monotonic() - started
            if shown is not None:
                shown.close()

    def _show(self, **options: Any) -> Any:
        from tqdm import tqdm

        if _is_in_notebook():
            self._line = self._line or _CellLine()
            return tqdm(file=self._line, ncols=90, ascii=False, leave=False, position=0, **options)
        # To tqdm, disable=None means "unless standard error is a terminal".
        return tqdm(disable=None, leave=False, **options)


def bar(title: str, total: int | None, unit: str) -> AbstractContextManager[Callable[[int], None]]:
    """For one piece of work."""
    return Series().bar(title, total, unit)


def wait_for(process: subprocess.Popen[str], title: str, usual_seconds: int | None = None) -> tuple[str, str]:
    """Counts the seconds until the process ends. Gives its standard output and standard error."""
    with bar(title, usual_seconds, "s") as advance:
        while True:
            try:
                return process.communicate(timeout=1)
            except subprocess.TimeoutExpired:
                advance(1)


def _is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class _CellLine:
    """A line of a cell's output that each write replaces. tqdm's own widget would stay in the saved notebook."""

    def __init__(self) -> None:
        from IPython.display import display

        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        if text:
            self._output.update({"text/plain": text.strip()}, raw=True)

    def flush(self) -> None:
        """Each write is sent at once."""
