"""Finds the Driver of the `sanitize` block that the calling code is in."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from kitlib.errors import KitlibError

if TYPE_CHECKING:
    from kitlib.running.cuda.driver import Driver

_OWN: ContextVar[tuple["Driver", ...]] = ContextVar("drivers", default=())
"""Those that this thread or task has entered, the innermost last."""
_OPEN: list["Driver"] = []
_OPEN_TO_ALL: list["Driver"] = []


def find_driver() -> "Driver | None":
    """A thread that has entered no block of its own joins the one that was entered last."""
    # A task keeps a copy of the context that it was made in, which may name a block that has ended.
    drivers = [driver for driver in _OWN.get() if driver in _OPEN] or _OPEN_TO_ALL[-1:]
    return drivers[-1] if drivers else None


def current_driver() -> "Driver":
    if driver := find_driver():
        return driver
    raise KitlibError("This needs a `with kitlib.sanitize():` block around it. For one launch, use kitlib.run.")


@contextmanager
def entered(driver: "Driver", *, is_block: bool = False) -> Iterator[None]:
    """Other threads can join a block, but not a single `kitlib.run`."""
    lists = [_OPEN, _OPEN_TO_ALL] if is_block else [_OPEN]
    before = _OWN.get()
    _OWN.set((*before, driver))
    for drivers in lists:
        drivers.append(driver)
    driver.device.memory.on_free.append(driver.note_free)
    try:
        yield
    finally:
        driver.device.memory.on_free.remove(driver.note_free)
        for drivers in lists:
            drivers.remove(driver)
        _OWN.set(before)
