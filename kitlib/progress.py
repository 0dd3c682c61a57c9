"""A progress bar, for work that turns out to be long. It leaves nothing behind."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 2


@contextmanager
def bar(title: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """A function to call with each amount done. The bar shows in a notebook or on a terminal, never in a file."""
    started = time.monotonic()
    done = 0
    shown = None

    def advance(amount: int) -> None:
        nonlocal done, shown
        done += amount
        if shown is not None:
            shown.update(amount)
        elif time.monotonic() - started > _QUIET_SECONDS and (total is None or done < total):
            layout = "{desc}: {n} {unit}" if total is None else None
            shown = _show(desc=title, total=total, initial=done, unit=unit, unit_scale=unit == "B", bar_format=layout)

    try:
        yield advance
    finally:
        if shown is not None:
            shown.close()


def wait_for(process: subprocess.Popen[str], title: str, usual_seconds: int | None = None) -> tuple[str, str]:
    """Counts the seconds until the process ends. Gives its standard output and standard error."""
    with bar(title, usual_seconds, "s") as advance:
        while True:
            try:
                return process.communicate(timeout=1)
            except subprocess.TimeoutExpired:
                advance(1)


def _show(**options: Any) -> Any:
    from tqdm import tqdm

    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return tqdm(file=_CellLine(), ncols=90, ascii=False, leave=False, position=0, **options)
    # To tqdm, disable=None means "unless standard error is a terminal".
    return tqdm(disable=None, leave=False, **options)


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
